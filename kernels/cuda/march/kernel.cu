// Expand, a depthwise filter and the squeeze, for wide tensors that must reach memory. A warp keeps 16
// channels' weights in registers, and marches down a strip two rows at a time. Lane 4 g + t has pixels 4 g to
// 4 g + 3 of each row, and shuffles bring it the next ones, so at most 4 pixels in 32 are halo.
//
// The filter is a product with a block-diagonal B, as in tile/filter.cuh. A lane's registers make a line, and
// matrix rows g + 8 read it from further on than rows g:
//
//    stride   a register holds          the line                     D: row g     row g + 8
//       1     two pixels of a channel   p01 p23 | p45 p67            outputs 0 1  outputs 2 3
//       2     two channels of a pixel   p0 p1 p2 p3 | p4 p5 p6       output 0     output 1
#include "kernels/cuda/march/outlet.cuh"

namespace {

// The expand product of one row or two.
template <int STEPS, int ROWS> struct Expansion {
    static constexpr bool STEM = Ring<STEPS>::STEM;
    static constexpr int RESIDENT = STEM ? -STEPS : STEPS ? STEPS : 1;
    using Sums = float4[ROWS][2][2]; // [row][slot][pair of channels]

    const tfuse_march &p;
    const Ring<STEPS> &ring;
    uint4 weights[RESIDENT];
    float4 bias[2];
    int addresses[2], staged;

    DEVICE void start(int slice, int warp) {
        const int lane = lane_index(), column = 4 * (lane % 8) + lane / 8 % 2, upper = lane / 16,
                  bytes = record_bytes(p.expand);
        const uint4 *record = reinterpret_cast<const uint4 *>(p.expand.weights + slice * bytes);
        addresses[0] = opaque(shared_address(ring.place(column) + 16 * upper));
        addresses[1] =
            STEM ? opaque(shared_address(ring.place(column + 2 + upper))) : addresses[0] + 2 * ring.pitch;
        UNROLL
        for (int n = 0; n < 2; n++)
            bias[n] = load_constant(reinterpret_cast<const float4 *>(record) + lane % 4 + 4 * n);
        UNROLL
        for (int step = 0; step < RESIDENT; step++)
            weights[step] = load_constant(record + 32 * (step + 1) + lane);
        staged = p.staged + warp * bytes + 16 * lane;
        NO_UNROLL
        for (int i = 2; !STEPS && i <= p.expand.steps; i++)
            copy_async(shared_address(staged + 512 * i), record + 32 * i + lane, true);
    }

    DEVICE void add(int offset, uint4 b, Sums &sums) const {
        UNROLL
        for (int i = 0; i < 2 * ROWS; i++) {
            const uint4 a = load_matrices(addresses[i % 2] + offset + i / 2 * (1 + STEM) * ring.row_bytes);
            float4(&own)[2] = sums[i / 2][i % 2];
            own[0] = mma_16x8x16(a, b.x, b.y, own[0]), own[1] = mma_16x8x16(a, b.z, b.w, own[1]);
        }
    }

    DEVICE void multiply(int slot, Sums &sums) const {
        UNROLL
        for (int i = 0; i < 4 * ROWS; i++) sums[i / 4][i / 2 % 2][i % 2] = bias[i % 2];
        UNROLL
        for (int step = 0; step < RESIDENT; step++)
            add(slot + step * (STEM ? ring.row_bytes : 32), weights[step], sums);
        NO_UNROLL
        for (int step = 1; !STEPS && step < p.expand.steps; step++)
            add(slot + 32 * step, shared_at<uint4>(staged + 512 * (step + 1)), sums);
    }
};

// Each input row is added to every output row that it reaches.
template <int SIZE, int STRIDE, tfuse_activation_kind KIND> struct Window {
    static constexpr int SETS = 4 / STRIDE, OWN = 2 * STRIDE, TAPS = TFUSE_MARCH_TAPS(SIZE, STRIDE),
                         QUADS = TFUSE_MARCH_QUADS(SIZE, STRIDE), DEPTH = (SIZE - 1) / STRIDE;
    using Line = uint32_t[TAPS + STRIDE];

    const tfuse_march &p;
    uint32_t taps[4 * QUADS];
    float4 bias[SETS], pending[DEPTH][SETS]; // the youngest first
    uint32_t inside[OWN];                    // masks of the pixels that are in the map
    int neighbour;

    DEVICE void start(int slice, int left) {
        const int lane = lane_index(), g = lane / 4, t = lane % 4;
        const uint4 *record =
            reinterpret_cast<const uint4 *>(p.taps) + slice * TFUSE_MARCH_RECORD(SIZE, STRIDE);
        UNROLL
        for (int i = 0; i < QUADS; i++) {
            const uint4 four = load_constant(record + (g / 2 == t ? g : 8) + 9 * i);
            taps[4 * i] = four.x, taps[4 * i + 1] = four.y, taps[4 * i + 2] = four.z,
                     taps[4 * i + 3] = four.w;
        }
        UNROLL
        for (int set = 0; set < SETS; set++)
            bias[set] = load_constant(reinterpret_cast<const float4 *>(record) + t + 9 * QUADS + 4 * set);
        int column = 4 * g;
        take_image(p, column);
        const auto mask = [&](int i, int bits) { return within(left + column + i, p.width) ? bits : 0; };
        UNROLL
        for (int i = 0; i < OWN; i++)
            inside[i] = opaque(STRIDE == 2 ? mask(i, ~0) : mask(2 * i, 0xffff) | mask(2 * i + 1, ~0xffff));
        neighbour = opaque(lane + 4);
    }

    DEVICE void open() {
        UNROLL
        for (int i = 0; i < DEPTH * SETS; i++) pending[i / SETS][i % SETS] = bias[i % SETS];
    }

    DEVICE void activate(const float4 (&sums)[2][2], int set, bool in_map, Line &line) const {
        UNROLL
        for (int i = 0; i < OWN; i += 2) {
            const float4 a = sums[i / 2][STRIDE == 2 ? set : set / 2], b = sums[1][set / 2];
            const float2 values[2] = {STRIDE == 2 ? float2{a.x, a.y}
                                      : set % 2   ? float2{a.y, a.w}
                                                  : float2{a.x, a.z},
                                      STRIDE == 2 ? float2{a.z, a.w}
                                      : set % 2   ? float2{b.y, b.w}
                                                  : float2{b.x, b.z}};
            uint32_t packed[2];
            activate_and_pack<KIND>(p.expand.activation, values, packed,
                                    {in_map ? inside[i] : 0, in_map ? inside[i + 1] : 0});
            line[i] = packed[0], line[i + 1] = packed[1];
        }
        UNROLL
        for (int i = OWN; i < TAPS + STRIDE; i++) line[i] = shuffle(line[i - OWN], neighbour);
    }

    DEVICE float4 add(const Line &line, int set, int row, float4 sum) const {
        const auto tap = [&](int i) { return taps[TFUSE_MARCH_WORD(SIZE, STRIDE, set * SIZE + row, i)]; };
        UNROLL
        for (int i = 0; i + 1 < TAPS; i += 2)
            sum = mma_16x8x16({line[i], line[i + STRIDE], line[i + 1], line[i + 1 + STRIDE]}, tap(i),
                              tap(i + 1), sum);
        return TAPS % 2 ? mma_16x8x8(line[TAPS - 1], line[TAPS - 1 + STRIDE], tap(TAPS - 1), sum) : sum;
    }

    // Only a row with which windows start finishes one.
    DEVICE void take(const float4 (&sums)[2][2], bool in_map, bool starts, float4 (&finished)[SETS]) {
        UNROLL
        for (int set = 0; set < SETS; set++) {
            Line line;
            activate(sums, set, in_map, line);
            if (starts) finished[set] = add(line, set, SIZE - 1, pending[DEPTH - 1][set]);
            UNROLL
            for (int age = DEPTH - 1; age >= 0; age--)
                pending[age][set] =
                    starts ? add(line, set, STRIDE * age, age ? pending[max(age - 1, 0)][set] : bias[set])
                           : add(line, set, STRIDE * age + 1, pending[age][set]);
        }
    }

    // For the padding below the map.
    DEVICE void skip(float4 (&finished)[SETS]) {
        UNROLL
        for (int set = 0; set < SETS; set++) {
            finished[set] = bias[set];
            UNROLL
            for (auto &row : pending) {
                const float4 older = row[set];
                row[set] = finished[set], finished[set] = older;
            }
        }
    }
};

template <int SIZE, int STRIDE, tfuse_activation_kind EXPANDED, tfuse_activation_kind FILTERED, int STEPS>
__global__ void __launch_bounds__(TFUSE_MARCH_THREADS(SIZE, STRIDE), 1)
    march(const __grid_constant__ tfuse_march p) {
    // At stride 2, pairs of rows are so aligned that the usual padding is a whole one.
    constexpr int ODD = STRIDE == 2 && SIZE == 3;
    constexpr int TOGETHER = SIZE == 3 && STRIDE == 1 ? 2 : 1; // rows whose sums fit the registers
    const Tile tile = numbered_tile(p.grid, static_cast<int>(blockIdx.x));
    const int warp = warp_index(), own = tile.split * p.expand.groups + warp,
              slice = min(own, p.expand.total_groups - 1);
    const int top = tile.y * STRIDE - p.pad[0], left = tile.x * STRIDE - p.pad[1],
              first = ((max(-top, 0) + ODD) & -STRIDE) - ODD,
              end = min(top + (tile.rows - 1) * STRIDE + SIZE, p.height);

    Ring<STEPS> ring = {p};
    Expansion<STEPS, TOGETHER> expansion = {p, ring};
    Window<SIZE, STRIDE, EXPANDED> window = {p};
    Outlet<STRIDE, FILTERED> outlet = {p, tile};
    expansion.start(slice, warp), window.start(slice, left);
    outlet.start(own, (first + ODD - (SIZE - 1)) / STRIDE);
    ring.start(tile, top + first, end, left);
    window.open();

    float4 sums[TOGETHER][2][2], finished[4 / STRIDE];
    int row = top + first;
    NO_UNROLL
    do {
        const int slot = ring.take();
        UNROLL
        for (int r = 0; r < 2; r++) {
            const bool starts = STRIDE == 1 || r == ODD;
            if (r % TOGETHER == 0) expansion.multiply(slot + r * ring.row_bytes, sums);
            window.take(sums[r % TOGETHER], within(row + r, p.height), starts, finished);
            if (starts) outlet.put(finished);
        }
    } while ((row += 2) < end);
    wait_for_copies();
    NO_UNROLL
    while (outlet.y < tile.rows) window.skip(finished), outlet.put(finished);
    if (p.squeeze.quads && own == slice) outlet.squeeze(slice);
}

} // namespace

#define MARCH_KERNEL(SIZE, STRIDE, EXPANDED, FILTERED, STEPS)                                                \
    kernel_of<march<SIZE, STRIDE, TFUSE_##EXPANDED, TFUSE_##FILTERED, STEPS>,                                \
              TFUSE_MARCH_THREADS(SIZE, STRIDE)>(),
const tfuse_kernel tfuse_march_kernels[] = {TFUSE_MARCH_SHAPES(MARCH_KERNEL)};
