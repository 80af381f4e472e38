// The levels that the host has not launched, in one kernel.
//
// A tree with a limit on its leaves can be as deep as that limit, but seldom is. So the host launches the levels that
// it expects, and this kernel grows whatever is left. It takes the same steps on the same arrays, but adds histograms
// straight to global memory, which suits the few rows that get this deep.
//
// Each step is cut into as many shares as there are blocks. A block draws a ticket for the next share, and waits until
// the step before is complete. Whatever it waits for has been drawn by a block that is running, so the blocks need not
// all fit the device at once.
#include "categories.cuh"
#include "histogram.cuh"
#include "nodes.cuh"
#include "partition.cuh"
#include "split.cuh"
#include "trimming.cuh"

enum Step { BUILD, SCAN, SCAN_CATEGORIES, APPEND, FILL_SETS, TRIM, PARTITION, PLAN, N_STEPS };
enum Counter { DRAWN, COMPLETED };  // of tickets

__device__ inline int draw_ticket(int* counters) {
    __shared__ int ticket;
    if (threadIdx.x == 0) {
        ticket = atomicAdd(counters + DRAWN, 1);
        while (atomicAdd(counters + COMPLETED, 0) < ticket - ticket % int(gridDim.x)) {
        }
        __threadfence();
    }
    __syncthreads();
    return ticket;
}

// Returns how many tickets are now complete, in thread 0.
__device__ inline int complete_ticket(int* counters) {
    __syncthreads();  // the block has written everything
    if (threadIdx.x > 0) return 0;
    __threadfence();
    return atomicAdd(counters + COMPLETED, 1) + 1;
}

// `level` is the first that is left, and has been planned. Its `n_slots` bounds every later one's too. `counters` are
// zero before and after.
extern "C" __global__ void __launch_bounds__(FEATURES_PER_GROUP* WARP, 1)
    finish_trees(Page page, Rows rows, TreeBuffer buffer, Search search, Level level, GrowParams params, int n_trees,
                 Categorical categorical, int job_overhead, int* counters) {
    const int first_depth = level.depth, n_shares = gridDim.x, n_warps = n_shares * FEATURES_PER_GROUP;
    const int n_groups = search.n_groups - categorical.n_features;
    for (;;) {
        const int ticket = draw_ticket(counters), share = ticket % n_shares, step = ticket / n_shares % N_STEPS;
        const int warp = share * FEATURES_PER_GROUP + threadIdx.x / WARP;
        level.depth = first_depth + ticket / n_shares / N_STEPS;
        level.keeps = level.depth + 1 < params.max_depth;

        // Each block draws just one ticket of the step that finds nothing left.
        if (level.depth == params.max_depth || count_slots(buffer, level) == 0) {
            if (share == 0) drop_cut_nodes(level.first_tree, n_trees, buffer);
            if (complete_ticket(counters) == ticket - share + n_shares) {
                atomicExch(counters + DRAWN, 0);
                atomicExch(counters + COMPLETED, 0);
            }
            return;
        }

        if (step == BUILD) {
            for (int tile = 0; tile < count_tiles(search); ++tile) {
                build_share(tile, (share + tile) % n_shares, n_shares, page, rows, buffer, search, level, params,
                            {0, job_overhead, 1, 0});
            }
        } else if (step == SCAN) {
            for (int task = share; task < count_jobs(buffer, level) * n_groups; task += n_shares) {
                const Job job = job_at(task / n_groups, buffer, level, params);
                if (job.is_needed) scan_group(task % n_groups, task / n_groups, job, buffer, search, level, params);
                __syncthreads();  // the next group reuses shared memory
            }
        } else if (step == SCAN_CATEGORIES) {
            scan_categories(warp, n_warps, categorical, buffer, search, level, params);
        } else if (step == APPEND && share == 0) {
            append_children(search.n_groups, buffer, search, level, params);
        } else if (step == FILL_SETS) {
            fill_sets(warp, n_warps, categorical, buffer, search, level);
        } else if (step == TRIM) {
            for (int slot = share; slot < n_trees; slot += n_shares) {
                trim_tree(level.first_tree + slot, false, buffer, params);
            }
        } else if (step == PARTITION && level.keeps) {
            move_stretches(warp, n_warps, page, rows, buffer, level, params);
        } else if (step == PLAN && level.keeps && share == 0) {
            plan_jobs(page, rows, buffer, level_below(level), params, job_overhead);
        }
        complete_ticket(counters);
    }
}
