// Convolutions, pools, and the matrix products that are convolutions.
#include "engine/limits.h"
#include "layers/conv.h"
#include "weights_tools/onnx/operators.h"
#include "weights_tools/onnx/term.h"

#include <inttypes.h>

// Reads a list of one number for each axis of the map. A line is a map of one row.
static bool read_axes(const onnx_call *call, const char *name, int axes, int sides, int *values) {
    onnx_list list;
    if (!onnx_get_list(call, name, NO_INPUT, &list)) return false;
    if (list.given && list.count != axes * sides)
        return onnx_invalid("its %s has %d entries, not %d", name, list.count, axes * sides);
    for (int i = 0; i < list.count; i++) {
        if (list.at[i] < (sides == 1) || list.at[i] > TFUSE_MAX_SIDE)
            return onnx_invalid("its %s has an entry of %" PRId64, name, list.at[i]);
        values[axes == 2 ? i : 2 * i + 1] = (int)list.at[i];
    }
    return true;
}

// `window` comes with its default size.
static bool read_window(const onnx_call *call, const onnx_layout *input, tfuse_window *window, bool *same) {
    int axes = input->dims.rank - 2;
    if (axes < 1) return onnx_invalid("its input, %s, is not a map", onnx_show_dims(&input->dims).text);
    if (!read_axes(call, "kernel_shape", axes, 1, window->size) ||
        !read_axes(call, "strides", axes, 1, window->stride) ||
        !read_axes(call, "dilations", axes, 1, window->dilation))
        return false;
    if (onnx_text_is(call, "auto_pad", "NOTSET", "NOTSET"))
        return read_axes(call, "pads", axes, 2, window->pad);
    *same = onnx_text_is(call, "auto_pad", "SAME_UPPER", "");
    if (*same || onnx_text_is(call, "auto_pad", "VALID", "")) return true;
    if (!onnx_text_is(call, "auto_pad", "SAME_LOWER", ""))
        return onnx_invalid("its auto_pad is none of ONNX's");
    tfuse_window upper = tfuse_window_resolve(*window, true, input->extent[AXIS_H], input->extent[AXIS_W]);
    for (int side = 0; side < 4; side++) window->pad[side] = upper.pad[side ^ 2];
    return true;
}

static bool return_map(onnx_call *call, const onnx_value *input, tfuse_node node) {
    onnx_term *term = onnx_emit(call, node, input->term);
    if (!term) return false;
    onnx_layout layout =
        onnx_layout_plain(input->layout.extent[AXIS_N], term->shape, input->layout.dims.rank);
    return onnx_return(call, onnx_tensor(call, term, &layout));
}

// Efficient channel attention slides a short filter along pooled channels, [N, 1, C]: a banded matrix.
static bool slides_along_channels(const onnx_value *tensor, const onnx_constant *filter) {
    const onnx_layout *view = &tensor->layout;
    return tensor->kind == VALUE_TENSOR && view->dims.rank == 3 && view->extent[AXIS_C] > 1 &&
           view->dims.size[0] == view->extent[AXIS_N] && view->dims.size[1] == 1 &&
           filter->dims.size[0] == 1 && filter->dims.size[1] == 1 && onnx_layout_dim_is(view, 2, AXIS_C) &&
           tensor->term->shape.h * tensor->term->shape.w == 1;
}

static bool conv_along_channels(onnx_call *call, tfuse_conv line) {
    onnx_layout layout = call->inputs[0]->layout;
    int channels = layout.extent[AXIS_C];
    onnx_layout as_line = onnx_layout_plain(1, (tfuse_shape){1, 1, channels}, 3);
    tfuse_shape output;
    if (!read_window(call, &as_line, &line.window, &line.same) ||
        !tfuse_conv_infer(&line, (tfuse_shape){1, 1, channels}, &output))
        return false;
    tfuse_window window = tfuse_window_resolve(line.window, line.same, 1, channels);
    tfuse_weight *band = onnx_weight(call, 4, (int64_t[]){output.w, channels, 1, 1}, NULL);
    tfuse_weight *bias = band ? onnx_channel_weight(call, output.w) : NULL;
    if (!bias) return false;
    for (int out = 0; out < output.w; out++) {
        bias->data[out] = line.bias ? line.bias->data[0] : 0;
        for (int tap = 0; tap < window.size[1]; tap++) {
            int in = out * window.stride[1] - window.pad[1] + tap * window.dilation[1];
            if (in >= 0 && in < channels) band->data[(size_t)out * channels + in] = line.weight->data[tap];
        }
    }
    tfuse_node node = onnx_pointwise(band, bias);
    onnx_layout_assign(&layout, 2, AXIS_C, output.w);
    return onnx_return(call, onnx_tensor(call, onnx_emit(call, node, call->inputs[0]->term), &layout));
}

bool onnx_conv(onnx_call *call) {
    const onnx_constant *filter, *bias;
    if (!onnx_parameter(call, "weight", 1, &filter) || !onnx_parameter(call, "bias", 2, &bias)) return false;
    const int64_t *size = filter->dims.size;
    int rank = filter->dims.rank;
    if (rank != call->inputs[0]->layout.dims.rank)
        return onnx_invalid("its weight, %s, does not suit its input, %s", onnx_show_dims(&filter->dims).text,
                            onnx_show_dims(&call->inputs[0]->layout.dims).text);
    if (rank != 3 && rank != 4) return onnx_refuse("only in one or two dimensions");

    tfuse_conv conv = {.window = tfuse_window_square(1, 1, 0), .groups = onnx_int(call, "group", 1)};
    conv.weight =
        onnx_weight(call, 4, (int64_t[]){size[0], size[1], rank == 4 ? size[2] : 1, size[rank - 1]}, filter);
    if (!conv.weight || (bias && !(conv.bias = onnx_weight(call, 1, size, bias)))) return false;
    conv.window.size[0] = conv.weight->dims[2];
    conv.window.size[1] = conv.weight->dims[3];
    if (conv.window.size[0] > TFUSE_MAX_SIDE || conv.window.size[1] > TFUSE_MAX_SIDE)
        return onnx_refuse("with a window longer than %d", TFUSE_MAX_SIDE);
    if (slides_along_channels(call->inputs[0], filter)) return conv_along_channels(call, conv);
    const onnx_value *input = onnx_plain(call, call->inputs[0]);
    return input && read_window(call, &input->layout, &conv.window, &conv.same) &&
           return_map(call, input, (tfuse_node){.op = &tfuse_op_conv, .conv = conv});
}

