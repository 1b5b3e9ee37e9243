// Which problems can be legs, and what they cost.
#include "kernels/cuda/relay/family.h"
#include "kernels/cuda/wave.h"

#include <math.h>
#include <string.h>

// Spans are 16 bits wide, and offsets 31.
static bool is_small(const tfuse_tensor *value) {
    return value->h < 1 << 10 && value->w < 1 << 10 && value->c < 1 << 14 &&
           (double)tfuse_tensor_pixels(value) * value->pitch < 1 << 29;
}

static bool takes_stage(const tfuse_problem *problem, int index) {
    const tfuse_stage *stage = &problem->stages[index];
    const tfuse_window *w = &stage->window;
    const tfuse_activation_kind kind = stage->activation.kind;
    const char letter = problem->form[index], next = problem->form[index + 1];
    if (!tfuse_is_all(stage, TFUSE_HALF) || !is_small(&stage->input) || !is_small(&stage->second) ||
        !is_small(&stage->output) || (index && stage->sources[0] != index - 1) ||
        (stage->second.c && stage->sources[1] >= 0) || (next && next != 'v' && stage->output.pitch) ||
        !(tfuse_has_epilogue(stage->activation) ||
          (letter == 'p' && (kind == TFUSE_SIGMOID || kind == TFUSE_HARD_SIGMOID))))
        return false;
    switch (letter) {
    case 'p': return true;
    case 'c':
        return !index && w->dilation[0] * w->dilation[1] == 1 && w->stride[0] == w->stride[1] &&
               (w->stride[0] | w->pad[0] | w->pad[1]) < 256 && (w->size[0] | w->size[1]) < 32;
    case 'd': return tfuse_is_filter(stage, 7) && stage->input.c == stage->output.c && !stage->second.c;
    case 'n': return stage->input.c % 8 == 0;
    case 'v': return !next;
    case 'x': return next == 'p' && (!index || stage->input.h * stage->input.w == 1);
    default: return false;
    }
}

// Each tile of pixels splits its channels among all the multiprocessors that it can have, or among fewer.
static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    const tfuse_stage *tiled = tfuse_tiled_stage(problem);
    const tfuse_tensor *map = problem->form[0] == 'v' ? &tiled->input : &tiled->output;
    const int room = tfuse_min(gpu->multiprocessors, UINT8_MAX) / map->n, total = tfuse_groups(map->c);
    if (!tfuse_is_hopper(gpu) || gpu->has_small_arguments ||
        tfuse_problem_bytes(problem) > (double)gpu->multiprocessors * gpu->shared_per_block)
        return;
    for (int i = 0; i < problem->count; i++)
        if (!takes_stage(problem, i)) return;
    FOR_EVEN_SIZES (columns, map->w, 4, 7, 14, 28, 56, 112)
        FOR_EVEN_SIZES (rows, map->h, 1, 2, 3, 4, 5, 7, 8, 14, 28) {
            const int splits = room / (tfuse_ceil_div(map->h, rows) * tfuse_ceil_div(map->w, columns));
            if (!splits) continue;
            const int least = tfuse_ceil_div(total, splits);
            for (int groups = least; groups <= total && groups <= 2 * least; groups += 1 + groups / 4)
                if (isinf(tfuse_offer(search, &(configuration){rows, columns, groups}))) break;
        }
}

// A task takes the longer of its warps' chains of instructions and their reads of shared memory.
static double task_clocks(const tfuse_task *task) {
    const double activation = tfuse_activation_instructions(task->activation);
    const double stores = (task->map.pitch != 0) * FITTED(0.464) * task->pixels * task->groups;
    switch (task->kind) {
    case TFUSE_GATHER: {
        const double loads = task->pixels * task->gather.pixel_units.value / 32.0;
        return FITTED(185) + loads * (FITTED(17.4) + (task->stride != 0) * FITTED(13.1) +
                                      (task->second.pitch != 0) * FITTED(6.11));
    }
    case TFUSE_PRODUCT: {
        const int tiles = task->product.tiles, groups = task->product.groups, area = tiles * groups,
                  items = task->product.items, parts = 1 << task->product.parts_log2,
                  steps = tfuse_ceil_div(task->product.steps, parts),
                  rounds = tfuse_ceil_div(items, task->warps);
        const double chain = rounds * (steps * (FITTED(4.47) + FITTED(37.2) * area) + FITTED(211) +
                                       (parts > 1 ? 1 : area) * (FITTED(97.3) + FITTED(30.7) * activation)) +
                             (rounds - 1) * FITTED(214),
                     work = items * (steps * (tiles + groups) * FITTED(4.14) +
                                     area * (FITTED(7.96) + FITTED(1.25) * activation));
        return hypot(chain, work) + stores +
               (parts > 1) * (FITTED(403) + area * FITTED(2.7) * items + FITTED(3.5) * parts);
    }
    case TFUSE_FILTER: {
        const int steps = task->record_bytes / TFUSE_TAP_BYTES - 1, items = task->filter.items,
                  rounds = tfuse_ceil_div(items, task->warps);
        return stores + hypot(rounds * (steps * FITTED(14.9) + FITTED(281) + FITTED(11.7) * activation) +
                                  (rounds - 1) * FITTED(195),
                              items * (steps * (FITTED(11) + FITTED(3.51) * task->stride) + FITTED(14.1)));
    }
    default: {
        const int terms = tfuse_ceil_div(task->sum.count, 1 << task->sum.lanes_log2);
        const double each = task->kind == TFUSE_NORM ? FITTED(45.4) + task->warps * FITTED(23)
                                                     : FITTED(25.3) + task->warps * FITTED(1.4);
        return FITTED(175) + terms * each + task->sum.lanes_log2 * FITTED(61.7);
    }
    }
}

// The weights arrive during the leg before, if there is room for both.
static double cost(const tfuse_binding *b) {
    const tfuse_leg_arguments *p = b->call.arguments;
    double clocks = FITTED(857), weights = 0, gathered = 0;
    int warps = 0;
    for (const tfuse_task *task = p->tasks; task < p->tasks + p->leg.end; task++) {
        clocks += task_clocks(task), weights += (double)task->groups * task->record_bytes;
        if (task->kind == TFUSE_GATHER) gathered += 16.0 * task->pixels * task->gather.pixel_units.value;
        warps += task->warps;
        if (task > p->tasks && task[-1].warps + task->warps > TFUSE_RELAY_WORKERS) clocks += FITTED(170);
    }
    const double busy = (double)b->call.blocks / b->gpu->multiprocessors;
    const bool crowded = p->bytes > FITTED_IN(0.45, 0.4, 0.5) * p->all_bytes;
    clocks += warps * FITTED(46.2) + gathered * busy * FITTED(0) + weights * (FITTED(0) + busy * FITTED(0)) +
              crowded * (FITTED(0) + weights * FITTED(0.005));

    // The next leg adds up the tiles' means.
    if (b->shares && !b->repeats) clocks += 200 + (double)b->shares * p->tasks[p->leg.end - 1].total_groups;
    return clocks / b->gpu->megahertz;
}

const tfuse_family tfuse_relay_family = {"relay", sizeof(configuration), candidates,   NULL, tfuse_bind_leg,
                                         cost,    .persistent = true,    .joins = true};
