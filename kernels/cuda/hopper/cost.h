// The cost model's part for these kernels.
#ifndef TFUSE_KERNELS_CUDA_HOPPER_COST_H
#define TFUSE_KERNELS_CUDA_HOPPER_COST_H

// In nanoseconds, as `tune fit-special` prints them. block/cost.h says what a `work` and a `wait` are.
#define TFUSE_HOPPER_COSTS(X)                                                                                \
    X(planar_launch, 133)                                                                                    \
    X(planar_start_wait, 26.4)                                                                               \
    X(planar_start_work, 51.9)                                                                               \
    X(planes_wait, 586)                                                                                      \
    X(gather_round_wait, 41)                                                                                 \
    X(flat_copy_work, 0.474)                                                                                 \
    X(window_copy_work, 3.46)                                                                                \
    X(strip_copy_work, 4.9)                                                                                  \
    X(strip_start_work, 46.4)                                                                                \
    X(strip_start_wait, 261)                                                                                 \
    X(strip_load_work, 0.032)                                                                                \
    X(strip_load_wait, 291)                                                                                  \
    X(strip_tap_work, 2.39)                                                                                  \
    X(strip_emit_work, 0.107)                                                                                \
    X(strip_store_work, 0.241)                                                                               \
    X(strip_clamp_work, 0.591)                                                                               \
    X(strip_smooth_work, 1.46)                                                                               \
    X(strip_hard_work, 0.337)                                                                                \
    X(strip_row_work, 8.57)                                                                                  \
    X(strip_row_wait, 79.3)                                                                                  \
    X(strip_serial_share, 1.42)                                                                              \
    X(chunk_start_work, 40.6)                                                                                \
    X(chunk_start_wait, 383)                                                                                 \
    X(chunk_copy_wait, 439)                                                                                  \
    X(chunk_step_work, 0.375)                                                                                \
    X(chunk_step_wait, 16.8)                                                                                 \
    X(chunk_share_wait, 964)                                                                                 \
    X(chunk_uneven_share, 0.605)                                                                             \
    X(wgmma_work, 0.256)                                                                                     \
    X(wgmma_wait, 38.9)                                                                                      \
    X(wgmma_serial_share, 0.601)                                                                             \
    X(item_start_work, 3.93)                                                                                 \
    X(item_wait, 182)                                                                                        \
    X(item_store_work, 0.403)                                                                                \
    X(item_smooth_work, 0.411)                                                                               \
    X(item_store_wait, 6.93)                                                                                 \
    X(item_residual_work, 0.0974)                                                                            \
    X(item_residual_wait, 268)                                                                               \
    X(planar_gate_wait, 652)                                                                                 \
    X(planar_share_wait, 5.56)                                                                               \
    X(planar_excite_wait, 484)                                                                               \
    X(planar_excite_fetch_wait, 211)                                                                         \
    X(stream_start_work, 192)                                                                                \
    X(stream_start_wait, 2.61e+03)                                                                           \
    X(stream_band_work, 6.68)                                                                                \
    X(stream_band_wait, 352)                                                                                 \
    X(stream_copy_wait, 178)                                                                                 \
    X(stream_load_work, 0.0326)                                                                              \
    X(stream_filter_share, 1.27)                                                                             \
    X(stream_step_work, 2.56)                                                                                \
    X(stream_item_work, 59)                                                                                  \
    X(stream_serial_share, 2.09)                                                                             \
    X(stream_memory_share, 0.00872)                                                                          \
    X(cluster_wait, 1.41e+03)                                                                                \
    X(cluster_crowd_share, 0.401)                                                                            \
    X(stream_spread_share, 0.00988)                                                                          \
    X(mlp_step_work, 30.5)                                                                                   \
    X(mlp_smooth_work, 231)                                                                                  \
    X(mlp_plain_work, 32.5)                                                                                  \
    X(mlp_stream_wait, 847)                                                                                  \
    X(mlp_chunk_wait, 58.4)                                                                                  \
    X(mlp_tile_work, 20)                                                                                     \
    X(mlp_tile_wait, 389)                                                                                    \
    X(mlp_start_wait, 538)                                                                                   \
    X(rows_start_work, 7.73)                                                                                 \
    X(rows_load_work, 0.675)                                                                                 \
    X(rows_filter_share, 1.21)                                                                               \
    X(rows_start_wait, 236)                                                                                  \
    X(rows_serial_share, 1.03)                                                                               \
    X(planar_l2_byte, 0.0092)                                                                                \
    X(planar_memory_byte, 0.00026)                                                                           \
    X(planar_cached_byte, 0.000188)                                                                          \
    X(planar_reread_share, 0.408)                                                                            \
    X(planar_serial_share, 0.263)                                                                            \
    X(planar_neighbour_share, 0.674)                                                                         \
    X(planar_whole_waves, 45.5)

#endif
