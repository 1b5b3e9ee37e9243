// Dense and grouped convolutions as implicit matrix products on Hopper.
//
// The product's rows are the places of a walk through the output's pixels, and a tile is a stretch of it
// times a column of output channels. A step multiplies one chunk of input channels, for some taps of the
// window.
//
// Taps can share a load. The walk then takes in the padding too, so that a tap to the right is the next place
// and a tap below is a whole row on: the same lines in shared memory, read from a later start. The places in
// the padding give no output.
#ifndef TFUSE_KERNELS_CUDA_DENSE_ARGUMENTS_H
#define TFUSE_KERNELS_CUDA_DENSE_ARGUMENTS_H

#include "kernels/cuda/tile/lines.h"

#include <stdalign.h>

// One convolution. Pairs are across, down.
typedef struct {
    alignas(64) tfuse_tensor_map pixels;
    bool is_matrix; // the places are the input's pixels, which come as a box
    tfuse_lines weights;
    int first[2], stride[2], dilation[2];
    int loads[2];          // for a chunk
    int taps, taps_across; // that share a load
    int next_tap,
        next_row; // bytes from a tap's lines to those of the next in its row, or of the next row's first
    tfuse_long_divisor group_outputs;
    int group_inputs;
    int chunks, steps;                // of one thread block, for a tile
    int pixel_bytes, weight_bytes;    // of a step
    int share_bytes;                  // of all the weights, that one thread block prefetches
    int bias_offset, resident_offset; // in shared memory
} tfuse_dense_term;

// The terms' sums are added. Bytes have one term, since two would not have the same scale.
typedef struct {
    tfuse_dense_term terms[2];
    int term_count;
    tfuse_borders borders;
    tfuse_ending ending;
    tfuse_sums_norm norm;

    tfuse_long_divisor places[2]; // of the walk: in a row, and rows in an image
    tfuse_long_divisor columns;
    int tiles, tile_places, steps, line_bytes;
    int warpgroups;
    bool in_turns;   // each warpgroup has tiles of its own, and not a part of every one
    int splits_log2; // a cluster's thread blocks share one tile's chunks
    bool resident;   // a thread block keeps to one column, whose weights it loads once
    bool backwards;

    tfuse_ring ring; // a slot has a step's pixels, and then its weights unless they are resident
    int slot_weights_offset, inbox_offset;
    int mbarriers; // one for biases and resident weights, and then the baton's
} tfuse_dense;

// A warpgroup has `depth` times 64 places, and all `width` channels of the column.
#define TFUSE_DENSE_SHAPES(X)                                                                                \
    X(1, 32) X(1, 64) X(1, 96) X(1, 128) X(2, 32) X(2, 64) X(1, 192) X(1, 256) X(2, 96) X(2, 128)

// A thread's registers, by the product of the two. For more than 128, the loading threads come with a whole
// warpgroup, which gives its own to the others.
#define TFUSE_DENSE_REGISTERS(area) ((area) <= 64 ? 128 : (area) <= 128 ? 160 : 232)
#define TFUSE_DENSE_HAS_ROOM(area)                                                                           \
    ((area) <= 128) // for halves to pass a sum or a rounding after the activation
#define TFUSE_DENSE_HAS_NORM(depth, width) ((depth) == 1 && (width) >= 96 && (width) <= 128)
#define TFUSE_DENSE_MOST_WARPGROUPS(area) ((area) <= 128 ? 3 : 2)

TFUSE_KERNELS tfuse_dense_half_kernels[];
TFUSE_KERNELS tfuse_dense_byte_kernels[];

#endif
