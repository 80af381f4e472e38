// Sending a level's rows to the level below.
#include "partition.cuh"

// A warp owns a stretch of the row list. Where the level below will be built in one go from these rows alone, the
// last block plans it.
extern "C" __global__ void partition(Page page, Rows rows, TreeBuffer buffer, Level level, GrowParams params,
                                     int job_overhead, int* arrivals) {
    if (count_slots(buffer, level) == 0) return;
    move_stretches(grid_thread() / WARP, grid_threads() / WARP, page, rows, buffer, level, params);
    if (level.keeps && level.has_all_rows && is_last_to_arrive(arrivals, gridDim.x)) {
        plan_jobs(page, rows, buffer, level_below(level), params, job_overhead);
    }
}
