// Appending nodes, where that is not the end of another kernel.
#include "nodes.cuh"

// One block. A thread owns a tree.
extern "C" __global__ void open_roots(TreeBuffer buffer, Level level, GrowParams params) {
    append_roots(buffer.cursor->n_rounds - 1, buffer, level, params);
}

// One block. Two threads own a node.
extern "C" __global__ void apply_splits(TreeBuffer buffer, Search search, Level level, GrowParams params) {
    append_children(search.n_groups, buffer, search, level, params);
}
