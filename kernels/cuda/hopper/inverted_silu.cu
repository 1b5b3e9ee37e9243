#include "kernels/cuda/hopper/inverted.cuh"

DEFINE_INVERTED_KERNELS(tfuse_inverted_silu, TFUSE_SILU);
