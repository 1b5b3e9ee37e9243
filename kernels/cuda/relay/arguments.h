// A relay is a list of tasks, which every thread block goes through. Those of one problem are a leg.
#ifndef TFUSE_KERNELS_CUDA_RELAY_ARGUMENTS_H
#define TFUSE_KERNELS_CUDA_RELAY_ARGUMENTS_H

#include "kernels/cuda/tile/arguments.h"

enum {
    TFUSE_RELAY_WORKERS = 23, // warps; one more loads the weights
    TFUSE_ARMING_WARPS = 8,
    TFUSE_GATHERED_UNITS = 6, // by one thread
    TFUSE_LEG_TASKS = 16,
    TFUSE_RELAY_LEGS = 96,
    TFUSE_RELAY_TASKS = 224,
    TFUSE_TAP_BYTES = 128, // of a group's filter, for each pair of taps; its biases take as much
};

enum { TFUSE_GATHER, TFUSE_PRODUCT, TFUSE_FILTER, TFUSE_NORM, TFUSE_MEAN };

// Along one axis, tile i has `size` pixels from i x step - pad on. At an edge it moves inwards, to 0 or to
// `last`, so all tiles are whole and neighbours may compute the same pixel.
typedef struct {
    int16_t step, pad, last, size;
} tfuse_span;

typedef struct {
    tfuse_span rows, columns;
} tfuse_box;

// Pixels in shared memory, in units of 16 bytes. A pitch of 0 means none.
typedef struct {
    uint16_t first, pitch;
} tfuse_shelf;

typedef struct {
    uint8_t kind, leg;
    uint8_t tiles, warps;
    bool relayed;           // it reads, or writes, a map that passes between thread blocks of this launch
    uint8_t stride, pad[2]; // of a window
    uint16_t groups, total_groups; // of a tile's channels, and of all
    uint16_t pixels, weights_first;
    tfuse_box box; // of its result
    tfuse_divisor columns;
    tfuse_shelf source, sink;
    tfuse_shelf second; // a product's residual, or a gather's gates
    int record_bytes;
    tfuse_map map;       // that a gather reads, or that another task writes if it has a pitch
    const char *weights; // a record for each group
    tfuse_activation activation;
    union {
        struct {
            tfuse_divisor pixel_units, tap_units, width;
            int height;
        } gather; // a pixel's line in the sink is all of its window
        struct {
            tfuse_divisor across; // warp tiles along the channels
            int items, steps, part_sums;
            uint8_t tiles, groups, parts_log2; // as in tfuse_warps
        } product;
        struct {
            tfuse_divisor across;
            tfuse_box box; // of the source
            uint16_t items, size;
        } filter;
        struct {
            int lanes_log2, count; // that share a sum, and its terms
            float scale, epsilon;
        } sum; // a norm's or a mean's
    };
} tfuse_task;

typedef struct {
    tfuse_divisor splits, across, down;
    uint8_t first, end; // tasks
    uint8_t room;       // its weights may be loaded once this task's turn has come
    uint8_t images;
} tfuse_leg;

// What a binding holds.
typedef struct {
    tfuse_leg leg;
    int bytes, all_bytes; // of shared memory: its own, and a thread block's
    tfuse_task tasks[TFUSE_LEG_TASKS];
} tfuse_leg_arguments;

// What a thread block works out for each task as it starts. Its shared memory begins with these.
typedef struct {
    uint64_t turn; // an mbarrier: the task before has ended, and the weights have arrived
    uint64_t met;  // and one for its own warps
    int origin;    // the offset in the map of its first pixel and channel
    int bytes;     // that a pixel has from there on
    int16_t x, y;  // where its first window starts in the map, or in a filter's source
    int start;     // the leg's first task
} tfuse_share;

enum { TFUSE_ZEROS = (TFUSE_RELAY_TASKS + 1) * sizeof(tfuse_share), TFUSE_LIST = TFUSE_ZEROS + 32 };

// The kernel's argument. What is in use follows the shares in shared memory.
typedef struct __attribute__((aligned(16))) {
    unsigned *arrivals; // the queue's
    int leg_count, task_count;
    int bytes, first_store; // in use; the first task that writes a relayed value, or -1
    tfuse_leg legs[TFUSE_RELAY_LEGS];
    tfuse_task tasks[TFUSE_RELAY_TASKS];
} tfuse_relay;

#ifdef __cplusplus
extern "C" {
#endif

int tfuse_load_relay(const tfuse_call *call, const tfuse_cuda_device *gpu);
int tfuse_launch_relay(const tfuse_relay *relay, int blocks, int shared_bytes, const tfuse_cuda_queue *queue);

// join.c
int tfuse_launch_legs(const tfuse_call *first, const tfuse_cuda_queue *queue);

#ifdef __cplusplus
}
#endif

#endif
