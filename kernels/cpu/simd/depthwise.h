// Depthwise convolution. A tile is seven neighbouring pixels by one vector of channels: it loads each input
// vector once, and adds it to every pixel whose window covers it.
#ifndef TFUSE_KERNELS_CPU_SIMD_DEPTHWISE_H
#define TFUSE_KERNELS_CPU_SIMD_DEPTHWISE_H

#include "kernels/cpu/simd/activation.h"

// Seven sums, a row of up to seven weights and an input fit 16 registers.
enum { DEPTHWISE_PIXELS = 7, DEPTHWISE_WIDEST = 7 };

// Bit i of `columns` says that the tile's input column i lies inside the map.
INLINE void depthwise_tile(const tfuse_cpu_depthwise *job, int pixel, int channel, uint32_t columns, int kept,
                           int left, const int size, const int stride) {
    int height = job->window->size[0];
    const float *weights = job->weights + (size_t)channel * (1 + height * size);
    vec sums[DEPTHWISE_PIXELS];
    UNROLL
    for (int p = 0; p < DEPTHWISE_PIXELS; p++) sums[p] = vec_load(weights);
    weights += LANES;

    ptrdiff_t pitch = (ptrdiff_t)job->pitch,
              corner = (pixel * stride - job->window->pad[1]) * pitch + channel;
    for (int y = 0; y < height; y++, weights += size * LANES) {
        const float *row = job->rows[y];
        if (!row) continue;
        row += corner;
        vec taps[DEPTHWISE_WIDEST];
        UNROLL
        for (int x = 0; x < size; x++) taps[x] = vec_load(weights + x * LANES);
        UNROLL
        for (int column = 0; column < (DEPTHWISE_PIXELS - 1) * stride + size; column++) {
            STEP(row, column ? pitch : 0);
            if (!(columns >> column & 1)) continue;
            vec input = vec_load_up_to(row, left);
            UNROLL
            for (int p = 0; p < DEPTHWISE_PIXELS; p++) {
                int x = column - p * stride;
                if (x >= 0 && x < size) sums[p] = vec_fma(input, taps[x], sums[p]);
            }
        }
    }
    store_tile(&job->sink, pixel, channel, sums, DEPTHWISE_PIXELS, 1, kept, left);
}

INLINE void depthwise_row(const tfuse_cpu_depthwise *shared, const int size, const int stride) {
    const tfuse_cpu_depthwise copy = *shared, *job = &copy; // a copy stays in registers across stores
    const int span = (DEPTHWISE_PIXELS - 1) * stride + size;
    const uint32_t all = (1U << span) - 1;
    int channels = job->sink.channels, whole = channels / LANES * LANES;
    for (int pixel = 0; pixel < job->pixels; pixel += DEPTHWISE_PIXELS) {
        int kept = smaller(DEPTHWISE_PIXELS, job->pixels - pixel), x = pixel * stride - job->window->pad[1];
        uint32_t columns = all;
        if (x < 0) columns &= all << smaller(-x, span);
        if (x + span > job->w) columns &= all >> smaller(x + span - job->w, span);
        if (columns == all && kept == DEPTHWISE_PIXELS)
            for (int c = 0; c < whole; c += LANES)
                depthwise_tile(job, pixel, c, all, DEPTHWISE_PIXELS, LANES, size, stride);
        else
            for (int c = 0; c < whole; c += LANES)
                depthwise_tile(job, pixel, c, columns, kept, LANES, size, stride);
        if (whole < channels)
            depthwise_tile(job, pixel, whole, columns, kept, channels % LANES, size, stride);
        if (job->sink.activation.kind > TFUSE_CLAMP) activate_unless_clamp(&shared->sink, pixel, kept);
    }
}

KERNEL void depthwise_any(const tfuse_cpu_depthwise *job) {
    const tfuse_window *window = job->window;
    for (int pixel = 0; pixel < job->pixels; pixel++) {
        const float *weights = job->weights;
        for (int c = 0; c < job->sink.channels; c += LANES) {
            int left = job->sink.channels - c;
            vec sum = vec_load(weights);
            weights += LANES;
            for (int y = 0; y < window->size[0]; y++)
                for (int tap = 0; tap < window->size[1]; tap++, weights += LANES) {
                    int x = pixel * window->stride[1] - window->pad[1] + tap * window->dilation[1];
                    if (!job->rows[y] || x < 0 || x >= job->w) continue;
                    sum = vec_fma(vec_load_up_to(job->rows[y] + x * job->pitch + c, left), vec_load(weights),
                                  sum);
                }
            store_tile(&job->sink, pixel, c, &sum, 1, 1, 1, left);
        }
        activate_unless_clamp(&job->sink, pixel, 1);
    }
}

#define DEPTHWISE_SHAPES(X) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1) X(7, 2)
#define DEPTHWISE_SHAPE(size, stride)                                                                        \
    KERNEL void depthwise_##size##_##stride(const tfuse_cpu_depthwise *job) {                                \
        depthwise_row(job, size, stride);                                                                    \
    }
#define DEPTHWISE_CHOICE(width, step)                                                                        \
    if (window->size[1] == (width) && window->stride[1] == (step) && window->dilation[1] == 1)               \
        chosen = depthwise_##width##_##step;

DEPTHWISE_SHAPES(DEPTHWISE_SHAPE)

KERNEL void depthwise(const tfuse_cpu_depthwise *job) {
    const tfuse_window *window = job->window;
    void (*chosen)(const tfuse_cpu_depthwise *) = depthwise_any;
    DEPTHWISE_SHAPES(DEPTHWISE_CHOICE)
    chosen(job);
}

#endif
