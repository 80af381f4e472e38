// Where the bins of sorted columns end. backends/binning.py gives the rules.
#include "table.cuh"
#include "threads.cuh"

constexpr int WEIGHT_PER_ROW = 512;
constexpr int REFINEMENTS = 4;
constexpr int ITEMS_PER_THREAD = 8;  // in a running sum
enum Found { N_CUTS, IS_EXACT, FIRST_CUT };

struct Picks {
    KeyColumns outliers;
    const int* depths;
    int n_depths;
    int n_even;
    int n_repeats;
};

// How many of `n` items come first in passing `holds`.
template <typename Holds>
__device__ inline int count_leading(int n, Holds holds) {
    int low = 0;
    while (low < n) {
        const int middle = low + (n - low) / 2;
        if (holds(middle)) low = middle + 1;
        else n = middle;
    }
    return low;
}

// A thread owns one pick of one column. Its place in `out` is the number of picks that come before it, so the picks
// need no sort: the evenly spaced ones are in order, and the extreme ones are few. Each of those is listed once, with
// its repeats as its weight.
extern "C" __global__ void pick_keys(KeyColumns sorted, Picks picks, KeyColumns out) {
    const int n_extreme = out.length - picks.n_even;
    for (i64 column = blockIdx.y; column < sorted.n_columns; column += gridDim.y) {
        const Key* keys = sorted.keys + column * sorted.length;
        const int last = max(count_leading(sorted.length, [&](int i) { return keys[i] != MISSING_KEY; }) - 1, 0);
        const auto even = [&](int i) { return keys[i64(i) * last / (picks.n_even - 1)]; };
        const auto extreme = [&](int i) -> Key {
            if (i / 2 < picks.n_depths) {
                const int depth = min(picks.depths[i / 2], last);
                return keys[i % 2 ? last - depth : depth];
            }
            const Key outlier = picks.outliers.keys[column * picks.outliers.length + i / 2 - picks.n_depths];
            return outlier - (i % 2 && outlier != MISSING_KEY);
        };
        for (i64 pick = grid_thread(); pick < out.length; pick += grid_threads()) {
            const bool is_even = pick >= n_extreme;
            const Key key = is_even ? even(pick - n_extreme) : extreme(pick);
            i64 place = is_even ? pick - n_extreme : count_leading(picks.n_even, [&](int i) { return even(i) < key; });
            for (int i = 0; i < n_extreme; ++i) {
                const Key other = extreme(i);
                place += other < key || (other == key && i < pick);
            }
            out.keys[column * out.length + place] = key;
            out.weights[column * out.length + place] = is_even ? 1 : picks.n_repeats;
        }
    }
}

// Shows `visit` each of `n` items with the sum of the amounts before it and its own, and returns the sum of all.
// Every thread of the block must call this.
template <typename Amount, typename Visit>
__device__ inline i64 visit_running_sums(int n, Amount amount, Visit visit) {
    i64 total = 0;
    for (i64 tile = 0; tile < n; tile += blockDim.x * ITEMS_PER_THREAD) {
        const i64 first = tile + threadIdx.x * ITEMS_PER_THREAD;
        i64 amounts[ITEMS_PER_THREAD], own = 0;
#pragma unroll
        for (int k = 0; k < ITEMS_PER_THREAD; ++k) own += amounts[k] = first + k < n ? amount(int(first + k)) : 0;
        const BlockSum sum = block_running_sum(own);
        i64 before = total + sum.before;
#pragma unroll
        for (int k = 0; k < ITEMS_PER_THREAD; before += amounts[k++]) {
            if (first + k < n) visit(int(first + k), before, amounts[k]);
        }
        total += sum.total;
    }
    return total;
}

// A block owns a column, and fills its row of `found`. It turns the weights into running sums, and lists the last item
// of each run of equal keys in `run_ends`, which is as large as the keys.
extern "C" __global__ void __launch_bounds__(512, 1)
cut_columns(KeyColumns sorted, int n_bins, int* run_ends, Key* found, int found_width) {
    const int n = sorted.length;
    const Key* keys = sorted.keys + i64(blockIdx.x) * n;
    i64* weights = sorted.weights ? sorted.weights + i64(blockIdx.x) * n : nullptr;
    int* ends = run_ends + i64(blockIdx.x) * n;
    found += i64(blockIdx.x) * found_width;

    visit_running_sums(
        weights ? n : 0, [&](int i) { return weights[i]; },
        [&](int i, i64 before, i64 own) { weights[i] = before + own; });
    const int n_runs = visit_running_sums(
        n, [&](int i) { return i64(keys[i] != (i + 1 < n ? keys[i + 1] : MISSING_KEY)); },
        [&](int i, i64 run, i64 is_end) { if (is_end) ends[run] = i; });
    __syncthreads();
    const int n_gaps = max(n_runs - 1, 0);
    const auto up_to = [&](int run) { return run < 0 ? 0 : weights ? weights[ends[run]] : i64(ends[run]) + 1; };
    const auto gap_after = [&](int run) { return (up_to(run + 1) - up_to(run - 1)) * WEIGHT_PER_ROW; };

    i64 width = n_gaps < n_bins ? 1 : 1ll << 62;
    for (int turn = 0; turn <= REFINEMENTS && n_gaps >= n_bins; ++turn) {
        i64 light_weight = 0, n_heavy = 0;
#pragma unroll 4
        for (i64 run = threadIdx.x; run < n_gaps; run += blockDim.x) {
            const i64 gap = gap_after(run);
            light_weight += gap < width ? gap : 0;
            n_heavy += gap >= width;
        }
        const i64 spare_bins = max(n_bins - block_sum(n_heavy), 1ll);
        const i64 refined = block_sum(light_weight) / spare_bins + 1;
        if (refined == width) break;
        width = refined;
    }

    i64 n_passed = 0;  // multiples of the width: a thread divides once, for its first run, and counts from there
    const i64 total = visit_running_sums(
        n_gaps, [&](int run) { return min(gap_after(run), width); },
        [&](int run, i64 before, i64 own) {
            if (run % ITEMS_PER_THREAD == 0) n_passed = before / width;
            if (before + own >= (n_passed + 1) * width) found[FIRST_CUT + n_passed++] = keys[ends[run]];
        });
    if (threadIdx.x == 0) found[N_CUTS] = Key(total / width), found[IS_EXACT] = n_gaps < n_bins;
}
