// Totalling the large leaves of shallow trees, which would keep a few blocks of subtrees.cu busy and the rest
// of the device idle. The sums are the same integers. It serves trees of one target.
//
// A row of the grid owns a subtree, and as many of its blocks as there is work for share the subtree's rows.
#include "fixed_point.cuh"
#include "threads.cuh"
#include "totals.cuh"

constexpr int ROWS_PER_THREAD = 4;  // at least

// Of one subtree; zero between trees.
struct LeafSums {
    u64 heaviest;  // these three as `ordered_bits`
    u64 highest;
    u64 lowest_negated;
    i64 weight;
    i64 total;
    i64 squares;
};

struct Leaves {
    const Subtree* subtrees;
    const int* n_subtrees;
    LeafSums* sums;
    int* arrivals;
    i64* class_weights;  // n_values for each subtree
};

extern __shared__ int class_halves[];  // the low and the high half of each class's weight

// How many blocks share this block's subtree. 0 if it is left to subtrees.cu.
__device__ inline int count_sharers(const Leaves& leaves, const ExactParams& params) {
    if (int(blockIdx.y) >= *leaves.n_subtrees) return 0;
    const Subtree& subtree = leaves.subtrees[blockIdx.y];
    const int n_rows = subtree.end - subtree.begin;
    if (!is_large_leaf(subtree, params)) return 0;
    return min(int(gridDim.x), (n_rows - 1) / int(ROWS_PER_THREAD * blockDim.x) + 1);
}

extern "C" __global__ void bound_leaves(Sample sample, ExactParams params, Leaves leaves, NodeStore store) {
    const int n_sharers = count_sharers(leaves, params);
    if (int(blockIdx.x) >= n_sharers) return;
    const Subtree& subtree = leaves.subtrees[blockIdx.y];
    const u32* rows = rows_of(subtree, store);
    const double* weights = sample.weights + i64(subtree.tree) * sample.n_rows;
    u64 heaviest = 0, highest = 0, lowest_negated = 0;
#pragma unroll 4
    for (i64 i = grid_thread(); i < subtree.end - subtree.begin; i += n_sharers * blockDim.x) {
        const u64 label = ordered_bits(sample.labels[rows[i]]);
        heaviest = max(heaviest, ordered_bits(weights[rows[i]]));
        highest = max(highest, label);
        lowest_negated = max(lowest_negated, ~label);
    }
    heaviest = block_max(heaviest);
    highest = block_max(highest);
    lowest_negated = block_max(lowest_negated);
    if (threadIdx.x > 0) return;
    LeafSums& sums = leaves.sums[blockIdx.y];
    atomicMax(&sums.heaviest, heaviest);
    atomicMax(&sums.highest, highest);
    atomicMax(&sums.lowest_negated, lowest_negated);
}

// Shared memory adds only 32 bits natively, so the carry is added to the high half.
__device__ inline void add_to_class(int k, u64 weight) {
    const u32 before = atomicAdd(class_halves + 2 * k, int(u32(weight)));
    if (const u32 high = u32((weight + before) >> 32)) atomicAdd(class_halves + 2 * k + 1, int(high));
}

// The last block to finish fills in the node.
extern "C" __global__ void total_leaves(Sample sample, ExactParams params, Leaves leaves, NodeStore store) {
    const int n_sharers = count_sharers(leaves, params);
    if (int(blockIdx.x) >= n_sharers) return;
    const Subtree subtree = leaves.subtrees[blockIdx.y];
    LeafSums& sums = leaves.sums[blockIdx.y];
    const int n_classes = params.impurity == VARIANCE ? 0 : params.n_values;
    i64* class_weights = leaves.class_weights + i64(blockIdx.y) * params.n_values;
    for (int i = threadIdx.x; i < 2 * n_classes; i += blockDim.x) class_halves[i] = 0;
    __syncthreads();

    const int shift = weight_shift(subtree.end - subtree.begin, ordered_value(sums.heaviest));
    const double low = ordered_value(~sums.lowest_negated);
    const int exponent = exponent_above(fmax(ordered_value(sums.highest) - low, 0.0));
    const u32* rows = rows_of(subtree, store);
    const double* weights = sample.weights + i64(subtree.tree) * sample.n_rows;
    i64 all_weight = 0;
    Moments moments = {};
    for (i64 i = grid_thread(); i < subtree.end - subtree.begin; i += n_sharers * blockDim.x) {
        const double weight = fixed_weight(weights[rows[i]], shift), label = sample.labels[rows[i]];
        all_weight += i64(weight);
        if (n_classes) {
            add_to_class(int(label), i64(weight));
        } else {
            moments.add(weight, (label - low) * power_of_two(-exponent));
        }
    }
    all_weight = block_sum(all_weight);  // after which the classes' sums are complete
    moments = {block_sum(moments.total), block_sum(moments.squares)};
    for (int k = threadIdx.x; k < n_classes; k += blockDim.x) {
        const u64 weight = u64(u32(class_halves[2 * k + 1])) << 32 | u32(class_halves[2 * k]);
        if (weight) add_atomically(class_weights + k, weight);
    }
    if (threadIdx.x == 0) {
        add_atomically(&sums.weight, all_weight);
        add_atomically(&sums.total, moments.total);
        add_atomically(&sums.squares, moments.squares);
    }
    if (!is_last_to_arrive(leaves.arrivals + blockIdx.y, n_sharers) || threadIdx.x > 0) return;

    const double weight = double(__ldcg(&sums.weight)), spread = power_of_two(exponent);
    claim_slot(subtree.entry, store);
    double* values = values_of(subtree.entry, store, params);
    double impurity = 0.0;
    for (int k = 0; k < n_classes; ++k) {
        values[k] = double(__ldcg(class_weights + k)) / weight;
        impurity += impurity_of_share(values[k], params);
        class_weights[k] = 0;
    }
    if (n_classes == 0) {
        moments = {__ldcg(&sums.total), __ldcg(&sums.squares)};
        values[0] = low + spread * moments.mean(weight);
        impurity = moments.variance(weight, spread);
    }
    write_leaf(subtree, weight * power_of_two(-shift), impurity, store);
    sums = {};
}
