// From a node's rows to its weight, impurity and values. backends/cpu/exact/impurity.py explains the fixed point.
#pragma once
#include "arithmetic.cuh"
#include "exact.cuh"

__device__ inline int exponent_above(double x) { return max(int(__double_as_longlong(x) >> 52) - 1022, -900); }

__device__ inline int weight_shift(int n_rows, double heaviest) {
    return 52 - bit_length(n_rows) - exponent_above(heaviest);
}

__device__ inline double fixed_weight(double weight, int shift) {
    return fmax(rint(weight * power_of_two(shift)), 1.0);
}

// Weighted sums of labels that were moved and shrunk to lie between 0 and 1.
struct Moments {
    i64 total, squares;

    // Returns what the row adds to the total.
    __device__ i64 add(double weight, double fraction) {
        const i64 amount = __double2ll_rn(weight * fraction);
        total += amount;
        squares += __double2ll_rn(double(amount) * fraction);
        return amount;
    }

    __device__ double mean(double weight) const { return double(total) / weight; }

    __device__ double variance(double weight, double spread) const {
        return fmax(double(squares) / weight - mean(weight) * mean(weight), 0.0) * spread * spread;
    }
};

__device__ inline double x_log_x(double x) { return x * portable_log(fmax(x, 1.0)); }

// What a class with this share of a node's weight adds to its impurity.
__device__ inline double impurity_of_share(double share, const ExactParams& params) {
    if (share <= 0.0 || share >= 1.0) return 0.0;
    return share * (params.impurity == ENTROPY ? -LOG2_E * portable_log(share) : 1.0 - share);
}

__device__ inline void write_leaf(const Subtree& subtree, double weight, double impurity, const NodeStore& store) {
    Grown leaf = {0, 0, weight, impurity};
    leaf.n_rows = subtree.end - subtree.begin;
    leaf.row_list = subtree.depth % 2;
    store.nodes[subtree.entry] = leaf;
}
