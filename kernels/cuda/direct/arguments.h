#ifndef TFUSE_KERNELS_CUDA_DIRECT_ARGUMENTS_H
#define TFUSE_KERNELS_CUDA_DIRECT_ARGUMENTS_H

#include "kernels/cuda/tile/arguments.h"

// Warp tiles: 16-pixel tiles, channel groups, strides of 32 inputs held ahead, and the most threads. Bundles
// have the first five.
#define TFUSE_BUNDLE_TILES(X) X(1, 1, 4, 512) X(1, 2, 2, 512) X(2, 1, 3, 512) X(2, 2, 2, 384) X(2, 3, 1, 384)
#define TFUSE_DIRECT_TILES(X) TFUSE_BUNDLE_TILES(X) X(2, 4, 2, 256) X(4, 1, 1, 512) X(4, 2, 2, 256)

// One convolution, as a product of pixels x (taps x inputs) x outputs.
typedef struct {
    tfuse_map input, output;
    const char *residual;
    bool adds_last; // after the activation
    int residual_pitch, pixels, block_pixels;
    tfuse_divisor splits; // thread blocks that share the channels of those
    tfuse_matrix matrix;
    tfuse_warps warps;
} tfuse_job;

// A layer norm before the product. Its scales and shifts are in the weights, and the sums of the weights'
// rows follow the biases.
typedef struct {
    float share, epsilon; // 1 / channels
    int part_moments;
} tfuse_folded_norm;

typedef struct {
    tfuse_job job;
    tfuse_gate gate;
    tfuse_divisor across; // with a gate, a tile lies in one image, which has so many
    tfuse_folded_norm norm;
} tfuse_pointwise;

enum { TFUSE_MOST_MEMBERS = 16 };

typedef struct {
    int ends[TFUSE_MOST_MEMBERS]; // one more than each member's last thread block
    struct tfuse_member {
        tfuse_job job;
        int first_block;
        tfuse_divisor columns, rows;
        tfuse_taps taps;
    } members[TFUSE_MOST_MEMBERS];
} tfuse_bundle;

TFUSE_KERNELS tfuse_averaging_kernel;                               // has the last warp tile
TFUSE_KERNELS tfuse_norming_kernels[2];                             // have the second and the fourth
TFUSE_KERNELS tfuse_pointwise_kernels[][2], tfuse_bundle_kernels[]; // by warp tile, and whether it has a gate

#endif
