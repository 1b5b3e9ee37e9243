// Operators that take parts of tensors or join them, for constants and tensors alike.
#include "engine/limits.h"
#include "weights_tools/onnx/operators.h"
#include "weights_tools/onnx/term.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_RUNS = 64 }; // of evenly spaced channels in one Gather or reversing Slice; each is a layer

// Indices first, first + step, ... of one dimension.
typedef struct {
    int64_t first, count, step;
} run;

// The axis of the map that a dimension is. On a map of one row or column either would do, so it goes by
// place.
static bool spatial_axis(const onnx_layout *view, int dim, onnx_axis *axis) {
    bool row = onnx_layout_dim_is(view, dim, AXIS_H), column = onnx_layout_dim_is(view, dim, AXIS_W);
    *axis = row && !(column && dim == view->dims.rank - 1) ? AXIS_H : AXIS_W;
    return dim > 0 && (row || column);
}

// ---- Joining

static const onnx_value *join_constants(const onnx_call *call, const onnx_value *const *parts, int count,
                                        int dim, onnx_dims dims) {
    const onnx_value *result;
    double *data = onnx_new_constant(call, parts[0]->constant.type, dims, &result);
    size_t rows = 1;
    for (int outer = 0; outer < dim; outer++) rows *= dims.size[outer];
    if (!data || !onnx_count(&dims)) return result;
    size_t column = 0, width = onnx_count(&dims) / rows;
    for (int part = 0; part < count; part++) {
        size_t elements = onnx_count(&parts[part]->constant.dims), own = elements / rows;
        for (size_t i = 0; i < elements; i++)
            data[i / own * width + column + i % own] = onnx_element(&parts[part]->constant, i);
        column += own;
    }
    return result;
}

// Whether growing along the dimension appends channels: it is the channels, their branches, or new (a stack).
static bool leads_channels(const onnx_layout *view, int dim) {
    return onnx_layout_branches(view, ONNX_BIT(dim)) || (dim > 0 && view->dims.size[dim] == 1);
}

static const onnx_value *refuse_join(void) {
    tfuse_fail(TFUSE_FAULT_UNSUPPORTED,
               "only along the channels of tensors that all depend on the model's input");
    return NULL;
}

static const onnx_value *join_tensors(const onnx_call *call, const onnx_value *const *parts, int count,
                                      int dim) {
    tfuse_node node = {.op = &tfuse_op_concat};
    onnx_layout layout = onnx_layout_plain(1, (tfuse_shape){1, 1, 1}, 2); // of one branch of the parts
    for (int i = 0; i < count; i++) {
        const onnx_value *part = parts[i];
        if (part->kind != VALUE_TENSOR) return refuse_join();
        if (!leads_channels(&part->layout, dim) && !(part = onnx_flattened(call, part))) return NULL;
        if (!leads_channels(&part->layout, dim)) return refuse_join();
        onnx_layout rest = part->layout;
        onnx_layout_set_branches(&rest, dim, 1);
        if (i && !onnx_layout_equal(&rest, &layout)) return refuse_join();
        layout = rest;

        if (node.input_count == TFUSE_MAX_INPUTS) { // what is joined so far is the next node's first input
            if ((node.inputs[0] = onnx_add_node(call, node)) < 0) return NULL;
            node.input_count = 1;
        }
        if ((node.inputs[node.input_count++] = onnx_term_node(call, part->term)) < 0) return NULL;
    }
    onnx_term *term = onnx_term_layer(call, onnx_add_node(call, node));
    if (term) onnx_layout_set_branches(&layout, dim, term->shape.c / layout.extent[AXIS_C]);
    return onnx_tensor(call, term, &layout);
}

const onnx_value *onnx_joined(const onnx_call *call, const onnx_value *const *parts, int count,
                              int64_t axis) {
    if (count == 1) return parts[0];
    onnx_dims dims = *onnx_dims_of(parts[0]);
    bool constant = parts[0]->kind == VALUE_CONSTANT;
    int dim;
    if (!onnx_dim(axis, dims.rank, &dim)) return NULL;
    for (int i = 1; i < count; i++) {
        onnx_dims part = *onnx_dims_of(parts[i]);
        part.size[dim] = dims.size[dim] += part.size[dim];
        if (!onnx_dims_check(&dims)) return NULL;
        if (!onnx_dims_equal(&part, &dims)) {
            tfuse_fail(TFUSE_FAULT_FORMAT, "%s and %s cannot be joined along axis %d",
                       onnx_show_dims(onnx_dims_of(parts[0])).text,
                       onnx_show_dims(onnx_dims_of(parts[i])).text, dim);
            return NULL;
        }
        constant &= parts[i]->kind == VALUE_CONSTANT;
    }
    return constant ? join_constants(call, parts, count, dim, dims) : join_tensors(call, parts, count, dim);
}

