// The argument of the grouped GEMM kernel. Offsets and pitches are in bytes.
#ifndef TFUSE_KERNELS_CUDA_BUNDLE_PROBLEM_H
#define TFUSE_KERNELS_CUDA_BUNDLE_PROBLEM_H

#include "kernels/cuda/block/program.h"

enum {
    TFUSE_BUNDLE_PROBLEMS = 16,
    TFUSE_BUNDLE_WARPS = 8,    // of every thread block, whatever its tile
    TFUSE_BUNDLE_RESIDENT = 2, // thread blocks on one multiprocessor, which leaves a thread 128 registers
    TFUSE_BUNDLE_WINDOW = 12,  // the longest side: a mask has 16 bits for it, and the sum may run 3 rows over
};

// Warp tiles: 16-pixel tiles, groups of 16 channels, and strides of 32 inputs held ahead.
#define TFUSE_BUNDLE_TILES(X) X(1, 1, 4) X(1, 2, 2) X(2, 1, 3) X(2, 2, 2) X(2, 3, 1)

// One convolution as a product of pixels x (taps x inputs) x outputs.
typedef struct {
    int first_block;
    int warp_pixels, warp_groups;
    tfuse_divisor parts;         // warps that share one tile's strides
    tfuse_divisor warps_across;  // sets of those, along the channels
    tfuse_divisor blocks_across; // likewise
    int block_pixels;

    const char *weights;
    int strides, groups;
    tfuse_activation activation;

    tfuse_map input;
    tfuse_divisor units, window_width;
    int window_height, stride[2], dilation[2], pad[2];

    char *output;
    tfuse_divisor columns, rows;
    int pixels, output_pitch, output_bytes;
} tfuse_problem;

typedef struct {
    int ends[TFUSE_BUNDLE_PROBLEMS]; // one more than each problem's last thread block
    tfuse_problem problems[TFUSE_BUNDLE_PROBLEMS];
} tfuse_problems;

#ifdef __cplusplus
extern "C"
#endif
    int
    tfuse_problems_launch(const tfuse_problems *problems, int shared_bytes, const tfuse_cuda_queue *queue);

#endif
