// The ways to a graph from other people's formats. Each returns a simplified graph, or NULL on failure.
#ifndef TFUSE_WEIGHTS_TOOLS_IMPORT_H
#define TFUSE_WEIGHTS_TOOLS_IMPORT_H

#include "engine/graph.h"

// A folder with timm's config.json and model.safetensors. Preprocessing and class names come with it.
tfuse_graph *tfuse_import_timm(const char *folder);

// An ONNX file, which says nothing of preprocessing. `height` and `width` are for a file that leaves its
// input size open; 0 then means 224.
tfuse_graph *tfuse_import_onnx(const char *path, int height, int width);

// The names of the timm architectures that tfuse_import_timm knows, in order, until `visit` returns false.
bool tfuse_list_architectures(bool (*visit)(const char *name, void *argument), void *argument);

// ImageNet's 1000 class names, for a graph that has as many classes.
bool tfuse_set_imagenet_labels(tfuse_graph *graph);

// The ImageNet class that has a WordNet id such as n01443537, or -1.
int tfuse_imagenet_class(const char *wordnet_id);

// Makes sure that the cache holds the named timm model, and gives the path of its .tfuse file, to free().
// A download shows progress on standard error if that is a terminal.
char *tfuse_pull(const char *name);

#endif
