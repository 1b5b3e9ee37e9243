// From a picture to the bytes of a model's input, exactly as Pillow and timm's evaluation transform make
// them.
#ifndef TFUSE_ENGINE_IMAGE_H
#define TFUSE_ENGINE_IMAGE_H

#include "engine/graph.h"
#include "engine/tensorfuse.h"

// Where an input of height x width lies in a resized picture. A negative corner leaves a border.
typedef struct {
    int resized_height, resized_width, top, left;
} tfuse_crop;

// In these calls preprocessing->resize is already scaled to this height and width.
tfuse_crop tfuse_image_crop(const tfuse_preprocessing *preprocessing, int image_height, int image_width,
                            int height, int width);

// Checks a caller's picture: pointer, sizes, stride and format.
bool tfuse_image_check(const tfuse_image *image);

// Resizes and crops to rgb[height][width][3].
bool tfuse_image_fit(const tfuse_image *image, const tfuse_preprocessing *preprocessing, int height,
                     int width, unsigned char *rgb);

// The same from the bytes of an image file, turned first as its EXIF data says if `orient` is set.
bool tfuse_image_fit_encoded(const void *bytes, size_t size, bool orient,
                             const tfuse_preprocessing *preprocessing, int height, int width,
                             unsigned char *rgb);

#endif
