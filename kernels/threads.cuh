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
    if (blockDim.x == WARP) {
        __syncwarp();
        return {in_warp - value, __shfl_sync(ALL_LANES, in_warp, WARP - 1)};
    }
    if (lane() == WARP - 1) warp_totals[warp] = in_warp;
    __syncthreads();
    BlockSum sum = {in_warp - value, 0};
#pragma unroll 1
    for (int other = 0; other < int(blockDim.x) / WARP; ++other) {
        if (other < warp) sum.before += warp_totals[other];
        sum.total += warp_totals[other];
    }
    __syncthreads();  // the next call overwrites the totals
    return sum;
}

// `combine` of the values of all lanes, in every lane.
template <typename T, typename Combine>
__device__ inline T warp_reduce(T value, Combine combine) {
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

// The same over the block, all of whose threads must call it.
template <typename T, typename Combine>
__device__ inline T block_reduce(T value, Combine combine) {
    __shared__ T warp_results[WARP];
    value = warp_reduce(value, combine);
    if (blockDim.x == WARP) {
        __syncwarp();
        return value;
    }
    if (lane() == 0) warp_results[threadIdx.x / WARP] = value;
    __syncthreads();
    value = warp_results[0];
    for (int warp = 1; warp < int(blockDim.x) / WARP; ++warp) value = combine(value, warp_results[warp]);
    __syncthreads();  // the next call overwrites the results
    return value;
}

struct Larger {
    template <typename T>
    __device__ T operator()(T a, T b) const { return a < b ? b : a; }
};

template <typename T>
__device__ inline T block_max(T value) { return block_reduce(value, Larger()); }

__device__ inline i64 block_sum(i64 value) {
    return block_reduce(value, [](i64 a, i64 b) { return a + b; });
}

// Whether this is the last of `n_blocks` blocks to get here. If so, it sees all that the others wrote before, and
// can do the small step that follows without another launch. `arrivals` is zero before and after.
__device__ inline bool is_last_to_arrive(int* arrivals, int n_blocks) {
    __syncthreads();  // the block has written everything
    bool is_last = false;
    if (threadIdx.x == 0) {
        __threadfence();
        is_last = atomicAdd(arrivals, 1) == n_blocks - 1;
        if (is_last) {
            atomicExch(arrivals, 0);
            __threadfence();
        }
    }
    return __syncthreads_count(is_last);
}
