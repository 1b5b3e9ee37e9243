#include "kernels/cuda/tile/pack.h"

enum { FRAGMENT_HALVES = TFUSE_FRAGMENT_BYTES / 2 };

// ---- For mma.sync

static int first_unit(int inputs, int outputs, int groups, int group) {
    return group * TFUSE_GROUP / (outputs / groups) * (inputs / groups) / TFUSE_UNIT;
}

// The pattern repeats once the groups of 16 have met every offset within the convolution's groups and units.
int tfuse_units_read(int inputs, int outputs, int groups) {
    if (groups == 1) return tfuse_units(inputs);
    const int group_outputs = outputs / groups, group_inputs = inputs / groups;
    int most = 0;
    for (int group = 0; group * TFUSE_GROUP < outputs; group++) {
        const int end = tfuse_min((group + 1) * TFUSE_GROUP, outputs);
        const int units = tfuse_units(tfuse_ceil_div(end, group_outputs) * group_inputs) -
                          first_unit(inputs, outputs, groups, group);
        if (units > most) most = units;
        if (end % group_outputs == 0 && end / group_outputs * group_inputs % TFUSE_UNIT == 0) break;
    }
    return most;
}

static int warp_units(const tfuse_stage *stage, int variant) {
    return variant > 0 ? variant * 2 * tfuse_groups(stage->input.c / variant)
                       : tfuse_units_read(stage->input.c, stage->output.c, stage->groups);
}

static size_t warp_bytes(const tfuse_stage *stage, int variant) {
    const int units = (variant == TFUSE_SUM_OF_TERMS ? 1 : tfuse_taps_of(stage)) * warp_units(stage, variant);
    const size_t steps = variant == TFUSE_BY_UNITS ? 2 * tfuse_ceil_div(units, 4) : tfuse_ceil_div(units, 2);
    return tfuse_groups(stage->output.c) * (steps + 1) * TFUSE_FRAGMENT_BYTES;
}

// A group's record is its biases, as the C fragments of lanes 0 to 3, and then a fragment for each step. The
// sum runs over units, tap by tap, two to a step. Lane 4 g + t has the B registers of two mma, with column g
// of mma n standing for output channel 4 (g / 2) + 2 n + g % 2, which gives each lane four neighbouring
// channels of the result.
static void pack_for_warps(const tfuse_stage *stage, int variant, const float *weights, const float *bias,
                           void *packed) {
    const bool ones = variant == TFUSE_SUM_OF_TERMS;
    const int taps = ones ? 1 : tfuse_taps_of(stage), units = warp_units(stage, variant);
    const int inputs = stage->input.c / stage->groups, outputs = stage->output.c / stage->groups;
    const size_t record_bytes = warp_bytes(stage, variant) / tfuse_groups(stage->output.c);
    for (int output = 0; output < stage->output.c; output++) {
        const int group = output / TFUSE_GROUP, place = output % TFUSE_GROUP;
        char *record = (char *)packed + (size_t)group * record_bytes;
        const int g = place / 4 * 2 + place % 2, n = place / 2 % 2;
        for (int row = 0; bias && row < 2; row++)
            ((float *)record)[16 * n + place / 4 * 4 + 2 * row + place % 2] =
                tfuse_scaled(stage, bias[output]);

        uint16_t *column = (uint16_t *)record + (FRAGMENT_HALVES + 32 * g + 4 * n);
        const int first = output / outputs * inputs -
                          first_unit(stage->input.c, stage->output.c, stage->groups, group) * TFUSE_UNIT;
        for (int i = 0; i < inputs; i++) {
            const size_t channel =
                variant > 0 ? i % variant * (units / variant * TFUSE_UNIT) + i / variant : first + i;
            for (size_t tap = 0; tap < (size_t)taps; tap++) {
                size_t unit = tap * units + channel / TFUSE_UNIT, t = channel % TFUSE_UNIT / 2;
                if (variant == TFUSE_BY_UNITS) { // in each four units, lane t holds all of unit t
                    const size_t pair = t;
                    t = unit % 4, unit = unit - t + pair;
                }
                column[unit / 2 * FRAGMENT_HALVES + unit % 2 * 2 + 8 * t + channel % 2] =
                    tfuse_scaled_half(stage, ones ? 1 : *weights++);
            }
        }
    }
}

