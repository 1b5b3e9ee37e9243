// Which band kernel takes a chain, and its program.
#include "kernels/cuda/band/band.h"
#include "kernels/cuda/block/layout.h"

typedef struct {
    int steps, stride, units, rows;
    tfuse_activation_kind expanded;
    bool adds_expanded;
    int most_threads;
} band_shape;

#define SHAPE(steps, stride, units, rows, expanded, adds, threads)                                           \
    {steps, stride, units, rows, TFUSE_##expanded, adds, threads},
static const band_shape shapes[] = {TFUSE_BAND_SHAPES(SHAPE){TFUSE_STEM_STEPS, 2, TFUSE_DENSE_BAND_UNITS,
                                                             TFUSE_DENSE_BAND_ROWS, TFUSE_CLAMP, false,
                                                             TFUSE_DENSE_BAND_THREADS}};
enum { SHAPES = sizeof shapes / sizeof shapes[0], DENSE = SHAPES - 1 };

extern const tfuse_fused_kernel tfuse_band_kernels[], tfuse_dense_band_kernel;

const tfuse_fused_kernel *tfuse_band_kernel(int shape) {
    return shape == DENSE ? &tfuse_dense_band_kernel : &tfuse_band_kernels[shape];
}

bool tfuse_band_schedule(int shape, tfuse_schedule *schedule) {
    if (shape >= SHAPES) return false;
    const int columns = TFUSE_BAND_COLUMNS(shape == DENSE ? 1 : shapes[shape].stride);
    *schedule = (tfuse_schedule){1, shapes[shape].rows, columns, 1, 1, TFUSE_BAND, {shape, 0}, 1, 0};
    return true;
}

static bool has_window(const tfuse_stage *stage, int height, int width, int down, int across) {
    const tfuse_window *window = &stage->window;
    return window->size[0] == height && window->size[1] == width && window->stride[0] == down &&
           window->stride[1] == across && window->dilation[0] == 1 && window->dilation[1] == 1;
}

static const tfuse_stage *second_stage(const tfuse_chain *chain, int shape) {
    return shape == DENSE ? &chain->widen : &chain->depthwise;
}

bool tfuse_band_knows(const tfuse_chain *chain, int shape) {
    const band_shape *s = &shapes[shape];
    const tfuse_stage *expand = &chain->expand, *second = second_stage(chain, shape),
                      *project = &chain->project;
    if (chain->lead.outputs || chain->norm.present || !expand->outputs || !second->outputs ||
        !project->outputs || (chain->widen.outputs && chain->depthwise.outputs) || project->groups > 1 ||
        expand->groups > 1)
        return false;
    const bool stem = s->steps == TFUSE_STEM_STEPS;
    if (tfuse_stage_steps(expand) != s->steps ||
        !(stem ? has_window(expand, 3, 2, 2, 1) : has_window(expand, 1, 1, 1, 1)) ||
        !has_window(second, 3, 3, s->stride, s->stride))
        return false;
    if (expand->activation.kind != s->expanded || second->activation.kind != TFUSE_CLAMP ||
        s->units != tfuse_band_units(project->outputs))
        return false;
    if (chain->adds_expanded != s->adds_expanded) return false;
    if (shape == DENSE) return tfuse_band_units(second->outputs) == s->units;
    return !s->adds_expanded || (second->window.pad[0] == 1 && second->window.pad[1] == 1 &&
                                 project->activation.kind != TFUSE_SILU);
}

static void stage_weights(builder *b, int index, const tfuse_stage *stage,
                          size_t (*bytes_of)(const tfuse_stage *)) {
    const int64_t bytes = (int64_t)bytes_of(stage);
    b->program->stagings[index] = (tfuse_staging){stage->weights, reserve(b, bytes), (int)(bytes % INT_MAX)};
}

// The second stage is described as a sweep even if it is dense.
bool tfuse_band_lay_out(builder *b, int *most_threads) {
    const tfuse_chain *chain = b->chain;
    const tfuse_schedule *s = b->schedule;
    const int shape = s->warp_tiles[0];
    tfuse_schedule plain;
    if (!tfuse_band_schedule(shape, &plain) || !tfuse_band_knows(chain, shape) || s->images != 1 ||
        s->rows != plain.rows || s->columns != plain.columns || s->splits != 1 || s->staged > 1)
        return false;
    const band_shape *own = &shapes[shape];
    const tfuse_stage *expand = &chain->expand, *second = second_stage(chain, shape);
    tfuse_program *p = b->program;
    const int slices = groups_of(expand->outputs), rows = TFUSE_BAND_EXPANDED_ROWS(own->stride, own->rows);
    p->expand =
        (tfuse_expand){.weights = expand->weights, .steps = own->steps, .activation = expand->activation};
    p->depthwise = (tfuse_sweep){.weights = second->weights,
                                 .size = 3,
                                 .stride = own->stride,
                                 .pad = {second->window.pad[0], second->window.pad[1]},
                                 .height = expand->height,
                                 .width = expand->width,
                                 .activation = second->activation,
                                 .slices = slices,
                                 .strips = tfuse_divide_by(1),
                                 .total_slices = slices};
    if (shape == DENSE)
        p->products[0] = (tfuse_product){second->weights, 9 * slices, .activation = second->activation};
    p->products[1] = (tfuse_product){chain->project.weights, slices, 1, 1, chain->project.activation};
    for (int axis = 0; axis < 2; axis++) {
        p->patch.scale[axis] = own->stride * expand->window.stride[axis];
        p->patch.pad[axis] =
            second->window.pad[axis] * expand->window.stride[axis] + expand->window.pad[axis];
    }
    p->patch.rows = own->steps == TFUSE_STEM_STEPS ? 2 * rows + 1 : rows;
    p->patch.row_bytes = shape == DENSE ? TFUSE_DENSE_BAND_ROW_BYTES : TFUSE_BAND_ROW_BYTES(own->steps);
    p->bands.buffers = 1 + s->staged;
    p->patch.region.offset =
        reserve(b, (int64_t)b->warps * p->bands.buffers * p->patch.rows * p->patch.row_bytes);
    stage_weights(b, 0, expand, tfuse_product_bytes);
    stage_weights(b, 1, second, shape == DENSE ? tfuse_band_bytes : tfuse_depthwise_bytes);
    stage_weights(b, 2, &chain->project, tfuse_band_bytes);
    *most_threads = own->most_threads;
    return true;
}

double tfuse_band_search(const tfuse_chain *chain, tfuse_schedule *best, double time,
                         tfuse_schedule_measure *measure, const void *argument) {
    tfuse_schedule s;
    for (int shape = 0; tfuse_band_schedule(shape, &s); shape++)
        for (s.warps = 1; s.warps <= 16 && tfuse_band_knows(chain, shape);
             s.warps += s.warps < 4 ? s.warps : 4)
            for (s.staged = 0; s.staged < 2; s.staged++) {
                const double trial = measure(&s, argument);
                if (trial < time) time = trial, *best = s;
            }
    return time;
}
