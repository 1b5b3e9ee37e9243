// The stream kernel, for a separable block that is bound by memory. A thread block walks down its tile a band
// at a time, with all weights on the chip. While it filters one band and projects the one before, the next
// is on its way. Each thread keeps one strip of two channels from top to bottom, and reads each row once.
#include "kernels/cuda/hopper/pixel_sums.cuh"
#include "kernels/cuda/hopper/strip_filter.cuh"

namespace {

template <int STRIDE> struct Stream {
    using Filter = StripFilter<3, STRIDE>;
    static constexpr int LEAD_IN = 3 - STRIDE; // input rows before those of the first band

    const tfuse_program &p;
    const int warp;
    const Tile tile = own_tile(p);
    const int input_rows = LEAD_IN + STRIDE * tile.rows, band_inputs = STRIDE * p.bands.rows;
    Filter filter;

    // Bands take turns in two slots. More were timed to be slower.
    DEVICE int mbarrier_of(int band) const { return shared_address(p.mbarriers + 8 * (band & 1)); }
    DEVICE int top() const { return tile.y * STRIDE - p.depthwise.pad[0]; }

    // For one thread. A row of the ring is a stretch of a row of the map, between the zeros of the padding.
    DEVICE void copy_band(int band) const {
        const int left = (tile.x * STRIDE - p.depthwise.pad[1]) * p.input.pitch,
                  map_row = p.input.width * p.input.pitch;
        const int skipped = max(-left, 0), bytes = min(p.patch.row_bytes, map_row - left) - skipped;
        const int first = LEAD_IN + band * band_inputs, begin = max(max(first, 0), -top()),
                  end = bytes > 0 ? min(min(first + band_inputs, input_rows), p.input.height - top()) : 0;
        expect_bytes(mbarrier_of(band), max(end - begin, 0) * bytes);
        NO_UNROLL
        for (int row = begin; row < end; row++)
            copy_bulk(shared_address(p.rings + ((band & 1) * band_inputs + row - first) * p.patch.row_bytes +
                                     skipped),
                      p.input.data + (pixel_offset(p.input, tile.image, top() + row, 0) + left + skipped),
                      bytes, mbarrier_of(band));
    }

    DEVICE int planes_of(int band) const { return p.hidden.offset + (band & 1) * p.patch.image_bytes; }

    DEVICE void filter_band(int band) {
        int strip = thread_index();
        const int pair = take_digit(strip, p.bands.pairs), x = TFUSE_STRIP * strip;
        if (x >= tile.columns) return;
        const int first = LEAD_IN + band * band_inputs, end = min(first + band_inputs, input_rows);
        int row = max(first, 0), to = planes_of(band) + pair / 4 * p.hidden.pitch + 4 * (pair % 4) + 16 * x;
        int from = p.rings + ((band & 1) * band_inputs + row - first) * p.patch.row_bytes +
                   STRIDE * x * p.input.pitch + 4 * pair;
        NO_UNROLL
        for (; row < end; row++, from += p.patch.row_bytes) {
            const int real = within(top() + row, p.input.height) ? from : p.patch.region.offset + 4 * pair;
            typename Filter::Inputs inputs;
            UNROLL
            for (int i = 0; i < Filter::COLUMNS; i++)
                inputs[i] = unpack_halves(shared_at<uint32_t>(real + i * p.input.pitch));
            filter.take(row, tile.rows, inputs, [&](const StripRow &sums) {
                uint32_t packed[TFUSE_STRIP];
                activate_and_pack(p.depthwise.activation, sums, packed);
                UNROLL
                for (int i = 0; i < TFUSE_STRIP; i++) shared_at<uint32_t>(to + 16 * i) = packed[i];
                to += 16 * p.columns.value;
            });
        }
    }

    // A warpgroup takes 64 pixels by 64 channels at a time.
    DEVICE void project_band(int band) const {
        const tfuse_product &product = p.products[1];
        const int y = band * p.bands.rows, rows = min(p.bands.rows, tile.rows - y);
        const int items = (rows * p.columns.value + 63) / 64 * product.warps_across.value;
        const int64_t origin = pixel_offset(p.output, tile.image, tile.y + y, tile.x);
        NO_UNROLL
        for (int item = warp / 4; item < items; item += warpgroup_count()) {
            int first = item;
            const int channel = 64 * take_digit(first, product.warps_across);
            int offsets[2]; // or -1
            UNROLL
            for (int half = 0; half < 2; half++) {
                int row = 64 * first + 16 * (warp & 3) + 8 * half + lane_index() / 4;
                const int x = take_digit(row, p.columns);
                offsets[half] =
                    row < rows && x < tile.columns ? (row * p.output.width + x) * p.output.pitch : -1;
            }
            const auto offset_of = [&](int, int half) { return origin + max(offsets[half], 0); };
            PixelSums<64> result;
            result.seed(p, product.staged, 2 * channel, offset_of);
            multiply(result.sums, planes_of(band) + 16 * 64 * first, channel);
            result.store(p, 2 * channel, offset_of, [&](int, int half) { return offsets[half] >= 0; });
        }
    }

    DEVICE void multiply(float (&sums)[32], int planes, int channel) const {
        const tfuse_product &product = p.products[1];
        const int channels = TFUSE_GROUP * product.total_groups;
        uint64_t pixels = describe_matrix(shared_address(planes), p.hidden.pitch, 128);
        uint64_t weights =
            describe_matrix(shared_address(product.staged + 4 * channels + 128 * channel), 128, 1024);
        pin(sums);
        int step = 0;
        NO_UNROLL
        do {
            begin_products();
            wgmma<64>(sums, pixels, weights, true);
            wgmma<64>(sums, moved(pixels, 2 * p.hidden.pitch), moved(weights, 256), true);
            end_products();
            pixels = moved(pixels, 4 * p.hidden.pitch);
            weights = moved(weights, step & 2 ? 128 * channels - 512 : 512);
        } while ((step += 2) < product.steps);
        wait_for_products();
        pin(sums);
    }

    // Clears the planes, the ring, and the strip of zeros that stands for a row of the padding.
    DEVICE void prepare() {
        const tfuse_staging &weights = p.stagings[0];
        NO_UNROLL
        for (int byte = 16 * thread_index(); byte < weights.bytes; byte += 16 * thread_count())
            copy_async(shared_address(weights.offset + byte), weights.from + byte, true);
        NO_UNROLL
        for (int byte = p.hidden.offset + 16 * thread_index(); byte < p.mbarriers;
             byte += 16 * thread_count())
            shared_at<uint4>(byte) = make_uint4(0, 0, 0, 0);
        if (thread_index() < 2) start_mbarrier(mbarrier_of(thread_index()));
        int strip = thread_index();
        filter.start(p.depthwise, take_digit(strip, p.bands.pairs));
    }

    // The bands before 0 only take the lead-in. Half the warpgroups project first, so that the Tensor Cores
    // work beside the filter.
    DEVICE void run() {
        const bool copies = thread_index() == 0;
        const int first = band_inputs < LEAD_IN ? -2 : -1;
        prepare();
        publish_planes();
        await_previous_kernel();
        if (copies) copy_band(first);
        wait_for_copies();
        NO_UNROLL
        for (int band = first; (band - 1) * p.bands.rows < tile.rows; band++) {
            block_barrier();
            if (copies) copy_band(band + 1);
            warp_barrier();
            NO_UNROLL
            for (int turn = 0; turn < 2; turn++) {
                if ((turn + warp / 4) & 1) {
                    wait_for_phase(mbarrier_of(band), (band - first) >> 1 & 1);
                    filter_band(band);
                    publish_shared(); // after the product, this would wait for its stores
                    warp_barrier();
                } else if (band > 0) {
                    project_band(band - 1);
                }
            }
        }
    }
};

template <int STRIDE>
__global__ void __launch_bounds__(TFUSE_STREAM_THREADS, 1) stream(const __grid_constant__ tfuse_program p) {
    Stream<STRIDE>{p, warp_index()}.run();
}

} // namespace

extern "C" const tfuse_fused_kernel tfuse_stream_kernels[2];
const tfuse_fused_kernel tfuse_stream_kernels[2] = {kernel_calls<stream<1>>(), kernel_calls<stream<2>>()};
