// What kernels compute on: batches of channels-last maps, and the windows that slide over them.
#ifndef TFUSE_KERNELS_TENSOR_H
#define TFUSE_KERNELS_TENSOR_H

#include <stddef.h>

// Element (image, y, x, channel) lies at ((image * h + y) * w + x) * pitch + channel.
// On the CPU elements are floats and pitch is c. On a GPU they are halves or floats, pitch is c rounded up
// to 8, and whoever writes a tensor writes finite values to the channels from c to pitch.
typedef struct {
    void *data;
    int n, h, w, c, pitch;
} tfuse_tensor;

typedef struct {
    int size[2], stride[2], dilation[2]; // height, width
    int pad[4];                          // top, left, bottom, right
} tfuse_window;

static inline size_t tfuse_tensor_pixels(const tfuse_tensor *tensor) {
    return (size_t)tensor->n * (size_t)tensor->h * (size_t)tensor->w;
}

#endif
