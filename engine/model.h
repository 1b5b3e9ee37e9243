// A model: an immutable graph, and the packed weights that its contexts share.
#ifndef TFUSE_ENGINE_MODEL_H
#define TFUSE_ENGINE_MODEL_H

#include "engine/backend.h"

#include <pthread.h>
#include <stdatomic.h>

struct tfuse_model {
    tfuse_graph *graph;
    atomic_int references;        // the caller's, and one for each context
    pthread_mutex_t lock;         // for `packed`
    struct tfuse_packed **packed; // a list for each node
    char *slab;                   // what is left of the CPU memory that packed weights are cut from
    size_t slab_bytes;
    bool closed; // to new contexts, since it may have given up weights
};

// Which packed copy a step asks for. Layers may share a weight yet differ in what is packed with it, such as
// the bias, so the model's nodes that the step stands for are part of the key.
typedef struct {
    const tfuse_backend *backend;
    int device_index;
    bool half;
    int first_node, last_node;
    const tfuse_weight *weight;
    const char *layout;
    size_t bytes;
} tfuse_packing;

// The model's copy, made with `fill` if it has none yet. It lasts as long as the model. NULL on failure.
const void *tfuse_model_pack(tfuse_model *model, const tfuse_packing *packing, tfuse_pack_function *fill,
                             const void *argument);

// Gives the system the memory of a weight that will not be read again.
void tfuse_model_discard(const tfuse_weight *weight);

// What a public call returns for the way that its work ended.
static inline tfuse_status tfuse_status_of(bool ok) {
    return ok ? TFUSE_OK : (tfuse_status)tfuse_error_fault();
}

// Checks a public call's pointer argument.
#define TFUSE_REQUIRE(pointer)                                                                               \
    ((pointer) || (tfuse_fail(TFUSE_FAULT_ARGUMENT, "`" #pointer "` must not be NULL"), false))

#endif
