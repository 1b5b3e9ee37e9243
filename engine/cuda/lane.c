// A stream of batches. Each goes to the device while the one before is computed, and is then launched behind
// that one, so that the GPU never waits for the host.
#include "engine/cuda/backend.h"

#include <stdlib.h>

struct tfuse_lane {
    void *pixels; // on the device
    void *stream; // only waits, for this lane's batch and no later one
};

static void close_lane(const tfuse_device *device, tfuse_lane *lane) {
    tfuse_cuda_visit visit;
    if (tfuse_cuda_enter(device->gpu.index, &visit) == 0) {
        tfuse_cuda_stream_destroy(lane->stream);
        tfuse_cuda_release(device->gpu.index, lane->pixels);
        tfuse_cuda_leave(&visit);
    }
    free(lane);
}

static tfuse_lane *open_lane(const tfuse_device *device, size_t bytes) {
    tfuse_lane *lane = calloc(1, sizeof *lane);
    if (!lane || (tfuse_cuda_stream_create(&lane->stream) == 0 &&
                  tfuse_cuda_allocate(device->gpu.index, bytes, &lane->pixels) == 0))
        return lane;
    close_lane(device, lane);
    return NULL;
}

static bool send(const tfuse_device *device, const tfuse_feed *feed, tfuse_lane **lane) {
    const size_t bytes = feed->count * tfuse_cuda_picture_bytes(device->plan);
    tfuse_cuda_visit visit;
    if (feed->count < device->plan->batch || bytes < TFUSE_CUDA_LARGE_BYTES ||
        tfuse_cuda_enter(device->gpu.index, &visit) != 0)
        return false;
    const bool pinned = tfuse_cuda_is_pinned(feed->pixels, bytes);
    if (pinned && !*lane) *lane = open_lane(device, bytes);
    const bool sent =
        pinned && *lane && tfuse_cuda_copy(device->gpu.index, (*lane)->pixels, feed->pixels, bytes) == 0;
    tfuse_cuda_leave(&visit);
    return sent;
}

static bool start(tfuse_device *device, tfuse_lane *lane, float *const *outputs) {
    tfuse_cuda_visit visit;
    if (!tfuse_cuda_check(tfuse_cuda_enter(device->gpu.index, &visit))) return false;
    tfuse_cuda_range_begin("tfuse run");
    const tfuse_cuda_share all = {device->queue.stream, 0, device->plan->batch};
    const bool ok = tfuse_cuda_convert_pixels(device, all, lane->pixels) &&
                    tfuse_cuda_check(tfuse_cuda_graph_launch(device->graph, all.stream)) &&
                    tfuse_cuda_convert_outputs(device, all, outputs, false) &&
                    tfuse_cuda_check(tfuse_cuda_stream_follow(lane->stream, all.stream));
    if (!ok) tfuse_cuda_wait(device);
    tfuse_cuda_range_end();
    tfuse_cuda_leave(&visit);
    return ok;
}

static bool finish(const tfuse_device *device, tfuse_lane *lane) {
    tfuse_cuda_visit visit;
    if (!tfuse_cuda_check(tfuse_cuda_enter(device->gpu.index, &visit))) return false;
    const bool ok = tfuse_cuda_check(tfuse_cuda_stream_wait(lane->stream));
    tfuse_cuda_leave(&visit);
    return ok;
}

const tfuse_lane_service tfuse_cuda_lane_service = {send, start, finish, close_lane};
