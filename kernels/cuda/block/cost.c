// A thread block is a series of phases. Each takes the longer of its slowest warp's latency and its work on
// the multiprocessor. Blocks that share a multiprocessor overlap until work or memory traffic binds them.
#include "kernels/cuda/block/cost.h"

#include <math.h>

const tfuse_costs tfuse_fitted_costs = {TFUSE_COSTS(TFUSE_COST_VALUE) TFUSE_HOPPER_COSTS(TFUSE_COST_VALUE)
                                            TFUSE_BAND_COSTS(TFUSE_COST_VALUE)};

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

// The slowest warp has `rounds` of the items. Warps are dealt to four schedulers, which need not come out
// even.
static void add_rounds(tally *t, int items, int rounds, double work, double wait) {
    const int busiest = rounds * tfuse_ceil_div(tfuse_ceil_div(items, rounds), 4);
    t->alone += tfuse_longer(rounds * wait, (items + (4 * busiest - items) * t->k->idle_share) * work);
    t->work += items * work;
}

static void add_phase(tally *t, int items, double work, double wait) {
    add_rounds(t, items, tfuse_ceil_div(items, t->warps), work, wait);
}

static double activation_work(const tally *t, tfuse_activation activation, int values) {
    const bool smooth =
        activation.kind == TFUSE_SILU || activation.kind == TFUSE_GELU || activation.kind == TFUSE_GELU_TANH;
    return smooth ? values * t->k->tanh_work : 0;
}

static void add_patch(tally *t) {
    const tfuse_patch *patch = &t->p->patch;
    const int units = t->p->images * patch->rows * patch->columns * patch->units.value;
    const int lines = patch->flat ? t->p->images : patch->rows, passes = patch->flat ? 1 : t->p->images;
    const int starts = passes * tfuse_ceil_div(patch->columns * patch->units.value, patch->row_threads.value);
    t->alone += starts * (t->k->copy_start_wait + tfuse_ceil_div(lines, patch->bands) * t->k->copy_wait);
    t->work += units * t->k->copy_work / 32 + starts * t->warps * t->k->copy_start_work;
    t->alone += t->k->patch_wait;
    t->l2_bytes += 16.0 * units;
}

static void add_sweep(tally *t, const tfuse_sweep *sweep, int rows, bool main) {
    const tfuse_program *p = t->p;
    const tfuse_costs *k = t->k;
    const int size = sweep->size, stride = sweep->stride, channels = TFUSE_LANE_CHANNELS(size);
    const int places = sweep->strips.value * tfuse_ceil_div(p->images, 1 + sweep->paired),
              items = sweep->slices * places;
    const int turns = tfuse_ceil_div(places, sweep->strip_warps);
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
        t->l2_bytes +=
            256.0 * channels * row_pairs * items * (1 + k->scattered_share / sweep->slice_warps.value);
    }
    const int stores = main && !p->hidden.pitch ? 4 / stride : 0;
    work += output_pairs * (k->output_row_work + stores * k->store_work +
                            activation_work(t, sweep->activation, 4 * channels / stride));
    wait += output_pairs * k->output_row_wait;
    if (main && p->gate.quads) {
        const int groups = p->gate.quads / 4;
        work += (groups + 4) * k->share_work, wait += (groups + 4) * k->share_wait;
        bytes += groups * TFUSE_FRAGMENT_BYTES;
        t->alone += p->gate.shares * groups * k->later_share_wait; // the next launch adds them up
    }
    if (t->most_threads != TFUSE_WIDE_THREADS && size > 3) work *= 1 + k->filter_spill;
    t->l2_bytes += bytes * sweep->slices;
    add_rounds(t, items, turns * tfuse_ceil_div(sweep->slices, sweep->slice_warps.value), work, wait);
    t->work += places * sweep->slice_warps.value * k->enter_work;
    t->alone += turns * k->enter_wait;
}

static int product_rounds(const tfuse_product *product, int pixels) {
    return tfuse_ceil_div(product->groups, product->warp_groups * product->warps_across.value) *
           tfuse_ceil_div(pixels, 16 * product->warp_pixels * product->warps_down);
}

