// Sums and quantiles over the leaves of the latest tree, or over all rows. The twin of
// backends/cpu/objectives/line_search.py. In each kernel a thread owns a row, and a block gathers its rows in shared
// memory.
#include "gbdt.cuh"
#include "random.cuh"

constexpr int SHARED_CELLS = 4096;
constexpr int MAX_DIGITS = 256;
constexpr double LEAST_CURVATURE = 1e-150;

enum Ranked { DRAWS, ERRORS, RESIDUALS };

// Adds to 64-bit totals by way of shared memory, where only 32-bit adds are native. If the totals are few, lanes
// get copies of their own. If they are too many, those that do not fit are too many to be contended for.
struct SharedTotals {
    i64* totals;
    int *low, *high;
    int n_shared, copy_bits;

    __device__ SharedTotals(i64* totals, i64 n_totals) : totals(totals), n_shared(min(n_totals, i64(SHARED_CELLS))) {
        __shared__ int words[2 * SHARED_CELLS];
        low = words, high = words + SHARED_CELLS;
        copy_bits = min(bit_length(SHARED_CELLS / n_shared) - 1, 5);
        for (int i = threadIdx.x; i < n_shared << copy_bits; i += blockDim.x) low[i] = high[i] = 0;
        __syncthreads();
    }

    __device__ void add(i64 cell, i64 amount) const {
        if (cell >= n_shared) return add_atomically(totals + cell, amount);
        const int place = int(cell) << copy_bits | (lane() & ((1 << copy_bits) - 1));
        const u32 before = atomicAdd(low + place, int(amount));
        const u32 upper = u32(amount >> 32) + (before + u32(amount) < before);
        if (upper) atomicAdd(high + place, int(upper));
    }

    __device__ void flush() const {
        __syncthreads();
        for (int cell = threadIdx.x; cell < n_shared; cell += blockDim.x) {
            u64 sum = 0;
            for (int copy = 0; copy < 1 << copy_bits; ++copy) {
                const int place = cell << copy_bits | ((copy + cell) & ((1 << copy_bits) - 1));  // a bank each
                sum += u64(u32(high[place])) << 32 | u32(low[place]);
            }
            if (sum) add_atomically(totals + cell, sum);
        }
    }
};

// By node of the latest tree. Both are zero between uses.
struct LeafSums {
    int* exponents;  // of the largest term, which sets the leaf's fixed-point scale
    i64* sums;
};

// The row's weighted curvature, or its weighted and clipped deviation from its leaf's median.
__device__ inline double leaf_term(const GbdtState& state, int output, i64 row, const double* median, double delta) {
    const ScoredRows& rows = state.rows;
    double term;
    if (state.params.loss == HUBER) {
        term = clipped(rows.residuals[row] - *median, delta);
    } else {
        term = fabs(rows.gradients[output * rows.n_rows + row]);
        if (state.params.loss != EXPONENTIAL) term *= 1.0 - term;
    }
    return bag_weights(rows) ? term * bag_weights(rows)[row] : term;
}

// Only a row that beats all that its block has seen of its leaf goes to global memory.
extern "C" __global__ void scale_leaves(GbdtState state, const GbdtRound* round, LeafSums leaves, int output) {
    __shared__ int largest[SHARED_CELLS];
    const int n_shared = min(latest_size(state.trees), SHARED_CELLS);
    for (int leaf = threadIdx.x; leaf < n_shared; leaf += blockDim.x) largest[leaf] = 0;
    __syncthreads();

    const double* steps = state.steps + latest_root(state.trees);
    const double delta = round->delta;
    for (i64 row = grid_thread(); row < state.rows.n_rows; row += grid_threads()) {
        const int leaf = state.rows.leaves[row];
        const int exponent = exponent_of(leaf_term(state, output, row, steps + leaf, delta));
        if (leaf < n_shared && (exponent <= largest[leaf] || exponent <= atomicMax(largest + leaf, exponent))) continue;
        if (exponent > __ldcg(leaves.exponents + leaf)) atomicMax(leaves.exponents + leaf, exponent);
    }
}

