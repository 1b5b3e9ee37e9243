// add: the sum of two inputs, and the activation that fusion may put after it.
#include "layers/common.h"
#include "layers/cpu.h"
#include "layers/step_cuda.h"

static bool reference(const tfuse_node *node, const tfuse_tensor *inputs, const tfuse_tensor *output) {
    for (size_t pixel = 0; pixel < tfuse_tensor_pixels(output); pixel++) {
        const float *x = tfuse_pixel(&inputs[0], pixel);
        float *y = tfuse_pixel(output, pixel);
        for (int c = 0; c < output->c; c++)
            y[c] = tfuse_activate(node->activation, x[c] + tfuse_broadcast(&inputs[0], &inputs[1], pixel, c));
    }
    return true;
}

static void run_cpu(const tfuse_cpu_span *span) {
    tfuse_cpu_map job = tfuse_cpu_span_map(span);
    job.sink.residual = tfuse_cpu_span_operand(span, &job.sink.residual_pitch);
    job.sink.activation = span->step->node->activation;
    span->kernels->map(&job);
}

static bool prepare_cpu(tfuse_step *step, const tfuse_target *target) {
    return tfuse_step_add_cpu(step, target, step->inputs[1].c == step->output.c ? run_cpu : NULL);
}

#ifdef TFUSE_CUDA
static bool run_cuda(const tfuse_step *step, const tfuse_runner *runner) {
    const tfuse_cuda_state *state = step->state;
    return tfuse_cuda_check(tfuse_cuda_add(runner->queue, state->half, &step->inputs[0], &step->output,
                                           &step->inputs[1], step->node->activation));
}

static bool prepare_cuda(tfuse_step *step, const tfuse_target *target) {
    return tfuse_step_add_cuda(step, target, run_cuda, "add", NULL);
}
#endif

const tfuse_op tfuse_op_add = {
    .name = "add",
    .least_inputs = 2,
    .most_inputs = 2,
    .infer = tfuse_infer_broadcast,
    .reference = reference,
    .prepare_cpu = prepare_cpu,
    .prepare_cuda = TFUSE_IF_CUDA(prepare_cuda),
};
