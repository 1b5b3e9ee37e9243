// The tool that fits the cost model of kernels/cuda/block/cost.h. docs/kernel.md says how to use it.
#ifndef TFUSE_TESTS_TUNE_TUNE_H
#define TFUSE_TESTS_TUNE_TUNE_H

#include "kernels/cuda/block/cost.h"

#include <stdio.h>

// A file of timings is a tfuse_cuda_device and then these, as they lie in memory.
typedef struct {
    tfuse_chain chain;
    float blas_microseconds; // 0 unless the chain is one pointwise product
    int count;               // of the timings that follow
} timed_chain;

typedef struct {
    tfuse_schedule schedule;
    float microseconds;
} timing;

// Times many schedules of each launch that the models, given as ARCHITECTURE:BATCH, might make.
int measure(const char *path, char **models, int count);

// Prints the constants that explain the timings best.
int fit(char **paths, int count);

// Writes a model with seeded weights.
int write_model(const char *architecture, const char *path);

bool same_chain(const tfuse_chain *a, const tfuse_chain *b);
int faster(const void *a, const void *b); // orders timings
void print_chain(FILE *file, const tfuse_chain *chain);
void print_schedule(FILE *file, const tfuse_schedule *schedule);

#endif
