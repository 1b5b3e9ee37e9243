// The host's side of the kernels that only Hopper runs. block/ calls these for the builds that need them.
//
// In their schedules, `warps` is a multiple of 4, and `warp_tiles` index TFUSE_PLANAR_TILES. `parts` is the
// bands of a tile, whose columns are whole strips; in the stream kernel it is the rows of a band. `staged` is
// 0 or 1:
//   planar      copies the excite weights to shared memory
//   inverted    gives the expand weights a second buffer
//   whole rows  lets the planes cover the input
//   MLP         keeps all weights in shared memory
#ifndef TFUSE_KERNELS_CUDA_HOPPER_HOPPER_H
#define TFUSE_KERNELS_CUDA_HOPPER_HOPPER_H

#include "kernels/cuda/block/chain.h"

// ---- pack.c, for the packings from TFUSE_AS_FRAGMENTS on

int tfuse_hopper_steps(const tfuse_stage *stage);
size_t tfuse_hopper_bytes(const tfuse_stage *stage);
const float *tfuse_hopper_pack(const tfuse_stage *stage, const float *weights, const float *bias,
                               void *packed);

// ---- layout.c

// Whether the build has code for the chain.
bool tfuse_hopper_knows(const tfuse_chain *chain, int build);

// The channels that the MLP kernel computes to take or give these.
static inline int tfuse_mlp_channels(int channels) {
    return channels < TFUSE_MLP_LEAST ? TFUSE_MLP_LEAST : tfuse_ceil_div(channels, 32) * 32;
}

// Whether a separable block's last warpgroup hands its registers to the others after the filter.
static inline bool tfuse_moves_registers(const tfuse_layout *layout) {
    return layout->build == TFUSE_PLANAR && layout->warp_tile == TFUSE_LARGE_TILE && layout->threads == 512;
}

// ---- schedule.c

// Replaces `best`, whose time is `time`, if one of these kernels is faster. Returns the lesser time.
double tfuse_hopper_search(const tfuse_chain *chain, tfuse_schedule *best, double time,
                           tfuse_schedule_measure *measure, const void *argument);

// ---- launch.c

// Whether this build has the kernels, and the device can run them.
bool tfuse_hopper_runs(const tfuse_cuda_device *device);
const tfuse_fused_kernel *tfuse_hopper_kernel(const tfuse_layout *layout);

#endif
