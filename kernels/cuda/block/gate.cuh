// Squeeze-excite, which needs the mean of a whole map and so spans two launches. The squeeze product is
// linear: each warp of the first launch applies it to its own sums. The second adds those shares in a fixed
// order, runs the excite product, and scales its patch.
#pragma once

#include "kernels/cuda/block/activate.cuh"
#include "kernels/cuda/block/norm.cuh"

DEVICE float4 *gate_shares(const tfuse_gate &gate, int image, int quad) {
    return reinterpret_cast<float4 *>(gate.partials) +
           (static_cast<int64_t>(image) * gate.quads.value + quad) * gate.shares;
}

DEVICE float4 add_across_lanes(float4 sum, int first_mask, int end_mask) {
    NO_UNROLL
    for (int mask = first_mask; mask < end_mask; mask *= 2) {
        sum.x += shuffle_xor(sum.x, mask), sum.y += shuffle_xor(sum.y, mask);
        sum.z += shuffle_xor(sum.z, mask), sum.w += shuffle_xor(sum.w, mask);
    }
    return sum;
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
    const uint4 *weights = reinterpret_cast<const uint4 *>(p.gate.weights) + 32 * (slice + 1) + lane;
    constexpr int BATCH = 4; // loads in flight
    NO_UNROLL
    for (int first = 0; 4 * first < p.gate.quads.value; first += BATCH) {
        uint4 b[BATCH];
        UNROLL
        for (int i = 0; i < BATCH; i++)
            b[i] =
                load_constant(weights + 32 * (p.gate.steps + 1) * min(first + i, p.gate.quads.value / 4 - 1));
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            const float4 left = mma_16x8x16(a, b[i].x, b[i].y, {}),
                         right = mma_16x8x16(a, b[i].z, b[i].w, {});
            if (writes && 4 * (first + i) < p.gate.quads.value)
                out[4 * (first + i) * p.gate.shares] = make_float4(left.x, left.y, right.x, right.y);
        }
    }
}

// Leaves each image's activated squeeze vector where the excite product reads it.
DEVICE void finish_squeeze(const tfuse_program &p, const Tile &tile) {
    const tfuse_gate &gate = p.gate;
    const int lanes = 1 << gate.lanes_log2, count = tile.images * gate.quads.value,
              own = lane_index() & (lanes - 1);
    for (int base = 32 * warp_index() >> gate.lanes_log2; base < count;
         base += thread_count() >> gate.lanes_log2) {
        const int item = base + (lane_index() >> gate.lanes_log2);
        int image = min(item, count - 1);
        const int quad = take_digit(image, gate.quads);
        const float4 *biases =
            reinterpret_cast<const float4 *>(gate.weights) + quad / 4 * 32 * (gate.steps + 1) + quad % 4;
        const float4 low = load_constant(biases), high = load_constant(biases + 4);
        const float4 *shares = gate_shares(gate, tile.image + image, quad);
        constexpr int BATCH = 8; // loads in flight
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
        const tfuse_region &vector = p.products[0].source;
        if (item < count && !own)
            shared_at<uint2>(vector.offset + image * vector.pitch + 8 * quad) =
                make_uint2(packed[0], packed[1]);
    }
}

// Multiplies the patch, which is one row of pixels an image, by the activated excite vectors.
DEVICE void apply_gate(const tfuse_program &p, const Tile &tile) {
    const tfuse_patch &patch = p.patch;
    const tfuse_region &gates = p.products[0].sink;
    const int bands = p.gate.bands.value;
    for (int i = thread_index(); i < tile.images * bands * patch.units.value; i += thread_count()) {
        int image = i;
        const int byte = 16 * take_digit(image, patch.units), band = take_digit(image, p.gate.bands);
        uint4 gate = shared_at<uint4>(gates.offset + image * gates.pitch + byte);
        each_pair(gate, [&](uint32_t &pair) {
            pair = pack_halves(activate_gate(p.gate.excite, unpack_halves(pair).x),
                               activate_gate(p.gate.excite, unpack_halves(pair).y));
        });
        for (int x = band; x < tile.columns; x += bands) {
            uint4 &unit = shared_at<uint4>(patch.region.offset + image * patch.image_bytes +
                                           x * patch.region.pitch + byte);
            unit = fma_units(unit, gate, make_uint4(0, 0, 0, 0));
        }
    }
}
