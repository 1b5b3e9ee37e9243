#ifndef TFUSE_KERNELS_CUDA_RESIDENT_FAMILY_H
#define TFUSE_KERNELS_CUDA_RESIDENT_FAMILY_H

#include "kernels/cuda/resident/arguments.h"
#include "kernels/cuda/tile/layout.h"

typedef struct {
    int kilobytes; // of shared memory, at most; the rest is L1, through which the weights come
    int ranks;     // thread blocks that share an image's wide channels
} configuration;

// A block is [d] p [d [stex]] and then p or v. These are its stages, or NULL.
typedef struct {
    const tfuse_stage *leading, *expand, *filter, *squeeze, *last;
} tfuse_block;

// Reads the block that starts at that stage. Its `last` is NULL if there is none that the kernel can run.
tfuse_block tfuse_read_block(const tfuse_problem *problem, int first);

bool tfuse_bind_chores(tfuse_binding *b, const void *chosen);

static inline bool tfuse_is_large(const tfuse_tensor *value) {
    return value->h > TFUSE_PATCH || value->w > TFUSE_PATCH;
}

// ---- pack.c

// Each rank has a slice of a stage's weights, with zeros where the stage has none. Ranks share either the
// groups, or the steps; then the first has the biases.
typedef struct {
    int ranks, groups, steps; // a filter has no steps
    bool large;               // a filter's planes
} tfuse_slicing;

// A slice is fragments and then their biases, or a record of taps for each item.
const char *tfuse_sliced_weights(tfuse_binding *b, const tfuse_stage *stage, tfuse_slicing slicing);
int tfuse_slice_bytes(const tfuse_stage *stage, tfuse_slicing slicing);

static inline int tfuse_tap_record_bytes(const tfuse_stage *filter) {
    return TFUSE_FRAGMENT_BYTES * tfuse_ceil_div(tfuse_taps_of(filter) + 1, 4);
}

#endif
