// The depthwise stage, on Tensor Cores with FP32 sums. A warp slides down a strip 16 pixels wide. Lane 4 g +
// t holds slot g, two neighbouring pixels, for its own few channels; the slots beside it are a shuffle away.
//
// One mma applies one row of a filter to four channels, one per t, at two output rows. A lane's A registers
// are four neighbouring pixels, and B is block diagonal, with a band of the lane's taps in each block:
//
//              A: lane (g, t)             B: block t          D: lane (g, t)
//              own slot | next slot       | w0   0 |
//    row y     p0  p1   | p2  p3          | w1  w0 |          left output   right output
//    row y+1   q0  q1   | q2  q3     x    | w2  w1 |    +=    left output   right output
//                                         |  0  w2 |
//
// So a 3 x 3 filter takes three mma for 128 outputs. Wider filters take more slots. Stride 2 drops the right
// outputs, and pairs row y with row y + 2.
#pragma once

#include "kernels/cuda/block/gate.cuh"
#include "kernels/cuda/block/rows.cuh"

// Where a sweep's outputs go, in shared or device memory.
struct Sink {
    char *origin; // the tile's first pixel, but for `column`
    int image_bytes, row_bytes, slot_bytes, right_bytes;
    int column;
    int pixel_bytes; // channels past this are not stored

    DEVICE int column_offset(int x) const {
        return ((x + column) >> 1) * slot_bytes + ((x + column) & 1) * right_bytes;
    }
};

// With ROOMY, each bias stays in all four registers of a C fragment; without, it is copied there at every
// use.
template <int SIZE, int STRIDE, bool ROOMY> struct Filter {
    static constexpr int CHANNELS = TFUSE_LANE_CHANNELS(SIZE);
    static constexpr int SLOTS = (SIZE + 1) / 2; // under the window of a slot's outputs
    static constexpr int OWN = (SIZE - 1) / 4;   // which of them is the lane's
    static constexpr int PENDING =
        (SIZE - 1 + STRIDE) / (2 * STRIDE); // steps from an output's start to its end
    static constexpr int WORDS = CHANNELS * SIZE * SLOTS;

    uint32_t taps[WORDS]; // [channel][filter row][slot]
    float4 bias[CHANNELS];
    float4 pending[CHANNELS][PENDING];
    uint32_t above[CHANNELS][STRIDE][SLOTS]; // the last rows of the step before
    int neighbour[SLOTS];
    uint32_t present[SLOTS];

    DEVICE void load_weights(const tfuse_sweep &sweep, int slice) {
        const int g = lane_index() / 4, t = lane_index() % 4;
        const uint4 *record =
            reinterpret_cast<const uint4 *>(sweep.weights) + slice * (2 * WORDS + 4 * CHANNELS);
        UNROLL
        for (int i = 0; i < WORDS; i += 4) {
            const uint4 four = g / 2 == t ? load_constant(record + 2 * i + g) : make_uint4(0, 0, 0, 0);
            taps[i] = four.x, taps[i + 1] = four.y, taps[i + 2] = four.z, taps[i + 3] = four.w;
        }
        UNROLL
        for (int c = 0; c < CHANNELS; c++) {
            const float4 four =
                load_constant(reinterpret_cast<const float4 *>(record + 2 * WORDS) + CHANNELS * t + c);
            bias[c] = ROOMY ? four : make_float4(four.x, four.x, four.x, four.x);
        }
    }

    DEVICE void start(const Strip &strip) {
        UNROLL
        for (int j = 0; j < SLOTS; j++) {
            neighbour[j] = (lane_index() + 4 * (j - OWN)) & 31;
            // A 3 x 3 filter needs no mask: all that it reads past a row's end is the next row's left
            // padding.
            present[j] =
                SIZE == 3 || within((lane_index() / 4 & (strip.slots - 1)) + j - OWN, strip.slots) ? ~0U : 0;
        }
        UNROLL
        for (int c = 0; c < CHANNELS; c++) {
            UNROLL
            for (float4 &sum : pending[c]) sum = bias[c];
            UNROLL
            for (int i = 0; i < STRIDE * SLOTS; i++) above[c][i / SLOTS][i % SLOTS] = 0;
        }
    }

    DEVICE float4 apply_row(const uint32_t (&upper)[SLOTS], const uint32_t (&lower)[SLOTS], int first_tap,
                            float4 sum) const {
        UNROLL
        for (int j = 0; j + 1 < SLOTS; j += 2)
            sum = mma_16x8x16(make_uint4(upper[j], lower[j], upper[j + 1], lower[j + 1]), taps[first_tap + j],
                              taps[first_tap + j + 1], sum);
        return SLOTS % 2 ? mma_16x8x8(upper[SLOTS - 1], lower[SLOTS - 1], taps[first_tap + SLOTS - 1], sum)
                         : sum;
    }

    // Adds 2 STRIDE input rows of one channel to every output that they touch, and returns the two finished
    // rows.
    DEVICE float4 step(int c, const uint32_t (&fresh)[STRIDE][2 * CHANNELS]) {
        uint32_t window[3 * STRIDE][SLOTS];
        UNROLL
        for (int j = 0; j < SLOTS; j++) {
            UNROLL
            for (int r = 0; r < 2 * STRIDE; r++) {
                const uint32_t own = fresh[r / 2][r % 2 * CHANNELS + c];
                window[STRIDE + r][j] = j == OWN ? own : shuffle(own, neighbour[j]) & present[j];
            }
            UNROLL
            for (int r = 0; r < STRIDE; r++)
                window[r][j] = above[c][r][j], above[c][r][j] = window[2 * STRIDE + r][j];
        }
        float4 finished = {};
        UNROLL
        for (int age = PENDING; age >= 0; age--) {
            float4 sum = age ? pending[c][age - 1] : bias[c];
            UNROLL
            for (int r = 0; r < 2 * STRIDE; r++) {
                const int y = 2 * STRIDE * age + r - STRIDE;
                if (y >= 0 && y < SIZE)
                    sum = apply_row(window[r], window[r + STRIDE], (c * SIZE + y) * SLOTS, sum);
            }
            if (age == PENDING)
                finished = sum;
            else
                pending[c][age] = sum;
        }
        return finished;
    }
};

