// Growing twigs by sorting their rows. Each wave is launched twice. Blocks of one warp take the small twigs
// and grow them to the end, depth first. Large blocks split the others once, and hand on the children if the
// wave has room for any.
#include "impurity.cuh"
#include "ordering.cuh"
#include "random.cuh"
#include "table.cuh"

constexpr int STACK_TWIGS = 32;  // the smaller child is grown first, so each entry has at most half the rows
constexpr int NO_FEATURE = -1;

struct Choice {
    double score, between;
    Key key;  // the highest on the left: a bin if `by_bins`
    int feature;
    bool by_bins, has_missing, missing_left;
};

// What the block is working on. It is in shared memory, to spare registers.
struct Work {
    Twig stack[STACK_TWIGS];
    Totals totals;
    Choice best;
};

// What every twig of a launch is grown from.
struct Source {
    const Chunk& table;
    const Sample& sample;
    const TwigRules& rules;
    const Grove& grove;
    const Bench& bench;

    __device__ Key key_of(u32 row, int feature, bool by_bins) const {
        if (!by_bins) return read_key(table, row, feature);
        const int bin = sample.columns[i64(feature) * sample.n_rows + row];
        return bin == sample.offsets[feature + 1] - sample.offsets[feature] - 1 ? MISSING_KEY : bin;
    }
};

// What the sweep along a feature runs over. The keys and their order are in that layer of the bench.
struct Lineup {
    int layer, n_rows, n_missing;  // no rows if the feature is constant
};

__device__ inline Lineup sort_rows(int feature, int n_bins, const Twig& twig, const Source& source) {
    const int n = twig.end - twig.begin;
    const Bench& bench = source.bench;
    Key* keys = bench.keys + twig.begin;
    u32* order = bench.order + twig.begin;
    const u32* rows = rows_of(twig, source.grove);
    const Key first_key = source.key_of(rows[0], feature, n_bins > 0);
    int n_missing = 0;
    bool differs = false;
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        const Key key = keys[i] = source.key_of(rows[i], feature, n_bins > 0);
        n_missing += key == MISSING_KEY;
        differs |= key != first_key;
    }
    if (__syncthreads_count(differs) == 0) return {};
    n_missing = block_sum(n_missing);
    const int layer = n_bins > 0 && n_bins <= N_COUNTS ? sort_by_counting(keys, order, bench.length, n)
                                                       : sort_by_merging(keys, order, bench.length, n);
    __syncthreads();
    return {layer, n, n_missing};
}

// Instead of sorting: makes one row of all that share a bin and a class. The sweep costs a pass for each class,
// which a large node cannot afford on its own rows.
__device__ inline Lineup merge_rows(int feature, int n_bins, const Twig& twig, const Source& source) {
    const Bench& bench = source.bench;
    const int n_classes = source.rules.n_values, n_cells = n_bins * n_classes;
    i64* merged = bench.weights + bench.length + twig.begin;
    for (int cell = threadIdx.x; cell < n_cells; cell += blockDim.x) {
        merged[cell] = 0;
        bench.amounts[bench.length + twig.begin + cell] = cell % n_classes;
        bench.keys[twig.begin + cell] = cell / n_classes < n_bins - 1 ? Key(cell / n_classes) : MISSING_KEY;
        bench.order[twig.begin + cell] = u32(bench.length + cell);
    }
    __syncthreads();
    const u32* rows = rows_of(twig, source.grove);
    const Bin* column = source.sample.columns + i64(feature) * source.sample.n_rows;
    bool has_missing = false;
#pragma unroll 4
    for (int i = threadIdx.x; i < twig.end - twig.begin; i += blockDim.x) {
        const int bin = column[rows[i]];
        add_atomically(merged + bin * n_classes + bench.amounts[twig.begin + i], bench.weights[twig.begin + i]);
        has_missing |= bin == n_bins - 1;
    }
    return {0, n_cells, __syncthreads_count(has_missing) ? n_classes : 0};
}

__device__ inline void try_feature(int feature, bool by_bins, const Twig& twig, const Source& source, Work& work) {
    const Bench& bench = source.bench;
    const TwigRules& rules = source.rules;
    const int direction = source.sample.directions[feature];
    const int n_bins = by_bins ? source.sample.offsets[feature + 1] - source.sample.offsets[feature] : 0;
    const bool may_merge = rules.n_targets == 1 && rules.n_values > 1 && rules.min_leaf_rows == 1 && direction == 0;
    const Lineup lineup = by_bins && may_merge && n_bins * rules.n_values <= twig.end - twig.begin
                              ? merge_rows(feature, n_bins, twig, source)
                              : sort_rows(feature, n_bins, twig, source);
    const i64 first = lineup.layer * bench.length + twig.begin;
    for (int side = 0; lineup.n_rows > 0 && side <= (lineup.n_missing > 0); ++side) {
        const Sorted sorted = {bench.keys + first, bench.order + first, lineup.n_rows, side * lineup.n_missing};
        const double to_beat = work.best.score;
        const Threshold own = best_threshold(sorted, twig, work.totals, direction, to_beat, bench, rules);
        const double score = block_max(own.score);
        if (score <= to_beat) continue;
        const int place = -block_max(own.score == score ? -own.place : -lineup.n_rows);
        if (own.score == score && own.place == place) {
            work.best = {score, own.between, sorted.keys[place], feature, by_bins, lineup.n_missing > 0, side == 1};
        }
        __syncthreads();
    }
}

