#ifndef TFUSE_KERNELS_CUDA_RELAY_FAMILY_H
#define TFUSE_KERNELS_CUDA_RELAY_FAMILY_H

#include "kernels/cuda/relay/arguments.h"
#include "kernels/cuda/tile/layout.h"

// A tile of the leg's last map.
typedef struct {
    int rows, columns, groups;
} configuration;

// The stage that gives that map. A mean may follow it.
static inline const tfuse_stage *tfuse_tiled_stage(const tfuse_problem *problem) {
    return tfuse_last_stage(problem) - (problem->count > 1 && problem->form[problem->count - 1] == 'v');
}

bool tfuse_bind_leg(tfuse_binding *b, const void *chosen);

#endif
