// From a chain and a schedule to the kernel's program: tile counts and the map of shared memory.
#include "kernels/cuda/block/chain.h"

#include <limits.h>
#include <stdint.h>

static const int build_threads[] = {TFUSE_LEAN_THREADS, TFUSE_MEDIUM_THREADS, TFUSE_WIDE_THREADS};

#define WARP_TILE(pixels, groups, threads) {pixels, groups, threads},
static const struct { int pixels, groups, most_threads; } warp_tiles[] = {TFUSE_WARP_TILES(WARP_TILE)};

bool tfuse_fused_activates(tfuse_activation activation) {
    switch (activation.kind) {
    case TFUSE_CLAMP: return activation.alpha == 0 && activation.beta >= 0;
    case TFUSE_IDENTITY:
    case TFUSE_SILU:
    case TFUSE_HARD_SWISH:
    case TFUSE_GELU:
    case TFUSE_GELU_TANH: return true;
    default: return false;
    }
}

static bool is_pointwise(const tfuse_stage *stage, int height, int width) {
    const tfuse_window *window = &stage->window;
    return window->size[0] == 1 && window->size[1] == 1 && window->stride[0] == 1 && window->stride[1] == 1 &&
           stage->height == height && stage->width == width;
}

// One unit a pixel and two pixels a row, so that a step of the product is a row of the window.
static bool is_stem(const tfuse_stage *stage) {
    const tfuse_window *window = &stage->window;
    return stage->inputs <= TFUSE_UNIT && window->size[1] == 2 && window->stride[1] == 1 &&
           window->dilation[0] == 1 && window->dilation[1] == 1;
}

static bool sweeps(const tfuse_stage *stage, int largest) {
    const tfuse_window *window = &stage->window;
    const int size = window->size[0], stride = window->stride[0];
    return size >= 3 && size <= largest && size % 2 && window->size[1] == size && stride <= 2 &&
           window->stride[1] == stride && window->dilation[0] == 1 && window->dilation[1] == 1 &&
           window->pad[0] < size && window->pad[1] < size;
}

bool tfuse_chain_is_known(const tfuse_chain *chain) {
    const tfuse_stage *activated[] = {&chain->lead,    &chain->expand, &chain->depthwise,
                                      &chain->squeeze, &chain->widen,  &chain->project};
    for (size_t i = 0; i < sizeof activated / sizeof activated[0]; i++)
        if (activated[i]->outputs && !tfuse_fused_activates(activated[i]->activation)) return false;
    const tfuse_activation_kind gate = chain->excite.activation.kind;
    if (chain->excite.outputs && gate != TFUSE_SIGMOID && gate != TFUSE_HARD_SIGMOID) return false;
    if (chain->widen.outputs && chain->widen.groups != 1) return false;
    if (!chain->depthwise.outputs)
        return !chain->lead.outputs && !chain->expand.outputs && !chain->norm.present;

    if (!sweeps(&chain->depthwise, chain->expand.outputs || chain->squeeze.outputs ? 5 : 7)) return false;
    if (chain->norm.present && chain->depthwise.outputs % TFUSE_UNIT) return false;
    if (!chain->expand.outputs) return !chain->lead.outputs;
    if (chain->expand.groups != 1) return false;
    if (chain->lead.outputs)
        return sweeps(&chain->lead, 5) && is_pointwise(&chain->expand, chain->lead.height, chain->lead.width);
    return is_pointwise(&chain->expand, chain->height, chain->width) || is_stem(&chain->expand);
}

static const tfuse_stage *first_product(const tfuse_chain *chain) {
    return chain->widen.outputs ? &chain->widen : &chain->project;
}

static const tfuse_stage *last_stage(const tfuse_chain *chain) {
    return chain->project.outputs ? &chain->project : &chain->depthwise;
}

// Without a window, the shape of the map does not matter.
static bool is_flat(const tfuse_chain *chain) {
    return !chain->depthwise.outputs && is_pointwise(first_product(chain), chain->height, chain->width);
}

void tfuse_chain_extent(const tfuse_chain *chain, int extent[3]) {
    extent[0] = chain->batch, extent[1] = last_stage(chain)->height, extent[2] = last_stage(chain)->width;
    if (!is_flat(chain)) return;
    const int pixels = chain->height * chain->width;
    extent[0] *= chain->excite.outputs ? 1 : pixels;
    extent[1] = 1;
    extent[2] = chain->excite.outputs ? pixels : 1;
}

