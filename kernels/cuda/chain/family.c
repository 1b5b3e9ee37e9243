#include "kernels/cuda/chain/arguments.h"
#include "kernels/cuda/tile/layout.h"
#include "kernels/cuda/tile/pipeline.h"

#include <math.h>

enum { COLUMN = TFUSE_CHAIN_COLUMN };

typedef struct {
    int shape; // an index into TFUSE_CHAIN_SHAPES
    int warpgroups, pixel_slots;
} configuration;

#define SHAPE(kind, width, warpgroups, line) {TFUSE_CHAIN_##kind, width, warpgroups, line},
static const struct shape {
    tfuse_chain_kind kind;
    int width, most_warpgroups, line_bytes;
} shapes[] = {TFUSE_CHAIN_SHAPES(SHAPE)};
enum { SHAPES = sizeof shapes / sizeof *shapes };

static int wide_line_bytes(const struct shape *shape) {
    return shape->kind == TFUSE_CHAIN_OF_BYTES ? COLUMN : 2 * COLUMN;
}

static const tfuse_stage *last_product(const tfuse_problem *problem) {
    return tfuse_last_stage(problem) - tfuse_ends_with_norm(problem);
}

static bool takes(const tfuse_problem *problem, const struct shape *shape) {
    const tfuse_chain_kind kind = shape->kind;
    const bool closed = kind == TFUSE_CHAIN_CLOSED;
    if (!tfuse_has_form(problem, closed ? tfuse_ends_with_norm(problem) ? "ppn" : "pp"
                                 : tfuse_starts_with_shortcut(problem) ? "ppp cpp pcp"
                                                                       : "pp"))
        return false;
    const tfuse_stage *last = last_product(problem), *wide = last - 1;
    for (const tfuse_stage *stage = problem->stages; stage <= last; stage++) {
        const bool clamps = stage->activation.kind == TFUSE_IDENTITY || stage->activation.kind == TFUSE_CLAMP;
        if (!tfuse_is_all(stage, kind == TFUSE_CHAIN_OF_BYTES ? TFUSE_BYTE : TFUSE_HALF) ||
            stage->input.c > 1 << 14 || tfuse_taps_of(stage) > 1 || stage->window.pad[0] ||
            stage->window.pad[1] ||
            !(closed && stage == wide ? tfuse_has_epilogue(stage->activation) : clamps))
            return false;
    }
    if (last->sources[0] != wide - problem->stages || last->output.c > shape->width) return false;
    if (!closed) return !last->second.c;
    return wide->input.c <= shape->width && !wide->output.pitch && !wide->second.c &&
           (!last->second.c || last->sources[1] < 0);
}

// The first shape that fits.
static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    configuration c = {tfuse_is_hopper(gpu) ? 0 : SHAPES};
    while (c.shape < SHAPES && !takes(problem, &shapes[c.shape])) c.shape++;
    for (c.warpgroups = 1; c.shape < SHAPES && c.warpgroups <= shapes[c.shape].most_warpgroups;
         c.warpgroups++)
        for (c.pixel_slots = 1; c.pixel_slots <= 1 + (shapes[c.shape].kind != TFUSE_CHAIN_CLOSED);
             c.pixel_slots++)
            tfuse_offer(search, &c);
}

static bool lay_out_memory(tfuse_binding *b, const configuration *c) {
    tfuse_chain *a = b->call.arguments;
    const struct shape *shape = &shapes[c->shape];
    const int columns = a->second.chunks, line = shape->line_bytes;
    const int first_bytes = a->chunks * COLUMN * line, second_bytes = shape->width * wide_line_bytes(shape);
    for (int i = 0; i < a->term_count; i++)
        a->terms[i].bias_offset = tfuse_reserve(b, a->terms[i].weights.constant_bytes);
    a->second_bias_offset = tfuse_reserve(b, a->second.constant_bytes);
    a->bias_mbarrier = tfuse_reserve(b, sizeof(uint64_t[4]));
    if (a->norm.channels)
        a->norm_offset = tfuse_reserve(b, (int64_t)8 * tfuse_round_to(a->norm.channels, TFUSE_GROUP));
    if (!tfuse_reserve_ring(b, a->chunks * 64 * c->warpgroups * line, c->pixel_slots, 1, &a->pixel_ring) ||
        !tfuse_reserve_ring(b, first_bytes > second_bytes ? first_bytes : second_bytes, (int64_t)2 * columns,
                            1, &a->weight_ring))
        return false;
    a->resident = a->weight_ring.slots == 2 * columns;
    return true;
}

