//    device memory --bulk copies--> pixels --filter, a warp for 8 channels--> the same pixels --norm-->
//    output
#include "kernels/cuda/normed/arguments.h"
#include "kernels/cuda/tile/epilogue.cuh"
#include "kernels/cuda/tile/grid.cuh"
#include "kernels/cuda/tile/tma.cuh"

namespace {

constexpr int HALO = TFUSE_NORMED_HALO, SIZE = 2 * HALO + 1, UNITS = TFUSE_NORMED_UNITS;
constexpr int OUTSIDE = -(1 << 24); // as part of an offset, it leads to the zeros at 0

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

// Calls into L2 the tile of the thread block that will take this one's place.
DEVICE void prefetch_later_tile(const tfuse_normed &p, int warp) {
    const int later = static_cast<int>(blockIdx.x) + p.resident;
    if (later >= static_cast<int>(gridDim.x)) return;
    const Tile tile = numbered_tile(p.grid, later);
    NO_UNROLL
    for (int row = warp; row < tile.rows; row += thread_count() / 32)
        if (is_elected())
            prefetch_span(p.grid.input.data + pixel_offset(p.grid.input, tile.image, tile.y + row, tile.x),
                          tile.columns * p.grid.input.pitch);
}

// filter.cuh's product, but matrix rows g and g + 8 are the two slots of box g's quad. No register then
// serves two rows of the map.
template <int ROWS> struct BoxFilter {
    static constexpr int WORDS = 2 * SIZE * 4;

    const Patch &patch;
    uint32_t taps[WORDS] = {}; // [channel][filter row][slot]
    float4 bias[2];

    // Most lanes keep their zeros.
    DEVICE void load_weights(int unit) {
        const int g = lane_index() / 4, t = lane_index() % 4;
        const uint4 *record = reinterpret_cast<const uint4 *>(patch.p.taps) + unit * (2 * WORDS + 8);
        UNROLL
        for (int c = 0; c < 2; c++)
            bias[c] = load_constant(reinterpret_cast<const float4 *>(record + 2 * WORDS) + 2 * t + c);
        UNROLL
        for (int i = 0; g / 2 == t && i < WORDS; i += 4) {
            const uint4 four = load_constant(record + 2 * i + g);
            taps[i] = four.x, taps[i + 1] = four.y, taps[i + 2] = four.z, taps[i + 3] = four.w;
        }
    }

    DEVICE int top(int box) const { return (box >> patch.p.quads_log2) * ROWS; }
    DEVICE int left(int box) const { return (box & ((1 << patch.p.quads_log2) - 1)) * 4; }

    // The pixels whose addresses the lane gives: their first row, and their columns' offsets.
    struct Places {
        int row, offsets[3];
    };

    DEVICE Places first_places(int unit) const {
        const int box = lane_index() % 8;
        Places places = {opaque(patch.above - HALO + top(box))};
        UNROLL
        for (int i = 0; i < 3; i++) {
            const int column = patch.before - HALO + left(box) + 4 * i + lane_index() / 8;
            places.offsets[i] = within(column, patch.columns) ? patch.offset(0, column) + 16 * unit : OUTSIDE;
        }
        return places;
    }

    DEVICE void convolve(int unit, float4 (&sums)[ROWS][2]) const {
        const Places places = first_places(unit);
        UNROLL
        for (int step = 0; step < ROWS + SIZE - 1; step++) {
            const int row = places.row + step,
                      start = opaque(within(row, patch.rows) ? row * patch.p.row_bytes : OUTSIDE);
            const auto address = [&](int i) { return shared_address(max(start + places.offsets[i], 0)); };
            const uint4 a = load_matrices(address(0)), b = load_matrices(address(1));
            const uint2 c = load_two_matrices(address(2));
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
                    const uint32_t *two = &taps[(channel * SIZE + step - y) * 4 + first];
                    sums[y][channel] = mma_16x8x16(pixels, two[0], two[1],
                                                   step > y || first ? sums[y][channel] : bias[channel]);
                }
            }
        }
    }

    DEVICE void store(int unit, const float4 (&sums)[ROWS][2]) const {
        const int box = opaque(lane_index() / 4);
        int offsets[4];
        UNROLL
        for (int x = 0; x < 4; x++)
            offsets[x] = opaque(patch.offset(patch.above + top(box), patch.before + left(box) + x) +
                                16 * unit + 4 * (lane_index() % 4));
        warp_barrier();
        UNROLL
        for (int y = 0; y < ROWS && top(box) + y < patch.tile.rows; y++) {
            const float4 even = sums[y][0], odd = sums[y][1];
            const uint32_t pixels[] = {pack_halves(even.x, odd.x), pack_halves(even.y, odd.y),
                                       pack_halves(even.z, odd.z), pack_halves(even.w, odd.w)};
            UNROLL
            for (int x = 0; x < 4; x++)
                if (left(box) + x < patch.tile.columns)
                    shared_at<uint32_t>(offsets[x] + y * patch.p.row_bytes) = pixels[x];
        }
    }
};

// Four or more neighbouring lanes share a pixel, and each keeps to the same few units.
struct Norm {
    const Patch &patch;
    const tfuse_normed &p = patch.p;
    int bytes[UNITS]; // their offsets in a pixel, or OUTSIDE
    float shifts[8 * UNITS], scales[8 * UNITS];

