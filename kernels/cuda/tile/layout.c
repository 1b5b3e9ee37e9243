#include "kernels/cuda/tile/layout.h"

#include <string.h>

bool tfuse_has_epilogue(tfuse_activation activation) {
    const tfuse_activation_kind kind = activation.kind;
    if (kind == TFUSE_CLAMP) return activation.alpha == 0 && activation.beta >= 0;
    return kind == TFUSE_IDENTITY || kind == TFUSE_SILU || kind == TFUSE_HARD_SWISH || kind == TFUSE_GELU ||
           kind == TFUSE_GELU_TANH;
}

bool tfuse_suits_tiles(const tfuse_problem *problem, int index) {
    const tfuse_stage *stage = &problem->stages[index];
    const tfuse_activation_kind kind = stage->activation.kind;
    switch (problem->form[index]) {
    case 's': return stage->input.type == TFUSE_HALF && tfuse_has_epilogue(stage->activation);
    case 't': return tfuse_has_epilogue(stage->activation);
    case 'e': return (kind == TFUSE_SIGMOID || kind == TFUSE_HARD_SIGMOID) && stage->output.c <= 1 << 14;
    default: return tfuse_is_all(stage, TFUSE_HALF) && tfuse_has_epilogue(stage->activation);
    }
}

bool tfuse_is_chain(const tfuse_problem *problem, const char *forms) {
    if (!tfuse_has_form(problem, forms)) return false;
    for (int i = 0; i < problem->count; i++) {
        const tfuse_stage *stage = &problem->stages[i];
        const char kind = problem->form[i], next = problem->form[i + 1];
        if (!tfuse_suits_tiles(problem, i) || (i && stage->sources[0] != i - 1) ||
            (next && (next == 's') != !!stage->output.pitch))
            return false;
        if (stage->second.c && kind != 'x' &&
            (next || (i && kind == 'd') || stage->second.pitch != stage->output.pitch))
            return false;
    }
    return true;
}

bool tfuse_has_window(const tfuse_stage *stage, int height, int width, int down, int across) {
    const tfuse_window *w = &stage->window;
    return w->size[0] == height && w->size[1] == width && w->stride[0] == down && w->stride[1] == across &&
           w->dilation[0] == 1 && w->dilation[1] == 1;
}

bool tfuse_is_stem(const tfuse_stage *stage) {
    return tfuse_has_window(stage, 3, 2, 2, 1) && stage->input.c <= TFUSE_UNIT;
}

bool tfuse_is_filter(const tfuse_stage *stage, int largest) {
    const tfuse_window *window = &stage->window;
    const int size = window->size[0], stride = window->stride[0];
    return size >= 3 && size <= largest && size % 2 && window->size[1] == size && stride <= 2 &&
           window->stride[1] == stride && window->dilation[0] == 1 && window->dilation[1] == 1 &&
           window->pad[0] < size && window->pad[1] < size;
}

static const tfuse_stage *output_stage(const tfuse_problem *problem) {
    return tfuse_last_stage(problem) - (problem->form[problem->count - 1] == 's');
}

static bool is_flat(const tfuse_problem *problem) {
    return problem->form[0] == 't' || !strcmp(problem->form, "p") || !strcmp(problem->form, "pp");
}

tfuse_tile tfuse_extent(const tfuse_problem *problem) {
    const tfuse_tensor *output = &output_stage(problem)->output;
    if (!is_flat(problem)) return (tfuse_tile){output->n, output->h, output->w};
    const int area = output->h * output->w;
    return problem->form[0] == 't' ? (tfuse_tile){output->n, 1, area} : (tfuse_tile){output->n * area, 1, 1};
}

tfuse_map tfuse_map_of(const tfuse_tensor *value) {
    const int element = tfuse_type_bytes(value->type);
    return (tfuse_map){value->data, value->h, value->w, element * value->pitch,
                       8 * element * tfuse_units(value->c)};
}

bool tfuse_lay_out_grid(tfuse_binding *b, tfuse_tile tile, int warps, tfuse_grid *grid) {
    const tfuse_problem *problem = b->problem;
    const tfuse_stage *last = output_stage(problem);
    const tfuse_tile extent = tfuse_extent(problem);
    const int across = tfuse_ceil_div(extent.columns, tile.columns),
              down = tfuse_ceil_div(extent.rows, tile.rows);
    *grid = (tfuse_grid){
        tfuse_map_of(problem->form[0] == 't' ? &problem->stages[2].second : &problem->stages->input),
        tfuse_map_of(&last->output),
        last->second.data,
        tfuse_divide_by(tile.splits),
        tfuse_divide_by(across),
        tfuse_divide_by(down),
        tfuse_divide_by(tile.columns),
        tfuse_divide_by(tile.rows),
        tile.images,
        extent.images / last->output.n * b->images};
    if (is_flat(problem))
        grid->input.height = grid->output.height = 1, grid->input.width = grid->output.width = extent.columns;
    grid->last = b->backwards ? (grid->batch - 1) / tile.images : 0;
    b->tile[0] = tile.images, b->tile[1] = tile.rows, b->tile[2] = tile.columns, b->splits = tile.splits;
    b->call.blocks = (int64_t)across * down * tile.splits * tfuse_ceil_div(grid->batch, tile.images);
    b->call.threads = 32 * warps;

    // The kernels' divisions, and their offsets within a tile's images, are 32 bits wide.
    const double image_bytes = (double)grid->input.height * grid->input.width * grid->input.pitch +
                               (double)grid->output.height * grid->output.width * grid->output.pitch;
    return (int64_t)tile.images * tile.rows * tile.columns <= 1 << 13 &&
           image_bytes * (tile.images + 1) <= INT32_MAX &&
           (double)b->call.blocks * (tile.splits + across + down) <= INT32_MAX;
}

