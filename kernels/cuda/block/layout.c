// From a chain and a schedule to the kernel's program: tile counts and the map of shared memory.
#include "kernels/cuda/block/layout.h"
#include "kernels/cuda/hopper/hopper.h"

static const int build_threads[] = {TFUSE_LEAN_THREADS, TFUSE_MEDIUM_THREADS, TFUSE_WIDE_THREADS};

#define WARP_TILE(pixels, groups, threads) {pixels, groups, threads},
#define POINTWISE_TILE(pixels, groups, ahead, threads) {pixels, groups, threads},
static const struct {
    int pixels, groups, most_threads;
} warp_tiles[] = {TFUSE_WARP_TILES(WARP_TILE)}, pointwise_tiles[] = {TFUSE_POINTWISE_TILES(POINTWISE_TILE)};
_Static_assert(sizeof warp_tiles == sizeof pointwise_tiles, "one index serves both");

// The exponent of the most lanes, a power of two up to a warp, that each of `items` can have.
static int lanes_log2(int threads, int items) {
    int exponent = 0;
    while (exponent < 5 && items * (2 << exponent) <= threads) exponent++;
    return exponent;
}

// How many of the warps to set side by side, so that `across` x `down` items take the fewest rounds.
static int warps_across(int warps, int across, int down) {
    int best = 1, least = INT_MAX;
    for (int count = 1; count <= warps && count <= across; count++) {
        const int rounds = tfuse_ceil_div(across, count) * tfuse_ceil_div(down, warps / count);
        if (rounds < least) least = rounds, best = count;
    }
    return best;
}

// Pads `bytes` until `times` of it move an address to the same bank as `wanted` does.
static int64_t pad_to_bank(int64_t bytes, int times, int64_t wanted) {
    for (int pad = 0; pad < 128; pad += 16)
        if (((bytes + pad) * times - wanted) % 128 == 0) return bytes + pad;
    return bytes;
}

static void shape_patch(builder *b, int rows, int columns, int units, int phases) {
    tfuse_patch *patch = &b->program->patch;
    const int threads = 32 * b->warps,
              row_threads = (int64_t)columns * units < threads ? columns * units : threads;
    patch->rows = rows, patch->columns = columns, patch->units = tfuse_divide_by(units),
    patch->phases = tfuse_divide_by(phases);
    patch->row_threads = tfuse_divide_by(row_threads), patch->bands = threads / row_threads;
}

// `row_pixels` and `image_pixels` are how far a matrix of eight pixels has come when it turns to the next row
// or image. They keep it free of bank conflicts.
static void reserve_patch(builder *b, int rows, int columns, int units, int phases, int row_pixels,
                          int image_pixels) {
    tfuse_patch *patch = &b->program->patch;
    const int pitch = odd_pitch(units);
    shape_patch(b, rows, columns, units, phases);
    const int64_t phase_bytes = (int64_t)tfuse_ceil_div(columns, phases) * pitch;
    const int64_t row_bytes =
        pad_to_bank(phase_bytes * phases, b->program->taps.row_stride, (int64_t)row_pixels * pitch);
    const int64_t image_bytes = pad_to_bank(rows * row_bytes, 1, (int64_t)image_pixels * pitch);
    patch->phase_bytes = (int)(phase_bytes % INT_MAX);
    patch->row_bytes = (int)(row_bytes % INT_MAX), patch->image_bytes = (int)(image_bytes % INT_MAX);
    patch->region = (tfuse_region){reserve(b, b->schedule->images * image_bytes), pitch};
}

// A stem's patch runs down each pair of columns, so that the steps of its product are 32 bytes apart, as
// always.
static void reserve_stem_patch(builder *b, int rows, int columns) {
    tfuse_patch *patch = &b->program->patch;
    const int pitch = odd_pitch(2 * rows);
    shape_patch(b, rows, columns, 1, 2);
    patch->phase_bytes = 16, patch->row_bytes = 32, patch->image_bytes = tfuse_ceil_div(columns, 2) * pitch;
    patch->region = (tfuse_region){reserve(b, (int64_t)b->schedule->images * patch->image_bytes), pitch};
}

