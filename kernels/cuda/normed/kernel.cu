//    device memory --bulk copies--> pixels --filter, a warp for 8 channels--> the same pixels --norm--> output
#include "kernels/cuda/normed/arguments.h"
#include "kernels/cuda/tile/epilogue.cuh"
#include "kernels/cuda/tile/filter.cuh"
#include "kernels/cuda/tile/tma.cuh"

namespace {

constexpr int HALO = TFUSE_NORMED_HALO, SIZE = 2 * HALO + 1, UNITS = TFUSE_NORMED_UNITS;

// The tile and its halo, cut to the map.
struct Patch {
    const tfuse_normed &p;
    const Tile tile = own_tile(p.grid);
    const int above = min(tile.y, HALO), before = min(tile.x, HALO);
    const int rows = above + min(tile.rows + HALO, p.grid.input.height - tile.y),
              columns = before + min(tile.columns + HALO, p.grid.input.width - tile.x);

    DEVICE int offset(int row, int column) const {
        return TFUSE_NORMED_PIXELS + row * p.row_bytes + column * p.grid.input.pitch + (column >> 2) * 16;
    }

    DEVICE void copy(int warp) const {
        const int pitch = p.grid.input.pitch;
        NO_UNROLL
        for (int row = warp; row < rows; row += thread_count() / 32) {
            const char *from = p.grid.input.data +
                               pixel_offset(p.grid.input, tile.image, tile.y - above + row, tile.x - before);
            NO_UNROLL
            for (int column = 0; column < columns; column += 4, from += 4 * pitch)
                if (is_elected())
                    copy_bulk(shared_address(offset(row, column)), from, min(columns - column, 4) * pitch,
                              shared_address(TFUSE_NORMED_MBARRIER));
        }
    }
};

// filter.cuh's product, but matrix rows g and g + 8 are the two slots of box g's quad. No register then
// serves two rows of the map.
template <int ROWS> struct BoxFilter {
    const Patch &patch;
    Filter<SIZE, 1, false> &weights;

    DEVICE int top(int box) const { return (box >> patch.p.quads_log2) * ROWS; }
    DEVICE int left(int box) const { return (box & ((1 << patch.p.quads_log2) - 1)) * 4; }

    // The pixels whose addresses the lane gives: their first row, and the rows that their columns have.
    struct Places {
        int row, offsets[3], rows[3];
    };

    DEVICE Places first_places(int unit) const {
        const int box = lane_index() % 8;
        Places places = {opaque(patch.above - HALO + top(box))};
        UNROLL
        for (int i = 0; i < 3; i++) {
            const int column = patch.before - HALO + left(box) + 4 * i + lane_index() / 8;
            places.offsets[i] = patch.offset(places.row, column) + 16 * unit;
            places.rows[i] = opaque(within(column, patch.columns) ? patch.rows : 0);
        }
        return places;
    }

    // A pixel outside the patch is the zeros in its own banks.
    DEVICE int address(const Places &places, int step, int i) const {
        const int offset = places.offsets[i] + step * patch.p.row_bytes;
        return shared_address(within(places.row + step, places.rows[i]) ? offset : offset & 0x70);
    }

    DEVICE void convolve(int unit, float4 (&sums)[ROWS][2]) const {
        const Places places = first_places(unit);
        UNROLL
        for (int step = 0; step < ROWS + SIZE - 1; step++) {
            const uint4 a = load_matrices(address(places, step, 0)), b = load_matrices(address(places, step, 1));
            const uint2 c = load_two_matrices(address(places, step, 2));
            const uint2 slots[] = {{a.x, a.y}, {a.z, a.w}, {b.x, b.y}, {b.z, b.w}, c};
            UNROLL
            for (int i = 0; i < 4; i++) {
                // A slot that stands twice is made in two ways, or the assembler would copy it for every mma.
                const int channel = i % 2, first = i / 2 * 2, pick = channel * 0x2222;
                const uint2 *three = slots + first;
                const uint4 pixels = {permute_bytes(three[0].x, three[0].y, 0x5410 + pick),
                                      permute_bytes(three[1].x, three[1].y, 0x5410 + pick),
                                      permute_bytes(three[1].y, three[1].x, 0x1054 + pick),
                                      permute_bytes(three[2].y, three[2].x, 0x1054 + pick)};
                UNROLL
                for (int y = 0; y < ROWS; y++) {
                    if (!within(step - y, SIZE)) continue;
                    const uint32_t *taps = &weights.taps[(channel * SIZE + step - y) * 4 + first];
                    sums[y][channel] = mma_16x8x16(pixels, taps[0], taps[1],
                                                   step > y || first ? sums[y][channel] : weights.bias[channel]);
                }
            }
        }
    }

    DEVICE void store(int unit, const float4 (&sums)[ROWS][2]) const {
        const int box = opaque(lane_index() / 4);
        warp_barrier();
        UNROLL
        for (int x = 0; x < 4; x++) {
            const int first = patch.offset(patch.above + top(box), patch.before + left(box) + x) + 16 * unit +
                              4 * (lane_index() % 4),
                      rows = left(box) + x < patch.tile.columns ? patch.tile.rows - top(box) : 0;
            const auto pixel = [&](const float4 &sum) { return x == 0 ? sum.x : x == 1 ? sum.y : x == 2 ? sum.z : sum.w; };
            UNROLL
            for (int y = 0; y < ROWS; y++)
                if (y < rows)
                    shared_at<uint32_t>(first + y * patch.p.row_bytes) =
                        pack_halves(pixel(sums[y][0]), pixel(sums[y][1]));
        }
    }
};

// Neighbouring lanes share a pixel, and each keeps to the same few units.
struct Norm {
    const Patch &patch;
    const tfuse_normed &p = patch.p;
    const int lanes = 1 << p.lanes_log2, first_byte = 16 * (lane_index() & (lanes - 1));
    float shifts[8 * UNITS], scales[8 * UNITS];