static void add_product(tally *t, const tfuse_product *product, int pixels) {
    const tfuse_costs *k = t->k;
    const int m = product->warp_pixels, n = product->warp_groups,
              steps = tfuse_ceil_div(product->steps, product->parts.value);
    const int down = tfuse_ceil_div(pixels, 16 * m),
              items = down * tfuse_ceil_div(product->groups, n) * product->parts.value;
    const int depth = TFUSE_WEIGHTS_AHEAD(m, n, t->most_threads);
    const double bytes = (double)product->groups * (product->steps + 1) * TFUSE_FRAGMENT_BYTES;
    const bool staged = product->staged >= 0;

    const double step_work = tfuse_longer(2 * m * n * k->mma_work, m * k->matrix_work + n * k->fragment_work);
    const double spill =
        m * n * t->most_threads >= 4096 ? k->tile_spill_work : 0; // its sums crowd the registers
    const double step_wait =
        tfuse_longer(k->step_wait + 2 * m * n * k->mma_wait, staged ? 0 : k->fetch_wait / depth);
    const double result_work =
        m * n * (k->result_work + activation_work(t, product->activation, 8)) / product->parts.value;
    const double part_wait = product->parts.value > 1 ? (product->parts.value * m * n + 4) * k->part_wait : 0;
    add_rounds(t, items, product_rounds(product, pixels),
               k->tile_work + spill + steps * step_work + result_work,
               k->tile_wait + (staged ? 0 : k->weights_wait) + steps * step_wait + m * n * k->result_wait +
                   part_wait);
    t->alone += k->product_wait;
    if (staged) t->work += bytes / TFUSE_FRAGMENT_BYTES * k->staged_work;
    t->l2_bytes += bytes * (staged ? 1 : 1 + (down - 1) * k->reread_share * bytes / (bytes + t->l1_bytes));
}

static void add_gate(tally *t) {
    const tfuse_program *p = t->p;
    const tfuse_costs *k = t->k;
    const tfuse_product *excite = &p->products[0];
    const int shares = p->gate.own_quads * p->gate.shares;
    const double fetches =
        (1 - (double)excite->staged_groups / excite->groups) * tfuse_ceil_div(excite->steps, 3);
    t->alone += k->gate_wait + (p->cluster > 1 ? k->cluster_wait : 0);
    add_phase(t, tfuse_ceil_div(shares, 32), k->gather_work, k->gather_wait);
    add_phase(t, tfuse_ceil_div(excite->groups, 2), (2 + excite->steps) * k->excite_work,
              (2 + excite->steps) * k->excite_wait + fetches * k->excite_fetch_wait);
    t->l2_bytes += 16.0 * shares + (double)excite->groups * excite->steps * TFUSE_FRAGMENT_BYTES;
}

static void add_pointwise(tally *t, int warp_tile) {
#define STRIDES_AHEAD(pixels, groups, ahead, threads) ahead,
    static const int depths[] = {TFUSE_POINTWISE_TILES(STRIDES_AHEAD)};
    const tfuse_program *p = t->p;
    const tfuse_costs *k = t->k;
    const tfuse_product *product = &p->products[1];
    const int pixels = p->images * p->columns.value, m = product->warp_pixels, n = product->warp_groups,
              parts = product->parts.value;
    const int down = tfuse_ceil_div(pixels, 16 * m), across = product->warps_across.value,
              strides = tfuse_ceil_div(product->steps / 2, parts);
    const double weights = (double)product->groups * product->steps * TFUSE_FRAGMENT_BYTES,
                 input = (double)pixels * p->input.pitch;
    t->alone = k->direct_block_wait;
    t->work = k->direct_block_work + t->warps * k->direct_warp_work;
    t->l2_bytes = (double)pixels * p->output_bytes / p->splits.value +
                  input * (1 + (across - 1) * k->direct_reread_share) +
                  weights * (k->direct_weights_share +
                             (down - 1) * k->reread_share * weights / (weights + t->l1_bytes));
    if (p->gate.quads) add_gate(t);
    const double stride_work =
        tfuse_longer(4 * m * n * k->direct_mma_work, m * k->direct_pixels_work + n * k->direct_weights_work);
    const double result_work = m * n * (k->result_work + activation_work(t, product->activation, 8)) / parts;
    const double part_wait = parts > 1 ? (parts * m * n + 4) * k->part_wait : 0;
    add_rounds(t, down * across * parts, product_rounds(product, pixels),
               k->direct_tile_work + strides * stride_work + result_work,
               tfuse_ceil_div(strides, depths[warp_tile]) * k->direct_fetch_wait +
                   strides * m * n * k->direct_mma_wait + m * n * k->result_wait + part_wait +
                   k->direct_tile_wait);
}

static void add_block(tally *t) {
    const tfuse_program *p = t->p;
    const int pixels = p->images * p->rows.value * p->columns.value;
    t->alone = t->k->block_wait;
    t->work = (p->expand.steps     ? t->k->expanding_block_work
               : p->depthwise.size ? t->k->sweeping_block_work
                                   : t->k->block_work) +
              t->warps * t->k->warp_work;
    t->l2_bytes = (double)pixels * p->output_bytes / p->splits.value;
    if (p->lead.size)
        add_sweep(t, &p->lead, p->patch.rows < p->depthwise.height ? p->patch.rows : p->depthwise.height,
                  false);
    else if (p->patch.units.value)
        add_patch(t);
    if (p->depthwise.size) add_sweep(t, &p->depthwise, p->rows.value, true);
    if (p->norm.units.value)
        add_phase(t, tfuse_ceil_div(pixels * p->norm.units.value, 32), t->k->norm_work, t->k->norm_wait);
    if (p->products[0].steps) add_product(t, &p->products[0], pixels);
    if (p->products[1].steps) add_product(t, &p->products[1], pixels);
}

