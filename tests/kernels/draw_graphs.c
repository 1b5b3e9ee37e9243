// Seeded random graphs that no case describes.
#include "tests/kernels/draw.h"

#ifdef TFUSE_CUDA
#include "tests/support/sketch.h"

// Keeps the map's size, but for the stride.
static int any_convolution(sketch *s, int x, int outputs, int stride) {
    static const int sizes[][2] = {{1, 1}, {1, 1}, {3, 3}, {5, 5}, {1, 7}, {4, 2}};
    const int *size = sizes[draw_between(0, 5)], dilation = draw_between(0, 3) ? 1 : 2;
    const int node = sketch_window_conv(
        s, x, outputs, (tfuse_window){{size[0], size[1]}, {stride, stride}, {dilation, dilation}});
    return draw_between(0, 2) ? sketch_activation(s, node, draw_between(0, 2) ? TFUSE_CLAMP : TFUSE_SILU)
                              : node;
}

static int any_branch(sketch *s, int x, int stride) {
    if (!draw_between(0, 2)) x = any_convolution(s, x, draw_between(5, 40), 1);
    if (!draw_between(0, 4)) x = sketch_depthwise(s, sketch_scaling(s, x, &tfuse_op_prelu), 3, 1);
    const int outputs = 8 * draw_between(1, 7);
    return any_convolution(s, x, outputs - (draw_between(0, 7) ? 0 : 3), stride);
}

// Two modules of the Inception kind. A branch may be read twice, which keeps it out of its concat.
static tfuse_graph *parallel_branches(void) {
    const int channels = draw_between(1, 40), height = draw_between(1, 9);
    sketch s = sketch_begin(channels, height, draw_between(1, 12), 1);
    int x = 0;
    for (int module = 0; module < 2; module++) {
        tfuse_node concat = {&tfuse_op_concat, .input_count = draw_between(2, 5)};
        const int stride = draw_between(1, 2);
        for (int i = 0; i < concat.input_count; i++) concat.inputs[i] = any_branch(&s, x, stride);
        if (!draw_between(0, 7)) concat.inputs[1] = concat.inputs[0];
        x = sketch_node(&s, concat.inputs[0], concat);
    }
    return sketch_end(&s, x);
}

// ---- Dense networks

static sketch any_map(int channels, int most_side) {
    const int height = draw_between(1, most_side);
    return sketch_begin(channels, height, draw_between(1, most_side), 1);
}

// The sum of a block's branch and its input, which passes a convolution where it must. Either may come first.
static int add_shortcut(sketch *s, int x, int branch, int outputs, int size, int stride) {
    if (stride == 1 && outputs == s->graph->nodes[x].shape.c)
        return sketch_relu(s, sketch_pair(s, &tfuse_op_add, sketch_conv(s, branch, outputs, size, 1, 1), x));
    const int early = draw_between(0, 1) ? sketch_conv(s, x, outputs, 1, stride, 1) : 0;
    branch = sketch_conv(s, branch, outputs, size, 1, 1);
    return sketch_relu(
        s, sketch_pair(s, &tfuse_op_add, branch, early ? early : sketch_conv(s, x, outputs, 1, stride, 1)));
}

// A ResNet's block and the start of the next, whose shortcut may read the wide value too.
static tfuse_graph *residual_block(void) {
    const int wide = draw_between(20, 300), narrow = draw_between(5, 80), stride = draw_between(1, 2),
              size = draw_between(0, 3) ? 1 : 3;
    sketch s = any_map(draw_between(0, 1) ? wide : narrow, 13);
    const int x =
        add_shortcut(&s, 0, sketch_relu(&s, sketch_conv(&s, 0, narrow, 1, stride, 1)), wide, size, stride);
    const int next = sketch_relu(&s, sketch_pointwise(&s, x, draw_between(5, 200)));
    return sketch_end(&s, draw_between(0, 1) ? next
                                             : sketch_node(&s, next,
                                                           (tfuse_node){&tfuse_op_concat, .input_count = 2,
                                                                        .inputs = {next, x}}));
}

// Few channels on a map that takes many tiles, or many on one that is best cut along its sums. A detector's
// bottleneck, x + SiLU(convolution), may follow.
static tfuse_graph *lone_convolution(void) {
    const bool deep = draw_between(0, 1);
    sketch s = any_map(deep ? 128 << draw_between(0, 2) : 8 * draw_between(1, 9), deep ? 5 : 30);
    const int outputs = draw_between(8, deep ? 64 : 200), size = deep || outputs < 64 ? 3 : 1;
    const int x = sketch_relu(&s, sketch_conv(&s, 0, outputs, size, 1, 1));
    if (draw_between(0, 1)) return sketch_end(&s, x);
    const int y = sketch_activation(&s, sketch_conv(&s, x, outputs, size, 1, 1), TFUSE_SILU);
    return sketch_end(&s, sketch_pair(&s, &tfuse_op_add, x, y));
}

