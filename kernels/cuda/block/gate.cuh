// Squeeze-excite, which needs the mean of a whole map and so spans two launches. The squeeze product is
// linear: each warp of the first launch applies it to its own sums. The second adds those shares in a fixed
// order, runs the excite product, and scales its input.
#pragma once

#include "kernels/cuda/block/warp_tile.cuh"

DEVICE float4 *gate_shares(const tfuse_gate &gate, int image, int quad) {
    return reinterpret_cast<float4 *>(gate.partials) +
           (static_cast<int64_t>(image) * gate.quads + quad) * gate.shares;
}

DEVICE float4 add_across_lanes(float4 sum, int first_mask, int end_mask) {
    NO_UNROLL
    for (int mask = first_mask; mask < end_mask; mask *= 2) {
        sum.x += shuffle_xor(sum.x, mask), sum.y += shuffle_xor(sum.y, mask);
        sum.z += shuffle_xor(sum.z, mask), sum.w += shuffle_xor(sum.w, mask);
    }
    return sum;
}

// Multiplies the means of one slice of channels, which are rows of `a`, by the squeeze weights.
DEVICE void write_share(const tfuse_gate &gate, uint4 a, int slice, float4 *out, bool writes) {
    const uint4 *weights = reinterpret_cast<const uint4 *>(gate.weights) + 32 * (slice + 1) + lane_index();
    constexpr int BATCH = 4; // loads in flight
    NO_UNROLL
    for (int first = 0; 4 * first < gate.quads; first += BATCH) {
        uint4 b[BATCH];
        UNROLL
        for (int i = 0; i < BATCH; i++)
            b[i] = load_constant(weights + 32 * (gate.steps + 1) * min(first + i, gate.quads / 4 - 1));
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            const float4 left = mma_16x8x16(a, b[i].x, b[i].y, {}),
                         right = mma_16x8x16(a, b[i].z, b[i].w, {});
            if (writes && 4 * (first + i) < gate.quads)
                out[4 * (first + i) * gate.shares] = make_float4(left.x, left.y, right.x, right.y);
        }
    }
}

// `quarters` is a quarter of the sum of each of the lane's four channels over its slot.
DEVICE void squeeze_share(const tfuse_program &p, const Tile &tile, int slice, int image, int strip,
                          float4 quarters) {
    const tfuse_sweep &sweep = p.depthwise;
    const int lane = lane_index(), t = lane % 4, image_lanes = sweep.paired ? 16 : 32;
    const float4 sum = add_across_lanes(quarters, 4, image_lanes);
    const float scale = 4 * p.gate.scale;
    const uint32_t low = pack_halves(sum.x * scale, sum.y * scale),
                   high = pack_halves(sum.z * scale, sum.w * scale);
    const auto channels_from =
        [&](int holder) { // an A fragment has channels 2 t and 2 t + 8, and those after them
            const uint32_t first = shuffle(low, lane - t + holder), second = shuffle(high, lane - t + holder);
            return t % 2 ? second : first;
        };
    const uint4 a = make_uint4(channels_from(t / 2), 0, channels_from(2 + t / 2), 0);

    image += lane >= image_lanes;
    const bool writes = (lane & (image_lanes - 1)) < 4 && image < tile.images;
    const int place = quotient(tile.y, p.rows) * p.across.value + quotient(tile.x, p.columns);
    float4 *out = gate_shares(p.gate, tile.image + image, t) +
                  ((place * sweep.strips.value + strip) * sweep.total_slices + slice);
    write_share(p.gate, a, slice, out, writes);
}

// Writes to the shared memory of every thread block of the cluster.
template <class T> DEVICE void tell_cluster(const tfuse_program &p, int offset, T value) {
    if (p.cluster == 1) shared_at<T>(offset) = value;
    NO_UNROLL
    for (int rank = 0; p.cluster > 1 && rank < p.cluster; rank++)
        *reinterpret_cast<T *>(peer_memory(rank) + offset) = value;
}

