// The public calls that run a context.
#include "engine/context.h"
#include "engine/image.h"
#include "engine/rank.h"

#include <math.h>

// ---- What goes in

// A call's images: an encoded file, or else what a feed holds, of any count.
typedef struct {
    tfuse_feed feed;
    const void *file;
    size_t file_bytes;
} source;

static bool check_pictures(const tfuse_feed *feed) {
    for (int i = 0; feed->images && i < feed->count; i++)
        if (!tfuse_image_check(&feed->images[i])) return tfuse_fail_in("image %d", i);
    for (int i = 0; feed->frames && i < feed->count; i++)
        if (!tfuse_frame_check(&feed->frames[i])) return tfuse_fail_in("frame %d", i);
    return true;
}

static bool check_feed(const tfuse_context *context, const tfuse_feed *feed) {
    if (feed->count < 0)
        return tfuse_fail(TFUSE_FAULT_ARGUMENT, "count is %d, but must not be negative", feed->count);
    return feed->tensor ||
           (tfuse_preprocessing_usable(&context->plan.graph->preprocessing, context->input.channels) &&
            check_pictures(feed));
}

tfuse_status tfuse_prepare(const tfuse_context *context, const void *bytes, size_t size,
                           unsigned char *pixels) {
    if (!TFUSE_REQUIRE(context) || !TFUSE_REQUIRE(bytes) || !TFUSE_REQUIRE(pixels) ||
        !check_feed(context, &(tfuse_feed){1}))
        return tfuse_status_of(false);
    bool orient = !(context->options.flags & TFUSE_IGNORE_ORIENTATION);
    return tfuse_status_of(tfuse_image_fit_encoded(bytes, size, orient, &context->plan.graph->preprocessing,
                                                   context->input.height, context->input.width, pixels));
}

tfuse_status tfuse_prepare_frame(const tfuse_context *context, const tfuse_frame *frame,
                                 unsigned char *pixels) {
    return tfuse_status_of(TFUSE_REQUIRE(context) && TFUSE_REQUIRE(frame) && TFUSE_REQUIRE(pixels) &&
                           check_feed(context, &(tfuse_feed){1}) &&
                           tfuse_frame_fit(frame, &context->plan.graph->preprocessing, context->input.height,
                                           context->input.width, pixels));
}

// The feed of the pass that starts at image `first`.
static bool load_pass(tfuse_context *context, const source *from, size_t first, tfuse_feed *feed) {
    const tfuse_tensor_info *input = &context->input;
    const size_t bytes = tfuse_prepared_bytes(context);
    const int left = from->feed.count - (int)first;
    *feed = (tfuse_feed){left < context->plan.batch ? left : context->plan.batch};
    if (from->feed.tensor)
        feed->tensor = from->feed.tensor + first * tfuse_info_values(input);
    else
        feed->pixels = from->feed.pixels ? from->feed.pixels + first * bytes : context->pixels;
    for (size_t i = 0; from->feed.images && i < (size_t)feed->count; i++)
        if (!tfuse_image_fit(&from->feed.images[first + i], &context->plan.graph->preprocessing,
                             input->height, input->width, context->pixels + i * bytes))
            return false;
    return !from->file || tfuse_prepare(context, from->file, from->file_bytes, context->pixels) == TFUSE_OK;
}

bool tfuse_context_check_finite(const tfuse_context *context, float *const *outputs, int count) {
    for (int i = 0; i < context->plan.graph->output_count; i++) {
        size_t values = (size_t)count * tfuse_info_values(&context->outputs[i]);
        if (outputs[i] && !isfinite(tfuse_largest_magnitude(outputs[i], values)))
            return tfuse_fail(
                TFUSE_FAULT_NUMERIC, "output '%s' is not finite: %s", context->outputs[i].name,
                context->target.half
                    ? "the model may overflow half precision; try --precision fp32 (TFUSE_PRECISION_FP32)"
                    : "the input is not finite, or the model overflows even in fp32");
    }
    return true;
}

static bool run_pass(tfuse_context *context, const tfuse_feed *feed, float *const *outputs) {
    const tfuse_backend *backend = context->backend;
    return backend->run(context->device, feed, outputs) &&
           ((backend->was_finite && backend->was_finite(context->device)) ||
            tfuse_context_check_finite(context, outputs, feed->count));
}

