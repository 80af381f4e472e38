// From the node store to finished trees. The twin of backends/cpu/exact/cart_trees.py.
#include "cart_trees.cuh"
#include "table.cuh"
#include "threads.cuh"
#include "totals.cuh"

constexpr double EPSILON = 0x1p-52, LARGEST_FLOAT = 0x1.fffffep127;
constexpr int SMALLEST_NORMAL_KEY = 1 << 23;

struct Pruning {
    double impurity_factor;
    double pure_impurity;
    double min_decrease;
    int min_split_draws;
    int max_leaves;
    double leaf_cost;
    bool adds_complement;
};

struct Listing {
    u32* entries;
    u32* spare;
    int* n_entries;
    i64 width;
    int n_rows;
};

__device__ inline Grown* children_of(const Grown& node, const NodeStore& store) {
    return store.nodes + 2 * i64(node.middle);
}

__device__ inline double gain_of(const Grown& node, const NodeStore& store, const Pruning& pruning) {
    const auto weighted = [&](const Grown& each) { return each.weight * (each.impurity * pruning.impurity_factor); };
    const double gain = weighted(node) - weighted(children_of(node, store)[0]) - weighted(children_of(node, store)[1]);
    return gain > 0.0 ? gain : 0.0;
}

__device__ inline void add_up_children(i64 entry, const NodeStore& store, const ExactParams& params) {
    Grown& node = store.nodes[entry];
    const Grown &left = children_of(node, store)[0], &right = children_of(node, store)[1];
    node.weight = left.weight + right.weight;
    const double on_left = left.weight / node.weight, on_right = right.weight / node.weight;
    const double *of_left = values_of(2 * i64(node.middle), store, params);
    const double *of_right = values_of(2 * i64(node.middle) + 1, store, params);
    double* values = values_of(entry, store, params);
    double impurity = 0.0;
    for (int k = 0; k < params.n_values; ++k) {
        const double step = of_right[k] - of_left[k];
        values[k] = of_left[k] + on_right * step;
        impurity += params.impurity == VARIANCE
                        ? on_left * left.impurity + on_right * right.impurity + on_left * on_right * step * step
                        : impurity_of_share(values[k], params);
    }
    node.impurity = impurity;
}

// Whether the rules that look at one node alone let its split stay.
__device__ inline bool may_stay(const Grown& node, double all_weight, const Pruning& pruning) {
    return node.middle && node.impurity * pruning.impurity_factor > pruning.pure_impurity &&
           node.gain / all_weight + EPSILON >= pruning.min_decrease && rint(node.weight) >= pruning.min_split_draws;
}

// Takes the best split on offer until the tree has its leaves. A thread keeps every blockDim.x-th offer.
// No barrier need follow: the next pass starts on the deepest level, which has no splits.
__device__ inline void take_best_splits(u32 root, u32* offers, const NodeStore& store, const Pruning& pruning) {
    const double all_weight = store.nodes[root].weight;
    if (threadIdx.x == 0) offers[0] = root;
    for (int n_leaves = 1; n_leaves < pruning.max_leaves; ++n_leaves) {
        double gain = -1.0;
        u32 entry = ~0u;
        int place = 0;
        for (int i = threadIdx.x; i < n_leaves; i += blockDim.x) {
            const Grown& node = store.nodes[offers[i]];
            if (!may_stay(node, all_weight, pruning) || node.gain < gain) continue;
            if (node.gain == gain && offers[i] > entry) continue;
            gain = node.gain;
            entry = offers[i];
            place = i;
        }
        const double best_gain = block_max(gain);
        if (best_gain < 0.0) break;
        const u32 best = ~block_max(gain == best_gain ? ~entry : 0u), left = 2 * u32(store.nodes[best].middle);
        if (entry == best) {
            store.nodes[best].is_taken = true;
            offers[place] = left;
        }
        if (n_leaves % blockDim.x == threadIdx.x) offers[n_leaves] = left + 1;
    }
}

