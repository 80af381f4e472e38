// Taking splits back, after a level or after the last.
#include "trimming.cuh"

// A block owns a tree, and a thread some of its nodes.
extern "C" __global__ void trim_trees(TreeBuffer buffer, Level roots, GrowParams params, bool by_gain) {
    trim_tree(roots.first_tree + blockIdx.x, by_gain, buffer, params);
}