// `columns` are those of its output in one tile.
static void lay_out_sweep(builder *b, const tfuse_stage *stage, int height, int width, int columns,
                          int splits, tfuse_sweep *sweep) {
    const int size = stage->window.size[0], stride = stage->window.stride[0], pad = stage->window.pad[1];
    const int own = (size - 1) / 4, slots = tfuse_ceil_div(columns, 2 / stride);
    const int total_slices = groups_of(stage->outputs) * 4 / TFUSE_LANE_CHANNELS(size);
    *sweep = (tfuse_sweep){.weights = stage->weights,
                           .size = size,
                           .stride = stride,
                           .pad = {stage->window.pad[0], pad},
                           .height = height,
                           .width = width,
                           .activation = stage->activation,
                           .slices = tfuse_ceil_div(total_slices, splits),
                           .total_slices = total_slices};

    // Expanded rows spend slots on the windows' overlap, unless a strip holds a whole row and the rest is
    // padding.
    const bool loads = stage == &b->chain->lead || !b->chain->expand.outputs;
    const bool whole = columns == stage->width && pad >= (size == 3 ? 1 : 2 * own);
    const int reach = size == 3 ? (columns - 1) * stride + 2 : 2 * slots, held = width + pad - 2 * own;
    const int needed = loads ? 2 * slots : reach > held ? reach : held;
    const bool overlaps = !loads && !(whole && b->program->across.value == 1 && needed <= 16);
    sweep->paired = !overlaps && needed <= 8 && b->schedule->images > 1;
    sweep->strip_slots = overlaps ? 9 - (size + 1) / 2 : sweep->paired ? 4 : 8;
    sweep->halo_slots = overlaps ? own : 0;
    sweep->strips = tfuse_divide_by(tfuse_ceil_div(slots, sweep->strip_slots));
    if (loads) {
        b->program->rings =
            reserve(b, (int64_t)b->warps * TFUSE_RING_ROWS(stride) * TFUSE_RING_ROW_BYTES(size));
        b->program->input_slices = tfuse_divide_by(groups_of(stage->inputs) * 4 / TFUSE_LANE_CHANNELS(size));
    }

    // Of equal ways, a sweep of the input takes the one that reads whole pixels at once.
    const int places = sweep->strips.value * tfuse_ceil_div(b->schedule->images, 1 + sweep->paired);
    const int across = loads ? b->warps / warps_across(b->warps, places, sweep->slices)
                             : warps_across(b->warps, sweep->slices, places);
    sweep->slice_warps = tfuse_divide_by(across), sweep->strip_warps = b->warps / across;
}

static void lay_out_expand(builder *b) {
    const tfuse_chain *chain = b->chain;
    const tfuse_window *window = &chain->expand.window;
    tfuse_program *p = b->program;
    const tfuse_sweep *sweep = &p->depthwise;
    const int rows = ((b->schedule->rows - 1) * sweep->stride + sweep->size + 1) / 2 * 2; // they come in twos
    const int columns = (b->schedule->columns - 1) * sweep->stride + sweep->size;
    const bool stem = window->size[1] == 2;
    const int steps = tfuse_stage_steps(&chain->expand);
    if (stem)
        reserve_stem_patch(b, (rows - 1) * window->stride[0] + window->size[0], columns + 1);
    else
        reserve_patch(b, rows, columns, 2 * steps, 2, columns + columns % 2, 4);
    reserve(b, 32); // the product reads one step past its last
    for (int axis = 0; axis < 2; axis++) {
        p->patch.scale[axis] = sweep->stride * window->stride[axis];
        p->patch.pad[axis] = sweep->pad[axis] * window->stride[axis] + window->pad[axis];
    }
    p->expand = (tfuse_expand){.weights = chain->expand.weights,
                               .steps = steps,
                               .row_bytes = window->stride[0] * p->patch.row_bytes,
                               .columns = columns,
                               .stem = stem,
                               .activation = chain->expand.activation};
    if (chain->lead.outputs)
        lay_out_sweep(b, &chain->lead, chain->height, chain->width,
                      columns < chain->lead.width ? columns : chain->lead.width, 1, &p->lead);
}

