// Weights for wgmma and for the strip filter. Where they are wgmma's A, row r of a group is its channel
// 2 (r % 8) + r / 8, which gives each lane two neighbouring channels of the result.
#include "kernels/cuda/block/pack.h"
#include "kernels/cuda/hopper/hopper.h"

static int taps_of(const tfuse_stage *stage) {
    return stage->window.size[0] * stage->window.size[1];
}

// Fragments are used two at a time, and cores have one more unit, for the bias.
int tfuse_hopper_steps(const tfuse_stage *stage) {
    const int units = taps_of(stage) * tfuse_stage_units(stage);
    return stage->packing == TFUSE_AS_CORES ? units / 2 + 1 : 2 * tfuse_ceil_div(units, 4);
}

static size_t record_bytes(const tfuse_stage *stage) {
    if (stage->packing == TFUSE_AS_TAPS) return (size_t)(taps_of(stage) + 1) * TFUSE_GROUP * sizeof(float);
    return (size_t)(tfuse_hopper_steps(stage) + (stage->packing == TFUSE_AS_FRAGMENTS)) *
           TFUSE_FRAGMENT_BYTES;
}

size_t tfuse_hopper_bytes(const tfuse_stage *stage) {
    if (stage->packing == TFUSE_AS_OUTPUT_CHUNKS)
        return (size_t)tfuse_ceil_div(stage->outputs, 64) * 128 *
               (size_t)(tfuse_mlp_channels(stage->inputs) + 2);
    if (stage->packing == TFUSE_AS_INPUT_CHUNKS)
        return (size_t)tfuse_mlp_channels(stage->outputs) *
               (4 + 128 * (size_t)tfuse_ceil_div(stage->inputs, 64));
    return (size_t)tfuse_ceil_div(stage->outputs, TFUSE_GROUP) * record_bytes(stage);
}

// A row of floats for the bias and then one for each tap.
static const float *pack_taps(const tfuse_stage *stage, const float *weights, const float *bias,
                              float *packed) {
    const size_t row = (size_t)tfuse_ceil_div(stage->outputs, TFUSE_GROUP) * TFUSE_GROUP;
    for (int channel = 0; channel < stage->outputs; channel++) {
        if (bias) packed[channel] = scaled(stage, bias[channel]);
        for (int tap = 0; tap < taps_of(stage); tap++, weights++) {
            if (!fits_half(*weights)) return weights;
            packed[(tap + 1) * row + channel] = scaled(stage, *weights);
        }
    }
    return NULL;
}

// In halves, from the start of a group's record. As fragments, that is 16 biases as floats, in the room of
// one fragment, and then an A fragment for each step. As cores, it is those of rows 0 to 7 and then those of
// the rest.
static size_t place_of(const tfuse_stage *stage, int steps, int output, size_t unit, int input) {
    const size_t g = output % TFUSE_GROUP / 2, lower = output % 2, k = input % TFUSE_UNIT;
    if (stage->packing == TFUSE_AS_CORES) return ((lower * 2 * steps + unit) * 8 + g) * TFUSE_UNIT + k;
    return (unit / 2 + 1) * (TFUSE_FRAGMENT_BYTES / 2) + (4 * g + k / 2) * 8 + unit % 2 * 4 + lower * 2 +
           k % 2;
}

// The MLP kernel's two B matrices, as cores, 64 hidden channels at a time. The first has its biases before
// each chunk, and the second before them all. In each 32 of the second's rows, 8 j + 2 t + e is output 8 t +
// 2 j + e.
static const float *pack_chunks(const tfuse_stage *stage, const float *weights, const float *bias,
                                uint16_t *packed) {
    const bool widens = stage->packing == TFUSE_AS_OUTPUT_CHUNKS;
    const size_t channels = (size_t)tfuse_mlp_channels(widens ? stage->inputs : stage->outputs),
                 units = widens ? channels / 8 : 8;
    for (size_t output = 0; output < (size_t)stage->outputs; output++) {
        uint16_t *biases = packed + (widens ? output / 64 * 64 * (channels + 2) : 0),
                 *cores = biases + (widens ? 128 : 2 * channels);
        const size_t row =
            widens ? output % 64 : output / 32 * 32 + output % 8 / 2 * 8 + output % 32 / 8 * 2 + output % 2;
        if (bias) ((float *)biases)[widens ? row : output] = scaled(stage, bias[output]);
        for (size_t input = 0; input < (size_t)stage->inputs; input++, weights++) {
            if (!fits_half(*weights)) return weights;
            const size_t chunk = input / 8 / units, unit = input / 8 % units;
            cores[chunk * 64 * channels + (row / 8 * units + unit) * 64 + row % 8 * 8 + input % 8] =
                tfuse_half_from_float(scaled(stage, *weights));
        }
    }
    return NULL;
}

const float *tfuse_hopper_pack(const tfuse_stage *stage, const float *weights, const float *bias,
                               void *packed) {
    if (stage->packing == TFUSE_AS_TAPS) return pack_taps(stage, weights, bias, packed);
    if (stage->packing >= TFUSE_AS_OUTPUT_CHUNKS) return pack_chunks(stage, weights, bias, packed);
    const int taps = taps_of(stage), units = tfuse_stage_units(stage), steps = tfuse_hopper_steps(stage);
    for (int output = 0; output < stage->outputs; output++) {
        uint16_t *record = (uint16_t *)((char *)packed + output / TFUSE_GROUP * record_bytes(stage));
        const float own_bias = bias ? scaled(stage, bias[output]) : 0;
        if (stage->packing == TFUSE_AS_FRAGMENTS) {
            ((float *)record)[output % TFUSE_GROUP] = own_bias;
        } else { // as the sum of two halves
            if (!fits_half(own_bias)) return &bias[output];
            uint16_t *parts = record + place_of(stage, steps, output, (size_t)taps * units, 0);
            parts[0] = tfuse_half_from_float(own_bias);
            parts[1] = tfuse_half_from_float(own_bias - tfuse_half_to_float(parts[0]));
        }
        for (int input = 0; input < stage->inputs; input++)
            for (int tap = 0; tap < taps; tap++, weights++) {
                if (!fits_half(*weights)) return weights;
                record[place_of(stage, steps, output, (size_t)tap * units + input / TFUSE_UNIT, input)] =
                    tfuse_half_from_float(scaled(stage, *weights));
            }
    }
    return NULL;
}
