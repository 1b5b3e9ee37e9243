// Thin names for the PTX instructions that the kernels use, and for launching. The tests' host emulation
// replaces this file.
#pragma once

#include "kernels/cuda/runtime.h"

#include <cstdint>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define DEVICE __device__ __forceinline__

// ---- Tensor Cores. A uint32_t operand holds two halves, the first in its low bits.

// d = a (16 x 16) b (16 x 8) + c
DEVICE float4 mma_16x8x16(uint4 a, uint32_t b0, uint32_t b1, float4 c) {
    float4 d;
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},"
        "{%10,%11,%12,%13};"
        : "=f"(d.x), "=f"(d.y), "=f"(d.z), "=f"(d.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1), "f"(c.x), "f"(c.y), "f"(c.z), "f"(c.w));
    return d;
}

// d = a (16 x 8) b (8 x 8) + c
DEVICE float4 mma_16x8x8(uint32_t a0, uint32_t a1, uint32_t b, float4 c) {
    float4 d;
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5},{%6},{%7,%8,%9,%10};"
        : "=f"(d.x), "=f"(d.y), "=f"(d.z), "=f"(d.w)
        : "r"(a0), "r"(a1), "r"(b), "f"(c.x), "f"(c.y), "f"(c.z), "f"(c.w));
    return d;
}

// d += a (16 x 32 unsigned bytes) b (32 x 8 signed ones)
DEVICE void mma_16x8x32(uint4 a, uint32_t b0, uint32_t b1, int *d) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// ---- Shared memory, addressed by byte offsets into the block's dynamic allocation.

DEVICE char *shared_memory() {
    extern __shared__ uint4 dynamic_shared[];
    return reinterpret_cast<char *>(dynamic_shared);
}

// Hides where a value came from, so that the compiler keeps it in a register instead of deriving it again.
DEVICE int opaque(int value) {
    asm volatile("" : "+r"(value));
    return value;
}

DEVICE char *opaque(char *pointer) {
    asm volatile("" : "+l"(pointer));
    return pointer;
}

// What the instructions below take. Offsets may be added to it.
DEVICE int shared_address(int offset) {
    return static_cast<int>(__cvta_generic_to_shared(shared_memory())) + offset;
}

DEVICE int load_shared(int address) {
    int value;
    asm volatile("ld.shared.b32 %0,[%1];" : "=r"(value) : "r"(address) : "memory");
    return value;
}

// Four 8 x 8 matrices of halves. Lane i gives the address of row i % 8 of matrix i / 8.
DEVICE uint4 load_matrices(int address) {
    uint4 a;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3},[%4];"
                 : "=r"(a.x), "=r"(a.y), "=r"(a.z), "=r"(a.w)
                 : "r"(address)
                 : "memory");
    return a;
}

DEVICE uint2 load_two_matrices(int address) {
    uint2 a;
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1},[%2];"
                 : "=r"(a.x), "=r"(a.y)
                 : "r"(address)
                 : "memory");
    return a;
}

// Starts to copy 16 bytes, or to write 16 zeros without reading if `real` is false.
DEVICE void copy_async(int address, const void *source, bool real) {
    asm volatile("cp.async.cg.shared.global [%0],[%1],16,%2;" ::"r"(address), "l"(source), "r"(real ? 16 : 0)
                 : "memory");
}

// Under a condition, with no branch that would end the compiler's scheduling.
DEVICE void copy_async_if(bool wanted, int address, const void *source, bool real) {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p,%3,0; @p cp.async.cg.shared.global [%0],[%1],16,%2;}" ::"r"(address),
        "l"(source), "r"(real ? 16 : 0), "r"(int{wanted})
        : "memory");
}

// Waits for this thread's copies.
DEVICE void wait_for_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

DEVICE void end_copy_group() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but this thread's last PENDING groups of copies.
template <int PENDING> DEVICE void wait_for_copy_groups() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// ---- Global memory

// For weights only: under dependent launch this load may move above the wait.
template <class T> DEVICE T load_constant(const T *address) {
    return __ldg(address);
}

