// input: the first node of every graph. Its shape is given, and the back end fills it.
#include "layers/common.h"

static bool infer(const tfuse_node *node, const tfuse_shape *inputs, tfuse_shape *output) {
    (void)inputs;
    return tfuse_shape_set(output, node->shape.c, node->shape.h, node->shape.w);
}

const tfuse_op tfuse_op_input = {
    .name = "input",
    .infer = infer,
};
