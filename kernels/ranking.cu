// Ranking the rows of each group, and LambdaRank's gradients. gpuboost/backends/ranking.py explains the structs.
// A thread owns a row or a place, whatever the size of its group, and pairs are added up as integers.
#include "arithmetic.cuh"
#include "random.cuh"
#include "threads.cuh"

constexpr i64 KEY_UNIT = 1ll << 32;
constexpr double TOP_LOG_ODDS = 600.0;  // of a group's best row, which leaves room for scores up to 1,300 below it

struct Groups {
    const i64* starts;
    const int* of_row;
    const int* tiles;
};

struct Pairs {
    const double* gains;
    const double* scales;
    const double* weights;
    const int* by_label;
    const int* peers_begin;
    const int* peers_end;
    int n_pairs;
    bool damps_groups;
    bool damps_gaps;
};

struct Standings {
    const i64* ranked;
    const double* as_earlier;
    const double* as_later;
};

struct Lineup {
    double* scores;
    double* odds;
    double* gains;
    int* places;
    i64* gradients;
    i64* hessians;
};

__device__ inline int row_of(i64 entry) { return int(entry & (KEY_UNIT - 1)); }

extern "C" __global__ void key_rows(const double* scores, i64* entries, i64 n_rows) {
    for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
        const int bits = __float_as_int(to_stat(scores[row]));
        entries[row] = (bits < 0 ? bits & 0x7FFFFFFF : -bits) * KEY_UNIT + row;
    }
}

// One pass of a merge sort of every group: sorted runs of `width` entries become runs of twice that.
extern "C" __global__ void merge_runs(Groups groups, const i64* entries, i64* merged, i64 width, i64 n_rows) {
    for (i64 place = grid_thread(); place < n_rows; place += grid_threads()) {
        const int group = groups.of_row[place];
        const i64 begin = groups.starts[group], end = groups.starts[group + 1], entry = entries[place];
        const i64 own_run = (place - begin) & -width;
        const i64 other = min(begin + (own_run ^ width), end);
        i64 low = other, high = min(other + width, end);
        while (low < high) {
            const i64 middle = (low + high) / 2;
            if (entries[middle] < entry) low = middle + 1;
            else high = middle;
        }
        merged[place - (own_run & width) + (low - other)] = entry;
    }
}

extern "C" __global__ void line_up(Groups groups, Pairs pairs, Standings standings, Lineup lineup,
                                   const double* scores, i64 n_rows) {
    for (i64 place = grid_thread(); place < n_rows; place += grid_threads()) {
        const int row = row_of(standings.ranked[place]);
        const double best = scores[row_of(standings.ranked[groups.starts[groups.of_row[place]]])];
        lineup.scores[place] = scores[row];
        // Scores that tie as float32 may still be far apart, if they are huge.
        lineup.odds[place] = portable_exp(fmin(scores[row] - best, 1.0) + TOP_LOG_ODDS);
        lineup.gains[place] = pairs.gains[row];
        lineup.places[row] = place;
        lineup.gradients[place] = lineup.hessians[place] = 0;
    }
}

struct PairSums {
    i64 gradient, hessian;
};

struct Group {
    i64 begin, end;
    double scale;
    bool damps_gaps;
};

__device__ inline Group read_group(const Groups& groups, const Pairs& pairs, const Standings& standings, int index) {
    const i64 begin = groups.starts[index], end = groups.starts[index + 1];
    const bool all_tie = standings.ranked[begin] >> 32 == standings.ranked[end - 1] >> 32;
    return {begin, end, pairs.scales[index], pairs.damps_gaps && !all_tie};
}

// What the pair of places i < j gives j. It gives i the opposite gradient. One division serves both the
// sigmoid, as a ratio of odds, and the damping.
__device__ inline PairSums pair_of(const Lineup& lineup, const Standings& standings, const Group& group, i64 i, i64 j) {
    const double gain_gap = lineup.gains[i] - lineup.gains[j];
    const double worth = fabs(standings.as_earlier[i] - standings.as_later[j]) * group.scale;
    const double change = fmin(fabs(gain_gap), 1.0) * worth;
    const double divisor = group.damps_gaps ? fabs(lineup.scores[i] - lineup.scores[j]) + 0.01 : 1.0;
    const double reciprocal = 1.0 / ((lineup.odds[i] + lineup.odds[j]) * divisor);
    const double of_earlier = lineup.odds[i] * reciprocal, of_later = lineup.odds[j] * reciprocal;
    return {nearest_integer((gain_gap > 0.0 ? of_later : -of_earlier) * change),
            nearest_integer(of_earlier * divisor * of_later * (2.0 * change))};
}