// The last block to finish turns the sums into steps, with a thread for each node.
extern "C" __global__ void sum_leaves(GbdtState state, GbdtRound* round, LeafSums leaves, int output) {
    const i64 root = latest_root(state.trees), n_rows = state.rows.n_rows;
    const int n_nodes = latest_size(state.trees);
    double* steps = state.steps + root;
    const double delta = round->delta;
    const SharedTotals totals(leaves.sums, n_nodes);
    for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
        const int leaf = state.rows.leaves[row];
        const double term = leaf_term(state, output, row, steps + leaf, delta);
        totals.add(leaf, __double2ll_rn(term * power_of_two(fixed_point_shift(leaves.exponents[leaf], n_rows))));
    }
    totals.flush();

    if (!is_last_to_arrive(&round->arrivals, gridDim.x)) return;
    for (int node = threadIdx.x; node < n_nodes; node += blockDim.x) {
        if (state.trees.nodes[root + node].left != LEAF) continue;
        const double unit = power_of_two(-fixed_point_shift(leaves.exponents[node], n_rows));
        const double sum = double(__ldcg(leaves.sums + node)) * unit, cover = state.trees.nodes[root + node].cover;
        const bool is_newton = state.params.loss != HUBER;
        const double slope = state.trees.values[root + node] * cover * state.params.damping;
        const double quotient = (is_newton ? slope : sum) / (is_newton ? sum : cover);
        steps[node] = !is_newton ? steps[node] + quotient : sum > LEAST_CURVATURE ? quotient : 0.0;
        leaves.exponents[node] = leaves.sums[node] = 0;
    }
}

// One pass of a radix select, which settles one digit of the wanted key in each group: a leaf, or all rows.
struct RadixSelect {
    i64* histograms;  // the weight of each group's candidates, by digit; zero between passes
    u64* prefixes;    // of each group: the digits so far
    i64* wanted;      // of each group: the weight, from its lowest candidate, that reaches the wanted one
    u32* candidates;  // a bit for each row: whether it had its group's prefix when last seen
    double level;
    int ranked;
    int digit_bits;
    int shift;          // of this digit
    int settled_shift;  // of the digit before, or 64
};

// A warp owns a group, and a lane some neighbouring digits.
__device__ inline void choose_digits(const GbdtState& state, GbdtRound* round, const RadixSelect& pass, i64 warp,
                                     i64 n_warps) {
    const bool is_by_leaf = pass.ranked == RESIDUALS, is_first = pass.settled_shift == 64;
    const i64 root = is_by_leaf ? latest_root(state.trees) : 0;
    const int n_digits = 1 << pass.digit_bits, per_lane = max(n_digits / WARP, 1), first = lane() * per_lane;
    for (i64 group = warp; group < (is_by_leaf ? latest_size(state.trees) : 1); group += n_warps) {
        if (is_by_leaf && state.trees.nodes[root + group].left != LEAF) continue;
        i64* cells = pass.histograms + group * n_digits + first;
        i64 weights[MAX_DIGITS / WARP], own = 0, wanted = pass.wanted[group];
#pragma unroll
        for (int i = 0; i < MAX_DIGITS / WARP; ++i) {
            own += weights[i] = i < per_lane && first < n_digits ? __ldcg(cells + i) : 0;
        }
        i64 before = warp_running_sum(own) - own;
        const i64 total = __shfl_sync(ALL_LANES, before + own, WARP - 1);
        if (is_first) {
            const i64 share = pass.ranked == DRAWS ? state.params.n_drawn : i64(ceil(pass.level * double(total)));
            wanted = max(min(share, total), 1ll);
        }
        int digit = -1;
#pragma unroll
        for (int i = 0; i < MAX_DIGITS / WARP; ++i) {
            if (weights[i]) cells[i] = 0;
            if (before < wanted && wanted <= before + weights[i]) {
                digit = first + i;
                pass.wanted[group] = wanted - before;
            }
            before += weights[i];
        }
        if (digit < 0) continue;
        const u64 key = pass.prefixes[group] = (is_first ? 0 : pass.prefixes[group]) | u64(digit) << pass.shift;
        if (pass.shift > 0) continue;
        if (pass.ranked == DRAWS) {
            round->last_draw = key;
        } else {
            (is_by_leaf ? state.steps[root + group] : round->delta) = ordered_value(key);
        }
    }
}

