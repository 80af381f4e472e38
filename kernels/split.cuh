// The best split of each node within each group of features.
//
// Each threshold gets bounds in float32 (screen.cuh). The highest lower bound so far is the bar, and a lane sets aside
// a split whose upper bound reaches it. Nearly all of those fall below the bar as it rises. The rest are scored in
// float64 together: at the end, against the bar of the whole group, or sooner if a lane would have to hold two.
#pragma once
#include "jobs.cuh"
#include "scan.cuh"
#include "screen.cuh"

constexpr int FEATURES_PER_GROUP = 8;

// One feature of one node. Its warp shares it, which leaves the registers to the loop over bins.
struct SharedScan {
    Scan scan;  // the best that has been scored in full
    Screen screen;
    Criterion criterion;
    Sums carried;         // the sums of the bins that the warp has passed; only on side 0
    Sums* source;         // what was built, or for the sibling the parent's running sums
    Sums* kept;           // null if no children will subtract from it
    i64* category_cells;  // null unless the bins are categories
    int slot, direction, last_bin;
    float bar;
    union {
        Sums held_left[WARP];  // of each lane's split that waits to be scored, like the next two
        Node root;             // the warp's copy, in place of a sibling
    };
    int held_choice[WARP];
    float held_high[WARP];
    Candidate found;
};

__device__ inline Sums* kept_at(const Search& search, int depth, int slot) {
    return (Sums*)search.kept + (i64(depth % 2) * search.n_jobs + slot) * search.n_cells;
}

__device__ inline int direction_at(int bin, const SharedScan& shared) {
    return bin < shared.last_bin ? shared.direction : 0;
}

// Scores the held splits that reach `bar`, and lets go of all.
__device__ inline void score_held(SharedScan& shared, float bar, const GrowParams& params) {
    const Sums& left = shared.held_left[lane()];
    Scan own = {};
    if (shared.held_high[lane()] >= bar) {
        const int direction = direction_at(shared.held_choice[lane()] / 2, shared);
        own.best_score = split_score(left, shared.scan.total, *shared.scan.node, direction, shared.criterion, params);
        own.best_choice = shared.held_choice[lane()];
    }
    shared.held_high[lane()] = RULED_OUT;
    const bool is_best = lane() == best_choice_of_warp(own) / 2 % WARP;
    if (is_best) take_if_better(shared.scan, own.best_score, own.best_choice, left);
}

// Each lane screens the splits at the threshold after its `bin`.
__device__ inline void screen_bins(SharedScan& shared, Sums left, int bin, const GrowParams& params) {
    const Scan& scan = shared.scan;
    if (!scan.node) return;
    const int n_choices = count_choices(scan, left, bin, shared.last_bin);
#pragma unroll 1
    for (int missing_left = 0; missing_left <= int(!is_empty(scan.missing)); ++missing_left) {
        Bounds bounds = {NO_BAR, RULED_OUT};
        if (missing_left) left = left + scan.missing;
        if (missing_left < n_choices) bounds = bound_split(left, scan.total, direction_at(bin, shared), shared.screen);
        float bar = shared.bar;
        if (!__any_sync(ALL_LANES, bounds.high >= bar)) continue;
        bar = fmaxf(bar, warp_reduce(bounds.low, Larger()));

        bool survives = bounds.high >= bar;
        const bool holds_one = shared.held_high[lane()] >= bar;
        // After empty bins comes the same split again, which would lose the tie.
        if (survives && holds_one && bin < shared.last_bin) survives = !is_empty(left - shared.held_left[lane()]);
        if (__any_sync(ALL_LANES, survives && holds_one)) score_held(shared, bar, params);
        if (survives) {
            shared.held_left[lane()] = left;
            shared.held_choice[lane()] = 2 * bin + missing_left;
            shared.held_high[lane()] = bounds.high;
        }
        if (lane() == 0) shared.bar = bar;
        __syncwarp();
    }
}

// A root's sums are those of any one feature's histogram. Each warp fills in a copy, and one the root itself.
__device__ inline void total_root(const Sums* built, int n_cells, Node& copy, Node& root, bool writes_root,
                                  const Tree& tree, const GrowParams& params) {
    Sums sums = {};
    for (int cell = lane(); cell < n_cells; cell += WARP) sums = sums + built[cell];
    for (int k = 0; k < N_STATS; ++k) sums.of[k] = warp_reduce(sums.of[k], [](i64 a, i64 b) { return a + b; });
    if (lane() == 0) {
        copy = {};
        copy.key = root.key;
        copy.n_rows = root.n_rows;
    }
    if (lane() <= int(writes_root)) {
        Node& node = lane() ? root : copy;
        for (int k = 0; k < N_STATS; ++k) node.sums[k] = sums.of[k];
        set_value(node, -params.max_step, params.max_step, criterion_of(tree, params), params);
    }
}

