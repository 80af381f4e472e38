// Appending nodes, where that is not the end of another kernel.
#include "nodes.cuh"

// One block. A thread owns a tree.
extern "C" __global__ void open_roots(Forest forest, Level level, Rules rules) {
    append_roots(forest.cursor->n_rounds - 1, forest, level, rules);
}

// One block. Two threads own a node.
extern "C" __global__ void apply_splits(Forest forest, Search search, Level level, Rules rules) {
    append_children(search.n_groups, forest, search, level, rules);
}
