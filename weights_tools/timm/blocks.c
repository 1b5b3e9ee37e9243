// The kinds of block that a stage in models/ can name, as plain operators. docs/models.md lists their
// settings.
#include "weights_tools/timm/builder.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MAX_KERNEL = 31, MAX_WIDTH = 16384, MAX_RATIO = 16 };

typedef tfuse_conv_shape shape;

// ---- Parts

// timm's rounding: to the nearest multiple of 8, but to no less than `limit` times the exact count.
static int round_channels(double exact, double limit) {
    int rounded = (int)fmax(8, floor((exact + 4) / 8) * 8);
    return rounded < limit * exact ? rounded + 8 : rounded;
}

static int out_channels(tfuse_builder *b) {
    int out = tfuse_setting_int(b, "out", 8, 1, MAX_WIDTH);
    if (!tfuse_setting(b, "width")) return out;
    double exact = out * tfuse_setting_number(b, "width", 1, MAX_RATIO);
    out = round_channels(exact, tfuse_setting_number(b, "round_limit", 0.9, 1));
    return (int)fmax(out, tfuse_setting_int(b, "least", 1, 1, MAX_WIDTH));
}

static double expansion(tfuse_builder *b) {
    return tfuse_setting_number(b, "expand", 1, MAX_RATIO);
}

static int hidden_channels(tfuse_builder *b, int x) {
    return round_channels(tfuse_channels_of(b, x) * expansion(b), 0.9);
}

static int kernel_size(tfuse_builder *b, int fallback) {
    return tfuse_setting_int(b, "kernel", fallback, 0, MAX_KERNEL);
}

static shape depthwise(const tfuse_builder *b, int x, int kernel, int stride) {
    return (shape){.kernel = kernel, .stride = stride, .groups = tfuse_channels_of(b, x)};
}

static int activate(tfuse_builder *b, int x) {
    return tfuse_build_activation(b, x, tfuse_setting_activation(b, "act_layer", "relu"));
}

static int conv_bn(tfuse_builder *b, int x, const char *conv, const char *norm, shape size) {
    return tfuse_build_batch_norm(b, tfuse_build_conv(b, x, conv, size), norm);
}

static int conv_bn_act(tfuse_builder *b, int x, const char *conv, const char *norm, shape size) {
    return activate(b, conv_bn(b, x, conv, norm, size));
}

static bool keeps_shape(const tfuse_builder *b, int input, int out) {
    return b->stride == 1 && tfuse_channels_of(b, input) == out;
}

static int add(tfuse_builder *b, int x, int shortcut) {
    return tfuse_build_join(b, &tfuse_op_add, x, shortcut);
}

static int add_if_it_fits(tfuse_builder *b, int x, int input) {
    return keeps_shape(b, input, tfuse_channels_of(b, x)) ? add(b, x, input) : x;
}

static int squeeze_excite(tfuse_builder *b, int x, const char *reduce, const char *expand, int reduced) {
    int gate = tfuse_build_node(b, x, "se.pool", (tfuse_node){.op = &tfuse_op_global_pool});
    gate = tfuse_build_conv(b, gate, reduce, (shape){.out = reduced, .bias = true});
    gate = tfuse_build_activation(b, gate, tfuse_setting_activation(b, "se_act", "relu"));
    gate = tfuse_build_conv(b, gate, expand, (shape){.out = tfuse_channels_of(b, x), .bias = true});
    gate = tfuse_build_activation(b, gate, tfuse_setting_activation(b, "se_gate", "sigmoid"));
    return tfuse_build_join(b, &tfuse_op_multiply, x, gate);
}

// ---- Single layers

static int layer_norm_named(tfuse_builder *b, int x, const char *name) {
    return tfuse_build_norm(b, x, name, &tfuse_op_layer_norm, tfuse_setting_number(b, "norm_eps", 1e-6, 1));
}

static int layer_norm(tfuse_builder *b, int x) {
    return layer_norm_named(b, x, "");
}

static int conv(tfuse_builder *b, int input) {
    shape size = {out_channels(b), kernel_size(b, 1), b->stride,
                  .bias = tfuse_setting_flag(b, "bias", false)};
    const char *norm = tfuse_setting_text(b, "norm", NULL);
    int x = tfuse_build_conv(b, input, tfuse_setting_text(b, "conv", ""), size);
    x = activate(b, norm ? tfuse_build_batch_norm(b, x, norm) : x);
    return tfuse_setting_flag(b, "skip", false) ? add_if_it_fits(b, x, input) : x;
}

