// Second-order gain with L1 and L2 penalties. The twin of backends/cpu/hist/criterion.py.
#pragma once
#include "layout.cuh"

constexpr int GRADIENT = 0, HESSIAN = 1;
constexpr double RELATIVE_NOISE = 0x1p-40, LARGEST_DOUBLE = 0x1.fffffffffffffp1023;

// What turns one tree's fixed-point sums back into numbers.
struct Criterion {
    double gradient_unit, hessian_unit, min_hessian;
};

__device__ inline Criterion criterion_of(const Tree& tree, const GrowParams& params) {
    return {tree.unit[GRADIENT], tree.unit[HESSIAN], fmax(params.min_child_weight, tree.unit[HESSIAN])};
}

__device__ inline Sums sums_of(const Node& node) {
    Sums sums;
    for (int k = 0; k < N_STATS; ++k) sums.of[k] = node.sums[k];
    return sums;
}

// A leaf's weight, but for its bounds, is this over H + lambda, its regularised hessian.
__device__ inline double shrunk_neg_gradient(i64 gradient, const Criterion& criterion, const GrowParams& params) {
    const double neg_gradient = -(double(gradient) * criterion.gradient_unit);
    return neg_gradient - fmin(fmax(neg_gradient, -params.reg_alpha), params.reg_alpha);
}

// A leaf's weight, and twice the loss that it saves, both times H + lambda.
struct Leaf {
    double step, saving;
};

__device__ inline Leaf leaf_of(i64 gradient, double reg_hessian, const Node& bounded, const Criterion& criterion,
                               const GrowParams& params) {
    const double step =
        fmin(fmax(shrunk_neg_gradient(gradient, criterion, params), bounded.lower * reg_hessian),
             bounded.upper * reg_hessian);
    const double neg_gradient = -(double(gradient) * criterion.gradient_unit);
    return {step, step * (2.0 * neg_gradient - step) - 2.0 * params.reg_alpha * fabs(step)};
}

// The scores of both children together, with one division. 0 if the split is not allowed.
__device__ inline double split_score(Sums left, Sums total, const Node& node, int direction,
                                     const Criterion& criterion, const GrowParams& params) {
    const Sums right = total - left;
    const double left_hessian = double(left.of[HESSIAN]) * criterion.hessian_unit;
    const double right_hessian = double(right.of[HESSIAN]) * criterion.hessian_unit;
    if (fmin(left_hessian, right_hessian) < criterion.min_hessian) return 0.0;
    const double b = left_hessian + params.reg_lambda, d = right_hessian + params.reg_lambda;
    double a, c, offset = 0.0;
    if (params.reg_alpha == 0.0 && params.max_step > LARGEST_DOUBLE && !params.is_monotone) {  // the same bits, sooner
        a = double(left.of[GRADIENT]) * criterion.gradient_unit;
        c = double(right.of[GRADIENT]) * criterion.gradient_unit;
        a *= a;
        c *= c;
    } else {
        const Leaf of_left = leaf_of(left.of[GRADIENT], b, node, criterion, params);
        const Leaf of_right = leaf_of(right.of[GRADIENT], d, node, criterion, params);
        if (!(double(direction) * (of_right.step * b - of_left.step * d) >= 0.0)) return 0.0;
        a = of_left.saving;
        c = of_right.saving;
        offset = -fmin(node.score, 0.0);  // bounds can make a score negative; this lifts any that gains above 0
    }
    const double score = (a * d + c * b) / (b * d) + offset;
    return score > 0.0 ? score : 0.0;
}

__device__ inline bool beats(const Candidate& a, const Candidate& b) {
    return a.score > b.score || (a.score == b.score && a.priority < b.priority);
}

__device__ inline bool can_split(const Node& node, const Criterion& criterion, const GrowParams& params) {
    const bool is_large = node.cover >= 2.0 * criterion.min_hessian && node.n_rows >= params.min_rows;
    return is_large && node.depth < params.max_depth && !node.is_cut;
}

// What a split of this score gains over the node as a leaf, or 0 if that is not enough.
__device__ inline double accepted_gain(double score, const Node& node, const GrowParams& params) {
    const double gain = score - fmax(node.score, 0.0);
    return gain > params.noise_gain + RELATIVE_NOISE * fabs(node.score) && gain >= params.gamma ? gain : 0.0;
}

__device__ inline double weight_of(Sums sums, double lower, double upper, const Criterion& criterion,
                                   const GrowParams& params) {
    const double hessian = double(sums.of[HESSIAN]) * criterion.hessian_unit;
    const double weight = shrunk_neg_gradient(sums.of[GRADIENT], criterion, params) / (hessian + params.reg_lambda);
    // Adding zero leaves one kind of zero, whichever `fmin` and `fmax` chose.
    return fmin(fmax(hessian >= criterion.min_hessian ? weight : 0.0, lower), upper) + 0.0;
}

// Derives the rest of a node from its sums and its bounds.
__device__ inline void set_value(Node& node, double lower, double upper, const Criterion& criterion,
                                 const GrowParams& params) {
    node.lower = lower;
    node.upper = upper;
    node.cover = double(node.sums[HESSIAN]) * criterion.hessian_unit;
    node.value = weight_of(sums_of(node), lower, upper, criterion, params) * params.learning_rate;
    const double reg_hessian = node.cover + params.reg_lambda;
    const double score = leaf_of(node.sums[GRADIENT], reg_hessian, node, criterion, params).saving / reg_hessian;
    node.score = node.cover >= criterion.min_hessian ? score : 0.0;
}
