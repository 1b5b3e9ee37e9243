// From a problem to a leg. Going backwards, each stage asks the one before it for a box and some channels;
// going forwards, each becomes a task, after gathers for what it reads from memory.
#include "kernels/cuda/relay/family.h"

#include <math.h>

enum { USUAL_WARPS = 12 }; // at most, so that the next task has some to get ready on

// ---- Weights

static size_t filter_bytes(const tfuse_stage *stage, int variant) {
    const size_t size = stage->window.size[0];
    return (void)variant, (1 + size * ((size + 1) / 2)) * TFUSE_TAP_BYTES * tfuse_groups(stage->output.c);
}

// Lane 4 g + t starts from the biases of channels 2 t and 2 t + 1 of both units. If g / 2 is t, it has
// channel g of both on the diagonals.
static void pack_filter(const tfuse_stage *stage, int variant, const float *weights, const float *bias,
                        void *packed) {
    const size_t size = stage->window.size[0],
                 record_bytes = filter_bytes(stage, variant) / tfuse_groups(stage->output.c);
    for (size_t channel = 0; channel < (size_t)stage->output.c; channel++) {
        char *record = (char *)packed + channel / TFUSE_GROUP * record_bytes;
        const size_t g = channel % TFUSE_UNIT, unit = channel / TFUSE_UNIT % 2;
        if (bias) ((float *)record)[g / 2 * 4 + 2 * unit + g % 2] = tfuse_scaled(stage, bias[channel]);
        for (size_t tap = 0; tap < size * size; tap++) {
            const size_t x = tap % size, pair = tap / size * ((size + 1) / 2) + x / 2;
            ((uint16_t *)(record + TFUSE_TAP_BYTES * (pair + 1)))[8 * g + 4 * unit + 2 * (x % 2) + g % 2] =
                tfuse_scaled_half(stage, *weights++);
        }
    }
}

static const tfuse_packer diagonals = {filter_bytes, pack_filter};

// ---- What a thread block holds of a value

typedef struct {
    tfuse_box box;
    int groups;
} part;

static tfuse_span cut_span(int extent, int size) {
    return (tfuse_span){(int16_t)size, 0, (int16_t)(extent - size), (int16_t)size};
}

static tfuse_span span_under(tfuse_span outputs, const tfuse_window *w, int axis, int extent) {
    const int stride = w->stride[axis], size = tfuse_min((outputs.size - 1) * stride + w->size[axis], extent),
              last = tfuse_min(outputs.last * stride - w->pad[axis], extent - size);
    return (tfuse_span){(int16_t)(outputs.step * stride), (int16_t)(outputs.pad * stride + w->pad[axis]),
                        (int16_t)last, (int16_t)size};
}

static tfuse_box whole_box(const tfuse_tensor *value) {
    return (tfuse_box){cut_span(value->h, value->h), cut_span(value->w, value->w)};
}

static part part_read(char letter, const tfuse_stage *stage, part result) {
    if (letter == 'p' || letter == 'c') result.groups = tfuse_groups(stage->input.c);
    if (letter == 'x') result.box = whole_box(&(tfuse_tensor){.h = 1, .w = 1});
    if (letter == 'd')
        result.box = (tfuse_box){span_under(result.box.rows, &stage->window, 0, stage->input.h),
                                 span_under(result.box.columns, &stage->window, 1, stage->input.w)};
    return result;
}

// ---- Tasks

typedef struct {
    tfuse_binding *b;
    tfuse_leg_arguments *p;
    bool fits;
} builder;

static int take(builder *s, int64_t bytes) {
    s->fits &= bytes <= s->p->all_bytes;
    return s->fits ? tfuse_reserve(s->b, bytes) : 0;
}

static tfuse_task *add_task(builder *s, int kind, part own, int channels) {
    const int pixels = own.box.rows.size * own.box.columns.size;
    s->fits &= s->p->leg.end < TFUSE_LEG_TASKS && pixels < 1 << 12;
    tfuse_task *task = &s->p->tasks[s->fits ? s->p->leg.end++ : 0];
    *task = (tfuse_task){kind,
                         .tiles = s->b->call.blocks,
                         .groups = own.groups,
                         tfuse_groups(channels),
                         pixels,
                         .box = own.box,
                         tfuse_divide_by(own.box.columns.size)};
    return task;
}

// An odd pitch spreads ldmatrix over the banks.
static tfuse_shelf keep(builder *s, tfuse_task *task, int units) {
    return task->sink = (tfuse_shelf){take(s, (int64_t)16 * (units + 1) * task->pixels) / 16, units + 1};
}

static void set_warps(builder *s, tfuse_task *task, int warps) {
    s->fits &= warps <= TFUSE_RELAY_WORKERS, task->warps = warps;
}

