// What passes between a family's host code, in C, and its kernels.
#ifndef TFUSE_KERNELS_CUDA_KERNEL_H
#define TFUSE_KERNELS_CUDA_KERNEL_H

#include "kernels/cuda/runtime.h"

#include <stdint.h>

enum { TFUSE_ARGUMENT_BYTES = 4096 };

typedef struct tfuse_call {
    int64_t blocks, shared_bytes;
    int threads, cluster;
    void *arguments;               // the kernel's own struct, aligned to 64 bytes
    const struct tfuse_call *next; // of a leg: the one after it in the same launch, or NULL
} tfuse_call;

// tile/kernel.cuh makes one of a __global__ function. Both functions return 0 or an error code.
typedef struct {
    int most_threads; // that its registers allow on one multiprocessor; 0 if `launch` shapes the grid itself
    int (*load)(const tfuse_call *call, const tfuse_cuda_device *gpu); // may be NULL
    int (*launch)(const tfuse_call *call, const tfuse_cuda_queue *queue);
} tfuse_kernel;

// What one context needs for cuBLASLt, which loads at first use. Start from zeros but for `device`, and end
// by releasing `workspace`.
typedef struct tfuse_cuda_blas {
    int device;
    void *workspace;
    size_t workspace_bytes; // half for each track
} tfuse_cuda_blas;

// Declares a family's kernels for both languages.
#ifdef __cplusplus
#define TFUSE_KERNELS extern "C" const tfuse_kernel
#else
#define TFUSE_KERNELS extern const tfuse_kernel
#endif

#endif
