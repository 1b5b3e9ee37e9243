// A layer norm that is applied after the product, which is linear:
//     W (x - mean) gain + b = (W x - mean (sum of W's row)) gain + b
// The Tensor Cores find the moments beside the product. The squares are the diagonal of x times x.
#pragma once

#include "kernels/cuda/direct/arguments.h"
#include "kernels/cuda/tile/warp_tile.cuh"

template <int TILES, int GROUPS> struct FoldedNorm {
    float4 totals[TILES] = {}, squares[TILES][2] = {};
    float4 biases[GROUPS][2], row_sums[GROUPS];

    DEVICE void load_constants(int n, const char *record) {
        WarpTile<TILES, GROUPS>::load_biases(record, true, biases[n]);
        row_sums[n] = reinterpret_cast<const float4 *>(record)[8 + lane_index() % 4];
    }

    // A unit of each of the lane's two pixels.
    DEVICE void add(int m, uint4 upper, uint4 lower) {
        constexpr uint32_t ONES = 0x3c003c00;
        for (const uint4 a : {make_uint4(upper.x, lower.x, upper.y, lower.y),
                              make_uint4(upper.z, lower.z, upper.w, lower.w)}) {
            totals[m] = mma_16x8x16(a, ONES, ONES, totals[m]);
            squares[m][0] = mma_16x8x16(a, a.x, a.z, squares[m][0]);
            squares[m][1] = mma_16x8x16(a, a.y, a.w, squares[m][1]);
        }
    }

    static DEVICE float4 &moments(const tfuse_folded_norm &norm, int warp, int m) {
        return shared_at<float4>(norm.part_moments + 256 * warp + 128 * m + lane_index() / 4 * 16);
    }

    // The lanes on the diagonal leave the moments of the warp's steps in shared memory.
    DEVICE void publish(const tfuse_folded_norm &norm, int warp) const {
        const int g = lane_index() / 4;
        warp_barrier();
        UNROLL
        for (int m = 0; m < TILES; m++) {
            const float4 &upper = squares[m][0], &lower = squares[m][1];
            if (g / 2 == lane_index() % 4)
                moments(norm, warp, m) = {totals[m].x, totals[m].z, g % 2 ? upper.y : upper.x,
                                          g % 2 ? lower.w : lower.z};
        }
        warp_barrier();
    }

    DEVICE void apply(const tfuse_folded_norm &norm, int warp, int parts,
                      WarpTile<TILES, GROUPS> &tile) const {
        UNROLL
        for (int m = 0; m < TILES; m++) {
            float4 all = {};
            NO_UNROLL
            for (int part = 0; part < parts; part++) add_to(all, moments(norm, warp + part, m));
            const auto gain_of = [&](float mean, float sum) {
                return rsqrtf(fabsf(sum * norm.share - mean * mean) + norm.epsilon);
            };
            const float2 means = {all.x * norm.share, all.y * norm.share},
                         gains = {gain_of(means.x, all.z), gain_of(means.y, all.w)};
            UNROLL
            for (int i = 0; i < 2 * GROUPS; i++) {
                const float4 &bias = biases[i / 2][i % 2], &rows = row_sums[i / 2];
                const float left = i % 2 ? rows.z : rows.x, right = i % 2 ? rows.w : rows.y;
                float4 &sum = tile.sums[m][i / 2][i % 2];
                sum = {fmaf(fmaf(-means.x, left, sum.x), gains.x, bias.x),
                       fmaf(fmaf(-means.x, right, sum.y), gains.x, bias.y),
                       fmaf(fmaf(-means.y, left, sum.z), gains.y, bias.x),
                       fmaf(fmaf(-means.y, right, sum.w), gains.y, bias.y)};
            }
        }
    }
};
