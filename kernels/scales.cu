// The fixed-point scale of each statistic. docs/design.md gives the rule.
#include "arithmetic.cuh"
#include "threads.cuh"

constexpr int EXPONENT_BIAS = 126;  // a float with exponent field e is below 2^(e - 126)

// A block counts the exponents of some rows of one tree in shared memory, then adds them to the tree's.
extern "C" __global__ void count_magnitudes(Rows rows, Forest forest, i64 n_rows) {
    __shared__ int counts[N_STATS * N_EXPONENTS];
    for (int tree = blockIdx.y; tree < forest.n_outputs; tree += gridDim.y) {
        for (int i = threadIdx.x; i < N_STATS * N_EXPONENTS; i += blockDim.x) counts[i] = 0;
        __syncthreads();
        for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
            const Stats stats = ((const Stats*)rows.stats)[tree * n_rows + row];
            for (int k = 0; k < N_STATS; ++k) {
                atomicAdd(&counts[k * N_EXPONENTS + (__float_as_int(stats.of[k]) >> 23 & 255)], 1);
            }
        }
        __syncthreads();
        for (int i = threadIdx.x; i < N_STATS * N_EXPONENTS; i += blockDim.x) {
            if (counts[i]) add_atomically(forest.magnitudes + i64(tree) * N_STATS * N_EXPONENTS + i, counts[i]);
        }
    }
}

// A block of N_EXPONENTS threads owns one statistic of one tree, and a thread one exponent.
extern "C" __global__ void choose_scales(Forest forest, Rules rules) {
    __shared__ int heaviest;
    const int exponent = threadIdx.x;
    i64* counted = forest.magnitudes + i64(blockIdx.x) * N_EXPONENTS + exponent;
    const i64 count = exponent > 0 ? *counted : 0;  // exponent 0 holds the zeros
    *counted = 0;
    if (exponent == 0) heaviest = 0;

    const BlockSum seen = block_running_sum(count);
    if (count) atomicMax(&heaviest, exponent + bit_length(count));
    const int low = __syncthreads_count(exponent > 0 && 16 * seen.before < seen.total);
    const int high = __syncthreads_count(exponent > 0 && 16 * seen.before < 15 * seen.total);
    if (exponent > 0) return;

    const int for_small_rows = min(6 - low, rules.finest_shift - EXPONENT_BIAS);
    const int wanted = max(max(32 - bit_length(seen.total), 16) - high, for_small_rows);
    const int overflow_limit = 62 - 8 - heaviest;  // 8 bits for adding up the totals of 256 exponents
    const int shift = min(max(min(wanted, overflow_limit) + EXPONENT_BIAS, -126), 126);
    Tree& tree = forest.trees[blockIdx.x / N_STATS];
    tree.scale[blockIdx.x % N_STATS] = float(power_of_two(shift));
    tree.unit[blockIdx.x % N_STATS] = power_of_two(-shift);
    if (blockIdx.x == 0) ++forest.cursor->n_rounds;
}
