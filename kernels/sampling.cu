// Which rows a tree sees.
#include "nodes.cuh"
#include "scales.cuh"

constexpr int ROWS_PER_LANE = 8;

// A warp owns a stretch of rows of one tree. It claims room for those it keeps with a single atomic.
__device__ inline void list_sampled(u64 tree_key, const Page& page, const Rows& rows, const Level& level,
                                    const GrowParams& params) {
    const int slot = blockIdx.y;
    u32* list = rows.lists + i64(slot) * page.n_rows;
    if (!has_list(0, params)) {
        if (grid_thread() == 0) rows.n_sampled[slot] = page.n_rows;
        return;
    }

    const u64 key = mix(tree_key, ROW_STREAM);
    const Stats* stats = (const Stats*)rows.stats + i64(level.first_tree + slot) * page.n_rows;
    const i64 first_stretch = (grid_thread() - lane()) * ROWS_PER_LANE;
    for (i64 stretch = first_stretch; stretch < page.n_rows; stretch += grid_threads() * ROWS_PER_LANE) {
        u32 kept[ROWS_PER_LANE];
        int n_kept = 0;
#pragma unroll
        for (int i = 0; i < ROWS_PER_LANE; ++i) {
            const i64 row = stretch + i * WARP + lane();
            const bool keeps = row < page.n_rows && is_sampled(key, page.first_row + row, stats[row], params);
            kept[i] = __ballot_sync(ALL_LANES, keeps);
            n_kept += __popc(kept[i]);
        }
        int place = lane() == 0 ? atomicAdd(rows.n_sampled + slot, n_kept) : 0;
        place = __shfl_sync(ALL_LANES, place, 0);
#pragma unroll
        for (int i = 0; i < ROWS_PER_LANE; ++i) {
            if (kept[i] >> lane() & 1) list[place + __popc(kept[i] & lanes_below())] = stretch + i * WARP + lane();
            place += __popc(kept[i]);
        }
    }
}

// A block owns some rows of one tree.
extern "C" __global__ void sample_rows(Page page, Rows rows, TreeBuffer buffer, Level level, GrowParams params) {
    list_sampled(buffer.trees[level.first_tree + blockIdx.y].key, page, rows, level, params);
}

// Everything before the first histograms, for a page that has all the rows. A block owns some rows of one tree: it
// counts their magnitudes and samples them. The last block chooses the scales, appends the roots and plans them.
extern "C" __global__ void __launch_bounds__(1024, 1)
    start_trees(Page page, Rows rows, TreeBuffer buffer, Level roots, GrowParams params, int job_overhead,
                int* arrivals) {
    const int tree = roots.first_tree + blockIdx.y, round = buffer.cursor->n_rounds - (roots.first_tree > 0);
    count_exponents(tree, page.n_rows, rows, buffer);
    list_sampled(key_of_tree(round, tree, buffer, params), page, rows, roots, params);
    if (!is_last_to_arrive(arrivals, gridDim.x * gridDim.y)) return;

    for (int i = threadIdx.x / WARP; i < roots.n_slots * N_STATS; i += blockDim.x / WARP) {
        choose_scale(roots.first_tree + i / N_STATS, i % N_STATS, buffer, params);
    }
    append_roots(round, buffer, roots, params);
    if (threadIdx.x == 0) buffer.cursor->n_rounds = round + 1;
    __syncthreads();  // the cursor is at the roots
    plan_jobs(page, rows, buffer, roots, params, job_overhead);
}

// A thread makes one draw for one key. `ends` is the running total of the rows' chances, or null if all are equal.
extern "C" __global__ void count_draws(const u64* keys, i64 n_draws, const i64* ends, int* counts, i64 n_rows) {
    const u64 key = mix(keys[blockIdx.y], ROW_STREAM);
    for (i64 draw = grid_thread(); draw < n_draws; draw += grid_threads()) {
        const double fraction = double(i64(mix(key, draw) >> 11)) * 0x1p-53;
        const i64 total = ends ? ends[n_rows - 1] : n_rows;
        const i64 point = min(i64(fraction * double(total)), total - 1);
        i64 row = ends ? 0 : point;
        for (i64 length = ends ? n_rows : 0; length > 1; length -= length / 2) {
            if (ends[row + length / 2 - 1] <= point) row += length / 2;
        }
        atomicAdd(counts + blockIdx.y * n_rows + row, 1);
    }
}
