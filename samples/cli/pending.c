// Importers that the tree does not hold yet. Each real definition replaces its weak one.
#include "layers/error.h"
#include "weights_tools/import.h"

__attribute__((weak)) char *tfuse_pull(const char *name) {
    tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "%s: this build cannot download", name);
    return NULL;
}

__attribute__((weak)) tfuse_graph *tfuse_import_onnx(const char *path, int height, int width) {
    (void)height, (void)width;
    tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "%s: this build cannot read ONNX", path);
    return NULL;
}

__attribute__((weak)) int tfuse_imagenet_class(const char *wordnet_id) {
    (void)wordnet_id;
    return -1;
}