static void set_weights(builder *s, tfuse_task *task, const tfuse_stage *stage, const tfuse_packer *packer) {
    const size_t record_bytes = packer->bytes(stage, 0) / task->total_groups;
    task->weights = tfuse_weights(s->b, stage, packer, 0), task->record_bytes = (int)record_bytes;
    task->weights_first = take(s, (int64_t)record_bytes * task->groups) / 16;
    task->activation = stage->activation;
}

static void set_window(tfuse_task *task, const tfuse_window *w) {
    task->stride = w->stride[0], task->pad[0] = w->pad[0], task->pad[1] = w->pad[1];
}

// With a window, the part is of the convolution's pixels.
static tfuse_task *add_gather(builder *s, const tfuse_tensor *value, part own, const tfuse_window *w) {
    tfuse_task *task = add_task(s, TFUSE_GATHER, own, value->c);
    const int tap_units = tfuse_units(value->c),
              units = w ? tfuse_round_to(w->size[0] * w->size[1] * tap_units, 2) : 2 * own.groups;
    task->map = tfuse_map_of(value), task->gather.pixel_units = tfuse_divide_by(units);
    if (w) {
        set_window(task, w), task->gather.tap_units = tfuse_divide_by(tap_units);
        task->gather.width = tfuse_divide_by(w->size[1]), task->gather.height = w->size[0];
    }
    keep(s, task, units);
    const int loads = s->fits ? tfuse_ceil_div(task->pixels * units, 32) : 1,
              least = tfuse_ceil_div(loads, TFUSE_GATHERED_UNITS),
              usual = tfuse_even_size(loads, USUAL_WARPS * 3 / 4);
    set_warps(s, task, least > usual ? least : usual);
    return task;
}

// Clocks, roughly. Larger warp tiles read less, and parts shorten a warp's chain of steps.
static double product_clocks(int tiles, int groups, int parts, int items, int steps) {
    const int area = tiles * groups, rounds = tfuse_ceil_div(items, USUAL_WARPS);
    const double chain = rounds * (tfuse_ceil_div(steps, parts) * (30 + 12.0 * area) + 140 +
                                   70 * (parts > 1 ? 1 : area)),
                 reads = 4.0 * items / parts * steps * (tiles + groups);
    return hypot(chain, reads) + (parts > 1) * (150 + 8.0 * area * items + 16 * parts);
}

static void shape_product(builder *s, tfuse_task *task) {
    const int steps = task->product.steps = task->record_bytes / TFUSE_FRAGMENT_BYTES - 1,
              largest = tfuse_has_epilogue(task->activation) ? 2 : 1;
    double least = INFINITY;
    for (int tiles = 1; tiles <= largest; tiles++)
        for (int groups = 1; groups <= largest - task->groups % largest; groups++)
            for (int log2 = 0, items = tfuse_ceil_div(task->pixels, 16 * tiles) * (task->groups / groups);
                 !log2 || (items <= USUAL_WARPS && 1 << log2 <= steps); log2++, items *= 2) {
                const double clocks = product_clocks(tiles, groups, 1 << log2, items, steps);
                if (clocks >= least || (log2 && tiles * groups > 1 << log2)) continue;
                least = clocks, task->product.items = items, task->product.parts_log2 = log2;
                task->product.tiles = tiles, task->product.groups = groups;
            }
    task->product.across = tfuse_divide_by(task->groups / task->product.groups);
    set_warps(s, task, tfuse_even_size(task->product.items, USUAL_WARPS));
    if (task->product.parts_log2)
        task->product.part_sums = take(s, (int64_t)2 * TFUSE_FRAGMENT_BYTES * task->warps *
                                              task->product.tiles * task->product.groups);
}

// Each of so many sums has `count` terms.
static void share_sums(builder *s, tfuse_task *task, int sums, int count) {
    task->sum.count = count;
    task->sum.lanes_log2 = tfuse_lanes_log2(32 * USUAL_WARPS, sums);
    while (task->sum.lanes_log2 && 2 << task->sum.lanes_log2 >= count) task->sum.lanes_log2--;
    set_warps(s, task, tfuse_ceil_div(sums << task->sum.lanes_log2, 32));
}

// The tiles' means are the pixels of a map.
static tfuse_task *add_mean(builder *s, part source, int down, int across, int channels) {
    const int pixels = source.box.rows.size * source.box.columns.size;
    tfuse_task *task =
        add_task(s, TFUSE_MEAN, (part){{cut_span(down, 1), cut_span(across, 1)}, source.groups}, channels);
    share_sums(s, task, 4 * source.groups, pixels), task->sum.scale = 1 / (float)pixels;
    return task;
}

// The stage's first input, where the first stage reads it from memory.
static tfuse_shelf fetch(builder *s, char letter, const tfuse_stage *stage, part own) {
    const tfuse_tensor *value = letter == 'x' ? &stage->second : &stage->input;
    if (letter == 'v' || stage->output.h * stage->output.w > 1 || letter == 'c' || letter == 'd' ||
        value->w == 1)
        return add_gather(s, value, own, letter == 'c' ? &stage->window : NULL)->sink;
    own.box = whole_box(value); // the leg before has left the means of its tiles
    const tfuse_shelf means = add_gather(s, value, own, NULL)->sink;
    tfuse_task *task = add_mean(s, own, 1, 1, value->c);
    task->source = means;
    return keep(s, task, 2 * own.groups);
}

