// What the public calls that return JSON share.
#ifndef TFUSE_ENGINE_REPORT_H
#define TFUSE_ENGINE_REPORT_H

#include "engine/context.h"
#include "engine/json.h"

// Adds the model's name, and the context's device, precision and batch.
bool tfuse_report_setting(const tfuse_context *context, cJSON *object);

// Adds a launch's kernel and work.
bool tfuse_report_launch(const tfuse_launch *launch, cJSON *object);

// Prints `root` to *json if `ok`, and frees it either way.
tfuse_status tfuse_report_finish(cJSON *root, bool ok, char **json);

#endif
