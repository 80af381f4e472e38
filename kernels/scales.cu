// Choosing scales in two steps, so that other pages and workers can add their counts in between.
#include "scales.cuh"

// A block owns some rows of one tree.
extern "C" __global__ void count_magnitudes(Rows rows, Forest forest, i64 n_rows) {
    for (int tree = blockIdx.y; tree < forest.n_outputs; tree += gridDim.y) count_exponents(tree, n_rows, rows, forest);
}

// A warp owns one statistic of one tree.
extern "C" __global__ void choose_scales(Forest forest, Rules rules) {
    for (i64 i = grid_thread() / WARP; i < i64(forest.n_outputs) * N_STATS; i += grid_threads() / WARP) {
        choose_scale(i / N_STATS, i % N_STATS, forest, rules);
    }
    if (grid_thread() == 0) ++forest.cursor->n_rounds;
}
