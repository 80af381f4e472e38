// Sums of the rows' statistics per (job, feature, bin).
//
// The launcher also defines:
//   TILE_WIDTH       features in a row of a tile: 4, 8, 16 or 32
//   SHARED_COLUMNS   columns of the histogram in shared memory: a multiple of TILE_WIDTH, at most 32
//   Word             the unsigned integer that holds four bins
//
// Shared memory holds int32 sums as [bin][statistic][column]. With 32 columns the bank is the column. A
// thread adds four neighbouring bins of a row, and each group of 8 lanes starts at a different one of the
// four, so the 32 lanes of an atomic always hit 32 different columns, whatever the data:
//
//   lanes 0-7  (one row)    columns 0 4 8 ... 28, then 1 5 9 ... 29, ...
//   lanes 8-15 (the next)   columns 1 5 9 ... 29, then 0 4 8 ... 28, ...
//
// A narrower tile has several copies of each feature's column.
//
// A shared sum starts at 2^30, so its sign bit shows when it has drifted by that much either way. A thread
// that sees the bit moves the sum to the int64 one in global memory. Rows too large for that to happen in
// time go to global memory directly.
#pragma once
#include "jobs.cuh"

struct HistogramShape {
    int shared_bins;      // higher bins go straight to global memory
    int job_overhead;     // what emptying shared memory costs, in rows
    int min_share;        // the least work worth a block
    int max_direct_rows;  // this few rows go straight to global memory
};

constexpr int LANES_PER_ROW = TILE_WIDTH / 4;
constexpr int BIN_BITS = 8 * sizeof(Bin);
constexpr int ROWS_IN_FLIGHT = 4;  // per thread
constexpr int MAX_THREADS = 1024;
constexpr int EMPTY = 1 << 30;
// Once a sum has drifted by 2^30, each thread that shares its column adds at most once more before it is moved.
constexpr float LARGEST_SHARED = (1 << 30) / (2 * 4 * MAX_THREADS / SHARED_COLUMNS);

extern __shared__ int shared_sums[];

// Some rows of one job, and one tile of its features.
struct Piece {
    const u32* rows;  // null if they are the first of `words` and `stats`
    int n_rows;
    const Word* words;
    const Stats* stats;
    float scale[N_STATS];
    int job;
    int first_feature;
    int shared_bins;  // 0 sends every row straight to global memory
};

__device__ inline int drift(int shared_sum) { return int(u32(shared_sum) - EMPTY); }

// A thread's `step`-th bin of a row is bin `step ^ turn()` of its four.
__device__ inline int turn() { return lane() / 8; }

__device__ inline int column_at(int step) { return (lane() % 8 * 4 + (step ^ turn())) % SHARED_COLUMNS; }

__device__ inline int bin_at(Word word, int step) {
    if (sizeof(Bin) == 1) return __byte_perm(word, 0, 0x4440 + (step ^ turn()));
    return Bin(word >> (step ^ turn()) * BIN_BITS);
}

__device__ inline int* shared_cell(Word word, int step) {
    return shared_sums + bin_at(word, step) * (N_STATS * SHARED_COLUMNS) + column_at(step);
}

__device__ inline i64* built_sums(const Piece& piece, const Search& search, int cell) {
    return search.built + (i64(piece.job) * search.n_cells + cell) * N_STATS;
}

__device__ inline void add_to_global(const Piece& piece, const Search& search, int column, int bin, int k, i64 sum) {
    const int feature = piece.first_feature + column % TILE_WIDTH;
    if (sum != 0 && feature < search.n_features) {
        add_atomically(built_sums(piece, search, search.offsets[feature] + bin) + k, sum);
    }
}

__device__ inline void add_row(const Piece& piece, const Search& search, Word word, Stats stats) {
    bool fits_shared = piece.shared_bins > 0;
#pragma unroll
    for (int k = 0; k < N_STATS; ++k) {
        stats.of[k] *= piece.scale[k];
        fits_shared &= fabsf(stats.of[k]) < LARGEST_SHARED;
    }
    if (sizeof(Bin) > 1) {
#pragma unroll
        for (int step = 0; step < 4; ++step) fits_shared &= bin_at(word, step) < piece.shared_bins;
    }
    if (!fits_shared) {
#pragma unroll 1
        for (int step = 0; step < 4; ++step) {
#pragma unroll
            for (int k = 0; k < N_STATS; ++k) {
                add_to_global(piece, search, column_at(step), bin_at(word, step), k, __float2ll_rn(stats.of[k]));
            }
        }
        return;
    }

    int signs = 0;
#pragma unroll
    for (int step = 0; step < 4; ++step) {
#pragma unroll
        for (int k = 0; k < N_STATS; ++k) {
            signs |= atomicAdd(shared_cell(word, step) + k * SHARED_COLUMNS, __float2int_rn(stats.of[k]));
        }
    }
    if (signs >= 0) return;
#pragma unroll 1
    for (int step = 0; step < 4; ++step) {
#pragma unroll
        for (int k = 0; k < N_STATS; ++k) {
            const int sum = atomicExch(shared_cell(word, step) + k * SHARED_COLUMNS, EMPTY);
            add_to_global(piece, search, column_at(step), bin_at(word, step), k, drift(sum));
        }
    }
}

