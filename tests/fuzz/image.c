// An image file, through every decoder, to a small input.
#include "engine/image.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

static void cut_scan(const uint8_t *data, size_t size) {
    tfuse_plain_jpeg form;
    size_t scan;
    if (!tfuse_jpeg_is_plain(data, size, &form, &scan)) return;
    unsigned char *codes = malloc(size - scan);
    tfuse_scan_part *parts = malloc(tfuse_scan_room(&form, size - scan) * sizeof *parts);
    tfuse_scan_cut(&form, data + scan, size - scan, codes, parts);
    free(parts);
    free(codes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    enum { SIDE = 8, CHEAP_PIXELS = 1 << 16 };
    int orientation = tfuse_image_orientation(data, size), height, width;
    if (orientation < 1 || orientation > 8) abort();
    if (!tfuse_image_measure(data, size, true, &height, &width) || height * width > CHEAP_PIXELS) return 0;
    cut_scan(data, size);
    tfuse_preprocessing rule = {{SIDE + 1, SIDE + 1},
                                (tfuse_interpolation)(size % 4),
                                (tfuse_crop_mode)(size / 4 % 4),
                                .channels = (tfuse_channel_order)(size % 3)};
    unsigned char rgb[SIDE * SIDE * 3];
    tfuse_image_fit_encoded(data, size, true, &rule, SIDE, SIDE, rgb);
    return 0;
}
