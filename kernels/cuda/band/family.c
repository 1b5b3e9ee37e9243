// The band kernels, for the first layers of a network: large maps with few channels. A warp takes a band of
// rows through every stage on its own, so there are no barriers, and no hidden channel leaves its registers.
#include "kernels/cuda/band/arguments.h"
#include "kernels/cuda/tile/cost.h"

typedef struct {
    int shape, warps, buffers;
} configuration;

#define SHAPE(steps, stride, units, rows, expanded, adds, threads)                                           \
    {steps, stride, units, rows, TFUSE_##expanded, adds},
static const struct shape {
    int steps, stride, units, rows;
    tfuse_activation_kind expanded;
    bool adds_expanded;
} shapes[] = {TFUSE_BAND_SHAPES(SHAPE){TFUSE_STEM_STEPS, 2, TFUSE_DENSE_BAND_UNITS, TFUSE_DENSE_BAND_ROWS,
                                       TFUSE_CLAMP}};
enum {
    DENSE = sizeof shapes / sizeof *shapes - 1,
    UNIT_BYTES = 256
}; // of a step of 8 outputs, 8 bytes a lane

static int units_of(const tfuse_stage *stage) {
    const int units = tfuse_units(stage->output.c);
    return units < 2 ? 2 : units <= 4 ? units : tfuse_round_to(units, 4);
}

static size_t packed_bytes(const tfuse_stage *stage, int inner) {
    return (void)inner,
           UNIT_BYTES * (TFUSE_BAND_BIAS_RECORDS(units_of(stage)) +
                         (size_t)tfuse_taps_of(stage) * tfuse_groups(stage->input.c) * units_of(stage));
}

// For a product whose A fragments come straight from the stage before: the biases, and then the B fragments
// of each tap, step and unit. Lane 4 g + t sums over inputs 4 t to 4 t + 3 of a step, and ends with a quarter
// of each run of 4, 2 or 1 units of outputs. In an inner stage, runs of two make those the next one's inputs.
static void pack(const tfuse_stage *stage, int inner, const float *weights, const float *bias, void *packed) {
    const size_t taps = tfuse_taps_of(stage), units = units_of(stage), steps = tfuse_groups(stage->input.c);
    for (size_t output = 0; output < (size_t)stage->output.c; output++) {
        if (bias) ((float *)packed)[output] = tfuse_scaled(stage, bias[output]);
        const size_t run = inner            ? 2
                           : units % 4 == 0 ? 4
                           : output < 16    ? 2
                                            : 1,
                     pair = output % (TFUSE_UNIT * run) / 2;
        const size_t unit = output / (TFUSE_UNIT * run) * run + pair % run, g = pair / run * 2 + output % 2;
        for (size_t input = 0; input < (size_t)stage->input.c; input++)
            for (size_t step = input / TFUSE_GROUP; step < taps * steps; step += steps)
                ((uint16_t *)
                     packed)[(TFUSE_BAND_BIAS_RECORDS(units) + step * units + unit) * (UNIT_BYTES / 2) +
                             16 * g + input % TFUSE_GROUP] = tfuse_scaled_half(stage, *weights++);
    }
}

static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    (void)gpu;
    if (problem->count != 3) return;
    tfuse_problem chain = *problem;
    const tfuse_stage *expand = chain.stages, *second = expand + 1;
    tfuse_stage *project = &chain.stages[2];
    const bool adds = project->second.c && project->sources[1] == 0,
               adds_input = project->second.c && project->sources[1] == expand->sources[0] &&
                            chain.form[0] == 'p' && second->window.stride[0] == 1;
    if (adds) project->second.c = 0;
    if (!tfuse_is_chain(&chain, "pdp cdp ccp") || second->activation.kind != TFUSE_CLAMP ||
        (project->second.c && !adds_input) || (adds && project->activation.kind == TFUSE_SILU) ||
        ((adds || adds_input) && (second->window.pad[0] != 1 || second->window.pad[1] != 1)))
        return;
    for (int i = 0; i <= DENSE; i++) {
        const struct shape *s = &shapes[i];
        if ((s->steps == TFUSE_STEM_STEPS
                 ? tfuse_is_stem(expand)
                 : chain.form[0] == 'p' && tfuse_groups(expand->input.c) == s->steps) &&
            tfuse_has_window(second, 3, 3, s->stride, s->stride) && expand->activation.kind == s->expanded &&
            units_of(project) == s->units && adds == s->adds_expanded &&
            (i == DENSE ? chain.form[1] == 'c' && units_of(second) == s->units : chain.form[1] == 'd'))
            FOR_EACH (warps, 2, 4, 8, 12)
                FOR_EACH (buffers, 1, 2) tfuse_offer(search, &(configuration){i, warps, buffers});
    }
}

static int patch_rows(const struct shape *s) {
    return TFUSE_BAND_EXPANDED_ROWS(s->stride, s->rows) * (1 + (s->steps == TFUSE_STEM_STEPS)) +
           (s->steps == TFUSE_STEM_STEPS);
}

