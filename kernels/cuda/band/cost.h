// The cost model's part for the band kernels.
#ifndef TFUSE_KERNELS_CUDA_BAND_COST_H
#define TFUSE_KERNELS_CUDA_BAND_COST_H

// In nanoseconds of one scheduler, as `tune fit-special` prints them.
#define TFUSE_BAND_COSTS(X)                                                                                  \
    X(band_launch, 1500)                                                                                     \
    X(band_start, 150)                                                                                       \
    X(band_copy, 5)                                                                                          \
    X(band_slice, 50)                                                                                        \
    X(band_step, 6)                                                                                          \
    X(band_clamp, 9)                                                                                         \
    X(band_smooth, 40)                                                                                       \
    X(band_hard, 16)                                                                                         \
    X(band_filter, 45)                                                                                       \
    X(band_dense, 190)                                                                                       \
    X(band_unit, 3)                                                                                          \
    X(band_store, 6)                                                                                         \
    X(band_residual, 5)                                                                                      \
    X(band_hidden, 15)                                                                                       \
    X(band_input_wait, 700)                                                                                  \
    X(band_slice_wait, 100)                                                                                  \
    X(band_serial_share, 1.5)                                                                                \
    X(band_spill_share, 0.1)                                                                                 \
    X(band_whole_waves, 1)                                                                                   \
    X(band_memory_byte, 0.00034)                                                                             \
    X(band_cached_byte, 0.00018)

#endif
