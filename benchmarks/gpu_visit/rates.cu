// Kernels that do one thing as fast as the device can.

struct alignas(16) Quad {
    int of[4];
};

// A thread owns 16 bytes.
extern "C" __global__ void copy_quads(const Quad* source, Quad* target, long long n_quads) {
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n_quads) target[i] = source[i];
}

extern __shared__ int sums[];  // 256 bins of 32 columns

// As in the histogram kernel, a lane owns a bank, warps share the cells, and the old values are read.
extern "C" __global__ void add_to_shared(int* out, int n_adds) {
    for (int i = threadIdx.x; i < 256 * 32; i += blockDim.x) sums[i] = 0;
    __syncthreads();
    int seen = 0;
#pragma unroll 8
    for (int i = 0; i < n_adds; ++i) seen |= atomicAdd(sums + (threadIdx.x + 37 * i) % 256 * 32 + threadIdx.x % 32, i);
    out[blockIdx.x * blockDim.x + threadIdx.x] = seen;
}
