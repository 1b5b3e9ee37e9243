// Thin names for what only Hopper (sm_90a) has: products that four warps run together, in the background. The
// tests' host emulation replaces this file, as it does ptx.cuh.
#pragma once

#include "kernels/cuda/tile/ptx.cuh"

// A matrix in shared memory is made of cores: 8 x 8 halves, in 128 bytes. These are the distances between
// cores along the axis that is summed, and along the other.
DEVICE uint64_t describe_matrix(int address, int summed_stride, int other_stride) {
    return static_cast<uint32_t>((address & 0x3ffff) >> 4 | summed_stride << 12) |
           static_cast<uint64_t>(other_stride >> 4) << 32;
}

// Or it is made of lines of 32, 64 or 128 bytes, swizzled as a tensor copy leaves them. The order of a line's
// units follows from its address, so a matrix may start at any line.
DEVICE uint64_t describe_lines(int address, int line_bytes) {
    return describe_matrix(address, 16, 8 * line_bytes) | static_cast<uint64_t>(3 - line_bytes / 64) << 62;
}

DEVICE uint64_t moved(uint64_t matrix, int bytes) {
    return matrix >> 32 << 32 | (static_cast<uint32_t>(matrix) + (bytes >> 4));
}

// d (64 x N) = a (64 x 16) b (16 x N), plus d if `add`. Each warp has 16 rows of d, as N / 8 of mma's
// fragments. `a` is an mma's A fragment, or a matrix as `b` is. The rows of a core run along the summed axis.
template <int N> DEVICE void wgmma(float (&d)[N / 2], uint4 a, uint64_t b, bool add);
template <int N> DEVICE void wgmma(float (&d)[N / 2], uint64_t a, uint64_t b, bool add);

// The same with 32 unsigned bytes in a row of `a`, and signed ones in `b`.
template <int N> DEVICE void wgmma(int (&d)[N / 2], uint4 a, uint64_t b, bool add);
template <int N> DEVICE void wgmma(int (&d)[N / 2], uint64_t a, uint64_t b, bool add);

// clang-format off
#define FOUR(i) SUM(d[i]), SUM(d[(i) + 1]), SUM(d[(i) + 2]), SUM(d[(i) + 3])
#define OPERANDS_16 FOUR(0), FOUR(4)
#define NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define OPERANDS_32 OPERANDS_16, FOUR(8), FOUR(12)
#define NAMES_32 NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define OPERANDS_40 OPERANDS_32, FOUR(16)
#define NAMES_40 NAMES_32 ",%16,%17,%18,%19"
#define OPERANDS_48 OPERANDS_40, FOUR(20)
#define NAMES_48 NAMES_40 ",%20,%21,%22,%23"
#define OPERANDS_56 OPERANDS_48, FOUR(24)
#define NAMES_56 NAMES_48 ",%24,%25,%26,%27"
#define OPERANDS_64 OPERANDS_56, FOUR(28)
#define NAMES_64 NAMES_56 ",%28,%29,%30,%31"
#define OPERANDS_72 OPERANDS_64, FOUR(32)
#define NAMES_72 NAMES_64 ",%32,%33,%34,%35"
#define OPERANDS_96 OPERANDS_72, FOUR(36), FOUR(40), FOUR(44)
#define NAMES_96 NAMES_72 ",%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define OPERANDS_104 OPERANDS_96, FOUR(48)
#define NAMES_104 NAMES_96 ",%48,%49,%50,%51"
#define OPERANDS_112 OPERANDS_104, FOUR(52)
#define NAMES_112 NAMES_104 ",%52,%53,%54,%55"
#define OPERANDS_128 OPERANDS_112, FOUR(56), FOUR(60)
#define NAMES_128 NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define OPERANDS_160 OPERANDS_128, FOUR(64), FOUR(68), FOUR(72), FOUR(76)
#define NAMES_160 NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define OPERANDS_192 OPERANDS_160, FOUR(80), FOUR(84), FOUR(88), FOUR(92)
#define NAMES_192 NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define OPERANDS_224 OPERANDS_192, FOUR(96), FOUR(100), FOUR(104), FOUR(108)
#define NAMES_224 NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define OPERANDS_256 OPERANDS_224, FOUR(112), FOUR(116), FOUR(120), FOUR(124)
#define NAMES_256 NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"

