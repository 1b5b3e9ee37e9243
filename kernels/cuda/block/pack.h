// What every packing does to a weight.
#ifndef TFUSE_KERNELS_CUDA_BLOCK_PACK_H
#define TFUSE_KERNELS_CUDA_BLOCK_PACK_H

#include "kernels/cuda/block/chain.h"
#include "kernels/half.h"

#include <math.h>
#include <stdint.h>

static inline bool fits_half(float value) {
    return fabsf(value) <= 65504;
}

// SiLU is h + h tanh(h) with h half its argument, and the kernel finds h already in its sums.
static inline float scaled(const tfuse_stage *stage, float value) {
    return stage->activation.kind == TFUSE_SILU ? value / 2 : value;
}

#endif
