// The public calls of a queue.
#include "engine/queue/queue.h"

#include "engine/limits.h"
#include "kernels/cpu/machine.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum {
    DECODERS_A_CONTEXT = 6, // a photo keeps only one multiprocessor busy
    SLOTS_A_WORKER = 8      // work for the others while one is on a slow photo
};

// ---- Making and ending

static bool check_contexts(tfuse_context *const *contexts, int count, const tfuse_queue_options *options) {
    if (count < 1 || count > TFUSE_MAX_THREADS)
        return tfuse_fail(TFUSE_FAULT_ARGUMENT, "count is %d, but must be from 1 to %d", count,
                          TFUSE_MAX_THREADS);
    if ((unsigned)options->decoder > TFUSE_DECODER_GPU)
        return tfuse_fail(TFUSE_FAULT_ARGUMENT, "decoder is %d, which is no tfuse_decoder_kind",
                          (int)options->decoder);
    const tfuse_context *first = contexts[0];
    for (int i = 0; i < count; i++) {
        const tfuse_context *each = contexts[i];
        if (!TFUSE_REQUIRE(contexts[i])) return false;
        if (options->decoder == TFUSE_DECODER_GPU && !each->backend->jpeg)
            return tfuse_fail(TFUSE_FAULT_UNSUPPORTED,
                              "the GPU's decoder needs the model on a GPU, and it is on %s",
                              tfuse_context_device(each));
        if (each->model != first->model || each->options.batch != first->options.batch ||
            each->input.height != first->input.height || each->input.width != first->input.width ||
            ((each->options.flags ^ first->options.flags) & (TFUSE_FEATURES | TFUSE_IGNORE_ORIENTATION)))
            return tfuse_fail(TFUSE_FAULT_ARGUMENT,
                              "context %d differs from the first in its model, size, batch or flags", i);
    }
    return tfuse_preprocessing_usable(&first->plan.graph->preprocessing, first->input.channels) &&
           (!options->top || tfuse_context_check_classifier(first, options->top)) &&
           (!options->normalize || tfuse_context_check_features(first));
}

// It blocks signals, which are the host program's business.
static bool start_thread(pthread_t *thread, void *(*run)(void *), void *argument, int *started) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) return tfuse_fail(TFUSE_FAULT_MEMORY, "cannot start a thread for the queue");
    ++*started;
    return true;
}

// For a batch. NULL on failure.
static void *make_buffer(const tfuse_context *context, size_t bytes_each) {
    void *buffer = NULL;
    tfuse_buffer_create(context, (size_t)context->options.batch * bytes_each, &buffer);
    return buffer;
}

// To classify, the head is enough, and no side output can spoil a result.
static bool start_courier(tfuse_queue *queue, int index) {
    tfuse_courier *courier = &queue->couriers[index];
    tfuse_context *context = queue->contexts[index % queue->context_count];
    *courier = (tfuse_courier){queue, context, &queue->turns[index % queue->context_count], index};
    for (int i = 0; i < context->plan.graph->output_count; i++) {
        if (queue->options.top && i != context->plan.graph->scoring.head) continue;
        courier->outputs[i] = make_buffer(context, tfuse_info_values(&context->outputs[i]) * sizeof(float));
        if (!courier->outputs[i]) return false;
    }
    courier->top = tfuse_allocate((size_t)queue->batch * queue->options.top, sizeof *courier->top);
    return courier->top &&
           start_thread(&courier->thread, tfuse_queue_carry, courier, &queue->couriers_started);
}

static bool list_decoders(tfuse_queue *queue) {
    queue->decoders =
        tfuse_allocate((size_t)queue->context_count * DECODERS_A_CONTEXT, sizeof *queue->decoders);
    for (int i = 0; queue->decoders && i < queue->context_count * DECODERS_A_CONTEXT; i++) {
        const tfuse_context *context = queue->contexts[i % queue->context_count];
        if (context->backend->jpeg)
            queue->decoders[queue->decoder_count++] =
                (tfuse_shared_decoder){context, NULL, PTHREAD_MUTEX_INITIALIZER};
    }
    return queue->decoders;
}

