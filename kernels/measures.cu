// Sums of errors, in the fixed order that gpuboost/backends/measures.py states. A warp owns a block of rows.
#include "arithmetic.cuh"
#include "threads.cuh"

constexpr int BLOCK_ROWS = 1024;
constexpr double SMALLEST_PROBABILITY = 1e-16, SMALLEST_MEAN = 1e-100, SMALLEST_SUCCESSOR = 1e-6;

enum Measure {
    OF_PREDICTION,
    OF_SQUARED,
    OF_SQUARED_LOG,
    OF_ABSOLUTE,
    OF_ROOT_ABSOLUTE,
    OF_RELATIVE,
    OF_PSEUDO_HUBER,
    OF_PINBALL,
    OF_LOG_LOSS,
    OF_MISCLASSIFIED,
    OF_POISSON,
    OF_GAMMA,
    OF_TWEEDIE
};

__device__ inline double error_of(int measure, double parameter, double label, double prediction) {
    const double residual = prediction - label;
    const double mean = fmax(prediction, measure == OF_POISSON ? SMALLEST_PROBABILITY : SMALLEST_MEAN);
    switch (measure) {
        case OF_SQUARED: return residual * residual;
        case OF_SQUARED_LOG: {
            const double gap = portable_log(fmax(1.0 + prediction, SMALLEST_SUCCESSOR) / (1.0 + label));
            return gap * gap;
        }
        case OF_ABSOLUTE: return fabs(residual);
        case OF_ROOT_ABSOLUTE: return sqrt(fabs(residual));
        case OF_RELATIVE: return fabs(residual / label);
        case OF_PSEUDO_HUBER:
            return residual * residual / (sqrt(1.0 + residual * residual / (parameter * parameter)) + 1.0);
        case OF_PINBALL: return residual * (prediction > label ? 1.0 - parameter : -parameter);
        case OF_LOG_LOSS:
            return -label * portable_log(fmax(prediction, SMALLEST_PROBABILITY)) -
                   (1.0 - label) * portable_log(fmax(1.0 - prediction, SMALLEST_PROBABILITY));
        case OF_MISCLASSIFIED: return prediction > parameter ? 1.0 - label : label;
        case OF_POISSON: return mean - label * portable_log(mean);
        case OF_GAMMA: return label / mean + portable_log(mean);
        case OF_TWEEDIE:
            return portable_exp((1.0 - parameter) * portable_log(mean)) *
                   (mean / (2.0 - parameter) - label / (1.0 - parameter));
        default: return prediction;
    }
}

extern "C" __global__ void total_blocks(int measure, double parameter, Targets targets, double* out, i64 n_rows) {
    for (i64 block = grid_thread() / WARP; block * BLOCK_ROWS < n_rows; block += grid_threads() / WARP) {
        const i64 end = min((block + 1) * BLOCK_ROWS, n_rows);
        double total = 0.0;
        for (i64 row = block * BLOCK_ROWS + lane(); row < end; row += WARP) {
            const double weight = targets.weights ? targets.weights[row] : 1.0;
            total += error_of(measure, parameter, targets.labels[row], targets.scores[row]) * weight;
        }
        total = warp_reduce(total, [](double a, double b) { return a + b; });
        if (lane() == 0) out[block] = total;
    }
}
