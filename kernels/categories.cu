// Splitting a level's nodes by categories.
#include "categories.cuh"

// A warp owns a node and a categorical feature.
extern "C" __global__ void find_category_splits(Categorical categorical, TreeBuffer buffer, Search search, Level level,
                                                GrowParams params) {
    scan_categories(grid_thread() / WARP, grid_threads() / WARP, categorical, buffer, search, level, params);
}

// A warp owns a node.
extern "C" __global__ void note_sets(Categorical categorical, TreeBuffer buffer, Search search, Level level) {
    fill_sets(grid_thread() / WARP, grid_threads() / WARP, categorical, buffer, search, level);
}
