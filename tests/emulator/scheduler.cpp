// Runs a grid, one block after another, with one fiber per CUDA thread.
//
// Blocks, warps and lanes run in a shuffled order, and a warp runs on until it must wait for its block, so
// that a missing barrier changes the result. A fault ends the launch with a message.
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

struct Index {
    unsigned x, y, z;
};

struct Launch {
    void (*kernel)(void**);
    void** arguments;
    const char* library;
    char* dynamic_shared;  // null if the file declares none
    unsigned grid_x, grid_y, threads, shared_bytes, seed;
    // Filled in: warp-wide shared atomics, and the passes that they would take through the 32 banks.
    unsigned long long shared_atomics, bank_passes;
};

extern "C" {
Index threadIdx, blockIdx, blockDim, gridDim;
}

namespace {

constexpr int MAX_THREADS = 1024, STACK_BYTES = 64 << 10, SHARED_GUARD_BYTES = 4096, POISON = 0xA5;

enum State { READY, AT_WARP, AT_BLOCK, DONE };

struct Fiber {
    jmp_buf context;
    bool is_started;
    State state;
    int line, vote;
    unsigned long long value;
    std::vector<unsigned> atomics;  // the words of dynamic shared memory that it has added to
};

Fiber fibers[MAX_THREADS];
jmp_buf scheduler;
sigjmp_buf abandon;
Launch* launch;
int block_votes;
unsigned long long exchanged[MAX_THREADS];
char message[200], signal_stack[1 << 16];

[[noreturn]] void fail(const char* what, int line = 0) {
    snprintf(message, sizeof message, "%s (block %u,%u, thread %u, line %d)", what, blockIdx.x, blockIdx.y,
             threadIdx.x, line);
    siglongjmp(abandon, 1);
}

void on_signal(int number) {
    fail(number == SIGSEGV || number == SIGBUS ? "access outside any allocation"
                                               : "misaligned access, bad index, or undefined arithmetic");
}

void wait_at(State state, int line) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.state = state;
    fiber.line = line;
    if (!_setjmp(fiber.context)) _longjmp(scheduler, 1);
}

void fiber_main() {
    for (;;) {
        launch->kernel(launch->arguments);
        wait_at(DONE, 0);
    }
}

