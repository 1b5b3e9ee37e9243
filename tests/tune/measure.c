// Times schedules on the GPU: the tiles that the cost model likes, and then the neighbours of the fastest.
#include "engine/context.h"
#include "kernels/half.h"
#include "layers/chain_cuda.h"
#include "layers/conv_cuda.h"
#include "tests/seeded.h"
#include "tests/tune/tune.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CHAINS = 4096, MOST_TIMINGS = 1024, CANDIDATES = 80, CLIMBS = 3 };
static const size_t BUFFER_BYTES = (size_t)512 << 20;
static const double WORTH_TIMING = 2; // times the best prediction

static struct {
    FILE *file;
    const tfuse_target *target;
    tfuse_cuda_queue queue;
    char *input, *output, *weights, *gate; // random halves

    struct {
        tfuse_chain chain;
        timing best;
    } done[MOST_CHAINS];
    int done_count;

    // The chain in hand.
    tfuse_chain chain;
    timing timings[MOST_TIMINGS], candidates[MOST_TIMINGS];
    int count, candidate_count;
    double best_prediction;
} bench;

static void require(bool ok) {
    if (ok) return;
    fprintf(stderr, "tune: %s\n", tfuse_error_message());
    exit(1);
}

static void cuda(int code) {
    require(tfuse_cuda_check(code));
}

// One of a row of the same launch, in a graph that runs for about 100 microseconds.
static double time_launch(int (*launch)(const void *), const void *argument, double predicted) {
    const int repeats = (int)fmin(20, fmax(2, 100 / predicted));
    void *graph;
    cuda(tfuse_cuda_capture_begin(bench.queue.stream));
    for (int i = 0; i < repeats; i++) cuda(launch(argument));
    cuda(tfuse_cuda_capture_end(bench.queue.stream, &graph));
    double microseconds;
    cuda(tfuse_cuda_graph_launch(graph, bench.queue.stream));
    cuda(tfuse_cuda_graph_time(graph, bench.queue.stream, predicted > 60 ? 1 : 2, &microseconds));
    tfuse_cuda_graph_destroy(graph);
    return microseconds / repeats;
}

static int launch_fused(const void *layout) {
    const tfuse_fused_tensors tensors = {bench.input, bench.chain.residual ? bench.weights : NULL,
                                         bench.output, bench.gate, bench.chain.batch};
    return tfuse_fused_launch(layout, &tensors, &bench.queue);
}

static size_t pixel_count(void) {
    return (size_t)bench.chain.batch * bench.chain.height * bench.chain.width;
}

static int launch_blas(const void *product) {
    return tfuse_cuda_product_run(&bench.queue, bench.target->blas, product, pixel_count(), bench.input,
                                  bench.chain.residual ? bench.weights : NULL, bench.output);
}

static float time_blas(void) {
    const tfuse_stage *stage = &bench.chain.project;
    if (bench.chain.depthwise.outputs || bench.chain.widen.outputs || bench.chain.excite.outputs ||
        stage->groups != 1 || stage->window.size[0] * stage->window.stride[0] != 1 ||
        (stage->inputs | stage->outputs) % TFUSE_UNIT)
        return 0;
    const tfuse_activation_kind kind = stage->activation.kind;
    tfuse_cuda_product product = {true,
                                  stage->inputs,
                                  stage->outputs,
                                  kind == TFUSE_CLAMP  ? TFUSE_EPILOGUE_RELU
                                  : kind == TFUSE_GELU ? TFUSE_EPILOGUE_GELU_TANH
                                                       : TFUSE_EPILOGUE_NONE,
                                  bench.weights,
                                  bench.weights};
    cuda(tfuse_cuda_product_plan(bench.target->blas, &product, pixel_count()));
    return (float)time_launch(launch_blas, &product, tfuse_predict_blas(&bench.chain));
}

static double predict(const tfuse_schedule *schedule, tfuse_layout *layout) {
    if (!tfuse_lay_out(&bench.chain, schedule, bench.target->gpu, layout)) return INFINITY;
    return tfuse_predict_microseconds(layout, bench.target->gpu, &tfuse_fitted_costs);
}

