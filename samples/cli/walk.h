// The paths that a command line names, one at a time and in order: operands, then a list. Folders are entered
// in sorted order, and each at most once, so link loops end.
#ifndef TFUSE_CLI_WALK_H
#define TFUSE_CLI_WALK_H

#include <stdbool.h>

typedef struct {
    char *const *operands;
    int operand_count;
    const char *list; // a file of more paths, "-" for standard input, or NULL
    bool null_separated;
} path_source;

typedef enum {
    PATH_NAMED,     // the user asked for this very file
    PATH_STDIN,     // the operand "-"
    PATH_IN_FOLDER, // a file, or a broken link
    PATH_SPECIAL    // a pipe, socket or device in a folder, which must not be opened
} path_kind;

typedef struct {
    char *path; // for free()
    path_kind kind;
    int error; // why a folder or the list could not be read, as an errno; or 0
} found_path;

typedef struct path_walk path_walk;

// NULL on failure.
path_walk *walk_create(const path_source *source);
void walk_free(path_walk *walk);

// False at the end. It waits for a list that comes through a pipe.
bool walk_next(path_walk *walk, found_path *found);

// Whether the name promises an image, so that other contents are an error even in a folder.
bool named_like_an_image(const char *path);

#endif
