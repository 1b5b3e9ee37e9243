// Times configurations on GPU 0, on random data.
//
// Launches take turns in three regions of memory, each reading where the last one wrote. So L2 holds what it
// would in a network: a small input, and none or only the end of a large one.

#include "kernels/half.h"
#include "tests/kernels/tune/tune.h"
#include "tests/support/check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { REGIONS = 3, REGION_BYTES = 1 << 30 };

static struct {
    tfuse_cuda_queue queue;
    tfuse_cuda_blas blas;
    char *regions[REGIONS], *weights;
} bench;

static void require_cuda(int code) {
    require(tfuse_cuda_check(code));
}

static void fill_with_noise(char *region) {
    static uint16_t halves[1 << 20];
    uint64_t seed = 1;
    for (size_t i = 0; !halves[sizeof halves / 2 - 1]; i++)
        halves[i] = tfuse_half_from_float(random_float(&seed) / 8);
    require_cuda(tfuse_cuda_copy(0, region, halves, sizeof halves));
    for (size_t filled = sizeof halves; filled < REGION_BYTES; filled *= 2)
        require_cuda(tfuse_cuda_copy(0, region + filled, region, filled));
}

static void open_bench(void) {
    tfuse_cuda_visit visit;
    require_cuda(tfuse_cuda_enter(0, &visit));
    require_cuda(tfuse_cuda_stream_create(&bench.queue.stream));
    bench.queue.dependent_launch = all.gpu.capability >= 90;
    for (int i = 0; i <= REGIONS; i++) {
        char **region = i < REGIONS ? &bench.regions[i] : &bench.weights;
        require_cuda(tfuse_cuda_allocate(0, REGION_BYTES, (void **)region));
        fill_with_noise(*region);
    }
}

static const void *any_weights(tfuse_binding *b, const tfuse_stage *stage, const tfuse_packer *packer,
                               int variant) {
    (void)packer, (void)variant;
    return bench.weights + (stage - b->problem->stages) * (REGION_BYTES / TFUSE_MOST_STAGES & -256);
}

static void *take(char **next, const tfuse_tensor *value) {
    char *data = *next;
    *next += (tfuse_tensor_pixels(value) * value->pitch * tfuse_type_bytes(value->type) + 255) / 256 * 256;
    return value->pitch ? data : NULL;
}

// Shares have no room here but what lies beyond the other values.
static void place_values(tfuse_problem *problem, int turn) {
    char *inputs = bench.regions[turn], *outputs = bench.regions[(turn + 1) % REGIONS],
         *others = bench.regions[(turn + 2) % REGIONS];
    void *places[3 * TFUSE_MOST_STAGES] = {0}, **by_source = places + (size_t)2 * TFUSE_MOST_STAGES;
    for (int i = 0; i < problem->count; i++) {
        tfuse_stage *stage = &problem->stages[i];
        for (int k = 0; k < 1 + !!stage->second.c; k++) {
            tfuse_tensor *value = k ? &stage->second : &stage->input;
            const bool main = problem->form[i] == 'x' || (!k && problem->form[i] != 't');
            if (!by_source[stage->sources[k]])
                by_source[stage->sources[k]] = take(main ? &inputs : &others, value);
            value->data = by_source[stage->sources[k]];
        }
        stage->output.data = by_source[i] = take(&outputs, &stage->output);
    }
}

static double time_capture(const tfuse_problem *given, const tfuse_choice *choice) {
    void *graph;
    double microseconds;
    require_cuda(tfuse_cuda_capture_end(bench.queue.stream, &graph));
    require_cuda(tfuse_cuda_graph_launch(graph, bench.queue.stream));
    const int code =
        tfuse_cuda_graph_time(graph, bench.queue.stream, choice->microseconds < 20 ? 2 : 1, &microseconds);
    if (code) print_problem(given), printf(": %s failed\n", choice->family->name);
    require_cuda(code);
    tfuse_cuda_graph_destroy(graph);
    return microseconds;
}

// One of a row of launches, in a graph of at least 40 microseconds.
static double time_choice(const tfuse_problem *given, const tfuse_choice *choice) {
    static _Alignas(64) char arguments[TFUSE_ARGUMENT_BYTES];
    const int repeats = choice->microseconds < 7    ? 4 * REGIONS
                        : choice->microseconds < 80 ? 2 * REGIONS
                                                    : REGIONS;
    tfuse_problem problem = *given;
    tfuse_binding b = {&problem,
                       &all.gpu,
                       problem.stages->output.n,
                       false,
                       any_weights,
                       &bench.blas,
                       bench.regions[0] + REGION_BYTES / 2,
                       .call.arguments = arguments};
    for (int i = -1; i < repeats; i++, b.backwards ^= true) {
        place_values(&problem, (i + REGIONS) % REGIONS);
        if (!tfuse_bind(&b, choice)) abort();
        if (b.kernel->load) require_cuda(b.kernel->load(&b.call, &all.gpu));
        require_cuda(i < 0 ? tfuse_cuda_capture_begin(bench.queue.stream)
                           : b.kernel->launch(&b.call, &bench.queue));
    }
    return time_capture(given, choice) / repeats;
}

