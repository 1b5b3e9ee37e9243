// The last product of a band kernel, whose sums for the whole band wait in registers.
#pragma once

#include "kernels/cuda/band/patch.cuh"
#include "kernels/cuda/tile/epilogue.cuh"
#include "kernels/cuda/tile/filter.cuh"

// TILES matrices of 16 pixels, by UNITS of outputs. A lane's two pixels in each are the left and the right
// one of its slot in one row, or at stride 2 its only one in two rows.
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
        each_run([&](int first, auto pixel, int byte) {
            UNROLL
            for (int j = 0; j < static_cast<int>(sizeof pixel / 4); j++) {
                const float2 bias = staged_weights<float2>(p, 2)[(byte >> 2) + j];
                UNROLL
                for (auto &row : sums) row[first + j] = make_float4(bias.x, bias.y, bias.x, bias.y);
            }
        });
    }

    // The residual is the band's own input, which `load` gives by matrix and step. B has a one in each
    // column.
    template <class Load> DEVICE void add_input(Load load) {
        const int lane = opaque(lane_index()), g = lane >> 2;
        const uint32_t one = TFUSE_IS_HALVED(p.stages[2].activation) ? 0x3800 : 0x3c00;
        const auto pair = [&](int k) { return within(k, 2) ? one << 16 * k : 0; };
        UNROLL
        for (int step = 0; step < (UNITS + 1) / 2; step++) {
            UNROLL
            for (int unit = 0; unit < UNITS; unit++) {
                const int run = UNITS % 4 == 0 ? 4
                                : unit < 2     ? 2
                                               : 1,
                          k = unit / run * 8 * run + 2 * (g / 2 * run + unit % run) + g % 2 - 16 * step -
                              2 * (lane & 3);
                weights[unit] = {pair(k), pair(k - 8)};
            }
            UNROLL
            for (int i = 0; i < TILES; i++) {
                const uint4 a = load(i, step);
                UNROLL
                for (int unit = 0; unit < UNITS; unit++)
                    if (UNITS % 4 == 0 || unit / 2 == step)
                        sums[i][unit] = mma_16x8x16(a, weights[unit].x, weights[unit].y, sums[i][unit]);
            }
        }
    }

    template <tfuse_activation_kind KIND> DEVICE void store_as() const {
        const tfuse_map &output = p.grid.output;
        const int x = (opaque(lane_index()) >> 2) * (2 / STRIDE),
                  row_bytes = opaque(output.width * output.pitch);
        char *origin = output.data + output_offset(p.grid, tile);
        each_run([&](int first, auto pixel, int byte) {
            UNROLL
            for (int i = 0; i < 2 * TILES; i++) {
                const int y = STRIDE == 1 ? i / 2 : i, column = STRIDE == 1 ? x + i % 2 : x,
                          rows = column < tile.columns && byte < output.bytes ? tile.rows : 0;
                float2 values[sizeof pixel / 4];
                UNROLL
                for (int j = 0; j < static_cast<int>(sizeof pixel / 4); j++) {
                    const float4 &sum = sums[i / 2][first + j];
                    values[j] = i % 2 ? make_float2(sum.z, sum.w) : make_float2(sum.x, sum.y);
                }
                activate_and_pack<KIND>(p.stages[2].activation, values, pixel.pairs);
                store_if(y < rows, origin + (column * output.pitch + byte) + int64_t{y} * row_bytes,
                         pixel.pairs);
            }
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
