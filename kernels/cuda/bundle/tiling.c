// Chooses a bundle's tilings. Large tiles do the least work, but small ones and split sums finish sooner and
// fill more of the device. So for each limit on a thread block's time, every problem takes its most frugal
// tiling within the limit, and the limit with the fastest launch wins.
#include "kernels/cuda/bundle/tiling.h"

#include <math.h>

const tfuse_bundle_costs tfuse_fitted_bundle_costs = {TFUSE_BUNDLE_COSTS(TFUSE_COST_VALUE)};

#define STRIDES_AHEAD(pixels, groups, ahead) ahead,
static const int depths[] = {TFUSE_BUNDLE_TILES(STRIDES_AHEAD)};

// A problem under one tiling.
typedef struct {
    tfuse_tiling tiling;
    double blocks;
    double alone;   // one thread block's time with a multiprocessor to itself
    double expense; // the multiprocessor time that all of them take on a full device
} option;

static option appraise(const tfuse_chain *chain, tfuse_tiling tiling, const tfuse_bundle_costs *k) {
    tfuse_problem p;
    tfuse_lay_out_problem(chain, &tiling, &p);
    const int m = p.warp_pixels, n = p.warp_groups, strides = tfuse_ceil_div(p.strides, tiling.parts);
    const double blocks = tfuse_problem_blocks(&p), shared_sums = tiling.parts > 1 ? m * n : 0;
    const double warps =
        (double)tfuse_ceil_div(p.pixels, 16 * m) * tfuse_ceil_div(p.groups, n) * tiling.parts / blocks;
    const double stride_work = tfuse_longer(m * n * k->mma_work, m * k->pixels_work + n * k->weights_work);
    const double taps = p.window_height * p.window_width.value;
    const double pixel_bytes = 16.0 * p.units.value * (1 + (taps - 1) * k->overlap_share);
    const double bytes = fmin(p.block_pixels, p.pixels) * pixel_bytes +
                         2.0 * fmin(n * tiling.across, p.groups) * p.strides * TFUSE_FRAGMENT_BYTES;
    const double work = k->block_work + m * k->window_work +
                        tfuse_longer(bytes * k->l2_byte, warps * strides * stride_work) +
                        warps * (m * n * k->result_work / tiling.parts + shared_sums * k->part_work);
    const double wait = k->block_wait + tfuse_ceil_div(strides, depths[tiling.warp_tile]) * k->fetch_wait +
                        strides * (k->stride_wait + m * n * k->mma_wait) + m * n * k->result_wait +
                        tiling.parts * shared_sums * k->part_wait;
    const double alone = tfuse_longer(wait, work);
    return (option){tiling, blocks, alone, blocks * tfuse_longer(work, alone * k->waiting_share)};
}

static double predict(const option *chosen, int count, const tfuse_cuda_device *device,
                      const tfuse_bundle_costs *k) {
    double longest = 0, expense = 0, blocks = 0;
    for (const option *o = chosen; o < chosen + count; o++)
        longest = fmax(longest, o->alone), expense += o->expense, blocks += o->blocks;

    // With a multiprocessor each, thread blocks are not slowed, and those of the next launch start early.
    const double turns = ceil(blocks / device->multiprocessors);
    const double load = expense / device->multiprocessors +
                        k->whole_turns * (turns * expense / blocks - expense / device->multiprocessors);
    return (turns == 1 ? k->early_launch + longest
                       : k->launch + tfuse_longer(longest * k->tail_share, load)) /
           1000;
}

double tfuse_predict_bundle(const tfuse_chain *chains, const tfuse_tiling *tilings, int count,
                            const tfuse_cuda_device *device, const tfuse_bundle_costs *k) {
    option chosen[TFUSE_BUNDLE_PROBLEMS];
    for (int i = 0; i < count; i++) chosen[i] = appraise(&chains[i], tilings[i], k);
    return predict(chosen, count, device, k);
}

int tfuse_list_tilings(const tfuse_chain *chain, tfuse_tiling tilings[TFUSE_MOST_TILINGS]) {
    int count = 0;
    tfuse_problem problem;
    for (tfuse_tiling t = {0}; t.warp_tile < TFUSE_BUNDLE_TILE_COUNT; t.warp_tile++)
        for (t.parts = 1; t.parts <= TFUSE_BUNDLE_WARPS; t.parts *= 2)
            for (t.across = 1; t.parts * t.across <= TFUSE_BUNDLE_WARPS; t.across *= 2)
                if (tfuse_lay_out_problem(chain, &t, &problem)) tilings[count++] = t;
    return count;
}

// The quickest, if none is within the limit.
static option most_frugal(const option *options, int count, double limit) {
    const option *best = options;
    for (const option *o = options; o < options + count; o++)
        if (best->alone > limit ? o->alone < best->alone : o->alone <= limit && o->expense < best->expense)
            best = o;
    return *best;
}

double tfuse_search_tilings(const tfuse_chain *chains, int count, const tfuse_cuda_device *device,
                            const tfuse_bundle_costs *k, tfuse_tiling *tilings) {
    option options[TFUSE_BUNDLE_PROBLEMS][TFUSE_MOST_TILINGS];
    int counts[TFUSE_BUNDLE_PROBLEMS];
    for (int i = 0; i < count; i++) {
        tfuse_tiling all[TFUSE_MOST_TILINGS];
        counts[i] = tfuse_list_tilings(&chains[i], all);
        for (int j = 0; j < counts[i]; j++) options[i][j] = appraise(&chains[i], all[j], k);
    }
    double least = INFINITY;
    for (int slowest = 0; slowest < count; slowest++)
        for (const option *limit = options[slowest]; limit < options[slowest] + counts[slowest]; limit++) {
            option chosen[TFUSE_BUNDLE_PROBLEMS];
            for (int i = 0; i < count; i++) chosen[i] = most_frugal(options[i], counts[i], limit->alone);
            const double time = predict(chosen, count, device, k);
            if (time >= least) continue;
            least = time;
            for (int i = 0; i < count; i++) tilings[i] = chosen[i].tiling;
        }
    return least;
}

double tfuse_choose_tilings(const tfuse_chain *chains, int count, const tfuse_cuda_device *device,
                            tfuse_tiling *tilings) {
    return tfuse_search_tilings(chains, count, device, &tfuse_fitted_bundle_costs, tilings);
}
