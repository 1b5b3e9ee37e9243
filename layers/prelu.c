// prelu: a leaky ReLU with a trained slope for each channel.
#include "layers/common.h"
#include "layers/cpu.h"
#include "layers/step_cuda.h"

static const tfuse_field fields[] = {
    TFUSE_FIELD("scale", WEIGHT, scaling.scale),
    {NULL},
};

static bool infer(const tfuse_node *node, const tfuse_shape *inputs, tfuse_shape *output) {
    if (!node->scaling.scale) return tfuse_fail(TFUSE_FAULT_FORMAT, "the PReLU has no scale");
    return tfuse_infer_scaling(node, inputs, output);
}

static bool reference(const tfuse_node *node, const tfuse_tensor *inputs, const tfuse_tensor *output) {
    for (size_t pixel = 0; pixel < tfuse_tensor_pixels(output); pixel++) {
        const float *x = tfuse_pixel(&inputs[0], pixel);
        float *y = tfuse_pixel(output, pixel);
        for (int c = 0; c < output->c; c++) y[c] = x[c] < 0 ? x[c] * node->scaling.scale->data[c] : x[c];
    }
    return true;
}

#ifdef TFUSE_CUDA
static bool run_cuda(const tfuse_step *step, const tfuse_runner *runner) {
    const tfuse_cuda_state *state = step->state;
    return tfuse_cuda_check(
        tfuse_cuda_prelu(runner->queue, state->half, &step->inputs[0], &step->output, state->scale));
}

static bool prepare_cuda(tfuse_step *step, const tfuse_target *target) {
    return tfuse_step_add_cuda(step, target, run_cuda, "prelu", &step->node->scaling);
}
#endif

const tfuse_op tfuse_op_prelu = {
    .name = "prelu",
    .least_inputs = 1,
    .most_inputs = 1,
    .fields = fields,
    .infer = infer,
    .reference = reference,
    .prepare_cpu = tfuse_prepare_cpu_by_pixel,
    .prepare_cuda = TFUSE_IF_CUDA(prepare_cuda),
};
