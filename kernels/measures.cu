// Links, and sums of errors in the fixed order that gpuboost/backends/objectives.py states.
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

enum Link {
    TO_IDENTITY,
    TO_SIGMOID,
    TO_EXP,
    TO_EXP_MINUS_ONE,
    TO_STEP,
    TO_SORTED,
    TO_SOFTMAX,
    TO_OWN_CLASS,
    TO_WRONG_CLASS
};

// One row's values in an array of (n_outputs, n_rows).
template <typename T>
struct Outputs {
    T* first;
    i64 stride;
    __device__ T& operator[](int k) const { return first[k * stride]; }
};

__device__ inline double link_of(int link, double score) {
    switch (link) {
        case TO_SIGMOID: return sigmoid_pair(score).positive;
        case TO_EXP: return portable_exp(score);
        case TO_EXP_MINUS_ONE: return portable_exp(score) - 1.0;
        case TO_STEP: return score > 0.0 ? 1.0 : 0.0;
        default: return score;
    }
}

// As NumPy's argmax: the first of the highest, where NaN is above all.
__device__ inline int likeliest_class(Outputs<const double> scores, int n_classes) {
    int best = 0;
    double top = scores[0];
    for (int k = 1; k < n_classes && top == top; ++k) {
        if (!(scores[k] <= top)) best = k, top = scores[k];
    }
    return best;
}

// A thread owns a row of `out`, with all its outputs. `rows`, unless it is null, says whose scores it takes.
extern "C" __global__ void link_scores(int link, const double* scores, i64 n_scored, int n_outputs, const i64* rows,
                                       const i64* classes, double* out, i64 n_rows) {
    for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
        const Outputs<const double> own = {scores + (rows ? rows[row] : row), n_scored};
        const Outputs<double> linked = {out + row, n_rows};
        if (link == TO_WRONG_CLASS) {
            out[row] = likeliest_class(own, n_outputs) != classes[row] ? 1.0 : 0.0;
        } else if (link == TO_SOFTMAX || link == TO_OWN_CLASS) {
            double top = own[0], total = 0.0;
            for (int k = 1; k < n_outputs; ++k) top = fmax(top, own[k]);
            for (int k = 0; k < n_outputs; ++k) {
                const double odds = portable_exp(own[k] - top);
                total += odds;
                if (link == TO_SOFTMAX) linked[k] = odds;
                else if (k == classes[row]) out[row] = odds;
            }
            for (int k = 0; k < (link == TO_SOFTMAX ? n_outputs : 1); ++k) linked[k] /= total;
        } else {
            for (int k = 0; k < n_outputs; ++k) {
                const double value = link_of(link, own[k]);
                int place = k;
                for (; link == TO_SORTED && place > 0 && value < linked[place - 1]; --place) {
                    linked[place] = linked[place - 1];
                }
                linked[place] = value;
            }
        }
    }
}

__device__ inline double log_loss(double label, double prediction) {
    const auto log_of = [](double probability) { return portable_log(fmax(probability, SMALLEST_PROBABILITY)); };
    // The term that a label of 0 or 1 multiplies by zero adds nothing, so its logarithm can be spared.
    if (label == 0.0 || label == 1.0) return -log_of(label == 1.0 ? prediction : 1.0 - prediction);
    return -label * log_of(prediction) - (1.0 - label) * log_of(1.0 - prediction);
}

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
        case OF_LOG_LOSS: return log_loss(label, prediction);
        case OF_MISCLASSIFIED: return prediction > parameter ? 1.0 - label : label;
        case OF_POISSON: return mean - label * portable_log(mean);
        case OF_GAMMA: return label / mean + portable_log(mean);
        case OF_TWEEDIE:
            return portable_exp((1.0 - parameter) * portable_log(mean)) *
                   (mean / (2.0 - parameter) - label / (1.0 - parameter));
        default: return prediction;
    }
}

// The sum of the first BLOCK_ROWS of `n_left` terms, in every lane of the calling warp.
template <typename T>
__device__ inline double sum_in_order(T* terms, i64 n_left) {
    const int n = int(min(n_left, i64(BLOCK_ROWS)));
    double total = 0.0;
    for (int i = lane(); i < n; i += WARP) total += terms[i];
    return warp_reduce(total, [](double a, double b) { return a + b; });
}

// A block owns BLOCK_ROWS rows. All its threads compute errors, and its first warp adds them into `totals`. Unless
// `out` is null, the last block to finish adds up the totals in the same way, and sets `n_finished` back to 0.
extern "C" __global__ void total_blocks(int measure, double parameter, Targets targets, double* totals,
                                        int* n_finished, double* out, i64 n_rows) {
    __shared__ double terms[BLOCK_ROWS];
    const i64 first = i64(blockIdx.x) * BLOCK_ROWS;
    for (i64 row = first + threadIdx.x; row < min(first + BLOCK_ROWS, n_rows); row += blockDim.x) {
        const double error = error_of(measure, parameter, targets.labels[row], targets.scores[row]);
        terms[row - first] = targets.weights ? error * targets.weights[row] : error;
    }
    __syncthreads();
    if (threadIdx.x >= WARP) return;
    double total = sum_in_order(terms, n_rows - first);
    if (lane() == 0) totals[blockIdx.x] = total;
    if (!out) return;
    __threadfence();
    if (!__any_sync(ALL_LANES, lane() == 0 && atomicAdd(n_finished, 1) == int(gridDim.x) - 1)) return;
    __threadfence();
    volatile double* of_blocks = totals;
    for (int n = gridDim.x; n > 1; n = (n + BLOCK_ROWS - 1) / BLOCK_ROWS) {
        for (int block = 0; block * BLOCK_ROWS < n; ++block) {
            total = sum_in_order(of_blocks + block * BLOCK_ROWS, n - block * BLOCK_ROWS);
            if (lane() == 0) of_blocks[block] = total;
        }
        __syncwarp();
    }
    if (lane() == 0) *out = total, *n_finished = 0;
}

// One thread does it.
extern "C" __global__ void square_mean(double* total, double weight) {
    if (grid_thread() == 0) *total = (*total / weight) * (*total / weight);
}
