// Where a plan's tensors and scratch memory lie in its arena.
//
// Tracks are halves of a batch that run at their own pace, and so must have no byte in common. The buffers
// are placed once, at half their size. Each track takes a copy of that layout, and a whole batch takes it
// enlarged. The input and the outputs are the same for all, and lie in front.
//
// A pass in pieces has a second layout in the same memory. There, one buffer that lives until the joint holds
// two copies of all that a piece keeps to itself, in which the pieces take turns.
#include "engine/context.h"
#include "engine/limits.h"
#include "engine/plan/arena.h"

#include <stdlib.h>

// Of a step's output, and after all of those, of its scratch memory.
typedef struct tfuse_place {
    enum { IN_TRACK, IN_FRONT, IN_PIECE } region;
    size_t offset, bytes; // the latter for the whole batch
} place;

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

static bool crosses(const tfuse_buffer *buffer, int time) {
    return buffer->first < time && buffer->last >= time;
}

// Each share of what the steps before `end` hand on must be aligned like any tensor.
static bool can_divide(const tfuse_plan *plan, const tfuse_buffer *outputs, int shares, int end) {
    bool aligned = plan->batch % shares == 0;
    for (const tfuse_buffer *each = outputs; each < outputs + plan->graph->node_count; each++)
        aligned &= !crosses(each, end) || each->bytes / shares % TFUSE_ARENA_ALIGNMENT == 0;
    return aligned;
}

// The first half of the buffers has the whole batch's, and the second is room to work in. Without pieces,
// `joint` is 0.
static bool lay_out(tfuse_plan *plan, tfuse_buffer *whole, int joint) {
    const int end = plan->graph->node_count, count = 2 * end;
    tfuse_layout *layout = &plan->layouts[joint > 0];
    tfuse_buffer *buffers = whole + count, *turns = &buffers[end]; // the input has no scratch memory
    place *places = layout->places = tfuse_allocate((size_t)count, sizeof *places);
    if (!places) return false;
    for (int i = 0; i < count; i++) {
        places[i] = (place){whole[i].last < joint ? IN_PIECE : IN_TRACK, 0, whole[i].bytes};
        if (plan->layouts[0].tracks * plan->pieces > 1 && whole[i].last == end) {
            places[i].region = IN_FRONT, places[i].offset = layout->front_bytes;
            layout->front_bytes += tfuse_round_up(whole[i].bytes, TFUSE_ARENA_ALIGNMENT);
        }
        buffers[i] = whole[i],
        buffers[i].bytes = places[i].region == IN_PIECE ? whole[i].bytes / plan->pieces : 0;
    }
    if (joint && !tfuse_arena_place(buffers, count, &layout->piece_bytes)) return false;
    for (int i = 0; i < count; i++) {
        if (places[i].region == IN_PIECE) places[i].offset = buffers[i].offset;
        buffers[i].bytes = places[i].region == IN_TRACK ? whole[i].bytes / layout->tracks : 0;
        if (crosses(&buffers[i], joint)) buffers[i].first = 0;
    }
    *turns = (tfuse_buffer){2 * layout->piece_bytes / layout->tracks, 0, joint - 1};
    if (!tfuse_arena_place(buffers, count, &layout->track_bytes)) return false;
    for (int i = 0; i < count; i++)
        if (places[i].region != IN_FRONT)
            places[i].offset += places[i].region == IN_PIECE ? turns->offset : buffers[i].offset;
    const size_t bytes = layout->front_bytes + layout->tracks * layout->track_bytes;
    if (bytes > plan->arena_bytes) plan->arena_bytes = bytes;
    return true;
}

static bool find_places(tfuse_plan *plan, tfuse_buffer *buffers) {
    const int count = plan->graph->node_count;
    find_lifetimes(plan, buffers, buffers + count);
    add_in_place(plan, buffers);
    if (!can_divide(plan, buffers, plan->layouts[0].tracks, count))
        plan->layouts[0].tracks = plan->layouts[1].tracks = 1;
    if (!can_divide(plan, buffers, plan->pieces, plan->joint)) plan->pieces = 1, plan->joint = 0;
    return lay_out(plan, buffers, 0) && (!plan->joint || lay_out(plan, buffers, plan->joint));
}

bool tfuse_plan_place(tfuse_context *context) {
    const tfuse_backend *backend = context->backend;
    tfuse_plan *plan = &context->plan;

    plan->layouts[0].tracks = plan->layouts[1].tracks = plan->pieces = 1;
    if (backend->divide) backend->divide(context->device, plan);
    tfuse_buffer *buffers = tfuse_allocate(4 * (size_t)plan->graph->node_count, sizeof *buffers);
    if (buffers && find_places(plan, buffers))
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

static char *address_of(const tfuse_plan *plan, int buffer, size_t index, size_t count) {
    const tfuse_layout *layout = &plan->layouts[plan->in_pieces];
    const place at = layout->places[buffer];
    const size_t tracks = layout->tracks, turn = index % 2, each = count / tracks;
    char *front = plan->arena, *first = front + layout->front_bytes + at.offset;
    if (at.region == IN_FRONT) return front + at.offset + index * (at.bytes / count);
    if (at.region == IN_PIECE)
        return first + turn % tracks * layout->track_bytes + turn / tracks * layout->piece_bytes;
    return each ? first + index / each * layout->track_bytes + index % each * (at.bytes / count)
                : first + at.offset;
}

void tfuse_plan_enter_share(tfuse_plan *plan, int index, int count) {
    for (int i = 0; i < plan->graph->node_count; i++) {
        tfuse_step *step = &plan->steps[i];
        step->output.data = address_of(plan, step->whole, index, count) +
                            (size_t)step->first_channel * tfuse_type_bytes(step->output.type);
        step->scratch = address_of(plan, plan->graph->node_count + i, index, count);
    }
    tfuse_plan_link(plan);
}
