// Floats as integers whose sum cannot overflow. The twin of gpuboost/backends/arithmetic.py.
#pragma once
#include "arithmetic.cuh"

// The biased exponent. Reading it uses no float64 unit, of which most cards have few.
__device__ inline int exponent_of(double value) { return __double_as_longlong(value) >> 52 & 0x7FF; }

// An unsigned integer of the same order as the float, and back.
__device__ inline u64 ordered_bits(double value) {
    const i64 bits = __double_as_longlong(value);
    return u64(bits) ^ (u64(bits >> 63) | 1ull << 63);
}
__device__ inline double ordered_value(u64 key) { return __longlong_as_double(key >> 63 ? key ^ 1ull << 63 : ~key); }

// The exponent of the power of two to multiply `n_terms` by, given that of the largest.
__device__ inline int fixed_point_shift(int exponent, i64 n_terms) {
    return min(62 - bit_length(n_terms) - (exponent - 1022), 1000);
}
