// The best split of each node by the Gini impurity or the entropy of its classes. The twin of
// backends/cpu/hist/classes.py; backends/classes.py says what the statistics and the sums are.
//
// Weights are summed as [feature][class][bin], for a group of the features that the node has drawn. Shared
// memory holds the low 32 bits of each sum, and the thread that sees one wrap adds the carry in global memory.
// Most nodes are too light for that and have a block to themselves, which scans their sums where they are.
// The others are completed in global memory, and scanned there by the last of their blocks to finish.
#include "jobs.cuh"
#include "threads.cuh"
#include "totals.cuh"

struct ClassHistograms {
    i64* sums;      // a group's histograms, twice for each block; zero between launches
    int* arrivals;  // a counter for each of those
    int n_classes;
    int max_bins;  // the cells of a class, the one for missing values included
    int group_cells;
    int impurity;
    int draw_modulus;
    int tile_width;
    int min_share;  // the least work worth a block
    bool fit_shared;
};

constexpr int CLASS = 0, WEIGHT = 1;
constexpr int WEIGHT_BITS = 31;
constexpr double NOISE = 0x1p-40;
constexpr float NO_SCORE = -0x1p100f;
constexpr int MAX_GROUP_FEATURES = 32;
constexpr int FEATURES_IN_FLIGHT = 4;  // per thread
constexpr int SPARSE_NODE = 8;         // with under one row in so many, a node reads fewer sectors from the tiles

extern __shared__ u32 low_sums[];

struct Drawn {
    i64 first_bin;  // where that of row 0 is, in the tiles or the columns
    int feature;
    int missing_bin;
    bool has_missing;
};

// Some rows of a node, and a group of the features that it has drawn. It is in shared memory, to spare registers,
// and holds no pointer, as the compiler would forget that one leads to global memory.
struct Piece {
    i64 done;            // of the block's share of the work, with this piece
    i64 candidate;       // in `Search::candidates`
    double unit, noise;  // what a score of 1 is worth, and the highest that is only rounding
    int node;
    int owner;        // of the global sums
    int n_blocks;     // that share the node's rows
    int begin;        // in the row list
    int n_rows;       // 0 when the block has finished
    int first_place;  // in the order of drawing
    int n_features;
    int row_stride;  // the tiles' width, or 1 to read the columns
    Drawn drawn[MAX_GROUP_FEATURES];
};

__device__ inline i64* global_sums(const Piece& piece, const ClassHistograms& shape) {
    return shape.sums + i64(piece.owner) * shape.group_cells;
}

// A lane owns every 32nd draw.
__device__ inline void draw_features(Piece& piece, u64 node_key, const Page& page, const Search& search,
                                     const ClassHistograms& shape) {
    const int modulus = shape.draw_modulus;
    const Draws draws = first_draw(node_key, modulus);
    const u32 step = u64(draws.stride) * WARP % modulus;
    u32 feature = (draws.feature + u64(draws.stride) * lane()) % modulus;
    for (int before = -piece.first_place; before < piece.n_features; feature = (feature + step) % modulus) {
        const bool exists = int(feature) < search.n_features;
        const u32 existing = __ballot_sync(ALL_LANES, exists);
        const int place = before + __popc(existing & lanes_below());
        before += __popc(existing);
        if (!exists || place < 0 || place >= piece.n_features) continue;
        const int column = feature % piece.row_stride, n_cells = search.offsets[feature + 1] - search.offsets[feature];
        piece.drawn[place] = {i64(feature - column) * page.n_rows + column, int(feature), n_cells - 1};
    }
}

