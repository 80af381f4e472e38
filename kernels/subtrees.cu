// Growing subtrees by sorting their rows. Each wave is launched twice. Blocks of one warp take the small subtrees
// and grow them to the end, depth first. Large blocks split the others once, and hand on the children if the
// wave has room for any.
#include "impurity.cuh"
#include "ordering.cuh"
#include "random.cuh"
#include "table.cuh"

constexpr int STACK_DEPTH = 32;  // the smaller child is grown first, so each entry has at most half the rows
constexpr int NO_FEATURE = -1;

struct Choice {
    double score, between;
    Key key;  // the highest on the left: a bin if `by_bins`
    int feature;
    bool by_bins, has_missing, missing_left;
};

// What the block is working on. It is in shared memory, to spare registers.
struct Work {
    Subtree stack[STACK_DEPTH];
    Totals totals;
    Choice best;
};

// What every subtree of a launch is grown from.
struct Inputs {
    const Chunk& table;
    const Sample& sample;
    const ExactParams& params;
    const NodeStore& store;
    const Scratch& scratch;

    __device__ Key key_of(u32 row, int feature, bool by_bins) const {
        if (!by_bins) return read_key(table, row, feature);
        const int bin = sample.columns[i64(feature) * sample.n_rows + row];
        return bin == sample.offsets[feature + 1] - sample.offsets[feature] - 1 ? MISSING_KEY : bin;
    }
};

// What the sweep along a feature runs over. The keys and their order are in that layer of the scratch memory.
struct SortedRows {
    int layer, n_rows, n_missing;  // no rows if the feature is constant
};

__device__ inline SortedRows sort_rows(int feature, int n_bins, const Subtree& subtree, const Inputs& source) {
    const int n = subtree.end - subtree.begin;
    const Scratch& scratch = source.scratch;
    Key* keys = scratch.keys + subtree.begin;
    u32* order = scratch.order + subtree.begin;
    const u32* rows = rows_of(subtree, source.store);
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
    const int layer = n_bins > 0 && n_bins <= N_COUNTS ? sort_by_counting(keys, order, scratch.length, n)
                                                       : sort_by_merging(keys, order, scratch.length, n);
    __syncthreads();
    return {layer, n, n_missing};
}

// Instead of sorting: makes one row of all that share a bin and a class. The sweep costs a pass for each class,
// which a large node cannot afford on its own rows.
__device__ inline SortedRows merge_rows(int feature, int n_bins, const Subtree& subtree, const Inputs& source) {
    const Scratch& scratch = source.scratch;
    const int n_classes = source.params.n_values, n_cells = n_bins * n_classes;
    i64* merged = scratch.weights + scratch.length + subtree.begin;
    for (int cell = threadIdx.x; cell < n_cells; cell += blockDim.x) {
        merged[cell] = 0;
        scratch.amounts[scratch.length + subtree.begin + cell] = cell % n_classes;
        scratch.keys[subtree.begin + cell] = cell / n_classes < n_bins - 1 ? Key(cell / n_classes) : MISSING_KEY;
        scratch.order[subtree.begin + cell] = u32(scratch.length + cell);
    }
    __syncthreads();
    const u32* rows = rows_of(subtree, source.store);
    const Bin* column = source.sample.columns + i64(feature) * source.sample.n_rows;
    bool has_missing = false;
#pragma unroll 4
    for (int i = threadIdx.x; i < subtree.end - subtree.begin; i += blockDim.x) {
        const int bin = column[rows[i]];
        add_atomically(merged + bin * n_classes + scratch.amounts[subtree.begin + i],
                       scratch.weights[subtree.begin + i]);
        has_missing |= bin == n_bins - 1;
    }
    return {0, n_cells, __syncthreads_count(has_missing) ? n_classes : 0};
}

__device__ inline void try_feature(int feature, bool by_bins, const Subtree& subtree, const Inputs& source,
                                   Work& work) {
    const Scratch& scratch = source.scratch;
    const ExactParams& params = source.params;
    const int direction = source.sample.directions[feature];
    const int n_bins = by_bins ? source.sample.offsets[feature + 1] - source.sample.offsets[feature] : 0;
    const bool may_merge = params.n_targets == 1 && params.n_values > 1 && params.min_leaf_rows == 1 && direction == 0;
    const SortedRows ordered = by_bins && may_merge && n_bins * params.n_values <= subtree.end - subtree.begin
                              ? merge_rows(feature, n_bins, subtree, source)
                              : sort_rows(feature, n_bins, subtree, source);
    const i64 first = ordered.layer * scratch.length + subtree.begin;
    for (int side = 0; ordered.n_rows > 0 && side <= (ordered.n_missing > 0); ++side) {
        const Sorted sorted = {scratch.keys + first, scratch.order + first, ordered.n_rows, side * ordered.n_missing};
        const double to_beat = work.best.score;
        const Threshold own = best_threshold(sorted, subtree, work.totals, direction, to_beat, scratch, params);
        const double score = block_max(own.score);
        if (score <= to_beat) continue;
        const int place = -block_max(own.score == score ? -own.place : -ordered.n_rows);
        if (own.score == score && own.place == place) {
            work.best = {score, own.between, sorted.keys[place], feature, by_bins, ordered.n_missing > 0, side == 1};
        }
        __syncthreads();
    }
}

