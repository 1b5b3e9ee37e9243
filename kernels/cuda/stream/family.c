#include "kernels/cuda/stream/arguments.h"
#include "kernels/cuda/tile/cost.h"

typedef struct {
    int rows, across, band_rows;
} configuration;

// Bands that nearly fill their products. A bulk copy takes whole rows, so the input must be tight.
static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    const tfuse_stage *filter = problem->stages;
    const int height = filter->output.h,
              most = 128 / tfuse_units(filter->input.c); // strips, at a thread a pair
    if (!tfuse_is_hopper(gpu) || !tfuse_is_chain(problem, "dp") || !tfuse_is_filter(filter, 3) || most < 2 ||
        filter->input.pitch != TFUSE_UNIT * tfuse_units(filter->input.c))
        return;
    FOR_EVEN_SIZES (across, tfuse_ceil_div(filter->output.w, TFUSE_STRIP), (most + 7) / 8, (most + 3) / 4,
                    most / 2, most)
        FOR_EACH (pixels, 64, 128, 256) {
            const int band = tfuse_min(pixels / (across * TFUSE_STRIP), height);
            for (int tiles = 1; band && tiles * band <= height; tiles += (tiles + 2) / 3)
                tfuse_offer(search,
                            &(configuration){band * tfuse_ceil_div(height, tiles * band), across, band});
        }
}

// The weights have room after them for the product of the last 64 channels.
static bool bind(tfuse_binding *b, const void *chosen) {
    const configuration *c = chosen;
    const tfuse_stage *filter = b->problem->stages, *project = filter + 1;
    const int pairs = 4 * tfuse_units(filter->input.c), columns = c->across * TFUSE_STRIP,
              stride = filter->window.stride[0];
    const int groups = tfuse_chunk_channels(project->output.c) / TFUSE_GROUP,
              steps = 2 * tfuse_ceil_div(project->input.c, 32);
    const int64_t weight_bytes = (int64_t)tfuse_chunks.bytes(project, 0);
    tfuse_stream *p = b->call.arguments;
    *p = (tfuse_stream){
        .filter =
            tfuse_lay_out_strips(b, filter, c->across, tfuse_ceil_div(c->rows, c->band_rows), c->band_rows),
        tfuse_divide_by(pairs),
        {tfuse_weights(b, project, &tfuse_chunks, 0), steps, groups, groups, project->activation},
        tfuse_divide_by(tfuse_ceil_div(groups, 4)),
        tfuse_reserve(b, weight_bytes + 2048 * (groups % 4)),
        (int)weight_bytes};
    p->planes.pitch = 16 * tfuse_round_to(c->band_rows * columns, 64) + (pairs <= 16 ? 32 : 16),
    p->band_bytes = 2 * steps * p->planes.pitch;
    p->planes.offset = tfuse_reserve(b, (int64_t)2 * p->band_bytes);
    p->row_bytes = ((columns - 1) * stride + 3) * 4 * pairs;
    p->ring = tfuse_reserve(b, (int64_t)2 * stride * c->band_rows * p->row_bytes);
    p->zeros = tfuse_reserve(b, (int64_t)TFUSE_STRIP_INPUTS(3, stride) * 4 * pairs),
    p->mbarriers = tfuse_reserve(b, 16);
    b->kernel = &tfuse_stream_kernels[stride - 1];
    return tfuse_lay_out_grid(b, (tfuse_tile){1, c->rows, columns, 1},
                              4 * tfuse_ceil_div(pairs * c->across, 128), &p->grid);
}

// An item is what a warp does for one band.
static double cost(const tfuse_binding *b) {
    const tfuse_stream *p = b->call.arguments;
    tfuse_tally t = tfuse_tally_grid(
        b, &p->grid, FITTED(43.6) + (double)b->call.shared_bytes * FITTED(0) / b->call.threads);
    const int pixels = p->filter.rows * p->grid.columns.value, bands = p->filter.down.value;
    const double products = 4.0 * tfuse_ceil_div(pixels, 64) * p->chunks.value / t.warps,
                 loads = p->filter.rows * p->filter.stride * TFUSE_STRIP_INPUTS(3, p->filter.stride);
    tfuse_add_copy(&t, (p->weight_bytes + 2.0 * p->row_bytes) / 16, 4);
    tfuse_item item = {loads * FITTED(1.76) + p->filter.rows * FITTED(213) + products * FITTED(113),
                       .wgmma = 8 * products * p->project.steps,
                       .lines = loads + products * (8 * p->project.steps + FITTED(10.8)),
                       .stalls = FITTED(85.4) + products * FITTED(4.88),
                       .bytes = ((double)p->filter.rows * p->filter.stride * p->row_bytes +
                                 (double)pixels * p->grid.output.bytes) /
                                t.warps};
    t.prefetches = true, t.clash = FITTED_IN(0, 0, 3);
    tfuse_add_phase(&t, (bands + 1) * t.warps, 0, item);

    // Thread blocks get unequal shares of the memory's speed, which only later ones can even out.
    t.memory_bytes *= FITTED_IN(1, 1, 1.3) +
                      FITTED(0.19) / (1 + t.tiles / (b->gpu->multiprocessors * tfuse_resident_blocks(b)));
    return tfuse_microseconds(&t);
}

const tfuse_family tfuse_stream_family = {"stream", sizeof(configuration), candidates, NULL, bind,
                                          cost,     .colder = 0.5};
