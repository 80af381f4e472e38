// Lets the last block to finish do the small step that follows.
#pragma once
#include "threads.cuh"

__device__ inline bool is_last_block(int* n_finished) {
    __threadfence();
    __syncthreads();
    const bool is_last = threadIdx.x == 0 && atomicAdd(n_finished, 1) == int(gridDim.x) - 1;
    if (!__syncthreads_count(is_last)) return false;
    if (is_last) *n_finished = 0;
    __threadfence();
    return true;
}