// Adds the row to its group's histogram if its key has the group's prefix, and says whether it has.
__device__ inline bool count_row(const GbdtState& state, const RadixSelect& pass, const SharedTotals& totals, i64 row,
                                 u64 factor) {
    const ScoredRows& rows = state.rows;
    const bool is_by_leaf = pass.ranked == RESIDUALS, is_first = pass.settled_shift == 64;
    if (is_first && is_by_leaf && rows.bag && is_zero(rows.bag[row])) return false;
    const int group = is_by_leaf ? rows.leaves[row] : 0;
    const u64 key = pass.ranked == DRAWS ? mix(state.params.rows_seed, row) * factor
                    : is_by_leaf         ? ordered_bits(rows.residuals[row])
                                         : u64(__double_as_longlong(rows.residuals[row])) | 1ull << 63;
    if (!is_first && (key ^ pass.prefixes[group]) >> pass.settled_shift) return false;
    const bool is_weighted = rows.weights && pass.ranked != DRAWS;
    const i64 weight = is_weighted ? max(__double2ll_rn(rows.weights[row] * state.params.weight_scale), 1ll) : 1;
    totals.add(i64(group) << pass.digit_bits | (key >> pass.shift & ((1 << pass.digit_bits) - 1)), weight);
    return true;
}

// A warp reads the words of candidates for its next 32 turns at once, and skips those that are empty. After two
// digits most are.
extern "C" __global__ void count_digits(GbdtState state, GbdtRound* round, RadixSelect pass, bool also_chooses) {
    const i64 n_rows = state.rows.n_rows, n_warps = grid_threads() / WARP;
    const i64 n_groups = pass.ranked == RESIDUALS ? latest_size(state.trees) : 1;
    const u64 factor = mix(mix(state.params.rounds_seed, round->number), state.params.n_outputs) | 1;
    const SharedTotals totals(pass.histograms, n_groups << pass.digit_bits);

    for (i64 first_word = grid_thread() / WARP; first_word * WARP < n_rows; first_word += WARP * n_warps) {
        const i64 own_word = first_word + lane() * n_warps;
        const u32 own =
            own_word * WARP >= n_rows ? 0 : pass.settled_shift == 64 ? ALL_LANES : pass.candidates[own_word];
        for (u32 turns = __ballot_sync(ALL_LANES, own); turns; turns &= turns - 1) {
            const int turn = __ffs(turns) - 1;
            const i64 row = (first_word + turn * n_warps) * WARP + lane();
            const bool was_candidate = __shfl_sync(ALL_LANES, own, turn) >> lane() & 1 && row < n_rows;
            const u32 kept = __ballot_sync(ALL_LANES, was_candidate && count_row(state, pass, totals, row, factor));
            if (lane() == turn) pass.candidates[own_word] = kept;
        }
    }
    totals.flush();
    if (also_chooses && is_last_to_arrive(&round->arrivals, gridDim.x)) {
        choose_digits(state, round, pass, threadIdx.x / WARP, blockDim.x / WARP);
    }
}

// For more leaves than one block would finish soon.
extern "C" __global__ void choose_leaf_digits(GbdtState state, GbdtRound* round, RadixSelect pass) {
    choose_digits(state, round, pass, grid_thread() / WARP, grid_threads() / WARP);
}
