// Elementwise operators on tensors. They build terms, which find their own layers.
#include "engine/limits.h"
#include "weights_tools/onnx/operators.h"
#include "weights_tools/onnx/term.h"

#include <float.h>
#include <math.h>

static bool is_uniform(const onnx_constant *constant) {
    for (size_t i = 1, count = onnx_count(&constant->dims); i < count; i++)
        if (onnx_element(constant, i) != onnx_element(constant, 0)) return false;
    return true;
}

static bool varies_by_channel(const onnx_constant *constant, const onnx_layout *view) {
    for (int i = 0; i < view->piece_count; i++)
        if (view->pieces[i].axis != AXIS_C &&
            onnx_aligned_size(&constant->dims, view->dims.rank, view->pieces[i].dim) > 1)
            return false;
    return true;
}

onnx_term *onnx_per_channel(const onnx_call *call, const onnx_constant *constant, const onnx_layout *view) {
    onnx_dims both;
    if (!onnx_broadcast(&constant->dims, &view->dims, &both)) return NULL;
    bool uniform = is_uniform(constant);
    if (!onnx_dims_equal(&both, &view->dims) || (!uniform && !varies_by_channel(constant, view))) {
        tfuse_fail(TFUSE_FAULT_UNSUPPORTED,
                   "a constant of shape %s on %s; it may vary only from channel to channel",
                   onnx_show_dims(&constant->dims).text, onnx_show_dims(&view->dims).text);
        return NULL;
    }
    int channels = uniform ? 1 : view->extent[AXIS_C];
    double *values = onnx_allocate(&call->converter->source, channels, sizeof *values);
    int64_t strides[ONNX_MAX_RANK];
    onnx_strides(&constant->dims, view->dims.rank, strides);
    for (int c = 0; values && c < channels; c++) {
        int64_t index[ONNX_MAX_RANK] = {0}, offset = 0;
        for (const onnx_piece *piece = view->pieces; piece < view->pieces + view->piece_count; piece++)
            if (piece->axis == AXIS_C)
                index[piece->dim] = index[piece->dim] * piece->size + c / piece->step % piece->size;
        for (int dim = 0; dim < view->dims.rank; dim++) offset += index[dim] * strides[dim];
        values[c] = onnx_element(constant, offset);
    }
    onnx_term *term = onnx_term_constant(call, values, channels);
    if (term) term->coarse = constant->type == ONNX_HALF;
    return term;
}

// The view of the result of a tensor and a constant. The constant may add leading dimensions, and give
// channels to a tensor of one, as when Keras multiplies a LayerNorm's inverse deviation by its scale.
static bool widen(const onnx_layout *view, const onnx_constant *constant, onnx_layout *result) {
    onnx_dims dims, own;
    if (!onnx_broadcast(&view->dims, &constant->dims, &dims)) return false;
    own.rank = dims.rank;
    for (int dim = 0; dim < dims.rank; dim++) own.size[dim] = onnx_aligned_size(&view->dims, dims.rank, dim);
    *result = *view;
    if (!onnx_layout_reshape(result, &own)) return false;
    for (int dim = 1; dim < dims.rank; dim++)
        if (result->extent[AXIS_C] == 1 && dims.size[dim] > own.size[dim] &&
            dims.size[dim] <= TFUSE_MAX_CHANNELS && !is_uniform(constant))
            onnx_layout_assign(result, dim, AXIS_C, (int)dims.size[dim]);
    return true;
}

// A tensor and a constant as terms, and the view of their result.
static bool meet_constant(const onnx_call *call, const onnx_value *tensor, const onnx_constant *constant,
                          onnx_term **term, onnx_term **constant_term, onnx_layout *layout) {
    if (!widen(&tensor->layout, constant, layout)) return false;
    if (!is_uniform(constant) && !varies_by_channel(constant, layout)) // one value per feature, perhaps
        if (!(tensor = onnx_flattened(call, tensor)) || !widen(&tensor->layout, constant, layout))
            return false;
    *term = tensor->term;
    return (*constant_term = onnx_per_channel(call, constant, layout)) != NULL;
}

