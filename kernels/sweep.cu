// Growing a tree on a list of entries, in time that follows their number and not that of the bins.
//
// Each level, the host sorts the entries by node and takes running sums of their statistics. A node's entries
// of one feature then lie together, in the order of their bins, and each can try one threshold.
#include "jobs.cuh"
#include "scan.cuh"
#include "sparse.cuh"

constexpr int NO_SLOT = -1;
constexpr i64 NO_KEY = 0x7FFFFFFFFFFFFFFFll;

struct Sweep {
    int* slots;    // each row's node, or NO_SLOT
    i64* keys;     // the node's place in the high half, the entry in the low half; sorted
    u64* sums;     // (N_STATS, n_entries + 1) before each key; they wrap around, which differences survive
    i64* scores;   // the bits of the best score at each key
    i64* winners;  // (n_slots, 2) each node's highest score, and the complement of its lowest choice with that
    i64 n_entries;
};

__device__ inline Sums fixed_stats(const Rows& rows, int tree, int row, const SparsePage& page,
                                   const TreeBuffer& buffer) {
    const Stats stats = ((const Stats*)rows.stats)[i64(tree) * page.n_rows + row];
    Sums sums;
    for (int k = 0; k < N_STATS; ++k) sums.of[k] = __float2ll_rn(stats.of[k] * buffer.trees[tree].scale[k]);
    return sums;
}

// A thread owns some rows, and adds those that are sampled to the root.
extern "C" __global__ void fill_root(SparsePage page, Rows rows, Sweep sweep, TreeBuffer buffer, Level level,
                                     GrowParams params) {
    const Tree& tree = buffer.trees[level.first_tree];
    const Stats* stats = (const Stats*)rows.stats + i64(level.first_tree) * page.n_rows;
    Sums total = {};
    for (i64 row = grid_thread(); row < page.n_rows; row += grid_threads()) {
        const bool is_kept = is_sampled(mix(tree.key, ROW_STREAM), row, stats[row], params);
        sweep.slots[row] = is_kept ? 0 : NO_SLOT;
        if (is_kept) total = total + fixed_stats(rows, level.first_tree, row, page, buffer);
    }
    for (int k = 0; k < N_STATS; ++k) {
        const i64 of_warp = warp_running_sum(total.of[k]);
        if (lane() == WARP - 1) add_atomically(&buffer.nodes[tree.root].sums[k], of_warp);
    }
}

extern "C" __global__ void value_root(TreeBuffer buffer, Level level, GrowParams params) {
    const Tree& tree = buffer.trees[level.first_tree];
    if (grid_thread() > 0) return;
    set_value(buffer.nodes[tree.root], -params.max_step, params.max_step, criterion_of(tree, params), params);
}

// A thread owns an entry.
extern "C" __global__ void key_entries(SparsePage page, Sweep sweep, Level level) {
    for (i64 entry = grid_thread(); entry < sweep.n_entries; entry += grid_threads()) {
        const int place = sweep.slots[page.rows[entry]] - level.first_slot;
        sweep.keys[entry] = 0 <= place && place < level.n_slots ? i64(place) << 32 | entry : NO_KEY;
    }
}

// A thread owns a key.
extern "C" __global__ void gather_stats(SparsePage page, Rows rows, Sweep sweep, TreeBuffer buffer, Level level) {
    for (i64 i = grid_thread(); i < sweep.n_entries; i += grid_threads()) {
        const i64 key = sweep.keys[i];
        Sums sums = {};
        if (key != NO_KEY) sums = fixed_stats(rows, level.first_tree, page.rows[u32(key)], page, buffer);
        for (int k = 0; k < N_STATS; ++k) sweep.sums[k * (sweep.n_entries + 1) + i + 1] = sums.of[k];
    }
}

__device__ inline Sums sums_between(i64 begin, i64 end, const Sweep& sweep) {
    Sums sums;
    for (int k = 0; k < N_STATS; ++k) {
        const u64* running = sweep.sums + k * (sweep.n_entries + 1);
        sums.of[k] = running[end] - running[begin];
    }
    return sums;
}

