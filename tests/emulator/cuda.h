// What the kernels use of CUDA C++, for g++. scheduler.cpp runs one fiber per thread.
#include <cmath>
#include <cstring>
#include <utility>

// A traced build inlines everything, as NVRTC does, so that each access has an instruction of its own.
#ifdef __SANITIZE_THREAD__
#define KERNEL_ATTRIBUTES flatten, noinline
#else
#define KERNEL_ATTRIBUTES noinline
#endif
#define UNTRACED __attribute__((no_sanitize("thread")))
#define IN_CALLER __attribute__((always_inline)) static inline

#define __device__
#define __global__ __attribute__((KERNEL_ATTRIBUTES))
#define __launch_bounds__(...)
// All fibers run on one system thread, so this makes one copy for all, in a segment that can be poisoned.
#define __shared__ thread_local

struct Index {
    unsigned x, y, z;
};

// Defined by the scheduler, which is loaded first.
extern "C" {
extern Index threadIdx, blockIdx, blockDim, gridDim;
int meet_block(int vote, int line);
const unsigned long long* meet_warp(unsigned long long value, unsigned mask, int line);
void before_atomic(const void* address, int size, int kind);
void after_atomic(const void* address);
void note_coherent_load(const void* address, int size);
void note_fence();
bool keeps_barrier(int number);
}

template <typename To, typename From>
static To same_bits(From from) {
    To to = {};
    std::memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

static inline void __syncthreads(int line = __builtin_LINE()) { meet_block(0, line); }
static inline int __syncthreads_count(bool vote, int line = __builtin_LINE()) { return meet_block(vote, line); }
static inline void __syncwarp(int line = __builtin_LINE()) { meet_warp(0, ~0u, line); }

template <typename T>
static T __shfl_sync(unsigned mask, T value, int source, int line = __builtin_LINE()) {
    return same_bits<T>(meet_warp(same_bits<unsigned long long>(value), mask, line)[source % 32]);
}

template <typename T>
static T __shfl_up_sync(unsigned mask, T value, unsigned distance, int line = __builtin_LINE()) {
    const unsigned lane = threadIdx.x % 32;
    return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane, line);
}

template <typename T>
static T __shfl_xor_sync(unsigned mask, T value, int flipped, int line = __builtin_LINE()) {
    return __shfl_sync(mask, value, threadIdx.x % 32 ^ flipped, line);
}

static inline unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
    const unsigned long long* votes = meet_warp(vote, mask, line);
    unsigned ballot = 0;
    for (int lane = 0; lane < 32; ++lane) ballot |= unsigned(votes[lane]) << lane;
    return ballot;
}

static inline bool __any_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
    return __ballot_sync(mask, vote, line);
}

static inline unsigned __match_any_sync(unsigned mask, int value, int line = __builtin_LINE()) {
    const unsigned long long* values = meet_warp(unsigned(value), mask, line);
    unsigned alike = 0;
    for (int lane = 0; lane < 32; ++lane) alike |= unsigned(values[lane] == unsigned(value)) << lane;
    return alike;
}

template <typename T> UNTRACED static T load_untraced(const T* address) { return *address; }
template <typename T> UNTRACED static void store_untraced(T* address, T value) { *address = value; }

IN_CALLER void __threadfence() { note_fence(); }

template <typename T>
IN_CALLER T __ldcg(const T* address) {
#ifdef __SANITIZE_THREAD__
    note_coherent_load(address, sizeof(T));
#endif
    return load_untraced(address);
}

enum class Atomic { ADD = 4, EXCHANGE, EXTREME };  // Kind in launch.h

template <typename T, typename Update>
IN_CALLER T update_atomically(T* address, Atomic kind, Update update) {
    before_atomic(address, sizeof(T), int(kind));
    const T old = load_untraced(address);
    store_untraced<T>(address, update(old));
    after_atomic(address);
    return old;
}

// Only the overloads that are native on the hardware. Both arguments of min and max must have one type.
template <typename T> static T min(T a, T b) { return a < b ? a : b; }
template <typename T> static T max(T a, T b) { return a < b ? b : a; }
IN_CALLER int atomicAdd(int* address, int amount) {
    return update_atomically(address, Atomic::ADD, [=](unsigned old) { return old + amount; });
}
IN_CALLER unsigned atomicAdd(unsigned* address, unsigned amount) { return atomicAdd((int*)address, int(amount)); }
IN_CALLER unsigned long long atomicAdd(unsigned long long* address, unsigned long long amount) {
    return update_atomically(address, Atomic::ADD, [=](auto old) { return old + amount; });
}
IN_CALLER int atomicExch(int* address, int value) {
    return update_atomically(address, Atomic::EXCHANGE, [=](int) { return value; });
}
template <typename T>
IN_CALLER T atomicMin(T* address, T value) {
    return update_atomically(address, Atomic::EXTREME, [=](T old) { return min(old, value); });
}
template <typename T>
IN_CALLER T atomicMax(T* address, T value) {
    return update_atomically(address, Atomic::EXTREME, [=](T old) { return max(old, value); });
}

static inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    const unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned picked = 0;
    for (int i = 0; i < 4; ++i) picked |= unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
    return picked;
}
static inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
static inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
static inline float __int_as_float(int bits) { return same_bits<float>(bits); }
static inline float __ll2float_rn(long long value) { return float(value); }
static inline float __fmaf_rn(float a, float b, float c) { return std::fma(a, b, c); }
static inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
static inline int __float_as_int(float value) { return same_bits<int>(value); }
static inline long long __double_as_longlong(double value) { return same_bits<long long>(value); }
static inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
static inline int __float2int_rn(float value) { return int(std::rint(value)); }
static inline long long __double2ll_rn(double value) { return (long long)std::rint(value); }
static inline long long __float2ll_rn(float value) { return (long long)std::rint(value); }

// A device's own versions of these round differently from the CPU backend's.
#pragma GCC poison exp expf log logf pow powf

template <typename... Parameters, std::size_t... indices>
UNTRACED static void call_with(void (*kernel)(Parameters...), void** arguments, std::index_sequence<indices...>) {
    kernel(*static_cast<Parameters*>(arguments[indices])...);
}

template <typename... Parameters>
UNTRACED static void call(void (*kernel)(Parameters...), void** arguments) {
    call_with(kernel, arguments, std::index_sequence_for<Parameters...>());
}

template <typename... Parameters>
static int parameter_size(void (*)(Parameters...), unsigned index) {
    const int sizes[] = {int(sizeof(Parameters))...};
    return index < sizeof...(Parameters) ? sizes[index] : 0;
}

#define EXPORT_KERNEL(name)                                                           \
    extern "C" UNTRACED void call_##name(void** arguments) { call(name, arguments); } \
    extern "C" int size_##name(unsigned index) { return parameter_size(name, index); }
