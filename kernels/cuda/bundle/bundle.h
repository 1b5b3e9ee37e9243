// Grouped GEMM as the layers see it. Each member of a bundle is a chain of one `project`, packed by units.
#ifndef TFUSE_KERNELS_CUDA_BUNDLE_BUNDLE_H
#define TFUSE_KERNELS_CUDA_BUNDLE_BUNDLE_H

#include "kernels/cuda/block/chain.h"
#include "kernels/cuda/bundle/problem.h"

// How a thread block's warps cover one problem. Those that are left go down the pixels.
typedef struct tfuse_tiling {
    int warp_tile; // an index into TFUSE_BUNDLE_TILES
    int parts;     // warps that split the sum
    int across;    // sets of those, along the channels
} tfuse_tiling;

typedef struct {
    int count, shared_bytes;
    int members[TFUSE_BUNDLE_PROBLEMS]; // of the problems, which start with the longest
    tfuse_problems arguments;
} tfuse_bundle;

// ---- layout.c

bool tfuse_bundle_takes(const tfuse_chain *chain);

// Fails if the tiling does not suit the chain.
bool tfuse_lay_out_problem(const tfuse_chain *chain, const tfuse_tiling *tiling, tfuse_problem *problem);
int tfuse_problem_blocks(const tfuse_problem *problem);

void tfuse_lay_out_bundle(const tfuse_chain *chains, const tfuse_tiling *tilings, int count,
                          tfuse_bundle *bundle);

// With tensors for each member. Returns 0 or a CUDA error code.
int tfuse_bundle_launch(const tfuse_bundle *bundle, const tfuse_fused_tensors *tensors,
                        const tfuse_cuda_queue *queue);

// ---- tiling.c

// Gives each chain a tiling, and returns the launch's predicted microseconds.
double tfuse_choose_tilings(const tfuse_chain *chains, int count, const tfuse_cuda_device *device,
                            tfuse_tiling *tilings);

#endif
