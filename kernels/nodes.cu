// Appending nodes to the forest. A node's number comes from a running sum, never from the order of threads.
#include "jobs.cuh"
#include "random.cuh"
#include "threads.cuh"

__device__ inline Node& new_leaf(const Forest& forest, int index, int tree, u64 key, int depth) {
    forest.routes[index] = {0, index, 0, 0};
    Node& node = forest.nodes[index];
    node = {};
    node.key = key;
    node.tree = tree;
    node.depth = depth;
    node.next_bin = NO_BIN;
    node.round = forest.cursor->n_rounds - 1;
    return node;
}

// One block. A thread owns a tree.
extern "C" __global__ void open_roots(Forest forest, Level level, Rules rules) {
    Cursor& cursor = *forest.cursor;
    const int first = rules.is_cart ? 0 : cursor.n_nodes;
    for (int slot = threadIdx.x; slot < level.n_slots; slot += blockDim.x) {
        const int index = level.first_tree + slot;
        Tree& tree = forest.trees[index];
        // CART trees come with keys.
        if (!rules.is_cart) tree.key = mix(rules.seed, i64(cursor.n_rounds - 1) * forest.n_outputs + index);
        tree.root = first + slot;
        tree.depth = 0;
        new_leaf(forest, tree.root, index, tree.key, 0);
    }
    __syncthreads();  // every thread has read the cursor
    if (threadIdx.x == 0) {
        cursor.level_start[0] = first;
        cursor.level_end[0] = cursor.n_nodes = first + level.n_slots;
    }
}

// A block owns a root, whose sums are those of any one feature's histogram.
extern "C" __global__ void total_roots(Forest forest, Search search, Level level, Rules rules) {
    const Tree& tree = forest.trees[level.first_tree + blockIdx.x];
    int feature = 0;
    while (place_in_tree(feature, search.n_features, tree.key, rules) < 0) ++feature;

    const Sums* built = (const Sums*)search.built + i64(blockIdx.x) * search.n_cells;
    Sums sums = {};
    for (int cell = search.offsets[feature] + threadIdx.x; cell < search.offsets[feature + 1]; cell += blockDim.x) {
        sums = sums + built[cell];
    }
    for (int k = 0; k < N_STATS; ++k) sums.of[k] = block_sum(sums.of[k]);
    if (threadIdx.x > 0) return;
    Node& root = forest.nodes[tree.root];
    for (int k = 0; k < N_STATS; ++k) root.sums[k] = sums.of[k];
    set_value(root, -rules.max_step, rules.max_step, criterion_of(tree, rules), rules);
}

// The node's best candidate, or null if it stays a leaf.
__device__ inline const Candidate* choose_split(Node& node, const Candidate* candidates, int n_groups,
                                                const Criterion& criterion, const Rules& rules) {
    if (!can_split(node, criterion, rules)) return nullptr;
    int winner = 0;
    Candidate best = candidates[0];
#pragma unroll 8
    for (int group = 1; group < n_groups; ++group) {
        if (beats(candidates[group], best)) {
            best = candidates[group];
            winner = group;
        }
    }
    node.gain = accepted_gain(best.score, node, rules);
    return node.gain > 0.0 ? candidates + winner : nullptr;
}

// One block. A thread owns a node: it takes the best candidate, if that gains enough, and appends the children.
extern "C" __global__ void apply_splits(Forest forest, Search search, Level level, Rules rules) {
    Cursor& cursor = *forest.cursor;
    const int n_slots = count_slots(forest, level), first_child = cursor.n_nodes;
    int n_nodes = first_child;
    for (int first = 0; first < n_slots; first += blockDim.x) {
        const int place = first + threadIdx.x, slot = level.first_slot + place;
        const int index = first_node(forest, level.depth) + slot;
        const Candidate* best = nullptr;
        Criterion criterion = {};
        if (place < n_slots) {
            criterion = criterion_of(forest.trees[forest.nodes[index].tree], rules);
            const Candidate* candidates = search.candidates + i64(place) * search.n_groups;
            best = choose_split(forest.nodes[index], candidates, search.n_groups, criterion, rules);
        }
        const BlockSum children = block_running_sum(best ? 2 : 0);
        const int left = n_nodes + children.before;
        n_nodes += children.total;
        if (!best) continue;

        const Node& node = forest.nodes[index];
        const int n_cells = search.offsets[best->feature + 1] - search.offsets[best->feature];
        const u32 span = n_cells - (best->bin + 1) - best->missing_left;
        forest.routes[index] = {best->feature, left, best->bin + 1, span};
        atomicMax(&forest.trees[node.tree].depth, level.depth + 1);
        Sums left_sums;
        for (int k = 0; k < N_STATS; ++k) left_sums.of[k] = best->left_sums[k];
        const Sums right_sums = sums_of(node) - left_sums;
        // A constraint keeps all that lies below each child on its own side of the two weights' mean.
        const int direction = best->bin < n_cells - 2 ? search.features[best->feature].direction : 0;
        const double lower = node.lower, upper = node.upper;
        const double middle = (weight_of(left_sums, lower, upper, criterion, rules) +
                               weight_of(right_sums, lower, upper, criterion, rules)) / 2;
        for (int side = 0; side < 2; ++side) {
            Node& child = new_leaf(forest, left + side, node.tree, mix(node.key, side), level.depth + 1);
            child.parent = index;
            child.parent_slot = slot;
            for (int k = 0; k < N_STATS; ++k) child.sums[k] = side ? right_sums.of[k] : left_sums.of[k];
            const int rise = side ? direction : -direction;
            set_value(child, rise > 0 ? middle : lower, rise < 0 ? middle : upper, criterion, rules);
        }
    }
    if (threadIdx.x == 0) {  // the running sum has made every thread read the cursor
        const int below = (level.depth + 1) % 2;
        if (level.first_slot == 0) cursor.level_start[below] = first_child;
        cursor.level_end[below] = cursor.n_nodes = n_nodes;
    }
}
