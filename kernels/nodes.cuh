// Appending nodes to the forest. A node's number comes from a running sum, never from the order of threads.
#pragma once
#include "jobs.cuh"

__device__ inline Node& new_leaf(const Forest& forest, int index, int round, int tree, u64 key, int depth) {
    forest.routes[index] = {0, index, 0, 0};
    Node& node = forest.nodes[index];
    node = {};
    node.key = key;
    node.tree = tree;
    node.depth = depth;
    node.weakest = LARGEST_DOUBLE;
    node.next_bin = NO_BIN;
    node.round = round;
    return node;
}

__device__ inline u64 key_of_tree(int round, int tree, const Forest& forest, const Rules& rules) {
    return mix(rules.seed, i64(round) * forest.n_outputs + tree);
}

// A thread of the block owns a tree.
__device__ inline void append_roots(int round, const Forest& forest, const Level& level, const Rules& rules) {
    Cursor& cursor = *forest.cursor;
    const int first = rules.is_cart ? 0 : cursor.n_nodes;
    for (int slot = threadIdx.x; slot < level.n_slots; slot += blockDim.x) {
        const int index = level.first_tree + slot;
        Tree& tree = forest.trees[index];
        // CART trees come with keys.
        if (!rules.is_cart) tree.key = key_of_tree(round, index, forest, rules);
        tree.root = first + slot;
        tree.depth = 0;
        new_leaf(forest, tree.root, round, index, tree.key, 0);
    }
    __syncthreads();  // every thread has read the cursor
    if (threadIdx.x == 0) {
        cursor.level_start[0] = first;
        cursor.level_end[0] = cursor.n_nodes = first + level.n_slots;
    }
}

// The node's best candidate, or null if it stays a leaf.
__device__ inline const Candidate* choose_split(const Node& node, const Candidate* candidates, int n_groups,
                                                const Forest& forest, const Rules& rules) {
    if (!can_split(node, criterion_of(forest.trees[node.tree], rules), rules)) return nullptr;
    int winner = 0;
    Candidate best = candidates[0];
#pragma unroll 4
    for (int group = 1; group < n_groups; ++group) {
        if (beats(candidates[group], best)) {
            best = candidates[group];
            winner = group;
        }
    }
    return accepted_gain(best.score, node, rules) > 0.0 ? candidates + winner : nullptr;
}

// Writes one child of the node at `index`, in slot `slot`. The left child's thread also writes the split.
__device__ inline void write_child(int child_index, int side, int index, int slot, const Candidate& best,
                                   const Forest& forest, const Search& search, const Rules& rules) {
    Node& node = forest.nodes[index];
    const int n_cells = search.offsets[best.feature + 1] - search.offsets[best.feature];
    const double gain = accepted_gain(best.score, node, rules);
    if (side == 0) {
        const u32 span = n_cells - (best.bin + 1) - best.missing_left;
        forest.routes[index] = {best.feature, child_index, best.bin + 1, span};
        node.gain = gain;
        atomicMax(&forest.trees[node.tree].depth, node.depth + 1);
    }
    Node& child = new_leaf(forest, child_index, node.round, node.tree, mix(node.key, side), node.depth + 1);
    child.parent = index;
    child.parent_slot = slot;
    child.weakest = fmin(node.weakest, gain);
    for (int k = 0; k < N_STATS; ++k) child.sums[k] = side ? node.sums[k] - best.left_sums[k] : best.left_sums[k];

    // A constraint keeps all that lies below each child on its own side of the two weights' mean.
    const int direction = best.bin < n_cells - 2 ? search.features[best.feature].direction : 0;
    const Criterion criterion = criterion_of(forest.trees[node.tree], rules);
    double lower = node.lower, upper = node.upper;
    if (direction) {
        const double middle = (weight_of(sums_of(child), lower, upper, criterion, rules) +
                               weight_of(sums_of(node) - sums_of(child), lower, upper, criterion, rules)) / 2;
        if ((direction > 0) == (side > 0)) lower = middle;
        else upper = middle;
    }
    set_value(child, lower, upper, criterion, rules);
}

// Two threads of the block own a node. They take the best of its first `n_groups` candidates, if that gains enough,
// and append a child each.
__device__ inline void append_children(int n_groups, const Forest& forest, const Search& search, const Level& level,
                                       const Rules& rules) {
    Cursor& cursor = *forest.cursor;
    const int n_slots = count_slots(forest, level), first_child = cursor.n_nodes;
    int n_nodes = first_child;
    for (int first = 0; first < n_slots; first += blockDim.x / 2) {
        const int place = first + threadIdx.x / 2, slot = level.first_slot + place;
        const int index = first_node(forest, level.depth) + slot;
        const Candidate* best = nullptr;
        if (place < n_slots) {
            const Candidate* candidates = search.candidates + i64(place) * search.n_groups;
            best = choose_split(forest.nodes[index], candidates, n_groups, forest, rules);
        }
        const BlockSum children = block_running_sum(best != nullptr);
        if (best) write_child(n_nodes + children.before, threadIdx.x % 2, index, slot, *best, forest, search, rules);
        n_nodes += children.total;
    }
    if (threadIdx.x == 0) {  // the running sum has made every thread read the cursor
        const int below = (level.depth + 1) % 2;
        if (level.first_slot == 0) cursor.level_start[below] = first_child;
        cursor.level_end[below] = cursor.n_nodes = n_nodes;
    }
}
