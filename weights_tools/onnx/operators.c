#include "weights_tools/onnx/operators.h"

#define WINDOW "auto_pad dilations kernel_shape pads strides"
#define REDUCE "axes keepdims noop_with_empty_axes"
#define VALUES "value value_float value_floats value_int value_ints"

static const onnx_operator operators[] = {
    {"Conv", 2, 3, WINDOW " group", NULL, onnx_conv},
    {"Gemm", 2, 3, "alpha beta broadcast transA transB", NULL, onnx_matmul},
    {"MatMul", 2, 2, "", NULL, onnx_matmul},
    {"MaxPool", 1, 1, WINDOW " ceil_mode storage_order", NULL, onnx_pool, DO_MAX},
    {"AveragePool", 1, 1, WINDOW " ceil_mode count_include_pad", NULL, onnx_pool, DO_MEAN},
    {"GlobalMaxPool", 1, 1, "", NULL, onnx_global_pool, DO_MAX},
    {"GlobalAveragePool", 1, 1, "", NULL, onnx_global_pool, DO_MEAN},

    {"BatchNormalization", 5, 5, "epsilon is_test momentum spatial training_mode", onnx_fold_batch_norm,
     onnx_batch_norm},
    {"LayerNormalization", 2, 3, "axis epsilon stash_type", NULL, onnx_layer_norm},
    {"Softmax", 1, 1, "axis", NULL, onnx_softmax},
    {"ReduceMean", 1, 2, REDUCE, onnx_fold_reduce, onnx_reduce, DO_MEAN},
    {"ReduceMax", 1, 2, REDUCE, onnx_fold_reduce, onnx_reduce, DO_MAX},
    {"ReduceSum", 1, 2, REDUCE, onnx_fold_reduce, onnx_reduce, DO_ADD},
    {"ReduceSumSquare", 1, 2, REDUCE, onnx_fold_reduce, onnx_reduce, DO_SUM_OF_SQUARES},
    {"ReduceL2", 1, 2, REDUCE, onnx_fold_reduce, onnx_reduce, DO_NORM},
    {"ReduceProd", 1, 2, REDUCE, onnx_fold_reduce, NULL, DO_MULTIPLY},

    {"Relu", 1, 1, "", onnx_activation, onnx_activation, TFUSE_CLAMP},
    {"LeakyRelu", 1, 1, "alpha", onnx_activation, onnx_activation, TFUSE_LEAKY_RELU},
    {"Sigmoid", 1, 1, "", onnx_activation, onnx_activation, TFUSE_SIGMOID},
    {"Tanh", 1, 1, "", onnx_activation, onnx_activation, TFUSE_TANH},
    {"HardSigmoid", 1, 1, "alpha beta", onnx_activation, onnx_activation, TFUSE_HARD_SIGMOID},
    {"HardSwish", 1, 1, "", onnx_activation, onnx_activation, TFUSE_HARD_SWISH},
    {"Gelu", 1, 1, "approximate", onnx_activation, onnx_activation, TFUSE_GELU},
    {"Swish", 1, 1, "alpha", onnx_activation, onnx_activation, TFUSE_SILU},
    {"Clip", 1, 3, "min max", onnx_clip, onnx_clip},
    {"PRelu", 2, 2, "", NULL, onnx_prelu},

    {"Add", 2, 2, "broadcast", onnx_fold_binary, onnx_binary, DO_ADD, READS_EXPANDED},
    {"Sum", 1, ANY_COUNT, "", onnx_fold_binary, onnx_binary, DO_ADD},
    {"Sub", 2, 2, "broadcast", onnx_fold_binary, onnx_binary, DO_SUBTRACT, READS_EXPANDED},
    {"Mul", 2, 2, "broadcast", onnx_fold_binary, onnx_binary, DO_MULTIPLY, READS_EXPANDED},
    {"Div", 2, 2, "broadcast", onnx_fold_binary, onnx_binary, DO_DIVIDE, READS_EXPANDED},
    {"Pow", 2, 2, "broadcast", onnx_fold_binary, onnx_power, DO_POWER},
    {"Min", 1, ANY_COUNT, "", onnx_fold_binary, onnx_bound, DO_MIN},
    {"Max", 1, ANY_COUNT, "", onnx_fold_binary, onnx_bound, DO_MAX},
    {"Neg", 1, 1, "", onnx_fold_unary, onnx_unary, DO_NEGATE},
    {"Abs", 1, 1, "", onnx_fold_unary, onnx_unary, DO_ABS},
    {"Sqrt", 1, 1, "", onnx_fold_unary, onnx_unary, DO_SQRT},
    {"Reciprocal", 1, 1, "", onnx_fold_unary, onnx_unary, DO_RECIPROCAL},
    {"Erf", 1, 1, "", onnx_fold_unary, onnx_unary, DO_ERF},

    {"Identity", 1, 1, "", onnx_identity, onnx_identity, 0, READS_EXPANDED | READS_SEQUENCE},
    {"Dropout", 1, 3, "is_test ratio seed", onnx_dropout, onnx_dropout},
    {"Cast", 1, 1, "to saturate", onnx_cast, onnx_cast},
    {"CastLike", 2, 2, "saturate", onnx_cast, onnx_cast},
    {"Reshape", 2, 2, "allowzero", onnx_reshape, onnx_reshape},
    {"Flatten", 1, 1, "axis", onnx_flatten, onnx_flatten},
    {"Squeeze", 1, 2, "axes", onnx_squeeze, onnx_squeeze},
    {"Unsqueeze", 1, 2, "axes", onnx_unsqueeze, onnx_unsqueeze},
    {"Transpose", 1, 1, "perm", onnx_transpose, onnx_transpose},
    {"Expand", 2, 2, "", onnx_expand, onnx_expand},
    {"Slice", 1, 5, "axes starts ends", onnx_slice, onnx_slice},
    {"Split", 1, 2, "axis split num_outputs", onnx_split, onnx_split},
    {"Gather", 2, 2, "axis", onnx_gather, onnx_gather},
    {"Concat", 1, ANY_COUNT, "axis", onnx_concat, onnx_concat},
    {"Pad", 1, 4, "mode pads value", NULL, onnx_pad},

    {"Shape", 1, 1, "start end", onnx_shape, onnx_shape, 0, READS_SHAPE | READS_EXPANDED},
    {"Size", 1, 1, "", onnx_size, onnx_size, 0, READS_SHAPE | READS_EXPANDED},
    {"Constant", 0, 0, VALUES, onnx_fold_constant},
    {"ConstantOfShape", 1, 1, "value", onnx_fold_fill},
    {"Range", 3, 3, "", onnx_fold_range},
    {"Where", 3, 3, "", onnx_fold_where},
    {"Mod", 2, 2, "fmod", onnx_fold_binary, NULL, DO_MODULO},
    {"Equal", 2, 2, "", onnx_fold_binary, NULL, DO_EQUAL},
    {"Less", 2, 2, "", onnx_fold_binary, NULL, DO_LESS},
    {"LessOrEqual", 2, 2, "", onnx_fold_binary, NULL, DO_LESS_OR_EQUAL},
    {"Greater", 2, 2, "", onnx_fold_binary, NULL, DO_GREATER},
    {"GreaterOrEqual", 2, 2, "", onnx_fold_binary, NULL, DO_GREATER_OR_EQUAL},
    {"And", 2, 2, "", onnx_fold_binary, NULL, DO_MIN},
    {"Or", 2, 2, "", onnx_fold_binary, NULL, DO_MAX},
    {"Not", 1, 1, "", onnx_fold_unary, NULL, DO_NOT},
    {"Floor", 1, 1, "", onnx_fold_unary, NULL, DO_FLOOR},
    {"Ceil", 1, 1, "", onnx_fold_unary, NULL, DO_CEIL},
    {"Exp", 1, 1, "", onnx_fold_unary, NULL, DO_EXP},

    {"If", 1, 1, "then_branch else_branch", onnx_if},
    {"Loop", 0, ANY_COUNT, "body", onnx_loop, onnx_loop, 0, READS_SEQUENCE},
    {"SequenceEmpty", 0, 0, "dtype", onnx_sequence},
    {"SequenceConstruct", 1, ANY_COUNT, "", onnx_sequence, onnx_sequence},
    {"SequenceInsert", 2, 3, "", onnx_sequence_insert, onnx_sequence_insert, 0, READS_SEQUENCE},
    {"SequenceAt", 2, 2, "", onnx_sequence_at, onnx_sequence_at, 0, READS_SEQUENCE},
    {"SplitToSequence", 1, 2, "axis keepdims", onnx_split_to_sequence, onnx_split_to_sequence},
    {"ConcatFromSequence", 1, 1, "axis new_axis", onnx_concat_sequence, onnx_concat_sequence, 0,
     READS_SEQUENCE},
};

const onnx_operator *onnx_find_operator(wire_bytes name) {
    for (size_t i = 0; i < sizeof operators / sizeof operators[0]; i++)
        if (wire_is(name, operators[i].name)) return &operators[i];
    return NULL;
}
