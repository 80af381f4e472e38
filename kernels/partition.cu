// Sending a level's rows to the level below.
#include "partition.cuh"

// A warp owns a stretch of the row list. Where the level below will be built in one go from these rows alone, the
// last block plans it.
extern "C" __global__ void partition(Page page, Rows rows, Forest forest, Level level, Rules rules, int job_overhead,
                                     int* arrivals) {
    if (count_slots(forest, level) == 0) return;
    move_stretches(grid_thread() / WARP, grid_threads() / WARP, page, rows, forest, level, rules);
    if (level.keeps && level.has_all_rows && is_last_to_arrive(arrivals, gridDim.x)) {
        plan_jobs(page, rows, forest, level_below(level), rules, job_overhead);
    }
}
