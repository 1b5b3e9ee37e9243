// The host's side of the shared device code: which problems it suits, and its arguments.
#ifndef TFUSE_KERNELS_CUDA_TILE_LAYOUT_H
#define TFUSE_KERNELS_CUDA_TILE_LAYOUT_H

#include "kernels/cuda/tile/pack.h"

// A thread block's output pixels, and how many thread blocks share their channels.
typedef struct {
    int images, rows, columns, splits;
} tfuse_tile;

// Whether epilogue.cuh has the function.
bool tfuse_has_epilogue(tfuse_activation activation);

// Whether a stage is in halves, and has such an activation or that of a gate.
bool tfuse_suits_tiles(const tfuse_problem *problem, int index);

// Whether the problem has one of the forms, with such stages, and is a chain: only the next
// stage reads each value, and a residual comes last and is laid out as the output.
bool tfuse_is_chain(const tfuse_problem *problem, const char *forms);

// Whether the window has this size and stride, and no dilation.
bool tfuse_has_window(const tfuse_stage *stage, int height, int width, int down, int across);

// Whether it is a 3 x 3 convolution of stride 2, on pairs of pixels.
bool tfuse_is_stem(const tfuse_stage *stage);

// Whether the window is an odd square from 3 to `largest`, of stride 1 or 2 and without dilation.
bool tfuse_is_filter(const tfuse_stage *stage, int largest);

// The output's images, rows and columns, as tiles count them. Where no stage has a window, a pixel counts as
// an image, or under a gate as a column.
tfuse_tile tfuse_extent(const tfuse_problem *problem);

// Each returns false if the kernel could not index it, or if a split would be left without channels.
bool tfuse_lay_out_grid(tfuse_binding *b, tfuse_tile tile, int warps, tfuse_grid *grid);
bool tfuse_lay_out_matrix(tfuse_binding *b, const tfuse_stage *stage, const tfuse_packer *packer, int variant,
                          int splits, tfuse_matrix *matrix);

// All but its places in shared memory. `pixels` is 56, 112 or 200.
bool tfuse_lay_out_planar(tfuse_binding *b, const tfuse_stage *stage, int pixels, int tile_pixels,
                          tfuse_planar_product *product);

// Slabs must start at a multiple of 1024 bytes. From one plane to the next, an address moves `bank_shift`
// bytes through the banks; without one, the source is slabs.
void tfuse_reserve_source(tfuse_binding *b, int pixels, int bank_shift, tfuse_planar_product *product);

tfuse_map tfuse_map_of(const tfuse_tensor *value);
tfuse_taps tfuse_taps_in_units(const tfuse_stage *stage);
tfuse_strips tfuse_lay_out_strips(tfuse_binding *b, const tfuse_stage *stage, int across, int down, int rows);

// For a problem that ends with a squeeze stage.
tfuse_squeeze tfuse_lay_out_squeeze(tfuse_binding *b, int shares);

// For one that starts with its total. Staged excite weights take the rest of shared memory.
tfuse_gate tfuse_lay_out_gate(tfuse_binding *b, bool staged);

static inline tfuse_divisor tfuse_divide_by(int value) {
    return (tfuse_divisor){value, ((1U << 31) - 1) / (unsigned)value + 1};
}

static inline int tfuse_round_to(int value, int multiple) {
    return tfuse_ceil_div(value, multiple) * multiple;
}

static inline int tfuse_tile_pixels(const tfuse_grid *grid) {
    return grid->images * grid->rows.value * grid->columns.value;
}

// The exponent of the most lanes, a power of two up to a warp, that each of `items` can have.
static inline int tfuse_lanes_log2(int threads, int items) {
    int exponent = 0;
    while (exponent < 5 && items * (2 << exponent) <= threads) exponent++;
    return exponent;
}

#endif
