// NumPy's .npy files, which `tensorfuse run` reads.
#include "samples/cli/npy.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    npy_array array;
    if (npy_parse(data, size, &array)) free(array.values);
    return 0;
}
