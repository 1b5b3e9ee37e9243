// From a model's graph to a row of launches.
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
        if (context->places[i] != target->preparing) continue;
        if (!packing.first_node) packing.first_node = i;
        packing.last_node = i;
    }
    context->shared_bytes += bytes;
    return tfuse_model_pack(context->model, &packing, fill, argument);
}

bool tfuse_plan_make_steps(tfuse_plan *plan, int images) {
    plan->steps = tfuse_allocate((size_t)plan->graph->node_count, sizeof *plan->steps);
    if (!plan->steps) return false;
    for (int i = 0; i < plan->graph->node_count; i++) {
        tfuse_step *step = &plan->steps[i];
        step->node = &plan->graph->nodes[i];
        tfuse_shape shape = step->node->shape;
        const tfuse_levels levels = step->node->levels;
        step->output = (tfuse_tensor){
            NULL,  images, shape.h, shape.w, shape.c, shape.c, levels.scale ? TFUSE_BYTE : TFUSE_FLOAT,
            levels};
        step->whole = i;
    }
    return true;
}

static bool is_read_after(const tfuse_context *context, const tfuse_weight *weight, int step) {
    const tfuse_graph *whole = context->model->graph;
    for (int i = 1; i < whole->node_count; i++)
        if (context->places[i] > step && whole->nodes[i].op == &tfuse_op_conv &&
            whole->nodes[i].conv.weight == weight)
            return true;
    return false;
}

// A CPU step has its own copy of each convolution's weight. A GPU's must stay, for the CPU to take over.
static void discard_weights(const tfuse_context *context, int step) {
    const tfuse_graph *whole = context->model->graph;
    if (context->target.gpu || !(context->options.flags & TFUSE_LAST_CONTEXT)) return;
    for (int i = 1; i < whole->node_count; i++) {
        const tfuse_node *node = &whole->nodes[i];
        if (context->places[i] == step && node->op == &tfuse_op_conv &&
            !is_read_after(context, node->conv.weight, step))
            tfuse_model_discard(node->conv.weight);
    }
}

static bool prepare_steps(tfuse_context *context) {
    const tfuse_backend *backend = context->backend;
    tfuse_plan *plan = &context->plan;
    if (backend->pack_ahead) backend->pack_ahead(plan, &context->target);
    tfuse_plan_link(plan);
    for (int i = 1; i < plan->graph->node_count; i += tfuse_step_span(&plan->steps[i])) {
        tfuse_step *step = &plan->steps[i];
        context->target.preparing = i;
        if (!step->in_place && !backend->prepare(step, &context->target))
            return tfuse_fail_in("layer '%s' (%s)", step->node->name, step->node->op->name);
        discard_weights(context, i);
    }
    return true;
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

static void free_plan(const tfuse_context *context, const tfuse_plan *plan, int *places) {
    if (plan->arena) context->backend->release(context->options.device_index, plan->arena);
    for (int i = 0; plan->steps && i < plan->graph->node_count; i++) free(plan->steps[i].state);
    free(plan->steps);
    free(plan->layouts[0].places), free(plan->layouts[1].places);
    free(places);
    tfuse_graph_free(plan->graph);
}

// As far as the steps, but for their launches.
static bool draft(tfuse_context *context) {
    const tfuse_backend *backend = context->backend;
    const tfuse_options *options = &context->options;
    const tfuse_graph *whole = context->model->graph;
    tfuse_plan *plan = &context->plan;
    plan->batch = options->batch;
    plan->graph = tfuse_graph_at_size(whole, options->height, options->width);
    if (!plan->graph) {
        // The model was whole at its own size, so it is the size that is wrong.
        if (tfuse_error_fault() == TFUSE_FAULT_FORMAT)
            tfuse_fail(TFUSE_FAULT_ARGUMENT, "%s", tfuse_error_message());
        return tfuse_fail_in("an input of %d x %d", options->height, options->width);
    }
    if ((options->flags & TFUSE_FEATURES) && !tfuse_keep_features(whole, plan->graph)) return false;
    if (!check_batch(plan->graph, plan->batch) ||
        (context->target.half && !tfuse_graph_check_half_range(whole)))
        return false;
    context->places = tfuse_allocate((size_t)whole->node_count, sizeof *context->places);
    return context->places && tfuse_fuse(plan->graph, &context->target, context->places) &&
           tfuse_plan_make_steps(plan, backend->pass_batch ? backend->pass_batch(plan->graph, plan->batch)
                                                           : plan->batch) &&
           (!backend->cut || backend->cut(plan, &context->target, context->places, whole->node_count));
}

// Fused blocks of floats may be faster than their layers on integers. They also win where the cost model
// cannot tell.
static bool try_floats(tfuse_context *context) {
    const tfuse_graph *graph = context->plan.graph;
    bool integer = false;
    for (int i = 0; i < graph->node_count; i++) integer |= tfuse_is_integer(&graph->nodes[i]);
    if (!integer || !context->plan.microseconds) return true;
    const tfuse_plan plan = context->plan;
    int *places = context->places;
    context->plan = (tfuse_plan){0}, context->places = NULL, context->target.floats_only = true;
    const bool ok = draft(context), faster = ok && context->plan.microseconds < 1.05 * plan.microseconds;
    free_plan(context, faster ? &plan : &context->plan, faster ? places : context->places);
    if (!faster) context->plan = plan, context->places = places;
    return ok;
}

bool tfuse_plan_create(tfuse_context *context) {
    context->target.pack = pack;
    context->target.owner = context;
    return draft(context) && try_floats(context) && prepare_steps(context) && tfuse_plan_place(context);
}

void tfuse_plan_free(tfuse_context *context) {
    free_plan(context, &context->plan, context->places);
}

bool tfuse_plan_run(tfuse_plan *plan, const tfuse_runner *runner, int batch) {
    return tfuse_plan_run_steps(plan, runner, batch, 0, plan->graph->node_count);
}

bool tfuse_plan_run_steps(tfuse_plan *plan, const tfuse_runner *runner, int batch, int first, int end) {
    for (int i = first; i < end; i++) {
        tfuse_step *step = &plan->steps[i];
        step->output.n = batch;
        for (int k = 0; k < step->node->input_count; k++) step->inputs[k].n = batch;
        for (int k = 0; k < step->launch_count; k++)
            if (!step->launches[k].run(step, runner))
                return tfuse_fail_in("layer '%s' (%s)", step->node->name, step->launches[k].kernel);
    }
    return true;
}
