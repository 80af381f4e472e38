// The best split of each node by the categories of one feature. backends/cpu/hist/categories.py gives the rule.
#pragma once
#include "jobs.cuh"
#include "scan.cuh"

constexpr i64 LARGEST = 0x7FFFFFFFFFFFFFFFll, NOT_HELD = ~LARGEST, BIN_MASK = 0xFFFF;

// The value bins of one feature in one node.
struct Cells {
    i64* gradients;  // running sums; in the end, whether each bin goes right
    const i64* hessians;
    i64* keys;  // the order of the bins' ratios of gradient to hessian, then the bin
    int n_bins;

    __device__ Sums up_to(int bin) const { return bin < 0 ? Sums{} : Sums{{gradients[bin], hessians[bin]}}; }
    __device__ Sums at(int bin) const { return up_to(bin) - up_to(bin - 1); }
};

__device__ inline Cells cells_of(int feature, int slot, const Search& search, const Level& level) {
    i64* first = category_cells(search, level, slot, feature);
    const i64 plane = search.n_category_cells;
    return {first, first + plane, first + 2 * plane, search.offsets[feature + 1] - search.offsets[feature] - 1};
}

// The lowest of the flipped keys that is above `after`, or LARGEST. A lane reads only keys that it wrote.
__device__ inline i64 next_key(const Cells& cells, i64 flip, i64 after) {
    i64 lowest = LARGEST;
    for (int bin = lane(); bin < cells.n_bins; bin += WARP) {
        const i64 key = cells.keys[bin];
        if (key != NOT_HELD && (key ^ flip) > after) lowest = min(lowest, key ^ flip);
    }
    return warp_reduce(lowest, [](i64 a, i64 b) { return min(a, b); });
}

struct Categorical {
    const int* features;
    const bool* is_unseen;  // as in `Columns`
    int n_features;
};

// Each of `n_warps` warps takes a node and a categorical feature in turn, and a lane every 32nd bin.
__device__ inline void scan_categories(int warp, int n_warps, const Categorical& categorical, const TreeBuffer& buffer,
                                       const Search& search, const Level& level, const GrowParams& params) {
    const int n_categorical = categorical.n_features;
    const i64 n_tasks = i64(count_slots(buffer, level)) * n_categorical;
    for (i64 task = warp; task < n_tasks; task += n_warps) {
        const int place = task / n_categorical, number = task % n_categorical;
        const int feature = categorical.features[number], slot = level.first_slot + place;
        const Node& node = buffer.nodes[first_node(buffer, level.depth) + slot];
        const Tree& tree = buffer.trees[node.tree];
        Candidate& out = search.candidates[i64(place + 1) * search.n_groups - n_categorical + number];
        const int in_tree = place_in_tree(feature, search.n_features, tree.key, params);
        if (!may_split_on(feature, in_tree, slot, node, tree, search, params)) {
            if (lane() == 0) out = {};
            continue;
        }

        const Criterion criterion = criterion_of(tree, params);
        const Cells cells = cells_of(feature, slot, search, level);
        const bool is_one_hot = search.features[feature].n_categories < params.max_cat_to_onehot;
        Scan scan = {&node, sums_of(node)};
        for (int bin = lane(); bin < cells.n_bins; bin += WARP) {
            const Sums sums = cells.at(bin);
            const i64 bits = __double_as_longlong(-double(sums.of[GRADIENT]) / double(max(sums.of[HESSIAN], 1ll)));
            cells.keys[bin] = is_empty(sums) ? NOT_HELD : ((bits < 0 ? -(bits & LARGEST) : bits) & ~BIN_MASK) | bin;
#pragma unroll 1
            for (int side = 0; side < 2 && is_one_hot && !is_empty(sums); ++side) {
                const Sums rest = side ? cells.up_to(cells.n_bins - 1) : scan.total;
                offer(scan, rest - sums, 2 * bin + side, 0, criterion, params);
            }
        }

        // Here all lanes try the same splits. A later one has a higher choice, and so must score higher.
        i64 flip = 0, highest = 0;
        for (int end = 0, choice = 0; end < 2 && !is_one_hot; ++end) {
            Sums left = scan.total;
            i64 key = -LARGEST;
            for (int n = 1; n < params.max_cat_threshold && (key = next_key(cells, -end, key)) != LARGEST; ++n) {
                left = left - cells.at((key ^ -end) & BIN_MASK);
                offer(scan, left, choice += 2, 0, criterion, params);
                if (scan.best_choice != choice) continue;
                flip = -end;
                highest = key;
            }
        }

        const int choice = best_choice_of_warp(scan);
        __syncwarp();  // every lane has read the sums
        for (int bin = lane(); bin < cells.n_bins; bin += WARP) {
            const i64 key = cells.keys[bin];
            cells.gradients[bin] = is_one_hot ? bin == choice / 2 : key != NOT_HELD && (key ^ flip) <= highest;
        }
        if (lane() == choice / 2 % WARP) {
            const Sums left = scan.best_left;
            out = {{left.of[GRADIENT], left.of[HESSIAN]}, scan.best_score, feature, -1, 1 - choice % 2, u32(feature)};
        }
    }
}

// Each warp takes a node in turn, and fills in its set if it was just split by category.
__device__ inline void fill_sets(int warp, int n_warps, const Categorical& categorical, const TreeBuffer& buffer,
                                 const Search& search, const Level& level) {
    for (int place = warp; place < count_slots(buffer, level); place += n_warps) {
        const int slot = level.first_slot + place, index = first_node(buffer, level.depth) + slot;
        const Route route = buffer.routes[index];
        if (route.span == 0 || route.first_right) continue;
        const Cells cells = cells_of(route.feature, slot, search, level);
        const bool* is_like_missing = categorical.is_unseen + search.features[route.feature].category_cell;
        const bool missing_right = int(route.span) > cells.n_bins;
        for (int word = 0; word < buffer.set_words; ++word) {
            const int bin = word * WARP + lane();
            const bool is_chosen = bin < cells.n_bins && cells.gradients[bin];
            const bool follows = missing_right && bin <= cells.n_bins && is_like_missing[bin];
            const u32 bits = __ballot_sync(ALL_LANES, is_chosen || follows);
            if (lane() == 0) buffer.sets[i64(index) * buffer.set_words + word] = bits;
        }
    }
}
