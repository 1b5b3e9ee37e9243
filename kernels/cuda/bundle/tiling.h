// The cost model of grouped GEMM, and the search that uses it.
#ifndef TFUSE_KERNELS_CUDA_BUNDLE_TILING_H
#define TFUSE_KERNELS_CUDA_BUNDLE_TILING_H

#include "kernels/cuda/block/cost.h"
#include "kernels/cuda/bundle/bundle.h"

// In nanoseconds, as `tune fit-bundles` prints them from timings on an H100.
// A `work` is time for which a multiprocessor is busy, and a `wait` is one warp's latency.
#define TFUSE_BUNDLE_COSTS(X)                                                                                \
    X(launch, 17.2)                                                                                          \
    X(early_launch, 442)                                                                                     \
    X(block_work, 440)                                                                                       \
    X(window_work, 157)                                                                                      \
    X(mma_work, 3.51)                                                                                        \
    X(pixels_work, 12.4)                                                                                     \
    X(weights_work, 0.0299)                                                                                  \
    X(result_work, 6.52)                                                                                     \
    X(part_work, 0.065)                                                                                      \
    X(l2_byte, 0.00782)                                                                                      \
    X(overlap_share, 0.0699)                                                                                 \
    X(block_wait, 68.6)                                                                                      \
    X(fetch_wait, 97.8)                                                                                      \
    X(stride_wait, 163)                                                                                      \
    X(mma_wait, 38.7)                                                                                        \
    X(result_wait, 144)                                                                                      \
    X(part_wait, 4.65)                                                                                       \
    X(waiting_share, 0.447)                                                                                  \
    X(whole_turns, 0.609)                                                                                    \
    X(tail_share, 0.71)

typedef struct {
    TFUSE_BUNDLE_COSTS(TFUSE_COST_FIELD)
} tfuse_bundle_costs;

extern const tfuse_bundle_costs tfuse_fitted_bundle_costs;

#define TFUSE_COUNT_TILE(pixels, groups, ahead) 0,
enum {
    TFUSE_BUNDLE_TILE_COUNT = sizeof((char[]){TFUSE_BUNDLE_TILES(TFUSE_COUNT_TILE)}),
    TFUSE_MOST_TILINGS = 10 * TFUSE_BUNDLE_TILE_COUNT // eight warps have ten arrangements
};

// Those that suit the chain. Returns their number.
int tfuse_list_tilings(const tfuse_chain *chain, tfuse_tiling tilings[TFUSE_MOST_TILINGS]);

// These return microseconds.
double tfuse_predict_bundle(const tfuse_chain *chains, const tfuse_tiling *tilings, int count,
                            const tfuse_cuda_device *device, const tfuse_bundle_costs *k);
double tfuse_search_tilings(const tfuse_chain *chains, int count, const tfuse_cuda_device *device,
                            const tfuse_bundle_costs *k, tfuse_tiling *tilings);

#endif
