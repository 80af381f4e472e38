// Counts a traced launch's 32-byte sectors, atomics and float64 instructions.
//
// Lanes run one after another, so a warp's instructions are pieced together: between two points where the warp
// meets, the n-th time that each lane reaches an instruction is one instruction of the warp. That is too few
// where lanes take a branch in different passes of a loop that has no such point.
#pragma once
#include <algorithm>
#include <bitset>
#include <unordered_map>
#include <vector>

#include "launch.h"

namespace {
namespace traffic {

constexpr uintptr_t SECTOR_BYTES = 32, SECTORS_PER_PAGE = 128;

struct Site {
    std::vector<std::vector<uintptr_t>> requests;  // the sectors of each time that the warp came here
    size_t n_requests, n_by_lane;
    unsigned lane;
};

std::unordered_map<unsigned, Site> sites;
std::vector<Site*> visited;
std::unordered_map<uintptr_t, std::bitset<SECTORS_PER_PAGE>> touched[2];  // loaded, stored
std::vector<unsigned> float64_of_warp;

void begin_launch() {
    sites.clear();
    visited.clear();
    for (auto& pages : touched) pages.clear();
    float64_of_warp.assign(launch->n_float64, 0);
    std::fill_n(launch->float64_runs, launch->n_float64, 0);
}

bool is_first_touch(uintptr_t sector, bool is_store) {
    auto bit = touched[is_store][sector / SECTORS_PER_PAGE][sector % SECTORS_PER_PAGE];
    return !bit && (bit = true);
}

// An atomic's sectors count as stored. It is done in L2, which must also load them.
void count_sector(uintptr_t sector, Kind kind) {
    Traffic& traffic = launch->traffic;
    ++(kind >= STORE ? traffic.sectors_stored : traffic.sectors_loaded);
    if (kind >= STORE) traffic.distinct_stored += is_first_touch(sector, true);
    if (kind < STORE || kind >= ADD) traffic.distinct_loaded += is_first_touch(sector, false);
}

void note(const Access& access) {
    if (access.kind >= ADD) ++(access.is_shared ? launch->traffic.shared_atomics : launch->traffic.global_atomics);
    if (access.is_shared) return;
    Site& site = sites[access.site];
    if (!site.n_requests) visited.push_back(&site);
    if (!site.n_requests || site.lane != threadIdx.x) site.n_by_lane = 0;
    site.lane = threadIdx.x;
    if (site.n_by_lane == site.n_requests) {
        if (site.n_requests == site.requests.size()) site.requests.emplace_back();
        site.requests[site.n_requests++].clear();
    }
    auto& sectors = site.requests[site.n_by_lane++];
    const uintptr_t last = (access.address + access.size - 1) / SECTOR_BYTES;
    for (uintptr_t sector = access.address / SECTOR_BYTES; sector <= last; ++sector) {
        if (std::find(sectors.rbegin(), sectors.rend(), sector) != sectors.rend()) continue;
        sectors.push_back(sector);
        count_sector(sector, access.kind);
    }
}

void end_lane() {
    unsigned* runs = launch->float64_runs;
    for (size_t i = 0; i < float64_of_warp.size(); ++i) float64_of_warp[i] = std::max(float64_of_warp[i], runs[i]);
    std::fill_n(runs, float64_of_warp.size(), 0);
}

void end_warp() {
    for (Site* site : visited) site->n_requests = 0;
    visited.clear();
    for (size_t i = 0; i < float64_of_warp.size(); ++i) {
        launch->traffic.float64_operations += float64_of_warp[i];
        if (i < launch->n_divisions) launch->traffic.float64_divisions += float64_of_warp[i];
        float64_of_warp[i] = 0;
    }
}

}  // namespace traffic
}  // namespace
