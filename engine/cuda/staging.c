// A run from host memory to host memory.
//
// A small batch is read and written in pinned memory by the kernels that convert it, so there is no copy to
// start and to wait for. A large one of pixels goes by upload.c. Floats that are not pinned are staged in
// loads: one crosses the bus while the host copies the next.
#include "engine/cuda/backend.h"
#include "kernels/cpu/machine.h"
#include "kernels/cpu/pool.h"

#include <stdint.h>
#include <string.h>

#define XXH_INLINE_ALL // so that there is no library to link
#include <xxhash.h>

enum { LOAD_BYTES = 3 << 20, COPY_TASK_BYTES = 64 << 10, STRIDE_RUNS = 13 };

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static size_t image_values(const tfuse_device *device, int node) {
    const tfuse_tensor *tensor = &device->plan->steps[node].output;
    return (size_t)tensor->h * tensor->w * tensor->c;
}

static size_t output_values(const tfuse_device *device, int output) {
    return image_values(device, device->plan->graph->outputs[output].node);
}

// ---- Copies on the host

typedef struct {
    unsigned char *to;
    const unsigned char *from;
    size_t bytes;
} copy_job;

static void copy_task(const void *argument, int task, int thread) {
    (void)thread;
    const copy_job *job = argument;
    size_t first = (size_t)task * COPY_TASK_BYTES;
    memcpy(job->to + first, job->from + first, smaller(job->bytes - first, COPY_TASK_BYTES));
}

static void copy(const tfuse_device *device, void *to, const void *from, size_t bytes) {
    if (device->copiers && bytes >= TFUSE_CUDA_LARGE_BYTES / 2)
        tfuse_cpu_pool_run(device->copiers, (int)((bytes + COPY_TASK_BYTES - 1) / COPY_TASK_BYTES), copy_task,
                           &(copy_job){to, from, bytes});
    else
        memcpy(to, from, bytes);
}

// ---- The way in

static bool send_pixels(const tfuse_device *device, const tfuse_feed *feed, tfuse_cuda_share images) {
    const size_t bytes = feed->count * tfuse_cuda_picture_bytes(device->plan);
    if (bytes >= TFUSE_CUDA_LARGE_BYTES)
        return tfuse_cuda_upload(device, feed, false) &&
               tfuse_cuda_convert_pixels(device, images, device->landing);
    if (tfuse_cuda_is_pinned(feed->pixels, bytes) &&
        (uintptr_t)feed->pixels % TFUSE_CUDA_PIXEL_ALIGNMENT == 0)
        return tfuse_cuda_convert_pixels(device, images, feed->pixels);
    tfuse_cuda_stage(device->staged_input, feed->pixels, bytes);
    return tfuse_cuda_convert_pixels(device, images, device->staged_input);
}

static size_t images_per_load(const tfuse_device *device) {
    size_t images = LOAD_BYTES / (image_values(device, 0) * sizeof(float));
    return images ? images : 1;
}

// The GPU may still be reading the `used` bytes of the staging memory.
static bool send_planes(const tfuse_device *device, const float *planes, tfuse_cuda_share images) {
    const size_t values = image_values(device, 0), end = (size_t)images.count;
    if (tfuse_cuda_is_pinned(planes, end * values * sizeof(float)))
        return tfuse_cuda_convert_planes(device, images, planes);
    for (size_t first = 0, used = 0; first < end; first += images_per_load(device)) {
        const tfuse_cuda_share some = {images.stream, first,
                                       (int)smaller(end - first, images_per_load(device))};
        const size_t bytes = some.count * values * sizeof(float);
        if (used + bytes > device->staged_input_bytes) {
            if (!tfuse_cuda_check(tfuse_cuda_stream_wait(images.stream))) return false;
            used = 0;
        }
        copy(device, device->staged_input + used, planes + first * values, bytes);
        if (!tfuse_cuda_convert_planes(device, some, (const float *)(device->staged_input + used)))
            return false;
        used += bytes;
    }
    return true;
}

// ---- A run

static float *staged_output(const tfuse_device *device, int output) {
    float *start = device->staged_outputs;
    for (int i = 0; i < output; i++) start += device->plan->batch * output_values(device, i);
    return start;
}

static bool start_pass(const tfuse_device *device, const tfuse_feed *feed, tfuse_cuda_share images) {
    const bool full = feed->count == device->plan->batch;
    if (full && feed->pixels && device->late_graph) return tfuse_cuda_upload(device, feed, true);
    return (feed->tensor ? send_planes(device, feed->tensor, images) : send_pixels(device, feed, images)) &&
           (full ? tfuse_cuda_check(tfuse_cuda_graph_launch(device->graph, images.stream))
                 : tfuse_plan_run(device->plan, &(tfuse_runner){.queue = &device->queue}, images.count));
}

static bool end_pass(const tfuse_device *device, int count, float *const *written, float *const *outputs) {
    if (!tfuse_cuda_check(tfuse_cuda_stream_wait(device->queue.stream))) return false;
    for (int i = 0; i < device->plan->graph->output_count; i++)
        if (outputs[i] && outputs[i] != written[i])
            copy(device, outputs[i], written[i], count * output_values(device, i) * sizeof(float));
    return true;
}

