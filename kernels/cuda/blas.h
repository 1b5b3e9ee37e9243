// Matrix products through cuBLASLt, which is large and is therefore loaded only when a product needs it.
#ifndef TFUSE_KERNELS_CUDA_BLAS_H
#define TFUSE_KERNELS_CUDA_BLAS_H

#include "kernels/cuda/runtime.h"

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// What one context needs for its products. Start from zeros but for `device`, and end by releasing
// `workspace`.
typedef struct tfuse_cuda_blas {
    int device;
    void *handle, *workspace;
    size_t workspace_bytes; // half for each lane
    double macs;            // of all the products planned
} tfuse_cuda_blas;

typedef enum { TFUSE_EPILOGUE_NONE, TFUSE_EPILOGUE_RELU, TFUSE_EPILOGUE_GELU_TANH } tfuse_cuda_epilogue;

// output[rows][outputs] = epilogue(input[rows][inputs] weights[outputs][inputs]^T + bias + residual), summed
// in FP32. `inputs` and `outputs` are multiples of 8, and every pointer is aligned to 256 bytes.
typedef struct {
    bool half; // the type of every operand, the bias too
    int inputs, outputs;
    tfuse_cuda_epilogue epilogue;
    const void *weights, *bias; // the bias may be NULL
    uint64_t algorithm[8];      // set by tfuse_cuda_product_plan
} tfuse_cuda_product;

// Picks the algorithm for up to `rows` rows.
int tfuse_cuda_product_plan(tfuse_cuda_blas *blas, tfuse_cuda_product *product, size_t rows);

// Neither allocates nor waits. `residual` may be NULL.
int tfuse_cuda_product_run(const tfuse_cuda_queue *queue, const tfuse_cuda_blas *blas,
                           const tfuse_cuda_product *product, size_t rows, const void *input,
                           const void *residual, void *output);

#ifdef __cplusplus
}
#endif

#endif
