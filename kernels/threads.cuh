// Where a thread stands in its grid, and sums across a warp or a block. Blocks are whole warps, along x.
#pragma once
#include "layout.cuh"

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

__device__ inline int lane() { return threadIdx.x % WARP; }
__device__ inline u32 lanes_below() { return (1u << lane()) - 1; }
__device__ inline i64 grid_thread() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline i64 grid_threads() { return i64(gridDim.x) * blockDim.x; }

// The hardware adds 64-bit integers only as unsigned, which wraps to the same bits.
__device__ inline void add_atomically(i64* total, i64 amount) { atomicAdd((u64*)total, u64(amount)); }

// The sum of the values of this lane and the lanes below it.
__device__ inline i64 warp_running_sum(i64 value) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const i64 below = __shfl_up_sync(ALL_LANES, value, distance);
        if (lane() >= distance) value += below;
    }
    return value;
}

struct BlockSum {
    i64 before;  // of the threads below this one
    i64 total;
};

// Every thread of the block must call this.
__device__ inline BlockSum block_running_sum(i64 value) {
    __shared__ i64 warp_totals[WARP];
    const int warp = threadIdx.x / WARP;
    const i64 in_warp = warp_running_sum(value);
    if (lane() == WARP - 1) warp_totals[warp] = in_warp;
    __syncthreads();
    BlockSum sum = {in_warp - value, 0};
    for (int other = 0; other < int(blockDim.x) / WARP; ++other) {
        if (other < warp) sum.before += warp_totals[other];
        sum.total += warp_totals[other];
    }
    __syncthreads();  // the next call overwrites the totals
    return sum;
}
