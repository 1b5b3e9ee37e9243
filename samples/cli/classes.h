// Which class a photo belongs to, going by its folder or its name.
#ifndef TFUSE_CLI_CLASSES_H
#define TFUSE_CLI_CLASSES_H

#include "engine/tensorfuse.h"

#include <stdbool.h>

typedef struct class_name class_name;

typedef struct {
    class_name *names; // sorted
    int count, capacity;
    int classes;
    bool takes_ids; // WordNet ids, and indices as folder names
} class_finder;

// Names come from `names_file` if there is one. Otherwise they are the model's labels or, if the class
// folders in `folder` are as many as the classes but are named otherwise, those folders in sorted order. Free
// the finder after a failure too.
bool class_finder_create(class_finder *finder, const tfuse_model *model, int classes, const char *folder,
                         const char *names_file);
void class_finder_free(class_finder *finder);

// `path` is relative to the folder. -1 on failure.
int class_of(const class_finder *finder, const char *path);

#endif
