// Thin names for what passes between the thread blocks of a cooperative launch. The tests' host emulation
// replaces this file, as it does ptx.cuh.
#pragma once

#include "kernels/cuda/tile/ptx.cuh"

// Two halves that no instruction gives: its NaN is 0x7fff.
constexpr uint32_t NOT_YET = ~0U;

// Counts tries and not time, which also passes while another process has the card. After some seconds the
// launch fails.
DEVICE void give_up_after(int tries) {
    asm volatile("{.reg .pred p; setp.gt.s32 p,%0,0x1000000; @p trap;}" ::"r"(tries));
}

DEVICE bool any_lane(bool condition) {
    return __any_sync(~0U, condition);
}

// The assembler puts arithmetic off until its result is used, also past a wait. This is a use, which never
// has an effect.
DEVICE void compute_now(int value) {
    asm volatile("{.reg .pred p; setp.eq.u32 p,%1,0; @p st.shared.b32 [%0],%0;}" ::"r"(value), "r"(blockDim.x)
                 : "memory");
}

DEVICE void hand_over(char *address, uint2 value) {
    asm volatile("{.reg .b64 v; mov.b64 v,{%1,%2}; st.relaxed.gpu.global.b64 [%0],v;}" ::"l"(address),
                 "r"(value.x), "r"(value.y));
}

// Each half is what one hand_over wrote, or older. The emulation lets others run before a second try.
DEVICE uint4 poll(const char *address, int /*tries*/) {
    uint4 unit;
    asm volatile(
        "{.reg .b64 a,b; ld.relaxed.gpu.global.v2.b64 {a,b},[%4]; mov.b64 {%0,%1},a; mov.b64 {%2,%3},b;}"
        : "=r"(unit.x), "=r"(unit.y), "=r"(unit.z), "=r"(unit.w)
        : "l"(address)
        : "memory");
    return unit;
}

DEVICE void await_word(const char *address) {
    NO_UNROLL
    for (int tries = 0;; give_up_after(tries++)) {
        uint32_t word;
        asm volatile("ld.relaxed.gpu.global.b32 %0,[%1];" : "=r"(word) : "l"(address) : "memory");
        if (!any_lane(word == NOT_YET)) return;
    }
}

// For whole warps of one thread block.
template <int THREADS> DEVICE void barrier_for() {
    asm volatile("bar.sync 1,%0;" ::"n"(THREADS) : "memory");
}

// For one warp of each thread block. Together they add 2^31, which flips the top bit and leaves the rest 0.
DEVICE void meet_all_blocks(unsigned *arrivals) {
    unsigned before = 0, now;
    if (threadIdx.x % 32 == 0)
        asm volatile("atom.add.release.gpu.global.u32 %0,[%1],%2;"
                     : "=r"(before)
                     : "l"(arrivals), "r"(blockIdx.x ? 1 : (1U << 31) - (gridDim.x - 1))
                     : "memory");
    before = shuffle(before, 0);
    NO_UNROLL
    for (int tries = 0;; give_up_after(tries++)) {
        asm volatile("ld.acquire.gpu.global.u32 %0,[%1];" : "=r"(now) : "l"(arrivals) : "memory");
        if (any_lane((now ^ before) >> 31)) return;
    }
}
