// Floats as integers whose sum cannot overflow. The twin of gpuboost/backends/fixed_point.py.
#pragma once
#include "arithmetic.cuh"

// The biased exponent. Reading it uses no float64 unit, of which most cards have few.
__device__ inline int exponent_of(double value) { return __double_as_longlong(value) >> 52 & 0x7FF; }

// The exponent of the power of two to multiply `n_terms` by, given that of the largest.
__device__ inline int fixed_point_shift(int exponent, i64 n_terms) {
    return min(62 - bit_length(n_terms) - (exponent - 1022), 1000);
}
