// Two pointwise products in a row on Hopper: ConvNeXt's, or a bottleneck's last and the next one's first. The
// wide value between them is never read from memory, and is written only if something else reads it.
#ifndef TFUSE_KERNELS_CUDA_CHAIN_ARGUMENTS_H
#define TFUSE_KERNELS_CUDA_CHAIN_ARGUMENTS_H

#include "kernels/cuda/tile/lines.h"

#include <stdalign.h>

// The channels of a column of the wide value, which is a chunk of the second product.
enum { TFUSE_CHAIN_COLUMN = 64 };

typedef struct {
    alignas(64) tfuse_tensor_map pixels;
    tfuse_lines weights;
    int stride[2];   // across, down
    int bias_offset; // in shared memory
} tfuse_chain_term;

// A tensor that is absent, or not in memory, has a c of 0.
typedef struct {
    tfuse_chain_term terms[2]; // of the first product: a shortcut's convolution is one more
    int term_count, chunks;    // of all terms
    tfuse_lines second;
    int second_bias_offset;
    tfuse_ending wide, narrow;
    tfuse_sums_norm norm; // of a closed chain
    int norm_offset;

    tfuse_long_divisor extent[2];
    int pixels, tiles, warpgroups;
    bool resident; // the weights' ring holds them all, and is filled once
    bool backwards;

    tfuse_ring pixel_ring;  // a slot has all chunks of a tile
    tfuse_ring weight_ring; // a slot has one product's weights for a column
    int bias_mbarrier;      // the baton's follow
} tfuse_chain;

// A closed chain keeps its wide value to itself. That may have an activation of epilogue.cuh, and the narrow
// one a residual and a norm. Its input is no wider than its shape. In the others only the wide value has a
// residual, and all activations are clamps or the identity.
typedef enum { TFUSE_CHAIN_CLOSED, TFUSE_CHAIN_OF_HALVES, TFUSE_CHAIN_OF_BYTES } tfuse_chain_kind;

// The second product's channels, the most warpgroups that have registers for them, and the bytes of a line of
// the first product.
// clang-format off
#define TFUSE_CHAIN_SHAPES(X) \
    X(CLOSED, 64, 3, 128) X(CLOSED, 96, 3, 64) X(CLOSED, 128, 2, 128) X(CLOSED, 192, 2, 128) \
    X(OF_HALVES, 64, 3, 128) X(OF_HALVES, 128, 3, 128) X(OF_HALVES, 256, 2, 128) \
    X(OF_BYTES, 64, 3, 64) X(OF_BYTES, 128, 3, 64) X(OF_BYTES, 256, 2, 64)
// clang-format on

TFUSE_KERNELS tfuse_chain_kernels[];

#endif
