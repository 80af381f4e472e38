// Sending rows to the children of their nodes. Left rows fill a node's segment from the front and right
// rows from the back, in whatever order warps arrive: integer sums do not depend on it.
#pragma once
#include "jobs.cuh"

constexpr int ROWS_PER_LANE = 8;
constexpr int STRETCH = ROWS_PER_LANE * WARP;

// CART cuts midway to the next bin that the node occupies, and must know whether it saw missing values.
__device__ inline void note_bins(const Bin (&bins)[ROWS_PER_LANE], int first_right, Node& node) {
    int next_bin = NO_BIN, top_bin = 0;
#pragma unroll
    for (int i = 0; i < ROWS_PER_LANE; ++i) {
        if (bins[i] >= first_right) next_bin = min(next_bin, int(bins[i]));
        top_bin = max(top_bin, int(bins[i]));
    }
    next_bin = -warp_reduce(-next_bin, Larger());
    top_bin = warp_reduce(top_bin, Larger());
    if (lane() == 0 && next_bin < node.next_bin) atomicMin(&node.next_bin, next_bin);
    if (lane() == 0 && top_bin > node.top_bin) atomicMax(&node.top_bin, top_bin);
}

// Moves the rows of one node that lie from `begin` to `end`, at most a stretch apart. `source` is null
// if the node has every row, in order.
__device__ inline void move_rows(const u32* source, u32* target, int begin, int end, const Bin* column,
                                 const Route& route, Segment& segment, const TreeBuffer& buffer, int index,
                                 bool is_cart) {
    Node& node = buffer.nodes[index];
    u32 rows[ROWS_PER_LANE], rightward[ROWS_PER_LANE];
    Bin bins[ROWS_PER_LANE];
#pragma unroll
    for (int i = 0; i < ROWS_PER_LANE; ++i) {
        const int at = min(begin + i * WARP + lane(), end - 1);
        rows[i] = source ? source[at] : u32(at - segment.begin);
    }
#pragma unroll
    for (int i = 0; i < ROWS_PER_LANE; ++i) bins[i] = column[rows[i]];
    if (is_cart) note_bins(bins, route.first_right, node);
    int n_right = 0;
#pragma unroll
    for (int i = 0; i < ROWS_PER_LANE; ++i) {
        const bool is_right = begin + i * WARP + lane() < end && goes_right(bins[i], route, index, buffer);
        rightward[i] = __ballot_sync(ALL_LANES, is_right);
        n_right += __popc(rightward[i]);
    }

    const int n_left = end - begin - n_right;
    u64 moved = 0;
    if (lane() == 0) {
        moved = atomicAdd(&segment.moved, u64(n_left) | u64(n_right) << 32);
        atomicAdd(&node.left_surplus, n_left - n_right);
    }
    moved = __shfl_sync(ALL_LANES, moved, 0);
    const int first_left = segment.begin + int(u32(moved)), first_right = segment.end - int(moved >> 32) - n_right;

    int rights_before = 0;
#pragma unroll
    for (int i = 0; i < ROWS_PER_LANE; ++i) {
        const int place = i * WARP + lane(), rights = rights_before + __popc(rightward[i] & lanes_below());
        if (begin + place < end) {
            target[rightward[i] >> lane() & 1 ? first_right + rights : first_left + place - rights] = rows[i];
        }
        rights_before += __popc(rightward[i]);
    }
}

// Each of `n_warps` warps takes stretches of the row list in turn, and visits each node that has rows there.
__device__ inline void move_stretches(int warp, int n_warps, const Page& page, const Rows& rows,
                                      const TreeBuffer& buffer, const Level& level, const GrowParams& params) {
    const int n_slots = count_slots(buffer, level), first = first_node(buffer, level.depth);
    const u32* source = has_list(level.depth, params) ? list_at(rows, level.depth) : nullptr;
    Segment* segments = segments_at(rows, level.depth);
    const int list_end = segments[n_slots - 1].end;
    for (i64 at = i64(warp) * STRETCH; at < list_end; at += i64(n_warps) * STRETCH) {
        const int stretch = at;
        int slot = 0;
        for (int length = n_slots; length > 1; length -= length / 2) {
            if (segments[slot + length / 2 - 1].end <= stretch) slot += length / 2;
        }
        for (; slot < n_slots && segments[slot].begin < stretch + STRETCH; ++slot) {
            const int begin = max(stretch, segments[slot].begin), end = min(stretch + STRETCH, segments[slot].end);
            const Route route = buffer.routes[first + slot];
            if (route.span == 0 || begin >= end) continue;
            const Bin* column = page.columns + i64(route.feature) * page.n_rows;
            move_rows(source, list_at(rows, level.depth + 1), begin, end, column, route, segments[slot], buffer,
                      first + slot, params.is_cart);
        }
    }
}

// Of a level that keeps its histograms.
__device__ inline Level level_below(const Level& level) {
    return {level.depth + 1, level.first_tree, 0, 2 * level.n_slots, true, false, level.has_all_rows};
}
