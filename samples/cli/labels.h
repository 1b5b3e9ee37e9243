// Files of class names, as people save them: one name a line, a JSON list, or a JSON map between names and
// indices.
#ifndef TFUSE_CLI_LABELS_H
#define TFUSE_CLI_LABELS_H

#include "engine/json.h"

typedef struct {
    const char **names;
    int count;
    char *text; // the names point into one of these two
    cJSON *json;
} label_list;

// The file must name exactly `classes` classes. Free the list after a failure too.
bool labels_read(const char *path, int classes, label_list *labels);
void labels_free(label_list *labels);

#endif