// Keeps, for each tile shape and build that the search comes by, the schedule with the best prediction.
static double note_candidate(const tfuse_schedule *schedule, const void *argument) {
    (void)argument;
    tfuse_layout layout;
    const double predicted = predict(schedule, &layout);
    if (predicted > WORTH_TIMING * bench.best_prediction) return predicted;
    timing *kept = bench.candidates, *end = kept + bench.candidate_count;
    while (kept < end && (memcmp(&kept->schedule, schedule, offsetof(tfuse_schedule, warps)) != 0 ||
                          kept->schedule.build != schedule->build))
        kept++;
    if (kept == bench.candidates + MOST_TIMINGS) return predicted;
    if (kept == end || predicted < kept->microseconds) *kept = (timing){*schedule, (float)predicted};
    bench.candidate_count += kept == end;
    return predicted;
}

static double time_schedule(const tfuse_schedule *schedule, const void *argument) {
    (void)argument;
    for (int i = 0; i < bench.count; i++)
        if (!memcmp(&bench.timings[i].schedule, schedule, sizeof *schedule))
            return bench.timings[i].microseconds;
    tfuse_layout layout;
    const double predicted = predict(schedule, &layout);
    if (predicted > WORTH_TIMING * bench.best_prediction || bench.count == MOST_TIMINGS) return INFINITY;
    cuda(tfuse_fused_load(&layout, bench.target->gpu));
    bench.timings[bench.count] = (timing){*schedule, (float)time_launch(launch_fused, &layout, predicted)};
    return bench.timings[bench.count++].microseconds;
}

static timing search(const tfuse_chain *chain, tfuse_schedule chosen) {
    bench.chain = *chain, bench.count = 0;
    tfuse_stage *stages[] = {&bench.chain.lead,    &bench.chain.expand, &bench.chain.depthwise,
                             &bench.chain.squeeze, &bench.chain.excite, &bench.chain.widen,
                             &bench.chain.project};
    for (size_t i = 0; i < sizeof stages / sizeof stages[0]; i++)
        stages[i]->weights = bench.weights + (i << 24);
    bench.chain.norm.weights = bench.weights;

    timing best = {chosen, (float)time_schedule(&chosen, NULL)};
    bench.candidate_count = 0;
    tfuse_search_schedules(chain, &chosen, note_candidate, NULL);
    timing *candidates = bench.candidates;
    qsort(candidates, (size_t)bench.candidate_count, sizeof(timing), faster);
    const int count = bench.candidate_count < CANDIDATES ? bench.candidate_count : CANDIDATES;
    for (int i = 0; i < count; i++)
        candidates[i].microseconds = (float)time_schedule(&candidates[i].schedule, NULL);
    qsort(candidates, (size_t)count, sizeof(timing), faster);
    for (timing *start = candidates; start < candidates + CLIMBS && start < candidates + count; start++) {
        start->microseconds =
            (float)tfuse_improve_schedule(chain, &start->schedule, start->microseconds, time_schedule, NULL);
        if (start->microseconds < best.microseconds) best = *start;
    }

    const timed_chain header = {*chain, time_blas(), bench.count};
    fwrite(&header, sizeof header, 1, bench.file);
    fwrite(bench.timings, sizeof(timing), (size_t)bench.count, bench.file);
    fflush(bench.file);
    print_chain(stdout, chain);
    printf(": chosen %.1f, best %.1f ", bench.timings[0].microseconds, best.microseconds);
    print_schedule(stdout, &best.schedule);
    printf(header.blas_microseconds > 0 ? " cuBLASLt %.1f\n" : "\n", header.blas_microseconds);
    return best;
}

