// All that we parse of an image file ourselves: its format, and the way to its EXIF orientation.
#include "engine/image.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tfuse_image_recognise(data, size);
    int orientation = tfuse_image_orientation(data, size);
    if (orientation < 1 || orientation > 8) abort();
    return 0;
}
