// The last product of a band kernel, whose sums for the whole band wait in registers.
#pragma once

#include "kernels/cuda/band/patch.cuh"
#include "kernels/cuda/tile/epilogue.cuh"
#include "kernels/cuda/tile/filter.cuh"

// A lane's two pixels in each matrix of 16: the left and the right one of its slot in one row, or at stride 2
// its only one in two rows. Each stage makes these anew, or all their offsets would wait in registers.
template <int STRIDE> struct Outputs {
    int first, row_bytes, pitch, rows[2];

    DEVICE Outputs(const tfuse_band &p, const Tile &tile)
        : row_bytes(p.grid.output.width * p.grid.output.pitch), pitch(p.grid.output.pitch) {
        const int x = (opaque(lane_index()) >> 2) * (2 / STRIDE);
        first = x * pitch;
        UNROLL
        for (int half = 0; half < 2; half++)
            rows[half] = x + (STRIDE == 1 ? half : 0) < tile.columns ? tile.rows : 0;
    }

    DEVICE bool has(int i, int half) const { return (STRIDE == 1 ? i : 2 * i + half) < rows[half]; }
    DEVICE int offset(int i, int half) const {
        return first + (STRIDE == 1 ? i * row_bytes + half * pitch : (2 * i + half) * row_bytes);
    }
};

// TILES matrices of 16 pixels, by UNITS of outputs.
template <int STRIDE, int TILES, int UNITS> struct Projection {
    const tfuse_band &p;
    const Tile &tile;
    float4 sums[TILES][UNITS];
    uint2 weights[UNITS];

    // Calls `visit` with the first unit of each run, its length, and the first of the lane's bytes in it.
    template <class Visit> DEVICE static void each_run(Visit visit) {
        const int t = opaque(lane_index()) & 3;
        if constexpr (UNITS % 4 == 0) {
            UNROLL
            for (int unit = 0; unit < UNITS; unit += 4) visit(unit, Pixel<8>{}, 16 * unit + 16 * t);
        } else {
            visit(0, Pixel<4>{}, 8 * t);
            if constexpr (UNITS == 3) visit(2, Pixel<2>{}, 32 + 4 * t);
        }
    }

    DEVICE void seed() {
        const float scale = TFUSE_IS_HALVED(p.stages[2].activation) ? 0.5F : 1;
        each_run([&](int first, auto pixel, int byte) {
            UNROLL
            for (int j = 0; j < static_cast<int>(sizeof pixel / 4); j++) {
                const float2 bias = staged_weights<float2>(p, 2)[(byte >> 2) + j];
                UNROLL
                for (auto &row : sums) row[first + j] = make_float4(bias.x, bias.y, bias.x, bias.y);
            }
        });
        if (!p.grid.residual) return;
        const Outputs<STRIDE> outputs(p, tile);
        each_run([&](int first, auto pixel, int byte) {
            const char *from =
                p.grid.residual + (output_offset(p.grid, tile) + (byte < p.grid.output.bytes ? byte : 0));
            UNROLL
            for (int i = 0; i < 2 * TILES; i++) {
                pixel = *reinterpret_cast<const decltype(pixel) *>(
                    from + (outputs.has(i / 2, i % 2) ? outputs.offset(i / 2, i % 2) : 0));
                UNROLL
                for (int j = 0; j < static_cast<int>(sizeof pixel / 4); j++) {
                    const float2 pair = unpack_halves(pixel.pairs[j]);
                    float4 &sum = sums[i / 2][first + j];
                    (i % 2 ? sum.z : sum.x) += scale * pair.x, (i % 2 ? sum.w : sum.y) += scale * pair.y;
                }
            }
        });
    }

    template <tfuse_activation_kind KIND> DEVICE void store_as() const {
        const Outputs<STRIDE> outputs(p, tile);
        char *origin = p.grid.output.data + output_offset(p.grid, tile);
        UNROLL
        for (int i = 0; i < 2 * TILES; i++)
            each_run([&](int first, auto pixel, int byte) {
                float2 values[sizeof pixel / 4];
                UNROLL
                for (int j = 0; j < static_cast<int>(sizeof pixel / 4); j++) {
                    const float4 &sum = sums[i / 2][first + j];
                    values[j] = i % 2 ? make_float2(sum.z, sum.w) : make_float2(sum.x, sum.y);
                }
                activate_and_pack<KIND>(p.stages[2].activation, values, pixel.pairs);
                UNROLL // or each store would get a branch, with its activation inside
                for (uint32_t &pair : pixel.pairs) pair = opaque(static_cast<int>(pair));
                if (outputs.has(i / 2, i % 2) && byte < p.grid.output.bytes)
                    *reinterpret_cast<decltype(pixel) *>(origin + (outputs.offset(i / 2, i % 2) + byte)) =
                        pixel;
            });
    }

    DEVICE void store() const {
        with_kind(p.stages[2].activation, [&](auto kind) { store_as<decltype(kind)::value>(); });
    }

    DEVICE void load_weights(int step) {
        const uint2 *fragments = staged_weights<uint2>(p, 2) +
                                 (32 * (TFUSE_BAND_BIAS_RECORDS(UNITS) + step * UNITS) + lane_index());
        UNROLL
        for (int unit = 0; unit < UNITS; unit++) weights[unit] = fragments[32 * unit];
    }

    DEVICE void add(int i, const uint32_t (&a)[4]) {
        UNROLL
        for (int unit = 0; unit < UNITS; unit++)
            sums[i][unit] = mma_16x8x16(make_uint4(a[0], a[1], a[2], a[3]), weights[unit].x, weights[unit].y,
                                        sums[i][unit]);
    }
};
