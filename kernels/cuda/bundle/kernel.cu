// Grouped GEMM: a bundle of independent convolutions in one launch. Every thread block has the same warps,
// and its number says which problem it works on. That problem's tiling lays the warps over pixels, channels
// and the length of the sum.
//
// As in block/pointwise.cu, a lane loads whole units of its pixels straight from device memory, four lanes to
// a stride. The units run through the window tap by tap, and L1 serves the taps that overlap.
#include "kernels/cuda/block/warp_tile.cuh"
#include "kernels/cuda/bundle/problem.h"

namespace {

// Where a pixel's window starts, and a bit for each of its rows and, from bit 16 on, columns inside the map.
struct Window {
    int corner;
    unsigned inside;
};

DEVICE unsigned inside_bits(int first, int size, int dilation, int limit) {
    unsigned bits = 0;
    NO_UNROLL
    for (int i = 0; i < size; i++) bits |= static_cast<unsigned>(within(first + i * dilation, limit)) << i;
    return bits;
}

DEVICE Window window_of(const tfuse_problem &p, int pixel) {
    int image = min(pixel, p.pixels - 1);
    const int x = take_digit(image, p.columns) * p.stride[1] - p.pad[1];
    const int y = take_digit(image, p.rows) * p.stride[0] - p.pad[0];
    return {((image * p.input.height + y) * p.input.width + x) * p.input.pitch,
            inside_bits(y, p.window_height, p.dilation[0], p.input.height) |
                inside_bits(x, p.window_width.value, p.dilation[1], p.input.width) << 16};
}

template <int TILES, int GROUPS, int DEPTH> struct Operands {
    Window windows[2 * TILES];
    const uint4 *weights[GROUPS];
    uint4 a[DEPTH][2 * TILES], b[DEPTH][2][GROUPS];

    DEVICE void fetch_weights(int slot, int stride) {
        UNROLL
        for (int i = 0; i < 2 * GROUPS; i++)
            b[slot][i / GROUPS][i % GROUPS] =
                load_constant(weights[i % GROUPS] + 32 * (2 * stride + i / GROUPS));
    }

    DEVICE void fetch_pixels(const tfuse_problem &p, int slot, int stride) {
        int y = 4 * stride + lane_index() % 4;
        const int unit = take_digit(y, p.units), x = take_digit(y, p.window_width);
        const unsigned tap = 1U << y | 0x10000U << x;
        const int offset =
            (y * p.dilation[0] * p.input.width + x * p.dilation[1]) * p.input.pitch + 16 * unit;
        UNROLL
        for (int i = 0; i < 2 * TILES; i++) {
            a[slot][i] = make_uint4(0, 0, 0, 0);
            if ((windows[i].inside & tap) == tap)
                a[slot][i] = *reinterpret_cast<const uint4 *>(p.input.data + (windows[i].corner + offset));
        }
    }

    DEVICE void multiply(const tfuse_problem &p, int stride, int end, WarpTile<TILES, GROUPS> &warp_tile) {
        NO_UNROLL
        for (;;) {
            UNROLL
            for (int slot = 0; slot < DEPTH; slot++, stride++) {
                if (stride >= end) return;
                UNROLL
                for (int m = 0; m < TILES; m++) {
                    const uint4 upper = a[slot][2 * m], lower = a[slot][2 * m + 1];
                    warp_tile.multiply(m, make_uint4(upper.x, lower.x, upper.y, lower.y), b[slot][0]);
                    warp_tile.multiply(m, make_uint4(upper.z, lower.z, upper.w, lower.w), b[slot][1]);
                }
                if (stride + DEPTH < end)
                    fetch_weights(slot, stride + DEPTH), fetch_pixels(p, slot, stride + DEPTH);
            }
        }
    }
};

template <int TILES, int GROUPS, int DEPTH> DEVICE void solve(const tfuse_problem &p) {
    const int warp = warp_index(), lane = lane_index();
    int down = warp, block = static_cast<int>(blockIdx.x) - p.first_block;
    const int part = take_digit(down, p.parts), across = take_digit(down, p.warps_across);
    const int group = GROUPS * (take_digit(block, p.blocks_across) * p.warps_across.value + across);
    const int pixel = block * p.block_pixels + 16 * TILES * down;
    const bool idle = group >= p.groups || pixel >= p.pixels;
    const int begin = quotient(part * p.strides, p.parts),
              end = idle ? begin : quotient((part + 1) * p.strides, p.parts);

    WarpTile<TILES, GROUPS> warp_tile;
    Operands<TILES, GROUPS, DEPTH> operands = {};
    UNROLL
    for (int n = 0; n < GROUPS; n++) {
        const char *record =
            p.weights + min(group + n, p.groups - 1) * (2 * p.strides + 1) * TFUSE_FRAGMENT_BYTES;
        operands.weights[n] = reinterpret_cast<const uint4 *>(record) + (32 + lane);
        warp_tile.start_sums(n, record, part == 0);
    }
    UNROLL
    for (int slot = 0; slot < DEPTH; slot++)
        if (begin + slot < end) operands.fetch_weights(slot, begin + slot);
    UNROLL
    for (int i = 0; i < 2 * TILES; i++) operands.windows[i] = window_of(p, pixel + 8 * i + lane / 4);

    await_previous_kernel();
    UNROLL
    for (int slot = 0; slot < DEPTH; slot++)
        if (begin + slot < end) operands.fetch_pixels(p, slot, begin + slot);
    operands.multiply(p, begin, end, warp_tile);
    if (p.parts.value > 1) warp_tile.gather_parts(0, warp, part, p.parts.value);
    if (part || idle) return;

    const int byte = 32 * group + 8 * (lane % 4);
    warp_tile.number_pixels(pixel, p.pixels, p.output_pitch);
    warp_tile.activate_and_store(p.activation, p.output + byte, p.output_bytes - byte);
}

__global__ void __launch_bounds__(32 * TFUSE_BUNDLE_WARPS, TFUSE_BUNDLE_RESIDENT)
    grouped_gemm(const __grid_constant__ tfuse_problems all) {
    int index = 0;
    UNROLL
    for (const int end : all.ends) index += static_cast<int>(blockIdx.x) >= end;
    const tfuse_problem &p = all.problems[index];
#define TFUSE_SOLVE(TILES, GROUPS, DEPTH)                                                                    \
    if (p.warp_pixels == (TILES) && p.warp_groups == (GROUPS)) return solve<TILES, GROUPS, DEPTH>(p);
    TFUSE_BUNDLE_TILES(TFUSE_SOLVE)
#undef TFUSE_SOLVE
}

} // namespace

int tfuse_problems_launch(const tfuse_problems *problems, int shared_bytes, const tfuse_cuda_queue *queue) {
    return launch(grouped_gemm, problems->ends[TFUSE_BUNDLE_PROBLEMS - 1], 32 * TFUSE_BUNDLE_WARPS,
                  shared_bytes, queue, *problems);
}
