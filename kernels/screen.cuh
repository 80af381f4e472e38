// Bounds in float32 on what a split is worth, so that few are scored in float64, which most cards run at 1/32 or
// 1/64 of the rate.
//
// In fixed-point units, a child with p = -G and b = H + lambda saves f(w) = 2wp - w^2 b - 2 alpha |w| at its best
// weight w within the bounds. For any constant c, the two children's f(c) add up to the same at every threshold. So
// splits are in the order of the sum of
//
//   f(w) - f(c) = (w - c) (2p - (w + c) b) - 2 alpha (|w| - |c|).
//
// With the node's own weight for c, this is small where the gain is, however large the node's score.
//
// The margin. Let e = 2^-24, slope = 2|p| + (|w| + |c|) b + 2 alpha and spread = |p| / b + |w| + |c|.
//   1. At the computed w, converting the inputs and evaluating and adding up the above errs by under 12e |w - c| slope.
//   2. Before its bounds, w is within 10e spread of the best. At an optimum that costs under 300e^2 spread slope.
//   3. A w at a bound is rounded by e |w|, which costs under 2e |w| slope.
//   4. The float64 score, which decides, is itself within 2^-48 spread slope of the truth.
//   5. Flushing a subnormal moves a weight, or a product, by under 2^-126.
// So 32e (|w - c| + 2^-18 spread + |w| if at a bound + 2^-100) slope + 2^-100 covers them all. That product also
// exceeds every term, so if it is far from overflow, none has overflowed. If not, or if it is NaN, nothing is claimed.
#pragma once
#include "criterion.cuh"

constexpr float MARGIN = 0x1p-19f, TINY = 0x1p-100f, LARGEST_FLOAT = 0x1.fffffep127f;

// A node's parameters, in fixed-point units.
struct Screen {
    float lambda, alpha, min_hessian, lower, upper, centre;
};

// Within about 2e. Converting 64 bits at once would run at the rate of float64.
__device__ inline float to_float(i64 sum) {
    const int low = int(sum);
    return __fmaf_rn(float(int((sum - low) >> 32)), 0x1p32f, float(low));
}

struct Estimate {
    float weight, spread, worth;
    float size;  // the margin over MARGIN
};

__device__ inline Estimate estimate_child(i64 gradient, float hessian, const Screen& screen) {
    const float neg_gradient = -to_float(gradient), reg_hessian = hessian + screen.lambda, inverse = 1.0f / reg_hessian;
    const float unbounded = (neg_gradient - fminf(fmaxf(neg_gradient, -screen.alpha), screen.alpha)) * inverse;
    const float w = fminf(fmaxf(unbounded, screen.lower), screen.upper), c = screen.centre;
    const float worth =
        (w - c) * (2.0f * neg_gradient - (w + c) * reg_hessian) - 2.0f * screen.alpha * (fabsf(w) - fabsf(c));
    const float slope = 2.0f * (fabsf(neg_gradient) + screen.alpha) + (fabsf(w) + fabsf(c)) * reg_hessian;
    const float spread = fabsf(neg_gradient) * inverse + (fabsf(w) + fabsf(c));
    const float reach = fabsf(w - c) + 0x1p-18f * spread + (w == unbounded ? TINY : TINY + fabsf(w));
    return {w, spread, worth, reach * slope};
}

__device__ inline Screen screen_of(const Node& node, const Tree& tree, const GrowParams& params) {
    const double per_gradient = tree.scale[GRADIENT], per_hessian = tree.scale[HESSIAN];
    const double per_weight = per_gradient * tree.unit[HESSIAN];
    Screen screen = {float(params.reg_lambda * per_hessian), float(params.reg_alpha * per_gradient),
                     fmaxf(float(params.min_child_weight * per_hessian), 1.0f), float(node.lower * per_weight),
                     float(node.upper * per_weight)};
    if (screen.lambda > 0x1p100f) screen.lambda *= 0x1p100f;  // to infinity, since its inverse might be flushed
    screen.centre = estimate_child(node.sums[GRADIENT], to_float(node.sums[HESSIAN]), screen).weight;
    return screen;
}

// A split scores less than any other whose `low` is above its `high`. Where it might not be allowed its `low` says
// nothing, and where it surely is not, it is RULED_OUT.
struct Bounds {
    float low, high;
};

constexpr float NO_BAR = -0x1p126f, RULED_OUT = -LARGEST_FLOAT;

__device__ inline Bounds bound_split(Sums left, Sums total, int direction, const Screen& screen) {
    const Sums right = total - left;
    const float left_hessian = to_float(left.of[HESSIAN]), right_hessian = to_float(right.of[HESSIAN]);
    const float lighter = fminf(left_hessian, right_hessian);
    if (lighter < screen.min_hessian * (1.0f - MARGIN)) return {NO_BAR, RULED_OUT};
    const Estimate a = estimate_child(left.of[GRADIENT], left_hessian, screen);
    const Estimate b = estimate_child(right.of[GRADIENT], right_hessian, screen);
    if (!(a.size + b.size < 0x1p120f)) return {NO_BAR, LARGEST_FLOAT};

    const float rise = direction > 0 ? b.weight - a.weight : a.weight - b.weight;
    const float doubt = MARGIN * (a.spread + b.spread) + TINY;
    if (direction && rise < -doubt) return {NO_BAR, RULED_OUT};
    const bool is_allowed = lighter > screen.min_hessian * (1.0f + MARGIN) && (!direction || rise > doubt);
    const float worth = a.worth + b.worth, margin = MARGIN * (a.size + b.size) + TINY;
    return {is_allowed ? worth - margin : NO_BAR, worth + margin};
}
