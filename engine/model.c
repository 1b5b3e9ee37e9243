#include "engine/model.h"

#include "engine/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct tfuse_packed {
    struct tfuse_packed *next;
    tfuse_packing key;
    void *memory;
    char layout[];
} packed;

// ---- Packed weights

static bool same_packing(const tfuse_packing *a, const tfuse_packing *b) {
    return a->backend == b->backend && a->device_index == b->device_index && a->half == b->half &&
           a->last_node == b->last_node && a->weight == b->weight && a->bytes == b->bytes &&
           strcmp(a->layout, b->layout) == 0;
}

static bool fill_memory(const tfuse_packing *key, void *memory, tfuse_pack_function *fill,
                        const void *argument) {
    if (key->backend == &tfuse_backend_cpu) return fill(memset(memory, 0, key->bytes), argument);
    void *host = tfuse_allocate(key->bytes, 1);
    bool ok =
        host && fill(host, argument) && key->backend->upload(key->device_index, memory, host, key->bytes);
    free(host);
    return ok;
}

static void free_packed(packed *entry) {
    if (entry->memory) entry->key.backend->release(entry->key.device_index, entry->memory);
    free(entry);
}

static packed *find_or_pack(packed **list, const tfuse_packing *key, tfuse_pack_function *fill,
                            const void *argument) {
    for (packed *entry = *list; entry; entry = entry->next)
        if (same_packing(&entry->key, key)) return entry;
    size_t layout_bytes = strlen(key->layout) + 1;
    packed *entry = tfuse_allocate(1, sizeof *entry + layout_bytes);
    if (!entry) return NULL;
    entry->key = *key;
    entry->key.layout = memcpy(entry->layout, key->layout, layout_bytes);
    entry->memory = key->backend->allocate(key->device_index, key->bytes);
    if (!entry->memory || !fill_memory(key, entry->memory, fill, argument)) {
        free_packed(entry);
        return NULL;
    }
    entry->next = *list;
    return *list = entry;
}

const void *tfuse_model_pack(tfuse_model *model, const tfuse_packing *packing, tfuse_pack_function *fill,
                             const void *argument) {
    pthread_mutex_lock(&model->lock);
    const packed *entry = find_or_pack(&model->packed[packing->first_node], packing, fill, argument);
    pthread_mutex_unlock(&model->lock);
    return entry ? entry->memory : NULL;
}

// ---- Models

// Takes a checked graph, or NULL after a failure.
static tfuse_model *create_model(tfuse_graph *graph) {
    tfuse_model *model = graph ? tfuse_allocate(1, sizeof *model) : NULL;
    if (model) model->packed = (packed **)tfuse_allocate((size_t)graph->node_count, sizeof(packed *));
    if (!model || !model->packed) {
        free(model);
        tfuse_graph_free(graph);
        return NULL;
    }
    model->graph = graph;
    atomic_init(&model->references, 1);
    pthread_mutex_init(&model->lock, NULL);
    return model;
}

tfuse_model *tfuse_model_adopt(tfuse_graph *graph) {
    if (graph && !tfuse_graph_check(graph)) {
        tfuse_graph_free(graph);
        return NULL;
    }
    if (graph) tfuse_text_copy(graph->name, sizeof graph->name, graph->name);
    return create_model(graph);
}

static bool give_model(tfuse_graph *graph, tfuse_model **result) {
    tfuse_model *model = create_model(graph);
    if (model) *result = model;
    return model != NULL;
}

tfuse_status tfuse_model_load(const char *path, tfuse_model **model) {
    return tfuse_status_of(TFUSE_REQUIRE(path) && TFUSE_REQUIRE(model) &&
                           give_model(tfuse_graph_load(path), model));
}

tfuse_status tfuse_model_load_memory(const void *bytes, size_t size, tfuse_model **model) {
    return tfuse_status_of(TFUSE_REQUIRE(bytes) && TFUSE_REQUIRE(model) &&
                           give_model(tfuse_graph_parse(bytes, size), model));
}

void tfuse_model_free(tfuse_model *model) {
    if (!model || atomic_fetch_sub(&model->references, 1) != 1) return;
    for (int i = 0; i < model->graph->node_count; i++)
        for (packed *entry = model->packed[i], *next = NULL; entry; entry = next) {
            next = entry->next;
            free_packed(entry);
        }
    free((void *)model->packed);
    pthread_mutex_destroy(&model->lock);
    tfuse_graph_free(model->graph);
    free(model);
}

const char *tfuse_model_label(const tfuse_model *model, int index) {
    return model && index >= 0 && index < model->graph->label_count ? model->graph->labels[index] : NULL;
}
