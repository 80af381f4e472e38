// A binned table as a list of entries. gpuboost/backends/layout.py explains each field.
#pragma once
#include "layout.cuh"

struct SparsePage {
    const int* absent_bins;
    const int* offsets;
    const i64* column_starts;
    const int* rows;
    const int* cells;
    const i64* row_starts;
    const int* row_cells;
    int n_rows;
    int n_features;
};

// The first place from `begin` to `end` whose item is at least `wanted`.
template <typename T>
__device__ inline i64 first_at_least(const T* items, i64 begin, i64 end, T wanted) {
    while (begin < end) {
        const i64 middle = (begin + end) / 2;
        if (items[middle] < wanted) {
            begin = middle + 1;
        } else {
            end = middle;
        }
    }
    return begin;
}

__device__ inline int bin_at(const SparsePage& page, i64 row, int feature) {
    const i64 end = page.row_starts[row + 1];
    const i64 entry = first_at_least(page.row_cells, page.row_starts[row], end, page.offsets[feature]);
    const bool is_stored = entry < end && page.row_cells[entry] < page.offsets[feature + 1];
    return is_stored ? page.row_cells[entry] - page.offsets[feature] : page.absent_bins[feature];
}
