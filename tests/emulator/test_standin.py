"""The stand-in for CuPy counts what the real one would do on a device."""

import numpy as np
import pytest

from tests.emulator import Device, make_cupy

COUNTS = ("array operations", "syncs", "uploads", "allocations")


@pytest.mark.parametrize(
    ("code", "counts", "kernels"),
    [
        ("cupy.empty(4); a[1]; a[1:].reshape(3, 1).T", [0, 0, 0, 1], []),
        ("cupy.zeros(4); a[1:] = 0; a[:2] = a[2:]; a.sort()", [4, 0, 0, 2], []),
        ("a[...] = 1; a.fill(2); a[::2] = 0", [3, 0, 0, 0], ["fill"]),
        ("a[1:] += 1; 1 + a", [2, 0, 0, 1], ["add"]),
        ("a[::2] = a[:2]; a.astype(np.int32)", [2, 0, 0, 1], ["copy", "copy"]),
        ("cupy.asarray(np.ones(4)); a.set(np.arange(4))", [0, 0, 2, 1], []),
        ("a[np.array([0, 2])]", [1, 0, 1, 1], ["take"]),
        ("a[a > 1]", [3, 1, 0, 2], ["gt", "scan", "take"]),
        ("cupy.flatnonzero(a)", [2, 1, 0, 1], ["flatnonzero", "scan"]),
        ("cupy.bincount(a)", [4, 2, 0, 4], ["any", "bincount", "lt", "max"]),
    ],
)
def test_counts(code, counts, kernels):
    cupy = make_cupy(device := Device())
    a = cupy.asarray(np.arange(4))
    device.counts.clear()
    exec(code, {"cupy": cupy, "np": np, "a": a})
    assert [device.counts[name] for name in COUNTS] == counts
    assert sorted(name for name, *_ in device.expressions) == kernels