// The numbers after N are those of the operands that follow d.
#define DEFINE_WGMMA(Sum, TYPES, AFTER_REGISTERS, AFTER_MATRIX, N, P, B, A0, A1, A2, A3) \
    template <> DEVICE void wgmma<N>(Sum (&d)[(N) / 2], uint4 a, uint64_t b, bool add) { \
        asm volatile("{.reg .pred p; setp.ne.b32 p,%" #P ",0;" \
                     "wgmma.mma_async.sync.aligned.m64n" #N TYPES " {" NAMES_##N "}," \
                     "{%" #A0 ",%" #A1 ",%" #A2 ",%" #A3 "},%" #B ",p" AFTER_REGISTERS ";}" \
                     : OPERANDS_##N \
                     : "r"(static_cast<int>(add)), "l"(b), "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w)); \
    } \
    template <> DEVICE void wgmma<N>(Sum (&d)[(N) / 2], uint64_t a, uint64_t b, bool add) { \
        asm volatile("{.reg .pred p; setp.ne.b32 p,%" #P ",0;" \
                     "wgmma.mma_async.sync.aligned.m64n" #N TYPES " {" NAMES_##N "}," \
                     "%" #A0 ",%" #B ",p" AFTER_MATRIX ";}" \
                     : OPERANDS_##N \
                     : "r"(static_cast<int>(add)), "l"(b), "l"(a)); \
    }
// clang-format on

#define SUM "+f"
#define OF_HALVES(...) DEFINE_WGMMA(float, "k16.f32.f16.f16", ",1,1,0", ",1,1,0,0", __VA_ARGS__)
OF_HALVES(16, 8, 9, 10, 11, 12, 13)
OF_HALVES(32, 16, 17, 18, 19, 20, 21)
OF_HALVES(40, 20, 21, 22, 23, 24, 25)
OF_HALVES(48, 24, 25, 26, 27, 28, 29)
OF_HALVES(56, 28, 29, 30, 31, 32, 33)
OF_HALVES(64, 32, 33, 34, 35, 36, 37)
OF_HALVES(72, 36, 37, 38, 39, 40, 41)
OF_HALVES(96, 48, 49, 50, 51, 52, 53)
OF_HALVES(104, 52, 53, 54, 55, 56, 57)
OF_HALVES(112, 56, 57, 58, 59, 60, 61)
OF_HALVES(128, 64, 65, 66, 67, 68, 69)
OF_HALVES(192, 96, 97, 98, 99, 100, 101)
OF_HALVES(256, 128, 129, 130, 131, 132, 133)
#undef SUM

#define SUM "+r"
#define OF_BYTES(...) DEFINE_WGMMA(int, "k32.s32.u8.s8", "", "", __VA_ARGS__)
OF_BYTES(32, 16, 17, 18, 19, 20, 21)
OF_BYTES(64, 32, 33, 34, 35, 36, 37)
OF_BYTES(96, 48, 49, 50, 51, 52, 53)
OF_BYTES(128, 64, 65, 66, 67, 68, 69)
OF_BYTES(192, 96, 97, 98, 99, 100, 101)
OF_BYTES(256, 128, 129, 130, 131, 132, 133)
#undef SUM

// Products start after the first of these, and the second makes one group of them.
DEVICE void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void end_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the last PENDING groups. Until then, their registers must be left alone.
template <int PENDING = 0> DEVICE void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving the use of sums across this place.
template <int COUNT> DEVICE void pin(float (&sums)[COUNT]) {
    UNROLL
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int COUNT> DEVICE void pin(int (&sums)[COUNT]) {
    UNROLL
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+r"(sums[i])::"memory");
}

// Lets products see what this thread has written to shared memory, once a barrier has followed.
DEVICE void publish_shared() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// A barrier for the four warps of one warpgroup. Its number is a constant, or the kernel would reserve all
// 16, and fewer thread blocks would fit.
DEVICE void warpgroup_barrier(int warpgroup) {
    if (warpgroup == 0) asm volatile("bar.sync 1,128;" ::: "memory");
    if (warpgroup == 1) asm volatile("bar.sync 2,128;" ::: "memory");
    if (warpgroup == 2) asm volatile("bar.sync 3,128;" ::: "memory");
    if (warpgroup == 3) asm volatile("bar.sync 4,128;" ::: "memory");
}

// A whole warpgroup changes its registers per thread. A claim waits until others have given up enough.
template <int COUNT> DEVICE void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> DEVICE void claim_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// Both numbers are multiples of 16.
DEVICE void prefetch_span(const void *address, int bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0],%1;" ::"l"(address), "r"(bytes));
}

// Clamps to 0..ceiling; NaN stays.
DEVICE float clamp_float(float x, float ceiling) {
    asm("max.NaN.f32 %0,%0,0f00000000; min.NaN.f32 %0,%0,%1;" : "+f"(x) : "f"(ceiling));
    return x;
}

// A load that the compiler does not merge with another from the same place.
DEVICE float2 load_shared_pair(int address) {
    float2 pair;
    asm volatile("ld.volatile.shared.v2.f32 {%0,%1},[%2];" : "=f"(pair.x), "=f"(pair.y) : "r"(address));
    return pair;
}

// A word of device memory. The offset is not negative, which makes the address one instruction.
DEVICE uint32_t load_word(const char *base, int offset) {
    uint32_t word;
    asm volatile("{.reg .u64 a; mad.wide.u32 a,%2,1,%1; ld.global.b32 %0,[a];}"
                 : "=r"(word)
                 : "l"(base), "r"(offset));
    return word;
}

DEVICE void store_word(char *base, int offset, uint32_t word) {
    asm volatile("{.reg .u64 a; mad.wide.u32 a,%1,1,%0; st.global.b32 [a],%2;}" ::"l"(base), "r"(offset),
                 "r"(word));
}

// As copy_async, but through L1, which merges the reads of neighbouring lanes wherever they write.
DEVICE void scatter_async(int address, const void *source, bool real) {
    asm volatile("cp.async.ca.shared.global [%0],[%1],16,%2;" ::"r"(address), "l"(source), "r"(real ? 16 : 0)
                 : "memory");
}

// ---- Bulk copies, which one thread starts and an mbarrier of 8 bytes counts. It goes through phases.

DEVICE void start_mbarrier(int address, int arrivals = 1) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0],%1;" ::"r"(address), "r"(arrivals) : "memory");
}

DEVICE void arrive(int mbarrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _,[%0];" ::"r"(mbarrier) : "memory");
}

// An arrival, after which the phase also lasts until this many bytes have come.
DEVICE void expect_bytes(int mbarrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _,[%0],%1;" ::"r"(mbarrier), "r"(bytes)
                 : "memory");
}

// All three numbers are multiples of 16.
DEVICE void copy_bulk(int address, const void *source, int bytes, int mbarrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0],[%1],%2,[%3];" ::"r"(address),
        "l"(source), "r"(bytes), "r"(mbarrier)
        : "memory");
}

DEVICE void wait_for_phase(int mbarrier, int parity) {
    asm volatile(
        "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p,[%0],%1; @!p bra again;}" ::"r"(
            mbarrier),
        "r"(parity)
        : "memory");
}
