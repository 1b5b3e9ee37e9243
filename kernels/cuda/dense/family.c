#include "kernels/cuda/dense/arguments.h"
#include "kernels/cuda/tile/layout.h"
#include "kernels/cuda/tile/pipeline.h"

#include <math.h>

typedef struct {
    int shape;      // an index into TFUSE_DENSE_SHAPES
    int warpgroups; // that multiply
    int in_turns;
    int line_bytes;
    int shared_axes; // along which taps share a load: none, across, or both
    int resident;
    int splits_log2;
    int blocks; // that shared memory has room for on a multiprocessor: a second may be the next launch's
} configuration;

#define SHAPE(depth, width) {depth, width},
static const struct { int depth, width; } shapes[] = {TFUSE_DENSE_SHAPES(SHAPE)};
enum { SHAPES = sizeof shapes / sizeof *shapes, MOST_PREFETCHED = 64 << 10 };

static int max(int a, int b) {
    return a > b ? a : b;
}

// ---- Candidates

// A sum, a rounding or a norm may follow a lone convolution.
static bool has_tail(const tfuse_problem *problem) {
    return problem->form[1] == 'a' || problem->form[1] == 'q' || problem->form[1] == 'n';
}

static const tfuse_stage *last_term(const tfuse_problem *problem) {
    return tfuse_last_stage(problem) - has_tail(problem);
}

static bool takes(const tfuse_problem *problem) {
    const tfuse_stage *first = problem->stages, *tail = first + 1;
    const bool integer = first->input.type == TFUSE_BYTE;
    if (!tfuse_has_form(problem, integer                               ? "p c g pa ca ga"
                                 : tfuse_starts_with_shortcut(problem) ? "pp pc cp cc"
                                                                       : "p c g pa ca ga pq cq gq pn cn") ||
        (problem->form[1] == 'n' && !tfuse_ends_with_norm(problem)))
        return false;
    if (has_tail(problem) && (first->output.pitch || first->output.type != TFUSE_HALF ||
                              tail->sources[0] != 0 || tail->activation.kind != TFUSE_IDENTITY))
        return false;
    if (problem->form[1] == 'a' && (first->second.c || tail->sources[1] >= 0)) return false;
    for (const tfuse_stage *stage = first; stage <= tfuse_last_stage(problem); stage++) {
        const bool rounds = problem->form[stage - first] == 'q';
        if (rounds    ? stage->output.type != TFUSE_BYTE
            : integer ? tfuse_has_floats(stage)
                      : !tfuse_is_all(stage, TFUSE_HALF))
            return false;
        for (int i = 0; i < 2; i++)
            if ((stage->window.size[i] - 1) * stage->window.dilation[i] > 255) return false;
    }
    return true;
}

static int element_bytes(const tfuse_problem *problem) {
    return tfuse_type_bytes(problem->stages->input.type);
}

// How many axes have taps that could share a load.
static int sharing_axes(const tfuse_window *window) {
    if (window->stride[1] > 1) return 0;
    return window->stride[0] == 1 && window->size[0] > 1 ? 2 : window->size[1] > 1;
}

// Few tiles are spread thin, and leave room for the next launch to start. Many go to whole multiprocessors.
static void offer_teams(const tfuse_problem *problem, const tfuse_cuda_device *gpu, configuration c,
                        tfuse_search *search) {
    const tfuse_tensor *output = &tfuse_last_stage(problem)->output;
    const int depth = shapes[c.shape].depth, width = shapes[c.shape].width;
    const int most = TFUSE_DENSE_MOST_WARPGROUPS(depth * width);
    const double tiles_each = ceil((double)tfuse_tensor_pixels(output) / (64 * depth)) *
                              tfuse_ceil_div(output->c, width) / gpu->multiprocessors;
    for (c.blocks = 1, c.warpgroups = 2; c.warpgroups <= most && c.warpgroups < 4 * tiles_each;
         c.warpgroups++)
        for (c.in_turns = 0; c.in_turns <= (tiles_each > 0.75 * c.warpgroups); c.in_turns++)
            tfuse_offer(search, &c);
    if (most < 3 || tiles_each > 4) return;
    c.in_turns = 0;
    for (c.warpgroups = 1; c.warpgroups <= 2; c.warpgroups++)
        for (c.splits_log2 = 0; c.splits_log2 <= (width <= 64 && c.warpgroups * depth == 1 ? 3 : 0);
             c.splits_log2++) {
            const double blocks_each = tiles_each * (1 << c.splits_log2) / c.warpgroups;
            if ((c.splits_log2 && blocks_each > 2) || (c.warpgroups > 1 && blocks_each < 0.5)) continue;
            c.blocks = 2;
            if (isinf(tfuse_offer(search, &c)) && blocks_each <= 1) c.blocks = 1, tfuse_offer(search, &c);
        }
}

