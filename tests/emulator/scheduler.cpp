// Runs a grid with one fiber per CUDA thread.
//
// Blocks, warps and lanes run in a shuffled order, and a warp runs on until it must wait for its block, so that a
// missing barrier changes the result. A few blocks are resident at once, and one may give way to another before
// and after a global atomic, or at a fence. A fault ends the launch with a message.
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

#include "launch.h"
#include "races.h"
#include "traffic.h"

namespace {

constexpr size_t N_RESIDENT = 4, STACK_BYTES = 64 << 10, SHARED_GUARD_BYTES = 4096;
constexpr char POISON = char(0xA5);

enum State { AT_WARP, AT_BLOCK, DONE };

struct Context {
    void* registers[5];  // for __builtin_setjmp, which is several times faster than the C library's
    char* stack;         // null until the fiber first runs
};

struct Fiber {
    Context context;
    State state;
    int line;
    uint64_t value;                 // what it brings to a warp operation or a vote
    std::vector<unsigned> atomics;  // the words of dynamic shared memory that it has added to
};

struct Block {
    bool is_resident;
    unsigned index, thread;
    std::vector<unsigned> warps;                // those that have yet to reach the barrier, the running one last
    unsigned first_lane, lane_step, n_lanes;    // the running warp's order, and how many have had their turn
    int votes;
    uint64_t exchanged[WARP];
    std::vector<char> shared;                   // its shared memory, while another block runs
    unsigned n_visits[64];                      // to each place where it may give way, by a hash of the address
    Fiber fibers[MAX_THREADS];
};

struct Bytes {
    char* start;
    size_t size;

