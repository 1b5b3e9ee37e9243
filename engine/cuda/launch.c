// A problem as a launch: its weights are packed once, and its arguments written whenever its memory moves.
#include "engine/cuda/plan.h"
#include "engine/cuda/rounding.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    tfuse_binding binding; // first, so that its callback can find the rest
    tfuse_problem problem;
    tfuse_solution solution;
    tfuse_activation apart;
    int legs; // that follow in its launch

    // While it is being prepared.
    const tfuse_step *steps;
    const tfuse_target *target;
    int index; // of the first step
    bool failed;

    int packed_count;
    struct packed {
        const tfuse_stage *stage;
        const tfuse_packer *packer;
        int variant;
        const void *memory;
    } packed[2 * TFUSE_MOST_STAGES];
    char arguments[TFUSE_ARGUMENT_BYTES + 64];
} state;

bool tfuse_cuda_keep_problem(tfuse_step *step, const tfuse_problem *problem, const tfuse_solution *solution,
                             bool backwards) {
    state *s = step->state = tfuse_allocate(1, sizeof *s);
    if (!s) return false;
    s->problem = *problem, s->solution = *solution;
    s->binding = (tfuse_binding){&s->problem, .backwards = backwards};
    tfuse_activation *last = &s->problem.stages[problem->count - 1].activation;
    if (solution->activates_apart) s->apart = *last, *last = (tfuse_activation){TFUSE_IDENTITY};
    step->stages = problem->count;
    return true;
}

const tfuse_binding *tfuse_cuda_binding(const tfuse_step *step) {
    return step->stages ? step->state : NULL;
}

const tfuse_choice *tfuse_cuda_choice(const tfuse_step *step) {
    return step->stages ? &((const state *)step->state)->solution.choice : NULL;
}

// ---- Weights

typedef struct {
    const struct packed *order;
    const tfuse_weight *weight, *bias;
    int shift; // of the first column within a pair of pixels, or -1 if the input is not narrow
    const tfuse_scaling *norm;
} packing;

// [outputs][8][height][pairs], to free().
static float *pair_weights(const packing *p, const float *weights) {
    const size_t inputs = p->weight->dims[1], height = p->weight->dims[2], width = p->weight->dims[3];
    const size_t pairs = p->order->stage->window.size[1];
    float *paired =
        tfuse_allocate(height * pairs * p->weight->dims[0] * 2 * TFUSE_NARROW_PITCH, sizeof *paired);
    for (size_t i = 0; paired && i < p->weight->count; i++) {
        const size_t x = i % width + p->shift, y = i / width % height, plane = i / width / height;
        const size_t channel = (plane / inputs * 2 + x % 2) * TFUSE_NARROW_PITCH + plane % inputs;
        paired[(channel * height + y) * pairs + x / 2] = weights[i];
    }
    return paired;
}

static bool fits_half(const tfuse_weight *weight) {
    const float largest = weight ? tfuse_largest_magnitude(weight->data, weight->count) : 0;
    return largest < 65520 ||
           tfuse_fail(TFUSE_FAULT_NUMERIC,
                      "a weight of size %g is past FP16's limit of 65504; use --precision fp32", largest);
}

// The integers, and then the biases and scales.
static bool fill_integers(void *packed, const void *argument) {
    const packing *p = argument;
    const size_t outputs = p->weight->dims[0], count = p->weight->count, row = count / outputs;
    float *values = tfuse_allocate(count + 2 * outputs, sizeof *values);
    if (!values) return false;
    for (size_t output = 0; output < outputs; output++) {
        const float scale = values[count + outputs + output] = p->weight->scales[output];
        values[count + output] = p->bias ? p->bias->data[output] : 0;
        for (size_t i = output * row; i < (output + 1) * row; i++)
            values[i] = rintf(p->weight->data[i] / scale);
    }
    p->order->packer->pack(p->order->stage, p->order->variant, values, values + count, packed);
    free(values);
    return true;
}

// The model's convolutions have had their weights checked.
static bool fill(void *packed, const void *argument) {
    const packing *p = argument;
    if (p->order->stage->output.type == TFUSE_HALF &&
        !(fits_half(p->bias) && (p->weight->rank > 1 || fits_half(p->weight))))
        return false;
    const bool balanced = p->order->stage->input.type == TFUSE_HALF && p->weight->rank == 4 &&
                          p->weight->count <= TFUSE_MOST_BALANCED_VALUES;
    float *rounded = balanced ? tfuse_round_balanced(p->weight) : p->weight->data;
    float *weights = p->shift < 0 || !rounded ? rounded : pair_weights(p, rounded);
    const bool ok = weights != NULL;
    if (ok)
        p->order->packer->pack(p->order->stage, p->order->variant, weights, p->bias ? p->bias->data : NULL,
                               packed);
    if (weights != rounded) free(weights);
    if (balanced) free(rounded);
    return ok;
}

