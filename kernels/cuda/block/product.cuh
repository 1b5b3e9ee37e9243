// A matrix product: pixels in shared memory times weights in fragment order. Warps take tiles of it in turn,
// and read their own weights a few steps ahead, so the loop has no barrier. Read through the table of taps,
// the same loop is a dense or grouped convolution.
//
// The weights' columns are ordered so that lane 4 g + t ends with channels 4 t to 4 t + 3 of pixels g and g
// + 8.
#pragma once

#include "kernels/cuda/block/activate.cuh"
#include "kernels/cuda/block/tile.cuh"

// The groups of 16 output channels that this thread block computes.
struct Groups {
    int first, count;
};

DEVICE Groups own_groups(const tfuse_product &product, const Tile &tile) {
    const int first = product.groups < product.total_groups ? tile.split * product.groups : 0;
    return {first, min(product.groups, product.total_groups - first)};
}

// A group's record is its biases and then its steps.
DEVICE int record_bytes(const tfuse_product &product) {
    return (product.steps + 1) * TFUSE_FRAGMENT_BYTES;
}

DEVICE const char *own_weights(const tfuse_product &product, Groups groups) {
    return product.weights + static_cast<int64_t>(groups.first) * record_bytes(product);
}

// Starts the copy of the weights to shared memory, which can overlap the kernel before this one.
DEVICE void stage_weights(const tfuse_product &product, const Tile &tile) {
    const Groups groups = own_groups(product, tile);
    const char *weights = own_weights(product, groups);
    NO_UNROLL
    for (int byte = 16 * thread_index(); byte < groups.count * record_bytes(product);
         byte += 16 * thread_count())
        copy_async(product.staged + byte, weights + byte, true);
}

template <int TILES, int GROUPS, int DEPTH> struct WarpTile {
    float4 sums[TILES][GROUPS][2];
    int first_pixel, first_group; // in the thread block's share

    DEVICE void multiply(const tfuse_program &p, const tfuse_product &product, Groups groups, int pixels,
                         int begin, int end) {
        const int lane = lane_index();
        const char *records =
            product.staged >= 0 ? shared_memory() + product.staged : own_weights(product, groups);
        const uint4 *weights[GROUPS];
        uint4 b[DEPTH][GROUPS];
        UNROLL
        for (int n = 0; n < GROUPS; n++) {
            const char *record = records + min(first_group + n, groups.count - 1) * record_bytes(product);
            weights[n] = reinterpret_cast<const uint4 *>(record) + (32 * (begin + 1) + lane);
            UNROLL
            for (int d = 0; d < DEPTH; d++)
                b[d][n] = begin + d < end ? weights[n][32 * d] : make_uint4(0, 0, 0, 0);
            UNROLL
            for (int half = 0; half < 2; half++) {
                const float4 bias = begin ? make_float4(0, 0, 0, 0)
                                          : reinterpret_cast<const float4 *>(record)[4 * half + lane % 4];
                UNROLL
                for (int m = 0; m < TILES; m++) sums[m][n][half] = bias;
            }
        }

        const int skipped =
            16 * (first_unit(p.taps, groups.first + first_group) - first_unit(p.taps, groups.first));
        int rows[TILES];
        UNROLL
        for (int m = 0; m < TILES; m++) {
            const int pixel = min(first_pixel + 16 * m + lane % 16, pixels - 1);
            const int start = product.windowed ? shared_at<int2>(p.pixel_table + 8 * pixel).x + skipped
                                               : pixel * product.source.pitch;
            rows[m] = opaque(shared_address(product.source.offset + start));
        }
        int taps = opaque(shared_address(product.tap_table + 4 * (2 * begin + lane / 16))), columns[DEPTH];
        UNROLL
        for (int d = 0; d < DEPTH; d++) columns[d] = begin + d < end ? load_shared(taps + 8 * d) : 0;

        const auto step = [&](int column, const uint4(&fragments)[GROUPS]) {
            UNROLL
            for (int m = 0; m < TILES; m++) {
                const uint4 a = load_matrices(rows[m] + column);
                UNROLL
                for (int n = 0; n < GROUPS; n++) {
                    sums[m][n][0] = mma_16x8x16(a, fragments[n].x, fragments[n].y, sums[m][n][0]);
                    sums[m][n][1] = mma_16x8x16(a, fragments[n].z, fragments[n].w, sums[m][n][1]);
                }
            }
        };
        int index = begin;
        NO_UNROLL
        for (; index + DEPTH <= end; index += DEPTH) {
            UNROLL
            for (int n = 0; n < GROUPS; n++) weights[n] += 32 * DEPTH;
            taps += 8 * DEPTH;
            UNROLL
            for (int d = 0; d < DEPTH; d++) {
                step(columns[d], b[d]);
                const bool more = index + DEPTH + d < end;
                if (more) columns[d] = load_shared(taps + 8 * d);
                UNROLL
                for (int n = 0; n < GROUPS; n++)
                    if (more) b[d][n] = weights[n][32 * d];
            }
        }
        UNROLL
        for (int d = 0; d < DEPTH - 1; d++) {
            if (index + d >= end) break;
            step(columns[d], b[d]);
        }
    }

    template <class Function> DEVICE void each_sum(const tfuse_program &p, int warp, Function f) {
        constexpr int COUNT = TILES * GROUPS * 2;
        UNROLL
        for (int i = 0; i < COUNT; i++)
            f(sums[i / (2 * GROUPS)][i / 2 % GROUPS][i % 2],
              shared_at<float4>(p.part_sums + 16 * ((warp * COUNT + i) * 32 + lane_index())));
    }

    // The warps that shared a tile's steps hand their sums to the first, which adds them in a fixed order.
    DEVICE void gather_parts(const tfuse_program &p, int parts, int part, int warp) {
        if (part) each_sum(p, warp, [](const float4 &sum, float4 &shared) { shared = sum; });
        block_barrier();
        NO_UNROLL
        for (int other = 1; other < parts && !part; other++)
            each_sum(p, warp + other, [](float4 &sum, const float4 &shared) {
                sum.x += shared.x, sum.y += shared.y, sum.z += shared.z, sum.w += shared.w;
            });
    }

    // Adds the residual, activates and stores. `origin` is the tile's first output, or -1 for shared memory.
    DEVICE void store(const tfuse_program &p, const tfuse_product &product, Groups groups, int pixels,
                      int64_t origin) {
        const int byte = 32 * (groups.first + first_group) + 8 * (lane_index() % 4);
        const bool last = origin >= 0;
        char *out = (last ? p.output.data + origin : shared_memory() + product.sink.offset) + byte;
        bool present[GROUPS];
        UNROLL
        for (int n = 0; n < GROUPS; n++)
            present[n] = first_group + n < groups.count && (!last || byte + 32 * n < p.output.pitch);
        int offsets[TILES][2];
        UNROLL
        for (int i = 0; i < 2 * TILES; i++) {
            const int pixel = first_pixel + 8 * i + lane_index() / 4;
            offsets[i / 2][i % 2] = pixel >= pixels ? -1
                                    : last          ? shared_at<int2>(p.pixel_table + 8 * pixel).y
                                                    : pixel * product.sink.pitch;
        }

        if (last && p.residual) {
            const char *residual = p.residual + (origin + byte);
            UNROLL
            for (int i = 0; i < 2 * TILES * GROUPS; i++) {
                const int m = i / (2 * GROUPS), n = i / 2 % GROUPS, offset = offsets[m][i % 2];
                const uint2 four = offset >= 0 && present[n]
                                       ? *reinterpret_cast<const uint2 *>(residual + offset + 32 * n)
                                       : make_uint2(0, 0);
                const float2 low = unpack_halves(four.x), high = unpack_halves(four.y);
                float4(&sum)[2] = sums[m][n];
                if (i % 2)
                    sum[0].z += low.x, sum[0].w += low.y, sum[1].z += high.x, sum[1].w += high.y;
                else
                    sum[0].x += low.x, sum[0].y += low.y, sum[1].x += high.x, sum[1].y += high.y;
            }
        }

        constexpr int WORDS = 4 * TILES * GROUPS; // [tile][group][pixel][pair of channels]
        float2 values[WORDS];
        UNROLL
        for (int i = 0; i < WORDS; i++) {
            const float4 sum = sums[i / (4 * GROUPS)][i / 4 % GROUPS][i % 2];
            values[i] = i / 2 % 2 ? make_float2(sum.z, sum.w) : make_float2(sum.x, sum.y);
        }
        uint32_t packed[WORDS];
        activate_and_pack(product.activation, values, packed);
        UNROLL
        for (int i = 0; i < WORDS; i += 2) {
            const int n = i / 4 % GROUPS, offset = offsets[i / (4 * GROUPS)][i / 2 % 2];
            if (offset >= 0 && present[n])
                *reinterpret_cast<uint2 *>(out + offset + 32 * n) =
                    make_uint2(expose_overflow(packed[i]), expose_overflow(packed[i + 1]));
        }
    }
};

