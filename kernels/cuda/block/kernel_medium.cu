// Each build of the kernel has a file of its own, so that they compile side by side.
#include "kernels/cuda/block/kernel.cuh"

extern "C" const tfuse_fused_kernel tfuse_fused_medium;
const tfuse_fused_kernel tfuse_fused_medium = kernel_calls<fused_block<TFUSE_MEDIUM_THREADS>>();
