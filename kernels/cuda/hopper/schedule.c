// These kernels have few schedules, so the search tries them all.
#include "kernels/cuda/block/cost.h"
#include "kernels/cuda/hopper/hopper.h"

#define PIXELS_OF(pixels, threads) pixels,
static const int product_pixels[] = {TFUSE_PLANAR_TILES(PIXELS_OF)};
enum { PLANAR_TILES = sizeof product_pixels / sizeof product_pixels[0], MOST_PIXELS = 900 };

typedef struct {
    const tfuse_chain *chain;
    tfuse_schedule_measure *measure;
    const void *argument;
    int build, extent[3];
    tfuse_schedule best;
    double time;
} search;

// The size, at most `most`, that cuts the extent most evenly.
static int even_size(int extent, int most) {
    return tfuse_ceil_div(extent, tfuse_ceil_div(extent, most));
}

static void try_schedule(search *q, tfuse_schedule s) {
    const double time = q->measure(&s, q->argument);
    if (time < q->time) q->time = time, q->best = s;
}

// Every number of warpgroups, with and without `staged` where it has a meaning.
static void try_warps(search *q, tfuse_schedule s, int chunks) {
    for (s.warps = 4; s.warps <= 16 && (s.warps <= 4 * chunks || q->chain->project.outputs); s.warps += 4) {
        const bool stages = s.build == TFUSE_INVERTED ? 4 * chunks > s.warps : q->chain->excite.outputs;
        for (s.staged = 0; s.staged <= stages; s.staged++) try_schedule(q, s);
    }
}

// Every way to share the channels, in chunks of 64, among thread blocks.
static void try_tile(search *q, int images, int rows, int columns, int bands, int planar_tile) {
    const tfuse_chain *chain = q->chain;
    const int chunks = tfuse_ceil_div(tfuse_chain_last_stage(chain)->outputs, 4 * TFUSE_GROUP);
    tfuse_schedule s = {images,        rows, columns, .build = q->build, .warp_tiles = {0, planar_tile},
                        .parts = bands};
    for (const int *each = (const int[]){1 << 20, 16, 12, 9, 8, 6, 4, 3, 2, 1, 0}; *each; each++) {
        if (tfuse_ceil_div(chunks, *each) == s.splits) continue;
        s.splits = tfuse_ceil_div(chunks, *each);
        try_warps(q, s,
                  tfuse_ceil_div(chain->project.outputs
                                     ? tfuse_ceil_div(chain->depthwise.outputs, 4 * TFUSE_GROUP) * s.splits
                                     : chunks,
                                 s.splits));
    }
}

// Every height of band, and every size of product that wastes little.
static void try_strips(search *q, int images, int bands, int strips) {
    const int height = tfuse_ceil_div(q->extent[1], bands);
    int rows = 0;
    for (const int *most = (const int[]){1, 2, 3, 4, 5, 7, 8, 10, 14, 19, 28, 0}; *most; most++) {
        if (even_size(height, *most) == rows) continue;
        rows = even_size(height, *most);
        const int pixels = images * bands * rows * strips * TFUSE_STRIP;
        for (int tile = 0; tile < PLANAR_TILES && pixels <= MOST_PIXELS; tile++) {
            const int slots = tfuse_ceil_div(pixels, product_pixels[tile]) * product_pixels[tile];
            if (!tile || (q->chain->project.outputs && 3 * slots < 4 * pixels))
                try_tile(q, images, bands * rows, strips * TFUSE_STRIP, bands, tile);
        }
    }
}

static void search_strips(search *q) {
    const int across = tfuse_ceil_div(q->extent[2], TFUSE_STRIP);
    const bool inverted = q->build == TFUSE_INVERTED;
    for (int images = 1; images <= 4 && images <= q->extent[0] && (images == 1 || across <= 5); images *= 2)
        for (int bands = 1; bands <= 8 && bands < 2 * q->extent[1]; bands *= 2)
            for (int most = 1; most <= 16 && most < 2 * across; most *= 2) {
                if (inverted && images * bands * most == 4) try_strips(q, images, bands, most);
                if (!inverted && (images == 1 || (most >= across && bands == 1)))
                    try_strips(q, images, bands, even_size(across, most));
            }
}

