// Where a plan's tensors and scratch memory lie in its arena.
//
// With two tracks, each half of the batch runs at its own pace, so the tracks must share no byte. The buffers
// are placed once, at half their size. Each track takes a copy of that layout, and the whole batch takes it
// doubled. The input and the outputs are the same for all, and lie in front.
#include "engine/context.h"
#include "engine/limits.h"
#include "engine/plan/arena.h"

#include <stdlib.h>

// Of one step.
typedef struct tfuse_offsets {
    size_t output, scratch;
    size_t track_bytes; // of an output that lies in front; otherwise 0
} offsets;

static size_t output_bytes(const tfuse_step *step) {
    return tfuse_tensor_pixels(&step->output) * step->output.pitch * tfuse_type_bytes(step->output.type);
}

static void use(const tfuse_plan *plan, tfuse_buffer *outputs, int step, int time) {
    tfuse_buffer *buffer = &outputs[plan->steps[step].whole];
    if (time < buffer->first) buffer->first = time;
    if (time > buffer->last) buffer->last = time;
}

// Each step has two buffers: its output, which is empty if it is a view, and its scratch memory. The steps of
// one launch all happen at the time of the first.
static void find_lifetimes(const tfuse_plan *plan, tfuse_buffer *outputs, tfuse_buffer *scratch) {
    const tfuse_graph *graph = plan->graph;
    for (int i = 0; i < graph->node_count; i++) {
        const tfuse_step *step = &plan->steps[i];
        outputs[i] = (tfuse_buffer){step->whole == i ? output_bytes(step) / plan->tracks : 0, i, 0};
        scratch[i] = (tfuse_buffer){step->scratch_bytes / plan->tracks, i, i};
    }
    for (int i = 0, first = 0, time = 0; i < graph->node_count; i++) {
        if (i == first + tfuse_step_span(&plan->steps[first])) first = i;
        if (i == first && !plan->steps[i].joined) time = i;
        use(plan, outputs, i, time);
        for (int k = 0; k < graph->nodes[i].input_count; k++)
            use(plan, outputs, graph->nodes[i].inputs[k], time);
    }
    use(plan, outputs, 0, graph->node_count); // timing runs the plan again on the same input
    for (int i = 0; i < graph->output_count; i++)
        use(plan, outputs, graph->outputs[i].node, graph->node_count);
}

// Whether the launch from `first` on is the last to read the residual's memory, and reads it only as that.
static bool can_replace_residual(const tfuse_plan *plan, const tfuse_buffer *outputs, int first, int sum) {
    const tfuse_step *steps = plan->steps, *step = &steps[sum];
    const tfuse_step *residual = &steps[step->node->inputs[1]], *whole = &steps[residual->whole];
    int reads = 0;
    for (int i = first; i < first + tfuse_step_span(&steps[first]); i++)
        for (int k = 0; k < steps[i].node->input_count; k++)
            reads += steps[steps[i].node->inputs[k]].whole == residual->whole;
    return reads == 1 && outputs[residual->whole].last == first && step->whole == sum &&
           outputs[sum].first == first && !residual->first_channel && whole->output.c == step->output.c &&
           whole->output.pitch == step->output.pitch && whole->output.type == step->output.type;
}

// A sum that replaces its residual becomes a view of it.
static void add_in_place(tfuse_plan *plan, tfuse_buffer *outputs) {
    tfuse_step *steps = plan->steps;
    const int count = plan->graph->node_count;
    for (int i = 0, first = 0; i < count; i++) {
        if (i == first + tfuse_step_span(&steps[first])) first = i;
        if (!steps[i].adds_in_place || outputs[i].last == count ||
            !can_replace_residual(plan, outputs, first, i))
            continue;
        const int whole = steps[steps[i].node->inputs[1]].whole;
        outputs[whole].last = outputs[i].last, outputs[i].bytes = 0;
        for (int k = i; k < count; k++)
            if (steps[k].whole == i) steps[k].whole = whole;
    }
}

static bool find_offsets(tfuse_plan *plan, tfuse_buffer *buffers) {
    const int count = plan->graph->node_count;
    find_lifetimes(plan, buffers, buffers + count);
    add_in_place(plan, buffers);
    for (int i = 0; plan->tracks > 1 && i < count; i++) {
        if (buffers[i].last < count) continue;
        plan->offsets[i] = (offsets){plan->front_bytes, 0, buffers[i].bytes};
        plan->front_bytes += tfuse_round_up(plan->tracks * buffers[i].bytes, TFUSE_ARENA_ALIGNMENT);
        buffers[i].bytes = 0;
    }
    size_t track_bytes = 0;
    if (!tfuse_arena_place(buffers, 2 * count, &track_bytes)) return false;
    plan->arena_bytes = plan->front_bytes + plan->tracks * track_bytes;
    for (int i = 0; i < count; i++) {
        if (!plan->offsets[i].track_bytes) plan->offsets[i].output = buffers[i].offset;
        plan->offsets[i].scratch = buffers[count + i].offset;
    }
    return true;
}

// The second half of the input and of each output must be aligned like any tensor.
static bool can_halve(const tfuse_plan *plan) {
    bool aligned = plan->batch % 2 == 0;
    for (int i = -1; i < plan->graph->output_count; i++) {
        const tfuse_step *step = &plan->steps[i < 0 ? 0 : plan->graph->outputs[i].node];
        aligned &= output_bytes(step) / 2 % TFUSE_ARENA_ALIGNMENT == 0;
    }
    return aligned;
}

bool tfuse_plan_place(tfuse_context *context) {
    const tfuse_backend *backend = context->backend;
    tfuse_plan *plan = &context->plan;

    plan->tracks = backend->gains_from_tracks && backend->gains_from_tracks(plan) && can_halve(plan) ? 2 : 1;
    const size_t count = (size_t)plan->graph->node_count;
    tfuse_buffer *buffers = tfuse_allocate(2 * count, sizeof *buffers);
    plan->offsets = tfuse_allocate(count, sizeof *plan->offsets);
    if (buffers && plan->offsets && find_offsets(plan, buffers))
        plan->arena = backend->allocate(context->options.device_index, plan->arena_bytes);
    free(buffers);
    if (!plan->arena) return tfuse_fail_in("a batch of %d", plan->batch);
    tfuse_plan_enter_track(plan, TFUSE_WHOLE_BATCH);
    return true;
}

void tfuse_plan_link(tfuse_plan *plan) {
    for (tfuse_step *step = plan->steps; step < plan->steps + plan->graph->node_count; step++)
        for (int k = 0; k < step->node->input_count; k++)
            step->inputs[k] = plan->steps[step->node->inputs[k]].output;
}

void tfuse_plan_enter_track(tfuse_plan *plan, int track) {
    const size_t scale = track == TFUSE_WHOLE_BATCH ? plan->tracks : 1,
                 before = track == TFUSE_WHOLE_BATCH ? 0 : track;
    char *front = plan->arena,
         *own = front + plan->front_bytes + before * ((plan->arena_bytes - plan->front_bytes) / plan->tracks);
    for (int i = 0; i < plan->graph->node_count; i++) {
        tfuse_step *step = &plan->steps[i];
        const offsets *holder = &plan->offsets[step->whole];
        char *data = holder->track_bytes ? front + holder->output + before * holder->track_bytes
                                         : own + scale * holder->output;
        step->output.data = data + (size_t)step->first_channel * tfuse_type_bytes(step->output.type);
        step->scratch = own + scale * plan->offsets[i].scratch;
    }
    tfuse_plan_link(plan);
}
