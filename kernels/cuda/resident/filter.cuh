// The depthwise stage, in FP32 registers. Lane 4 g + t has channel g of one plane, and all of one patch of
// its outputs. So where the window meets the map's edge is known when compiling, and the padding costs
// nothing.
#pragma once

#include "kernels/cuda/resident/chore.cuh"

struct PatchFilter {
    static constexpr int MOST_QUADS = 7;

    const Worker &worker;
    const tfuse_chore &chore = worker.chore;
    const bool large = chore.sink.pitch == TFUSE_LARGE_PITCH; // t counts patches of a plane, and not planes
    const int planes_log2 = large ? 0 : 2;
    float weights[4 * MOST_QUADS]; // the bias, and then the taps
    float sums[AREA + 1];

    DEVICE void fetch(int item) {
        const int quads = chore.filter.size == 3 ? 3 : MOST_QUADS;
        const float4 *from = worker.weights<float4>() + (32 * quads * item + lane_index());
        UNROLL
        for (int i = 0; i < MOST_QUADS; i++) {
            if (i == 3 && quads == 3) break;
            const float4 quad = load_constant(from + 32 * i);
            weights[4 * i] = quad.x, weights[4 * i + 1] = quad.y, weights[4 * i + 2] = quad.z,
                        weights[4 * i + 3] = quad.w;
        }
    }

    // The inputs are SIDE rows of SIDE values, which `load` gives.
    template <int SIZE, int STRIDE, int SIDE, class Load> DEVICE void convolve(Load load) {
        UNROLL
        for (float &sum : sums) sum = weights[0];
        UNROLL
        for (int row = 0; row < SIDE; row++) {
            float inputs[16];
            load(row, inputs);
            UNROLL
            for (int tap = 0; tap < SIZE * SIZE; tap++) {
                const int y = row - tap / SIZE + SIZE / 2;
                UNROLL
                for (int x = 0; x < PATCH; x++) {
                    const int column = STRIDE * x + tap % SIZE - SIZE / 2, at = y / STRIDE * PATCH + x;
                    if (within(y, STRIDE * PATCH) && y % STRIDE == 0 && within(column, SIDE))
                        sums[at] = fmaf(weights[1 + tap], inputs[column], sums[at]);
                }
            }
        }
    }

    static DEVICE void load_eight(int address, float *values) {
        uint32_t words[4];
        load_columns<4>(address, words);
        UNROLL
        for (int i = 0; i < 4; i++)
            values[2 * i] = unpack_halves(words[i]).x, values[2 * i + 1] = unpack_halves(words[i]).y;
    }

    // The lane gives the address of a value for the lanes of one t, and this is which of their eight it is.
    static DEVICE int served_lane() { return lane_index() % 8 / 2; }
    static DEVICE int served_value() { return lane_index() / 8 * 2 + lane_index() % 2; }

    template <int SIZE> DEVICE void convolve_small(int planes) {
        const int first = shared_address(planes + served_lane() * TFUSE_SMALL_PITCH + 16 * served_value());
        convolve<SIZE, 1, PATCH>(
            [&](int row, float *inputs) { load_eight(first + 16 * PATCH * row, inputs); });
    }

    // Past a patch's last row or column come its neighbour's, from the last one backwards.
    template <int SIZE> DEVICE void convolve_large(int plane) {
        const int column = served_value(), t = lane_index() % 4;
        const int slot = column < PATCH ? 4 * column + served_lane() : 4 * (PATCH - 1) + (served_lane() ^ 1);
        convolve<SIZE, 1, PATCH + SIZE / 2>([&](int row, float *inputs) {
            const int below = row < PATCH ? 0 : 2,
                      start = plane + 64 * PATCH * (below ? 2 * PATCH - 1 - row : row);
            load_eight(shared_address(start + 16 * (slot ^ below)), inputs);
            if (SIZE > 3)
                inputs[8] = unpack_halves(shared_at<uint16_t>(start + 64 * (PATCH - 2) +
                                                              16 * (t ^ 1 ^ below) + lane_index() / 4 * 2))
                                .x;
        });
    }

    // From large planes to small ones. Neighbouring slots are columns x and 13 - x.
    template <int SIZE> DEVICE void convolve_halving(int planes) {
        const int first = shared_address(planes + served_lane() * TFUSE_LARGE_PITCH + lane_index() / 8 * 64 +
                                         lane_index() % 2 * 16);
        convolve<SIZE, 2, 2 * PATCH>([&](int row, float *inputs) {
            const int start =
                first + (row < PATCH ? 64 * PATCH * row : 64 * PATCH * (2 * PATCH - 1 - row) + 32);
            float pairs[16];
            load_eight(start, pairs), load_eight(start + 256, pairs + 8);
            UNROLL
            for (int x = 0; x < PATCH; x++)
                inputs[x] = pairs[2 * x], inputs[2 * PATCH - 1 - x] = pairs[2 * x + 1];
        });
    }

    template <int SIZE> DEVICE void convolve_planes(int planes) {
        if (large)
            convolve_large<SIZE>(planes);
        else if (chore.source.pitch == TFUSE_LARGE_PITCH)
            convolve_halving<SIZE>(planes);
        else
            convolve_small<SIZE>(planes);
    }

    DEVICE void finish(int planes, bool is_large) const {
        float2 pairs[AREA / 2 + 1];
        uint32_t words[AREA / 2 + 1];
        UNROLL
        for (int i = 0; i <= AREA / 2; i++) pairs[i] = {sums[2 * i], i < AREA / 2 ? sums[2 * i + 1] : 0};
        activate_and_pack(chore.activation, pairs, words);
        const int apart = is_large ? 16 : TFUSE_SMALL_PITCH, step = is_large ? 64 : 16;
        const int first = shared_address(planes + served_lane() * apart + served_value() * step);
        warp_barrier();
        UNROLL
        for (int i = 0; i < AREA / 8; i++) store_columns<4>(first + 8 * i * step, words + 4 * i);
        shared_at<uint16_t>(planes + lane_index() % 4 * apart + (AREA - 1) * step + lane_index() / 4 * 2) =
            static_cast<uint16_t>(words[AREA / 2]);
    }

    DEVICE void spill(int plane) const {
        const int first = plane * TFUSE_LARGE_PITCH + 16 * lane_index();
        char *to = worker.scratch() + first;
        warp_barrier();
        UNROLL
        for (int slot = 0; slot < 4 * AREA; slot += 32)
            if (slot + lane_index() < 4 * AREA)
                *reinterpret_cast<uint4 *>(to + 16 * slot) =
                    shared_at<uint4>(chore.sink.offset + first + 16 * slot);
    }

    DEVICE void run() {
        const int items = large ? 2 * chore.groups : (chore.groups + 1) / 2;
        if (worker.warp < items) fetch(worker.warp);
        worker.wait();
        NO_UNROLL
        for (int item = worker.warp; item < items; item += WARPS) {
            const int plane = item << planes_log2, source = chore.source.offset + plane * chore.source.pitch;
            chore.filter.size == 3 ? convolve_planes<3>(source) : convolve_planes<5>(source);
            if (item + WARPS < items) fetch(item + WARPS);
            finish(chore.sink.offset + plane * chore.sink.pitch, large);
            if (chore.filter.spills) spill(plane);
        }
    }
};
