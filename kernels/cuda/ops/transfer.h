// The ways into a network's input and out of its outputs. The other side may be device or pinned host memory.
#ifndef TFUSE_KERNELS_CUDA_OPS_TRANSFER_H
#define TFUSE_KERNELS_CUDA_OPS_TRANSFER_H

#include "kernels/colour.h"
#include "kernels/cuda/runtime.h"
#include "kernels/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

// byte x scale + shift, for each of the tensor's channels. Both are 0 for a channel that it lacks.
typedef struct {
    float scale[3], shift[3];
    bool reversed, grey; // the channels are blue, green and red; or each is Pillow's luma
} tfuse_cuda_normalization;

// From and to floats in [n][c][h][w] order. Here the tensor's pitch may be any multiple of 4. A value
// that is not finite sets *overflowed.
int tfuse_cuda_from_planes(const tfuse_cuda_queue *queue, const float *planes, const tfuse_tensor *tensor);
int tfuse_cuda_to_planes(const tfuse_cuda_queue *queue, const tfuse_tensor *tensor, float *planes,
                         int *overflowed);

enum { TFUSE_CUDA_RUN_BYTES = 3072 }; // of pixels, that one thread block converts

// In pinned memory, one for each run. Reads of one line across the bus take turns, a microsecond each, so
// each has its own line.
typedef struct {
    unsigned is_written;
    unsigned was_late; // in the first only: the kernel has given up waiting for some run
    char rest_of_line[120];
} tfuse_cuda_progress;

// From tight RGB bytes, aligned to 16, to a tensor of one channel or three. `progress` is NULL unless the
// host is still writing them.
int tfuse_cuda_from_bytes(const tfuse_cuda_queue *queue, const unsigned char *rgb,
                          tfuse_cuda_progress *progress, const tfuse_cuda_normalization *normalization,
                          const tfuse_tensor *tensor);

// A picture, the size that it is resized to, and the corner of the crop in that. A negative corner leaves a
// border.
typedef struct {
    const unsigned char *pixels; // the top left one; NULL for a frame
    ptrdiff_t down, across;      // from a pixel to the next, which may turn the picture
    unsigned char offsets[3];    // of red, green and blue in a pixel
    bool down_first;             // the order of the two passes
    int height, width, resized_height, resized_width, top, left;
    tfuse_yuv frame;
} tfuse_cuda_picture;

enum { TFUSE_CUDA_MAX_PICTURES = 28 }; // they travel in the kernel's arguments, which hold 4 KB

// Each is named for its filter, and is that filter's reach in pixels.
enum { TFUSE_CUDA_NEAREST, TFUSE_CUDA_BILINEAR, TFUSE_CUDA_BICUBIC, TFUSE_CUDA_LANCZOS };

typedef struct {
    int reach;
    unsigned char border[3]; // red, green and blue
    tfuse_cuda_normalization normalization;
    tfuse_cuda_picture pictures[TFUSE_CUDA_MAX_PICTURES]; // one for each image of the tensor
} tfuse_cuda_resizing;

// Resizes with Pillow's arithmetic, crops and normalises, to a tensor of one channel or three.
int tfuse_cuda_from_pictures(const tfuse_cuda_queue *queue, const tfuse_cuda_resizing *resizing,
                             const tfuse_tensor *tensor);

// Resizes and crops alone, to [count][height][width][3] bytes on the device.
int tfuse_cuda_fit_pictures(const tfuse_cuda_queue *queue, const tfuse_cuda_resizing *resizing, int count,
                            int height, int width, unsigned char *rgb);

#ifdef __cplusplus
}
#endif

#endif
