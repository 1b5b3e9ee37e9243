// Many blocks of a network in one launch, for batches so small that a pass is mostly waiting.
//
// Each multiprocessor has one thread block, which takes one tile of every leg. Within a leg, values pass from
// task to task in shared memory; between legs they pass through L2. A task runs on the warps after those of
// the task before it. So while one task works, the warps of the next few have their addresses ready.
//
//    warps     0-7      8-15      16-19    20-22, 0-4   5-12
//              gather > product > filter   gather    >  product ...
//                ^                  |        ^             |
//    L2      ----'                  '--------'             '----
#include "kernels/cuda/relay/filter.cuh"
#include "kernels/cuda/relay/gather.cuh"
#include "kernels/cuda/relay/product.cuh"
#include "kernels/cuda/relay/sums.cuh"

// CUDA 12.0 allows a kernel only 4 KB of arguments, and family.c then offers nothing.
#if CUDART_VERSION != 12000

namespace {

DEVICE int origin(const tfuse_span &span, int tile) {
    return max(0, min(tile * span.step - span.pad, static_cast<int>(span.last)));
}

// A thread for each task.
DEVICE void find_share(int index) {
    tfuse_task &task = list().tasks[index];
    const tfuse_leg &leg = list().legs[task.leg];
    int image = static_cast<int>(blockIdx.x);
    const int split = take_digit(image, leg.splits), column = take_digit(image, leg.across),
              row = take_digit(image, leg.down),
              group = min(split * task.groups, task.total_groups - task.groups);
    int x = origin(task.box.columns, column), y = origin(task.box.rows, row);
    const int left = x * task.stride - task.pad[1], top = y * task.stride - task.pad[0];
    if (task.kind == TFUSE_GATHER && task.stride) x = left, y = top;
    tfuse_share &share = share_of(index);
    share.origin = ((image * task.map.height + y) * task.map.width + x) * task.map.pitch + 32 * group;
    share.bytes = task.map.bytes - 32 * group, share.start = leg.first;
    if (task.kind == TFUSE_FILTER)
        x = left - origin(task.filter.box.columns, column), y = top - origin(task.filter.box.rows, row);
    share.x = static_cast<int16_t>(x), share.y = static_cast<int16_t>(y);
    task.weights += group * task.record_bytes;
    if (task.kind == TFUSE_PRODUCT && task.product.parts_log2)
        start_mbarrier(turn_of(index) + 8, 32 * task.warps);
    start_mbarrier(turn_of(index + 1), 32 * task.warps + 1 + (index + 1 == list().first_store));
    if (!index) start_mbarrier(turn_of(0));
}

// Fills the relayed values with the pattern, while the first leg runs. That may store its results only when
// all thread blocks have done so.
DEVICE void arm(int warp) {
    const tfuse_relay &relay = list();

    // Only a leg's last two tasks may store. Each warp gets both kinds in turn.
    NO_UNROLL
    for (int i = warp; i < 2 * relay.leg_count; i += TFUSE_ARMING_WARPS) {
        const tfuse_leg &leg = relay.legs[i / 2];
        const tfuse_task &task = relay.tasks[leg.end - 1 - (i + i / TFUSE_ARMING_WARPS) % 2];
        if (!task.relayed || task.kind == TFUSE_GATHER) continue;
        const tfuse_map map = task.map;
        const int units = map.bytes / 16, count = leg.images * map.height * map.width * units;
        NO_UNROLL
        for (int unit = 32 * static_cast<int>(blockIdx.x) + lane_index(); unit < count;
             unit += 32 * static_cast<int>(gridDim.x))
            *reinterpret_cast<uint4 *>(map.data + (map.pitch == map.bytes
                                                       ? 16 * unit
                                                       : unit / units * map.pitch + unit % units * 16)) =
                make_uint4(NOT_YET, NOT_YET, NOT_YET, NOT_YET);
    }
    barrier_for<32 * TFUSE_ARMING_WARPS>();
    if (warp) return;
    meet_all_blocks(relay.arrivals);
    if (lane_index() == 0) arrive(turn_of(relay.first_store));
}

// A lane for each task of a leg.
DEVICE void load_weights() {
    const tfuse_relay &relay = list();
    NO_UNROLL
    for (const tfuse_leg *leg = relay.legs; leg < relay.legs + relay.leg_count; leg++) {
        const int i = leg->first + lane_index();
        if (i >= leg->end) continue;
        const tfuse_task &task = relay.tasks[i];
        const int bytes = blockIdx.x >= task.tiles ? 0 : task.groups * task.record_bytes;
        expect_bytes(turn_of(i), bytes);
        if (!bytes) continue;
        wait_for_phase(turn_of(leg->room), 0), publish_shared();
        copy_bulk(shared_address(16 * task.weights_first), task.weights, bytes, turn_of(i));
    }
}

DEVICE void perform(const Role &role) {
    const tfuse_task &task = role.task;
    const int kind = task.kind;
    if (blockIdx.x >= task.tiles) {
        role.wait();
    } else if (kind == TFUSE_GATHER) {
        gather(role);
    } else if (kind == TFUSE_PRODUCT) {
        multiply(role);
    } else if (kind == TFUSE_FILTER) {
        const int size = task.filter.size;
        size == 3 ? filter<3>(role) : size == 5 ? filter<5>(role) : filter<7>(role);
    } else if (kind == TFUSE_NORM) {
        normalize(role);
    } else {
        average(role);
    }
}

__global__ void __launch_bounds__(32 * (TFUSE_RELAY_WORKERS + 1), 1)
    run_relay(const __grid_constant__ tfuse_relay p) {
    const int warp = warp_index();
    const char *argument = opaque(const_cast<char *>(reinterpret_cast<const char *>(&p)));
    UNROLL
    for (int first = 0; first < static_cast<int>(sizeof p); first += 16 * 32 * (TFUSE_RELAY_WORKERS + 1))
        if (const int byte = first + 16 * thread_index(); byte < p.bytes)
            shared_at<uint4>(TFUSE_LIST + byte) = *reinterpret_cast<const uint4 *>(argument + byte);
    if (thread_index() < 2) shared_at<uint4>(TFUSE_ZEROS + 16 * thread_index()) = {};
    block_barrier();
    if (const int index = 16 * lane_index() + warp; warp < 16 && index < p.task_count) find_share(index);
    publish_shared(), block_barrier();
    if (warp == TFUSE_RELAY_WORKERS) return load_weights();

    await_previous_kernel();
    constexpr int FIRST_ARMING_WARP = TFUSE_RELAY_WORKERS - TFUSE_ARMING_WARPS;
    if (warp >= FIRST_ARMING_WARP && p.first_store >= 0) arm(warp - FIRST_ARMING_WARP);

    // `own` is the warp's number, counted from the task's first.
    NO_UNROLL
    for (int i = 0, own = warp; i < p.task_count; i++) {
        const tfuse_task &task = p.tasks[i];
        if (own < task.warps) {
            perform({task, i, own});
            arrive(turn_of(i + 1));
            own += TFUSE_RELAY_WORKERS;
        }
        own -= task.warps;
    }
}

} // namespace

int tfuse_load_relay(const tfuse_call * /*call*/, const tfuse_cuda_device *gpu) {
    return allow_shared_memory(run_relay, gpu->shared_per_block);
}

int tfuse_launch_relay(const tfuse_relay *relay, int blocks, int shared_bytes,
                       const tfuse_cuda_queue *queue) {
    return launch(run_relay, blocks, 32 * (TFUSE_RELAY_WORKERS + 1), shared_bytes, queue, *relay, 1,
                  relay->first_store >= 0);
}
#else
int tfuse_load_relay(const tfuse_call * /*call*/, const tfuse_cuda_device * /*gpu*/) {
    return TFUSE_CUDA_NO_KERNEL;
}

int tfuse_launch_relay(const tfuse_relay * /*relay*/, int /*blocks*/, int /*shared_bytes*/,
                       const tfuse_cuda_queue * /*queue*/) {
    return TFUSE_CUDA_NO_KERNEL;
}
#endif
