// Fitted trees as backends/predict.py lays them out, the rows that walk them, and the way a key takes at a node.
#pragma once
#include "table.cuh"

constexpr int MISSING_BIT = 0;
constexpr int FIRST_CODE_BIT = 1;

struct alignas(sizeof(Key) == 4 ? 16 : 8) KeyRoute {
    int feature;
    int left;
    Key first_right;
    Span span;
};

struct PackedTrees {
    const KeyRoute* routes;
    const u32* category_bits;  // null if no split is by category
    const double* values;
    const int* roots;
    const int* depths;
    const int* features;
    const double* base_scores;
    int n_rounds;
    int n_outputs;
    int n_used_features;
    int value_width;
};

// Consecutive rows of a table. If it is sparse, the chunk's one column holds the stored entries.
struct Source {
    Chunk chunk;
    const i64* row_starts;  // null if the table is dense
    const int* columns;
    Key absent;
};

__device__ inline Key read_key(const Source& source, i64 row, int column) {
    if (!source.row_starts) return read_key(source.chunk, row, column);
    const i64 end = source.row_starts[row + 1];
    i64 low = source.row_starts[row], high = end;
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (source.columns[middle] < column) low = middle + 1;
        else high = middle;
    }
    return low < end && source.columns[low] == column ? read_key(source.chunk, low, 0) : source.absent;
}

// The whole part of the value of a key that is not negative, or 2^31 if that is less.
__device__ inline u32 whole_part(Key key) {
    constexpr int FRACTION_BITS = sizeof(Key) == 4 ? 23 : 52, BIAS = sizeof(Key) == 4 ? 127 : 1023;
    const int exponent = int(key >> FRACTION_BITS) - BIAS;
    const u32 digits = u32(Span(key) << (8 * sizeof(Key) - 1 - FRACTION_BITS) >> (8 * sizeof(Key) - 32)) | 1u << 31;
    return exponent < 0 ? 0 : exponent > 30 ? 1u << 31 : digits >> (31 - exponent);
}

__device__ inline int used_feature(const KeyRoute& route) { return route.feature ^ (route.feature >> 31); }

__device__ inline bool passes_threshold(const KeyRoute& route, Key key) {
    return Span(key) - Span(route.first_right) < route.span;
}

// As in XGBoost, a fractional code is rounded down and a negative one is in no set.
__device__ inline bool takes_right(const KeyRoute& route, Key key, const u32* category_bits) {
    if (route.feature >= 0) return passes_threshold(route, key);
    if (key < 0) return false;
    const u32 place = key == MISSING_KEY ? MISSING_BIT : whole_part(key) + FIRST_CODE_BIT;
    return place < route.span && (category_bits[route.first_right + place / 32] >> place % 32 & 1);
}
