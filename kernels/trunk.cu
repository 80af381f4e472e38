// Into the level loop, and from its nodes to the twigs. The twin of backends/cpu/trunk.py.
#include "threads.cuh"
#include "totals.cuh"

constexpr int ROWS_PER_LANE = 8;

// A warp owns a stretch of rows of one tree. It claims room for those that it keeps with a single atomic.
extern "C" __global__ void list_rows(Sample sample, TwigRules rules, Trunk trunk, Grove grove) {
    const i64 first = i64(blockIdx.y) * sample.n_rows;
    if (trunk.trees && grid_thread() == 0) trunk.trees[blockIdx.y].key = sample.keys[blockIdx.y];
    if (blockIdx.y == 0 && grid_thread() == 0) *grove.n_claimed = 0;
    const i64 first_stretch = (grid_thread() - lane()) * ROWS_PER_LANE;
    for (i64 stretch = first_stretch; stretch < sample.n_rows; stretch += grid_threads() * ROWS_PER_LANE) {
        u32 kept[ROWS_PER_LANE];
        int n_kept = 0;
#pragma unroll
        for (int i = 0; i < ROWS_PER_LANE; ++i) {
            const i64 row = stretch + i * WARP + lane();
            const double weight = row < sample.n_rows ? sample.weights[first + row] : 0.0;
            if (trunk.stats && row < sample.n_rows) {
                const double label = sample.labels[row];
                const double amount = rules.n_values > 1 ? label : weight * (label - *sample.centre);
                ((Stats*)trunk.stats)[first + row] = {{to_stat(amount), to_stat(weight)}};
            }
            kept[i] = __ballot_sync(ALL_LANES, weight > 0.0);
            n_kept += __popc(kept[i]);
        }
        i64 place = __shfl_sync(ALL_LANES, lane() == 0 ? atomicAdd(trunk.n_listed + blockIdx.y, n_kept) : 0, 0);
#pragma unroll
        for (int i = 0; i < ROWS_PER_LANE; ++i) {
            if (kept[i] >> lane() & 1) {
                grove.lists[first + place + __popc(kept[i] & lanes_below())] = stretch + i * WARP + lane();
            }
            place += __popc(kept[i]);
        }
    }
}

__device__ inline i64 entry_of(int index, const Trunk& trunk) {
    const Node& node = trunk.nodes[index];
    if (node.depth == 0) return 2 * i64(node.begin);
    const int left = trunk.routes[node.parent].left;
    return 2 * i64(trunk.nodes[left + 1].begin) + (index - left);
}

// A split cuts midway to the next bin that the node occupies.
__device__ inline Grown as_grown(const Node& node, const Route& route, const Sample& sample, const Trunk& trunk) {
    const int first_cell = sample.offsets[route.feature];
    const int missing_bin = sample.offsets[route.feature + 1] - first_cell - 1;
    Grown split = {trunk.ranges[trunk.n_cells + first_cell + route.first_right - 1],
                   trunk.ranges[first_cell + node.next_bin]};
    split.n_rows = node.n_rows;
    split.middle = trunk.nodes[route.left + 1].begin;
    split.feature = route.feature;
    const bool learned_left = route.first_right + int(route.span) <= missing_bin;
    split.missing_left = node.top_bin == missing_bin ? learned_left : node.left_surplus > 0;
    return split;
}

// A thread owns a node of the trunk, or without one a root. `counts` has the size of each of `n_waves`.
extern "C" __global__ void open_twigs(Sample sample, TwigRules rules, Trunk trunk, Grove grove, int n_trees,
                                      Twig* twigs, int* counts, int n_waves) {
    const int n_twigs = trunk.nodes ? trunk.cursor->n_nodes : n_trees;
    for (i64 wave = grid_thread(); wave < n_waves; wave += grid_threads()) counts[wave] = wave ? 0 : n_twigs;
    for (i64 index = grid_thread(); index < n_twigs; index += grid_threads()) {
        Twig twig = {0, rules.min_leaf_share, -infinity(), infinity()};
        if (trunk.nodes) {
            const Node& node = trunk.nodes[index];
            const Route route = trunk.routes[index];
            twig.key = node.key;
            twig.begin = node.begin;
            twig.end = node.begin + (route.span ? 0 : node.n_rows);
            twig.depth = node.depth;
            twig.tree = node.tree;
            twig.entry = entry_of(index, trunk);
            if (route.span) {
                grove.nodes[twig.entry] = as_grown(node, route, sample, trunk);
                claim_slot(twig.entry, grove);
            }
        } else {
            twig.key = sample.keys[index];
            twig.begin = index * sample.n_rows;
            twig.end = twig.begin + trunk.n_listed[index];
            twig.tree = index;
            twig.entry = 2 * i64(twig.begin);
            trunk.n_listed[index] = 0;
        }
        twigs[index] = twig;
    }
}
