// A thread block is a row of phases. Each keeps the multiprocessor busy for some time, and takes some time
// even with nothing else to do; neighbours fill each other's waits.
#include "kernels/cuda/block/cost.h"
#include "kernels/cuda/hopper/hopper.h"

typedef struct {
    const tfuse_program *p;
    const tfuse_costs *k;
    int warps, pixels;
    double work, alone; // of one thread block
    double input_bytes; // that it reads
} tally;

// A phase also waits for what it takes from L2.
static void add_phase(tally *t, double work, double wait, double l2_bytes) {
    work = tfuse_longer(work, l2_bytes * t->k->planar_l2_byte);
    t->work += work, t->alone += tfuse_longer(work, wait);
}

static void add_gather(tally *t, double copies, double copy_work) {
    add_phase(t, copies / 32 * copy_work, t->k->gather_round_wait * copies / (32 * t->warps), 16 * copies);
    t->alone += t->k->planes_wait;
}

static bool is_smooth(tfuse_activation activation) {
    return activation.kind != TFUSE_IDENTITY && activation.kind != TFUSE_CLAMP &&
           activation.kind != TFUSE_HARD_SWISH;
}

// For a lane's two channels of one pixel.
static double activation_work(const tally *t) {
    const tfuse_activation activation = t->p->depthwise.activation;
    return is_smooth(activation)                 ? t->k->strip_smooth_work
           : activation.kind == TFUSE_HARD_SWISH ? t->k->strip_hard_work
                                                 : t->k->strip_clamp_work;
}

// One warp's filter, down a band.
static double filter_work(const tally *t) {
    const tfuse_program *p = t->p;
    const double sink =
        p->products[1].steps ? t->k->strip_emit_work : t->k->strip_emit_work + t->k->strip_store_work;
    return p->bands.rows * (p->depthwise.size * p->depthwise.size * t->k->strip_tap_work + sink +
                            TFUSE_STRIP * activation_work(t));
}

static void add_filter(tally *t) {
    const tfuse_program *p = t->p;
    const tfuse_costs *k = t->k;
    const int rows = (p->bands.rows - 1) * p->depthwise.stride + 3,
              columns = TFUSE_STRIP_INPUTS(3, p->depthwise.stride);
    const int warp_items = tfuse_ceil_div(p->bands.items, 32), rounds = tfuse_ceil_div(warp_items, t->warps);
    const double each = k->strip_start_work + rows * columns * k->strip_load_work + filter_work(t);
    t->input_bytes = (double)p->images * ((p->rows.value - 1) * p->depthwise.stride + 3) *
                     (p->columns.value * p->depthwise.stride + 2) * p->input.pitch;
    add_phase(t, warp_items * each,
              rounds * (k->strip_start_wait +
                        tfuse_longer(rows * k->strip_load_wait, 4 * each * k->strip_serial_share)),
              t->input_bytes);
}

static void add_chunks(tally *t) {
    const tfuse_program *p = t->p;
    const tfuse_costs *k = t->k;
    const tfuse_sweep *sweep = &p->depthwise;
    const int rows = p->patch.rows, columns = TFUSE_STRIP_INPUTS(sweep->size, sweep->stride),
              steps = p->expand.steps;
    const int chunks = tfuse_ceil_div(sweep->slices, 4), rounds = tfuse_ceil_div(4 * chunks, t->warps);
    t->input_bytes = 4.0 * rows * columns * p->input.pitch * p->patch.scale[0];
    add_gather(t, 4.0 * rows * columns * 2 * steps, k->strip_copy_work);

    const double common = k->chunk_start_work + rows * (k->strip_row_work + columns * activation_work(t)),
                 filter = filter_work(t);
    const double groups = sweep->slices + (4 * chunks - sweep->slices) * k->chunk_uneven_share;
    const double products = chunks * rows * steps * (columns + 17) * k->chunk_step_work;
    const double wait = k->chunk_start_wait + rows * (k->strip_row_wait + steps * k->chunk_step_wait) +
                        4 * (common + filter) * k->strip_serial_share +
                        tfuse_ceil_div(p->gate.quads, 16) * k->chunk_share_wait;
    add_phase(t, products + groups * (common + filter),
              rounds * wait + (p->bands.buffers == 1 ? (rounds - 1) * k->chunk_copy_wait : 0),
              sweep->slices * (steps * 512.0 + sweep->size * sweep->size * 64 + p->gate.quads * 128));
}

