// Finds the EXIF block of a JPEG, PNG or WebP file, and the orientation in it.
#include "engine/image/decode.h"

enum { UPRIGHT = 1, ORIENTATION_TAG = 0x0112, TYPE_SHORT = 3, TYPE_LONG = 4, ENTRY_BYTES = 12 };

// 0 past the end.
static size_t number_at(tfuse_bytes bytes, size_t offset, size_t length, bool big_endian) {
    if (offset > bytes.size || length > bytes.size - offset) return 0;
    size_t value = 0;
    for (size_t i = 0; i < length; i++)
        value = value << 8 | bytes.data[offset + (big_endian ? i : length - 1 - i)];
    return value;
}

// As much of the range as exists.
static tfuse_bytes slice(tfuse_bytes bytes, size_t offset, size_t length) {
    if (offset >= bytes.size) return (tfuse_bytes){0};
    return (tfuse_bytes){bytes.data + offset, length < bytes.size - offset ? length : bytes.size - offset};
}

static tfuse_bytes jpeg_exif(tfuse_bytes file) {
    enum { FILL = 0xff, APP1 = 0xe1, START_OF_SCAN = 0xda };
    for (size_t at = 2; at + 4 <= file.size;) {
        int marker = file.data[at + 1];
        if (file.data[at] != 0xff || marker == FILL || marker == 0) { // decoders step over stray bytes too
            at++;
            continue;
        }
        size_t length = number_at(file, at + 2, 2, true);
        if (marker == START_OF_SCAN || length < 2) break;
        tfuse_bytes segment = slice(file, at + 4, length - 2);
        if (marker == APP1 && tfuse_bytes_match(segment, 0, "Exif\0", 5)) return segment;
        at += 2 + length;
    }
    return (tfuse_bytes){0};
}

static tfuse_bytes png_exif(tfuse_bytes file) {
    for (size_t at = 8; at + 8 <= file.size;) {
        tfuse_bytes chunk = slice(file, at + 8, number_at(file, at, 4, true));
        if (tfuse_bytes_match(file, at + 4, "eXIf", 4)) return chunk;
        at += 12 + chunk.size;
    }
    return (tfuse_bytes){0};
}

tfuse_bytes tfuse_webp_chunk(tfuse_bytes file, const char name[4]) {
    for (size_t at = 12; at + 8 <= file.size;) {
        tfuse_bytes chunk = slice(file, at + 8, number_at(file, at + 4, 4, false));
        if (tfuse_bytes_match(file, at, name, 4)) return chunk;
        at += 8 + chunk.size + chunk.size % 2;
    }
    return (tfuse_bytes){0};
}

// EXIF is laid out as a TIFF file. Only its first directory speaks of the photo; the next is the thumbnail's.
static int orientation_in(tfuse_bytes exif) {
    if (tfuse_bytes_match(exif, 0, "Exif\0", 5)) exif = slice(exif, 6, exif.size);
    bool big_endian = tfuse_bytes_match(exif, 0, "MM\0*", 4);
    if (!big_endian && !tfuse_bytes_match(exif, 0, "II*\0", 4)) return UPRIGHT;
    tfuse_bytes directory = slice(exif, number_at(exif, 4, 4, big_endian), exif.size);
    size_t entries = number_at(directory, 0, 2, big_endian);
    for (size_t i = 0; i < entries; i++) {
        tfuse_bytes entry = slice(directory, 2 + i * ENTRY_BYTES, ENTRY_BYTES);
        if (number_at(entry, 0, 2, big_endian) != ORIENTATION_TAG) continue;
        size_t type = number_at(entry, 2, 2, big_endian);
        if (type != TYPE_SHORT && type != TYPE_LONG) break;
        size_t value = number_at(entry, 8, type == TYPE_SHORT ? 2 : 4, big_endian);
        return value >= 1 && value <= 8 ? (int)value : UPRIGHT;
    }
    return UPRIGHT;
}

int tfuse_image_orientation(const void *bytes, size_t size) {
    tfuse_bytes file = {bytes, size};
    if (tfuse_bytes_match(file, 0, "\xff\xd8", 2)) return orientation_in(jpeg_exif(file));
    if (tfuse_bytes_match(file, 0, "\x89PNG", 4)) return orientation_in(png_exif(file));
    if (tfuse_bytes_match(file, 8, "WEBP", 4)) return orientation_in(tfuse_webp_chunk(file, "EXIF"));
    return UPRIGHT;
}
