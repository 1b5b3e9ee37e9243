// What all chores share.
#pragma once

#include "kernels/cuda/resident/arguments.h"
#include "kernels/cuda/tile/epilogue.cuh"
#include "kernels/cuda/tile/grid.cuh"
#include "kernels/cuda/tile/transposed.cuh"
#include "kernels/cuda/tile/wgmma.cuh"

constexpr int PATCH = TFUSE_PATCH, AREA = PATCH * PATCH, WARPS = TFUSE_RESIDENT_WARPS;

// A chore asks for its first weights, and only then waits for the one before.
struct Worker {
    const tfuse_resident &list;
    const tfuse_chore &chore;
    int warp;
    bool in_cluster; // a constant of the kernel

    DEVICE int ranks() const { return in_cluster ? list.ranks.value : 1; }
    DEVICE int image() const {
        return in_cluster ? quotient(static_cast<int>(blockIdx.x), list.ranks) : static_cast<int>(blockIdx.x);
    }
    DEVICE int rank() const { return static_cast<int>(blockIdx.x) - image() * ranks(); }

    template <class T> DEVICE const T *weights(int offset = 0) const {
        return reinterpret_cast<const T *>(chore.memory +
                                           static_cast<unsigned>(rank() * chore.slice_bytes + offset));
    }

    DEVICE void wait() const { block_barrier(); }

    // Calls use(i) for every i below `count`. With one loop whose lanes end apart, the compiler would no
    // longer keep anything in a warp's uniform registers.
    template <class Use> DEVICE void share(int count, Use use) const {
        NO_UNROLL
        for (int first = 32 * warp; first < count; first += 32 * WARPS)
            if (first + lane_index() < count) use(first + lane_index());
    }

    DEVICE char *scratch() const { return list.scratch + int64_t{image()} * list.scratch_bytes; }
};

template <class T> DEVICE T in_rank(int rank, int offset) {
    return *reinterpret_cast<const T *>(peer_memory(rank) + offset);
}

// The lane's row, of four matrices that are a group's first 16 slots in the order of an mma's fragment.
DEVICE int fragment_row(tfuse_region planes, int group) {
    const int lane = lane_index();
    return shared_address(planes.offset + (2 * group + lane / 8 % 2) * planes.pitch + lane / 16 * 128 +
                          lane % 8 * 16);
}

// One step of a vector, as an mma's B.
DEVICE uint2 vector_step(int vector, int step) {
    const int own = vector + 32 * step + 4 * (lane_index() % 4);
    return {shared_at<uint32_t>(own), shared_at<uint32_t>(own + 16)};
}