__device__ inline void add_to(const Lineup& lineup, i64 place, i64 gradient, i64 hessian) {
    add_atomically(lineup.gradients + place, gradient);
    add_atomically(lineup.hessians + place, hessian);
}

__device__ inline i64 warp_sum(i64 value) {
    return warp_reduce(value, [](i64 a, i64 b) { return a + b; });
}

// A warp owns a tile of one group's places, and pairs them with each of the group's top places in turn.
extern "C" __global__ void add_top_pairs(Groups groups, Pairs pairs, Standings standings, Lineup lineup, i64* totals,
                                         i64 n_tiles) {
    for (i64 tile = grid_thread() / WARP; tile < n_tiles; tile += grid_threads() / WARP) {
        const i64 first = groups.tiles[tile], j = first + lane();
        const int index = groups.of_row[first];
        const Group group = read_group(groups, pairs, standings, index);
        const i64 top_end = min(group.begin + pairs.n_pairs, min(first + WARP, group.end) - 1);
        PairSums own = {0, 0};
        i64 total = 0;
        for (i64 i = group.begin; i < top_end; ++i) {
            const PairSums pair = i < j && j < group.end ? pair_of(lineup, standings, group, i, j) : PairSums{0, 0};
            own = {own.gradient + pair.gradient, own.hessian + pair.hessian};
            total += max(pair.gradient, -pair.gradient);
            const PairSums of_tile = {warp_sum(pair.gradient), warp_sum(pair.hessian)};
            if (lane() == 0) add_to(lineup, i, -of_tile.gradient, of_tile.hessian);
        }
        if (j < group.end) add_to(lineup, j, own.gradient, own.hessian);
        total = warp_sum(total);
        if (lane() == 0) add_atomically(totals + index, total);
    }
}

extern "C" __global__ void add_sampled_pairs(Groups groups, Pairs pairs, Standings standings, Lineup lineup, u64 key,
                                             i64 n_rows) {
    for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
        const Group group = read_group(groups, pairs, standings, groups.of_row[row]);
        const int n_peers = pairs.peers_end[row] - pairs.peers_begin[row];
        const int n_others = group.end - group.begin - n_peers;
        for (int turn = 0; n_others > 0 && turn < pairs.n_pairs; ++turn) {
            const i64 index = group.begin + below(mix(mix(key, row), turn), n_others);
            const int other = lineup.places[pairs.by_label[index < pairs.peers_begin[row] ? index : index + n_peers]];
            const int i = min(lineup.places[row], other), j = max(lineup.places[row], other);
            const PairSums pair = pair_of(lineup, standings, group, i, j);
            add_to(lineup, i, -pair.gradient, pair.hessian);
            add_to(lineup, j, pair.gradient, pair.hessian);
        }
    }
}

extern "C" __global__ void store_pair_sums(Groups groups, Pairs pairs, Lineup lineup, const i64* totals, float* stats,
                                           i64 n_rows) {
    for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
        const int group = groups.of_row[row], place = lineup.places[row];
        const double successor = 1.0 + 2.0 * double(totals[group]) / pairs.scales[group];
        double factor = pairs.weights[group] / pairs.scales[group];
        if (pairs.damps_groups && successor > 1.0) factor *= portable_log(successor) * LOG2_E / (successor - 1.0);
        stats[2 * row] = to_stat(double(lineup.gradients[place]) * factor);
        stats[2 * row + 1] = to_stat(double(lineup.hessians[place]) * factor);
    }
}

extern "C" __global__ void count_wins(Groups groups, const double* scores, double* out, i64 n_rows) {
    for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
        const i64 end = groups.starts[groups.of_row[row] + 1];
        i64 halves = 0;
        for (i64 later = row + 1; later < end; ++later) {
            halves += (scores[row] > scores[later]) + (scores[row] >= scores[later]);
        }
        out[row] = 0.5 * double(halves);
    }
}
