// Which chains the fused kernel has code for, and the shape that schedules see.
#include "kernels/cuda/block/chain.h"

bool tfuse_fused_activates(tfuse_activation activation) {
    switch (activation.kind) {
    case TFUSE_CLAMP: return activation.alpha == 0 && activation.beta >= 0;
    case TFUSE_IDENTITY:
    case TFUSE_SILU:
    case TFUSE_HARD_SWISH:
    case TFUSE_GELU:
    case TFUSE_GELU_TANH: return true;
    default: return false;
    }
}

static bool is_pointwise(const tfuse_stage *stage, int height, int width) {
    const tfuse_window *window = &stage->window;
    return window->size[0] == 1 && window->size[1] == 1 && window->stride[0] == 1 && window->stride[1] == 1 &&
           stage->height == height && stage->width == width;
}

// A product that reads another stage's output on the chip has no window. Either may be absent.
static bool follows(const tfuse_stage *product, const tfuse_stage *before) {
    return !product->outputs || !before->outputs || is_pointwise(product, before->height, before->width);
}

// One unit a pixel and two pixels a row, so that a step of the product is a row of the window.
static bool is_stem(const tfuse_stage *stage) {
    const tfuse_window *window = &stage->window;
    return stage->inputs <= TFUSE_UNIT && window->size[1] == 2 && window->stride[1] == 1 &&
           window->dilation[0] == 1 && window->dilation[1] == 1;
}

static bool sweeps(const tfuse_stage *stage, int largest) {
    const tfuse_window *window = &stage->window;
    const int size = window->size[0], stride = window->stride[0];
    return size >= 3 && size <= largest && size % 2 && window->size[1] == size && stride <= 2 &&
           window->stride[1] == stride && window->dilation[0] == 1 && window->dilation[1] == 1 &&
           window->pad[0] < size && window->pad[1] < size;
}

bool tfuse_chain_is_known(const tfuse_chain *chain) {
    const tfuse_stage *activated[] = {&chain->lead,    &chain->expand, &chain->depthwise,
                                      &chain->squeeze, &chain->widen,  &chain->project};
    for (size_t i = 0; i < sizeof activated / sizeof activated[0]; i++)
        if (activated[i]->outputs && !tfuse_fused_activates(activated[i]->activation)) return false;
    const tfuse_activation_kind gate = chain->excite.activation.kind;
    if (chain->excite.outputs && gate != TFUSE_SIGMOID && gate != TFUSE_HARD_SIGMOID) return false;
    if (chain->widen.outputs && chain->widen.groups != 1) return false;
    if (!follows(&chain->project, &chain->widen) ||
        !follows(tfuse_chain_first_product(chain), &chain->depthwise))
        return false;
    if (!chain->depthwise.outputs)
        return !chain->lead.outputs && (!chain->expand.outputs || is_stem(&chain->expand)) &&
               !chain->norm.present;

    if (!sweeps(&chain->depthwise, chain->expand.outputs || chain->squeeze.outputs ? 5 : 7)) return false;
    if (chain->project.groups > 1 && chain->project.outputs % TFUSE_GROUP) return false;
    if (chain->norm.present && chain->depthwise.outputs % TFUSE_UNIT) return false;
    if (!chain->expand.outputs) return !chain->lead.outputs;
    if (chain->expand.groups != 1) return false;
    if (chain->lead.outputs)
        return sweeps(&chain->lead, 5) && is_pointwise(&chain->expand, chain->lead.height, chain->lead.width);
    return is_pointwise(&chain->expand, chain->height, chain->width) || is_stem(&chain->expand);
}

bool tfuse_chain_needs_bands(const tfuse_chain *chain) {
    return chain->adds_expanded || (chain->expand.outputs && !chain->depthwise.outputs);
}

const tfuse_stage *tfuse_chain_first_product(const tfuse_chain *chain) {
    return chain->widen.outputs ? &chain->widen : &chain->project;
}

const tfuse_stage *tfuse_chain_last_stage(const tfuse_chain *chain) {
    return chain->project.outputs ? &chain->project : &chain->depthwise;
}

bool tfuse_chain_is_flat(const tfuse_chain *chain) {
    return !chain->depthwise.outputs &&
           is_pointwise(tfuse_chain_first_product(chain), chain->height, chain->width);
}

void tfuse_chain_extent(const tfuse_chain *chain, int extent[3]) {
    extent[0] = chain->batch, extent[1] = tfuse_chain_last_stage(chain)->height,
    extent[2] = tfuse_chain_last_stage(chain)->width;
    if (!tfuse_chain_is_flat(chain)) return;
    const int pixels = chain->height * chain->width;
    extent[0] *= chain->excite.outputs ? 1 : pixels;
    extent[1] = 1;
    extent[2] = chain->excite.outputs ? pixels : 1;
}