static bool lay_out_depthwise(builder *b) {
    const tfuse_chain *chain = b->chain;
    const tfuse_stage *expand = &chain->expand;
    tfuse_program *p = b->program;
    const bool kept = chain->project.outputs || chain->norm.present;
    const int size = chain->depthwise.window.size[0],
              lead_size = chain->lead.outputs ? chain->lead.window.size[0] : 0;
    const int least_build = size == 5 || lead_size == 5    ? TFUSE_WIDE
                            : size == 7 || expand->outputs ? TFUSE_MEDIUM
                                                           : TFUSE_LEAN;
    if (b->schedule->build < least_build) return false;

    lay_out_sweep(b, &chain->depthwise, expand->outputs ? expand->height : chain->height,
                  expand->outputs ? expand->width : chain->width, b->schedule->columns,
                  kept ? 1 : b->schedule->splits, &p->depthwise);
    if (expand->outputs) lay_out_expand(b);
    if (kept) p->hidden = reserve_pixels(b, b->pixels, chain->depthwise.outputs);
    if (chain->norm.present) {
        const int units = chain->depthwise.outputs / TFUSE_UNIT,
                  lanes = lanes_log2(32 * b->schedule->warps, b->pixels);
        p->norm = (tfuse_norm){chain->norm.weights, reserve(b, (int64_t)32 * units), tfuse_divide_by(units),
                               lanes > 2 ? lanes : 2, chain->norm.epsilon};
    }
    return true;
}

// The patch of a chain that starts with a product.
static void lay_out_window(builder *b) {
    const tfuse_stage *stage = tfuse_chain_first_product(b->chain);
    const tfuse_window *window = &stage->window;
    const tfuse_schedule *s = b->schedule;
    tfuse_program *p = b->program;
    const bool single = window->size[0] == 1 && window->size[1] == 1; // a stride then skips pixels altogether
    const int tile[2] = {s->rows, s->columns}, units = tfuse_stage_units(stage);
    int extent[2];
    for (int axis = 0; axis < 2; axis++) {
        p->patch.scale[axis] = window->stride[axis], p->patch.pad[axis] = window->pad[axis];
        p->patch.step[axis] = single ? window->stride[axis] : 1;
        extent[axis] = single ? tile[axis]
                              : (tile[axis] - 1) * window->stride[axis] +
                                    (window->size[axis] - 1) * window->dilation[axis] + 1;
    }
    p->taps = (tfuse_taps){tfuse_divide_by(units),
                           tfuse_divide_by(window->size[1]),
                           window->size[0],
                           single ? 1 : window->stride[0],
                           {window->dilation[0], window->dilation[1]},
                           tfuse_divide_by(1),
                           0};
    int loaded = single ? units + units % 2 : units;
    if (stage->groups > 1) {
        const int outputs = stage->outputs / stage->groups,
                  groups = tfuse_ceil_div(groups_of(stage->outputs), s->splits);
        p->taps.group_outputs = tfuse_divide_by(outputs),
        p->taps.group_inputs = stage->inputs / stage->groups;
        loaded =
            units + tfuse_ceil_div(tfuse_ceil_div(TFUSE_GROUP * (groups - 1), outputs) * p->taps.group_inputs,
                                   TFUSE_UNIT);
    }
    reserve_patch(b, extent[0], extent[1], loaded, single ? 1 : window->stride[1], s->columns,
                  s->rows * s->columns);
    tfuse_product *product = &p->products[stage == &b->chain->project];
    product->windowed = !single || stage->groups > 1;
    p->patch.flat = tfuse_chain_is_flat(b->chain);
}

