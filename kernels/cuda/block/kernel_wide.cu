#include "kernels/cuda/block/kernel.cuh"

TFUSE_DEFINE_FUSED_KERNEL(tfuse_fused_wide, TFUSE_WIDE_THREADS)