static tfuse_task *add_stage(builder *s, int index, part own, part read, tfuse_shelf source) {
    const tfuse_stage *stage = &s->b->problem->stages[index];
    const char letter = s->b->problem->form[index];
    tfuse_task *task;
    if (letter == 'x') {
        task = add_gather(s, index ? &stage->second : &stage->input, own, NULL);
        task->second = source;
        return task;
    }
    if (letter == 'v') {
        task = add_mean(s, read, s->p->leg.down.value, s->p->leg.across.value, stage->output.c);
    } else if (letter == 'n') {
        task = add_task(s, TFUSE_NORM, own, stage->output.c), set_weights(s, task, stage, &tfuse_scalings);
        share_sums(s, task, task->pixels, stage->output.c / 4);
        task->sum.scale = 1 / (float)stage->output.c, task->sum.epsilon = stage->epsilon;
        s->fits &= task->groups == task->total_groups;
    } else if (letter == 'd') {
        task = add_task(s, TFUSE_FILTER, own, stage->output.c), set_weights(s, task, stage, &diagonals);
        set_window(task, &stage->window);
        task->filter.across = tfuse_divide_by(own.groups), task->filter.box = read.box;
        task->filter.items = tfuse_ceil_div(task->pixels, 16) * own.groups,
        task->filter.size = stage->window.size[0];
        set_warps(s, task, tfuse_even_size(task->filter.items, USUAL_WARPS));
    } else {
        task = add_task(s, TFUSE_PRODUCT, own, stage->output.c);
        set_weights(s, task, stage, &tfuse_warp_fragments), shape_product(s, task);
    }
    task->source = source;
    if (index + 1 < s->b->problem->count) keep(s, task, 2 * own.groups);
    if (stage->output.pitch) task->map = tfuse_map_of(&stage->output);
    if (letter == 'v') task->map.height = s->p->leg.down.value, task->map.width = s->p->leg.across.value;
    return task;
}

bool tfuse_bind_leg(tfuse_binding *b, const void *chosen) {
    static const tfuse_kernel kernel = {32 * (TFUSE_RELAY_WORKERS + 1), tfuse_load_relay, tfuse_launch_legs};
    const configuration *c = chosen;
    const tfuse_problem *problem = b->problem;
    const tfuse_stage *stages = problem->stages, *tiled = tfuse_tiled_stage(problem),
                      *last = tfuse_last_stage(problem);
    const tfuse_tensor *map = problem->form[0] == 'v' ? &tiled->input : &tiled->output;
    const int down = tfuse_ceil_div(map->h, c->rows), across = tfuse_ceil_div(map->w, c->columns);
    b->kernel = &kernel, b->call.threads = kernel.most_threads;
    b->tile[0] = 1, b->tile[1] = c->rows, b->tile[2] = c->columns;
    b->splits = tfuse_ceil_div(tfuse_groups(map->c), c->groups);
    b->call.blocks = (int64_t)b->images * down * across * b->splits;
    if (problem->form[problem->count - 1] == 'v') {
        if (map->h % c->rows || map->w % c->columns || down * across > last->groups) return false;
        b->shares = down * across > 1 ? down * across : 0;
    }
    builder s = {b, b->call.arguments, true};
    s.p->leg = (tfuse_leg){tfuse_divide_by(b->splits), tfuse_divide_by(across), tfuse_divide_by(down),
                           .images = b->images};
    s.p->all_bytes = b->gpu->shared_per_block / 128 * 128;

    part parts[TFUSE_MOST_STAGES + 1]; // that each stage reads, and then the result
    parts[problem->count] = (part){{cut_span(map->h, c->rows), cut_span(map->w, c->columns)}, c->groups};
    for (int i = problem->count; i-- > 0;) parts[i] = part_read(problem->form[i], &stages[i], parts[i + 1]);

    // A residual has long been written, so it comes first.
    tfuse_shelf residuals[TFUSE_MOST_STAGES] = {0};
    for (int i = 0; i < problem->count; i++)
        if (stages[i].second.c && problem->form[i] != 'x')
            residuals[i] = add_gather(&s, &stages[i].second, parts[i + 1], NULL)->sink;
    tfuse_shelf source = fetch(&s, problem->form[0], stages, parts[0]);
    for (int i = 0; i < problem->count && s.fits; i++) {
        tfuse_task *task = add_stage(&s, i, parts[i + 1], parts[i], source);
        if (residuals[i].pitch) task->second = residuals[i];
        source = task->sink;
    }
    s.p->bytes = take(&s, TFUSE_LIST + sizeof(tfuse_relay)); // for the list
    return s.fits && b->call.blocks <= b->gpu->multiprocessors;
}
