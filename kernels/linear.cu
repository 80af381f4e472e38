// Coordinate descent, and the scores of a linear model. gpuboost/backends/linear.py explains the structs.
//
// Each step depends on the one before. One block takes a run of short columns in one launch. A long column
// gets the whole device, in two launches: one to sum it, and one to move the rows.
#include "threads.cuh"

constexpr double LEAST_CURVATURE = 1e-5;

struct Lines {
    const double* values;
    const int* places;
    const i64* starts;
    int n_lines;
};

struct Descent {
    const float* stats;
    double* moves;
    double* weights;
    double learning_rate;
    double l1;
    double l2;
};

struct Bend {
    double slope, curvature;
};

__device__ inline double present(double value) { return value == value ? value : 0.0; }

__device__ inline i64 place_of(const Lines& lines, i64 first, i64 i) {
    return lines.places ? lines.places[i] : i - first;
}

__device__ inline Bend block_total(Bend bend) {
    const auto add = [](double a, double b) { return a + b; };
    return {block_reduce(bend.slope, add), block_reduce(bend.curvature, add)};
}

// The block's sums over a column, of which a thread takes every `n_threads`-th value. Rows of negative
// hessian do not count.
__device__ inline Bend sum_column(const Lines& columns, const Descent& descent, int column, i64 thread,
                                  i64 n_threads) {
    const i64 first = columns.starts[column], end = columns.starts[column + 1];
    Bend bend = {0.0, 0.0};
    for (i64 i = first + thread; i < end; i += n_threads) {
        const i64 row = place_of(columns, first, i);
        const double hessian = descent.stats[2 * row + 1];
        const double value = hessian < 0 ? 0.0 : present(columns.values[i]);
        bend.slope += (descent.stats[2 * row] + hessian * descent.moves[row]) * value;
        bend.curvature += hessian * value * value;
    }
    return block_total(bend);
}

// To the penalised minimum along a column, or to a weight of 0 if that lies on the way.
__device__ inline double step_for(const Descent& descent, Bend bend, double weight, bool is_bias) {
    if (bend.curvature < LEAST_CURVATURE) return 0.0;
    if (is_bias) return -bend.slope / bend.curvature;
    const double slope = bend.slope + descent.l2 * weight, curvature = bend.curvature + descent.l2;
    return weight - slope / curvature >= 0 ? fmax(-(slope + descent.l1) / curvature, -weight)
                                           : fmin(-(slope - descent.l1) / curvature, -weight);
}

__device__ inline void take_step(const Lines& columns, const Descent& descent, int column, Bend bend,
                                 double weight, i64 thread, i64 n_threads) {
    const double step = descent.learning_rate * step_for(descent, bend, weight, column == columns.n_lines - 1);
    if (step == 0) return;
    if (thread == 0) descent.weights[column] = weight + step;
    const i64 first = columns.starts[column], end = columns.starts[column + 1];
    for (i64 i = first + thread; i < end; i += n_threads) {
        descent.moves[place_of(columns, first, i)] += step * present(columns.values[i]);
    }
}

extern "C" __global__ void descend_short(Lines columns, Descent descent, const i64* order, i64 n_steps) {
    for (i64 index = 0; index < n_steps; ++index) {
        const int column = int(order[index]);
        const double weight = descent.weights[column];
        const Bend bend = sum_column(columns, descent, column, threadIdx.x, blockDim.x);
        take_step(columns, descent, column, bend, weight, threadIdx.x, blockDim.x);
        __syncthreads();  // the next column's rows belong to other threads
    }
}

// `sums` gets a pair from each block, and then the weight, which the next kernel reads while it changes.
extern "C" __global__ void sum_long(Lines columns, Descent descent, int column, double* sums) {
    const Bend bend = sum_column(columns, descent, column, grid_thread(), grid_threads());
    if (threadIdx.x > 0) return;
    sums[2 * blockIdx.x] = bend.slope;
    sums[2 * blockIdx.x + 1] = bend.curvature;
    if (blockIdx.x == 0) sums[2 * gridDim.x] = descent.weights[column];
}

extern "C" __global__ void descend_long(Lines columns, Descent descent, int column, const double* sums) {
    Bend bend = {0.0, 0.0};
    for (int block = threadIdx.x; block < int(gridDim.x); block += blockDim.x) {
        bend.slope += sums[2 * block];
        bend.curvature += sums[2 * block + 1];
    }
    take_step(columns, descent, column, block_total(bend), sums[2 * gridDim.x], grid_thread(), grid_threads());
}

// A block owns a column.
extern "C" __global__ void propose_steps(Lines columns, Descent descent, double* steps) {
    const int column = blockIdx.x;
    const Bend bend = sum_column(columns, descent, column, threadIdx.x, blockDim.x);
    if (threadIdx.x == 0) steps[column] = step_for(descent, bend, descent.weights[column], false);
}

// A thread owns a row. Each output has `n_weights` weights, of which the last is the bias.
extern "C" __global__ void add_products(Lines rows, const double* weights, i64 n_weights, double* scores) {
    const double* own_weights = weights + blockIdx.y * n_weights;
    for (i64 row = grid_thread(); row < rows.n_lines; row += grid_threads()) {
        const i64 first = rows.starts[row], end = rows.starts[row + 1];
        double total = 0.0;
        for (i64 i = first; i < end; ++i) total += own_weights[place_of(rows, first, i)] * present(rows.values[i]);
        scores[i64(blockIdx.y) * rows.n_lines + row] += total + own_weights[n_weights - 1];
    }
}
