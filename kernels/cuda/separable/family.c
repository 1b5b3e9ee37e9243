#include "kernels/cuda/separable/arguments.h"
#include "kernels/cuda/tile/cost.h"

typedef struct {
    tfuse_tile tile;
    int down; // strips, one below the other
    int warps, product_pixels;
} configuration;

// Every height of strip, and every size of product that wastes little.
static void offer_strips(const tfuse_problem *problem, int images, int down, int columns,
                         tfuse_search *search) {
    const tfuse_tensor *output = &problem->stages[1].output;
    const int chunks = tfuse_ceil_div(output->c, 64);
    FOR_EVEN_SIZES (rows, tfuse_ceil_div(output->h, down), 1, 2, 3, 4, 5, 7, 8, 10, 14, 19, 28)
        FOR_EACH (each, 56, 112, 200) {
            const int pixels = images * down * rows * columns;
            if (pixels > 900 || (each > 56 && 3 * tfuse_round_to(pixels, each) >= 4 * pixels)) continue;
            FOR_EVEN_SIZES (own, chunks, 1, 2, 4, 8, chunks + 8)
                FOR_EACH (warps, 4, 8, 12, 16)
                    tfuse_offer(
                        search,
                        &(configuration){
                            {images, down * rows, columns, tfuse_ceil_div(chunks, own)}, down, warps, each});
        }
}

static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    if (!tfuse_is_hopper(gpu) || !tfuse_is_chain(problem, "dp") || !tfuse_is_filter(problem->stages, 3))
        return;
    const tfuse_tile extent = tfuse_extent(problem);
    const int all = tfuse_ceil_div(extent.columns, TFUSE_STRIP);
    FOR_EACH (images, 2, 4)
        if (images <= extent.images && all <= 5) offer_strips(problem, images, 1, all * TFUSE_STRIP, search);
    for (int down = 1; down <= 8 && down < 2 * extent.rows; down *= 2)
        FOR_EVEN_SIZES (across, all, 1, 2, 4, 8, 16)
            offer_strips(problem, 1, down, across * TFUSE_STRIP, search);
}

// With 200 pixels, a fourth warpgroup hands its registers to the others after the filter.
static bool bind(tfuse_binding *b, const void *chosen) {
    const configuration *c = chosen;
    const tfuse_stage *filter = b->problem->stages;
    const int across = c->tile.columns / TFUSE_STRIP, pairs = 4 * tfuse_units(filter->input.c);
    tfuse_separable *p = b->call.arguments;
    if (!tfuse_lay_out_grid(b, c->tile, c->warps, &p->grid) ||
        !tfuse_lay_out_planar(b, filter + 1, c->product_pixels, tfuse_tile_pixels(&p->grid), &p->project))
        return false;
    p->filter = tfuse_lay_out_strips(b, filter, across, c->down, c->tile.rows / c->down);
    p->pairs = tfuse_divide_by(pairs), p->items = pairs * across * c->down * c->tile.images;
    tfuse_reserve_source(b, p->project.table_pixels, 16, &p->project);
    p->project.table = tfuse_reserve(b, (int64_t)4 * p->project.table_pixels);
    b->kernel = &tfuse_separable_kernels[c->product_pixels / 100 +
                                         (c->product_pixels == 200 && c->warps == 16)][p->filter.stride - 1];
    return true;
}

static double cost(const tfuse_binding *b) {
    const tfuse_separable *p = b->call.arguments;
    const double rows = (p->filter.rows - 1) * p->filter.stride + 3,
                 loads = rows * TFUSE_STRIP_INPUTS(3, p->filter.stride);
    tfuse_tally t = tfuse_tally_grid(b, &p->grid, FITTED(199));
    tfuse_item item = {FITTED(228) + loads * FITTED(8.69), .lines = loads * FITTED(1.44),
                       .trips = rows * FITTED(0.427), .bytes = 128 * loads * FITTED_IN(0.4, 0.4, 1.5)};
    tfuse_count_strip(&item, &p->filter);
    tfuse_add_phase(&t, tfuse_ceil_div(p->items, 32), 0, item);
    if (p->project.pixels == 200) t.warps = tfuse_min(t.warps, 12);
    tfuse_add_planar_product(&t, &p->project, tfuse_tile_pixels(&p->grid));
    return tfuse_microseconds(&t);
}

const tfuse_family tfuse_separable_family = {"separable", sizeof(configuration), candidates, NULL, bind,
                                             cost,        .colder = -0.2};
