// Where a sweep's rows come from: the expand product, or device memory. Both give a lane, for each of its
// channels, one register with the two pixels of its slot, and zeros outside the map.
#pragma once

#include "kernels/cuda/block/activate.cuh"
#include "kernels/cuda/block/tile.cuh"

// A warp's strip in the sweep's input. Rows and columns count from the start of the tile's first window.
struct Strip {
    int top, left;          // of that window in the map
    int first_row, end_row; // the rows that are inside the map and needed
    int image, column;      // of the first slot, in the tile
    int slots;              // of each image: 8, or 4 if the strip holds two

    DEVICE bool has_row(int row) const { return within(row - first_row, end_row - first_row); }
    DEVICE int image_of(int slot) const { return image + (slot >= slots); }
    DEVICE int column_of(int slot) const { return column + 2 * (slot & (slots - 1)); }
};

// The expand product, 16 pixels of a row by 16 channels. The order of pixels in a matrix is free: matrix row
// g is slot g's left pixel and row g + 8 its right one, so that both land in one lane.
// STEPS is 0 if it is known only at run time.
template <int STEPS, int MOST_RESIDENT> struct ExpandedRows {
    static constexpr int RESIDENT = STEPS ? STEPS : MOST_RESIDENT;
    static constexpr int AHEAD = 1; // pairs of rows that it holds
    const uint4 *weights;
    uint4 resident[RESIDENT];
    float4 bias[2];
    int top_address, address; // of this lane's matrix row, in the strip's first and next row of the patch
    uint32_t inside;          // a mask of the slot's pixels that are in the map

    DEVICE void enter_strip(const tfuse_program &p, const Tile &tile, const Strip &strip, int row) {
        const int lane = lane_index(), slot = lane % 8, right = lane / 8 % 2, upper = lane / 16;
        const int column =
            min(strip.column_of(slot) + right, p.expand.columns - 1) + (p.expand.stem ? upper : 0);
        top_address =
            opaque(shared_address(p.patch.region.offset + row * p.expand.row_bytes +
                                  min(strip.image_of(slot), tile.images - 1) * p.patch.image_bytes +
                                  (column >> 1) * p.patch.region.pitch + (column & 1) * p.patch.phase_bytes +
                                  (p.expand.stem ? 0 : 16 * upper)));
        const int x = strip.left + strip.column_of(lane / 4);
        inside = opaque((within(x, p.depthwise.width) ? 0xffff : 0) |
                        (within(x + 1, p.depthwise.width) ? ~0xffff : 0));
    }

    DEVICE void load_weights(const tfuse_program &p, int slice) {
        const uint4 *record =
            reinterpret_cast<const uint4 *>(p.expand.weights) + slice * (p.expand.steps + 1) * 32;
        weights = record + lane_index();
        UNROLL
        for (int n = 0; n < 2; n++)
            bias[n] = load_constant(reinterpret_cast<const float4 *>(record) + lane_index() % 4 + 4 * n);
        UNROLL
        for (int step = 0; step < RESIDENT; step++)
            resident[step] = STEPS || step < p.expand.steps ? load_constant(weights + 32 * (step + 1))
                                                            : make_uint4(0, 0, 0, 0);
    }

    DEVICE void start(const tfuse_program & /*p*/, const Strip & /*strip*/, int /*slice*/, int /*row*/) {
        address = top_address;
    }

    // Rows `row` and `row + 1`, as pairs[row][channel]. Without MAY_OVERRUN they are sure to be in the patch.
    template <tfuse_activation_kind KIND, bool MAY_OVERRUN>
    DEVICE void next(const tfuse_program &p, const Strip &strip, int row, int /*which*/,
                     uint32_t (&pairs)[8]) {
        const int starts[2] = {address, address + p.expand.row_bytes};
        address += 2 * p.expand.row_bytes;
        if (MAY_OVERRUN && row >= strip.end_row) {
            UNROLL
            for (uint32_t &pair : pairs) pair = 0;
            return;
        }
        float4 sums[2][2] = {{bias[0], bias[1]}, {bias[0], bias[1]}};
        const auto multiply = [&](const uint4(&a)[2], uint4 b) {
            UNROLL
            for (int r = 0; r < 2; r++) {
                sums[r][0] = mma_16x8x16(a[r], b.x, b.y, sums[r][0]);
                sums[r][1] = mma_16x8x16(a[r], b.z, b.w, sums[r][1]);
            }
        };
        const auto load = [&](uint4(&a)[2], int step) {
            a[0] = load_matrices(starts[0] + 32 * step), a[1] = load_matrices(starts[1] + 32 * step);
        };
        uint4 a[2][2];
        load(a[0], 0);
        UNROLL
        for (int step = 0; step < (STEPS ? STEPS : RESIDENT); step++) {
            if (!STEPS && step && step >= p.expand.steps) break;
            if (step + 1 != STEPS) load(a[(step + 1) % 2], step + 1); // after the last step, this goes unused
            multiply(a[step % 2], resident[step]);
        }
        NO_UNROLL
        for (int step = RESIDENT; !STEPS && step < p.expand.steps; step++) {
            load(a[0], step);
            multiply(a[0], load_constant(weights + 32 * (step + 1)));
        }

        float2 values[8];
        UNROLL
        for (int i = 0; i < 4; i++) {
            const float4 sum = sums[i / 2][i % 2];
            values[2 * i] = make_float2(sum.x, sum.z);
            values[2 * i + 1] = make_float2(sum.y, sum.w);
        }
        activate_and_pack<KIND>(p.expand.activation, values, pairs,
                                {strip.has_row(row) ? inside : 0, strip.has_row(row + 1) ? inside : 0});
    }
};

