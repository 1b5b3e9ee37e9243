// The cost model's part for these kernels.
#ifndef TFUSE_KERNELS_CUDA_HOPPER_COST_H
#define TFUSE_KERNELS_CUDA_HOPPER_COST_H

// In nanoseconds, as `tune fit-special` prints them. block/cost.h says what a `work` and a `wait` are.
#define TFUSE_HOPPER_COSTS(X)                                                                                \
    X(planar_launch, 316)                                                                                    \
    X(planar_start_wait, 26.4)                                                                               \
    X(planar_start_work, 47.6)                                                                               \
    X(planes_wait, 574)                                                                                      \
    X(gather_round_wait, 36.5)                                                                               \
    X(flat_copy_work, 0.474)                                                                                 \
    X(window_copy_work, 1.4)                                                                                 \
    X(strip_copy_work, 4.77)                                                                                 \
    X(strip_start_work, 43.7)                                                                                \
    X(strip_start_wait, 224)                                                                                 \
    X(strip_load_work, 0.032)                                                                                \
    X(strip_load_wait, 279)                                                                                  \
    X(strip_tap_work, 2.39)                                                                                  \
    X(strip_emit_work, 0.107)                                                                                \
    X(strip_store_work, 1.43)                                                                                \
    X(strip_clamp_work, 0.751)                                                                               \
    X(strip_smooth_work, 1.64)                                                                               \
    X(strip_hard_work, 0.403)                                                                                \
    X(strip_row_work, 7.69)                                                                                  \
    X(strip_row_wait, 74.3)                                                                                  \
    X(strip_serial_share, 1.25)                                                                              \
    X(chunk_start_work, 40.6)                                                                                \
    X(chunk_start_wait, 383)                                                                                 \
    X(chunk_copy_wait, 439)                                                                                  \
    X(chunk_step_work, 0.366)                                                                                \
    X(chunk_step_wait, 18.5)                                                                                 \
    X(chunk_share_wait, 964)                                                                                 \
    X(chunk_uneven_share, 0.448)                                                                             \
    X(wgmma_work, 0.293)                                                                                     \
    X(wgmma_wait, 37.4)                                                                                      \
    X(wgmma_serial_share, 0.719)                                                                             \
    X(item_start_work, 3.93)                                                                                 \
    X(item_wait, 175)                                                                                        \
    X(item_store_work, 0.309)                                                                                \
    X(item_smooth_work, 0.46)                                                                                \
    X(item_store_wait, 6.38)                                                                                 \
    X(item_residual_work, 0.0974)                                                                            \
    X(item_residual_wait, 214)                                                                               \
    X(planar_gate_wait, 917)                                                                                 \
    X(planar_share_wait, 41)                                                                                 \
    X(planar_excite_wait, 292)                                                                               \
    X(planar_excite_fetch_wait, 211)                                                                         \
    X(mlp_step_work, 30.5)                                                                                   \
    X(mlp_smooth_work, 231)                                                                                  \
    X(mlp_plain_work, 32.5)                                                                                  \
    X(mlp_stream_wait, 847)                                                                                  \
    X(mlp_chunk_wait, 58.4)                                                                                  \
    X(mlp_tile_work, 20)                                                                                     \
    X(mlp_tile_wait, 389)                                                                                    \
    X(mlp_start_wait, 538)                                                                                   \
    X(rows_start_work, 15)                                                                                   \
    X(rows_load_work, 0.5)                                                                                   \
    X(rows_filter_share, 0.9)                                                                                \
    X(rows_start_wait, 300)                                                                                  \
    X(rows_serial_share, 1)                                                                                  \
    X(planar_l2_byte, 0.00881)                                                                               \
    X(planar_memory_byte, 0.000308)                                                                          \
    X(planar_cached_byte, 0.000221)                                                                          \
    X(planar_reread_share, 0.389)                                                                            \
    X(planar_serial_share, 0.168)                                                                            \
    X(planar_neighbour_share, 0.658)                                                                         \
    X(planar_whole_waves, 45.5)

#endif
