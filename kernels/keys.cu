// From a table to columns of keys, and a radix sort of each column: a byte a pass, the lowest first.
//
// A pass divides each column into stretches, a block to each. A few long columns thus fill the device as well as many
// short ones, and a block adds to only 256 runs of its output, so the cache can join its writes into whole sectors.
#include "table.cuh"
#include "threads.cuh"

constexpr int COLUMNS_PER_THREAD = 8;  // a sector of a row
constexpr int N_DIGITS = 256;          // and the threads of a block that sorts
constexpr int KEYS_PER_THREAD = 8;

struct Selection {
    const i64* rows;      // null for all
    const int* features;  // null for all that the chunk has
    const i64* weights;    // of each row of the whole table, or null
    bool has_other_rows;  // the chunk is the whole table, and not a run of the selected rows
};

// A thread owns a selected row in a few neighbouring columns, so it reads whole sectors and its warp writes lines.
extern "C" __global__ void gather_keys(Chunk chunk, Selection selection, KeyColumns out) {
    for (int first = blockIdx.y * COLUMNS_PER_THREAD; first < out.n_columns; first += gridDim.y * COLUMNS_PER_THREAD) {
        for (i64 i = grid_thread(); i < chunk.n_rows; i += grid_threads()) {
            const i64 place = chunk.first_row + i, row = selection.rows ? selection.rows[place] : place;
            const i64 weight = selection.weights ? selection.weights[row] : 0;
#pragma unroll 1
            for (int column = first; column < min(first + COLUMNS_PER_THREAD, out.n_columns); ++column) {
                const int feature = selection.features ? selection.features[column] : column;
                out.keys[i64(column) * out.length + place] =
                    read_key(chunk, selection.has_other_rows ? row : i, feature);
                if (selection.weights) out.weights[i64(column) * out.length + place] = weight;
            }
        }
    }
}

__device__ inline int digit_of(Key key, int shift) { return (Span(key) ^ ~Span(MISSING_KEY)) >> shift & N_DIGITS - 1; }

// Where a stretch of the block's column begins, among the keys of all columns.
__device__ inline i64 stretch_start(const KeyColumns& columns, int stretch) {
    return i64(blockIdx.x) * columns.length + i64(stretch) * columns.length / gridDim.y;
}

// Block (x, y) owns stretch y of column x. `counts` is (n_columns, n_stretches, N_DIGITS).
extern "C" __global__ void __launch_bounds__(N_DIGITS) count_key_digits(KeyColumns from, int shift, int* counts) {
    __shared__ int own[N_DIGITS];
    own[threadIdx.x] = 0;
    __syncthreads();
    const i64 end = stretch_start(from, blockIdx.y + 1);
#pragma unroll 4
    for (i64 i = stretch_start(from, blockIdx.y) + threadIdx.x; i < end; i += N_DIGITS) {
        atomicAdd(&own[digit_of(from.keys[i], shift)], 1);
    }
    __syncthreads();
    counts[(i64(blockIdx.x) * gridDim.y + blockIdx.y) * N_DIGITS + threadIdx.x] = own[threadIdx.x];
}

// Counts the lanes' digits in the warp's own `counts`, and returns how many like the lane's came before it.
// A negative digit is not counted.
__device__ inline int rank_in_warp(int digit, int* counts) {
    const u32 alike = __match_any_sync(ALL_LANES, digit);
    const int leader = __ffs(alike) - 1;
    const int earlier = lane() == leader && digit >= 0 ? atomicAdd(&counts[digit], __popc(alike)) : 0;
    return __shfl_sync(ALL_LANES, earlier, leader) + __popc(alike & lanes_below());
}

// The same blocks move their keys, a tile at a time, and keep the order of equal digits. A warp owns consecutive keys
// of the tile. A thread also owns a digit, and knows where in the column the block's next key with that digit goes.
extern "C" __global__ void __launch_bounds__(N_DIGITS, 2)
move_by_digit(KeyColumns from, int shift, const int* counts, KeyColumns to) {
    __shared__ int by_warp[N_DIGITS / WARP][N_DIGITS];  // a warp's count of each digit, then the place of its first
    int in_column = 0, next = 0;
    for (int stretch = 0; stretch < int(gridDim.y); ++stretch) {
        const int count = counts[(i64(blockIdx.x) * gridDim.y + stretch) * N_DIGITS + threadIdx.x];
        in_column += count;
        next += stretch < int(blockIdx.y) ? count : 0;
    }
    next += int(block_running_sum(in_column).before);

    const int warp = threadIdx.x / WARP;
    const i64 column = stretch_start(from, 0), end = stretch_start(from, blockIdx.y + 1);
    for (i64 tile = stretch_start(from, blockIdx.y); tile < end; tile += N_DIGITS * KEYS_PER_THREAD) {
        const i64 first = tile + warp * WARP * KEYS_PER_THREAD + lane();
        const int n_left = int(end - first);
        Key keys[KEYS_PER_THREAD];
        int ranks[KEYS_PER_THREAD] = {};
#pragma unroll
        for (int k = 0; k < KEYS_PER_THREAD; ++k) keys[k] = k * WARP < n_left ? from.keys[first + k * WARP] : 0;
        for (int digit = lane(); digit < N_DIGITS; digit += WARP) by_warp[warp][digit] = 0;
        __syncwarp();
#pragma unroll
        for (int k = 0; k < KEYS_PER_THREAD; ++k) {
            if (k * WARP >= n_left + lane()) break;
            ranks[k] = rank_in_warp(k * WARP < n_left ? digit_of(keys[k], shift) : -1, by_warp[warp]);
        }
        __syncthreads();
#pragma unroll
        for (int other = 0; other < N_DIGITS / WARP; ++other) {
            const int count = by_warp[other][threadIdx.x];
            by_warp[other][threadIdx.x] = next;
            next += count;
        }
        __syncthreads();
#pragma unroll
        for (int k = 0; k < KEYS_PER_THREAD; ++k) {
            if (k * WARP >= n_left) break;
            const i64 place = column + by_warp[warp][digit_of(keys[k], shift)] + ranks[k];
            to.keys[place] = keys[k];
            if (from.weights) to.weights[place] = from.weights[first + k * WARP];
        }
        __syncwarp();  // the next tile clears the places
    }
}
