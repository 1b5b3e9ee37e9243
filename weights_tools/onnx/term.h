// Arithmetic on tensors, kept as formulas.
//
// Exporters spell GELU, LayerNorm and the like as runs of small operators, in many orders, and some of the
// steps (a square root, say) are nothing that the engine has. So each step becomes a term that points to its
// operands, and gets a node only if its formula is a layer: a whole one (patterns.c) or a simple one
// (term.c). Nodes of steps that a later formula swallows are left unread, and simplification drops them.
//
// Terms are in the engine's own axes, so transposes between the steps do not hide a formula.
#ifndef TFUSE_WEIGHTS_TOOLS_ONNX_TERM_H
#define TFUSE_WEIGHTS_TOOLS_ONNX_TERM_H

#include "weights_tools/onnx/converter.h"

typedef enum {
    TERM_LAYER,    // the output of a node, whose formula does not matter
    TERM_CONSTANT, // one value, or one per channel
    TERM_ADD,
    TERM_MULTIPLY,
    TERM_ACTIVATION,
    TERM_ERF,
    TERM_SQRT,
    TERM_RECIPROCAL,
    TERM_ABS,
    TERM_CHANNEL_MEAN,
    TERM_LINE_MEAN, // over the rows alone or the columns alone
    TERM_MAP_SUM
} onnx_term_kind;

struct onnx_term {
    onnx_term_kind kind;
    int serial; // operands come earlier
    tfuse_shape shape;
    onnx_term *a, *b; // a constant is always `b`
    tfuse_activation activation;
    const double *values;      // of a constant: shape.c of them
    bool coarse;               // the constant was rounded to 16 bits
    int node;                  // the node that computes it, or -1
    const onnx_term *obstacle; // without a node: the first step that is no layer
    onnx_label label;
    onnx_term *channel_mean; // if it has been taken, so that taking it twice gives one term
};

// Each takes NULL for a failure, and returns NULL on failure.
onnx_term *onnx_term_layer(const onnx_call *call, int node);
onnx_term *onnx_term_constant(const onnx_call *call, const double *values, int count);
onnx_term *onnx_term_scalar(const onnx_call *call, double value);
onnx_term *onnx_term_binary(const onnx_call *call, onnx_term_kind kind, onnx_term *a, onnx_term *b);
onnx_term *onnx_term_function(const onnx_call *call, onnx_term_kind kind, onnx_term *a);
onnx_term *onnx_term_activation(const onnx_call *call, tfuse_activation activation, onnx_term *a);

static inline double onnx_term_value(const onnx_term *constant, int channel) {
    return constant->values[constant->shape.c == 1 ? 0 : channel];
}

// The term's node, or -1 after refusing the step that kept it from being a layer.
int onnx_term_node(const onnx_call *call, const onnx_term *term);

// Sets the term's node if its formula is a whole layer. Returns false only on failure.
bool onnx_match_patterns(const onnx_call *call, onnx_term *term);

// Copies a constant to a weight of the graph. A NULL constant leaves `copy` alone.
bool onnx_term_weight(const onnx_call *call, const onnx_term *constant, int channels,
                      const tfuse_weight **copy);

// Appends `input` x scale + shift, where either constant may be NULL. Returns its index, or -1.
int onnx_add_affine(const onnx_call *call, int input, const onnx_term *scale, const onnx_term *shift);

#endif
