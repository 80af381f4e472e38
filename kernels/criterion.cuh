// Second-order gain with L1 and L2 penalties. The twin of backends/cpu/criterion.py.
#pragma once
#include "layout.cuh"

constexpr int GRADIENT = 0, HESSIAN = 1;
constexpr double RELATIVE_NOISE = 0x1p-40;

// What turns one tree's fixed-point sums back into numbers.
struct Criterion {
    double gradient_unit, hessian_unit, min_hessian;
};

__device__ inline Criterion criterion_of(const Tree& tree, const Rules& rules) {
    return {tree.unit[GRADIENT], tree.unit[HESSIAN], fmax(rules.min_child_weight, tree.unit[HESSIAN])};
}

struct Fraction {
    double numerator, denominator;
};

// Twice the loss that a leaf saves.
__device__ inline Fraction leaf_score(i64 gradient, double hessian, const Criterion& criterion, const Rules& rules) {
    const double pull = fmax(fabs(double(gradient) * criterion.gradient_unit) - rules.reg_alpha, 0.0);
    const double stiffness = hessian + rules.reg_lambda;
    const double clipped = fmin(pull, rules.max_step * stiffness);
    return {clipped * (2.0 * pull - clipped), stiffness};
}

// The scores of both children together, with one division. 0 if either child is too light.
__device__ inline double split_score(Sums left, Sums total, const Criterion& criterion, const Rules& rules) {
    const Sums right = total - left;
    const double left_hessian = double(left.of[HESSIAN]) * criterion.hessian_unit;
    const double right_hessian = double(right.of[HESSIAN]) * criterion.hessian_unit;
    if (fmin(left_hessian, right_hessian) < criterion.min_hessian) return 0.0;
    const Fraction a = leaf_score(left.of[GRADIENT], left_hessian, criterion, rules);
    const Fraction b = leaf_score(right.of[GRADIENT], right_hessian, criterion, rules);
    return (a.numerator * b.denominator + b.numerator * a.denominator) / (a.denominator * b.denominator);
}

__device__ inline bool beats(const Candidate& a, const Candidate& b) {
    return a.score > b.score || (a.score == b.score && a.priority < b.priority);
}

__device__ inline bool can_split(const Node& node, const Criterion& criterion, const Rules& rules) {
    return node.cover >= 2.0 * criterion.min_hessian && node.n_rows >= rules.min_rows && node.depth < rules.max_depth;
}

// What a split of this score gains over the node as a leaf, or 0 if that is not enough.
__device__ inline double accepted_gain(double score, const Node& node, const Criterion& criterion, const Rules& rules) {
    const Fraction own = leaf_score(node.sums[GRADIENT], node.cover, criterion, rules);
    const double own_score = own.numerator / own.denominator;
    const double gain = score - own_score;
    return gain > rules.noise_gain + RELATIVE_NOISE * own_score && gain >= rules.gamma ? gain : 0.0;
}

// Derives a node's cover and leaf value from its sums.
__device__ inline void set_value(Node& node, const Criterion& criterion, const Rules& rules) {
    const double gradient = double(node.sums[GRADIENT]) * criterion.gradient_unit;
    node.cover = double(node.sums[HESSIAN]) * criterion.hessian_unit;
    node.value = 0.0;
    if (node.cover < criterion.min_hessian) return;
    const double pull = fmax(fabs(gradient) - rules.reg_alpha, 0.0);
    const double step = fmin(pull / (node.cover + rules.reg_lambda), rules.max_step) * rules.learning_rate;
    node.value = gradient > 0.0 ? -step : step;
}