static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    if (!tfuse_is_hopper(gpu) || !takes(problem)) return;
    const tfuse_stage *last = last_term(problem);
    const int axes = max(sharing_axes(&problem->stages->window), sharing_axes(&last->window));
    const int group_outputs = last->output.c / last->groups, outputs = tfuse_round_to(last->output.c, 32);
    for (int shape = 0; shape < SHAPES; shape++) {
        const int width = shapes[shape].width,
                  input_bytes = element_bytes(problem) * last->input.c / last->groups *
                                (last->groups > 1 ? tfuse_ceil_div(width, group_outputs) : 1);
        if (tfuse_round_to(outputs, width) > outputs + outputs / 3 ||
            (last->groups > 1 && width > 2 * group_outputs + 64))
            continue;
        FOR_EACH (line, 128, 64, 32) {
            // A line is as long as it can be without more zeros, or else halves the room that shared taps
            // need.
            const int chunks = tfuse_ceil_div(input_bytes, line);
            const bool fits = line == 128 ? input_bytes > 64 : chunks % 2 && (chunks < 8 || line == 64);
            for (int shared = 0; shared <= axes; shared++)
                for (int resident = 0; resident < 2 && (fits || (line == 64 && shared && input_bytes > 64));
                     resident++)
                    offer_teams(problem, gpu, (configuration){shape, .line_bytes = line, shared, resident},
                                search);
        }
    }
}

// ---- Arguments

static const tfuse_kernel *kernels_for(const tfuse_problem *problem) {
    return element_bytes(problem) == 1 ? tfuse_dense_byte_kernels : tfuse_dense_half_kernels;
}

// Where taps share a load, the padding after one row or image also serves before the next.
static void lay_out_walk(const tfuse_problem *problem, const configuration *c, int places[2]) {
    places[0] = tfuse_last_stage(problem)->output.w, places[1] = tfuse_last_stage(problem)->output.h;
    for (const tfuse_stage *stage = problem->stages; stage <= tfuse_last_stage(problem); stage++)
        for (int i = 0; i < tfuse_min(c->shared_axes, sharing_axes(&stage->window)); i++) {
            const int *pad = stage->window.pad + 1 - i;
            places[i] = max(places[i], (i ? stage->input.h : stage->input.w) + max(pad[0], pad[2]));
        }
}

static bool bind_term(tfuse_binding *b, const configuration *c, const tfuse_stage *stage, const int places[2],
                      tfuse_dense_term *term) {
    tfuse_dense *a = b->call.arguments;
    const tfuse_window *window = &stage->window;
    const int width = shapes[c->shape].width, axes = tfuse_min(c->shared_axes, sharing_axes(window));
    tfuse_cuda_walk walk = {c->line_bytes / element_bytes(b->problem)};
    int taps[2];
    int64_t lines = a->tile_places;
    for (int i = 0; i < 2; i++) {
        walk.first[i] = term->first[i] = -window->pad[1 - i];
        walk.step[i] = term->stride[i] = window->stride[1 - i];
        walk.count[i] = places[i];
        term->dilation[i] = window->dilation[1 - i];
        taps[i] = i < axes ? window->size[1 - i] : 1;
        term->loads[i] = window->size[1 - i] / taps[i];
        lines += (int64_t)(taps[i] - 1) * term->dilation[i] * (i ? places[0] : 1);
    }
    if (lines > 1024 || taps[0] * taps[1] > 256) return false;
    walk.pixels = (int)lines;
    term->taps = taps[0] * taps[1], term->taps_across = taps[0];
    term->next_tap = taps[0] > 1 ? term->dilation[0] * c->line_bytes : 0;
    if (taps[1] > 1)
        term->next_row = term->dilation[1] * places[0] * c->line_bytes - (taps[0] - 1) * term->next_tap;
    term->weights = tfuse_weights_in_lines(b, stage, width, c->line_bytes, TFUSE_FOR_SUMS);
    term->group_inputs = stage->input.c / stage->groups,
    term->group_outputs = tfuse_long_divide_by(stage->output.c / stage->groups);
    term->chunks = term->weights.chunks / b->splits;
    if (term->weights.chunks % b->splits || (int64_t)term->chunks * tfuse_taps_of(stage) > 1 << 20)
        return false;
    term->steps = term->chunks * term->loads[0] * term->loads[1];
    a->steps += term->steps;
    term->pixel_bytes = walk.pixels * c->line_bytes;
    term->weight_bytes = term->taps * width * c->line_bytes;
    tfuse_tensor matrix = stage->input;
    term->is_matrix = b->problem->form[stage - b->problem->stages] == 'p' && places[0] == matrix.w &&
                      places[1] == matrix.h && lines <= 256;
    if (!term->is_matrix) return tfuse_map_walk(b, &stage->input, &walk, &term->pixels);
    matrix.w *= matrix.h * b->images, matrix.h = matrix.n = 1;
    return tfuse_map_boxes(b, &matrix, (int[]){walk.channels, walk.pixels, 1, 1}, &term->pixels);
}