// W (scale x + shift) + b is (W scale) x + (W shift + b).
static bool fill_folded(void *packed, const void *argument) {
    packing p = *(const packing *)argument;
    const size_t outputs = p.weight->dims[0], inputs = p.weight->dims[1];
    float *values = tfuse_allocate(outputs * (inputs + 1), sizeof *values);
    if (!values) return false;
    tfuse_weight weight = *p.weight, bias = {.rank = 1, .count = outputs, .data = values + outputs * inputs};
    for (size_t output = 0; output < outputs; output++) {
        double sum = p.bias ? p.bias->data[output] : 0;
        for (size_t k = 0, i = output * inputs; k < inputs; k++, i++) {
            values[i] = weight.data[i] * p.norm->scale->data[k];
            if (p.norm->shift) sum += (double)weight.data[i] * p.norm->shift->data[k];
        }
        bias.data[output] = (float)sum;
    }
    weight.data = values, p.weight = &weight, p.bias = &bias;
    const bool ok = fits_half(&weight) && fill(packed, &p);
    free(values);
    return ok;
}

// A squeeze stage applies the weights of the layer after it.
static const void *pack_anew(const state *s, const struct packed *order) {
    const ptrdiff_t index = order->stage - s->problem.stages;
    const char letter = s->problem.form[index];
    const tfuse_step *step = &s->steps[index + (letter == 's')];
    const tfuse_conv *conv = &step->node->conv;
    packing p = letter == 'n' ? (packing){order, step->node->scaling.scale, step->node->scaling.shift, -1}
                              : (packing){order, conv->weight, conv->bias, -1};
    if (step->inputs->pitch == TFUSE_NARROW_PITCH)
        p.shift = tfuse_window_resolve(conv->window, conv->same, step->inputs->h, step->inputs->w).pad[1] % 2;
    if (order->packer->folds_norm) p.norm = &step[-1].node->scaling;
    char layout[96];
    snprintf(layout, sizeof layout, "%p %d %d %d %d", (const void *)order->packer, order->variant,
             order->stage->activation.kind, order->stage->input.type, p.shift);
    tfuse_target own = *s->target;
    own.preparing = s->index + (int)(step - s->steps);
    return own.pack(&own, p.weight, layout, order->packer->bytes(order->stage, order->variant),
                    order->stage->input.type == TFUSE_BYTE ? fill_integers
                    : p.norm                               ? fill_folded
                                                           : fill,
                    &p);
}

static struct packed *order_of(state *s, const tfuse_stage *stage, const tfuse_packer *packer, int variant) {
    struct packed *order = s->packed;
    for (; order < s->packed + s->packed_count; order++)
        if (order->stage == stage && order->packer == packer && order->variant == variant) return order;
    s->packed[s->packed_count++] = (struct packed){stage, packer, variant};
    return order;
}

static const void *note(tfuse_binding *b, const tfuse_stage *stage, const tfuse_packer *packer, int variant) {
    return order_of((state *)b, stage, packer, variant)->memory;
}

static const void *pack(tfuse_binding *b, const tfuse_stage *stage, const tfuse_packer *packer, int variant) {
    state *s = (state *)b;
    struct packed *order = order_of(s, stage, packer, variant);
    if (!order->memory && !s->failed) s->failed = !(order->memory = pack_anew(s, order));
    return order->memory;
}

// ---- Running

static bool bind(state *s) {
    const tfuse_binding *b = &s->binding;
    const bool bound = tfuse_bind(&s->binding, &s->solution.choice);
    return !s->failed &&
           (bound || tfuse_fail(TFUSE_FAULT_DEVICE, "the kernel's arguments could not be written")) &&
           (!b->kernel->load || tfuse_cuda_check(b->kernel->load(&b->call, b->gpu)));
}

static bool moves(tfuse_tensor *value, const tfuse_tensor *place) {
    const bool moved = value->pitch && value->data != place->data;
    if (moved) value->data = place->data;
    return moved;
}

static bool refresh(const tfuse_step *steps, int images) {
    state *s = steps->state;
    bool stale =
        s->binding.images != images || (s->binding.scratch_bytes && s->binding.scratch != steps->scratch);
    for (int i = 0; i < s->problem.count; i++) {
        tfuse_stage *stage = &s->problem.stages[i];
        const int first = !stage->input.pitch && steps[i].inputs->pitch; // lower.c has swapped them
        stale |= moves(&stage->input, &steps[i].inputs[first]);
        stale |= moves(&stage->second, &steps[i].inputs[!first]);
        stale |= moves(&stage->output, &steps[i].output);
    }
    s->binding.images = images, s->binding.scratch = steps->scratch;
    if (stale && !bind(s)) return s->binding.images = 0, false;
    return true;
}

static bool run(const tfuse_step *steps, const tfuse_runner *runner) {
    const state *s = steps->state;
    const tfuse_step *leg = steps;
    for (int i = 0; i <= s->legs; i++, leg += leg->stages) {
        if (!refresh(leg, steps->output.n)) return false;
        if (i < s->legs)
            ((state *)leg->state)->binding.call.next = &tfuse_cuda_binding(leg + leg->stages)->call;
    }
    return tfuse_cuda_check(s->binding.kernel->launch(&s->binding.call, runner->queue));
}