// All but its place among the warps.
static bool describe_product(builder *b, int index, const tfuse_stage *stage, tfuse_region source) {
    const tfuse_schedule *s = b->schedule;
    tfuse_product *product = &b->program->products[index];
    product->weights = stage->weights;
    product->steps = tfuse_stage_steps(stage);
    product->total_groups = groups_of(stage->outputs);
    product->groups = tfuse_ceil_div(product->total_groups, index ? s->splits : 1);
    if (!index && b->program->cluster > 1) // the excite product takes two groups at a time
        product->groups = 2 * tfuse_ceil_div(product->total_groups, 2 * s->splits);
    product->activation = stage->activation;
    product->parts = tfuse_divide_by(index ? s->parts : 1);
    product->source = source;
    const int64_t bytes = (int64_t)product->groups * (product->steps + 1) * TFUSE_FRAGMENT_BYTES;
    if (s->staged >> index & 1 && stage == &b->chain->excite)
        stage_what_fits(b, product);
    else if (s->staged >> index & 1 && s->build != TFUSE_POINTWISE)
        product->staged = reserve(b, bytes), product->staged_groups = product->groups;
    return bytes < INT_MAX;
}

// Warps that share steps meet at a barrier, so each can have one tile at most.
static bool place_warps(builder *b, tfuse_product *product) {
    const int parts = product->parts.value, area = product->warp_pixels * product->warp_groups;
    const int across = tfuse_ceil_div(product->groups, product->warp_groups),
              down = tfuse_ceil_div(b->pixels, 16 * product->warp_pixels);
    if (b->schedule->build == TFUSE_POINTWISE) {
        const int least = across * (parts > 1 ? parts * down : 1);
        if (b->warps < least) b->warps = least;
        product->warps_across = tfuse_divide_by(across);
    } else {
        product->warps_across = tfuse_divide_by(parts > 1 ? across : warps_across(b->warps, across, down));
    }
    product->warps_down = b->warps / (parts * product->warps_across.value);
    if (parts == 1) return true;
    b->program->part_sums = reserve(b, (int64_t)b->warps * area * 2 * TFUSE_FRAGMENT_BYTES);
    return area <= TFUSE_MOST_SHARED_AREA && product->warps_down >= down && 2 * parts <= product->steps;
}

static bool lay_out_product(builder *b, int index, const tfuse_stage *stage, tfuse_region source) {
    tfuse_program *p = b->program;
    tfuse_product *product = &p->products[index];
    const int tile = b->schedule->warp_tiles[index];
    if (build_threads[b->schedule->build] > warp_tiles[tile].most_threads ||
        (stage->groups > 1 && warp_tiles[tile].groups > 1))
        return false;
    product->warp_pixels = warp_tiles[tile].pixels, product->warp_groups = warp_tiles[tile].groups;
    const int pixels = tfuse_ceil_div(b->pixels, 16 * product->warp_pixels) * 16 * product->warp_pixels;
    if (pixels > p->table_pixels) p->table_pixels = pixels;
    if (stage->groups > 1 && !product->windowed) product->group_bytes = 16 * tfuse_stage_units(stage);
    product->tap_table = reserve(b, (int64_t)8 * tfuse_stage_steps(stage));
    return describe_product(b, index, stage, source) && place_warps(b, product);
}

void tfuse_lay_out_gate(builder *b) {
    const tfuse_chain *chain = b->chain;
    tfuse_program *p = b->program;
    const int quads = 4 * groups_of(chain->squeeze.outputs);
    p->gate = (tfuse_gate){.weights = chain->squeeze.weights,
                           .quads = quads,
                           .own_quads = tfuse_ceil_div(quads, p->cluster),
                           .steps = tfuse_stage_steps(&chain->squeeze),
                           .shares = chain->shares,
                           .lanes_log2 = lanes_log2(32 * b->warps, tfuse_ceil_div(quads, p->cluster)),
                           .squeeze = chain->squeeze.activation,
                           .excite = chain->excite.activation};
    if (!chain->depthwise.outputs) return;
    p->gate.shares = p->down.value * p->across.value * p->depthwise.strips.value * p->depthwise.total_slices;
    p->gate.scale = 1 / ((float)chain->depthwise.height * (float)chain->depthwise.width);
}

