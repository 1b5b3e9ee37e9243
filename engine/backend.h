// What a context needs from a device. Each back end fills in one table.
#ifndef TFUSE_ENGINE_BACKEND_H
#define TFUSE_ENGINE_BACKEND_H

#include "engine/graph.h"
#include "engine/image.h"
#include "engine/plan/step.h"
#include "engine/tensorfuse.h"

// Where each step's memory lies in the arena.
typedef struct {
    struct tfuse_place *places;
    int tracks; // 2 if the halves of a full batch run side by side, else 1
    size_t front_bytes, track_bytes, piece_bytes;
} tfuse_layout;

// A fused graph at one input size, prepared for up to `batch` images, with its memory in place.
typedef struct {
    tfuse_graph *graph; // borrows the model's weights
    tfuse_step *steps;  // one per node; steps[0] is the input and has no launches
    int batch;
    double microseconds; // as the back end's `cut` predicts; or 0
    int pieces, joint;   // into which a full batch can be cut for the steps before `joint`; or 1 and 0
    void *arena;
    size_t arena_bytes;
    tfuse_layout layouts[2]; // of a plain pass, and of one in pieces
    bool in_pieces;          // picks the layout, for such a pass's early and late steps
} tfuse_plan;

// Points the steps at one of a batch's `count` tracks or pieces. The whole batch is number 0 of 1. Pieces
// whose numbers differ by 2 must not run at once.
void tfuse_plan_enter_share(tfuse_plan *plan, int index, int count);

// A step for each node of the plan's graph, whose output is tight floats, or bytes if the node has levels.
bool tfuse_plan_make_steps(tfuse_plan *plan, int images);

// Gives each step its inputs as they now are.
void tfuse_plan_link(tfuse_plan *plan);

// Runs every launch in order on the first `batch` images of the input, or only those of some steps.
bool tfuse_plan_run(tfuse_plan *plan, const tfuse_runner *runner, int batch);
bool tfuse_plan_run_steps(tfuse_plan *plan, const tfuse_runner *runner, int batch, int first, int end);

// A batch for the plan's input, in the memory of the host or, when enqueued, of the device.
typedef struct {
    int count;
    const float *tensor;         // either [count][c][h][w], already normalised,
    const unsigned char *pixels; // or [count][h][w][3] RGB bytes, resized and cropped,
    const tfuse_image *images;   // or, only when enqueued, pictures of any size
    const tfuse_frame *frames;   // or video frames
} tfuse_feed;

typedef struct tfuse_device tfuse_device; // one context's hold on a back end: threads, or streams and buffers

typedef struct tfuse_lane tfuse_lane; // one thread's way for batches to a device that others use too

// Keeps a device busy with a stream of batches. Only `start` needs the device to itself.
typedef struct {
    // Moves a feed's pixels to the device, or else leaves the feed to `run`. Makes a *lane that is NULL.
    bool (*send)(const tfuse_device *device, const tfuse_feed *feed, tfuse_lane **lane);
    bool (*start)(tfuse_device *device, tfuse_lane *lane, float *const *outputs); // from `allocate_buffer`
    bool (*finish)(const tfuse_device *device, tfuse_lane *lane);
    void (*close)(const tfuse_device *device, tfuse_lane *lane);
} tfuse_lane_service;

// What tfuse_describe_system says of one device.
typedef struct {
    char name[320];      // "cpu (...)" or "cuda:N (...)"
    size_t memory_bytes; // 0 where unknown
} tfuse_device_facts;

// A file for a device to prepare, as tfuse_prepare would.
typedef struct {
    const void *bytes;
    size_t size;
    unsigned char *rgb; // on the host
    tfuse_plain_jpeg form;
    size_t scan;       // its first byte
    bool done;         // or it is left to the CPU
    int height, width; // upright
} tfuse_jpeg_task;

typedef struct tfuse_gpu_decoder tfuse_gpu_decoder; // for one thread at a time, beside the device's runs

typedef struct {
    tfuse_gpu_decoder *(*open)(const tfuse_device *device, bool orient); // NULL on failure
    void (*close)(tfuse_gpu_decoder *decoder);
    void (*prepare)(tfuse_gpu_decoder *decoder, tfuse_jpeg_task *tasks, int count);
} tfuse_jpeg_service;

enum { TFUSE_MAX_JPEG_TASKS = 16 }; // in one call

typedef struct {
    // The facts of device number `index`, without starting to use it. Fails, saying why, past the last one.
    bool (*probe)(int index, tfuse_device_facts *facts);

    // Fills in the target, but for `pack` and `owner`. NULL on failure.
    tfuse_device *(*open)(const tfuse_options *options, tfuse_target *target);
    void (*close)(tfuse_device *device);
    const char *(*name)(const tfuse_device *device);

    // Memory of device number `index`, aligned to 256 bytes. Packed weights outlive contexts.
    void *(*allocate)(int index, size_t bytes);
    void (*release)(int index, void *memory);
    bool (*upload)(int index, void *memory, const void *host, size_t bytes);
    bool on_host; // so that memory may be written in place

    // Host memory that the device reads and writes in place. NULL means any.
    void *(*allocate_buffer)(int index, size_t bytes);
    void (*release_buffer)(int index, void *memory);

    // Steps start tight, each on its own. This may change their order, types and pitches, and join
    // them. `places` are indices of steps, and follow them. NULL leaves all as it is.
    bool (*cut)(tfuse_plan *plan, const tfuse_target *target, int *places, int place_count);

    // How many of a batch's images the steps take at once. NULL means all.
    int (*pass_batch)(const tfuse_graph *graph, int batch);

    // Does on several threads what preparing each step would do first. May be NULL.
    void (*pack_ahead)(tfuse_plan *plan, const tfuse_target *target);

    // Gives a step its launches.
    bool (*prepare)(tfuse_step *step, const tfuse_target *target);

    // For a plan that has its launches: asks for tracks and pieces. NULL means neither.
    void (*divide)(const tfuse_device *device, tfuse_plan *plan);

    // Takes the finished plan, and allocates whatever runs will need. Adds that to *bytes.
    bool (*attach)(tfuse_device *device, tfuse_plan *plan, size_t *bytes);

    // outputs[i] receives output i as floats, [count][c][h][w]; a NULL one is left out.
    bool (*run)(tfuse_device *device, const tfuse_feed *feed, float *const *outputs);
    bool (*enqueue)(tfuse_device *device, const tfuse_feed *feed, float *const *outputs, void *stream);

    // True spares the host a look at the last run's outputs. May be NULL.
    bool (*was_finite)(const tfuse_device *device);

    const tfuse_lane_service *lanes; // or NULL
    const tfuse_jpeg_service *jpeg;  // or NULL

    // Microseconds for each of `count` forward passes over the input of the last run.
    bool (*time)(tfuse_device *device, double *microseconds, int count);

    // Microseconds for each launch of the plan, in order.
    bool (*profile)(tfuse_device *device, double *microseconds);

    // The device's ceilings, for floors: multiply-adds and bytes per microsecond. 0 where unknown.
    void (*ceilings)(const tfuse_device *device, double *macs, double *bytes);
} tfuse_backend;

extern const tfuse_backend tfuse_backend_cpu;
#ifdef TFUSE_CUDA
extern const tfuse_backend tfuse_backend_cuda;
#endif

#endif