// Leaves the image's activated squeeze vector where the excite product reads it.
DEVICE void finish_squeeze(const tfuse_program &p, int image, int rank = 0) {
    const tfuse_gate &gate = p.gate;
    const int lanes = 1 << gate.lanes_log2, own = lane_index() & (lanes - 1);
    const int end = min((rank + 1) * gate.own_quads, gate.quads);
    NO_UNROLL
    for (int base = rank * gate.own_quads + (32 * warp_index() >> gate.lanes_log2); base < end;
         base += thread_count() >> gate.lanes_log2) {
        const int item = base + (lane_index() >> gate.lanes_log2), quad = min(item, end - 1);
        const float4 *shares = gate_shares(gate, image, quad);
        const float4 *biases =
            reinterpret_cast<const float4 *>(gate.weights) + (quad / 4 * 32 * (gate.steps + 1) + quad % 4);
        const float4 low = load_constant(biases), high = load_constant(biases + 4);
        constexpr int BATCH = 6; // loads in flight
        float4 sum = {};
        NO_UNROLL
        for (int first = own; first < gate.shares; first += BATCH * lanes) {
            float4 loaded[BATCH];
            UNROLL
            for (int i = 0; i < BATCH; i++)
                loaded[i] =
                    first + i * lanes < gate.shares ? shares[first + i * lanes] : make_float4(0, 0, 0, 0);
            UNROLL
            for (const float4 &share : loaded)
                sum.x += share.x, sum.y += share.y, sum.z += share.z, sum.w += share.w;
        }
        sum = add_across_lanes(sum, 1, lanes);
        const float2 values[2] = {{sum.x + low.x, sum.y + low.y}, {sum.z + high.x, sum.w + high.y}};
        uint32_t packed[2];
        activate_and_pack(gate.squeeze, values, packed);
        if (item < end && !own)
            tell_cluster(p, p.products[0].source.offset + 8 * quad, make_uint2(packed[0], packed[1]));
    }
}

// The excite product and its activation. Every row of A is the same vector, so every g has all the results,
// and each activates a different one.
DEVICE void excite(const tfuse_program &p, Groups groups) {
    constexpr int GROUPS = 2, BATCH = 3;
    const tfuse_product &product = p.products[0];
    const int lane = lane_index(), g = lane / 4, t = lane % 4;
    NO_UNROLL
    for (int group = GROUPS * warp_index(); group < groups.count; group += GROUPS * thread_count() / 32) {
        WarpTile<1, GROUPS> tile;
        const uint4 *weights[GROUPS];
        UNROLL
        for (int n = 0; n < GROUPS; n++) {
            const int own = min(group + n, groups.count - 1);
            const char *record = (own < product.staged_groups ? shared_memory() + product.staged
                                                              : own_weights(product, groups)) +
                                 own * record_bytes(product);
            tile.load_biases(record, true, tile.sums[0][n]);
            weights[n] = reinterpret_cast<const uint4 *>(record) + (32 + lane);
        }
        NO_UNROLL
        for (int first = 0; first < product.steps; first += BATCH) {
            uint4 b[BATCH][GROUPS] = {};
            UNROLL
            for (int i = 0; i < BATCH * GROUPS; i++)
                if (first + i / GROUPS < product.steps)
                    b[i / GROUPS][i % GROUPS] = weights[i % GROUPS][32 * (first + i / GROUPS)];
            UNROLL
            for (int i = 0; i < BATCH; i++) {
                if (first + i >= product.steps) break;
                const int vector = product.source.offset + 32 * (first + i) + 4 * t;
                tile.multiply(
                    0, make_uint4(shared_at<uint32_t>(vector), 0, shared_at<uint32_t>(vector + 16), 0), b[i]);
            }
        }
        const auto pick = [&](const float4(&sums)[2]) {
            return g & 2 ? g & 1 ? sums[1].y : sums[1].x : g & 1 ? sums[0].y : sums[0].x;
        };
        const float gate =
            activate_gate(p.gate.excite, g < 4 ? pick(tile.sums[0][0]) : pick(tile.sums[0][1]));
        tell_cluster(p, product.sink.offset + 32 * (groups.first + group + g / 4) + 8 * t + 2 * (g % 4),
                     static_cast<uint16_t>(pack_halves(gate, 0)));
    }
}

// Leaves the image's gates, as halves, at products[0].sink. A multiprocessor reads L2 slowly, so for a wide
// gate the thread blocks of a cluster each take a part of both steps.
DEVICE void compute_gates(const tfuse_program &p, const Tile &tile) {
    const auto meet = [&] { p.cluster > 1 ? cluster_barrier() : block_barrier(); };
    finish_squeeze(p, tile.image, p.cluster > 1 ? tile.split : 0);
    wait_for_copies();
    meet();
    excite(p, own_groups(p.products[0], tile));
    meet();
}
