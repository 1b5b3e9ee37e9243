// Eight threads on one model, each creating its contexts while the others run theirs.
#include "engine/lock.h"
#include "engine/model.h"
#include "tests/support/check.h"
#include "tests/support/sketch.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 8, ROUNDS = 3, IMAGES = 3 };

#ifdef TFUSE_EMULATED // which runs one kernel at a time, so that more runs would meet nothing new
enum { RUNS = 2 };
#else
enum { RUNS = 10 };
#endif

typedef struct {
    tfuse_model *model;
    tfuse_options options;
    pthread_barrier_t *start;
    int index;
    float scores[IMAGES][SKETCH_CLASSES];
    tfuse_prediction best;
    char problem[256];
} worker;

static bool run_once(worker *w, tfuse_context *context, const float *input) {
    tfuse_image image = {(const unsigned char *)input, 23, 19};
    return tfuse_run(context, input, IMAGES, (float *[]){(float *)w->scores, NULL}) == TFUSE_OK &&
           tfuse_classify(context, &image, 1, 1, &w->best) == TFUSE_OK;
}

static bool error_is_own(const worker *w, tfuse_context *context, const float *input) {
    char want[32];
    snprintf(want, sizeof want, "count is %d,", -1 - w->index);
    return tfuse_run(context, input, -1 - w->index, (float *[2]){0}) != TFUSE_OK &&
           strstr(tfuse_last_error(), want);
}

static void *work(void *argument) {
    worker *w = argument;
    float *input = sketch_values((size_t)IMAGES * SKETCH_INPUT, (uint64_t)w->index);
    if (w->start) pthread_barrier_wait(w->start);
    bool ok = true;
    for (int round = 0; ok && round < (w->start ? ROUNDS : 1); round++) {
        tfuse_context *context = NULL;
        char *json = NULL;
        ok = tfuse_context_create(w->model, &w->options, &context) == TFUSE_OK &&
             tfuse_context_describe(context, &json) == TFUSE_OK;
        for (int run = 0; ok && run < RUNS; run++)
            ok = run_once(w, context, input) && error_is_own(w, context, input);
        if (!ok) snprintf(w->problem, sizeof w->problem, "failed: %s", tfuse_last_error());
        tfuse_free(json);
        tfuse_context_free(context);
    }
    free(input);
    return NULL;
}

static void check_threads_on(tfuse_device_kind device) {
    tfuse_model *shared = tfuse_model_adopt(sketch_classifier()),
                *own = tfuse_model_adopt(sketch_classifier());
    worker serial[THREADS], parallel[THREADS];
    pthread_t threads[THREADS];
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        tfuse_options options = {sizeof options, device, .threads = 1 + i % 2, .batch = 1 + i % 3,
                                 .flags = i == 7 ? TFUSE_NO_FUSION : 0};
        serial[i] = (worker){own, options, NULL, i};
        parallel[i] = (worker){shared, options, &start, i};
        work(&serial[i]);
    }
    for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, work, &parallel[i]) == 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&start);
    tfuse_model_free(shared);
    tfuse_model_free(own);
    for (int i = 0; i < THREADS; i++) {
        const worker *got = &parallel[i], *want = &serial[i];
        CHECK_THAT(!got->problem[0] && !want->problem[0], "thread %d %s %s", i, got->problem, want->problem);
        CHECK(relative_error((const float *)got->scores, (const float *)want->scores,
                             (size_t)IMAGES * SKETCH_CLASSES) == 0);
        CHECK(got->best.index == want->best.index && got->best.probability == want->best.probability);
    }
}

TEST(eight_threads_equal_one_on_the_cpu) {
    check_threads_on(TFUSE_DEVICE_CPU);
}

TEST(eight_threads_equal_one_in_gpu_embedding) {
    if (!sketch_has_gpu()) SKIP("no GPU");
    check_threads_on(TFUSE_DEVICE_CUDA);
}

// As a thread does while it packs weights.
static void *hold_the_model(void *argument) {
    worker *w = argument;
    tfuse_lock(&w->model->lock);
    pthread_barrier_wait(w->start);
    usleep(50 * 1000);
    tfuse_unlock(&w->model->lock);
    return NULL;
}

TEST(a_child_forked_while_a_context_is_made_can_make_its_own) {
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, 2);
    worker w = {
        tfuse_model_adopt(sketch_classifier()), {sizeof w.options, TFUSE_DEVICE_CPU, .threads = 1}, &start};
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, hold_the_model, &w) == 0);
    pthread_barrier_wait(&start);
    const pid_t child = fork();
    if (child == 0) {
        alarm(20);
        w.start = NULL;
        work(&w);
        _exit(w.problem[0] != 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    pthread_join(thread, NULL);
    pthread_barrier_destroy(&start);
    tfuse_model_free(w.model);
    CHECK_THAT(status == 0, "the child ended with %#x", status);
}