static double choose_by_timing(const tfuse_chain *chain, const tfuse_cuda_device *device,
                               tfuse_schedule *schedule) {
    int i = 0;
    while (i < bench.done_count && !same_chain(&bench.done[i].chain, chain)) i++;
    if (i == bench.done_count) {
        bench.best_prediction = tfuse_choose_schedule(chain, device, schedule);
        if (isinf(bench.best_prediction) || i == MOST_CHAINS) return bench.best_prediction;
        bench.done[i].chain = *chain;
        bench.done[bench.done_count++].best = search(chain, *schedule);
    }
    *schedule = bench.done[i].best.schedule;
    return bench.done[i].best.microseconds;
}

static char *random_buffer(int device) {
    enum { HALVES = 1 << 20 };
    static uint16_t halves[HALVES];
    for (int i = 0; i < HALVES; i++) halves[i] = tfuse_half_from_float((float)(drand48() - 0.5) / 4);
    void *buffer;
    cuda(tfuse_cuda_allocate(device, BUFFER_BYTES, &buffer));
    cuda(tfuse_cuda_copy(device, buffer, halves, sizeof halves));
    for (size_t filled = sizeof halves; filled < BUFFER_BYTES; filled *= 2)
        cuda(tfuse_cuda_copy(device, (char *)buffer + filled, buffer, filled));
    return buffer;
}

static tfuse_graph *seeded_graph(const char *architecture) {
    char config[512];
    snprintf(config, sizeof config,
             "{\"architecture\": \"%s\", \"num_classes\": 1000, \"pretrained_cfg\": {\"input_size\": [3, "
             "224, 224], \"crop_pct\": 0.875,"
             "\"interpolation\": \"bicubic\", \"mean\": [0.5, 0.5, 0.5], \"std\": [0.5, 0.5, 0.5]}}",
             architecture);
    tfuse_graph *graph =
        graph_from_config(config, strlen(config), &(tfuse_tensor_source){seeded_tensor, NULL});
    require(graph);
    return graph;
}

int write_model(const char *architecture, const char *path) {
    tfuse_graph *graph = seeded_graph(architecture);
    require(tfuse_graph_save(graph, path, false));
    tfuse_graph_free(graph);
    return 0;
}

// Prepares each step again, with a scheduler that measures.
static void measure_context(tfuse_context *context) {
    static const tfuse_scheduler scheduler = {choose_by_timing};
    tfuse_target target = context->target;
    target.scheduler = &scheduler;
    bench.target = &target;
    for (int i = 1; i < context->plan.graph->node_count; i++) {
        tfuse_step step = context->plan.steps[i];
        step.state = NULL, step.launch_count = 0, step.scratch_bytes = 0;
        context->preparing = i, context->preparing_count = 1;
        require(step.node->op->prepare_cuda(&step, &target));
        free(step.state);
    }
    bench.target = NULL;
}

int measure(const char *path, char **models, int count) {
    tfuse_cuda_device device;
    tfuse_cuda_visit visit;
    cuda(tfuse_cuda_describe(0, &device));
    cuda(tfuse_cuda_enter(0, &visit));
    cuda(tfuse_cuda_stream_create(&bench.queue.stream));
    bench.queue.dependent_launch = device.capability >= 90;
    bench.input = random_buffer(0), bench.output = random_buffer(0), bench.weights = random_buffer(0),
    bench.gate = random_buffer(0);
    bench.file = fopen(path, "wb");
    require(bench.file || tfuse_fail(TFUSE_FAULT_IO, "cannot write %s", path));
    fwrite(&device, sizeof device, 1, bench.file);

    for (int i = 0; i < count; i++) {
        printf("== %s\n", models[i]);
        char *batch = strchr(models[i], ':');
        if (batch) *batch++ = '\0';
        const tfuse_options options = {sizeof options, .device = TFUSE_DEVICE_CUDA,
                                       .batch = batch ? (int)strtol(batch, NULL, 10) : 1};
        tfuse_model *model = tfuse_model_adopt(seeded_graph(models[i]));
        tfuse_context *context = NULL;
        require(model && tfuse_context_create(model, &options, &context) == TFUSE_OK);
        measure_context(context);
        tfuse_context_free(context);
        tfuse_model_free(model);
        fflush(stdout);
    }
    return fclose(bench.file) != 0;
}
