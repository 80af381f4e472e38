// The state of gradient boosting. gpuboost/backends/gbdt.py declares the same and explains each field.
#pragma once
#include "cart_trees.cuh"
#include "fixed_point.cuh"
#include "threads.cuh"

enum GbdtLoss { SQUARED, PINBALL, HUBER, EXPONENTIAL, BINOMIAL, MULTINOMIAL };

struct GbdtArgs {
    int loss;
    int n_outputs;
    double learning_rate;
    double slope_below;
    double slope_above;
    double damping;
    double weight_scale;
    u64 rounds_seed;
    u64 rows_seed;
    i64 n_drawn;
};

struct ScoredRows {
    const double* labels;
    const double* weights;
    double* bag;
    double* scores;
    double* gradients;
    double* residuals;
    const int* leaves;
    double* chunk_totals;
    double* totals;
    i64 n_rows;
    int chunk_rows;
};

struct GbdtState {
    GbdtArgs params;
    ScoredRows rows;
    CartTrees trees;
    double* steps;
    u64* keys;
    double* centres;
};

// What one kernel leaves for the next.
struct GbdtRound {
    u64 last_draw;  // the highest key in the bag
    double delta;   // where Huber's loss turns from squared to linear
    i64 number;
    int arrivals;  // blocks that have finished the running kernel
};

// These tests use no float64 unit, of which most cards have few.
__device__ inline bool is_finite(double value) { return exponent_of(value) != 0x7FF; }
__device__ inline bool is_zero(double value) { return u64(__double_as_longlong(value)) << 1 == 0; }

__device__ inline double clipped(double value, double delta) { return fmin(fmax(value, -delta), delta) + 0.0; }

// The weights that the round's trees see, or null if all are 1.
__device__ inline const double* bag_weights(const ScoredRows& rows) { return rows.bag ? rows.bag : rows.weights; }
