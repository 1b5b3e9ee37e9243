#include "kernels/cuda/planar/arguments.h"
#include "kernels/cuda/tile/cost.h"

typedef struct {
    tfuse_tile tile;
    int warps, product_pixels;
    int staged; // the excite weights are copied to shared memory
} configuration;

// Stretches that nearly fill one or more products.
static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    if (!tfuse_is_hopper(gpu) || !tfuse_is_chain(problem, "texp")) return;
    const int area = tfuse_extent(problem).columns,
              chunks = tfuse_ceil_div(tfuse_last_stage(problem)->output.c, 64);
    FOR_EACH (each, 56, 112, 200)
        for (int pixels = each; pixels <= 900; pixels += pixels < 4 * each ? each : pixels)
            FOR_EVEN_SIZES (own, chunks, 1, 2, 3, 4, 6, 8, 12, 16, chunks + 16) {
                const tfuse_tile tile = {1, 1, tfuse_even_size(area, pixels), tfuse_ceil_div(chunks, own)};
                FOR_EACH (warps, 4, 8, 12, 16)
                    for (int staged = 0; staged < 2; staged++)
                        tfuse_offer(search, &(configuration){tile, warps, each, staged});
            }
}

static bool bind(tfuse_binding *b, const void *chosen) {
    const configuration *c = chosen;
    tfuse_planar *p = b->call.arguments;
    if (!tfuse_lay_out_grid(b, c->tile, c->warps, &p->grid) ||
        !tfuse_lay_out_planar(b, tfuse_last_stage(b->problem), c->product_pixels, c->tile.columns,
                              &p->project))
        return false;
    tfuse_reserve_source(b, p->project.table_pixels, 0, &p->project);
    p->project.table = tfuse_reserve(b, (int64_t)4 * p->project.table_pixels);
    p->unit_threads = tfuse_divide_by(tfuse_min(2 * p->project.matrix.steps, b->call.threads));
    p->pixel_threads = b->call.threads / p->unit_threads.value;
    p->gate = tfuse_lay_out_gate(b, c->staged);
    b->kernel = &tfuse_planar_kernels[c->product_pixels / 100];
    return true;
}

static double cost(const tfuse_binding *b) {
    const tfuse_planar *p = b->call.arguments;
    const int pixels = tfuse_tile_pixels(&p->grid);
    tfuse_tally t = tfuse_tally_grid(b, &p->grid, FITTED(119));
    tfuse_add_copy(&t, pixels * (p->grid.input.bytes / 16.0), FITTED(41.2));
    tfuse_add_gate(&t, &p->gate);
    tfuse_add_planar_product(&t, &p->project, pixels);
    return tfuse_microseconds(&t);
}

const tfuse_family tfuse_planar_family = {"planar", sizeof(configuration), candidates, NULL, bind,
                                          cost,     .colder = 0.3};
