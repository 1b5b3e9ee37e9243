// The fused kernel's argument: which stages run, and every size and shared-memory offset that they need.
// layout.c derives it from a chain and a schedule. Offsets and pitches are in bytes.
#ifndef TFUSE_KERNELS_CUDA_BLOCK_PROGRAM_H
#define TFUSE_KERNELS_CUDA_BLOCK_PROGRAM_H

#include "kernels/activation.h"
#include "kernels/cuda/runtime.h"

#include <stdbool.h>

enum {
    TFUSE_UNIT = 8,            // channels in 16 bytes: what a thread copies, and a row of an 8 x 8 matrix
    TFUSE_GROUP = 16,          // channels that a warp computes at least, and that a product sums in one step
    TFUSE_FRAGMENT_BYTES = 512 // one step of one group's weights, 16 bytes a lane; its biases take as much
};

// The kernel is compiled three times. Fewer threads leave each more registers: 128, 168 and 255.
enum { TFUSE_LEAN_THREADS = 512, TFUSE_MEDIUM_THREADS = 384, TFUSE_WIDE_THREADS = 256 };

// A product's warp tiles: 16-pixel tiles, channel groups, and the most threads that leave room for its sums.
#define TFUSE_WARP_TILES(X)                                                                                  \
    X(1, 1, TFUSE_LEAN_THREADS)                                                                              \
    X(2, 1, TFUSE_LEAN_THREADS)                                                                              \
    X(2, 2, TFUSE_LEAN_THREADS)                                                                              \
    X(4, 1, TFUSE_LEAN_THREADS)                                                                              \
    X(4, 2, TFUSE_LEAN_THREADS)                                                                              \
    X(7, 1, TFUSE_LEAN_THREADS)                                                                              \
    X(7, 2, TFUSE_MEDIUM_THREADS)                                                                            \
    X(4, 4, TFUSE_WIDE_THREADS)

// The steps of weights that such a tile holds ahead.
#define TFUSE_WEIGHTS_AHEAD(tiles, groups, threads)                                                          \
    ((tiles) * (groups) <= 4 || (groups) == 1 || ((groups) == 2 && (threads) == TFUSE_WIDE_THREADS) ? 4 : 2)

// The pointwise kernel's warp tiles: 16-pixel tiles, channel groups, pairs of steps held ahead, and most
// threads.
#define TFUSE_POINTWISE_TILES(X)                                                                             \
    X(1, 1, 4, 512)                                                                                          \
    X(1, 2, 2, 512)                                                                                          \
    X(2, 1, 3, 512)                                                                                          \
    X(2, 2, 2, 384)                                                                                          \
    X(2, 3, 1, 384)                                                                                          \
    X(2, 4, 2, 256)                                                                                          \
    X(4, 1, 1, 512)                                                                                          \
    X(4, 2, 2, 256)

enum { TFUSE_MOST_CLUSTER = 8 }; // thread blocks

// The largest warp tile, in tiles x groups, whose steps several warps may share.
enum { TFUSE_MOST_SHARED_AREA = 8 };

// The steps of the expand product whose weights stay in registers. Later ones are read for every two rows.
#define TFUSE_RESIDENT_STEPS(size, threads) ((threads) == TFUSE_MEDIUM_THREADS ? 6 : (size) == 3 ? 16 : 12)

// The channels that a lane carries through a sweep. The taps of four 7 x 7 filters would not fit its
// registers.
#define TFUSE_LANE_CHANNELS(size) ((size) == 7 ? 2 : 4)

// A warp's ring of input rows. A row has the 8 slots of a strip, and for two images those that windows reach
// too.
#define TFUSE_RING_ROWS(stride) (4 + 2 * (stride))
#define TFUSE_RING_ROW_BYTES(size) (2 * (8 + (size)-1) * 8 * TFUSE_LANE_CHANNELS(size))

// In hopper/'s kernels a lane filters a strip of 7 outputs. Four strips' inputs are the slots of one product.
enum { TFUSE_STRIP = 7 };
#define TFUSE_STRIP_INPUTS(size, stride) ((TFUSE_STRIP - 1) * (stride) + (size))
#define TFUSE_STRIP_SLOTS(size, stride) (4 * (TFUSE_STRIP_INPUTS(size, stride) + 1))
#define TFUSE_INVERTED_THREADS(size, stride) ((size) == 3 && (stride) == 1 ? 512 : 384)
#define TFUSE_WHOLE_ROWS_THREADS(size, large_tiles) ((size) == 3 && !(large_tiles) ? 512 : 384)
enum { TFUSE_STREAM_THREADS = 512 };

// The pixels that a warpgroup of the planar kernel sums at once, and the most threads that leave room for
// them.
#define TFUSE_PLANAR_TILES(X) X(56, 512) X(112, 512) X(200, 384)
enum { TFUSE_LARGE_TILE = 2 }; // the index of the last, which not every kernel has

// The kernel for two products in a row takes up to this many channels, in multiples of 32. A chunk is the
// weights of 64 hidden channels.
enum { TFUSE_MLP_LEAST = 64, TFUSE_MLP_MOST = 192 };
#define TFUSE_MLP_THREADS(channels) ((channels) <= 96 ? 512 : 384)
#define TFUSE_MLP_CHUNK_BYTES(channels) (256 * ((channels) + 1))

// n / value is the high word of 2 n x magic, for n x value below 2^31.
typedef struct {
    int value;
    unsigned magic;
} tfuse_divisor;

// Pixels in shared memory. The pitch is an odd number of units, so that eight pixels cover all the banks.
typedef struct {
    int offset, pitch;
} tfuse_region;

// A map in device memory.
typedef struct {
    char *data;
    int height, width, pitch;
} tfuse_map;

