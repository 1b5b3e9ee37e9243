#include "layers/cpu.h"

static bool run(const tfuse_step *step, const tfuse_runner *runner) {
    (void)runner;
    return step->node->op->reference(step->node, step->inputs, &step->output);
}

bool tfuse_conv_prepare_cpu(tfuse_step *step, const tfuse_target *target) {
    return tfuse_step_add(step, target, run, "reference") != NULL;
}
