#include "kernels/cuda/inverted/arguments.h"
#include "kernels/cuda/tile/cost.h"

typedef struct {
    tfuse_tile tile;
    int down; // strips, one below the other
    int warps, buffers, product_pixels;
} configuration;

static void offer_strips(const tfuse_problem *problem, int images, int down, tfuse_search *search) {
    const bool projects = problem->form[2] == 'p';
    const int chunks = tfuse_ceil_div(problem->stages[1 + projects].output.c, 64),
              hidden = tfuse_ceil_div(problem->stages->output.c, 64);
    FOR_EVEN_SIZES (rows, tfuse_ceil_div(problem->stages[1].output.h, down), 1, 2, 3, 4, 5, 7, 8, 10, 14, 19,
                    28)
        FOR_EVEN_SIZES (own, chunks, 1, 2, 3, 4, 6, 8, 9, 12, 16, chunks + 16)
            for (int warps = 4; warps <= 16 && (projects || warps <= 4 * own); warps += 4)
                for (int buffers = 1; buffers <= 1 + (4 * (projects ? hidden : own) > warps); buffers++)
                    FOR_EACH (each, 56, projects && 3 * tfuse_round_to(rows, 4) < 4 * rows ? 112 : 0)
                        tfuse_offer(search,
                                    &(configuration){{images, down * rows, 4 * TFUSE_STRIP / (images * down),
                                                      tfuse_ceil_div(chunks, own)},
                                                     down,
                                                     warps,
                                                     buffers,
                                                     each});
}

// A tile is four strips.
static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    const tfuse_stage *filter = &problem->stages[1];
    if (!tfuse_is_hopper(gpu) || !tfuse_is_chain(problem, "pd pdp pds") || !tfuse_is_filter(filter, 5))
        return;
    const tfuse_activation_kind kind = filter->activation.kind;
    if (problem->stages->activation.kind != kind ||
        (kind != TFUSE_CLAMP && kind != TFUSE_SILU && kind != TFUSE_HARD_SWISH))
        return;
    const int across = tfuse_ceil_div(filter->output.w, TFUSE_STRIP);
    for (int images = 1; images <= 4 && images <= filter->output.n && (images == 1 || across <= 5);
         images *= 2)
        for (int down = 1; images * down <= 4; down *= 2)
            if (down < 2 * filter->output.h && 4 / (images * down) < 2 * across)
                offer_strips(problem, images, down, search);
}

static bool bind(tfuse_binding *b, const void *chosen) {
    const configuration *c = chosen;
    const tfuse_stage *expand = b->problem->stages;
    const bool projects = b->problem->form[2] == 'p';
    tfuse_inverted *p = b->call.arguments;
    *p = (tfuse_inverted){.units = tfuse_divide_by(tfuse_units(expand->input.c)),
                          .buffers = c->buffers,
                          .filter = tfuse_lay_out_strips(b, expand + 1, c->tile.columns / TFUSE_STRIP,
                                                         c->down, c->tile.rows / c->down)};
    if (!tfuse_lay_out_grid(b, c->tile, c->warps, &p->grid) ||
        !tfuse_lay_out_matrix(b, expand, &tfuse_planar_fragments, TFUSE_AS_CORES,
                              projects ? 1 : c->tile.splits, &p->expand) ||
        (projects &&
         !tfuse_lay_out_planar(b, expand + 2, c->product_pixels, tfuse_tile_pixels(&p->grid), &p->project)))
        return false;
    const int steps = ++p->expand.steps; // the last brings the bias
    const int size = p->filter.size, stride = p->filter.stride, reach = (p->filter.rows - 1) * stride + size,
              pitch = 16 * (TFUSE_STRIP_SLOTS(size, stride) + 1);
    if (projects) tfuse_reserve_source(b, p->project.table_pixels, 64, &p->project);
    p->project.table = tfuse_reserve(b, (int64_t)4 * p->project.table_pixels);
    p->rows = c->down == 1 ? tfuse_min(reach, p->filter.height) : reach,
    p->row_bytes = (int)((int64_t)2 * steps * pitch % INT32_MAX);
    p->patch = (tfuse_region){tfuse_reserve(b, (int64_t)p->rows * 2 * steps * pitch), pitch};
    p->weight_buffers = tfuse_reserve(b, (int64_t)c->warps * c->buffers * steps * TFUSE_FRAGMENT_BYTES);
    if (b->problem->form[2] == 's')
        p->squeeze = tfuse_lay_out_squeeze(b, p->grid.down.value * p->grid.across.value * p->filter.groups);
    const tfuse_activation_kind kind = expand->activation.kind;
    b->kernel = &(kind == TFUSE_CLAMP  ? tfuse_inverted_clamp
                  : kind == TFUSE_SILU ? tfuse_inverted_silu
                                       : tfuse_inverted_hard_swish)[size == 5][stride - 1][projects];
    return true;
}

// An item is a warp's group in one chunk. One without a group still expands.
static double cost(const tfuse_binding *b) {
    const tfuse_inverted *p = b->call.arguments;
    const int columns = TFUSE_STRIP_INPUTS(p->filter.size, p->filter.stride),
              items = tfuse_round_to(p->expand.groups, 4);
    const double steps = p->expand.steps, rows = p->rows;
    tfuse_tally t = tfuse_tally_grid(b, &p->grid, FITTED(42.7));
    tfuse_add_copy(&t, 8 * rows * columns * steps, FITTED(13.5) + FITTED(194) / rows);
    tfuse_item item = {0};
    tfuse_count_strip(&item, &p->filter), tfuse_count_share(&item, &p->squeeze);
    if (!p->project.pixels)
        item.lines += p->filter.rows * FITTED(0.793), item.bytes += p->filter.rows * TFUSE_STRIP * 128;
    item.instructions *= 1 - (1 - (double)p->expand.groups / items) * FITTED_IN(0.207, 0, 1);
    item.instructions +=
        FITTED(401) + rows * (FITTED(105) + steps * FITTED(0.002) +
                              columns * (tfuse_activation_instructions(p->expand.activation) + FITTED(0)));
    item.wgmma = rows * steps * (columns + 1) / 2, item.lines += rows * steps * FITTED(11.3),
    item.stalls += rows * (FITTED(0.072) + steps * FITTED(0.05));
    item.trips += p->buffers == 1 && items > t.warps ? FITTED(1.22) : 0,
        item.bytes += 512 * steps + 64 * p->filter.size * p->filter.size;
    tfuse_add_phase(&t, items, 0, item);
    if (p->project.pixels) tfuse_add_planar_product(&t, &p->project, tfuse_tile_pixels(&p->grid));
    return tfuse_microseconds(&t);
}

const tfuse_family tfuse_inverted_family = {"inverted", sizeof(configuration), candidates, NULL, bind,
                                            cost,       .colder = -0.25};
