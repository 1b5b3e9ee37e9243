// A queue gathers pictures into batches, in order. Workers prepare a batch's pictures on a tray. A courier
// then takes the tray to a context, and leaves the outputs for the caller. Each context has two couriers:
// one's batch is computed while the other's is ranked and taken. A GPU's third uploads the next meanwhile.
#ifndef TFUSE_ENGINE_QUEUE_QUEUE_H
#define TFUSE_ENGINE_QUEUE_QUEUE_H

#include "engine/context.h"
#include "engine/image.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    tfuse_source source; // points at the copies below
    char *path;
    union {
        tfuse_image image;
        tfuse_frame frame;
    };

    tfuse_image_file file;
    int width, height;
    bool on_gpu;
    tfuse_fault fault; // or 0
    char *error;
    int slot; // in the batch that ran, which leaves out the pictures that failed
} tfuse_item;

typedef struct tfuse_batch {
    struct tfuse_batch *next;
    long number;
    int count, claimed, prepared, taken; // items; each count is at most the one before
    bool closed, done;                   // to more items; with its outputs
    const unsigned char *pixels;         // that ran
    tfuse_item items[];
} tfuse_batch;

typedef struct {
    tfuse_queue *queue;
    tfuse_context *context;
    pthread_mutex_t *turn; // at the context
    long next;             // the number of its batch
    float *outputs[TFUSE_MAX_OUTPUTS];
    tfuse_prediction *top; // for each slot
    tfuse_lane *lane;
    pthread_t thread;
} tfuse_courier;

typedef struct {
    const tfuse_context *context;
    tfuse_gpu_decoder *decoder; // made when it is first needed
    pthread_mutex_t turn;
} tfuse_shared_decoder;

// Batch n has tray n % tray_count, and likewise its context and its courier.
struct tfuse_queue {
    tfuse_queue_options options;
    tfuse_context **contexts;
    pthread_mutex_t *turns;
    tfuse_courier *couriers;
    tfuse_shared_decoder *decoders; // on the GPU
    pthread_t *workers;
    unsigned char **trays;            // each is made when it is first needed
    float *shares[TFUSE_MAX_OUTPUTS]; // the last result's
    int batch, context_count, courier_count, decoder_count, tray_count;
    int entered, couriers_started, workers_started;
    pthread_mutex_t large_file_turn;
    _Atomic uint64_t plain_bytes; // of the JPEGs so far that a GPU could decode

    pthread_mutex_t lock;
    pthread_cond_t has_work, has_moved; // for workers; for couriers and the caller
    tfuse_batch *first, *last;
    long opened, released; // batches
    bool ending;
};

// The threads. Their arguments are a queue and a courier.
void *tfuse_queue_work(void *argument);
void *tfuse_queue_carry(void *argument);

// A slot's share of each of the courier's outputs.
void tfuse_courier_shares(const tfuse_courier *courier, int slot, float **shares);

// Gives the item the thread's last failure.
void tfuse_item_fail(tfuse_item *item);

static inline unsigned char *tfuse_tray_slot(const tfuse_queue *queue, const tfuse_batch *batch, int slot) {
    return queue->trays[batch->number % queue->tray_count] + slot * tfuse_prepared_bytes(queue->contexts[0]);
}

#endif
