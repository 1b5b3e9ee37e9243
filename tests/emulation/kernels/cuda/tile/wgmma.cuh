// Stands in for kernels/cuda/tile/wgmma.cuh, which says what each function does.
#pragma once

#include "kernels/cuda/tile/ptx.cuh"

#include <type_traits>

inline uint64_t describe_matrix(int address, int summed_stride, int other_stride) {
    if ((address | summed_stride | other_stride) % 16 || (summed_stride | other_stride) >> 18)
        emulation::fault("a matrix at %d with strides %d and %d", address, summed_stride, other_stride);
    return static_cast<uint64_t>(address - SHARED_BASE) >> 4 | static_cast<uint64_t>(summed_stride) << 12 |
           static_cast<uint64_t>(other_stride) << 28;
}

inline uint64_t describe_lines(int address, int line_bytes) {
    if (line_bytes != 32 && line_bytes != 64 && line_bytes != 128)
        emulation::fault("lines of %d bytes", line_bytes);
    return describe_matrix(address, 16, 8 * line_bytes) | static_cast<uint64_t>(3 - line_bytes / 64) << 62;
}

inline uint64_t moved(uint64_t matrix, int bytes) {
    return matrix + bytes / 16;
}

inline emulation::Cores cores_of(uint64_t matrix) {
    const auto field = [&](int shift) { return 16 * static_cast<int>(matrix >> shift & 0xffff); };
    return {field(0), field(16), field(32), matrix >> 62 ? 256 >> (matrix >> 62) : 0};
}

template <int N, class Sum> void wgmma(Sum (&d)[N / 2], uint4 a, uint64_t b, bool add) {
    emulation::start_product({reinterpret_cast<float *>(d),
                              N,
                              std::is_integral_v<Sum>,
                              add,
                              true,
                              {a.x, a.y, a.z, a.w},
                              {},
                              cores_of(b)});
}

template <int N, class Sum> void wgmma(Sum (&d)[N / 2], uint64_t a, uint64_t b, bool add) {
    emulation::start_product(
        {reinterpret_cast<float *>(d), N, std::is_integral_v<Sum>, add, false, {}, cores_of(a), cores_of(b)});
}

inline void begin_products() {
    warp_barrier();
    emulation::begin_product_group();
}

inline void end_products() {
    emulation::end_product_group();
}

template <int PENDING = 0> void wait_for_products() {
    emulation::finish_products(PENDING);
}

template <class Sum, int COUNT> void pin(Sum (&/*sums*/)[COUNT]) {}

using emulation::publish_shared;

inline void warpgroup_barrier(int warpgroup) {
    emulation::named_barrier(1 + warpgroup, 128);
}

template <int COUNT> void give_up_registers() {}

template <int COUNT> void claim_registers() {}

// Reads both ends, for the sanitizer to check them.
inline void prefetch_span(const void *address, int bytes) {
    if (reinterpret_cast<uintptr_t>(address) % 16 || bytes % 16 || bytes <= 0)
        emulation::fault("a prefetch of %d bytes at %p", bytes, address);
    const volatile char *span = static_cast<const char *>(address);
    static_cast<void>(span[0] + span[bytes - 1]);
}

inline float clamp_float(float x, float ceiling) {
    return x < 0 ? 0 : x > ceiling ? ceiling : x;
}

inline float2 load_shared_pair(int address) {
    return *reinterpret_cast<const float2 *>(shared_memory() + (address - SHARED_BASE));
}

inline uint32_t load_word(const char *base, int offset) {
    return *reinterpret_cast<const uint32_t *>(base + static_cast<unsigned>(offset));
}

inline void store_word(char *base, int offset, uint32_t word) {
    *reinterpret_cast<uint32_t *>(base + static_cast<unsigned>(offset)) = word;
}

inline void scatter_async(int address, const void *source, bool real) {
    copy_async(address, source, real);
}

inline void start_mbarrier(int address, int arrivals = 1) {
    emulation::start_mbarrier(address - SHARED_BASE, arrivals);
}

inline void arrive(int mbarrier) {
    emulation::arrive(mbarrier - SHARED_BASE, 0);
}

inline void expect_bytes(int mbarrier, int bytes) {
    emulation::arrive(mbarrier - SHARED_BASE, bytes);
}

inline void copy_bulk(int address, const void *source, int bytes, int mbarrier) {
    prefetch_span(source, bytes);
    emulation::start_bulk_copy(address - SHARED_BASE, source, bytes, mbarrier - SHARED_BASE);
}

inline void wait_for_phase(int mbarrier, int parity) {
    emulation::wait_for_phase(mbarrier - SHARED_BASE, parity);
}
