#include "kernels/cuda/hopper/hopper.h"

#ifdef TFUSE_HOPPER
extern const tfuse_fused_kernel tfuse_separable_kernels[][2], tfuse_dense_kernels[][2], tfuse_mlp_kernels[],
    tfuse_stream_kernels[2], tfuse_whole_rows_kernels[5], tfuse_inverted_clamp[2][2][2],
    tfuse_inverted_silu[2][2][2], tfuse_inverted_hard_swish[2][2][2];

bool tfuse_hopper_runs(const tfuse_cuda_device *device) {
    return device->capability == 90;
}

const tfuse_fused_kernel *tfuse_hopper_kernel(const tfuse_layout *layout) {
    const tfuse_program *p = &layout->program;
    const tfuse_sweep *sweep = &p->depthwise;
    if (layout->build == TFUSE_MLP)
        return &tfuse_mlp_kernels[(16 * p->products[0].steps - TFUSE_MLP_LEAST) / 32];
    if (!sweep->size) return &tfuse_dense_kernels[layout->warp_tile][p->gate.quads != 0];
    if (layout->build == TFUSE_STREAM) return &tfuse_stream_kernels[sweep->stride == 2];
    if (layout->build == TFUSE_WHOLE_ROWS)
        return &tfuse_whole_rows_kernels[layout->warp_tile == TFUSE_LARGE_TILE
                                             ? 4
                                             : 2 * (sweep->size == 5) + (sweep->stride == 2)];
    if (layout->build == TFUSE_PLANAR)
        return &tfuse_separable_kernels[layout->warp_tile + tfuse_moves_registers(layout)]
                                       [sweep->stride == 2];
    const tfuse_fused_kernel(*kernels)[2][2] = sweep->activation.kind == TFUSE_CLAMP ? tfuse_inverted_clamp
                                               : sweep->activation.kind == TFUSE_SILU
                                                   ? tfuse_inverted_silu
                                                   : tfuse_inverted_hard_swish;
    return &kernels[sweep->size == 5][sweep->stride == 2][p->products[1].steps != 0];
}
#else
bool tfuse_hopper_runs(const tfuse_cuda_device *device) {
    (void)device;
    return false;
}

const tfuse_fused_kernel *tfuse_hopper_kernel(const tfuse_layout *layout) {
    (void)layout;
    return NULL;
}
#endif
