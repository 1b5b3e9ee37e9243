// The CUDA back end through the public calls, against the CPU's.
#include "engine/context.h"
#include "engine/image.h"
#include "tests/emulation/settings.h"
#include "tests/kernels/cases.h"
#include "tests/support/check.h"
#include "tests/support/sketch.h"

#ifdef TFUSE_CUDA
#include "engine/cuda/plan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// A model on both devices, and what a caller of tfuse_enqueue would hold. Memory is freed with the bench.
typedef struct {
    tfuse_context *cpu, *gpu;
    tfuse_cuda_visit visit;
    void *stream, *graph;
    void *pinned[16];
    int pinned_count;
} bench;

static void with_bench(tfuse_graph *graph, tfuse_options options, void (*check)(bench *)) {
    tfuse_model *model = graph ? tfuse_model_adopt(graph) : NULL;
    CHECK(model);
    bench b = {0};
    tfuse_options plain = {sizeof plain, TFUSE_DEVICE_CPU, .threads = 1};
    options.size = sizeof options;
    options.device = TFUSE_DEVICE_CUDA;
    bool ready = tfuse_context_create(model, &plain, &b.cpu) == TFUSE_OK &&
                 tfuse_context_create(model, &options, &b.gpu) == TFUSE_OK &&
                 tfuse_cuda_enter(0, &b.visit) == 0;
    if (ready) {
        ready = tfuse_cuda_stream_create(&b.stream) == 0;
        if (ready) check(&b);
        tfuse_cuda_graph_destroy(b.graph);
        tfuse_cuda_stream_destroy(b.stream);
        for (int i = 0; i < b.pinned_count; i++) tfuse_cuda_release_pinned(b.pinned[i]);
        tfuse_cuda_leave(&b.visit);
    }
    tfuse_context_free(b.cpu);
    tfuse_context_free(b.gpu);
    tfuse_model_free(model);
    CHECK(ready);
}

// Memory that both sides can reach, so that the tests need no copies.
static void *pinned(bench *b, size_t bytes) {
    void **memory = &b->pinned[b->pinned_count++];
    if (tfuse_cuda_allocate_pinned(bytes, memory) != 0) abort();
    return memset(*memory, 0, bytes);
}

static float *pinned_noise(bench *b, size_t count, uint64_t seed) {
    float *values = pinned(b, count * sizeof(float));
    for (size_t i = 0; i < count; i++) values[i] = random_float(&seed);
    return values;
}

static double bound(const bench *b) {
    return b->gpu->target.half ? 1e-2 : 1e-4;
}

static size_t output_values(const bench *b, int output) {
    return tfuse_info_values(tfuse_context_output(b->gpu, output));
}

// ---- Whole networks

enum { BATCH = 3, IMAGES = 5 }; // a full pass through the graph, and a smaller one of plain launches

static void check_classifier(bench *b) {
    float *input = pinned_noise(b, IMAGES * SKETCH_INPUT, 1), *want[2], *got[2];
    for (int i = 0; i < 2; i++) {
        want[i] = pinned(b, IMAGES * output_values(b, i) * sizeof(float));
        got[i] = pinned(b, IMAGES * output_values(b, i) * sizeof(float));
    }
    CHECK(tfuse_run(b->cpu, input, IMAGES, want) == TFUSE_OK &&
          tfuse_run(b->gpu, input, IMAGES, got) == TFUSE_OK);
    for (int i = 0; i < 2; i++) {
        double error = relative_error(got[i], want[i], IMAGES * output_values(b, i));
        CHECK_THAT(error <= bound(b), "output %d is off by %g", i, error);
    }
}

TEST(gpu_network_matches_the_cpu) {
    if (!case_has_gpu()) SKIP("no GPU");
    with_bench(sketch_classifier(), (tfuse_options){.batch = BATCH}, check_classifier);
    with_bench(sketch_classifier(), (tfuse_options){.batch = BATCH, .flags = TFUSE_NO_FUSION},
               check_classifier);
    with_bench(sketch_classifier(), (tfuse_options){.batch = BATCH, .precision = TFUSE_PRECISION_FP32},
               check_classifier);
}