static bool meet(const onnx_call *call, const onnx_value *a, const onnx_value *b, onnx_term *terms[2],
                 onnx_layout *layout) {
    if (b->kind == VALUE_CONSTANT) return meet_constant(call, a, &b->constant, &terms[0], &terms[1], layout);
    if (a->kind == VALUE_CONSTANT) return meet_constant(call, b, &a->constant, &terms[1], &terms[0], layout);
    if (!onnx_layout_broadcast(&a->layout, &b->layout, layout)) // a flattened map and a vector, perhaps
        if (!(a = onnx_flattened(call, a)) || !(b = onnx_flattened(call, b)) ||
            !onnx_layout_broadcast(&a->layout, &b->layout, layout))
            return false;
    terms[0] = a->term;
    terms[1] = b->term;
    return true;
}

// Subtraction adds the negative, and division multiplies by the reciprocal.
static onnx_term *inverse(const onnx_call *call, onnx_variant how, onnx_term *term) {
    if (term->kind != TERM_CONSTANT)
        return how == DO_DIVIDE ? onnx_term_function(call, TERM_RECIPROCAL, term)
                                : onnx_term_binary(call, TERM_MULTIPLY, term, onnx_term_scalar(call, -1));
    double *values = onnx_allocate(&call->converter->source, term->shape.c, sizeof *values);
    if (!values) return NULL;
    for (int c = 0; c < term->shape.c; c++)
        values[c] = how == DO_DIVIDE ? 1 / term->values[c] : -term->values[c];
    term->values = values; // nothing else has seen the term yet
    return term;
}

const onnx_value *onnx_combined(const onnx_call *call, onnx_variant how, const onnx_value *a,
                                const onnx_value *b) {
    onnx_term *terms[2];
    onnx_layout layout;
    onnx_dims dims;
    if (!a || !b) return NULL;
    if (a->kind == VALUE_CONSTANT && b->kind == VALUE_CONSTANT) return onnx_folded(call, how, a, b);
    if (!onnx_broadcast(onnx_dims_of(a), onnx_dims_of(b), &dims) || !meet(call, a, b, terms, &layout))
        return NULL;
    if (!onnx_dims_equal(&dims, &layout.dims)) {
        tfuse_fail(TFUSE_FAULT_UNSUPPORTED,
                   "beside the result of Expand, the other operand must have its shape");
        return NULL;
    }
    if (how == DO_SUBTRACT || how == DO_DIVIDE) terms[1] = inverse(call, how, terms[1]);
    onnx_term_kind kind = how == DO_ADD || how == DO_SUBTRACT ? TERM_ADD : TERM_MULTIPLY;
    return onnx_tensor(call, onnx_term_binary(call, kind, terms[0], terms[1]), &layout);
}

bool onnx_binary(onnx_call *call) {
    const onnx_value *result = call->inputs[0];
    for (int i = 1; i < call->input_count; i++)
        result = onnx_combined(call, call->variant, result, call->inputs[i]);
    return onnx_return(call, result);
}

static bool return_like_input(onnx_call *call, onnx_term *term) {
    return onnx_return(call, onnx_tensor(call, term, &call->inputs[0]->layout));
}

bool onnx_unary(onnx_call *call) {
    static const onnx_term_kind kinds[] = {
        [DO_ABS] = TERM_ABS, [DO_SQRT] = TERM_SQRT, [DO_RECIPROCAL] = TERM_RECIPROCAL, [DO_ERF] = TERM_ERF};
    onnx_term *x = call->inputs[0]->term;
    return return_like_input(call, call->variant == DO_NEGATE
                                       ? inverse(call, DO_SUBTRACT, x)
                                       : onnx_term_function(call, kinds[call->variant], x));
}

bool onnx_power(onnx_call *call) {
    double exponent = NAN;
    if (!onnx_get_scalar(call, "exponent", 1, &exponent)) return false;
    onnx_term *x = call->inputs[0]->term, *result = x;
    onnx_layout layout;
    if (!widen(&call->inputs[0]->layout, &call->inputs[1]->constant, &layout)) return false;
    double size = fabs(exponent);
    if (size != 0.5 && size != 1 && size != 2 && size != 3)
        return onnx_refuse("with the exponent %g", exponent);
    if (size == 2 && x->kind == TERM_ABS) result = x = x->a;
    if (size == 0.5) result = onnx_term_function(call, TERM_SQRT, x);
    for (int power = 2; power <= size; power++) result = onnx_term_binary(call, TERM_MULTIPLY, result, x);
    if (exponent < 0) result = onnx_term_function(call, TERM_RECIPROCAL, result);
    return onnx_return(call, onnx_tensor(call, result, &layout));
}

