// Stands in for kernels/cuda/tile/ptx.cuh, and for the little of CUDA C++ that the kernels use beside it, so
// that they compile for the host. The real file says what each function does.
#pragma once

#include "kernels/half.h"
#include "tests/emulation/machine.h"
#include "tests/emulation/settings.h"

#include <cmath>
#include <cstdint>
#include <cstring>
#include <initializer_list>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): they are CUDA's names
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __expf expf
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#define UNROLL
#define NO_UNROLL
#define DEVICE inline

#define threadIdx emulation::thread_index
#define blockIdx emulation::block_index
#define blockDim emulation::block_size
#define gridDim emulation::grid_size

// With CUDA's alignment, which the sanitizer checks at every access.
#define VECTOR_TYPES(name, T)                                                                                \
    struct alignas(8) name##2 {                                                                              \
        T x, y;                                                                                              \
    };                                                                                                       \
    struct alignas(16) name##4 {                                                                             \
        T x, y, z, w;                                                                                        \
    };                                                                                                       \
    inline name##2 make_##name##2(T x, T y) {                                                                \
        return {x, y};                                                                                       \
    }                                                                                                        \
    inline name##4 make_##name##4(T x, T y, T z, T w) {                                                      \
        return {x, y, z, w};                                                                                 \
    }
VECTOR_TYPES(int, int)
VECTOR_TYPES(uint, unsigned)
VECTOR_TYPES(float, float)

template <class T> T min(T a, T b) {
    return a < b ? a : b;
}

template <class T> T max(T a, T b) {
    return a > b ? a : b;
}

inline float rsqrtf(float x) {
    return 1 / sqrtf(x);
}

// ---- Tensor Cores

inline float4 mma_16x8x16(uint4 a, uint32_t b0, uint32_t b1, float4 c) {
    emulation::Product product = {{a.x, a.y, a.z, a.w}, {b0, b1}, {c.x, c.y, c.z, c.w}};
    emulation::with_warp(emulation::multiply_16x8x16, &product);
    return {product.sums[0], product.sums[1], product.sums[2], product.sums[3]};
}

inline float4 mma_16x8x8(uint32_t a0, uint32_t a1, uint32_t b, float4 c) {
    return mma_16x8x16({a0, a1, 0, 0}, b, 0, c);
}

inline void mma_16x8x32(uint4 a, uint32_t b0, uint32_t b1, int *d) {
    emulation::IntegerProduct product = {{a.x, a.y, a.z, a.w}, {b0, b1}, d};
    emulation::with_warp(emulation::multiply_16x8x32, &product);
}

// ---- Shared memory

inline char *shared_memory() {
    return emulation::shared;
}

template <class T> T opaque(T value) {
    return value;
}

// Far from 0, so that taking an offset for an address is a fault.
constexpr int SHARED_BASE = 1 << 20;

inline int shared_address(int offset) {
    return SHARED_BASE + offset;
}

inline int load_shared(int address) {
    return *reinterpret_cast<const int *>(shared_memory() + (address - SHARED_BASE));
}

inline uint4 load_matrices(int address) {
    emulation::Matrices matrices = {address - SHARED_BASE};
    emulation::with_warp(emulation::distribute_matrices, &matrices);
    return {matrices.fragment[0], matrices.fragment[1], matrices.fragment[2], matrices.fragment[3]};
}

inline uint2 load_two_matrices(int address) {
    const uint4 four = load_matrices(threadIdx.x % 32 < 16 ? address : SHARED_BASE);
    return {four.x, four.y};
}

inline void copy_async(int address, const void *source, bool real) {
    const int offset = address - SHARED_BASE;
    if (offset < 0 || offset > emulation::shared_bytes - 16 || offset % 16 ||
        reinterpret_cast<uintptr_t>(source) % 16)
        emulation::fault("a copy from %p to offset %d of %d shared bytes", source, offset,
                         emulation::shared_bytes);
    uint4 bytes = real ? *static_cast<const uint4 *>(source) : uint4{};
    emulation::start_copy(offset, &bytes);
}

inline void copy_async_if(bool wanted, int address, const void *source, bool real) {
    if (wanted) copy_async(address, source, real);
}

inline void wait_for_copies() {
    emulation::end_copy_group();
    emulation::finish_copies(0);
}

inline void end_copy_group() {
    emulation::end_copy_group();
}

template <int PENDING> void wait_for_copy_groups() {
    emulation::finish_copies(PENDING);
}

// ---- Global memory

template <class T> T load_constant(const T *address) {
    return *address;
}

template <int N> void store_if(bool wanted, char *address, const uint32_t (&words)[N]) {
    if (wanted && reinterpret_cast<uintptr_t>(address) % sizeof words)
        emulation::fault("a store of %zu bytes to %p", sizeof words, address);
    if (wanted) memcpy(address, words, sizeof words);
}

