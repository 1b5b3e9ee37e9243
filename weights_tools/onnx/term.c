#include "weights_tools/onnx/term.h"

#include "layers/common.h"

#include <math.h>

static onnx_term *create(const onnx_call *call, onnx_term content) {
    onnx_term *term = onnx_allocate(&call->converter->source, 1, sizeof *term);
    if (!term) return NULL;
    *term = content;
    term->serial = call->converter->term_count++;
    term->label = call->label;
    term->node = -1;
    return term;
}

onnx_term *onnx_term_layer(const onnx_call *call, int node) {
    if (node < 0) return NULL;
    onnx_term *term =
        create(call, (onnx_term){TERM_LAYER, .shape = call->converter->graph->nodes[node].shape});
    if (term) term->node = node;
    return term;
}

onnx_term *onnx_term_constant(const onnx_call *call, const double *values, int count) {
    return values ? create(call, (onnx_term){TERM_CONSTANT, .shape = {count, 1, 1}, .values = values}) : NULL;
}

onnx_term *onnx_term_scalar(const onnx_call *call, double value) {
    double *kept = onnx_allocate(&call->converter->source, 1, sizeof *kept);
    if (kept) *kept = value;
    return onnx_term_constant(call, kept, 1);
}

bool onnx_term_weight(const onnx_call *call, const onnx_term *constant, int channels,
                      const tfuse_weight **copy) {
    if (!constant) return true;
    tfuse_weight *weight = onnx_channel_weight(call, channels);
    for (int c = 0; weight && c < channels; c++) weight->data[c] = (float)onnx_term_value(constant, c);
    return (*copy = weight) != NULL;
}

int onnx_add_affine(const onnx_call *call, int input, const onnx_term *scale, const onnx_term *shift) {
    tfuse_node node = {.op = &tfuse_op_affine, .input_count = 1, .inputs = {input}};
    int channels = call->converter->graph->nodes[input].shape.c;
    bool ok = onnx_term_weight(call, scale, channels, &node.scaling.scale) &&
              onnx_term_weight(call, shift, channels, &node.scaling.shift);
    return ok ? onnx_add_node(call, node) : -1;
}

static bool set_node(onnx_term *term, int node) {
    term->node = node;
    return node >= 0;
}

static bool lower_arithmetic(const onnx_call *call, onnx_term *term) {
    const onnx_term *a = term->a, *b = term->b;
    bool add = term->kind == TERM_ADD;
    if (!tfuse_shape_equal(a->shape, term->shape)) return true;
    if (b->kind == TERM_CONSTANT)
        return set_node(term, onnx_add_affine(call, a->node, add ? NULL : b, add ? b : NULL));
    bool whole_map = b->shape.h == a->shape.h && b->shape.w == a->shape.w;
    if (!whole_map && b->shape.h * b->shape.w > 1) return true;
    tfuse_node node = {
        .op = add ? &tfuse_op_add : &tfuse_op_multiply, .input_count = 2, .inputs = {a->node, b->node}};
    return set_node(term, onnx_add_node(call, node));
}

static bool lower_channel_mean(const onnx_call *call, onnx_term *term) {
    int channels = term->a->shape.c;
    tfuse_weight *weight = onnx_weight(call, 4, (int64_t[]){1, channels, 1, 1}, NULL);
    if (!weight) return false;
    for (int c = 0; c < channels; c++) weight->data[c] = 1.0F / (float)channels;
    tfuse_node node = onnx_pointwise(weight, NULL);
    node.inputs[0] = term->a->node;
    return set_node(term, onnx_add_node(call, node));
}

// Gives the term a node if it is one layer on its operands' nodes.
static bool lower_step(const onnx_call *call, onnx_term *term) {
    tfuse_node node = {.op = &tfuse_op_activation, .input_count = 1, .inputs = {term->a->node}};
    node.activation = term->activation;
    switch (term->kind) {
    case TERM_ADD:
    case TERM_MULTIPLY: return lower_arithmetic(call, term);
    case TERM_ACTIVATION: return set_node(term, onnx_add_node(call, node));
    case TERM_CHANNEL_MEAN: return lower_channel_mean(call, term);
    default: return true;
    }
}

static onnx_term *lower(const onnx_call *call, onnx_term content) {
    onnx_term *term = create(call, content);
    if (!term || !onnx_match_patterns(call, term)) return NULL;
    if (term->node >= 0) return term;
    term->obstacle = term->a->obstacle ? term->a->obstacle : term->b ? term->b->obstacle : NULL;
    if (term->obstacle) return term;
    if (!lower_step(call, term)) return NULL;
    if (term->node < 0) term->obstacle = term;
    return term;
}

static int larger(int a, int b) {
    return a > b ? a : b;
}

onnx_term *onnx_term_binary(const onnx_call *call, onnx_term_kind kind, onnx_term *a, onnx_term *b) {
    if (!a || !b) return NULL;
    tfuse_shape shape = {larger(a->shape.c, b->shape.c), larger(a->shape.h, b->shape.h),
                         larger(a->shape.w, b->shape.w)};
    // The engine broadcasts the second operand alone.
    bool swap = a->kind == TERM_CONSTANT || (b->kind != TERM_CONSTANT && !tfuse_shape_equal(a->shape, shape));
    onnx_term content = {kind, .shape = shape, .a = swap ? b : a, .b = swap ? a : b};
    bool scalar = content.b->kind == TERM_CONSTANT && content.b->shape.c == 1;
    if (scalar && content.b->values[0] == (kind == TERM_MULTIPLY)) return content.a;
    return lower(call, content);
}

onnx_term *onnx_term_function(const onnx_call *call, onnx_term_kind kind, onnx_term *a) {
    if (!a) return NULL;
    onnx_term content = {kind, .shape = a->shape, .a = a};
    if (kind == TERM_MAP_SUM) content.shape.h = content.shape.w = 1;
    if (kind != TERM_CHANNEL_MEAN) return lower(call, content);
    content.shape.c = 1;
    if (!a->channel_mean) a->channel_mean = lower(call, content);
    return a->channel_mean;
}

onnx_term *onnx_term_activation(const onnx_call *call, tfuse_activation activation, onnx_term *a) {
    if (!a) return NULL;
    // TensorFlow's ReLU6 and clips are a maximum and then a minimum.
    if (activation.kind == TFUSE_CLAMP && a->kind == TERM_ACTIVATION && a->activation.kind == TFUSE_CLAMP) {
        activation = (tfuse_activation){TFUSE_CLAMP, tfuse_activate(activation, a->activation.alpha),
                                        tfuse_activate(activation, a->activation.beta)};
        a = a->a;
    }
    return lower(call, (onnx_term){TERM_ACTIVATION, .shape = a->shape, .a = a, .activation = activation});
}

int onnx_term_node(const onnx_call *call, const onnx_term *term) {
    const onnx_term *step = term->obstacle;
    if (!step) return term->node;
    const char *why = "only as a step of GELU, LayerNorm or GRN";
    if (step->kind == TERM_RECIPROCAL) why = "division by a tensor runs only as a step of LayerNorm or GRN";
    if (step->b)
        why = "one operand must have the result's shape, and the other that or one pixel or one channel";
    tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "%s", why);
    call->converter->culprit = &step->label;
    return -1;
}
