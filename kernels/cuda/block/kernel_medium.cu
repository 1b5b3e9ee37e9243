#include "kernels/cuda/block/kernel.cuh"

TFUSE_DEFINE_FUSED_KERNEL(tfuse_fused_medium, TFUSE_MEDIUM_THREADS)
