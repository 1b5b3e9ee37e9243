// The planes, strips and tables of a tile.
#include "kernels/cuda/block/layout.h"
#include "kernels/cuda/hopper/hopper.h"

#define PLANAR_TILE(pixels, threads) {pixels, threads},
static const struct { int pixels, most_threads; } planar_tiles[] = {TFUSE_PLANAR_TILES(PLANAR_TILE)};

enum { PLANAR_TILES = sizeof planar_tiles / sizeof planar_tiles[0] };

// As in any inverted residual whose windows all reach the map.
static bool suits_whole_rows(const tfuse_chain *chain) {
    const tfuse_stage *depthwise = &chain->depthwise;
    const tfuse_window *window = &depthwise->window;
    return chain->expand.outputs && chain->expand.window.size[1] == 1 &&
           depthwise->outputs == chain->expand.outputs && !chain->lead.outputs && !chain->norm.present &&
           !chain->widen.outputs && chain->project.groups == 1 && depthwise->width <= 4 * TFUSE_STRIP &&
           depthwise->width <= chain->width && depthwise->height <= chain->height &&
           (depthwise->height - 1) * window->stride[0] - window->pad[0] < chain->height;
}

static int general_build(const tfuse_chain *chain) {
    const tfuse_stage *depthwise = &chain->depthwise;
    if (chain->lead.outputs || chain->norm.present || chain->project.groups > 1) return TFUSE_BUILDS;
    if (!depthwise->outputs) return TFUSE_PLANAR;
    if (chain->widen.outputs || depthwise->outputs != depthwise->inputs) return TFUSE_BUILDS;
    if (!chain->expand.outputs)
        return chain->project.outputs && depthwise->window.size[0] == 3 ? TFUSE_PLANAR : TFUSE_BUILDS;
    const tfuse_activation_kind kind = depthwise->activation.kind;
    const bool compiled = kind == TFUSE_CLAMP || kind == TFUSE_SILU || kind == TFUSE_HARD_SWISH;
    return compiled && chain->expand.activation.kind == kind ? TFUSE_INVERTED : TFUSE_BUILDS;
}

bool tfuse_hopper_knows(const tfuse_chain *chain, int build) {
    if (build == TFUSE_WHOLE_ROWS) return suits_whole_rows(chain);
    if (build == TFUSE_STREAM) return chain->depthwise.outputs && general_build(chain) == TFUSE_PLANAR;
    if (build != TFUSE_MLP) return build == general_build(chain);
    const int channels = tfuse_mlp_channels(chain->project.outputs);
    return chain->widen.outputs && chain->project.groups == 1 && tfuse_chain_is_flat(chain) &&
           channels <= TFUSE_MLP_MOST && channels == tfuse_mlp_channels(chain->widen.inputs);
}

static int steps_as(tfuse_stage stage, tfuse_weight_order packing) {
    stage.packing = packing;
    return tfuse_hopper_steps(&stage);
}

// They must start at a multiple of 1024 bytes.
static tfuse_region reserve_slabs(builder *b, int pixels, int steps) {
    return (tfuse_region){reserve(b, (int64_t)tfuse_ceil_div(steps, 4) * 128 * pixels), 128 * pixels};
}

// From one plane to the next, an address moves `bank_shift` bytes through the banks.
static tfuse_region reserve_planes(builder *b, int pixels, int steps, int bank_shift) {
    const int pitch = 16 * pixels + bank_shift;
    return (tfuse_region){reserve(b, (int64_t)2 * steps * pitch), pitch};
}

static int whole_products(int pixels, int planar_tile) {
    return tfuse_ceil_div(pixels, planar_tiles[planar_tile].pixels) * planar_tiles[planar_tile].pixels;
}

// All but its source.
static bool describe_product(builder *b, int index, const tfuse_stage *stage, int planar_tile) {
    tfuse_product *product = &b->program->products[index];
    product->weights = stage->weights;
    product->steps = steps_as(*stage, TFUSE_AS_FRAGMENTS);
    product->total_groups = groups_of(stage->outputs);
    product->groups = tfuse_ceil_div(product->total_groups, index ? b->schedule->splits : 1);
    product->activation = stage->activation, product->overwriting_item = INT_MAX / 2;
    product->warp_pixels = planar_tiles[planar_tile].pixels;
    product->warps_across = tfuse_divide_by(tfuse_ceil_div(product->groups, 4));
    return (int64_t)product->total_groups * (product->steps + 1) * TFUSE_FRAGMENT_BYTES < INT_MAX;
}