static int max_pool(tfuse_builder *b, int x) {
    tfuse_pooling pooling = {.window = tfuse_window_square(3, b->stride, 1), .maximum = true};
    return tfuse_build_node(b, x, "maxpool", (tfuse_node){.op = &tfuse_op_pool, .pooling = pooling});
}

static int global_pool(tfuse_builder *b, int x) {
    const char *type = tfuse_setting_text(b, "global_pool", "avg");
    if (!*type && b->classes == 0) return x;
    tfuse_pooling pooling = {.maximum = strcmp(type, "max") == 0};
    if (!pooling.maximum && strcmp(type, "avg") != 0 && strcmp(type, "fast") != 0)
        b->failed =
            !tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "global_pool is \"%s\", not \"avg\" or \"max\"", type);
    b->pooled = true;
    return tfuse_build_node(b, x, "global_pool",
                            (tfuse_node){.op = &tfuse_op_global_pool, .pooling = pooling});
}

static int classifier(tfuse_builder *b, int x) {
    return b->classes ? tfuse_build_conv(b, x, "", (shape){.out = b->classes, .bias = true, .linear = true})
                      : x;
}

// ---- MobileNets and EfficientNets

// The ratio `se` is of the block's input channels, or with `se_of_hidden` of the channels that are gated.
static int mobile_squeeze_excite(tfuse_builder *b, int x) {
    double ratio = tfuse_setting_number(b, "se", 0, 1);
    if (ratio == 0) return x;
    int hidden = tfuse_channels_of(b, x);
    int reduced = tfuse_setting_flag(b, "se_of_hidden", false)
                      ? round_channels(hidden * ratio, 0.9)
                      : (int)nearbyint(hidden * (ratio / fmax(expansion(b), 1)));
    return squeeze_excite(b, x, "se.conv_reduce", "se.conv_expand", reduced);
}

static int separable(tfuse_builder *b, int input) {
    int x = conv_bn_act(b, input, "conv_dw", "bn1", depthwise(b, input, kernel_size(b, 3), b->stride));
    x = mobile_squeeze_excite(b, x);
    x = conv_bn(b, x, "conv_pw", "bn2", (shape){.out = out_channels(b)});
    return tfuse_setting_flag(b, "linear", true) ? add_if_it_fits(b, x, input) : activate(b, x);
}

static int inverted_residual(tfuse_builder *b, int input) {
    int x = conv_bn_act(b, input, "conv_pw", "bn1", (shape){.out = hidden_channels(b, input)});
    x = conv_bn_act(b, x, "conv_dw", "bn2", depthwise(b, x, kernel_size(b, 3), b->stride));
    x = mobile_squeeze_excite(b, x);
    x = conv_bn(b, x, "conv_pwl", "bn3", (shape){.out = out_channels(b)});
    return add_if_it_fits(b, x, input);
}

static int edge_residual(tfuse_builder *b, int input) {
    shape dense = {.out = hidden_channels(b, input), .kernel = kernel_size(b, 3), .stride = b->stride};
    int x = conv_bn_act(b, input, "conv_exp", "bn1", dense);
    x = conv_bn(b, x, "conv_pwl", "bn2", (shape){.out = out_channels(b)});
    return add_if_it_fits(b, x, input);
}

// Either depthwise convolution may be absent; the last one present takes the stride.
static int universal(tfuse_builder *b, int input) {
    int lead = tfuse_setting_int(b, "lead", 0, 0, MAX_KERNEL), kernel = kernel_size(b, 3), x = input;
    if (lead)
        x = conv_bn(b, x, "dw_start.conv", "dw_start.bn", depthwise(b, x, lead, kernel ? 1 : b->stride));
    x = conv_bn_act(b, x, "pw_exp.conv", "pw_exp.bn", (shape){.out = hidden_channels(b, x)});
    if (kernel) x = conv_bn_act(b, x, "dw_mid.conv", "dw_mid.bn", depthwise(b, x, kernel, b->stride));
    x = conv_bn(b, x, "pw_proj.conv", "pw_proj.bn", (shape){.out = out_channels(b)});
    return add_if_it_fits(b, x, input);
}

