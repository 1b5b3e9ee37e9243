// A pointwise product that reads its pixels straight from device memory into fragments. It has no phases for
// latency to hide between, which suits the second launch of a block: small batches, and squeeze-excite.
//
// A lane loads a whole unit of a pixel, so the kernel sums in strides of four units, or two steps, and the
// weights are packed in the same order.
#include "kernels/cuda/block/gate.cuh"

namespace {

template <int TILES, int GROUPS, int DEPTH> struct Operands {
    const char *pixels[TILES][2];
    const uint4 *weights[GROUPS];
    uint4 a[DEPTH][TILES][2], b[DEPTH][2][GROUPS];
    int strides;     // that are left, from slot 0 on
    int pixel_bytes; // that are left of each pixel for this lane

    DEVICE void fetch_weights(int slot, int stride) {
        UNROLL
        for (int i = 0; i < 2 * GROUPS; i++)
            if (stride < strides)
                b[slot][i / GROUPS][i % GROUPS] =
                    load_constant(weights[i % GROUPS] + 32 * (2 * stride + i / GROUPS));
    }

    DEVICE void fetch_pixels(int slot, int stride) {
        UNROLL
        for (int i = 0; i < 2 * TILES; i++) {
            a[slot][i / 2][i % 2] = make_uint4(0, 0, 0, 0);
            if (64 * stride < pixel_bytes)
                a[slot][i / 2][i % 2] = *reinterpret_cast<const uint4 *>(pixels[i / 2][i % 2] + 64 * stride);
        }
    }

    DEVICE void advance() {
        strides -= DEPTH, pixel_bytes -= 64 * DEPTH;
        UNROLL
        for (int i = 0; i < 2 * TILES; i++) pixels[i / 2][i % 2] += 64 * DEPTH;
        UNROLL
        for (int n = 0; n < GROUPS; n++) weights[n] += 64 * DEPTH;
    }

    // `gates` is the address of the lane's unit of them, for slot 0.
    template <bool GATED> DEVICE void multiply(int gates, WarpTile<TILES, GROUPS> &warp_tile) {
        NO_UNROLL
        for (;; advance(), gates += 64 * DEPTH) {
            UNROLL
            for (int slot = 0; slot < DEPTH; slot++) {
                if (slot >= strides) return;
                const uint4 zero = {}, gate = GATED ? shared_at<uint4>(gates + 64 * slot) : zero;
                UNROLL
                for (int m = 0; m < TILES; m++) {
                    const uint4 upper = GATED ? fma_units(a[slot][m][0], gate, zero) : a[slot][m][0];
                    const uint4 lower = GATED ? fma_units(a[slot][m][1], gate, zero) : a[slot][m][1];
                    warp_tile.multiply(m, make_uint4(upper.x, lower.x, upper.y, lower.y), b[slot][0]);
                    warp_tile.multiply(m, make_uint4(upper.z, lower.z, upper.w, lower.w), b[slot][1]);
                }
                if (DEPTH + slot < strides)
                    fetch_weights(slot, DEPTH + slot), fetch_pixels(slot, DEPTH + slot);
            }
        }
    }
};

template <int TILES, int GROUPS, int DEPTH, int THREADS, bool GATED>
__global__ void __launch_bounds__(THREADS, 1) pointwise(const __grid_constant__ tfuse_program p) {
    const tfuse_product &product = p.products[1];
    const Tile tile = own_tile(p);
    if (GATED && p.products[0].staged >= 0) stage_weights(p.products[0], tile);
    const Groups groups = own_groups(product, tile);
    const WarpPlace place = WarpPlace::of<TILES, GROUPS>(product);
    const int pixels = pixel_count(p, tile),
              parts = TILES * GROUPS <= TFUSE_MOST_SHARED_AREA ? product.parts.value : 1;
    const int begin = quotient(place.part * (product.steps / 2), product.parts),
              end = quotient((place.part + 1) * (product.steps / 2), product.parts);
    const int lane = lane_index(), input_byte = 64 * begin + 16 * (lane % 4),
              output_byte = 32 * (groups.first + place.first_group) + 8 * (lane % 4);
    const int output_bytes = min(32 * (groups.count - place.first_group), p.output_bytes - output_byte);
    const char *input = p.input.data + (pixel_offset(p.input, tile.image, 0, tile.x) + input_byte);
    const int64_t origin = output_offset(p, tile) + output_byte;
    const bool idle = !place.has_work(pixels, groups), adds = p.residual && !place.part;

    NO_UNROLL
    for (int pixel = place.first_pixel;; pixel += place.next_pixel) {
        WarpTile<TILES, GROUPS> warp_tile;
        Operands<TILES, GROUPS, DEPTH> operands = {};
        operands.strides = idle ? 0 : end - begin;
        operands.pixel_bytes = min(p.input.pitch - input_byte, 64 * operands.strides);
        UNROLL
        for (int n = 0; n < GROUPS; n++) {
            const char *record = own_weights(product, groups) +
                                 min(place.first_group + n, groups.count - 1) * record_bytes(product);
            operands.weights[n] = reinterpret_cast<const uint4 *>(record) + (32 * (2 * begin + 1) + lane);
            warp_tile.start_sums(n, record, begin == 0);
        }
        UNROLL
        for (int slot = 0; slot < DEPTH; slot++) operands.fetch_weights(slot, slot);
        UNROLL
        for (int i = 0; i < 2 * TILES; i++)
            operands.pixels[i / 2][i % 2] = input + min(pixel + 8 * i + lane / 4, pixels - 1) * p.input.pitch;

        // So far nothing has needed the kernel before this one.
        const bool first = pixel == place.first_pixel;
        if (GATED && first && p.cluster > 1) cluster_barrier();
        if (first) await_previous_kernel();
        UNROLL
        for (int slot = 0; slot < DEPTH; slot++) operands.fetch_pixels(slot, slot);
        constexpr bool EARLY_RESIDUAL = TILES * GROUPS <= 2;
        uint2 residual[TILES][GROUPS][2] = {};
        if (EARLY_RESIDUAL) warp_tile.number_pixels(pixel, pixels, p.output.pitch);
        if (EARLY_RESIDUAL && adds && !idle)
            warp_tile.load_residual(p.residual + origin, output_bytes, residual);
        if (GATED && first) compute_gates(p, tile);
        if (idle) {
            if (parts > 1) block_barrier();
            return;
        }

        operands.template multiply<GATED>(p.products[0].sink.offset + input_byte, warp_tile);
        if (parts > 1) {
            warp_tile.gather_parts(p.part_sums, place.warp, place.part, parts);
            if (place.part) return;
        }
        if (!EARLY_RESIDUAL) warp_tile.number_pixels(pixel, pixels, p.output.pitch);
        if (!EARLY_RESIDUAL && adds) warp_tile.load_residual(p.residual + origin, output_bytes, residual);
        if (adds) warp_tile.add_residual(product.activation, residual);
        warp_tile.activate_and_store(product.activation, p.output.data + origin, output_bytes);
        if (pixel + place.next_pixel >= pixels) return;
    }
}

} // namespace

#define TFUSE_POINTWISE_PAIR(TILES, GROUPS, DEPTH, THREADS)                                                  \
    {kernel_calls<pointwise<TILES, GROUPS, DEPTH, THREADS, false>>(),                                        \
     kernel_calls<pointwise<TILES, GROUPS, DEPTH, THREADS, true>>()},

extern "C" const tfuse_fused_kernel tfuse_pointwise_kernels[][2];
const tfuse_fused_kernel tfuse_pointwise_kernels[][2] = {TFUSE_POINTWISE_TILES(TFUSE_POINTWISE_PAIR)};
