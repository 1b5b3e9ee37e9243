// From a row of legs to a relay.
#include "kernels/cuda/relay/family.h"

// A value stays in one place during a relay, and no other has that place.
static void find_writer(tfuse_relay *relay, tfuse_task *reader) {
    for (tfuse_task *writer = relay->tasks; writer < reader; writer++) {
        if (writer->kind == TFUSE_GATHER || !writer->map.pitch || writer->map.data != reader->map.data)
            continue;
        writer->relayed = reader->relayed = true;
        const int index = (int)(writer - relay->tasks);
        if (relay->first_store < 0 || index < relay->first_store) relay->first_store = index;
    }
}

static void append(tfuse_relay *relay, const tfuse_leg_arguments *own) {
    tfuse_leg *leg = &relay->legs[relay->leg_count];
    *leg = own->leg, leg->first += relay->task_count, leg->end += relay->task_count;
    for (int i = 0; i < own->leg.end; i++) {
        tfuse_task *task = &relay->tasks[relay->task_count++];
        *task = own->tasks[i], task->leg = relay->leg_count;
        if (task->kind == TFUSE_GATHER) find_writer(relay, task);
    }
    relay->leg_count++;
}

// Legs take the two ends of shared memory by turns. If two neighbours fit together, the second's weights are
// loaded while the first runs.
static void share_memory(tfuse_relay *relay, const tfuse_call *call) {
    relay->bytes = (int)((char *)&relay->tasks[relay->task_count] - (char *)relay);
    const int taken = tfuse_round_to(TFUSE_LIST + relay->bytes, 128);
    for (int i = 0, before = 0; i < relay->leg_count; i++, call = call->next) {
        const tfuse_leg_arguments *own = call->arguments;
        tfuse_leg *leg = &relay->legs[i];
        const int first = (i % 2 ? own->all_bytes - own->bytes : taken) / 16;
        for (tfuse_task *task = &relay->tasks[leg->first]; task < &relay->tasks[leg->end]; task++) {
            task->source.first += first, task->sink.first += first, task->second.first += first;
            task->weights_first += first;
            if (task->kind == TFUSE_PRODUCT) task->product.part_sums += 16 * first;
        }
        leg->room = i && taken + before + own->bytes <= own->all_bytes ? leg[-1].first : leg->first;
        before = own->bytes;
    }
}

// What does not fit one list goes to the next. If the thread blocks cannot all be resident, each leg is an
// ordinary launch.
int tfuse_launch_legs(const tfuse_call *first, const tfuse_cuda_queue *queue) {
    for (int most_legs = TFUSE_RELAY_LEGS; first;) {
        tfuse_relay relay = {queue->arrivals, .first_store = -1};
        const tfuse_call *call = first;
        int blocks = 0;
        for (; call && relay.leg_count < most_legs; call = call->next) {
            const tfuse_leg_arguments *own = call->arguments;
            if (relay.task_count + own->leg.end > TFUSE_RELAY_TASKS) break;
            append(&relay, own);
            if (call->blocks > blocks) blocks = (int)call->blocks;
        }
        share_memory(&relay, first);
        const int code = tfuse_launch_relay(
            &relay, blocks, ((const tfuse_leg_arguments *)first->arguments)->all_bytes, queue);
        if (code == TFUSE_CUDA_NOT_RESIDENT && most_legs > 1)
            most_legs = 1;
        else if (code)
            return code;
        else
            first = call;
    }
    return 0;
}
