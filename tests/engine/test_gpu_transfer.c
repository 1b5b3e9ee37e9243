// Every way of a batch to the GPU and back, against the CPU.
#include "tests/support/check.h"
#include "tests/support/sketch.h"

#include "engine/context.h"
#include "engine/cuda/backend.h"
#ifdef TFUSE_EMULATED
#include "tests/emulation/settings.h"
#endif

#include <stdlib.h>
#include <string.h>

enum { CHANNELS = 8, ROUNDS = 5 };

// It reads a grid of pixels that reaches every edge, and has launches enough for two tracks.
static tfuse_model *sampler(int side) {
    sketch s = sketch_begin(3, side, side, 1);
    int x = sketch_conv(&s, 0, CHANNELS, 1, (side - 1) / 3, 1);
    for (int i = 0; i < 8; i++)
        x = sketch_node(&s, x, (tfuse_node){.op = &tfuse_op_shuffle, .groups = 2 + i % 2 * 2});
    tfuse_graph *graph = sketch_end(&s, x);
    return graph ? tfuse_model_adopt(graph) : NULL;
}

// Its first layers repay pieces. Several values cross any joint, and its last layers are small. Many
// shuffles give those launches enough for two tracks.
static tfuse_model *brancher(int side, int stride, int shuffles) {
    sketch s = sketch_begin(3, side, side, 1);
    const int stem = sketch_relu(&s, sketch_conv(&s, 0, 16, 3, stride, 1));
    const int wide = sketch_depthwise(&s, sketch_relu(&s, sketch_pointwise(&s, stem, 32)), 3, 1);
    int x = sketch_pair(&s, &tfuse_op_add, sketch_pointwise(&s, wide, 16), stem);
    x = sketch_pointwise(&s, sketch_squeeze_excite(&s, x), 16);
    for (int i = 0; i < shuffles; i++)
        x = sketch_node(&s, x, (tfuse_node){.op = &tfuse_op_shuffle, .groups = 2});
    x = sketch_conv(&s, sketch_pair(&s, &tfuse_op_concat, x, stem), CHANNELS, 1, side / stride / 4, 1);
    for (int i = 0; i < 2; i++) x = sketch_conv(&s, x, CHANNELS, 3, 1, 1);
    tfuse_graph *graph = sketch_end(&s, x);
    return graph ? tfuse_model_adopt(graph) : NULL;
}

// The third batch is pageable, and so is run between those that are sent ahead.
static bool queue_agrees(tfuse_context *gpu, const unsigned char *pixels, size_t bytes, int count,
                         const float *want, size_t values) {
    tfuse_queue *queue = NULL;
    unsigned char *pageable = malloc(count * bytes);
    bool ok = pageable && tfuse_queue_create(&gpu, 1, NULL, &queue) == TFUSE_OK;
    for (int i = 0; ok && i < count; i++)
        memcpy(pageable + i * bytes, pixels + (count - 1 - i) * bytes, bytes);
    for (int i = 0; ok && i < ROUNDS * count; i++)
        ok = tfuse_queue_put(queue, &(tfuse_source){.prepared = (i / count == 2 ? pageable : pixels) +
                                                                i % count * bytes}) == TFUSE_OK;
    tfuse_result got;
    for (int i = 0; ok && i < ROUNDS * count; i++)
        ok = tfuse_queue_take(queue, &got) == TFUSE_OK &&
             relative_error(got.outputs[0],
                            want + (i / count == 2 ? count - 1 - i % count : i % count) * values,
                            values) < 1e-2;
    tfuse_queue_free(queue);
    free(pageable);
    return ok;
}

// The ways are pageable, pinned, pinned at an odd address, and a batch that is not full.
static void check_ways(tfuse_context *cpu, tfuse_context *gpu, int batch, void *const memory[2]) {
    const tfuse_tensor_info *input = tfuse_context_input(cpu), *output = tfuse_context_output(cpu, 0);
    const size_t bytes = (size_t)3 * input->height * input->width,
                 values = (size_t)CHANNELS * output->height * output->width;
    uint64_t seed = 1;
    for (int way = 0; way < 4; way++) {
        const int count = way == 3 && batch > 1 ? batch - 1 : batch;
        float *got = memory[way == 1 || way == 2], *want = got + batch * values;
        unsigned char *pixels = (unsigned char *)(want + batch * values) + (way == 2);
        for (size_t i = 0; i < count * bytes; i++) pixels[i] = (unsigned char)random_bits(&seed);
        CHECK(tfuse_run_prepared(cpu, pixels, count, &want) == TFUSE_OK &&
              tfuse_run_prepared(gpu, pixels, count, &got) == TFUSE_OK);
        for (int i = 0; i < count; i++)
            CHECK_THAT(relative_error(got + i * values, want + i * values, values) < 1e-2,
                       "way %d, image %d of %d", way, i, batch);
        if (way == 1)
            CHECK_THAT(queue_agrees(gpu, pixels, bytes, count, want, values), "a queue of %d", batch);
    }
}

// Frees the model. `late_tracks` are those that go on from the joint, or 0 where there are no pieces.
static void check_size(tfuse_model *model, int batch, int late_tracks) {
    CHECK(model);
    const int side = model->graph->nodes->shape.h;
    tfuse_options options = {sizeof options, TFUSE_DEVICE_CPU, .threads = 2, .batch = batch};
    tfuse_context *cpu = NULL, *gpu = NULL;
    bool ok = tfuse_context_create(model, &options, &cpu) == TFUSE_OK;
    options.device = TFUSE_DEVICE_CUDA;
    const size_t size = (size_t)batch * (3 * side * side + 4096);
    void *memory[2] = {NULL};
    ok = ok && tfuse_context_create(model, &options, &gpu) == TFUSE_OK &&
         tfuse_buffer_create(cpu, size, &memory[0]) == TFUSE_OK &&
         tfuse_buffer_create(gpu, size, &memory[1]) == TFUSE_OK;
    if (ok) check_ways(cpu, gpu, batch, memory);
    const int tracks = ok && gpu->device->late_graph ? gpu->plan.layouts[1].tracks : 0;
    tfuse_buffer_free(cpu, memory[0]);
    tfuse_buffer_free(gpu, memory[1]);
    tfuse_context_free(cpu);
    tfuse_context_free(gpu);
    tfuse_model_free(model);
    CHECK(ok && tracks == late_tracks);
}

TEST(gpu_batches_arrive_by_every_way) {
    if (!sketch_has_gpu()) SKIP("no GPU");
    check_size(sampler(10), 1, 0);
    check_size(sampler(10), 3, 0);
    check_size(sampler(106), 64, 0); // two large tracks
    check_size(sampler(601), 3, 0);  // slices at odd addresses
}

TEST(gpu_batches_arrive_in_pieces) {
    if (!sketch_has_gpu()) SKIP("no GPU");
#ifdef TFUSE_EMULATED // a small network, on a GPU that is as small
    const emulated_machine usual = emulated;
    emulated.multiprocessors = 16;
    check_size(brancher(240, 5, 0), 64, 1);
    check_size(brancher(240, 5, 6), 64, 2);
    emulated = usual;
#else
    check_size(brancher(320, 2, 24), 32, 1);
    check_size(brancher(320, 2, 1), 64, 1);
    check_size(brancher(320, 2, 24), 64, 2);
#endif
}