static bool start(tfuse_queue *queue, tfuse_context *const *contexts, int count) {
    const int workers = contexts[0]->options.threads ? contexts[0]->options.threads : tfuse_cpu_cores();
    queue->batch = contexts[0]->options.batch;
    queue->context_count = count;
    queue->courier_count = (contexts[0]->backend->lanes ? 3 : 2) * count;
    queue->tray_count = queue->courier_count + 1 + workers * SLOTS_A_WORKER / queue->batch;
    queue->contexts = tfuse_allocate((size_t)count, sizeof(tfuse_context *));
    queue->turns = tfuse_allocate((size_t)count, sizeof(pthread_mutex_t));
    queue->couriers = tfuse_allocate((size_t)queue->courier_count, sizeof *queue->couriers);
    queue->workers = tfuse_allocate((size_t)workers, sizeof(pthread_t));
    queue->trays = tfuse_allocate((size_t)queue->tray_count, sizeof *queue->trays);
    if (!queue->contexts || !queue->turns || !queue->couriers || !queue->workers || !queue->trays)
        return false;
    for (; queue->entered < count; queue->entered++) {
        if (!tfuse_context_enter(contexts[queue->entered])) return false;
        queue->contexts[queue->entered] = contexts[queue->entered];
        pthread_mutex_init(&queue->turns[queue->entered], NULL);
    }
    if (queue->options.decoder != TFUSE_DECODER_CPU && !list_decoders(queue)) return false;
    for (int i = 0; i < queue->courier_count; i++)
        if (!start_courier(queue, i)) return false;
    for (int i = 0; i < workers; i++) // fewer will do
        if (!start_thread(&queue->workers[i], tfuse_queue_work, queue, &queue->workers_started)) return i > 0;
    return true;
}

tfuse_status tfuse_queue_create(tfuse_context *const *contexts, int count, const tfuse_queue_options *options,
                                tfuse_queue **queue) {
    tfuse_queue_options own = {sizeof own};
    if (!TFUSE_REQUIRE(contexts) || !TFUSE_REQUIRE(queue) ||
        (options && !tfuse_options_copy(options, &own, sizeof own, "tfuse_queue_options")) ||
        !check_contexts(contexts, count, &own))
        return tfuse_status_of(false);
    tfuse_queue *made = tfuse_allocate(1, sizeof *made);
    if (!made) return tfuse_status_of(false);
    *made =
        (tfuse_queue){own, .large_file_turn = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER,
                      .has_work = PTHREAD_COND_INITIALIZER, .has_moved = PTHREAD_COND_INITIALIZER};
    const bool ok = start(made, contexts, count);
    if (ok)
        *queue = made;
    else
        tfuse_queue_free(made);
    return tfuse_status_of(ok);
}

static void release_first(tfuse_queue *queue) {
    tfuse_batch *batch = queue->first;
    queue->first = batch->next;
    if (!batch->next) queue->last = NULL;
    queue->released++;
    for (tfuse_item *item = batch->items; item < batch->items + batch->count; item++) {
        free(item->path);
        free(item->file.bytes);
        free(item->error);
    }
    free(batch);
    pthread_cond_broadcast(&queue->has_moved);
    for (batch = queue->first; batch && batch->number < queue->released + queue->tray_count;
         batch = batch->next)
        if (batch->claimed < batch->count) pthread_cond_broadcast(&queue->has_work);
}

static void free_courier(const tfuse_courier *courier) {
    const tfuse_context *context = courier->context;
    for (int i = 0; i < TFUSE_MAX_OUTPUTS; i++) tfuse_buffer_free(context, courier->outputs[i]);
    free(courier->top);
    if (courier->lane) context->backend->lanes->close(context->device, courier->lane);
}

void tfuse_queue_free(tfuse_queue *queue) {
    if (!queue) return;
    pthread_mutex_lock(&queue->lock);
    queue->ending = true;
    pthread_cond_broadcast(&queue->has_work);
    pthread_cond_broadcast(&queue->has_moved);
    pthread_mutex_unlock(&queue->lock);
    for (int i = 0; i < queue->workers_started; i++) pthread_join(queue->workers[i], NULL);
    for (int i = 0; i < queue->couriers_started; i++) pthread_join(queue->couriers[i].thread, NULL);
    while (queue->first) release_first(queue);
    for (int i = 0; queue->entered && i < queue->tray_count; i++)
        tfuse_buffer_free(queue->contexts[0], queue->trays[i]);
    for (int i = 0; queue->couriers && i < queue->courier_count; i++) free_courier(&queue->couriers[i]);
    for (int i = 0; i < queue->decoder_count; i++)
        queue->decoders[i].context->backend->jpeg->close(queue->decoders[i].decoder);
    for (int i = 0; i < queue->entered; i++) tfuse_context_leave(queue->contexts[i], true);
    free(queue->contexts);
    free(queue->turns);
    free(queue->couriers);
    free(queue->decoders);
    free(queue->workers);
    free(queue->trays);
    free(queue);
}

int tfuse_queue_depth(const tfuse_queue *queue) {
    return queue ? (queue->tray_count + 1) * queue->batch : 0;
}

// ---- Putting

