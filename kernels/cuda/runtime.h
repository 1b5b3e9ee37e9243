// The CUDA runtime, as the C code sees it. Calls and launchers return 0, a CUDA error code or one of those
// below. Nothing here waits for the whole device, which would break another thread's capture of a graph.
#ifndef TFUSE_KERNELS_CUDA_RUNTIME_H
#define TFUSE_KERNELS_CUDA_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TFUSE_CUDA_OUT_OF_MEMORY = 2,  // CUDA's own code
    TFUSE_CUDA_NOT_RESIDENT = 720, // its code for a cooperative launch that the device has no room for
    TFUSE_CUDA_NO_DRIVER = -1,
    TFUSE_CUDA_OLD_DRIVER = -2,
    TFUSE_CUDA_NO_BLAS = -3,
    TFUSE_CUDA_BLAS_FAILED = -4,
    TFUSE_CUDA_TOO_LARGE = -5, // more work than one launch can index
    TFUSE_CUDA_NO_KERNEL = -6,
};

const char *tfuse_cuda_error_text(int code); // for CUDA's own codes, which are positive
int tfuse_cuda_version(void);                // the major one, of the toolkit that made this build

// ---- Devices

typedef struct tfuse_cuda_device {
    int index;
    char name[256];
    int capability; // 90 for sm_90
    int multiprocessors;
    int shared_per_block, shared_per_multiprocessor; // bytes, the most that a kernel may ask for
    int l2_bytes;
    bool
        has_small_arguments; // a kernel takes at most 4 KB: the toolkit or the driver is older than CUDA 12.1
    size_t memory_bytes;
    double megahertz,
        bytes_per_microsecond; // the peak clock and memory bandwidth; a small card's where unknown
} tfuse_cuda_device;

// These two do not start to use a device.
int tfuse_cuda_count_devices(int *count);
int tfuse_cuda_describe(int index, tfuse_cuda_device *device);

// Every call below, and every launcher, runs between these two, which may nest. They make a device current
// and let the thread allocate while others capture, and then put back what the caller had.
typedef struct {
    int capture_mode;
} tfuse_cuda_visit;

int tfuse_cuda_enter(int index, tfuse_cuda_visit *visit);
void tfuse_cuda_leave(const tfuse_cuda_visit *visit);

// The architecture that the code which this device runs was compiled for: 80 even on an sm_90 card, if the
// driver made it from sm_80's PTX. Fails if the build has no code for the device.
int tfuse_cuda_code_architecture(int *architecture);

// ---- Memory. A call with an `index` enters that device itself, and has ended when it returns.

int tfuse_cuda_allocate(int index, size_t bytes, void **memory);
void tfuse_cuda_release(int index, void *memory);
int tfuse_cuda_copy(int index, void *to, const void *from, size_t bytes); // in either direction
int tfuse_cuda_clear(int index, void *memory, size_t bytes);

// Host memory that kernels read and write in place. Released blocks are kept for the next request.
int tfuse_cuda_allocate_pinned(size_t bytes, void **memory);
void tfuse_cuda_release_pinned(void *memory);

// Whether kernels can read these host bytes at the same address.
bool tfuse_cuda_is_pinned(const void *memory, size_t bytes);

// ---- Tensor maps, which tell Hopper's copy engine (TMA) how an array lies in device memory

// A kernel finds it among its __grid_constant__ arguments, at a multiple of 64 bytes.
typedef struct {
    unsigned char bytes[128];
} tfuse_tensor_map;

// The axes are channels, columns, rows and images. What lies outside reads as 0.
typedef struct {
    void *data;        // a multiple of 16, as the strides are
    int element_bytes; // 1, 2 or 4
    size_t extent[4];
    size_t stride[3]; // in bytes, of all axes but the first
    int swizzle;      // 0, or the bytes of a copy's channels in shared memory: 32, 64 or 128
} tfuse_cuda_array;

// A walk through pixels (im2col): along a row, then down the rows, then on to the next image. It may start
// and end up to 127 pixels from the map's edges. Pairs are columns, rows.
typedef struct {
    int channels, pixels; // of one copy; at most 256 and 1024
    int first[2], count[2];
    int step[2]; // at most 8
} tfuse_cuda_walk;

// For copies of boxes of at most 256 along each axis, or of stretches of a walk.
int tfuse_cuda_map_boxes(const tfuse_cuda_array *array, const int box[4], tfuse_tensor_map *map);
int tfuse_cuda_map_walk(const tfuse_cuda_array *array, const tfuse_cuda_walk *walk, tfuse_tensor_map *map);

// ---- Streams, graphs and timers. What destroys takes NULL.

typedef struct tfuse_cuda_queue {
    void *stream;
    bool dependent_launch; // kernels may start early; set only where the loaded code has the matching wait
    int track;             // 0, or 1 for a context's second stream
    unsigned *arrivals;    // a word of device memory, at first 0, at which a launch's thread blocks meet
} tfuse_cuda_queue;

int tfuse_cuda_stream_create(void **stream); // independent of the default stream
void tfuse_cuda_stream_destroy(void *stream);
int tfuse_cuda_stream_wait(void *stream);

// A hint for the stream's kernels, and for graphs of them: L2 gives up these bytes first. It is left out
// where they are more than the device takes a hint for.
void tfuse_cuda_stream_evict_first(int index, void *stream, void *memory, size_t bytes);

// These two do not wait. The first copies in any direction; after the second, the waiter's next work starts
// when the leader's work so far has ended. Following also takes a stream into a capture, and back out.
int tfuse_cuda_copy_on(void *stream, void *to, const void *from, size_t bytes);
int tfuse_cuda_stream_follow(void *waiter, void *leader);

// Launches between the two become a graph. The second must follow even if a launch has failed.
int tfuse_cuda_capture_begin(void *stream);
int tfuse_cuda_capture_end(void *stream, void **graph);

int tfuse_cuda_graph_launch(void *graph, void *stream);
void tfuse_cuda_graph_destroy(void *graph);

// Device time for one of `replays` launches of the graph, back to back.
int tfuse_cuda_graph_time(void *graph, void *stream, int replays, double *microseconds);

// NVTX ranges, for profilers.
void tfuse_cuda_range_begin(const char *name);
void tfuse_cuda_range_end(void);

#ifdef __cplusplus
}
#endif

#endif
