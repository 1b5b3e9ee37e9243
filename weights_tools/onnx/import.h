// ONNX import from memory. weights_tools/import.h has the import of a file.
#ifndef TFUSE_WEIGHTS_TOOLS_ONNX_IMPORT_H
#define TFUSE_WEIGHTS_TOOLS_ONNX_IMPORT_H

#include "weights_tools/import.h"

// Data files are looked for beside `path`. With NULL, a model that has any is refused and no file is opened.
tfuse_graph *tfuse_import_onnx_memory(const void *bytes, size_t size, const char *path, int height,
                                      int width);

#endif
