// AdaBoost's passes over the rows. The twin of backends/cpu/objectives/adaboost.py. In each kernel a thread owns a row.
// gpuboost/backends/adaboost.py declares the first two structs too, and explains each field.
#include "cart_trees.cuh"
#include "fixed_point.cuh"
#include "random.cuh"
#include "threads.cuh"

constexpr double LEAST_WEIGHT = 0x1p-52;

enum RowLoss { MISCLASSIFIED, LINEAR, SQUARE, EXPONENTIAL };

struct AdaBoostArgs {
    int loss;
    double learning_rate;
    double n_rivals;
    double useless_error;
    u64 seed;
};

struct AdaBoostState {
    AdaBoostArgs params;
    const double* labels;
    double* weights;
    const double* class_weights;
    double* tree_weights;
    double* losses;
    const int* leaves;
    u64* keys;
    double* history;
    i64 n_rows;
};

// What one kernel leaves for the next. The bits of floats that are not negative have the order of the floats.
struct AdaBoostRound {
    i64 largest_error;  // as bits
    i64 largest_term;   // as bits, of the next sum
    i64 sum;
    i64 number;
    double tree_weight;
    double right_factor;  // SAMME: multiplies every row's weight
    double wrong_factor;  // and this much more of a wrong row's is added
    double total_weight;  // R2: of the rows, before they are normalised
    double chance_scale;  // from a normalised weight to a whole number of chances
    int arrivals;         // blocks that have finished the running kernel
};

// Calls `value_of(row)`, which is never negative, for every row, and leaves the largest in `bits`.
template <typename ValueOf>
__device__ inline void find_largest(i64* bits, i64 n_rows, ValueOf value_of) {
    i64 largest = 0;
    for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
        largest = max(largest, __double_as_longlong(value_of(row)));
    }
    largest = block_max(largest);
    if (threadIdx.x == 0) atomicMax(bits, largest);
}

// Adds up terms whose largest was just found. True, with the sum, in one thread of the last block to finish.
template <typename TermOf>
__device__ inline bool add_up(AdaBoostRound* round, i64 n_rows, double& sum, TermOf term_of) {
    const int shift = fixed_point_shift(round->largest_term >> 52, n_rows);
    i64 own = 0;
    for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
        own += __double2ll_rn(term_of(row) * power_of_two(shift));
    }
    own = block_sum(own);
    if (threadIdx.x == 0) add_atomically(&round->sum, own);
    if (!is_last_to_arrive(&round->arrivals, gridDim.x) || threadIdx.x > 0) return false;
    sum = double(__ldcg(&round->sum)) * power_of_two(-shift);
    round->sum = 0;
    return true;
}

extern "C" __global__ void shrink_right_rows(AdaBoostState state, const AdaBoostRound* round) {
    const double right_factor = round->right_factor, wrong_factor = round->wrong_factor;
    for (i64 row = grid_thread(); row < state.n_rows; row += grid_threads()) {
        const double before = state.weights[row];
        const double extra = __double_as_longlong(state.losses[row]) ? before * wrong_factor : 0.0;
        const double weight = state.weights[row] = fmax(before * right_factor + extra, LEAST_WEIGHT);
        if (state.class_weights) state.tree_weights[row] = weight * state.class_weights[row];
    }
}

extern "C" __global__ void find_wrong_rows(AdaBoostState state, AdaBoostRound* round, CartTrees trees) {
    const int n_classes = trees.n_values;
    const double* values = trees.values + latest_root(trees) * n_classes;
    find_largest(&round->largest_term, state.n_rows, [&](i64 row) {
        const double* shares = values + i64(state.leaves[row]) * n_classes;
        int chosen = 0;
        i64 most = __double_as_longlong(shares[0]);
        for (int k = 1; k < n_classes; ++k) {
            if (const i64 share = __double_as_longlong(shares[k]); share > most) chosen = k, most = share;
        }
        const bool is_wrong = chosen != int(state.labels[row]);
        state.losses[row] = is_wrong ? 1.0 : 0.0;
        return is_wrong ? state.weights[row] : 0.0;
    });
}

extern "C" __global__ void measure_errors(AdaBoostState state, AdaBoostRound* round, CartTrees trees) {
    const double* values = trees.values + latest_root(trees);
    find_largest(&round->largest_error, state.n_rows,
                 [&](i64 row) { return state.losses[row] = fabs(values[state.leaves[row]] - state.labels[row]); });
}

