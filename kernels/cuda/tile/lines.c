#include "kernels/cuda/tile/lines.h"
#include "kernels/cuda/tile/pack.h"

#include <stdlib.h>

enum { MOST_SLOTS = 16, SWIZZLE_SPAN = 1024 };

// ---- Pixels

static tfuse_cuda_array array_of(const tfuse_binding *b, const tfuse_tensor *tensor, int line_channels) {
    const int element = tfuse_type_bytes(tensor->type);
    const size_t pixel = (size_t)tensor->pitch * element, row = pixel * tensor->w;
    return (tfuse_cuda_array){tensor->data,
                              element,
                              {tensor->c, tensor->w, tensor->h, tfuse_min(tensor->n, b->images)},
                              {pixel, row, row * tensor->h},
                              line_channels * element};
}

bool tfuse_map_walk(const tfuse_binding *b, const tfuse_tensor *tensor, const tfuse_cuda_walk *walk,
                    tfuse_tensor_map *map) {
    const tfuse_cuda_array array = array_of(b, tensor, walk->channels);
    for (int i = 0; i < 2; i++) {
        const int64_t last = walk->first[i] + (int64_t)(walk->count[i] - 1) * walk->step[i];
        if (abs(walk->first[i]) > 127 || llabs(last + 1 - (int64_t)array.extent[1 + i]) > 127 ||
            walk->step[i] > 8)
            return false;
    }
    return walk->pixels <= 1024 && (!tensor->data || !tfuse_cuda_map_walk(&array, walk, map));
}

bool tfuse_map_boxes(const tfuse_binding *b, const tfuse_tensor *tensor, const int box[4],
                     tfuse_tensor_map *map) {
    const tfuse_cuda_array array = array_of(b, tensor, box[0]);
    return !tensor->data || !tfuse_cuda_map_boxes(&array, box, map);
}

// ---- Shared memory

int tfuse_reserve_lines(tfuse_binding *b, int64_t bytes) {
    tfuse_reserve(b, -b->call.shared_bytes & (SWIZZLE_SPAN - 1));
    return tfuse_reserve(b, bytes);
}

bool tfuse_reserve_ring(tfuse_binding *b, int slot_bytes, int64_t wanted, int blocks, tfuse_ring *ring) {
    *ring = (tfuse_ring){.slot_bytes = slot_bytes,
                         .mbarriers = tfuse_reserve(b, sizeof(uint64_t[MOST_SLOTS][2]))};
    ring->offset = tfuse_reserve_lines(b, 0);
    const int own = b->gpu->shared_per_multiprocessor / blocks -
                    (b->gpu->shared_per_multiprocessor - b->gpu->shared_per_block);
    ring->slots = tfuse_min((int)((own - b->call.shared_bytes) / slot_bytes),
                            wanted < MOST_SLOTS ? (int)wanted : MOST_SLOTS);
    tfuse_reserve(b, (int64_t)ring->slots * slot_bytes);
    return ring->slots >= 2 || ring->slots == wanted;
}

// ---- Work

tfuse_long_divisor tfuse_long_divide_by(int value) {
    int shift = 0;
    while ((int64_t)1 << shift < value) shift++;
    return (tfuse_long_divisor){
        {value, (unsigned)((((uint64_t)1 << (31 + shift)) - 1) / (unsigned)value + 1)}, shift};
}

// Rounding to bytes is a clamp too, and usually the only one needed.
tfuse_ending tfuse_ending_of(const tfuse_stage *convolution, const tfuse_stage *last) {
    const tfuse_levels levels = last->output.levels;
    tfuse_ending ending = {last->second.c ? last->second : convolution->second, last->output,
                           last != convolution && last->second.c, convolution->activation};
    if (!levels.scale) return ending;
    ending.factor = 1 / levels.scale, ending.zero = (float)levels.zero;
    if (ending.activation.kind == TFUSE_CLAMP && !ending.adds_last &&
        ending.activation.alpha * ending.factor + ending.zero < 0.25F &&
        ending.activation.beta * ending.factor + ending.zero > 254.75F)
        ending.activation = (tfuse_activation){TFUSE_IDENTITY};
    return ending;
}

bool tfuse_ends_with_norm(const tfuse_problem *problem) {
    const tfuse_stage *norm = tfuse_last_stage(problem);
    return problem->count > 1 && problem->form[problem->count - 1] == 'n' &&
           norm->sources[0] == problem->count - 2 && tfuse_is_all(norm, TFUSE_HALF) &&
           norm->output.c % TFUSE_UNIT == 0 && !norm[-1].output.pitch &&
           norm[-1].activation.kind == TFUSE_IDENTITY;
}

tfuse_sums_norm tfuse_norm_of(tfuse_binding *b) {
    const tfuse_stage *norm = tfuse_last_stage(b->problem);
    if (!tfuse_ends_with_norm(b->problem)) return (tfuse_sums_norm){0};
    return (tfuse_sums_norm){tfuse_weights(b, norm, &tfuse_scalings, 0), norm->output.c,
                             1 / (float)norm->output.c, norm->epsilon};
}

bool tfuse_starts_with_shortcut(const tfuse_problem *problem) {
    const tfuse_stage *shortcut = problem->stages, *next = shortcut + 1;
    const bool rectifies = shortcut->output.type == TFUSE_BYTE && !shortcut->output.levels.zero;
    return problem->count > 1 && !shortcut->output.pitch && !rectifies &&
           shortcut->activation.kind == TFUSE_IDENTITY && next->sources[0] < 0 && next->second.c &&
           next->sources[1] == 0;
}