// Blocks with scratch memory, a concat written in place, and a map as the output.
static tfuse_graph *many_launches(void) {
    sketch s = sketch_begin(3, 4, 4, 1);
    int x = sketch_relu(&s, sketch_conv(&s, 0, 8, 3, 2, 1));
    for (int i = 0; i < 2; i++) {
        int wide = sketch_depthwise(&s, sketch_relu(&s, sketch_pointwise(&s, x, 16)), 3, 1);
        x = sketch_scaling(&s, sketch_pointwise(&s, sketch_squeeze_excite(&s, wide), 8), &tfuse_op_grn);
    }
    return sketch_end(
        &s, sketch_pair(&s, &tfuse_op_concat, sketch_pointwise(&s, x, 8), sketch_conv(&s, x, 16, 3, 1, 1)));
}

// Floats and bytes, staged and read in place, against one stream; and fewer images against the CPU.
static void check_tracks(bench *b) {
    const int batch = b->gpu->plan.batch;
    const size_t inputs = batch * tfuse_info_values(&b->gpu->input), count = batch * output_values(b, 0);
    CHECK(b->gpu->plan.layouts[0].tracks == 2);
    float *input = pinned_noise(b, inputs + 1, 1), *want = pinned(b, count * sizeof(float)),
          *got = pinned(b, count * sizeof(float));
    for (int shift = 0; shift < 2; shift++) {
        CHECK(tfuse_enqueue(b->gpu, input + shift, batch, &want, b->stream) == TFUSE_OK &&
              tfuse_cuda_stream_wait(b->stream) == 0);
        CHECK(tfuse_run(b->gpu, input + shift, batch, &got) == TFUSE_OK &&
              memcmp(got, want, count * sizeof(float)) == 0);
        const tfuse_feed feed = {batch, .pixels = (unsigned char *)input + shift};
        CHECK(b->gpu->backend->run(b->gpu->device, &feed, &got));
        CHECK(b->gpu->backend->run(b->gpu->device, &(tfuse_feed){batch - 1, .pixels = feed.pixels}, &want));
        CHECK(memcmp(got, want, (count - count / batch) * sizeof(float)) == 0);
    }
    CHECK(tfuse_run(b->cpu, input, batch / 2, &want) == TFUSE_OK &&
          tfuse_run(b->gpu, input, batch / 2, &got) == TFUSE_OK);
    CHECK(relative_error(got, want, count / 2) <= bound(b));
    double microseconds = 0;
    CHECK(b->gpu->backend->time(b->gpu->device, &microseconds, 1) && microseconds > 0);
}

TEST(gpu_two_tracks_give_the_bits_of_one) {
    if (!case_has_gpu()) SKIP("no GPU");
    with_bench(many_launches(), (tfuse_options){.batch = 64}, check_tracks);
}

static void check_dependent_launch(bench *b) {
    size_t bytes = BATCH * SKETCH_CLASSES * sizeof(float);
    float *input = pinned_noise(b, BATCH * SKETCH_INPUT, 2), *want[2] = {pinned(b, bytes)},
          *got[2] = {pinned(b, bytes)};
    tfuse_options options = {sizeof options, TFUSE_DEVICE_CUDA, .batch = BATCH,
                             .flags = TFUSE_NO_DEPENDENT_LAUNCH};
    tfuse_context *in_order = NULL;
    bool ran = tfuse_context_create(b->gpu->model, &options, &in_order) == TFUSE_OK &&
               tfuse_run(in_order, input, BATCH, want) == TFUSE_OK;
    tfuse_context_free(in_order);
    CHECK(ran);
    for (int i = 0; i < 3; i++)
        CHECK(tfuse_run(b->gpu, input, BATCH, got) == TFUSE_OK && memcmp(got[0], want[0], bytes) == 0);
}

