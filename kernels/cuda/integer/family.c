#include "kernels/cuda/integer/arguments.h"
#include "kernels/cuda/wave.h"

enum { PIXELS = TFUSE_INTEGER_PIXELS, LINE = TFUSE_INTEGER_LINE };

static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    (void)gpu;
    if (tfuse_has_form(problem, "p c g") && problem->stages->input.type == TFUSE_BYTE &&
        !tfuse_has_floats(problem->stages))
        FOR_EACH (width, 32, 64, 128) tfuse_offer(search, &width);
}

static bool bind(tfuse_binding *b, const void *chosen) {
    const int width = *(const int *)chosen;
    const tfuse_stage *stage = b->problem->stages;
    tfuse_integer *a = b->call.arguments;
    *a = (tfuse_integer){stage->input,
                         stage->window,
                         stage->input.c / stage->groups,
                         stage->output.c / stage->groups,
                         tfuse_weights_in_lines(b, stage, width, LINE, TFUSE_FOR_SUMS),
                         .ending = tfuse_ending_of(stage, stage)};
    a->borders = tfuse_borders_of(stage, &a->weights);
    a->ending.output.n = b->images;
    tfuse_reserve(b, TFUSE_INTEGER_SLOTS * (PIXELS + width) * LINE + sizeof(float[2]) * width);
    const size_t pixels = tfuse_tensor_pixels(&a->ending.output);
    b->kernel = &tfuse_integer_kernels[width / 64];
    b->call.blocks = (int64_t)((pixels + PIXELS - 1) / PIXELS) * a->weights.columns;
    b->call.threads = TFUSE_INTEGER_THREADS;
    b->tile[0] = b->splits = 1, b->tile[1] = PIXELS, b->tile[2] = width;
    return pixels < INT32_MAX / 2 && tfuse_tensor_pixels(&stage->input) < INT32_MAX / 2;
}

static double cost(const tfuse_binding *b) {
    const tfuse_integer *a = b->call.arguments;
    const double width = b->tile[2], steps = a->weights.chunks * tfuse_taps_of(b->problem->stages);
    tfuse_tally t = tfuse_start_tally(b);
    t.prefetches = true;
    tfuse_add_phase(
        &t, t.warps, 1,
        (tfuse_item){.instructions =
                         steps * (FITTED(57.2) + width / 4) + FITTED(171) +
                         width * (FITTED(12.7) + tfuse_activation_instructions(a->ending.activation) / 2),
                     .mma = steps * width / 2,
                     .lines = steps * (32 + width * 5 / 8),
                     .trips = FITTED(1.74) + steps * FITTED(0.809),
                     .bytes = steps * (PIXELS + width) * LINE / t.warps});
    return tfuse_microseconds(&t);
}

const tfuse_family tfuse_integer_family = {"integer", sizeof(int), candidates, NULL, bind, cost};