static bool bind(tfuse_binding *b, const void *chosen) {
    const configuration *c = chosen;
    const tfuse_stage *stages = b->problem->stages, *last = last_product(b->problem), *wide = last - 1;
    const int64_t pixels = (int64_t)b->images * last->output.h * last->output.w;
    const struct shape *shape = &shapes[c->shape];
    const int line = shape->line_bytes;
    if (pixels > INT32_MAX / 2) return false;
    tfuse_chain *a = b->call.arguments;
    *a = (tfuse_chain){
        .term_count = (int)(last - stages),
        .second = tfuse_weights_in_lines(b, last, shape->width, wide_line_bytes(shape), TFUSE_FROM_SUMS),
        .wide = tfuse_ending_of(wide, wide),
        .narrow = tfuse_ending_of(last, tfuse_last_stage(b->problem)),
        .norm = tfuse_norm_of(b),
        .extent = {tfuse_long_divide_by(last->output.w), tfuse_long_divide_by(last->output.h)},
        .pixels = (int)pixels,
        .tiles = tfuse_ceil_div((int)pixels, 64 * c->warpgroups),
        .warpgroups = c->warpgroups,
        .backwards = b->backwards};
    a->wide.residual = stages->second;
    if (!wide->output.pitch) a->wide.output.c = 0;
    for (int i = 0; i < a->term_count; i++) {
        tfuse_chain_term *term = &a->terms[i];
        const int *stride = stages[i].window.stride;
        const tfuse_cuda_walk walk = {line / tfuse_type_bytes(stages->input.type),
                                      64 * c->warpgroups,
                                      {0, 0},
                                      {last->output.w, last->output.h},
                                      {stride[1], stride[0]}};
        term->stride[0] = stride[1], term->stride[1] = stride[0];
        term->weights =
            tfuse_weights_in_lines(b, &stages[i], COLUMN, line,
                                   shape->kind == TFUSE_CHAIN_CLOSED ? TFUSE_FOR_EPILOGUE : TFUSE_FOR_SUMS);
        a->chunks += term->weights.chunks;
        if (!tfuse_map_walk(b, &stages[i].input, &walk, &term->pixels)) return false;
    }
    b->kernel = &tfuse_chain_kernels[c->shape];
    b->call.blocks = tfuse_min(a->tiles, b->gpu->multiprocessors);
    b->call.threads = 128 * (c->warpgroups + 1);
    b->tile[0] = b->tile[1] = 1, b->tile[2] = 64 * c->warpgroups;
    return lay_out_memory(b, c);
}

static double cost(const tfuse_binding *b) {
    const tfuse_chain *a = b->call.arguments;
    const struct shape *shape = &shapes[b->kernel - tfuse_chain_kernels];
    const int width = shape->width, line = wide_line_bytes(shape);
    const double integer = shape->kind == TFUSE_CHAIN_OF_BYTES, closed = shape->kind == TFUSE_CHAIN_CLOSED;
    const double columns = a->second.chunks, adds = a->wide.residual.c > 0,
                 chunks = (double)a->chunks * shape->line_bytes / line,
                 weights = columns * (chunks * COLUMN + width) * line;
    const tfuse_pipeline p = {
        .rounds = tfuse_ceil_div(a->tiles, (int)b->call.blocks),
        .warpgroups = a->warpgroups,
        .staggered = closed,
        .product_clocks = line / 32.0 * columns *
                          (chunks * tfuse_product_clocks(COLUMN, closed) + tfuse_product_clocks(width, true)),
        .instructions = width * (FITTED(1.58) + (a->norm.channels > 0) * FITTED(4.02)) +
                        columns * (FITTED(167) + adds * FITTED(12.5)) +
                        closed * columns * FITTED_IN(8.89, 4, 24) *
                            (tfuse_activation_instructions(a->wide.activation) - 2) +
                        integer * columns * (a->term_count * FITTED(31.4) + adds * FITTED(3.02)),
        .stall_clocks = columns * (FITTED(26.3) + adds * FITTED(84.7)) +
                        !closed * (a->pixel_ring.slots == 1) * FITTED(1440),
        .stored_bytes =
            line * (a->wide.residual.c + a->wide.output.c + a->narrow.residual.c + a->narrow.output.c),
        .pixel_bytes = a->pixel_ring.slot_bytes,
        .weight_bytes = a->resident ? 0 : weights,
        .refills = a->resident ? 0 : 2 * columns / (a->weight_ring.slots - 1),
        .resident_bytes = a->resident ? weights : 0,
    };
    return tfuse_pipeline_microseconds(b, &p);
}

const tfuse_family tfuse_chain_family = {"chain", sizeof(configuration), candidates,           NULL, bind,
                                         cost,    .persistent = true,    .adds_in_place = true};
