// Adding a round's trees to the scores of binned rows. A leaf leads to itself, so a walk takes a fixed number
// of steps and never branches.
#include "threads.cuh"

constexpr int WALKS_IN_FLIGHT = 4;  // per thread: each step waits for two loads, which other walks can hide

// A thread owns a few rows of one output, a grid apart.
extern "C" __global__ void update_scores(Page page, double* scores, TreeBuffer buffer) {
    for (int output = blockIdx.y; output < buffer.n_outputs; output += gridDim.y) {
        const Tree tree = buffer.trees[output];
        for (i64 first = grid_thread(); first < page.n_rows; first += WALKS_IN_FLIGHT * grid_threads()) {
            int nodes[WALKS_IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < WALKS_IN_FLIGHT; ++i) nodes[i] = tree.root;
            for (int step = 0; step < tree.depth; ++step) {
#pragma unroll
                for (int i = 0; i < WALKS_IN_FLIGHT; ++i) {
                    const i64 row = min(first + i * grid_threads(), i64(page.n_rows) - 1);
                    const Route route = buffer.routes[nodes[i]];
                    const int bin = page.columns[i64(route.feature) * page.n_rows + row];
                    nodes[i] = route.left + goes_right(bin, route, nodes[i], buffer);
                }
            }
#pragma unroll
            for (int i = 0; i < WALKS_IN_FLIGHT; ++i) {
                const i64 row = first + i * grid_threads();
                if (row < page.n_rows) scores[i64(output) * page.n_rows + row] += buffer.nodes[nodes[i]].value;
            }
        }
    }
}
