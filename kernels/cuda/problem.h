// A problem is a run of stages over values: what one launch is asked to compute. It is all that a kernel
// knows of a network.
#ifndef TFUSE_KERNELS_CUDA_PROBLEM_H
#define TFUSE_KERNELS_CUDA_PROBLEM_H

#include "kernels/activation.h"
#include "kernels/tensor.h"

#include <stdbool.h>

enum { TFUSE_MOST_STAGES = 24 };

// A value that only later stages of the problem read never reaches memory, and has a pitch of 0.
typedef struct {
    tfuse_tensor input, second, output; // without a second input, second.c is 0
    int sources[2]; // the stages that give the two inputs; values from outside are numbered -1, -2, ...
    int groups;
    tfuse_window window; // the padding at the bottom and right is just what the output needs
    tfuse_activation activation;
    float epsilon;
} tfuse_stage;

// `form` has a letter for each stage. The convolutions give activation(sums + bias + second).
//   p  pointwise convolution      n  layer norm       s  squeeze: shares of a product with the input's means
//   c  any other of one group     m  maximum pool     t  total of the shares and the bias, activated
//   d  depthwise convolution      a  sum of both      e  excite: a pointwise convolution of that total
//   g  any other, of groups       v  mean of the map  x  its second input times the excite stage's gates
//   q  rounding to levels
// A convolution that reads bytes multiplies integers. Whatever writes bytes rounds last.
//
// A leg shares its launch with its neighbours. Its squeeze-excite is v, p, p and x, and may be cut anywhere.
// Its v may leave the means of up to `groups` equal tiles, which the next leg reads as a row of pixels.
typedef struct {
    char form[TFUSE_MOST_STAGES + 3];
    bool is_leg;
    int count;
    tfuse_stage stages[TFUSE_MOST_STAGES];
} tfuse_problem;

// Whether the form is one of these words: "dp pdp".
bool tfuse_has_form(const tfuse_problem *problem, const char *forms);

// The least that any kernel must do: each value in memory and each weight is moved once.
double tfuse_problem_macs(const tfuse_problem *problem);
double tfuse_problem_bytes(const tfuse_problem *problem);

static inline const tfuse_stage *tfuse_last_stage(const tfuse_problem *problem) {
    return &problem->stages[problem->count - 1];
}

// Whether the stage reads and writes this type alone.
static inline bool tfuse_is_all(const tfuse_stage *stage, tfuse_type type) {
    return stage->input.type == type && stage->output.type == type &&
           (!stage->second.c || stage->second.type == type);
}

static inline bool tfuse_has_floats(const tfuse_stage *stage) {
    return stage->input.type == TFUSE_FLOAT || stage->output.type == TFUSE_FLOAT ||
           (stage->second.c && stage->second.type == TFUSE_FLOAT);
}

static inline int tfuse_taps_of(const tfuse_stage *stage) {
    return stage->window.size[0] * stage->window.size[1];
}

#endif
