#include "kernels/cuda/hopper/planar.cuh"

#define BOTH_STRIDES(N, THREADS)                                                                             \
    {kernel_calls<separable<N, THREADS, 1>>(), kernel_calls<separable<N, THREADS, 2>>()},

// The last pair is for the large tile with four warpgroups.
extern "C" const tfuse_fused_kernel tfuse_separable_kernels[][2];
const tfuse_fused_kernel tfuse_separable_kernels[][2] = {TFUSE_PLANAR_TILES(BOTH_STRIDES)
                                                             BOTH_STRIDES(200, 512)};