    bool holds(const void* address) const { return size_t((const char*)address - start) < size; }
};

Block blocks[N_RESIDENT], *block;
std::vector<unsigned> waiting_blocks;
std::minstd_rand shuffler;
Bytes stacks, own_image, all_shared, shared_in_use[2];
uintptr_t library_base;
Context caller;
sigjmp_buf abandon;
char message[200], signal_stack[1 << 16];

void fail(const char* what, int line) {
    const int length = snprintf(message, sizeof message, "%s (block %u,%u, thread %u", what, blockIdx.x, blockIdx.y,
                                threadIdx.x);
    snprintf(message + length, sizeof message - length, line ? ", line %d)" : ")", line);
    siglongjmp(abandon, 1);
}

void on_signal(int number) {
    fail(number == SIGSEGV || number == SIGBUS ? "access outside any allocation"
                                               : "misaligned access, bad index, or undefined arithmetic");
}

// ---- Choosing the next thread

Context& running() {
    threadIdx.x = block->thread;
    return block->fibers[block->thread].context;
}

Context& next_lane() {
    block->thread = WARP * block->warps.back() + (block->first_lane + block->n_lanes++ * block->lane_step) % WARP;
    return running();
}

Context& start_warp() {
    block->first_lane = shuffler() >> 8;
    block->lane_step = shuffler() >> 8 | 1;  // an odd step visits all 32
    block->n_lanes = 0;
    return next_lane();
}

Context& start_warps() {
    block->warps.resize(launch->threads / WARP);
    std::iota(block->warps.begin(), block->warps.end(), 0);
    std::shuffle(block->warps.begin(), block->warps.end(), shuffler);
    return start_warp();
}

// Resumes the block in `slot`, or starts a new one there.
Context& enter(Block* slot) {
    block = slot;
    const bool is_new = !std::exchange(block->is_resident, true);
    if (is_new) {
        block->index = waiting_blocks.back();
        waiting_blocks.pop_back();
        std::fill(std::begin(block->n_visits), std::end(block->n_visits), 0);
        if (launch->checks_races) races::begin_block(block->index);
    }
    blockIdx = {block->index % launch->grid_x, block->index / launch->grid_x, 0};
    size_t offset = 0;
    for (const Bytes& part : shared_in_use) {
        if (is_new) std::fill_n(part.start, part.size, POISON);
        else std::copy_n(block->shared.data() + offset, part.size, part.start);
        offset += part.size;
    }
    return is_new ? start_warps() : running();
}

// Some other block that can run, or null. Of the free slots only the first is used, since its stacks are in cache.
Block* pick_block() {
    Block *choices[N_RESIDENT], **end = choices;
    bool may_start = !waiting_blocks.empty();
    for (Block& slot : blocks) {
        if (slot.is_resident ? &slot != block : std::exchange(may_start, false)) *end++ = &slot;
    }
    return end == choices ? nullptr : choices[(shuffler() >> 8) % (end - choices)];
}

Context& end_block() {
    if (launch->dynamic_shared) {
        const char* guard = launch->dynamic_shared + launch->shared_bytes;
        if (*guard != POISON || memcmp(guard, guard + 1, SHARED_GUARD_BYTES - 1)) {
            fail("write past the end of shared memory");
        }
    }
    block->is_resident = false;
    Block* next = pick_block();
    return next ? enter(next) : caller;
}

// Takes the n-th shared atomic of each lane to be one instruction of the warp.
void count_bank_passes(Fiber* lanes) {
    for (size_t n = 0;; ++n) {
        int per_bank[WARP] = {}, passes = 0;
        for (unsigned lane = 0; lane < WARP; ++lane) {
            if (n < lanes[lane].atomics.size()) passes = std::max(passes, ++per_bank[lanes[lane].atomics[n] % WARP]);
        }
        if (!passes) break;
        ++launch->shared_atomics;
        launch->bank_passes += passes;
    }
    for (unsigned lane = 0; lane < WARP; ++lane) lanes[lane].atomics.clear();
}

// Whether any of these fibers waits in `state`. Then all must, and on one line.
bool are_meeting(const Fiber* begin, const Fiber* end, State state, const char* fault) {
    const Fiber* waiting = std::find_if(begin, end, [&](const Fiber& fiber) { return fiber.state == state; });
    if (waiting == end) return false;
    for (const Fiber* fiber = begin; fiber < end; ++fiber) {
        if (fiber->state != state || fiber->line != waiting->line) fail(fault, waiting->line);
    }
    return true;
}

[[gnu::noinline]] Context& after_last_lane() {
    if (launch->counts_traffic) traffic::end_warp();
    Fiber* lanes = block->fibers + WARP * block->warps.back();
    if (are_meeting(lanes, lanes + WARP, AT_WARP, "a lane missed a warp operation")) {
        for (unsigned lane = 0; lane < WARP; ++lane) block->exchanged[lane] = lanes[lane].value;
        if (launch->checks_races) races::meet_warp(block->warps.back());
        return start_warp();
    }
    count_bank_passes(lanes);
    block->warps.pop_back();
    if (!block->warps.empty()) return start_warp();

    Fiber* end = block->fibers + launch->threads;
    if (!are_meeting(block->fibers, end, AT_BLOCK, "a thread missed a barrier")) return end_block();
    block->votes = std::count_if(block->fibers, end, [](const Fiber& fiber) { return fiber.value; });
    if (launch->checks_races) races::meet_block();
    return start_warps();
}

// ---- Switching between fibers

void fiber_main();

[[gnu::noinline]] void start_fiber(Context& context) {
    static ucontext_t start;
    context.stack = stacks.start + ((block - blocks) * MAX_THREADS + block->thread) * STACK_BYTES;
    getcontext(&start);
    start.uc_stack = {context.stack, 0, STACK_BYTES - block->thread % 64 * 320};  // spread over cache sets
    makecontext(&start, fiber_main, 0);
    setcontext(&start);
}

// Never inlined: __builtin_longjmp may not be in the function that calls __builtin_setjmp.
[[gnu::noinline]] void switch_context(Context& from, Context& to);

[[gnu::noinline]] void jump_to(Context& context) { __builtin_longjmp(context.registers, 1); }

void switch_context(Context& from, Context& to) {
    if (__builtin_setjmp(from.registers)) return;
    if (!to.stack && &to != &caller) start_fiber(to);
    jump_to(to);
}

void wait_at(State state, uint64_t value, int line) {
    Fiber& fiber = block->fibers[block->thread];
    fiber.state = state;
    fiber.value = value;
    fiber.line = line;
    if (launch->counts_traffic) traffic::end_lane();
    if (launch->checks_races) races::end_lane();
    switch_context(fiber.context, block->n_lanes < WARP ? next_lane() : after_last_lane());
}

void fiber_main() {
    for (;;) {
        launch->kernel(launch->arguments);
        wait_at(DONE, 0, 0);
    }
}

// The chance falls with each visit to a place, so that a counter's atomic often gives way and a histogram's
// thousands cost little. Tracing sees every race without it.
void maybe_give_way(const void* place) {
    if (launch->counts_traffic || launch->checks_races) return;
    if ((shuffler() >> 8) % (2 * ++block->n_visits[uintptr_t(place) % 61])) return;
    Block* next = pick_block();
    if (!next) return;
    block->shared.clear();
    for (const Bytes& part : shared_in_use) block->shared.insert(block->shared.end(), part.start, part.start + part.size);
    Context& own = running();
    switch_context(own, enter(next));
}

// ---- A launch

// The thread-local segment of the kernel's library holds exactly its __shared__ variables.
int find_segments(dl_phdr_info* info, size_t, void*) {
    const bool is_library = !strcmp(info->dlpi_name, launch->library);
    if (is_library) library_base = info->dlpi_addr;
    for (const auto* segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; ++segment) {
        const Bytes bytes = {(char*)info->dlpi_addr + segment->p_vaddr, segment->p_memsz};
        if (segment->p_type == PT_LOAD && bytes.holds(blocks)) own_image = bytes;
        if (segment->p_type == PT_TLS && is_library) all_shared = {(char*)info->dlpi_tls_data, segment->p_memsz};
    }
    return is_library;  // the scheduler was loaded before it
}

void find_shared_memory() {
    dl_iterate_phdr(find_segments, nullptr);
    std::fill_n(all_shared.start, all_shared.size, POISON);
    shared_in_use[0] = all_shared;
    shared_in_use[1] = {};
    if (!launch->dynamic_shared) return;
    shared_in_use[0].size = launch->dynamic_shared - all_shared.start + launch->shared_bytes + SHARED_GUARD_BYTES;
    char* rest = launch->dynamic_shared + DYNAMIC_SHARED_BYTES;
    shared_in_use[1] = {rest, size_t(all_shared.start + all_shared.size - rest)};
}

void run_grid() {
    if (!stacks.start) {
        stacks.size = N_RESIDENT * MAX_THREADS * STACK_BYTES;
        stacks.start = (char*)mmap(nullptr, stacks.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    shuffler.seed(launch->seed + 1);
    waiting_blocks.resize(launch->grid_x * launch->grid_y);
    std::iota(waiting_blocks.begin(), waiting_blocks.end(), 0);
    std::shuffle(waiting_blocks.begin(), waiting_blocks.end(), shuffler);
    gridDim = {launch->grid_x, launch->grid_y, 1};
    blockDim = {launch->threads, 1, 1};
    find_shared_memory();
    if (launch->counts_traffic) traffic::begin_launch();
    if (launch->checks_races) races::begin_launch();
    switch_context(caller, enter(blocks));
}

void trace(const void* address, size_t size, Kind kind, const void* place) {
    if (stacks.holds(address) || own_image.holds(address)) return;
    const unsigned site = uintptr_t(place) - library_base;
    const Access access = {uintptr_t(address), unsigned(size), site, kind, all_shared.holds(address)};
    if (launch->counts_traffic) traffic::note(access);
    if (launch->checks_races) races::note(access);
}

}  // namespace

// ---- What cuda.h calls

#define CALLER __builtin_return_address(0)

// For test_mutations.py, which numbers the barriers: whether each was reached, and which one is removed.
extern "C" {
bool reached_barriers[1024];
int removed_barrier = -1;
}

extern "C" bool keeps_barrier(int number) {
    reached_barriers[number] = true;
    return number != removed_barrier;
}

extern "C" int meet_block(int vote, int line) {
    wait_at(AT_BLOCK, vote, line);
    return block->votes;
}

extern "C" const uint64_t* meet_warp(uint64_t value, unsigned mask, int line) {
    if (mask != ~0u) fail("only whole warps are emulated", line);
    wait_at(AT_WARP, value, line);
    return block->exchanged;
}

extern "C" void before_atomic(const void* address, int size, int kind) {
    if (launch->counts_traffic || launch->checks_races) trace(address, size, Kind(kind), CALLER);
    if (!all_shared.holds(address)) return maybe_give_way(CALLER);
    const size_t offset = (const char*)address - launch->dynamic_shared;
    if (offset < launch->shared_bytes && kind != EXCHANGE) block->fibers[block->thread].atomics.push_back(offset / 4);
}

extern "C" void after_atomic(const void* address) {
    if (!all_shared.holds(address)) maybe_give_way(CALLER);
}

extern "C" void note_coherent_load(const void* address, int size) { trace(address, size, COHERENT_LOAD, CALLER); }

extern "C" void note_fence() {
    if (launch->checks_races) races::fence();
    maybe_give_way(CALLER);
}

// ---- What g++ calls before each access, in a build with -fsanitize=thread

#define HOOK(name, size, kind) \
    extern "C" void __tsan_##name##size(void* address) { trace(address, size, kind, CALLER); }
#define HOOKS(name, kind) \
    HOOK(name, 1, kind) HOOK(name, 2, kind) HOOK(name, 4, kind) HOOK(name, 8, kind) HOOK(name, 16, kind)
HOOKS(read, LOAD)
HOOKS(write, STORE)
HOOKS(volatile_read, COHERENT_LOAD)
HOOKS(volatile_write, COHERENT_STORE)
extern "C" void __tsan_read_range(void* address, size_t size) { trace(address, size, LOAD, CALLER); }
extern "C" void __tsan_write_range(void* address, size_t size) { trace(address, size, STORE, CALLER); }
extern "C" void __tsan_init() {}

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
        for (Block& slot : blocks) {
            slot.is_resident = false;
            for (Fiber& fiber : slot.fibers) fiber = {};
        }
    } else {
        run_grid();
    }
    for (int i = 0; i < 5; ++i) sigaction(SIGNALS[i], earlier + i, nullptr);
    sigaltstack(&earlier_stack, nullptr);
    return has_failed ? message : nullptr;
}
