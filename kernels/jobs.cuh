// Which nodes a level's jobs serve, and where their rows are. The twin of backends/cpu/hist/jobs.py.
#pragma once
#include "criterion.cuh"
#include "random.cuh"
#include "threads.cuh"

constexpr int NO_SIBLING = -1;

struct Job {
    int slot;          // of the node whose histogram is built from its rows
    int sibling_slot;  // of the node whose histogram comes by subtraction
    int tree;
    bool is_needed;  // one of the two may split
};

__device__ inline int first_node(const TreeBuffer& buffer, int depth) { return buffer.cursor->level_start[depth % 2]; }

// The host passes an upper bound, as it does not wait to learn how many nodes have split.
__device__ inline int count_slots(const TreeBuffer& buffer, const Level& level) {
    const int in_level = buffer.cursor->level_end[level.depth % 2] - first_node(buffer, level.depth);
    return min(level.n_slots, in_level - level.first_slot);
}

__device__ inline int count_jobs(const TreeBuffer& buffer, const Level& level) {
    return count_slots(buffer, level) / (level.subtracts ? 2 : 1);
}

__device__ inline Segment* segments_at(const Rows& rows, int depth) {
    return rows.segments + depth % 2 * rows.level_capacity;
}

__device__ inline u32* list_at(const Rows& rows, int depth) { return rows.lists + depth % 2 * rows.list_length; }

// Roots that have every row need no list: a row's number is its place in the segment.
__device__ inline bool has_list(int depth, const GrowParams& params) {
    return depth > 0 || params.is_cart || params.row_threshold != EVERY_ROW;
}

__device__ inline Job job_at(int index, const TreeBuffer& buffer, const Level& level, const GrowParams& params) {
    const Node* nodes = buffer.nodes + first_node(buffer, level.depth);
    Job job = {level.first_slot + index, NO_SIBLING};
    if (level.subtracts) {
        job.slot = 2 * index + (buffer.nodes[nodes[2 * index].parent].left_surplus > 0);
        job.sibling_slot = job.slot ^ 1;
    }
    job.tree = nodes[job.slot].tree;
    const Criterion criterion = criterion_of(buffer.trees[job.tree], params);
    job.is_needed = level.depth == 0 || can_split(nodes[job.slot], criterion, params) ||
                    (level.subtracts && can_split(nodes[job.sibling_slot], criterion, params));
    return job;
}

// The block finds each node's rows from what sampling or the last partition counted, then lays the jobs' work
// end to end.
__device__ inline void plan_jobs(const Page& page, const Rows& rows, const TreeBuffer& buffer, const Level& level,
                                 const GrowParams& params, int job_overhead) {
    Node* nodes = buffer.nodes + first_node(buffer, level.depth);
    Segment* segments = segments_at(rows, level.depth);
    const int end_slot = level.first_slot + count_slots(buffer, level);
    for (int slot = level.first_slot + threadIdx.x; slot < end_slot; slot += blockDim.x) {
        if (level.depth == 0) {
            segments[slot] = {slot * page.n_rows, slot * page.n_rows + rows.n_sampled[slot], 0};
            rows.n_sampled[slot] = 0;
        } else {
            const Segment parent = segments_at(rows, level.depth - 1)[nodes[slot].parent_slot];
            const int middle = parent.begin + int(u32(parent.moved));
            segments[slot] = slot % 2 ? Segment{middle, parent.end, 0} : Segment{parent.begin, middle, 0};
        }
        nodes[slot].begin = segments[slot].begin;
        nodes[slot].n_rows = segments[slot].end - segments[slot].begin;
    }
    __syncthreads();  // a job reads the nodes of other threads

    const int n_jobs = count_jobs(buffer, level);
    i64 planned = 0;
    for (int first = 0; first < n_jobs; first += blockDim.x) {
        const int index = first + threadIdx.x;
        i64 work = 0;
        if (index < n_jobs) {
            const Job job = job_at(index, buffer, level, params);
            const int n_rows = segments[job.slot].end - segments[job.slot].begin;
            if (job.is_needed && n_rows > 0) work = i64(n_rows) + job_overhead;
        }
        const BlockSum sum = block_running_sum(work);
        if (index < n_jobs) rows.work_starts[index + 1] = planned + sum.before + work;
        planned += sum.total;
    }
}

// `place` is the feature's among those of the tree.
__device__ inline bool may_split_on(int feature, int place, int slot, const Node& node, const Tree& tree,
                                    const Search& search, const GrowParams& params) {
    return can_split(node, criterion_of(tree, params), params) &&
           (!search.allowed || search.allowed[i64(slot) * search.n_features + feature]) &&
           node_may_use(place, node.depth, tree.key, node.key, params);
}

// Of a categorical feature in a node: the running gradients. The hessians and the scratch follow, a plane apart.
__device__ inline i64* category_cells(const Search& search, const Level& level, int slot, int feature) {
    return search.categories + i64(slot - level.first_slot) * 3 * search.n_category_cells +
           search.features[feature].category_cell;
}