// Boxes that nearly fill one or more products.
static void search_boxes(search *q) {
    const int *extent = q->extent;
    for (int tile = 0; tile < PLANAR_TILES; tile++)
        for (int count = 1; count * product_pixels[tile] <= MOST_PIXELS; count += count < 4 ? 1 : count) {
            const int pixels = count * product_pixels[tile];
            int columns = 0;
            for (int most = extent[1] == 1 ? pixels : 7; most <= pixels; most *= 2) {
                if (even_size(extent[2], most) == columns) continue;
                columns = even_size(extent[2], most);
                const int rows = even_size(extent[1], pixels / columns);
                const int images =
                    q->chain->excite.outputs ? 1 : even_size(extent[0], pixels / (rows * columns));
                try_tile(q, images, rows, columns, 1, tile);
            }
        }
}

static void search_mlp(search *q) {
    for (int warps = 4; warps <= 16; warps += 4)
        for (int staged = 0; staged < 2; staged++)
            try_schedule(
                q, (tfuse_schedule){16 * warps, 1, 1, 1, warps, TFUSE_MLP, .parts = 1, .staged = staged});
}

static void search_whole_rows(search *q) {
    tfuse_schedule s = {1, 0, q->extent[2], 1, .build = TFUSE_WHOLE_ROWS, .parts = 1};
    for (const int *most = (const int[]){1, 2, 3, 4, 5, 7, 10, 14, 0}; *most; most++) {
        if (even_size(q->extent[1], *most) == s.rows) continue;
        s.rows = even_size(q->extent[1], *most);
        for (s.warps = 4; s.warps <= 16; s.warps += 4)
            for (int tiles = 0; tiles < PLANAR_TILES * PLANAR_TILES; tiles++) {
                s.warp_tiles[0] = tiles / PLANAR_TILES, s.warp_tiles[1] = tiles % PLANAR_TILES;
                for (s.staged = 0; s.staged < 2; s.staged++) try_schedule(q, s);
            }
    }
}

// Bands that nearly fill their products, and the fewest warps that have a thread for each strip.
static void search_stream(search *q) {
    const int across = tfuse_ceil_div(q->extent[2], TFUSE_STRIP),
              pairs = 4 * tfuse_ceil_div(q->chain->depthwise.outputs, TFUSE_UNIT);
    const tfuse_chain *chain = q->chain;
    const double values = (double)chain->height * chain->width * chain->depthwise.inputs +
                          (double)q->extent[1] * q->extent[2] * chain->project.outputs;
    if (2 * values * chain->batch < TFUSE_CACHED_BYTES)
        return; // it starts slowly, and then has nothing to gain
    tfuse_schedule s = {1, .splits = 1, .build = TFUSE_STREAM};
    for (int strips = TFUSE_STREAM_THREADS / pairs; strips >= 2; strips /= 2) {
        if (TFUSE_STRIP * even_size(across, strips) == s.columns) continue;
        s.columns = TFUSE_STRIP * even_size(across, strips);
        s.warps = 4 * tfuse_ceil_div(pairs * s.columns / TFUSE_STRIP, 128);
        for (int pixels = 64; pixels <= 256; pixels *= 2) {
            s.parts = pixels / s.columns;
            for (int tiles = 1; s.parts && tiles * s.parts <= q->extent[1]; tiles += (tiles + 2) / 3) {
                s.rows = s.parts * tfuse_ceil_div(q->extent[1], tiles * s.parts);
                try_schedule(q, s);
            }
        }
    }
}

double tfuse_hopper_search(const tfuse_chain *chain, tfuse_schedule *best, double time,
                           tfuse_schedule_measure *measure, const void *argument) {
    search q = {chain, measure, argument, .best = *best, .time = time};
    tfuse_chain_extent(chain, q.extent);
    for (q.build = TFUSE_PLANAR; q.build < TFUSE_BUILDS; q.build++)
        if (tfuse_hopper_knows(chain, q.build))
            (q.build == TFUSE_WHOLE_ROWS ? search_whole_rows
             : q.build == TFUSE_MLP      ? search_mlp
             : q.build == TFUSE_STREAM   ? search_stream
             : chain->depthwise.outputs  ? search_strips
                                         : search_boxes)(&q);
    *best = q.best;
    return q.time;
}