// The level's work is laid end to end by group, then job. A job's is its overhead, then its rows.
__device__ inline void take_next(Piece& piece, const Page& page, const Rows& rows, const TreeBuffer& buffer,
                                 const Search& search, const Level& level, const GrowParams& params,
                                 const ClassHistograms& shape) {
    const int n_jobs = max(count_jobs(buffer, level), 0);
    const i64* starts = rows.work_starts;
    const i64 group_work = starts[n_jobs], all_work = group_work * search.n_groups;
    const i64 share = max(all_work / gridDim.x + 1, i64(shape.min_share));
    const i64 begin = blockIdx.x * share, end = min(begin + share, all_work), at = begin + piece.done;
    piece.n_rows = 0;
    if (at >= end) return;

    const int group = at / group_work;
    int job = 0;
    for (int length = n_jobs; length > 1; length -= length / 2) {
        if (group * group_work + starts[job + length / 2] <= at) job += length / 2;
    }
    piece.node = first_node(buffer, level.depth) + level.first_slot + job;
    const Node& node = buffer.nodes[piece.node];
    const i64 job_end = group * group_work + starts[job + 1], first_row = job_end - node.n_rows;
    const int skipped = max(at - first_row, 0ll);
    piece.candidate = i64(job) * search.n_groups + group;
    piece.begin = node.begin + skipped;
    piece.n_rows = max(min(end, job_end) - first_row - skipped, 0ll);
    piece.first_place = i64(group) * params.features_per_node / search.n_groups;
    piece.n_features = i64(group + 1) * params.features_per_node / search.n_groups - piece.first_place;
    piece.row_stride = node.n_rows < page.n_rows / SPARSE_NODE ? shape.tile_width : 1;
    piece.n_blocks = (job_end - 1) / share - first_row / share + 1;
    // A block has sums for the nodes that it has to itself, and others for the node that it begins and later
    // blocks go on with.
    piece.owner = 2 * int(first_row / share) + (piece.n_blocks > 1);
    piece.done = job_end - begin;
}

// A thread owns every blockDim.x-th row. A load past the last feature repeats it, so that none waits for a branch.
__device__ inline void add_rows(const Piece& piece, const u32* list, const Stats* stats, float scale, const Page& page,
                                const ClassHistograms& shape) {
    const int n_features = piece.n_features, row_stride = piece.row_stride;
    const Bin* table = row_stride > 1 ? page.tiles : page.columns;
    for (int i = threadIdx.x; i < piece.n_rows; i += blockDim.x) {
        const u32 row = list[piece.begin + i];
        const Stats own = stats[row];
#pragma unroll 1
        for (int first = 0; first < n_features; first += FEATURES_IN_FLIGHT) {
            int bins[FEATURES_IN_FLIGHT];
#pragma unroll
            for (int j = 0; j < FEATURES_IN_FLIGHT; ++j) {
                bins[j] = table[piece.drawn[min(first + j, n_features - 1)].first_bin + i64(row) * row_stride];
            }
            const i64 weight = __float2ll_rn(own.of[WEIGHT] * scale);
#pragma unroll
            for (int j = 0; j < FEATURES_IN_FLIGHT; ++j) {
                if (first + j >= n_features) break;
                const int cell = ((first + j) * shape.n_classes + int(own.of[CLASS])) * shape.max_bins + bins[j];
                i64 rest = weight;
                if (shape.fit_shared) rest = (weight + u32(atomicAdd((int*)low_sums + cell, int(weight)))) >> 32 << 32;
                if (rest != 0) add_atomically(global_sums(piece, shape) + cell, rest);
            }
        }
    }
}

// Adds the shared sums to the global ones, and returns whether those are now complete.
__device__ inline bool merge_sums(const Piece& piece, int n_shared, const ClassHistograms& shape) {
    for (int cell = threadIdx.x; cell < n_shared; cell += blockDim.x) {
        if (low_sums[cell]) add_atomically(global_sums(piece, shape) + cell, low_sums[cell]);
    }
    return is_last_to_arrive(shape.arrivals + piece.owner, piece.n_blocks);
}

// Turns the sums into running sums over the bins, the missing last. A warp owns a class of a feature, and a
// lane a run of its bins, whose odd length keeps the lanes in different banks.
template <typename Sum>
__device__ inline void accumulate_bins(Sum* sums, Piece& piece, const ClassHistograms& shape) {
    for (int line = threadIdx.x / WARP; line < piece.n_features * shape.n_classes; line += blockDim.x / WARP) {
        Drawn& drawn = piece.drawn[line / shape.n_classes];
        Sum* cells = sums + line * shape.max_bins;
        const int run = drawn.missing_bin / WARP + 1 | 1;
        const int first = lane() * run, end = min(first + run, drawn.missing_bin + 1);
        Sum own = 0;
#pragma unroll 3
        for (int bin = first; bin < end; ++bin) own += cells[bin];
        if (first < end && end > drawn.missing_bin && cells[drawn.missing_bin]) drawn.has_missing = true;
        Sum below = warp_running_sum(own) - own;
#pragma unroll 3
        for (int bin = first; bin < end; ++bin) cells[bin] = below += cells[bin];
    }
}

__device__ inline u64 square(u32 x) { return u64(x) * x; }

// A node's running sums. Its splits are numbered by feature, then the side of the missing values, then bin,
// and of equal scores the lowest number wins.
template <typename Sum>
struct Splits {
    const Sum* sums;
    const Piece& piece;
    const ClassHistograms& shape;
    int shift;         // leaves WEIGHT_BITS of the node's weight
    u32 least_weight;  // of a child, after the shift

