// The orders of weights that the shared device code reads.
#ifndef TFUSE_KERNELS_CUDA_TILE_PACK_H
#define TFUSE_KERNELS_CUDA_TILE_PACK_H

#include "kernels/cuda/family.h"
#include "kernels/cuda/tile/arguments.h"
#include "kernels/half.h"

// For warp_tile.cuh. The two forms of a decoupled convolution have variants: after a filter that spreads each
// channel into terms, it is their number; and a product of ones adds up those that a filter gathers.
enum { TFUSE_BY_UNITS = -1, TFUSE_SUM_OF_TERMS = -2 };
extern const tfuse_packer tfuse_warp_fragments;

extern const tfuse_packer tfuse_filter_fragments; // for filter.cuh
extern const tfuse_packer tfuse_strip_taps;       // for strip_filter.cuh
extern const tfuse_packer tfuse_float_biases;     // for gate.cuh

// A norm's: for each group 16 shifts and then 16 scales, as floats.
extern const tfuse_packer tfuse_scalings;

// For planar_product.cuh, or as wgmma's A in shared memory.
enum { TFUSE_AS_CORES = 1 };
extern const tfuse_packer tfuse_planar_fragments;

// As wgmma's B, 64 input channels at a time, for pixel_sums.cuh.
extern const tfuse_packer tfuse_chunks;

static inline int tfuse_units(int channels) {
    return tfuse_ceil_div(channels, TFUSE_UNIT);
}

static inline int tfuse_groups(int channels) {
    return tfuse_ceil_div(channels, TFUSE_GROUP);
}

// The output channels that tfuse_chunks has room for.
static inline int tfuse_chunk_channels(int channels) {
    return channels < 64 ? 64 : tfuse_ceil_div(channels, 32) * 32;
}

// Of one pixel, that one group of 16 outputs reads.
int tfuse_units_read(int inputs, int outputs, int groups);

// The channels that filter.cuh gives. Spread terms lie term by term, each rounded up to a group.
int tfuse_filtered_channels(const tfuse_stage *stage);

static inline float tfuse_scaled(const tfuse_stage *stage, float value) {
    return TFUSE_IS_HALVED(stage->activation) ? value / 2 : value;
}

static inline uint16_t tfuse_scaled_half(const tfuse_stage *stage, float value) {
    return tfuse_half_from_float(tfuse_scaled(stage, value));
}

#endif
