// The operands of Hopper's products as TMA leaves them in shared memory: a line of 32, 64 or 128 bytes for
// each pixel or output channel, swizzled. This is the host's side of ring.cuh and sums.cuh.
#ifndef TFUSE_KERNELS_CUDA_TILE_LINES_H
#define TFUSE_KERNELS_CUDA_TILE_LINES_H

#include "kernels/cuda/tile/arguments.h"
#include "kernels/tensor.h"

typedef struct {
    int offset, slot_bytes, slots;
    int mbarriers; // the offset of two for each slot
} tfuse_ring;

// A convolution's weights, cut into columns of output channels and chunks of a line's input channels.
typedef struct {
    const float *bias;    // [columns][width]; for integers, as many scales follow
    const char *matrices; // [columns][chunks][window's height][window's width][width] lines
    const int *starts;    // for tfuse_borders
    int columns, chunks;
    int constant_bytes; // of the biases and scales
} tfuse_lines;

// How many neighbouring channels a lane has, in a column of sums of bytes.
#define TFUSE_RUN_OF_BYTES(width) ((width) % 64 ? 8 : 16)

// Copies pad with the byte 0, which stands for less than 0 unless that is the input's zero. The bias takes
// the zero off every tap, so a pixel whose window is cut starts with what its missing taps would have given.
// Pairs are across, down.
typedef struct {
    const int *starts; // [cut at the left][right][top][bottom][pitch]; or NULL, if all are 0
    int pitch, cuts[2];
    int first_whole[2], whole[2];       // the outputs whose windows are not cut
    int stride[2], before[2], after[2]; // from the output's place to the cut taps, times the dilation
    tfuse_divisor dilation[2];
} tfuse_borders;

// output = activation(sums + residual), unless the residual comes last.
typedef struct {
    tfuse_tensor residual, output; // without a residual, its c is 0
    bool adds_last;
    tfuse_activation activation;
    float factor, zero; // an output byte is x factor + zero
} tfuse_ending;

// A layer norm of a product's sums. Without one, `channels` is 0.
typedef struct {
    const char *weights;
    int channels;
    float share, epsilon; // 1 / channels
} tfuse_sums_norm;

// As tfuse_divisor, for every n below 2^31, at the price of a shift.
typedef struct {
    tfuse_divisor scaled;
    int shift;
} tfuse_long_divisor;

#ifndef __cplusplus
#include "kernels/cuda/family.h"

typedef enum {
    TFUSE_FOR_SUMS,     // wgmma's B, for sums.cuh
    TFUSE_FROM_SUMS,    // the same, where A is an earlier product's sums
    TFUSE_FOR_EPILOGUE, // as TFUSE_FOR_SUMS, but halved where epilogue.cuh expects that
    TFUSE_AS_ROWS,      // wgmma's A: rows g and g + 8 of a warp are its channels 2 g and 2 g + 1
} tfuse_line_order;

// `width` is a multiple of 32.
tfuse_lines tfuse_weights_in_lines(tfuse_binding *b, const tfuse_stage *stage, int width, int line_bytes,
                                   tfuse_line_order order);

// For a convolution of bytes, whose padding is at most half its window.
tfuse_borders tfuse_borders_of(const tfuse_stage *stage, const tfuse_lines *weights);

// `last` is the convolution itself, or a sum or a rounding after it.
tfuse_ending tfuse_ending_of(const tfuse_stage *convolution, const tfuse_stage *last);

// Whether the problem ends with a norm that can take the sums of the convolution before it.
bool tfuse_ends_with_norm(const tfuse_problem *problem);
tfuse_sums_norm tfuse_norm_of(tfuse_binding *b);

// Whether a map can describe such copies from this tensor. It is made only when the binding has data.
bool tfuse_map_walk(const tfuse_binding *b, const tfuse_tensor *tensor, const tfuse_cuda_walk *walk,
                    tfuse_tensor_map *map);
bool tfuse_map_boxes(const tfuse_binding *b, const tfuse_tensor *tensor, const int box[4],
                     tfuse_tensor_map *map);

// Takes shared memory in which lines can be swizzled.
int tfuse_reserve_lines(tfuse_binding *b, int64_t bytes);

// Takes the slots wanted, or as many as leave room for so many thread blocks on a multiprocessor. It fails if
// that is too few to load and multiply at once.
bool tfuse_reserve_ring(tfuse_binding *b, int slot_bytes, int64_t wanted, int blocks, tfuse_ring *ring);

tfuse_long_divisor tfuse_long_divide_by(int value);

// Whether the problem starts with a shortcut's convolution, which is only the residual of the next stage,
// and may be added unrounded.
bool tfuse_starts_with_shortcut(const tfuse_problem *problem);
#endif

#endif
