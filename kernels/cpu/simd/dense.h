// Dense convolution as a matrix product whose left matrix is never built: each pixel of a tile follows its
// own pointer from tap to tap, and one that falls in the padding points at zeros.
//
//                    panel: 2 vectors of output channels
//                   +--------+--------+
//     pixel 0  x -> |  sum   |  sum   |    each step broadcasts one input value a pixel, loads one row of
//       ...         |  ...   |  ...   |    the panel, and makes 12 fused multiply-adds from 8 loads
//     pixel 5  x -> |  sum   |  sum   |    (with 32 registers, 24 from 10)
//                   +--------+--------+
#ifndef TFUSE_KERNELS_CPU_SIMD_DENSE_H
#define TFUSE_KERNELS_CPU_SIMD_DENSE_H

#include "kernels/cpu/simd/activation.h"

enum {
    DENSE_PIXELS = 6,
    DENSE_SUMS = REGISTERS * 3 / 4,
    PANEL_VECTORS = DENSE_SUMS / DENSE_PIXELS,
    LAST_VECTORS = REGISTERS == 16 ? 3 : 4 // a last panel of one vector would wait on loads
};

// Where the windows of a tile's pixels lie, and how to walk them.
typedef struct {
    int y[DENSE_PIXELS], x[DENSE_PIXELS];
    ptrdiff_t corner[DENSE_PIXELS];
    bool inside;       // no tap is in the padding
    int runs, depth;   // a row of taps is so many runs of so many values
    size_t first;      // pixel
    const char *fetch; // moves on by `fetch_step` for each row of a panel
    size_t fetch_step;
} dense_tile;

INLINE void dense_run(vec *sums, const float *const *inputs, const float *weights, int depth,
                      dense_tile *tile, const int pixels, const int vectors) {
    const char *fetch = tile->fetch;
    size_t fetch_step = tile->fetch_step;
    for (size_t k = 0; k < (size_t)depth; k++, weights += vectors * LANES, fetch += fetch_step) {
        __builtin_prefetch(fetch, 0, 2);
        vec row[LAST_VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++) row[v] = vec_load(weights + v * LANES);
        UNROLL
        for (int p = 0; p < pixels; p++) {
            vec x = vec_all(inputs[p][k]);
            UNROLL
            for (int v = 0; v < vectors; v++)
                sums[p * vectors + v] = vec_fma(x, row[v], sums[p * vectors + v]);
        }
    }
    tile->fetch = fetch;
}

INLINE void dense_panels(const tfuse_cpu_dense *job, dense_tile *tile, const int pixels, const int vectors) {
    const tfuse_window *window = job->window;
    const float *weights = job->weights;
    for (int channel = 0; channel < job->sink.channels; channel += vectors * LANES) {
        vec sums[DENSE_SUMS];
        UNROLL
        for (int i = 0; i < pixels * vectors; i++) sums[i] = vec_load(weights + i % vectors * LANES);
        weights += vectors * LANES;

        int dy = 0, dx = 0, run = 0, row = 0;
        do {
            const float *inputs[DENSE_PIXELS];
            ptrdiff_t tap = ((ptrdiff_t)dy * job->w + dx) * (ptrdiff_t)job->pitch;
            UNROLL
            for (int p = 0; p < pixels; p++) {
                bool inside = tile->inside || ((unsigned)(tile->y[p] + dy) < (unsigned)job->h &&
                                               (unsigned)(tile->x[p] + dx) < (unsigned)job->w);
                inputs[p] = inside ? job->input + (tile->corner[p] + tap) : job->zeros;
            }
            dense_run(sums, inputs, weights, tile->depth, tile, pixels, vectors);
            weights += (size_t)tile->depth * vectors * LANES;
            dx += window->dilation[1];
            if (++run == tile->runs) run = dx = 0, dy += window->dilation[0], row++;
        } while (row < window->size[0]);

        store_tile(&job->sink, tile->first, channel, sums, pixels, vectors, pixels,
                   job->sink.channels - channel);
    }
}

typedef void dense_function(const tfuse_cpu_dense *job, dense_tile *tile);

#define DENSE_SHAPE(pixels, vectors)                                                                         \
    KERNEL void dense_##pixels##x##vectors(const tfuse_cpu_dense *job, dense_tile *tile) {                   \
        if ((pixels) * (vectors) <= DENSE_SUMS && (vectors) <= LAST_VECTORS)                                 \
            dense_panels(job, tile, pixels, vectors);                                                        \
    }
#define DENSE_NAME(pixels, vectors) dense_##pixels##x##vectors,
#define DENSE_WIDTH(X, vectors)                                                                              \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#define DENSE_SHAPES(X) DENSE_WIDTH(X, 1) DENSE_WIDTH(X, 2) DENSE_WIDTH(X, 3) DENSE_WIDTH(X, 4)

DENSE_SHAPES(DENSE_SHAPE)
static dense_function *const dense_shapes[] = {DENSE_SHAPES(DENSE_NAME)};

KERNEL void dense(const tfuse_cpu_dense *job) {
    const tfuse_window *window = job->window;
    int most = smaller(DENSE_PIXELS, DENSE_SUMS / job->vectors), tiles = (job->pixels + most - 1) / most;
    int last_y = job->h - 1 - (window->size[0] - 1) * window->dilation[0];
    int last_x = job->w - 1 - (window->size[1] - 1) * window->dilation[1];
    bool taps_adjoin = window->dilation[1] == 1 && job->pitch == (size_t)job->depth;
    size_t panels = (size_t)(job->sink.channels - 1) / ((size_t)job->vectors * LANES) + 1;
    size_t steps = (size_t)tiles * panels * window->size[0] * window->size[1] * job->depth;

    dense_tile tile = {.fetch = job->upcoming, .fetch_step = (job->upcoming_bytes + steps - 1) / steps};
    int y = job->first_row * window->stride[0] - window->pad[0], x = -window->pad[1], column = 0;
    // Pixels are dealt out evenly, since a last tile of one or two could not keep the multipliers busy.
    for (int t = 0, fewer = job->pixels / tiles, fuller = job->pixels % tiles; t < tiles; t++) {
        int pixels = fewer + (t < fuller);
        bool rows_inside = true, columns_inside = true;
        for (int p = 0; p < pixels; p++) {
            tile.y[p] = y, tile.x[p] = x;
            tile.corner[p] = ((ptrdiff_t)y * job->w + x) * (ptrdiff_t)job->pitch;
            rows_inside &= y >= 0 && y <= last_y;
            columns_inside &= x >= 0 && x <= last_x;
            x += window->stride[1];
            if (++column == job->row_pixels) column = 0, x = -window->pad[1], y += window->stride[0];
        }
        tile.inside = rows_inside && columns_inside;
        bool one_run = taps_adjoin && columns_inside;
        tile.runs = one_run ? 1 : window->size[1];
        tile.depth = one_run ? job->depth * window->size[1] : job->depth;
        dense_shapes[(job->vectors - 1) * DENSE_PIXELS + pixels - 1](job, &tile);
        if (job->sink.activation.kind > TFUSE_CLAMP) activate_unless_clamp(&job->sink, tile.first, pixels);
        tile.first += pixels;
    }
}

#endif