// As many legs as a launch takes, none of which reads another's output.
static double time_leg(const tfuse_problem *given, const tfuse_choice *choice) {
    enum { REPEATS = 24 };
    static _Alignas(64) char arguments[TFUSE_ARGUMENT_BYTES];
    tfuse_problem problem = *given;
    tfuse_binding b = {&problem, &all.gpu,    problem.stages->output.n,
                       false,    any_weights, .call.arguments = arguments};
    place_values(&problem, 0);
    if (!tfuse_bind(&b, choice)) abort();
    require_cuda(b.kernel->load(&b.call, &all.gpu));
    tfuse_call calls[REPEATS];
    for (int i = 0; i < REPEATS; i++)
        calls[i] = b.call, calls[i].next = i + 1 < REPEATS ? &calls[i + 1] : NULL;
    require_cuda(tfuse_cuda_capture_begin(bench.queue.stream));
    require_cuda(b.kernel->launch(calls, &bench.queue));
    return time_capture(given, choice) / REPEATS;
}

// ---- What to time

typedef struct {
    tfuse_choice *choices;
    int count;
} list;

static _Thread_local list offered;

static double judge_and_note(const tfuse_binding *b, const tfuse_choice *choice) {
    offered.choices = grow(offered.choices, offered.count, sizeof *choice);
    offered.choices[offered.count] = *choice;
    return offered.choices[offered.count++].microseconds = choice->family->cost(b);
}

static bool holds(const tfuse_choice *choices, int count, const tfuse_choice *choice) {
    for (int i = 0; i < count; i++)
        if (choices[i].family == choice->family &&
            !memcmp(choices[i].configuration, choice->configuration, sizeof choice->configuration))
            return true;
    return false;
}

// The model's favourite, and then its favourites under more and more noise. A family that is far behind gets
// only the first.
static void pick(const timed_problem *timed, const tfuse_family *family, int each, list *picked) {
    offered.count = 0;
    tfuse_search_family(family, &timed->problem, &all.gpu, judge_and_note);
    if (best_time(timed, family) > 1.3 * best_time(timed, NULL) && isfinite(best_time(timed, family)))
        each = 1;
    for (int round = 0; round < each; round++) {
        const tfuse_choice *best = NULL;
        double least = INFINITY;
        for (const tfuse_choice *choice = offered.choices; choice < offered.choices + offered.count;
             choice++) {
            if (choice->microseconds > 3 * least) continue;
            const double time =
                choice->microseconds * noise((uint64_t)(timed->count + round) << 32, choice->configuration,
                                             sizeof choice->configuration, 0.25 * round / each);
            if (time < least && (!round || !(holds(timed->timings, timed->count, choice) ||
                                             holds(picked->choices, picked->count, choice))))
                least = time, best = choice;
        }
        if (!best || holds(timed->timings, timed->count, best)) continue;
        picked->choices = grow(picked->choices, picked->count, sizeof *best);
        picked->choices[picked->count++] = *best;
    }
}

typedef struct {
    list *picked;
    int each;
} picking;

// A family that is predicted to be hopeless is not timed, and a problem that weighs little gets fewer
// timings.
static void pick_for_problem(const void *argument, int task, int thread) {
    const picking *p = argument;
    const timed_problem *timed = all.problems[task];
    double predicted[MOST_FAMILIES] = {0}, least = INFINITY;
    (void)thread;
    if (!timed->wanted) return;
    for (int i = 0; tfuse_families[i]; i++)
        least = fmin(
            least, predicted[i] =
                       tfuse_search_family(tfuse_families[i], &timed->problem, &all.gpu, NULL).microseconds);
    for (int i = 0; tfuse_families[i]; i++)
        if (predicted[i] < 2.5 * least)
            pick(timed, tfuse_families[i],
                 (int)ceil(p->each * fmin(1, sqrt(timed->weight / 0.05)) * pow(least / predicted[i], 2)),
                 &p->picked[task]);
}

void measure(int each) {
    if (!bench.weights) open_bench();
    const picking p = {tfuse_allocate((size_t)all.problem_count, sizeof *p.picked), each};
    int total = 0;
    require(p.picked);
    tfuse_cpu_pool_run(all.pool, all.problem_count, pick_for_problem, &p);
    for (int i = 0; i < all.problem_count; i++) {
        timed_problem *timed = all.problems[i];
        for (tfuse_choice *choice = p.picked[i].choices; p.picked[i].count--; choice++, total++) {
            choice->microseconds = (timed->problem.is_leg ? time_leg : time_choice)(&timed->problem, choice);
            timed->timings = grow(timed->timings, timed->count, sizeof *choice);
            timed->timings[timed->count++] = *choice;
        }
        free(p.picked[i].choices);
    }
    free(p.picked);
    printf("%d more timings, of %d problems in all\n", total, all.problem_count);
}
