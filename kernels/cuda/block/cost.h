// The cost model: how long a launch takes, from its layout alone.
#ifndef TFUSE_KERNELS_CUDA_BLOCK_COST_H
#define TFUSE_KERNELS_CUDA_BLOCK_COST_H

#include "kernels/cuda/block/chain.h"

// The model's constants, in nanoseconds, as `tune fit` prints them from timings on an H100.
// A `work` is time for which a multiprocessor is busy, and a `wait` is one warp's latency.
#define TFUSE_COSTS(X)                                                                                       \
    X(launch, 954)                                                                                           \
    X(first_block_hidden, 444)                                                                               \
    X(block_work, 217)                                                                                       \
    X(block_wait, 245)                                                                                       \
    X(warp_work, 14.6)                                                                                       \
    X(copy_work, 13.9)                                                                                       \
    X(copy_wait, 8.01)                                                                                       \
    X(copy_start_work, 5.46)                                                                                 \
    X(copy_start_wait, 4.66)                                                                                 \
    X(patch_wait, 18.1)                                                                                      \
    X(staged_work, 4.14)                                                                                     \
    X(enter_work, 5.77)                                                                                      \
    X(enter_wait, 472)                                                                                       \
    X(strip_work, 16.9)                                                                                      \
    X(strip_wait, 424)                                                                                       \
    X(expand_work, 2.63)                                                                                     \
    X(expand_wait, 23.3)                                                                                     \
    X(streamed_wait, 143)                                                                                    \
    X(expand_row_work, 0.767)                                                                                \
    X(expand_row_wait, 132)                                                                                  \
    X(load_row_work, 14.1)                                                                                   \
    X(load_row_wait, 41.3)                                                                                   \
    X(scattered_share, 1.32)                                                                                 \
    X(filter_work, 0.772)                                                                                    \
    X(filter_wait, 7.64)                                                                                     \
    X(output_row_work, 0.766)                                                                                \
    X(output_row_wait, 76.6)                                                                                 \
    X(tanh_work, 0.432)                                                                                      \
    X(store_work, 0.153)                                                                                     \
    X(lean_spill, 0.131)                                                                                     \
    X(medium_spill, 0.1)                                                                                     \
    X(norm_work, 8.79)                                                                                       \
    X(norm_wait, 162)                                                                                        \
    X(share_work, 10.6)                                                                                      \
    X(share_wait, 125)                                                                                       \
    X(later_share_wait, 0.0187)                                                                              \
    X(product_wait, 517)                                                                                     \
    X(tile_work, 13.9)                                                                                       \
    X(tile_wait, 179)                                                                                        \
    X(weights_wait, 7.2)                                                                                     \
    X(mma_work, 0.402)                                                                                       \
    X(mma_wait, 2.05)                                                                                        \
    X(matrix_work, 2.02)                                                                                     \
    X(fragment_work, 0.0566)                                                                                 \
    X(step_wait, 21)                                                                                         \
    X(fetch_wait, 322)                                                                                       \
    X(result_work, 6.55)                                                                                     \
    X(result_wait, 75.8)                                                                                     \
    X(part_wait, 25.8)                                                                                       \
    X(direct_block_work, 14.3)                                                                               \
    X(direct_block_wait, 4.54)                                                                               \
    X(direct_warp_work, 37.3)                                                                                \
    X(direct_tile_work, 6.48)                                                                                \
    X(direct_tile_wait, 181)                                                                                 \
    X(direct_fetch_wait, 222)                                                                                \
    X(direct_mma_work, 0.163)                                                                                \
    X(direct_mma_wait, 31.5)                                                                                 \
    X(direct_pixels_work, 9.96)                                                                              \
    X(direct_weights_work, 0.0556)                                                                           \
    X(direct_reread_share, 0.0416)                                                                           \
    X(direct_weights_share, 0.954)                                                                           \
    X(gate_wait, 887)                                                                                        \
    X(gather_work, 5.15)                                                                                     \
    X(gather_wait, 60.6)                                                                                     \
    X(excite_work, 6.88)                                                                                     \
    X(excite_wait, 102)                                                                                      \
    X(excite_fetch_wait, 191)                                                                                \
    X(memory_byte, 0.000266)                                                                                 \
    X(cached_byte, 0.000127)                                                                                 \
    X(l2_byte, 0.00547)                                                                                      \
    X(reread_share, 2.93)                                                                                    \
    X(whole_waves, 48)                                                                                       \
    X(neighbour_share, 0.297)                                                                                \
    X(uneven_share, 0.255)                                                                                   \
    X(serial_share, 0.104)                                                                                   \
    X(ramp_share, 0.141)                                                                                     \
    X(l2_capacity, 8.09e+07)                                                                                 \
    X(evicted_share, 4.81)

typedef struct {
#define TFUSE_COST_FIELD(name, value) double name;
    TFUSE_COSTS(TFUSE_COST_FIELD)
} tfuse_costs;

extern const tfuse_costs tfuse_fitted_costs;

double tfuse_predict_microseconds(const tfuse_layout *layout, const tfuse_cuda_device *device,
                                  const tfuse_costs *k);

#endif