template <int TILES, int GROUPS, int THREADS>
DEVICE void run_product(const tfuse_program &p, const tfuse_product &product, const Tile &tile, int pixels,
                        int64_t origin) {
    constexpr bool ROOMY =
        TILES * GROUPS <= 4 || GROUPS == 1 || (THREADS == TFUSE_WIDE_THREADS && GROUPS == 2);
    const Groups groups = own_groups(product, tile);
    const int across = (groups.count + GROUPS - 1) / GROUPS,
              count = across * ((pixels + 16 * TILES - 1) / (16 * TILES));
    const int warp = warp_index(), warps = thread_count() / 32;
    const int parts = TILES * GROUPS <= 4 ? product.parts : 1, part = warp & (parts - 1),
              shift = 31 - count_leading_zeros(parts);
    const int share = (product.steps + parts - 1) >> shift;

    // With parts there is at most one tile a warp, and every warp comes to the barrier.
    int column = warp >> shift, row = 0;
    NO_UNROLL
    for (int item = warp >> shift; item < count || parts > 1; item += warps, column += warps) {
        NO_UNROLL
        while (column >= across) column -= across, row++;
        WarpTile<TILES, GROUPS, ROOMY ? 4 : 2> warp_tile;
        warp_tile.first_pixel = 16 * TILES * row;
        warp_tile.first_group = GROUPS * column;
        const int end = item < count ? min((part + 1) * share, product.steps) : 0;
        warp_tile.multiply(p, product, groups, pixels, part * share, end);
        if constexpr (TILES * GROUPS <= 4)
            if (parts > 1) warp_tile.gather_parts(p, item < count ? parts : 1, part, warp);
        if (!part && item < count) warp_tile.store(p, product, groups, pixels, origin);
        if (parts > 1) break;
    }
}
