// Reductions and norms.
#include "weights_tools/onnx/operators.h"
#include "weights_tools/onnx/term.h"

#include <math.h>

bool onnx_reduction(const onnx_call *call, unsigned *mask, onnx_dims *kept, onnx_dims *result) {
    const onnx_dims *dims = onnx_dims_of(call->inputs[0]);
    onnx_list axes;
    if (!onnx_get_list(call, "axes", 1, &axes) || !onnx_dim_mask(&axes, dims->rank, mask)) return false;
    if (!axes.count && !onnx_int(call, "noop_with_empty_axes", 0)) *mask = ONNX_BIT(dims->rank) - 1;
    *kept = *dims;
    *result = (onnx_dims){0};
    for (int dim = 0; dim < dims->rank; dim++) {
        if (*mask & ONNX_BIT(dim)) kept->size[dim] = 1;
        if (!(*mask & ONNX_BIT(dim)) || onnx_int(call, "keepdims", 1))
            result->size[result->rank++] = kept->size[dim];
    }
    return true;
}

// Where the batch is 1 it has no piece, but a statistic over it would still mix images at any other batch.
static bool spans_batch(const onnx_layout *view, unsigned mask) {
    return view->dims.rank > 1 && mask & 1 && view->dims.size[0] == view->extent[AXIS_N];
}

static onnx_term *pool_map(const onnx_call *call, onnx_term *x, bool maximum) {
    return onnx_emit(call, (tfuse_node){.op = &tfuse_op_global_pool, .pooling.maximum = maximum}, x);
}

// The window is as long as the line is at the model's own size. With a stride of 1, any other size changes
// the output's shape and does not go unnoticed.
static onnx_term *pool_line(const onnx_call *call, onnx_term *x, onnx_axis axis, bool maximum) {
    tfuse_node node = {.op = &tfuse_op_pool,
                       .pooling = {.window = tfuse_window_square(1, 1, 0), .maximum = maximum}};
    node.pooling.window.size[axis == AXIS_W] = axis == AXIS_W ? x->shape.w : x->shape.h;
    onnx_term *line = onnx_emit(call, node, x);
    if (line && !maximum) {
        line->kind = TERM_LINE_MEAN;
        line->a = x;
    }
    return line;
}

static onnx_term *sum_branches(const onnx_call *call, onnx_term *x, onnx_piece branches) {
    onnx_term *sum = NULL;
    for (int i = 0; i < branches.size && (sum || !i); i++) {
        tfuse_node slice = {.op = &tfuse_op_slice, .slice = {i * branches.step, branches.step, 1}};
        onnx_term *branch = onnx_emit(call, slice, x);
        sum = i ? onnx_term_binary(call, TERM_ADD, sum, branch) : branch;
    }
    return sum;
}

static onnx_term *reduce_term(const onnx_call *call, onnx_variant how, const onnx_layout *view, unsigned mask,
                              onnx_term *x) {
    bool pools = how == DO_MEAN || how == DO_MAX;
    if (onnx_layout_holds(view, mask, ONNX_SPACE)) {
        if (how == DO_MEAN && x->kind == TERM_LINE_MEAN) x = x->a; // x.mean(3).mean(2)
        return pools ? pool_map(call, x, how == DO_MAX) : onnx_term_function(call, TERM_MAP_SUM, x);
    }
    if (how != DO_MAX && onnx_layout_holds(view, mask, ONNX_BIT(AXIS_C))) {
        onnx_term *mean = onnx_term_function(call, TERM_CHANNEL_MEAN, x);
        return pools ? mean : onnx_term_binary(call, TERM_MULTIPLY, mean, onnx_term_scalar(call, x->shape.c));
    }
    const onnx_piece *branches = onnx_layout_branches(view, mask);
    if (how != DO_MAX && branches) {
        onnx_term *factor = onnx_term_scalar(call, pools ? 1.0 / branches->size : 1);
        return onnx_term_binary(call, TERM_MULTIPLY, sum_branches(call, x, *branches), factor);
    }
    for (onnx_axis axis = AXIS_H; pools && axis <= AXIS_W; axis++)
        if (onnx_layout_holds(view, mask, ONNX_BIT(axis))) return pool_line(call, x, axis, how == DO_MAX);
    tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "only over the rows and columns%s",
               how == DO_MAX ? "" : ", or over the channels");
    return NULL;
}

