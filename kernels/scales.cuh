// The fixed-point scale of each statistic. docs/design.md gives the rule.
#pragma once
#include "arithmetic.cuh"
#include "threads.cuh"

constexpr int EXPONENT_BIAS = 126;  // a float with exponent field e is below 2^(e - 126)
constexpr int EXPONENTS_PER_LANE = N_EXPONENTS / WARP;
constexpr int STATS_IN_FLIGHT = 4;  // per thread

// The block counts the exponents of its rows of one tree in shared memory, then adds them to the tree's.
__device__ inline void count_exponents(int tree, i64 n_rows, const Rows& rows, const TreeBuffer& buffer) {
    __shared__ int counts[N_STATS * N_EXPONENTS];
    for (int i = threadIdx.x; i < N_STATS * N_EXPONENTS; i += blockDim.x) counts[i] = 0;
    __syncthreads();
    for (i64 first = grid_thread(); first < n_rows; first += STATS_IN_FLIGHT * grid_threads()) {
        Stats stats[STATS_IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < STATS_IN_FLIGHT; ++i) {
            stats[i] = ((const Stats*)rows.stats)[tree * n_rows + min(first + i * grid_threads(), n_rows - 1)];
        }
#pragma unroll
        for (int i = 0; i < STATS_IN_FLIGHT; ++i) {
            for (int k = 0; k < N_STATS && first + i * grid_threads() < n_rows; ++k) {
                atomicAdd(&counts[k * N_EXPONENTS + (__float_as_int(stats[i].of[k]) >> 23 & 255)], 1);
            }
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < N_STATS * N_EXPONENTS; i += blockDim.x) {
        if (counts[i]) add_atomically(buffer.magnitudes + i64(tree) * N_STATS * N_EXPONENTS + i, counts[i]);
    }
}

// The warp scales one statistic of one tree, and zeroes its counts. A lane owns a run of exponents.
__device__ inline void choose_scale(int tree, int stat, const TreeBuffer& buffer, const GrowParams& params) {
    const int first = lane() * EXPONENTS_PER_LANE;
    i64* counted = buffer.magnitudes + (i64(tree) * N_STATS + stat) * N_EXPONENTS + first;
    i64 counts[EXPONENTS_PER_LANE], own = 0;
#pragma unroll
    for (int i = 0; i < EXPONENTS_PER_LANE; ++i) {
        own += counts[i] = first + i > 0 ? counted[i] : 0;  // exponent 0 holds the zeros
        counted[i] = 0;
    }
    i64 before = warp_running_sum(own);
    const i64 total = __shfl_sync(ALL_LANES, before, WARP - 1);
    before -= own;

    int low = 0, high = 0, heaviest = 0;
#pragma unroll
    for (int i = 0; i < EXPONENTS_PER_LANE; ++i) {
        if (16 * before < total) low = first + i;
        if (16 * before < 15 * total) high = first + i;
        if (counts[i]) heaviest = max(heaviest, first + i + bit_length(counts[i]));
        before += counts[i];
    }
    low = warp_reduce(low, Larger());
    high = warp_reduce(high, Larger());
    heaviest = warp_reduce(heaviest, Larger());
    if (lane() > 0) return;

    const int for_small_rows = min(6 - low, params.finest_shift - EXPONENT_BIAS);
    const int wanted = max(max(32 - bit_length(total), 16) - high, for_small_rows);
    const int overflow_limit = 62 - 8 - heaviest;  // 8 bits for adding up the totals of 256 exponents
    const int shift = min(max(min(wanted, overflow_limit) + EXPONENT_BIAS, -126), 126);
    buffer.trees[tree].scale[stat] = float(power_of_two(shift));
    buffer.trees[tree].unit[stat] = power_of_two(-shift);
}
