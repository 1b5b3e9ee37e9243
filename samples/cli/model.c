#include "samples/cli/model.h"

#include "engine/limits.h"
#include "layers/error.h"
#include "samples/cli/labels.h"
#include "samples/cli/text.h"
#include "weights_tools/import.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool offer_architecture(const char *name, void *closest) {
    suggestion_offer(closest, name);
    return true;
}

char *pull_by_name(const char *name) {
    char *path = tfuse_pull(name);
    if (path) return path;
    char architecture[TFUSE_NAME_BYTES];
    int length = (int)strcspn(name, ".");
    snprintf(architecture, sizeof architecture, "%.*s", length, name);
    suggestion closest = {architecture};
    tfuse_list_architectures(offer_architecture, &closest);
    if (closest.best[0] && strcmp(closest.best, architecture) != 0)
        tfuse_fail(tfuse_error_fault(), "%s\ndid you mean '%s%s'?", tfuse_error_message(), closest.best,
                   name + length);
    return NULL;
}

// NAME or OWNER/NAME. A path that does not exist should get "no such file", and not a download.
static bool looks_like_a_name(const char *source) {
    static const char *const file_endings[] = {".tfuse", ".onnx", ".safetensors", ".json", ".npy", ".pt",
                                               ".pth",   ".jpg",  ".jpeg",        ".png",  "/"};
    for (size_t i = 0; i < sizeof file_endings / sizeof *file_endings; i++)
        if (ends_with_ignoring_case(source, file_endings[i])) return false;
    return source[0] && !strchr("./~", source[0]) && strchr(source, '/') == strrchr(source, '/');
}

static tfuse_graph *read_source(const char *source, const tfuse_options *options, bool *from_onnx) {
    struct stat status;
    bool exists = stat(source, &status) == 0;
    if (exists && S_ISDIR(status.st_mode)) return tfuse_import_timm(source);
    *from_onnx = ends_with_ignoring_case(source, ".onnx");
    if (*from_onnx) return tfuse_import_onnx(source, options->height, options->width);
    if (exists && ends_with_ignoring_case(source, "model.safetensors")) {
        char copy[PATH_MAX];
        snprintf(copy, sizeof copy, "%s", source);
        if (strcmp(basename(copy), "model.safetensors") == 0) return tfuse_import_timm(dirname(copy));
    }
    if (exists || !looks_like_a_name(source)) return tfuse_graph_load(source);
    char *path = pull_by_name(source);
    tfuse_graph *graph = path ? tfuse_graph_load(path) : NULL;
    free(path);
    return graph;
}

int class_count(const tfuse_graph *graph) {
    return graph->nodes[graph->outputs[0].node].shape.c;
}

static int short_side(tfuse_shape shape) {
    return shape.h < shape.w ? shape.h : shape.w;
}

static bool set_resize(tfuse_graph *graph, int resize) {
    tfuse_shape input = graph->nodes[0].shape;
    int height = resize * input.h / short_side(input), width = resize * input.w / short_side(input);
    if (height > TFUSE_MAX_RESIZE || width > TFUSE_MAX_RESIZE)
        return tfuse_fail(TFUSE_FAULT_LIMIT, "a resize to %dx%d is past the limit of %d a side", height,
                          width, TFUSE_MAX_RESIZE);
    graph->preprocessing.resize[0] = height;
    graph->preprocessing.resize[1] = width;
    return true;
}

// ONNX says nothing of preprocessing. What the line leaves open is taken from torchvision's classifiers.
static bool assume_imagenet(tfuse_graph *graph, const command_line *line, bool tell) {
    tfuse_shape input = graph->nodes[0].shape;
    int resize = short_side(input) * 8 / 7;
    graph->preprocessing = (tfuse_preprocessing){
        {0}, TFUSE_BILINEAR, TFUSE_CROP_CENTER, {0.485F, 0.456F, 0.406F}, {0.229F, 0.224F, 0.225F}};
    char resize_option[32];
    snprintf(resize_option, sizeof resize_option, " --resize %d", resize);
    bool all_given = line->mean.given && line->std.given && line->resize && line->interpolation != NOT_GIVEN;
    if (tell && !all_given)
        say("an ONNX file does not say how to prepare images. Wrong values give wrong answers; "
            "assuming\n%s%s%s%s%s",
            line->mean.given ? "" : " --mean 0.485,0.456,0.406",
            line->std.given ? "" : " --std 0.229,0.224,0.225", line->resize ? "" : resize_option,
            line->interpolation != NOT_GIVEN ? "" : " --interpolation bilinear",
            line->crop != NOT_GIVEN ? "" : " --crop center");
    if (!line->labels && !graph->labels && class_count(graph) == IMAGENET_CLASSES) {
        if (tell) say("assuming that the 1000 classes are ImageNet's; --labels FILE gives others");
        if (!tfuse_set_imagenet_labels(graph)) return false;
    }
    return set_resize(graph, resize);
}

static bool apply_options(tfuse_graph *graph, const command_line *line) {
    tfuse_preprocessing *preprocessing = &graph->preprocessing;
    if (line->mean.given) memcpy(preprocessing->mean, line->mean.values, sizeof preprocessing->mean);
    if (line->std.given) memcpy(preprocessing->std, line->std.values, sizeof preprocessing->std);
    if (line->interpolation != NOT_GIVEN)
        preprocessing->interpolation = (tfuse_interpolation)line->interpolation;
    if (line->crop != NOT_GIVEN) preprocessing->crop = (tfuse_crop_mode)line->crop;
    if (line->resize && !set_resize(graph, line->resize)) return false;
    if (!line->labels) return true;
    label_list labels;
    bool ok = labels_read(line->labels, class_count(graph), &labels) &&
              tfuse_graph_set_labels(graph, labels.names, labels.count);
    labels_free(&labels);
    return ok;
}

tfuse_graph *open_graph(const command_line *line, bool for_images) {
    bool from_onnx = false;
    tfuse_graph *graph = read_source(line->operands[0], &line->context, &from_onnx);
    if (graph && (!from_onnx || assume_imagenet(graph, line, for_images)) && apply_options(graph, line))
        return graph;
    tfuse_graph_free(graph);
    return NULL;
}

tfuse_model *open_model(const command_line *line, bool for_images) {
    tfuse_graph *graph = open_graph(line, for_images);
    return graph ? tfuse_model_adopt(graph) : NULL;
}

tfuse_context *open_context(tfuse_model *model, const command_line *line, int batch, bool last) {
    static bool told;
    tfuse_options options = line->context;
    options.batch = batch;
    if (last) options.flags |= TFUSE_LAST_CONTEXT;
    tfuse_context *context;
    if (tfuse_context_create(model, &options, &context) != TFUSE_OK) return NULL;
    if (options.device == TFUSE_DEVICE_AUTO && !told) say("running on %s", tfuse_context_device(context));
    told = true;
    return context;
}
