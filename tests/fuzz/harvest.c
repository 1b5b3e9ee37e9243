// Linked with the ONNX importer's tests, this keeps each model that they import in the folder that
// SEED_FOLDER names, as a first input for the fuzzer.
#include "engine/file.h"
#include "weights_tools/onnx/import.h"

#include <stdlib.h>

__typeof__(tfuse_import_onnx_memory) __real_tfuse_import_onnx_memory, __wrap_tfuse_import_onnx_memory;

tfuse_graph *__wrap_tfuse_import_onnx_memory(const void *bytes, size_t size, const char *path, int height,
                                             int width) {
    static int serial;
    char seed[4096];
    snprintf(seed, sizeof seed, "%s/seed-spelling-%d", getenv("SEED_FOLDER"), serial++);
    if (!tfuse_file_write(seed, bytes, size)) abort();
    return __real_tfuse_import_onnx_memory(bytes, size, path, height, width);
}
