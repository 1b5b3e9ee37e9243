// What all tasks share: a warp's part in one, and where results go.
#pragma once

#include "kernels/cuda/relay/arguments.h"
#include "kernels/cuda/tile/cooperative.cuh"
#include "kernels/cuda/tile/gate.cuh"
#include "kernels/cuda/tile/wgmma.cuh"

DEVICE tfuse_relay &list() {
    return shared_at<tfuse_relay>(TFUSE_LIST);
}

DEVICE tfuse_share &share_of(int task) {
    return shared_at<tfuse_share>(task * static_cast<int>(sizeof(tfuse_share)));
}

DEVICE int turn_of(int task) {
    return shared_address(task * static_cast<int>(sizeof(tfuse_share)));
}

DEVICE int offset_in(tfuse_shelf shelf, int pixel) {
    return 16 * (shelf.first + pixel * shelf.pitch);
}

DEVICE float4 quad_at(int offset) {
    const uint2 quad = shared_at<uint2>(offset);
    return unpack_quad(quad.x, quad.y);
}

DEVICE int record_of(const tfuse_task &task, int group) {
    return 16 * task.weights_first + group * task.record_bytes;
}

struct Role {
    const tfuse_task &task;
    int index, warp;

    // Whatever is named here is computed before the wait. The assembler would otherwise put it off.
    template <class... Values> DEVICE void wait_for(int other, Values... ready) const {
        if (sizeof...(ready)) compute_now((ready ^ ... ^ 0));
        wait_for_phase(turn_of(other), 0);
    }

    template <class... Values> DEVICE void wait(Values... ready) const { wait_for(index, ready...); }
    DEVICE int thread() const { return 32 * warp + lane_index(); }
};

// Where four channels of a pixel go: offsets in shared memory and in the map, or -1.
struct Target {
    int kept, stored;
    int bytes; // that the map's pixel has from there on

    Target() = default;

    DEVICE Target(const Role &role, int pixel, int byte) {
        const tfuse_task &task = role.task;
        const bool real = pixel < task.pixels;
        const tfuse_share &share = share_of(role.index);
        const int row = quotient(pixel, task.columns);
        kept = real && task.sink.pitch ? offset_in(task.sink, pixel) + byte : -1;
        stored = share.origin + (pixel + row * (task.map.width - task.columns.value)) * task.map.pitch + byte;
        bytes = real ? share.bytes - byte : 0;
    }

    DEVICE int all() const { return kept ^ stored ^ bytes; }

    DEVICE void put(char *map, uint2 quad, int byte = 0) const {
        if (byte < bytes) hand_over(map + static_cast<unsigned>(stored + byte), quad);
        if (kept >= 0) shared_at<uint2>(kept + byte) = quad;
    }
};