bool onnx_reduce(onnx_call *call) {
    onnx_dims kept, dims;
    unsigned mask;
    if (!onnx_reduction(call, &mask, &kept, &dims)) return false;
    onnx_variant how = call->variant;
    onnx_layout layout = call->inputs[0]->layout;
    onnx_term *term = call->inputs[0]->term;
    if (spans_batch(&layout, mask)) return onnx_refuse("over the batch");
    if (how == DO_SUM_OF_SQUARES || how == DO_NORM) term = onnx_term_binary(call, TERM_MULTIPLY, term, term);
    if (term && mask) term = reduce_term(call, how, &layout, mask, term);
    if (how == DO_NORM) term = onnx_term_function(call, TERM_SQRT, term);
    const onnx_piece *branches = onnx_layout_branches(&layout, mask);
    if (branches) onnx_layout_set_branches(&layout, branches->dim, 1);
    for (int dim = 0; dim < layout.dims.rank; dim++)
        if (mask & ONNX_BIT(dim)) onnx_layout_assign(&layout, dim, AXIS_C, 1);
    return onnx_return(call, onnx_reshaped(call, onnx_tensor(call, term, &layout), &dims));
}

// The first input, whose dimensions of `mask` must be its channels.
static const onnx_value *with_channels_in(const onnx_call *call, unsigned mask) {
    const onnx_value *tensor = call->inputs[0];
    if (tensor->kind != VALUE_TENSOR) return onnx_plain(call, tensor);
    if (!onnx_layout_holds(&tensor->layout, mask, ONNX_BIT(AXIS_C)) &&
        !(tensor = onnx_flattened(call, tensor)))
        return NULL;
    if (onnx_layout_holds(&tensor->layout, mask, ONNX_BIT(AXIS_C)) && !spans_batch(&tensor->layout, mask))
        return tensor;
    tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "only over the channels");
    return NULL;
}

enum { SCALE, BIAS, MEAN, VARIANCE, PARAMETERS };

static bool is_training(const onnx_call *call) {
    if (call->converter->opset < 7) return !onnx_int(call, "is_test", 0);
    return call->output_count > 1 || onnx_int(call, "training_mode", 0);
}

static bool read_batch_norm(const onnx_call *call, size_t channels, const onnx_constant *given[PARAMETERS]) {
    static const char *const roles[] = {"scale", "bias", "mean", "variance"};
    if (!onnx_int(call, "spatial", 1)) return onnx_refuse("with statistics for each pixel");
    for (int i = 0; i < PARAMETERS; i++) {
        if (!onnx_parameter(call, roles[i], i + 1, &given[i])) return false;
        if (onnx_count(&given[i]->dims) != channels)
            return onnx_invalid("its %s has %zu values for %zu channels", roles[i],
                                onnx_count(&given[i]->dims), channels);
    }
    return true;
}

static void measure(const double *values, size_t count, double *mean, double *variance) {
    *mean = *variance = 0;
    for (size_t i = 0; i < count; i++) *mean += values[i] / (double)count;
    for (size_t i = 0; i < count; i++) *variance += (values[i] - *mean) * (values[i] - *mean) / (double)count;
}

// NFNets standardise each filter with a batch norm of the weights as [1, filters, rest], often in training
// mode.
bool onnx_fold_batch_norm(onnx_call *call) {
    const onnx_constant *x = &call->inputs[0]->constant, *given[PARAMETERS];
    if (x->dims.rank < 2 || x->dims.size[0] != 1 || !onnx_count(&x->dims))
        return onnx_refuse("on constants, other than to standardise weights");
    size_t filters = x->dims.size[1], length = onnx_count(&x->dims) / filters;
    if (!read_batch_norm(call, filters, given)) return false;
    double *data = onnx_new_constant(call, x->type, x->dims, call->outputs);
    for (size_t filter = 0; data && filter < filters; filter++) {
        double *row = data + filter * length;
        double mean = onnx_element(given[MEAN], filter), variance = onnx_element(given[VARIANCE], filter);
        for (size_t i = 0; i < length; i++) row[i] = onnx_element(x, filter * length + i);
        if (is_training(call)) measure(row, length, &mean, &variance);
        double gain =
            onnx_element(given[SCALE], filter) / sqrt(variance + onnx_number(call, "epsilon", 1e-5));
        for (size_t i = 0; i < length; i++)
            row[i] = (row[i] - mean) * gain + onnx_element(given[BIAS], filter);
    }
    return data != NULL;
}

