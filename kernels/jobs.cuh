// Which nodes a level's jobs serve, and where their rows are. The twin of backends/cpu/jobs.py.
#pragma once
#include "criterion.cuh"
#include "random.cuh"

constexpr int NO_SIBLING = -1;

struct Job {
    int slot;          // of the node whose histogram is built from its rows
    int sibling_slot;  // of the node whose histogram comes by subtraction
    int tree;
    bool is_needed;  // one of the two may split
};

__device__ inline int first_node(const Forest& forest, int depth) { return forest.cursor->level_start[depth % 2]; }

// The host passes an upper bound, as it does not wait to learn how many nodes have split.
__device__ inline int count_slots(const Forest& forest, const Level& level) {
    const int in_level = forest.cursor->level_end[level.depth % 2] - first_node(forest, level.depth);
    return min(level.n_slots, in_level - level.first_slot);
}

__device__ inline int count_jobs(const Forest& forest, const Level& level) {
    return count_slots(forest, level) / (level.subtracts ? 2 : 1);
}

__device__ inline Segment* segments_at(const Rows& rows, int depth) {
    return rows.segments + depth % 2 * rows.level_capacity;
}

__device__ inline u32* list_at(const Rows& rows, int depth) { return rows.lists + depth % 2 * rows.list_length; }

__device__ inline Job job_at(int index, const Forest& forest, const Level& level, const Rules& rules) {
    const Node* nodes = forest.nodes + first_node(forest, level.depth);
    Job job = {level.first_slot + index, NO_SIBLING};
    if (level.subtracts) {
        job.slot = 2 * index + (forest.nodes[nodes[2 * index].parent].left_surplus > 0);
        job.sibling_slot = job.slot ^ 1;
    }
    job.tree = nodes[job.slot].tree;
    const Criterion criterion = criterion_of(forest.trees[job.tree], rules);
    job.is_needed = level.depth == 0 || can_split(nodes[job.slot], criterion, rules) ||
                    (level.subtracts && can_split(nodes[job.sibling_slot], criterion, rules));
    return job;
}

// `place` is the feature's among those of the tree.
__device__ inline bool may_split_on(int feature, int place, int slot, const Node& node, const Tree& tree,
                                    const Search& search, const Rules& rules) {
    return can_split(node, criterion_of(tree, rules), rules) &&
           (!search.allowed || search.allowed[i64(slot) * search.n_features + feature]) &&
           node_may_use(place, node.depth, tree.key, node.key, rules);
}

// Of a categorical feature in a node: the running gradients. The hessians and the scratch follow, a plane apart.
__device__ inline i64* category_cells(const Search& search, const Level& level, int slot, int feature) {
    return search.categories + i64(slot - level.first_slot) * 3 * search.n_category_cells +
           search.features[feature].category_cell;
}
