// Walking rows down trees. A leaf leads to itself, so a walk takes a fixed number of steps and never branches.
#include "table.cuh"
#include "threads.cuh"

constexpr int WALKS_IN_FLIGHT = 4;  // per thread: each step waits for two loads, which other walks can hide

struct alignas(sizeof(Key) == 4 ? 16 : 8) KeyRoute {
    int feature;
    int left;
    Key first_right;
    Span span;
};

struct PackedTrees {
    const KeyRoute* routes;
    const double* values;
    const int* roots;
    const int* depths;
    const int* features;
    const double* base_scores;
    int n_rounds;
    int n_outputs;
    int n_used_features;
    int value_width;
};

// Either may be null.
struct Outputs {
    double* scores;
    int* leaves;
    i64 n_rows;
};

// Walks the row whose keys `key_of` gives down tree `group` of each round, and shows `visit` each leaf in turn.
template <typename KeyOf, typename Visit>
__device__ inline void walk_trees(const PackedTrees& trees, int group, int n_groups, KeyOf key_of, Visit visit) {
    for (int round = 0; round < trees.n_rounds; round += WALKS_IN_FLIGHT) {
        int nodes[WALKS_IN_FLIGHT], depth = 0;
#pragma unroll
        for (int i = 0; i < WALKS_IN_FLIGHT; ++i) {
            const int tree = min(round + i, trees.n_rounds - 1) * n_groups + group;
            nodes[i] = trees.roots[tree];
            depth = max(depth, trees.depths[tree]);
        }
        for (int step = 0; step < depth; ++step) {
#pragma unroll
            for (int i = 0; i < WALKS_IN_FLIGHT; ++i) {
                const KeyRoute route = trees.routes[nodes[i]];
                nodes[i] = route.left + (Span(key_of(route.feature)) - Span(route.first_right) < route.span);
            }
        }
#pragma unroll
        for (int i = 0; i < WALKS_IN_FLIGHT; ++i) {
            if (round + i < trees.n_rounds) visit((round + i) * n_groups + group, nodes[i]);
        }
    }
}

// The first value of a leaf adds up in a register, and any others in the row's scores.
template <typename KeyOf>
__device__ inline void predict_row(const PackedTrees& trees, const Outputs& out, i64 row, KeyOf key_of) {
    const int width = trees.value_width, n_groups = trees.n_outputs / width, n_wanted = out.scores ? width : 0;
    for (int group = 0; group < n_groups; ++group) {
        const auto score = [&](int k) -> double& { return out.scores[(group * width + k) * out.n_rows + row]; };
        double first = trees.base_scores[group * width];
        for (int k = 1; k < n_wanted; ++k) score(k) = trees.base_scores[group * width + k];
        walk_trees(trees, group, n_groups, key_of, [&](int tree, int leaf) {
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
extern "C" __global__ void predict_chunk(Chunk chunk, PackedTrees trees, Outputs out, bool is_staged) {
    for (i64 row = grid_thread(); row < chunk.n_rows; row += grid_threads()) {
        const auto from_table = [&](int used) { return read_key(chunk, row, trees.features[used]); };
        const auto from_shared = [&](int used) { return staged_keys[used * blockDim.x + threadIdx.x]; };
        if (is_staged) {
            for (int used = 0; used < trees.n_used_features; ++used) {
                staged_keys[used * blockDim.x + threadIdx.x] = from_table(used);
            }
            predict_row(trees, out, chunk.first_row + row, from_shared);
        } else {
            predict_row(trees, out, chunk.first_row + row, from_table);
        }
    }
}
