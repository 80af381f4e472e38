"""Functions that must round as their twins in kernels/arithmetic.cuh do, operation for operation."""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from gpuboost.backends.cpu.compiler import inlined, int64

_LOG2_E = 1.4426950408889634
LN2_HIGH, LN2_LOW = 0.693145751953125, 1.4286068203094173e-06  # a multiple of the first is exact
SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_ROUNDER = 6755399441055744.0  # 1.5 * 2**52: adding it leaves the nearest integer in the low bits


@inlined
def bit_length(n: int) -> int:
    return 64 - leading_zeros(int64(n))


@inlined
def power_of_two(exponent: int) -> float:
    return int64((exponent + 1023) << 52).view(np.float64)


@inlined
def nearest_integer(x: float) -> int:
    """For a value below 2**51 in size. Unlike a cast, it is vectorised on any processor."""
    return int64(np.float64(x + _ROUNDER).view(np.int64) - np.float64(_ROUNDER).view(np.int64))


@inlined
def exp(x: float) -> float:
    """Within 1e-12 of e**x, relatively. The argument is clipped to [-700, 700]."""
    x = min(max(x, -700.0), 700.0)
    shifted = x * _LOG2_E + _ROUNDER
    doublings = shifted - _ROUNDER
    r = (x - doublings * LN2_HIGH) - doublings * LN2_LOW
    r2 = r * r
    even = 1.0 + r2 * (1 / 2 + r2 * (1 / 24 + r2 * (1 / 720 + r2 * (1 / 40320 + r2 * (1 / 3628800)))))
    odd = 1.0 + r2 * (1 / 6 + r2 * (1 / 120 + r2 * (1 / 5040 + r2 * (1 / 362880))))
    return (even + r * odd) * power_of_two(np.float64(shifted).view(np.int64))


@inlined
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


@inlined
def sigmoid_pair(score: float) -> tuple[float, float]:
    """The probabilities of class 0 and class 1, each accurate even where the other is nearly 1."""
    odds = exp(-abs(score))
    likely = 1.0 / (1.0 + odds)
    unlikely = odds * likely
    return (unlikely if score > 0.0 else likely), (likely if score > 0.0 else unlikely)