    DEVICE int byte_of(int i) const { return first_byte + 16 * lanes * i; }
    DEVICE bool has(int i) const { return byte_of(i) < p.grid.input.pitch; }

    DEVICE void load_weights() {
        UNROLL
        for (int i = 0; i < 8 * UNITS; i += 4) {
            const int channel = (has(i / 8) ? byte_of(i / 8) / 2 : 0) + i % 8;
            const float4 *from = reinterpret_cast<const float4 *>(p.scalings) + (channel + (channel & ~15)) / 4;
            const float4 shift = load_constant(from), scale = load_constant(from + 4);
            shifts[i] = shift.x, shifts[i + 1] = shift.y, shifts[i + 2] = shift.z, shifts[i + 3] = shift.w;
            scales[i] = scale.x, scales[i + 1] = scale.y, scales[i + 2] = scale.z, scales[i + 3] = scale.w;
        }
    }

    DEVICE float total(const float (&parts)[UNITS]) const {
        float sum = 0;
        UNROLL
        for (int i = 0; i < UNITS; i++) sum += has(i) ? parts[i] : 0;
        UNROLL
        for (int mask = 1; mask < 32; mask *= 2)
            if (mask < lanes) sum += shuffle_xor(sum, mask);
        return sum;
    }

    // `to` is NULL for a pixel outside the tile.
    DEVICE void normalise(int from, char *to, float share) const {
        float values[8 * UNITS], sums[UNITS] = {}, squares[UNITS] = {};
        UNROLL
        for (int i = 0; i < UNITS; i++) {
            const uint4 unit = shared_at<uint4>(to && has(i) ? from + byte_of(i) : 0);
            const uint32_t pairs[] = {unit.x, unit.y, unit.z, unit.w};
            UNROLL
            for (int k = 0; k < 8; k++) {
                values[8 * i + k] = k % 2 ? unpack_halves(pairs[k / 2]).y : unpack_halves(pairs[k / 2]).x;
                sums[i] = k ? sums[i] + values[8 * i + k] : values[8 * i];
            }
        }
        const float mean = total(sums) * share;
        UNROLL
        for (int i = 0; i < 8 * UNITS; i++)
            values[i] -= mean, squares[i / 8] = fmaf(values[i], values[i], squares[i / 8]);
        const float scale = rsqrtf(total(squares) * share + p.epsilon);
        UNROLL
        for (int i = 0; i < UNITS; i++) {
            const auto scaled = [&](int k) { return fmaf(values[k] * scale, scales[k], shifts[k]); };
            float2 pairs[4];
            uint32_t words[4];
            UNROLL
            for (int k = 0; k < 4; k++) pairs[k] = {scaled(8 * i + 2 * k), scaled(8 * i + 2 * k + 1)};
            activate_and_pack<TFUSE_IDENTITY>({}, pairs, words);
            if (to && has(i)) *reinterpret_cast<uint4 *>(to + byte_of(i)) = {words[0], words[1], words[2], words[3]};
        }
    }

    DEVICE void run(int warp) const {
        const tfuse_map &output = p.grid.output;
        char *const origin = output.data + output_offset(p.grid, patch.tile);
        const float share = 2.0F / static_cast<float>(p.grid.input.pitch);
        NO_UNROLL
        for (int first = 32 * warp >> p.lanes_log2; first < pixel_count(p.grid, patch.tile);
             first += thread_count() >> p.lanes_log2) {
            int y = first + (lane_index() >> p.lanes_log2);
            const int x = take_digit(y, p.grid.columns);
            const bool inside = y < patch.tile.rows && x < patch.tile.columns;
            normalise(patch.offset(patch.above + y, patch.before + x),
                      inside ? origin + (y * output.width + x) * output.pitch : nullptr, share);
        }
    }
};

template <int ROWS, int THREADS>
__global__ void __launch_bounds__(THREADS, 1) normed(const __grid_constant__ tfuse_normed p) {
    const Patch patch{p};
    const int warp = warp_index(), warps = thread_count() / 32, units = p.grid.input.pitch / 16,
              mbarrier = shared_address(TFUSE_NORMED_MBARRIER);
    if (thread_index() < 8) shared_at<uint4>(16 * thread_index()) = {};
    if (thread_index() == 0) {
        start_mbarrier(mbarrier), expect_bytes(mbarrier, patch.rows * patch.columns * p.grid.input.pitch);
        if (blockIdx.x == 0) prefetch_span(p.taps, p.tap_bytes);
    }
    Filter<SIZE, 1, false> weights;
    weights.load_weights(p.taps, min(warp, units - 1));
    publish_shared(), block_barrier();
    await_previous_kernel();
    patch.copy(warp);
    wait_for_phase(mbarrier, 0);

    const BoxFilter<ROWS> filter{patch, weights};
    NO_UNROLL
    for (int unit = warp; unit < units; unit += warps) {
        float4 sums[ROWS][2];
        filter.convolve(unit, sums);
        if (unit + warps < units) weights.load_weights(p.taps, unit + warps);
        filter.store(unit, sums);
    }
    Norm norm{patch};
    norm.load_weights();
    block_barrier();
    norm.run(warp);
}

} // namespace

#define KERNEL(rows, threads) kernel_of<normed<rows, threads>, threads>(),
const tfuse_kernel tfuse_normed_kernels[] = {TFUSE_NORMED_SHAPES(KERNEL)};
