"""Functions that must round as their twins in kernels/arithmetic.cuh do, operation for operation."""

import numpy as np

from gpuboost.backends import arithmetic
from gpuboost.backends.arithmetic import ROUNDER
from gpuboost.backends.cpu.runtime.compiler import inlined, int64
from gpuboost.backends.cpu.runtime.numba_internals import leading_zeros

exp, log = inlined(arithmetic.exp), inlined(arithmetic.log)


@inlined
def bit_length(n: int) -> int:
    return 64 - leading_zeros(int64(n))


@inlined
def power_of_two(exponent: int) -> float:
    return int64((exponent + 1023) << 52).view(np.float64)


@inlined
def nearest_integer(x: float) -> int:
    """For a value below 2**51 in size. Unlike a cast, it is vectorised on any processor."""
    return int64(np.float64(x + ROUNDER).view(np.int64) - np.float64(ROUNDER).view(np.int64))


@inlined
def sigmoid_pair(score: float) -> tuple[float, float]:
    """The probabilities of class 0 and class 1, each accurate even where the other is nearly 1."""
    odds = exp(-abs(score))
    likely = 1.0 / (1.0 + odds)
    unlikely = odds * likely
    return (unlikely if score > 0.0 else likely), (likely if score > 0.0 else unlikely)