// ---- Raw outputs

static tfuse_status run(tfuse_context *context, source from, float *const *outputs) {
    if (!TFUSE_REQUIRE(outputs) || !tfuse_context_enter(context)) return tfuse_status_of(false);
    bool ok = check_feed(context, &from.feed);
    tfuse_feed feed = {0};
    for (size_t done = 0; ok && done < (size_t)from.feed.count; done += (size_t)feed.count) {
        float *parts[TFUSE_MAX_OUTPUTS] = {0};
        for (int i = 0; i < context->plan.graph->output_count; i++)
            if (outputs[i]) parts[i] = outputs[i] + done * tfuse_info_values(&context->outputs[i]);
        ok = load_pass(context, &from, done, &feed) && run_pass(context, &feed, parts);
    }
    return tfuse_context_leave(context, ok);
}

tfuse_status tfuse_run(tfuse_context *context, const float *input, int count, float *const *outputs) {
    if (!TFUSE_REQUIRE(input)) return TFUSE_ERROR_ARGUMENT;
    return run(context, (source){{count, .tensor = input}}, outputs);
}

tfuse_status tfuse_run_images(tfuse_context *context, const tfuse_image *images, int count,
                              float *const *outputs) {
    if (!TFUSE_REQUIRE(images)) return TFUSE_ERROR_ARGUMENT;
    return run(context, (source){{count, .images = images}}, outputs);
}

tfuse_status tfuse_run_prepared(tfuse_context *context, const unsigned char *pixels, int count,
                                float *const *outputs) {
    if (!TFUSE_REQUIRE(pixels)) return TFUSE_ERROR_ARGUMENT;
    return run(context, (source){{count, .pixels = pixels}}, outputs);
}

// ---- Classes

bool tfuse_context_check_classifier(const tfuse_context *context, int top) {
    const int classes = tfuse_graph_classes(context->plan.graph);
    if (context->options.flags & TFUSE_FEATURES)
        return tfuse_fail(TFUSE_FAULT_ARGUMENT, "a context with TFUSE_FEATURES embeds, and cannot classify");
    if (!tfuse_head_check_scores(context->plan.graph, context->head_function)) return false;
    if (top < 1 || top > classes)
        return tfuse_fail(TFUSE_FAULT_ARGUMENT, "top is %d, but must be from 1 to the model's %d classes",
                          top, classes);
    return true;
}

static tfuse_status classify(tfuse_context *context, source from, int top, tfuse_prediction *predictions) {
    if (!TFUSE_REQUIRE(predictions) || !tfuse_context_enter(context)) return tfuse_status_of(false);
    const int head = context->plan.graph->scoring.head, classes = tfuse_graph_classes(context->plan.graph);
    float *outputs[TFUSE_MAX_OUTPUTS] = {0};
    outputs[head] = context->scores;
    bool ok = check_feed(context, &from.feed) && tfuse_context_check_classifier(context, top);
    tfuse_feed feed = {0};
    for (size_t done = 0; ok && done < (size_t)from.feed.count; done += (size_t)feed.count) {
        ok = load_pass(context, &from, done, &feed) && run_pass(context, &feed, outputs);
        for (size_t i = 0; ok && i < (size_t)feed.count; i++)
            tfuse_rank(context->model->graph, context->head_function, context->scores + i * (size_t)classes,
                       classes, top, predictions + (done + i) * (size_t)top);
    }
    return tfuse_context_leave(context, ok);
}

tfuse_status tfuse_classify(tfuse_context *context, const tfuse_image *images, int count, int top,
                            tfuse_prediction *predictions) {
    if (!TFUSE_REQUIRE(images)) return TFUSE_ERROR_ARGUMENT;
    return classify(context, (source){{count, .images = images}}, top, predictions);
}

tfuse_status tfuse_classify_encoded(tfuse_context *context, const void *bytes, size_t size, int top,
                                    tfuse_prediction *predictions) {
    if (!TFUSE_REQUIRE(bytes)) return TFUSE_ERROR_ARGUMENT;
    return classify(context, (source){{1}, bytes, size}, top, predictions);
}

