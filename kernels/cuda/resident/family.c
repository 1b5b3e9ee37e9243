// Which problems are rows of blocks, and what their chores cost.
#include "kernels/cuda/resident/family.h"
#include "kernels/cuda/wave.h"

#include <math.h>
#include <string.h>

// The padding is half the window on all sides. Stride 2 leads from large planes to small ones.
static bool takes_filter(const tfuse_stage *stage, int most_stride) {
    const tfuse_window *w = &stage->window;
    const int stride = w->stride[0];
    return tfuse_is_filter(stage, 5) && stage->input.c == stage->output.c && w->pad[0] == w->size[0] / 2 &&
           w->pad[1] == w->pad[0] && stride <= (tfuse_is_large(&stage->input) ? most_stride : 1) &&
           stage->output.h == tfuse_ceil_div(stage->input.h, stride) &&
           stage->output.w == tfuse_ceil_div(stage->input.w, stride);
}

// Only a block's last value may reach memory, and only the block's input may be its residual.
tfuse_block tfuse_read_block(const tfuse_problem *problem, int first) {
    const tfuse_stage *stages = problem->stages;
    const char *form = problem->form;
    tfuse_block block = {0};
    int at = first;
    if (form[at] == 'd') block.leading = &stages[at++];
    if (form[at] != 'p') return block;
    block.expand = &stages[at++];
    if (form[at] == 'd') block.filter = &stages[at++];
    if (block.filter && !strncmp(form + at, "stex", 4)) block.squeeze = &stages[at], at += 4;
    if ((form[at] != 'p' && (strcmp(form + at, "v") != 0 || block.filter)) ||
        (block.leading && !takes_filter(block.leading, 1)) ||
        (block.filter && !takes_filter(block.filter, 2)))
        return block;
    for (int i = first; i <= at; i++) {
        const tfuse_stage *stage = &stages[i];
        const int second = form[i] == 'x' ? i - 4 : i == at ? first - 1 : INT32_MIN;
        if (!tfuse_suits_tiles(problem, i) || stage->sources[0] != i - 1 ||
            (stage->second.c && stage->sources[1] != second) || (i < at && stage->output.pitch) ||
            stage->input.c > 2048 || stage->output.c > 2048)
            return block;
    }
    return block.last = &stages[at], block;
}

// Shared memory comes in a few sizes, less a kilobyte for each thread block.
static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    const tfuse_tensor *input = &problem->stages->input;
    if (!tfuse_is_hopper(gpu) || input->h > 2 * TFUSE_PATCH || input->w > 2 * TFUSE_PATCH ||
        input->pitch > 1 << 20 || tfuse_last_stage(problem)->output.pitch > 1 << 20)
        return;
    FOR_EACH (kilobytes, 227, 195, 163)
        if (isinf(tfuse_offer(search, &(configuration){kilobytes, 1}))) break;
    for (int ranks = 2; ranks <= TFUSE_MOST_RANKS && input->n <= 2 * gpu->multiprocessors; ranks++)
        tfuse_offer(search, &(configuration){227, ranks});
}

// Clocks. Where shared memory is full, few loads can be in flight.
static double chore_clocks(const tfuse_chore *chore, double full) {
    const double activation = tfuse_activation_instructions(chore->activation);
    const bool large = chore->source.pitch == TFUSE_LARGE_PITCH;
    const int groups = chore->groups, steps = chore->steps;
    switch (chore->kind) {
    case TFUSE_TO_MULTIPLY: {
        const int items = tfuse_ceil_div(groups, 4) * (1 + large), rounds = tfuse_ceil_div(items, 4);
        const double gated = chore->product.gates != 0;
        if (large)
            return FITTED(1700) +
                   items * (steps * (FITTED(37.8) + gated * FITTED(4.76) + full * FITTED(0.528)) +
                            FITTED(58.1) + activation * FITTED(24.4)) +
                   rounds * (steps * FITTED(61.2) + FITTED(114)) +
                   (chore->product.kept > 0) * (FITTED(1660) + (steps - chore->product.kept) * FITTED(47.6));
        return FITTED(1060) +
               items * (steps * (FITTED(29.8) + gated * FITTED(9.38) + full * FITTED(4.23)) + FITTED(32.4) +
                        activation * FITTED(12.7)) +
               rounds * (steps * FITTED(39.4) + FITTED(96.8));
    }
    case TFUSE_TO_CONVOLVE: {
        const bool stays_large = chore->sink.pitch == TFUSE_LARGE_PITCH;
        const int turns = tfuse_ceil_div(stays_large ? 2 * groups : (groups + 1) / 2, 4),
                  taps = chore->filter.size * chore->filter.size;
        const double each = !large        ? FITTED(521) + taps * FITTED(18.1)
                            : stays_large ? FITTED(477) + taps * FITTED(37.6)
                                          : FITTED(530) + taps * FITTED(34);
        return FITTED(459) + (turns + FITTED(1.49)) *
                                 (each + activation * FITTED(46.7) + chore->filter.spills * FITTED(85.7));
    }
    case TFUSE_TO_AVERAGE: return FITTED(453) + groups * (large ? FITTED(98.2) : FITTED(14.4));
    case TFUSE_TO_COMBINE:
        return FITTED(1020) + groups * (chore->sink.pitch == TFUSE_LARGE_PITCH ? FITTED(875) : FITTED(238));
    case TFUSE_TO_MEET: return 0;
    case TFUSE_TO_APPLY: return FITTED(3130) + groups * steps * (FITTED(9.51) + full * FITTED(1.7));
    default:
        return FITTED(378) +
               groups * (large ? 4 : 1) * (chore->kind == TFUSE_TO_CLEAR ? FITTED(20) : FITTED(20.1));
    }
}

static double cost(const tfuse_binding *b) {
    const tfuse_resident *p = b->call.arguments;
    const int blocks = b->images * b->splits;
    const double waves = tfuse_ceil_div(blocks, tfuse_usable_multiprocessors(b)),
                 busy = blocks / waves / b->gpu->multiprocessors;
    double clocks = FITTED(2580);
    for (int i = 0; i < p->count; i++)
        clocks += chore_clocks(&p->chores[i], b->call.shared_bytes > 195 << 10) +
                  busy * p->chores[i].weight_bytes * FITTED(0.002);
    for (int i = 0; b->splits > 1 && i < p->count; i++)
        clocks += FITTED(120) + (p->chores[i].kind == TFUSE_TO_AVERAGE) * FITTED(822);
    return FITTED_IN(0.699, 0.5, 3) +
           waves * clocks * (1 + busy * FITTED_IN(0.003, 0, 0.2)) / b->gpu->megahertz;
}

const tfuse_family tfuse_resident_family = {"resident", sizeof(configuration), candidates,
                                            NULL,       tfuse_bind_chores,     cost};