static bool run_pass(const tfuse_device *device, const tfuse_feed *feed, float *const *outputs) {
    const tfuse_cuda_share images = {device->queue.stream, 0, feed->count};
    if (!start_pass(device, feed, images)) return false;
    float *written[TFUSE_MAX_OUTPUTS] = {NULL};
    for (int i = 0; i < device->plan->graph->output_count; i++) {
        const size_t bytes = feed->count * output_values(device, i) * sizeof(float);
        if (outputs[i])
            written[i] = tfuse_cuda_is_pinned(outputs[i], bytes) ? outputs[i] : staged_output(device, i);
    }
    return tfuse_cuda_convert_outputs(device, images, written, false) &&
           end_pass(device, feed->count, written, outputs);
}

static bool launch_whole(const tfuse_device *device) {
    *device->overflowed = 0;
    return tfuse_cuda_check(tfuse_cuda_graph_launch(device->whole_graph, device->queue.stream));
}

static size_t runs_of(size_t bytes) {
    return (bytes + TFUSE_CUDA_RUN_BYTES - 1) / TFUSE_CUDA_RUN_BYTES;
}

// Runs are announced several at a time, since the host must first wait for its stores to land.
static void stage_runs(const tfuse_device *device, const unsigned char *pixels, size_t bytes) {
    for (size_t at = 0, run = 0, end; at < bytes; at = end) {
        end = smaller(at + (size_t)STRIDE_RUNS * TFUSE_CUDA_RUN_BYTES, bytes);
        tfuse_cuda_stage(device->staged_input + at, pixels + at, end - at);
        for (; run < runs_of(end); run++)
            __atomic_store_n(&device->progress[run].is_written, 1, __ATOMIC_RELEASE);
    }
}

// The graph starts while the pixels are staged, and its first kernel reads right behind the host. If they
// come too late, as when a debugger makes launches block, it runs again.
static bool run_whole(const tfuse_device *device, const tfuse_feed *feed, float *const *outputs) {
    const size_t bytes = feed->count * tfuse_cuda_picture_bytes(device->plan);
    tfuse_cuda_progress *progress = device->progress;
    progress->was_late = 0;
    for (size_t run = 0; run < runs_of(bytes); run++) progress[run].is_written = 0;
    if (!launch_whole(device)) return false;
    stage_runs(device, feed->pixels, bytes);
    return end_pass(device, feed->count, &device->staged_outputs, outputs) &&
           (!progress->was_late ||
            (launch_whole(device) && end_pass(device, feed->count, &device->staged_outputs, outputs)));
}

bool tfuse_cuda_run(tfuse_device *device, const tfuse_feed *feed, float *const *outputs) {
    tfuse_cuda_visit visit;
    if (!tfuse_cuda_check(tfuse_cuda_enter(device->gpu.index, &visit))) return false;
    tfuse_cuda_range_begin("tfuse run");
    const bool whole = device->whole_graph && feed->pixels && feed->count == device->plan->batch;
    *device->overflowed = 0;
    const bool ok = (whole ? run_whole : run_pass)(device, feed, outputs);
    if (!ok) tfuse_cuda_wait(device); // a kernel may be reading the feed
    tfuse_cuda_range_end();
    tfuse_cuda_leave(&visit);
    return ok;
}

bool tfuse_cuda_was_finite(const tfuse_device *device) {
    return !*device->overflowed;
}

// ---- Setting up

// CUDA loads a kernel at its first launch and may wait for the device then, so each is launched once now.
static bool load_conversions(const tfuse_device *device) {
    const tfuse_cuda_share one = {device->queue.stream, 0, 1};
    memset(device->staged_input, 0, image_values(device, 0) * sizeof(float));
    const tfuse_feed picture = {1, .images = &(tfuse_image){device->staged_input, 1, 1}};
    float *outputs[TFUSE_MAX_OUTPUTS] = {device->staged_outputs};
    bool ok = !tfuse_takes_pictures(device->plan->steps[0].output.c) ||
              (tfuse_cuda_convert_pixels(device, one, device->staged_input) &&
               tfuse_cuda_convert_pictures(device, one.stream, &picture));
    return ok && tfuse_cuda_convert_planes(device, one, (const float *)device->staged_input) &&
           tfuse_cuda_convert_outputs(device, one, outputs, false) &&
           tfuse_cuda_check(tfuse_cuda_stream_wait(one.stream));
}

