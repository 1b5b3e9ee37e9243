// The cost model's part for the band kernels.
#ifndef TFUSE_KERNELS_CUDA_BAND_COST_H
#define TFUSE_KERNELS_CUDA_BAND_COST_H

// In nanoseconds of one scheduler, as `tune fit-special` prints them.
#define TFUSE_BAND_COSTS(X)                                                                                  \
    X(band_launch, 285)                                                                                      \
    X(band_start, 86.9)                                                                                      \
    X(band_staged_byte, 0.00316)                                                                             \
    X(band_copy, 2.49)                                                                                       \
    X(band_slice, 20)                                                                                        \
    X(band_step, 8.63)                                                                                       \
    X(band_clamp, 8.08)                                                                                      \
    X(band_hard, 21.6)                                                                                       \
    X(band_filter, 32.7)                                                                                     \
    X(band_dense, 78.2)                                                                                      \
    X(band_unit, 4.3)                                                                                        \
    X(band_store, 1.48)                                                                                      \
    X(band_residual, 46.3)                                                                                   \
    X(band_input_wait, 1.55e+03)                                                                             \
    X(band_slice_wait, 17.9)                                                                                 \
    X(band_serial_share, 1.69)                                                                               \
    X(band_spill_share, 0.16)                                                                                \
    X(band_whole_waves, 18.9)                                                                                \
    X(band_memory_byte, 0.000226)                                                                            \
    X(band_cached_byte, 0.000202)

#endif
