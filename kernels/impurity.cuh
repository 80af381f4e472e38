// A block totals a node, and finds the best threshold along its sorted rows. The twin of
// backends/cpu/exact/impurity.py, which explains the fixed point. A thread owns every blockDim.x-th row.
#pragma once
#include "threads.cuh"
#include "totals.cuh"

extern __shared__ i64 value_totals[];  // of the node, for each of its values

struct Totals {
    bool is_pure;
    double weight, min_weight;  // in fixed point
    double lowest, spread;      // a mean of the last value is lowest + spread * sum / weight
};

// What row `i` of the node adds to value `k`.
__device__ inline i64 amount_of(i64 i, int k, const Subtree& subtree, const Scratch& scratch,
                                const ExactParams& params) {
    const i64* amounts = scratch.amounts + subtree.begin + i;
    if (params.impurity == VARIANCE) return amounts[k * scratch.length];
    bool has_class = false;
    for (int target = 0; target < params.n_targets; ++target) has_class |= amounts[target * scratch.length] == k;
    return has_class ? scratch.weights[subtree.begin + i] : 0;
}

// Returns the impurity, summed over the targets.
__device__ inline double total_targets(const u32* rows, const Subtree& subtree, const Sample& sample,
                                       const Scratch& scratch, const ExactParams& params, double* values,
                                       Totals& totals) {
    const int n = subtree.end - subtree.begin;
    const auto label = [&](int i, int target) { return sample.labels[i64(rows[i]) * params.n_targets + target]; };
    const auto extreme = [&](int target, double sign) {
        double most = -infinity();
        for (int i = threadIdx.x; i < n; i += blockDim.x) most = fmax(most, sign * label(i, target));
        return sign * block_max(most);
    };
    double widest = 0.0, impurity = 0.0;
    for (int target = 0; target < params.n_targets; ++target) {
        totals.lowest = extreme(target, -1.0);
        widest = fmax(widest, extreme(target, 1.0) - totals.lowest);
    }
    totals.is_pure = widest == 0.0;
    totals.spread = power_of_two(exponent_above(widest));
    const double shrink = power_of_two(-exponent_above(widest));

    for (int target = 0; target < params.n_targets; ++target) {
        const double low = target == params.n_targets - 1 ? totals.lowest : extreme(target, -1.0);
        Moments moments = {};
        for (int i = threadIdx.x; i < n; i += blockDim.x) {
            scratch.amounts[target * scratch.length + subtree.begin + i] =
                moments.add(double(scratch.weights[subtree.begin + i]), (label(i, target) - low) * shrink);
        }
        moments = {block_sum(moments.total), block_sum(moments.squares)};
        impurity += moments.variance(totals.weight, totals.spread);
        if (threadIdx.x == 0) {
            value_totals[target] = moments.total;
            values[target] = low + totals.spread * moments.mean(totals.weight);
        }
    }
    return impurity;
}

__device__ inline double total_classes(const u32* rows, const Subtree& subtree, const Sample& sample,
                                       const Scratch& scratch, const ExactParams& params, double* values,
                                       Totals& totals) {
    const int n = subtree.end - subtree.begin;
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        for (int target = 0; target < params.n_targets; ++target) {
            const double place = sample.labels[i64(rows[i]) * params.n_targets + target];
            scratch.amounts[target * scratch.length + subtree.begin + i] = i64(place);
        }
    }
    double impurity = 0.0;
    int n_present = 0;
    for (int k = 0; k < params.n_values; ++k) {
        i64 total = 0;
        for (int i = threadIdx.x; i < n; i += blockDim.x) total += amount_of(i, k, subtree, scratch, params);
        total = block_sum(total);
        const double share = double(total) / totals.weight;
        n_present += total != 0;
        impurity += impurity_of_share(share, params);
        if (threadIdx.x == 0) {
            value_totals[k] = total;
            values[k] = share;
        }
    }
    totals.is_pure = n_present == params.n_targets;
    return impurity;
}

// Copies the rows to scratch memory, and fills in the node as a leaf. Other threads may read those after a barrier.
__device__ inline Totals total_rows(const u32* rows, const Subtree& subtree, const Sample& sample,
                                    const Scratch& scratch, const ExactParams& params, const NodeStore& store) {
    const int n = subtree.end - subtree.begin;
    const double* weights = sample.weights + i64(subtree.tree) * sample.n_rows;
    double heaviest = 0.0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) heaviest = fmax(heaviest, weights[rows[i]]);
    const int shift = weight_shift(n, block_max(heaviest));
    i64 weight = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        weight += scratch.weights[subtree.begin + i] = i64(fixed_weight(weights[rows[i]], shift));
    }

    Totals totals = {false, double(block_sum(weight)), 0.0, 0.0, 1.0};
    totals.min_weight = subtree.min_weight * (subtree.depth == 0 ? totals.weight : power_of_two(shift));
    double* values = nullptr;  // no other thread writes them
    if (threadIdx.x == 0) {
        claim_slot(subtree.entry, store);
        values = values_of(subtree.entry, store, params);
    }
    const double impurity = params.impurity == VARIANCE
                                ? total_targets(rows, subtree, sample, scratch, params, values, totals)
                                : total_classes(rows, subtree, sample, scratch, params, values, totals);
    if (threadIdx.x == 0) {
        write_leaf(subtree, totals.weight * power_of_two(-shift), impurity / params.n_targets, store);
        values[params.n_values - 1] = fmin(fmax(values[params.n_values - 1], subtree.lower), subtree.upper);
    }
    return totals;
}

