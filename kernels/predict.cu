// Walking rows down trees. A leaf leads to itself, so a walk takes a fixed number of steps and never branches.
#include "threads.cuh"
#include "walk.cuh"

constexpr int WALKS_IN_FLIGHT = 4;  // per thread: each step waits for two loads, which other walks can hide

// Either may be null.
struct Outputs {
    double* scores;
    int* leaves;
    i64 n_rows;
    bool is_started;
};

// Walks a row by `step` down the trees `tree_of(i)`, to their leaves.
template <typename TreeOf, typename Step>
__device__ inline void walk_trees(const PackedTrees& trees, TreeOf tree_of, Step step, int* nodes) {
    int depth = 0;
#pragma unroll
    for (int i = 0; i < WALKS_IN_FLIGHT; ++i) {
        nodes[i] = trees.roots[tree_of(i)];
        depth = max(depth, trees.depths[tree_of(i)]);
    }
    // The deepest leaf of a forest's tree lies twice as deep as most, so a thread stops once nothing moves.
    for (bool has_moved = true; has_moved && depth > 0; --depth) {
        KeyRoute routes[WALKS_IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < WALKS_IN_FLIGHT; ++i) routes[i] = trees.routes[nodes[i]];
        has_moved = false;
#pragma unroll
        for (int i = 0; i < WALKS_IN_FLIGHT; ++i) {
            has_moved |= routes[i].left != nodes[i];
            nodes[i] = step(routes[i]);
        }
    }
}

// Adds value `k` of the first `n` leaves to `sum`, in order. That is all the float64 work there is.
__device__ inline double add_leaves(double sum, const PackedTrees& trees, const int* leaves, int n, int k) {
    double values[WALKS_IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < WALKS_IN_FLIGHT; ++i) values[i] = trees.values[i64(leaves[i]) * trees.value_width + k];
    // Adding -0 changes no number. A branch in its place would make each load wait for the one before.
#pragma unroll
    for (int i = 0; i < WALKS_IN_FLIGHT; ++i) sum += i < n ? values[i] : -0.0;
    return sum;
}

// The first value of a leaf adds up in a register, and any others in the row's scores.
template <typename Step>
__device__ inline void predict_row(const PackedTrees& trees, const Outputs& out, i64 row, Step step) {
    const int width = trees.value_width, n_groups = trees.n_outputs / width, n_wanted = out.scores ? width : 0;
    for (int group = 0; group < n_groups; ++group) {
        const auto score = [&](int k) -> double& { return out.scores[(group * width + k) * out.n_rows + row]; };
        double first = out.scores && out.is_started ? score(0) : trees.base_scores[group * width];
#pragma unroll 1
        for (int k = 1; k < n_wanted && !out.is_started; ++k) score(k) = trees.base_scores[group * width + k];
        for (int round = 0; round < trees.n_rounds; round += WALKS_IN_FLIGHT) {
            const int n_left = trees.n_rounds - round;
            const auto tree_of = [&](int i) { return (round + min(i, n_left - 1)) * n_groups + group; };
            int leaves[WALKS_IN_FLIGHT];
            walk_trees(trees, tree_of, step, leaves);
            if (out.scores) first = add_leaves(first, trees, leaves, n_left, 0);
#pragma unroll 1
            for (int k = 1; k < n_wanted; ++k) score(k) = add_leaves(score(k), trees, leaves, n_left, k);
            if (!out.leaves) continue;
#pragma unroll
            for (int i = 0; i < WALKS_IN_FLIGHT; ++i) {
                out.leaves[tree_of(i) * out.n_rows + row] = leaves[i] - trees.roots[tree_of(i)];
            }
        }
        if (out.scores) score(0) = first;
    }
}

extern __shared__ Key staged_keys[];

// A thread owns a row. If `is_staged`, it first copies the row's keys to its own column of shared memory,
// [feature][thread], where no two lanes share a bank and no barrier is needed.
extern "C" __global__ void predict_chunk(Source source, int first_row, int end_row, PackedTrees trees, Outputs out,
                                         bool is_staged) {
    const i64 row = first_row + grid_thread();
    if (row >= end_row) return;
    const auto from_table = [&](int used) { return read_key(source, row, trees.features[used]); };
    const auto from_shared = [&](int used) { return staged_keys[used * blockDim.x + threadIdx.x]; };
    for (int used = 0; is_staged && used < trees.n_used_features; ++used) {
        staged_keys[used * blockDim.x + threadIdx.x] = from_table(used);
    }
    // The usual cases get steps without a branch, so that the loads of a thread's walks overlap.
    const auto predict = [&](auto step) { predict_row(trees, out, source.chunk.first_row + row, step); };
    if (is_staged && !trees.category_bits) {
        predict([&](const KeyRoute& route) {
            return route.left + passes_threshold(route, from_shared(route.feature));
        });
    } else if (!source.row_starts && !trees.category_bits) {
        predict([&](const KeyRoute& route) {
            return route.left + passes_threshold(route, read_key(source.chunk, row, trees.features[route.feature]));
        });
    } else {
        predict([&](const KeyRoute& route) {
            const int used = used_feature(route);
            const Key key = is_staged ? from_shared(used) : from_table(used);
            return route.left + takes_right(route, key, trees.category_bits);
        });
    }
}
