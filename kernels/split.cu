// The best split of each node within each group of features.
#include "jobs.cuh"
#include "random.cuh"
#include "threads.cuh"

constexpr int FEATURES_PER_GROUP = 8;

// One node's search along one feature, as far as this lane has taken it.
struct Scan {
    bool is_wanted;
    Sums total, missing;
    double best_score;
    int best_choice;  // 2 * bin + missing_left: of equal scores, the lowest choice wins
    Sums best_left;
};

__device__ inline bool has_missing(const Scan& scan) {
    return (scan.missing.of[GRADIENT] | scan.missing.of[HESSIAN]) != 0;
}

__device__ inline Sums sums_of(const Node& node) {
    Sums sums;
    for (int k = 0; k < N_STATS; ++k) sums.of[k] = node.sums[k];
    return sums;
}

// Tries the threshold after `bin`, up to which the present values add up to `below`.
__device__ inline void consider(Scan& scan, Sums below, int bin, int last_bin, const Criterion& criterion,
                                const Rules& rules) {
    if (!scan.is_wanted || below.of[HESSIAN] == 0) return;
    // Missing against present is one split: at the last bin, with the missing on the right.
    if (bin < last_bin && below.of[HESSIAN] >= scan.total.of[HESSIAN] - scan.missing.of[HESSIAN]) return;
#pragma unroll 1
    for (int missing_left = 0; missing_left <= (has_missing(scan) && bin < last_bin); ++missing_left) {
        const Sums left = missing_left ? below + scan.missing : below;
        const double score = split_score(left, scan.total, criterion, rules);
        if (score > scan.best_score) {
            scan.best_score = score;
            scan.best_choice = 2 * bin + missing_left;
            scan.best_left = left;
        }
    }
}

// The lane that holds the warp's best split writes it.
__device__ inline void report(const Scan& scan, int feature, int zero_bin, Candidate& out) {
    double score = scan.best_score;
    int choice = scan.best_choice;
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        const double other_score = __shfl_xor_sync(ALL_LANES, score, distance);
        const int other_choice = __shfl_xor_sync(ALL_LANES, choice, distance);
        if (other_score > score || (other_score == score && other_choice < choice)) {
            score = other_score;
            choice = other_choice;
        }
    }
    if (lane() != choice / 2 % WARP) return;
    for (int k = 0; k < N_STATS; ++k) out.left_sums[k] = scan.best_left.of[k];
    out.score = score;
    out.feature = feature;
    out.bin = choice / 2;
    out.missing_left = has_missing(scan) ? choice % 2 : zero_bin <= choice / 2;
}

__device__ inline Sums* kept_at(const Search& search, int depth, int slot) {
    return (Sums*)search.kept + (i64(depth % 2) * search.n_jobs + slot) * search.n_cells;
}

// Histograms are kept as running sums over the value bins, so the sibling's come by one subtraction and
// need no scan. The last cell, for missing values, is kept as it is.
__device__ inline void scan_feature(int feature, const Job& job, const Forest& forest, const Search& search,
                                    const Level& level, const Rules& rules, Candidate* out) {
    const int first_cell = search.offsets[feature], n_bins = search.offsets[feature + 1] - first_cell - 1;
    Sums* built = (Sums*)search.built + i64(blockIdx.y) * search.n_cells + first_cell;
    const Tree& tree = forest.trees[job.tree];
    const int place = place_in_tree(feature, search.n_features, tree.key, rules);
    if (place < 0) {
        for (int bin = lane(); bin <= n_bins; bin += WARP) built[bin] = {};
        return;
    }

    const Node* nodes = forest.nodes + first_node(forest, level.depth);
    const Criterion criterion = criterion_of(tree, rules);
    Scan own = {}, sibling = {};
    own.is_wanted = node_may_use(place, level.depth, tree.key, nodes[job.slot].key, rules);
    own.total = sums_of(nodes[job.slot]);
    own.missing = built[n_bins];
    const Sums* parent = nullptr;
    if (level.subtracts) {
        parent = kept_at(search, level.depth - 1, nodes[job.slot].parent_slot) + first_cell;
        sibling.is_wanted = node_may_use(place, level.depth, tree.key, nodes[job.sibling_slot].key, rules);
        sibling.total = sums_of(nodes[job.sibling_slot]);
        sibling.missing = parent[n_bins] - own.missing;
    }
    const auto keep = [&](int bin, Sums of_own, Sums of_sibling) {
        if (level.keeps) kept_at(search, level.depth, job.slot)[first_cell + bin] = of_own;
        if (level.keeps && parent) kept_at(search, level.depth, job.sibling_slot)[first_cell + bin] = of_sibling;
        built[bin] = {};
    };

    Sums carried = {}, next = lane() < n_bins ? built[lane()] : Sums{};
    for (int bin = lane(); bin - lane() < n_bins; bin += WARP) {
        Sums below = next;
        next = bin + WARP < n_bins ? built[bin + WARP] : Sums{};
        const Sums parent_below = parent && bin < n_bins ? parent[bin] : Sums{};
#pragma unroll
        for (int k = 0; k < N_STATS; ++k) {
            below.of[k] = carried.of[k] + warp_running_sum(below.of[k]);
            carried.of[k] = __shfl_sync(ALL_LANES, below.of[k], WARP - 1);
        }
        if (bin >= n_bins) continue;
        keep(bin, below, parent_below - below);
        consider(own, below, bin, n_bins - 1, criterion, rules);
        consider(sibling, parent_below - below, bin, n_bins - 1, criterion, rules);
    }
    __syncwarp();  // every lane has read the missing cell
    if (lane() == 0) keep(n_bins, own.missing, sibling.missing);
    report(own, feature, search.zero_bins[feature], out[0]);
    report(sibling, feature, search.zero_bins[feature], out[1]);
}

// A block owns a job and a group of features, a warp one feature, and a lane every 32nd bin.
extern "C" __global__ void __launch_bounds__(FEATURES_PER_GROUP* WARP, 2)
    find_splits(Forest forest, Search search, Level level, Rules rules) {
    __shared__ Candidate found[FEATURES_PER_GROUP][2];
    if (int(blockIdx.y) >= count_jobs(forest, level)) return;
    const Job job = job_at(blockIdx.y, forest, level, rules);
    if (!job.is_needed) return;

    const int warp = threadIdx.x / WARP, feature = blockIdx.x * FEATURES_PER_GROUP + warp;
    if (lane() < 2) found[warp][lane()] = {};
    __syncwarp();
    if (feature < search.n_features) scan_feature(feature, job, forest, search, level, rules, found[warp]);
    __syncwarp();
    if (lane() <= int(level.subtracts)) {
        const Node& node = forest.nodes[first_node(forest, level.depth) + (job.slot ^ lane())];
        found[warp][lane()].priority = priority_of(feature, node.key, rules);
    }
    __syncthreads();

    const int side = threadIdx.x;
    if (side > int(level.subtracts)) return;
    int winner = 0;
    for (int other = 1; other < FEATURES_PER_GROUP; ++other) {
        if (beats(found[other][side], found[winner][side])) winner = other;
    }
    const int slot = side ? job.sibling_slot : job.slot;
    search.candidates[i64(slot - level.first_slot) * search.n_groups + blockIdx.x] = found[winner][side];
}