static bool copy_source(const tfuse_queue *queue, const tfuse_source *source, tfuse_item *item) {
    if (!!source->path + !!source->bytes + !!source->image + !!source->prepared + !!source->frame != 1)
        return tfuse_fail(TFUSE_FAULT_ARGUMENT, "exactly one of a source's pointers must be set");
    const tfuse_tensor_info *input = &queue->contexts[0]->input;
    *item = (tfuse_item){*source, .width = input->width, .height = input->height};
    if (source->image) {
        item->image = *source->image;
        item->source.image = &item->image;
        item->width = item->image.width;
        item->height = item->image.height;
    }
    if (source->frame) {
        item->frame = *source->frame;
        item->source.frame = &item->frame;
        item->width = item->frame.width;
        item->height = item->frame.height;
    }
    if (!source->path) return true;
    item->source.path = item->path = tfuse_allocate(strlen(source->path) + 1, 1);
    return item->path && memcpy(item->path, source->path, strlen(source->path));
}

static bool open_batch(tfuse_queue *queue) {
    unsigned char **tray = &queue->trays[queue->opened % queue->tray_count];
    if (!*tray) *tray = make_buffer(queue->contexts[0], tfuse_prepared_bytes(queue->contexts[0]));
    tfuse_batch *batch = *tray ? tfuse_allocate(1, sizeof *batch + queue->batch * sizeof(tfuse_item)) : NULL;
    if (!batch) return false;
    batch->number = queue->opened++;
    *(queue->last ? &queue->last->next : &queue->first) = batch;
    queue->last = batch;
    return true;
}

static void close_batch(tfuse_queue *queue, tfuse_batch *batch) {
    batch->closed = true;
    if (batch->prepared == batch->count) pthread_cond_broadcast(&queue->has_moved);
}

static bool append(tfuse_queue *queue, const tfuse_source *source) {
    if ((!queue->last || queue->last->closed) && !open_batch(queue)) return false;
    tfuse_batch *batch = queue->last;
    if (!copy_source(queue, source, &batch->items[batch->count])) return false;
    if (source->prepared && batch->claimed == batch->count) // it needs no worker
        batch->claimed++, batch->prepared++;
    else if (batch->number < queue->released + queue->tray_count)
        pthread_cond_signal(&queue->has_work);
    if (++batch->count == queue->batch) close_batch(queue, batch);
    return true;
}

tfuse_status tfuse_queue_put(tfuse_queue *queue, const tfuse_source *source) {
    if (!TFUSE_REQUIRE(queue) || !TFUSE_REQUIRE(source)) return TFUSE_ERROR_ARGUMENT;
    pthread_mutex_lock(&queue->lock);
    const bool ok = append(queue, source);
    pthread_mutex_unlock(&queue->lock);
    return tfuse_status_of(ok);
}

// ---- Taking

// The batch of the next result, once it has run, or NULL if there is none.
static tfuse_batch *await_result(tfuse_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    if (queue->first && queue->first->done && queue->first->taken == queue->first->count)
        release_first(queue);
    tfuse_batch *batch = queue->first && queue->first->count ? queue->first : NULL;
    if (batch && !batch->closed) close_batch(queue, batch);
    while (batch && !batch->done) pthread_cond_wait(&queue->has_moved, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
    return batch;
}

static void finish(tfuse_queue *queue, const tfuse_batch *batch, const tfuse_item *item,
                   tfuse_result *result) {
    const tfuse_courier *courier = &queue->couriers[batch->number % queue->courier_count];
    const tfuse_context *context = courier->context;
    tfuse_courier_shares(courier, item->slot, queue->shares);
    *result =
        (tfuse_result){(const float *const *)queue->shares,
                       queue->options.top ? courier->top + (size_t)item->slot * queue->options.top : NULL,
                       item->width,
                       item->height,
                       batch->pixels + item->slot * tfuse_prepared_bytes(context),
                       item->path ? item->file.bytes : item->source.bytes,
                       item->path ? item->file.size : item->source.size,
                       item->on_gpu};
}

tfuse_status tfuse_queue_take(tfuse_queue *queue, tfuse_result *result) {
    if (!TFUSE_REQUIRE(queue) || !TFUSE_REQUIRE(result)) return TFUSE_ERROR_ARGUMENT;
    tfuse_batch *batch = await_result(queue);
    if (!batch) return tfuse_status_of(tfuse_fail(TFUSE_FAULT_ARGUMENT, "the queue is empty"));
    const tfuse_item *item = &batch->items[batch->taken++];
    if (!item->fault) finish(queue, batch, item, result);
    return tfuse_status_of(!item->fault ||
                           tfuse_fail(item->fault, "%s", item->error ? item->error : "out of memory"));
}
