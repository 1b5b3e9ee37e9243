// A context: a model planned for one device, input size and batch.
#ifndef TFUSE_ENGINE_CONTEXT_H
#define TFUSE_ENGINE_CONTEXT_H

#include "engine/model.h"

struct tfuse_context {
    tfuse_model *model;
    tfuse_options options; // with the batch and the input's size filled in
    const tfuse_backend *backend;
    tfuse_device *device;
    tfuse_target target;

    tfuse_plan plan;
    int *places; // for each of the model's nodes, the plan's node that does its work, or -1
    int preparing, preparing_count; // the plan's nodes that are asking for packed weights
    size_t own_bytes, shared_bytes;

    tfuse_tensor_info input, outputs[TFUSE_MAX_OUTPUTS];

    // For a batch of classifications; NULL if the model does not fit them.
    unsigned char *pixels;
    float *scores;
};

// Fuses, prepares each step and lays out the arena, on a context whose device is open.
bool tfuse_plan_create(tfuse_context *context);

// The last part of that.
bool tfuse_plan_place(tfuse_context *context);

// Also takes a plan that is half made.
void tfuse_plan_free(tfuse_context *context);

static inline size_t tfuse_info_values(const tfuse_tensor_info *info) {
    return (size_t)info->channels * (size_t)info->height * (size_t)info->width;
}

#endif