__device__ inline double score_part(i64 sum, const ExactParams& params) {
    return params.impurity == ENTROPY ? x_log_x(double(sum)) : double(sum) * double(sum);
}

struct Threshold {
    double score;
    int place;       // of the last present key on the left
    double between;  // the mean of the two sides' means
};

// A node's keys in order. The last `n_left_missing`, which are missing, go left.
struct Sorted {
    const Key* keys;
    const u32* order;
    int n_rows, n_left_missing;
};

// At least the score of a split of one sum, in float32, which most cards run 32 to 64 times as fast. The sums are
// whole numbers below 2^52 and no term is negative, so nothing overflows or cancels, and the six roundings on the
// way to a term and their sum lose less than the margin of 16.
__device__ inline float score_bound(i64 left, i64 right, i64 left_weight, i64 right_weight) {
    const auto term = [](float sum, float weight) { return sum * sum / weight; };
    return (term(left, left_weight) + term(right, right_weight)) * (1.0f + 0x1p-20f);
}

// The first of the best among this thread's places, if that scores above `to_beat`.
__device__ inline Threshold best_threshold(const Sorted& sorted, const Subtree& subtree, const Totals& totals,
                                           int direction, double to_beat, const Scratch& scratch,
                                           const ExactParams& params) {
    const int n = sorted.n_rows, n_places = n - params.min_leaf_rows, last = params.n_values - 1;
    const auto row_at = [&](int step) {
        return i64(sorted.order[step - sorted.n_left_missing + (step < sorted.n_left_missing ? n : 0)]);
    };
    // Running sums over the block, one stretch of steps at a time.
    const auto advance = [&](i64& carried, i64 amount) {
        const BlockSum sum = block_running_sum(amount);
        carried += sum.total;
        return carried - sum.total + sum.before + amount;
    };
    double* on_left = scratch.on_left + subtree.begin;
    double* on_right = scratch.on_right + subtree.begin;

    bool has_parts = false;
    for (int k = 0; k < last; ++k) {
        if (value_totals[k] == 0) continue;
        i64 carried = 0;
        for (int step = threadIdx.x; step - int(threadIdx.x) < n_places; step += blockDim.x) {
            const i64 left =
                advance(carried, step < n_places ? amount_of(row_at(step), k, subtree, scratch, params) : 0);
            if (step >= n_places) continue;
            on_left[step] = (has_parts ? on_left[step] : 0.0) + score_part(left, params);
            on_right[step] = (has_parts ? on_right[step] : 0.0) + score_part(value_totals[k] - left, params);
        }
        has_parts = true;
    }

    Threshold best = {-infinity(), 0, 0.0};
    i64 carried = 0, carried_weight = 0;
    const i64 all_weight = i64(totals.weight);
    float least = params.n_values == 1 ? float(to_beat) : -1.0f;
    for (int step = threadIdx.x; step - int(threadIdx.x) < n_places; step += blockDim.x) {
        const i64 row = row_at(min(step, n_places - 1));
        const int place = step - sorted.n_left_missing;
        const i64 left = advance(carried, amount_of(row, last, subtree, scratch, params));
        const i64 weight_up_to = advance(carried_weight, scratch.weights[subtree.begin + row]);
        if (step >= n_places || place < 0 || step + 1 < params.min_leaf_rows) continue;
        if (sorted.keys[place] == sorted.keys[place + 1]) continue;
        const i64 right = value_totals[last] - left;
        if (least > 0.0f && score_bound(left, right, weight_up_to, all_weight - weight_up_to) < least) continue;

        const double left_weight = double(weight_up_to), right_weight = totals.weight - left_weight;
        if (fmin(left_weight, right_weight) < fmax(totals.min_weight, 1.0)) continue;  // merged rows can be empty
        const double a = (has_parts ? on_left[step] : 0.0) + score_part(left, params);
        const double b = (has_parts ? on_right[step] : 0.0) + score_part(right, params);
        const double score =
            params.impurity == ENTROPY
                ? (a - params.n_targets * x_log_x(left_weight)) + (b - params.n_targets * x_log_x(right_weight))
                : (a * right_weight + b * left_weight) / (left_weight * right_weight);
        if (score <= best.score) continue;
        double between = 0.0;
        if (direction != 0) {
            const double left_mean = totals.lowest + totals.spread * (double(left) / left_weight);
            const double right_mean = totals.lowest + totals.spread * (double(right) / right_weight);
            if (fmin(left_mean, right_mean) < subtree.lower || fmax(left_mean, right_mean) > subtree.upper) continue;
            if ((left_mean - right_mean) * direction > 0.0) continue;
            between = left_mean / 2.0 + right_mean / 2.0;
        }
        best = {score, place, between};
        if (params.n_values == 1) least = fmaxf(least, float(score));
    }
    return best;
}
