// The finished rows' way to memory, and their sums.
#pragma once

#include "kernels/cuda/march/ring.cuh"
#include "kernels/cuda/tile/gate.cuh"

template <int STRIDE, tfuse_activation_kind KIND> struct Outlet {
    static constexpr int WIDTH = 4 / STRIDE; // a lane's outputs in a row

    const tfuse_march &p;
    const Tile &tile;
    char *to;
    int y, columns; // of the lane's pixels, those in the tile
    float4 quarters;

    DEVICE void start(int slice, int first_y) {
        int column = lane_index() & ~3;
        const int image = take_image(p, column), x = column / STRIDE,
                  byte = 32 * slice + 8 * (lane_index() % 4);
        y = first_y, quarters = {};
        columns = opaque(image < tile.images && byte < p.grid.output.bytes ? tile.columns - x : 0);
        to = p.grid.output.data +
             (pixel_offset(p.grid.output, tile.image + image, tile.y + y, tile.x + x) + byte);
    }

    DEVICE void put(const float4 (&sets)[WIDTH]) {
        constexpr uint32_t QUARTER = 0x34003400;
        float2 values[2 * WIDTH];
        UNROLL
        for (int n = 0; n < 2; n++) {
            if constexpr (STRIDE == 1) {
                const float4 even = sets[2 * n], odd = sets[2 * n + 1];
                values[n] = {even.x, odd.x}, values[2 + n] = {even.y, odd.y};
                values[4 + n] = {even.z, odd.z}, values[6 + n] = {even.w, odd.w};
            } else {
                values[n] = {sets[n].x, sets[n].y}, values[2 + n] = {sets[n].z, sets[n].w};
            }
        }
        uint32_t packed[2 * WIDTH], low = 0, high = 0;
        activate_and_pack<KIND>(p.activation, values, packed);
        const int wanted = opaque(within(y, tile.rows) ? columns : 0);
        UNROLL
        for (int i = 0; i < WIDTH; i++) {
            const uint32_t pixel[2] = {packed[2 * i], packed[2 * i + 1]};
            store_if(i < wanted, i ? to + p.pixel_offsets[i] : to, pixel);
            if (i < wanted)
                low = fma_halves(pixel[0], QUARTER, low), high = fma_halves(pixel[1], QUARTER, high);
        }
        add_to(quarters, unpack_quad(low, high));
        y++, to += p.row_bytes;
    }

    DEVICE void squeeze(int slice) const {
        const int lanes = p.grid.images == 2 ? 16 : 32, image = lane_index() >= lanes;
        write_share(p.squeeze, means_as_rows(quarters, lanes, 4 * p.squeeze.scale), slice, tile.image + image,
                    place_in_image(p.grid, tile) * p.expand.total_groups + slice,
                    (lane_index() & (lanes - 1)) < 4 && image < tile.images);
    }
};
