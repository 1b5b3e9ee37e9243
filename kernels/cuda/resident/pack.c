#include "kernels/cuda/resident/family.h"

// A packer's variant has a digit for each field.
enum { DIGIT = 256 };

static tfuse_slicing slicing_of(int variant) {
    return (tfuse_slicing){variant % DIGIT, variant / DIGIT % DIGIT, variant / DIGIT / DIGIT % DIGIT,
                           variant / DIGIT / DIGIT / DIGIT};
}

// The kernel may load three fragments past a product's last.
int tfuse_slice_bytes(const tfuse_stage *stage, tfuse_slicing s) {
    if (!s.steps) return (s.large ? 2 * s.groups : (s.groups + 1) / 2) * tfuse_tap_record_bytes(stage);
    return TFUSE_FRAGMENT_BYTES * (s.groups * s.steps + tfuse_ceil_div(s.groups, 8) + 2);
}

static size_t packed_bytes(const tfuse_stage *stage, int variant) {
    const tfuse_slicing s = slicing_of(variant);
    return (size_t)s.ranks * tfuse_slice_bytes(stage, s);
}

// An A fragment for each group and step. The biases of rows g and g + 8 are neighbours.
static void pack_fragments(const tfuse_stage *stage, int variant, const float *weights, const float *bias,
                           void *packed) {
    const tfuse_slicing s = slicing_of(variant);
    const size_t slice_halves = tfuse_slice_bytes(stage, s) / 2, inputs = stage->input.c,
                 own_inputs = (size_t)TFUSE_GROUP * s.steps;
    for (size_t output = 0; output < (size_t)stage->output.c; output++) {
        const size_t group = output / TFUSE_GROUP % s.groups, g = output % 8, lower = output / 8 % 2;
        uint16_t *slice = (uint16_t *)packed + output / TFUSE_GROUP / s.groups * slice_halves;
        if (bias)
            ((float *)slice)[(size_t)128 * s.groups * s.steps + TFUSE_GROUP * group + 2 * g + lower] =
                tfuse_scaled(stage, bias[output]);
        for (size_t first = 0; first < inputs; first += own_inputs, slice += slice_halves) {
            uint16_t *row = slice + group * s.steps * 256 + 32 * g + 2 * lower;
            for (size_t k = 0; k < own_inputs && first + k < inputs; k++)
                row[k / 16 * 256 + k % 8 / 2 * 8 + k / 8 % 2 * 4 + k % 2] =
                    tfuse_scaled_half(stage, *weights++);
        }
    }
}

// Each lane has its bias and taps, four at a time. For a large plane they are mirrored as its patch is.
static void pack_taps(const tfuse_stage *stage, int variant, const float *weights, const float *bias,
                      void *packed) {
    const bool large = slicing_of(variant).large;
    const int size = stage->window.size[0];
    for (int channel = 0; channel < stage->output.c; channel++, weights += (ptrdiff_t)size * size)
        for (int patch = 0; patch < (large ? 4 : 1); patch++) {
            const size_t item = channel / (large ? 8 : 32),
                         lane = channel % 8 * 4 + (large ? patch : channel / 8 % 4);
            float *own = (float *)((char *)packed + item * tfuse_tap_record_bytes(stage)) + 4 * lane;
            if (bias) own[0] = tfuse_scaled(stage, bias[channel]);
            for (int i = 1; i <= size * size; i++) {
                const int y = (i - 1) / size, x = (i - 1) % size;
                own[i / 4 * 128 + i % 4] = tfuse_scaled(
                    stage, weights[(patch & 2 ? size - 1 - y : y) * size + (patch & 1 ? size - 1 - x : x)]);
            }
        }
}

const char *tfuse_sliced_weights(tfuse_binding *b, const tfuse_stage *stage, tfuse_slicing slicing) {
    static const tfuse_packer fragments = {packed_bytes, pack_fragments}, taps = {packed_bytes, pack_taps};
    return tfuse_weights(b, stage, slicing.steps ? &fragments : &taps,
                         slicing.ranks +
                             DIGIT * (slicing.groups + DIGIT * (slicing.steps + DIGIT * slicing.large)));
}
