// What the scheduler and the two kinds of tracing know of the running launch.
#pragma once
#include <cstddef>
#include <cstdint>

struct Index {
    unsigned x, y, z;
};

// Filled in by traffic.h. compiler.py has the same fields.
struct Traffic {
    uint64_t sectors_loaded, sectors_stored, distinct_loaded, distinct_stored;
    uint64_t global_atomics, shared_atomics, float64_operations, float64_divisions;
};

struct Launch {
    void (*kernel)(void**);
    void** arguments;
    const char* library;
    char* dynamic_shared;    // null if the file declares none
    unsigned* float64_runs;  // in a traced build, a counter for each float64 instruction, divisions first
    unsigned n_float64, n_divisions;
    unsigned grid_x, grid_y, threads, shared_bytes, seed;
    bool counts_traffic, checks_races;
    // Filled in: warp-wide atomics on dynamic shared memory, and the passes that they take through the 32 banks.
    uint64_t shared_atomics, bank_passes;
    uintptr_t racing_sites[2];  // after a race, the two instructions, as offsets into the library
    Traffic traffic;
};

extern "C" {
Index threadIdx, blockIdx, blockDim, gridDim;
}

namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024;

// cuda.h passes these by number. Coherent accesses are volatile or skip L1. An extreme is atomicMin or atomicMax.
enum Kind : uint8_t { LOAD, COHERENT_LOAD, STORE, COHERENT_STORE, ADD, EXCHANGE, EXTREME };

struct Access {
    uintptr_t address;
    unsigned size, site;  // the site is the instruction's offset into the library
    Kind kind;
    bool is_shared;
};

Launch* launch;

[[noreturn]] void fail(const char* what, int line = 0);

}  // namespace
