// Gradients of the losses, and their links. In each kernel a thread owns a row, with all its outputs.
#include "arithmetic.cuh"
#include "threads.cuh"

struct Derivatives {
    double gradient, hessian;
};

__device__ inline Derivatives squared_error(double score, double label) { return {score - label, 1.0}; }

__device__ inline Derivatives logistic(double score, double label) {
    const SigmoidPair p = sigmoid_pair(score);
    return {p.positive - label, p.positive * p.negative};
}

// As in XGBoost from 3.5 on, the residual's size stands in for the hessian, which bounds each step by 1.
__device__ inline Derivatives cross_entropy(double probability, bool is_label) {
    const double residual = probability - (is_label ? 1.0 : 0.0);
    return {residual, fabs(residual)};
}

__device__ inline Derivatives squared_log(double score, double label) {
    const double successor = fmax(score + 1.0, 1e-6);
    const double gap = portable_log(successor / (label + 1.0));
    return {gap / successor, fmax((1.0 - gap) / (successor * successor), 1e-6)};
}

// The hessian is that of a parabola which touches the loss from above, so no step overshoots.
__device__ inline Derivatives pseudo_huber(double residual, double slope) {
    const double norm = sqrt(slope * slope + residual * residual);
    const double curvature = norm > 0.0 ? slope / norm : 1.0;
    return {residual * curvature, curvature};
}

// The pinball loss times `spread`, with its corner rounded by tanh over 0.04 of the spread, and again the hessian
// of a parabola above it. The constants are XGBoost's.
__device__ inline Derivatives quantile(double residual, double spread, double level) {
    const double x = spread > 0.0 ? fabs(residual) / (0.04 * spread) : 0.0;
    const double decay = portable_exp(-2.0 * x);
    const double step = (1.0 - decay) / (1.0 + decay);
    return {spread * (0.5 * (residual > 0.0 ? step : -step) + (0.5 - level)),
            12.5 * (x > 1e-5 ? fmax(step / x, 3e-4) : 1.0)};
}

// As in XGBoost from 3.5 on, the hessian is a blend that bounds each step by 3, where Newton's has no bound.
__device__ inline Derivatives tweedie(double score, double label, double power) {
    const double observed = label * portable_exp((1.0 - power) * score), expected = portable_exp((2.0 - power) * score);
    return {expected - observed, (power * observed + (3.0 - power) * expected) * (1.0 / 3)};
}

__device__ inline Derivatives hinge(double score, double label) {
    const double sign = 2.0 * label - 1.0;
    return score * sign < 1.0 ? Derivatives{-sign, 1.0} : Derivatives{0.0, 0.0};
}

__device__ inline Derivatives of_one_output(int loss, const double* params, double score, double label) {
    switch (loss) {
        case LOGISTIC: return logistic(score, label);
        case SQUARED_LOG: return squared_log(score, label);
        case PSEUDO_HUBER: return pseudo_huber(score - label, params[0]);
        case QUANTILE: return quantile(score - label, params[0], params[1]);
        case TWEEDIE: return tweedie(score, label, params[0]);
        case HINGE: return hinge(score, label);
        default: return squared_error(score, label);
    }
}

// Writes each class's odds against the likeliest `stride` apart, so that no exp is taken twice, and returns their
// total. `scores` points at the row's first score; the others follow `n_rows` apart.
__device__ inline double write_odds(const double* scores, i64 n_rows, int n_classes, double* odds, i64 stride) {
    double top = scores[0], total = 0.0;
    for (int k = 1; k < n_classes; ++k) top = fmax(top, scores[k * n_rows]);
#pragma unroll 1
    for (int k = 0; k < n_classes; ++k) total += odds[k * stride] = portable_exp(scores[k * n_rows] - top);
    return total;
}

extern "C" __global__ void compute_gradients(int loss, Targets targets, const double* params, float* stats, i64 n_rows,
                                             int n_outputs) {
    double* pairs = (double*)stats;  // each holds a class's odds until it gets its gradient and hessian
    for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
        const double label = targets.labels[row];
        const double weight = targets.weights ? targets.weights[row] : 1.0;
        double total = 0.0;
        if (loss == SOFTMAX) total = write_odds(targets.scores + row, n_rows, n_outputs, pairs + row, n_rows);
#pragma unroll 1
        for (int k = 0; k < n_outputs; ++k) {
            const i64 at = k * n_rows + row;
            Derivatives d = loss == SOFTMAX ? cross_entropy(pairs[at] / total, label == k)
                                            : of_one_output(loss, params, targets.scores[at], label);
            if (targets.weights) d = {d.gradient * weight, d.hessian * weight};
            const u64 gradient = u32(__float_as_int(to_stat(d.gradient)));
            pairs[at] = __longlong_as_double(gradient | u64(__float_as_int(to_stat(d.hessian))) << 32);
        }
    }
}

extern "C" __global__ void compute_probabilities(int loss, const double* scores, double* out, i64 n_rows,
                                                 int n_outputs) {
    for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
        if (loss == SOFTMAX) {
            const double total = write_odds(scores + row, n_rows, n_outputs, out + row * n_outputs, 1);
#pragma unroll 1
            for (int k = 0; k < n_outputs; ++k) out[row * n_outputs + k] /= total;
        } else {
            const SigmoidPair p = sigmoid_pair(scores[row]);
            out[2 * row] = p.negative;
            out[2 * row + 1] = p.positive;
        }
    }
}

extern "C" __global__ void compute_logs(const double* values, double* out, i64 n_values) {
    for (i64 i = grid_thread(); i < n_values; i += grid_threads()) out[i] = portable_log(values[i]);
}