void resume(unsigned thread) {
    static char* stacks = (char*)mmap(nullptr, size_t(MAX_THREADS) * STACK_BYTES, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    static ucontext_t start;
    threadIdx = {thread, 0, 0};
    if (_setjmp(scheduler)) return;
    if (std::exchange(fibers[thread].is_started, true)) _longjmp(fibers[thread].context, 1);
    getcontext(&start);
    start.uc_stack = {stacks + size_t(thread) * STACK_BYTES, 0, STACK_BYTES - thread % 64 * 64};  // spread over cache sets
    makecontext(&start, fiber_main, 0);
    setcontext(&start);
}

// Takes the n-th shared atomic of each lane to be one instruction of the warp.
void count_bank_passes(Fiber* lanes) {
    for (size_t n = 0;; ++n) {
        int per_bank[32] = {}, passes = 0;
        for (int lane = 0; lane < 32; ++lane) {
            if (n < lanes[lane].atomics.size()) passes = std::max(passes, ++per_bank[lanes[lane].atomics[n] % 32]);
        }
        if (!passes) break;
        ++launch->shared_atomics;
        launch->bank_passes += passes;
    }
    for (int lane = 0; lane < 32; ++lane) lanes[lane].atomics.clear();
}

void run_warp(unsigned warp, std::minstd_rand& random) {
    Fiber* lanes = fibers + 32 * warp;
    for (;;) {
        const unsigned first = random() >> 8, step = random() >> 8 | 1;  // an odd step visits all 32
        for (unsigned i = 0; i < 32; ++i) {
            const unsigned lane = (first + i * step) % 32;
            if (lanes[lane].state == READY) resume(32 * warp + lane);
        }
        const Fiber* waiting = std::find_if(lanes, lanes + 32, [](Fiber& f) { return f.state == AT_WARP; });
        if (waiting == lanes + 32) return count_bank_passes(lanes);
        for (int lane = 0; lane < 32; ++lane) {
            if (lanes[lane].state != AT_WARP || lanes[lane].line != waiting->line) {
                fail("a lane missed a warp operation", waiting->line);
            }
            exchanged[32 * warp + lane] = lanes[lane].value;
            lanes[lane].state = READY;
        }
    }
}

void run_block(std::minstd_rand& random) {
    std::vector<unsigned> warps(launch->threads / 32);
    std::iota(warps.begin(), warps.end(), 0);
    Fiber* end = fibers + launch->threads;
    for (;;) {
        for (Fiber* fiber = fibers; fiber < end; ++fiber) fiber->state = READY;
        std::shuffle(warps.begin(), warps.end(), random);
        for (unsigned warp : warps) run_warp(warp, random);
        const Fiber* waiting = std::find_if(fibers, end, [](Fiber& f) { return f.state == AT_BLOCK; });
        if (waiting == end) return;
        block_votes = 0;
        for (Fiber* fiber = fibers; fiber < end; ++fiber) {
            if (fiber->state != AT_BLOCK || fiber->line != waiting->line) fail("a thread missed a barrier", waiting->line);
            block_votes += fiber->vote;
        }
    }
}

struct Bytes {
    char* start;
    size_t size;
};

// The thread-local segment of the kernel's library holds exactly its __shared__ variables.
Bytes static_shared() {
    Bytes found = {};
    dl_iterate_phdr(
        [](dl_phdr_info* info, size_t, void* out) {
            if (strcmp(info->dlpi_name, launch->library)) return 0;
            for (int i = 0; i < info->dlpi_phnum; ++i) {
                if (info->dlpi_phdr[i].p_type == PT_TLS && info->dlpi_tls_data) {
                    *(Bytes*)out = {(char*)info->dlpi_tls_data, info->dlpi_phdr[i].p_memsz};
                }
            }
            return 1;
        },
        &found);
    return found;
}

void run_grid() {
    std::minstd_rand random(launch->seed + 1);
    std::vector<unsigned> blocks(launch->grid_x * launch->grid_y);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::shuffle(blocks.begin(), blocks.end(), random);
    gridDim = {launch->grid_x, launch->grid_y, 1};
    blockDim = {launch->threads, 1, 1};
    const Bytes shared = static_shared();
    for (unsigned block : blocks) {
        blockIdx = {block % launch->grid_x, block / launch->grid_x, 0};
        if (shared.size) memset(shared.start, POISON, shared.size);
        run_block(random);
        if (!launch->dynamic_shared) continue;
        const char* guard = launch->dynamic_shared + launch->shared_bytes;
        if (std::count(guard, guard + SHARED_GUARD_BYTES, char(POISON)) < SHARED_GUARD_BYTES) {
            fail("write past the end of shared memory");
        }
    }
}

}  // namespace

extern "C" int meet_block(int vote, int line) {
    fibers[threadIdx.x].vote = vote;
    wait_at(AT_BLOCK, line);
    return block_votes;
}

extern "C" const unsigned long long* meet_warp(unsigned long long value, unsigned mask, int line) {
    if (mask != ~0u) fail("only whole warps are emulated", line);
    fibers[threadIdx.x].value = value;
    wait_at(AT_WARP, line);
    return exchanged + threadIdx.x / 32 * 32;
}

extern "C" void note_atomic(const void* address) {
    const size_t offset = (const char*)address - launch->dynamic_shared;
    if (offset < launch->shared_bytes) fibers[threadIdx.x].atomics.push_back(offset / 4);
}

// Returns what went wrong, or null.
extern "C" const char* run_launch(Launch* described) {
    constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
    struct sigaction handler = {}, earlier[5];
    handler.sa_handler = on_signal;
    handler.sa_flags = SA_ONSTACK;
    stack_t stack = {signal_stack, 0, sizeof signal_stack}, earlier_stack;
    sigaltstack(&stack, &earlier_stack);
    for (int i = 0; i < 5; ++i) sigaction(SIGNALS[i], &handler, earlier + i);

    launch = described;
    const bool has_failed = sigsetjmp(abandon, 1);
    if (has_failed) {
        for (Fiber& fiber : fibers) fiber = {};
    } else {
        run_grid();
    }
    for (int i = 0; i < 5; ++i) sigaction(SIGNALS[i], earlier + i, nullptr);
    sigaltstack(&earlier_stack, nullptr);
    return has_failed ? message : nullptr;
}
