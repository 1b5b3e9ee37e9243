// Weights in the order in which lanes load them.
#include "kernels/cuda/block/pack.h"

void tfuse_choose_packings(tfuse_chain *chain, int build) {
    if (build == TFUSE_POINTWISE) chain->project.packing = TFUSE_BY_UNITS;
    if (build == TFUSE_BAND)
        chain->widen.packing = TFUSE_WITHIN_BANDS, chain->project.packing = TFUSE_FOR_BANDS;
    if (!tfuse_needs_hopper(build)) return;
    chain->expand.packing = build == TFUSE_INVERTED ? TFUSE_AS_CORES : TFUSE_AS_FRAGMENTS;
    chain->depthwise.packing = TFUSE_AS_TAPS;
    chain->widen.packing = chain->project.packing = TFUSE_AS_FRAGMENTS;
    if (build == TFUSE_MLP || build == TFUSE_STREAM)
        chain->widen.packing = TFUSE_AS_OUTPUT_CHUNKS, chain->project.packing = TFUSE_AS_INPUT_CHUNKS;
}

static int first_unit(const tfuse_stage *stage, int group) {
    return group * TFUSE_GROUP / (stage->outputs / stage->groups) * (stage->inputs / stage->groups) /
           TFUSE_UNIT;
}

int tfuse_stage_units(const tfuse_stage *stage) {
    if (stage->groups == 1) return tfuse_ceil_div(stage->inputs, TFUSE_UNIT);
    // The pattern repeats once the groups of 16 have met every offset within the convolution's groups and
    // units.
    const int outputs = stage->outputs / stage->groups, inputs = stage->inputs / stage->groups;
    int most = 0;
    for (int group = 0; group * TFUSE_GROUP < stage->outputs; group++) {
        int end = (group + 1) * TFUSE_GROUP < stage->outputs ? (group + 1) * TFUSE_GROUP : stage->outputs;
        int units =
            tfuse_ceil_div(tfuse_ceil_div(end, outputs) * inputs, TFUSE_UNIT) - first_unit(stage, group);
        if (units > most) most = units;
        if (end % outputs == 0 && end / outputs * inputs % TFUSE_UNIT == 0) break;
    }
    return most;
}

int tfuse_stage_steps(const tfuse_stage *stage) {
    const int units = stage->window.size[0] * stage->window.size[1] * tfuse_stage_units(stage);
    return stage->packing == TFUSE_BY_UNITS ? 2 * tfuse_ceil_div(units, 4) : tfuse_ceil_div(units, 2);
}

size_t tfuse_product_bytes(const tfuse_stage *stage) {
    return (size_t)tfuse_ceil_div(stage->outputs, TFUSE_GROUP) * (size_t)(tfuse_stage_steps(stage) + 1) *
           TFUSE_FRAGMENT_BYTES;
}

// A group's record is its biases, as the C fragments of lanes 0 to 3, and then a fragment for each step. The
// sum runs over units, tap by tap, two to a step. Lane 4 g + t has the B registers of two mma, with column g
// of mma n standing for output channel 4 (g / 2) + 2 n + g % 2, which gives each lane four neighbouring
// channels of the result.
const float *tfuse_pack_product(const tfuse_stage *stage, const float *weights, const float *bias,
                                void *packed) {
    const int taps = stage->window.size[0] * stage->window.size[1], units = tfuse_stage_units(stage);
    const int inputs = stage->inputs / stage->groups, outputs = stage->outputs / stage->groups;
    const size_t record_bytes = (size_t)(tfuse_stage_steps(stage) + 1) * TFUSE_FRAGMENT_BYTES;
    for (int output = 0; output < stage->outputs; output++) {
        const int group = output / TFUSE_GROUP, place = output % TFUSE_GROUP;
        char *record = (char *)packed + (size_t)group * record_bytes;
        const int g = place / 4 * 2 + place % 2, n = place / 2 % 2;
        for (int row = 0; bias && row < 2; row++)
            ((float *)record)[16 * n + place / 4 * 4 + 2 * row + place % 2] = scaled(stage, bias[output]);

        uint16_t *column = (uint16_t *)(record + TFUSE_FRAGMENT_BYTES) + (32 * g + 4 * n);
        const int first = output / outputs * inputs - first_unit(stage, group) * TFUSE_UNIT;
        for (int channel = first; channel < first + inputs; channel++)
            for (int tap = 0; tap < taps; tap++, weights++) {
                if (!fits_half(*weights)) return weights;
                size_t unit = (size_t)tap * units + channel / TFUSE_UNIT, t = channel % TFUSE_UNIT / 2;
                if (stage->packing == TFUSE_BY_UNITS) { // in each four units, lane t holds all of unit t
                    const size_t pair = t;
                    t = unit % 4, unit = unit - t + pair;
                }
                column[unit / 2 * (TFUSE_FRAGMENT_BYTES / 2) + unit % 2 * 2 + (8 * t + channel % 2)] =
                    tfuse_half_from_float(scaled(stage, *weights));
            }
    }
    return NULL;
}

const float *tfuse_pack_norm(int channels, const float *scale, const float *shift, void *packed) {
    const float *sources[2] = {scale, shift};
    for (int i = 0; i < 2; i++)
        for (int channel = 0; sources[i] && channel < channels; channel++) {
            if (!fits_half(sources[i][channel])) return &sources[i][channel];
            ((uint16_t *)packed)[(channel / TFUSE_UNIT * 2 + i) * TFUSE_UNIT + channel % TFUSE_UNIT] =
                tfuse_half_from_float(sources[i][channel]);
        }
    return NULL;
}

static int filter_words(int size) {
    return TFUSE_LANE_CHANNELS(size) * size * ((size + 1) / 2);
}

static size_t slice_bytes(int size) {
    return (size_t)16 * (size_t)(2 * filter_words(size) + 4 * TFUSE_LANE_CHANNELS(size));
}

size_t tfuse_depthwise_bytes(const tfuse_stage *stage) {
    const int size = stage->window.size[0];
    return (size_t)(tfuse_ceil_div(stage->outputs, TFUSE_GROUP) * 4 / TFUSE_LANE_CHANNELS(size)) *
           slice_bytes(size);
}

// Only eight lanes hold a part of the block-diagonal B: those with g = 2 t + right, where `right` picks the
// slot's left or right output. A slice's record is their registers, four at a time, and then each bias
// four times, as a C fragment.
const float *tfuse_pack_depthwise(const tfuse_stage *stage, const float *weights, const float *bias,
                                  void *packed) {
    const int size = stage->window.size[0], lane_channels = TFUSE_LANE_CHANNELS(size), slots = (size + 1) / 2;
    for (int channel = 0; channel < stage->outputs; channel++) {
        const int place = channel % (4 * lane_channels), t = place / lane_channels;
        uint16_t *record =
            (uint16_t *)((char *)packed + (size_t)(channel / (4 * lane_channels)) * slice_bytes(size));
        for (int i = 0; bias && i < 4; i++)
            ((float *)record)[8 * filter_words(size) + 4 * place + i] = scaled(stage, bias[channel]);
        for (int tap = 0; tap < size * size; tap++, weights++) {
            if (!fits_half(*weights)) return weights;
            for (int right = 0; right < 2; right++) {
                const int x = tap % size + right,
                          word = (place % lane_channels * size + tap / size) * slots + x / 2;
                record[(word / 4 * 8 + 2 * t + right) * 8 + word % 4 * 2 + x % 2] =
                    tfuse_half_from_float(scaled(stage, *weights));
            }
        }
    }
    return NULL;
}