bool onnx_concat(onnx_call *call) {
    return onnx_return(call, onnx_joined(call, call->inputs, call->input_count, onnx_int(call, "axis", 1)));
}

// ---- Taking parts

static const onnx_value *take_from_constant(const onnx_call *call, const onnx_constant *constant, int dim,
                                            run part) {
    onnx_dims dims = constant->dims;
    int64_t strides[ONNX_MAX_RANK];
    onnx_strides(&dims, dims.rank, strides);
    int64_t start = part.first * strides[dim];
    strides[dim] *= part.step;
    dims.size[dim] = part.count;
    return onnx_strided(call, constant, dims, strides, start);
}

// A crop, and then a pool of one element that strides.
static onnx_term *take_from_map(const onnx_call *call, onnx_term *term, onnx_axis axis, int64_t size,
                                run part) {
    int side = axis == AXIS_W;
    int64_t after = size - part.first - part.count * part.step;
    tfuse_node crop = {.op = &tfuse_op_pad}, stride = {.op = &tfuse_op_pool};
    crop.padding.sizes[side] = (int)-part.first;
    crop.padding.sizes[side + 2] = after > 0 ? (int)-after : 0;
    stride.pooling = (tfuse_pooling){.window = tfuse_window_square(1, 1, 0), .maximum = true};
    stride.pooling.window.stride[side] = (int)part.step;
    if (part.first || after > 0) term = onnx_emit(call, crop, term);
    return part.step > 1 ? onnx_emit(call, stride, term) : term;
}

static const onnx_value *take(const onnx_call *call, const onnx_value *value, int dim, run part) {
    int64_t size = onnx_dims_of(value)->size[dim];
    if (part.count <= 1) part.step = 1;
    if (part.count == size && part.step == 1) return value;
    if (value->kind == VALUE_CONSTANT) return take_from_constant(call, &value->constant, dim, part);

    onnx_axis axis = AXIS_C;
    bool spatial =
        !onnx_layout_dim_is(&value->layout, dim, AXIS_C) && spatial_axis(&value->layout, dim, &axis);
    if (!spatial && !(value = onnx_flattened(call, value))) return NULL;
    if (!part.count || part.step < 0 || (!spatial && !onnx_layout_dim_is(&value->layout, dim, AXIS_C))) {
        tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "only to take some of the channels, rows or columns");
        return NULL;
    }
    tfuse_node slice = {.op = &tfuse_op_slice, .slice = {(int)part.first, (int)part.count, (int)part.step}};
    onnx_term *term =
        spatial ? take_from_map(call, value->term, axis, size, part) : onnx_emit(call, slice, value->term);
    onnx_layout layout = value->layout;
    onnx_layout_assign(&layout, dim, spatial ? axis : AXIS_C, (int)part.count);
    return onnx_tensor(call, term, &layout);
}

// Takes any indices of a tensor, as runs that are joined again. RGB to BGR is three runs.
static const onnx_value *take_each(const onnx_call *call, const onnx_value *tensor, int dim,
                                   const double *indices, size_t count) {
    const onnx_value *parts[MOST_RUNS];
    int runs = 0;
    for (size_t i = 0; i < count; runs++) {
        if (runs == MOST_RUNS) {
            tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "with more than %d runs of evenly spaced indices", MOST_RUNS);
            return NULL;
        }
        run part = {(int64_t)indices[i], 1, 1};
        if (++i < count && indices[i] > indices[i - 1]) part.step = (int64_t)indices[i] - part.first;
        for (; i < count && indices[i] - indices[i - 1] == (double)part.step; i++) part.count++;
        if (!(parts[runs] = take(call, tensor, dim, part))) return NULL;
    }
    return runs ? onnx_joined(call, parts, runs, dim) : take(call, tensor, dim, (run){0, 0, 1});
}

static int64_t clamp_index(int64_t index, int64_t size, int64_t least, int64_t most) {
    if (index < 0) index += size;
    return index > most ? most : index < least ? least : index;
}