TEST(gpu_dependent_launch_changes_no_bit) {
    if (!case_has_gpu()) SKIP("no GPU");
    with_bench(sketch_classifier(), (tfuse_options){.batch = BATCH}, check_dependent_launch);
}

static void check_capture(bench *b) {
    enum { COUNT = BATCH - 1 };
    size_t bytes = COUNT * SKETCH_CLASSES * sizeof(float);
    float *input = pinned(b, COUNT * SKETCH_INPUT * sizeof(float)), *want[2] = {pinned(b, bytes)},
          *got[2] = {pinned(b, bytes)};
    CHECK(tfuse_cuda_capture_begin(b->stream) == 0);
    tfuse_status status = tfuse_enqueue(b->gpu, input, COUNT, got, b->stream);
    CHECK(tfuse_cuda_check(tfuse_cuda_capture_end(b->stream, &b->graph)) && status == TFUSE_OK);
    for (uint64_t replay = 0, seed = 3; replay < 2; replay++) {
        for (int i = 0; i < COUNT * SKETCH_INPUT; i++) input[i] = random_float(&seed);
        CHECK(tfuse_cuda_graph_launch(b->graph, b->stream) == 0 && tfuse_cuda_stream_wait(b->stream) == 0);
        CHECK(tfuse_run(b->gpu, input, COUNT, want) == TFUSE_OK && memcmp(got[0], want[0], bytes) == 0);
    }
}

TEST(gpu_enqueue_replays_in_the_callers_graph) {
    if (!case_has_gpu()) SKIP("no GPU");
    with_bench(sketch_classifier(), (tfuse_options){.batch = BATCH}, check_capture);
}

static void check_other_work_during_capture(bench *b) {
    float *input = pinned_noise(b, SKETCH_INPUT, 4), *scores[2] = {pinned(b, SKETCH_CLASSES * sizeof(float))};
    tfuse_options options = {sizeof options, TFUSE_DEVICE_CUDA, .precision = TFUSE_PRECISION_FP32};
    tfuse_context *other = NULL;
    CHECK(tfuse_cuda_capture_begin(b->stream) == 0);
    bool ok = tfuse_enqueue(b->gpu, input, 1, scores, b->stream) == TFUSE_OK &&
              tfuse_context_create(b->gpu->model, &options, &other) == TFUSE_OK &&
              tfuse_run(other, input, 1, scores) == TFUSE_OK;
    tfuse_context_free(other);
    CHECK(tfuse_cuda_check(tfuse_cuda_capture_end(b->stream, &b->graph)) && ok);
}

TEST(gpu_contexts_come_and_go_while_a_stream_captures) {
    if (!case_has_gpu()) SKIP("no GPU");
    with_bench(sketch_classifier(), (tfuse_options){0}, check_other_work_during_capture);
}

// ---- Inputs, seen through a network that changes nothing

static tfuse_graph *mirror(int channels, int height, int width, tfuse_crop_mode crop,
                           tfuse_interpolation filter) {
    sketch s = sketch_begin(channels, height, width, 1);
    tfuse_graph *graph =
        sketch_end(&s, sketch_node(&s, 0, (tfuse_node){.op = &tfuse_op_shuffle, .groups = 1}));
    if (graph)
        graph->preprocessing = (tfuse_preprocessing){
            {width + 3, width + 3}, filter, crop, {0.4F, 0.5F, 0.6F}, {0.2F, 0.25F, 0.3F}};
    return graph;
}

