// The threads that read, decode and resize. A worker whose last file went to the GPU claims a stretch of
// pictures, and hands it the plain JPEGs among them together.
#include "engine/queue/queue.h"

#include <stdlib.h>
#include <string.h>

// Bytes of files.
enum {
    MOST_HELD = 1 << 23, // past which a worker stops gathering
    REPAYING = 1 << 21   // which take a core longer than the GPU's decoders take to set up
};

// Those items of a batch that wait for the GPU.
typedef struct {
    tfuse_queue *queue;
    tfuse_batch *batch;
    int stretch; // to claim next
    int count;
    size_t bytes;
    tfuse_item *items[TFUSE_MAX_JPEG_TASKS];
    tfuse_jpeg_task tasks[TFUSE_MAX_JPEG_TASKS];
} gathering;

void tfuse_item_fail(tfuse_item *item) {
    item->error = strdup(tfuse_error_message());
    item->fault = item->error ? tfuse_error_fault() : TFUSE_FAULT_MEMORY;
}

static void end_item(const tfuse_queue *queue, tfuse_item *item, bool ok) {
    if (!ok) tfuse_item_fail(item);
    tfuse_image_file_end(&item->file, ok && queue->options.keep_files);
}

static bool decode_on_cpu(const tfuse_context *context, const tfuse_jpeg_task *file, tfuse_item *item) {
    return tfuse_decode(context, file->bytes, file->size, &item->width, &item->height, NULL) == TFUSE_OK &&
           tfuse_prepare(context, file->bytes, file->size, file->rgb) == TFUSE_OK;
}

// A free one if there is one.
static tfuse_shared_decoder *take_decoder(const tfuse_queue *queue, long number) {
    for (int i = 0; i < queue->decoder_count; i++) {
        tfuse_shared_decoder *each = &queue->decoders[(number + i) % queue->decoder_count];
        if (pthread_mutex_trylock(&each->turn) == 0) return each;
    }
    tfuse_shared_decoder *awaited = &queue->decoders[number % queue->decoder_count];
    pthread_mutex_lock(&awaited->turn);
    return awaited;
}

static void decode_gathered(gathering *held) {
    if (!held->count) return;
    const tfuse_queue *queue = held->queue;
    tfuse_shared_decoder *shared = take_decoder(queue, held->batch->number);
    const tfuse_context *context = shared->context;
    if (!shared->decoder)
        shared->decoder = context->backend->jpeg->open(context->device,
                                                       !(context->options.flags & TFUSE_IGNORE_ORIENTATION));
    if (shared->decoder) context->backend->jpeg->prepare(shared->decoder, held->tasks, held->count);
    pthread_mutex_unlock(&shared->turn);
    for (int i = 0; i < held->count; i++) {
        const tfuse_jpeg_task *task = &held->tasks[i];
        tfuse_item *item = held->items[i];
        item->width = task->width;
        item->height = task->height;
        item->on_gpu = task->done;
        end_item(queue, item, task->done || decode_on_cpu(queue->contexts[0], task, item));
    }
    held->count = 0;
    held->bytes = 0;
}

// A file that has the turn of large ones is not held, as the next might wait for it.
static bool is_for_gpu(tfuse_queue *queue, const tfuse_item *item, tfuse_jpeg_task *file) {
    return queue->decoder_count && !item->file.has_turn &&
           tfuse_jpeg_is_plain(file->bytes, file->size, &file->form, &file->scan) &&
           (queue->options.decoder == TFUSE_DECODER_GPU ||
            atomic_fetch_add(&queue->plain_bytes, file->size) > REPAYING);
}

static void prepare_file(gathering *held, tfuse_item *item, tfuse_jpeg_task file) {
    tfuse_queue *queue = held->queue;
    if (!is_for_gpu(queue, item, &file)) {
        end_item(queue, item, decode_on_cpu(queue->contexts[0], &file, item));
        return;
    }
    held->items[held->count] = item;
    held->tasks[held->count++] = file;
    held->bytes += file.size;
    held->stretch = file.size < MOST_HELD / TFUSE_MAX_JPEG_TASKS ? TFUSE_MAX_JPEG_TASKS
                                                                 : (int)((MOST_HELD - 1) / file.size) + 1;
    if (held->bytes > MOST_HELD) decode_gathered(held);
}

static bool prepare_pixels(const tfuse_context *context, const tfuse_source *source, unsigned char *rgb) {
    if (source->frame) return tfuse_prepare_frame(context, source->frame, rgb) == TFUSE_OK;
    return source->prepared || tfuse_image_fit(source->image, &context->plan.graph->preprocessing,
                                               context->input.height, context->input.width, rgb);
}

static void prepare(gathering *held, int index) {
    tfuse_queue *queue = held->queue;
    tfuse_item *item = &held->batch->items[index];
    const tfuse_source *source = &item->source;
    unsigned char *rgb = tfuse_tray_slot(queue, held->batch, index);
    item->file.turn = &queue->large_file_turn;
    held->stretch = 1;
    if (source->bytes)
        prepare_file(held, item, (tfuse_jpeg_task){source->bytes, source->size, rgb});
    else if (!source->path)
        end_item(queue, item, prepare_pixels(queue->contexts[0], source, rgb));
    else if (tfuse_image_file_load(source->path, &item->file))
        prepare_file(held, item, (tfuse_jpeg_task){item->file.bytes, item->file.size, rgb});
    else
        end_item(queue, item, false);
}

// The oldest batch that has its tray and an item to claim. NULL when the queue ends.
static tfuse_batch *await_work(tfuse_queue *queue) {
    for (; !queue->ending; pthread_cond_wait(&queue->has_work, &queue->lock))
        for (tfuse_batch *batch = queue->first; batch && batch->number < queue->released + queue->tray_count;
             batch = batch->next)
            if (batch->claimed < batch->count) return batch;
    return NULL;
}

void *tfuse_queue_work(void *argument) {
    gathering held = {argument, .stretch = 1};
    tfuse_queue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    for (tfuse_batch *batch; (batch = held.batch = await_work(queue));) {
        const int first = batch->claimed, left = batch->count - first;
        const int count = left < held.stretch ? left : held.stretch;
        batch->claimed += count;
        pthread_mutex_unlock(&queue->lock);
        for (int i = first; i < first + count; i++) prepare(&held, i);
        decode_gathered(&held);
        pthread_mutex_lock(&queue->lock);
        batch->prepared += count;
        if (batch->prepared == batch->count && batch->closed) pthread_cond_broadcast(&queue->has_moved);
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}
