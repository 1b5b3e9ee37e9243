// The middle level of the hierarchy, for the depthwise stage: each warp takes a slice of channels down a
// strip, from its source of rows (expanded_rows.cuh or loaded_rows.cuh) through the filter (filter.cuh) to a
// sink. Warps never wait for each other.
#pragma once

#include "kernels/cuda/fused/expanded_rows.cuh"
#include "kernels/cuda/fused/loaded_rows.cuh"
#include "kernels/cuda/tile/gate.cuh"

// Where a sweep's outputs go, in shared or device memory.
struct Sink {
    char *origin; // the tile's first pixel
    int image_bytes, row_bytes, pitch;
    int pixel_bytes; // channels past this are not stored
};

// Where arithmetic binds, the usual block gets a loop with nothing left to decide.
enum Loop { GENERAL, CLAMP_AND_KEEP };

template <Loop LOOP, int SIZE, int STRIDE, int THREADS, class Rows> struct Sweep {
    using Taps =
        Filter<SIZE, STRIDE, THREADS == TFUSE_WIDE_THREADS || (THREADS == TFUSE_MEDIUM_THREADS && SIZE == 3)>;
    static constexpr int CHANNELS = Taps::CHANNELS, PENDING = Taps::PENDING;
    static constexpr int WIDTH = 2 / STRIDE; // a slot's outputs in a row
    static constexpr tfuse_activation_kind KIND = LOOP == CLAMP_AND_KEEP ? TFUSE_CLAMP : ANY_ACTIVATION;

    const tfuse_fused &p;
    const tfuse_sweep &sweep;
    const Tile &tile;
    const Sink &sink;
    bool summed;
    Rows &rows;
    Taps &filter;

    Strip strip;
    int first_step; // earlier ones would add only zeros
    int top_offset; // in the sink: the lane's left pixel in the tile's first row
    int outputs[2]; // the rows that its two pixels have in the tile: all, or none

    DEVICE void enter_strip(int image, int index) {
        const int first_slot = index * sweep.strip_slots;
        strip.top = tile.y * STRIDE - sweep.pad[0];
        strip.left = tile.x * STRIDE - sweep.pad[1];
        strip.first_row = max(0, -strip.top);
        strip.end_row = min((tile.rows - 1) * STRIDE + SIZE, sweep.height - strip.top);
        strip.image = image;
        strip.column = 2 * (first_slot + Rows::OWN - sweep.halo_slots);
        strip.slots = sweep.paired ? 4 : 8;
        first_step = SIZE == 3 ? 0 : min(strip.first_row / (2 * STRIDE), PENDING);
        strip.start_row = 2 * STRIDE * first_step;
        strip.stop_row = 2 * STRIDE * ((tile.rows + 1) / 2 + PENDING);
        rows.enter_strip(p, tile, strip);

        const int slot = lane_index() / 4, place = (slot & (strip.slots - 1)) - sweep.halo_slots,
                  x = (first_slot + place) * WIDTH;
        const bool active = within(place, sweep.strip_slots) && strip.image_of(slot) < tile.images;
        top_offset = opaque(strip.image_of(slot) * sink.image_bytes + x * sink.pitch +
                            2 * CHANNELS * (lane_index() % 4));

        UNROLL
        for (int i = 0; i < WIDTH; i++) outputs[i] = opaque(active && x + i < tile.columns ? tile.rows : 0);
    }

    // Takes in the next input rows, and gives output rows y and y + 1 as [row][pixel][pair of channels].
    DEVICE void step(int y, float2 (&values)[WIDTH * CHANNELS]) {
        UNROLL
        for (int i = 0; i < STRIDE; i++)
            rows.template next<KIND>(p, strip, STRIDE * (y + 2 * PENDING) + 2 * i, i);
        UNROLL
        for (int c = 0; c < CHANNELS; c += 2) {
            const float4 even = filter.step(c, rows), odd = filter.step(c + 1, rows);
            const float2 pixels[4] = {{even.x, odd.x}, {even.y, odd.y}, {even.z, odd.z}, {even.w, odd.w}};
            UNROLL
            for (int i = 0; i < 2 * WIDTH; i++) values[(i * CHANNELS + c) / 2] = pixels[i * STRIDE];
        }
    }

    // `offset` is that of row y, and `quarters` gathers a quarter of each channel's sum.
    DEVICE void emit(int y, const float2 (&values)[WIDTH * CHANNELS], int offset, bool in_pixel,
                     float4 &quarters) const {
        uint32_t packed[WIDTH * CHANNELS];
        activate_and_pack<KIND>(sweep.activation, values, packed);
        const auto wanted = [&](int i) { return in_pixel && y + i / WIDTH < outputs[i % WIDTH]; };
        UNROLL
        for (int i = 0; i < 2 * WIDTH; i++) {
            Pixel<CHANNELS> pixel;
            UNROLL
            for (int word = 0; word < CHANNELS / 2; word++)
                pixel.pairs[word] = packed[i * CHANNELS / 2 + word];
            const int at = offset + i / WIDTH * sink.row_bytes + i % WIDTH * sink.pitch;
            if (wanted(i))
                *reinterpret_cast<Pixel<CHANNELS> *>(
                    (LOOP == CLAMP_AND_KEEP ? shared_memory() : sink.origin) + at) = pixel;
        }
        if constexpr (CHANNELS == 4 && LOOP != CLAMP_AND_KEEP) {
            if (!summed) return;
            constexpr uint32_t QUARTER = 0x34003400;
            uint32_t low = 0, high = 0;
            UNROLL
            for (int i = 0; i < 2 * WIDTH; i++)
                if (wanted(i))
                    low = fma_halves(packed[2 * i], QUARTER, low),
                    high = fma_halves(packed[2 * i + 1], QUARTER, high);
            add_to(quarters, unpack_quad(low, high));
        }
    }

    DEVICE float4 slide(int slice) {
        rows.start(p, strip, slice);
        filter.start();
        const int byte = 8 * CHANNELS * slice;
        const bool in_pixel =
            LOOP == CLAMP_AND_KEEP || byte + 2 * CHANNELS * (lane_index() % 4) < sink.pixel_bytes;
        int y = 2 * (first_step - PENDING); // of the rows that a step finishes
        int offset =
            opaque((LOOP == CLAMP_AND_KEEP ? p.hidden.offset : 0) + top_offset + byte + y * sink.row_bytes);
        float4 quarters = {};
        NO_UNROLL
        do {
            float2 values[WIDTH * CHANNELS];
            step(y, values);
            if (y >= 0) emit(y, values, offset, in_pixel, quarters);
            y += 2, offset += 2 * sink.row_bytes;
        } while (y < tile.rows);
        return quarters;
    }

    DEVICE void squeeze(int slice, int image, int index, float4 quarters) const {
        const int lane = lane_index(), image_lanes = sweep.paired ? 16 : 32;
        image += lane >= image_lanes;
        write_share(p.squeeze, means_as_rows(quarters, image_lanes, 4 * p.squeeze.scale), slice,
                    tile.image + image,
                    (place_in_image(p.grid, tile) * sweep.strips.value + index) * sweep.total_slices + slice,
                    (lane & (image_lanes - 1)) < 4 && image < tile.images);
    }

    // `await_input` runs once, when the first weights are on their way.
    template <class Await> DEVICE void run(Await await_input) {
        const int first_slice = sweep.slices < sweep.total_slices ? tile.split * sweep.slices : 0;
        const int end_slice = min(first_slice + sweep.slices, sweep.total_slices);
        int place = warp_index();
        const int own_slice = first_slice + take_digit(place, sweep.slice_warps);
        const int places = place < sweep.strip_warps
                               ? sweep.strips.value * ((tile.images + sweep.paired) >> sweep.paired)
                               : 0;
        bool waited = false;
        NO_UNROLL
        for (; place < places; place += sweep.strip_warps) {
            int image = place;
            const int index = take_digit(image, sweep.strips);
            image <<= sweep.paired;
            enter_strip(image, index);
            NO_UNROLL
            for (int slice = own_slice; slice < end_slice; slice += sweep.slice_warps.value) {
                rows.load_weights(p, slice);
                filter.load_weights(sweep.weights, slice);
                if (!waited) await_input();
                waited = true;
                const float4 quarters = slide(slice);
                if constexpr (CHANNELS == 4 && LOOP != CLAMP_AND_KEEP)
                    if (summed) squeeze(slice, image, index, quarters);
            }
        }
        if (!waited) await_input();
    }
};

template <Loop LOOP, int SIZE, int STRIDE, int THREADS, class Rows, class Await>
DEVICE void run_sweep(const tfuse_fused &p, const Tile &tile, const Sink &sink, bool summed,
                      Await await_input) {
    using Kind = Sweep<LOOP, SIZE, STRIDE, THREADS, Rows>;
    Rows rows; // as members, these would make an object too large for the compiler to keep in registers
    typename Kind::Taps filter;
    Kind{p, p.depthwise, tile, sink, summed, rows, filter}.run(await_input);
}
