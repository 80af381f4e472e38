// Choosing scales in two steps, so that other pages and workers can add their counts in between.
#include "scales.cuh"

// A block owns some rows of one tree.
extern "C" __global__ void count_magnitudes(Rows rows, TreeBuffer buffer, i64 n_rows) {
    for (int tree = blockIdx.y; tree < buffer.n_outputs; tree += gridDim.y) count_exponents(tree, n_rows, rows, buffer);
}

// A warp owns one statistic of one tree.
extern "C" __global__ void choose_scales(TreeBuffer buffer, GrowParams params) {
    for (i64 i = grid_thread() / WARP; i < i64(buffer.n_outputs) * N_STATS; i += grid_threads() / WARP) {
        choose_scale(i / N_STATS, i % N_STATS, buffer, params);
    }
    if (grid_thread() == 0) ++buffer.cursor->n_rounds;
}