// Where arithmetic binds, the usual blocks get a loop with nothing left to decide.
enum Loop { GENERAL, CLAMP_AND_KEEP, SILU_AND_SUM };

// Where one lane's outputs go.
struct LaneSink {
    char *origin;
    int offset; // of its left pixel in the next row
    int right_bytes, row_bytes;
    int rows[2]; // that its left and right pixel have in the tile: all, or none
};

// The loop down a strip. Returns a quarter of the sums of the lane's outputs if `summed`.
template <Loop LOOP, int STEPS, int SIZE, int STRIDE, bool ROOMY, class Rows>
DEVICE float4 slide(const tfuse_program &p, const tfuse_sweep &sweep, const Strip &strip, int first_step,
                    int output_rows, LaneSink sink, bool summed, Rows &rows,
                    Filter<SIZE, STRIDE, ROOMY> &filter) {
    constexpr int CHANNELS = TFUSE_LANE_CHANNELS(SIZE), PENDING = Filter<SIZE, STRIDE, ROOMY>::PENDING;
    constexpr int WIDTH = 2 / STRIDE; // a slot's outputs in a row
    constexpr tfuse_activation_kind KIND = LOOP == CLAMP_AND_KEEP ? TFUSE_CLAMP
                                           : LOOP == SILU_AND_SUM ? TFUSE_SILU
                                                                  : ANY_ACTIVATION;
    float4 total = {};
    char *origin = LOOP == CLAMP_AND_KEEP ? shared_memory() + p.hidden.offset : sink.origin;
    int y = 2 * (first_step - PENDING); // of the rows that a step finishes
    NO_UNROLL
    do {
        uint32_t fresh[STRIDE][2 * CHANNELS];
        UNROLL
        for (int which = 0; which < STRIDE; which++)
            rows.template next<KIND, STEPS, SIZE * STRIDE != 3>(
                p, strip, STRIDE * (y + 2 * PENDING) + 2 * which, which, fresh[which]);

        float2 values[WIDTH * CHANNELS]; // [row][pixel][pair of channels]
        UNROLL
        for (int c = 0; c < CHANNELS; c += 2) {
            const float4 even = filter.step(c, fresh), odd = filter.step(c + 1, fresh);
            const float2 pixels[4] = {{even.x, odd.x}, {even.y, odd.y}, {even.z, odd.z}, {even.w, odd.w}};
            UNROLL
            for (int i = 0; i < 2 * WIDTH; i++) values[(i * CHANNELS + c) / 2] = pixels[i * STRIDE];
        }
        if (y < 0) continue;

        uint32_t packed[WIDTH * CHANNELS];
        activate_and_pack<KIND>(sweep.activation, values, packed);
        const auto wanted = [&](int i) { return y + i / WIDTH < sink.rows[i % WIDTH]; };
        UNROLL
        for (int i = 0; i < 2 * WIDTH; i++) {
            Pixel<CHANNELS> pixel;
            UNROLL
            for (int word = 0; word < CHANNELS / 2; word++)
                pixel.pairs[word] = packed[i * CHANNELS / 2 + word];
            const int offset = sink.offset + i / WIDTH * sink.row_bytes + i % WIDTH * sink.right_bytes;
            if (wanted(i)) *reinterpret_cast<Pixel<CHANNELS> *>(origin + offset) = pixel;
        }
        sink.offset += 2 * sink.row_bytes;
        if constexpr (CHANNELS == 4 && LOOP != CLAMP_AND_KEEP)
            if (LOOP == SILU_AND_SUM || summed) {
                constexpr uint32_t QUARTER = 0x34003400;
                uint32_t low = 0, high = 0;
                UNROLL
                for (int i = 0; i < 2 * WIDTH; i++)
                    if (wanted(i))
                        low = fma_halves(packed[2 * i], QUARTER, low),
                        high = fma_halves(packed[2 * i + 1], QUARTER, high);
                total.x += unpack_halves(low).x, total.y += unpack_halves(low).y;
                total.z += unpack_halves(high).x, total.w += unpack_halves(high).y;
            }
    } while ((y += 2) < output_rows);
    return total;
}

