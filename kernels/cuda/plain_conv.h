// Any convolution on ordinary FP32 arithmetic: the path of FP32 precision, and the last resort of FP16.
#ifndef TFUSE_KERNELS_CUDA_PLAIN_CONV_H
#define TFUSE_KERNELS_CUDA_PLAIN_CONV_H

#include "kernels/activation.h"
#include "kernels/cuda/runtime.h"
#include "kernels/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

// output = activation(convolution + bias + residual). The weights are floats whatever the tensors hold.
typedef struct {
    tfuse_window window;
    int groups, group_inputs, group_outputs;
    tfuse_activation activation;
    const float *weights; // packed, on the device
    const float *bias;    // readable up to the output's pitch, or NULL
} tfuse_cuda_plain_conv;

size_t tfuse_cuda_plain_conv_packed_bytes(const tfuse_cuda_plain_conv *conv);

// From [out][in / groups][height][width] to zeroed host memory.
void tfuse_cuda_plain_conv_pack(const tfuse_cuda_plain_conv *conv, const float *weights, float *packed);

// The input may have any pitch. `residual` may be NULL.
int tfuse_cuda_plain_conv_run(const tfuse_cuda_queue *queue, bool half, const tfuse_tensor *input,
                              const tfuse_tensor *output, const void *residual,
                              const tfuse_cuda_plain_conv *conv);

#ifdef __cplusplus
}
#endif

#endif