static void add_product(tally *t, const tfuse_product *product, int pixels, bool adds) {
    const tfuse_costs *k = t->k;
    const int n = product->warp_pixels, down = tfuse_ceil_div(pixels, n),
              items = down * product->warps_across.value;
    const double multiply = product->steps * n * k->wgmma_work;
    const double store =
        n * (k->item_store_work + (is_smooth(product->activation) ? k->item_smooth_work : 0) +
             (adds ? k->item_residual_work : 0));
    const double wait = k->item_wait + product->steps * k->wgmma_wait + multiply * k->wgmma_serial_share +
                        n * k->item_store_wait + (adds ? k->item_residual_wait : 0);
    add_phase(t, items * k->item_start_work + tfuse_longer(items * multiply, down * product->groups * store),
              tfuse_ceil_div(4 * items, t->warps) * wait,
              down * product->groups * (product->steps * 512.0 + 32.0 * n * (1 + adds)));
}

static void add_whole_rows(tally *t) {
    const tfuse_program *p = t->p;
    const tfuse_costs *k = t->k;
    const int pixels = p->patch.rows * p->input.width, warp_items = tfuse_ceil_div(p->bands.items, 32);
    const double each =
        k->rows_start_work +
        p->patch.rows * TFUSE_STRIP_INPUTS(p->depthwise.size, p->depthwise.stride) * k->rows_load_work +
        filter_work(t) * k->rows_filter_share;
    t->input_bytes = (double)pixels * p->input.pitch;
    add_gather(t, t->input_bytes / 16, k->flat_copy_work);
    add_product(t, &p->products[0], pixels, false);
    if (p->products[0].overwriting_item < p->products[0].warps_across.value)
        t->alone += k->rows_overwrite_wait;
    add_phase(t, warp_items * each,
              tfuse_ceil_div(warp_items, t->warps) * (k->rows_start_wait + 4 * each * k->rows_serial_share),
              0);
}

static void add_gate(tally *t) {
    const tfuse_costs *k = t->k;
    const tfuse_product *excite = &t->p->products[0];
    const double shares = (double)t->p->gate.quads * t->p->gate.shares;
    const double fetches = tfuse_ceil_div(excite->groups, 2 * t->warps) * tfuse_ceil_div(excite->steps, 3);
    add_phase(t, 0,
              k->planar_gate_wait + shares / (32 * t->warps) * k->planar_share_wait +
                  fetches * (k->planar_excite_wait + (1 - (double)excite->staged_groups / excite->groups) *
                                                         k->planar_excite_fetch_wait),
              16 * shares + excite->groups * (excite->steps + 1) * 512.0);
}

// One tile. Weights that stay in shared memory are read once, before the first.
static void add_mlp(tally *t, int turns) {
    const tfuse_costs *k = t->k;
    const tfuse_product *widen = &t->p->products[0];
    const int chunks = widen->groups, warpgroups = t->warps / 4;
    const bool streams = t->p->bands.buffers < chunks;
    const double multiply = widen->steps * k->mlp_step_work,
                 activate = is_smooth(widen->activation) ? k->mlp_smooth_work : k->mlp_plain_work;
    const double bytes = (double)chunks * TFUSE_MLP_CHUNK_BYTES(16 * widen->steps);
    t->input_bytes = (double)t->pixels * t->p->input.pitch;
    add_phase(t, warpgroups * chunks * tfuse_longer(multiply, activate),
              chunks * (multiply + activate + (streams ? k->mlp_stream_wait : k->mlp_chunk_wait)),
              streams ? bytes : 0);
    add_phase(t, warpgroups * widen->steps * k->mlp_tile_work, k->mlp_tile_wait, 3 * t->input_bytes);
    add_phase(t, 0, k->mlp_start_wait / turns, streams ? 0 : bytes / turns);
}