    DEVICE void load_weights() {
        UNROLL
        for (int i = 0; i < UNITS; i++) {
            const int byte = 16 * ((i << p.lanes_log2) + (lane_index() & ((1 << p.lanes_log2) - 1)));
            bytes[i] = opaque(byte < p.grid.input.pitch ? byte : OUTSIDE);
        }
        UNROLL
        for (int i = 0; i < 8 * UNITS; i += 4) {
            const int channel = max(bytes[i / 8], 0) / 2 + i % 8;
            const float4 *from =
                reinterpret_cast<const float4 *>(p.scalings) + (channel + (channel & ~15)) / 4;
            const float4 shift = load_constant(from), scale = load_constant(from + 4);
            shifts[i] = shift.x, shifts[i + 1] = shift.y, shifts[i + 2] = shift.z, shifts[i + 3] = shift.w;
            scales[i] = scale.x, scales[i + 1] = scale.y, scales[i + 2] = scale.z, scales[i + 3] = scale.w;
        }
    }

    // From a sum over four lanes.
    DEVICE float mean_of(float sum) const {
        UNROLL
        for (int bit = 2; bit < 5; bit++) {
            if (bit >= p.lanes_log2) break;
            sum += shuffle_xor(sum, 1 << bit);
        }
        return sum * p.share;
    }

    DEVICE void normalise(int from, char *to) const {
        constexpr uint32_t ONES = 0x3c003c00;
        uint4 units[UNITS];
        float4 sum = {};
        UNROLL
        for (int i = 0; i < UNITS; i++)
            units[i] = shared_at<uint4>(max(from + bytes[i], 0)),
            sum = mma_16x8x16(units[i], ONES, ONES, sum);
        const float mean = mean_of(sum.x + sum.z);

        float values[8 * UNITS], squares = 0;
        UNROLL
        for (int i = 0; i < UNITS; i++) {
            const uint32_t pairs[] = {units[i].x, units[i].y, units[i].z, units[i].w};
            float own = 0;
            UNROLL
            for (int k = 0; k < 8; k++) {
                const float2 pair = unpack_halves(pairs[k / 2]);
                const float value = values[8 * i + k] = (k % 2 ? pair.y : pair.x) - mean;
                own = fmaf(value, value, own);
            }
            if (bytes[i] >= 0) squares += own;
        }
        squares += shuffle_xor(squares, 1), squares += shuffle_xor(squares, 2);
        const float scale = rsqrtf(mean_of(squares) + p.epsilon);

        UNROLL
        for (int i = 0; i < UNITS; i++) {
            const auto scaled = [&](int k) { return fmaf(values[k] * scale, scales[k], shifts[k]); };
            float2 pairs[4];
            uint32_t words[4];
            UNROLL
            for (int k = 0; k < 4; k++) pairs[k] = {scaled(8 * i + 2 * k), scaled(8 * i + 2 * k + 1)};
            activate_and_pack<TFUSE_IDENTITY>({}, pairs, words);
            if (bytes[i] >= 0)
                *reinterpret_cast<uint4 *>(to + bytes[i]) = {words[0], words[1], words[2], words[3]};
        }
    }

    // Lanes past the tile's edge repeat a pixel.
    DEVICE void run(int warp) const {
        const tfuse_map &output = p.grid.output;
        char *const origin = opaque(output.data + output_offset(p.grid, patch.tile));
        const int count = pixel_count(p.grid, patch.tile);
        NO_UNROLL
        for (int first = 32 * warp >> p.lanes_log2; first < count; first += thread_count() >> p.lanes_log2) {
            int y = min(first + (lane_index() >> p.lanes_log2), count - 1);
            const int x = min(take_digit(y, p.grid.columns), patch.tile.columns - 1);
            normalise(patch.offset(patch.above + y, patch.before + x),
                      origin + (y * output.width + x) * output.pitch);
        }
    }
};

template <int ROWS, int THREADS>
__global__ void __launch_bounds__(THREADS, 1) normed(const __grid_constant__ tfuse_normed p) {
    const Patch patch{p};
    const int warp = warp_index(), warps = thread_count() / 32, units = p.grid.input.pitch / 16,
              mbarrier = shared_address(TFUSE_NORMED_MBARRIER);
    if (thread_index() == 0) {
        shared_at<uint4>(0) = {};
        start_mbarrier(mbarrier), expect_bytes(mbarrier, patch.rows * patch.columns * p.grid.input.pitch);
        if (blockIdx.x == 0) prefetch_span(p.taps, p.tap_bytes);
    }
    BoxFilter<ROWS> filter{patch};
    filter.load_weights(min(warp, units - 1));
    publish_shared(), block_barrier();
    await_previous_kernel();
    patch.copy(warp);
    wait_for_phase(mbarrier, 0);
    prefetch_later_tile(p, warp);

    NO_UNROLL
    for (int unit = warp; unit < units; unit += warps) {
        float4 sums[ROWS][2];
        filter.convolve(unit, sums);
        if (unit + warps < units) filter.load_weights(unit + warps);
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