static bool lay_out_memory(tfuse_binding *b, const configuration *c, int64_t turns) {
    tfuse_dense *a = b->call.arguments;
    tfuse_dense_term *terms = a->terms;
    const int width = shapes[c->shape].width;
    for (int i = 0; c->resident && i < a->term_count; i++)
        terms[i].resident_offset = tfuse_reserve_lines(b, (int64_t)terms[i].steps * terms[i].weight_bytes);
    for (int i = 0; i < a->term_count; i++)
        terms[i].bias_offset = tfuse_reserve(b, terms[i].weights.constant_bytes);
    if (b->splits > 1) a->inbox_offset = tfuse_reserve(b, (int64_t)max(4, b->splits) * 64 * width);
    a->mbarriers = tfuse_reserve(b, sizeof(uint64_t[4]));
    a->slot_weights_offset = tfuse_round_to(max(terms[0].pixel_bytes, terms[1].pixel_bytes), 1024);
    const int slot_bytes =
        a->slot_weights_offset + (c->resident ? 0 : max(terms[0].weight_bytes, terms[1].weight_bytes));
    return tfuse_reserve_ring(b, slot_bytes, turns * a->steps, c->blocks, &a->ring);
}

static bool bind(tfuse_binding *b, const void *chosen) {
    const configuration *c = chosen;
    const tfuse_problem *problem = b->problem;
    const tfuse_stage *last = tfuse_last_stage(problem);
    const int depth = shapes[c->shape].depth, width = shapes[c->shape].width;
    const bool integer = element_bytes(problem) == 1;
    if (has_tail(problem) && !integer && !TFUSE_DENSE_HAS_ROOM(depth * width)) return false;
    if (problem->form[1] == 'n' && (!TFUSE_DENSE_HAS_NORM(depth, width) || last->output.c > width))
        return false;
    tfuse_dense *a = b->call.arguments;
    *a = (tfuse_dense){.term_count = problem->count - has_tail(problem),
                       .norm = tfuse_norm_of(b),
                       .ending = tfuse_ending_of(last_term(problem), last),
                       .tile_places = 64 * depth * (c->in_turns ? 1 : c->warpgroups),
                       .line_bytes = c->line_bytes,
                       .warpgroups = c->warpgroups,
                       .in_turns = c->in_turns,
                       .splits_log2 = c->splits_log2,
                       .resident = c->resident,
                       .backwards = b->backwards};
    if (a->term_count > 1) a->ending.residual = problem->stages->second;
    a->ending.output.n = b->images;
    b->call.cluster = b->splits = 1 << c->splits_log2;
    int places[2];
    lay_out_walk(problem, c, places);
    if ((double)b->images * places[0] * places[1] * (1 + last->output.c / 256.0) > INT32_MAX / 2)
        return false;
    for (int i = 0; i < a->term_count; i++)
        if (!bind_term(b, c, &problem->stages[i], places, &a->terms[i])) return false;

    if (integer) a->borders = tfuse_borders_of(problem->stages, &a->terms->weights);

    const int columns = a->terms[0].weights.columns,
              seats = b->gpu->multiprocessors * (c->warpgroups == 1 ? c->blocks : 1);

    a->tiles = tfuse_ceil_div(b->images * places[0] * places[1], a->tile_places) * columns;
    a->places[0] = tfuse_long_divide_by(places[0]), a->places[1] = tfuse_long_divide_by(places[1]),
    a->columns = tfuse_long_divide_by(columns);

    // A cluster has one tile. With resident weights, each column has the same number of thread blocks.
    const int teams =
        b->splits > 1
            ? a->tiles
            : tfuse_min(a->tiles, c->resident ? max(seats - seats % max(columns, 1), columns) : seats);
    for (tfuse_dense_term *term = a->terms; term < a->terms + a->term_count; term++)
        term->share_bytes =
            128 * (int)fmin(MOST_PREFETCHED / 128.0,
                            (double)columns * term->steps * term->weight_bytes / (128.0 * teams));
    b->kernel = kernels_for(problem) + c->shape;
    b->call.blocks = (int64_t)teams * b->splits;
    b->call.threads = 128 * c->warpgroups + (TFUSE_DENSE_REGISTERS(depth * width) > 128 ? 128 : 64);
    b->tile[0] = 1, b->tile[1] = a->tile_places, b->tile[2] = width;
    return lay_out_memory(b, c, tfuse_ceil_div(a->tiles, teams));
}

