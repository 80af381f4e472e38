// SHAP values and interactions (see docs/internals.md). A warp's lanes are rows. They tour a tree together, depth
// first, each with a polynomial held as its values at N_POINTS points: on the way down the chance of reaching the node,
// and on the way up the sum of the leaves below, weighted by theirs. What an edge adds to a feature is rounded to an
// integer, so the order of trees and blocks cannot matter.
//
// A tour is of one tree, for one output and one pass. All that is the same for every row, and so every division, is
// worked out beforehand as a list of steps. Most cards run float64 at 1/32 rate or less.
#include "threads.cuh"
#include "walk.cuh"

constexpr int N_POINTS = 4;
constexpr int N_WEIGHTS = 24;  // for each state and point, what an edge does to the chance; then the same of its gains
constexpr int FIRST_GAIN = 12;
constexpr int N_KEPT = 128;  // one for each point and lane
constexpr int RIGHT_EDGE = -1;
enum State { FOLLOWS, STRAYS, HAS_STRAYED };

struct Edge {
    double share;
    double earlier_share;
    int earlier_depth;
    int n_nodes;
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

// An edge, and the split above it.
struct alignas(sizeof(Key) == 4 ? 16 : 8) Turn {
    double value;  // in fixed point, if the edge ends in a leaf
    Key first_right;
    Span span;
    int feature;
    int depth;          // where it ends, or 0 once the tour is over
    int earlier_depth;  // as in Edge, or RIGHT_EDGE
    int top_depth;      // of the highest edge whose leaves have all been seen after this one, or 0 if it is no leaf's
};

struct Step {
    double weights[N_WEIGHTS];
    Turn turn;
};

// The work of one launch. Its tours and warps of rows are as many as the grid has.
struct Batch {
    Step* steps;  // (n_tours, n_steps)
    i64 first_tour;
    int first_warp;
    int first_step;
    int n_steps;
};

// A thread owns one step of tour blockIdx.y, and finds its edge by the sizes of the subtrees.
extern "C" __global__ void list_steps(PackedTrees trees, Integral integral, Batch batch) {
    if (grid_thread() >= batch.n_steps) return;
    const i64 tour = batch.first_tour + blockIdx.y, round = tour / integral.n_passes / trees.n_outputs;
    const int width = trees.value_width, output = tour / integral.n_passes % trees.n_outputs;
    int node = trees.roots[round * (trees.n_outputs / width) + output / width], depth = 0, last_left = 0;
    KeyRoute route = {};
    const i64 place = batch.first_step + grid_thread() + 1;  // of the edge's node, in preorder
    for (int n_before = place < integral.edges[node].n_nodes ? int(place) : 0; n_before > 0;) {
        route = trees.routes[node];
        const int n_left = integral.edges[route.left].n_nodes;
        const bool is_right = --n_before >= n_left;
        node = route.left + is_right;
        ++depth;
        if (is_right) n_before -= n_left;
        else last_left = depth;
    }

    const Edge edge = integral.edges[node];
    Step& step = batch.steps[i64(blockIdx.y) * batch.n_steps + grid_thread()];
    step.turn = {trees.values[i64(node) * width + output % width] * integral.scale,
                 route.first_right,
                 route.span,
                 route.feature,
                 depth,
                 last_left == depth ? edge.earlier_depth : RIGHT_EDGE,
                 edge.n_nodes == 1 ? max(last_left, 1) : 0};
    const double both = edge.earlier_share * edge.share;
#pragma unroll 1
    for (int p = 0; p < N_POINTS; ++p) {
        const double t = integral.points[tour % integral.n_passes * N_POINTS + p], rest = 1.0 - t;
        const double before = edge.earlier_share * rest + t, after = both * rest + t;
        double *factors = step.weights + p, *gains = factors + FIRST_GAIN;
        factors[FOLLOWS * N_POINTS] = after / before;
        factors[STRAYS * N_POINTS] = both * rest / before;
        factors[HAS_STRAYED * N_POINTS] = edge.share;
        gains[FOLLOWS * N_POINTS] = (edge.earlier_share - both) / (after * before);
        gains[STRAYS * N_POINTS] = -1.0 / (rest * before);
        gains[HAS_STRAYED * N_POINTS] = 0.0;
    }
}

// The edge that the tour has taken to some depth.
struct Stop {
    double weights[N_WEIGHTS];
    double kept[N_KEPT];  // the chance of the node above while its left side is toured, and then that side's sum
    i64 feature;
    char states[WARP];
};

__device__ inline const double* gains_at(const Stop& stop) {
    return stop.weights + FIRST_GAIN + stop.states[lane()] * N_POINTS;
}

// Where one lane's sums for one output lie. The lanes past the last row have none.
struct Ledger {
    i64* sums;
    i64 n_rows;

