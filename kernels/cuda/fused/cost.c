#include "kernels/cuda/fused/family.h"

#include <math.h>

static void add_patch(tfuse_tally *t, const tfuse_fused *p) {
    const tfuse_patch *patch = &p->patch;
    const int images = p->grid.images, row_units = patch->columns * patch->units.value;
    const double units = (double)images * patch->rows * row_units;
    const double starts = (patch->flat ? 1 : images) * tfuse_ceil_div(row_units, patch->row_threads.value);
    const double copies = starts * tfuse_ceil_div(patch->flat ? images : patch->rows, patch->bands);
    tfuse_add_copy(t, units, (starts * FITTED(0.363) + copies * FITTED(37.1)) * 32 * t->warps / units);
}

// An item is one slice down one strip.
static void add_sweep(tfuse_tally *t, const tfuse_fused *p) {
    const tfuse_sweep *sweep = &p->depthwise;
    const int rows = p->grid.rows.value;
    const int size = sweep->size, stride = sweep->stride, channels = TFUSE_LANE_CHANNELS(size);
    const int places = sweep->strips.value * tfuse_ceil_div(p->grid.images, 1 + sweep->paired);
    const int needed = (rows - 1) * stride + size, pairs = tfuse_ceil_div(rows, 2),
              steps = pairs + (size - 1 + stride) / (2 * stride);
    const double input_pairs = tfuse_ceil_div(needed < sweep->height + 2 ? needed : sweep->height + 1, 2);
    const double filter = steps * channels * size * (size + 1) / 4.0;
    const int rounds = tfuse_ceil_div(sweep->slices, sweep->slice_warps.value);
    const bool stored = !p->hidden.pitch;
    tfuse_item item = {
        FITTED(7.67) + FITTED(58.1) / rounds + filter * FITTED(2.56) +
            pairs *
                (FITTED(0.626) + 2.0 * channels / stride * tfuse_activation_instructions(sweep->activation)),
        filter,
        .lines = pairs * (stored ? FITTED(0.797) : 8) / stride,
        .stalls = pairs * FITTED(1.26),
        .trips = FITTED(2.27),
        .bytes = 16.0 * channels * size * (size + 1) / places + stored * pairs * 256.0 * channels / stride};
    if (p->expand.steps) {
        const int streamed = p->expand.steps - TFUSE_RESIDENT_STEPS(size, t->binding->kernel->most_threads);
        item.instructions += input_pairs * (FITTED(0.35) + p->expand.steps * FITTED(3.2) +
                                            8 * tfuse_activation_instructions(p->expand.activation));
        item.instructions += input_pairs * stored * FITTED(38.8);
        item.mma += input_pairs * 4 * p->expand.steps,
            item.lines += input_pairs * 8 * (p->expand.steps + size / 2.0);
        item.stalls += input_pairs * (FITTED(8.01) + p->expand.steps * FITTED(0));
        item.trips += input_pairs * fmax(streamed, 0) * FITTED(0.397);
        item.bytes += (p->expand.steps + 1.0) * TFUSE_FRAGMENT_BYTES / places;
    } else { // a warp takes only a sector of each pixel
        item.instructions += input_pairs * FITTED(87.5), item.lines += input_pairs * FITTED(57.9);
        item.trips += FITTED(1.48) + steps * FITTED(0);
        item.bytes += input_pairs * 256 * channels * (1 + FITTED(2.75) / sweep->slice_warps.value);
    }
    tfuse_count_share(&item, &p->squeeze);
    tfuse_add_phase(t, sweep->slices * places, tfuse_ceil_div(places, sweep->strip_warps) * rounds, item);
}

// An item is one warp tile, or one part of its steps.
static void add_product(tfuse_tally *t, const tfuse_product *product, int pixels) {
    const tfuse_matrix *matrix = &product->matrix;
    const tfuse_warps *warps = &product->warps;
    const int m = warps->tiles, n = warps->groups, threads = t->binding->kernel->most_threads;
    const int down = tfuse_ceil_div(pixels, 16 * m), across = tfuse_ceil_div(matrix->groups, n),
              items = down * across * warps->parts.value;
    const double steps = tfuse_ceil_div(matrix->steps, warps->parts.value),
                 weights = (double)matrix->groups * (matrix->steps + 1) * TFUSE_FRAGMENT_BYTES;
    const bool staged = product->staged >= 0, stored = !product->sink.pitch;
    const bool crowded = m * n * threads >= 4096; // its sums push other values out of the registers
    tfuse_item item = {
        FITTED(563) + crowded * FITTED(805) + steps * (m * FITTED(0.068) + n + FITTED(0.914)),
        2 * steps * m * n,
        .lines = steps * (m * FITTED_IN(5.97, 2, 8) + n * FITTED_IN(0.5, 0.5, 6)) +
                 staged * weights * FITTED(0.046) / items,
        .stalls = FITTED(5.71) + steps * FITTED(0.336),
        .trips = staged ? 0 : FITTED(1.06) + steps * FITTED(0.389) / TFUSE_WEIGHTS_AHEAD(m, n, threads),
        .bytes = weights *
                 (staged ? 1 : 1 + (down - 1) * FITTED(0.64) * tfuse_l1_misses(t->binding, weights)) / items};
    tfuse_count_results(&item, warps, matrix->activation, stored,
                        stored && tfuse_last_stage(t->binding->problem)->second.c);
    tfuse_add_phase(t, items, tfuse_ceil_div(across, warps->across.value) * tfuse_ceil_div(down, warps->down),
                    item);
}

double tfuse_fused_cost(const tfuse_binding *b) {
    const tfuse_fused *p = b->call.arguments;
    const int pixels = tfuse_tile_pixels(&p->grid);
    tfuse_tally t = tfuse_tally_grid(b, &p->grid, p->depthwise.size ? FITTED(608) : FITTED(333));
    if (p->patch.units.value) add_patch(&t, p);
    if (p->depthwise.size) add_sweep(&t, p);
    if (p->norm.units)
        tfuse_add_phase(&t, tfuse_ceil_div(pixels * p->norm.units, 32), 0,
                        (tfuse_item){FITTED(51.9), .lines = 12, .stalls = FITTED(7.7)});
    for (int i = 0; i < 2; i++)
        if (p->products[i].matrix.steps) add_product(&t, &p->products[i], pixels);
    if (b->kernel == &tfuse_fused_lean) t.work *= FITTED_IN(1.24, 1, 1.5); // it spills

    // A sweep reads its input a slice at a time, and so again from device memory if the running tiles outgrow
    // L2.
    if (p->depthwise.size && !p->expand.steps) {
        const double input =
            (double)p->grid.batch * p->grid.input.height * p->grid.input.width * p->grid.input.bytes;
        const double full =
            input * fmin(1, tfuse_resident_blocks(b) * b->gpu->multiprocessors / t.tiles) / b->gpu->l2_bytes;
        t.memory_bytes += input * FITTED(1.61) *
                          tfuse_ceil_div(p->depthwise.slices, p->depthwise.slice_warps.value) * full * full /
                          (1 + full * full);
    }
    return tfuse_microseconds(&t);
}