static tfuse_divisor divisor(int value) {
    return (tfuse_divisor){value, ((1U << 31) - 1) / (unsigned)value + 1};
}

static int groups_of(int channels) {
    return tfuse_ceil_div(channels, TFUSE_GROUP);
}

static int odd_pitch(int units) {
    return 16 * (units | 1);
}

// The exponent of the most lanes, a power of two up to a warp, that each of `items` can have.
static int lanes_log2(int threads, int items) {
    int exponent = 0;
    while (exponent < 5 && items * (2 << exponent) <= threads) exponent++;
    return exponent;
}

// The layout so far.
typedef struct {
    const tfuse_chain *chain;
    const tfuse_schedule *schedule;
    tfuse_program *program;
    int pixels;
    int64_t shared_bytes;
} builder;

static int reserve(builder *b, int64_t bytes) {
    const int64_t offset = b->shared_bytes;
    b->shared_bytes += (bytes + 127) / 128 * 128;
    return (int)(offset % INT_MAX);
}

static tfuse_region reserve_pixels(builder *b, int pixels, int channels) {
    const int pitch = odd_pitch(2 * groups_of(channels));
    return (tfuse_region){reserve(b, (int64_t)pixels * pitch), pitch};
}

// Pads `bytes` until `times` of it move an address to the same bank as `wanted` does.
static int64_t pad_to_bank(int64_t bytes, int times, int64_t wanted) {
    for (int pad = 0; pad < 128; pad += 16)
        if (((bytes + pad) * times - wanted) % 128 == 0) return bytes + pad;
    return bytes;
}

// `row_pixels` and `image_pixels` are how far a matrix of eight pixels has come when it turns to the next row
// or image. They keep it free of bank conflicts.
static void reserve_patch(builder *b, int rows, int columns, int units, int phases, int row_pixels,
                          int image_pixels) {
    tfuse_patch *patch = &b->program->patch;
    const int pitch = odd_pitch(units);
    patch->units = divisor(units), patch->rows = divisor(rows), patch->columns = divisor(columns),
    patch->phases = divisor(phases);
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
    patch->units = divisor(1), patch->rows = divisor(rows), patch->columns = divisor(columns),
    patch->phases = divisor(2);
    patch->phase_bytes = 16, patch->row_bytes = 32, patch->image_bytes = tfuse_ceil_div(columns, 2) * pitch;
    patch->region = (tfuse_region){reserve(b, (int64_t)b->schedule->images * patch->image_bytes), pitch};
}

// `columns` are those of its output in one tile.
static void lay_out_sweep(const builder *b, const tfuse_stage *stage, int height, int width, int columns,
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
                           .slices = divisor(tfuse_ceil_div(total_slices, splits)),
                           .total_slices = total_slices,
                           .strip_slots = 9 - (size + 1) / 2,
                           .halo_slots = own};

    // A strip that holds a whole row needs no slots for the padding.
    const bool whole =
        columns == stage->width && b->program->across.value == 1 && pad >= (size == 3 ? 1 : 2 * own);
    const int reach = size == 3 ? (columns - 1) * stride + 2 : 2 * slots, held = width + pad - 2 * own;
    const int needed = reach > held ? reach : held;
    sweep->paired = whole && needed <= 8 && b->schedule->images > 1;
    if (whole && needed <= 16) sweep->strip_slots = sweep->paired ? 4 : 8, sweep->halo_slots = 0;
    sweep->strips = divisor(tfuse_ceil_div(slots, sweep->strip_slots));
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
    const int least_build = size == 5 || lead_size == 5 ? 2 : size == 7 || lead_size ? 1 : 0;
    if (b->schedule->build < least_build) return false;

    lay_out_sweep(b, &chain->depthwise, expand->outputs ? expand->height : chain->height,
                  expand->outputs ? expand->width : chain->width, b->schedule->columns,
                  kept ? 1 : b->schedule->splits, &p->depthwise);
    if (expand->outputs) lay_out_expand(b);
    if (kept) p->hidden = reserve_pixels(b, b->pixels, chain->depthwise.outputs);
    if (chain->norm.present) {
        const int units = chain->depthwise.outputs / TFUSE_UNIT,
                  lanes = lanes_log2(32 * b->schedule->warps, b->pixels);
        p->norm =
            (tfuse_norm){chain->norm.weights, divisor(units), lanes > 2 ? lanes : 2, chain->norm.epsilon};
    }
    return true;
}

