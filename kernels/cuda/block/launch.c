#include "kernels/cuda/band/band.h"
#include "kernels/cuda/hopper/hopper.h"

extern const tfuse_fused_kernel tfuse_fused_lean, tfuse_fused_medium, tfuse_fused_wide,
    tfuse_pointwise_kernels[][2];

static const tfuse_fused_kernel *kernel_of(const tfuse_layout *layout) {
    static const tfuse_fused_kernel *const builds[] = {&tfuse_fused_lean, &tfuse_fused_medium,
                                                       &tfuse_fused_wide};
    if (tfuse_needs_hopper(layout->build)) return tfuse_hopper_kernel(layout);
    if (layout->build == TFUSE_BAND) return tfuse_band_kernel(layout->warp_tile);
    if (layout->build != TFUSE_POINTWISE) return builds[layout->build];
    return &tfuse_pointwise_kernels[layout->warp_tile][layout->program.gate.quads != 0];
}

int tfuse_fused_load(const tfuse_layout *layout, const tfuse_cuda_device *device) {
    return kernel_of(layout)->load(device->shared_per_block);
}

int tfuse_fused_launch(const tfuse_layout *layout, const tfuse_fused_tensors *tensors,
                       const tfuse_cuda_queue *queue) {
    tfuse_program program = layout->program;
    program.input.data = (char *)tensors->input;
    program.output.data = tensors->output;
    program.residual = tensors->residual;
    program.gate.partials = tensors->gate;
    program.batch = tensors->batch * layout->fold;
    int blocks = tfuse_ceil_div(program.batch, program.images) * program.down.value * program.across.value *
                 program.splits.value;
    if (layout->build == TFUSE_BAND) blocks = tfuse_ceil_div(blocks, layout->threads / 32);
    if (layout->most_blocks && blocks > layout->most_blocks) blocks = layout->most_blocks;
    return kernel_of(layout)->launch(&program, (unsigned)blocks, layout->threads, layout->shared_bytes,
                                     queue);
}
