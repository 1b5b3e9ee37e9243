// Appending to the engine's graph, and turning views into the layers that they stand for.
#include "weights_tools/onnx/term.h"

#include <limits.h>
#include <stdio.h>

tfuse_weight *onnx_weight(const onnx_call *call, int rank, const int64_t *dims, const onnx_constant *values) {
    onnx_dims shape = {.rank = rank};
    int sizes[4];
    for (int dim = 0; dim < rank; dim++) {
        shape.size[dim] = dims[dim];
        sizes[dim] = dims[dim] < INT_MAX ? (int)dims[dim] : INT_MAX;
    }
    if (!onnx_dims_check(&shape) || !onnx_spend(&call->converter->source, onnx_count(&shape), sizeof(float)))
        return NULL;
    if (values && onnx_count(&values->dims) != onnx_count(&shape)) {
        tfuse_fail(TFUSE_FAULT_FORMAT, "a weight has the shape %s, but must have the shape %s",
                   onnx_show_dims(&values->dims).text, onnx_show_dims(&shape).text);
        return NULL;
    }
    tfuse_weight *weight = tfuse_graph_add_weight(call->converter->graph, rank, sizes);
    for (size_t i = 0; weight && values && i < weight->count; i++)
        weight->data[i] = (float)onnx_element(values, i);
    return weight;
}

tfuse_weight *onnx_channel_weight(const onnx_call *call, int channels) {
    return onnx_weight(call, 1, (int64_t[]){channels}, NULL);
}

tfuse_node onnx_pointwise(const tfuse_weight *weight, const tfuse_weight *bias) {
    tfuse_conv conv = {.window = tfuse_window_square(1, 1, 0), .groups = 1, .weight = weight, .bias = bias};
    return (tfuse_node){.op = &tfuse_op_conv, .input_count = 1, .conv = conv};
}

int onnx_add_node(const onnx_call *call, tfuse_node node) {
    snprintf(node.name, sizeof node.name, "%s", onnx_show(call->label.name).text);
    return tfuse_graph_add_node(call->converter->graph, &node);
}

onnx_term *onnx_emit(const onnx_call *call, tfuse_node node, const onnx_term *input) {
    if (!input) return NULL;
    node.input_count = 1;
    node.inputs[0] = onnx_term_node(call, input);
    return node.inputs[0] < 0 ? NULL : onnx_term_layer(call, onnx_add_node(call, node));
}

const onnx_value *onnx_flattened(const onnx_call *call, const onnx_value *tensor) {
    const onnx_layout *view = &tensor->layout;
    tfuse_shape shape = onnx_layout_shape(view);
    int batch = view->extent[AXIS_N];
    size_t features = onnx_count(&view->dims) / batch;
    // With one channel, [N, 1, 1, W] is a map already, and [N, W, 1, 1] is a vector.
    bool in_one_dim = view->dims.rank > 1 ? (size_t)view->dims.size[1] == features : batch == 1;
    if (shape.h * shape.w == 1 || !in_one_dim || !onnx_layout_is_ordered(view)) return tensor;
    onnx_term *flat = onnx_emit(call, (tfuse_node){.op = &tfuse_op_flatten}, tensor->term);
    if (!flat) return NULL;
    onnx_layout layout = onnx_layout_plain(batch, flat->shape, 2);
    return onnx_layout_reshape(&layout, &view->dims) ? onnx_tensor(call, flat, &layout) : NULL;
}

static bool is_plain(const onnx_layout *view) {
    int rank = view->dims.rank;
    tfuse_shape shape = onnx_layout_shape(view);
    if (rank < 2 || rank > 4 || (rank < 4 && shape.h > 1) || (rank < 3 && shape.w > 1)) return false;
    onnx_layout plain = onnx_layout_plain(view->extent[AXIS_N], shape, rank);
    return onnx_layout_equal(view, &plain);
}

const onnx_value *onnx_plain(const onnx_call *call, const onnx_value *tensor) {
    if (!tensor) return NULL;
    if (tensor->kind != VALUE_TENSOR) {
        tfuse_fail(TFUSE_FAULT_UNSUPPORTED,
                   "its first input must be the one that depends on the model's input");
        return NULL;
    }
    if (!(tensor = onnx_flattened(call, tensor)) || is_plain(&tensor->layout)) return tensor;
    tfuse_shape shape = tensor->term->shape;
    tfuse_fail(
        TFUSE_FAULT_UNSUPPORTED,
        "it reads %s, a rearrangement of %d channels of %d x %d that is not [batch, channels, height, width]",
        onnx_show_dims(&tensor->layout.dims).text, shape.c, shape.h, shape.w);
    return NULL;
}

const onnx_value *onnx_reshaped(const onnx_call *call, const onnx_value *value, const onnx_dims *dims) {
    if (!value || !onnx_dims_check(dims)) return NULL;
    if (value->kind == VALUE_TENSOR && !onnx_count(dims)) {
        tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "to the empty shape %s", onnx_show_dims(dims).text);
        return NULL;
    }
    if (onnx_count(dims) != onnx_count(onnx_dims_of(value))) {
        tfuse_fail(TFUSE_FAULT_FORMAT, "%s cannot be reshaped to %s",
                   onnx_show_dims(onnx_dims_of(value)).text, onnx_show_dims(dims).text);
        return NULL;
    }
    onnx_value result = *value;
    if (value->kind == VALUE_CONSTANT) {
        result.constant.dims = *dims;
        return onnx_keep(call->converter, &result);
    }
    if (!onnx_layout_reshape(&result.layout, dims)) return NULL;
    int dim, groups = onnx_layout_shuffle(&result.layout, &dim);
    if (groups) {
        result.term = onnx_emit(call, (tfuse_node){.op = &tfuse_op_shuffle, .groups = groups}, value->term);
        onnx_layout_assign(&result.layout, dim, AXIS_C, value->term->shape.c);
    }
    return onnx_tensor(call, result.term, &result.layout);
}
