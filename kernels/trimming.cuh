// Taking splits back. backends/cpu/hist/trimming.py says why.
#pragma once
#include "threads.cuh"

constexpr int NONE = -1;
constexpr int DIGIT_BITS = 8, N_DIGITS = 1 << DIGIT_BITS, DIGITS_PER_LANE = N_DIGITS / WARP;

__device__ inline bool is_stronger(int a, int b, const Node* nodes) {
    return nodes[a].gain > nodes[b].gain || (nodes[a].gain == nodes[b].gain && a < b);
}

// Splits of a higher rank are taken first. Always taking the best on offer, that is the weakest gain on the path.
__device__ inline i64 rank_of(int index, const Node* nodes, const GrowParams& params) {
    if (!params.is_best_first) return i64(0x7FFFFFFF - index) << 32;
    return min(__double_as_longlong(nodes[index].weakest), __double_as_longlong(nodes[index].gain));
}

// Of equal ranks, `a` comes before `b` if, from where their paths part, the weakest split on its path is the
// stronger. So each split can find its turn without a queue.
__device__ inline bool comes_first(int a, int b, const Node* nodes) {
    int weakest_of_a = NONE, weakest_of_b = NONE;
    while (a != b) {
        if (a > b) {
            if (weakest_of_a == NONE || is_stronger(weakest_of_a, a, nodes)) weakest_of_a = a;
            a = nodes[a].parent;
        } else {
            if (weakest_of_b == NONE || is_stronger(weakest_of_b, b, nodes)) weakest_of_b = b;
            b = nodes[b].parent;
        }
    }
    return weakest_of_b != NONE && (weakest_of_a == NONE || is_stronger(weakest_of_a, weakest_of_b, nodes));
}

// The nodes of one tree lie among those of the others that grow with it.
struct TreeNodes {
    Node* nodes;
    int tree, root, end;

    __device__ bool is_split(int index) const {
        return index < end && nodes[index].tree == tree && __double_as_longlong(nodes[index].gain) > 0;
    }
};

// The splits whose rank is above `rank` stay, and `n_tied` of those that have just that rank.
struct Cutoff {
    i64 rank;
    int n_tied;
};

// A radix selection of the highest `n_wanted` ranks. It ends as soon as a digit parts them from the rest.
__device__ inline Cutoff find_cutoff(int n_wanted, const TreeNodes& tree, const GrowParams& params) {
    __shared__ int counts[N_DIGITS];
    i64 prefix = 0;
    for (int shift = 64 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        for (int digit = threadIdx.x; digit < N_DIGITS; digit += blockDim.x) counts[digit] = 0;
        __syncthreads();  // the counts are zero
        for (int index = tree.root + threadIdx.x; index < tree.end; index += blockDim.x) {
            if (!tree.is_split(index)) continue;
            const i64 digit = (rank_of(index, tree.nodes, params) - prefix) >> shift;
            if (0 <= digit && digit < N_DIGITS) atomicAdd(&counts[digit], 1);
        }
        __syncthreads();  // the counts are complete

        // Every warp finds the digit for itself. A lane owns a run of digits, from the top down.
        const int top = N_DIGITS - 1 - lane() * DIGITS_PER_LANE;
        int own = 0, digit = top;
        for (int i = 0; i < DIGITS_PER_LANE; ++i) own += counts[top - i];
        int n_above = warp_running_sum(own) - own;
        const int owner = 31 - __popc(__ballot_sync(ALL_LANES, n_above >= n_wanted));
        while (digit > top + 1 - DIGITS_PER_LANE && n_above + counts[digit] < n_wanted) n_above += counts[digit--];
        const int n_equal = __shfl_sync(ALL_LANES, counts[digit], owner);
        prefix += i64(__shfl_sync(ALL_LANES, digit, owner)) << shift;
        n_wanted -= __shfl_sync(ALL_LANES, n_above, owner);
        if (n_equal == n_wanted) return {prefix - 1, 0};
        __syncthreads();  // the counts have been read
    }
    return {prefix, n_wanted};
}

// Marks the splits within `params.max_leaves`. A warp counts the turn of each tied split that one of its lanes owns.
__device__ inline void mark_first_splits(const TreeNodes& tree, const GrowParams& params) {
    const int n_wanted = params.max_leaves - 1;
    const Cutoff cutoff = n_wanted ? find_cutoff(n_wanted, tree, params) : Cutoff{0x7FFFFFFFFFFFFFFFll, 0};
    const auto lead = [&](int index) {
        return tree.is_split(index) ? rank_of(index, tree.nodes, params) - cutoff.rank : -1;
    };
    for (int first = tree.root + threadIdx.x - lane(); first < tree.end; first += blockDim.x) {
        const int index = first + lane();
        bool stays = lead(index) > 0;
        for (u32 tied = __ballot_sync(ALL_LANES, cutoff.n_tied && lead(index) == 0); tied; tied &= tied - 1) {
            const int split = first + __ffs(tied) - 1;
            int turn = 0;
            for (int other = tree.root + lane(); other < tree.end; other += WARP) {
                turn += lead(other) == 0 && comes_first(other, split, tree.nodes);
            }
            turn = warp_reduce(turn, [](int a, int b) { return a + b; });
            if (split == index) stays = turn < cutoff.n_tied;
        }
        if (tree.is_split(index)) tree.nodes[index].stays = stays;
    }
}

