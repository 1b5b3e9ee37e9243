// A 7 x 7 depthwise filter and the norm after it. A thread block has all the channels of a tile.
#ifndef TFUSE_KERNELS_CUDA_NORMED_ARGUMENTS_H
#define TFUSE_KERNELS_CUDA_NORMED_ARGUMENTS_H

#include "kernels/cuda/tile/arguments.h"

// A tile is 8 boxes, each a quad of 4 columns wide. These are their rows, and the kernel's most threads.
#define TFUSE_NORMED_SHAPES(X) X(1, 512) X(2, 512) X(4, 384) X(7, 384)

// Shared memory holds a unit of zeros, an mbarrier, and the pixels that the tile's windows reach in the map.
// After each quad comes a gap of 16 bytes, so that the boxes lie in different banks.
enum {
    TFUSE_NORMED_HALO = 3,
    TFUSE_NORMED_MBARRIER = 16,
    TFUSE_NORMED_PIXELS = 128,
    TFUSE_NORMED_UNITS = 3, // that a lane normalises, at most
};

typedef struct {
    tfuse_grid grid;
    const char *taps, *scalings;
    int tap_bytes;
    int quads_log2; // of the boxes in a row
    int row_bytes;
    int lanes_log2;       // that normalise one pixel
    float share, epsilon; // 1 / the channels
    int resident;         // thread blocks, on the whole GPU
} tfuse_normed;

TFUSE_KERNELS tfuse_normed_kernels[];

#endif