// Lists a tree's entries level by level, and where each level ends. Returns how many levels there are.
__device__ inline int list_levels(u32 root, u32* entries, u32* level_ends, const NodeStore& store) {
    int n_levels = 0;
    if (threadIdx.x == 0) entries[0] = root;
    for (u32 begin = 0, end = 1, n_listed = 1; begin < end; begin = end, end = n_listed, ++n_levels) {
        if (threadIdx.x == 0) level_ends[n_levels] = end;
        __syncthreads();
        for (u32 i = begin + threadIdx.x; i - threadIdx.x < end; i += blockDim.x) {
            const u32 middle = i < end ? store.nodes[entries[i]].middle : 0;
            const BlockSum children = block_running_sum(middle ? 2 : 0);
            for (u32 side = 0; middle && side < 2; ++side) {
                entries[n_listed + children.before + side] = 2 * middle + side;
            }
            n_listed += children.total;
        }
    }
    return n_levels;
}

// Where a node that stays is stored: two places for each split to the left of its parent, after the root.
__device__ inline int place_of(u32 entry, u32 root, const Grown& node) {
    return entry == root ? 0 : entry % 2 ? 2 * node.first_rank : 2 * (node.first_rank + node.n_splits) + 1;
}

// A block owns a tree, and a thread some nodes of each of its levels.
extern "C" __global__ void prune_trees(NodeStore store, ExactParams params, Pruning pruning, Listing listing,
                                       CartTrees trees) {
    const u32 root = 2 * blockIdx.x * listing.n_rows;
    u32* entries = listing.entries + blockIdx.x * listing.width;
    u32* level_ends = listing.spare + blockIdx.x * listing.width;
    const int n_levels = list_levels(root, entries, level_ends, store);
    const bool has_too_many = pruning.max_leaves && level_ends[n_levels - 1] / 2 >= u32(pruning.max_leaves);
    const auto for_each_node = [&](bool goes_up, auto visit) {
        for (int step = 0; step < n_levels; ++step) {
            const int level = goes_up ? n_levels - 1 - step : step;
            for (u32 i = (level ? level_ends[level - 1] : 0) + threadIdx.x; i < level_ends[level]; i += blockDim.x) {
                visit(entries[i], store.nodes[entries[i]]);
            }
            __syncthreads();
        }
    };

    for_each_node(true, [&](u32 entry, Grown& node) {
        if (node.middle && node.weight == 0.0) add_up_children(entry, store, params);
        node.gain = node.middle ? gain_of(node, store, pruning) : 0.0;
        node.is_taken = !has_too_many;
    });
    if (has_too_many) take_best_splits(root, level_ends + listing.width / 2, store, pruning);
    const double all_weight = store.nodes[root].weight;
    for_each_node(true, [&](u32, Grown& node) {
        const Grown* children = children_of(node, store);
        const bool stays = node.is_taken && may_stay(node, all_weight, pruning);
        const double profit =
            stays ? node.gain / all_weight - pruning.leaf_cost + children[0].gain + children[1].gain : 0.0;
        const bool pays = pruning.leaf_cost == 0.0 || profit > 1e-12 * pruning.leaf_cost;
        node.gain = profit > 0.0 ? profit : 0.0;
        node.n_splits = stays && pays ? 1 + children[0].n_splits + children[1].n_splits : 0;
        node.first_rank = 0;
    });
    for_each_node(false, [&](u32 entry, Grown& node) {
        if (!node.middle) return;
        Grown* children = children_of(node, store);
        const bool stays = node.first_rank >= 0 && node.n_splits > 0;
        const int leaf = node.first_rank < 0 ? node.first_rank : ~place_of(entry, root, node);
        children[0].first_rank = stays ? node.first_rank : leaf;
        children[1].first_rank = stays ? node.first_rank + children[0].n_splits + 1 : leaf;
    });
    if (threadIdx.x == 0) listing.n_entries[blockIdx.x] = level_ends[n_levels - 1];
    if (grid_thread() == 0) *trees.n_trees += gridDim.x;
}

// Floats and their keys, by way of integers where a float32 is subnormal: a device would flush it to zero.
__device__ inline double float_of(int key) {
    const int size = max(key, -key);
    const double value = size < SMALLEST_NORMAL_KEY ? size * 0x1p-149 : double(__int_as_float(size));
    return key < 0 ? -value : value;
}

