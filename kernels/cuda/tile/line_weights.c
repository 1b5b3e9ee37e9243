// Packs a convolution's weights in lines: halves, or integers where its input is bytes.
#include "kernels/cuda/tile/layout.h"
#include "kernels/cuda/tile/lines.h"
#include "kernels/half.h"

enum { DIGIT = 512 }; // a packer's variant has three: the width, a line's bytes and the order

typedef struct {
    int width, line_bytes;
    tfuse_line_order order;
    int element, depth; // the bytes of a weight, and the channels of a chunk
    int columns, chunks;
    size_t constant_bytes, matrix_bytes;
} cut;

// A column of a grouped convolution reads only the inputs of its own groups, from a multiple of 16 bytes on.
static int first_input(const tfuse_stage *stage, int output) {
    return output / (stage->output.c / stage->groups) * (stage->input.c / stage->groups) &
           -16 / tfuse_type_bytes(stage->input.type);
}

static cut cut_of(const tfuse_stage *stage, int variant) {
    cut c = {variant % DIGIT, variant / DIGIT % DIGIT, variant / DIGIT / DIGIT,
             tfuse_type_bytes(stage->input.type)};
    c.depth = c.line_bytes / c.element, c.columns = tfuse_ceil_div(stage->output.c, c.width);
    for (int first = 0; first < (stage->groups > 1 ? stage->output.c : 1); first += c.width) {
        const int last_group =
            (tfuse_min(first + c.width, stage->output.c) - 1) / (stage->output.c / stage->groups);
        const int inputs = (last_group + 1) * (stage->input.c / stage->groups) - first_input(stage, first);
        if (inputs > c.chunks * c.depth) c.chunks = tfuse_ceil_div(inputs, c.depth);
    }
    c.constant_bytes = sizeof(float) * c.columns * c.width * (c.element == 1 ? 2 : 1);
    c.matrix_bytes = (size_t)c.columns * c.chunks * tfuse_taps_of(stage) * c.width * c.line_bytes;
    return c;
}

// ---- Orders

// Lane t of a quad gets sums 2 t and 2 t + 1 of every 8. This makes those of every 32 its channels 8 t to 8 t
// + 7.
static int place_among_sums(int channel) {
    return channel / 32 * 32 + channel % 8 / 2 * 8 + channel % 32 / 8 * 2 + channel % 2;
}

static int place_among_rows(int channel) {
    return channel / 16 * 16 + channel % 2 * 8 + channel % 16 / 2;
}

// Where a lane has runs of 16 channels, their second halves stand in for the next 32.
static int in_runs_of_8(int channel) {
    return channel / 64 * 64 + channel % 16 / 8 * 32 + channel % 64 / 16 * 8 + channel % 8;
}

// Of every 32 bytes, lane t gives a product 4 t to 4 t + 3 and the same from 16 on.
static int place_among_bytes(int channel) {
    return channel / 32 * 32 + channel % 8 / 4 * 16 + channel % 32 / 8 * 4 + channel % 4;
}

// ---- Borders

static int cuts_of(const tfuse_stage *stage, int axis) {
    return stage->input.levels.zero ? stage->window.size[axis] / 2 + 1 : 1;
}

static int border_count(const tfuse_stage *stage) {
    return cuts_of(stage, 0) * cuts_of(stage, 0) * cuts_of(stage, 1) * cuts_of(stage, 1);
}

static bool is_cut(const tfuse_stage *stage, int border, int tap) {
    const int *size = stage->window.size, down = cuts_of(stage, 0), across = cuts_of(stage, 1);
    const int y = tap / size[1], x = tap % size[1], sides = border / down / down;
    return x < sides / across || x >= size[1] - sides % across || y < border / down % down ||
           y >= size[0] - border % down;
}

// One output's bias, scale and starts, each `pitch` apart.
static void pack_integer_constants(const tfuse_stage *stage, const float *weights, float scale, size_t pitch,
                                   float *bias, int *starts) {
    const int taps = tfuse_taps_of(stage), count = stage->input.c / stage->groups * taps;
    double total = 0;
    for (int tap = 0; stage->input.levels.zero && tap < taps; tap++) {
        int sum = 0;
        for (int i = tap; i < count; i += taps) sum += stage->input.levels.zero * (int)weights[i];
        for (int border = 1; border < border_count(stage); border++)
            if (is_cut(stage, border, tap)) starts[border * pitch] += sum;
        total += sum;
    }
    bias[pitch] = stage->input.levels.scale * scale;
    *bias = (float)(*bias - total * bias[pitch]);
}

