// The public calls that run a context.
#include "engine/context.h"
#include "engine/image.h"
#include "engine/rank.h"

#include <math.h>

static bool check_count(int count) {
    return count >= 0 || tfuse_fail(TFUSE_FAULT_ARGUMENT, "count is %d, but must not be negative", count);
}

// How many images the pass that starts at image `done` takes.
static int pass_size(const tfuse_context *context, int count, int done) {
    return count - done < context->plan.batch ? count - done : context->plan.batch;
}

static bool run_pass(tfuse_context *context, const tfuse_feed *feed, float *const *outputs) {
    if (!context->backend->run(context->device, feed, outputs)) return false;
    for (int i = 0; i < context->plan.graph->output_count; i++) {
        size_t values = (size_t)feed->count * tfuse_info_values(&context->outputs[i]);
        if (outputs[i] && !isfinite(tfuse_largest_magnitude(outputs[i], values)))
            return tfuse_fail(
                TFUSE_FAULT_NUMERIC, "output '%s' is not finite: %s", context->outputs[i].name,
                context->target.half
                    ? "the model may overflow half precision; try --precision fp32 (TFUSE_PRECISION_FP32)"
                    : "the input is not finite, or the model overflows even in fp32");
    }
    return true;
}

// ---- Tensors

tfuse_status tfuse_run(tfuse_context *context, const float *input, int count, float *const *outputs) {
    bool ok = TFUSE_REQUIRE(context) && TFUSE_REQUIRE(input) && TFUSE_REQUIRE(outputs) && check_count(count);
    for (int done = 0; ok && done < count;) {
        tfuse_feed feed = {pass_size(context, count, done),
                           .tensor = input + (size_t)done * tfuse_info_values(&context->input)};
        float *parts[TFUSE_MAX_OUTPUTS] = {0};
        for (int i = 0; i < context->plan.graph->output_count; i++)
            if (outputs[i]) parts[i] = outputs[i] + (size_t)done * tfuse_info_values(&context->outputs[i]);
        ok = run_pass(context, &feed, parts);
        done += feed.count;
    }
    return tfuse_status_of(ok);
}

// ---- Pictures

static bool check_takes_pictures(const tfuse_context *context) {
    if (context->input.channels == 3) return true;
    return tfuse_fail(TFUSE_FAULT_UNSUPPORTED,
                      "pictures need a model of 3 input channels, but this one has %d; give it tensors",
                      context->input.channels);
}

static bool check_images(const tfuse_image *images, int count) {
    for (int i = 0; i < count; i++)
        if (!tfuse_image_check(&images[i])) return tfuse_fail_in("image %d", i);
    return true;
}

static bool check_classification(const tfuse_context *context, int count, int top,
                                 const tfuse_prediction *predictions) {
    if (!TFUSE_REQUIRE(context) || !TFUSE_REQUIRE(predictions) || !check_count(count) ||
        !check_takes_pictures(context))
        return false;
    const tfuse_tensor_info *scores = &context->outputs[0];
    if (!context->scores)
        return tfuse_fail(TFUSE_FAULT_UNSUPPORTED,
                          "the model is no classifier: its output '%s' is a map of %d x %d", scores->name,
                          scores->height, scores->width);
    if (top < 1 || top > scores->channels)
        return tfuse_fail(TFUSE_FAULT_ARGUMENT, "top is %d, but must be from 1 to the model's %d classes",
                          top, scores->channels);
    return true;
}

static bool classify_pass(tfuse_context *context, const unsigned char *pixels, int count, int top,
                          tfuse_prediction *predictions) {
    float *outputs[TFUSE_MAX_OUTPUTS] = {context->scores};
    if (!run_pass(context, &(tfuse_feed){count, .pixels = pixels}, outputs)) return false;
    int classes = context->outputs[0].channels;
    for (size_t i = 0; i < (size_t)count; i++)
        tfuse_rank(context->model->graph, context->scores + i * (size_t)classes, classes, top,
                   predictions + i * (size_t)top);
    return true;
}