// ---- Cost

static double cost(const tfuse_binding *b) {
    const tfuse_dense *a = b->call.arguments;
    const tfuse_ending *end = &a->ending;
    const int depth = shapes[b->kernel - kernels_for(b->problem)].depth,
              width = shapes[b->kernel - kernels_for(b->problem)].width;
    const double tiles = a->in_turns ? a->warpgroups : 1;                 // of a round
    const double pairs = depth * width / 4.0, adds = end->residual.c > 0; // of a lane
    const double integer = element_bytes(b->problem) == 1, rounds = end->output.type == TFUSE_BYTE;
    const double moved = tfuse_type_bytes(end->output.type) + adds * tfuse_type_bytes(end->residual.type);
    tfuse_pipeline p = {
        .rounds = tfuse_ceil_div(a->tiles, (int)b->call.blocks / b->splits) / tiles,
        .warpgroups = a->warpgroups,
        .staggered = a->in_turns,
        .instructions =
            FITTED(104) + depth * FITTED(88) +
            pairs * (FITTED(0) + tfuse_activation_instructions(last_term(b->problem)->activation) +
                     adds * FITTED(0) + rounds * FITTED(0) + (a->norm.channels > 0) * FITTED(21.5) +
                     integer * (FITTED(4.46) + adds * FITTED(6.59))),
        .stall_clocks =
            FITTED(10.5) + !a->resident * FITTED(544) +
            (b->splits > 1 ? FITTED(1370) + (b->splits + width * FITTED(1.95)) * FITTED(18.9) : 0),
        .stored_bytes = moved * 64 * depth * end->output.c / a->terms[0].weights.columns / b->splits,
        .refills = tiles * a->steps / fmax(1, a->ring.slots - 1.0),
    };
    for (int i = 0; i < a->term_count; i++) {
        const tfuse_dense_term *term = &a->terms[i];
        const double tap = depth * a->line_bytes / 32.0 * tfuse_product_clocks(width, false),
                     steps = term->steps;
        const double issuing = p.staggered ? 1 : a->warpgroups; // warpgroups that fill each other's gaps
        const double real =
            fmin(1, (2 - integer) * b->problem->stages[i].input.c / (term->weights.chunks * a->line_bytes));
        p.product_clocks +=
            steps *
            fmax(term->taps * tap,
                 (term->taps * (FITTED(69.5) + tap * FITTED_IN(0.241, 0, 1)) + FITTED(139)) / issuing);
        p.pixel_bytes += tiles * steps * term->pixel_bytes * real *
                         (term->weights.columns > 1 ? FITTED_IN(0.936, 0.3, 1) : 1),
            p.copy_clocks +=
            tiles * steps *
            fmax(FITTED_IN(102, 30, 500),
                 term->pixel_bytes * (FITTED_IN(2.06, 0, 4) / a->line_bytes + FITTED_IN(0.005, 0.005, 0.04)) *
                     (term->is_matrix ? FITTED_IN(0.815, 0.2, 1) : 1));
        *(a->resident ? &p.resident_bytes : &p.weight_bytes) +=
            (a->resident ? 1 : tiles) * steps * term->weight_bytes;
    }
    return tfuse_pipeline_microseconds(b, &p);
}

const tfuse_family tfuse_dense_family = {"dense", sizeof(configuration), candidates,        NULL, bind,
                                         cost,    .colder = 0.4,         .persistent = true};