// With a `bank_shift` of 0, the source is slabs.
static bool lay_out_product(builder *b, int index, const tfuse_stage *stage, int bank_shift) {
    tfuse_program *p = b->program;
    tfuse_product *product = &p->products[index];
    if (!describe_product(b, index, stage, b->schedule->warp_tiles[1])) return false;
    p->table_pixels = whole_products(b->pixels, b->schedule->warp_tiles[1]);
    product->swizzled = !bank_shift;
    product->source = bank_shift ? reserve_planes(b, p->table_pixels, product->steps, bank_shift)
                                 : reserve_slabs(b, p->table_pixels, product->steps);
    if (index) p->pixel_table = reserve(b, (int64_t)4 * p->table_pixels);
    return true;
}

// The planes that a product's window takes from the input.
static void lay_out_window(tfuse_program *p, const tfuse_stage *stage) {
    const tfuse_window *window = &stage->window;
    const int units = tfuse_stage_units(stage);
    p->taps.units = tfuse_divide_by(units), p->taps.width = tfuse_divide_by(window->size[1]);
    p->patch.units = tfuse_divide_by(window->size[0] * window->size[1] * units);
    for (int axis = 0; axis < 2; axis++) {
        p->patch.scale[axis] = window->stride[axis], p->patch.pad[axis] = window->pad[axis];
        p->taps.dilation[axis] = window->dilation[axis];
    }
}

static bool lay_out_excite(builder *b) {
    const tfuse_stage *stage = &b->chain->excite;
    tfuse_product *excite = &b->program->products[0];
    tfuse_lay_out_gate(b);
    excite->weights = stage->weights, excite->steps = tfuse_stage_steps(stage);
    excite->groups = excite->total_groups = groups_of(stage->outputs);
    excite->source = reserve_pixels(b, 1, stage->inputs);
    excite->sink = reserve_pixels(b, 1, stage->outputs + TFUSE_GROUP);
    if (b->schedule->staged) stage_what_fits(b, excite);
    return b->schedule->images == 1;
}

static bool lay_out_dense(builder *b) {
    const tfuse_chain *chain = b->chain;
    tfuse_program *p = b->program;
    lay_out_window(p, tfuse_chain_first_product(chain));
    const bool widens = chain->widen.outputs;
    if (b->schedule->parts > 1 || (widens && !lay_out_product(b, 0, &chain->widen, 0)) ||
        !lay_out_product(b, 1, &chain->project, widens ? 16 : 0))
        return false;
    const int threads = 32 * b->warps, units = 2 * p->products[!widens].steps,
              across = units < threads ? units : threads;
    p->patch.row_threads = tfuse_divide_by(across), p->patch.bands = threads / across;
    p->patch.flat = tfuse_chain_is_flat(chain);
    if (!p->patch.flat) p->window_table = reserve(b, (int64_t)16 * b->pixels);
    p->products[0].sink = p->products[1].source;
    return chain->excite.outputs ? lay_out_excite(b) : !b->schedule->staged;
}

// The first product's `groups` are its chunks.
static bool lay_out_mlp(builder *b, int channels) {
    const tfuse_chain *chain = b->chain;
    const tfuse_schedule *s = b->schedule;
    tfuse_program *p = b->program;
    const int chunks = tfuse_ceil_div(chain->widen.outputs, 64),
              slab_bytes = tfuse_ceil_div(channels, 64) * 64 * 128;
    p->products[0] =
        (tfuse_product){chain->widen.weights, channels / 16, chunks, chunks, chain->widen.activation};
    p->products[1] = (tfuse_product){chain->project.weights, 4 * chunks, 1, 1, chain->project.activation};
    p->patch.region = (tfuse_region){reserve(b, (int64_t)b->warps / 4 * slab_bytes), slab_bytes};
    p->bands.buffers = s->staged ? chunks : 2;
    p->rings = reserve(b, (int64_t)p->bands.buffers * TFUSE_MLP_CHUNK_BYTES(channels));
    p->part_sums = reserve(b, (int64_t)4 * channels);
    return s->images == 16 * s->warps && s->parts == 1 && !s->warp_tiles[1] && (s->staged || chunks > 2) &&
           chunks < 1 << 12;
}

// `height` and `width` are those of the depthwise stage's input.
static void describe_sweep(builder *b, int height, int width, int strips) {
    const tfuse_stage *stage = &b->chain->depthwise;
    const int groups = groups_of(stage->outputs);
    b->program->depthwise =
        (tfuse_sweep){.weights = stage->weights,
                      .size = stage->window.size[0],
                      .stride = stage->window.stride[0],
                      .pad = {stage->window.pad[0], stage->window.pad[1]},
                      .height = height,
                      .width = width,
                      .activation = stage->activation,
                      .slices = tfuse_ceil_div(groups, b->chain->project.outputs ? 1 : b->schedule->splits),
                      .strips = tfuse_divide_by(strips),
                      .total_slices = groups};
}