// Finds the best split among the features drawn. Drawing goes on while none of them can split.
__device__ inline void choose(const Subtree& subtree, const Inputs& source, Work& work) {
    const ExactParams& params = source.params;
    const int n = subtree.end - subtree.begin;
    const int n_wanted = n == 2 ? 1 : params.features_per_node;  // all splits of two rows are the same
    for (int by_bins = n > params.max_exact_rows; by_bins >= 0 && work.best.feature == NO_FEATURE; --by_bins) {
        Draws draws = first_draw(subtree.key, params.draw_modulus);
        for (int n_drawn = 0; n_drawn < params.n_features && (n_drawn < n_wanted || work.best.feature == NO_FEATURE);) {
            if (draws.feature < params.n_features) {
                try_feature(draws.feature, by_bins, subtree, source, work);
                ++n_drawn;
            }
            draws.feature = (u32(draws.feature) + draws.stride) % params.draw_modulus;
        }
    }
}

// Sends the rows to the front or the back of their segment, and completes the node. Returns how many
// went left. Only thread 0 reads the subtree after the last barrier.
__device__ inline int move_rows(const Subtree& subtree, const Choice& best, const Inputs& source) {
    const int n = subtree.end - subtree.begin;
    const u32* rows = rows_of(subtree, source.store);
    u32* target = source.store.lists + (1 - subtree.depth % 2) * source.store.list_length + subtree.begin;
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
        Grown& node = source.store.nodes[subtree.entry];
        node.low = low;
        node.high = high;
        node.middle = subtree.begin + n_left;
        node.feature = best.feature;
        node.missing_left = best.has_missing ? best.missing_left : n_left > n - n_left;
    }
    return n_left;
}

// Writes the two children, the smaller last. The first may take the place of their parent.
__device__ inline void write_children(Subtree parent, int middle, const Choice& best, int direction,
                                      Subtree* children) {
    for (int side = 0; side < 2; ++side) {
        Subtree child = parent;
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

// A block owns a subtree.
extern "C" __global__ void __launch_bounds__(512, 1)
    grow_subtrees(Sample sample, ExactParams params, Wave wave, Chunk table, NodeStore store, Scratch scratch) {
    __shared__ Work work;
    const Inputs source = {table, sample, params, store, scratch};
    if (int(blockIdx.x) >= *wave.n_subtrees) return;
    const int n_rows = wave.subtrees[blockIdx.x].end - wave.subtrees[blockIdx.x].begin;
    if (n_rows == 0 || (n_rows <= SMALL_NODE_ROWS) != (blockDim.x == WARP)) return;
    if (wave.skips_large_leaves && is_large_leaf(wave.subtrees[blockIdx.x], params)) return;
    const bool hands_on = blockDim.x > WARP && wave.children;
    if (threadIdx.x == 0) work.stack[0] = wave.subtrees[blockIdx.x];
    for (int top = 0; top >= 0;) {
        __syncthreads();  // the subtree and its rows are in place
        const Subtree& subtree = work.stack[top];
        const Totals totals = total_rows(rows_of(subtree, source.store), subtree, sample, scratch, params, store);
        const bool is_large_enough =
            subtree.end - subtree.begin >= params.min_split_rows && totals.weight >= 2.0 * totals.min_weight;
        const bool may_split = is_large_enough && !totals.is_pure && subtree.depth < params.max_depth;
        if (threadIdx.x == 0) {
            work.totals = totals;
            work.best.score = -infinity();
            work.best.feature = NO_FEATURE;
        }
        __syncthreads();
        if (may_split) choose(subtree, source, work);
        const bool splits = work.best.feature != NO_FEATURE;
        const int n_left = splits ? move_rows(subtree, work.best, source) : 0;
        if (splits && threadIdx.x == 0) {
            Subtree* children = hands_on ? wave.children + atomicAdd(wave.n_children, 2) : work.stack + top;
            if (subtree.depth == 0) work.stack[top].min_weight *= store.nodes[subtree.entry].weight;
            write_children(subtree, subtree.begin + n_left, work.best, sample.directions[work.best.feature], children);
        }
        top += splits && !hands_on ? 1 : -1;
    }
}