// Row numbers are loaded a pass ahead of the bins and statistics that they lead to. A load past the end
// repeats the last row, so that no load waits for a branch.
__device__ inline void add_rows(const Piece& piece, const Search& search) {
    const int stride = blockDim.x / LANES_PER_ROW, first = threadIdx.x / LANES_PER_ROW, last = piece.n_rows - 1;
    const auto row_at = [&](int place) { return piece.rows ? piece.rows[place] : u32(place); };
    u32 rows[ROWS_IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < ROWS_IN_FLIGHT; ++i) rows[i] = row_at(min(first + i * stride, last));
    for (int place = first; place <= last; place += ROWS_IN_FLIGHT * stride) {
        Word words[ROWS_IN_FLIGHT];
        Stats stats[ROWS_IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < ROWS_IN_FLIGHT; ++i) {
            words[i] = piece.words[u64(rows[i]) * LANES_PER_ROW];
            stats[i] = piece.stats[rows[i]];
            rows[i] = row_at(min(place + (ROWS_IN_FLIGHT + i) * stride, last));
        }
#pragma unroll
        for (int i = 0; i < ROWS_IN_FLIGHT; ++i) {
            if (place + i * stride <= last) add_row(piece, search, words[i], stats[i]);
        }
    }
}

// Moves the shared sums to global memory. Four neighbouring lanes fill one 32-byte sector there.
__device__ inline void empty_shared(const Piece& piece, const Search& search) {
    const int column = threadIdx.x / 4 % TILE_WIDTH, feature = piece.first_feature + column;
    if (feature >= search.n_features) return;  // padding: its sums are never read
    const int first_cell = search.offsets[feature];
    const int n_sums = min(search.offsets[feature + 1] - first_cell, piece.shared_bins) * N_STATS;
    for (int i = threadIdx.x / (4 * TILE_WIDTH) * 4 + threadIdx.x % 4; i < n_sums; i += blockDim.x / TILE_WIDTH) {
        i64 sum = 0;
#pragma unroll
        for (int copy = 0; copy < SHARED_COLUMNS; copy += TILE_WIDTH) {
            sum += drift(shared_sums[i * SHARED_COLUMNS + copy + column]);
            shared_sums[i * SHARED_COLUMNS + copy + column] = EMPTY;
        }
        if (sum != 0) add_atomically(built_sums(piece, search, first_cell) + i, sum);
    }
}

__device__ inline int count_tiles(const Search& search) { return (search.n_features + TILE_WIDTH - 1) / TILE_WIDTH; }

// The block adds up one tile for one of `n_shares` equal shares of the level's work, which may span several jobs.
__device__ inline void build_share(int tile, int number, int n_shares, const Page& page, const Rows& rows,
                                   const TreeBuffer& buffer, const Search& search, const Level& level,
                                   const GrowParams& params, const HistogramShape& shape) {
    const int n_jobs = count_jobs(buffer, level);
    const i64* starts = rows.work_starts;
    const i64 share = max(starts[n_jobs] / n_shares + 1, i64(shape.min_share));
    const i64 begin = number * share, end = min(begin + share, starts[n_jobs]);
    if (begin >= end) return;

    int index = 0;
    for (int length = n_jobs; length > 1; length -= length / 2) {
        if (starts[index + length / 2] <= begin) index += length / 2;
    }
    for (int i = threadIdx.x; i < shape.shared_bins * N_STATS * SHARED_COLUMNS; i += blockDim.x) shared_sums[i] = EMPTY;

    for (; starts[index] < end; ++index) {
        const i64 first_row = starts[index] + shape.job_overhead;
        const i64 skipped = max(begin - first_row, 0ll), n_rows = min(end, starts[index + 1]) - first_row - skipped;
        if (n_rows <= 0) continue;
        const Job job = job_at(index, buffer, level, params);
        Piece piece;
        const u32* listed = list_at(rows, level.depth) + segments_at(rows, level.depth)[job.slot].begin;
        piece.rows = has_list(level.depth, params) ? listed + skipped : nullptr;
        const i64 offset = piece.rows ? 0 : skipped;
        piece.n_rows = n_rows;
        piece.words = (const Word*)page.tiles + (i64(tile) * page.n_rows + offset) * LANES_PER_ROW;
        piece.words += lane() % LANES_PER_ROW;
        piece.stats = (const Stats*)rows.stats + i64(job.tree) * page.n_rows + offset;
        for (int k = 0; k < N_STATS; ++k) piece.scale[k] = buffer.trees[job.tree].scale[k];
        piece.job = index;
        piece.first_feature = tile * TILE_WIDTH;
        piece.shared_bins = n_rows > shape.max_direct_rows ? shape.shared_bins : 0;

        __syncthreads();  // shared memory is empty
        add_rows(piece, search);
        __syncthreads();  // shared memory holds every row
        empty_shared(piece, search);
    }
}
