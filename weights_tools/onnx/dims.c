// Arithmetic on the dimensions of ONNX tensors.
#include "layers/error.h"
#include "weights_tools/onnx/constant.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool onnx_dims_check(const onnx_dims *dims) {
    double count = 1;
    for (int dim = 0; dim < dims->rank; dim++) {
        if (dims->size[dim] < 0)
            return tfuse_fail(TFUSE_FAULT_FORMAT, "the shape %s has a negative size",
                              onnx_show_dims(dims).text);
        if (dims->size[dim]) count *= (double)dims->size[dim];
    }
    return count <= 0x1p48 || tfuse_fail(TFUSE_FAULT_LIMIT, "the shape %s has more than 2^48 elements",
                                         onnx_show_dims(dims).text);
}

bool onnx_dims_equal(const onnx_dims *a, const onnx_dims *b) {
    return a->rank == b->rank && memcmp(a->size, b->size, a->rank * sizeof a->size[0]) == 0;
}

size_t onnx_count(const onnx_dims *dims) {
    size_t count = 1;
    for (int dim = 0; dim < dims->rank; dim++) count *= (size_t)dims->size[dim];
    return count;
}

onnx_shown onnx_show_dims(const onnx_dims *dims) {
    char text[ONNX_MAX_RANK * 24] = "[";
    int length = 1;
    for (int dim = 0; dim < dims->rank; dim++)
        length +=
            snprintf(text + length, sizeof text - length, "%s%" PRId64, dim ? ", " : "", dims->size[dim]);
    text[length++] = ']';
    return onnx_show((wire_bytes){(const unsigned char *)text, length});
}

int64_t onnx_aligned_size(const onnx_dims *dims, int rank, int dim) {
    int own = dim - (rank - dims->rank);
    return own < 0 ? 1 : dims->size[own];
}

bool onnx_broadcast(const onnx_dims *a, const onnx_dims *b, onnx_dims *result) {
    onnx_dims both = {.rank = a->rank > b->rank ? a->rank : b->rank};
    for (int dim = 0; dim < both.rank; dim++) {
        int64_t left = onnx_aligned_size(a, both.rank, dim), right = onnx_aligned_size(b, both.rank, dim);
        if (left != right && left != 1 && right != 1)
            return tfuse_fail(TFUSE_FAULT_FORMAT, "the shapes %s and %s do not broadcast",
                              onnx_show_dims(a).text, onnx_show_dims(b).text);
        both.size[dim] = left == 1 ? right : left;
    }
    *result = both;
    return onnx_dims_check(result);
}

void onnx_strides(const onnx_dims *dims, int rank, int64_t strides[ONNX_MAX_RANK]) {
    int64_t stride = 1;
    for (int dim = rank - 1; dim >= 0; dim--) {
        int64_t size = onnx_aligned_size(dims, rank, dim);
        strides[dim] = size == 1 ? 0 : stride;
        stride *= size;
    }
}

int64_t onnx_offset(const onnx_dims *dims, const int64_t *strides, size_t index) {
    int64_t offset = 0;
    for (int dim = dims->rank - 1; dim >= 0 && index; dim--) {
        offset += (int64_t)(index % dims->size[dim]) * strides[dim];
        index /= dims->size[dim];
    }
    return offset;
}