static bool lay_out_strips(builder *b, int height, int width, int bank_shift) {
    const tfuse_stage *stage = &b->chain->depthwise;
    const tfuse_schedule *s = b->schedule;
    tfuse_program *p = b->program;
    if (s->columns % TFUSE_STRIP || s->rows % s->parts) return false;
    const int strips = s->columns / TFUSE_STRIP, pairs = 4 * tfuse_ceil_div(stage->outputs, TFUSE_UNIT);
    describe_sweep(b, height, width, strips);
    p->bands = (tfuse_bands){tfuse_divide_by(s->parts), s->rows / s->parts, tfuse_divide_by(pairs),
                             pairs * strips * s->parts * s->images, 1 + s->staged};
    if (!b->chain->project.outputs) return !s->warp_tiles[1];
    if (!lay_out_product(b, 1, &b->chain->project, bank_shift)) return false;
    p->hidden = p->products[1].source;
    return true;
}

static bool lay_out_inverted(builder *b) {
    const tfuse_stage *expand = &b->chain->expand;
    const tfuse_schedule *s = b->schedule;
    tfuse_program *p = b->program;
    if (s->images * s->parts * s->columns != 4 * TFUSE_STRIP || s->warp_tiles[1] >= TFUSE_LARGE_TILE ||
        !lay_out_strips(b, expand->height, expand->width, 64))
        return false;
    const tfuse_sweep *sweep = &p->depthwise;
    const int steps = steps_as(*expand, TFUSE_AS_CORES),
              reach = (p->bands.rows - 1) * sweep->stride + sweep->size;
    const int pitch = 16 * (TFUSE_STRIP_SLOTS(sweep->size, sweep->stride) + 1);
    lay_out_window(p, expand);
    p->expand = (tfuse_expand){.weights = expand->weights, .steps = steps, .activation = expand->activation};
    p->patch.rows = s->parts == 1 && expand->height < reach ? expand->height : reach;
    p->patch.row_bytes = (int)((int64_t)2 * steps * pitch % INT_MAX);
    p->patch.region = (tfuse_region){reserve(b, (int64_t)p->patch.rows * 2 * steps * pitch), pitch};
    p->rings = reserve(b, (int64_t)b->warps * p->bands.buffers * steps * TFUSE_FRAGMENT_BYTES);
    if (!b->chain->squeeze.outputs) return true;
    tfuse_lay_out_gate(b);
    p->gate.shares = p->down.value * p->across.value * sweep->total_slices;
    return true;
}

static bool lay_out_whole_rows(builder *b) {
    const tfuse_chain *chain = b->chain;
    const tfuse_schedule *s = b->schedule;
    tfuse_program *p = b->program;
    tfuse_product *expand = &p->products[0], *project = &p->products[1];
    const tfuse_window *window = &chain->depthwise.window;
    const bool large = s->warp_tiles[1] == TFUSE_LARGE_TILE;
    if (s->images != 1 || s->columns != chain->depthwise.width || s->parts != 1 ||
        s->warp_tiles[0] >= PLANAR_TILES || large != (s->warp_tiles[0] == TFUSE_LARGE_TILE) ||
        (large && window->size[0] * window->stride[0] != 3) ||
        !describe_product(b, 0, &chain->expand, s->warp_tiles[0]) ||
        !describe_product(b, 1, &chain->project, s->warp_tiles[1]))
        return false;
    const int strips = s->columns <= TFUSE_STRIP ? 1 : s->columns <= 2 * TFUSE_STRIP ? 2 : 4;
    describe_sweep(b, chain->height, chain->width, strips);
    p->bands = (tfuse_bands){tfuse_divide_by(1), s->rows, tfuse_divide_by(32 / strips),
                             8 * p->depthwise.slices * strips};

    // The most input rows of any tile. Past the top padding, no tile has more than the one before.
    const tfuse_sweep *sweep = &p->depthwise;
    for (int y = 0; y < p->down.value && y < 8; y++) {
        const int top = y * s->rows * sweep->stride - sweep->pad[0],
                  end = top + (s->rows - 1) * sweep->stride + sweep->size;
        const int rows = (end < chain->height ? end : chain->height) - (top > 0 ? top : 0);
        if (rows > p->patch.rows) p->patch.rows = rows;
    }
    const int inputs = whole_products(p->patch.rows * chain->width, s->warp_tiles[0]);
    p->table_pixels = whole_products(b->pixels, s->warp_tiles[1]);
    p->patch.units = tfuse_divide_by(2 * expand->steps);
    p->hidden = expand->sink = project->source =
        reserve_planes(b, inputs > p->table_pixels ? inputs : p->table_pixels, project->steps,
                       strips == 1 || large ? 16 : 32);

    // With `staged`, the input lies under the planes of the last round, whose sums wait for all to have read
    // it.
    const int64_t planes_end = b->shared_bytes;
    if (s->staged) {
        if (inputs > expand->warp_pixels) return false;
        expand->overwriting_item = (expand->warps_across.value - 1) / (s->warps / 4) * (s->warps / 4);
        b->shared_bytes = (int64_t)8 * expand->overwriting_item * p->hidden.pitch;
    }
    b->shared_bytes = (b->shared_bytes + 1023) / 1024 * 1024;
    expand->swizzled = true, expand->source = reserve_slabs(b, inputs, expand->steps);
    if (b->shared_bytes < planes_end) b->shared_bytes = planes_end;
    p->pixel_table = reserve(b, (int64_t)4 * p->table_pixels);
    return true;
}

