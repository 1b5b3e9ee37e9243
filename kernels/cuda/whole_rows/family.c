#include "kernels/cuda/tile/cost.h"
#include "kernels/cuda/whole_rows/arguments.h"

typedef struct {
    int rows, warps, expand_pixels, project_pixels;
    int overlays; // the input lies under the planes of the last round, whose sums wait for all to have read
                  // it
} configuration;

// Every window must reach the map.
static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    const tfuse_stage *filter = &problem->stages[1];
    const tfuse_tensor *in = &filter->input, *out = &filter->output;
    if (!tfuse_is_hopper(gpu) || !tfuse_is_chain(problem, "pdp") || !tfuse_is_filter(filter, 5) ||
        out->w > 4 * TFUSE_STRIP || out->w > in->w || out->h > in->h ||
        (out->h - 1) * filter->window.stride[0] - filter->window.pad[0] >= in->h)
        return;
    FOR_EVEN_SIZES (rows, out->h, 1, 2, 3, 4, 5, 7, 10, 14)
        FOR_EACH (warps, 4, 8, 12, 16)
            for (int overlays = 0; overlays < 2; overlays++) {
                FOR_EACH (first, 56, 112)
                    FOR_EACH (last, 56, 112)
                        tfuse_offer(search, &(configuration){rows, warps, first, last, overlays});
                if (filter->window.size[0] * filter->window.stride[0] == 3)
                    tfuse_offer(search, &(configuration){rows, warps, 200, 200, overlays});
            }
}

static bool bind(tfuse_binding *b, const void *chosen) {
    const configuration *c = chosen;
    const tfuse_stage *stages = b->problem->stages;
    const int columns = stages[1].output.w, across = columns <= TFUSE_STRIP       ? 1
                                                     : columns <= 2 * TFUSE_STRIP ? 2
                                                                                  : 4;
    const bool large = c->project_pixels == 200;
    tfuse_whole_rows *p = b->call.arguments;
    *p = (tfuse_whole_rows){.pairs = tfuse_divide_by(32 / across),
                            .filter = tfuse_lay_out_strips(b, stages + 1, across, 1, c->rows)};
    const tfuse_strips *filter = &p->filter;
    if (!tfuse_lay_out_grid(b, (tfuse_tile){1, c->rows, columns, 1}, c->warps, &p->grid)) return false;

    // Past the top padding, no tile has more input rows than the one before.
    for (int y = 0; y < p->grid.down.value && y < 8; y++) {
        const int top = y * c->rows * filter->stride - filter->pad[0],
                  end = top + (c->rows - 1) * filter->stride + filter->size;
        const int rows = tfuse_min(end, filter->height) - (top > 0 ? top : 0);
        if (rows > p->rows) p->rows = rows;
    }
    if (!tfuse_lay_out_planar(b, stages, c->expand_pixels, p->rows * filter->width, &p->expand) ||
        !tfuse_lay_out_planar(b, stages + 2, c->project_pixels, c->rows * columns, &p->project))
        return false;
    const int inputs = p->expand.table_pixels, outputs = p->project.table_pixels;
    tfuse_reserve_source(b, inputs > outputs ? inputs : outputs, across == 1 || large ? 16 : 32, &p->project);
    p->expand.sink = p->project.source, p->units = tfuse_divide_by(2 * p->expand.matrix.steps);
    const int64_t planes_end = b->call.shared_bytes;
    if (c->overlays) {
        p->expand.overwriting_item = (p->expand.chunks.value - 1) / (c->warps / 4) * (c->warps / 4);
        b->call.shared_bytes = (int64_t)8 * p->expand.overwriting_item * p->expand.sink.pitch;
    }
    b->call.shared_bytes = (b->call.shared_bytes + 1023) / 1024 * 1024;
    tfuse_reserve_source(b, inputs, 0, &p->expand);
    if (b->call.shared_bytes < planes_end) b->call.shared_bytes = planes_end;
    p->project.table = tfuse_reserve(b, (int64_t)4 * outputs);
    b->kernel = &tfuse_whole_rows_kernels[large ? 4 : filter->size - 3 + filter->stride - 1];
    return !c->overlays || inputs == c->expand_pixels;
}

static double cost(const tfuse_binding *b) {
    const tfuse_whole_rows *p = b->call.arguments;
    const int pixels = p->rows * p->filter.width,
              loads = p->rows * TFUSE_STRIP_INPUTS(p->filter.size, p->filter.stride);
    tfuse_tally t = tfuse_tally_grid(b, &p->grid, FITTED(5.07));
    tfuse_add_copy(&t, (double)pixels * p->units.value, FITTED(129));
    tfuse_add_planar_product(&t, &p->expand, pixels);
    tfuse_item item = {FITTED(16.4) + loads * FITTED(3.14), .lines = loads,
                       .stalls = p->rows * FITTED(0.496) +
                                 (p->expand.overwriting_item < p->expand.chunks.value) * FITTED(35.4)};
    tfuse_count_strip(&item, &p->filter);
    tfuse_add_phase(&t, tfuse_ceil_div(8 * p->filter.groups, p->pairs.value), 0, item);
    tfuse_add_planar_product(&t, &p->project, tfuse_tile_pixels(&p->grid));
    return tfuse_microseconds(&t);
}

const tfuse_family tfuse_whole_rows_family = {"whole_rows", sizeof(configuration), candidates, NULL, bind,
                                              cost};