static const onnx_value *slice_dim(const onnx_call *call, const onnx_value *value, int dim, int64_t start,
                                   int64_t end, int64_t step) {
    int64_t size = onnx_dims_of(value)->size[dim], last = step > 0 ? size : size - 1;
    start = clamp_index(start, size, 0, last);
    end = clamp_index(end, size, step > 0 ? 0 : -1, last);
    int64_t count = (end - start + step - (step > 0 ? 1 : -1)) / step;
    run part = {start, count > 0 && size ? count : 0, step};
    if (step > 0 || value->kind == VALUE_CONSTANT) return take(call, value, dim, part);
    double *indices = onnx_allocate(&call->converter->source, part.count, sizeof *indices);
    for (int64_t i = 0; indices && i < part.count; i++) indices[i] = (double)(start + i * step);
    return indices ? take_each(call, value, dim, indices, part.count) : NULL;
}

bool onnx_slice(onnx_call *call) {
    onnx_list starts, ends, axes, steps;
    if (!onnx_get_list(call, "starts", 1, &starts) || !onnx_get_list(call, "ends", 2, &ends) ||
        !onnx_get_list(call, "axes", 3, &axes) || !onnx_get_list(call, "steps", 4, &steps))
        return false;
    int count = starts.count;
    if (ends.count != count || (axes.given && axes.count != count) || (steps.given && steps.count != count))
        return onnx_invalid("its starts, ends, axes and steps differ in length");
    const onnx_value *value = call->inputs[0];
    for (int i = 0, dim; value && i < count; i++) {
        if (!onnx_dim(axes.given ? axes.at[i] : i, onnx_dims_of(value)->rank, &dim)) return false;
        if (steps.given && !steps.at[i]) return onnx_invalid("its step is 0");
        value = slice_dim(call, value, dim, starts.at[i], ends.at[i], steps.given ? steps.at[i] : 1);
    }
    return onnx_return(call, value);
}

// Cuts the first input into `count` parts: those of `sizes`, or else of `even`, with a shorter last one.
static bool split_into(const onnx_call *call, int dim, const onnx_constant *sizes, int64_t even,
                       const onnx_value **parts, int count) {
    int64_t first = 0, total = onnx_dims_of(call->inputs[0])->size[dim];
    if (sizes && onnx_count(&sizes->dims) != (size_t)count)
        return onnx_invalid("it has %zu sizes for %d outputs", onnx_count(&sizes->dims), count);
    for (int i = 0; i < count; i++) {
        int64_t left = total - first, size = sizes ? onnx_integer(sizes, i) : even < left ? even : left;
        if (size < 0 || size > left || (i == count - 1 && size != left))
            return onnx_invalid("its parts do not add up to %" PRId64, total);
        if (!(parts[i] = take(call, call->inputs[0], dim, (run){first, size, 1}))) return false;
        first += size;
    }
    return true;
}

bool onnx_split(onnx_call *call) {
    const onnx_dims *dims = onnx_dims_of(call->inputs[0]);
    const onnx_constant *sizes;
    int dim, count = call->output_count;
    return onnx_dim(onnx_int(call, "axis", 0), dims->rank, &dim) &&
           onnx_parameter(call, "split", 1, &sizes) &&
           split_into(call, dim, sizes, (dims->size[dim] + count - 1) / count, call->outputs, count);
}

bool onnx_split_to_sequence(onnx_call *call) {
    const onnx_dims *dims = onnx_dims_of(call->inputs[0]);
    const onnx_constant *sizes;
    int dim;
    if (!onnx_dim(onnx_int(call, "axis", 0), dims->rank, &dim) || !onnx_parameter(call, "split", 1, &sizes))
        return false;
    if (!sizes) return onnx_refuse("without sizes");
    int64_t even = sizes->dims.rank ? 1 : onnx_integer(sizes, 0);
    if (even < 1) return onnx_invalid("its parts have the size %" PRId64, even);
    int64_t count =
        sizes->dims.rank ? (int64_t)onnx_count(&sizes->dims) : (dims->size[dim] + even - 1) / even;
    if (count > ANY_COUNT) return onnx_refuse("into more than %d parts", ANY_COUNT);
    onnx_value sequence = {VALUE_SEQUENCE, .item_count = (int)count};
    return (sequence.items = onnx_allocate(&call->converter->source, count, sizeof(void *))) &&
           split_into(call, dim, sizes->dims.rank ? sizes : NULL, even, sequence.items, (int)count) &&
           onnx_return(call, onnx_keep(call->converter, &sequence));
}

