// Building the histograms of a level. histogram.cuh shows how they are summed.
#include "histogram.cuh"

// One block, for a level that the kernel before it could not plan.
extern "C" __global__ void plan_level(Page page, Rows rows, TreeBuffer buffer, Level level, GrowParams params,
                                      HistogramShape shape) {
    plan_jobs(page, rows, buffer, level, params, shape.job_overhead);
}

// A block owns one tile and an equal share of the level's work. Its size is a multiple of 128.
extern "C" __global__ void __launch_bounds__(MAX_THREADS)
    build_histograms(Page page, Rows rows, TreeBuffer buffer, Search search, Level level, GrowParams params,
                     HistogramShape shape) {
    const int n_tiles = count_tiles(search);
    build_share(blockIdx.x % n_tiles, blockIdx.x / n_tiles, gridDim.x / n_tiles, page, rows, buffer, search, level,
                params, shape);
}
