// Finds data races in a traced launch, whichever order its threads happened to run in.
//
// Two accesses to a byte race if one writes, not both are atomic or coherent, and neither is ordered first. Within
// a block, a barrier orders them, or a warp operation. Between blocks it takes a chain: the first access, a
// __threadfence(), an atomic, the other block's atomic at that address, the second access. L1 may still hold the
// old value then, so a plain load also needs a fence of its own block.
//
// Two races are harmless and allowed: storing the value that is there, and reading a minimum or maximum to see
// whether an atomic is needed. A word remembers two readers and two writers, so a race with a third can be missed.
#pragma once
#include <algorithm>
#include <array>
#include <unordered_map>
#include <vector>

#include "launch.h"

namespace {
namespace races {

struct Stamp {
    unsigned time, block, site;
    unsigned before;  // the word, before the access
    uint16_t thread;
    Kind kind;
    uint8_t bytes;  // a mask within the word
};

struct Word {
    Stamp reads[2], writes[2];  // the latest first
};

// Where a thread stands: all that it did comes before, and what its warp and its block did until they last met.
struct Point {
    unsigned thread, time, warp_time, block_time;

    bool follows(unsigned other, unsigned then) const {
        return then <= (other == thread ? time : other / WARP == thread / WARP ? warp_time : block_time);
    }
};

// For each block, how many of its releases are known. Empty if none is.
using Clock = std::vector<unsigned>;

struct Store {
    const unsigned* word;
    Stamp earlier, later;
};

constexpr uintptr_t WORDS_PER_PAGE = 64;
std::unordered_map<uintptr_t, std::array<Word, WORDS_PER_PAGE>> shadow;
// By block and by release: for each thread, the time until which its accesses were fenced.
std::vector<std::vector<std::vector<unsigned>>> releases;
std::unordered_map<uintptr_t, Clock> released_at;  // by the address of the atomic
unsigned now;

// Of the running block. A traced launch runs them one after another.
unsigned block, block_time, warp_times[MAX_THREADS / WARP];
std::vector<Point> fences;  // that no atomic has followed yet
Clock acquired, acquired_at_fence;
std::vector<Store> racing_stores;  // the running lane's, which are harmless if they turn out to change nothing

void begin_launch() {
    shadow.clear();
    released_at.clear();
    racing_stores.clear();
    releases.assign(launch->grid_x * launch->grid_y, {});
    now = 0;
}

void meet_warp(unsigned warp) { warp_times[warp] = now; }

void meet_block() { std::fill(std::begin(warp_times), std::end(warp_times), block_time = now); }

void begin_block(unsigned index) {
    block = index;
    fences.clear();
    acquired.clear();
    acquired_at_fence.clear();
    meet_block();
}

Point here() { return {threadIdx.x, now, warp_times[threadIdx.x / WARP], block_time}; }

void merge(Clock& clock, const Clock& other) {
    if (clock.empty()) clock = other;
    for (size_t i = 0; i < other.size(); ++i) clock[i] = std::max(clock[i], other[i]);
}

void fence() {
    ++now;
    fences.push_back(here());
    acquired_at_fence = acquired;
}

void release(uintptr_t address) {
    auto& own = releases[block];
    const Point point = here();
    const auto first = std::partition(fences.begin(), fences.end(),
                                      [&](const Point& fence) { return !point.follows(fence.thread, fence.time); });
    if (first != fences.end()) {
        std::vector<unsigned> until = own.empty() ? std::vector<unsigned>(launch->threads) : own.back();
        unsigned of_block = 0;
        for (auto fence = first; fence != fences.end(); ++fence) {
            of_block = std::max(of_block, fence->block_time);
            for (unsigned lane = 0; lane < WARP; ++lane) {
                unsigned& time = until[fence->thread / WARP * WARP + lane];
                time = std::max(time, lane == fence->thread % WARP ? fence->time : fence->warp_time);
            }
        }
        for (unsigned& time : until) time = std::max(time, of_block);
        own.push_back(std::move(until));
        fences.erase(first, fences.end());
    }
    if (own.empty()) return;
    Clock& clock = released_at[address];
    clock.resize(releases.size());
    merge(clock, acquired);
    clock[block] = own.size();
}

bool is_released(const Stamp& stamp, const Clock& clock) {
    const unsigned n_known = clock.empty() ? 0 : clock[stamp.block];
    return n_known && stamp.time <= releases[stamp.block][n_known - 1][stamp.thread];
}

[[noreturn]] void report(const Stamp& earlier, const Stamp& later) {
    launch->racing_sites[0] = earlier.site;
    launch->racing_sites[1] = later.site;
    if (earlier.block == block) fail("a race within a block: no barrier lies between two accesses");
    if (is_released(earlier, acquired)) fail("a load that may be stale in L1: it needs __ldcg or a fence before it");
    fail("a race between blocks: no fence and atomic lie between two accesses");
}

bool has_changed(const Stamp& store, const unsigned* word) {
    for (int byte = 0; byte < 4; ++byte) {
        if (store.bytes >> byte & 1 && (store.before ^ *word) >> 8 * byte & 255) return true;
    }
    return false;
}

bool is_race(const Stamp& earlier, const Stamp& later, bool is_shared) {
    if (!(earlier.bytes & later.bytes)) return false;
    const auto is_plain = [](Kind kind) { return kind == LOAD || kind == STORE; };
    if (!is_plain(earlier.kind) && !is_plain(later.kind) && (earlier.kind < STORE || later.kind >= STORE)) return false;
    if (earlier.block == block ? here().follows(earlier.thread, earlier.time) : is_shared) return false;
    if (earlier.kind < STORE && later.kind == EXTREME) return false;
    if (earlier.kind == EXTREME && later.kind < STORE && acquired.empty()) return false;
    return !is_released(earlier, later.kind == LOAD && earlier.block != block ? acquired_at_fence : acquired);
}

// The second place goes to the access that a later one is least likely to follow.
void remember(Stamp (&stamps)[2], const Stamp& stamp, bool is_shared) {
    const auto distance = [&](const Stamp& other) {
        if (!other.bytes) return 0;
        if (other.block != block) return is_shared ? 0 : 4;
        if (other.time <= block_time || other.thread == stamp.thread) return 1;
        return other.thread / WARP == stamp.thread / WARP ? 2 : 3;
    };
    if (distance(stamps[0]) >= distance(stamps[1])) stamps[1] = stamps[0];
    stamps[0] = stamp;
}

void note(const Access& access) {
    ++now;
    if (!access.is_shared && access.kind != LOAD && access.kind != STORE) {
        const auto found = released_at.find(access.address);
        if (found != released_at.end() && access.kind != COHERENT_STORE) merge(acquired, found->second);
        if (access.kind >= STORE) release(access.address);
    }
    const bool is_flag = access.kind == COHERENT_LOAD && released_at.count(access.address);
    for (uintptr_t at = access.address, end = at + access.size; at < end; at = at / 4 * 4 + 4) {
        const unsigned size = std::min(end - at, 4 - at % 4);
        const uint8_t bytes = ((1 << size) - 1) << at % 4;
        const auto* value = (const unsigned*)(at / 4 * 4);
        const Stamp stamp = {now, block, access.site, *value, uint16_t(threadIdx.x), access.kind, bytes};
        Word& word = shadow[at / 4 / WORDS_PER_PAGE][at / 4 % WORDS_PER_PAGE];
        // A thread's atomic has seen the others' on that word, so its own store comes after them too.
        const Stamp& last = word.writes[0];
        const bool resets_counter =
            access.kind == STORE && last.kind >= ADD && last.block == block && last.thread == threadIdx.x;
        const auto check = [&](const Stamp& earlier) {
            if (!is_race(earlier, stamp, access.is_shared)) return;
            if (earlier.kind > STORE && (is_flag || resets_counter)) return;
            if (access.kind == STORE) racing_stores.push_back({value, earlier, stamp});
            else if (access.kind > STORE || earlier.kind != STORE || has_changed(earlier, value)) report(earlier, stamp);
        };
        for (const Stamp& earlier : word.writes) check(earlier);
        if (access.kind >= STORE) for (const Stamp& earlier : word.reads) check(earlier);
        remember(access.kind >= STORE ? word.writes : word.reads, stamp, access.is_shared);
    }
}

void end_lane() {
    for (const Store& store : racing_stores) {
        if (has_changed(store.later, store.word)) report(store.earlier, store.later);
    }
    racing_stores.clear();
}

}  // namespace races
}  // namespace
