// Where a plan's tensors and scratch memory lie in its arena.
//
// Tracks and pieces are shares of a batch that run at their own pace, and so must have no byte in common. The
// buffers are placed once, at the size of the smallest share. Each of those takes a copy of that layout, and
// a larger share takes it enlarged. The input, the outputs and what the pieces hand on are the same for all,
// and lie in front.
#include "engine/context.h"
#include "engine/limits.h"
#include "engine/plan/arena.h"

#include <stdlib.h>

// Of one step.
typedef struct tfuse_offsets {
    size_t output, scratch;
    size_t front_bytes; // of an output that lies in front; otherwise 0
} offsets;

static size_t output_bytes(const tfuse_step *step) {
    return tfuse_tensor_pixels(&step->output) * step->output.pitch * tfuse_type_bytes(step->output.type);
}

static int most_shares(const tfuse_plan *plan) {
    return plan->pieces > plan->tracks ? plan->pieces : plan->tracks;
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
        outputs[i] = (tfuse_buffer){step->whole == i ? output_bytes(step) : 0, i, 0};
        scratch[i] = (tfuse_buffer){step->scratch_bytes, i, i};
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

static bool lies_in_front(const tfuse_plan *plan, const tfuse_buffer *buffer) {
    return buffer->last == plan->graph->node_count ||
           (buffer->first < plan->joint && buffer->last >= plan->joint);
}

// Each share of what lies in front must be aligned like any tensor, if a step before `end` writes it.
static bool can_divide(const tfuse_plan *plan, const tfuse_buffer *outputs, int shares, int end) {
    bool aligned = plan->batch % shares == 0;
    for (const tfuse_buffer *each = outputs; each < outputs + plan->graph->node_count; each++)
        aligned &= each->first >= end || !lies_in_front(plan, each) ||
                   each->bytes / shares % TFUSE_ARENA_ALIGNMENT == 0;
    return aligned;
}

static bool find_offsets(tfuse_plan *plan, tfuse_buffer *buffers) {
    const int count = plan->graph->node_count;
    find_lifetimes(plan, buffers, buffers + count);
    add_in_place(plan, buffers);
    if (!can_divide(plan, buffers, plan->pieces, plan->joint)) plan->pieces = 1, plan->joint = 0;
    if (!can_divide(plan, buffers, plan->tracks, count)) plan->tracks = 1;
    const int shares = most_shares(plan);
    for (int i = 0; shares > 1 && i < count; i++) {
        if (!lies_in_front(plan, &buffers[i])) continue;
        plan->offsets[i] = (offsets){plan->front_bytes, 0, buffers[i].bytes};
        plan->front_bytes += tfuse_round_up(buffers[i].bytes, TFUSE_ARENA_ALIGNMENT);
        buffers[i].bytes = 0;
    }
    for (int i = 0; i < 2 * count; i++) buffers[i].bytes /= shares;
    size_t share_bytes = 0;
    if (!tfuse_arena_place(buffers, 2 * count, &share_bytes)) return false;
    plan->arena_bytes = plan->front_bytes + shares * share_bytes;
    for (int i = 0; i < count; i++) {
        if (!plan->offsets[i].front_bytes) plan->offsets[i].output = buffers[i].offset;
        plan->offsets[i].scratch = buffers[count + i].offset;
    }
    return true;
}

bool tfuse_plan_place(tfuse_context *context) {
    const tfuse_backend *backend = context->backend;
    tfuse_plan *plan = &context->plan;

    plan->tracks = plan->pieces = 1;
    if (backend->divide) backend->divide(context->device, plan);
    const size_t count = (size_t)plan->graph->node_count;
    tfuse_buffer *buffers = tfuse_allocate(2 * count, sizeof *buffers);
    plan->offsets = tfuse_allocate(count, sizeof *plan->offsets);
    if (buffers && plan->offsets && find_offsets(plan, buffers))
        plan->arena = backend->allocate(context->options.device_index, plan->arena_bytes);
    free(buffers);
    if (!plan->arena) return tfuse_fail_in("a batch of %d", plan->batch);
    tfuse_plan_enter_share(plan, 0, 1);
    return true;
}

void tfuse_plan_link(tfuse_plan *plan) {
    for (tfuse_step *step = plan->steps; step < plan->steps + plan->graph->node_count; step++)
        for (int k = 0; k < step->node->input_count; k++)
            step->inputs[k] = plan->steps[step->node->inputs[k]].output;
}

void tfuse_plan_enter_share(tfuse_plan *plan, int index, int count) {
    const size_t scale = most_shares(plan) / count;
    char *front = plan->arena,
         *own = front + plan->front_bytes + index * ((plan->arena_bytes - plan->front_bytes) / count);
    for (int i = 0; i < plan->graph->node_count; i++) {
        tfuse_step *step = &plan->steps[i];
        const offsets *holder = &plan->offsets[step->whole];
        char *data = holder->front_bytes ? front + holder->output + index * (holder->front_bytes / count)
                                         : own + scale * holder->output;
        step->output.data = data + (size_t)step->first_channel * tfuse_type_bytes(step->output.type);
        step->scratch = own + scale * plan->offsets[i].scratch;
    }
    tfuse_plan_link(plan);
}