static void add_stream(tally *t) {
    const tfuse_program *p = t->p;
    const tfuse_costs *k = t->k;
    const tfuse_product *product = &p->products[1];
    const int stride = p->depthwise.stride, bands = p->bands.count.value;
    const int items = tfuse_ceil_div(p->bands.rows * p->columns.value, 64) * product->warps_across.value;
    const double filter = k->stream_filter_share * filter_work(t);
    const double item = product->steps * k->stream_step_work + k->stream_item_work;
    const double work =
        t->warps * k->stream_band_work + tfuse_ceil_div(p->bands.items, 32) * filter + items * item;
    const double wait = k->stream_band_wait +
                        k->stream_serial_share * (4 * filter + tfuse_ceil_div(4 * items, t->warps) * item);
    t->input_bytes = ((p->rows.value - 1) * stride + 3.0) * p->patch.row_bytes;
    add_phase(t, 0, k->stream_start_wait, p->stagings[0].bytes);
    add_phase(t, bands * work, (bands + 1) * wait, t->input_bytes);
}

static void add_block(tally *t, const tfuse_layout *layout) {
    const tfuse_program *p = t->p;
    add_phase(t, t->warps * t->k->planar_start_work, t->k->planar_start_wait, 0);
    if (p->expand.steps) {
        add_chunks(t);
    } else if (p->depthwise.size && p->products[0].steps) {
        add_whole_rows(t);
    } else if (p->depthwise.size) {
        add_filter(t);
    } else {
        t->input_bytes = 16.0 * t->pixels * p->patch.units.value;
        add_gather(t, t->input_bytes / 16, p->patch.flat ? t->k->flat_copy_work : t->k->window_copy_work);
        if (p->gate.quads)
            add_gate(t);
        else if (p->products[0].steps)
            add_product(t, &p->products[0], t->pixels, false);
    }
    if (tfuse_moves_registers(layout)) t->warps -= 4;
    if (p->products[1].steps) add_product(t, &p->products[1], t->pixels, layout->adds);
}

double tfuse_hopper_predict(const tfuse_layout *layout, int multiprocessors, int resident,
                            const tfuse_costs *k) {
    const tfuse_program *p = &layout->program;
    tally t = {p, k, layout->threads / 32, p->images * p->rows.value * p->columns.value};

    const int turns = tfuse_ceil_div(layout->blocks, multiprocessors),
              together = turns < resident ? turns : resident;
    const bool streams = layout->build == TFUSE_STREAM;
    if (layout->build == TFUSE_MLP)
        add_mlp(&t, tfuse_ceil_div(turns, resident));
    else if (streams)
        add_stream(&t);
    else
        add_block(&t, layout);
    const double whole = k->planar_whole_waves / (1 + k->planar_whole_waves);
    const double waves = fmax(1, whole * tfuse_ceil_div(turns, resident) + (1 - whole) * turns / resident);
    const double busy = fmax(turns * t.work, waves * t.alone) +
                        (streams ? k->stream_neighbour_share : k->planar_neighbour_share) *
                            fmin(fmax(0, turns - waves) * t.work, waves * t.alone);

    const double input = (double)p->batch * p->input.height * p->input.width * p->input.pitch;
    const double once = fmin(input, t.input_bytes * layout->blocks);
    const double bytes =
        once + (double)p->batch * p->output.height * p->output.width * p->output_bytes * (1 + layout->adds);
    // Thread blocks get unequal shares of the memory's speed, which only later ones can even out.
    const double memory_byte =
        streams ? k->stream_memory_byte * (1 + k->stream_tail_share / waves) : k->planar_memory_byte;
    const double memory =
        bytes * (bytes > TFUSE_CACHED_BYTES ? memory_byte : k->planar_cached_byte) +
        (t.input_bytes * layout->blocks - once) * k->planar_cached_byte * k->planar_reread_share;
    const double time =
        streams ? fmax(busy, memory) + k->stream_memory_share * fmin(busy, memory)
                : tfuse_longer(busy, memory) + k->planar_serial_share / together * fmin(busy, memory);
    return (k->planar_launch + time) / 1000;
}
