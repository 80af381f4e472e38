// Trying the thresholds of one feature in one node.
#pragma once
#include "criterion.cuh"
#include "threads.cuh"

// As far as one thread has taken it.
struct Scan {
    const Node* node;  // null if it may not split on this feature
    Sums total, missing;
    double best_score;
    int best_choice;  // 2 * bin + missing_left: of equal scores, the lowest choice wins
    Sums best_left;
};

__device__ inline bool is_empty(const Sums& sums) { return (sums.of[GRADIENT] | sums.of[HESSIAN]) == 0; }

__device__ inline void take_if_better(Scan& scan, double score, int choice, const Sums& left) {
    if (score > scan.best_score || (score == scan.best_score && choice < scan.best_choice)) {
        scan.best_score = score;
        scan.best_choice = choice;
        scan.best_left = left;
    }
}

__device__ inline void offer(Scan& scan, Sums left, int choice, int direction, const Criterion& criterion,
                             const GrowParams& params) {
    take_if_better(scan, split_score(left, scan.total, *scan.node, direction, criterion, params), choice, left);
}

// How many splits the threshold after `bin` offers: none, the missing on the right, or also on the left. Up to it,
// the present values add up to `below`.
__device__ inline int count_choices(const Scan& scan, Sums below, int bin, int last_bin) {
    if (!scan.node || below.of[HESSIAN] == 0) return 0;
    // Missing against present is one split: at the last bin, with the missing on the right. It has no direction.
    if (bin >= last_bin) return bin == last_bin;
    if (below.of[HESSIAN] >= scan.total.of[HESSIAN] - scan.missing.of[HESSIAN]) return 0;
    return is_empty(scan.missing) ? 1 : 2;
}

// Scores each of them in full.
__device__ inline void consider(Scan& scan, Sums below, int bin, int last_bin, int direction,
                                const Criterion& criterion, const GrowParams& params) {
    const int n_choices = count_choices(scan, below, bin, last_bin);
#pragma unroll 1
    for (int missing_left = 0; missing_left < n_choices; ++missing_left) {
        const Sums left = missing_left ? below + scan.missing : below;
        offer(scan, left, 2 * bin + missing_left, bin < last_bin ? direction : 0, criterion, params);
    }
}

__device__ inline void write_candidate(const Scan& scan, int feature, int zero_bin, Candidate& out) {
    for (int k = 0; k < N_STATS; ++k) out.left_sums[k] = scan.best_left.of[k];
    out.score = scan.best_score;
    out.feature = feature;
    out.bin = scan.best_choice / 2;
    out.missing_left = is_empty(scan.missing) ? zero_bin <= out.bin : scan.best_choice % 2;
}

// The choice of the best split in the warp, in every lane.
__device__ inline int best_choice_of_warp(const Scan& scan) {
    i64 score = __double_as_longlong(scan.best_score);  // never negative, so its bits are in its order
    int choice = scan.best_choice;
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        const i64 other_score = __shfl_xor_sync(ALL_LANES, score, distance);
        const int other_choice = __shfl_xor_sync(ALL_LANES, choice, distance);
        if (other_score > score || (other_score == score && other_choice < choice)) {
            score = other_score;
            choice = other_choice;
        }
    }
    return choice;
}
