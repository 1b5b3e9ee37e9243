// ONNX files, without external data.
#include "tests/fuzz/fuzz.h"
#include "weights_tools/onnx/import.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_exercise(tfuse_import_onnx_memory(data, size, NULL, 0, 0));
    return 0;
}
