// Chooses a bundle's tilings. Large tiles do the least work, but small ones and split sums finish sooner and
// fill more of the device. So for each limit on a thread block's time, every problem takes its most frugal
// tiling within the limit, and the limit with the fastest launch wins.
#include "kernels/cuda/block/cost.h"
#include "kernels/cuda/bundle/bundle.h"

#include <math.h>

#define STRIDES_AHEAD(pixels, groups, ahead) ahead,
static const int depths[] = {TFUSE_BUNDLE_TILES(STRIDES_AHEAD)};
enum { WARP_TILES = sizeof depths / sizeof depths[0], MOST_OPTIONS = 10 * WARP_TILES };

// In nanoseconds, as in block/cost.c. The loop is the pointwise kernel's, and so are the constants.
typedef struct {
    tfuse_tiling tiling;
    double blocks;
    double alone, work; // of one thread block
} option;

static double longer(double a, double b) {
    return sqrt(a * a + b * b);
}

static option appraise(const tfuse_problem *p, tfuse_tiling tiling) {
    const tfuse_costs *k = &tfuse_fitted_costs;
    const int m = p->warp_pixels, n = p->warp_groups, strides = tfuse_ceil_div(p->strides, tiling.parts);
    const double stride_work =
        longer(4 * m * n * k->direct_mma_work, m * k->direct_pixels_work + n * k->direct_weights_work);
    const double arithmetic =
        k->direct_block_work + TFUSE_BUNDLE_WARPS * (k->direct_warp_work + strides * stride_work +
                                                     m * n * k->result_work / tiling.parts);
    const double bytes =
        p->block_pixels * (16.0 * p->units.value * p->window_height + 32 * n * tiling.across) +
        2.0 * n * tiling.across * p->strides * TFUSE_FRAGMENT_BYTES;
    const double work = longer(arithmetic, bytes * k->l2_byte);
    const double wait = k->direct_tile_wait +
                        tfuse_ceil_div(strides, depths[tiling.warp_tile]) * k->direct_fetch_wait +
                        m * n * (strides * k->direct_mma_wait + k->result_wait) +
                        (tiling.parts > 1 ? (tiling.parts * m * n + 4) * k->part_wait : 0);
    return (option){tiling, tfuse_problem_blocks(p), longer(wait, work), work};
}

static int list_options(const tfuse_chain *chain, option *options) {
    int count = 0;
    tfuse_problem problem;
    for (tfuse_tiling t = {0}; t.warp_tile < WARP_TILES; t.warp_tile++)
        for (t.parts = 1; t.parts <= TFUSE_BUNDLE_WARPS; t.parts *= 2)
            for (t.across = 1; t.parts * t.across <= TFUSE_BUNDLE_WARPS; t.across *= 2)
                if (tfuse_lay_out_problem(chain, &t, &problem)) options[count++] = appraise(&problem, t);
    return count;
}

// The multiprocessor time that all its thread blocks take, when they share it.
static double expense(const option *o) {
    return o->blocks * longer(o->work, o->alone / TFUSE_BUNDLE_RESIDENT);
}

// NULL if none is within the limit.
static const option *most_frugal(const option *options, int count, double limit) {
    const option *best = NULL;
    for (const option *o = options; o < options + count; o++)
        if (o->alone <= limit && (!best || expense(o) < expense(best))) best = o;
    return best;
}

static double predict(const option *const *chosen, int count, const tfuse_cuda_device *device) {
    const tfuse_costs *k = &tfuse_fitted_costs;
    double longest = 0, total = 0, blocks = 0;
    for (int i = 0; i < count; i++) {
        if (!chosen[i]) return INFINITY;
        longest = fmax(longest, chosen[i]->alone), total += expense(chosen[i]), blocks += chosen[i]->blocks;
    }
    const bool room = blocks <= device->multiprocessors;
    return (k->launch - (room ? k->first_block_hidden : 0) +
            (room ? longest : longer(longest, total / device->multiprocessors))) /
           1000;
}

double tfuse_choose_tilings(const tfuse_chain *chains, int count, const tfuse_cuda_device *device,
                            tfuse_tiling *tilings) {
    option options[TFUSE_BUNDLE_PROBLEMS][MOST_OPTIONS];
    int counts[TFUSE_BUNDLE_PROBLEMS];
    for (int i = 0; i < count; i++) counts[i] = list_options(&chains[i], options[i]);
    double least = INFINITY;
    for (int slowest = 0; slowest < count; slowest++)
        for (const option *limit = options[slowest]; limit < options[slowest] + counts[slowest]; limit++) {
            const option *chosen[TFUSE_BUNDLE_PROBLEMS];
            for (int i = 0; i < count; i++) chosen[i] = most_frugal(options[i], counts[i], limit->alone);
            const double time = predict(chosen, count, device);
            if (time >= least) continue;
            least = time;
            for (int i = 0; i < count; i++) tilings[i] = chosen[i]->tiling;
        }
    return least;
}