// Marks the splits that lead to one that gains `params.prune_gain`.
__device__ inline void mark_paying_splits(const TreeNodes& tree, const GrowParams& params) {
    Node* nodes = tree.nodes;
    for (int index = tree.root + threadIdx.x; index < tree.end; index += blockDim.x) {
        if (tree.is_split(index)) nodes[index].stays = 0;
    }
    __syncthreads();  // no mark is left from before
    for (int index = tree.root + threadIdx.x; index < tree.end; index += blockDim.x) {
        if (!tree.is_split(index) || nodes[index].gain < params.prune_gain) continue;
        int above = index;
        while (!atomicExch(&nodes[above].stays, 1) && above != tree.root) above = nodes[above].parent;
    }
}

// The block keeps the splits of a tree that pay if `by_gain`, else those within `params.max_leaves`.
__device__ inline void trim_tree(int number, bool by_gain, const TreeBuffer& buffer, const GrowParams& params) {
    const TreeNodes tree = {buffer.nodes, number, buffer.trees[number].root, buffer.cursor->n_nodes};
    if (by_gain) {
        mark_paying_splits(tree, params);
    } else {
        int n_splits = 0;
        for (int index = tree.root + threadIdx.x; index < tree.end; index += blockDim.x) {
            n_splits += tree.is_split(index);
        }
        if (block_sum(n_splits) < params.max_leaves) return;
        mark_first_splits(tree, params);
    }
    __syncthreads();  // no thread still compares gains
    for (int index = tree.root + threadIdx.x; index < tree.end; index += blockDim.x) {
        if (!tree.is_split(index) || tree.nodes[index].stays) continue;
        const int left = buffer.routes[index].left;
        tree.nodes[left].is_cut = tree.nodes[left + 1].is_cut = 1;
        tree.nodes[index].gain = 0.0;
        buffer.routes[index] = {0, index, 0, 0};
    }
}

// Moves `array[from * stride]` down to `array[to * stride]`, unless `to` is NONE. All the block must call it.
template <typename T>
__device__ inline void move_down(T* array, i64 stride, int from, int to) {
    T item = {};
    if (to != NONE) item = array[from * stride];
    __syncthreads();  // before anything takes its place
    if (to != NONE) array[to * stride] = item;
}

// The block closes the gaps that trimming has left in the trees from `first_tree` on, so that the node array needs
// room for cut nodes only while a tree grows. Roots stay where they are.
__device__ inline void drop_cut_nodes(int first_tree, int n_trees, const TreeBuffer& buffer) {
    Node* nodes = buffer.nodes;
    const int begin = buffer.trees[first_tree].root, end = buffer.cursor->n_nodes;
    for (int slot = threadIdx.x; slot < n_trees; slot += blockDim.x) buffer.trees[first_tree + slot].depth = 0;
    int n_nodes = begin;
    for (int index = begin + threadIdx.x; index - int(threadIdx.x) < end; index += blockDim.x) {
        const bool is_kept = index < end && !nodes[index].is_cut;
        const BlockSum kept = block_running_sum(is_kept);
        if (index < end) nodes[index].stays = is_kept ? n_nodes + kept.before : NONE;  // now its new place
        n_nodes += kept.total;
    }
    __syncthreads();  // every node knows its place
    for (int index = begin + threadIdx.x; index < end; index += blockDim.x) {
        Node& node = nodes[index];
        if (node.is_cut) continue;
        buffer.routes[index].left = nodes[buffer.routes[index].left].stays;
        if (node.depth) node.parent = nodes[node.parent].stays;
        atomicMax(&buffer.trees[node.tree].depth, node.depth);
    }
    for (int index = begin + threadIdx.x; index - int(threadIdx.x) < end; index += blockDim.x) {
        const int place = index < end ? nodes[index].stays : NONE;
        for (int word = 0; word < buffer.set_words; ++word) {
            move_down(buffer.sets + word, buffer.set_words, index, place);
        }
        move_down(buffer.routes, 1, index, place);
        move_down(nodes, 1, index, place);
    }
    if (threadIdx.x == 0) buffer.cursor->n_nodes = n_nodes;
}
