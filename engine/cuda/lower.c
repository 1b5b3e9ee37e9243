// From a stretch of steps to a problem, a stage for each. Where a sum or a product reads the stage before it,
// which stays inside the launch, that is its first input.
#include "engine/cuda/network.h"
#include "kernels/cuda/family.h"

#include <string.h>

void tfuse_make_room_for_shares(tfuse_tensor *output, int shares, bool of_leg) {
    if (of_leg)
        output->w = shares;
    else
        output->type = TFUSE_FLOAT, output->pitch = 16 * tfuse_ceil_div(output->c, 16) * shares;
}

// A narrow input is a map of half the width and 8 channels. launch.c pairs the weights to match.
static void pair_pixels(tfuse_stage *stage) {
    tfuse_window *window = &stage->window;
    stage->input.w /= 2, stage->input.c = stage->input.pitch *= 2;
    window->size[1] = tfuse_ceil_div(window->size[1] + window->pad[1] % 2, 2);
    window->stride[1] /= 2;
    window->pad[1] = tfuse_ceil_div(window->pad[1], 2);
}

static void set_window(tfuse_stage *stage, tfuse_window window, bool same) {
    stage->window = tfuse_window_resolve(window, same, stage->input.h, stage->input.w);
    if (stage->input.pitch % 8) pair_pixels(stage);
    tfuse_window *w = &stage->window;
    for (int axis = 0; axis < 2; axis++) {
        const int outputs = axis ? stage->output.w : stage->output.h,
                  inputs = axis ? stage->input.w : stage->input.h;
        const int beyond = (outputs - 1) * w->stride[axis] + (w->size[axis] - 1) * w->dilation[axis] + 1 -
                           w->pad[axis] - inputs;
        w->pad[2 + axis] = beyond > 0 ? beyond : 0;
    }
}

static char lower_conv(const tfuse_conv *conv, tfuse_stage *stage) {
    stage->groups = conv->groups, stage->activation = conv->activation;
    set_window(stage, conv->window, conv->same);
    const tfuse_window *w = &stage->window;
    if (conv->groups > 1) return tfuse_conv_is_depthwise(conv) ? 'd' : 'g';
    return tfuse_taps_of(stage) == 1 && w->stride[0] * w->stride[1] == 1 &&
                   !(w->pad[0] | w->pad[1] | w->pad[2] | w->pad[3])
               ? 'p'
               : 'c';
}

static bool has_shape(const tfuse_tensor *a, const tfuse_tensor *b) {
    return a->h == b->h && a->w == b->w && a->c == b->c;
}

static bool can_leave_means(const tfuse_network *network, int index) {
    const tfuse_node_facts *facts = &network->facts[index];
    const tfuse_node *reader = network->plan->steps[facts->reader].node;
    return facts->uses == 1 && facts->needed_until == facts->position + 1 && reader->inputs[0] == index &&
           (reader->op == &tfuse_op_layer_norm ||
            (reader->op == &tfuse_op_conv && tfuse_conv_is_pointwise(&reader->conv)));
}

// A stage's letter, or 0. The layers of a gate have theirs only in an unbroken row from the squeeze on.
static char lower_step(const tfuse_network *network, int index, char before, bool in_leg,
                       tfuse_stage *stage) {
    const tfuse_node *node = network->plan->steps[index].node;
    const tfuse_node_facts *facts = &network->facts[index];
    if (in_leg && facts->gate == 'x') return 'x';
    if (in_leg && node->op == &tfuse_op_global_pool && can_leave_means(network, index))
        stage->groups = INT16_MAX;
    if (!in_leg && facts->gate == 's') {
        const tfuse_node *product = network->plan->steps[facts->reader].node;
        stage->output.c = product->shape.c, stage->activation = product->conv.activation;
        tfuse_make_room_for_shares(&stage->output, 1, false);
        return 's';
    }
    if (!in_leg && facts->gate && before && strstr("stex", (char[]){before, facts->gate, 0})) {
        if (facts->gate != 'x') stage->activation = node->conv.activation;
        return facts->gate;
    }
    if (node->op == &tfuse_op_conv) return lower_conv(&node->conv, stage);
    if (node->op == &tfuse_op_layer_norm && node->scaling.scale)
        return stage->epsilon = node->scaling.epsilon, 'n';
    if (node->op == &tfuse_op_add)
        return stage->activation = node->activation, has_shape(&stage->second, &stage->input) ? 'a' : 0;
    if (node->op == &tfuse_op_quantize) return 'q';
    if (node->op == &tfuse_op_global_pool && !node->pooling.maximum) return 'v';
    if (node->op != &tfuse_op_pool || !node->pooling.maximum) return 0;
    set_window(stage, node->pooling.window, node->pooling.same);
    return 'm';
}

bool tfuse_lower(const tfuse_network *network, int first, int end, int shares, bool as_leg,
                 tfuse_problem *problem) {
    const tfuse_step *steps = network->plan->steps;
    int outside[2 * TFUSE_MOST_STAGES], outside_count = 0;
    memset(problem, 0, sizeof *problem);
    problem->is_leg = as_leg;
    for (int i = 0; i < end - first; i++) {
        const int index = network->row[first + i];
        const tfuse_node *node = steps[index].node;
        tfuse_stage *stage = &problem->stages[problem->count++];
        const bool swapped = i && node->op != &tfuse_op_conv && node->input_count == 2 &&
                             node->inputs[1] == network->row[first + i - 1] && !stage[-1].output.pitch;
        for (int k = 0; k < node->input_count && k < 2; k++) {
            const int input = node->inputs[k ^ swapped];
            int source = network->facts[input].position - first, known = 0;
            while (known < outside_count && outside[known] != input) known++;
            if (source < 0)
                source = -1 - known, outside[known] = input, outside_count += known == outside_count;
            stage->sources[k] = source;
            *(k ? &stage->second : &stage->input) =
                source < 0 ? steps[input].output : problem->stages[source].output;
        }
        stage->output = steps[index].output, stage->groups = 1, stage->window = tfuse_window_square(1, 1, 0);
        if (!i && shares && !as_leg) stage->input.c = stage->output.c;
        problem->form[i] = lower_step(network, index,
                                      (char)(i        ? problem->form[i - 1]
                                             : shares ? 's'
                                                      : 0),
                                      as_leg, stage);
        if (!problem->form[i]) return false;
        if (!i && shares) tfuse_make_room_for_shares(&stage->input, shares, as_leg);
        if (network->facts[index].needed_until < end) stage->output.pitch = 0;
    }
    return true;
}
