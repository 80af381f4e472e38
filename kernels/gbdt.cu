// Gradient boosting's passes over the rows. The twin of backends/cpu/objectives/gbdt.py.
#include "gbdt.cuh"
#include "random.cuh"

constexpr int CENTRE_ROWS = 128, N_TOTALS = 4;
constexpr double LEAST_PROBABILITY = 1e-300;

// A thread owns a value of `out`, which has a row for each of `values`.
extern "C" __global__ void repeat_values(const double* values, double* out, i64 n_values, i64 n_times) {
    for (i64 k = blockIdx.y; k < n_values; k += gridDim.y) {
        for (i64 i = grid_thread(); i < n_times; i += grid_threads()) out[k * n_times + i] = values[k];
    }
}

// Each thread of the block ranks some of the sampled gradients among them all.
__device__ inline void choose_centre(const GbdtState& state, int output, double delta) {
    __shared__ u64 sample[2 * CENTRE_ROWS];
    const ScoredRows& rows = state.rows;
    const int step = max(int(rows.n_rows) / CENTRE_ROWS, 1), n = (rows.n_rows - 1) / step + 1;
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        sample[i] = ordered_bits(state.params.loss == HUBER ? clipped(rows.residuals[i * step], delta)
                                                           : rows.gradients[output * rows.n_rows + i * step]);
    }
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        int rank = 0;
        for (int other = 0; other < n; ++other) rank += sample[other] < sample[i] + (other < i);
        if (rank == n / 2) state.centres[output] = ordered_value(sample[i]) + 0.0;
    }
}

// A thread owns a row. Each of the first blocks also owns an output, and gives it a key and a centre.
extern "C" __global__ void begin_gbdt_round(GbdtState state, const GbdtRound* round) {
    const ScoredRows& rows = state.rows;
    const u64 round_key = mix(state.params.rounds_seed, round->number);
    const double delta = round->delta;
    if (int(blockIdx.x) < state.params.n_outputs) {
        if (threadIdx.x == 0) state.keys[blockIdx.x] = mix(round_key, blockIdx.x);
        choose_centre(state, blockIdx.x, delta);
    }
    if (state.params.loss == HUBER) {
        for (i64 row = grid_thread(); row < rows.n_rows; row += grid_threads()) {
            rows.gradients[row] = clipped(rows.residuals[row], delta);
        }
    }
    if (!rows.bag) return;
    const u64 factor = mix(round_key, state.params.n_outputs) | 1, last_draw = round->last_draw;
    for (i64 row = grid_thread(); row < rows.n_rows; row += grid_threads()) {
        const bool is_drawn = mix(state.params.rows_seed, row) * factor <= last_draw;
        rows.bag[row] = !is_drawn ? 0.0 : rows.weights ? rows.weights[row] : 1.0;
    }
}

__device__ inline double add_step(double& score, double step, double learning_rate) {
    const double before = score, after = before + learning_rate * step;
    return score = is_finite(after) ? after : before;
}

// A thread owns a row.
extern "C" __global__ void add_gbdt_steps(GbdtState state, ScoredRows rows, int output) {
    const double* steps = state.steps + latest_root(state.trees);
    for (i64 row = grid_thread(); row < rows.n_rows; row += grid_threads()) {
        add_step(rows.scores[output * rows.n_rows + row], steps[rows.leaves[row]], state.params.learning_rate);
    }
}

// Writes the gradients of all classes, and returns the probability of the row's own.
__device__ inline double compare_classes(const ScoredRows& rows, i64 row, int label, int n_classes) {
    const double* scores = rows.scores + row;
    double* gradients = rows.gradients + row;
    u64 top_bits = 0;
    for (int k = 0; k < n_classes; ++k) top_bits = max(top_bits, ordered_bits(scores[k * rows.n_rows]));
    const double top = ordered_value(top_bits);
    double total = 0.0, own = 0.0;
    for (int k = 0; k < n_classes; ++k) {
        total += gradients[k * rows.n_rows] = portable_exp(scores[k * rows.n_rows] - top);
    }
    for (int k = 0; k < n_classes; ++k) {
        const double probability = gradients[k * rows.n_rows] / total;
        gradients[k * rows.n_rows] = (k == label ? 1.0 : 0.0) - probability;
        if (k == label) own = probability;
    }
    return fmax(own, LEAST_PROBABILITY);
}

