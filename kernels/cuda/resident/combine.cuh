// Where several ranks share a product's steps, each adds up a share of all their sums, in a fixed order, and
// fetches the others' results. Their shares take turns of 16 slots.
#pragma once

#include "kernels/cuda/resident/chore.cuh"

// A thread takes four channels of a slot.
template <int SLOTS, int PITCH> DEVICE void add_up_share(const Worker &worker) {
    constexpr int BATCH = 2; // quads in flight
    const tfuse_chore &chore = worker.chore;
    const int ranks = worker.ranks(), count = 4 * SLOTS * chore.groups, stride = 32 * WARPS * ranks;
    const float scale = TFUSE_IS_HALVED(chore.activation) ? 0.5F : 1;
    NO_UNROLL
    for (int first = 32 * (worker.warp * ranks + worker.rank()); first < count; first += BATCH * stride) {
        float4 parts[BATCH][TFUSE_MOST_RANKS] = {};
        int places[BATCH];
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            const int quad = first + i * stride + lane_index(), plane = quad / (2 * SLOTS),
                      own = quad % (2 * SLOTS);
            places[i] = quad < count ? chore.sink.offset + plane * PITCH + 8 * own : -1;
            UNROLL
            for (int rank = 0; rank < TFUSE_MOST_RANKS; rank++)
                if (quad < count && rank < ranks)
                    parts[i][rank] = in_rank<float4>(rank, chore.source.offset +
                                                               plane * TFUSE_FLOAT_PITCH(PITCH) + 16 * own);
        }
        float2 pairs[2 * BATCH];
        uint32_t words[2 * BATCH];
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            const uint2 residual =
                chore.product.adds && places[i] >= 0 ? shared_at<uint2>(places[i]) : uint2{};
            float4 sum = unpack_quad(residual.x, residual.y);
            sum = {scale * sum.x, scale * sum.y, scale * sum.z, scale * sum.w};
            UNROLL
            for (const float4 &part : parts[i]) add_to(sum, part);
            pairs[2 * i] = {sum.x, sum.y}, pairs[2 * i + 1] = {sum.z, sum.w};
        }
        activate_and_pack(chore.activation, pairs, words);
        UNROLL
        for (int i = 0; i < BATCH; i++)
            if (places[i] >= 0) shared_at<uint2>(places[i]) = {words[2 * i], words[2 * i + 1]};
    }
}

template <int SLOTS, int PITCH> DEVICE void fetch_other_shares(const Worker &worker) {
    constexpr int BATCH = SLOTS > AREA ? 5 : 2; // units in flight
    const int count = 2 * SLOTS * worker.chore.groups;
    NO_UNROLL
    for (int first = 32 * worker.warp; first < count; first += BATCH * 32 * WARPS) {
        uint4 units[BATCH] = {};
        int places[BATCH];
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            const int unit = first + i * 32 * WARPS + lane_index();
            int turn = unit / 16;
            const int owner = take_digit(turn, worker.list.ranks);
            places[i] = unit < count && owner != worker.rank()
                            ? worker.chore.sink.offset + unit / SLOTS * PITCH + unit % SLOTS * 16
                            : -1;
            if (places[i] >= 0) units[i] = in_rank<uint4>(owner, places[i]);
        }
        UNROLL
        for (int i = 0; i < BATCH; i++)
            if (places[i] >= 0) shared_at<uint4>(places[i]) = units[i];
    }
}

template <int SLOTS, int PITCH> DEVICE void combine(const Worker &worker) {
    cluster_barrier_to_read();
    add_up_share<SLOTS, PITCH>(worker);
    cluster_barrier_to_read();
    fetch_other_shares<SLOTS, PITCH>(worker);
}
