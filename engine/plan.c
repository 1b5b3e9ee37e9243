// From a model's graph to a row of launches with their memory.
#include "engine/arena.h"
#include "engine/context.h"
#include "engine/limits.h"
#include "engine/passes/passes.h"

#include <stdlib.h>

// ---- Steps

static const void *pack(const tfuse_target *target, const tfuse_weight *key, const char *layout, size_t bytes,
                        tfuse_pack_function *fill, const void *argument) {
    tfuse_context *context = target->owner;
    tfuse_packing packing = {context->backend, context->options.device_index,
                             target->half,     .weight = key,
                             .layout = layout, .bytes = bytes};
    for (int i = 1; i < context->model->graph->node_count; i++) {
        if (context->places[i] != context->preparing) continue;
        if (!packing.first_node) packing.first_node = i;
        packing.last_node = i;
    }
    context->shared_bytes += bytes;
    return tfuse_model_pack(context->model, &packing, fill, argument);
}

static bool run_reference(const tfuse_step *step, const tfuse_runner *runner) {
    (void)runner;
    return step->node->op->reference(step->node, step->inputs, &step->output);
}

static bool choose_kernels(tfuse_step *step, const tfuse_target *target) {
    const tfuse_op *op = step->node->op;
    if (target->gpu)
        return op->prepare_cuda ? op->prepare_cuda(step, target)
                                : tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "it has no GPU kernel");
    if (op->prepare_cpu) return op->prepare_cpu(step, target);
    tfuse_step_add(step, target, run_reference, "%s", op->name);
    return true;
}

static void connect_inputs(tfuse_plan *plan, tfuse_step *step) {
    for (int i = 0; i < step->node->input_count; i++)
        step->inputs[i] = plan->steps[step->node->inputs[i]].output;
}

static bool prepare_step(tfuse_context *context, int index) {
    tfuse_plan *plan = &context->plan;
    tfuse_step *step = &plan->steps[index];
    step->node = &plan->graph->nodes[index];
    tfuse_shape shape = step->node->shape;
    step->output =
        (tfuse_tensor){NULL,    plan->batch, shape.h,
                       shape.w, shape.c,     context->backend->pitch(plan->graph, index, &context->target)};
    connect_inputs(plan, step);
    context->preparing = index;
    if (index == 0 || choose_kernels(step, &context->target)) return true;
    return tfuse_fail_in("layer '%s' (%s)", step->node->name, step->node->op->name);
}

// ---- Memory

// Each step has two buffers: its output and its scratch memory.
static void find_lifetimes(const tfuse_plan *plan, size_t value_bytes, tfuse_buffer *outputs,
                           tfuse_buffer *scratch) {
    const tfuse_graph *graph = plan->graph;
    for (int i = 0; i < graph->node_count; i++) {
        const tfuse_step *step = &plan->steps[i];
        size_t values = tfuse_tensor_pixels(&step->output) * (size_t)step->output.pitch;
        outputs[i] = (tfuse_buffer){values * value_bytes, i, i};
        scratch[i] = (tfuse_buffer){step->scratch_bytes, i, i};
        for (int k = 0; k < step->node->input_count; k++) outputs[step->node->inputs[k]].last = i;
    }
    outputs[0].last = graph->node_count; // timing runs the plan again on the same input
    for (int i = 0; i < graph->output_count; i++) outputs[graph->outputs[i].node].last = graph->node_count;
}

static bool place_buffers(tfuse_context *context) {
    tfuse_plan *plan = &context->plan;
    int count = plan->graph->node_count;
    tfuse_buffer *buffers = tfuse_allocate(2 * (size_t)count, sizeof *buffers);
    if (!buffers) return false;
    find_lifetimes(plan, context->target.half ? 2 : sizeof(float), buffers, buffers + count);
    if (tfuse_arena_place(buffers, 2 * count, &plan->arena_bytes))
        plan->arena = context->backend->allocate(context->options.device_index, plan->arena_bytes);
    for (int i = 0; plan->arena && i < count; i++) {
        tfuse_step *step = &plan->steps[i];
        step->output.data = (char *)plan->arena + buffers[i].offset;
        step->scratch = (char *)plan->arena + buffers[count + i].offset;
        connect_inputs(plan, step);
    }
    free(buffers);
    return plan->arena || tfuse_fail_in("a batch of %d", plan->batch);
}

// ---- Plans

static bool check_batch(const tfuse_graph *graph, int batch) {
    for (int i = 0; i < graph->node_count; i++) {
        tfuse_shape shape = graph->nodes[i].shape;
        size_t pixels = 0;
        if (!tfuse_product_within((int[]){batch, shape.h, shape.w}, 3, TFUSE_MAX_BATCH_PIXELS, &pixels))
            return tfuse_fail(TFUSE_FAULT_LIMIT,
                              "a batch of %d maps of %d x %d has more pixels than the limit of %zu", batch,
                              shape.h, shape.w, TFUSE_MAX_BATCH_PIXELS);
    }
    return true;
}

bool tfuse_plan_create(tfuse_context *context) {
    const tfuse_options *options = &context->options;
    const tfuse_graph *whole = context->model->graph;
    tfuse_plan *plan = &context->plan;
    context->target.pack = pack;
    context->target.owner = context;
    plan->batch = options->batch;
    plan->graph = tfuse_graph_at_size(whole, options->height, options->width);
    if (!plan->graph) {
        // The model was whole at its own size, so it is the size that is wrong.
        if (tfuse_error_fault() == TFUSE_FAULT_FORMAT)
            tfuse_fail(TFUSE_FAULT_ARGUMENT, "%s", tfuse_error_message());
        return tfuse_fail_in("an input of %d x %d", options->height, options->width);
    }
    if (!check_batch(plan->graph, plan->batch) ||
        (context->target.half && !tfuse_graph_check_half_range(whole)))
        return false;
    context->places = tfuse_allocate((size_t)whole->node_count, sizeof *context->places);
    if (!context->places || !tfuse_fuse(plan->graph, &context->target, context->places)) return false;

    plan->steps = tfuse_allocate((size_t)plan->graph->node_count, sizeof *plan->steps);
    bool ok = plan->steps != NULL;
    for (int i = 0; ok && i < plan->graph->node_count; i++) ok = prepare_step(context, i);
    return ok && place_buffers(context);
}

void tfuse_plan_free(tfuse_context *context) {
    tfuse_plan *plan = &context->plan;
    if (plan->arena) context->backend->release(context->options.device_index, plan->arena);
    for (int i = 0; plan->steps && i < plan->graph->node_count; i++) free(plan->steps[i].state);
    free(plan->steps);
    free(context->places);
    tfuse_graph_free(plan->graph);
}

bool tfuse_plan_run(tfuse_plan *plan, const tfuse_runner *runner, int batch) {
    for (int i = 0; i < plan->graph->node_count; i++) {
        tfuse_step *step = &plan->steps[i];
        step->output.n = batch;
        for (int k = 0; k < step->node->input_count; k++) step->inputs[k].n = batch;
        for (int k = 0; k < step->launch_count; k++)
            if (!step->launches[k].run(step, runner))
                return tfuse_fail_in("layer '%s' (%s)", step->node->name, step->launches[k].kernel);
    }
    return true;
}
