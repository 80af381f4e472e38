// The arrays of the exact splitter. gpuboost/backends/exact.py declares the same and explains them.
#pragma once
#include "layout.cuh"

constexpr int SMALL_NODE_ROWS = 256;
enum Impurity { VARIANCE, GINI, ENTROPY };

struct Subtree {
    u64 key;
    double min_weight;
    double lower;
    double upper;
    int begin;
    int end;
    int depth;
    int tree;
    i64 entry;
};

struct Grown {
    i64 low;
    i64 high;
    double weight;
    double impurity;
    double gain;
    int n_rows;
    int middle;
    int feature;
    int n_splits;
    int first_rank;
    bool missing_left;
    unsigned char row_list;
    bool is_taken;
};

struct ExactParams {
    int impurity;
    int n_targets;
    int n_values;
    int max_depth;
    int min_split_rows;
    int min_leaf_rows;
    double min_leaf_share;
    int max_exact_rows;
    int n_features;
    int features_per_node;
    int draw_modulus;
};

struct Sample {
    const double* labels;
    const double* centre;
    const double* weights;
    const u64* keys;
    const int* directions;
    const Bin* columns;
    const int* offsets;
    int n_rows;
};

struct NodeStore {
    u32* lists;
    Grown* nodes;
    double* values;
    i64 list_length;
    i64* slots;
    i64* n_claimed;
    i64 last_slot;
};

struct HistLevels {
    int* n_listed;
    float* stats;
    const Cursor* cursor;
    Tree* trees;
    const Node* nodes;
    const Route* routes;
    const i64* ranges;
    int n_cells;
};

struct Wave {
    const Subtree* subtrees;
    const int* n_subtrees;
    Subtree* children;
    int* n_children;
    bool skips_large_leaves;  // kernels/leaves.cu totals them
};

__device__ inline double infinity() { return __longlong_as_double(0x7FF0000000000000); }

__device__ inline bool is_large_leaf(const Subtree& subtree, const ExactParams& params) {
    return subtree.depth >= params.max_depth && subtree.end - subtree.begin > SMALL_NODE_ROWS;
}

__device__ inline const u32* rows_of(const Subtree& subtree, const NodeStore& store) {
    return store.lists + subtree.depth % 2 * store.list_length + subtree.begin;
}

__device__ inline double* values_of(i64 entry, const NodeStore& store, const ExactParams& params) {
    return store.values + (store.slots ? store.slots[entry] : entry) * params.n_values;
}

// One thread calls this for each node, before its values are written.
__device__ inline void claim_slot(i64 entry, const NodeStore& store) {
    if (store.slots) store.slots[entry] = min(i64(atomicAdd((u64*)store.n_claimed, u64(1))), store.last_slot);
}

// Scratch memory with an entry for each position of the row list, so that a node owns those of its rows.
// Arrays with several layers have them `length` apart.
struct Scratch {
    i64* weights;  // the node's rows, and in a second layer those that `merge_rows` makes of them
    i64* amounts;  // a layer for each target, and at least two: the weighted target, or the place of the class
    Key* keys;     // two layers, to sort between
    u32* order;
    double* on_left;  // the parts of each threshold's score, while they are added up
    double* on_right;
    i64 length;
};
