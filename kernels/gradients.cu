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

struct Softmax {
    double top, total;
    __device__ double probability(double score) const { return portable_exp(score - top) / total; }
};

// `scores` points at the row's first score; the others follow `n_rows` apart.
__device__ inline Softmax softmax_of(const double* scores, i64 n_rows, int n_classes) {
    Softmax softmax = {scores[0], 0.0};
    for (int k = 1; k < n_classes; ++k) softmax.top = fmax(softmax.top, scores[k * n_rows]);
    for (int k = 0; k < n_classes; ++k) softmax.total += portable_exp(scores[k * n_rows] - softmax.top);
    return softmax;
}

extern "C" __global__ void compute_gradients(int loss, Targets targets, float* stats, i64 n_rows, int n_outputs) {
    for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
        const double label = targets.labels[row];
        const double weight = targets.weights ? targets.weights[row] : 1.0;
        const Softmax softmax = loss == SOFTMAX ? softmax_of(targets.scores + row, n_rows, n_outputs) : Softmax{};
        for (int k = 0; k < n_outputs; ++k) {
            const double score = targets.scores[k * n_rows + row];
            const Derivatives d = loss == SOFTMAX    ? cross_entropy(softmax.probability(score), label == k)
                                  : loss == LOGISTIC ? logistic(score, label)
                                                     : squared_error(score, label);
            ((Stats*)stats)[k * n_rows + row] = {{to_stat(d.gradient * weight), to_stat(d.hessian * weight)}};
        }
    }
}

extern "C" __global__ void compute_probabilities(int loss, const double* scores, double* out, i64 n_rows,
                                                 int n_outputs) {
    for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
        if (loss == SOFTMAX) {
            const Softmax softmax = softmax_of(scores + row, n_rows, n_outputs);
            for (int k = 0; k < n_outputs; ++k) {
                out[row * n_outputs + k] = softmax.probability(scores[k * n_rows + row]);
            }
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

extern "C" __global__ void compute_exps(const double* values, double* out, i64 n_values) {
    for (i64 i = grid_thread(); i < n_values; i += grid_threads()) out[i] = portable_exp(values[i]);
}
