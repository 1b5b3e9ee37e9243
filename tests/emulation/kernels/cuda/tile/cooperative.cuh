// Stands in for kernels/cuda/tile/cooperative.cuh, which says what each function does. A wait without end is
// reported as a deadlock.
#pragma once

#include "kernels/cuda/tile/ptx.cuh"

constexpr uint32_t NOT_YET = ~0U;

inline void give_up_after(int /*tries*/) {}

inline bool any_lane(bool condition) {
    for (int mask = 1; mask < 32; mask *= 2) condition |= shuffle_xor(condition, mask);
    return condition;
}

inline void compute_now(int /*value*/) {}

inline void hand_over(char *address, uint2 value) {
    *reinterpret_cast<uint2 *>(address) = value;
}

inline void await_word(const char *address) {
    emulation::wait_until("a value", [=] { return *reinterpret_cast<const uint32_t *>(address) != NOT_YET; });
}

inline uint4 poll(const char *address, int tries) {
    if (tries) await_word(address), await_word(address + 8);
    return *reinterpret_cast<const uint4 *>(address);
}

template <int THREADS> void barrier_for() {
    emulation::named_barrier(1, THREADS);
}

inline void meet_all_blocks(unsigned *arrivals) {
    const unsigned before = *arrivals;
    warp_barrier();
    if (threadIdx.x % 32 == 0) *arrivals += blockIdx.x ? 1 : (1U << 31) - (gridDim.x - 1);
    emulation::wait_until("all thread blocks", [=] { return (*arrivals ^ before) >> 31; });
}