__device__ inline int nearest_float(double x) {
    const int size = fabs(x) < 0x1p-126 ? int(rint(fabs(x) * 0x1p149)) : __float_as_int(float(fabs(x)));
    return x < 0.0 ? -size : size;
}

__device__ inline double value_of(i64 key) {
    if (sizeof(Key) == 4) return float_of(key);
    return key < 0 ? -__longlong_as_double(-key) : __longlong_as_double(key);
}

__device__ inline i64 highest_key_up_to(double x) {
    if (sizeof(Key) == 4) return nearest_float(x) - (float_of(nearest_float(x)) > x);
    return x < 0.0 ? -__double_as_longlong(-x) : __double_as_longlong(fabs(x));
}

// As in gpuboost/data/binning/.
__device__ inline double threshold_between(double low, double high) {
    double middle = (low == -infinity() ? -LARGEST_FLOAT : low) / 2 + (high == infinity() ? LARGEST_FLOAT : high) / 2;
    const double rounded = copysign(float_of(nearest_float(fmin(fmax(middle, -LARGEST_FLOAT), LARGEST_FLOAT))), middle);
    if (!(low <= middle && middle < high)) middle = low;
    return low < rounded && rounded < high ? rounded : middle;
}

// A row of the grid owns a tree, and a thread some of its nodes.
extern "C" __global__ void store_trees(NodeStore store, ExactParams params, Pruning pruning, Listing listing,
                                       CartTrees trees) {
    const auto size_of = [&](u32 tree) { return 2 * i64(store.nodes[2 * tree * listing.n_rows].n_splits) + 1; };
    const int first_tree = *trees.n_trees - gridDim.y;
    i64 start = 0;
    for (u32 tree = threadIdx.x; tree < blockIdx.y; tree += blockDim.x) start += size_of(tree);
    start = trees.starts[first_tree] + block_sum(start);
    if (grid_thread() == 0) trees.starts[first_tree + blockIdx.y + 1] = start + size_of(blockIdx.y);

    for (i64 i = grid_thread(); i < listing.n_entries[blockIdx.y]; i += grid_threads()) {
        const u32 entry = listing.entries[blockIdx.y * listing.width + i];
        const Grown& node = store.nodes[entry];
        if (node.first_rank < 0) continue;
        CartNode stored = {0.0, 0, node.weight, node.impurity * pruning.impurity_factor, 0.0, node.n_rows, LEAF};
        if (pruning.min_split_draws) stored.n_rows = int(rint(node.weight));
        if (node.n_splits) {
            stored.threshold =
                node.high == MISSING_KEY ? infinity() : threshold_between(value_of(node.low), value_of(node.high));
            stored.key = highest_key_up_to(stored.threshold);
            stored.gain = gain_of(node, store, pruning);
            stored.left = 2 * (node.first_rank + children_of(node, store)[0].n_splits) + 1;
            stored.feature = node.feature;
            stored.missing_left = node.missing_left;
        }
        const i64 place = start + place_of(entry, 2 * blockIdx.y * listing.n_rows, node);
        trees.nodes[place] = stored;
        const double* values = values_of(entry, store, params);
        double* last = trees.values + (place + 1) * trees.n_values - 1;
        for (int k = 0; k < params.n_values; ++k) last[-k] = values[params.n_values - 1 - k];
        if (pruning.adds_complement) last[-1] = 1.0 - last[0];
    }
}

// A thread owns a row, and takes it down the latest tree.
extern "C" __global__ void find_leaves(Chunk table, CartTrees trees, int* leaves) {
    const CartNode* nodes = trees.nodes + latest_root(trees);
    for (i64 row = grid_thread(); row < table.n_rows; row += grid_threads()) {
        int index = 0;
        while (nodes[index].left != LEAF) {
            const CartNode& node = nodes[index];
            const Key key = read_key(table, row, node.feature);
            index = node.left + (key == MISSING_KEY ? !node.missing_left : key > node.key);
        }
        leaves[row] = index;
    }
}