// The input pixels that a tile needs, in shared memory, with zeros outside the map. Columns are sorted by
// their remainder modulo `phases`, so that every phases-th pixel lies next to the one before.
typedef struct {
    tfuse_region region;
    tfuse_divisor units, phases;
    int columns, rows;
    bool flat;                 // every map is one pixel
    tfuse_divisor row_threads; // that copy one row
    int bands;                 // sets of those
    int phase_bytes, row_bytes, image_bytes;
    int scale[2], pad[2]; // a tile at (y, x) starts at input pixel (y, x) scale - pad
    int step[2];          // input pixels from one patch pixel to the next
} tfuse_patch;

// A depthwise convolution. A warp takes a slice of channels down a strip of 8 slots; a slot is two columns.
typedef struct {
    const char *weights;
    int size, stride, pad[2]; // size is 0 if the stage is absent
    int height, width;        // of its input
    tfuse_activation activation;
    int slices;                // in one tile
    tfuse_divisor strips;      // likewise, for each image or pair
    tfuse_divisor slice_warps; // that share a strip
    int strip_warps;           // sets of those
    int total_slices;
    int strip_slots; // the slots of a strip that give outputs
    int halo_slots;  // the slots before them; 0 if the strip holds a whole row
    bool paired;     // rows are so short that a strip holds two images
} tfuse_sweep;

// How hopper/'s kernels cut a tile for their strips.
typedef struct {
    tfuse_divisor count; // bands, one below the other
    int rows;            // of outputs, in each
    tfuse_divisor pairs; // of channels
    int items;           // pairs times strips
    int buffers;         // of expand weights, for each warpgroup
} tfuse_bands;

// Weights that a band or stream kernel copies to shared memory.
typedef struct {
    const char *from;
    int offset, bytes;
} tfuse_staging;

// The product that feeds a sweep in registers.
typedef struct {
    const char *weights;
    int steps, row_bytes; // steps is 0 if the stage is absent
    int columns;          // of its output, in one tile
    bool stem;            // a step is two neighbouring pixels of one patch row
    tfuse_activation activation;
} tfuse_expand;

// Shared memory times weights, to shared or device memory.
typedef struct {
    const char *weights;
    int steps; // 0 if the stage is absent
    int groups, total_groups;
    tfuse_activation activation;
    int warp_pixels, warp_groups; // the warp tile
    tfuse_divisor parts;          // warps that share one tile's steps
    tfuse_divisor warps_across;   // sets of those, along the channels
    int warps_down;               // and along the pixels
    int staged;                   // where the weights are copied to first, or -1
    int staged_groups; // the first ones; fewer than `groups` only where the excite weights do not all fit
    tfuse_region source;
    int group_bytes;      // in the source, from one group's inputs to the next's; 0 if all read the same
    bool windowed;        // the source is the patch, read through the table of pixels
    bool swizzled;        // for wgmma: the source is in slabs, and not in planes
    int overwriting_item; // for wgmma: from this one on, which starts the last round, the sink covers the
                          // source
    int tap_table;
    tfuse_region sink; // for the first of two products
} tfuse_product;

// The window of a product that reads the patch. With groups, 16 outputs read only `units` of each pixel.
typedef struct {
    tfuse_divisor units, width;
    int height, row_stride, dilation[2];
    tfuse_divisor group_outputs;
    int group_inputs; // 0 without groups
} tfuse_taps;

// Squeeze-excite. A sweep leaves shares of the squeeze product in `partials`, and the next launch adds them.
typedef struct {
    const char *weights;  // NULL if the stage is absent
    float *partials;      // [image][quad of channels][share][4]
    int quads, own_quads; // in all, and that one thread block adds up
    int steps, shares;
    float scale;    // 1 / the map's pixels
    int lanes_log2; // that add up one quad
    tfuse_activation squeeze, excite;
} tfuse_gate;

typedef struct {
    const char *weights; // for each unit, its scales and then its shifts, as halves
    int staged;          // where they are copied to
    tfuse_divisor units; // 0 if the stage is absent
    int lanes_log2;      // that share a pixel
    float epsilon;
} tfuse_norm;

typedef struct {
    tfuse_map input, output;
    const char *residual; // shaped as the output, or NULL
    int output_bytes;     // of each pixel, which are fewer than its pitch in a part of a wider tensor
    int batch;

    // The grid, innermost first, and the thread block's tile.
    tfuse_divisor splits, across, down;
    tfuse_divisor columns, rows;
    int images;
    int cluster; // 1, or all the splits of a tile if they share the work on its gates

    tfuse_patch patch;
    tfuse_divisor input_slices; // a sweep of the input with more slices than these goes round them again
    tfuse_sweep lead;
    tfuse_expand expand;
    tfuse_sweep depthwise;
    tfuse_bands bands;
    tfuse_staging stagings[3]; // of the three stages
    tfuse_region hidden;       // the depthwise stage's output; its pitch is 0 if that goes to device memory
    tfuse_norm norm;
    tfuse_gate gate;
    tfuse_taps taps;
    tfuse_product products[2]; // excite or widen, and project

    int pixel_table, window_table, part_sums, rings, mbarriers; // shared-memory offsets
    int table_pixels;                                           // the tile's, rounded up to whole warp tiles
    bool prefetch;                                              // the input is too large to be waiting in L2
    int first_blocks; // that start before the previous kernel has ended
} tfuse_program;

typedef struct {
    int (*load)(int shared_bytes);
    int (*launch)(const tfuse_program *program, unsigned blocks, int threads, int shared_bytes,
                  const tfuse_cuda_queue *queue);
} tfuse_fused_kernel;

#endif