// Writes the row's gradient and residual. Returns its weighted loss or, for a log loss, what that is the log of.
__device__ inline double compare_row(const GbdtArgs& params, const ScoredRows& rows, i64 row, double score,
                                     double label, double weight, double delta) {
    if (params.loss == MULTINOMIAL) return compare_classes(rows, row, label, params.n_outputs);
    double gradient, loss, residual = 0.0;
    if (params.loss >= EXPONENTIAL) {
        const double odds = portable_exp(is_zero(label) ? score : -score);  // against the row's class
        if (params.loss == BINOMIAL) {
            const double inverse = odds + 1.0, doubt = odds / inverse;
            rows.gradients[row] = is_zero(label) ? -doubt : doubt;
            return inverse;
        }
        gradient = is_zero(label) ? -odds : odds;
        loss = odds;
    } else if (residual = label - score; params.loss == HUBER) {
        gradient = clipped(residual, delta);
        loss = gradient * (residual - 0.5 * gradient);
    } else {
        const bool is_below = __double_as_longlong(residual) < 0;
        gradient = params.loss == SQUARED ? residual : is_below ? params.slope_below : params.slope_above;
        loss = residual * gradient;
    }
    if (rows.weights) loss *= weight;
    // The host will see this loss and raise. Until then the trees must get numbers.
    rows.gradients[row] = is_finite(loss) ? gradient : 0.0;
    if (rows.residuals) rows.residuals[row] = is_finite(loss) ? residual : 0.0;
    return loss;
}

// One lane's sum of losses, or the product whose logarithm that is. A product's exponent is kept apart.
struct LaneLoss {
    double value;
    int doublings;

    __device__ void take(double term, bool is_product) {
        if (!is_product) {
            value += term;
            return;
        }
        const i64 bits = __double_as_longlong(value * term), more = (bits - SQRT_HALF_BITS) >> 52;
        value = __longlong_as_double(u64(bits) - (u64(more) << 52));
        doublings += more;
    }
    __device__ double sum(bool is_product) const {
        return is_product ? portable_log(value) + double(doublings) * (LN2_HIGH + LN2_LOW) : value;
    }
};

__device__ inline double sum_of_lanes(double value) {
    return warp_reduce(value, [](double a, double b) { return a + b; });
}

// A warp owns a chunk of rows. The last block to finish adds up the chunks, with a warp for each total.
extern "C" __global__ void compare_scores(GbdtState state, ScoredRows rows, GbdtRound* round, bool ends_round) {
    const GbdtArgs& params = state.params;
    const double* steps = ends_round ? state.steps + latest_root(state.trees) : nullptr;
    double* last_scores = rows.scores + (params.n_outputs - 1) * rows.n_rows;
    const double delta = round->delta, sign = params.loss == MULTINOMIAL ? -1.0 : 1.0;
    const bool is_log = params.loss >= BINOMIAL, is_product = is_log && !rows.weights;
    const int n_chunks = int(rows.n_rows - 1) / rows.chunk_rows + 1;

    for (int chunk = grid_thread() / WARP; chunk < n_chunks; chunk += grid_threads() / WARP) {
        LaneLoss inside = {is_product ? 1.0 : 0.0, 0}, outside = inside;
        double weight_inside = 0.0, weight_outside = 0.0;
        const i64 first = i64(chunk) * rows.chunk_rows, end = min(first + rows.chunk_rows, rows.n_rows);
        for (i64 row = first + lane(); row < end; row += WARP) {
            const double label = rows.labels[row], weight = rows.weights ? rows.weights[row] : 1.0;
            const bool is_outside = rows.bag && is_zero(rows.bag[row]);
            const double score =
                steps ? add_step(last_scores[row], steps[rows.leaves[row]], params.learning_rate) : last_scores[row];
            double term = compare_row(params, rows, row, score, label, weight, delta);
            if (is_log && !is_product) term = portable_log(term) * weight;
            if (is_outside) {
                outside.take(term, is_product);
                weight_outside += weight;
            } else {
                inside.take(term, is_product);
                if (rows.bag) weight_inside += weight;
            }
        }
        const auto store = [&](int total, double of_lane) {
            const double sum = sum_of_lanes(of_lane);
            if (lane() == 0) rows.chunk_totals[total * n_chunks + chunk] = sum;
        };
        store(0, sign * inside.sum(is_product));
        if (!rows.bag) continue;
        store(1, weight_inside);
        store(2, sign * outside.sum(is_product));
        store(3, weight_outside);
    }

    if (!is_last_to_arrive(&round->arrivals, gridDim.x)) return;
    double* totals = rows.totals + *state.trees.n_trees / params.n_outputs * N_TOTALS;
    for (int total = threadIdx.x / WARP; total < (rows.bag ? N_TOTALS : 1); total += blockDim.x / WARP) {
        const double* of_chunks = rows.chunk_totals + total * n_chunks;
        double sum = 0.0;
#pragma unroll 8
        for (int chunk = lane(); chunk < n_chunks; chunk += WARP) sum += __ldcg(of_chunks + chunk);
        sum = sum_of_lanes(sum);
        if (lane() == 0) totals[total] = sum;
    }
    if (threadIdx.x == 0 && ends_round && rows.scores == state.rows.scores) ++round->number;
}
