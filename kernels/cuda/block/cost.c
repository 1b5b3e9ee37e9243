// A thread block is a series of phases. Each takes the longer of its slowest warp's latency and its work on
// the multiprocessor. Blocks that share a multiprocessor overlap until work or memory traffic binds them.
#include "kernels/cuda/block/cost.h"

#include <math.h>

#define TFUSE_COST_VALUE(name, value) .name = (value),
const tfuse_costs tfuse_fitted_costs = {TFUSE_COSTS(TFUSE_COST_VALUE)};

// One thread block, summed over its phases.
typedef struct {
    const tfuse_program *p;
    const tfuse_costs *k;
    int warps, most_threads;
    double l1_bytes;
    double alone; // its time with the multiprocessor to itself
    double work;
    double l2_bytes; // that it reads and writes
} tally;

// The longer of two times, and somewhat more when they are close.
static double longer(double a, double b) {
    return sqrt(a * a + b * b);
}

// `items` are dealt to the warps, and warps to the four schedulers.
static void add_phase(tally *t, int items, double work, double wait) {
    const int rounds = tfuse_ceil_div(items, t->warps), last = items - (rounds - 1) * t->warps;
    const int busiest = (rounds - 1) * tfuse_ceil_div(t->warps, 4) + tfuse_ceil_div(last, 4);
    t->alone += longer(rounds * wait, 4 * busiest * work);
    t->work += items * work;
}

static double activation_work(const tally *t, tfuse_activation activation, int values) {
    const bool smooth =
        activation.kind == TFUSE_SILU || activation.kind == TFUSE_GELU || activation.kind == TFUSE_GELU_TANH;
    return smooth ? values * t->k->tanh_work : 0;
}

static void add_patch(tally *t) {
    const tfuse_patch *patch = &t->p->patch;
    const int units = t->p->images * patch->rows.value * patch->columns.value * patch->units.value;
    add_phase(t, tfuse_ceil_div(units, 32), t->k->copy_work, t->k->copy_wait);
    t->alone += t->k->patch_wait;
    t->l2_bytes += 16.0 * units;
}

static void add_sweep(tally *t, const tfuse_sweep *sweep, int rows, bool main) {
    const tfuse_program *p = t->p;
    const tfuse_costs *k = t->k;
    const int size = sweep->size, stride = sweep->stride, channels = TFUSE_LANE_CHANNELS(size);
    const int items =
        sweep->slices.value * sweep->strips.value * tfuse_ceil_div(p->images, 1 + sweep->paired);
    const int needed = (rows - 1) * stride + size,
              row_pairs = tfuse_ceil_div(needed < sweep->height + 2 ? needed : sweep->height + 1, 2);
    const int output_pairs = tfuse_ceil_div(rows, 2),
              steps = output_pairs + (size - 1 + stride) / (2 * stride);
    const double filter = steps * channels * size * (size + 1) / 4.0;
    double work = k->strip_work + filter * k->filter_work, wait = k->strip_wait + filter * k->filter_wait;
    double bytes = 16.0 * channels * size * (size + 1);
    if (main && p->expand.steps) {
        const int streamed = p->expand.steps - TFUSE_RESIDENT_STEPS(size, t->most_threads);
        work += row_pairs * (k->expand_row_work + p->expand.steps * k->expand_work +
                             activation_work(t, p->expand.activation, 16));
        wait += row_pairs * (k->expand_row_wait + p->expand.steps * k->expand_wait +
                             (streamed > 0 ? streamed * k->streamed_wait : 0));
        bytes += (p->expand.steps + 1) * TFUSE_FRAGMENT_BYTES;
    } else {
        work += row_pairs * k->load_row_work;
        wait += steps * k->load_row_wait;
        t->l2_bytes += 256.0 * channels * row_pairs * items;
    }
    const int stores = main && !p->hidden.pitch ? 4 / stride : 0;
    work += output_pairs * (k->output_row_work + stores * k->store_work +
                            activation_work(t, sweep->activation, 4 * channels / stride));
    wait += output_pairs * k->output_row_wait;
    if (main && p->gate.quads.value) {
        const int groups = p->gate.quads.value / 4;
        work += (groups + 4) * k->share_work, wait += (groups + 4) * k->share_wait;
        bytes += groups * TFUSE_FRAGMENT_BYTES;
    }
    t->l2_bytes += bytes * sweep->slices.value;
    add_phase(t, items, work, wait);
}

