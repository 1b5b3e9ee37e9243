// Image files: telling their formats apart, and one decoder for each library.
#ifndef TFUSE_ENGINE_IMAGE_DECODE_H
#define TFUSE_ENGINE_IMAGE_DECODE_H

#include "engine/image/resample.h"

typedef struct {
    const unsigned char *data;
    size_t size;
} tfuse_bytes;

typedef struct {
    int top, left, bottom, right; // the last two lie just outside
} tfuse_box;

// Neither call names the format in its failures; the caller does.
typedef struct {
    // Reads the header alone.
    bool (*measure)(tfuse_bytes file, int *height, int *width);
    // Gives a region that covers the box, with pixels to free().
    bool (*decode)(tfuse_bytes file, tfuse_box wanted, tfuse_region *region);
} tfuse_decoder;

extern const tfuse_decoder tfuse_jpeg_decoder, tfuse_webp_decoder, tfuse_stb_decoder;

typedef struct {
    const char *name;
    const tfuse_decoder *decoder;
} tfuse_image_format;

// A format that this build decodes, or NULL with a failure that says what the file is.
const tfuse_image_format *tfuse_image_format_of(tfuse_bytes file);

bool tfuse_fail_cut_short(void);

static inline bool tfuse_bytes_match(tfuse_bytes bytes, size_t offset, const char *text, size_t length) {
    return bytes.size >= offset + length && __builtin_memcmp(bytes.data + offset, text, length) == 0;
}

// The contents of a WebP file's first chunk of that name; empty if it has none.
tfuse_bytes tfuse_webp_chunk(tfuse_bytes file, const char name[4]);

#endif
