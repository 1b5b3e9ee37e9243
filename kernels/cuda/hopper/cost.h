// The cost model's part for these kernels.
#ifndef TFUSE_KERNELS_CUDA_HOPPER_COST_H
#define TFUSE_KERNELS_CUDA_HOPPER_COST_H

// In nanoseconds, as `tune fit-special` prints them. block/cost.h says what a `work` and a `wait` are.
#define TFUSE_HOPPER_COSTS(X)                                                                                \
    X(planar_launch, 76.8)                                                                                   \
    X(planar_start_wait, 26.4)                                                                               \
    X(planar_start_work, 52.9)                                                                               \
    X(planes_wait, 586)                                                                                      \
    X(gather_round_wait, 41)                                                                                 \
    X(flat_copy_work, 0.474)                                                                                 \
    X(window_copy_work, 3.46)                                                                                \
    X(strip_copy_work, 5.23)                                                                                 \
    X(strip_start_work, 63.6)                                                                                \
    X(strip_start_wait, 218)                                                                                 \
    X(strip_load_work, 0.032)                                                                                \
    X(strip_load_wait, 290)                                                                                  \
    X(strip_tap_work, 2.39)                                                                                  \
    X(strip_emit_work, 0.0793)                                                                               \
    X(strip_store_work, 0.117)                                                                               \
    X(strip_clamp_work, 0.468)                                                                               \
    X(strip_smooth_work, 1.27)                                                                               \
    X(strip_hard_work, 0.25)                                                                                 \
    X(strip_row_work, 7.16)                                                                                  \
    X(strip_row_wait, 79.3)                                                                                  \
    X(strip_serial_share, 1.48)                                                                              \
    X(chunk_start_work, 46.1)                                                                                \
    X(chunk_start_wait, 409)                                                                                 \
    X(chunk_copy_wait, 325)                                                                                  \
    X(chunk_step_work, 0.41)                                                                                 \
    X(chunk_step_wait, 15.5)                                                                                 \
    X(chunk_share_wait, 983)                                                                                 \
    X(chunk_uneven_share, 0.667)                                                                             \
    X(wgmma_work, 0.256)                                                                                     \
    X(wgmma_wait, 38.9)                                                                                      \
    X(wgmma_serial_share, 0.496)                                                                             \
    X(item_start_work, 4.34)                                                                                 \
    X(item_wait, 202)                                                                                        \
    X(item_store_work, 0.51)                                                                                 \
    X(item_smooth_work, 0.146)                                                                               \
    X(item_store_wait, 7.09)                                                                                 \
    X(item_residual_work, 0.0722)                                                                            \
    X(item_residual_wait, 239)                                                                               \
    X(planar_gate_wait, 696)                                                                                 \
    X(planar_share_wait, 4.12)                                                                               \
    X(planar_excite_wait, 466)                                                                               \
    X(planar_excite_fetch_wait, 211)                                                                         \
    X(stream_start_wait, 2.2e+03)                                                                            \
    X(stream_band_work, 12)                                                                                  \
    X(stream_band_wait, 571)                                                                                 \
    X(stream_filter_share, 0.832)                                                                            \
    X(stream_step_work, 15.9)                                                                                \
    X(stream_item_work, 211)                                                                                 \
    X(stream_serial_share, 1.94)                                                                             \
    X(stream_memory_share, 0.0205)                                                                           \
    X(cluster_wait, 1.47e+03)                                                                                \
    X(cluster_crowd_share, 0.352)                                                                            \
    X(stream_tail_share, 0.216)                                                                              \
    X(rows_overwrite_wait, 89.1)                                                                             \
    X(stream_memory_byte, 0.000283)                                                                          \
    X(stream_neighbour_share, 0.443)                                                                         \
    X(mlp_step_work, 30.5)                                                                                   \
    X(mlp_smooth_work, 231)                                                                                  \
    X(mlp_plain_work, 32.5)                                                                                  \
    X(mlp_stream_wait, 847)                                                                                  \
    X(mlp_chunk_wait, 58.4)                                                                                  \
    X(mlp_tile_work, 20)                                                                                     \
    X(mlp_tile_wait, 389)                                                                                    \
    X(mlp_start_wait, 538)                                                                                   \
    X(rows_start_work, 14.4)                                                                                 \
    X(rows_load_work, 0.368)                                                                                 \
    X(rows_filter_share, 1.21)                                                                               \
    X(rows_start_wait, 136)                                                                                  \
    X(rows_serial_share, 1.15)                                                                               \
    X(planar_l2_byte, 0.0092)                                                                                \
    X(planar_memory_byte, 0.000226)                                                                          \
    X(planar_cached_byte, 0.000157)                                                                          \
    X(planar_reread_share, 0.395)                                                                            \
    X(planar_serial_share, 0.392)                                                                            \
    X(planar_neighbour_share, 0.69)                                                                          \
    X(planar_whole_waves, 45.5)

#endif
