// The CUDA runtime, as the C code sees it. Calls and launchers return 0 or a CUDA error code.
#ifndef TFUSE_KERNELS_CUDA_RUNTIME_H
#define TFUSE_KERNELS_CUDA_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tfuse_cuda_device {
    int index;
    char name[256];
    int capability; // 90 for sm_90
    int multiprocessors;
    int shared_per_block, shared_per_multiprocessor; // bytes, the most that a kernel may ask for
} tfuse_cuda_device;

typedef struct tfuse_cuda_queue {
    void *stream;
    bool dependent_launch; // kernels may start early; set only where the loaded code has the matching wait
} tfuse_cuda_queue;

const char *tfuse_cuda_error_text(int code);

#ifdef __cplusplus
}
#endif

#endif
