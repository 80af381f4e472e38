"""Launching kernels: how arguments are packed, and how seldom."""

from typing import Any, NamedTuple

import numpy as np
import pytest

from gpuboost.backends.cuda import launch, runtime
from gpuboost.backends.cuda.launch import Gpu, Shape
from gpuboost.backends.cuda.source import Variant

SOURCE = """
typedef unsigned long long u64;
typedef u64 Seed;
struct Cell {
    int count;  // of {rows}; a comment may hold anything
    double sum;
};
struct Inner {
    bool is_set;
    const Cell* cells;
    Seed seed;
    short small;
};
struct Outer {
    float scale;
    Inner inner;
    bool is_last;
    volatile u64* out;
};
extern "C" __global__ void echo(bool flag, Outer outer, u64 key, const int* __restrict__ extra) {
    if (threadIdx.x) return;
    Inner inner = outer.inner;
    u64 found[] = {flag, u64(outer.scale), inner.is_set, u64(inner.cells[1].sum), inner.seed,
                   u64(inner.small), outer.is_last, key, u64(extra ? *extra : 0)};
    for (int i = 0; i < 9; i++) outer.out[i] = found[i];
}
"""
CELL = np.dtype([("count", np.int32), ("sum", np.float64)], align=True)


class Inner(NamedTuple):
    is_set: bool
    cells: Any
    seed: int
    small: int


class Outer(NamedTuple):
    scale: float
    inner: Inner
    is_last: bool
    out: Any


@pytest.fixture
def outer(cupy, monkeypatch):
    monkeypatch.setattr(launch, "kernel_source", lambda *_: SOURCE)
    cells = cupy.asarray(np.array([(1, 2.0), (3, 4.0)], CELL)[:, None].view(np.uint8))
    return Outer(6.0, Inner(True, cells, 2**64 - 1, 7), np.True_, cupy.zeros(9, np.uint64))


def echo(flag, outer, key, extra=None):
    extra = runtime.cupy.empty(0, np.int32) if extra is None else extra
    Gpu(0).launch("test.echo", Variant(), Shape((1,), 32), flag, outer, key, extra)
    return outer.out.get().tolist()


def test_nested_structs_booleans_and_wide_integers_arrive(outer):
    assert echo(np.True_, outer, 2**63 + 1) == [1, 6, 1, 4, 2**64 - 1, 7, 1, 2**63 + 1, 0]
    assert echo(False, outer._replace(is_last=False), np.uint64(5))[::6] == [0, 0]