int tfuse_filtered_channels(const tfuse_stage *stage) {
    const int terms = stage->output.c / stage->input.c;
    return terms > 1 ? terms * TFUSE_GROUP * tfuse_groups(stage->input.c) : stage->input.c;
}

static size_t filter_words(size_t size) {
    return TFUSE_LANE_CHANNELS(size) * size * ((size + 1) / 2);
}

static size_t filter_bytes(const tfuse_stage *stage, int variant) {
    const size_t size = stage->window.size[0], slices = (size_t)tfuse_groups(tfuse_filtered_channels(stage)) *
                                                        4 / TFUSE_LANE_CHANNELS(size);
    return (void)variant, slices * 32 * (filter_words(size) + (size_t)2 * TFUSE_LANE_CHANNELS(size));
}

// Only eight lanes hold a part of the block-diagonal B: those with g = 2 t + right, where `right` picks the
// slot's left or right output. A slice's record is their registers, four at a time, and then each bias
// four times, as a C fragment. A filter that gathers terms leaves its bias and activation to their sum.
static void pack_filter(const tfuse_stage *stage, int variant, const float *weights, const float *bias,
                        void *packed) {
    const size_t size = stage->window.size[0], lane_channels = TFUSE_LANE_CHANNELS(size),
                 slots = (size + 1) / 2;
    const bool gathers = stage->input.c > stage->output.c;
    const size_t terms = gathers ? 1 : stage->output.c / stage->input.c, words = filter_words(size);
    (void)variant;
    for (size_t i = 0; i < terms * stage->input.c; i++) {
        const size_t channel = i % terms * TFUSE_GROUP * tfuse_groups(stage->input.c) + i / terms;
        const size_t place = channel % (4 * lane_channels), t = place / lane_channels;
        uint16_t *record =
            (uint16_t *)packed + channel / (4 * lane_channels) * 16 * (words + 2 * lane_channels);
        for (int copy = 0; bias && !gathers && copy < 4; copy++)
            ((float *)record)[8 * words + 4 * place + copy] = tfuse_scaled(stage, bias[i]);
        for (size_t tap = 0; tap < size * size; tap++, weights++)
            for (size_t right = 0; right < 2; right++) {
                const size_t x = tap % size + right,
                             word = (place % lane_channels * size + tap / size) * slots + x / 2;
                record[(word / 4 * 8 + 2 * t + right) * 8 + word % 4 * 2 + x % 2] =
                    gathers ? tfuse_half_from_float(*weights) : tfuse_scaled_half(stage, *weights);
            }
    }
}

// ---- Floats: a row for the biases, and then one for each tap

static size_t bias_bytes(const tfuse_stage *stage, int variant) {
    return (void)variant, sizeof(float) * TFUSE_GROUP * tfuse_groups(stage->output.c);
}

static void pack_biases(const tfuse_stage *stage, int variant, const float *weights, const float *bias,
                        void *packed) {
    (void)variant, (void)weights;
    for (int i = 0; bias && i < stage->output.c; i++) ((float *)packed)[i] = tfuse_scaled(stage, bias[i]);
}

static size_t tap_bytes(const tfuse_stage *stage, int variant) {
    return (tfuse_taps_of(stage) + 1) * bias_bytes(stage, variant);
}

static void pack_taps(const tfuse_stage *stage, int variant, const float *weights, const float *bias,
                      void *packed) {
    pack_biases(stage, variant, weights, bias, packed);
    for (int channel = 0; channel < stage->output.c; channel++)
        for (int tap = 1; tap <= tfuse_taps_of(stage); tap++)
            ((float *)((char *)packed + tap * bias_bytes(stage, 0)))[channel] =
                tfuse_scaled(stage, *weights++);
}

static size_t norm_bytes(const tfuse_stage *stage, int variant) {
    return (void)variant, 2 * sizeof(float) * TFUSE_GROUP * tfuse_groups(stage->output.c);
}

static void pack_norm(const tfuse_stage *stage, int variant, const float *scales, const float *shifts,
                      void *packed) {
    (void)variant;
    for (size_t channel = 0; channel < (size_t)stage->output.c; channel++) {
        float *shift = (float *)packed + channel + channel / TFUSE_GROUP * TFUSE_GROUP;
        shift[0] = shifts ? shifts[channel] : 0, shift[TFUSE_GROUP] = scales[channel];
    }
}

