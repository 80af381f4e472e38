// SHAP values and interactions, as docs/shap.md derives them. A block is one warp, whose lanes are rows. They tour
// a tree together, depth first, each with a polynomial held as its values at N_POINTS points: on the way down the
// chance of reaching the node, and on the way up the sum of the leaves below, weighted by theirs. What an edge adds
// to a feature is rounded to an integer, so the order of trees and blocks cannot matter.
#include "threads.cuh"
#include "walk.cuh"

constexpr int N_POINTS = 4;
constexpr int N_WEIGHTS = 12;  // one for each state and point
constexpr int N_KEPT = 128;    // one for each point and lane
enum State { FOLLOWS, STRAYS, HAS_STRAYED };

struct Edge {
    double share;
    double earlier_share;
    int earlier_depth;
};

struct Integral {
    const Edge* edges;
    const double* points;
    const double* weights;
    double scale;
    int n_passes;
    int n_levels;
    bool has_pairs;
};

// One depth of the tour, and the edge that led there.
struct Stop {
    double kept[N_KEPT];  // the node's chance while its left side is toured, and then that side's sum
    double factors[N_WEIGHTS];  // what the edge does to the chance
    double gains[N_WEIGHTS];    // and to the weight of the leaves in its feature's value
    int parent;
    int feature;
    char states[WARP];
};

// Rows alike in state share these numbers, so each lane works out one of them, with a single division.
__device__ inline void weigh_edge(const Edge& edge, double t, Stop& stop) {
    const int place = lane() % N_WEIGHTS, state = place / N_POINTS;
    const bool is_gain = lane() >= N_WEIGHTS;
    const double both = edge.earlier_share * edge.share, rest = 1.0 - t;
    const double before = edge.earlier_share * rest + t, after = both * rest + t;
    double above = is_gain ? 0.0 : edge.share, below = 1.0;
    if (state == FOLLOWS) {
        above = is_gain ? edge.earlier_share - both : after;
        below = is_gain ? after * before : before;
    } else if (state == STRAYS) {
        above = is_gain ? -1.0 : both * rest;
        below = is_gain ? rest * before : before;
    }
    if (lane() < 2 * N_WEIGHTS) (is_gain ? stop.gains : stop.factors)[place] = above / below;
}

// Where one lane's sums for one output lie. The lanes past the last row have none.
struct Ledger {
    i64* sums;
    i64 n_rows;

    __device__ void credit(i64 cell, const double* amounts, const Stop& stop) const {
        const double* gains = stop.gains + stop.states[lane()] * N_POINTS;
        double total = 0.0;
#pragma unroll
        for (int p = 0; p < N_POINTS; ++p) total += amounts[p] * gains[p];
        const i64 rounded = __double2ll_rn(total);
        if (sums && rounded) add_atomically(sums + cell * n_rows, rounded);
    }
};

__device__ inline void credit_edge(const Ledger& ledger, const double* current, const Stop* stops, int depth,
                                   bool has_pairs) {
    const Stop& stop = stops[depth];
    const i64 own = stop.feature;
    ledger.credit(has_pairs ? own * (own + 3) / 2 : own, current, stop);
    if (!has_pairs) return;
    double amounts[N_POINTS];
#pragma unroll
    for (int p = 0; p < N_POINTS; ++p) amounts[p] = current[p] * stop.gains[stop.states[lane()] * N_POINTS + p];
    for (int above = 1; above < depth; ++above) {
        const i64 high = max(own, i64(stops[above].feature)), low = min(own, i64(stops[above].feature));
        if (high != low) ledger.credit(high * (high + 1) / 2 + low, amounts, stops[above]);
    }
}

// `keys` is the lane's own first key, and `k` the place of the output in a leaf.
__device__ inline void tour_tree(const PackedTrees& trees, const Integral& integral, int node, int k, int pass,
                                 const Key* keys, const Ledger& ledger, Stop* stops) {
    const double t = integral.points[pass * N_POINTS + lane() % N_POINTS];
    double current[N_POINTS];
#pragma unroll
    for (int p = 0; p < N_POINTS; ++p) current[p] = integral.weights[pass * N_POINTS + p];
    stops[0].states[lane()] = FOLLOWS;
    for (int depth = 0;;) {
        KeyRoute route = trees.routes[node];
        const auto kept = [&](int p) -> double& { return stops[depth].kept[p * WARP + lane()]; };
        const bool turns_right = route.left == node;
        if (turns_right) {
            const double value = trees.values[i64(node) * trees.value_width + k] * integral.scale;
#pragma unroll
            for (int p = 0; p < N_POINTS; ++p) current[p] *= value;
            for (;;) {
                if (depth == 0) return;
                credit_edge(ledger, current, stops, depth, integral.has_pairs);
                const int child = node;
                node = stops[depth--].parent;
                route = trees.routes[node];
                if (child == route.left) break;
#pragma unroll
                for (int p = 0; p < N_POINTS; ++p) current[p] += kept(p);
            }
        }
#pragma unroll
        for (int p = 0; p < N_POINTS; ++p) {
            const double chance = turns_right ? kept(p) : current[p];
            kept(p) = current[p];
            current[p] = chance;
        }

        const Edge edge = integral.edges[route.left + turns_right];
        const Key key = keys[used_feature(route) * ledger.n_rows];
        const bool follows = takes_right(route, key, trees.category_bits) == turns_right;
        const bool has_strayed = stops[edge.earlier_depth].states[lane()] != FOLLOWS;
        const int state = has_strayed ? HAS_STRAYED : follows ? FOLLOWS : STRAYS;
        Stop& stop = stops[++depth];
        __syncwarp();  // others may still be reading what the last edge at this depth left
        weigh_edge(edge, t, stop);
        stop.states[lane()] = char(state);
        if (lane() == 0) stop.parent = node, stop.feature = used_feature(route);
        __syncwarp();
#pragma unroll
        for (int p = 0; p < N_POINTS; ++p) current[p] *= stop.factors[state * N_POINTS + p];
        node = route.left + turns_right;
    }
}

extern __shared__ double shared_stops[];

// `keys` is (n_used_features, n_rows) and `sums` (n_outputs, n_cells, n_rows). Trees too deep for shared memory keep
// their stops in `spilled`, which is otherwise null. Neighbouring blocks tour the same tree, which the caches hold.
extern "C" __global__ void add_contributions(const Key* keys, PackedTrees trees, Integral integral, i64* sums,
                                             i64 n_cells, i64 n_rows, Stop* spilled) {
    const int n_groups = trees.n_outputs / trees.value_width;
    const i64 n_stripes = (n_rows + WARP - 1) / WARP;
    const i64 n_tours = i64(trees.n_rounds) * trees.n_outputs * integral.n_passes;
    for (i64 task = blockIdx.x; task < n_stripes * n_tours; task += gridDim.x) {
        const i64 row = task % n_stripes * WARP + lane(), tour = task / n_stripes / integral.n_passes;
        const int pass = task / n_stripes % integral.n_passes, output = tour % trees.n_outputs;
        const int root = trees.roots[tour / trees.n_outputs * n_groups + output / trees.value_width];
        const Ledger ledger = {row < n_rows ? sums + output * n_cells * n_rows + row : nullptr, n_rows};
        const auto run = [&](Stop* stops) {
            const Key* of_row = keys + min(row, n_rows - 1);
            tour_tree(trees, integral, root, output % trees.value_width, pass, of_row, ledger, stops);
        };
        if (spilled) run(spilled + i64(blockIdx.x) * integral.n_levels);
        else run(reinterpret_cast<Stop*>(shared_stops));
    }
}