// Finds the best split among the features drawn. Drawing goes on while none of them can split.
__device__ inline void choose(const Twig& twig, const Source& source, Work& work) {
    const TwigRules& rules = source.rules;
    const int n = twig.end - twig.begin;
    const int n_wanted = n == 2 ? 1 : rules.features_per_node;  // all splits of two rows are the same
    for (int by_bins = n > rules.max_exact_rows; by_bins >= 0 && work.best.feature == NO_FEATURE; --by_bins) {
        Draws draws = first_draw(twig.key, rules.draw_modulus);
        for (int n_drawn = 0; n_drawn < rules.n_features && (n_drawn < n_wanted || work.best.feature == NO_FEATURE);) {
            if (draws.feature < rules.n_features) {
                try_feature(draws.feature, by_bins, twig, source, work);
                ++n_drawn;
            }
            draws.feature = (u32(draws.feature) + draws.stride) % rules.draw_modulus;
        }
    }
}

// Sends the rows to the front or the back of their segment, and completes the node. Returns how many
// went left. Only thread 0 reads the twig after the last barrier.
__device__ inline int move_rows(const Twig& twig, const Choice& best, const Source& source) {
    const int n = twig.end - twig.begin;
    const u32* rows = rows_of(twig, source.grove);
    u32* target = source.grove.lists + (1 - twig.depth % 2) * source.grove.list_length + twig.begin;
    Key low = -MISSING_KEY, high = MISSING_KEY;
    int n_left = 0;
    for (int i = threadIdx.x; i - int(threadIdx.x) < n; i += blockDim.x) {
        const u32 row = rows[min(i, n - 1)];
        const Key key = source.key_of(row, best.feature, false);
        const bool is_below = (best.by_bins ? source.key_of(row, best.feature, true) : key) <= best.key;
        const bool goes_left = i < n && (is_below || (best.missing_left && key == MISSING_KEY));
        low = is_below ? max(low, key) : low;
        high = is_below ? high : min(high, key);
        const BlockSum lefts = block_running_sum(goes_left);
        const int lefts_before = n_left + lefts.before;
        if (i < n) target[goes_left ? lefts_before : n - 1 - (i - lefts_before)] = row;
        n_left += lefts.total;
    }
    low = block_max(low);
    high = -block_max(-high);
    if (threadIdx.x == 0) {
        Grown& node = source.grove.nodes[twig.entry];
        node.low = low;
        node.high = high;
        node.middle = twig.begin + n_left;
        node.feature = best.feature;
        node.missing_left = best.has_missing ? best.missing_left : n_left > n - n_left;
    }
    return n_left;
}

// Writes the two children, the smaller last. The first may take the place of their parent.
__device__ inline void write_children(Twig parent, int middle, const Choice& best, int direction, Twig* children) {
    for (int side = 0; side < 2; ++side) {
        Twig child = parent;
        child.key = mix(parent.key, side);
        child.depth = parent.depth + 1;
        child.entry = 2 * i64(middle) + side;
        child.begin = side ? middle : parent.begin;
        child.end = side ? parent.end : middle;
        if (direction != 0 && (direction > 0) == (side == 1)) child.lower = best.between;
        if (direction != 0 && (direction > 0) != (side == 1)) child.upper = best.between;
        children[side == (middle - parent.begin > parent.end - middle)] = child;
    }
}

// A block owns a twig.
extern "C" __global__ void __launch_bounds__(512, 1)
    grow_twigs(Sample sample, TwigRules rules, Wave wave, Chunk table, Grove grove, Bench bench) {
    __shared__ Work work;
    const Source source = {table, sample, rules, grove, bench};
    if (int(blockIdx.x) >= *wave.n_twigs) return;
    const int n_rows = wave.twigs[blockIdx.x].end - wave.twigs[blockIdx.x].begin;
    if (n_rows == 0 || (n_rows <= SMALL_NODE_ROWS) != (blockDim.x == WARP)) return;
    if (wave.skips_large_leaves && is_large_leaf(wave.twigs[blockIdx.x], rules)) return;
    const bool hands_on = blockDim.x > WARP && wave.children;
    if (threadIdx.x == 0) work.stack[0] = wave.twigs[blockIdx.x];
    for (int top = 0; top >= 0;) {
        __syncthreads();  // the twig and its rows are in place
        const Twig& twig = work.stack[top];
        const Totals totals = total_rows(rows_of(twig, source.grove), twig, sample, bench, rules, grove);
        const bool is_large_enough =
            twig.end - twig.begin >= rules.min_split_rows && totals.weight >= 2.0 * totals.min_weight;
        const bool may_split = is_large_enough && !totals.is_pure && twig.depth < rules.max_depth;
        if (threadIdx.x == 0) {
            work.totals = totals;
            work.best.score = -infinity();
            work.best.feature = NO_FEATURE;
        }
        __syncthreads();
        if (may_split) choose(twig, source, work);
        const bool splits = work.best.feature != NO_FEATURE;
        const int n_left = splits ? move_rows(twig, work.best, source) : 0;
        if (splits && threadIdx.x == 0) {
            Twig* children = hands_on ? wave.children + atomicAdd(wave.n_children, 2) : work.stack + top;
            if (twig.depth == 0) work.stack[top].min_weight *= grove.nodes[twig.entry].weight;
            write_children(twig, twig.begin + n_left, work.best, sample.directions[work.best.feature], children);
        }
        top += splits && !hands_on ? 1 : -1;
    }
}
