// The threads that run prepared batches.
#include "engine/queue/queue.h"

#include "engine/rank.h"

#include <string.h>

static bool lies_in_a_row(const tfuse_batch *batch, size_t bytes) {
    const unsigned char *first = batch->items[0].source.prepared;
    for (int i = 0; first && i < batch->count; i++)
        if (batch->items[i].source.prepared != first + i * bytes) return false;
    return first;
}

// Lines up the pictures that have not failed, and returns their count. The caller's own row runs in place.
static int gather(const tfuse_queue *queue, tfuse_batch *batch) {
    const size_t bytes = tfuse_prepared_bytes(queue->contexts[0]);
    const bool in_place = lies_in_a_row(batch, bytes);
    batch->pixels = in_place ? batch->items[0].source.prepared : tfuse_tray_slot(queue, batch, 0);
    int count = 0;
    for (int i = 0; i < batch->count; i++) {
        tfuse_item *item = &batch->items[i];
        if (item->fault) continue;
        item->slot = count++;
        const unsigned char *from =
            item->source.prepared ? item->source.prepared : tfuse_tray_slot(queue, batch, i);
        if (from != batch->pixels + item->slot * bytes)
            memcpy(tfuse_tray_slot(queue, batch, item->slot), from, bytes);
    }
    return count;
}

// False if the queue ends first.
static bool await_free_outputs(const tfuse_courier *courier) {
    tfuse_queue *queue = courier->queue;
    pthread_mutex_lock(&queue->lock);
    while (!queue->ending && courier->next >= queue->released + queue->courier_count)
        pthread_cond_wait(&queue->has_moved, &queue->lock);
    const bool ending = queue->ending;
    pthread_mutex_unlock(&queue->lock);
    return !ending;
}

void tfuse_courier_shares(const tfuse_courier *courier, int slot, float **shares) {
    const tfuse_context *context = courier->context;
    for (int i = 0; i < context->plan.graph->output_count; i++)
        shares[i] =
            courier->outputs[i] ? courier->outputs[i] + slot * tfuse_info_values(&context->outputs[i]) : NULL;
}

static bool conclude(const tfuse_courier *courier, int slot) {
    const tfuse_context *context = courier->context;
    const tfuse_graph *graph = context->plan.graph;
    const tfuse_queue_options *options = &courier->queue->options;
    float *shares[TFUSE_MAX_OUTPUTS] = {NULL};
    tfuse_courier_shares(courier, slot, shares);
    if (!tfuse_context_check_finite(context, shares, 1)) return false;
    if (options->normalize) tfuse_scale_to_length_1(shares[0], tfuse_info_values(&context->outputs[0]));
    if (options->top)
        tfuse_rank(context->model->graph, context->head_function, shares[graph->scoring.head],
                   tfuse_graph_classes(graph), options->top, courier->top + (size_t)slot * options->top);
    return true;
}

static void run(tfuse_courier *courier, tfuse_batch *batch) {
    const tfuse_context *context = courier->context;
    const tfuse_lane_service *lanes = context->backend->lanes;
    const int count = gather(courier->queue, batch);
    const tfuse_feed feed = {count, .pixels = batch->pixels};
    if (!count) return;
    const bool sent = lanes && lanes->send(context->device, &feed, &courier->lane);
    if (!await_free_outputs(courier)) return;
    pthread_mutex_lock(courier->turn);
    bool ok = sent ? lanes->start(context->device, courier->lane, courier->outputs)
                   : context->backend->run(context->device, &feed, courier->outputs);
    pthread_mutex_unlock(courier->turn);
    ok = ok && (!sent || lanes->finish(context->device, courier->lane));
    for (tfuse_item *item = batch->items; item < batch->items + batch->count; item++)
        if (!item->fault && !(ok && conclude(courier, item->slot))) tfuse_item_fail(item);
}

// NULL when the queue ends.
static tfuse_batch *await_batch(tfuse_queue *queue, long number) {
    for (; !queue->ending; pthread_cond_wait(&queue->has_moved, &queue->lock)) {
        tfuse_batch *batch = queue->first;
        while (batch && batch->number < number) batch = batch->next;
        if (batch && batch->closed && batch->prepared == batch->count &&
            number < queue->released + queue->tray_count)
            return batch;
    }
    return NULL;
}

void *tfuse_queue_carry(void *argument) {
    tfuse_courier *courier = argument;
    tfuse_queue *queue = courier->queue;
    pthread_mutex_lock(&queue->lock);
    for (tfuse_batch *batch; (batch = await_batch(queue, courier->next));) {
        pthread_mutex_unlock(&queue->lock);
        run(courier, batch);
        pthread_mutex_lock(&queue->lock);
        batch->done = true;
        courier->next += queue->courier_count;
        pthread_cond_broadcast(&queue->has_moved);
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}
