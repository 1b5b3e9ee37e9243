// WebP through libwebp.
#include "engine/image/decode.h"

#ifdef TFUSE_HAVE_WEBP
#include "layers/error.h"

#include <stdlib.h>
#include <webp/decode.h>

static bool succeeded(VP8StatusCode status) {
    switch (status) {
    case VP8_STATUS_OK: return true;
    case VP8_STATUS_SUSPENDED:
    case VP8_STATUS_NOT_ENOUGH_DATA: return tfuse_fail_cut_short();
    case VP8_STATUS_OUT_OF_MEMORY: return tfuse_fail(TFUSE_FAULT_MEMORY, "out of memory");
    default: return tfuse_fail(TFUSE_FAULT_FORMAT, "the file is damaged");
    }
}

// A frame of an animation is a still picture behind a short header.
static tfuse_bytes first_frame(tfuse_bytes file) {
    enum { FRAME_HEADER_BYTES = 16 };
    tfuse_bytes frame = tfuse_webp_chunk(file, "ANMF");
    if (frame.size <= FRAME_HEADER_BYTES) return file;
    return (tfuse_bytes){frame.data + FRAME_HEADER_BYTES, frame.size - FRAME_HEADER_BYTES};
}

static bool measure(tfuse_bytes file, int *height, int *width) {
    tfuse_bytes frame = first_frame(file);
    WebPBitstreamFeatures features;
    if (!succeeded(WebPGetFeatures(frame.data, frame.size, &features))) return false;
    *height = features.height;
    *width = features.width;
    return true;
}

static bool decode(tfuse_bytes file, tfuse_box wanted, tfuse_region *region) {
    (void)wanted; // libwebp's own cropping changes the colours at the cut
    WebPDecoderConfig config;
    int height, width;
    if (!WebPInitDecoderConfig(&config))
        return tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "libwebp is not the version that this build was made for");
    if (!measure(file, &height, &width)) return false;
    size_t stride = (size_t)width * 3;
    unsigned char *pixels = tfuse_allocate((size_t)height, stride);
    if (!pixels) return false;
    config.output.colorspace = MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){pixels, (int)stride, stride * height};
    tfuse_bytes frame = first_frame(file);
    if (!succeeded(WebPDecode(frame.data, frame.size, &config))) {
        free(pixels);
        return false;
    }
    *region = (tfuse_region){{pixels, width, height, stride, TFUSE_RGB}};
    return true;
}

const tfuse_decoder tfuse_webp_decoder = {measure, decode};
#endif
