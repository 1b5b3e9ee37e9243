// Device time on a GPU. An event costs about as much as a small kernel, so events go only round many
// launches.
#include "engine/cuda/backend.h"
#include "kernels/cuda/wave.h"

enum { REPLAYS = 10, PROFILE_COPIES = 10, PROFILE_REPLAYS = 2 };

// Passes are timed ten at a time, back to back, and each is given their mean.
bool tfuse_cuda_time(tfuse_device *device, double *microseconds, int count) {
    tfuse_cuda_visit visit;
    if (!tfuse_cuda_check(tfuse_cuda_enter(device->gpu.index, &visit))) return false;
    tfuse_cuda_range_begin("tfuse time");
    bool ok = tfuse_cuda_check(tfuse_cuda_graph_launch(device->graph, device->queue.stream));
    for (int first = 0; ok && first < count; first += REPLAYS) {
        int replays = count - first < REPLAYS ? count - first : REPLAYS;
        ok = tfuse_cuda_check(
            tfuse_cuda_graph_time(device->graph, device->queue.stream, replays, &microseconds[first]));
        for (int i = 1; i < replays; i++) microseconds[first + i] = microseconds[first];
    }
    tfuse_cuda_range_end();
    tfuse_cuda_leave(&visit);
    return ok;
}

// Times a graph of the launch repeated. An untimed replay goes first, and keeps the GPU busy while the host
// queues the timed ones.
static bool time_launch(const tfuse_device *device, const tfuse_step *step, const tfuse_launch *launch,
                        double *microseconds) {
    void *stream = device->queue.stream, *graph = NULL;
    if (!tfuse_cuda_check(tfuse_cuda_capture_begin(stream))) return false;
    bool ok = true;
    for (int i = 0; ok && i < PROFILE_COPIES; i++)
        ok = launch->run(step, &(tfuse_runner){.queue = &device->queue});
    if (!tfuse_cuda_finish_capture(stream, ok, &graph)) return false;

    tfuse_cuda_range_begin(launch->kernel);
    double replay = 0;
    ok = tfuse_cuda_check(tfuse_cuda_graph_launch(graph, stream)) &&
         tfuse_cuda_check(tfuse_cuda_graph_time(graph, stream, PROFILE_REPLAYS, &replay));
    tfuse_cuda_range_end();
    tfuse_cuda_graph_destroy(graph);
    *microseconds = replay / PROFILE_COPIES;
    return ok;
}

bool tfuse_cuda_profile(tfuse_device *device, double *microseconds) {
    tfuse_cuda_visit visit;
    if (!tfuse_cuda_check(tfuse_cuda_enter(device->gpu.index, &visit))) return false;
    tfuse_plan *plan = device->plan;
    // The steps still hold the batch of the last plain run, which may have been a smaller one.
    bool ok = tfuse_plan_run(plan, &(tfuse_runner){.queue = &device->queue}, plan->batch);
    for (int i = 0; ok && i < plan->graph->node_count; i++) {
        const tfuse_step *step = &plan->steps[i];
        tfuse_cuda_range_begin(plan->graph->nodes[i].name);
        for (int j = 0; ok && j < step->launch_count; j++)
            ok = time_launch(device, step, &step->launches[j], microseconds++);
        tfuse_cuda_range_end();
    }
    tfuse_cuda_leave(&visit);
    return ok;
}

// Peak rates, from the card's clocks and its multiply-adds per multiprocessor and clock with FP32 sums.
void tfuse_cuda_ceilings(const tfuse_device *device, double *macs, double *bytes) {
    const tfuse_cuda_device *gpu = &device->gpu;
    *macs =
        gpu->megahertz * gpu->multiprocessors * tfuse_peak_macs(gpu, device->half ? TFUSE_HALF : TFUSE_FLOAT);
    *bytes = gpu->bytes_per_microsecond;
}
