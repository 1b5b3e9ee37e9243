// Brings a box of a map to shared memory. If another thread block writes the map, there is no flag to wait
// for: the map was armed with a pattern that no result has, and a thread loads until that is gone.
#pragma once

#include "kernels/cuda/relay/task.cuh"

// The offset in the map of one of the sink's units, or -1 for zeros.
DEVICE int find_unit(const tfuse_task &task, const tfuse_share &share, int index) {
    int unit = take_digit(index, task.gather.pixel_units);
    bool inside = index < task.pixels;
    int x = take_digit(index, task.columns), y = index;
    if (task.stride) {
        int row = unit;
        unit = take_digit(row, task.gather.tap_units);
        x = x * task.stride + take_digit(row, task.gather.width), y = y * task.stride + row;
        inside &= row < task.gather.height && within(share.x + x, task.map.width) &&
                  within(share.y + y, task.map.height);
    }
    return inside && 16 * unit < share.bytes
               ? share.origin + (y * task.map.width + x) * task.map.pitch + 16 * unit
               : -1;
}

// Results are written 8 bytes at a time.
DEVICE bool is_missing(uint4 unit) {
    return unit.x == NOT_YET || unit.z == NOT_YET;
}

DEVICE void gather(const Role &role) {
    constexpr int EAGER_TRIES = 2;
    const tfuse_task &task = role.task;
    const int threads = 32 * task.warps, count = task.pixels * task.gather.pixel_units.value;
    const tfuse_share &share = share_of(role.index);
    int from[TFUSE_GATHERED_UNITS], to[TFUSE_GATHERED_UNITS], all = 0;
    uint4 units[TFUSE_GATHERED_UNITS];
    UNROLL
    for (int i = 0; i < TFUSE_GATHERED_UNITS; i++) {
        const int index = role.thread() + i * threads;
        from[i] = to[i] = -1;
        if (32 * role.warp + i * threads < count) {
            from[i] = find_unit(task, share, index);
            if (index < count) // a line has one spare unit
                to[i] = 16 * (task.sink.first + index + quotient(index, task.gather.pixel_units));
        }
        all ^= from[i] ^ to[i];
        units[i] = make_uint4(from[i] < 0 ? 0 : NOT_YET, 0, 0, 0);
    }
    const char *map = task.map.data;
    const int watched = shuffle(max(from[0], 0), 31);
    const bool relayed = task.relayed, gated = task.second.pitch;

    // Nothing is due before this thread block's own last leg has ended.
    role.wait_for(share.start, all, watched);
    NO_UNROLL
    for (int tries = 0;; tries++) {
        // If all warps kept loading all their units, they would saturate L2.
        if (relayed && tries == EAGER_TRIES) await_word(map + watched);
        UNROLL
        for (int i = 0; i < TFUSE_GATHERED_UNITS; i++)
            if (is_missing(units[i])) units[i] = poll(map + static_cast<unsigned>(from[i]), tries);
        bool missing = false;
        UNROLL
        for (const uint4 &unit : units) missing |= is_missing(unit);
        if (!any_lane(missing && relayed)) break;
        give_up_after(tries);
    }

    if (gated) {
        role.wait();
        UNROLL
        for (int i = 0; i < TFUSE_GATHERED_UNITS; i++) {
            int pixel = role.thread() + i * threads;
            const int unit = take_digit(pixel, task.gather.pixel_units);
            units[i] = fma_units(units[i], shared_at<uint4>(16 * (task.second.first + unit)), {});
        }
    }
    UNROLL
    for (int i = 0; i < TFUSE_GATHERED_UNITS; i++)
        if (to[i] >= 0) shared_at<uint4>(to[i]) = units[i];
    role.wait();
}
