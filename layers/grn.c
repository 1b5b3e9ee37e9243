// grn: ConvNeXt V2's global response normalisation, which weighs each channel by its share of the map's
// energy.
#include "layers/common.h"
#include "layers/cpu.h"
#include "layers/step_cuda.h"

#include <math.h>

static const tfuse_field fields[] = {
    TFUSE_FIELD("scale", WEIGHT, scaling.scale),
    TFUSE_FIELD("shift", WEIGHT, scaling.shift),
    TFUSE_FIELD("epsilon", FLOAT, scaling.epsilon),
    {NULL},
};

static bool infer(const tfuse_node *node, const tfuse_shape *inputs, tfuse_shape *output) {
    if (!node->scaling.scale) return tfuse_fail(TFUSE_FAULT_FORMAT, "the GRN has no scale");
    return tfuse_infer_scaling(node, inputs, output);
}

static double channel_norm(const tfuse_tensor *input, size_t first, size_t area, int channel) {
    double squares = 0;
    for (size_t pixel = first; pixel < first + area; pixel++) {
        double x = tfuse_pixel(input, pixel)[channel];
        squares += x * x;
    }
    return sqrt(squares);
}

static bool reference(const tfuse_node *node, const tfuse_tensor *inputs, const tfuse_tensor *output) {
    const tfuse_scaling *scaling = &node->scaling;
    size_t area = (size_t)output->h * output->w;
    for (size_t first = 0; first < tfuse_tensor_pixels(output); first += area) {
        double mean = 0;
        for (int c = 0; c < output->c; c++) mean += channel_norm(&inputs[0], first, area, c) / output->c;
        for (int c = 0; c < output->c; c++) {
            double gain = 1 + scaling->scale->data[c] * channel_norm(&inputs[0], first, area, c) /
                                  (mean + scaling->epsilon);
            for (size_t pixel = first; pixel < first + area; pixel++)
                tfuse_pixel(output, pixel)[c] =
                    (float)(tfuse_pixel(&inputs[0], pixel)[c] * gain + tfuse_weight_or(scaling->shift, c, 0));
        }
    }
    return true;
}

// Leaves each image's gains in the scratch memory.
static bool measure_cpu(const tfuse_step *step, const tfuse_runner *runner) {
    const tfuse_scaling *scaling = &step->node->scaling;
    int channels = step->output.c;
    float *gains = step->scratch;
    tfuse_cpu_reduce_maps(step, runner, TFUSE_CPU_SUM_OF_SQUARES, 1, gains);
    for (int image = 0; image < step->output.n; image++, gains += channels) {
        double sum = 0;
        for (int c = 0; c < channels; c++) sum += gains[c] = sqrtf(gains[c]);
        float mean = (float)(sum / channels) + scaling->epsilon;
        for (int c = 0; c < channels; c++) gains[c] = 1 + scaling->scale->data[c] * gains[c] / mean;
    }
    return true;
}

static void run_cpu(const tfuse_cpu_span *span) {
    const tfuse_weight *shift = span->step->node->scaling.shift;
    tfuse_cpu_map job = tfuse_cpu_span_map(span);
    job.scale = (const float *)span->step->scratch + (size_t)span->image * job.sink.channels;
    job.sink.residual = shift ? shift->data : NULL;
    span->kernels->map(&job);
}

static bool prepare_cpu(tfuse_step *step, const tfuse_target *target) {
    step->scratch_bytes = (size_t)step->output.n * step->output.c * sizeof(float);
    tfuse_step_add(step, target, measure_cpu, "channel_norms")->bytes /= 2; // it only reads
    return tfuse_step_add_cpu(step, target, run_cpu);
}

#ifdef TFUSE_CUDA
static bool measure_cuda(const tfuse_step *step, const tfuse_runner *runner) {
    const tfuse_cuda_state *state = step->state;
    return tfuse_cuda_check(
        tfuse_cuda_channel_norms(runner->queue, state->half, &step->inputs[0], step->scratch));
}

static bool run_cuda(const tfuse_step *step, const tfuse_runner *runner) {
    const tfuse_cuda_state *state = step->state;
    return tfuse_cuda_check(tfuse_cuda_grn(runner->queue, state->half, &step->inputs[0], &step->output,
                                           step->scratch, state->scale, state->shift,
                                           step->node->scaling.epsilon));
}

static bool prepare_cuda(tfuse_step *step, const tfuse_target *target) {
    step->scratch_bytes = (size_t)step->output.n * step->output.pitch * sizeof(float);
    tfuse_step_add(step, target, measure_cuda, "channel_norms")->bytes /= 2; // it only reads
    return tfuse_step_add_cuda(step, target, run_cuda, "grn", &step->node->scaling);
}
#endif

const tfuse_op tfuse_op_grn = {
    .name = "grn",
    .least_inputs = 1,
    .most_inputs = 1,
    .fields = fields,
    .infer = infer,
    .reference = reference,
    .prepare_cpu = prepare_cpu,
    .prepare_cuda = TFUSE_IF_CUDA(prepare_cuda),
};
