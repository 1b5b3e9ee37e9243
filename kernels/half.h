// IEEE half precision on the host, where not every C compiler has a type for it.
#ifndef TFUSE_KERNELS_HALF_H
#define TFUSE_KERNELS_HALF_H

#include <stdint.h>
#include <string.h>

// Rounds to the nearest, ties to even. Magnitudes from 65520 on become infinite.
static inline uint16_t tfuse_half_from_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint32_t sign = bits >> 16 & 0x8000U, magnitude = bits & 0x7fffffffU;
    if (magnitude >= 0x47800000U) return (uint16_t)(sign | (magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U));
    if (magnitude < 0x38800000U) { // subnormal: floats near 0.5 are spaced as those are, so a sum rounds it
        float sum = (value < 0 ? -value : value) + 0.5F;
        memcpy(&bits, &sum, sizeof bits);
        return (uint16_t)(sign | (bits & 0x7ffU));
    }
    uint32_t rebiased = magnitude - ((127U - 15U) << 23);
    return (uint16_t)(sign | (rebiased + 0xfffU + (rebiased >> 13 & 1U)) >> 13);
}

static inline float tfuse_half_to_float(uint16_t half) {
    uint32_t magnitude = half & 0x7fffU;
    uint32_t bits = (magnitude << 13) + (magnitude >= 0x7c00U ? (255U - 31U) << 23 : (127U - 15U) << 23);
    float value;
    memcpy(&value, &bits, sizeof value);
    if (magnitude < 0x400U) value = (float)magnitude * 0x1p-24F;
    return half & 0x8000U ? -value : value;
}

#endif
