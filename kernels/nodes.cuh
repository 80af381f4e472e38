// Appending nodes to the tree buffer. A node's number comes from a running sum, never from the order of threads.
#pragma once
#include "jobs.cuh"

__device__ inline Node& new_leaf(const TreeBuffer& buffer, int index, int round, int tree, u64 key, int depth) {
    buffer.routes[index] = {0, index, 0, 0};
    Node& node = buffer.nodes[index];
    node = {};
    node.key = key;
    node.tree = tree;
    node.depth = depth;
    node.weakest = LARGEST_DOUBLE;
    node.next_bin = NO_BIN;
    node.round = round;
    return node;
}

__device__ inline u64 key_of_tree(int round, int tree, const TreeBuffer& buffer, const GrowParams& params) {
    return mix(params.seed, i64(round) * buffer.n_outputs + tree);
}

// A thread of the block owns a tree.
__device__ inline void append_roots(int round, const TreeBuffer& buffer, const Level& level, const GrowParams& params) {
    Cursor& cursor = *buffer.cursor;
    const int first = params.is_cart ? 0 : cursor.n_nodes;
    for (int slot = threadIdx.x; slot < level.n_slots; slot += blockDim.x) {
        const int index = level.first_tree + slot;
        Tree& tree = buffer.trees[index];
        // CART trees come with keys.
        if (!params.is_cart) tree.key = key_of_tree(round, index, buffer, params);
        tree.root = first + slot;
        tree.depth = 0;
        new_leaf(buffer, tree.root, round, index, tree.key, 0);
    }
    __syncthreads();  // every thread has read the cursor
    if (threadIdx.x == 0) {
        cursor.level_start[0] = first;
        cursor.level_end[0] = cursor.n_nodes = first + level.n_slots;
    }
}

// The node's best candidate, or null if it stays a leaf.
__device__ inline const Candidate* choose_split(const Node& node, const Candidate* candidates, int n_groups,
                                                const TreeBuffer& buffer, const GrowParams& params) {
    if (!can_split(node, criterion_of(buffer.trees[node.tree], params), params)) return nullptr;
    int winner = 0;
    Candidate best = candidates[0];
#pragma unroll 4
    for (int group = 1; group < n_groups; ++group) {
        if (beats(candidates[group], best)) {
            best = candidates[group];
            winner = group;
        }
    }
    return accepted_gain(best.score, node, params) > 0.0 ? candidates + winner : nullptr;
}

// Writes one child of the node at `index`, in slot `slot`. The left child's thread also writes the split.
__device__ inline void write_child(int child_index, int side, int index, int slot, const Candidate& best,
                                   const TreeBuffer& buffer, const Search& search, const GrowParams& params) {
    Node& node = buffer.nodes[index];
    const int n_cells = search.offsets[best.feature + 1] - search.offsets[best.feature];
    const double gain = accepted_gain(best.score, node, params);
    if (side == 0) {
        const u32 span = n_cells - (best.bin + 1) - best.missing_left;
        buffer.routes[index] = {best.feature, child_index, best.bin + 1, span};
        node.gain = gain;
        atomicMax(&buffer.trees[node.tree].depth, node.depth + 1);
    }
    Node& child = new_leaf(buffer, child_index, node.round, node.tree, mix(node.key, side), node.depth + 1);
    child.parent = index;
    child.parent_slot = slot;
    child.weakest = fmin(node.weakest, gain);
    for (int k = 0; k < N_STATS; ++k) child.sums[k] = side ? node.sums[k] - best.left_sums[k] : best.left_sums[k];

    // A constraint keeps all that lies below each child on its own side of the two weights' mean.
    const int direction = best.bin < n_cells - 2 ? search.features[best.feature].direction : 0;
    const Criterion criterion = criterion_of(buffer.trees[node.tree], params);
    double lower = node.lower, upper = node.upper;
    if (direction) {
        const double middle = (weight_of(sums_of(child), lower, upper, criterion, params) +
                               weight_of(sums_of(node) - sums_of(child), lower, upper, criterion, params)) / 2;
        if ((direction > 0) == (side > 0)) lower = middle;
        else upper = middle;
    }
    set_value(child, lower, upper, criterion, params);
}

// Two threads of the block own a node. They take the best of its first `n_groups` candidates, if that gains enough,
// and append a child each.
__device__ inline void append_children(int n_groups, const TreeBuffer& buffer, const Search& search, const Level& level,
                                       const GrowParams& params) {
    Cursor& cursor = *buffer.cursor;
    const int n_slots = count_slots(buffer, level), first_child = cursor.n_nodes;
    int n_nodes = first_child;
    for (int first = 0; first < n_slots; first += blockDim.x / 2) {
        const int place = first + threadIdx.x / 2, slot = level.first_slot + place;
        const int index = first_node(buffer, level.depth) + slot;
        const Candidate* best = nullptr;
        if (place < n_slots) {
            const Candidate* candidates = search.candidates + i64(place) * search.n_groups;
            best = choose_split(buffer.nodes[index], candidates, n_groups, buffer, params);
        }
        const BlockSum children = block_running_sum(best != nullptr);
        if (best) write_child(n_nodes + children.before, threadIdx.x % 2, index, slot, *best, buffer, search, params);
        n_nodes += children.total;
    }
    if (threadIdx.x == 0) {  // the running sum has made every thread read the cursor
        const int below = (level.depth + 1) % 2;
        if (level.first_slot == 0) cursor.level_start[below] = first_child;
        cursor.level_end[below] = cursor.n_nodes = n_nodes;
    }
}
