#include "kernels/cuda/tile/cost.h"

tfuse_tally tfuse_tally_grid(const tfuse_binding *b, const tfuse_grid *grid, double instructions) {
    tfuse_tally t = tfuse_start_tally(b);
    if (grid)
        t.fill = (double)grid->batch * grid->output.height * grid->output.width * grid->splits.value /
                 (t.tiles * tfuse_tile_pixels(grid));
    tfuse_add_phase(&t, t.warps, 1, (tfuse_item){instructions, .trips = FITTED(0)});
    t.early = t.alone;
    return t;
}

void tfuse_count_results(tfuse_item *item, const tfuse_warps *warps, tfuse_activation activation, bool stored,
                         bool adds) {
    const double area = warps->tiles * warps->groups, parts = warps->parts.value;
    item->instructions += area * (FITTED(1.34) + 4 * tfuse_activation_instructions(activation)) / parts;
    item->stalls += area * FITTED(0.172) + (parts > 1 ? (parts * area + 4) * FITTED(1.38) : 0);
    item->lines += area * (stored ? (1 + adds) * FITTED(15) : 4) / parts + (parts > 1 ? 16 * area : 0);
    item->bytes += area * 512 * (stored + adds) / parts;
    item->trips += adds * FITTED(0.625);
}

void tfuse_count_strip(tfuse_item *item, const tfuse_strips *strips) {
    const int taps = strips->size * strips->size;
    item->instructions +=
        FITTED(91.7) + 3 * taps +
        strips->rows * TFUSE_STRIP *
            (taps * FITTED_IN(2.65, 1, 3) + FITTED(0) + tfuse_activation_instructions(strips->activation));
    item->lines += strips->rows * TFUSE_STRIP;
    item->trips += FITTED(0);
}

void tfuse_count_share(tfuse_item *item, const tfuse_squeeze *squeeze) {
    if (!squeeze->quads) return;
    item->instructions += (squeeze->quads + 16) * FITTED(14.4);
    item->trips += tfuse_ceil_div(squeeze->quads, 16) * FITTED(1.38);
    item->bytes += squeeze->quads * FITTED_IN(179, 144, 1000); // also for the launch that adds them up
}

void tfuse_add_copy(tfuse_tally *t, double units, double instructions) {
    const double each = units / (32 * t->warps);
    tfuse_add_phase(t, t->warps, 1,
                    (tfuse_item){each * instructions, .lines = each * FITTED(12.6), .trips = FITTED(2.57),
                                 .bytes = 512 * each});
}

void tfuse_add_planar_product(tfuse_tally *t, const tfuse_planar_product *product, int pixels) {
    const tfuse_matrix *matrix = &product->matrix;
    const bool stored = !product->sink.pitch,
               adds = stored && tfuse_last_stage(t->binding->problem)->second.c;
    const double n = product->pixels, steps = matrix->steps,
                 real = matrix->groups / (4.0 * product->chunks.value);
    tfuse_add_phase(
        t, 4 * tfuse_ceil_div(pixels, product->pixels) * product->chunks.value, 0,
        (tfuse_item){FITTED(197) + steps * FITTED(0.945) +
                         n / 4 *
                             (real * tfuse_activation_instructions(matrix->activation) + FITTED(6.3) +
                              adds * FITTED(7.16)),
                     .wgmma = steps * n / 8,
                     .lines = steps * (n / 16 + 4) + real * n * (stored ? (1 + adds) * FITTED(0.778) : 0.25),
                     .stalls = steps * FITTED(1.94) + n * FITTED(0),
                     .trips = FITTED(0.521) + adds * FITTED(1.41),
                     .bytes = real * (512 * steps + 32 * n * (stored + adds))});
}

void tfuse_add_gate(tfuse_tally *t, const tfuse_gate *gate) {
    const tfuse_matrix *excite = &gate->excite;
    const double fetched = 1 - (double)gate->staged_groups / excite->groups,
                 each = (double)gate->quads * gate->shares / (32 * t->warps);
    tfuse_add_phase(t, t->warps, 1,
                    (tfuse_item){FITTED(450) + each * FITTED(0.974),
                                 .trips = FITTED(0.173) + each * FITTED(0.28), .bytes = 512 * each});
    tfuse_add_phase(
        t, tfuse_ceil_div(excite->groups, 2), 0,
        (tfuse_item){(2 + excite->steps) * FITTED(74.6), 4 * excite->steps, .lines = 8 * excite->steps,
                     .trips = fetched * tfuse_ceil_div(excite->steps, 3) * FITTED(0.997),
                     .bytes = 1024 * excite->steps * (fetched + (1 - fetched) * FITTED_IN(0.153, 0, 1))});
}