// One, two or four words, with no branch either.
template <int N> DEVICE void store_if(bool wanted, char *address, const uint32_t (&words)[N]) {
    if constexpr (N == 1)
        asm volatile("{.reg .pred p; setp.ne.b32 p,%0,0; @p st.global.b32 [%1],%2;}" ::"r"(int{wanted}),
                     "l"(address), "r"(words[0]));
    else if constexpr (N == 2)
        asm volatile(
            "{.reg .pred p; setp.ne.b32 p,%0,0; @p st.global.v2.b32 [%1],{%2,%3};}" ::"r"(int{wanted}),
            "l"(address), "r"(words[0]), "r"(words[1]));
    else
        asm volatile(
            "{.reg .pred p; setp.ne.b32 p,%0,0; @p st.global.v4.b32 [%1],{%2,%3,%4,%5};}" ::"r"(int{wanted}),
            "l"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

// Later loads see all that the host wrote before this word.
DEVICE unsigned acquire_from_host(const unsigned *address) {
    unsigned word;
    asm volatile("ld.acquire.sys.global.b32 %0,[%1];" : "=r"(word) : "l"(address) : "memory");
    return word;
}

DEVICE void prefetch_l2(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// ---- Threads

DEVICE void block_barrier() {
    __syncthreads();
}

DEVICE void warp_barrier() {
    __syncwarp();
}

template <class T> DEVICE T shuffle(T value, int lane) {
    return __shfl_sync(~0U, value, lane);
}

template <class T> DEVICE T shuffle_xor(T value, int mask) {
    return __shfl_xor_sync(~0U, value, mask);
}

// For all threads of a cluster of thread blocks. Only Hopper and later cards have clusters.
DEVICE void cluster_barrier() {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

// The same where each has written only its own shared memory, and the others then read it. That spares a
// fence for the whole device.
DEVICE void cluster_barrier_to_read() {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12080
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;"
                 "barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::
                     : "memory");
#else
    cluster_barrier();
#endif
}

// The shared memory of one of them. A barrier must have shown that it has started.
DEVICE char *peer_memory(int rank) {
    char *memory = shared_memory();
#if __CUDA_ARCH__ >= 900
    asm("mapa.u64 %0,%0,%1;" : "+l"(memory) : "r"(rank));
#endif
    return memory;
}

// Programmatic dependent launch. Every kernel waits before it reads or writes any tensor, since the arena is
// reused, and every thread block waits at least once, since the next kernel's wait covers only this one.
DEVICE void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// ---- Arithmetic

DEVICE uint32_t pack_halves(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0,%1,%2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Negative values become 0, and NaN stays.
DEVICE uint32_t pack_halves_relu(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.relu.f16x2.f32 %0,%1,%2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE float2 unpack_halves(uint32_t pair) {
    return __half22float2(*reinterpret_cast<const __half2 *>(&pair));
}

// Each is rounded, and clamped to 0..255. The first is the lowest byte.
DEVICE uint32_t pack_bytes(float a, float b, float c, float d) {
    uint32_t word;
    asm("{.reg .s32 a,b,c,d; .reg .b32 high;"
        "cvt.rni.s32.f32 a,%1; cvt.rni.s32.f32 b,%2; cvt.rni.s32.f32 c,%3; cvt.rni.s32.f32 d,%4;"
        "cvt.pack.sat.u8.s32.b32 high,d,c,0; cvt.pack.sat.u8.s32.b32 %0,b,a,high;}"
        : "=r"(word)
        : "f"(a), "f"(b), "f"(c), "f"(d));
    return word;
}

// Byte `index` of the word, less `zero`. As a float's lowest bits it needs no slow conversion.
DEVICE float unpack_byte(uint32_t word, int index, int zero) {
    return __uint_as_float(__byte_perm(word, 0x4b000000, 0x7650 + index)) - __int_as_float(0x4b000000 + zero);
}

// These two give NaN if either is.
DEVICE uint32_t min_halves(uint32_t a, uint32_t b) {
    uint32_t least;
    asm("min.NaN.f16x2 %0,%1,%2;" : "=r"(least) : "r"(a), "r"(b));
    return least;
}

DEVICE uint32_t max_halves(uint32_t a, uint32_t b) {
    uint32_t most;
    asm("max.NaN.f16x2 %0,%1,%2;" : "=r"(most) : "r"(a), "r"(b));
    return most;
}

// a b + c
DEVICE uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c) {
    uint32_t d;
    asm("fma.rn.f16x2 %0,%1,%2,%3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
    return d;
}

// Byte i of the result is byte (selector >> 4 i) & 7 of the eight bytes b:a.
DEVICE uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t selector) {
    return __byte_perm(a, b, selector);
}

DEVICE uint32_t multiply_high(uint32_t a, uint32_t b) {
    return __umulhi(a, b);
}

DEVICE float fast_sigmoid(float x) {
    return __fdividef(1, 1 + __expf(-x));
}

// Clamps to 0..1; NaN becomes 0.
DEVICE float saturate(float x) {
    return __saturatef(x);
}

// Relative error at most 2^-11.
DEVICE float fast_tanh(float x) {
    float y;
    asm("tanh.approx.f32 %0,%1;" : "=f"(y) : "f"(x));
    return y;
}

// ---- Launching. A kernel takes one struct.

// Lets the kernel ask for more than 48 KB of shared memory on the current device, and loads its code.
template <class Arguments> int allow_shared_memory(void (*kernel)(Arguments), int bytes) {
    return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

// A cooperative launch starts only when all its thread blocks can be resident, so they may wait for each
// other.
template <class Arguments>
int launch(void (*kernel)(Arguments), unsigned blocks, int threads, int shared_bytes,
           const tfuse_cuda_queue *queue, const Arguments &arguments, unsigned cluster = 1,
           bool cooperative = false) {
    cudaLaunchAttribute attributes[3] = {}, *next = attributes;
    if (queue->dependent_launch) {
        next->id = cudaLaunchAttributeProgrammaticStreamSerialization;
        next++->val.programmaticStreamSerializationAllowed = 1;
    }
    if (cluster > 1) {
        next->id = cudaLaunchAttributeClusterDimension;
        next++->val.clusterDim = {cluster, 1, 1};
    }
    if (cooperative) {
        next->id = cudaLaunchAttributeCooperative;
        next++->val.cooperative = 1;
    }
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(blocks);
    config.blockDim = dim3(threads);
    config.dynamicSmemBytes = shared_bytes;
    config.stream = static_cast<cudaStream_t>(queue->stream);
    config.attrs = attributes;
    config.numAttrs = static_cast<unsigned>(next - attributes);
    const cudaError_t code = cudaLaunchKernelEx(&config, kernel, arguments);
    if (code) cudaGetLastError(); // or a program that shares our runtime would meet it in its own next check
    return code;
}
