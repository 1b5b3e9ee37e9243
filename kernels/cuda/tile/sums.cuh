// A warp's 16 pixels x N channels of sums, and their way to memory. The rows of the weights are so ordered
// (lines.h) that a lane has runs of 8 neighbouring channels, or of 16 for bytes, of two pixels 8 apart. It
// reads and writes them 16 bytes at a time, with no shuffle and no trip through shared memory.
#pragma once

#include "kernels/cuda/tile/epilogue.cuh"
#include "kernels/cuda/tile/grid.cuh"
#include "kernels/cuda/tile/lines.h"

#include "kernels/tensor.h"

#include <cmath>

// The lane's two pixels, or -1 for one that does not exist.
struct PixelPair {
    int index[2];
};

// A unit is 8 channels of one of them. This calls use(unit, row, address) for every STEP units that lie
// inside the tensor, from channel `first` on.
template <int N, int RUN, int STEP, int BYTES, class Use>
DEVICE void visit_units(const tfuse_tensor &tensor, PixelPair pixels, int first, Use use) {
    const int channel = first + lane_index() % 4 * RUN;
    UNROLL
    for (int row = 0; row < 2; row++) {
        const uint64_t pixel = static_cast<unsigned>(max(pixels.index[row], 0));
        char *line = static_cast<char *>(tensor.data) + unsigned{BYTES} * channel +
                     pixel * (unsigned{BYTES} * tensor.pitch);
        const int room = pixels.index[row] < 0 ? 0 : tensor.c - channel;
        UNROLL
        for (int j = 0; j < N / 32; j += STEP) {
            const int ahead = 8 * j / RUN * 4 * RUN + 8 * j % RUN;
            if (ahead < room) use(j, row, line + BYTES * ahead);
        }
    }
}

// The same values as halves.
template <int N, int RUN = 8> struct Halves {
    uint4 units[N / 32][2];

    DEVICE void load(const tfuse_tensor &tensor, PixelPair pixels, int first) {
        *this = {};
        visit_units<N, RUN, 1, 2>(tensor, pixels, first, [&](int j, int row, const char *address) {
            units[j][row] = *reinterpret_cast<const uint4 *>(address);
        });
    }

    DEVICE void store(const tfuse_tensor &tensor, PixelPair pixels, int first) const {
        visit_units<N, RUN, 1, 2>(tensor, pixels, first, [&](int j, int row, char *address) {
            *reinterpret_cast<uint4 *>(address) = units[j][row];
        });
    }

    DEVICE void add(const Halves &more) {
        const auto sum = [](uint32_t x, uint32_t y) {
            return expose_overflow(fma_halves(x, pack_halves(1, 1), y));
        };
        UNROLL
        for (int i = 0; i < N / 16; i++) {
            uint4 &x = units[i / 2][i % 2];
            const uint4 y = more.units[i / 2][i % 2];
            x = {sum(x.x, y.x), sum(x.y, y.y), sum(x.z, y.z), sum(x.w, y.w)};
        }
    }

    // Channels 16 slice to 16 slice + 15, in the order of the weights' rows, as the next product's operand.
    DEVICE uint4 fragment(int slice) const {
        const uint4 &upper = units[slice / 2][0], &lower = units[slice / 2][1];
        return slice % 2 ? make_uint4(upper.z, lower.z, upper.w, lower.w)
                         : make_uint4(upper.x, lower.x, upper.y, lower.y);
    }
};

