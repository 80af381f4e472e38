// Splitting a level's nodes by categories.
#include "categories.cuh"

// A warp owns a node and a categorical feature.
extern "C" __global__ void find_category_splits(Categorical categorical, Forest forest, Search search, Level level,
                                                Rules rules) {
    scan_categories(grid_thread() / WARP, grid_threads() / WARP, categorical, forest, search, level, rules);
}

// A warp owns a node.
extern "C" __global__ void note_sets(Categorical categorical, Forest forest, Search search, Level level) {
    fill_sets(grid_thread() / WARP, grid_threads() / WARP, categorical, forest, search, level);
}
