// The CUDA back end: finding and opening a GPU, its memory, and the plan as a CUDA graph.
#include "engine/cuda/backend.h"

#include "kernels/cpu/machine.h"
#include "kernels/cpu/pool.h"

#include <stdio.h>
#include <stdlib.h>

enum { OLDEST_CAPABILITY = 80, DEPENDENT_LAUNCH_ARCHITECTURE = 90, MOST_PLANNERS = 8 };

static bool find_gpu(int index, tfuse_cuda_device *gpu, tfuse_device_facts *facts) {
    int count = 0;
    if (!tfuse_cuda_check(tfuse_cuda_count_devices(&count))) return false;
    if (index < 0 || index >= count)
        return tfuse_fail(TFUSE_FAULT_DEVICE, "there is no GPU %d: CUDA finds %d, numbered from 0", index,
                          count);
    if (!tfuse_cuda_check(tfuse_cuda_describe(index, gpu))) return false;
    snprintf(facts->name, sizeof facts->name, "cuda:%d (%s)", index, gpu->name);
    facts->memory_bytes = gpu->memory_bytes;
    return true;
}

static bool probe(int index, tfuse_device_facts *facts) {
    tfuse_cuda_device gpu;
    return find_gpu(index, &gpu, facts);
}

static bool start(tfuse_device *device, const tfuse_options *options) {
    const tfuse_cuda_device *gpu = &device->gpu;
    if (!find_gpu(options->device_index, &device->gpu, &device->facts)) return false;
    if (gpu->capability < OLDEST_CAPABILITY)
        return tfuse_fail(TFUSE_FAULT_DEVICE, "%s is sm_%d, but the kernels need sm_%d or later",
                          device->facts.name, gpu->capability, OLDEST_CAPABILITY);
    device->preparing = tfuse_cuda_check(tfuse_cuda_enter(gpu->index, &device->preparation));
    if (!device->preparing) return tfuse_fail_in("starting %s", device->facts.name);

    int architecture = 0;
    if (!tfuse_cuda_check(tfuse_cuda_code_architecture(&architecture)))
        return tfuse_fail_in("loading the kernels on %s, which needs a build for CUDA_ARCH=%d or lower",
                             device->facts.name, gpu->capability);
    // The code decides, not the card: older code has no instruction to wait for the previous kernel.
    device->queue.dependent_launch =
        architecture >= DEPENDENT_LAUNCH_ARCHITECTURE && !(options->flags & TFUSE_NO_DEPENDENT_LAUNCH);
    return tfuse_cuda_check(tfuse_cuda_stream_create(&device->queue.stream)) &&
           tfuse_cuda_check(
               tfuse_cuda_allocate(gpu->index, 2 * sizeof(unsigned), (void **)&device->queue.arrivals)) &&
           tfuse_cuda_check(tfuse_cuda_clear(gpu->index, device->queue.arrivals, 2 * sizeof(unsigned)));
}

static void end_preparation(tfuse_device *device) {
    if (device->preparing) tfuse_cuda_leave(&device->preparation);
    device->preparing = false;
}

int tfuse_cuda_wait(const tfuse_device *device) {
    if (device->upload_stream) tfuse_cuda_stream_wait(device->upload_stream);
    int second = device->second_stream ? tfuse_cuda_stream_wait(device->second_stream) : 0;
    int first = tfuse_cuda_stream_wait(device->queue.stream);
    return first ? first : second;
}

static void close_cuda(tfuse_device *device) {
    if (!device) return;
    end_preparation(device);
    tfuse_cuda_visit visit;
    if (device->queue.stream && tfuse_cuda_enter(device->gpu.index, &visit) == 0) {
        tfuse_cuda_wait(device);
        tfuse_cuda_stream_destroy(device->queue.stream);
        tfuse_cuda_stream_destroy(device->second_stream);
        tfuse_cuda_stream_destroy(device->upload_stream);
        tfuse_cuda_drop_pieces(device);
        tfuse_cuda_graph_destroy(device->graph);
        tfuse_cuda_graph_destroy(device->whole_graph);
        tfuse_cuda_release(device->gpu.index, device->landing);
        tfuse_cuda_release(device->gpu.index, device->queue.arrivals);
        tfuse_cuda_release(device->gpu.index, device->blas.workspace);
        tfuse_cuda_release_pinned(device->staged_input);
        tfuse_cuda_release_pinned(device->staged_outputs);
        tfuse_cuda_release_pinned(device->progress);
        tfuse_cuda_release_pinned(device->overflowed);
        tfuse_cuda_leave(&visit);
    }
    tfuse_cpu_pool_free(device->copiers);
    free(device);
}

static tfuse_device *open_cuda(const tfuse_options *options, tfuse_target *target) {
    tfuse_device *device = tfuse_allocate(1, sizeof *device);
    if (!device) return NULL;
    if (!start(device, options)) {
        close_cuda(device);
        return NULL;
    }
    device->half = options->precision != TFUSE_PRECISION_FP32;
    device->threads = options->threads;
    device->blas.device = device->gpu.index;
    device->target = target;
    target->half = device->half;
    target->bytes = device->half ? &tfuse_cuda_byte_rules : NULL;
    target->threads = tfuse_min(options->threads ? options->threads : tfuse_cpu_cores(), MOST_PLANNERS);
    target->gpu = &device->gpu;
    target->blas = &device->blas;
    return device;
}

static const char *name(const tfuse_device *device) {
    return device->facts.name;
}

// ---- Memory