template <int N, int RUN = 8> struct Sums {
    float values[N / 2];

    DEVICE void add(int j, int row, int pair, float2 more) {
        values[16 * j + 4 * pair + 2 * row] += more.x, values[16 * j + 4 * pair + 2 * row + 1] += more.y;
    }

    // The N floats at this offset of shared memory.
    DEVICE void start_with_bias(int offset) {
        UNROLL
        for (float &value : values) value = -0.0F; // which, unlike 0, the compiler need not add
        add_bias(offset);
    }

    DEVICE void add_bias(int offset) {
        UNROLL
        for (int i = 0; i < N / 16; i++) {
            const float4 four =
                shared_at<float4>(offset + 32 * (lane_index() % 4) + i / 2 * 128 + i % 2 * 16);
            UNROLL
            for (int row = 0; row < 2; row++)
                add(i / 2, row, i % 2 * 2, {four.x, four.y}),
                    add(i / 2, row, i % 2 * 2 + 1, {four.z, four.w});
        }
    }

    DEVICE void add(const Halves<N, RUN> &more) {
        UNROLL
        for (int i = 0; i < N / 16; i++) {
            const uint4 unit = more.units[i / 2][i % 2];
            add(i / 2, i % 2, 0, unpack_halves(unit.x)), add(i / 2, i % 2, 1, unpack_halves(unit.y));
            add(i / 2, i % 2, 2, unpack_halves(unit.z)), add(i / 2, i % 2, 3, unpack_halves(unit.w));
        }
    }

    DEVICE void add(const Sums &more) {
        UNROLL
        for (int i = 0; i < N / 2; i++) values[i] += more.values[i];
    }

    // Four lanes have all of a pixel's channels.
    DEVICE void normalise(const tfuse_sums_norm &norm, const float4 *weights) {
        const int t = lane_index() % 4, room = norm.channels - 8 * t;
        const auto average = [&](int row, auto f) {
            float sum = 0;
            UNROLL
            for (int j = 0; j < N / 32; j++) {
                UNROLL
                for (int i = 0; i < 8; i++)
                    if (32 * j < room) sum = f(sum, values[16 * j + i / 2 * 4 + 2 * row + i % 2]);
            }
            sum += shuffle_xor(sum, 1), sum += shuffle_xor(sum, 2);
            return sum * norm.share;
        };
        float gains[2];
        UNROLL
        for (int row = 0; row < 2; row++) {
            const float mean = average(row, [](float sum, float &x) { return sum + x; });
            gains[row] = rsqrtf(
                average(row, [=](float sum, float &x) { return x -= mean, fmaf(x, x, sum); }) + norm.epsilon);
        }
        weights += t / 2 * 8 + t % 2 * 2;
        UNROLL
        for (int i = 0; i < N / 16; i++) {
            if (i / 2 * 32 >= room) continue;
            const float4 shifts = weights[i / 2 * 16 + i % 2], scales = weights[i / 2 * 16 + i % 2 + 4];
            UNROLL
            for (int row = 0; row < 2; row++) {
                float *x = values + 8 * i + 2 * row;
                x[0] = fmaf(x[0] * gains[row], scales.x, shifts.x),
                x[1] = fmaf(x[1] * gains[row], scales.y, shifts.y);
                x[4] = fmaf(x[4] * gains[row], scales.z, shifts.z),
                x[5] = fmaf(x[5] * gains[row], scales.w, shifts.w);
            }
        }
    }

    template <class Function> DEVICE void apply(Function f) {
        UNROLL
        for (float &value : values) value = f(value);
    }

    template <class Function> DEVICE Halves<N, RUN> pack(Function round) const {
        Halves<N, RUN> halves;
        UNROLL
        for (int i = 0; i < N / 16; i++) {
            const float *x = values + i / 2 * 16 + i % 2 * 2;
            halves.units[i / 2][i % 2] = {round(x[0], x[1]), round(x[4], x[5]), round(x[8], x[9]),
                                          round(x[12], x[13])};
        }
        return halves;
    }

    // For the identity and clamps alone.
    DEVICE Halves<N, RUN> clamped(const tfuse_activation &activation) const {
        const float low = activation.alpha, high = activation.beta;
        if (activation.kind != TFUSE_CLAMP)
            return pack([](float x, float y) { return expose_overflow(pack_halves(x, y)); });
        if (low == 0 && high == INFINITY)
            return pack([](float x, float y) { return pack_halves_relu(x, y); });
        const uint32_t least = pack_halves(low, low), most = pack_halves(high, high);
        return pack([=](float x, float y) { return min_halves(max_halves(pack_halves(x, y), least), most); });
    }

    // For all others.
    DEVICE void activate(const tfuse_activation &activation) {
        const tfuse_activation_kind kind = activation.kind;
        const float alpha = activation.alpha, beta = activation.beta;
        const auto is = [&](tfuse_activation_kind one) { return opaque(kind) == one; }; // no jump table

        if (is(TFUSE_SILU)) {
            apply([](float x) { return fmaf(0.5F * x, fast_tanh(0.5F * x), 0.5F * x); });
        } else if (is(TFUSE_GELU) || is(TFUSE_GELU_TANH)) {
            apply([=](float x) { return fast_gelu(kind == TFUSE_GELU, 0.5F * x); });
        } else if (is(TFUSE_LEAKY_RELU)) {
            apply([=](float x) { return x < 0 ? alpha * x : x; });
        } else if (is(TFUSE_SIGMOID) || is(TFUSE_TANH)) { // tanh x = 2 sigmoid(2 x) - 1
            const float scale = kind == TFUSE_TANH ? 2 : 1;
            apply([=](float x) { return fmaf(scale, fast_sigmoid(scale * x), 1 - scale); });
        } else { // the hard sigmoid, times x or times 0 x + 1, which keeps a NaN
            const float slope = kind == TFUSE_HARD_SWISH ? 1 : 0;
            apply([=](float x) { return fmaf(slope, x, 1 - slope) * saturate(fmaf(alpha, x, beta)); });
        }
    }

    DEVICE Halves<N, RUN> activated(const tfuse_activation &activation) {
        if (opaque(activation.kind) == TFUSE_CLAMP || opaque(activation.kind) == TFUSE_IDENTITY)
            return clamped(activation);
        activate(activation);
        return pack([](float x, float y) { return pack_halves(x, y); });
    }
};
