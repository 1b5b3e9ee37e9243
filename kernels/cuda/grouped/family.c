#include "kernels/cuda/grouped/arguments.h"
#include "kernels/cuda/tile/layout.h"
#include "kernels/cuda/tile/pipeline.h"

#include <math.h>

typedef struct {
    int shape; // an index into TFUSE_GROUPED_SHAPES
    int across, down, images;
    int warpgroups;
} configuration;

#define SHAPE(parts, pixels) {parts, pixels},
static const struct { int parts, pixels; } shapes[] = {TFUSE_GROUPED_SHAPES(SHAPE)};
enum { SHAPES = sizeof shapes / sizeof *shapes };

static bool takes(const tfuse_problem *problem) {
    if (!tfuse_is_chain(problem, "pg pgs")) return false;
    const tfuse_stage *pointwise = problem->stages, *grouped = pointwise + 1;
    const tfuse_tensor *output = &grouped->output;
    return tfuse_is_filter(grouped, 3) && grouped->input.c == output->c &&
           TFUSE_GROUP % (output->c / grouped->groups) == 0 && output->c >= TFUSE_GROUP &&
           pointwise->activation.kind == TFUSE_CLAMP && grouped->activation.kind == TFUSE_CLAMP &&
           !grouped->second.c && (double)output->h * output->w * output->pitch < 1 << 29;
}

// The inputs along an axis that so many outputs need.
static int patch_size(const tfuse_stage *grouped, int axis, int outputs) {
    return tfuse_min((outputs - 1) * grouped->window.stride[1 - axis] + 3,
                     axis ? grouped->input.h : grouped->input.w);
}

// Each shape with the box that needs the fewest tiles.
static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    if (!tfuse_is_hopper(gpu) || !takes(problem)) return;
    const tfuse_stage *grouped = &problem->stages[1];
    const tfuse_tensor *output = &grouped->output;
    for (int shape = 0; shape < SHAPES; shape++) {
        const int room = shapes[shape].parts * shapes[shape].pixels;
        configuration best = {0};
        int fewest = INT32_MAX;
        for (int across = tfuse_min(output->w, 32); across > 0; across--) {
            int down = tfuse_min(output->h, 32);
            while (down && patch_size(grouped, 0, across) * patch_size(grouped, 1, down) > room) down--;
            const int tiles =
                down ? tfuse_ceil_div(output->w, across) * tfuse_ceil_div(output->h, down) : INT32_MAX;
            if (tiles < fewest)
                fewest = tiles, best = (configuration){shape, tfuse_even_size(output->w, across),
                                                       tfuse_even_size(output->h, down), 1};
        }
        if (fewest == 1)
            best.images = tfuse_min(
                output->n, room / (patch_size(grouped, 0, best.across) * patch_size(grouped, 1, best.down)));
        for (best.warpgroups = 1; best.warpgroups <= 3; best.warpgroups++) tfuse_offer(search, &best);
    }
}