    __device__ void credit(i64 cell, double amount) const {
        const i64 rounded = __double2ll_rn(amount);
        if (sums && rounded) add_atomically(sums + cell * n_rows, rounded);
    }
};

// Fills `products` and returns their sum.
__device__ inline double multiply(const double* amounts, const double* gains, double* products) {
#pragma unroll
    for (int p = 0; p < N_POINTS; ++p) products[p] = amounts[p] * gains[p];
    return products[0] + products[1] + products[2] + products[3];
}

__device__ inline void credit_edge(const Ledger& ledger, const double* current, const Stop* stops, int depth,
                                   bool has_pairs) {
    const i64 own = stops[depth - 1].feature;
    double amounts[N_POINTS], spare[N_POINTS];
    ledger.credit(has_pairs ? own * (own + 3) / 2 : own, multiply(current, gains_at(stops[depth - 1]), amounts));
#pragma unroll 1
    for (int above = 0; has_pairs && above < depth - 1; ++above) {
        const i64 high = max(own, stops[above].feature), low = min(own, stops[above].feature);
        if (high != low) ledger.credit(high * (high + 1) / 2 + low, multiply(amounts, gains_at(stops[above]), spare));
    }
}

// `keys` is the lane's own first key. Each step's loads are begun in the step before.
__device__ inline void take_steps(const Step* steps, int n_steps, const Key* keys, const u32* category_bits,
                                  bool has_pairs, const Ledger& ledger, Stop* stops, double* current) {
    const auto route_of = [](const Turn& turn) { return KeyRoute{turn.feature, 0, turn.first_right, turn.span}; };
    const auto key_of = [&](const Turn& turn) {
        return turn.earlier_depth == RIGHT_EDGE ? 0 : keys[used_feature(route_of(turn)) * ledger.n_rows];
    };
    const int place = min(lane(), N_WEIGHTS - 1);
    Turn next = steps[0].turn;
    double weight = steps[0].weights[place];
    Key key = key_of(next);
    for (int i = 1; i <= n_steps && next.depth > 0; ++i) {
        const Turn turn = next;
        Stop& stop = stops[turn.depth - 1];
        __syncwarp();  // others may still be reading what the last edge at this depth left
        if (lane() < N_WEIGHTS) stop.weights[place] = weight;
        if (lane() == 0) stop.feature = used_feature(route_of(turn));
        __syncwarp();
        next = steps[min(i, n_steps - 1)].turn;
        weight = steps[min(i, n_steps - 1)].weights[place];

        int state;
        if (turn.earlier_depth == RIGHT_EDGE) {  // the stop still tells of the left one
            state = stop.states[lane()];
            state = state == HAS_STRAYED ? state : FOLLOWS + STRAYS - state;
#pragma unroll
            for (int p = 0; p < N_POINTS; ++p) {
                const double chance = stop.kept[p * WARP + lane()];
                stop.kept[p * WARP + lane()] = current[p];
                current[p] = chance;
            }
        } else {
            const bool has_strayed = turn.earlier_depth > 0 && stops[turn.earlier_depth - 1].states[lane()] != FOLLOWS;
            state = has_strayed ? HAS_STRAYED : takes_right(route_of(turn), key, category_bits) ? STRAYS : FOLLOWS;
#pragma unroll
            for (int p = 0; p < N_POINTS; ++p) stop.kept[p * WARP + lane()] = current[p];
        }
        stop.states[lane()] = char(state);

        // Most of a forest's leaves hold nothing of a given class.
        const bool is_zero = turn.top_depth && !__double_as_longlong(turn.value);
        if (is_zero) {
#pragma unroll
            for (int p = 0; p < N_POINTS; ++p) current[p] = 0.0;
        } else {
#pragma unroll
            for (int p = 0; p < N_POINTS; ++p) current[p] *= stop.weights[state * N_POINTS + p];
        }
        key = key_of(next);
        if (!turn.top_depth) continue;

        if (!is_zero) {
#pragma unroll
            for (int p = 0; p < N_POINTS; ++p) current[p] *= turn.value;
            credit_edge(ledger, current, stops, turn.depth, has_pairs);
        }
#pragma unroll 1
        for (int depth = turn.depth - 1; depth >= turn.top_depth; --depth) {
#pragma unroll
            for (int p = 0; p < N_POINTS; ++p) current[p] += stops[depth].kept[p * WARP + lane()];
            credit_edge(ledger, current, stops, depth, has_pairs);
        }
    }
}

extern __shared__ double shared_stops[];

// Block (x, y) is one warp, and owns run x of the rows in tour y. `keys` is (n_used_features, n_rows) and `sums`
// (n_outputs, n_cells, n_rows). Trees that are too deep for shared memory, or too large for one launch, keep their
// stops in `spilled`, which is otherwise null. One more stop there holds the polynomial between launches.
extern "C" __global__ void add_contributions(const Key* keys, PackedTrees trees, Integral integral, Batch batch,
                                             i64* sums, i64 n_cells, i64 n_rows, Stop* spilled) {
    const i64 row = (i64(batch.first_warp) + blockIdx.x) * WARP + lane(), tour = batch.first_tour + blockIdx.y;
    const int pass = tour % integral.n_passes, output = tour / integral.n_passes % trees.n_outputs;
    const Ledger ledger = {row < n_rows ? sums + output * n_cells * n_rows + row : nullptr, n_rows};
    double current[N_POINTS];
#pragma unroll
    for (int p = 0; p < N_POINTS; ++p) current[p] = integral.weights[pass * N_POINTS + p];
    const auto run = [&](Stop* stops) {
        take_steps(batch.steps + i64(blockIdx.y) * batch.n_steps, batch.n_steps, keys + min(row, n_rows - 1),
                   trees.category_bits, integral.has_pairs, ledger, stops, current);
    };
    if (!spilled) return run(reinterpret_cast<Stop*>(shared_stops));

    Stop* stops = spilled + (i64(blockIdx.y) * gridDim.x + blockIdx.x) * integral.n_levels;
    double* saved = stops[integral.n_levels - 1].kept + lane();
#pragma unroll
    for (int p = 0; p < N_POINTS; ++p) current[p] = batch.first_step ? saved[p * WARP] : current[p];
    run(stops);
#pragma unroll
    for (int p = 0; p < N_POINTS; ++p) saved[p * WARP] = current[p];
}

// From `sums` to `values`, (n_rows, n_outputs, width) or with pairs (..., width, width). A thread owns one used feature
// of one row and output. A feature's interaction with itself is what those with the others leave of its SHAP value.
extern "C" __global__ void write_contributions(const i64* sums, i64 n_cells, i64 n_rows, PackedTrees trees,
                                               bool has_pairs, double unit, double* values, i64 width) {
    const int n_used = trees.n_used_features;
    for (i64 item = grid_thread(); item < n_rows * trees.n_outputs * n_used; item += grid_threads()) {
        const i64 line = item / n_used, own = item % n_used, place = line * width + trees.features[own];
        const i64* of_line = sums + line % trees.n_outputs * n_cells * n_rows + line / trees.n_outputs;
        i64 rest = has_pairs ? 2 * of_line[own * (own + 3) / 2 * n_rows] : of_line[own * n_rows];
        for (i64 other = 0; has_pairs && other < n_used; ++other) {
            if (other == own) continue;
            const i64 high = max(own, other), sum = of_line[(high * (high + 1) / 2 + min(own, other)) * n_rows];
            values[place * width + trees.features[other]] = double(sum) * unit;
            rest -= sum;
        }
        values[has_pairs ? place * width + trees.features[own] : place] = double(rest) * unit;
    }
}
