// Products that read their pixels straight from device memory into fragments. There are no phases for latency
// to hide between, which suits small batches and the second launch of squeeze-excite. A bundle is several
// independent convolutions in one launch, a grouped GEMM; L1 serves the taps of their windows that overlap.
//
// A lane loads a whole unit of a pixel, so the kernel sums in strides of four units, or two steps, and the
// weights are packed in the same order.
#include "kernels/cuda/direct/arguments.h"
#include "kernels/cuda/direct/norm.cuh"
#include "kernels/cuda/tile/gate.cuh"

namespace {

// A lane's pixels in a pointwise product.
template <int COUNT> struct Pixels {
    const char *units[COUNT];
    int bytes; // that are left to sum in each, from the lane's next unit on

    DEVICE Pixels(const tfuse_job &job, const void * /*member*/, int first, int last, int begin, int end) {
        const int byte = 64 * begin + 16 * (lane_index() % 4);
        bytes = min(job.input.bytes, 64 * end) - byte;
        UNROLL
        for (int i = 0; i < COUNT; i++)
            units[i] = job.input.data + (int64_t{min(first + 8 * i, last)} * job.input.pitch + byte);
    }

    DEVICE void fetch(int ahead, uint4 (&a)[COUNT]) const {
        UNROLL
        for (int i = 0; i < COUNT; i++) {
            a[i] = make_uint4(0, 0, 0, 0);
            if (64 * ahead < bytes) a[i] = *reinterpret_cast<const uint4 *>(units[i] + 64 * ahead);
        }
    }

    DEVICE void advance(int strides) {
        bytes -= 64 * strides;
        UNROLL
        for (const char *&unit : units) unit += 64 * strides;
    }
};

// Their windows in any other. The units run through a window tap by tap.
template <int COUNT> struct Windows {
    const tfuse_map &input;
    const tfuse_taps &taps;
    int stride, end, corners[COUNT];
    unsigned inside[COUNT]; // a bit for each row and, from bit 16 on, each column that is in the map

    DEVICE static unsigned bits_within(int first, int size, int dilation, int limit) {
        unsigned bits = 0;
        NO_UNROLL
        for (int i = 0; i < size; i++)
            bits |= static_cast<unsigned>(within(first + i * dilation, limit)) << i;
        return bits;
    }

    template <class Member>
    DEVICE Windows(const tfuse_job &job, const Member *member, int first, int last, int begin, int end_stride)
        : input(job.input), taps(member->taps), stride(begin), end(end_stride) {
        UNROLL
        for (int i = 0; i < COUNT; i++) {
            int image = min(first + 8 * i, last);
            const int x = take_digit(image, member->columns) * taps.stride[1] - taps.pad[1];
            const int y = take_digit(image, member->rows) * taps.stride[0] - taps.pad[0];
            corners[i] = ((image * input.height + y) * input.width + x) * input.pitch;
            inside[i] = bits_within(y, taps.height, taps.dilation[0], input.height) |
                        bits_within(x, taps.width.value, taps.dilation[1], input.width) << 16;
        }
    }

    DEVICE void advance(int strides) { stride += strides; }

    DEVICE void fetch(int ahead, uint4 (&a)[COUNT]) const {
        if (stride + ahead >= end) return;
        int y = 4 * (stride + ahead) + lane_index() % 4;
        const int unit = take_digit(y, taps.units), x = take_digit(y, taps.width);
        const unsigned tap = 1U << y | 0x10000U << x;
        const int offset =
            (y * taps.dilation[0] * input.width + x * taps.dilation[1]) * input.pitch + 16 * unit;
        UNROLL
        for (int i = 0; i < COUNT; i++) {
            a[i] = make_uint4(0, 0, 0, 0);
            if ((inside[i] & tap) == tap)
                a[i] = *reinterpret_cast<const uint4 *>(input.data + (corners[i] + offset));
        }
    }
};

// DEPTH strides of both operands are on their way at any time.
template <int TILES, int GROUPS, int DEPTH> struct Operands {
    const uint4 *weights[GROUPS];
    uint4 a[DEPTH][2 * TILES], b[DEPTH][2][GROUPS];

    DEVICE void fetch_weights(int slot, int ahead) {
        UNROLL
        for (int i = 0; i < 2 * GROUPS; i++)
            b[slot][i / GROUPS][i % GROUPS] =
                load_constant(weights[i % GROUPS] + 32 * (2 * ahead + i / GROUPS));
    }

    // `gates` is where the lane's first unit of them lies.
    template <bool GATED, class Source, class Watch>
    DEVICE void multiply(Source &source, int strides, int gates, WarpTile<TILES, GROUPS> &warp_tile,
                         Watch watch) {
        NO_UNROLL
        for (;; strides -= DEPTH, gates += 64 * DEPTH, source.advance(DEPTH)) {
            UNROLL
            for (int slot = 0; slot < DEPTH; slot++) {
                if (slot >= strides) return;
                const uint4 zero = {}, gate = GATED ? shared_at<uint4>(gates + 64 * slot) : zero;
                UNROLL
                for (int m = 0; m < TILES; m++) {
                    const uint4 upper = GATED ? fma_units(a[slot][2 * m], gate, zero) : a[slot][2 * m];
                    const uint4 lower =
                        GATED ? fma_units(a[slot][2 * m + 1], gate, zero) : a[slot][2 * m + 1];
                    warp_tile.multiply(m, make_uint4(upper.x, lower.x, upper.y, lower.y), b[slot][0]);
                    warp_tile.multiply(m, make_uint4(upper.z, lower.z, upper.w, lower.w), b[slot][1]);
                    watch(m, upper, lower);
                }
                if (DEPTH + slot < strides)
                    fetch_weights(slot, DEPTH + slot), source.fetch(DEPTH + slot, a[slot]);
            }
            UNROLL
            for (const uint4 *&next : weights) next += 64 * DEPTH;
        }
    }
};

// A thread block's pixels, and its share of the channels.
struct Span {
    int first, count, split, image;
};

// A network's last map, which one warp tile holds, never reaches memory.
template <int TILES, int GROUPS>
DEVICE void store_means(const WarpTile<TILES, GROUPS> &warp_tile, const tfuse_activation &activation,
                        int pixels, char *at, int bytes) {
    uint32_t packed[4 * TILES * GROUPS];
    warp_tile.activate(activation, packed);
    UNROLL
    for (int n = 0; n < GROUPS; n++) {
        float4 sum = {};
        UNROLL
        for (int row = 0; row < 2 * TILES; row++) {
            const float4 quad =
                unpack_quad(packed[2 * (row * GROUPS + n)], packed[2 * (row * GROUPS + n) + 1]);
            if (8 * row + lane_index() / 4 < pixels) add_to(sum, quad);
        }
        sum = add_across_lanes(sum, 4, 32);
        const float scale = 1 / static_cast<float>(pixels);
        if (lane_index() < 4 && 32 * n < bytes)
            *reinterpret_cast<uint2 *>(at + 32 * n) = pack_quad(sum, scale);
    }
}

enum class Extra { NONE, GATE, MEAN, NORM };

template <int TILES, int GROUPS, int DEPTH, template <int> class Source, Extra EXTRA, class Member>
DEVICE void solve(const tfuse_job &job, const Member *member, const tfuse_gate *gate, Span span) {
    constexpr bool GATED = EXTRA == Extra::GATE, AVERAGES = EXTRA == Extra::MEAN,
                   NORMS = EXTRA == Extra::NORM;
    const tfuse_matrix &matrix = job.matrix;
    const Groups groups = own_groups(matrix, span.split);
    const WarpPlace place = WarpPlace::of<TILES, GROUPS>(job.warps);
    const bool idle = !place.has_work(span.count, groups), adds = job.residual && !place.part;
    const int lane = lane_index(), parts = job.warps.parts.value;
    const int begin = quotient(place.part * (matrix.steps / 2), job.warps.parts),
              end = idle ? begin : quotient((place.part + 1) * (matrix.steps / 2), job.warps.parts);
    const int byte = 32 * (groups.first + place.first_group) + 8 * (lane % 4);
    const int bytes = min(32 * (groups.count - place.first_group), job.output.bytes - byte);
    const char *residuals = job.residual + (int64_t{span.first} * job.residual_pitch + byte);
    char *results = job.output.data + (int64_t{AVERAGES ? span.image : span.first} * job.output.pitch + byte);

    NO_UNROLL
    for (int pixel = place.first_pixel;; pixel += place.next_pixel) {
        WarpTile<TILES, GROUPS> warp_tile;
        Operands<TILES, GROUPS, DEPTH> operands = {};
        FoldedNorm<TILES, GROUPS> norm;
        UNROLL
        for (int n = 0; n < GROUPS; n++) {
            const char *record = own_weights(matrix, groups) +
                                 min(place.first_group + n, groups.count - 1) * record_bytes(matrix);
            operands.weights[n] = reinterpret_cast<const uint4 *>(record) + (32 * (2 * begin + 1) + lane);
            warp_tile.start_sums(n, record, begin == 0 && !NORMS);
            if (NORMS) norm.load_constants(n, record);
        }
        UNROLL
        for (int slot = 0; slot < DEPTH; slot++)
            if (begin + slot < end) operands.fetch_weights(slot, slot);
        Source<2 * TILES> source(job, member, span.first + pixel + lane / 4, span.first + span.count - 1,
                                 begin, end);
        constexpr bool EARLY_RESIDUAL = TILES * GROUPS <= 2;
        if (EARLY_RESIDUAL)
            warp_tile.number_pixels(pixel, adds && !idle ? span.count : 0, job.residual_pitch);

        // So far nothing has needed the kernel before this one.
        const bool first = pixel == place.first_pixel;

        if (first) await_previous_kernel();
        UNROLL
        for (int slot = 0; slot < DEPTH; slot++) source.fetch(slot, operands.a[slot]);
        uint2 residual[TILES][GROUPS][2] = {};
        if (EARLY_RESIDUAL)
            warp_tile.load_residual(residuals, bytes, residual),
                warp_tile.number_pixels(pixel, span.count, job.output.pitch);
        if (GATED && first) {
            finish_squeeze(*gate, span.image), wait_for_copies(), block_barrier();
            excite(*gate), block_barrier();
        }
        if (idle) {
            if (parts > 1) block_barrier();
            return;
        }

        operands.template multiply<GATED>(source, end - begin,
                                          GATED ? gate->gates + 64 * begin + 16 * (lane % 4) : 0, warp_tile,
                                          [&](int m, uint4 upper, uint4 lower) {
                                              if (NORMS) norm.add(m, upper, lower);
                                          });
        if constexpr (NORMS) norm.publish(member->norm, place.warp);
        if (parts > 1) {
            warp_tile.gather_parts(job.warps.part_sums, place.warp, place.part, parts);
            if (place.part) return;
        }
        if constexpr (NORMS) norm.apply(member->norm, place.warp, parts, warp_tile);
        if (AVERAGES) return store_means(warp_tile, matrix.activation, span.count, results, bytes);
        if (!EARLY_RESIDUAL && adds)
            warp_tile.number_pixels(pixel, span.count, job.residual_pitch),
                warp_tile.load_residual(residuals, bytes, residual);
        if (!EARLY_RESIDUAL) warp_tile.number_pixels(pixel, span.count, job.output.pitch);
        const bool adds_last = EARLY_RESIDUAL && !GATED && job.adds_last;
        if (adds && !adds_last) warp_tile.add_residual(matrix.activation, residual);
        warp_tile.activate_and_store(matrix.activation, results, bytes, adds_last, residual);
        if (pixel + place.next_pixel >= span.count) return;
    }
}

DEVICE Span numbered_span(const tfuse_job &job, int index) {
    const int split = take_digit(index, job.splits), first = index * job.block_pixels;
    return {first, min(job.block_pixels, job.pixels - first), split, 0};
}

template <int TILES, int GROUPS, int DEPTH, int THREADS, bool GATED>
__global__ void __launch_bounds__(THREADS, 1) pointwise(const __grid_constant__ tfuse_pointwise p) {
    Span span = numbered_span(p.job, static_cast<int>(blockIdx.x));
    if (GATED) {
        span.image = quotient(static_cast<int>(blockIdx.x), p.job.splits);
        const int area = p.job.output.height * p.job.output.width,
                  x = take_digit(span.image, p.across) * p.job.block_pixels;
        span.first = span.image * area + x, span.count = min(p.job.block_pixels, area - x);
        stage_excite(p.gate);
    }
    solve<TILES, GROUPS, DEPTH, Pixels, GATED ? Extra::GATE : Extra::NONE>(p.job, &p, &p.gate, span);
}

template <int TILES, int THREADS>
__global__ void __launch_bounds__(THREADS, 1) norming(const __grid_constant__ tfuse_pointwise p) {
    solve<TILES, 2, 2, Pixels, Extra::NORM>(p.job, &p, nullptr,
                                            numbered_span(p.job, static_cast<int>(blockIdx.x)));
}

__global__ void __launch_bounds__(256, 1) averaging(const __grid_constant__ tfuse_pointwise p) {
    int image = static_cast<int>(blockIdx.x);
    const int split = take_digit(image, p.job.splits), area = p.job.input.height * p.job.input.width;
    solve<4, 2, 2, Pixels, Extra::MEAN>(p.job, &p, nullptr, {image * area, area, split, image});
}

template <int TILES, int GROUPS, int DEPTH, int THREADS>
__global__ void __launch_bounds__(THREADS, 1) bundle(const __grid_constant__ tfuse_bundle p) {
    int index = 0;
    UNROLL
    for (const int end : p.ends) index += static_cast<int>(blockIdx.x) >= end;
    const auto &member = p.members[index];
    solve<TILES, GROUPS, DEPTH, Windows, Extra::NONE>(
        member.job, &member, nullptr,
        numbered_span(member.job, static_cast<int>(blockIdx.x) - member.first_block));
}

} // namespace

#define POINTWISE(TILES, GROUPS, DEPTH, THREADS)                                                             \
    {kernel_of<pointwise<TILES, GROUPS, DEPTH, THREADS, false>, THREADS>(),                                  \
     kernel_of<pointwise<TILES, GROUPS, DEPTH, THREADS, true>, THREADS>()},
#define BUNDLE(TILES, GROUPS, DEPTH, THREADS) kernel_of<bundle<TILES, GROUPS, DEPTH, THREADS>, THREADS>(),
const tfuse_kernel tfuse_pointwise_kernels[][2] = {TFUSE_DIRECT_TILES(POINTWISE)};
const tfuse_kernel tfuse_averaging_kernel = kernel_of<averaging, 256>();
const tfuse_kernel tfuse_norming_kernels[] = {kernel_of<norming<1, 512>, 512>(),
                                              kernel_of<norming<2, 256>, 256>()};
const tfuse_kernel tfuse_bundle_kernels[] = {TFUSE_BUNDLE_TILES(BUNDLE)};