// ---- ResNets and RegNets. The shortcut comes first, so that the last convolution can take it as a residual.

static int resnet_shortcut(tfuse_builder *b, int x, int out) {
    if (keeps_shape(b, x, out)) return x;
    if (!tfuse_setting_flag(b, "avg_down", false))
        return conv_bn(b, x, "downsample.0", "downsample.1", (shape){.out = out, .stride = b->stride});
    tfuse_pooling pooling = {.window = tfuse_window_square(2, b->stride, 0), .ceil_mode = true};
    if (b->stride > 1)
        x = tfuse_build_node(b, x, "downsample.0", (tfuse_node){.op = &tfuse_op_pool, .pooling = pooling});
    return conv_bn(b, x, "downsample.1", "downsample.2", (shape){.out = out});
}

static int resnet_join(tfuse_builder *b, int x, int shortcut) {
    double ratio = tfuse_setting_number(b, "se", 0, 1);
    if (ratio > 0)
        x = squeeze_excite(b, x, "se.fc1", "se.fc2", round_channels(tfuse_channels_of(b, x) * ratio, 0));
    return activate(b, add(b, x, shortcut));
}

static int basic(tfuse_builder *b, int x) {
    int out = out_channels(b), shortcut = resnet_shortcut(b, x, out);
    x = conv_bn_act(b, x, "conv1", "bn1", (shape){.out = out, .kernel = 3, .stride = b->stride});
    x = conv_bn(b, x, "conv2", "bn2", (shape){.kernel = 3});
    return resnet_join(b, x, shortcut);
}

static int bottleneck(tfuse_builder *b, int x) {
    int planes = out_channels(b), shortcut = resnet_shortcut(b, x, 4 * planes);
    int groups = tfuse_setting_int(b, "cardinality", 1, 1, 256);
    int hidden = planes * tfuse_setting_int(b, "base_width", 64, 1, 256) / 64 * groups;
    x = conv_bn_act(b, x, "conv1", "bn1", (shape){.out = hidden});
    x = conv_bn_act(b, x, "conv2", "bn2", (shape){.kernel = 3, .stride = b->stride, .groups = groups});
    x = conv_bn(b, x, "conv3", "bn3", (shape){.out = 4 * planes});
    return resnet_join(b, x, shortcut);
}

static int regnet(tfuse_builder *b, int input) {
    int out = out_channels(b), shortcut = input;
    int groups = out / tfuse_setting_int(b, "group_size", 1, 1, MAX_WIDTH);
    int reduced = (int)nearbyint(tfuse_channels_of(b, input) * tfuse_setting_number(b, "se", 0, 1));
    if (!keeps_shape(b, input, out))
        shortcut =
            conv_bn(b, input, "downsample.conv", "downsample.bn", (shape){.out = out, .stride = b->stride});
    int x = conv_bn_act(b, input, "conv1.conv", "conv1.bn", (shape){.out = out});
    x = conv_bn_act(b, x, "conv2.conv", "conv2.bn",
                    (shape){.kernel = 3, .stride = b->stride, .groups = groups});
    if (reduced) x = squeeze_excite(b, x, "se.fc1", "se.fc2", reduced);
    x = conv_bn(b, x, "conv3.conv", "conv3.bn", (shape){0});
    return activate(b, add(b, x, shortcut));
}

// ---- ConvNeXt

static int convnext_downsample(tfuse_builder *b, int x) {
    shape patches = {.out = out_channels(b), .kernel = 2, .stride = 2, .bias = true};
    return tfuse_build_conv(b, layer_norm_named(b, x, "0"), "1", patches);
}

// Version 2 has global response normalisation where version 1 has layer scale.
static int convnext(tfuse_builder *b, int input) {
    int channels = tfuse_channels_of(b, input);
    bool linear = !tfuse_setting_flag(b, "conv_mlp", false), grn = tfuse_setting_flag(b, "use_grn", false);
    shape filter = {.kernel = kernel_size(b, 7), .groups = channels, .bias = true};
    int x = layer_norm_named(b, tfuse_build_conv(b, input, "conv_dw", filter), "norm");
    x = activate(
        b, tfuse_build_conv(b, x, "mlp.fc1", (shape){.out = 4 * channels, .bias = true, .linear = linear}));
    if (grn) x = tfuse_build_norm(b, x, "mlp.grn", &tfuse_op_grn, 1e-6);
    x = tfuse_build_conv(b, x, "mlp.fc2", (shape){.out = channels, .bias = true, .linear = linear});
    return add(b, grn ? x : tfuse_build_scale(b, x, "gamma"), input);
}