static const onnx_value *gather_constant(const onnx_call *call, const onnx_constant *constant, int dim,
                                         const double *indices, size_t count) {
    onnx_dims dims = constant->dims;
    size_t inner = 1, size = dims.size[dim];
    for (int later = dim + 1; later < dims.rank; later++) inner *= dims.size[later];
    dims.size[dim] = (int64_t)count;
    const onnx_value *result;
    double *data = onnx_new_constant(call, constant->type, dims, &result);
    for (size_t i = 0, total = data ? onnx_count(&dims) : 0; i < total; i++) {
        size_t row = i / inner / count * size + (size_t)indices[i / inner % count];
        data[i] = onnx_element(constant, row * inner + i % inner);
    }
    return result;
}

bool onnx_gather(onnx_call *call) {
    const onnx_value *value = call->inputs[0];
    const onnx_dims *old = onnx_dims_of(value);
    const onnx_constant *given;
    int dim;
    if (!onnx_dim(onnx_int(call, "axis", 0), old->rank, &dim) || !onnx_parameter(call, "indices", 1, &given))
        return false;
    if (old->rank - 1 + given->dims.rank > ONNX_MAX_RANK)
        return onnx_refuse("with more than %d dimensions", ONNX_MAX_RANK);
    size_t count = onnx_count(&given->dims);
    double *indices = onnx_allocate(&call->converter->source, count, sizeof *indices);
    if (!indices) return false;
    for (size_t i = 0; i < count; i++) {
        int64_t index = onnx_integer(given, i), size = old->size[dim];
        if (index < -size || index >= size)
            return onnx_invalid("index %" PRId64 " is outside a dimension of %" PRId64, index, size);
        indices[i] = (double)(index < 0 ? index + size : index);
    }
    onnx_dims dims = {0};
    for (int own = 0; own < old->rank; own++) {
        if (own != dim) dims.size[dims.rank++] = old->size[own];
        for (int i = 0; own == dim && i < given->dims.rank; i++) dims.size[dims.rank++] = given->dims.size[i];
    }
    value = value->kind == VALUE_CONSTANT ? gather_constant(call, &value->constant, dim, indices, count)
                                          : take_each(call, value, dim, indices, count);
    return onnx_return(call, onnx_reshaped(call, value, &dims));
}

// ---- Padding

static bool read_pads(const onnx_call *call, int rank, int64_t *before, int64_t *after) {
    onnx_list pads, axes;
    if (!onnx_get_list(call, "pads", 1, &pads) || !onnx_get_list(call, "axes", 3, &axes)) return false;
    int count = axes.given ? axes.count : rank;
    if (pads.count != 2 * count) return onnx_invalid("it has %d pads for %d axes", pads.count, count);
    for (int i = 0, dim = 0; i < count; i++) {
        if (!onnx_dim(axes.given ? axes.at[i] : i, rank, &dim)) return false;
        before[dim] = pads.at[i];
        after[dim] = pads.at[count + i];
    }
    return true;
}

bool onnx_pad(onnx_call *call) {
    const onnx_value *tensor = call->inputs[0];
    int64_t before[ONNX_MAX_RANK] = {0}, after[ONNX_MAX_RANK] = {0};
    double value = 0;
    if (!read_pads(call, onnx_dims_of(tensor)->rank, before, after) ||
        !onnx_get_scalar(call, "value", 2, &value))
        return false;
    tfuse_node node = {.op = &tfuse_op_pad, .padding.value = (float)value};
    onnx_layout layout = tensor->layout;
    bool padded[2] = {false, false};
    for (int dim = 0; dim < layout.dims.rank; dim++) {
        if (!before[dim] && !after[dim]) continue;
        onnx_axis axis;
        if (!spatial_axis(&layout, dim, &axis) || padded[axis == AXIS_W])
            return onnx_refuse("only of rows and columns");
        int64_t size = layout.dims.size[dim] + before[dim] + after[dim];
        if (size < 1 || llabs(before[dim]) > TFUSE_MAX_SIDE || llabs(after[dim]) > TFUSE_MAX_SIDE)
            return onnx_refuse("by %" PRId64 " and %" PRId64, before[dim], after[dim]);
        int side = axis == AXIS_W;
        node.padding.sizes[side] = (int)before[dim];
        node.padding.sizes[side + 2] = (int)after[dim];
        padded[side] = true;
        onnx_layout_assign(&layout, dim, axis, (int)size);
    }
    if (!padded[0] && !padded[1]) return onnx_return(call, tensor);
    if (!onnx_text_is(call, "mode", "constant", "constant")) return onnx_refuse("only in constant mode");
    return onnx_return(call, onnx_tensor(call, onnx_emit(call, node, tensor->term), &layout));
}
