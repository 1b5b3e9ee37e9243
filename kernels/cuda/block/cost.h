// The cost model: how long a launch takes, from its layout alone.
#ifndef TFUSE_KERNELS_CUDA_BLOCK_COST_H
#define TFUSE_KERNELS_CUDA_BLOCK_COST_H

#include "kernels/cuda/block/chain.h"

// The model's constants, in nanoseconds, as `tune fit` prints them from timings on an H100.
// A `work` is time for which a multiprocessor is busy, and a `wait` is one warp's latency.
#define TFUSE_COSTS(X)                                                                                       \
    X(launch, 1200)                                                                                          \
    X(block_work, 30)                                                                                        \
    X(block_wait, 400)                                                                                       \
    X(warp_work, 15)                                                                                         \
    X(first_block_hidden, 200)                                                                               \
    X(copy_work, 5)                                                                                          \
    X(copy_wait, 40)                                                                                         \
    X(patch_wait, 400)                                                                                       \
    X(staged_work, 3)                                                                                        \
    X(strip_work, 30)                                                                                        \
    X(strip_wait, 300)                                                                                       \
    X(expand_work, 5)                                                                                        \
    X(expand_wait, 35)                                                                                       \
    X(streamed_wait, 100)                                                                                    \
    X(expand_row_work, 6)                                                                                    \
    X(expand_row_wait, 60)                                                                                   \
    X(load_row_work, 15)                                                                                     \
    X(load_row_wait, 150)                                                                                    \
    X(filter_work, 1.2)                                                                                      \
    X(filter_wait, 5)                                                                                        \
    X(output_row_work, 5)                                                                                    \
    X(output_row_wait, 60)                                                                                   \
    X(tanh_work, 1.1)                                                                                        \
    X(store_work, 4)                                                                                         \
    X(norm_work, 12)                                                                                         \
    X(norm_wait, 100)                                                                                        \
    X(share_work, 4)                                                                                         \
    X(share_wait, 40)                                                                                        \
    X(gate_work, 6)                                                                                          \
    X(gate_wait, 40)                                                                                         \
    X(product_wait, 100)                                                                                     \
    X(tile_work, 20)                                                                                         \
    X(tile_wait, 300)                                                                                        \
    X(weights_wait, 200)                                                                                     \
    X(mma_work, 0.8)                                                                                         \
    X(mma_wait, 3)                                                                                           \
    X(matrix_work, 1)                                                                                        \
    X(fragment_work, 1.5)                                                                                    \
    X(step_wait, 15)                                                                                         \
    X(fetch_wait, 150)                                                                                       \
    X(result_work, 3)                                                                                        \
    X(result_wait, 20)                                                                                       \
    X(part_wait, 15)                                                                                         \
    X(lean_spill, 0.05)                                                                                      \
    X(wide_gain, 0.05)                                                                                       \
    X(memory_byte, 0.00035)                                                                                  \
    X(cached_byte, 0.00012)                                                                                  \
    X(l2_byte, 0.025)                                                                                        \
    X(reread_share, 0.5)                                                                                     \
    X(whole_waves, 0.5)                                                                                      \
    X(alone_share, 0.1)

typedef struct {
#define TFUSE_COST_FIELD(name, value) double name;
    TFUSE_COSTS(TFUSE_COST_FIELD)
} tfuse_costs;

extern const tfuse_costs tfuse_fitted_costs;

double tfuse_predict_microseconds(const tfuse_layout *layout, const tfuse_cuda_device *device,
                                  const tfuse_costs *costs);

#endif
