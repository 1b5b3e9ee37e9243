// A launch whose thread blocks wait for each other, under all that could keep them waiting.
// check_sharing.py adds other processes and the host program's kernels.
#include "engine/context.h"
#include "tests/emulation/settings.h"
#include "tests/kernels/cases.h"
#include "tests/support/check.h"
#include "tests/support/sketch.h"

#ifdef TFUSE_CUDA
#include "engine/cuda/plan.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { CHANNELS = 128, SIDE = 7, VALUES = CHANNELS * SIDE * SIDE, CLASSES = 24 };

typedef struct {
    float values[CLASSES];
} scores;

static tfuse_graph *gated_blocks(void) {
    sketch s = sketch_begin(CHANNELS, SIDE, SIDE, 1);
    int x = 0;
    for (int i = 0; i < 2; i++) {
        const int wide = sketch_depthwise(&s, sketch_relu(&s, sketch_pointwise(&s, x, 5 * CHANNELS)), 5, 1);
        const int gated = sketch_squeeze_excite(&s, sketch_relu(&s, wide));
        x = sketch_pair(&s, &tfuse_op_add, sketch_pointwise(&s, gated, CHANNELS), x);
    }
    return sketch_end(&s, sketch_pointwise(&s, sketch_mean(&s, x), CLASSES));
}

static bool has_relay(const tfuse_context *context) {
    for (int i = 0; i < context->plan.graph->node_count; i++)
        if (context->plan.steps[i].joined) return true;
    return false;
}

// `check` gets an input, and the scores of its first run.
static void with_relay(void (*check)(tfuse_context *context, float *input, const scores *first)) {
    tfuse_cuda_device gpu = {0};
    if (!case_has_gpu()) SKIP("no GPU");
    if (tfuse_cuda_describe(0, &gpu) || !tfuse_is_hopper(&gpu) || gpu.has_small_arguments)
        SKIP("it needs a Hopper, and CUDA 12.1");
    tfuse_context *context =
        sketch_context(gated_blocks(), (tfuse_options){.device = TFUSE_DEVICE_CUDA, .batch = 1});
    float *input = sketch_values(VALUES, 2);
    scores first;
    const bool ready =
        context && has_relay(context) && tfuse_run(context, input, 1, (float *[]){first.values}) == TFUSE_OK;
    if (ready) check(context, input, &first);
    tfuse_context_free(context);
    free(input);
    CHECK(ready);
}

static bool has_bits(const scores *got, const scores *want) {
    return memcmp((const void *)got, (const void *)want, sizeof *got) == 0;
}

static bool gives(tfuse_context *context, const float *input, const scores *want) {
    scores got;
    return tfuse_run(context, input, 1, (float *[]){got.values}) == TFUSE_OK && has_bits(&got, want);
}

// A value that the last run left must never pass for this one's.
static void check_other_inputs(tfuse_context *context, float *input, const scores *first) {
    CHECK(sketch_matches_in_half(context));
    CHECK(gives(context, input, first));
}

TEST(gpu_relay_forgets_the_run_before) {
    with_relay(check_other_inputs);
}

// The last of these has the bits that stand for a missing value.
static void check_numbers(tfuse_context *context, float *input, const scores *first) {
    static const uint32_t words[] = {0x7f800000, 0x7fc00000, 0xffffffff};
    static float spoilt[VALUES];
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        scores got;
        for (int k = 0; k < VALUES; k++) memcpy(&spoilt[k], &words[i], sizeof(float));
        const tfuse_status status = tfuse_run(context, spoilt, 1, (float *[]){got.values});
        CHECK_THAT(status == TFUSE_ERROR_NUMERIC, "%x: status %d", words[i], status);
    }
    CHECK(gives(context, input, first));
}

TEST(gpu_relay_is_not_stalled_by_nan_or_infinity) {
    with_relay(check_numbers);
}

// On the caller's stream, where each call launches anew. `replays` is 0 for no capture.
static bool enqueues(tfuse_context *context, const float *input, int replays, const scores *want) {
    struct {
        float input[VALUES];
        scores got;
    } *pinned = NULL;
    tfuse_cuda_visit visit;
    void *stream = NULL, *graph = NULL;
    if (tfuse_cuda_enter(0, &visit)) return false;
    bool ok = !tfuse_cuda_stream_create(&stream) &&
              !tfuse_cuda_allocate_pinned(sizeof *pinned, (void **)&pinned) &&
              (!replays || !tfuse_cuda_capture_begin(stream));
    if (ok) {
        memcpy(pinned->input, input, sizeof pinned->input);
        ok = tfuse_enqueue(context, pinned->input, 1, (float *[]){pinned->got.values}, stream) == TFUSE_OK;
        if (replays) ok &= !tfuse_cuda_capture_end(stream, &graph);
    }
    do {
        if (ok && replays) pinned->got = (scores){0}, ok = !tfuse_cuda_graph_launch(graph, stream);
        ok = ok && !tfuse_cuda_stream_wait(stream) && has_bits(&pinned->got, want);
    } while (--replays > 0);
    tfuse_cuda_graph_destroy(graph), tfuse_cuda_stream_destroy(stream), tfuse_cuda_release_pinned(pinned);
    tfuse_cuda_leave(&visit);
    return ok;
}

static void check_capture(tfuse_context *context, float *input, const scores *first) {
    CHECK(enqueues(context, input, 2, first));
}

TEST(gpu_relay_replays_in_the_callers_graph) {
    with_relay(check_capture);
}

#ifdef TFUSE_EMULATED
static void check_refusal(tfuse_context *context, float *input, const scores *first) {
    const int all = emulated.multiprocessors;
    emulated.multiprocessors = 1;
    const bool ok = enqueues(context, input, 0, first);
    emulated.multiprocessors = all;
    CHECK(ok);
}

TEST(gpu_relay_runs_leg_by_leg_where_it_cannot_be_resident) {
    with_relay(check_refusal);
}
#else
typedef struct {
    tfuse_model *model;
    const float *input;
    const scores *want;
    bool ok;
} runner;

static void *run_often(void *argument) {
    runner *r = argument;
    tfuse_context *context = NULL;
    r->ok =
        tfuse_context_create(r->model, &(tfuse_options){sizeof(tfuse_options), TFUSE_DEVICE_CUDA, .batch = 1},
                             &context) == TFUSE_OK;
    for (int i = 0; r->ok && i < 200; i++) r->ok = gives(context, r->input, r->want);
    tfuse_context_free(context);
    return NULL;
}

static void check_threads(tfuse_context *context, float *input, const scores *first) {
    enum { THREADS = 8 };
    runner runners[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        runners[i] = (runner){context->model, input, first};
        if (pthread_create(&threads[i], NULL, run_often, &runners[i])) abort();
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) CHECK_THAT(runners[i].ok, "thread %d", i);
}

TEST(gpu_relays_of_eight_threads_share_the_card) {
    with_relay(check_threads);
}
#endif
#endif
