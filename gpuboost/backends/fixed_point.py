"""Floats as integers whose sum cannot overflow. The twin of kernels/fixed_point.cuh."""

from typing import Any

import numpy as np


def fixed_point_scale(largest: Any, n_terms: int) -> Any:
    """The power of two to multiply `n_terms` by, given the size of the largest, or an array of such sizes."""
    return np.ldexp(1.0, np.minimum(62 - n_terms.bit_length() - np.frexp(largest)[1], 1000))
