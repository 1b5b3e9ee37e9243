// From a picture to the bytes of a model's input, exactly as Pillow and timm's evaluation transform make
// them.
#ifndef TFUSE_ENGINE_IMAGE_H
#define TFUSE_ENGINE_IMAGE_H

#include "engine/preprocessing.h"
#include "engine/tensorfuse.h"
#include "kernels/colour.h"
#include "kernels/plain_jpeg.h"

#include <pthread.h>
#include <stdint.h>

enum {
    TFUSE_MAX_IMAGE_PIXELS = 1 << 28,
    TFUSE_MAX_IMAGE_SIDE = 1 << 20,
    TFUSE_MAX_PLAIN_PIXELS = 1 << 26,
    TFUSE_MAX_PLAIN_SIDE = 1 << 14,
    TFUSE_MAX_PLAIN_BYTES = 1 << 25,
    TFUSE_IMAGE_SIGNATURE_BYTES = 64 // enough of a file for tfuse_image_recognise
};

// Where an input of height x width lies in a resized picture. A negative corner leaves a border.
typedef struct {
    int resized_height, resized_width, top, left;
    bool down_first; // the order of the resize's two passes, which shows in the rounding
} tfuse_crop;

typedef struct {
    bool transposed;                 // the stored rows are the upright picture's columns
    bool mirror_down, mirror_across; // along the upright picture's axes
} tfuse_turn;

// The bytes of a pixel, and where red, green and blue lie in them.
typedef struct {
    unsigned char bytes, offsets[3];
} tfuse_pixel_layout;

extern const tfuse_pixel_layout tfuse_pixel_layouts[TFUSE_BGRA + 1];

// In these calls preprocessing->resize is already scaled to this height and width.
tfuse_crop tfuse_image_crop(const tfuse_preprocessing *preprocessing, int image_height, int image_width,
                            int height, int width);

// The RGB around a picture smaller than the input: the fill, or else the mean colour in the border and corner
// modes and black in the others.
void tfuse_image_border(const tfuse_preprocessing *preprocessing, unsigned char colour[3]);

// Checks a caller's picture: pointer, sizes, stride and format.
bool tfuse_image_check(const tfuse_image *image);
bool tfuse_frame_check(const tfuse_frame *frame);

// Of a frame that has been checked.
tfuse_yuv tfuse_frame_planes(const tfuse_frame *frame);

// Resizes and crops to rgb[height][width][3].
bool tfuse_image_fit(const tfuse_image *image, const tfuse_preprocessing *preprocessing, int height,
                     int width, unsigned char *rgb);
bool tfuse_frame_fit(const tfuse_frame *frame, const tfuse_preprocessing *preprocessing, int height,
                     int width, unsigned char *rgb);

// The same from the bytes of an image file, turned first as its EXIF data says if `orient` is set.
bool tfuse_image_fit_encoded(const void *bytes, size_t size, bool orient,
                             const tfuse_preprocessing *preprocessing, int height, int width,
                             unsigned char *rgb);

// The size of that file's picture, from its header.
bool tfuse_image_measure(const void *bytes, size_t size, bool orient, int *height, int *width);

// Whether a file starts as some kind of image, even one that cannot be decoded.
bool tfuse_image_recognise(const void *bytes, size_t size);

// Whether the header is a plain JPEG's. If so, the scan starts at byte *scan. False without libjpeg.
bool tfuse_jpeg_is_plain(const void *bytes, size_t size, tfuse_plain_jpeg *form, size_t *scan);

// Copies a scan's codes from the `size` bytes at its start to as many at most, and lists their parts and then
// their end, in at most tfuse_scan_room entries. Returns the number of parts, or 0 if a marker is missing or
// wrong.
int tfuse_scan_cut(const tfuse_plain_jpeg *form, const unsigned char *scan, size_t size, unsigned char *codes,
                   tfuse_scan_part *parts);
size_t tfuse_scan_room(const tfuse_plain_jpeg *form, size_t size);

// A file in memory. Start from zeros.
typedef struct {
    unsigned char *bytes;
    size_t size;
    pthread_mutex_t *turn; // or NULL: threads that share it hold one large file at a time
    bool has_turn;
} tfuse_image_file;

// These two stop early if the file is no image, so that a video costs nothing. The third must follow, even
// after a failure; it frees the bytes unless they are kept.
bool tfuse_image_file_read(int descriptor, tfuse_image_file *file);
bool tfuse_image_file_load(const char *path, tfuse_image_file *file);
void tfuse_image_file_end(tfuse_image_file *file, bool keep);

// A file's orientation as EXIF numbers it, 1 to 8. Anything missing or damaged gives 1, upright.
int tfuse_image_orientation(const void *bytes, size_t size);
tfuse_turn tfuse_image_turn(const void *bytes, size_t size);

// The checksum of a PNG's chunks, carried on from `crc`, which starts at 0.
uint32_t tfuse_crc32(uint32_t crc, const void *bytes, size_t size);

#endif
