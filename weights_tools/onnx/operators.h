// The ONNX operators that the importer knows.
#ifndef TFUSE_WEIGHTS_TOOLS_ONNX_OPERATORS_H
#define TFUSE_WEIGHTS_TOOLS_ONNX_OPERATORS_H

#include "weights_tools/onnx/converter.h"

// Sets the call's outputs, or fails. A failure of support is listed with the others, and the import goes on.
typedef bool onnx_handler(onnx_call *call);

enum { ANY_COUNT = 1 << 16 };

// What an operator reads besides constants and tensors. With READS_SHAPE its result is always constant.
enum { READS_EXPANDED = 1, READS_SEQUENCE = 2, READS_SHAPE = 4 };

typedef struct {
    const char *name;
    int least_inputs, most_inputs;
    const char *attributes; // those understood, between spaces; any other could change the meaning
    onnx_handler *fold;     // when every input is constant; may be NULL
    onnx_handler *convert;  // otherwise; may be NULL
    int variant;
    unsigned reads;
} onnx_operator;

const onnx_operator *onnx_find_operator(wire_bytes name);

// The variants of the elementwise operators and of the reductions.
typedef enum {
    DO_ADD,
    DO_SUBTRACT,
    DO_MULTIPLY,
    DO_DIVIDE,
    DO_POWER,
    DO_MODULO,
    DO_REMAINDER,
    DO_MIN,
    DO_MAX,
    DO_EQUAL,
    DO_LESS,
    DO_LESS_OR_EQUAL,
    DO_GREATER,
    DO_GREATER_OR_EQUAL,
    DO_NOT,
    DO_NEGATE,
    DO_ABS,
    DO_FLOOR,
    DO_CEIL,
    DO_SQRT,
    DO_RECIPROCAL,
    DO_EXP,
    DO_ERF,
    DO_MEAN,
    DO_SUM_OF_SQUARES,
    DO_NORM
} onnx_variant;

// fold.c: arithmetic on constants
onnx_handler onnx_fold_constant, onnx_fold_fill, onnx_fold_range, onnx_fold_unary, onnx_fold_binary,
    onnx_fold_where, onnx_fold_reduce, onnx_cast;

// reshape.c: the same elements in other dimensions
onnx_handler onnx_identity, onnx_dropout, onnx_shape, onnx_size, onnx_reshape, onnx_flatten, onnx_squeeze,
    onnx_unsqueeze, onnx_transpose, onnx_expand;

// select.c: parts of tensors, and tensors joined
onnx_handler onnx_slice, onnx_split, onnx_split_to_sequence, onnx_gather, onnx_concat, onnx_pad;

// arithmetic.c
onnx_handler onnx_unary, onnx_binary, onnx_power, onnx_bound, onnx_clip, onnx_activation, onnx_prelu;

// statistics.c
onnx_handler onnx_reduce, onnx_batch_norm, onnx_fold_batch_norm, onnx_layer_norm, onnx_softmax;

// windows.c
onnx_handler onnx_conv, onnx_pool, onnx_global_pool, onnx_matmul;

// control.c: branches, loops and sequences, all resolved at import
onnx_handler onnx_if, onnx_loop, onnx_sequence, onnx_sequence_insert, onnx_sequence_at, onnx_concat_sequence;

// What the handlers share. Each returns NULL on failure.
const onnx_value *onnx_strided(const onnx_call *call, const onnx_constant *source, onnx_dims dims,
                               const int64_t *strides, int64_t start);
const onnx_value *onnx_joined(const onnx_call *call, const onnx_value *const *parts, int count, int64_t axis);
const onnx_value *onnx_folded(const onnx_call *call, onnx_variant how, const onnx_value *left,
                              const onnx_value *right);
const onnx_value *onnx_combined(const onnx_call *call, onnx_variant how, const onnx_value *a,
                                const onnx_value *b);

// A constant as it broadcasts against a view, along whose channels alone it may vary.
onnx_term *onnx_per_channel(const onnx_call *call, const onnx_constant *constant, const onnx_layout *view);

// The dimensions that a reduction removes, and those of its result with them kept as 1 and as asked.
bool onnx_reduction(const onnx_call *call, unsigned *mask, onnx_dims *kept, onnx_dims *result);

#endif