bool tfuse_lay_out_matrix(tfuse_binding *b, const tfuse_stage *stage, const tfuse_packer *packer, int variant,
                          int splits, tfuse_matrix *matrix) {
    const size_t bytes = packer->bytes(stage, variant);
    const int total = tfuse_groups(stage->output.c), groups = tfuse_ceil_div(total, splits);
    *matrix =
        (tfuse_matrix){tfuse_weights(b, stage, packer, variant),
                       (int)(bytes / TFUSE_FRAGMENT_BYTES) / total - 1, groups, total, stage->activation};
    return bytes < INT32_MAX && (splits - 1) * groups < total;
}

bool tfuse_lay_out_planar(tfuse_binding *b, const tfuse_stage *stage, int pixels, int tile_pixels,
                          tfuse_planar_product *product) {
    *product = (tfuse_planar_product){.pixels = pixels,
                                      .table_pixels = tfuse_round_to(tile_pixels, pixels),
                                      .overwriting_item = INT32_MAX / 2};
    const bool last = stage == tfuse_last_stage(b->problem);
    const bool fits =
        tfuse_lay_out_matrix(b, stage, &tfuse_planar_fragments, 0, last ? b->splits : 1, &product->matrix);
    product->chunks = tfuse_divide_by(tfuse_ceil_div(product->matrix.groups, 4));
    return fits;
}

void tfuse_reserve_source(tfuse_binding *b, int pixels, int bank_shift, tfuse_planar_product *product) {
    const int steps = product->matrix.steps, pitch = bank_shift ? 16 * pixels + bank_shift : 128 * pixels;
    product->source = (tfuse_region){
        tfuse_reserve(b, (int64_t)pitch * (bank_shift ? 2 * steps : tfuse_ceil_div(steps, 4))), pitch};
    product->swizzled = !bank_shift;
}

tfuse_taps tfuse_taps_in_units(const tfuse_stage *stage) {
    const tfuse_window *w = &stage->window;
    const int units = tfuse_units_read(stage->input.c, stage->output.c, stage->groups);
    return (tfuse_taps){
        tfuse_divide_by(units),       tfuse_divide_by(w->size[1]),      w->size[0],
        {w->stride[0], w->stride[1]}, {w->dilation[0], w->dilation[1]}, {w->pad[0], w->pad[1]}};
}

tfuse_strips tfuse_lay_out_strips(tfuse_binding *b, const tfuse_stage *stage, int across, int down,
                                  int rows) {
    const tfuse_window *w = &stage->window;
    return (tfuse_strips){tfuse_weights(b, stage, &tfuse_strip_taps, 0),
                          w->size[0],
                          w->stride[0],
                          {w->pad[0], w->pad[1]},
                          stage->input.h,
                          stage->input.w,
                          tfuse_groups(stage->input.c),
                          stage->activation,
                          tfuse_divide_by(across),
                          tfuse_divide_by(down),
                          rows};
}

tfuse_squeeze tfuse_lay_out_squeeze(tfuse_binding *b, int shares) {
    const tfuse_stage *stage = tfuse_last_stage(b->problem);
    b->shares = shares;
    return (tfuse_squeeze){tfuse_weights(b, stage, &tfuse_warp_fragments, 0),
                           stage->output.data,
                           4 * tfuse_groups(stage->output.c),
                           tfuse_groups(stage->input.c),
                           shares,
                           1 / ((float)stage->input.h * (float)stage->input.w)};
}

tfuse_gate tfuse_lay_out_gate(tfuse_binding *b, bool staged) {
    const tfuse_stage *total = b->problem->stages, *excite = total + 1;
    const int quads = 4 * tfuse_groups(total->output.c);
    tfuse_gate gate = {total->input.data,
                       (const float *)tfuse_weights(b, total, &tfuse_float_biases, 0),
                       quads,
                       total->input.pitch / (4 * quads),
                       tfuse_lanes_log2(b->call.threads, quads),
                       total->activation};
    tfuse_lay_out_matrix(b, excite, &tfuse_warp_fragments, 0, 1, &gate.excite);

    gate.vector = tfuse_reserve(b, (int64_t)8 * quads),
    gate.gates = tfuse_reserve(b, (int64_t)32 * (gate.excite.total_groups + 2));
    const int64_t record = (int64_t)(gate.excite.steps + 1) * TFUSE_FRAGMENT_BYTES,
                  room = (b->gpu->shared_per_block - b->call.shared_bytes) / record;
    if (staged && room > 0) gate.staged_groups = tfuse_min((int)room, gate.excite.groups);
    gate.staged = tfuse_reserve(b, gate.staged_groups * record);
    return gate;
}