bool onnx_batch_norm(onnx_call *call) {
    if (is_training(call)) return onnx_refuse("in training mode; call model.eval() before the export");
    const onnx_value *tensor = with_channels_in(call, ONNX_BIT(1));
    if (!tensor) return false;
    if (tensor->layout.dims.rank < 2) return onnx_invalid("its input has no channels");
    int channels = tensor->term->shape.c;
    const onnx_constant *given[PARAMETERS];
    if (!read_batch_norm(call, channels, given)) return false;
    tfuse_weight *scale = onnx_channel_weight(call, channels), *shift = onnx_channel_weight(call, channels);
    if (!scale || !shift) return false;
    double epsilon = onnx_number(call, "epsilon", 1e-5);
    for (int i = 0, at[AXES]; i < channels; i++) {
        onnx_layout_locate(&tensor->layout, 1, i, at);
        double gain = onnx_element(given[SCALE], i) / sqrt(onnx_element(given[VARIANCE], i) + epsilon);
        scale->data[at[AXIS_C]] = (float)gain;
        shift->data[at[AXIS_C]] = (float)(onnx_element(given[BIAS], i) - gain * onnx_element(given[MEAN], i));
    }
    tfuse_node node = {.op = &tfuse_op_affine, .scaling = {scale, shift}};
    return onnx_return(call, onnx_tensor(call, onnx_emit(call, node, tensor->term), &tensor->layout));
}

static bool norm_weight(const onnx_call *call, const char *role, int input, const onnx_layout *view,
                        const tfuse_weight **weight) {
    const onnx_constant *given;
    if (!onnx_parameter(call, role, input, &given)) return false;
    if (!given) return true;
    const onnx_term *values = onnx_per_channel(call, given, view);
    return values && onnx_term_weight(call, values, view->extent[AXIS_C], weight);
}

bool onnx_layer_norm(onnx_call *call) {
    int rank = onnx_dims_of(call->inputs[0])->rank, first;
    if (!onnx_dim(onnx_int(call, "axis", -1), rank, &first)) return false;
    const onnx_value *tensor = with_channels_in(call, ONNX_BIT(rank) - ONNX_BIT(first));
    tfuse_node node = {.op = &tfuse_op_layer_norm,
                       .scaling.epsilon = (float)onnx_number(call, "epsilon", 1e-5)};
    return tensor && norm_weight(call, "scale", 1, &tensor->layout, &node.scaling.scale) &&
           norm_weight(call, "bias", 2, &tensor->layout, &node.scaling.shift) &&
           onnx_return(call, onnx_tensor(call, onnx_emit(call, node, tensor->term), &tensor->layout));
}

// Split attention weighs two branches against each other: softmax(a, b) is sigmoid(a - b) and sigmoid(b - a).
static onnx_term *softmax_of_two(const onnx_call *call, onnx_term *x) {
    size_t channels = x->shape.c;
    tfuse_weight *differences = onnx_weight(call, 4, (int64_t[]){x->shape.c, x->shape.c, 1, 1}, NULL);
    if (!differences) return NULL;
    for (size_t c = 0; c < channels; c++) {
        differences->data[c * channels + c] = 1;
        differences->data[c * channels + (c + channels / 2) % channels] = -1;
    }
    onnx_term *gaps = onnx_emit(call, onnx_pointwise(differences, NULL), x);
    return onnx_term_activation(call, (tfuse_activation){TFUSE_SIGMOID}, gaps);
}

bool onnx_softmax(onnx_call *call) {
    const onnx_value *tensor = call->inputs[0];
    bool to_the_end = call->converter->opset < 13; // then it took all dimensions from the axis on
    int rank = tensor->layout.dims.rank, dim;
    if (!onnx_dim(onnx_int(call, "axis", to_the_end ? 1 : -1), rank, &dim)) return false;
    unsigned mask = to_the_end ? ONNX_BIT(rank) - ONNX_BIT(dim) : ONNX_BIT(dim);
    const onnx_piece *branches = onnx_layout_branches(&tensor->layout, mask);
    bool two = branches && branches->size == 2 && branches->step > 1;
    if (!two && !(tensor = with_channels_in(call, mask))) return false;
    onnx_term *term = two ? softmax_of_two(call, tensor->term)
                          : onnx_emit(call, (tfuse_node){.op = &tfuse_op_softmax}, tensor->term);
    return onnx_return(call, onnx_tensor(call, term, &tensor->layout));
}