// The last entry of a bin tries the threshold after it. The first of a feature tries the one after the absent
// bin, and missing against present.
__device__ inline Scan scan_at(i64 i, int feature, const Node& node, const SparsePage& page, const Sweep& sweep,
                               const Search& search, const Criterion& criterion, const GrowParams& params) {
    const i64 key = sweep.keys[i], of_node = key - u32(key);
    const auto start = [&](int part) {
        return first_at_least(sweep.keys, 0, sweep.n_entries, of_node + page.column_starts[3 * i64(feature) + part]);
    };
    const i64 begin = start(0), first_missing = start(2), end = start(3);
    const int bin = page.cells[u32(key)] - page.offsets[feature], absent_bin = page.absent_bins[feature];
    const int last_bin = page.offsets[feature + 1] - page.offsets[feature] - 2;

    Scan scan = {&node, sums_of(node)};
    const Sums absent = scan.total - sums_between(begin, end, sweep);
    scan.missing = absent_bin > last_bin ? absent : sums_between(first_missing, end, sweep);
    const bool ends_bin = i + 1 == end || page.cells[u32(sweep.keys[i + 1])] != page.cells[u32(key)];
#pragma unroll 1
    for (int turn = 0; turn < (i == begin ? 3 : 1); ++turn) {
        const int threshold = turn == 0 ? bin : turn == 1 ? absent_bin : last_bin;
        if (turn < 2 && (threshold >= last_bin || (turn == 0 && !ends_bin))) continue;
        const Sums stored = sums_between(begin, turn == 0 ? i + 1 : turn == 1 ? start(1) : first_missing, sweep);
        consider(scan, threshold >= absent_bin ? stored + absent : stored, threshold, last_bin,
                 search.features[feature].direction, criterion, params);
    }
    return scan;
}

enum Phase { FIND_SCORE, FIND_CHOICE, WRITE_WINNER };

// A thread owns a key. It is launched once for each phase, so that all agree on each node's best split.
extern "C" __global__ void try_thresholds(SparsePage page, Sweep sweep, TreeBuffer buffer, Search search, Level level,
                                          GrowParams params, int phase) {
    const Tree& tree = buffer.trees[level.first_tree];
    for (i64 i = grid_thread(); i < sweep.n_entries && sweep.keys[i] != NO_KEY; i += grid_threads()) {
        const int place = sweep.keys[i] >> 32, slot = level.first_slot + place;
        i64* winner = sweep.winners + 2 * i64(place);
        if (phase != FIND_SCORE && (sweep.scores[i] == 0 || sweep.scores[i] != winner[0])) continue;
        const int cell = page.cells[u32(sweep.keys[i])];
        const int feature = first_at_least(page.offsets, 0, page.n_features, cell + 1) - 1;
        const Node& node = buffer.nodes[first_node(buffer, level.depth) + slot];
        const int in_tree = place_in_tree(feature, page.n_features, tree.key, params);
        Scan scan = {};
        if (may_split_on(feature, in_tree, slot, node, tree, search, params)) {
            scan = scan_at(i, feature, node, page, sweep, search, criterion_of(tree, params), params);
        }
        const i64 choice = NO_KEY - (i64(feature) << 32 | scan.best_choice);
        if (phase == FIND_SCORE) {
            const i64 bits = sweep.scores[i] = __double_as_longlong(scan.best_score);
            if (bits > winner[0]) atomicMax(winner, bits);
        } else if (phase == FIND_CHOICE) {
            atomicMax(winner + 1, choice);
        } else if (choice == winner[1]) {
            write_candidate(scan, feature, search.features[feature].zero_bin, search.candidates[place]);
        }
    }
}

// A thread owns a row.
extern "C" __global__ void descend_rows(SparsePage page, Sweep sweep, TreeBuffer buffer, Level level) {
    for (i64 row = grid_thread(); row < page.n_rows; row += grid_threads()) {
        if (sweep.slots[row] == NO_SLOT) continue;
        const int index = first_node(buffer, level.depth) + sweep.slots[row];
        const Route route = buffer.routes[index];
        const int child = route.left + goes_right(bin_at(page, row, route.feature), route, index, buffer);
        sweep.slots[row] = route.span ? child - first_node(buffer, level.depth + 1) : NO_SLOT;
    }
}

// A thread owns a row of one output.
extern "C" __global__ void update_sparse_scores(SparsePage page, double* scores, TreeBuffer buffer) {
    for (int output = blockIdx.y; output < buffer.n_outputs; output += gridDim.y) {
        for (i64 row = grid_thread(); row < page.n_rows; row += grid_threads()) {
            int index = buffer.trees[output].root;
            for (Route route = buffer.routes[index]; route.span; route = buffer.routes[index]) {
                index = route.left + goes_right(bin_at(page, row, route.feature), route, index, buffer);
            }
            scores[i64(output) * page.n_rows + row] += buffer.nodes[index].value;
        }
    }
}