tfuse_borders tfuse_borders_of(const tfuse_stage *stage, const tfuse_lines *weights) {
    const tfuse_window *window = &stage->window;
    tfuse_borders borders = {border_count(stage) > 1 ? weights->starts : NULL, weights->constant_bytes / 8};
    for (int i = 0, axis = 1; i < 2; i++, axis--) {
        const int dilation = window->dilation[axis], extent = i ? stage->input.h : stage->input.w;
        borders.cuts[i] = cuts_of(stage, axis), borders.stride[i] = window->stride[axis];
        borders.before[i] = window->pad[axis] + dilation - 1;
        borders.after[i] = window->size[axis] * dilation - window->pad[axis] - extent;
        borders.first_whole[i] = tfuse_ceil_div(window->pad[axis], borders.stride[i]);
        const int end = tfuse_ceil_div(dilation - borders.after[i], borders.stride[i]);
        borders.whole[i] = end > borders.first_whole[i] ? end - borders.first_whole[i] : 0;
        borders.dilation[i] = tfuse_divide_by(dilation);
    }
    return borders;
}

// ---- Packing

static size_t packed_bytes(const tfuse_stage *stage, int variant) {
    const cut c = cut_of(stage, variant);
    return c.constant_bytes + c.matrix_bytes +
           (c.element == 1 ? sizeof(int) * border_count(stage) * c.columns * c.width : 0);
}

static void pack(const tfuse_stage *stage, int variant, const float *weights, const float *bias,
                 void *packed) {
    const cut c = cut_of(stage, variant);
    const size_t taps = tfuse_taps_of(stage), matrix = (size_t)c.width * c.line_bytes;
    const int inputs = stage->input.c / stage->groups, line_log2 = __builtin_ctz(c.line_bytes);
    const bool integer = c.element == 1;
    const float factor = c.order == TFUSE_FOR_EPILOGUE ? tfuse_scaled(stage, 1) : 1;
    char *matrices = (char *)packed + c.constant_bytes;
    for (int output = 0; output < stage->output.c; output++) {
        const int place = integer && TFUSE_RUN_OF_BYTES(c.width) == 16 ? in_runs_of_8(output) : output;
        const int column = output / c.width;
        const int row = (c.order == TFUSE_AS_ROWS ? place_among_rows : place_among_sums)(place % c.width);
        const int first =
            output / (stage->output.c / stage->groups) * inputs - first_input(stage, column * c.width);
        const int swizzle = row * c.line_bytes / 8 & (c.line_bytes - 16);
        if (bias) ((float *)packed)[place] = factor * bias[output];
        if (bias && integer)
            pack_integer_constants(stage, weights, bias[stage->output.c + output],
                                   (size_t)c.columns * c.width, (float *)packed + place,
                                   (int *)(matrices + c.matrix_bytes) + place);
        for (int input = first; input < first + inputs; input++) {
            const int byte = c.order != TFUSE_FROM_SUMS ? c.element * input
                             : integer                  ? place_among_bytes(in_runs_of_8(input))
                                                        : 2 * place_among_sums(input);
            char *to = matrices + ((size_t)column * c.chunks + (byte >> line_log2)) * taps * matrix +
                       (row * c.line_bytes + ((byte & (c.line_bytes - 1)) ^ swizzle));
            for (size_t tap = 0; tap < taps; tap++, to += matrix)
                if (integer)
                    *(signed char *)to = (signed char)*weights++;
                else
                    *(uint16_t *)to = tfuse_half_from_float(factor * *weights++);
        }
    }
}

tfuse_lines tfuse_weights_in_lines(tfuse_binding *b, const tfuse_stage *stage, int width, int line_bytes,
                                   tfuse_line_order order) {
    static const tfuse_packer packer = {packed_bytes, pack};
    const int variant = width + DIGIT * (line_bytes + DIGIT * (int)order);
    const cut c = cut_of(stage, variant);
    const char *packed = tfuse_weights(b, stage, &packer, variant);
    if (!packed) return (tfuse_lines){.columns = c.columns, c.chunks, (int)c.constant_bytes};
    const char *matrices = packed + c.constant_bytes;
    return (tfuse_lines){
        (const float *)packed, matrices, (const int *)(matrices + c.matrix_bytes), c.columns, c.chunks,
        (int)c.constant_bytes};
}