static void add_product(tally *t, const tfuse_product *product, int pixels) {
    const tfuse_costs *k = t->k;
    const int m = product->warp_pixels, n = product->warp_groups,
              steps = tfuse_ceil_div(product->steps, product->parts);
    const int down = tfuse_ceil_div(pixels, 16 * m),
              items = down * tfuse_ceil_div(product->groups, n) * product->parts;
    const int depth = m * n <= 4 || n == 1 || (t->most_threads == TFUSE_WIDE_THREADS && n == 2) ? 4 : 2;
    const double bytes = (double)product->groups * (product->steps + 1) * TFUSE_FRAGMENT_BYTES;
    const bool staged = product->staged >= 0;

    const double step_work = longer(2 * m * n * k->mma_work, m * k->matrix_work + n * k->fragment_work);
    const double step_wait =
        longer(k->step_wait + 2 * m * n * k->mma_wait, staged ? 0 : k->fetch_wait / depth);
    const double result_work =
        m * n * (k->result_work + activation_work(t, product->activation, 8)) / product->parts;
    const double part_wait = product->parts > 1 ? (product->parts * m * n + 4) * k->part_wait : 0;
    add_phase(t, items, k->tile_work + steps * step_work + result_work,
              k->tile_wait + (staged ? 0 : k->weights_wait) + steps * step_wait + m * n * k->result_wait +
                  part_wait);
    t->alone += k->product_wait;
    if (staged) t->work += bytes / TFUSE_FRAGMENT_BYTES * k->staged_work;
    t->l2_bytes += bytes * (staged ? 1 : 1 + (down - 1) * k->reread_share * bytes / (bytes + t->l1_bytes));
}

static void add_gate(tally *t, int pixels) {
    const tfuse_program *p = t->p;
    const int shares = p->images * p->gate.quads.value * p->gate.shares;
    add_phase(t, tfuse_ceil_div(shares, 32), t->k->share_work, t->k->share_wait);
    add_phase(t, tfuse_ceil_div(pixels * p->patch.units.value, 32), t->k->gate_work, t->k->gate_wait);
    t->l2_bytes += 16.0 * shares;
}

static void add_block(tally *t) {
    const tfuse_program *p = t->p;
    const int pixels = p->images * p->rows.value * p->columns.value;
    const bool gated = p->gate.quads.value && !p->depthwise.size;
    t->alone = t->k->block_wait;
    t->work = t->k->block_work + t->warps * t->k->warp_work;
    t->l2_bytes = (double)pixels * p->output.pitch / p->splits.value;
    if (p->lead.size)
        add_sweep(t, &p->lead,
                  p->patch.rows.value < p->depthwise.height ? p->patch.rows.value : p->depthwise.height,
                  false);
    else if (p->patch.units.value)
        add_patch(t);
    if (p->depthwise.size) add_sweep(t, &p->depthwise, p->rows.value, true);
    if (p->norm.units.value)
        add_phase(t, tfuse_ceil_div(pixels * p->norm.units.value, 32), t->k->norm_work, t->k->norm_wait);
    if (gated) add_gate(t, pixels);
    if (p->products[0].steps) add_product(t, &p->products[0], gated ? p->images : pixels);
    if (p->products[1].steps) add_product(t, &p->products[1], pixels);
}

double tfuse_predict_microseconds(const tfuse_layout *layout, const tfuse_cuda_device *device,
                                  const tfuse_costs *k) {
    static const int most_threads[] = {TFUSE_LEAN_THREADS, TFUSE_MEDIUM_THREADS, TFUSE_WIDE_THREADS};
    const tfuse_program *p = &layout->program;
    const int footprint = layout->shared_bytes + 1024,
              by_memory = device->shared_per_multiprocessor / footprint;
    const int by_registers = most_threads[layout->build] / layout->threads;
    const int resident = by_memory < 1 ? 1 : by_memory < by_registers ? by_memory : by_registers;
    tally t = {p, k, layout->threads / 32, most_threads[layout->build],
               fmax(8192, 262144.0 - resident * footprint)};
    add_block(&t);

    // Tiles at the edges are cut, and take less.
    const double pixels = (double)p->batch * p->output.height * p->output.width;
    const double filled =
        pixels * p->splits.value / ((double)layout->blocks * p->images * p->rows.value * p->columns.value);
    const int turns = tfuse_ceil_div(layout->blocks, device->multiprocessors);
    const double load = turns * (turns > 1 ? sqrt(filled) : 1);
    const double whole = k->whole_waves / (1 + k->whole_waves);
    const double waves = fmax(1, whole * tfuse_ceil_div(turns, resident) + (1 - whole) * load / resident);

    const double bytes =
        (double)p->batch * p->input.height * p->input.width * p->input.pitch + pixels * p->output.pitch;
    const double traffic =
        longer(bytes * (bytes > 30e6 ? k->memory_byte : k->cached_byte), load * t.l2_bytes * k->l2_byte);
    const double build = layout->build == 0   ? 1 + k->lean_spill
                         : layout->build == 2 ? 1 / (1 + k->wide_gain)
                                              : 1;
    const double shared = (load - waves * (1 - k->alone_share)) * t.work; // what the neighbours add
    const double busy = build * longer(waves * t.alone, fmax(0, shared) + 0.5 * t.work * waves);
    // While there is room, the next launch's blocks start early.
    const double hidden =
        turns < resident || 2 * layout->blocks <= device->multiprocessors ? k->first_block_hidden : 0;
    return (k->launch - hidden + longer(busy, traffic)) / 1000;
}

double tfuse_predict_blas(const tfuse_chain *chain) {
    const double rows = (double)chain->batch * chain->height * chain->width;
    const double inputs = chain->project.inputs, outputs = chain->project.outputs;
    const double bytes = 2 * (rows * (inputs + outputs * (1 + chain->residual)) + inputs * outputs);
    return 3.5 + longer(rows * inputs * outputs / 380e6, bytes / 3e6);
}
