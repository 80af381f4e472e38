// The best split of each node within each group of features.
#include "jobs.cuh"
#include "scan.cuh"

constexpr int FEATURES_PER_GROUP = 8;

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
    const Feature about = search.features[feature];
    const auto if_wanted = [&](int slot) {
        const bool is_wanted = may_split_on(feature, place, slot, nodes[slot], tree, search, rules);
        return is_wanted && about.category_cell < 0 ? nodes + slot : nullptr;
    };
    own.node = if_wanted(job.slot);
    own.total = sums_of(nodes[job.slot]);
    own.missing = built[n_bins];
    const Sums* parent = nullptr;
    if (level.subtracts) {
        parent = kept_at(search, level.depth - 1, nodes[job.slot].parent_slot) + first_cell;
        sibling.node = if_wanted(job.sibling_slot);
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
        if (about.category_cell >= 0) {  // left for categories.cu
#pragma unroll 1
            for (int side = 0; side <= int(level.subtracts); ++side) {
                const Sums sums = side ? parent_below - below : below;
                i64* cells = category_cells(search, level, job.slot ^ side, feature) + bin;
                for (int k = 0; k < N_STATS; ++k) cells[i64(k) * search.n_category_cells] = sums.of[k];
            }
            continue;
        }
        consider(own, below, bin, n_bins - 1, about.direction, criterion, rules);
        consider(sibling, parent_below - below, bin, n_bins - 1, about.direction, criterion, rules);
    }
    __syncwarp();  // every lane has read the missing cell
    if (lane() == 0) keep(n_bins, own.missing, sibling.missing);
    if (lane() == best_choice_of_warp(own) / 2 % WARP) write_candidate(own, feature, about.zero_bin, out[0]);
    if (lane() == best_choice_of_warp(sibling) / 2 % WARP) write_candidate(sibling, feature, about.zero_bin, out[1]);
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