// The patch of a chain that starts with a product.
static void lay_out_window(builder *b) {
    const tfuse_stage *stage = first_product(b->chain);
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
    p->taps = (tfuse_taps){divisor(units),
                           divisor(window->size[1]),
                           window->size[0],
                           single ? 1 : window->stride[0],
                           {window->dilation[0], window->dilation[1]},
                           divisor(1),
                           0};
    int loaded = single ? units + units % 2 : units;
    if (stage->groups > 1) {
        const int outputs = stage->outputs / stage->groups,
                  groups = tfuse_ceil_div(groups_of(stage->outputs), s->splits);
        p->taps.group_outputs = divisor(outputs), p->taps.group_inputs = stage->inputs / stage->groups;
        loaded =
            units + tfuse_ceil_div(tfuse_ceil_div(TFUSE_GROUP * (groups - 1), outputs) * p->taps.group_inputs,
                                   TFUSE_UNIT);
    }
    reserve_patch(b, extent[0], extent[1], loaded, single ? 1 : window->stride[1], s->columns,
                  s->rows * s->columns);
    tfuse_product *product = &p->products[stage == &b->chain->project];
    product->windowed = !single || stage->groups > 1;
}

static bool lay_out_product(builder *b, int index, const tfuse_stage *stage, tfuse_region source) {
    const tfuse_schedule *s = b->schedule;
    tfuse_product *product = &b->program->products[index];
    product->weights = stage->weights;
    product->steps = tfuse_stage_steps(stage);
    product->total_groups = groups_of(stage->outputs);
    product->groups = tfuse_ceil_div(product->total_groups, index ? s->splits : 1);
    product->activation = stage->activation;
    product->warp_pixels = warp_tiles[s->warp_tiles[index]].pixels;
    product->warp_groups = warp_tiles[s->warp_tiles[index]].groups;
    product->parts = index ? s->parts : 1;
    product->source = source;
    product->tap_table = reserve(b, (int64_t)8 * product->steps);
    const int64_t bytes = (int64_t)product->groups * (product->steps + 1) * TFUSE_FRAGMENT_BYTES;
    if (s->staged >> index & 1) product->staged = reserve(b, bytes);
    if (product->parts > 1) {
        const int area = product->warp_pixels * product->warp_groups;
        const int tiles = tfuse_ceil_div(b->pixels, 16 * product->warp_pixels) *
                          tfuse_ceil_div(product->groups, product->warp_groups);
        if (area > 4 || tiles * product->parts > s->warps || product->parts > product->steps) return false;
        b->program->part_sums = reserve(b, (int64_t)s->warps * area * 2 * TFUSE_FRAGMENT_BYTES);
    }
    return bytes < INT_MAX && build_threads[s->build] <= warp_tiles[s->warp_tiles[index]].most_threads &&
           (stage->groups == 1 || product->warp_groups == 1);
}

static void lay_out_gate(builder *b) {
    const tfuse_chain *chain = b->chain;
    tfuse_program *p = b->program;
    const int quads = 4 * groups_of(chain->squeeze.outputs), threads = 32 * b->schedule->warps;
    p->gate = (tfuse_gate){.weights = chain->squeeze.weights,
                           .quads = divisor(quads),
                           .steps = tfuse_stage_steps(&chain->squeeze),
                           .shares = chain->shares,
                           .squeeze = chain->squeeze.activation,
                           .excite = chain->excite.activation};
    if (chain->depthwise.outputs) {
        p->gate.shares =
            p->down.value * p->across.value * p->depthwise.strips.value * p->depthwise.total_slices;
        p->gate.scale = 1 / ((float)chain->depthwise.height * (float)chain->depthwise.width);
    } else {
        const int bands = threads / (p->images * p->patch.units.value);
        p->gate.lanes_log2 = lanes_log2(threads, p->images * quads);
        p->gate.bands = divisor(bands ? bands : 1);
    }
}

static bool lay_out_products(builder *b) {
    const tfuse_chain *chain = b->chain;
    tfuse_product *first = &b->program->products[0];
    tfuse_region source = chain->depthwise.outputs ? b->program->hidden : b->program->patch.region;
    if (chain->excite.outputs) {
        if (!lay_out_product(b, 0, &chain->excite,
                             reserve_pixels(b, b->schedule->images, chain->excite.inputs)))
            return false;
        first->sink = reserve_pixels(b, b->schedule->images, chain->excite.outputs);
        first->activation = (tfuse_activation){TFUSE_IDENTITY}; // apply_gate activates
    } else if (chain->widen.outputs) {
        if (!lay_out_product(b, 0, &chain->widen, source)) return false;
        source = first->sink = reserve_pixels(b, b->pixels, chain->widen.outputs);
    }
    return lay_out_product(b, 1, &chain->project, source);
}