tfuse_status tfuse_classify_prepared(tfuse_context *context, const unsigned char *pixels, int count, int top,
                                     tfuse_prediction *predictions) {
    if (!TFUSE_REQUIRE(pixels)) return TFUSE_ERROR_ARGUMENT;
    return classify(context, (source){{count, .pixels = pixels}}, top, predictions);
}

// ---- Features

void tfuse_scale_to_length_1(float *values, size_t count) {
    double squares = 0;
    for (size_t i = 0; i < count; i++) squares += (double)values[i] * values[i];
    const double scale = squares > 0 ? 1 / sqrt(squares) : 0;
    for (size_t i = 0; i < count; i++) values[i] = (float)(values[i] * scale);
}

bool tfuse_context_check_features(const tfuse_context *context) {
    return (context->options.flags & TFUSE_FEATURES) ||
           tfuse_fail(TFUSE_FAULT_ARGUMENT, "to embed, create the context with TFUSE_FEATURES");
}

static tfuse_status embed(tfuse_context *context, source from, bool normalize, float *features) {
    if (!TFUSE_REQUIRE(context) || !TFUSE_REQUIRE(features) || !tfuse_context_check_features(context))
        return TFUSE_ERROR_ARGUMENT;
    const tfuse_status status = run(context, from, (float *[TFUSE_MAX_OUTPUTS]){features});
    const size_t values = tfuse_info_values(&context->outputs[0]);
    for (size_t i = 0; status == TFUSE_OK && normalize && i < (size_t)from.feed.count; i++)
        tfuse_scale_to_length_1(features + i * values, values);
    return status;
}

tfuse_status tfuse_embed(tfuse_context *context, const tfuse_image *images, int count, int normalize,
                         float *features) {
    if (!TFUSE_REQUIRE(images)) return TFUSE_ERROR_ARGUMENT;
    return embed(context, (source){{count, .images = images}}, normalize, features);
}

tfuse_status tfuse_embed_encoded(tfuse_context *context, const void *bytes, size_t size, int normalize,
                                 float *features) {
    if (!TFUSE_REQUIRE(bytes)) return TFUSE_ERROR_ARGUMENT;
    return embed(context, (source){{1}, bytes, size}, normalize, features);
}

tfuse_status tfuse_embed_prepared(tfuse_context *context, const unsigned char *pixels, int count,
                                  int normalize, float *features) {
    if (!TFUSE_REQUIRE(pixels)) return TFUSE_ERROR_ARGUMENT;
    return embed(context, (source){{count, .pixels = pixels}}, normalize, features);
}

// ---- The caller's stream

static tfuse_status enqueue(tfuse_context *context, tfuse_feed feed, float *const *outputs, void *stream) {
    if (!TFUSE_REQUIRE(outputs) || !tfuse_context_enter(context)) return tfuse_status_of(false);
    bool ok = (feed.count >= 1 && feed.count <= context->plan.batch) ||
              tfuse_fail(TFUSE_FAULT_ARGUMENT, "count is %d, but must be from 1 to the context's batch of %d",
                         feed.count, context->plan.batch);
    ok = ok && check_feed(context, &feed) &&
         context->backend->enqueue(context->device, &feed, outputs, stream);
    return tfuse_context_leave(context, ok);
}

tfuse_status tfuse_enqueue(tfuse_context *context, const float *input, int count, float *const *outputs,
                           void *stream) {
    if (!TFUSE_REQUIRE(input)) return TFUSE_ERROR_ARGUMENT;
    return enqueue(context, (tfuse_feed){count, .tensor = input}, outputs, stream);
}

tfuse_status tfuse_enqueue_images(tfuse_context *context, const tfuse_image *images, int count,
                                  float *const *outputs, void *stream) {
    if (!TFUSE_REQUIRE(images)) return TFUSE_ERROR_ARGUMENT;
    return enqueue(context, (tfuse_feed){count, .images = images}, outputs, stream);
}

tfuse_status tfuse_enqueue_frames(tfuse_context *context, const tfuse_frame *frames, int count,
                                  float *const *outputs, void *stream) {
    if (!TFUSE_REQUIRE(frames)) return TFUSE_ERROR_ARGUMENT;
    return enqueue(context, (tfuse_feed){count, .frames = frames}, outputs, stream);
}
