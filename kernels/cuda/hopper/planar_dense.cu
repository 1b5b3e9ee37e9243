#include "kernels/cuda/hopper/planar.cuh"

#define PLAIN_AND_GATED(N, THREADS)                                                                          \
    {kernel_calls<dense<N, (THREADS)>>(), kernel_calls<gated<N, (THREADS)>>()},

extern "C" const tfuse_fused_kernel tfuse_dense_kernels[][2];
const tfuse_fused_kernel tfuse_dense_kernels[][2] = {TFUSE_PLANAR_TILES(PLAIN_AND_GATED)};
