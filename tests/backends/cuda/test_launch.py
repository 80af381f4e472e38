"""Launching kernels: how arguments are packed, and how seldom."""

import weakref
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import cupy as real_cupy
import numpy as np
import pytest

from gpuboost import XGBRegressor
from gpuboost.backends.cuda import arguments, launch, runtime
from gpuboost.backends.cuda.launch import Gpu, Shape
from gpuboost.backends.cuda.source import Variant, declare
from tests.emulator import DeviceFault
from tests.helpers.support import make_table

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


@pytest.fixture
def n_packs():
    usual = arguments._StructPacker._pack_anew
    with mock.patch.object(arguments._StructPacker, "_pack_anew", autospec=True, side_effect=usual) as spy:
        yield lambda: spy.call_count


def test_a_struct_is_checked_and_packed_once(outer, n_packs):
    for key in range(5):
        assert echo(True, Outer(*outer), key)[7] == key
    assert n_packs() == 1
    with pytest.raises(TypeError, match=r"argument inner\.cells"):
        echo(True, outer._replace(inner=outer.inner._replace(cells=outer.out)), 0)


def test_rounds_without_a_graph_pack_few_structs(emulator, n_packs, monkeypatch):
    monkeypatch.setattr(runtime, "record_graph", lambda launch_all: launch_all)

    def cost(n_rounds):
        before = np.array([emulator.counts["direct launches"], n_packs()])
        XGBRegressor(n_estimators=n_rounds, max_depth=3).fit(*make_table(100, 3))
        return np.array([emulator.counts["direct launches"], n_packs()]) - before

    cost(1)
    n_launches, n_structs = cost(3) - cost(2)
    assert n_structs < n_launches / 2  # each launch has about five


def test_a_struct_keeps_no_array_alive_and_no_address_of_one_that_has_gone(outer, cupy):
    whole, identities = cupy.zeros(9 * 20, np.uint64), set()
    for index in range(20):
        part = whole[9 * index : 9 * index + 9]
        echo(True, outer._replace(out=part), index)
        identities.add(id(part))
        reference = weakref.ref(part)
        del part
        assert reference() is None
    assert len(identities) < 20  # new arrays did take the identities of old ones
    assert whole.get()[7::9].tolist() == list(range(20))


def test_new_numbers_are_not_taken_for_old_ones():
    class Cell(NamedTuple):
        count: int
        sum: float

    pack = arguments.packer(declare("struct Cell { int count; double sum; };", "Cell cell"))
    for kind in (Cell, SimpleNamespace):
        for count in range(1000, 2000):
            assert np.frombuffer(pack(kind(count=count, sum=count / 2)), CELL).item() == (count, count / 2)
    assert pack(Cell(0, 0.0)).tobytes() != pack(Cell(0, -0.0)).tobytes()
    for count in (2**31, 1.0, np.array(1)):
        with pytest.raises((OverflowError, TypeError)):
            pack(Cell(count, 0.0))
    assert len(pack.__self__._entries) <= 256


def test_the_real_cupy_finds_a_struct_s_bytes():
    packed = arguments.packer(declare("struct Pair { int a; int b; };", "Pair pair"))(
        SimpleNamespace(a=1, b=2)
    )
    assert packed.size == 1
    assert real_cupy.cuda.function.CNumpyArray(packed).ptr == packed.ctypes.data


def test_a_recording_runs_only_when_it_is_replayed(outer, cupy):
    extra = cupy.asarray(np.int32([5]))
    shape = Shape((1,), 32)
    Gpu(0).launch("test.echo", Variant(), shape, True, outer, 1, extra)
    replays = [
        runtime.record_graph(
            lambda key=key: Gpu(0).launch("test.echo", Variant(), shape, True, outer, key, extra)
        )
        for key in (2, 3, 2)
    ]
    assert outer.out.get()[7] == 1
    for replay, key in zip(replays, (2, 3, 2), strict=True):
        replay()
        assert outer.out.get()[7] == key


def test_the_emulator_refuses_what_a_recording_would_leave_out(emulator):
    array = runtime.cupy.zeros(3)
    with pytest.raises(DeviceFault, match="during graph capture"):
        runtime.record_graph(lambda: array.fill(0))
    array.fill(1)
