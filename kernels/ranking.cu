// Ranking the rows of each group, LambdaRank's gradients, and the terms of the metrics that depend on ranks.
// gpuboost/backends/ranking.py explains the structs. Unless a kernel says otherwise, a thread owns a row or a place,
// whatever the size of its group. Pairs are added up as integers.
#include "arithmetic.cuh"
#include "random.cuh"
#include "threads.cuh"

constexpr i64 KEY_UNIT = 1ll << 32;
constexpr int MERGE_WAYS = 4, SORTED_RUN = 1024;  // as in backends/cuda/ranking.py; one is a power of the other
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
    const int* ties_begin;
    const int* ties_end;
    int n_pairs;
    bool damps_groups;
    bool damps_gaps;
};

struct RankOrder {
    const i64* ranked;
    const double* as_earlier;
    const double* as_later;
};

struct RankScratch {
    double* scores;
    double* odds;
    double* gains;
    int* places;
    i64* gradients;
    i64* hessians;
};

struct Relevance {
    const i64* labels;
    const i64* earlier_hits;
    const i64* reciprocals;
    double unit;
};

struct TopPlaces {
    const i64* places;
    const double* gains;
    const i64* firsts;
};

struct Curves {
    const i64* weights;
    const i64* offsets;
    const double* factors;
    bool is_precision;
};

__device__ inline int row_of(i64 entry) { return int(entry & (KEY_UNIT - 1)); }

// Where the entry at `place` goes when the sorted runs of `width` entries in [begin, end) are merged, MERGE_WAYS at
// a time. No two entries are equal, so that is a count of the lower ones.
template <typename Place>
__device__ inline Place merged_place(const i64* entries, Place place, Place begin, Place end, Place width) {
    const i64 entry = entries[place];
    const Place own_run = begin + ((place - begin) & -width), first = begin + ((place - begin) & -(MERGE_WAYS * width));
    Place merged = first + place - own_run;
    for (Place run = first; run < min(first + MERGE_WAYS * width, end); run += width) {
        Place low = run, high = run == own_run ? run : min(run + width, end);
        while (low < high) {
            const Place middle = (low + high) >> 1;
            if (entries[middle] < entry) low = middle + 1;
            else high = middle;
        }
        merged += low - run;
    }
    return merged;
}

// A group is cut into runs of SORTED_RUN places. This is where the first run from `place` on begins.
__device__ inline i64 next_run(const Groups& groups, i64 place, i64 n_rows) {
    if (place >= n_rows) return n_rows;
    const i64* edges = groups.starts + groups.of_row[place];
    return min(edges[0] + ((place - edges[0] + SORTED_RUN - 1) & -SORTED_RUN), edges[1]);
}

// A block owns the runs that begin among its SORTED_RUN places, and sorts them in shared memory. None is longer
// than `longest`.
extern "C" __global__ void sort_runs(Groups groups, const double* scores, i64* entries, int longest, i64 n_rows) {
    __shared__ i64 layers[2][2 * SORTED_RUN];
    const i64 first = next_run(groups, i64(blockIdx.x) * SORTED_RUN, n_rows);
    const int n = int(next_run(groups, i64(blockIdx.x + 1) * SORTED_RUN, n_rows) - first);
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        const int bits = __float_as_int(to_stat(scores[first + i]));
        layers[0][i] = (bits < 0 ? bits & 0x7FFFFFFF : -bits) * KEY_UNIT + first + i;
    }
    for (int width = 1, layer = 0;; width *= MERGE_WAYS, layer ^= 1) {
        __syncthreads();
        const bool is_last = MERGE_WAYS * width >= longest;
        for (int i = threadIdx.x; i < n; i += blockDim.x) {
            const i64* edges = groups.starts + groups.of_row[first + i];
            // A group that began before `first` did so a whole number of runs before.
            const int begin = int(max(edges[0] - first, 0ll)), end = int(min(edges[1] - first, i64(n)));
            const int place = merged_place(layers[layer], i, begin, end, width);
            if (is_last) entries[first + place] = layers[layer][i];
            else layers[layer ^ 1][place] = layers[layer][i];
        }
        if (is_last) return;
    }
}

