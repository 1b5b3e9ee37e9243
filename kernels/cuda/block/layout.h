// What the layouts of all kernels share.
#ifndef TFUSE_KERNELS_CUDA_BLOCK_LAYOUT_H
#define TFUSE_KERNELS_CUDA_BLOCK_LAYOUT_H

#include "kernels/cuda/block/chain.h"

#include <limits.h>
#include <stdint.h>

static inline int groups_of(int channels) {
    return tfuse_ceil_div(channels, TFUSE_GROUP);
}

static inline int odd_pitch(int units) {
    return 16 * (units | 1);
}

// The layout so far.
typedef struct {
    const tfuse_chain *chain;
    const tfuse_schedule *schedule;
    tfuse_program *program;
    int pixels, warps;
    int64_t shared_bytes, most_shared_bytes;
} builder;

static inline int reserve(builder *b, int64_t bytes) {
    const int64_t offset = b->shared_bytes;
    b->shared_bytes += (bytes + 127) / 128 * 128;
    return (int)(offset % INT_MAX);
}

static inline tfuse_region reserve_pixels(builder *b, int pixels, int channels) {
    const int pitch = odd_pitch(2 * groups_of(channels));
    return (tfuse_region){reserve(b, (int64_t)pixels * pitch), pitch};
}

// Gives the rest of shared memory to the product's first groups.
static inline void stage_what_fits(builder *b, tfuse_product *product) {
    const int64_t record = (int64_t)(product->steps + 1) * TFUSE_FRAGMENT_BYTES,
                  room = (b->most_shared_bytes - b->shared_bytes) / record;
    product->staged_groups = room < 0 ? 0 : room < product->groups ? (int)room : product->groups;
    product->staged = reserve(b, product->staged_groups * record);
}

void tfuse_lay_out_gate(builder *b);

// These also give the most threads that the kernel's registers allow.
bool tfuse_band_lay_out(builder *b, int *most_threads);
bool tfuse_hopper_lay_out(builder *b, int *most_threads);

#endif
