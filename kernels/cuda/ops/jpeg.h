// From plain JPEGs to libjpeg's very pixels. A photo for which that is in doubt is marked, and left to
// libjpeg.
#ifndef TFUSE_KERNELS_CUDA_OPS_JPEG_H
#define TFUSE_KERNELS_CUDA_OPS_JPEG_H

#include "kernels/cuda/runtime.h"
#include "kernels/plain_jpeg.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { TFUSE_CUDA_SCAN_MARGIN = 16 }; // bytes that may be read past a scan's end

// It lies on the device, as does all that it points at, aligned to 16.
typedef struct {
    tfuse_plain_jpeg form;
    const uint32_t *scan;
    const tfuse_scan_part *parts; // and one more, for the end
    int part_count;
    int16_t *coefficients;    // [blocks][64], both in the file's order
    unsigned char *planes[3]; // of whole units
    int pitches[3];
    unsigned char *rgb; // tight; it may take the coefficients' place. A grey photo needs none.
    int *doubtful;      // set, and never cleared; may be pinned host memory
} tfuse_cuda_jpeg;

// The steps, in order. Their last arguments are the most of any photo.
int tfuse_cuda_read_scans(const tfuse_cuda_queue *queue, const tfuse_cuda_jpeg *photos, int count, int parts);
int tfuse_cuda_blocks_to_planes(const tfuse_cuda_queue *queue, const tfuse_cuda_jpeg *photos, int count,
                                int blocks);
int tfuse_cuda_planes_to_rgb(const tfuse_cuda_queue *queue, const tfuse_cuda_jpeg *photos, int count,
                             int rows);

#ifdef __cplusplus
}
#endif

#endif
