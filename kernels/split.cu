// Scanning a level's histograms, and splitting its nodes.
#include "nodes.cuh"
#include "split.cuh"

constexpr int FEW_GROUPS = 8;  // that one thread compares sooner than blocks can meet

// The warp moves the best of a node's candidates to the front. Of equals, that is the first.
__device__ inline void move_best_to_front(Candidate* candidates, int n_groups) {
    int winner = min(lane(), n_groups - 1);
    for (int group = lane() + WARP; group < n_groups; group += WARP) {
        if (beats(candidates[group], candidates[winner])) winner = group;
    }
    winner = warp_reduce(winner, [&](int a, int b) {
        return beats(candidates[max(a, b)], candidates[min(a, b)]) ? max(a, b) : min(a, b);
    });
    __syncwarp();  // every lane has read the front
    if (lane() == 0) candidates[0] = candidates[winner];
}

// A block owns a job and a group of features. Unless `arrivals` is null, the last block of a job finds the best of
// many groups, and the last of all appends the children. It has a counter for the level, then one for each job.
extern "C" __global__ void __launch_bounds__(FEATURES_PER_GROUP* WARP, 4)
    find_splits(TreeBuffer buffer, Search search, Level level, GrowParams params, int* arrivals) {
    const int index = blockIdx.y;
    if (index < count_jobs(buffer, level)) {
        const Job job = job_at(index, buffer, level, params);
        if (job.is_needed) scan_group(blockIdx.x, index, job, buffer, search, level, params);
    }
    // An empty level still has to say that the next is empty.
    const int n_jobs = max(count_jobs(buffer, level), 1);
    if (!arrivals || index >= n_jobs) return;

    const int n_left = search.n_groups <= FEW_GROUPS ? search.n_groups : 1;
    if (n_left < search.n_groups) {
        if (!is_last_to_arrive(arrivals + 1 + index, search.n_groups)) return;
        if (const int side = threadIdx.x / WARP; side <= int(level.subtracts)) {
            const int place = level.subtracts ? 2 * index + side : index;
            move_best_to_front(search.candidates + i64(place) * search.n_groups, search.n_groups);
        }
    }
    if (is_last_to_arrive(arrivals, n_jobs * n_left)) append_children(n_left, buffer, search, level, params);
}
