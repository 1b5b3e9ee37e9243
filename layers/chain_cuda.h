// A run of convolutions on a GPU in FP16, be it a block or a single one: where to cut it into launches, and
// whether the fused kernel or cuBLASLt runs each.
#ifndef TFUSE_LAYERS_CHAIN_CUDA_H
#define TFUSE_LAYERS_CHAIN_CUDA_H

#include "kernels/cuda/block/chain.h"
#include "layers/op.h"

enum { TFUSE_MAX_LINKS = 4 };

typedef struct {
    const tfuse_conv *conv;
    const char *role; // for `inspect`
    tfuse_shape input, output;
    const tfuse_scaling *norm;          // after a depthwise convolution, or NULL
    const tfuse_conv *squeeze, *excite; // likewise
} tfuse_link;

typedef struct {
    int count;
    tfuse_link links[TFUSE_MAX_LINKS];
    bool narrow; // the input's pitch is 4
    bool residual;
    int batch;
    int most_launches; // more are taken only if no such cut fits
} tfuse_links;

typedef struct tfuse_scheduler {
    // As tfuse_choose_schedule.
    double (*choose)(const tfuse_chain *chain, const tfuse_cuda_device *device, tfuse_schedule *schedule);
} tfuse_scheduler;

// ---- stage_cuda.c

// Whether a convolution can read an input of pitch 4, as a map of half the width and 8 channels.
bool tfuse_conv_reads_pixel_pairs(const tfuse_conv *conv, tfuse_shape input, const tfuse_target *target);

// Links first to end - 1 as the kernel's stages, without weights. False if they are in no order that it
// knows.
bool tfuse_links_describe(const tfuse_links *links, int first, int end, tfuse_chain *chain);

// Gives such a chain its weights.
bool tfuse_links_pack(const tfuse_links *links, int first, int end, const tfuse_target *target,
                      tfuse_chain *chain);

// ---- chain_cuda.c

// Whether the fused kernel can run them in `most_launches`.
bool tfuse_links_fit(const tfuse_links *links, const tfuse_target *target);

bool tfuse_links_prepare(const tfuse_links *links, tfuse_step *step, const tfuse_target *target);

#endif