// Runs one slice of channels down one strip.
template <int SIZE, int STRIDE, bool ROOMY, class Rows>
DEVICE float4 sweep_strip(const tfuse_program &p, const tfuse_sweep &sweep, const Tile &tile,
                          const Sink &sink, int slice, int image, int strip_index, bool summed, Rows &rows,
                          Filter<SIZE, STRIDE, ROOMY> &filter) {
    using F = Filter<SIZE, STRIDE, ROOMY>;
    const int first_slot = strip_index * sweep.strip_slots;
    Strip strip;
    strip.top = tile.y * STRIDE - sweep.pad[0];
    strip.left = tile.x * STRIDE - sweep.pad[1];
    strip.first_row = max(0, -strip.top);
    strip.end_row = min((tile.rows - 1) * STRIDE + SIZE, sweep.height - strip.top);
    strip.image = image;
    strip.column = 2 * (first_slot + F::OWN - sweep.halo_slots);
    strip.slots = sweep.paired ? 4 : 8;

    const int slot = lane_index() / 4, place = (slot & (strip.slots - 1)) - sweep.halo_slots;
    const int x = (first_slot + place) * (2 / STRIDE),
              byte = 2 * F::CHANNELS * (4 * slice + lane_index() % 4);
    const bool active =
        within(place, sweep.strip_slots) && strip.image_of(slot) < tile.images && byte < sink.pixel_bytes;
    const LaneSink own = {sink.origin,
                          strip.image_of(slot) * sink.image_bytes + sink.column_offset(x) + byte,
                          sink.column_offset(x + 1) - sink.column_offset(x),
                          sink.row_bytes,
                          {opaque(active && x < tile.columns ? tile.rows : 0),
                           opaque(active && x + 1 < tile.columns ? tile.rows : 0)}};

    const int first_step = min(strip.first_row / (2 * STRIDE), F::PENDING); // earlier ones add only zeros
    rows.start(p, tile, strip, slice, 2 * STRIDE * first_step);
    filter.start(strip);

#define TFUSE_SLIDE(LOOP, STEPS)                                                                             \
    slide<LOOP, STEPS>(p, sweep, strip, first_step, tile.rows, own, summed, rows, filter)
#define TFUSE_SLIDE_SHORT(LOOP)                                                                              \
    (SIZE == 3 && p.expand.steps == 1   ? TFUSE_SLIDE(LOOP, 1)                                               \
     : SIZE == 3 && p.expand.steps == 2 ? TFUSE_SLIDE(LOOP, 2)                                               \
     : SIZE == 3 && p.expand.steps == 3 ? TFUSE_SLIDE(LOOP, 3)                                               \
                                        : TFUSE_SLIDE(LOOP, 0))
    if constexpr (Rows::COMPUTED) {
        const auto both = [&](tfuse_activation_kind kind) {
            return p.expand.activation.kind == kind && sweep.activation.kind == kind;
        };
        if (both(TFUSE_CLAMP) && p.hidden.pitch) return TFUSE_SLIDE_SHORT(CLAMP_AND_KEEP);
        if (both(TFUSE_SILU) && summed) return TFUSE_SLIDE_SHORT(SILU_AND_SUM);
    }
    return TFUSE_SLIDE(GENERAL, 0);
#undef TFUSE_SLIDE_SHORT
#undef TFUSE_SLIDE
}

// Shares a tile's slices and strips among the warps, which never wait for each other. `await_input` runs once
// the first weights are on their way.
template <int SIZE, int STRIDE, int THREADS, class Rows, class Await>
DEVICE void sweep_tile(const tfuse_program &p, const tfuse_sweep &sweep, const Tile &tile, const Sink &sink,
                       bool summed, Await await_input) {
    const int first_slice = sweep.slices.value < sweep.total_slices ? tile.split * sweep.slices.value : 0;
    Rows rows;
    Filter<SIZE, STRIDE, THREADS != TFUSE_LEAN_THREADS> filter;
    NO_UNROLL
    for (int item = warp_index();; item += thread_count() / 32) {
        int image = item;
        const int slice = first_slice + take_digit(image, sweep.slices),
                  strip = take_digit(image, sweep.strips);
        image <<= sweep.paired;
        const bool first = item < thread_count() / 32;
        if (!first && image >= tile.images) break;
        rows.load_weights(p, min(slice, sweep.total_slices - 1));
        filter.load_weights(sweep, min(slice, sweep.total_slices - 1));
        if (first) await_input();
        if (image >= tile.images || slice >= sweep.total_slices) continue;
        const float4 total = sweep_strip(p, sweep, tile, sink, slice, image, strip, summed, rows, filter);
        if (summed) squeeze_share(p, tile, slice, image, strip, total);
    }
}
