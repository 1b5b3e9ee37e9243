// A checkpoint's config.json, a zero byte, and an architecture file, with made-up weights.
#include "engine/limits.h"
#include "tests/fuzz/fuzz.h"
#include "weights_tools/timm/timm.h"

// Gives zeros until the budget of values is spent.
static float *read_zeros(void *self, const char *name, int rank, const int *dims) {
    size_t *budget = self, count = 0;
    if (!tfuse_product_within(dims, rank, *budget, &count)) {
        tfuse_fail(TFUSE_FAULT_FORMAT, "%s is missing", name);
        return NULL;
    }
    *budget -= count;
    return tfuse_allocate(count, sizeof(float));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t second = 0, first = fuzz_split(data, size, &second), budget = 1 << 17;
    cJSON *config = tfuse_timm_parse_config(data, first);
    cJSON *family = tfuse_json_parse(data + second, size - second);
    if (config && family)
        fuzz_exercise(tfuse_timm_build(family, config, &(tfuse_tensor_source){read_zeros, &budget}));
    cJSON_Delete(config);
    cJSON_Delete(family);
    return 0;
}
