// Random numbers as hashes of what they are for. The twin of backends/cpu/sampling.py.
#pragma once
#include "layout.cuh"

enum Stream { ROW_STREAM = 2, TREE_STREAM, LEVEL_STREAM, NODE_STREAM, TIE_STREAM };  // 0 and 1 lead to children
constexpr int SHUFFLE_ROUNDS = 8;

// Output `counter` of the SplitMix64 generator seeded with `key`.
__device__ inline u64 mix(u64 key, u64 counter) {
    u64 z = key + (counter + 1) * 0x9E3779B97F4A7C15ull;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
    return z ^ (z >> 31);
}

__device__ inline int below(u64 random, int limit) { return ((random >> 32) * u64(limit)) >> 32; }

// `key` is that of the tree's row stream.
__device__ inline bool is_sampled(u64 key, i64 row, const Stats& stats, const GrowParams& params) {
    if (params.row_threshold == NONZERO_ROWS) return stats.of[0] != 0.0f || stats.of[1] != 0.0f;
    return mix(key, row) >> 32 < params.row_threshold;
}

// Where item `place` of `n` lands in a keyed swap-or-not shuffle, if among the first `n_drawn`; else -1.
__device__ inline int draw(int place, int n, int n_drawn, u64 key) {
    if (place < 0 || n_drawn == n) return place;
#pragma unroll 1
    for (int turn = 0; turn < SHUFFLE_ROUNDS; ++turn) {
        const u64 random = mix(key, turn);
        int partner = below(random, n) - place;
        if (partner < 0) partner += n;
        if (mix(random, max(place, partner)) & 1) place = partner;
    }
    place += below(mix(key, SHUFFLE_ROUNDS), n);
    if (place >= n) place -= n;
    return place < n_drawn ? place : -1;
}

// The feature's place among those that the tree may use, or -1.
__device__ inline int place_in_tree(int feature, int n_features, u64 tree_key, const GrowParams& params) {
    return draw(feature, n_features, params.features_per_tree, mix(tree_key, TREE_STREAM));
}

__device__ inline bool node_may_use(int place, int depth, u64 tree_key, u64 node_key, const GrowParams& params) {
    place = draw(place, params.features_per_tree, params.features_per_level, mix(mix(tree_key, LEVEL_STREAM), depth));
    return draw(place, params.features_per_level, params.features_per_node, mix(node_key, NODE_STREAM)) >= 0;
}

// Of features with equal scores, the one with the lowest priority wins.
__device__ inline u32 priority_of(int feature, u64 node_key, const GrowParams& params) {
    return params.is_cart ? u32(mix(mix(node_key, TIE_STREAM), feature) >> 32) : u32(feature);
}

// A start and a stride. Modulo a prime, they visit every feature, and any two draws are independent.
struct Draws {
    int feature, stride;
};

__device__ inline Draws first_draw(u64 node_key, int modulus) {
    const u64 random = mix(node_key, NODE_STREAM);
    return {below(random, modulus), 1 + below(random << 32, modulus - 1)};
}
