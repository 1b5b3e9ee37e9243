// A plan's launches as CUDA graphs.
#include "engine/cuda/backend.h"

bool tfuse_cuda_finish_capture(void *stream, bool launched, void **graph) {
    int code = tfuse_cuda_capture_end(stream, graph);
    if (launched) return tfuse_cuda_check(code) || tfuse_fail_in("making a CUDA graph");
    tfuse_cuda_graph_destroy(*graph);
    *graph = NULL;
    return false;
}

bool tfuse_cuda_launch_share(tfuse_plan *plan, tfuse_cuda_queue queue, int index, int count, int first,
                             int end) {
    tfuse_plan_enter_share(plan, index, count);
    const bool ok =
        tfuse_plan_run_steps(plan, &(tfuse_runner){.queue = &queue}, plan->batch / count, first, end);
    tfuse_plan_enter_share(plan, 0, 1);
    return ok;
}

// The tracks start together. Left to their own pace from batch to batch, they lose a tenth.
bool tfuse_cuda_capture_pass(const tfuse_device *device, int first, void **graph) {
    tfuse_plan *plan = device->plan;
    const int tracks = plan->layouts[plan->in_pieces].tracks;
    void *stream = device->queue.stream, *branch = tracks > 1 ? device->second_stream : NULL;
    if (!tfuse_cuda_check(tfuse_cuda_capture_begin(stream))) return false;
    bool ok = !branch || tfuse_cuda_check(tfuse_cuda_stream_follow(branch, stream));
    for (int track = 0; ok && track < tracks; track++)
        ok = tfuse_cuda_launch_share(plan, tfuse_cuda_track(device, track), track, tracks, first,
                                     plan->graph->node_count);
    const int code = branch ? tfuse_cuda_stream_follow(stream, branch) : 0;
    return tfuse_cuda_finish_capture(stream, ok && tfuse_cuda_check(code), graph);
}