    __device__ int count() const { return 2 * piece.n_features * shape.max_bins; }

    // Calls `visit` with each class's weights in the two children. Returns whether the split is allowed.
    template <typename Visit>
    __device__ bool for_classes(int split, u32& left_weight, u32& right_weight, Visit visit) const {
        const int place = split / shape.max_bins / 2, bin = split % shape.max_bins;
        const bool missing_left = split / shape.max_bins % 2;
        const int last = piece.drawn[place].missing_bin;
        if (bin >= last || (missing_left && !piece.drawn[place].has_missing)) return false;
        left_weight = right_weight = 0;
#pragma unroll 1
        for (int line = place * shape.n_classes; line < (place + 1) * shape.n_classes; ++line) {
            const Sum* cells = sums + line * shape.max_bins;
            const u32 total = cells[last] >> shift;
            if (total == 0) continue;
            const u32 left = u32(cells[bin] >> shift) + (missing_left ? total - u32(cells[last - 1] >> shift) : 0);
            left_weight += left;
            right_weight += total - left;
            visit(left, total - left);
        }
        return min(left_weight, right_weight) >= least_weight;
    }

    // `score` times `per_weight`, the inverse of the node's weight, less a constant.
    __device__ float rough_score(int split, float per_weight) const {
        u32 left_weight, right_weight;
        if (shape.impurity == GINI) {
            u64 a = 0, b = 0;
            const auto add = [&](u32 left, u32 right) { a += square(left), b += square(right); };
            if (!for_classes(split, left_weight, right_weight, add)) return NO_SCORE;
            return (float(a) / float(left_weight) + float(b) / float(right_weight)) * per_weight;
        }
        const auto part = [&](u32 weight) {
            const float share = float(weight) * per_weight;
            return weight ? share * log2f(share) : 0.0f;
        };
        float sum = 0.0f;
        const auto add = [&](u32 left, u32 right) { sum += part(left) + part(right); };
        if (!for_classes(split, left_weight, right_weight, add)) return NO_SCORE;
        return sum - (part(left_weight) + part(right_weight));
    }

    // Over twice the most that `rough_score` can be off by: 8 roundings of a number up to 1 for Gini, and for
    // entropy 12 for each class and 120 more, since its terms add up to at most 12.
    __device__ float margin() const { return 0x1p-19f * (shape.impurity == GINI ? 1 : shape.n_classes + 11); }

    // The fall in impurity, times the node's weight.
    __device__ double score(int split) const {
        u32 left_weight, right_weight;
        if (shape.impurity == GINI) {
            u64 a = 0, b = 0, whole = 0;
            const auto add = [&](u32 left, u32 right) {
                a += square(left), b += square(right), whole += square(left + right);
            };
            if (!for_classes(split, left_weight, right_weight, add)) return NO_SCORE;
            const double left = left_weight, right = right_weight;
            return (double(a) * right + double(b) * left) / (left * right) - double(whole) / (left + right);
        }
        double fall = 0.0;
#pragma unroll 1
        for (int part = 0; part < 3; ++part) {  // the left child, the right child, and the node
            const auto of = [&](u32 left, u32 right) { return x_log_x(left * (part != 1) + right * (part != 0)); };
            double sum = 0.0;
            const auto add = [&](u32 left, u32 right) { sum += of(left, right); };
            if (!for_classes(split, left_weight, right_weight, add)) return NO_SCORE;
            sum -= of(left_weight, right_weight);
            fall += part < 2 ? sum : -sum;
        }
        return fall * LOG2_E;
    }

    __device__ Candidate candidate(int split, double score) const {
        const int place = split / shape.max_bins / 2, last = piece.drawn[place].missing_bin;
        const int bin = split % shape.max_bins, missing_left = split / shape.max_bins % 2;
        const Sum* cells = sums + place * shape.n_classes * shape.max_bins;
        i64 below = 0, present = 0, missing = 0;
#pragma unroll 1
        for (int k = 0; k < shape.n_classes; ++k, cells += shape.max_bins) {
            below += cells[bin];
            present += cells[last - 1];
            missing += cells[last] - cells[last - 1];
        }
        const int cut = below == present ? last - 1 : bin;  // missing against present is cut after the last bin
        return {{0, below + missing_left * missing}, score, piece.drawn[place].feature, cut, missing_left,
                u32(piece.first_place + place)};
    }
};

