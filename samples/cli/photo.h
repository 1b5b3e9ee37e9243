// One path's way to the model's input: read, decode, resize.
#ifndef TFUSE_CLI_PHOTO_H
#define TFUSE_CLI_PHOTO_H

#include "engine/tensorfuse.h"
#include "samples/cli/walk.h"

typedef enum {
    PHOTO_READY,
    PHOTO_SKIPPED, // a file in a folder that is no image by name or by content
    PHOTO_FAILED   // the thread's last error says why
} photo_state;

// Any number of threads may call it.
photo_state load_photo(const tfuse_context *context, const found_path *found, unsigned char *pixels);

#endif
