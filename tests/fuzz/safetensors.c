// safetensors files: as they are, and as a header, a zero byte and data, with the right length put in front.
#include "weights_tools/timm/safetensors.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static void read_all(const uint8_t *data, size_t size) {
    tfuse_safetensors *file = tfuse_safetensors_open(data, size);
    if (!file) return;
    for (const char *name = "a\0b\0c\0"; *name; name += 2)
        for (int rank = 0; rank <= 4; rank++)
            free(tfuse_safetensors_read(file, name, rank, (int[]){2, 3, 1, 1}));
    tfuse_safetensors_check_all_read(file);
    tfuse_safetensors_close(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_all(data, size);
    size_t second = 0;
    uint64_t header = fuzz_split(data, size, &second);
    size_t total = sizeof header + header + size - second;
    uint8_t *file = malloc(total);
    memcpy(file, &header, sizeof header);
    memcpy(file + sizeof header, data, header);
    memcpy(file + sizeof header + header, data + second, size - second);
    read_all(file, total);
    free(file);
    return 0;
}
