"""Arithmetic that gives the same bits everywhere. NumPy's own `log` and `exp` differ between machines.

`exp` and `log` round as their twins in kernels/arithmetic.cuh do, operation for operation. The CPU backend
compiles them. NumPy runs the same source on host arrays, so a fit on a GPU needs no Numba.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

int64: Any = np.int64
_LOG2_E = 1.4426950408889634
LN2_HIGH, LN2_LOW = 0.693145751953125, 1.4286068203094173e-06  # a multiple of the first is exact
SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
ROUNDER = 6755399441055744.0  # 1.5 * 2**52: adding it leaves the nearest integer in the low bits
_CHUNK_VALUES = 2**13  # whose temporary arrays stay in the cache


def exp(x: float) -> float:
    """Within 1e-12 of e**x, relatively. The argument is clipped to [-700, 700]."""
    x = min(max(x, -700.0), 700.0)
    shifted = x * _LOG2_E + ROUNDER
    doublings = shifted - ROUNDER
    r = (x - doublings * LN2_HIGH) - doublings * LN2_LOW
    r2 = r * r
    even = 1.0 + r2 * (1 / 2 + r2 * (1 / 24 + r2 * (1 / 720 + r2 * (1 / 40320 + r2 * (1 / 3628800)))))
    odd = 1.0 + r2 * (1 / 6 + r2 * (1 / 120 + r2 * (1 / 5040 + r2 * (1 / 362880))))
    return (even + r * odd) * int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)


def log(x: float) -> float:
    """Within 1e-12 of the logarithm of a positive normal number, relatively."""
    bits = np.float64(x).view(np.int64)
    doublings = (bits - SQRT_HALF_BITS) >> 52
    mantissa = int64(bits - (doublings << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    tail = 1 / 9 + z * (1 / 11 + z * (1 / 13 + z * (1 / 15)))
    series = 1.0 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * tail)))
    return doublings * LN2_HIGH + (2.0 * s * series + doublings * LN2_LOW)


def _on_arrays(of_one: Callable[[float], float]) -> Callable[[np.ndarray], np.ndarray]:
    function = FunctionType(of_one.__code__, globals() | {"min": np.minimum, "max": np.maximum})

    def of_each(values: np.ndarray) -> np.ndarray:
        out = np.array(values, np.float64)
        for first in range(0, len(out), _CHUNK_VALUES):
            chunk = out[first : first + _CHUNK_VALUES]
            chunk[:] = function(chunk)
        return out

    return of_each


host_log, host_exp = _on_arrays(log), _on_arrays(exp)


def fixed_point_scale(largest: Any, n_terms: int) -> Any:
    """The power of two to multiply `n_terms` by, given the size of the largest, or an array of such sizes."""
    return np.ldexp(1.0, np.minimum(62 - n_terms.bit_length() - np.frexp(largest)[1], 1000))
