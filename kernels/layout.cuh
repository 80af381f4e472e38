// The arrays that the stages work on. gpuboost/backends/layout.py declares the same and explains each field.
//
// The launcher reads these structs to pack and check its arguments, so they keep to one field a line.
// It also defines, ahead of every file:
//   Bin       unsigned char or unsigned short
//   Key       int or long long: a float of the same width as an ordered integer
//   Span      the unsigned type of Key's width
//   N_STATS   statistics per row
#pragma once

typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

constexpr int N_EXPONENTS = 256;
constexpr u64 EVERY_ROW = 1ull << 32, NONZERO_ROWS = 0;
constexpr int NO_BIN = 0x7FFFFFFF;
enum Loss { SQUARED_ERROR, LOGISTIC, SOFTMAX, SQUARED_LOG, PSEUDO_HUBER, QUANTILE, TWEEDIE, HINGE };

struct alignas(16) Route {
    int feature;
    int left;
    int first_right;
    u32 span;
};

struct Node {
    i64 sums[N_STATS];
    u64 key;
    double value;
    double cover;
    double gain;
    double score;
    double lower;
    double upper;
    double weakest;
    int tree;
    int round;
    int parent;
    int parent_slot;
    int left_surplus;
    int depth;
    int begin;
    int n_rows;
    int next_bin;
    int top_bin;
    int stays;
    int is_cut;
};

struct Tree {
    u64 key;
    double unit[N_STATS];
    float scale[N_STATS];
    int root;
    int depth;
};

struct Candidate {
    i64 left_sums[N_STATS];
    double score;
    int feature;
    int bin;
    int missing_left;
    u32 priority;
};

struct alignas(16) Feature {
    int zero_bin;
    int direction;
    int n_categories;
    int category_cell;
};

struct Cursor {
    int n_rounds;
    int n_nodes;
    int level_start[2];
    int level_end[2];
};

struct Segment {
    int begin;
    int end;
    u64 moved;
};

struct GrowParams {
    u64 seed;
    int max_depth;
    double learning_rate;
    double reg_lambda;
    double reg_alpha;
    double max_step;
    double min_child_weight;
    double gamma;
    double noise_gain;
    int finest_shift;
    u64 row_threshold;
    int features_per_tree;
    int features_per_level;
    int features_per_node;
    int min_rows;
    bool is_cart;
    bool is_monotone;
    int max_leaves;
    bool is_best_first;
    double prune_gain;
    int max_cat_to_onehot;
    int max_cat_threshold;
};

struct Page {
    Bin* tiles;
    Bin* columns;
    int n_rows;
    i64 first_row;
};

struct Targets {
    const double* labels;
    const double* weights;  // null when all are 1
    const double* scores;
};

struct Rows {
    float* stats;
    u32* lists;
    Segment* segments;
    int* n_sampled;
    i64* work_starts;
    i64 list_length;
    i64 level_capacity;
};

struct TreeBuffer {
    Cursor* cursor;
    Tree* trees;
    Node* nodes;
    Route* routes;
    i64* magnitudes;
    u32* sets;
    int n_outputs;
    int set_words;
};

struct Search {
    const int* offsets;
    const Feature* features;
    const bool* allowed;  // may be null
    i64* built;
    i64* kept;
    Candidate* candidates;
    i64* categories;
    int n_features;
    int n_cells;
    int n_jobs;
    int n_groups;
    int n_category_cells;
};

struct Level {
    int depth;
    int first_tree;
    int first_slot;
    int n_slots;
    bool subtracts;
    bool keeps;
    bool has_all_rows;
};

// A row's statistics, and a cell's sums. A pair of either is aligned so that it moves in one instruction.
struct alignas(N_STATS % 2 ? 4 : 8) Stats {
    float of[N_STATS];
};

struct alignas(N_STATS % 2 ? 8 : 16) Sums {
    i64 of[N_STATS];
};

__device__ inline Sums operator+(Sums a, const Sums& b) {
    for (int k = 0; k < N_STATS; ++k) a.of[k] += b.of[k];
    return a;
}

__device__ inline Sums operator-(Sums a, const Sums& b) {
    for (int k = 0; k < N_STATS; ++k) a.of[k] -= b.of[k];
    return a;
}

__device__ inline bool goes_right(int bin, const Route& route, int node, const TreeBuffer& buffer) {
    if (buffer.set_words && route.first_right == 0 && route.span) {
        return buffer.sets[i64(node) * buffer.set_words + bin / 32] >> bin % 32 & 1;
    }
    return u32(bin - route.first_right) < route.span;
}
