// Into the level loop, and from its nodes to the subtrees. The twin of backends/cpu/exact/handoff.py.
#include "threads.cuh"
#include "totals.cuh"

constexpr int ROWS_PER_LANE = 8;

// A warp owns a stretch of rows of one tree. It claims room for those that it keeps with a single atomic.
extern "C" __global__ void list_rows(Sample sample, ExactParams params, HistLevels levels, NodeStore store) {
    const i64 first = i64(blockIdx.y) * sample.n_rows;
    if (levels.trees && grid_thread() == 0) levels.trees[blockIdx.y].key = sample.keys[blockIdx.y];
    if (blockIdx.y == 0 && grid_thread() == 0) *store.n_claimed = 0;
    const i64 first_stretch = (grid_thread() - lane()) * ROWS_PER_LANE;
    for (i64 stretch = first_stretch; stretch < sample.n_rows; stretch += grid_threads() * ROWS_PER_LANE) {
        u32 kept[ROWS_PER_LANE];
        int n_kept = 0;
#pragma unroll
        for (int i = 0; i < ROWS_PER_LANE; ++i) {
            const i64 row = stretch + i * WARP + lane();
            const double weight = row < sample.n_rows ? sample.weights[first + row] : 0.0;
            if (levels.stats && row < sample.n_rows) {
                const double label = sample.labels[row];
                const double amount = params.n_values > 1 ? label : weight * (label - *sample.centre);
                ((Stats*)levels.stats)[first + row] = {{to_stat(amount), to_stat(weight)}};
            }
            kept[i] = __ballot_sync(ALL_LANES, weight > 0.0);
            n_kept += __popc(kept[i]);
        }
        i64 place = __shfl_sync(ALL_LANES, lane() == 0 ? atomicAdd(levels.n_listed + blockIdx.y, n_kept) : 0, 0);
#pragma unroll
        for (int i = 0; i < ROWS_PER_LANE; ++i) {
            if (kept[i] >> lane() & 1) {
                store.lists[first + place + __popc(kept[i] & lanes_below())] = stretch + i * WARP + lane();
            }
            place += __popc(kept[i]);
        }
    }
}

__device__ inline i64 entry_of(int index, const HistLevels& levels) {
    const Node& node = levels.nodes[index];
    if (node.depth == 0) return 2 * i64(node.begin);
    const int left = levels.routes[node.parent].left;
    return 2 * i64(levels.nodes[left + 1].begin) + (index - left);
}

// A split cuts midway to the next bin that the node occupies.
__device__ inline Grown as_grown(const Node& node, const Route& route, const Sample& sample, const HistLevels& levels) {
    const int first_cell = sample.offsets[route.feature];
    const int missing_bin = sample.offsets[route.feature + 1] - first_cell - 1;
    Grown split = {levels.ranges[levels.n_cells + first_cell + route.first_right - 1],
                   levels.ranges[first_cell + node.next_bin]};
    split.n_rows = node.n_rows;
    split.middle = levels.nodes[route.left + 1].begin;
    split.feature = route.feature;
    const bool learned_left = route.first_right + int(route.span) <= missing_bin;
    split.missing_left = node.top_bin == missing_bin ? learned_left : node.left_surplus > 0;
    return split;
}

// A thread owns a node of the histogram levels, or without those a root. `counts` has the size of each of `n_waves`.
extern "C" __global__ void open_subtrees(Sample sample, ExactParams params, HistLevels levels, NodeStore store,
                                         int n_trees, Subtree* subtrees, int* counts, int n_waves) {
    const int n_subtrees = levels.nodes ? levels.cursor->n_nodes : n_trees;
    for (i64 wave = grid_thread(); wave < n_waves; wave += grid_threads()) counts[wave] = wave ? 0 : n_subtrees;
    for (i64 index = grid_thread(); index < n_subtrees; index += grid_threads()) {
        Subtree subtree = {0, params.min_leaf_share, -infinity(), infinity()};
        if (levels.nodes) {
            const Node& node = levels.nodes[index];
            const Route route = levels.routes[index];
            subtree.key = node.key;
            subtree.begin = node.begin;
            subtree.end = node.begin + (route.span ? 0 : node.n_rows);
            subtree.depth = node.depth;
            subtree.tree = node.tree;
            subtree.entry = entry_of(index, levels);
            if (route.span) {
                store.nodes[subtree.entry] = as_grown(node, route, sample, levels);
                claim_slot(subtree.entry, store);
            }
        } else {
            subtree.key = sample.keys[index];
            subtree.begin = index * sample.n_rows;
            subtree.end = subtree.begin + levels.n_listed[index];
            subtree.tree = index;
            subtree.entry = 2 * i64(subtree.begin);
            levels.n_listed[index] = 0;
        }
        subtrees[index] = subtree;
    }
}
