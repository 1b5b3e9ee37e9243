#include "kernels/cuda/block/chain.h"

extern const tfuse_fused_kernel tfuse_fused_lean, tfuse_fused_medium, tfuse_fused_wide;
static const tfuse_fused_kernel *const builds[] = {&tfuse_fused_lean, &tfuse_fused_medium, &tfuse_fused_wide};
int tfuse_experiment_early;

int tfuse_fused_load(const tfuse_layout *layout, const tfuse_cuda_device *device) {
    return builds[layout->build]->load(device->shared_per_block);
}

int tfuse_fused_launch(const tfuse_layout *layout, const tfuse_fused_tensors *tensors,
                       const tfuse_cuda_queue *queue) {
    tfuse_program program = layout->program;
    program.input.data = (char *)tensors->input;
    program.output.data = tensors->output;
    program.residual = tensors->residual;
    program.gate.partials = tensors->gate;
    program.batch = tensors->batch * layout->fold;
    program.early = tfuse_experiment_early;
    int blocks = tfuse_ceil_div(program.batch, program.images) * program.down.value * program.across.value *
                 program.splits.value;
    return builds[layout->build]->launch(&program, (unsigned)blocks, layout->threads, layout->shared_bytes,
                                         queue);
}
