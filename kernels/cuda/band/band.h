// The band kernels, for the first layers of a network: large maps with few channels. A warp takes a band of
// rows through every stage on its own, so there are no barriers, and no hidden channel leaves its registers.
//
// In their schedules, a tile is one warp's, and `warp_tiles[0]` indexes TFUSE_BAND_SHAPES. With `staged`,
// warps stay for band after band, and copy each one's input while they work on the one before.
#ifndef TFUSE_KERNELS_CUDA_BAND_BAND_H
#define TFUSE_KERNELS_CUDA_BAND_BAND_H

#include "kernels/cuda/block/chain.h"

// As `steps`: a 3 x 3 convolution of stride 2 on pairs of pixels, with one step for each row.
enum { TFUSE_STEM_STEPS = 3 };

// The steps of `expand`; the stride of `depthwise`; the units of `project`'s outputs; the rows of a band; the
// activation of `expand`; whether the chain `adds_expanded`; and the most threads that leave room for the
// sums. With a gate, or with more channels, the other kernels were timed to be as fast.
#define TFUSE_BAND_SHAPES(X)                                                                                 \
    X(3, 1, 2, 8, CLAMP, false, 256)                                                                         \
    X(3, 1, 2, 4, CLAMP, false, 384)                                                                         \
    X(3, 1, 2, 8, HARD_SWISH, true, 256)                                                                     \
    X(3, 1, 2, 4, HARD_SWISH, true, 384)                                                                     \
    X(3, 1, 4, 4, CLAMP, false, 256)                                                                         \
    X(3, 1, 8, 4, CLAMP, false, 256)                                                                         \
    X(3, 1, 8, 2, CLAMP, false, 384)                                                                         \
    X(2, 1, 3, 8, CLAMP, false, 256)                                                                         \
    X(2, 1, 3, 4, CLAMP, false, 384)                                                                         \
    X(1, 2, 3, 4, CLAMP, false, 384)                                                                         \
    X(2, 2, 4, 4, CLAMP, false, 256)

// A band is 16 pixels of `expand` wide. These describe its input in shared memory.
#define TFUSE_BAND_COLUMNS(stride) (14 / (stride))
#define TFUSE_BAND_EXPANDED_ROWS(stride, rows) (((rows)-1) * (stride) + 3)
#define TFUSE_BAND_ROW_BYTES(steps) ((steps) == TFUSE_STEM_STEPS ? 288 : 512 * (steps))

// The kernel whose second stage is dense has one shape, which follows the others. Its bands are 14 outputs
// wide.
enum {
    TFUSE_DENSE_BAND_ROWS = 4,
    TFUSE_DENSE_BAND_UNITS = 4,
    TFUSE_DENSE_BAND_ROW_BYTES = 576,
    TFUSE_DENSE_BAND_THREADS = 256
};

// The outputs of `project` come in runs of 4, 2 or 1 units. This is the length of the run that has `unit`.
#define TFUSE_BAND_RUN(units, unit) ((units) % 4 == 0 ? 4 : (unit) < 2 ? 2 : 1)

// ---- pack.c, for TFUSE_FOR_BANDS and TFUSE_WITHIN_BANDS

int tfuse_band_units(int outputs); // that the packing has room for
size_t tfuse_band_bytes(const tfuse_stage *stage);
const float *tfuse_band_pack(const tfuse_stage *stage, const float *weights, const float *bias, void *packed);

// ---- plan.c

// Gives the plainest schedule of a shape. Fails past the last shape.
bool tfuse_band_schedule(int shape, tfuse_schedule *schedule);

// Whether that shape's kernel has code for the chain.
bool tfuse_band_knows(const tfuse_chain *chain, int shape);

// Replaces `best`, whose time is `time`, if a band kernel is faster. Returns the lesser time.
double tfuse_band_search(const tfuse_chain *chain, tfuse_schedule *best, double time,
                         tfuse_schedule_measure *measure, const void *argument);

const tfuse_fused_kernel *tfuse_band_kernel(int shape);

#endif
