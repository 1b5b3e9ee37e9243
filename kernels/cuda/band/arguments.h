#ifndef TFUSE_KERNELS_CUDA_BAND_ARGUMENTS_H
#define TFUSE_KERNELS_CUDA_BAND_ARGUMENTS_H

#include "kernels/cuda/tile/arguments.h"

// As `steps`: a 3 x 3 convolution of stride 2 on pairs of pixels, with one step for each row.
enum { TFUSE_STEM_STEPS = 3 };

// The steps of `expand`; the stride of `depthwise`; the units of `project`'s outputs; the rows of a band; the
// activation of `expand`; whether `project` adds its output; and the most threads that leave room for the
// sums. With a gate, or with more channels, the other families are as fast.
// clang-format off
#define TFUSE_BAND_SHAPES(X) \
    X(3, 1, 2, 8, CLAMP, false, 256) X(3, 1, 2, 4, CLAMP, false, 384) \
    X(3, 1, 2, 8, HARD_SWISH, true, 256) X(3, 1, 2, 4, HARD_SWISH, true, 384) \
    X(3, 1, 4, 4, CLAMP, false, 256) X(3, 1, 8, 4, CLAMP, false, 256) \
    X(3, 1, 8, 2, CLAMP, false, 384) X(2, 1, 3, 8, CLAMP, false, 256) \
    X(2, 1, 3, 4, CLAMP, false, 384) X(1, 2, 3, 4, CLAMP, false, 384) \
    X(2, 2, 4, 4, CLAMP, false, 256) X(2, 2, 16, 4, CLAMP, false, 256) \
    X(2, 2, 16, 2, CLAMP, false, 384) X(3, 1, 4, 2, CLAMP, false, 512) X(2, 1, 4, 4, CLAMP, false, 256)
// clang-format on

// A later product's weights are records of 256 bytes, and its biases take the first so many.
#define TFUSE_BAND_BIAS_RECORDS(units) (((units) + 7) / 8)

// A band is 16 pixels of `expand` wide. These describe its input in shared memory.
#define TFUSE_BAND_EXPANDED_ROWS(stride, rows) (((rows)-1) * (stride) + 3)
#define TFUSE_BAND_ROW_BYTES(steps) ((steps) == TFUSE_STEM_STEPS ? 288 : 512 * (steps))

// The kernel whose second stage is dense has one shape. Its bands are 14 outputs wide.
enum { TFUSE_DENSE_BAND_ROWS = 4, TFUSE_DENSE_BAND_UNITS = 4, TFUSE_DENSE_BAND_ROW_BYTES = 576 };

typedef struct {
    tfuse_grid grid; // a tile is one warp's
    struct tfuse_band_stage {
        const char *weights;
        int staged, bytes; // their copy in shared memory
        tfuse_activation activation;
    } stages[3];
    int height, width, slices;  // of the first stage's output
    int pad[2];                 // of the second stage
    int scale[2], input_pad[2]; // a tile at (y, x) starts at input pixel (y, x) scale - input_pad
    int patches, buffers;       // with two, warps stay for band after band, and copy one ahead
} tfuse_band;

TFUSE_KERNELS tfuse_band_kernels[], tfuse_dense_band_kernel;

#endif
