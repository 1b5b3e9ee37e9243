// What the files of the CUDA back end share.
#ifndef TFUSE_ENGINE_CUDA_BACKEND_H
#define TFUSE_ENGINE_CUDA_BACKEND_H

#include "engine/cuda/plan.h"
#include "kernels/cuda/ops/transfer.h"

enum {
    TFUSE_CUDA_LARGE_BYTES = 1 << 20, // of pixels, from which on the copy engine brings them
    TFUSE_CUDA_PIXEL_ALIGNMENT = 16,  // of those that a kernel reads
    TFUSE_CUDA_MOST_COPIERS = 8,      // one core copies at about a fifth of the bus's rate
    TFUSE_CUDA_BUS_BYTES = 53000,     // in a microsecond, on PCIe 5; a slower bus only hides more
    TFUSE_CUDA_PIECES = 4
};

struct tfuse_device {
    tfuse_cuda_device gpu;
    tfuse_device_facts facts;
    bool half;
    tfuse_cuda_queue queue;
    tfuse_cuda_blas blas;
    const tfuse_target *target;

    // Steps are prepared between `open` and `attach`, and need the device to be current all that time.
    bool preparing;
    tfuse_cuda_visit preparation;

    tfuse_plan *plan;
    void *graph;            // every launch of the plan on a full batch
    void *second_stream;    // if it has tracks or pieces
    void *whole_graph;      // or NULL: from the staged bytes of a small batch to its staged output
    unsigned char *landing; // on the device, for the bytes of a large batch

    // Where pieces are in use. Their graphs lead from the landing to the joint, and the late one from there.
    void *upload_stream, *piece_graphs[TFUSE_CUDA_PIECES], *late_graph;

    // Pinned host memory, which kernels read and write across the bus.
    unsigned char *staged_input;
    size_t staged_input_bytes;
    float *staged_outputs;
    tfuse_cuda_progress *progress;  // of the staged input, for the whole graph
    int *overflowed;                // set by an output that is not finite
    int threads;                    // the caller's limit, or 0
    struct tfuse_cpu_pool *copiers; // NULL where batches are small
};

// Where a track's launches go.
static inline tfuse_cuda_queue tfuse_cuda_track(const tfuse_device *device, int track) {
    return (tfuse_cuda_queue){track ? device->second_stream : device->queue.stream,
                              device->queue.dependent_launch, track, device->queue.arrivals + track};
}

// Waits for all the device's streams. Returns 0 or a CUDA error code.
int tfuse_cuda_wait(const tfuse_device *device);

// Some images of a batch, and the stream that works on them.
typedef struct {
    void *stream;
    size_t first;
    int count;
    tfuse_cuda_progress *progress; // if the host is still writing their pixels
} tfuse_cuda_share;

static inline size_t tfuse_cuda_picture_bytes(const tfuse_plan *plan) {
    return (size_t)plan->steps[0].output.h * plan->steps[0].output.w * 3;
}

// feed.c. An input points at the share's first image, and outputs at the batch's.
bool tfuse_cuda_convert_planes(const tfuse_device *device, tfuse_cuda_share images, const float *planes);
bool tfuse_cuda_convert_pixels(const tfuse_device *device, tfuse_cuda_share images, const unsigned char *rgb);
bool tfuse_cuda_convert_pictures(const tfuse_device *device, void *stream, const tfuse_feed *feed);
bool tfuse_cuda_convert_outputs(const tfuse_device *device, tfuse_cuda_share images, float *const *outputs,
                                bool early);
bool tfuse_cuda_enqueue(tfuse_device *device, const tfuse_feed *feed, float *const *outputs, void *stream);

tfuse_cuda_picture tfuse_cuda_picture_of(const tfuse_image *image);

// The model's rule without pictures, and a picture with its place in the input.
tfuse_cuda_resizing tfuse_cuda_resizing_of(const tfuse_device *device);
tfuse_cuda_picture tfuse_cuda_placed(const tfuse_device *device, tfuse_cuda_picture picture);

// decoder.c
extern const tfuse_jpeg_service tfuse_cuda_jpeg_service;

// staging.c. It is set up with the device current, and adds what it takes there to *bytes.
bool tfuse_cuda_set_up_staging(tfuse_device *device, size_t *bytes);
bool tfuse_cuda_run(tfuse_device *device, const tfuse_feed *feed, float *const *outputs);
bool tfuse_cuda_was_finite(const tfuse_device *device);

// upload.c. The first copies to pinned memory. The second starts a feed's way to the landing, and the pieces
// too.
void tfuse_cuda_stage(unsigned char *to, const unsigned char *from, size_t bytes);
bool tfuse_cuda_upload(const tfuse_device *device, const tfuse_feed *feed, bool in_pieces);

// pieces.c. A piece starts behind the upload stream's work, and the last one takes the batch to its outputs.
void tfuse_cuda_choose_pieces(const tfuse_device *device, tfuse_plan *plan);
bool tfuse_cuda_capture_pieces(tfuse_device *device, bool own_tiles);
void tfuse_cuda_drop_pieces(tfuse_device *device);
bool tfuse_cuda_start_piece(const tfuse_device *device, int piece);

// lane.c
extern const tfuse_lane_service tfuse_cuda_lane_service;

// timing.c
bool tfuse_cuda_time(tfuse_device *device, double *microseconds, int count);
bool tfuse_cuda_profile(tfuse_device *device, double *microseconds);
void tfuse_cuda_ceilings(const tfuse_device *device, double *macs, double *bytes);

// graphs.c. Launches steps `first` to `end` - 1 on one of a full batch's `count` tracks or pieces.
bool tfuse_cuda_launch_share(tfuse_plan *plan, tfuse_cuda_queue queue, int index, int count, int first,
                             int end);

// One graph of all tracks, from a step on.
bool tfuse_cuda_capture_pass(const tfuse_device *device, int first, void **graph);

// Ends a capture. If the launches have failed, that failure stands and there is no
// graph.
bool tfuse_cuda_finish_capture(void *stream, bool launched, void **graph);

#endif