static tfuse_graph *grouped_block(void) {
    const int channels = draw_between(8, 140), most = draw_between(0, 1) ? 7 : 20,
              height = draw_between(1, most), width = draw_between(1, most);
    const int group = 1 << draw_between(2, 4), outputs = group * draw_between(32 / group, 150 / group);
    sketch s = sketch_begin(channels, height, width, 1);
    int x = sketch_relu(&s, sketch_pointwise(&s, 0, outputs));
    x = sketch_relu(&s, sketch_conv(&s, x, outputs, 3, draw_between(1, 2), outputs / group));
    return sketch_end(&s, draw_between(0, 1) ? x : sketch_pointwise(&s, sketch_squeeze_excite(&s, x), 16));
}

static tfuse_graph *pooled_stem(void) {
    const int channels = draw_between(1, 4), height = draw_between(5, 20), width = 2 * draw_between(3, 70);
    const int size = draw_between(0, 1) ? 7 : 3, outputs = draw_between(5, 64), pad = draw_between(0, 1);
    const tfuse_pooling pool = {tfuse_window_square(3, 2, pad), .maximum = true,
                                .ceil_mode = draw_between(0, 1)};
    sketch s = sketch_begin(channels, height, width, 1);
    return sketch_end(&s, sketch_node(&s, sketch_relu(&s, sketch_conv(&s, 0, outputs, size, 2, 1)),
                                      (tfuse_node){&tfuse_op_pool, .pooling = pool}));
}

// ---- Separable networks

static int inverted_residual(sketch *s, int x, int wide) {
    const tfuse_activation_kind kind =
        (tfuse_activation_kind[]){TFUSE_CLAMP, TFUSE_SILU, TFUSE_HARD_SWISH}[draw_between(0, 2)];
    const int stride = draw_between(0, 3) ? 1 : 2;
    int y = draw_between(0, 3) ? x : sketch_depthwise(s, x, 3 + 2 * draw_between(0, 1), 1);
    y = sketch_activation(s, sketch_pointwise(s, y, wide), kind);
    if (stride == 2 || draw_between(0, 5)) {
        y = sketch_activation(s, sketch_depthwise(s, y, 3 + 2 * draw_between(0, 1), stride), kind);
        if (draw_between(0, 1)) y = sketch_squeeze_excite(s, y);
    }
    if (stride == 2 || !draw_between(0, 2)) return sketch_pointwise(s, y, draw_between(5, 140));
    return sketch_pair(s, &tfuse_op_add, sketch_pointwise(s, y, s->graph->nodes[x].shape.c), x);
}

// A network's last blocks, some too wide for shared memory, and perhaps its mean.
static tfuse_graph *late_blocks(void) {
    const int side = 7 * draw_between(1, 2), channels = draw_between(5, 100);
    sketch s = draw_between(0, 1) ? any_map(channels, side) : sketch_begin(channels, side, side, 1);
    int x = 0;
    for (int blocks = draw_between(1, 3); blocks > 0; blocks--)
        x = inverted_residual(&s, x, draw_between(0, 2) ? draw_between(9, 200) : draw_between(400, 700));
    return sketch_end(&s,
                      draw_between(0, 2)
                          ? x
                          : sketch_mean(&s, sketch_relu(&s, sketch_pointwise(&s, x, draw_between(9, 300)))));
}

static tfuse_graph *filtered_stem(void) {
    const int height = draw_between(1, 30), width = 2 * draw_between(1, 30);
    sketch s = sketch_begin(3, height, width, 1);
    const int x = sketch_relu(&s, sketch_conv(&s, 0, draw_between(25, 32), 3, 2, 1));
    return sketch_end(&s, sketch_relu(&s, sketch_depthwise(&s, x, 3, 1)));
}

// A ConvNeXt's first layer and a block, each with a norm after it.
static tfuse_graph *normed_block(void) {
    const int channels = 8 * draw_between(1, 24), inputs = draw_between(5, 40);
    sketch s = any_map(inputs, 16);
    const int x = sketch_scaling(&s, sketch_conv(&s, 0, channels, 1 + 2 * draw_between(0, 1), 1, 1),
                                 &tfuse_op_layer_norm);
    int y = sketch_scaling(&s, sketch_depthwise(&s, x, 7, 1), &tfuse_op_layer_norm);
    y = sketch_pointwise(
        &s, sketch_activation(&s, sketch_pointwise(&s, y, draw_between(30, 300)), TFUSE_GELU), channels);
    return sketch_end(&s, sketch_scaling(&s, sketch_pair(&s, &tfuse_op_add, y, x), &tfuse_op_layer_norm));
}

tfuse_graph *(*const draw_graphs[])(void) = {parallel_branches, residual_block, lone_convolution,
                                             normed_block,      filtered_stem,  grouped_block,
                                             pooled_stem,       late_blocks,    NULL};
#endif
