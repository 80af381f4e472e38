// Reading a table of floats as ordered integers; see backends/keys.py. No float is compared or converted,
// so flushing subnormals to zero changes nothing.
#pragma once
#include "layout.cuh"

constexpr Key MISSING_KEY = Key(~Span(0) >> 1);
constexpr Key INFINITY_KEY = Key(sizeof(Key) == 4 ? 0x7F800000ll : 0x7FF0000000000000ll);

// Consecutive rows of a table, with any strides.
struct Chunk {
    const Key* bits;
    i64 row_step;
    i64 column_step;
    int first_row;  // in the table
    int n_rows;
};

__device__ inline Key read_key(const Chunk& chunk, i64 row, int column) {
    const Key bits = chunk.bits[row * chunk.row_step + column * chunk.column_step];
    const Key magnitude = bits & MISSING_KEY;
    return magnitude > INFINITY_KEY ? MISSING_KEY : bits < 0 ? -magnitude : magnitude;
}

// The keys of some rows and columns of a table, (n_columns, length).
struct KeyColumns {
    Key* keys;
    i64* weights;  // one for each key, or null if all count alike
    int length;
    int n_columns;
};