static bool lay_out_fused(builder *b) {
    const tfuse_chain *chain = b->chain;
    tfuse_program *p = b->program;
    if (!chain->depthwise.outputs)
        lay_out_window(b);
    else if (!lay_out_depthwise(b))
        return false;
    if (b->shared_bytes > b->most_shared_bytes) return false;
    if (chain->squeeze.outputs) tfuse_lay_out_gate(b);
    if (chain->norm.present) p->table_pixels = b->pixels;

    tfuse_region source = chain->depthwise.outputs ? p->hidden : p->patch.region;
    if (chain->widen.outputs) {
        if (!lay_out_product(b, 0, &chain->widen, source)) return false;
        source = p->products[0].sink = reserve_pixels(b, b->pixels, chain->widen.outputs);
    }
    if (chain->project.outputs && !lay_out_product(b, 1, &chain->project, source)) return false;
    p->pixel_table = reserve(b, (int64_t)8 * p->table_pixels);
    return true;
}

static bool suits_pointwise(const tfuse_chain *chain) {
    return tfuse_chain_is_flat(chain) && !chain->widen.outputs && chain->project.groups == 1;
}

static bool lay_out_pointwise(builder *b) {
    const tfuse_chain *chain = b->chain;
    const tfuse_schedule *s = b->schedule;
    tfuse_product *excite = &b->program->products[0], *project = &b->program->products[1];
    tfuse_stage stage = chain->project;
    stage.packing = TFUSE_BY_UNITS;
    project->warp_pixels = pointwise_tiles[s->warp_tiles[1]].pixels,
    project->warp_groups = pointwise_tiles[s->warp_tiles[1]].groups;
    if (!describe_product(b, 1, &stage, (tfuse_region){0}) || !place_warps(b, project)) return false;
    if (!chain->excite.outputs) return !tfuse_forms_clusters(s);
    if (tfuse_forms_clusters(s)) {
        if (s->splits < 2 || s->splits > TFUSE_MOST_CLUSTER || groups_of(chain->excite.outputs) <= 2)
            return false;
        b->program->cluster = s->splits;
    }
    tfuse_lay_out_gate(b);
    excite->sink = reserve_pixels(b, 1, chain->excite.outputs + TFUSE_GROUP); // written two groups at a time
    return s->images == 1 &&
           describe_product(b, 0, &chain->excite, reserve_pixels(b, 1, chain->excite.inputs));
}

static tfuse_map map_of(int height, int width, int channels) {
    return (tfuse_map){NULL, height, width, 16 * tfuse_ceil_div(channels, TFUSE_UNIT)};
}

// Fields that the chain has no use for must be at rest, so that no two schedules mean the same.
static bool is_canonical(const tfuse_chain *chain, const tfuse_schedule *s, const tfuse_program *p) {
    const tfuse_product *project = &p->products[1];
    const int total = project->steps ? project->total_groups : p->depthwise.total_slices;
    const int each = project->steps ? project->groups : p->depthwise.slices;
    if (tfuse_ceil_div(total, each) != s->splits) return false;
    if (tfuse_is_special(s->build)) return true;
    if ((!chain->widen.outputs && s->warp_tiles[0]) || (!p->products[0].steps && s->staged & 1)) return false;
    return chain->project.outputs || (!s->warp_tiles[1] && !s->staged && s->parts == 1);
}

