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

// Walks a row down tree `group` of each round by `step`, and shows `visit` each leaf in turn.
template <typename Step, typename Visit>
__device__ inline void walk_trees(const PackedTrees& trees, int group, int n_groups, Step step, Visit visit) {
    for (int round = 0; round < trees.n_rounds; round += WALKS_IN_FLIGHT) {
        int nodes[WALKS_IN_FLIGHT], depth = 0;
#pragma unroll
        for (int i = 0; i < WALKS_IN_FLIGHT; ++i) {
            const int tree = min(round + i, trees.n_rounds - 1) * n_groups + group;
            nodes[i] = trees.roots[tree];
            depth = max(depth, trees.depths[tree]);
        }
        // The deepest leaf of a forest's tree lies twice as deep as most, so a thread stops once nothing moves.
        for (bool has_moved = true; has_moved && depth > 0; --depth) {
            has_moved = false;
#pragma unroll
            for (int i = 0; i < WALKS_IN_FLIGHT; ++i) {
                const KeyRoute route = trees.routes[nodes[i]];
                has_moved |= route.left != nodes[i];
                nodes[i] = step(route);
            }
        }
#pragma unroll
        for (int i = 0; i < WALKS_IN_FLIGHT; ++i) {
            if (round + i < trees.n_rounds) visit((round + i) * n_groups + group, nodes[i]);
        }
    }
}

// The first value of a leaf adds up in a register, and any others in the row's scores.
template <typename Step>
__device__ inline void predict_row(const PackedTrees& trees, const Outputs& out, i64 row, Step step) {
    const int width = trees.value_width, n_groups = trees.n_outputs / width, n_wanted = out.scores ? width : 0;
    for (int group = 0; group < n_groups; ++group) {
        const auto score = [&](int k) -> double& { return out.scores[(group * width + k) * out.n_rows + row]; };
        double first = out.is_started ? score(0) : trees.base_scores[group * width];
        for (int k = 1; k < n_wanted && !out.is_started; ++k) score(k) = trees.base_scores[group * width + k];
        walk_trees(trees, group, n_groups, step, [&](int tree, int leaf) {
            if (out.leaves) out.leaves[tree * out.n_rows + row] = leaf - trees.roots[tree];
            first += trees.values[i64(leaf) * width];
#pragma unroll 1
            for (int k = 1; k < n_wanted; ++k) score(k) += trees.values[i64(leaf) * width + k];
        });
        if (out.scores) score(0) = first;
    }
}

extern __shared__ Key staged_keys[];

// A thread owns a row. If `is_staged`, it first copies the row's keys to its own column of shared memory,
// [feature][thread], where no two lanes share a bank and no barrier is needed.
extern "C" __global__ void predict_chunk(Source source, PackedTrees trees, Outputs out, bool is_staged) {
    for (i64 row = grid_thread(); row < source.chunk.n_rows; row += grid_threads()) {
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
}
