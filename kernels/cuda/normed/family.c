#include "kernels/cuda/normed/arguments.h"
#include "kernels/cuda/tile/cost.h"

typedef struct {
    int shape; // an index into TFUSE_NORMED_SHAPES
    int quads_log2, warps;
} configuration;

#define ROWS(rows, threads) rows,
static const int box_rows[] = {TFUSE_NORMED_SHAPES(ROWS)};
enum { SHAPES = sizeof box_rows / sizeof *box_rows, HALO = TFUSE_NORMED_HALO };

// The filter works in place, on pixels that were copied a quad at a time.
static bool takes(const tfuse_problem *problem) {
    if (!tfuse_is_chain(problem, "dn")) return false;
    const tfuse_stage *filter = problem->stages, *norm = filter + 1;
    const tfuse_tensor *input = &filter->input, *output = &norm->output;
    const tfuse_window *w = &filter->window;
    return tfuse_is_filter(filter, 7) && w->size[0] == 7 && w->stride[0] == 1 && w->pad[0] == HALO &&
           w->pad[1] == HALO && output->h == input->h && output->w == input->w && output->c == input->c &&
           input->pitch == input->c && input->c <= 32 * TFUSE_UNIT * TFUSE_NORMED_UNITS &&
           filter->activation.kind == TFUSE_IDENTITY && norm->activation.kind == TFUSE_IDENTITY;
}

static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    if (!tfuse_is_hopper(gpu) || !takes(problem)) return;
    for (int shape = 0; shape < SHAPES; shape++)
        for (int quads_log2 = 1; quads_log2 <= 3; quads_log2++)
            FOR_EACH (warps, 4, 6, 8, 12, 16) tfuse_offer(search, &(configuration){shape, quads_log2, warps});
}

// The most inputs along an axis that a tile reaches in the map.
static int patch_size(int extent, int tile) {
    return tfuse_min(extent, tile + (extent > 2 * tile ? 2 : 1) * HALO);
}

// Each row of boxes goes on in the banks where the one above it ends, if a gap can make it.
static int row_bytes(int columns, int pitch, int rows, int quads) {
    const int least = columns * pitch / 16 + (columns - 1) / 4, wanted = quads * (pitch / 4 + 1) % 8;
    for (int units = least; quads < 8 && units < least + 8; units++)
        if (rows * units % 8 == wanted) return 16 * units;
    return 16 * least;
}

static bool bind(tfuse_binding *b, const void *chosen) {
    const configuration *c = chosen;
    const tfuse_stage *filter = b->problem->stages, *norm = filter + 1;
    const tfuse_tensor *input = &filter->input;
    const int quads = 1 << c->quads_log2, rows = box_rows[c->shape];
    const tfuse_tile tile = {1, tfuse_even_size(input->h, 8 / quads * rows),
                             tfuse_even_size(input->w, 4 * quads), 1};
    tfuse_normed *p = b->call.arguments;
    *p = (tfuse_normed){.taps = tfuse_weights(b, filter, &tfuse_filter_fragments, 0),
                        .scalings = tfuse_weights(b, norm, &tfuse_scalings, 0),
                        .tap_bytes = (int)tfuse_filter_fragments.bytes(filter, 0),
                        .quads_log2 = c->quads_log2,
                        .row_bytes = row_bytes(patch_size(input->w, tile.columns), 2 * input->c, rows, quads),
                        .lanes_log2 = 2,
                        .share = 1 / (float)input->c,
                        .epsilon = norm->epsilon};
    while (TFUSE_NORMED_UNITS << p->lanes_log2 < tfuse_units(input->c)) p->lanes_log2++;
    b->kernel = &tfuse_normed_kernels[c->shape];
    tfuse_reserve(b, TFUSE_NORMED_PIXELS + (int64_t)patch_size(input->h, tile.rows) * p->row_bytes);
    if (!tfuse_lay_out_grid(b, tile, c->warps, &p->grid)) return false;
    p->resident = tfuse_resident_blocks(b) * b->gpu->multiprocessors;
    return true;
}

static double cost(const tfuse_binding *b) {
    const tfuse_normed *p = b->call.arguments;
    const int rows = box_rows[b->kernel - tfuse_normed_kernels], units = p->grid.input.pitch / 16;
    tfuse_tally t = tfuse_tally_grid(b, &p->grid, FITTED(167));
    const double each = (double)b->call.shared_bytes / t.warps;
    tfuse_add_phase(&t, t.warps, 1,
                    (tfuse_item){each / units * FITTED(0.302), .trips = FITTED(1.92),
                                 .bytes = each * FITTED_IN(2, 0.7, 2)});
    tfuse_add_phase(&t, units, 0,
                    (tfuse_item){FITTED(576) + rows * FITTED(16.2), rows * FITTED_IN(21, 14, 28),
                                 .lines = FITTED(127) + rows * FITTED(15.3),
                                 .trips = (units > t.warps) * FITTED(0), .bytes = FITTED_IN(1130, 0, 1920)});
    tfuse_add_phase(&t, tfuse_ceil_div(tfuse_tile_pixels(&p->grid) << p->lanes_log2, 32), 0,
                    (tfuse_item){FITTED(327), .lines = FITTED(24), .stalls = FITTED(3.53) + 2 * p->lanes_log2,
                                 .bytes = FITTED_IN(1510, 1000, 3000)});
    t.clash = FITTED_IN(0, 0, 3);
    return tfuse_microseconds(&t);
}

const tfuse_family tfuse_normed_family = {"normed", sizeof(configuration), candidates, NULL, bind,
                                          cost,     .colder = -0.6};
