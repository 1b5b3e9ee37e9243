// All warps go through the chores together. An inverted residual with squeeze-excite is:
//
//    narrow planes --multiply--> wide planes --convolve--> the same planes --multiply--> narrow planes
//          |                                                  |                ^             ^
//          |                                                average > apply > apply          |
//          '---------------------------------------------------------------------------------'
#include "kernels/cuda/resident/combine.cuh"
#include "kernels/cuda/resident/filter.cuh"
#include "kernels/cuda/resident/product.cuh"
#include "kernels/cuda/resident/transfer.cuh"
#include "kernels/cuda/resident/vector.cuh"
#include "kernels/cuda/tile/tma.cuh"

namespace {

// The thread blocks share the work of calling the weights into L2.
DEVICE void prefetch_weights(const Worker &worker) {
    const int bytes = worker.chore.weight_bytes, share = (bytes / 128 / worker.list.images + 1) * 128,
              first = worker.image() * share;
    if (first < bytes && is_elected()) prefetch_span(worker.weights<char>(first), min(share, bytes - first));
}

DEVICE void perform(const Worker &worker) {
    const tfuse_chore_kind kind = worker.chore.kind;
    const bool large = worker.chore.sink.pitch == TFUSE_LARGE_PITCH;
    if (kind == TFUSE_TO_MULTIPLY)
        large ? Product<104, 8>{worker}.run() : Product<56, 12>{worker}.run();
    else if (kind == TFUSE_TO_CONVOLVE)
        PatchFilter{worker}.run();
    else if (kind == TFUSE_TO_AVERAGE)
        average(worker);
    else if (kind == TFUSE_TO_APPLY)
        apply(worker);
    else if (worker.in_cluster && kind == TFUSE_TO_COMBINE)
        large ? combine<4 * AREA, TFUSE_LARGE_PITCH>(worker) : combine<AREA, TFUSE_SMALL_PITCH>(worker);
    else if (worker.in_cluster && kind == TFUSE_TO_MEET)
        cluster_barrier_to_read();
    else
        store_or_clear(worker);
}

// The first chore is the load.
template <bool IN_CLUSTER>
__global__ void __launch_bounds__(32 * WARPS, 1) resident(const __grid_constant__ tfuse_resident p) {
    const int warp = warp_index(), block = static_cast<int>(blockIdx.x);
    const bool is_scout = block >= p.first_scout;
    if (thread_index() == 0) shared_at<uint4>(0) = {};
    NO_UNROLL
    for (int i = warp; i < p.count; i += WARPS) prefetch_weights({p, p.chores[i], warp, IN_CLUSTER});
    await_previous_kernel();
    if (!is_scout) load({p, p.chores[0], warp, IN_CLUSTER});
    NO_UNROLL
    for (int i = 1; i < p.count; i++) {
        publish_shared();
        if (!is_scout || p.chores[i].scouts >> (block - p.first_scout) & 1)
            perform({p, p.chores[i], warp, IN_CLUSTER});
    }
}

} // namespace

const tfuse_kernel tfuse_resident_kernels[] = {kernel_of<resident<false>, 32 * WARPS>(),
                                               kernel_of<resident<true>, 32 * WARPS>()};
