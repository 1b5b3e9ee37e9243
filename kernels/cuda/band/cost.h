// The cost model's part for the band kernels.
#ifndef TFUSE_KERNELS_CUDA_BAND_COST_H
#define TFUSE_KERNELS_CUDA_BAND_COST_H

// In nanoseconds of one scheduler, as `tune fit-special` prints them.
#define TFUSE_BAND_COSTS(X)                                                                                  \
    X(band_launch, 1.57e+03)                                                                                 \
    X(band_start, 164)                                                                                       \
    X(band_staged_byte, 0.01)                                                                                \
    X(band_copy, 4.72)                                                                                       \
    X(band_slice, 114)                                                                                       \
    X(band_step, 8.1)                                                                                        \
    X(band_clamp, 11.5)                                                                                      \
    X(band_smooth, 29.6)                                                                                     \
    X(band_hard, 29.2)                                                                                       \
    X(band_filter, 33.3)                                                                                     \
    X(band_dense, 125)                                                                                       \
    X(band_unit, 5.8)                                                                                        \
    X(band_store, 1.77)                                                                                      \
    X(band_residual, 27.9)                                                                                   \
    X(band_hidden, 9.74)                                                                                     \
    X(band_input_wait, 818)                                                                                  \
    X(band_slice_wait, 100)                                                                                  \
    X(band_serial_share, 1.5)                                                                                \
    X(band_spill_share, 0.135)                                                                               \
    X(band_whole_waves, 9.21)                                                                                \
    X(band_memory_byte, 0.000252)                                                                            \
    X(band_cached_byte, 8.76e-05)

#endif
