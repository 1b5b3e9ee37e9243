// Operators that keep the elements and change the dimensions, for constants and tensors alike.
#include "weights_tools/onnx/operators.h"

bool onnx_identity(onnx_call *call) {
    return onnx_return(call, call->inputs[0]);
}

bool onnx_dropout(onnx_call *call) {
    double training = call->converter->opset < 7 && !onnx_int(call, "is_test", 0);
    if (!onnx_get_scalar(call, "training_mode", 2, &training)) return false;
    return training != 0 ? onnx_refuse("in training mode; call model.eval() before the export")
                         : onnx_identity(call);
}

static int clamp_to_rank(int dim, int rank) {
    if (dim < 0) dim += rank;
    return dim < 0 ? 0 : dim > rank ? rank : dim;
}

bool onnx_shape(onnx_call *call) {
    const onnx_dims *dims = onnx_dims_of(call->inputs[0]);
    int start = clamp_to_rank(onnx_int(call, "start", 0), dims->rank);
    int end = clamp_to_rank(onnx_int(call, "end", dims->rank), dims->rank);
    double *data =
        onnx_new_constant(call, ONNX_INT64, (onnx_dims){1, {end > start ? end - start : 0}}, call->outputs);
    for (int dim = start; data && dim < end; dim++) data[dim - start] = (double)dims->size[dim];
    return data != NULL;
}

bool onnx_size(onnx_call *call) {
    double *data = onnx_new_constant(call, ONNX_INT64, (onnx_dims){0}, call->outputs);
    if (data) *data = (double)onnx_count(onnx_dims_of(call->inputs[0]));
    return data != NULL;
}

bool onnx_reshape(onnx_call *call) {
    const onnx_dims *old = onnx_dims_of(call->inputs[0]);
    onnx_dims dims;
    if (!onnx_get_dims(call, 1, &dims)) return false;
    int open = -1;
    for (int dim = 0; dim < dims.rank; dim++) {
        if (dims.size[dim] == 0 && dim < old->rank && !onnx_int(call, "allowzero", 0))
            dims.size[dim] = old->size[dim];
        if (dims.size[dim] == -1 && open < 0) dims.size[open = dim] = 1;
    }
    if (!onnx_dims_check(&dims)) return false;
    size_t known = onnx_count(&dims);
    if (open >= 0 && known) dims.size[open] = (int64_t)(onnx_count(old) / known);
    return onnx_return(call, onnx_reshaped(call, call->inputs[0], &dims));
}

bool onnx_flatten(onnx_call *call) {
    const onnx_dims *old = onnx_dims_of(call->inputs[0]);
    int split = onnx_int(call, "axis", 1);
    if (split != old->rank && !onnx_dim(split, old->rank, &split)) return false;
    onnx_dims dims = {2, {1, 1}};
    for (int dim = 0; dim < old->rank; dim++) dims.size[dim >= split] *= old->size[dim];
    return onnx_return(call, onnx_reshaped(call, call->inputs[0], &dims));
}

bool onnx_squeeze(onnx_call *call) {
    const onnx_dims *old = onnx_dims_of(call->inputs[0]);
    onnx_list axes;
    unsigned mask;
    if (!onnx_get_list(call, "axes", 1, &axes) || !onnx_dim_mask(&axes, old->rank, &mask)) return false;
    onnx_dims dims = {0};
    for (int dim = 0; dim < old->rank; dim++)
        if (axes.count ? !(mask & ONNX_BIT(dim)) : old->size[dim] != 1)
            dims.size[dims.rank++] = old->size[dim];
    return onnx_return(call, onnx_reshaped(call, call->inputs[0], &dims));
}

bool onnx_unsqueeze(onnx_call *call) {
    const onnx_dims *old = onnx_dims_of(call->inputs[0]);
    onnx_list axes;
    unsigned mask;
    if (!onnx_get_list(call, "axes", 1, &axes)) return false;
    onnx_dims dims = {.rank = old->rank + axes.count};
    if (dims.rank > ONNX_MAX_RANK) return onnx_refuse("with more than %d dimensions", ONNX_MAX_RANK);
    if (!onnx_dim_mask(&axes, dims.rank, &mask)) return false;
    for (int dim = 0, next = 0; dim < dims.rank; dim++)
        dims.size[dim] = mask & ONNX_BIT(dim) ? 1 : old->size[next++];
    return onnx_return(call, onnx_reshaped(call, call->inputs[0], &dims));
}

const onnx_value *onnx_strided(const onnx_call *call, const onnx_constant *source, onnx_dims dims,
                               const int64_t *strides, int64_t start) {
    const onnx_value *result;
    double *data = onnx_new_constant(call, source->type, dims, &result);
    for (size_t i = 0, count = data ? onnx_count(&dims) : 0; i < count; i++)
        data[i] = onnx_element(source, start + onnx_offset(&dims, strides, i));
    return result;
}

bool onnx_transpose(onnx_call *call) {
    const onnx_value *value = call->inputs[0];
    const onnx_dims *old = onnx_dims_of(value);
    onnx_list given;
    unsigned mask;
    if (!onnx_get_list(call, "perm", NO_INPUT, &given) || !onnx_dim_mask(&given, old->rank, &mask))
        return false;
    if (given.given && given.count != old->rank)
        return onnx_invalid("its perm has %d entries for %d dimensions", given.count, old->rank);
    int order[ONNX_MAX_RANK];
    for (int dim = 0; dim < old->rank; dim++)
        order[dim] = given.given ? (int)(given.at[dim] + old->rank) % old->rank : old->rank - 1 - dim;

    if (value->kind == VALUE_TENSOR) {
        onnx_layout layout = value->layout;
        onnx_layout_transpose(&layout, order);
        return onnx_return(call, onnx_tensor(call, value->term, &layout));
    }
    onnx_dims dims = *old;
    int64_t old_strides[ONNX_MAX_RANK], strides[ONNX_MAX_RANK];
    onnx_strides(old, old->rank, old_strides);
    for (int dim = 0; dim < old->rank; dim++) {
        dims.size[dim] = old->size[order[dim]];
        strides[dim] = old_strides[order[dim]];
    }
    return onnx_return(call, onnx_strided(call, &value->constant, dims, strides, 0));
}

bool onnx_expand(onnx_call *call) {
    onnx_value value = *call->inputs[0];
    const onnx_dims *old = onnx_dims_of(&value);
    onnx_dims dims;
    if (!onnx_get_dims(call, 1, &dims) || !onnx_broadcast(old, &dims, &dims)) return false;
    if (onnx_count(&dims) == onnx_count(old)) return onnx_return(call, onnx_reshaped(call, &value, &dims));
    if (value.kind == VALUE_CONSTANT) {
        int64_t strides[ONNX_MAX_RANK];
        onnx_strides(old, dims.rank, strides);
        return onnx_return(call, onnx_strided(call, &value.constant, dims, strides, 0));
    }
    value.kind = VALUE_EXPANDED;
    value.expanded = dims;
    return onnx_return(call, onnx_keep(call->converter, &value));
}
