// The arrays of the finder over sorted rows. gpuboost/backends/twigs.py declares the same and explains them.
#pragma once
#include "layout.cuh"

constexpr int SMALL_NODE_ROWS = 256;
enum Impurity { VARIANCE, GINI, ENTROPY };

struct Twig {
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
    int n_rows;
    int middle;
    int feature;
    int missing_left;
};

struct TwigRules {
    int impurity;
    int n_targets;
    int n_values;
    int max_depth;
    int min_split_rows;
    int min_leaf_rows;
    int max_exact_rows;
    int n_features;
    int features_per_node;
    int draw_modulus;
};

struct Sample {
    const double* labels;
    const double* weights;
    const int* directions;
    const Bin* columns;
    const int* offsets;
    int n_rows;
};

struct Grove {
    u32* lists;
    Grown* nodes;
    double* values;
    bool* is_split;
    i64 list_length;
    i64* slots;
    i64* n_claimed;
    i64 last_slot;
};

struct Wave {
    const Twig* twigs;
    Twig* children;
    int* n_children;
};

// Scratch memory with an entry for each position of the row list, so that a node owns those of its rows.
// Arrays with several layers have them `length` apart.
struct Bench {
    i64* weights;  // the node's rows, and in a second layer those that `merge_rows` makes of them
    i64* amounts;  // a layer for each target, and at least two: the weighted target, or the place of the class
    Key* keys;     // two layers, to sort between
    u32* order;
    double* on_left;  // the parts of each threshold's score, while they are added up
    double* on_right;
    i64 length;
};