// A small batch spends much of its time on launches, so one graph leads from its bytes to its output.
static bool capture_whole(tfuse_device *device, size_t pixel_bytes) {
    void *progress = NULL;
    if (!tfuse_cuda_check(
            tfuse_cuda_allocate_pinned(runs_of(pixel_bytes) * sizeof *device->progress, &progress)))
        return false;
    const tfuse_cuda_share all = {device->queue.stream, 0, device->plan->batch, device->progress = progress};
    if (!tfuse_cuda_check(tfuse_cuda_capture_begin(all.stream))) return false;
    const bool launched =
        tfuse_cuda_convert_pixels(device, all, device->staged_input) &&
        tfuse_plan_run(device->plan, &(tfuse_runner){.queue = &device->queue}, all.count) &&
        tfuse_cuda_convert_outputs(device, all, &device->staged_outputs, device->queue.dependent_launch);
    return tfuse_cuda_finish_capture(all.stream, launched, &device->whole_graph);
}

// Runs the staged pixels, and hashes the start of each image's outputs.
static bool hash_pass(const tfuse_device *device, uint64_t *hash) {
    enum { MOST_VALUES = 1 << 16 };
    const tfuse_plan *plan = device->plan;
    float *outputs[TFUSE_MAX_OUTPUTS] = {NULL};
    for (int i = 0; i < plan->graph->output_count; i++) outputs[i] = staged_output(device, i);
    if (!run_pass(device, &(tfuse_feed){plan->batch, .pixels = device->staged_input}, outputs)) return false;
    for (int i = 0; i < plan->graph->output_count; i++)
        for (int image = 0; image < plan->batch; image++)
            *hash = XXH64(outputs[i] + image * output_values(device, i),
                          smaller(output_values(device, i), MOST_VALUES) * sizeof(float), *hash);
    return true;
}

// An image's result must not depend on whether its batch is full, but some kernels add in another order under
// other tiles. So pieces keep theirs only if they give the whole batch's bits, on noise.
static bool try_pieces(tfuse_device *device, size_t pixel_bytes) {
    uint64_t noise[1021], whole = 0; // a prime, so that no two images are alike
    for (uint64_t i = 0; i < sizeof noise / sizeof *noise; i++) noise[i] = XXH64(&i, sizeof i, 0);
    for (size_t at = 0; at < pixel_bytes; at += sizeof noise)
        tfuse_cuda_stage(device->staged_input + at, (unsigned char *)noise,
                         smaller(pixel_bytes - at, sizeof noise));
    if (!hash_pass(device, &whole)) return false;
    for (int own_tiles = 1; own_tiles >= 0; own_tiles--) {
        uint64_t in_pieces = 0;
        if (!tfuse_cuda_capture_pieces(device, own_tiles) || !hash_pass(device, &in_pieces)) return false;
        if (in_pieces == whole) break;
        tfuse_cuda_drop_pieces(device);
    }
    return true;
}

static bool allocate_staging(tfuse_device *device, size_t pixel_bytes, size_t output_bytes) {
    // Room for a whole batch of bytes, and for at least a load of floats.
    const size_t floats = smaller(device->plan->batch, images_per_load(device)) * image_values(device, 0);
    device->staged_input_bytes = pixel_bytes > floats * sizeof(float) ? pixel_bytes : floats * sizeof(float);
    void *staged_input = NULL, *staged_outputs = NULL, *overflowed = NULL;
    int code = tfuse_cuda_allocate_pinned(device->staged_input_bytes, &staged_input);
    if (!code) code = tfuse_cuda_allocate_pinned(output_bytes, &staged_outputs);
    if (!code) code = tfuse_cuda_allocate_pinned(sizeof *device->overflowed, &overflowed);
    device->overflowed = overflowed;
    device->staged_input = staged_input;
    device->staged_outputs = staged_outputs;
    return tfuse_cuda_check(code) ||
           tfuse_fail_in("pinning %zu bytes of host memory", device->staged_input_bytes + output_bytes);
}

bool tfuse_cuda_set_up_staging(tfuse_device *device, size_t *bytes) {
    const tfuse_plan *plan = device->plan;
    const bool pictures = tfuse_takes_pictures(plan->steps[0].output.c);
    const size_t pixel_bytes = plan->batch * tfuse_cuda_picture_bytes(plan);
    size_t output_bytes = 0;
    for (int i = 0; i < plan->graph->output_count; i++)
        output_bytes += plan->batch * output_values(device, i) * sizeof(float);
    if (!allocate_staging(device, pixel_bytes, output_bytes) || !load_conversions(device)) return false;
    if (pixel_bytes < TFUSE_CUDA_LARGE_BYTES)
        return !pictures || plan->layouts[0].tracks > 1 || plan->graph->output_count > 1 ||
               capture_whole(device, pixel_bytes);

    // Without the threads, the caller's copies alone.
    const size_t copiers =
        smaller(device->threads ? device->threads : tfuse_cpu_cores(), TFUSE_CUDA_MOST_COPIERS);
    if (copiers > 1) device->copiers = tfuse_cpu_pool_create((int)copiers);
    void *landing = NULL;
    if (pictures && !tfuse_cuda_check(tfuse_cuda_allocate(device->gpu.index, pixel_bytes, &landing)))
        return false;
    device->landing = landing;
    *bytes += pictures ? pixel_bytes : 0;
    return plan->pieces == 1 || try_pieces(device, pixel_bytes);
}