// A sweep reads its input a slice at a time, and so again from device memory if the running tiles outgrow L2.
static double memory_time(const tfuse_layout *layout, int running, const tfuse_costs *k) {
    const tfuse_program *p = &layout->program;
    const double input = (double)p->batch * p->input.height * p->input.width * p->input.pitch;
    double bytes = input + (double)p->batch * p->output.height * p->output.width * p->output_bytes;
    if (p->depthwise.size && !p->expand.steps) {
        const double held = input * fmin(1, (double)running / layout->blocks), full = held / k->l2_capacity;
        const int passes = tfuse_ceil_div(p->depthwise.slices, p->depthwise.slice_warps.value);
        bytes += input * k->evicted_share * passes * full * full / (1 + full * full);
    }
    return bytes * (bytes > TFUSE_CACHED_BYTES ? k->memory_byte : k->cached_byte);
}

double tfuse_predict_microseconds(const tfuse_layout *layout, const tfuse_cuda_device *device,
                                  const tfuse_costs *k) {
    const tfuse_program *p = &layout->program;
    const int footprint = layout->shared_bytes + 1024, resident = tfuse_resident_blocks(layout, device);
    if (layout->build == TFUSE_BAND) return tfuse_band_predict(layout, device->multiprocessors, resident, k);
    if (tfuse_needs_hopper(layout->build))
        return tfuse_hopper_predict(layout, device->multiprocessors, resident, k);
    tally t = {p, k, layout->threads / 32, layout->most_threads, fmax(8192, 262144.0 - resident * footprint)};
    if (layout->build == TFUSE_POINTWISE)
        add_pointwise(&t, layout->warp_tile);
    else
        add_block(&t);

    // Tiles at the edges are cut, and take less.
    const double pixels = (double)p->batch * p->output.height * p->output.width;
    const double filled =
        pixels * p->splits.value / ((double)layout->blocks * p->images * p->rows.value * p->columns.value);
    // A cluster lies within one part of the chip, which has about 16 multiprocessors.
    const int all = device->multiprocessors,
              usable = p->cluster > 1 && all > 16 ? all / 16 * (16 - 16 % p->cluster) : all;
    const int turns = tfuse_ceil_div(layout->blocks, usable), together = turns < resident ? turns : resident;
    const double load = turns * (turns > 1 ? sqrt(filled) : 1), whole = k->whole_waves / (1 + k->whole_waves);
    const double waves = fmax(1, whole * tfuse_ceil_div(turns, resident) + (1 - whole) * load / resident);

    // Four schedulers share the warps, and the one with the most sets the pace.
    const double uneven = 4.0 * tfuse_ceil_div(together * t.warps, 4) / (together * t.warps) - 1;
    const double spill = layout->build == TFUSE_LEAN ? k->lean_spill : 0;
    const double lockstep =
        together == 1 && turns > 1 ? p->depthwise.size ? k->sweep_lockstep : k->product_lockstep : 0;
    const double neighbours = fmax(0, load - waves) * t.work * k->neighbour_share;
    const double busy = (1 + spill + lockstep) * tfuse_longer(waves * t.alone + neighbours,
                                                              load * t.work * (1 + uneven * k->uneven_share));

    // A block's own traffic and arithmetic take turns, so they overlap only with a neighbour's.
    const double memory = memory_time(layout, together * device->multiprocessors, k);
    const double serial = layout->build == TFUSE_POINTWISE ? 0 : k->serial_share / together;
    const double overlapped = tfuse_longer(busy, tfuse_longer(memory, load * t.l2_bytes * k->l2_byte));
    double time = overlapped + serial * fmin(busy, memory) + k->ramp_share * (turns > resident ? t.alone : 0);

    if (p->cluster > 1) time *= 1 + k->cluster_crowd_share * fmin(2, (double)layout->blocks / usable);

    // While there is room, the next launch's blocks start early.
    const bool room = turns < resident || 2 * layout->blocks <= device->multiprocessors;
    return (k->launch - (room ? k->first_block_hidden : 0) + time) / 1000;
}

double tfuse_predict_blas(const tfuse_chain *chain) {
    const double rows = (double)chain->batch * chain->height * chain->width;
    const double inputs = chain->project.inputs, outputs = chain->project.outputs;
    const double bytes = 2 * (rows * (inputs + outputs * (1 + chain->residual)) + inputs * outputs);
    const double thin = inputs < 64 && outputs > 2 * inputs ? 1.6 : 1; // its tiles suit such products badly
    return 2.6 + inputs / 900 + thin * tfuse_longer(rows * inputs * outputs / 360e6, bytes / 2.8e6);
}

double tfuse_predict_norm(const tfuse_chain *chain) {
    const tfuse_stage *stage = &chain->depthwise;
    return 2.3 + 4.0 * chain->batch * stage->height * stage->width * stage->outputs / 3.1e6;
}