// A thread owns every blockDim.x-th split. Only those near the best in float32 are scored in float64.
template <typename Sum>
__device__ inline void scan_features(Sum* sums, Piece& piece, const ClassHistograms& shape, const TreeBuffer& buffer,
                                     const Search& search, const GrowParams& params) {
    accumulate_bins(sums, piece, shape);
    __syncthreads();
    i64 weight = 0;
    int n_present = 0;
#pragma unroll 1
    for (int k = 0; k < shape.n_classes; ++k) {
        const i64 total = sums[k * shape.max_bins + piece.drawn[0].missing_bin];
        weight += total;
        n_present += total != 0;
    }
    Node& node = buffer.nodes[piece.node];
    const Tree& tree = buffer.trees[node.tree];
    const int shift = max(bit_length(weight) - WEIGHT_BITS, 0);
    if (threadIdx.x == 0) {
        search.candidates[piece.candidate] = {};
        piece.unit = power_of_two(shift) * tree.unit[WEIGHT];
        piece.noise = NOISE * u32(weight >> shift);
    }
    if (threadIdx.x == 0 && node.depth == 0 && piece.first_place == 0) {
        node.sums[WEIGHT] = weight;
        set_value(node, -params.max_step, params.max_step, criterion_of(tree, params), params);
    }
    if (n_present < 2) return;

    const double least = params.min_child_weight * tree.scale[WEIGHT] * power_of_two(-shift);
    const Splits<Sum> splits = {sums, piece, shape, shift, u32(ceil(fmin(fmax(least, 1.0), 0x1p31)))};
    const float per_weight = 1.0f / float(u32(weight >> shift));
    float top = NO_SCORE, runner_up = NO_SCORE;
    int best = 0;
    for (int split = threadIdx.x; split < splits.count(); split += blockDim.x) {
        const float rough = splits.rough_score(split, per_weight);
        runner_up = fmaxf(runner_up, fminf(rough, top));
        if (rough > top) top = rough, best = split;
    }
    const float highest = block_max(top), bar = highest - splits.margin();
    if (highest == NO_SCORE) return;

    double best_score = NO_SCORE;
    const bool has_rivals = runner_up >= bar;
    for (int split = has_rivals ? threadIdx.x : best; top >= bar && split < splits.count(); split += blockDim.x) {
        const double score = splits.score(split);
        if (score > best_score) best_score = score, best = split;
        if (!has_rivals) break;
    }
    const bool is_top = block_max(best_score) == best_score && best_score > piece.noise;
    if (block_max(is_top ? -best : -splits.count()) == -best && is_top) {
        search.candidates[piece.candidate] = splits.candidate(best, best_score * piece.unit);
    }
}

// A block owns an equal share of the level's work, which may span several nodes and groups.
extern "C" __global__ void __launch_bounds__(768, 1)
    find_class_splits(Page page, Rows rows, TreeBuffer buffer, Search search, Level level, GrowParams params,
                      ClassHistograms shape) {
    __shared__ Piece piece;
    const int n_shared = shape.fit_shared ? shape.group_cells : 0;
    if (threadIdx.x == 0) piece.done = 0;
    while (true) {
        if (threadIdx.x == 0) take_next(piece, page, rows, buffer, search, level, params, shape);
        __syncwarp();
        if (threadIdx.x < WARP && piece.n_rows) draw_features(piece, buffer.nodes[piece.node].key, page, search, shape);
        for (int cell = threadIdx.x; cell < n_shared; cell += blockDim.x) low_sums[cell] = 0;
        __syncthreads();
        if (piece.n_rows == 0) return;

        const Node& node = buffer.nodes[piece.node];
        const Stats* stats = (const Stats*)rows.stats + i64(node.tree) * page.n_rows;
        add_rows(piece, list_at(rows, level.depth), stats, buffer.trees[node.tree].scale[WEIGHT], page, shape);
        __syncthreads();

        i64* used = nullptr;
        if (n_shared && piece.n_blocks == 1 && level.depth > 0 && node.sums[WEIGHT] >> 32 == 0) {
            scan_features(low_sums, piece, shape, buffer, search, params);
        } else if (merge_sums(piece, n_shared, shape)) {
            scan_features(global_sums(piece, shape), piece, shape, buffer, search, params);
            used = global_sums(piece, shape);
        }
        __syncthreads();  // the sums and the piece have been read
        for (int cell = threadIdx.x; used && cell < shape.group_cells; cell += blockDim.x) used[cell] = 0;
    }
}