// One step of a byte is at least 0.013 here, so this tells bytes apart in either precision.
static bool is_normalised(const bench *b, const float *got, const unsigned char *rgb, size_t images) {
    const tfuse_preprocessing *rule = &b->gpu->plan.graph->preprocessing;
    size_t area = output_values(b, 0) / 3;
    for (size_t i = 0; i < images * area * 3; i++) {
        size_t pixel = i / 3, c = i % 3;
        float want = ((float)rgb[i] / 255 - rule->mean[c]) / rule->std[c],
              value = got[(pixel / area * 3 + c) * area + pixel % area];
        if (!(fabsf(value - want) <= (b->gpu->target.half ? 2e-3F : 1e-5F)))
            return tfuse_fail(TFUSE_FAULT_NUMERIC, "image %zu, pixel %zu, channel %zu is %g, not %g",
                              pixel / area, pixel % area, c, value, want);
    }
    return true;
}

static unsigned char *pinned_bytes(bench *b, size_t count) {
    unsigned char *bytes = pinned(b, count);
    uint64_t seed = 5;
    for (size_t i = 0; i < count; i++) bytes[i] = (unsigned char)random_bits(&seed);
    return bytes;
}

// Memory that is aligned is read in place, and other memory is staged.
static void check_floats(bench *b) {
    int batch = b->gpu->plan.batch;
    size_t count = batch * output_values(b, 0);
    float *input = pinned_noise(b, count + 1, 6), *got = pinned(b, count * sizeof(float));
    for (int shift = 0; shift < 2; shift++) {
        CHECK(tfuse_run(b->gpu, input + shift, batch, &got) == TFUSE_OK);
        CHECK(relative_error(got, input + shift, count) <= (b->gpu->target.half ? 5e-4 : 0));
    }
}

static void check_bytes(bench *b) {
    int batch = b->gpu->plan.batch;
    size_t count = batch * output_values(b, 0);
    unsigned char *rgb = pinned_bytes(b, count + 1);
    float *got = pinned(b, count * sizeof(float));
    for (int shift = 0; shift < 2; shift++) {
        CHECK(b->gpu->backend->run(b->gpu->device, &(tfuse_feed){batch, .pixels = rgb + shift}, &got));
        CHECK(is_normalised(b, got, rgb + shift, batch));
    }
}

TEST(gpu_inputs_arrive_whole) {
    if (!case_has_gpu()) SKIP("no GPU");
    for (tfuse_precision precision = TFUSE_PRECISION_FP16; precision <= TFUSE_PRECISION_FP32; precision++) {
        tfuse_options options = {.precision = precision, .batch = 3};
        with_bench(mirror(1, 1, 1, 0, 0), options, check_floats);
        with_bench(mirror(17, 5, 7, 0, 0), options, check_floats);
        with_bench(mirror(3, 1, 1, 0, 0), options, check_bytes);
        with_bench(mirror(3, 23, 19, 0, 0), options, check_bytes);
    }
}

// Every run has other bytes in every place, so a kernel that outruns the host shows.
static void check_fresh_bytes(bench *b) {
    enum { SHIFTS = 5 };
    const size_t count = output_values(b, 0);
    unsigned char *rgb = pinned_bytes(b, count + SHIFTS);
    float *got = pinned(b, count * sizeof(float));
#ifdef TFUSE_EMULATED
    const int runs = 3;
#else
    const int runs = 2000;
#endif
    for (int i = 0; i < runs; i++) {
        CHECK(tfuse_run_prepared(b->gpu, rgb + i % SHIFTS, 1, &got) == TFUSE_OK);
        CHECK(is_normalised(b, got, rgb + i % SHIFTS, 1));
    }
}

TEST(gpu_small_batch_waits_for_its_pixels) {
    if (!case_has_gpu()) SKIP("no GPU");
    with_bench(mirror(3, 150, 171, 0, 0), (tfuse_options){.batch = 1}, check_fresh_bytes);
#ifdef TFUSE_EMULATED
    emulated.launches_block = true;
    with_bench(mirror(3, 150, 171, 0, 0), (tfuse_options){.batch = 1}, check_fresh_bytes);
    emulated.launches_block = false;
#endif
}

