// Depthwise convolution: its packed weights, and the rows that each row of output reads.
#include "kernels/cpu/stage.h"

size_t tfuse_cpu_depthwise_floats(const tfuse_cpu_stage *stage, const tfuse_cpu_kernels *kernels) {
    size_t vectors = (size_t)tfuse_cpu_divide_up(stage->c, kernels->lanes);
    return vectors * (1 + tfuse_cpu_fan_in(stage)) * kernels->lanes;
}

void tfuse_cpu_depthwise_pack(const tfuse_cpu_stage *stage, const tfuse_cpu_kernels *kernels,
                              const float *weights, const float *bias, float *packed) {
    size_t taps = (size_t)tfuse_cpu_fan_in(stage), lanes = (size_t)kernels->lanes;
    for (size_t c = 0; c < (size_t)stage->c; c++) {
        float *lane = packed + c / lanes * (1 + taps) * lanes + c % lanes;
        if (bias) lane[0] = bias[c];
        for (size_t tap = 0; tap < taps; tap++) lane[(1 + tap) * lanes] = *weights++;
    }
}

void tfuse_cpu_depthwise_run(const tfuse_cpu_stage *stage, const tfuse_cpu_piece *piece) {
    const tfuse_window *window = &stage->window;
    const float *rows[TFUSE_CPU_TALLEST_DEPTHWISE];
    tfuse_cpu_depthwise job = {rows, piece->input.pitch, stage->in_w, stage->w, window};
    job.weights = stage->weights + (size_t)piece->first_channel * (1 + tfuse_cpu_fan_in(stage));
    for (int row = 0; row < piece->rows; row++) {
        for (int tap = 0; tap < window->size[0]; tap++) {
            int y = (piece->first_row + row) * window->stride[0] - window->pad[0] + tap * window->dilation[0];
            rows[tap] =
                y < 0 || y >= stage->in_h ? NULL : tfuse_cpu_view_at(&piece->input, y, piece->first_channel);
        }
        job.sink = tfuse_cpu_sink_at(piece->sink, (size_t)row * stage->w, 0, piece->sink.channels);
        piece->machine->kernels->depthwise(&job);
    }
}

double tfuse_cpu_depthwise_cost(const tfuse_cpu_stage *stage, const tfuse_cpu_kernels *kernels, int rows,
                                int channels) {
    enum { STORE_CYCLES = 3, ROW_CYCLES = 60 };
    double vectors = (double)stage->w * tfuse_cpu_divide_up(channels, kernels->lanes);
    return rows * (vectors * (tfuse_cpu_fan_in(stage) / 2.0 + STORE_CYCLES) + ROW_CYCLES);
}