static const onnx_value *activated(const onnx_call *call, const onnx_value *value,
                                   tfuse_activation activation) {
    if (value->kind == VALUE_TENSOR)
        return onnx_tensor(call, onnx_term_activation(call, activation, value->term), &value->layout);
    const onnx_constant *x = &value->constant;
    const onnx_value *result;
    double *data = onnx_new_constant(call, x->type, x->dims, &result);
    for (size_t i = 0, count = onnx_count(&x->dims); data && i < count; i++)
        data[i] = tfuse_activate(activation, (float)onnx_element(x, i));
    return result;
}

// Old exporters write the largest float for no bound.
static tfuse_activation clamp_between(double least, double most) {
    return (tfuse_activation){TFUSE_CLAMP, least <= -FLT_MAX ? -INFINITY : (float)fmin(least, most),
                              most >= FLT_MAX ? INFINITY : (float)most};
}

bool onnx_clip(onnx_call *call) {
    double least = -INFINITY, most = INFINITY;
    return onnx_get_scalar(call, "min", 1, &least) && onnx_get_scalar(call, "max", 2, &most) &&
           onnx_return(call, activated(call, call->inputs[0], clamp_between(least, most)));
}

bool onnx_bound(onnx_call *call) {
    if (call->input_count == 1) return onnx_identity(call);
    const onnx_value *tensor = call->inputs[0], *bound = call->inputs[1];
    if (tensor->kind == VALUE_CONSTANT) tensor = call->inputs[1], bound = call->inputs[0];
    if (call->input_count > 2 || bound->kind != VALUE_CONSTANT || onnx_count(&bound->constant.dims) != 1)
        return onnx_refuse("only of a tensor and one constant number");
    onnx_value wide = *tensor;
    double value = onnx_element(&bound->constant, 0);
    tfuse_activation clamp =
        call->variant == DO_MAX ? clamp_between(value, INFINITY) : clamp_between(-INFINITY, value);
    return widen(&tensor->layout, &bound->constant, &wide.layout) &&
           onnx_return(call, activated(call, &wide, clamp));
}

bool onnx_activation(onnx_call *call) {
    tfuse_activation activation = {call->variant};
    switch (activation.kind) {
    case TFUSE_CLAMP: activation.beta = INFINITY; break;
    case TFUSE_LEAKY_RELU: activation.alpha = (float)onnx_number(call, "alpha", 0.01); break;
    case TFUSE_HARD_SIGMOID:
    case TFUSE_HARD_SWISH:
        activation.alpha =
            (float)onnx_number(call, "alpha", activation.kind == TFUSE_HARD_SWISH ? 1.0 / 6 : 0.2);
        activation.beta = (float)onnx_number(call, "beta", 0.5);
        break;
    case TFUSE_SILU:
        if (onnx_number(call, "alpha", 1) != 1) return onnx_refuse("only with an alpha of 1");
        break;
    case TFUSE_GELU:
        if (onnx_text_is(call, "approximate", "tanh", "none"))
            activation.kind = TFUSE_GELU_TANH;
        else if (!onnx_text_is(call, "approximate", "none", "none"))
            return onnx_refuse("with that approximation");
        break;
    default: break;
    }
    return onnx_return(call, activated(call, call->inputs[0], activation));
}

bool onnx_prelu(onnx_call *call) {
    const onnx_constant *given;
    if (!onnx_parameter(call, "slope", 1, &given)) return false;
    onnx_constant slope = *given;
    if (call->converter->opset < 7 && slope.dims.rank == 1) // before broadcasting, a vector was per channel
        while (slope.dims.rank < call->inputs[0]->layout.dims.rank - 1)
            slope.dims.size[slope.dims.rank++] = 1;
    onnx_term *x, *slopes;
    onnx_layout layout;
    if (!meet_constant(call, call->inputs[0], &slope, &x, &slopes, &layout)) return false;
    if (layout.extent[AXIS_C] != x->shape.c) return onnx_invalid("its slope is larger than its input");
    if (slopes->shape.c == 1) {
        tfuse_activation leaky = {TFUSE_LEAKY_RELU, (float)slopes->values[0]};
        return onnx_return(call, onnx_tensor(call, onnx_term_activation(call, leaky, x), &layout));
    }
    tfuse_node node = {.op = &tfuse_op_prelu};
    return onnx_term_weight(call, slopes, x->shape.c, &node.scaling.scale) &&
           onnx_return(call, onnx_tensor(call, onnx_emit(call, node, x), &layout));
}