// A further pass of the merge sort, for groups of several runs.
extern "C" __global__ void merge_runs(Groups groups, const i64* entries, i64* merged, i64 width, i64 n_rows) {
    for (i64 place = grid_thread(); place < n_rows; place += grid_threads()) {
        const i64* edges = groups.starts + groups.of_row[place];
        merged[merged_place(entries, place, edges[0], edges[1], width)] = entries[place];
    }
}

template <int N>
struct Terms {
    i64 of[N];
};

// Running sums over all places, in two launches of one grid. A block owns a stretch of places. In the first launch
// it only adds up their terms. In the second, `write` gets each place's terms, and the sums of all before it.
template <int N, typename Read, typename Write>
__device__ inline void scan_places(i64* block_sums, bool writes, i64 n_places, Read read, Write write) {
    const i64 length = (n_places + gridDim.x - 1) / gridDim.x;
    const i64 begin = blockIdx.x * length, end = min(begin + length, n_places);
    Terms<N> sums = {};
    for (i64 i = (writes ? 0 : begin) + threadIdx.x; i < (writes ? i64(blockIdx.x) : end); i += blockDim.x) {
        const Terms<N> terms = writes ? ((Terms<N>*)block_sums)[i] : read(i);
        for (int k = 0; k < N; ++k) sums.of[k] += terms.of[k];
    }
#pragma unroll
    for (int k = 0; k < N; ++k) sums.of[k] = block_sum(sums.of[k]);
    if (!writes && threadIdx.x == 0) ((Terms<N>*)block_sums)[blockIdx.x] = sums;
    for (i64 first = begin; writes && first < end; first += blockDim.x) {
        const i64 place = first + threadIdx.x;
        const Terms<N> terms = place < end ? read(place) : Terms<N>{};
        Terms<N> before;
#pragma unroll
        for (int k = 0; k < N; ++k) {
            const BlockSum sum = block_running_sum(terms.of[k]);
            before.of[k] = sums.of[k] + sum.before;
            sums.of[k] += sum.total;
        }
        if (place < end) write(place, terms, before);
    }
}

// See `scan_places`. The terms are a place's relevance, and its share in the precision of all below it.
extern "C" __global__ void scan_precisions(Relevance relevance, const i64* ranked, double* as_earlier, double* as_later,
                                           i64* block_sums, bool writes, i64 n_rows) {
    const auto read = [&](i64 place) {
        const i64 label = relevance.labels[row_of(ranked[place])];
        return Terms<2>{{label, label * relevance.reciprocals[place]}};
    };
    scan_places<2>(block_sums, writes, n_rows, read, [&](i64 place, Terms<2> own, Terms<2> before) {
        const i64 reciprocal = relevance.reciprocals[place], share = own.of[1];
        const i64 worth = (before.of[0] - relevance.earlier_hits[place]) * reciprocal - before.of[1];
        as_earlier[place] = double(worth + reciprocal - share) * relevance.unit;
        as_later[place] = double(worth + share) * relevance.unit;
    });
}

