// Taking splits back. backends/cpu/trimming.py says why.
#include "threads.cuh"

constexpr int NONE = -1;

__device__ inline bool is_stronger(int a, int b, const Node* nodes) {
    return nodes[a].gain > nodes[b].gain || (nodes[a].gain == nodes[b].gain && a < b);
}

// Splits of a higher rank are taken first. Always taking the best on offer, that is the weakest gain on the path.
__device__ inline i64 rank_of(int index, const Node* nodes, const Rules& rules) {
    return rules.is_best_first ? __double_as_longlong(nodes[index].weakest) : (1ll << 31) - index;
}

// Of equal ranks, `a` comes before `b` if, from where their paths part, the weakest split on its path is the
// stronger. So each split can find its turn without a queue.
__device__ inline bool comes_first(int a, int b, const Node* nodes, const Rules& rules) {
    if (const i64 lead = rank_of(a, nodes, rules) - rank_of(b, nodes, rules)) return lead > 0;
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

// A block owns a tree, and a thread some of its nodes. It keeps the splits that lead to `rules.prune_gain` if
// `by_gain`, else those within `rules.max_leaves`.
extern "C" __global__ void trim_trees(Forest forest, Level roots, Rules rules, bool by_gain) {
    Node* nodes = forest.nodes;
    const int tree = roots.first_tree + blockIdx.x, root = forest.trees[tree].root, end = forest.cursor->n_nodes;
    const auto is_split = [&](int index) { return nodes[index].tree == tree && nodes[index].gain > 0.0; };
    for (int index = root + threadIdx.x; index < end; index += blockDim.x) {
        if (nodes[index].tree != tree) continue;
        double weakest = nodes[root].gain;
        for (int above = index; above != root; above = nodes[above].parent) weakest = fmin(weakest, nodes[above].gain);
        nodes[index].weakest = weakest;
        nodes[index].stays = 0;
    }
    __syncthreads();

    // The rank of the last split to stay, found bit by bit. Only splits of just that rank need their exact turn.
    i64 last_rank = 0;
    for (i64 bit = by_gain ? 0 : 1ll << 62; bit; bit /= 2) {
        int n_as_high = 0;
        for (int index = root + threadIdx.x; index < end; index += blockDim.x) {
            n_as_high += is_split(index) && rank_of(index, nodes, rules) >= (last_rank | bit);
        }
        if (block_sum(n_as_high) >= rules.max_leaves - 1) last_rank |= bit;
    }
    for (int index = root + threadIdx.x; index < end; index += blockDim.x) {
        if (!is_split(index)) continue;
        if (!by_gain) {
            const i64 rank = rank_of(index, nodes, rules);
            int turn = 0;
            for (int other = root; rank == last_rank && other < end; ++other) {
                turn += is_split(other) && comes_first(other, index, nodes, rules);
            }
            nodes[index].stays = rank >= last_rank && turn < rules.max_leaves - 1;
        } else if (nodes[index].gain >= rules.prune_gain) {
            int above = index;
            while (!atomicExch(&nodes[above].stays, 1) && above != root) above = nodes[above].parent;
        }
    }
    __syncthreads();
    for (int index = root + threadIdx.x; index < end; index += blockDim.x) {
        Node& node = nodes[index];
        if (node.tree != tree || node.stays) continue;
        node.gain = 0.0;
        node.is_cut = index != root && !nodes[node.parent].stays;
        forest.routes[index] = {0, index, 0, 0};
    }
}