static bool bind(tfuse_binding *b, const void *chosen) {
    const configuration *c = chosen;
    const tfuse_stage *pointwise = b->problem->stages, *grouped = pointwise + 1;
    const tfuse_window *window = &grouped->window;
    const int pixels = shapes[c->shape].parts * shapes[c->shape].pixels;
    const int across = tfuse_ceil_div(grouped->output.w, c->across),
              down = tfuse_ceil_div(grouped->output.h, c->down);
    tfuse_grouped *a = b->call.arguments;
    *a = (tfuse_grouped){.pointwise = tfuse_weights_in_lines(b, pointwise, 64, 128, TFUSE_AS_ROWS),
                         .activation = pointwise->activation,
                         .output = tfuse_map_of(&grouped->output),
                         .extent = {grouped->input.w, grouped->input.h},
                         .stride = {window->stride[1], window->stride[0]},
                         .pad = {window->pad[1], window->pad[0]},
                         .across = tfuse_divide_by(c->across),
                         .down = c->down,
                         .images = c->images,
                         .patch = {patch_size(grouped, 0, c->across), patch_size(grouped, 1, c->down)},
                         .tiles_along = {tfuse_long_divide_by(across), tfuse_long_divide_by(down)},
                         .batch = b->images,
                         .warpgroups = c->warpgroups,
                         .backwards = b->backwards};
    const double tiles = (double)tfuse_ceil_div(b->images, c->images) * across * down * a->pointwise.columns;
    if (tiles > INT32_MAX / 8 || a->pointwise.chunks > 1 << 12 ||
        !tfuse_lay_out_matrix(b, grouped, &tfuse_warp_fragments, 0, 1, &a->window))
        return false;
    a->tiles = (int)tiles, a->columns = tfuse_long_divide_by(a->pointwise.columns);
    if (b->problem->count > 2) a->squeeze = tfuse_lay_out_squeeze(b, across * down * a->window.groups);

    // A lone warpgroup leaves room for a second thread block, which may be the next launch's.
    const int blocks = c->warpgroups == 1 ? 2 : 1;
    b->kernel = &tfuse_grouped_kernels[c->shape];
    b->call.blocks = tfuse_min(a->tiles, blocks * b->gpu->multiprocessors);
    b->call.threads = 128 * c->warpgroups + (shapes[c->shape].parts > 1 ? 128 : 32);
    b->tile[0] = c->images, b->tile[1] = c->down, b->tile[2] = c->across;
    a->planes = tfuse_reserve(b, (int64_t)8 * c->warpgroups * TFUSE_GROUPED_PLANE_BYTES(pixels));
    a->zeros = tfuse_reserve(b, 16), a->baton = tfuse_reserve(b, sizeof(uint64_t[3]));
    return tfuse_reserve_ring(b, TFUSE_GROUPED_WEIGHT_BYTES + 128 * pixels,
                              (int64_t)tfuse_ceil_div(a->tiles, (int)b->call.blocks) * a->pointwise.chunks,
                              blocks, &a->ring) &&
           tfuse_map_boxes(b, &pointwise->input, (int[]){64, a->patch[0], a->patch[1], c->images}, &a->input);
}

static double cost(const tfuse_binding *b) {
    const tfuse_grouped *a = b->call.arguments;
    const int parts = shapes[b->kernel - tfuse_grouped_kernels].parts,
              pixels = shapes[b->kernel - tfuse_grouped_kernels].pixels;
    const int tiles = tfuse_ceil_div(a->tiles, (int)b->call.blocks),
              warpgroups = tfuse_min(tiles, a->warpgroups);
    const double chunks = a->pointwise.chunks, patch = a->images * a->patch[0] * a->patch[1],
                 area = a->across.value * a->down;
    const double passes = a->images * ceil(area / 32), shares = a->images * ceil(a->squeeze.quads / 16.0);
    const tfuse_pipeline p = {
        .rounds = tfuse_ceil_div(tiles, warpgroups),
        .warpgroups = warpgroups,
        .staggered = true,
        .product_clocks = 4 * chunks * parts * tfuse_product_clocks(pixels, false) + passes * FITTED(488),
        .instructions =
            FITTED(140) + parts * pixels * FITTED(1.36) + passes * FITTED(72.9) + shares * FITTED(210),
        .stall_clocks = FITTED(1220) + passes * FITTED(558) + shares * FITTED(125),
        .stored_bytes = 128 * a->images * area,
        .pixel_bytes = warpgroups * patch * 2 * b->problem->stages->input.c,
        .copy_clocks = warpgroups * patch * chunks * FITTED_IN(1.29, 0.5, 6),
        .weight_bytes = warpgroups * (chunks * TFUSE_GROUPED_WEIGHT_BYTES + 40.0 * TFUSE_FRAGMENT_BYTES),
        .refills = warpgroups * chunks / fmax(1, a->ring.slots - 1.0),
    };
    return tfuse_pipeline_microseconds(b, &p);
}

const tfuse_family tfuse_grouped_family = {"grouped", sizeof(configuration), candidates,        NULL, bind,
                                           cost,      .colder = 0.5,         .persistent = true};