// ---- For wgmma

// Fragments are used two at a time, and cores have one more unit, for the bias.
static size_t planar_bytes(const tfuse_stage *stage, int variant) {
    const int units = tfuse_taps_of(stage) * tfuse_units(stage->input.c);
    const size_t fragments = variant == TFUSE_AS_CORES ? units / 2 + 1 : 2 * tfuse_ceil_div(units, 4) + 1;
    return tfuse_groups(stage->output.c) * fragments * TFUSE_FRAGMENT_BYTES;
}

// Row r of a group is its channel 2 (r % 8) + r / 8, which gives each lane two neighbouring channels of the
// result. As fragments, a record is 16 biases as floats, in the room of one fragment, and then an A fragment
// for each step. As cores, it is those of rows 0 to 7 and then the rest's, and a bias is a sum of two halves.
static void pack_planar(const tfuse_stage *stage, int variant, const float *weights, const float *bias,
                        void *packed) {
    const size_t taps = tfuse_taps_of(stage), units = tfuse_units(stage->input.c);
    const size_t record_halves = planar_bytes(stage, variant) / tfuse_groups(stage->output.c) / 2;
    const bool cores = variant == TFUSE_AS_CORES;
    for (size_t output = 0; output < (size_t)stage->output.c; output++) {
        const size_t g = output % TFUSE_GROUP / 2, lower = output % 2;
        uint16_t *record = (uint16_t *)packed + output / TFUSE_GROUP * record_halves;
        uint16_t *row =
            record + (cores ? lower * record_halves / 2 + 8 * g : FRAGMENT_HALVES + 32 * g + 2 * lower);
        const float own_bias = bias ? tfuse_scaled(stage, bias[output]) : 0;
        if (cores) {
            uint16_t *parts = row + 64 * taps * units;
            parts[0] = tfuse_half_from_float(own_bias);
            parts[1] = tfuse_half_from_float(own_bias - tfuse_half_to_float(parts[0]));
        } else {
            ((float *)record)[output % TFUSE_GROUP] = own_bias;
        }
        for (size_t input = 0; input < (size_t)stage->input.c; input++)
            for (size_t tap = 0; tap < taps; tap++) {
                const size_t unit = tap * units + input / TFUSE_UNIT, k = input % TFUSE_UNIT;
                row[cores ? 64 * unit + k : unit / 2 * FRAGMENT_HALVES + k / 2 * 8 + unit % 2 * 4 + k % 2] =
                    tfuse_scaled_half(stage, *weights++);
            }
    }
}

static size_t chunk_bytes(const tfuse_stage *stage, int variant) {
    return (void)variant,
           ((size_t)128 * tfuse_ceil_div(stage->input.c, 64) + 4) * tfuse_chunk_channels(stage->output.c);
}

// The biases, and then cores. In each 32 of their rows, 8 j + 2 t + e is output 8 t + 2 j + e.
static void pack_chunks(const tfuse_stage *stage, int variant, const float *weights, const float *bias,
                        void *packed) {
    const size_t channels = tfuse_chunk_channels(stage->output.c);
    uint16_t *cores = (uint16_t *)packed + 2 * channels;
    pack_biases(stage, variant, weights, bias, packed);
    for (size_t output = 0; output < (size_t)stage->output.c; output++) {
        const size_t row = output / 32 * 32 + output % 8 / 2 * 8 + output % 32 / 8 * 2 + output % 2;
        for (size_t input = 0; input < (size_t)stage->input.c; input++)
            cores[input / 64 * 64 * channels + (row / 8 * 8 + input / 8 % 8) * 64 + row % 8 * 8 + input % 8] =
                tfuse_scaled_half(stage, *weights++);
    }
}

const tfuse_packer tfuse_warp_fragments = {warp_bytes, pack_for_warps},
                   tfuse_filter_fragments = {filter_bytes, pack_filter},
                   tfuse_float_biases = {bias_bytes, pack_biases}, tfuse_strip_taps = {tap_bytes, pack_taps},
                   tfuse_planar_fragments = {planar_bytes, pack_planar},
                   tfuse_chunks = {chunk_bytes, pack_chunks}, tfuse_scalings = {norm_bytes, pack_norm};
