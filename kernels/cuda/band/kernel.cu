// Expand, a 3 x 3 depthwise filter and project, for one band. The warp goes through the hidden channels 16 at
// a time. For each such slice it runs down the band, unrolled, and the filter's results are at once the A
// fragments of `project`, whose sums for the whole band wait in registers.
#include "kernels/cuda/band/patch.cuh"
#include "kernels/cuda/band/projection.cuh"

namespace {

template <int STEPS, int STRIDE, int UNITS, int ROWS, tfuse_activation_kind EXPANDED, bool ADDS> struct Band {
    static constexpr bool STEM = STEPS == TFUSE_STEM_STEPS;
    static constexpr int EXPANDED_ROWS = TFUSE_BAND_EXPANDED_ROWS(STRIDE, ROWS),
                         ROW_BYTES = TFUSE_BAND_ROW_BYTES(STEPS);
    static constexpr int WIDTH = 2 / STRIDE; // a slot's outputs in a row
    static constexpr int TILES =
        ROWS / STRIDE; // of 16 pixels: the left and right pixels of a row's slots, or two rows
    using Input = Patch<STEM ? 2 * EXPANDED_ROWS + 1 : EXPANDED_ROWS, ROW_BYTES, STEM ? 17 : 16,
                        STEM ? 1 : 2 * STEPS, 2>;

    // The rows of one step of the filter, as it asks for them.
    struct Rows {
        uint32_t slots[2 * STRIDE][4][2]; // [row][channel][own slot, next slot]
        DEVICE uint32_t at(int r, int c, int j) const { return slots[r][c][j]; }
    };

    const tfuse_band &p;
    const Tile &tile;
    Projection<STRIDE, TILES, UNITS> projection = {p, tile};

    // Matrix row g is slot g's left pixel, and row g + 8 its right one.
    struct Expander {
        uint4 weights[STEPS], shared_row; // a stem's windows overlap by a row
        float4 bias[2];
        int addresses[STEM ? 1 : STEPS];

        DEVICE void enter(int patch) {
            const int lane = lane_index(), pixel = 2 * (lane % 8) + lane / 8 % 2, upper = lane / 16;
            UNROLL
            for (int step = 0; step < (STEM ? 1 : STEPS); step++)
                addresses[step] =
                    patch + (STEM ? Input::place(pixel + upper, 0) : Input::place(pixel, 2 * step + upper));
        }

        DEVICE void load_weights(const uint4 *records, int slice) {
            const uint4 *record = records + slice * (STEPS + 1) * 32;
            UNROLL
            for (int n = 0; n < 2; n++)
                bias[n] = reinterpret_cast<const float4 *>(record)[lane_index() % 4 + 4 * n];
            UNROLL
            for (int step = 0; step < STEPS; step++) weights[step] = record[32 * (step + 1) + lane_index()];
        }

        DEVICE void expand(const tfuse_activation &activation, int row, uint32_t keep,
                           uint32_t (&slots)[4][2]) {
            float4 low = bias[0], high = bias[1];
            UNROLL
            for (int step = 0; step < STEPS; step++) {
                if (!STEM || step || !row)
                    shared_row = load_matrices(STEM ? addresses[0] + (2 * row + step) * ROW_BYTES
                                                    : addresses[STEM ? 0 : step] + row * ROW_BYTES);
                low = mma_16x8x16(shared_row, weights[step].x, weights[step].y, low);
                high = mma_16x8x16(shared_row, weights[step].z, weights[step].w, high);
            }
            const float2 values[4] = {{low.x, low.z}, {low.y, low.w}, {high.x, high.z}, {high.y, high.w}};
            uint32_t own[4];
            activate_and_pack<EXPANDED>(activation, values, own, {keep, keep});
            UNROLL
            for (int c = 0; c < 4; c++) slots[c][0] = own[c], slots[c][1] = shuffle(own[c], lane_index() + 4);
        }
    };

    // The centre of a window is the right pixel of its slot, or the left one of the next.
    DEVICE void add_expanded(int y, const uint32_t (&slots)[4][2]) {
        UNROLL
        for (int n = 0; n < 2; n++) {
            float4 &sum = projection.sums[y][n];
            sum.x += unpack_halves(slots[2 * n][0]).y, sum.y += unpack_halves(slots[2 * n + 1][0]).y;
            sum.z += unpack_halves(slots[2 * n][1]).x, sum.w += unpack_halves(slots[2 * n + 1][1]).x;
        }
    }

    DEVICE void add_input(int patch) {
        const int lane = opaque(lane_index()), centre = 2 * (lane % 8) + lane / 8 % 2 + 1;
        projection.add_input([&](int y, int step) {
            return load_matrices(patch + Input::place(centre, 2 * step + lane / 16) + (y + 1) * ROW_BYTES);
        });
    }

    template <class Await> DEVICE void run(int patch, Await await_patch) {
        const int x = tile.x * STRIDE - p.pad[1] + 2 * (lane_index() / 4);
        const uint32_t inside = (within(x, p.width) ? 0xffff : 0) | (within(x + 1, p.width) ? ~0xffffU : 0);
        await_patch();
        projection.seed();
        if constexpr (!STEM && STRIDE == 1)
            if (p.grid.residual) add_input(patch);
        Expander expander;
        expander.enter(patch);
        NO_UNROLL
        for (int slice = 0; slice < p.slices; slice++) {
            Filter<3, STRIDE, true> filter;
            expander.load_weights(staged_weights<uint4>(p, 0), slice);
            filter.take_weights(staged_weights<uint4>(p, 1), slice, [](auto *at) { return *at; });
            projection.load_weights(slice);
            filter.start();

            const int top = opaque(tile.y * STRIDE - p.pad[0]);
            UNROLL
            for (int step = 0; step <= ROWS / 2; step++) {
                Rows rows = {};
                UNROLL
                for (int r = 0; r < 2 * STRIDE; r++) {
                    const int row = 2 * STRIDE * step + r;
                    if (row < EXPANDED_ROWS)
                        expander.expand(p.stages[0].activation, row, within(top + row, p.height) ? inside : 0,
                                        rows.slots[r]);
                    if constexpr (ADDS)
                        if (row >= 1 && row <= ROWS) add_expanded(row - 1, rows.slots[r]);
                }
                float4 c[4];
                UNROLL
                for (int channel = 0; channel < 4; channel++) c[channel] = filter.step(channel, rows);
                UNROLL
                for (int r = 0; r < WIDTH && step; r++) {
                    const auto first = [&](int k) { return r ? c[k].z : c[k].x; };
                    const auto second = [&](int k) { return STRIDE == 2 ? c[k].z : r ? c[k].w : c[k].y; };
                    const float2 values[4] = {{first(0), first(1)},
                                              {second(0), second(1)},
                                              {first(2), first(3)},
                                              {second(2), second(3)}};
                    uint32_t a[4];
                    activate_and_pack<TFUSE_CLAMP>(p.stages[1].activation, values, a);
                    projection.add(WIDTH * (step - 1) + r, a);
                }
            }
        }
        projection.store();
    }
};

template <class Work, int THREADS>
__global__ void __launch_bounds__(THREADS, 1) band(const __grid_constant__ tfuse_band p) {
    Work::Input::each_tile(p, [&](const Tile &tile, int patch, auto await_patch) {
        Work{p, tile}.run(patch, await_patch);
    });
}

} // namespace

#define BAND_KERNEL(STEPS, STRIDE, UNITS, ROWS, EXPANDED, ADDS, THREADS)                                     \
    kernel_of<band<Band<STEPS, STRIDE, UNITS, ROWS, TFUSE_##EXPANDED, ADDS>, (THREADS)>, (THREADS)>(),
const tfuse_kernel tfuse_band_kernels[] = {TFUSE_BAND_SHAPES(BAND_KERNEL)};
