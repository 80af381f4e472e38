// A block sorts the keys of a node's rows. The twin of backends/cpu/keys.py. Equal keys come in any order.
//
// `keys` and `order` each have two layers, `length` apart. The keys start in layer 0. Each sort returns the
// layer that holds them at the end, where `order` tells which place each came from.
#pragma once
#include "threads.cuh"

constexpr int N_COUNTS = 256;

// For keys from 0 to N_COUNTS - 2 and the missing key, as bins are.
__device__ inline int sort_by_counting(Key* keys, u32* order, i64 length, int n) {
    __shared__ int counts[N_COUNTS];
    for (int i = threadIdx.x; i < N_COUNTS; i += blockDim.x) counts[i] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) atomicAdd(counts + min(keys[i], Key(N_COUNTS - 1)), 1);
    __syncthreads();
    int n_below = 0;
    for (int first = 0; first < N_COUNTS; first += blockDim.x) {
        const int i = first + threadIdx.x;
        const BlockSum sum = block_running_sum(i < N_COUNTS ? counts[i] : 0);
        if (i < N_COUNTS) counts[i] = n_below + sum.before;
        n_below += sum.total;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        const int place = atomicAdd(counts + min(keys[i], Key(N_COUNTS - 1)), 1);
        keys[length + place] = keys[i];
        order[length + place] = i;
    }
    return 1;
}

// Each key finds its own place: first among 32 neighbours, then by searching the run that its run merges with.
__device__ inline int sort_by_merging(Key* keys, u32* order, i64 length, int n) {
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        const Key key = keys[i];
        const int run = i / WARP * WARP;
        int place = run;
        for (int j = run; j < min(n, run + WARP); ++j) place += keys[j] < key || (keys[j] == key && j < i);
        keys[length + place] = key;
        order[length + place] = i;
    }
    int layer = 1;
    for (u32 width = WARP; width < u32(n); width *= 2, layer = 1 - layer) {
        __syncthreads();
        const Key* from = keys + layer * length;
        for (u32 i = threadIdx.x; i < u32(n); i += blockDim.x) {
            const Key key = from[i];
            const u32 own = i & ~(width - 1), other = own ^ width;
            u32 low = other, high = min(other + width, u32(n));
            while (low < high) {
                const u32 middle = (low + high) / 2;
                const bool comes_first = from[middle] < key || (from[middle] == key && other < own);
                low = comes_first ? middle + 1 : low;
                high = comes_first ? high : middle;
            }
            const i64 place = (1 - layer) * length + min(own, other) + (i - own) + (low - other);
            keys[place] = key;
            order[place] = order[layer * length + i];
        }
    }
    return layer;
}
