// Functions that must round as their twins in backends/cpu/arithmetic.py do, operation for operation.
// That holds only with --fmad=false.
#pragma once
#include "layout.cuh"

constexpr double LOG2_E = 1.4426950408889634;
constexpr double LN2_HIGH = 0.693145751953125, LN2_LOW = 1.4286068203094173e-06;
constexpr i64 SQRT_HALF_BITS = 0x3FE6A09E667F3BCD;
constexpr double ROUNDER = 6755399441055744.0;  // 1.5 * 2^52: adding it leaves the nearest integer in the low bits

__device__ inline int bit_length(i64 n) { return 64 - __clzll(n); }

__device__ inline double power_of_two(i64 exponent) { return __longlong_as_double(u64(exponent + 1023) << 52); }

// Whether |x| < limit. Most cards compare doubles no faster than they multiply them, and integers much faster.
__device__ inline bool is_smaller(double x, double limit) {
    return (__double_as_longlong(x) & 0x7FFFFFFFFFFFFFFFll) < __double_as_longlong(limit);
}

// For a value below 2^51 in size.
__device__ inline i64 nearest_integer(double x) {
    return __double_as_longlong(x + ROUNDER) - __double_as_longlong(ROUNDER);
}

__device__ inline double portable_exp(double x) {
    if (!is_smaller(x, 700.0)) x = x > 0.0 ? 700.0 : -700.0;
    const double shifted = x * LOG2_E + ROUNDER;
    const double doublings = shifted - ROUNDER;
    const double r = (x - doublings * LN2_HIGH) - doublings * LN2_LOW;
    const double r2 = r * r;
    const double even =
        1.0 + r2 * (1.0 / 2 + r2 * (1.0 / 24 + r2 * (1.0 / 720 + r2 * (1.0 / 40320 + r2 * (1.0 / 3628800)))));
    const double odd = 1.0 + r2 * (1.0 / 6 + r2 * (1.0 / 120 + r2 * (1.0 / 5040 + r2 * (1.0 / 362880))));
    return (even + r * odd) * power_of_two(__double_as_longlong(shifted));
}

__device__ inline double portable_log(double x) {
    const i64 bits = __double_as_longlong(x);
    const i64 doublings = (bits - SQRT_HALF_BITS) >> 52;
    const double mantissa = __longlong_as_double(u64(bits) - (u64(doublings) << 52));
    const double s = (mantissa - 1.0) / (mantissa + 1.0);
    const double z = s * s;
    const double tail = 1.0 / 9 + z * (1.0 / 11 + z * (1.0 / 13 + z * (1.0 / 15)));
    const double series = 1.0 + z * (1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * tail)));
    return double(doublings) * LN2_HIGH + (2.0 * s * series + double(doublings) * LN2_LOW);
}

struct SigmoidPair {
    double negative, positive;
};

__device__ inline SigmoidPair sigmoid_pair(double score) {
    const double odds = portable_exp(-fabs(score));
    const double likely = 1.0 / (1.0 + odds);
    const double unlikely = odds * likely;
    return score > 0.0 ? SigmoidPair{unlikely, likely} : SigmoidPair{likely, unlikely};
}

constexpr double SMALLEST_STAT = 0x1p-100;  // well above the subnormals, which a GPU flushes and a CPU does not
constexpr float LARGEST_STAT = 0x1p127f;

__device__ inline float to_stat(double value) {
    return is_smaller(value, SMALLEST_STAT) ? 0.0f : fminf(fmaxf(float(value), -LARGEST_STAT), LARGEST_STAT);
}
