// How operators prepare for the CPU.
#ifndef TFUSE_LAYERS_CPU_H
#define TFUSE_LAYERS_CPU_H

#include "layers/op.h"

bool tfuse_conv_prepare_cpu(tfuse_step *step, const tfuse_target *target);
bool tfuse_block_prepare_cpu(tfuse_step *step, const tfuse_target *target);

#endif
