// A convolution outside any block on a GPU: cuBLASLt or the fused kernel with one stage, or else the plain
// one.
#include "layers/conv_cuda.h"

#include "layers/block.h"
#include "layers/chain_cuda.h"
#include "layers/common.h"
#include "layers/conv.h"

bool tfuse_node_reads_narrow_input(const tfuse_node *node, tfuse_shape input, const tfuse_target *target) {
    if (node->op == &tfuse_op_block) return tfuse_block_reads_narrow_input(&node->block, input, target);
    return node->op == &tfuse_op_conv && node->input_count == 1 &&
           tfuse_conv_reads_pixel_pairs(&node->conv, input, target);
}

static bool run_activation(const tfuse_step *step, const tfuse_runner *runner) {
    return tfuse_cuda_check(
        tfuse_cuda_activate(runner->queue, true, &step->output, &step->output, step->node->conv.activation));
}

bool tfuse_conv_prepare_cuda(tfuse_step *step, const tfuse_target *target) {
    tfuse_conv conv = step->node->conv;
    const bool activates = tfuse_fused_activates(conv.activation), pointwise = tfuse_conv_is_pointwise(&conv);
    if (!activates) conv.activation = (tfuse_activation){TFUSE_IDENTITY};
    const char *role = pointwise ? "pointwise" : tfuse_conv_is_depthwise(&conv) ? "depthwise" : "convolution";
    const tfuse_links links = {
        .count = 1,
        .links = {{&conv, role, tfuse_tensor_shape(&step->inputs[0]), tfuse_tensor_shape(&step->output)}},
        .narrow = step->inputs[0].pitch<TFUSE_UNIT, .residual = step->node->input_count> 1,
        .batch = step->output.n,
        .most_launches = 1};

    const bool blas =
        tfuse_conv_fits_blas(step, target); // a window over the whole map is too long for a tile
    if (!target->half || (blas && !pointwise) || !tfuse_links_fit(&links, target))
        return blas ? tfuse_conv_prepare_blas(step, target) : tfuse_conv_prepare_plain_cuda(step, target);

    if (!tfuse_links_prepare(&links, step, target)) return false;
    if (activates) return true;
    tfuse_launch *launch = tfuse_step_add(step, target, run_activation, "activation");
    launch->macs = 0;
    launch->bytes = 4.0 * (double)tfuse_tensor_pixels(&step->output) * step->output.c;
    return true;
}
