// The depthwise stage, as products with diagonal matrices. An item is 16 pixels by 16 channels, and one mma
// applies two neighbouring taps to 8 channels. That wastes arithmetic, but no lane has much to do.
#pragma once

#include "kernels/cuda/relay/task.cuh"

template <int SIZE> DEVICE void filter(const Role &role) {
    constexpr int PAIRS = (SIZE + 1) / 2;
    const tfuse_task &task = role.task;
    const tfuse_box &source = task.filter.box;
    NO_UNROLL
    for (int item = role.warp; item < task.filter.items; item += task.warps) {
        const int lane = lane_index(), g = lane / 4, t = lane % 4;
        int down = item;
        const int group = take_digit(down, task.filter.across), record = record_of(task, group);
        int y = min(16 * down + lane % 16, task.pixels - 1), x = take_digit(y, task.columns);
        x = x * task.stride + share_of(role.index).x + lane / 16,
        y = y * task.stride + share_of(role.index).y;
        const int width = source.columns.size, height = source.rows.size, pitch = 16 * task.source.pitch;
        int address = shared_address(offset_in(task.source, y * width + x) + 32 * group);
        int pairs = 0, inside = 0; // a bit for each pair of taps
        UNROLL
        for (int i = 0; i < PAIRS; i++) pairs |= (2 * i + lane / 16 < SIZE && within(x + 2 * i, width)) << i;
        UNROLL
        for (int i = 0; i < SIZE; i++) inside |= within(y + i, height) ? pairs << PAIRS * i : 0;
        Target targets[2];
        UNROLL
        for (int row = 0; row < 2; row++)
            targets[row] = Target(role, 16 * down + g + 8 * row, 32 * group + 16 * (t % 2) + 8 * (t / 2));

        if (item == role.warp) role.wait(address, inside, record, targets[0].all(), targets[1].all());
        const float4 biases = shared_at<float4>(record + 16 * t);
        float4 sums[2][2] = {
            {{biases.x, biases.y, biases.x, biases.y}, {biases.z, biases.w, biases.z, biases.w}}};
        UNROLL
        for (int i = 0; i < SIZE * PAIRS; i++) {
            const int from =
                inside >> i & 1 ? address + 2 * (i % PAIRS) * pitch : shared_address(TFUSE_ZEROS);
            const uint4 taps =
                g / 2 == t ? shared_at<uint4>(record + TFUSE_TAP_BYTES * (i + 1) + 16 * g) : uint4{};
            float4(&own)[2] = sums[i % 2];
            own[0] = mma_16x8x16(load_matrices(from), taps.x, taps.y, own[0]);
            own[1] = mma_16x8x16(load_matrices(from + 16), taps.z, taps.w, own[1]);
            if (i % PAIRS == PAIRS - 1) address += width * pitch;
        }
        const tfuse_activation activation = task.activation;
        char *map = task.map.data;
        add_to(sums[0][0], sums[1][0]), add_to(sums[0][1], sums[1][1]);
        const float4 low = sums[0][0], high = sums[0][1];
        uint32_t packed[4];
        activate_and_pack(activation, {{low.x, low.y}, {high.x, high.y}, {low.z, low.w}, {high.z, high.w}},
                          packed);

        // A lane has a pair of channels of each unit, and trades one with its neighbour.
        UNROLL
        for (int row = 0; row < 2; row++) {
            const uint32_t first = packed[2 * row], second = packed[2 * row + 1],
                           other = shuffle_xor(t % 2 ? first : second, 1);
            targets[row].put(map, t % 2 ? make_uint2(other, second) : make_uint2(first, other));
        }
    }
}