// ---- Xception

// A name with a number in it. It lasts to the end of the caller's block.
#define NUMBERED(format, number) numbered((char[TFUSE_NAME_BYTES]){0}, format, number)

__attribute__((format(printf, 2, 0))) static const char *numbered(char *name, const char *format,
                                                                  int number) {
    snprintf(name, TFUSE_NAME_BYTES, format, number);
    return name;
}

static int xception(tfuse_builder *b, int input) {
    int out = out_channels(b), count = tfuse_setting_int(b, "count", 3, 1, 8), shortcut = input, x = input;
    bool act_first = tfuse_setting_flag(b, "act_first", true),
         grow_first = tfuse_setting_flag(b, "grow_first", true);
    if (!keeps_shape(b, input, out))
        shortcut = conv_bn(b, input, "skip", "skipbn", (shape){.out = out, .stride = b->stride});
    for (int i = 0; i < count; i++) {
        int index = 3 * i + act_first; // timm numbers activations, convolutions and norms in one row
        if (index > 0) x = activate(b, x);
        x = tfuse_build_conv(b, x, NUMBERED("rep.%d.conv1", index), depthwise(b, x, 3, 1));
        x = conv_bn(b, x, NUMBERED("rep.%d.pointwise", index), NUMBERED("rep.%d", index + 1),
                    (shape){.out = grow_first || i == count - 1 ? out : 0});
    }
    return add(b, b->stride > 1 ? max_pool(b, x) : x, shortcut);
}

static int xception_exit(tfuse_builder *b, int x) {
    int index = tfuse_setting_int(b, "index", 0, 0, 99);
    x = tfuse_build_conv(b, x, NUMBERED("conv%d.conv1", index), depthwise(b, x, 3, 1));
    return conv_bn_act(b, x, NUMBERED("conv%d.pointwise", index), NUMBERED("bn%d", index),
                       (shape){.out = out_channels(b)});
}

// Without `act_first` there is an activation after every norm instead, and no shortcut.
static int aligned_xception(tfuse_builder *b, int input) {
    int out = out_channels(b), shortcut = input, x = input;
    const int widths[3] = {tfuse_setting_int(b, "first_out", out, 1, MAX_WIDTH),
                           tfuse_setting_int(b, "second_out", out, 1, MAX_WIDTH), out};
    bool act_first = tfuse_setting_flag(b, "act_first", true);
    if (act_first && !keeps_shape(b, input, out))
        shortcut =
            conv_bn(b, input, "shortcut.conv", "shortcut.bn", (shape){.out = out, .stride = b->stride});
    for (int i = 1; i <= 3; i++) {
        if (act_first) x = activate(b, x);
        x = conv_bn(b, x, NUMBERED("stack.conv%d.conv_dw", i), NUMBERED("stack.conv%d.bn_dw", i),
                    depthwise(b, x, 3, i == 3 ? b->stride : 1));
        if (!act_first) x = activate(b, x);
        x = conv_bn(b, x, NUMBERED("stack.conv%d.conv_pw", i), NUMBERED("stack.conv%d.bn_pw", i),
                    (shape){.out = widths[i - 1]});
        if (!act_first) x = activate(b, x);
    }
    return act_first ? add(b, x, shortcut) : x;
}

tfuse_block_builder *tfuse_find_block_builder(const char *kind) {
    static const struct {
        const char *kind;
        tfuse_block_builder *build;
    } blocks[] = {
        {"conv", conv},
        {"layer_norm", layer_norm},
        {"max_pool", max_pool},
        {"global_pool", global_pool},
        {"classifier", classifier},
        {"separable", separable},
        {"inverted_residual", inverted_residual},
        {"edge_residual", edge_residual},
        {"universal", universal},
        {"basic", basic},
        {"bottleneck", bottleneck},
        {"regnet", regnet},
        {"convnext_downsample", convnext_downsample},
        {"convnext", convnext},
        {"xception", xception},
        {"xception_exit", xception_exit},
        {"aligned_xception", aligned_xception},
    };
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++)
        if (strcmp(kind, blocks[i].kind) == 0) return blocks[i].build;
    return NULL;
}
