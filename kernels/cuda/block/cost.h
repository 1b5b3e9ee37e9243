// The cost model: how long a launch takes, from its layout alone.
#ifndef TFUSE_KERNELS_CUDA_BLOCK_COST_H
#define TFUSE_KERNELS_CUDA_BLOCK_COST_H

#include "kernels/cuda/band/cost.h"
#include "kernels/cuda/block/chain.h"
#include "kernels/cuda/hopper/cost.h"

#include <math.h>

// The model's constants, in nanoseconds, as `tune fit` prints them from timings on an H100.
// A `work` is time for which a multiprocessor is busy, and a `wait` is one warp's latency.
#define TFUSE_COSTS(X)                                                                                       \
    X(launch, 1.12e+03)                                                                                      \
    X(first_block_hidden, 734)                                                                               \
    X(block_work, 13.8)                                                                                      \
    X(block_wait, 218)                                                                                       \
    X(warp_work, 1.75)                                                                                       \
    X(copy_work, 9.05)                                                                                       \
    X(copy_wait, 53.3)                                                                                       \
    X(copy_start_work, 0.759)                                                                                \
    X(copy_start_wait, 2.27)                                                                                 \
    X(patch_wait, 18.1)                                                                                      \
    X(staged_work, 5.22)                                                                                     \
    X(enter_work, 25.5)                                                                                      \
    X(enter_wait, 442)                                                                                       \
    X(strip_work, 7.52)                                                                                      \
    X(strip_wait, 458)                                                                                       \
    X(expand_work, 2.69)                                                                                     \
    X(expand_wait, 21.2)                                                                                     \
    X(streamed_wait, 174)                                                                                    \
    X(expand_row_work, 0.74)                                                                                 \
    X(expand_row_wait, 127)                                                                                  \
    X(load_row_work, 12.4)                                                                                   \
    X(load_row_wait, 53.2)                                                                                   \
    X(scattered_share, 5.35)                                                                                 \
    X(filter_work, 0.755)                                                                                    \
    X(filter_wait, 8.08)                                                                                     \
    X(output_row_work, 0.255)                                                                                \
    X(output_row_wait, 86.6)                                                                                 \
    X(tanh_work, 0.386)                                                                                      \
    X(store_work, 1.35)                                                                                      \
    X(lean_spill, 0.135)                                                                                     \
    X(tile_spill_work, 185)                                                                                  \
    X(filter_spill, 0.00292)                                                                                 \
    X(sweep_lockstep, 0.1)                                                                                   \
    X(product_lockstep, 0.0501)                                                                              \
    X(expanding_block_work, 120)                                                                             \
    X(sweeping_block_work, 371)                                                                              \
    X(idle_share, 1.11)                                                                                      \
    X(norm_work, 1.29)                                                                                       \
    X(norm_wait, 168)                                                                                        \
    X(share_work, 9.46)                                                                                      \
    X(share_wait, 120)                                                                                       \
    X(later_share_wait, 0.0187)                                                                              \
    X(product_wait, 491)                                                                                     \
    X(tile_work, 41.7)                                                                                       \
    X(tile_wait, 425)                                                                                        \
    X(weights_wait, 8.95)                                                                                    \
    X(mma_work, 0.403)                                                                                       \
    X(mma_wait, 2.15)                                                                                        \
    X(matrix_work, 1.84)                                                                                     \
    X(fragment_work, 0.0134)                                                                                 \
    X(step_wait, 15.1)                                                                                       \
    X(fetch_wait, 256)                                                                                       \
    X(result_work, 1.9)                                                                                      \
    X(result_wait, 72.7)                                                                                     \
    X(part_wait, 28.5)                                                                                       \
    X(direct_block_work, 24.8)                                                                               \
    X(direct_block_wait, 4.54)                                                                               \
    X(direct_warp_work, 33.1)                                                                                \
    X(direct_tile_work, 0.367)                                                                               \
    X(direct_tile_wait, 348)                                                                                 \
    X(direct_fetch_wait, 237)                                                                                \
    X(direct_mma_work, 0.101)                                                                                \
    X(direct_mma_wait, 42.1)                                                                                 \
    X(direct_pixels_work, 12)                                                                                \
    X(direct_weights_work, 0.247)                                                                            \
    X(direct_reread_share, 0.0557)                                                                           \
    X(direct_weights_share, 0.14)                                                                            \
    X(gate_wait, 672)                                                                                        \
    X(gather_work, 7.01)                                                                                     \
    X(gather_wait, 104)                                                                                      \
    X(excite_work, 4.7)                                                                                      \
    X(excite_wait, 92.4)                                                                                     \
    X(excite_fetch_wait, 99.4)                                                                               \
    X(memory_byte, 0.00028)                                                                                  \
    X(cached_byte, 9.08e-05)                                                                                 \
    X(l2_byte, 0.00705)                                                                                      \
    X(reread_share, 2.58)                                                                                    \
    X(whole_waves, 154)                                                                                      \
    X(neighbour_share, 0.36)                                                                                 \
    X(uneven_share, 0.0338)                                                                                  \
    X(serial_share, 0.00531)                                                                                 \
    X(ramp_share, 0.0114)                                                                                    \
    X(l2_capacity, 6.97e+07)                                                                                 \
    X(evicted_share, 3.56)

#define TFUSE_COST_FIELD(name, value) double name;
#define TFUSE_COST_VALUE(name, value) .name = (value),

enum { TFUSE_CACHED_BYTES = 30000000 }; // of a launch's tensors, that stay in L2

typedef struct {
    TFUSE_COSTS(TFUSE_COST_FIELD)
    TFUSE_HOPPER_COSTS(TFUSE_COST_FIELD)
    TFUSE_BAND_COSTS(TFUSE_COST_FIELD)
} tfuse_costs;

extern const tfuse_costs tfuse_fitted_costs;

double tfuse_predict_microseconds(const tfuse_layout *layout, const tfuse_cuda_device *device,
                                  const tfuse_costs *k);

// The same for the special kernels, of which a multiprocessor holds `resident` thread blocks.
double tfuse_band_predict(const tfuse_layout *layout, int multiprocessors, int resident,
                          const tfuse_costs *k);
double tfuse_hopper_predict(const tfuse_layout *layout, int multiprocessors, int resident,
                            const tfuse_costs *k);

// The longer of two times, and somewhat more when they are close.
static inline double tfuse_longer(double a, double b) {
    return sqrt(a * a + b * b);
}

#endif