inline unsigned acquire_from_host(const unsigned *address) {
    return __atomic_load_n(address, __ATOMIC_ACQUIRE);
}

inline void prefetch_l2(const void * /*address*/) {}

// ---- Threads

using emulation::block_barrier;

inline void warp_barrier() {
    emulation::with_warp(emulation::do_nothing, nullptr);
}

template <class T> T shuffle(T value, int lane) {
    emulation::Shuffle exchange = {0, 0, lane};
    memcpy(&exchange.value, &value, sizeof value);
    emulation::with_warp(emulation::exchange_values, &exchange);
    memcpy(&value, &exchange.result, sizeof value);
    return value;
}

template <class T> T shuffle_xor(T value, int mask) {
    return shuffle(value, static_cast<int>(threadIdx.x) ^ mask);
}

inline void cluster_barrier() {
    emulation::cluster_barrier();
}

inline void cluster_barrier_to_read() {
    emulation::cluster_barrier();
}

inline char *peer_memory(int rank) {
    return emulation::peer_memory(rank);
}

inline void allow_next_kernel() {}

inline void wait_for_previous_kernel() {
    emulation::note_wait_for_previous_kernel();
}

// ---- Arithmetic

inline uint32_t pack_halves(float low, float high) {
    return tfuse_half_from_float(low) | uint32_t{tfuse_half_from_float(high)} << 16;
}

inline uint32_t pack_halves_relu(float low, float high) {
    return pack_halves(low <= 0 ? 0 : low, high <= 0 ? 0 : high);
}

inline float2 unpack_halves(uint32_t pair) {
    return {tfuse_half_to_float(pair & 0xffff), tfuse_half_to_float(pair >> 16)};
}

inline uint32_t min_halves(uint32_t a, uint32_t b) {
    auto least = [](float x, float y) { return x < y || std::isnan(x) ? x : y; };
    float2 x = unpack_halves(a), y = unpack_halves(b);
    return pack_halves(least(x.x, y.x), least(x.y, y.y));
}

inline uint32_t max_halves(uint32_t a, uint32_t b) {
    constexpr uint32_t SIGNS = 0x80008000;
    return min_halves(a ^ SIGNS, b ^ SIGNS) ^ SIGNS;
}

// The product of two halves is exact as a float.
inline uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c) {
    float2 x = unpack_halves(a), y = unpack_halves(b), z = unpack_halves(c);
    return pack_halves(x.x * y.x + z.x, x.y * y.y + z.y);
}

inline uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t selector) {
    uint64_t bytes = uint64_t{b} << 32 | a;
    uint32_t result = 0;
    for (int i = 0; i < 4; i++)
        result |= static_cast<uint32_t>(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

inline uint32_t multiply_high(uint32_t a, uint32_t b) {
    return static_cast<uint32_t>(uint64_t{a} * b >> 32);
}

inline float fast_sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

inline uint32_t pack_bytes(float a, float b, float c, float d) {
    const auto byte = [](float x) { return static_cast<uint32_t>(x > 0 ? rintf(min(x, 255.0F)) : 0); };
    return byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24;
}

inline float unpack_byte(uint32_t word, int index, int zero) {
    return static_cast<float>(static_cast<int>(word >> 8 * index & 255) - zero);
}

inline float saturate(float x) {
    return x > 0 ? min(x, 1.0F) : 0;
}

// Rounded to a half, which is about as wrong as the instruction may be.
inline float fast_tanh(float x) {
    return emulated.exact_tanh ? tanhf(x) : tfuse_half_to_float(tfuse_half_from_float(tanhf(x)));
}

// ---- Launching

template <class Arguments> int allow_shared_memory(void (*kernel)(Arguments), int bytes) {
    return emulation::allow_shared(reinterpret_cast<const void *>(kernel), bytes);
}

template <class Arguments>
int launch(void (*kernel)(Arguments), unsigned blocks, int threads, int shared_bytes,
           const tfuse_cuda_queue *queue, const Arguments &arguments, unsigned cluster = 1,
           bool cooperative = false) {
    static_assert(sizeof arguments <= 32764, "a kernel's arguments hold under 32 KB");
    if (cooperative && blocks > static_cast<unsigned>(emulated.multiprocessors))
        return TFUSE_CUDA_NOT_RESIDENT;
    if (int code =
            emulation::check_launch(reinterpret_cast<const void *>(kernel), blocks, threads, shared_bytes))
        return code;
    return emulation::submit(queue->stream, [=] {
        emulation::run_grid(blocks, cluster, threads, shared_bytes, [&] { kernel(arguments); });
    });
}