// Histograms are kept as running sums over the value bins, so the sibling's come by one subtraction and
// need no scan. Side 0 is the job's node, and 1 its sibling.
__device__ inline void scan_bins(SharedScan* shared, const Search& search, const Level& level,
                                 const GrowParams& params) {
    for (int bin = lane(); bin - lane() <= shared->last_bin; bin += WARP) {
        const bool is_bin = bin <= shared->last_bin;
        Sums below = is_bin ? shared[0].source[bin] : Sums{};
        const Sums parent_below = is_bin && level.subtracts ? shared[1].source[bin] : Sums{};
        if (!is_empty(below)) shared[0].source[bin] = {};
        if (lane() == 0) below = below + shared->carried;
#pragma unroll
        for (int k = 0; k < N_STATS; ++k) below.of[k] = warp_running_sum(below.of[k]);
        __syncwarp();
        if (lane() == WARP - 1) shared->carried = below;
        __syncwarp();
#pragma unroll 1
        for (int side = 0; side <= int(level.subtracts); ++side) {
            if (side) below = parent_below - below;
            if (Sums* kept = shared[side].kept; is_bin && kept) kept[bin] = below;
            if (i64* cells = shared[side].category_cells; is_bin && cells) {  // left for categories.cuh
                for (int k = 0; k < N_STATS; ++k) cells[i64(k) * search.n_category_cells + bin] = below.of[k];
            }
            screen_bins(shared[side], below, bin, params);
        }
    }
}

// The last cell, for missing values, is kept as it is.
__device__ inline void scan_feature(int feature, int index, const Job& job, SharedScan* shared,
                                    const TreeBuffer& buffer, const Search& search, const Level& level,
                                    const GrowParams& params) {
    const int first_cell = search.offsets[feature], n_bins = search.offsets[feature + 1] - first_cell - 1;
    Sums* built = (Sums*)search.built + i64(index) * search.n_cells + first_cell;
    const Tree& tree = buffer.trees[job.tree];
    const int place = place_in_tree(feature, search.n_features, tree.key, params);
    if (place < 0) {
        for (int bin = lane(); bin <= n_bins; bin += WARP) built[bin] = {};
        return;
    }

    Node* nodes = buffer.nodes + first_node(buffer, level.depth);
    if (level.depth == 0) total_root(built, n_bins + 1, shared[1].root, nodes[job.slot], place == 0, tree, params);
    if (const int side = lane(); side <= int(level.subtracts)) {
        const int slot = job.slot ^ side;
        const Node& node = level.depth ? nodes[slot] : shared[1].root;
        const bool is_wanted = may_split_on(feature, place, slot, node, tree, search, params);
        const Feature about = search.features[feature];
        SharedScan& own = shared[side];
        own.scan.node = is_wanted && about.category_cell < 0 ? &node : nullptr;
        own.scan.total = sums_of(node);
        own.source = side ? kept_at(search, level.depth - 1, node.parent_slot) + first_cell : built;
        own.scan.missing = side ? own.source[n_bins] - built[n_bins] : built[n_bins];
        own.screen = screen_of(node, tree, params);
        own.criterion = criterion_of(tree, params);
        const bool keeps = level.keeps && can_split(node, own.criterion, params);
        own.kept = keeps ? kept_at(search, level.depth, slot) + first_cell : nullptr;
        own.category_cells = about.category_cell < 0 ? nullptr : category_cells(search, level, slot, feature);
        own.carried = {};
        own.direction = about.direction;
        own.last_bin = n_bins - 1;
        if (keeps) own.kept[n_bins] = own.scan.missing;
    }
    __syncwarp();
    if (lane() == 0) built[n_bins] = {};
    scan_bins(shared, search, level, params);
}

// The block fills in a group's candidates for the nodes of a job. A warp owns a feature, and a lane every 32nd bin.
__device__ inline void scan_group(int group, int index, const Job& job, const TreeBuffer& buffer, const Search& search,
                                  const Level& level, const GrowParams& params) {
    __shared__ SharedScan scans[FEATURES_PER_GROUP][2];
    const int warp = threadIdx.x / WARP, feature = group * FEATURES_PER_GROUP + warp;
    SharedScan* shared = scans[warp];
    for (int side = 0; side < 2; ++side) shared[side].held_high[lane()] = RULED_OUT;
    if (lane() < 2) {
        shared[lane()].scan = {};
        shared[lane()].slot = job.slot ^ lane();
        shared[lane()].bar = NO_BAR;
    }
    if (feature < search.n_features) scan_feature(feature, index, job, shared, buffer, search, level, params);
    __syncthreads();  // every feature's bar is known

#pragma unroll 1
    for (int side = 0; side <= int(level.subtracts); ++side) {
        const float bar = warp_reduce(scans[lane() % FEATURES_PER_GROUP][side].bar, Larger());
        if (__any_sync(ALL_LANES, shared[side].held_high[lane()] >= bar)) score_held(shared[side], bar, params);
    }
    __syncwarp();
    if (lane() < 2) {
        const Scan& scan = shared[lane()].scan;
        Candidate& found = shared[lane()].found = {};
        if (scan.node) {
            write_candidate(scan, feature, search.features[feature].zero_bin, found);
            found.priority = priority_of(feature, scan.node->key, params);
        }
    }
    __syncthreads();  // every feature's best is known

    const int side = threadIdx.x;
    if (side > int(level.subtracts)) return;
    int winner = 0;
    for (int other = 1; other < FEATURES_PER_GROUP; ++other) {
        if (beats(scans[other][side].found, scans[winner][side].found)) winner = other;
    }
    const SharedScan& best = scans[winner][side];
    search.candidates[i64(best.slot - level.first_slot) * search.n_groups + group] = best.found;
}
