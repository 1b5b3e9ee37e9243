// The one cost model. A family counts what the warps of a thread block do, phase by phase, and the model
// turns that into time from the rates and latencies of the hardware.
#ifndef TFUSE_KERNELS_CUDA_WAVE_H
#define TFUSE_KERNELS_CUDA_WAVE_H

#include "kernels/cuda/family.h"

// A count that the compiler decides, or a quantity of the hardware within its possible range. `tune fit`
// adjusts these to timings, and writes them back to the source.
#ifndef FITTED_IN
#define FITTED_IN(value, least, most) ((double)(value))
#endif
#define FITTED(value) FITTED_IN(value, 0, 1e4)

// What one warp does in one go.
typedef struct {
    double instructions; // but for the products
    double mma, wgmma;   // products, in units of 16 x 8 x 16
    double lines;        // accesses of 128 bytes to shared memory or L1
    double stalls;       // waits for a result from the same multiprocessor
    double trips;        // waits for L2
    double bytes;        // to and from L2
} tfuse_item;

// One thread block, summed over its phases.
typedef struct {
    const tfuse_binding *binding;
    int warps;
    double work, alone;  // clocks for which it occupies the multiprocessor, and that it takes with no other
    double early;        // of `alone`: what comes before it waits for the previous kernel
    double tiles;        // how many such the launch has; it starts as the number of thread blocks
    double fill;         // the share of them that is not cut off by an edge
    double memory_bytes; // of the launch; it starts as the least possible
    bool prefetches;     // its loads run beside its own arithmetic
    double clash;        // how far the two then still add up, from 0 to 3; it starts as the usual
} tfuse_tally;

tfuse_tally tfuse_start_tally(const tfuse_binding *b);

// The slowest warp has `rounds` of the items. With 0, they are dealt out evenly.
void tfuse_add_phase(tfuse_tally *t, int items, int rounds, tfuse_item item);

// The instructions that activate and round a pair of values in each lane.
double tfuse_activation_instructions(tfuse_activation activation);

int tfuse_resident_blocks(const tfuse_binding *b); // on one multiprocessor

int tfuse_usable_multiprocessors(const tfuse_binding *b); // by its clusters

// The share of a second reading of these bytes that L1 cannot serve.
double tfuse_l1_misses(const tfuse_binding *b, double bytes);

double tfuse_microseconds(const tfuse_tally *t);

// Of one multiprocessor in a clock, with FP32 sums.
int tfuse_peak_macs(const tfuse_cuda_device *gpu, tfuse_type type);

// For a launch that only moves these bytes.
double tfuse_copy_microseconds(const tfuse_cuda_device *gpu, double bytes);

#endif
