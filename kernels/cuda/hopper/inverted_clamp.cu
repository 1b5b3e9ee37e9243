#include "kernels/cuda/hopper/inverted.cuh"

DEFINE_INVERTED_KERNELS(tfuse_inverted_clamp, TFUSE_CLAMP);
