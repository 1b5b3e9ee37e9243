// The cost model: how long a launch takes, from its layout alone.
#ifndef TFUSE_KERNELS_CUDA_BLOCK_COST_H
#define TFUSE_KERNELS_CUDA_BLOCK_COST_H

#include "kernels/cuda/block/chain.h"

// The model's constants, in nanoseconds, as `tune fit` prints them from timings on an H100.
// A `work` is time for which a multiprocessor is busy, and a `wait` is one warp's latency.
#define TFUSE_COSTS(X)                                                                                       \
    X(launch, 881)                                                                                           \
    X(first_block_hidden, 204)                                                                               \
    X(block_work, 127)                                                                                       \
    X(block_wait, 284)                                                                                       \
    X(warp_work, 49.9)                                                                                       \
    X(copy_work, 18.3)                                                                                       \
    X(copy_wait, 26.6)                                                                                       \
    X(copy_start_work, 6.46)                                                                                 \
    X(copy_start_wait, 107)                                                                                  \
    X(patch_wait, 151)                                                                                       \
    X(staged_work, 15.5)                                                                                     \
    X(enter_work, 59.1)                                                                                      \
    X(enter_wait, 333)                                                                                       \
    X(strip_work, 21.8)                                                                                      \
    X(strip_wait, 379)                                                                                       \
    X(expand_work, 2.78)                                                                                     \
    X(expand_wait, 31.5)                                                                                     \
    X(streamed_wait, 137)                                                                                    \
    X(expand_row_work, 3.21)                                                                                 \
    X(expand_row_wait, 147)                                                                                  \
    X(load_row_work, 9.86)                                                                                   \
    X(load_row_wait, 95.6)                                                                                   \
    X(scattered_share, 9.43)                                                                                 \
    X(filter_work, 0.962)                                                                                    \
    X(filter_wait, 7.11)                                                                                     \
    X(output_row_work, 2.47)                                                                                 \
    X(output_row_wait, 92.2)                                                                                 \
    X(tanh_work, 0.579)                                                                                      \
    X(store_work, 0.137)                                                                                     \
    X(lean_spill, 0.161)                                                                                     \
    X(lean_stride_spill, 0.246)                                                                              \
    X(norm_work, 7.43)                                                                                       \
    X(norm_wait, 167)                                                                                        \
    X(share_work, 14.8)                                                                                      \
    X(share_wait, 129)                                                                                       \
    X(later_share_wait, 0.0104)                                                                              \
    X(product_wait, 250)                                                                                     \
    X(tile_work, 6.67)                                                                                       \
    X(tile_wait, 191)                                                                                        \
    X(weights_wait, 4.16)                                                                                    \
    X(mma_work, 0.516)                                                                                       \
    X(mma_wait, 2.36)                                                                                        \
    X(matrix_work, 2.71)                                                                                     \
    X(fragment_work, 0.0253)                                                                                 \
    X(step_wait, 9.88)                                                                                       \
    X(fetch_wait, 359)                                                                                       \
    X(result_work, 7.5)                                                                                      \
    X(result_wait, 82.6)                                                                                     \
    X(part_wait, 21.6)                                                                                       \
    X(direct_block_work, 42.7)                                                                               \
    X(direct_block_wait, 4.16)                                                                               \
    X(direct_warp_work, 35)                                                                                  \
    X(direct_tile_work, 10.6)                                                                                \
    X(direct_tile_wait, 92.7)                                                                                \
    X(direct_fetch_wait, 185)                                                                                \
    X(direct_mma_work, 0.147)                                                                                \
    X(direct_mma_wait, 31.9)                                                                                 \
    X(direct_pixels_work, 13.1)                                                                              \
    X(direct_weights_work, 0.0833)                                                                           \
    X(direct_reread_share, 0.211)                                                                            \
    X(direct_weights_share, 1.66)                                                                            \
    X(gate_wait, 898)                                                                                        \
    X(gather_work, 9.17)                                                                                     \
    X(gather_wait, 52.6)                                                                                     \
    X(excite_work, 6.88)                                                                                     \
    X(excite_wait, 87.5)                                                                                     \
    X(excite_fetch_wait, 76.1)                                                                               \
    X(memory_byte, 0.000363)                                                                                 \
    X(cached_byte, 0.00015)                                                                                  \
    X(l2_byte, 0.00534)                                                                                      \
    X(reread_share, 0.127)                                                                                   \
    X(whole_waves, 293)                                                                                      \
    X(alone_share, 0.17)

typedef struct {
#define TFUSE_COST_FIELD(name, value) double name;
    TFUSE_COSTS(TFUSE_COST_FIELD)
} tfuse_costs;

extern const tfuse_costs tfuse_fitted_costs;

double tfuse_predict_microseconds(const tfuse_layout *layout, const tfuse_cuda_device *device,
                                  const tfuse_costs *k);

#endif
