// The two tasks that add along one axis. A few neighbouring lanes share each sum.
#pragma once

#include "kernels/cuda/relay/task.cuh"

// Of a tile's pixels.
DEVICE void average(const Role &role) {
    const tfuse_task &task = role.task;
    const int lanes = 1 << task.sum.lanes_log2, own = lane_index() & (lanes - 1), count = task.sum.count,
              quad = role.thread() >> task.sum.lanes_log2, pitch = 16 * task.source.pitch;
    const bool real = quad < 4 * task.groups;
    const int source = offset_in(task.source, 0) + (real ? 8 * quad : 0);
    Target target(role, own || !real, 8 * quad);
    char *map = task.map.data;
    const float scale = task.sum.scale;

    role.wait(source, target.all());
    float4 sum = {};
    NO_UNROLL
    for (int first = own; first < count; first += 4 * lanes) {
        UNROLL
        for (int i = 0; i < 4; i++)
            add_to(sum, first + i * lanes < count ? quad_at(source + (first + i * lanes) * pitch) : float4{});
    }
    target.put(map, pack_quad(add_across_lanes(sum, 1, lanes), scale));
}

// A record is 16 shifts and 16 scales. The moments are taken about the first channel, so one pass gives both.
DEVICE void normalize(const Role &role) {
    const tfuse_task &task = role.task;
    const int lanes = 1 << task.sum.lanes_log2, own = lane_index() & (lanes - 1), count = task.sum.count,
              quads = 4 * task.groups, pixel = role.thread() >> task.sum.lanes_log2;
    const int source = offset_in(task.source, min(pixel, task.pixels - 1)), records = record_of(task, 0);
    Target target(role, pixel, 0);
    char *map = task.map.data;
    const float scale = task.sum.scale, epsilon = task.sum.epsilon;

    role.wait(source, target.all());
    const float pivot = quad_at(source).x;
    float sum = 0, squares = 0;
    NO_UNROLL
    for (int first = own; first < count; first += 4 * lanes) {
        UNROLL
        for (int i = 0; i < 4; i++) {
            const float4 x = first + i * lanes < count ? quad_at(source + 8 * (first + i * lanes))
                                                       : make_float4(pivot, pivot, pivot, pivot);
            const float a = x.x - pivot, b = x.y - pivot, c = x.z - pivot, d = x.w - pivot;
            sum += a + b + (c + d), squares += a * a + b * b + (c * c + d * d);
        }
    }
    NO_UNROLL
    for (int mask = 1; mask < lanes; mask *= 2)
        sum += shuffle_xor(sum, mask), squares += shuffle_xor(squares, mask);
    const float gain = rsqrtf(fabsf(squares - sum * sum * scale) * scale + epsilon),
                mean = pivot + sum * scale;

    NO_UNROLL
    for (int first = own; first < quads; first += 3 * lanes) {
        uint2 results[3];
        UNROLL
        for (int i = 0; i < 3; i++) {
            const int quad = min(first + i * lanes, quads - 1),
                      record = records + 128 * (quad / 4) + 16 * (quad % 4);
            const float4 x = quad_at(source + 8 * quad), shifts = shared_at<float4>(record),
                         scales = shared_at<float4>(record + 64);
            results[i] = make_uint2(pack_halves(fmaf((x.x - mean) * gain, scales.x, shifts.x),
                                                fmaf((x.y - mean) * gain, scales.y, shifts.y)),
                                    pack_halves(fmaf((x.z - mean) * gain, scales.z, shifts.z),
                                                fmaf((x.w - mean) * gain, scales.w, shifts.w)));
        }
        UNROLL
        for (int i = 0; i < 3; i++)
            if (first + i * lanes < quads) target.put(map, results[i], 8 * (first + i * lanes));
    }
}
