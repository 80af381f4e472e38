// From a table of floats to bins.
#include "table.cuh"
#include "threads.cuh"

struct Cuts {
    const Key* keys;
    const int* offsets;
    Key* ranges;  // the lowest key seen in each cell, then the highest
    int n_features;
    int n_cells;
    int tile_width;
};

struct alignas(4 * sizeof(Bin)) FourBins {
    Bin of[4];
};

__device__ inline int bin_and_note(Key key, int feature, const Cuts& cuts) {
    const int first_cell = cuts.offsets[feature];
    int cell = first_cell;
    for (int length = cuts.offsets[feature + 1] - first_cell; length > 1; length -= length / 2) {
        if (cuts.keys[cell + length / 2 - 1] < key) cell += length / 2;
    }
    // A range only widens, so a stale read costs a needless atomic and nothing else. Few values need one.
    Key* lowest = cuts.ranges + cell;
    Key* highest = lowest + cuts.n_cells;
    if (key < *lowest) atomicMin(lowest, key);
    if (key > *highest) atomicMax(highest, key);
    return cell - first_cell;
}

// A thread owns one row of one tile at a time. A warp thus searches the cuts of a single feature, which
// lie in a few cache lines, and writes neighbouring entries of its column.
extern "C" __global__ void bin_chunk(Chunk chunk, Cuts cuts, Page page) {
    for (int tile = blockIdx.y; tile * cuts.tile_width < cuts.n_features; tile += gridDim.y) {
        for (i64 row = grid_thread(); row < chunk.n_rows; row += grid_threads()) {
            const i64 page_row = chunk.first_row + row;
            FourBins* in_tile = (FourBins*)(page.tiles + (i64(tile) * page.n_rows + page_row) * cuts.tile_width);
            for (int column = 0; column < cuts.tile_width; column += 4) {
                FourBins bins = {};
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const int feature = tile * cuts.tile_width + column + i;
                    if (feature >= cuts.n_features) continue;
                    bins.of[i] = bin_and_note(read_key(chunk, row, feature), feature, cuts);
                    page.columns[i64(feature) * page.n_rows + page_row] = bins.of[i];
                }
                in_tile[column / 4] = bins;
            }
        }
    }
}
