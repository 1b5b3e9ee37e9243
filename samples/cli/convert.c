#include "layers/error.h"
#include "samples/cli/model.h"
#include "samples/cli/output.h"
#include "samples/cli/text.h"

#include <stdlib.h>

static bool check_size(const tfuse_graph *graph, const tfuse_options *wanted) {
    tfuse_shape input = graph->nodes[0].shape;
    if (!wanted->height || (input.h == wanted->height && input.w == wanted->width)) return true;
    return tfuse_fail(TFUSE_FAULT_ARGUMENT,
                      "this model is made for %dx%d; give --size to the command that runs it", input.h,
                      input.w);
}

static bool compress(tfuse_graph *graph, const command_line *line) {
    (void)graph;
    if (line->decouple > 0)
        return tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "--decouple is not supported by this version");
    if (line->prune > 0)
        return tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "--prune is not supported by this version");
    return true;
}

static int convert(const command_line *line) {
    if (!line->output) return wrong_usage(&convert_command, "-o FILE is missing");
    if (same_file(line->output, line->operands[0]))
        return wrong_usage(&convert_command, "-o would overwrite the source, %s", line->output);
    tfuse_graph *graph = open_graph(line, true);
    bool ok = graph && check_size(graph, &line->context) && compress(graph, line) &&
              tfuse_graph_save(graph, line->output, line->half_weights);
    tfuse_graph_free(graph);
    return ok ? EXIT_SUCCESS : report_failure();
}

const command convert_command = {
    "convert",
    "SOURCE -o FILE",
    "Make a .tfuse file from a timm folder or an ONNX file",
    "Preprocessing and class names travel in the file. A timm folder brings its own; for ONNX,\n"
    "what the options leave open is assumed and shown. --size is for an ONNX file that leaves\n"
    "its input size open.\n\n"
    "Examples:\n"
    "  tensorfuse convert my-checkpoint/ -o model.tfuse --weights fp16\n"
    "  tensorfuse convert model.onnx -o model.tfuse --mean 0.5 --std 0.5 --resize 256 \\\n"
    "      --interpolation bilinear --labels classes.txt\n",
    TAKES_OUTPUT | TAKES_SIZE | TAKES_PREPROCESSING | TAKES_COMPRESSION,
    1,
    1,
    convert};