static bool does_nothing(const tfuse_window *window) {
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] > 1 || window->stride[axis] > 1 || window->pad[axis] || window->pad[axis + 2])
            return false;
    return true;
}

bool onnx_pool(onnx_call *call) {
    const onnx_value *input = onnx_plain(call, call->inputs[0]);
    tfuse_pooling pooling = {.window = tfuse_window_square(1, 1, 0),
                             .maximum = call->variant == DO_MAX,
                             .ceil_mode = onnx_int(call, "ceil_mode", 0) &&
                                          onnx_text_is(call, "auto_pad", "NOTSET", "NOTSET"),
                             .count_padding = onnx_int(call, "count_include_pad", 0)};
    if (!input || !read_window(call, &input->layout, &pooling.window, &pooling.same)) return false;
    if (!onnx_attribute_of(call, "kernel_shape")) return onnx_invalid("it has no kernel_shape");
    if (does_nothing(&pooling.window)) return onnx_return(call, input);
    return return_map(call, input, (tfuse_node){.op = &tfuse_op_pool, .pooling = pooling});
}

bool onnx_global_pool(onnx_call *call) {
    const onnx_value *input = onnx_plain(call, call->inputs[0]);
    tfuse_node node = {.op = &tfuse_op_global_pool, .pooling.maximum = call->variant == DO_MAX};
    return input && return_map(call, input, node);
}

// A matrix on the last dimension is a 1 x 1 convolution where that holds the channels, and a convolution over
// the whole map where it holds a flattened map. The view says in which order, so no data has to move.
static bool matrix_as_conv(const onnx_call *call, const onnx_layout *view, const onnx_constant *matrix,
                           tfuse_conv *conv) {
    int last = view->dims.rank - 1, transposed = onnx_int(call, "transB", 0) != 0;
    if (last < 0 || matrix->dims.rank != 2 || onnx_int(call, "transA", 0))
        return onnx_refuse("only of a tensor and a constant matrix, in that order");
    size_t inputs = matrix->dims.size[transposed], outputs = matrix->dims.size[!transposed];
    if (inputs != (size_t)view->dims.size[last])
        return onnx_invalid("its matrix, %s, does not suit its input, %s", onnx_show_dims(&matrix->dims).text,
                            onnx_show_dims(&view->dims).text);
    bool pointwise = onnx_layout_holds(view, ONNX_BIT(last), ONNX_BIT(AXIS_C));
    if (!pointwise && !onnx_layout_holds(view, ONNX_BIT(last), ONNX_IMAGE))
        return onnx_refuse("only over the channels, or over a whole flattened map");
    int h = pointwise ? 1 : view->extent[AXIS_H], w = pointwise ? 1 : view->extent[AXIS_W];
    tfuse_weight *weight =
        onnx_weight(call, 4, (int64_t[]){(int64_t)outputs, view->extent[AXIS_C], h, w}, NULL);
    int *places = weight ? onnx_allocate(&call->converter->source, inputs, sizeof *places) : NULL;
    if (!places) return false;
    for (size_t in = 0; in < inputs; in++) {
        int at[AXES];
        onnx_layout_locate(view, last, in, at);
        places[in] = (at[AXIS_C] * h + at[AXIS_H]) * w + at[AXIS_W];
    }
    double alpha = onnx_number(call, "alpha", 1);
    for (size_t out = 0; out < outputs; out++)
        for (size_t in = 0; in < inputs; in++)
            weight->data[out * inputs + places[in]] =
                (float)(alpha * onnx_element(matrix, transposed ? out * inputs + in : in * outputs + out));
    *conv = (tfuse_conv){.window = {{h, w}, {1, 1}, {1, 1}}, .groups = 1, .weight = weight};
    return true;
}

bool onnx_matmul(onnx_call *call) {
    const onnx_value *input = call->inputs[0], *addend = call->input_count > 2 ? call->inputs[2] : NULL;
    const onnx_constant *matrix;
    tfuse_node node = {.op = &tfuse_op_conv};
    if (!onnx_parameter(call, "matrix", 1, &matrix)) return false;
    if (input->kind != VALUE_TENSOR)
        return onnx_refuse("only of a tensor and a constant matrix, in that order");
    if (!matrix_as_conv(call, &input->layout, matrix, &node.conv)) return false;
    onnx_layout layout = input->layout;
    onnx_layout_assign(&layout, layout.dims.rank - 1, AXIS_C, node.conv.weight->dims[0]);
    const onnx_value *product = onnx_tensor(call, onnx_emit(call, node, input->term), &layout);
    if (!product || !addend) return onnx_return(call, product);

    const onnx_value *beta;
    double *factor = onnx_new_constant(call, ONNX_FLOAT, (onnx_dims){0}, &beta);
    if (!factor) return false;
    *factor = onnx_number(call, "beta", 1);
    addend = onnx_combined(call, DO_MULTIPLY, addend, beta);
    return onnx_return(call, onnx_combined(call, DO_ADD, product, addend));
}
