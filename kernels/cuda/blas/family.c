// cuBLASLt, for a convolution that is a matrix product as its input lies in memory: it is pointwise, or its
// window is the whole map. Of the epilogues only ReLU serves, since the library's GELU is the tanh form.
#include "kernels/cuda/blas/arguments.h"
#include "kernels/cuda/wave.h"
#include "kernels/half.h"

#include <math.h>

static int pitch_of(const tfuse_tensor *value) {
    return tfuse_ceil_div(value->c, 8) * 8;
}

static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    const tfuse_stage *s = problem->stages;
    const tfuse_window *w = &s->window;
    const bool whole_map = w->size[0] == s->input.h && w->size[1] == s->input.w && !w->pad[0] && !w->pad[1] &&
                           !w->pad[2] && !w->pad[3];
    const bool relu =
        s->activation.kind == TFUSE_CLAMP && s->activation.alpha == 0 && isinf(s->activation.beta);
    (void)gpu;
    if (tfuse_has_form(problem, whole_map ? "p c" : "p") && s->input.type != TFUSE_BYTE &&
        tfuse_is_all(s, s->input.type) && (relu || s->activation.kind == TFUSE_IDENTITY) &&
        s->input.pitch == pitch_of(&s->input) && s->output.pitch == pitch_of(&s->output) &&
        s->second.pitch == pitch_of(&s->second) && (double)tfuse_taps_of(s) * s->input.pitch <= INT32_MAX)
        tfuse_offer(search, &(int){0});
}

// The biases, and then [out][height][width][pitch], which is how a window lies in the input.
static size_t bias_count(const tfuse_stage *stage) {
    return (size_t)tfuse_ceil_div(stage->output.c, 128) * 128;
}

static size_t packed_bytes(const tfuse_stage *stage, int type) {
    return (bias_count(stage) +
            (size_t)pitch_of(&stage->output) * tfuse_taps_of(stage) * pitch_of(&stage->input)) *
           tfuse_type_bytes(type);
}

static void put(void *packed, int type, size_t index, float value) {
    if (type == TFUSE_HALF)
        ((uint16_t *)packed)[index] = tfuse_half_from_float(value);
    else
        ((float *)packed)[index] = value;
}

static void pack(const tfuse_stage *stage, int type, const float *weights, const float *bias, void *packed) {
    const size_t taps = tfuse_taps_of(stage), pitch = pitch_of(&stage->input), first = bias_count(stage);
    for (int out = 0; out < stage->output.c; out++) {
        if (bias) put(packed, type, out, bias[out]);
        for (int in = 0; in < stage->input.c; in++)
            for (size_t tap = 0; tap < taps; tap++)
                put(packed, type, first + (out * taps + tap) * pitch + in, *weights++);
    }
}

static bool bind(tfuse_binding *b, const void *chosen) {
    static const tfuse_packer rows = {packed_bytes, pack};
    const tfuse_stage *s = b->problem->stages;
    const char *packed = tfuse_weights(b, s, &rows, s->output.type);
    *(tfuse_blas_product *)b->call.arguments = (tfuse_blas_product){
        .blas = b->blas,
        .half = s->output.type == TFUSE_HALF,
        .relu = s->activation.kind == TFUSE_CLAMP,
        .inputs = tfuse_taps_of(s) * s->input.pitch,
        .outputs = s->output.pitch,
        .rows = (size_t)b->images * s->output.h * s->output.w,
        .most_rows = tfuse_tensor_pixels(&s->output),
        .input = s->input.data,
        .weights = packed ? packed + bias_count(s) * tfuse_type_bytes(s->output.type) : NULL,
        .bias = packed,
        .residual = s->second.data,
        .output = s->output.data};
    b->kernel = &tfuse_blas_kernel;
    return (void)chosen, true;
}

// Its kernels are not ours to count. Their tiles suit a thin product badly.
static double cost(const tfuse_binding *b) {
    const tfuse_stage *s = b->problem->stages;
    const double peak = b->gpu->megahertz * b->gpu->multiprocessors * tfuse_peak_macs(b->gpu, s->output.type);
    const double arithmetic = tfuse_problem_macs(b->problem) / (peak * FITTED_IN(0.9, 0.4, 0.9));
    const double memory =
        tfuse_copy_microseconds(b->gpu, tfuse_problem_bytes(b->problem) * FITTED_IN(1, 1, 2)) -
        tfuse_copy_microseconds(b->gpu, 0);
    const double steps = fmin(2048, (double)tfuse_taps_of(s) * s->input.c) / 64;
    return FITTED_IN(3.17, 1, 5) + steps * FITTED_IN(0.025, 0, 0.5) +
           hypot(arithmetic, memory) * (1 + FITTED(0.71) / steps);
}

const tfuse_family tfuse_blas_family = {"cublasLt", 0,    candidates,    NULL,
                                        bind,       cost, .colder = 0.7, .persistent = true};