static void *allocate(int index, size_t bytes) {
    void *memory = NULL;
    bool ok = tfuse_cuda_check(tfuse_cuda_allocate(index, bytes ? bytes : 1, &memory)) ||
              tfuse_fail_in("allocating %zu bytes on GPU %d", bytes, index);
    return ok ? memory : NULL;
}

static bool upload(int index, void *memory, const void *host, size_t bytes) {
    return tfuse_cuda_check(tfuse_cuda_copy(index, memory, host, bytes));
}

static void *allocate_buffer(int index, size_t bytes) {
    tfuse_cuda_visit visit;
    if (!tfuse_cuda_check(tfuse_cuda_enter(index, &visit))) return NULL;
    void *memory = NULL;
    bool ok = tfuse_cuda_check(tfuse_cuda_allocate_pinned(bytes ? bytes : 1, &memory)) ||
              tfuse_fail_in("pinning %zu bytes of host memory", bytes);
    tfuse_cuda_leave(&visit);
    return ok ? memory : NULL;
}

static void release_buffer(int index, void *memory) {
    tfuse_cuda_visit visit;
    if (!memory || tfuse_cuda_enter(index, &visit) != 0) return;
    tfuse_cuda_release_pinned(memory);
    tfuse_cuda_leave(&visit);
}

// ---- The plan

static bool cut(tfuse_plan *plan, const tfuse_target *target, int *places, int place_count) {
    tfuse_cuda_assign_values(plan, target);
    tfuse_cpu_pool *pool = target->threads > 1 ? tfuse_cpu_pool_create(target->threads) : NULL;
    const bool ok = tfuse_cuda_cut(plan, target, pool, places, place_count);
    tfuse_cpu_pool_free(pool);
    return ok;
}

static void pack_ahead(tfuse_plan *plan, const tfuse_target *target) {
    tfuse_cpu_pool *pool = target->threads > 1 ? tfuse_cpu_pool_create(target->threads) : NULL;
    if (pool) tfuse_cuda_pack_ahead(plan, target, pool);
    tfuse_cpu_pool_free(pool);
}

static bool prepare(tfuse_step *step, const tfuse_target *target) {
    return (step->stages ? tfuse_cuda_prepare_problem : tfuse_cuda_prepare_operator)(step, target);
}

// A launch leaves multiprocessors idle as it starts and ends, which the other track's launches then fill.
// That needs many launches of many thread blocks: of a few, one track's often wait for all of the other's.
// Plans that lean on persistent kernels lose up to 8%.
static int tracks_from(const tfuse_plan *plan, int first) {
    enum { LEAST_BATCH = 64, LEAST_LAUNCHES = 8 };
    int launches = 0;
    double all = 0, persistent = 0;
    for (const tfuse_step *step = plan->steps + first; step < plan->steps + plan->graph->node_count; step++) {
        const tfuse_choice *choice = tfuse_cuda_choice(step);
        launches += step->launch_count;
        if (choice)
            all += choice->microseconds, persistent += choice->family->persistent * choice->microseconds;
    }
    return plan->batch >= LEAST_BATCH && launches >= LEAST_LAUNCHES && persistent < all / 4 ? 2 : 1;
}

static void divide(const tfuse_device *device, tfuse_plan *plan) {
    tfuse_cuda_choose_pieces(device, plan);
    plan->layouts[0].tracks = tracks_from(plan, 0);
    if (plan->layouts[0].tracks > 1) plan->layouts[1].tracks = tracks_from(plan, plan->joint);
}

// Values pass, while the next batch needs the same weights and code.
static bool open_track(const tfuse_device *device, void **stream) {
    if (!*stream && !tfuse_cuda_check(tfuse_cuda_stream_create(stream))) return false;
    tfuse_cuda_stream_evict_first(device->gpu.index, *stream, device->plan->arena, device->plan->arena_bytes);
    return true;
}

// One pass of plain launches comes first. It loads every kernel, which may wait for the device and so must
// not happen in a caller's capture or in the middle of a run.
static bool capture_plan(tfuse_device *device) {
    tfuse_plan *plan = device->plan;
    return open_track(device, &device->queue.stream) &&
           (plan->layouts[0].tracks * plan->pieces == 1 || open_track(device, &device->second_stream)) &&
           tfuse_plan_run(plan, &(tfuse_runner){.queue = &device->queue}, plan->batch) &&
           tfuse_cuda_check(tfuse_cuda_wait(device)) && tfuse_cuda_capture_pass(device, 0, &device->graph);
}

static bool attach(tfuse_device *device, tfuse_plan *plan, size_t *bytes) {
    device->plan = plan;
    *bytes += device->blas.workspace_bytes;
    bool ok = tfuse_cuda_check(tfuse_cuda_clear(device->gpu.index, plan->arena, plan->arena_bytes)) &&
              capture_plan(device) && tfuse_cuda_set_up_staging(device, bytes);
    end_preparation(device);
    return ok;
}

const tfuse_backend tfuse_backend_cuda = {
    .probe = probe,
    .open = open_cuda,
    .close = close_cuda,
    .name = name,
    .allocate = allocate,
    .release = tfuse_cuda_release,
    .upload = upload,
    .allocate_buffer = allocate_buffer,
    .release_buffer = release_buffer,
    .cut = cut,
    .pack_ahead = pack_ahead,
    .prepare = prepare,
    .divide = divide,
    .attach = attach,
    .run = tfuse_cuda_run,
    .was_finite = tfuse_cuda_was_finite,
    .lanes = &tfuse_cuda_lane_service,
    .enqueue = tfuse_cuda_enqueue,
    .jpeg = &tfuse_cuda_jpeg_service,
    .time = tfuse_cuda_time,
    .profile = tfuse_cuda_profile,
    .ceilings = tfuse_cuda_ceilings,
};
