// Tries every candidate, and then improves the best few tiles through their neighbours.
#include "kernels/cuda/search.h"

#include <math.h>
#include <string.h>

enum { SEEDS = 4 };

struct tfuse_search {
    tfuse_binding binding;
    tfuse_judge *judge;
    tfuse_choice trial;
    struct seed {
        tfuse_choice choice;
        int tile[3], splits;
    } seeds[SEEDS], *improving;
};

bool tfuse_bind(tfuse_binding *b, const tfuse_choice *choice) {
    *b = (tfuse_binding){
        b->problem, b->gpu,  b->images,  b->backwards,
        b->pack,    b->blas, b->scratch, .call = {.cluster = 1, .arguments = b->call.arguments}};
    return choice->family->bind(b, choice->configuration) && b->call.threads <= b->kernel->most_threads &&
           b->call.shared_bytes <= b->gpu->shared_per_block && b->call.blocks <= INT32_MAX;
}

// The one of the same tile, or else the slowest.
static struct seed *rival(tfuse_search *search) {
    const tfuse_binding *b = &search->binding;
    struct seed *slowest = search->seeds;
    for (struct seed *seed = search->seeds; seed < search->seeds + SEEDS; seed++) {
        if (seed->splits == b->splits && !memcmp(seed->tile, b->tile, sizeof b->tile)) return seed;
        if (seed->choice.microseconds > slowest->choice.microseconds) slowest = seed;
    }
    return slowest;
}

double tfuse_offer(tfuse_search *search, const void *configuration) {
    tfuse_binding *b = &search->binding;
    tfuse_choice *trial = &search->trial;
    memcpy(trial->configuration, configuration, trial->family->configuration_bytes);
    if (!tfuse_bind(b, trial)) return INFINITY;
    trial->shares = b->shares;
    trial->microseconds = search->judge ? search->judge(b, trial) : trial->family->cost(b);
    struct seed *seed = search->improving ? search->improving : rival(search);
    if (trial->microseconds < seed->choice.microseconds)
        *seed = (struct seed){*trial, {b->tile[0], b->tile[1], b->tile[2]}, b->splits};
    return trial->microseconds;
}

tfuse_choice tfuse_search_family(const tfuse_family *family, const tfuse_problem *problem,
                                 const tfuse_cuda_device *gpu, tfuse_judge *judge) {
    _Alignas(64) char arguments[TFUSE_ARGUMENT_BYTES];
    tfuse_choice best = {family, .microseconds = INFINITY};
    tfuse_search search = {
        {problem, gpu, problem->stages->output.n, .call.arguments = arguments}, judge, best};
    for (int i = 0; i < SEEDS; i++) search.seeds[i].choice = best;
    if (family->joins == problem->is_leg) family->candidates(problem, gpu, &search);
    for (struct seed *seed = search.seeds; seed < search.seeds + SEEDS; seed++) {
        search.improving = seed;
        for (double before = INFINITY; family->neighbours && seed->choice.microseconds < 0.995 * before;) {
            const tfuse_choice start = seed->choice;
            before = start.microseconds;
            family->neighbours(problem, start.configuration, &search);
        }
        if (seed->choice.microseconds < best.microseconds) best = seed->choice;
    }
    return best;
}