// `patch.image_bytes` is the size of one band's planes. The weights have room after them for the product of
// the last 64 channels.
static bool lay_out_stream(builder *b) {
    const tfuse_chain *chain = b->chain;
    const tfuse_schedule *s = b->schedule;
    tfuse_program *p = b->program;
    const int strips = s->columns / TFUSE_STRIP, pairs = p->input.pitch / 4;
    if (s->images != 1 || s->columns % TFUSE_STRIP || s->parts > s->rows || s->warp_tiles[1] || s->staged ||
        (int64_t)pairs * strips > 32 * s->warps)
        return false;
    describe_sweep(b, chain->height, chain->width, strips);
    p->bands = (tfuse_bands){tfuse_divide_by(tfuse_ceil_div(s->rows, s->parts)), s->parts,
                             tfuse_divide_by(pairs), pairs * strips};

    tfuse_stage stage = chain->project;
    stage.packing = TFUSE_AS_INPUT_CHUNKS;
    const int64_t weight_bytes = (int64_t)tfuse_hopper_bytes(&stage);
    if (weight_bytes > b->most_shared_bytes) return false;
    const int groups = tfuse_mlp_channels(stage.outputs) / TFUSE_GROUP,
              steps = steps_as(stage, TFUSE_AS_FRAGMENTS);
    p->stagings[0] =
        (tfuse_staging){stage.weights, reserve(b, weight_bytes + 2048 * (groups % 4)), (int)weight_bytes};
    p->products[1] = (tfuse_product){stage.weights,
                                     steps,
                                     groups,
                                     groups,
                                     stage.activation,
                                     .warps_across = tfuse_divide_by(tfuse_ceil_div(groups, 4)),
                                     .staged = p->stagings[0].offset};

    const int stride = p->depthwise.stride;
    p->hidden =
        reserve_planes(b, 64 * tfuse_ceil_div(s->parts * s->columns, 64), 2 * steps, pairs <= 16 ? 32 : 16);
    p->patch.image_bytes = 2 * steps * p->hidden.pitch;
    p->patch.row_bytes = ((s->columns - 1) * stride + 3) * p->input.pitch;
    p->rings = reserve(b, (int64_t)2 * stride * s->parts * p->patch.row_bytes);
    p->patch.region.offset = reserve(b, (int64_t)TFUSE_STRIP_INPUTS(3, stride) * p->input.pitch);
    p->mbarriers = reserve(b, 16);
    return true;
}

bool tfuse_hopper_lay_out(builder *b, int *most_threads) {
    const tfuse_chain *chain = b->chain;
    const tfuse_schedule *s = b->schedule;
    if (!tfuse_hopper_knows(chain, s->build) || s->warps % 4 || s->warp_tiles[1] >= PLANAR_TILES)
        return false;
    if (s->build == TFUSE_STREAM) {
        *most_threads = TFUSE_STREAM_THREADS;
        return !s->warp_tiles[0] && lay_out_stream(b);
    }
    if (s->staged > 1) return false;
    if (s->build == TFUSE_WHOLE_ROWS) {
        *most_threads =
            TFUSE_WHOLE_ROWS_THREADS(chain->depthwise.window.size[0], s->warp_tiles[1] == TFUSE_LARGE_TILE);
        return lay_out_whole_rows(b);
    }
    if (s->warp_tiles[0]) return false;
    if (s->build == TFUSE_MLP) {
        const int channels = tfuse_mlp_channels(chain->project.outputs);
        *most_threads = TFUSE_MLP_THREADS(channels);
        return lay_out_mlp(b, channels);
    }
    if (s->build == TFUSE_INVERTED) {
        *most_threads =
            TFUSE_INVERTED_THREADS(chain->depthwise.window.size[0], chain->depthwise.window.stride[0]);
        return lay_out_inverted(b);
    }
    *most_threads =
        chain->depthwise.outputs && s->warps == 16 ? 512 : planar_tiles[s->warp_tiles[1]].most_threads;
    return chain->depthwise.outputs ? !s->staged && lay_out_strips(b, chain->height, chain->width, 16)
                                    : lay_out_dense(b);
}