static void check_overflow(bench *b) {
    const size_t count = b->gpu->plan.batch * output_values(b, 0);
    float *input = pinned_noise(b, count, 8), *got = pinned(b, count * sizeof(float));
    const float values[] = {1e6F, 1, -1e6F, NAN, 6e4F};
    for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
        input[count - 1] = values[i];
        CHECK(tfuse_run(b->gpu, input, b->gpu->plan.batch, &got) ==
              (fabsf(values[i]) < 65504 ? TFUSE_OK : TFUSE_ERROR_NUMERIC));
    }
}

TEST(gpu_reports_an_output_that_is_not_finite) {
    if (!case_has_gpu()) SKIP("no GPU");
    with_bench(mirror(17, 5, 7, 0, 0), (tfuse_options){.batch = 3}, check_overflow);
}

TEST(gpu_large_inputs_are_staged_in_parts) {
    if (!case_has_gpu()) SKIP("no GPU");
    with_bench(mirror(64, 61, 63, 0, 0), (tfuse_options){.batch = 4}, check_floats);
    with_bench(mirror(3, 461, 457, 0, 0), (tfuse_options){.batch = 5}, check_bytes);
}

static void check_pictures(bench *b) {
    enum { COUNT = 70, LONGEST = 90 }; // more pictures than one launch takes
    const tfuse_tensor_info *input = tfuse_context_input(b->gpu);
    size_t values = output_values(b, 0);
    const unsigned char *noise = pinned_bytes(b, (size_t)LONGEST * (4 * LONGEST + 1) + COUNT);
    unsigned char *want = pinned(b, COUNT * values);
    float *got = pinned(b, COUNT * values * sizeof(float));
    tfuse_image images[COUNT];
    uint64_t seed = 7;
    for (int i = 0; i < COUNT; i++) {
        int longest = i % 5 ? 20 : LONGEST, width = 1 + (int)(random_bits(&seed) % longest),
            height = 1 + (int)(random_bits(&seed) % longest);
        images[i] = (tfuse_image){noise + i, width, height, i % 3 ? 0 : 4 * (size_t)width + 1, i % 4};
        CHECK(tfuse_image_fit(&images[i], &b->gpu->plan.graph->preprocessing, input->height, input->width,
                              want + i * values));
    }
    CHECK(tfuse_enqueue_images(b->gpu, images, COUNT, &got, b->stream) == TFUSE_OK &&
          tfuse_cuda_stream_wait(b->stream) == 0);
    CHECK(is_normalised(b, got, want, COUNT));
}

TEST(gpu_resizes_pictures_to_the_bytes_that_the_host_does) {
    if (!case_has_gpu()) SKIP("no GPU");
    for (tfuse_crop_mode crop = TFUSE_CROP_CENTER; crop <= TFUSE_CROP_BORDER; crop++) {
        with_bench(mirror(3, 9, 11, crop, TFUSE_BICUBIC), (tfuse_options){.batch = 70}, check_pictures);
        with_bench(mirror(3, 12, 12, crop, TFUSE_BILINEAR),
                   (tfuse_options){.batch = 70, .precision = TFUSE_PRECISION_FP32}, check_pictures);
    }
}

// ---- Timing

static void check_measure(bench *b) {
    char *json = NULL;
    CHECK(tfuse_context_measure(b->gpu, 0, true, &json) == TFUSE_OK);
    const char *pass = strstr(json, "\"median_us\":"), *launch = strstr(json, "\"us\":");
    bool timed = pass && launch && strtod(strchr(pass, ':') + 1, NULL) > 0 &&
                 strtod(strchr(launch, ':') + 1, NULL) > 0;
    tfuse_free(json);
    CHECK(timed);
}

TEST(gpu_passes_and_launches_are_timed) {
    if (!case_has_gpu()) SKIP("no GPU");
    sketch s = sketch_begin(3, 4, 4, 1);
    with_bench(sketch_end(&s, sketch_pointwise(&s, sketch_mean(&s, 0), 8)), (tfuse_options){.batch = 2},
               check_measure);
}
#else
TEST(gpu_back_end) {
    SKIP("built without CUDA");
}
#endif