// `totals` has a sum for each group.
extern "C" __global__ void line_up(Groups groups, Pairs pairs, RankOrder order, RankScratch scratch, i64* totals,
                                   const double* scores, i64 n_rows) {
    for (i64 place = grid_thread(); place < n_rows; place += grid_threads()) {
        const int row = row_of(order.ranked[place]), group = groups.of_row[place];
        if (place == groups.starts[group]) totals[group] = 0;
        const double best = scores[row_of(order.ranked[groups.starts[group]])];
        scratch.scores[place] = scores[row];
        // Scores that tie as float32 may still be far apart, if they are huge.
        scratch.odds[place] = portable_exp(fmin(scores[row] - best, 1.0) + TOP_LOG_ODDS);
        scratch.gains[place] = pairs.gains[row];
        scratch.places[row] = place;
        scratch.gradients[place] = scratch.hessians[place] = 0;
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

__device__ inline Group read_group(const Groups& groups, const Pairs& pairs, const RankOrder& order, int index) {
    const i64 begin = groups.starts[index], end = groups.starts[index + 1];
    const bool all_tie = order.ranked[begin] >> 32 == order.ranked[end - 1] >> 32;
    return {begin, end, pairs.scales[index], pairs.damps_gaps && !all_tie};
}

// What the pair of places i < j gives j. It gives i the opposite gradient. One division serves both the
// sigmoid, as a ratio of odds, and the damping.
__device__ inline PairSums pair_of(const RankScratch& scratch, const RankOrder& order, const Group& group, i64 i,
                                   i64 j) {
    const double gain_gap = scratch.gains[i] - scratch.gains[j];
    const double worth = fabs(order.as_earlier[i] - order.as_later[j]) * group.scale;
    const double change = fmin(fabs(gain_gap), 1.0) * worth;
    const double divisor = group.damps_gaps ? fabs(scratch.scores[i] - scratch.scores[j]) + 0.01 : 1.0;
    const double reciprocal = 1.0 / ((scratch.odds[i] + scratch.odds[j]) * divisor);
    const double of_earlier = scratch.odds[i] * reciprocal, of_later = scratch.odds[j] * reciprocal;
    return {nearest_integer((gain_gap > 0.0 ? of_later : -of_earlier) * change),
            nearest_integer(of_earlier * divisor * of_later * (2.0 * change))};
}

__device__ inline void add_to(const RankScratch& scratch, i64 place, i64 gradient, i64 hessian) {
    add_atomically(scratch.gradients + place, gradient);
    add_atomically(scratch.hessians + place, hessian);
}

__device__ inline i64 warp_sum(i64 value) {
    return warp_reduce(value, [](i64 a, i64 b) { return a + b; });
}

// A warp owns a tile of one group's places, and pairs them with each of the group's top places in turn.
extern "C" __global__ void add_top_pairs(Groups groups, Pairs pairs, RankOrder order, RankScratch scratch, i64* totals,
                                         i64 n_tiles) {
    for (i64 tile = grid_thread() / WARP; tile < n_tiles; tile += grid_threads() / WARP) {
        const i64 first = groups.tiles[tile], j = first + lane();
        const int index = groups.of_row[first];
        const Group group = read_group(groups, pairs, order, index);
        const i64 top_end = min(group.begin + pairs.n_pairs, min(first + WARP, group.end) - 1);
        PairSums own = {0, 0};
        i64 total = 0;
        const i64 gain = __double_as_longlong(scratch.gains[min(j, group.end - 1)]);
        for (i64 i = group.begin; i < top_end; ++i) {
            // Rows of equal gain give each other nothing, and most rows of a group are not relevant at all.
            const bool counts = i < j && j < group.end && __double_as_longlong(scratch.gains[i]) != gain;
            if (!__any_sync(ALL_LANES, counts)) continue;
            const PairSums pair = counts ? pair_of(scratch, order, group, i, j) : PairSums{0, 0};
            own = {own.gradient + pair.gradient, own.hessian + pair.hessian};
            total += max(pair.gradient, -pair.gradient);
            const PairSums of_tile = {warp_sum(pair.gradient), warp_sum(pair.hessian)};
            if (lane() == 0) add_to(scratch, i, -of_tile.gradient, of_tile.hessian);
        }
        if (j < group.end) add_to(scratch, j, own.gradient, own.hessian);
        total = warp_sum(total);
        if (lane() == 0) add_atomically(totals + index, total);
    }
}

extern "C" __global__ void add_sampled_pairs(Groups groups, Pairs pairs, RankOrder order, RankScratch scratch, u64 key,
                                             i64 n_rows) {
    for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
        const Group group = read_group(groups, pairs, order, groups.of_row[row]);
        const int n_ties = pairs.ties_end[row] - pairs.ties_begin[row];
        const int n_others = group.end - group.begin - n_ties;
        for (int turn = 0; n_others > 0 && turn < pairs.n_pairs; ++turn) {
            const i64 index = group.begin + below(mix(mix(key, row), turn), n_others);
            const int other = scratch.places[pairs.by_label[index < pairs.ties_begin[row] ? index : index + n_ties]];
            const int i = min(scratch.places[row], other), j = max(scratch.places[row], other);
            const PairSums pair = pair_of(scratch, order, group, i, j);
            add_to(scratch, i, -pair.gradient, pair.hessian);
            add_to(scratch, j, pair.gradient, pair.hessian);
        }
    }
}

extern "C" __global__ void store_pair_sums(Groups groups, Pairs pairs, RankScratch scratch, const i64* totals,
                                           float* stats, i64 n_rows) {
    for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
        const int group = groups.of_row[row], place = scratch.places[row];
        // A scale is a power of two, so its reciprocal is exact, and needs no division.
        const double unit = power_of_two(1023 - (__double_as_longlong(pairs.scales[group]) >> 52));
        const double successor = 1.0 + 2.0 * double(totals[group]) * unit;
        double factor = pairs.weights[group] * unit;
        if (pairs.damps_groups && successor > 1.0) factor *= portable_log(successor) * LOG2_E / (successor - 1.0);
        stats[2 * row] = to_stat(double(scratch.gradients[place]) * factor);
        stats[2 * row + 1] = to_stat(double(scratch.hessians[place]) * factor);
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

// See `scan_places`. It counts the relevant rows before each of the top places.
extern "C" __global__ void scan_hits(TopPlaces top, const i64* ranked, i64* hits, i64* block_sums, bool writes,
                                     i64 n_top) {
    const auto read = [&](i64 i) { return Terms<1>{{top.gains[row_of(ranked[top.places[i]])] != 0.0}}; };
    scan_places<1>(block_sums, writes, n_top, read, [&](i64 i, Terms<1>, Terms<1> before) { hits[i] = before.of[0]; });
}

extern "C" __global__ void gather_top_gains(TopPlaces top, const i64* ranked, const i64* hits, double* out, i64 n_top) {
    for (i64 i = grid_thread(); i < n_top; i += grid_threads()) {
        const double gain = top.gains[row_of(ranked[top.places[i]])];
        out[i] = top.firsts ? gain * double(hits[i] + 1 - hits[top.firsts[i]]) : gain;
    }
}

// A curve takes a step for each run of tied predictions.
struct Step {
    i64 positives, negatives;  // the weights before it, those of earlier curves included
    i64 curve;
};

// See `scan_places`. It lists the steps, and one more that ends the last.
extern "C" __global__ void scan_steps(Groups groups, Curves curves, const i64* ranked, i64* steps, i64* n_steps,
                                      i64* block_sums, bool writes, i64 n_rows) {
    const auto read = [&](i64 place) {
        const int row = row_of(ranked[place]);
        const bool is_edge = place == 0 || ranked[place] >> 32 != ranked[place - 1] >> 32 ||
                             groups.of_row[place] != groups.of_row[place - 1];
        return Terms<3>{{curves.weights[row], curves.weights[n_rows + row], is_edge}};
    };
    scan_places<3>(block_sums, writes, n_rows, read, [&](i64 place, Terms<3> own, Terms<3> before) {
        if (own.of[2]) ((Step*)steps)[before.of[2]] = {before.of[0], before.of[1], groups.of_row[place]};
        if (place == n_rows - 1) {
            *n_steps = before.of[2] + own.of[2];
            ((Step*)steps)[*n_steps] = {before.of[0] + own.of[0], before.of[1] + own.of[1], 0};
        }
    });
}

// A thread owns a step. Zeros follow the last, so that the host need not know how many there are.
extern "C" __global__ void measure_steps(Curves curves, const i64* steps, const i64* n_steps, int n_curves, double* out,
                                         i64 n_rows) {
    for (i64 i = grid_thread(); i < n_rows; i += grid_threads()) {
        if (i >= *n_steps) {
            out[i] = 0.0;
            continue;
        }
        const Step step = ((const Step*)steps)[i], next = ((const Step*)steps)[i + 1];
        const double positives = double(next.positives - step.positives);
        const double negatives = double(next.negatives - step.negatives);
        const double positives_before = double(step.positives - curves.offsets[step.curve]);
        double area = negatives * (positives_before + 0.5 * positives);
        if (curves.is_precision) {
            const double negatives_before = double(step.negatives - curves.offsets[n_curves + step.curve]);
            const double before = fmax(positives_before + negatives_before, 1.0);
            const double within = fmax(positives + negatives, 1.0);
            const double tilt = (negatives_before * positives - positives_before * negatives) / within;
            area = positives / within * (positives - tilt * portable_log(1.0 + within / before));
        }
        out[i] = area * curves.factors[step.curve];
    }
}
