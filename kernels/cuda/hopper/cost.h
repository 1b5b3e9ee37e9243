// The cost model's part for these kernels.
#ifndef TFUSE_KERNELS_CUDA_HOPPER_COST_H
#define TFUSE_KERNELS_CUDA_HOPPER_COST_H

// In nanoseconds, as `tune fit-special` prints them. block/cost.h says what a `work` and a `wait` are.
#define TFUSE_HOPPER_COSTS(X)                                                                                \
    X(planar_launch, 1200)                                                                                   \
    X(planar_start_wait, 500)                                                                                \
    X(planar_start_work, 15)                                                                                 \
    X(planes_wait, 600)                                                                                      \
    X(gather_round_wait, 15)                                                                                 \
    X(flat_copy_work, 2)                                                                                     \
    X(window_copy_work, 4)                                                                                   \
    X(strip_copy_work, 4)                                                                                    \
    X(strip_start_work, 25)                                                                                  \
    X(strip_start_wait, 500)                                                                                 \
    X(strip_load_work, 0.8)                                                                                  \
    X(strip_load_wait, 300)                                                                                  \
    X(strip_tap_work, 2.3)                                                                                   \
    X(strip_emit_work, 4)                                                                                    \
    X(strip_store_work, 4)                                                                                   \
    X(strip_clamp_work, 0.6)                                                                                 \
    X(strip_smooth_work, 1.5)                                                                                \
    X(strip_hard_work, 0.7)                                                                                  \
    X(strip_row_work, 3)                                                                                     \
    X(strip_row_wait, 60)                                                                                    \
    X(strip_serial_share, 1.2)                                                                               \
    X(chunk_start_work, 25)                                                                                  \
    X(chunk_start_wait, 400)                                                                                 \
    X(chunk_copy_wait, 500)                                                                                  \
    X(chunk_step_work, 0.3)                                                                                  \
    X(chunk_step_wait, 15)                                                                                   \
    X(chunk_share_wait, 400)                                                                                 \
    X(chunk_uneven_share, 0.5)                                                                               \
    X(wgmma_work, 0.3)                                                                                       \
    X(wgmma_wait, 30)                                                                                        \
    X(wgmma_serial_share, 1)                                                                                 \
    X(item_start_work, 15)                                                                                   \
    X(item_wait, 300)                                                                                        \
    X(item_store_work, 0.3)                                                                                  \
    X(item_smooth_work, 0.15)                                                                                \
    X(item_store_wait, 3)                                                                                    \
    X(item_residual_work, 0.2)                                                                               \
    X(item_residual_wait, 500)                                                                               \
    X(planar_gate_wait, 1500)                                                                                \
    X(planar_share_wait, 100)                                                                                \
    X(planar_excite_wait, 100)                                                                               \
    X(planar_excite_fetch_wait, 100)                                                                         \
    X(mlp_step_work, 38)                                                                                     \
    X(mlp_smooth_work, 150)                                                                                  \
    X(mlp_plain_work, 50)                                                                                    \
    X(mlp_stream_wait, 250)                                                                                  \
    X(mlp_chunk_wait, 120)                                                                                   \
    X(mlp_tile_work, 20)                                                                                     \
    X(mlp_tile_wait, 800)                                                                                    \
    X(mlp_start_wait, 1000)                                                                                  \
    X(planar_l2_byte, 0.015)                                                                                 \
    X(planar_memory_byte, 0.00033)                                                                           \
    X(planar_cached_byte, 0.00018)                                                                           \
    X(planar_reread_share, 0.2)                                                                              \
    X(planar_serial_share, 0.3)                                                                              \
    X(planar_neighbour_share, 0.3)                                                                           \
    X(planar_whole_waves, 3)

#endif
