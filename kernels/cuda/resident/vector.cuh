// Squeeze-excite: the means of a map, and a matrix times a vector.
#pragma once

#include "kernels/cuda/resident/chore.cuh"

DEVICE bool is_for_all(const Worker &worker) {
    return worker.in_cluster && worker.chore.vector.for_all;
}

// Channel g of one half of one of the rank's groups.
DEVICE void put(const Worker &worker, int group, int half, int g, uint32_t value) {
    if (is_for_all(worker)) group += worker.rank() * worker.chore.groups;
    shared_at<uint16_t>(worker.chore.sink.offset + 32 * group + 16 * half + 2 * g) =
        static_cast<uint16_t>(value);
}

// Four warps fetch the part of each other rank.
DEVICE void fetch_other_parts(const Worker &worker) {
    const int units = 2 * worker.chore.groups, rank = worker.warp / 4, unit = thread_index() % 128,
              offset = worker.chore.sink.offset + 16 * (rank * units + unit);
    cluster_barrier_to_read();
    if (rank < worker.ranks() && rank != worker.rank() && unit < units)
        shared_at<uint4>(offset) = in_rank<uint4>(rank, offset);
}

// A product with ones. The last 16 slots have only 1 or 4 of the patches'.
DEVICE void average(const Worker &worker) {
    constexpr uint32_t ONES = 0x3c003c00;
    const tfuse_chore &chore = worker.chore;
    const int lane = lane_index(), slots = chore.source.pitch == TFUSE_LARGE_PITCH ? 4 * AREA : AREA;
    worker.wait();
    NO_UNROLL
    for (int group = worker.warp; group < chore.groups; group += WARPS) {
        const int first = fragment_row(chore.source, group), end = first + slots / 16 * 256;
        const auto add = [](int address, float4 sum) {
            uint32_t a[4];
            load_columns<4>(address, a);
            return mma_16x8x16({a[0], a[1], a[2], a[3]}, ONES, ONES, sum);
        };
        float4 sum = add(lane < 16 && lane % 8 < slots % 16 ? end : shared_address(0), {});
        NO_UNROLL
        for (int byte = 0; byte < slots / 16 * 256; byte += 768)
            sum = add(first + byte + 512, add(first + byte + 256, add(first + byte, sum)));
        if (lane % 4 < 2)
            put(worker, group, lane % 4, lane / 4,
                pack_halves((lane % 4 ? sum.z : sum.x) * chore.vector.scale, 0));
    }
    if (is_for_all(worker)) fetch_other_parts(worker);
}

// The warps share the fragments evenly, whichever groups those belong to. Warp w leaves its sums for group g
// in row g + w of the part sums.
DEVICE void multiply_share(const Worker &worker) {
    constexpr int BATCH = 16; // loads in flight
    const tfuse_chore &chore = worker.chore;
    const int lane = lane_index(), steps = chore.steps, first = worker.warp * chore.vector.share.value;
    const uint4 *weights = worker.weights<uint4>() + (32 * first + lane);
    int left = min(chore.vector.share.value, chore.groups * steps - first), step = first % steps;
    int row = worker.list.part_sums + 64 * (first / steps + worker.warp) + lane / 4 * 8;
    uint4 fragments[BATCH] = {};
    UNROLL
    for (int i = 0; i < BATCH; i++)
        if (i < left) fragments[i] = load_constant(weights + 32 * i);
    worker.wait();
    float4 sum = {};
    NO_UNROLL
    for (; left > 0; left -= BATCH) {
        weights += 32 * BATCH;
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            if (i >= left) break;
            const uint2 b = vector_step(chore.source.offset, step);
            sum = mma_16x8x16(fragments[i], b.x, b.y, sum);
            if (++step == steps || i + 1 == left) {
                if (lane % 4 == 0) shared_at<float2>(row) = {sum.x, sum.z};
                step = 0, row += 64, sum = {};
            }
            if (i % (BATCH / 2) < BATCH / 2 - 1) continue;
            UNROLL
            for (int k = i + 1 - BATCH / 2; k <= i; k++)
                if (BATCH + k < left) fragments[k] = load_constant(weights + 32 * k);
        }
    }
}

// A thread then finishes channels g and g + 8 of a group.
DEVICE void apply(const Worker &worker) {
    const tfuse_chore &chore = worker.chore;
    const float2 *biases = worker.weights<float2>(chore.biases);
    const int pairs = 8 * chore.groups, own = min(thread_index(), pairs - 1);
    const float2 bias[2] = {load_constant(biases + own),
                            load_constant(biases + min(own + 32 * WARPS, pairs - 1))};
    multiply_share(worker);
    block_barrier();
    NO_UNROLL
    for (int round = 0; 32 * (worker.warp + WARPS * round) < pairs; round++) {
        const int pair = thread_index() + 32 * WARPS * round, group = pair / 8;
        const int first = quotient(group * chore.steps, chore.vector.share),
                  last = pair < pairs ? quotient((group + 1) * chore.steps - 1, chore.vector.share) : -1;
        float2 sum[1] = {round ? bias[1] : bias[0]};
        UNROLL
        for (int i = 0; i < WARPS; i++) {
            if (i % 4 == 0 && i * chore.vector.share.value > chore.steps + chore.vector.share.value) break;
            const float2 part = first + i <= last
                                    ? shared_at<float2>(worker.list.part_sums + 64 * (first + i) + 8 * pair)
                                    : float2{};
            sum[0].x += part.x, sum[0].y += part.y;
        }
        uint32_t packed[1];
        if (chore.activation.kind == TFUSE_SIGMOID || chore.activation.kind == TFUSE_HARD_SIGMOID)
            packed[0] = pack_halves(activate_gate(chore.activation, sum[0].x),
                                    activate_gate(chore.activation, sum[0].y));
        else
            activate_and_pack(chore.activation, sum, packed);
        if (pair < pairs)
            put(worker, group, 0, pair % 8, packed[0]), put(worker, group, 1, pair % 8, packed[0] >> 16);
    }
    if (is_for_all(worker)) fetch_other_parts(worker);
}
