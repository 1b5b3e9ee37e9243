// From the MODEL on a command line, in any of its forms, to something that runs.
#ifndef TFUSE_CLI_MODEL_H
#define TFUSE_CLI_MODEL_H

#include "samples/cli/command.h"

enum { IMAGENET_CLASSES = 1000 };

// What a classifier runs in one pass unless told: enough to fill a GPU faster than photos can be decoded.
enum { DEFAULT_BATCH = 32 };

// As tfuse_pull, with a suggestion in the error if the name looks mistyped.
char *pull_by_name(const char *name);

// The first operand, with the line's preprocessing and labels. A command that takes those options is told
// what was assumed for an ONNX file. NULL on failure.
tfuse_graph *open_graph(const command_line *line, bool for_images);
tfuse_model *open_model(const command_line *line, bool for_images);

int class_count(const tfuse_graph *graph);

// With the line's options at this batch. Says which device `auto` took. NULL on failure.
tfuse_context *open_context(tfuse_model *model, const command_line *line, int batch, bool last);

#endif
