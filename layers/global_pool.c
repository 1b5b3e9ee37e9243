// global_pool: the maximum or the mean of each channel over the whole map.
#include "layers/common.h"
#include "layers/cpu.h"
#include "layers/step_cuda.h"

#include <math.h>

static const tfuse_field fields[] = {
    TFUSE_FIELD("maximum", BOOL, pooling.maximum),
    {NULL},
};

static bool infer(const tfuse_node *node, const tfuse_shape *inputs, tfuse_shape *output) {
    (void)node;
    return tfuse_shape_set(output, inputs[0].c, 1, 1);
}

static bool reference(const tfuse_node *node, const tfuse_tensor *inputs, const tfuse_tensor *output) {
    size_t area = (size_t)inputs[0].h * inputs[0].w;
    for (size_t image = 0; image < (size_t)output->n; image++) {
        for (int c = 0; c < output->c; c++) {
            double sum = 0;
            float most = -INFINITY;
            for (size_t pixel = image * area; pixel < (image + 1) * area; pixel++) {
                sum += tfuse_pixel(&inputs[0], pixel)[c];
                most = tfuse_larger(most, tfuse_pixel(&inputs[0], pixel)[c]);
            }
            tfuse_pixel(output, image)[c] = node->pooling.maximum ? most : (float)(sum / (double)area);
        }
    }
    return true;
}

static bool run_cpu(const tfuse_step *step, const tfuse_runner *runner) {
    float area = (float)step->inputs[0].h * (float)step->inputs[0].w;
    if (step->node->pooling.maximum)
        tfuse_cpu_reduce_maps(step, runner, TFUSE_CPU_MAXIMUM, 1, step->output.data);
    else
        tfuse_cpu_reduce_maps(step, runner, TFUSE_CPU_SUM, 1 / area, step->output.data);
    return true;
}

static bool prepare_cpu(tfuse_step *step, const tfuse_target *target) {
    tfuse_step_add(step, target, run_cpu, "global_pool");
    return tfuse_step_keep_cpu(step, target);
}

#ifdef TFUSE_CUDA
static bool run_cuda(const tfuse_step *step, const tfuse_runner *runner) {
    const tfuse_cuda_state *state = step->state;
    return tfuse_cuda_check(tfuse_cuda_global_pool(runner->queue, state->half, &step->inputs[0],
                                                   &step->output, step->node->pooling.maximum));
}

static bool prepare_cuda(tfuse_step *step, const tfuse_target *target) {
    return tfuse_step_add_cuda(step, target, run_cuda, "global_pool", NULL);
}
#endif

const tfuse_op tfuse_op_global_pool = {
    .name = "global_pool",
    .least_inputs = 1,
    .most_inputs = 1,
    .fields = fields,
    .infer = infer,
    .reference = reference,
    .prepare_cpu = prepare_cpu,
    .prepare_cuda = TFUSE_IF_CUDA(prepare_cuda),
};
