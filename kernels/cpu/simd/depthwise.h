// Depthwise convolution. A tile is seven neighbouring pixels, of one or two rows, by one vector of channels:
// it loads each input vector once, and adds it to every pixel whose window covers it.
#ifndef TFUSE_KERNELS_CPU_SIMD_DEPTHWISE_H
#define TFUSE_KERNELS_CPU_SIMD_DEPTHWISE_H

#include "kernels/cpu/simd/activation.h"

// Seven sums, a row of up to seven weights and an input fit 16 registers, and two rows of each fit 32.
enum { DEPTHWISE_PIXELS = 7, DEPTHWISE_WIDEST = 7, DEPTHWISE_PAIRS = REGISTERS == 32 };

// Adds one row of input to the tile's rows from `first` to `last`. `weights` are for the tile's row 0, and
// each row further down meets the filter one row higher. Bit i of `columns` says that input column i is in
// the map.
INLINE void depthwise_add(vec *sums, const float *row, ptrdiff_t corner, ptrdiff_t pitch,
                          const float *weights, uint32_t columns, int left, const int first, const int last,
                          const int size, const int stride) {
    if (!row) return;
    row += corner;
    vec taps[2][DEPTHWISE_WIDEST];
    UNROLL
    for (int r = first; r <= last; r++) {
        UNROLL
        for (int x = 0; x < size; x++) taps[r][x] = vec_load(weights + (x - r * size) * LANES);
    }
    UNROLL
    for (int column = 0; column < (DEPTHWISE_PIXELS - 1) * stride + size; column++) {
        STEP(row, column ? pitch : 0);
        if (!(columns >> column & 1)) continue;
        vec input = vec_load_up_to(row, left);
        UNROLL
        for (int i = first * DEPTHWISE_PIXELS; i < (last + 1) * DEPTHWISE_PIXELS; i++) {
            int x = column - i % DEPTHWISE_PIXELS * stride;
            if (x >= 0 && x < size) sums[i] = vec_fma(input, taps[i / DEPTHWISE_PIXELS][x], sums[i]);
        }
    }
}

INLINE void depthwise_tile(const tfuse_cpu_depthwise *job, int pixel, int channel, uint32_t columns, int kept,
                           int left, const int size, const int stride, const int rows) {
    int height = rows == 2 ? size : job->window->size[0];
    const float *weights = job->weights + (size_t)channel * (1 + height * size);
    vec sums[2 * DEPTHWISE_PIXELS];
    UNROLL
    for (int i = 0; i < rows * DEPTHWISE_PIXELS; i++) sums[i] = vec_load(weights);
    weights += LANES;

    ptrdiff_t pitch = (ptrdiff_t)job->pitch,
              corner = (pixel * stride - job->window->pad[1]) * pitch + channel;
    if (rows == 2)
        depthwise_add(sums, job->rows[0], corner, pitch, weights, columns, left, 0, 0, size, stride);
    for (int y = rows - 1; y < height; y++)
        depthwise_add(sums, job->rows[y], corner, pitch, weights + y * size * LANES, columns, left, 0,
                      rows - 1, size, stride);
    if (rows == 2)
        depthwise_add(sums, job->rows[size], corner, pitch, weights + size * size * LANES, columns, left, 1,
                      1, size, stride);
    UNROLL
    for (int r = 0; r < rows; r++)
        store_tile(&job->sink, pixel + r * job->pixels, channel, sums + r * DEPTHWISE_PIXELS,
                   DEPTHWISE_PIXELS, 1, kept, left);
}

INLINE void depthwise_rows(const tfuse_cpu_depthwise *shared, const int size, const int stride,
                           const int rows) {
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
                depthwise_tile(job, pixel, c, all, DEPTHWISE_PIXELS, LANES, size, stride, rows);
        else
            for (int c = 0; c < whole; c += LANES)
                depthwise_tile(job, pixel, c, columns, kept, LANES, size, stride, rows);
        if (whole < channels)
            depthwise_tile(job, pixel, whole, columns, kept, channels % LANES, size, stride, rows);
        for (int r = 0; r < rows && job->sink.activation.kind > TFUSE_CLAMP; r++)
            activate_unless_clamp(&shared->sink, pixel + r * job->pixels, kept);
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
        if (DEPTHWISE_PAIRS && (stride) == 1 && job->two_rows)                                               \
            depthwise_rows(job, size, stride, 2);                                                            \
        else                                                                                                 \
            depthwise_rows(job, size, stride, 1);                                                            \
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
