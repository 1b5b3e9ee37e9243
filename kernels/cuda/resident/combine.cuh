// Where several ranks share a product's steps, each adds up a share of all their sums, in a fixed order, and
// gives the results to all.
#pragma once

#include "kernels/cuda/resident/chore.cuh"

// A thread takes four channels of a slot.
template <int SLOTS, int PITCH> DEVICE void combine(const Worker &worker) {
    constexpr int BATCH = 2; // quads in flight
    const tfuse_chore &chore = worker.chore;
    const int ranks = worker.ranks(), count = 4 * SLOTS * chore.groups, stride = 32 * WARPS * ranks;
    const float scale = TFUSE_IS_HALVED(chore.activation) ? 0.5F : 1;
    cluster_barrier();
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
                    parts[i][rank] = *reinterpret_cast<const float4 *>(
                        peer_memory(rank) +
                        (chore.source.offset + plane * TFUSE_FLOAT_PITCH(PITCH) + 16 * own));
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
            if (places[i] >= 0) worker.give_to_all(places[i], make_uint2(words[2 * i], words[2 * i + 1]));
    }
    cluster_barrier();
}