// A lane's channels of one pixel.
template <int CHANNELS> struct alignas(2 * CHANNELS) Pixel { uint32_t pairs[CHANNELS / 2]; };

// The input itself, read four rows ahead.
template <int CHANNELS> struct LoadedRows {
    static constexpr int AHEAD = 2;
    const char *top_pixels,
        *pixels; // this lane's left pixel, in the strip's first row and in the next to load
    bool in_map[2], inside[2];
    Pixel<CHANNELS> ahead[AHEAD][2][2];

    DEVICE void enter_strip(const tfuse_program &p, const Tile &tile, const Strip &strip, int row) {
        const int slot = lane_index() / 4, image = strip.image_of(slot),
                  x = strip.left + strip.column_of(slot);
        top_pixels = p.input.data + pixel_offset(p.input, tile.image + image, strip.top + row, x);
        UNROLL
        for (int i = 0; i < 2; i++) in_map[i] = image < tile.images && within(x + i, p.input.width);
    }

    DEVICE void load_weights(const tfuse_program & /*p*/, int /*slice*/) {}

    DEVICE void start(const tfuse_program &p, const Strip &strip, int slice, int row) {
        const int byte = 2 * CHANNELS * (4 * slice + lane_index() % 4);
        pixels = top_pixels + byte;
        UNROLL
        for (int i = 0; i < 2; i++) inside[i] = in_map[i] && byte < p.input.pitch;
        UNROLL
        for (int which = 0; which < AHEAD; which++) load(p, strip, row + 2 * which, which);
    }

    DEVICE void load(const tfuse_program &p, const Strip &strip, int row, int which) {
        UNROLL
        for (int r = 0; r < 2; r++) {
            UNROLL
            for (int i = 0; i < 2; i++) {
                ahead[which][r][i] = {};
                if (inside[i] && strip.has_row(row + r))
                    ahead[which][r][i] =
                        *reinterpret_cast<const Pixel<CHANNELS> *>(pixels + i * p.input.pitch);
            }
            pixels += p.input.width * p.input.pitch;
        }
    }

    template <tfuse_activation_kind, bool>
    DEVICE void next(const tfuse_program &p, const Strip &strip, int row, int which,
                     uint32_t (&pairs)[2 * CHANNELS]) {
        UNROLL
        for (int i = 0; i < 2 * CHANNELS; i++) {
            const Pixel<CHANNELS>(&slot)[2] = ahead[which][i / CHANNELS];
            const int word = i % CHANNELS / 2;
            pairs[i] = permute_bytes(slot[0].pairs[word], slot[1].pairs[word], i % 2 ? 0x7632 : 0x5410);
        }
        load(p, strip, row + 2 * AHEAD, which);
    }
};

// A sweep has too few loads in flight to hide device memory's latency, so the whole tile is called into L2.
DEVICE void prefetch_input(const tfuse_program &p, const tfuse_sweep &sweep, const Tile &tile) {
    const int top = tile.y * sweep.stride - sweep.pad[0], left = tile.x * sweep.stride - sweep.pad[1];
    const int bottom = min(top + (tile.rows - 1) * sweep.stride + sweep.size, sweep.height);
    const int right = min(left + (tile.columns - 1) * sweep.stride + sweep.size, sweep.width);
    const int bytes = (right - max(left, 0)) * p.input.pitch;
    for (int image = 0; image < tile.images; image++)
        for (int y = max(top, 0) + warp_index(); y < bottom; y += thread_count() / 32) {
            const char *row = p.input.data + pixel_offset(p.input, tile.image + image, y, max(left, 0));
            for (int byte = 128 * (32 * tile.split + lane_index()); byte < bytes;
                 byte += 128 * 32 * p.splits.value)
                prefetch_l2(row + byte);
        }
}
