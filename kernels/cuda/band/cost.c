// A band keeps one scheduler busy for some time, and takes longer than that alone.
#include "kernels/cuda/block/cost.h"
#include "kernels/cuda/band/band.h"

static double activation_work(tfuse_activation activation, const tfuse_costs *k) {
    return activation.kind == TFUSE_CLAMP ? k->band_clamp : k->band_hard;
}

static double band_work(const tfuse_layout *layout, const tfuse_costs *k) {
    const tfuse_program *p = &layout->program;
    const bool dense = p->products[0].steps;
    const int rows = p->rows.value, matrices = dense ? rows : rows / p->depthwise.stride;
    const int expanded = TFUSE_BAND_EXPANDED_ROWS(p->depthwise.stride, rows) * (1 + dense);
    const int units = p->output_bytes / 16;
    const double slice =
        k->band_slice +
        expanded * (p->expand.steps * k->band_step + activation_work(p->expand.activation, k)) +
        rows * (dense ? k->band_dense : k->band_filter / 2) +
        matrices * (k->band_clamp + units * k->band_unit);
    const double ends = k->band_start +
                        p->patch.rows * tfuse_ceil_div(p->patch.row_bytes, 512) * k->band_copy +
                        matrices * units * (k->band_store + (layout->adds ? k->band_residual : 0));
    return (ends + p->depthwise.slices * slice) *
           (1 + k->band_spill_share * (layout->most_threads - 256) / 128);
}

double tfuse_band_predict(const tfuse_layout *layout, int multiprocessors, int resident,
                          const tfuse_costs *k) {
    const tfuse_program *p = &layout->program;
    const int warps = resident * layout->threads / 32,
              turns = tfuse_ceil_div(layout->blocks, multiprocessors);
    const double work = band_work(layout, k), whole = k->band_whole_waves / (1 + k->band_whole_waves);
    const double waves = fmax(1, whole * tfuse_ceil_div(turns, warps) + (1 - whole) * turns / warps);
    const double alone = waves * (work * k->band_serial_share + p->depthwise.slices * k->band_slice_wait) +
                         (p->bands.buffers == 1 ? waves : 1) * k->band_input_wait;
    const double staging = (p->bands.buffers == 1 ? tfuse_ceil_div(turns, layout->threads / 32) : 1) *
                           (p->stagings[0].bytes + p->stagings[1].bytes + p->stagings[2].bytes) *
                           k->band_staged_byte;
    const double bytes = (double)p->batch * ((double)p->input.height * p->input.width * p->input.pitch +
                                             (double)p->output.height * p->output.width * p->output_bytes);
    const double memory = bytes * (bytes > TFUSE_CACHED_BYTES ? k->band_memory_byte : k->band_cached_byte);
    return (k->band_launch + staging +
            tfuse_longer(tfuse_longer(tfuse_ceil_div(turns, 4) * work, alone), memory)) /
           1000;
}