bool tfuse_lay_out(const tfuse_chain *chain, const tfuse_schedule *s, const tfuse_cuda_device *device,
                   tfuse_layout *layout) {
    int extent[3];
    tfuse_chain_extent(chain, extent);
    const int64_t pixels = (int64_t)s->images * s->rows * s->columns;
    const bool pointwise = s->build == TFUSE_POINTWISE, hopper = tfuse_needs_hopper(s->build);
    if (pixels > 1 << 13) return false;
    if ((hopper || tfuse_forms_clusters(s)) && !tfuse_hopper_runs(device)) return false;
    if (s->build != TFUSE_BAND && tfuse_chain_needs_bands(chain)) return false;
    if (!tfuse_is_special(s->build)) {
        layout->most_threads =
            pointwise ? pointwise_tiles[s->warp_tiles[1]].most_threads : build_threads[s->build];
        if ((pointwise ? !suits_pointwise(chain) : chain->excite.outputs) ||
            32 * s->warps > layout->most_threads)
            return false;
    }

    const tfuse_stage *first = chain->lead.outputs        ? &chain->lead
                               : chain->expand.outputs    ? &chain->expand
                               : chain->depthwise.outputs ? &chain->depthwise
                                                          : tfuse_chain_first_product(chain);
    const bool flat = tfuse_chain_is_flat(chain);
    tfuse_program *p = &layout->program;
    *p = (tfuse_program){.input =
                             map_of(flat ? 1 : chain->height, flat ? extent[2] : chain->width, first->inputs),
                         .output = map_of(extent[1], extent[2], tfuse_chain_last_stage(chain)->outputs),
                         .batch = extent[0],
                         .splits = tfuse_divide_by(s->splits),
                         .across = tfuse_divide_by(tfuse_ceil_div(extent[2], s->columns)),
                         .down = tfuse_divide_by(tfuse_ceil_div(extent[1], s->rows)),
                         .columns = tfuse_divide_by(s->columns),
                         .rows = tfuse_divide_by(s->rows),
                         .images = s->images,
                         .cluster = 1,
                         .patch.step = {1, 1},
                         .taps.row_stride = 1,
                         .products = {{.staged = -1}, {.staged = -1}},
                         .first_blocks = 2 * device->multiprocessors};
    p->output_bytes = p->output.pitch;
    if (chain->output_pitch) p->output.pitch = 2 * chain->output_pitch;
    builder b = {chain, s, p, (int)pixels, s->warps, 0, device->shared_per_block};
    if (!(s->build == TFUSE_BAND ? tfuse_band_lay_out(&b, &layout->most_threads)
          : hopper               ? tfuse_hopper_lay_out(&b, &layout->most_threads)
          : pointwise            ? lay_out_pointwise(&b)
                                 : lay_out_fused(&b)))
        return false;
    if (32 * b.warps > layout->most_threads || b.shared_bytes > device->shared_per_block ||
        !is_canonical(chain, s, p))
        return false;

    // The kernel's divisions, and its offsets within a tile's images, are 32 bits wide.
    const int64_t input_bytes = (int64_t)p->input.height * p->input.width * p->input.pitch;
    const int64_t output_bytes = (int64_t)p->output.height * p->output.width * p->output.pitch;
    const int64_t tiles = (int64_t)p->across.value * p->down.value * s->splits,
                  blocks = tiles * tfuse_ceil_div(extent[0], s->images);
    const int widest = s->splits > p->across.value ? s->splits : p->across.value;
    if ((input_bytes + output_bytes) * (s->images + 1) > INT_MAX ||
        blocks * (widest + p->down.value) > INT_MAX)
        return false;
    if ((int64_t)tfuse_chain_last_stage(chain)->outputs * p->taps.group_outputs.value > INT_MAX / 2)
        return false;

    p->prefetch = first == &chain->depthwise && input_bytes * extent[0] > 8 << 20;
    layout->build = s->build, layout->warp_tile = s->warp_tiles[s->build != TFUSE_BAND],
    layout->threads = 32 * b.warps, layout->shared_bytes = (int)b.shared_bytes;
    layout->fold = extent[0] / chain->batch, layout->blocks = (int)blocks, layout->adds = chain->residual;
    layout->most_blocks = s->build == TFUSE_MLP || (s->build == TFUSE_BAND && s->staged)
                              ? device->multiprocessors * tfuse_resident_blocks(layout, device)
                              : 0;
    return true;
}

int tfuse_resident_blocks(const tfuse_layout *layout, const tfuse_cuda_device *device) {
    const int by_memory = device->shared_per_multiprocessor / (layout->shared_bytes + 1024);
    const int by_registers = layout->most_threads / layout->threads;
    return by_memory < 1 ? 1 : by_memory < by_registers ? by_memory : by_registers;
}

size_t tfuse_gate_bytes(const tfuse_layout *layout) {
    const tfuse_gate *gate = &layout->program.gate;
    return (size_t)layout->program.batch * (size_t)gate->quads * (size_t)gate->shares * 4 * sizeof(float);
}
