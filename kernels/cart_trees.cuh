// Finished CART trees. gpuboost/backends/cart_trees.py declares the same and explains each field.
#pragma once
#include "layout.cuh"

constexpr int LEAF = -1;

struct CartNode {
    double threshold;
    i64 key;
    double cover;
    double impurity;
    double gain;
    int n_rows;
    int left;
    int feature;
    int missing_left;
};

struct CartTrees {
    int* n_trees;
    i64* starts;
    CartNode* nodes;
    double* values;
    int n_values;
};

// The first node of the tree that was finished last, and how many it has.
__device__ inline i64 latest_root(const CartTrees& trees) { return trees.starts[*trees.n_trees - 1]; }
__device__ inline int latest_size(const CartTrees& trees) { return trees.starts[*trees.n_trees] - latest_root(trees); }
