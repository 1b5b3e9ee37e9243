#include "layers/cpu.h"

static bool run(const tfuse_step *step, const tfuse_runner *runner) {
    (void)runner;
    return step->node->op->reference(step->node, step->inputs, &step->output);
}

bool tfuse_block_prepare_cpu(tfuse_step *step, const tfuse_target *target) {
    return tfuse_step_add(step, target, run, "reference") != NULL;
}

bool tfuse_block_runs_on_cpu(const tfuse_block *block, tfuse_shape input) {
    (void)block, (void)input;
    return true;
}