static tfuse_map map_of(int height, int width, int channels) {
    return (tfuse_map){NULL, height, width, 16 * tfuse_ceil_div(channels, TFUSE_UNIT)};
}

// Fields that the chain has no use for must be at rest, so that no two schedules mean the same.
static bool is_canonical(const tfuse_chain *chain, const tfuse_schedule *s, const tfuse_program *p) {
    const tfuse_product *project = &p->products[1];
    const int total = project->steps ? project->total_groups : p->depthwise.total_slices;
    const int each = project->steps ? project->groups : p->depthwise.slices.value;
    if (tfuse_ceil_div(total, each) != s->splits) return false;
    if (!p->products[0].steps && (s->warp_tiles[0] || s->staged & 1)) return false;
    return chain->project.outputs || (!s->warp_tiles[1] && !s->staged && s->parts == 1);
}

bool tfuse_lay_out(const tfuse_chain *chain, const tfuse_schedule *s, const tfuse_cuda_device *device,
                   tfuse_layout *layout) {
    int extent[3];
    tfuse_chain_extent(chain, extent);
    const int64_t pixels = (int64_t)s->images * s->rows * s->columns;
    if (32 * s->warps > build_threads[s->build] || pixels > 1 << 13) return false;

    const tfuse_stage *first = chain->lead.outputs        ? &chain->lead
                               : chain->expand.outputs    ? &chain->expand
                               : chain->depthwise.outputs ? &chain->depthwise
                                                          : first_product(chain);
    const bool flat = is_flat(chain);
    tfuse_program *p = &layout->program;
    *p = (tfuse_program){.input =
                             map_of(flat ? 1 : chain->height, flat ? extent[2] : chain->width, first->inputs),
                         .output = map_of(extent[1], extent[2], last_stage(chain)->outputs),
                         .batch = extent[0],
                         .splits = divisor(s->splits),
                         .across = divisor(tfuse_ceil_div(extent[2], s->columns)),
                         .down = divisor(tfuse_ceil_div(extent[1], s->rows)),
                         .columns = divisor(s->columns),
                         .rows = divisor(s->rows),
                         .images = s->images,
                         .patch.step = {1, 1},
                         .taps.row_stride = 1,
                         .products = {{.staged = -1}, {.staged = -1}},
                         .pixel_table = -1};
    builder b = {chain, s, p, (int)pixels, 0};
    if (!chain->depthwise.outputs)
        lay_out_window(&b);
    else if (!lay_out_depthwise(&b))
        return false;
    if (b.shared_bytes > device->shared_per_block) return false;
    if (chain->squeeze.outputs) lay_out_gate(&b);
    if (chain->project.outputs && !lay_out_products(&b)) return false;
    if (chain->project.outputs || chain->norm.present) p->pixel_table = reserve(&b, 8 * pixels);
    if (b.shared_bytes > device->shared_per_block || !is_canonical(chain, s, p)) return false;

    // The kernel's divisions, and its offsets within a tile's images, are 32 bits wide.
    const int64_t input_bytes = (int64_t)p->input.height * p->input.width * p->input.pitch;
    const int64_t output_bytes = (int64_t)p->output.height * p->output.width * p->output.pitch;
    const int64_t tiles = (int64_t)p->across.value * p->down.value * s->splits,
                  blocks = tiles * tfuse_ceil_div(extent[0], s->images);
    const int widest = s->splits > p->across.value ? s->splits : p->across.value;
    if ((input_bytes + output_bytes) * (s->images + 1) > INT_MAX ||
        blocks * (widest + p->down.value) > INT_MAX)
        return false;
    if ((int64_t)last_stage(chain)->outputs * p->taps.group_outputs.value > INT_MAX / 2) return false;

    p->prefetch = input_bytes * extent[0] > 8 << 20;
    layout->build = s->build, layout->threads = 32 * s->warps, layout->shared_bytes = (int)b.shared_bytes;
    layout->fold = extent[0] / chain->batch, layout->blocks = (int)blocks;
    return true;
}

size_t tfuse_gate_bytes(const tfuse_layout *layout) {
    const tfuse_gate *gate = &layout->program.gate;
    return (size_t)layout->program.batch * (size_t)gate->quads.value * (size_t)gate->shares * 4 *
           sizeof(float);
}