__device__ inline double loss_of(double share, int loss) {
    return loss == LINEAR ? share : loss == SQUARE ? share * share : 1.0 - portable_exp(-share);
}

extern "C" __global__ void errors_to_losses(AdaBoostState state, AdaBoostRound* round) {
    const double largest = round->largest_error ? __longlong_as_double(round->largest_error) : 1.0;
    find_largest(&round->largest_term, state.n_rows, [&](i64 row) {
        const double loss = state.losses[row] = loss_of(state.losses[row] / largest, state.params.loss);
        return state.weights[row] * loss;
    });
}

extern "C" __global__ void weigh_tree(AdaBoostState state, AdaBoostRound* round, CartTrees trees) {
    const AdaBoostArgs& params = state.params;
    double error;
    if (!add_up(round, state.n_rows, error, [&](i64 row) { return state.weights[row] * state.losses[row]; })) return;
    const bool helps = error > 0.0 && error < params.useless_error;
    const double weight = helps ? params.learning_rate * portable_log((1.0 - error) / error * params.n_rivals) : 0.0;
    double* history = state.history + 2 * (*trees.n_trees - 1);
    history[0] = error;
    history[1] = round->tree_weight = weight;

    const double shrink = portable_exp(-weight), total = error + (1.0 - error) * shrink;
    round->right_factor = shrink / total;
    round->wrong_factor = (1.0 - shrink) / total;
    round->largest_error = round->largest_term = 0;
    *state.keys = mix(params.seed, ++round->number);
}

extern "C" __global__ void shrink_by_losses(AdaBoostState state, AdaBoostRound* round) {
    const double worst = loss_of(1.0, state.params.loss), tree_weight = round->tree_weight;
    find_largest(&round->largest_term, state.n_rows, [&](i64 row) {
        return state.weights[row] *= portable_exp((state.losses[row] - worst) * tree_weight);
    });
}

extern "C" __global__ void sum_row_weights(AdaBoostState state, AdaBoostRound* round) {
    double total;
    if (!add_up(round, state.n_rows, total, [&](i64 row) { return state.weights[row]; })) return;
    const double heaviest = __longlong_as_double(round->largest_term) / total;
    round->total_weight = total;
    round->chance_scale = power_of_two(fixed_point_shift(exponent_of(heaviest), state.n_rows));
    round->largest_term = 0;
}

// In the next two kernels, which have the same grid, a block owns a stretch of rows.
__device__ inline i64 stretch_rows(i64 n_rows) { return ((n_rows - 1) / grid_threads() + 1) * blockDim.x; }

extern "C" __global__ void normalise_weights(AdaBoostState state, const AdaBoostRound* round, i64* stretch_chances) {
    const i64 length = stretch_rows(state.n_rows), end = min((blockIdx.x + 1) * length, state.n_rows);
    const double total = round->total_weight, scale = round->chance_scale;
    i64 chances = 0;
    for (i64 row = blockIdx.x * length + threadIdx.x; row < end; row += blockDim.x) {
        const double weight = state.weights[row] = fmax(state.weights[row] / total, LEAST_WEIGHT);
        chances += __double2ll_rn(weight * scale);
    }
    chances = block_sum(chances);
    if (threadIdx.x == 0) stretch_chances[blockIdx.x] = chances;
}

extern "C" __global__ void accumulate_chances(AdaBoostState state, const AdaBoostRound* round,
                                              const i64* stretch_chances, i64* ends) {
    const i64 length = stretch_rows(state.n_rows), end = min((blockIdx.x + 1) * length, state.n_rows);
    const double scale = round->chance_scale;
    i64 before = 0;
    for (u32 block = threadIdx.x; block < blockIdx.x; block += blockDim.x) before += stretch_chances[block];
    before = block_sum(before);
    for (i64 first = blockIdx.x * length; first < end; first += blockDim.x) {
        const i64 row = first + threadIdx.x, chances = row < end ? __double2ll_rn(state.weights[row] * scale) : 0;
        const BlockSum sum = block_running_sum(chances);
        if (row < end) ends[row] = before + sum.before + chances;
        before += sum.total;
    }
}

extern "C" __global__ void take_draws(AdaBoostState state, int* counts) {
    for (i64 row = grid_thread(); row < state.n_rows; row += grid_threads()) {
        state.tree_weights[row] = counts[row];
        counts[row] = 0;
    }
}