static bool activate(const tfuse_step *steps, const tfuse_runner *runner) {
    const state *s = steps->state;
    tfuse_tensor output = steps[s->problem.count - 1].output;
    output.n = steps->output.n;
    return tfuse_cuda_check(
        tfuse_cuda_activate(&(tfuse_cuda_operands){runner->queue, {output}, 1, output}, s->apart));
}

// ---- Preparing

// "1x1+dw3x3+squeeze". A bar parts stages that run side by side.
static void name_stages(const tfuse_problem *problem, FILE *text) {
    static const char *const words[] = {['p'] = "",    ['c'] = "",     ['d'] = "dw",      ['g'] = "grouped",
                                        ['m'] = "max", ['n'] = "norm", ['s'] = "squeeze", ['t'] = "excite",
                                        ['a'] = "add", ['v'] = "mean", ['q'] = "quantize"};
    for (int i = 0; i < problem->count; i++) {
        const tfuse_stage *stage = &problem->stages[i];
        const char letter = problem->form[i];
        if (strchr("ex", letter)) continue;
        fprintf(text, "%s%s",
                !i                                                                     ? ""
                : stage->sources[0] < 0 && (!stage->second.c || stage->sources[1] < 0) ? "|"
                                                                                       : "+",
                words[(int)letter]);
        if (!strchr("nstavq", letter)) fprintf(text, "%dx%d", stage->window.size[0], stage->window.size[1]);
    }
}

static state *start(const tfuse_step *step, const tfuse_target *target) {
    state *s = step->state;
    s->binding = (tfuse_binding){&s->problem,
                                 target->gpu,
                                 step->output.n,
                                 s->binding.backwards,
                                 pack,
                                 target->blas,
                                 .call.arguments = s->arguments + -(uintptr_t)s->arguments % 64};
    s->steps = step, s->target = target;
    return s;
}

// A task is one stage, since a launch may have most of a network's weights.
static void pack_stage(const void *argument, int index, int thread) {
    const tfuse_step *steps = argument;
    int first = index;
    (void)thread;
    while (first && !steps[first].stages) first--;
    state *s = steps[first].state;
    for (int i = 0; index < first + steps[first].stages && i < s->packed_count; i++)
        if (s->packed[i].stage == &s->problem.stages[index - first])
            s->packed[i].memory = pack_anew(s, &s->packed[i]);
}

void tfuse_cuda_pack_ahead(tfuse_plan *plan, const tfuse_target *target, tfuse_cpu_pool *pool) {
    tfuse_plan_link(plan);
    for (int i = 0; i < plan->graph->node_count; i++) {
        if (!plan->steps[i].stages) continue;
        state *s = start(&plan->steps[i], target);
        s->index = i, s->binding.pack = note;
        tfuse_bind(&s->binding, &s->solution.choice);
    }
    tfuse_cpu_pool_run(pool, plan->graph->node_count, pack_stage, plan->steps);
}

static void join(const tfuse_step *step) {
    const tfuse_problem *problem = tfuse_cuda_binding(step)->problem;
    while (!step->stages || step->joined) step--;
    state *first = step->state;
    tfuse_launch *launch = (tfuse_launch *)step->launches;
    launch->macs += tfuse_problem_macs(problem), launch->bytes += tfuse_problem_bytes(problem);
    snprintf(launch->kernel, sizeof launch->kernel, "%s of %d legs", first->solution.choice.family->name,
             ++first->legs + 1);
}

bool tfuse_cuda_prepare_problem(tfuse_step *step, const tfuse_target *target) {
    state *s = start(step, target);
    const tfuse_binding *b = &s->binding;
    s->index = target->preparing;
    if (!bind(s)) return false;
    step->scratch_bytes = b->scratch_bytes;
    if (step->joined) return join(step), true;

    tfuse_launch *launch = &step->launches[step->launch_count++];
    const bool integer = s->problem.stages->input.type == TFUSE_BYTE;
    *launch = (tfuse_launch){"", tfuse_problem_macs(&s->problem), tfuse_problem_bytes(&s->problem), run,
                             integer ? 2 : 0};
    FILE *text = fmemopen(launch->kernel, sizeof launch->kernel - 1, "w");
    if (!text) return tfuse_fail(TFUSE_FAULT_MEMORY, "out of memory");
    fprintf(text, "%s %s", s->solution.choice.family->name, integer ? "int8 " : "");
    name_stages(&s->problem, text);
    if (b->tile[0]) fprintf(text, ", tile %dx%dx%d/%d", b->tile[0], b->tile[1], b->tile[2], b->splits);
    fclose(text);

    const tfuse_tensor *output = &tfuse_last_stage(&s->problem)->output;
    if (s->solution.activates_apart)
        step->launches[step->launch_count++] =
            (tfuse_launch){"activation", 0, 2 * tfuse_tensor_bytes(output), activate};
    return true;
}