tfuse_status tfuse_classify_prepared(tfuse_context *context, const unsigned char *pixels, int count, int top,
                                     tfuse_prediction *predictions) {
    bool ok = check_classification(context, count, top, predictions) && TFUSE_REQUIRE(pixels);
    for (int done = 0; ok && done < count; done += pass_size(context, count, done))
        ok = classify_pass(context, pixels + (size_t)done * tfuse_info_values(&context->input),
                           pass_size(context, count, done), top, predictions + (size_t)done * (size_t)top);
    return tfuse_status_of(ok);
}

static bool fit_images(tfuse_context *context, const tfuse_image *images, int count) {
    const tfuse_tensor_info *input = &context->input;
    for (int i = 0; i < count; i++)
        if (!tfuse_image_fit(&images[i], &context->plan.graph->preprocessing, input->height, input->width,
                             context->pixels + (size_t)i * tfuse_info_values(input)))
            return false;
    return true;
}

tfuse_status tfuse_classify(tfuse_context *context, const tfuse_image *images, int count, int top,
                            tfuse_prediction *predictions) {
    bool ok = check_classification(context, count, top, predictions) && TFUSE_REQUIRE(images) &&
              check_images(images, count);
    for (int done = 0; ok && done < count;) {
        int size = pass_size(context, count, done);
        ok = fit_images(context, images + done, size) &&
             classify_pass(context, context->pixels, size, top, predictions + (size_t)done * (size_t)top);
        done += size;
    }
    return tfuse_status_of(ok);
}

tfuse_status tfuse_prepare(const tfuse_context *context, const void *bytes, size_t size,
                           unsigned char *pixels) {
    if (!TFUSE_REQUIRE(context) || !TFUSE_REQUIRE(bytes) || !TFUSE_REQUIRE(pixels) ||
        !check_takes_pictures(context))
        return tfuse_status_of(false);
    bool orient = !(context->options.flags & TFUSE_IGNORE_ORIENTATION);
    return tfuse_status_of(tfuse_image_fit_encoded(bytes, size, orient, &context->plan.graph->preprocessing,
                                                   context->input.height, context->input.width, pixels));
}

tfuse_status tfuse_classify_encoded(tfuse_context *context, const void *bytes, size_t size, int top,
                                    tfuse_prediction *predictions) {
    return tfuse_status_of(check_classification(context, 1, top, predictions) &&
                           tfuse_prepare(context, bytes, size, context->pixels) == TFUSE_OK &&
                           classify_pass(context, context->pixels, 1, top, predictions));
}

// ---- The caller's stream

static bool check_pass(const tfuse_context *context, int count, float *const *outputs) {
    if (!TFUSE_REQUIRE(context) || !TFUSE_REQUIRE(outputs)) return false;
    if (count >= 1 && count <= context->plan.batch) return true;
    return tfuse_fail(TFUSE_FAULT_ARGUMENT, "count is %d, but must be from 1 to the context's batch of %d",
                      count, context->plan.batch);
}

tfuse_status tfuse_enqueue(tfuse_context *context, const float *input, int count, float *const *outputs,
                           void *stream) {
    return tfuse_status_of(
        check_pass(context, count, outputs) && TFUSE_REQUIRE(input) &&
        context->backend->enqueue(context->device, &(tfuse_feed){count, .tensor = input}, outputs, stream));
}

tfuse_status tfuse_enqueue_images(tfuse_context *context, const tfuse_image *images, int count,
                                  float *const *outputs, void *stream) {
    return tfuse_status_of(
        check_pass(context, count, outputs) && TFUSE_REQUIRE(images) && check_takes_pictures(context) &&
        check_images(images, count) &&
        context->backend->enqueue(context->device, &(tfuse_feed){count, .images = images}, outputs, stream));
}