static bool bind(tfuse_binding *b, const void *chosen) {
    static const tfuse_packer fragments = {packed_bytes, pack};
    const configuration *c = chosen;
    const struct shape *s = &shapes[c->shape];
    const tfuse_stage *expand = b->problem->stages, *second = expand + 1;
    const bool dense = c->shape == DENSE;
    tfuse_band *p = b->call.arguments;
    *p = (tfuse_band){.height = expand->output.h,
                      .width = expand->output.w,
                      .slices = tfuse_groups(expand->output.c),
                      .buffers = c->buffers};
    if (!tfuse_lay_out_grid(b, (tfuse_tile){1, s->rows, dense ? 14 : 14 / s->stride, 1}, c->warps, &p->grid))
        return false;
    for (int axis = 0; axis < 2; axis++) {
        p->pad[axis] = second->window.pad[axis], p->scale[axis] = s->stride * expand->window.stride[axis];
        p->input_pad[axis] = p->pad[axis] * expand->window.stride[axis] + expand->window.pad[axis];
    }
    p->patches = tfuse_reserve(b, (int64_t)c->warps * c->buffers * patch_rows(s) *
                                      (dense ? TFUSE_DENSE_BAND_ROW_BYTES : TFUSE_BAND_ROW_BYTES(s->steps)));
    for (int i = 0; i < 3; i++) {
        const tfuse_stage *stage = expand + i;
        const tfuse_packer *packer = i == 0             ? &tfuse_warp_fragments
                                     : i == 1 && !dense ? &tfuse_filter_fragments
                                                        : &fragments;
        const size_t bytes = packer->bytes(stage, i == 1);
        p->stages[i] =
            (struct tfuse_band_stage){tfuse_weights(b, stage, packer, i == 1),
                                      tfuse_reserve(b, (int64_t)bytes), (int)bytes, stage->activation};
    }
    b->kernel = dense ? &tfuse_dense_band_kernel : &tfuse_band_kernels[c->shape];
    b->call.blocks = (b->call.blocks + c->warps - 1) / c->warps;
    if (c->buffers == 2)
        b->call.blocks = tfuse_min((int)b->call.blocks, b->gpu->multiprocessors * tfuse_resident_blocks(b));
    return true;
}

// An item is a band.
static double cost(const tfuse_binding *b) {
    const tfuse_band *p = b->call.arguments;
    const bool dense = b->kernel == &tfuse_dense_band_kernel,
               adds = tfuse_last_stage(b->problem)->second.pitch;
    const struct shape *s = &shapes[dense ? DENSE : b->kernel - tfuse_band_kernels];
    const double matrices = dense ? s->rows : s->rows / s->stride,
                 expanded = TFUSE_BAND_EXPANDED_ROWS(s->stride, s->rows) * (1 + dense);
    const double weights = p->stages[0].bytes + p->stages[1].bytes + p->stages[2].bytes,
                 input = patch_rows(s) * TFUSE_BAND_ROW_BYTES(s->steps) * (1 + dense);
    const double slice = FITTED(5.19) +
                         expanded * (FITTED(1.49) + s->steps * FITTED(1.26) +
                                     4 * tfuse_activation_instructions(p->stages[0].activation)) +
                         s->rows * (dense ? FITTED(15.4) : FITTED(5.79)) +
                         matrices * (FITTED(5.43) + s->units * FITTED(1.6)) +
                         (s->steps != TFUSE_STEM_STEPS) * expanded * FITTED(6.96);
    tfuse_tally t = tfuse_tally_grid(b, NULL, FITTED(6.4) + weights * FITTED(0.57) / b->call.threads);
    t.prefetches = p->buffers == 2;
    tfuse_add_phase(&t, t.warps, 1, (tfuse_item){.trips = t.prefetches * FITTED(1.47)}); // the first patch
    const int bands =
        (int)((p->grid.batch * (int64_t)p->grid.down.value * p->grid.across.value + b->call.blocks - 1) /
              b->call.blocks);

    // The first warps have a band more, and those of all thread blocks meet on the same schedulers.
    tfuse_add_phase(
        &t, tfuse_round_to(bands, tfuse_min(t.warps, 4)), 0,
        (tfuse_item){(FITTED(271) + input / 512 * FITTED(12.5) +
                      matrices * s->units * (FITTED(2.93) + adds * FITTED(22.4)) + p->slices * slice) *
                         (b->kernel->most_threads > 256 ? FITTED_IN(1.25, 1, 1.5) : 1),
                     p->slices * (2 * expanded * s->steps + s->rows * (dense ? 36 : 6) + matrices * s->units),
                     .lines = p->slices * expanded * (4 * s->steps + 4) + input / 128,
                     .stalls = p->slices * FITTED(2.53), .trips = (t.prefetches ? FITTED(0) : FITTED(3.38)),
                     .bytes = input + matrices * s->units * 256});
    return tfuse_microseconds(&t);
}

const tfuse_family tfuse_band_family = {"band", sizeof(configuration), candidates, NULL, bind, cost};
