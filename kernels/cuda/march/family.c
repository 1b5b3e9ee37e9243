#include "kernels/cuda/march/arguments.h"
#include "kernels/cuda/tile/cost.h"

typedef struct {
    int shape, images, rows, warps;
} configuration;

#define SHAPE(size, stride, expanded, filtered, steps)                                                       \
    {size, stride, TFUSE_##expanded, TFUSE_##filtered, steps},
static const struct shape {
    int size, stride;
    tfuse_activation_kind expanded, filtered;
    int steps;
} shapes[] = {TFUSE_MARCH_SHAPES(SHAPE)};

static size_t packed_bytes(const tfuse_stage *filter, int stride) {
    return (size_t)16 * TFUSE_MARCH_RECORD(filter->window.size[0], stride) * tfuse_groups(filter->output.c);
}

// Lane 4 g + t has column g of B. At stride 1 that is the left or the right one of two outputs, and at stride
// 2 one of two channels.
static void pack(const tfuse_stage *filter, int stride, const float *weights, const float *bias,
                 void *packed) {
    const int size = filter->window.size[0];
    for (int channel = 0; channel < filter->output.c; channel++) {
        const size_t t = channel % TFUSE_GROUP / 4, set = channel % 4 / stride, odd = channel % stride;
        uint16_t *record =
            (uint16_t *)packed + (size_t)8 * TFUSE_MARCH_RECORD(size, stride) * (channel / TFUSE_GROUP);
        for (size_t i = odd; bias && i < 4; i += stride)
            ((float *)record)[4 * ((size_t)9 * TFUSE_MARCH_QUADS(size, stride) + 4 * set + t) + i] =
                tfuse_scaled(filter, bias[channel]);
        for (int tap = 0; tap < size * size; tap++, weights++)
            for (size_t column = odd; column < 2; column += stride) {
                const int x = tap % size * stride + (int)column, row = (int)set * size + tap / size;
                const size_t word = TFUSE_MARCH_WORD(size, stride, row, x / 2);
                record[8 * (word / 4 * 9 + 2 * t + column) + word % 4 * 2 + x % 2] =
                    tfuse_scaled_half(filter, *weights);
            }
    }
}

// A strip's outputs. Past the end of a whole row, a window may read the padding before the next one.
static int columns_of(const tfuse_stage *filter, int images) {
    const int span = TFUSE_MARCH_SPAN / images, size = filter->window.size[0],
              stride = filter->window.stride[0], pad = filter->window.pad[1];
    if (pad + filter->input.w <= span && (filter->output.w - 1) * stride / 2 * 2 + size + 1 <= span + pad)
        return filter->output.w;
    return tfuse_even_size(filter->output.w, (span - size + 1) / stride);
}

static void offer_tiles(const tfuse_tensor *output, int shape, tfuse_search *search) {
    const bool stem = shapes[shape].steps == TFUSE_MARCH_STEM;
    for (int images = 1; images <= (stem ? 1 : tfuse_min(output->n, 2)); images++)
        FOR_EVEN_SIZES (rows, output->h, 4, 7, 10, 14, 19, 28, 38, 56, 112)
            FOR_EVEN_SIZES (warps, tfuse_groups(output->c), 1, 2, 3, 4, 6, 8, 12, 16)
                tfuse_offer(search, &(configuration){shape, images, rows, warps});
}

static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    const tfuse_stage *expand = problem->stages, *filter = expand + 1;
    (void)gpu;
    if (!tfuse_is_chain(problem, "pd pds cd cds") || !tfuse_is_filter(filter, 5) ||
        filter->input.c != filter->output.c)
        return;
    for (const struct shape *s = shapes; s < shapes + sizeof shapes / sizeof *shapes; s++)
        if (s->size == filter->window.size[0] && s->stride == filter->window.stride[0] &&
            s->expanded == expand->activation.kind && s->filtered == filter->activation.kind &&
            (problem->form[0] == 'c'
                 ? s->steps == TFUSE_MARCH_STEM && tfuse_is_stem(expand)
                 : s->steps == TFUSE_ANY_STEPS || s->steps == tfuse_groups(expand->input.c)))
            offer_tiles(&filter->output, (int)(s - shapes), search);
}

static bool bind(tfuse_binding *b, const void *chosen) {
    static const tfuse_packer taps = {packed_bytes, pack};
    const configuration *c = chosen;
    const tfuse_stage *expand = b->problem->stages, *filter = expand + 1;
    const int own_steps = shapes[c->shape].steps,
              steps = own_steps ? own_steps : tfuse_groups(expand->input.c),
              units = tfuse_units(expand->input.c), columns = TFUSE_MARCH_COLUMNS(steps),
              splits = tfuse_ceil_div(tfuse_groups(filter->output.c), c->warps);
    const int64_t pitch = 2 * (int64_t)filter->output.pitch;
    const int passes = tfuse_ceil_div(columns * units, 32 * c->warps);
    tfuse_march *p = b->call.arguments;
    *p = (tfuse_march){.units = tfuse_divide_by(units),
                       .input_pad = {expand->window.pad[0], expand->window.pad[1]},
                       .input_row_bytes = 2 * (int64_t)expand->input.pitch * expand->input.w,
                       .row_bytes = pitch * filter->output.w,
                       .pixel_offsets = {0, pitch, 2 * pitch, 3 * pitch},
                       .height = filter->input.h,
                       .width = filter->input.w,
                       .taps = tfuse_weights(b, filter, &taps, filter->window.stride[0]),
                       .pad = {filter->window.pad[0], filter->window.pad[1]},
                       .activation = filter->activation};
    if ((own_steps && own_steps < 2 && passes > 1) ||
        !tfuse_lay_out_grid(b, (tfuse_tile){c->images, c->rows, columns_of(filter, c->images), splits},
                            c->warps, &p->grid) ||
        !tfuse_lay_out_matrix(b, expand, &tfuse_warp_fragments, 0, splits, &p->expand) ||
        p->expand.groups != c->warps)
        return false;
    tfuse_reserve(b, (int64_t)TFUSE_MARCH_SLOTS * TFUSE_MARCH_ROWS(steps) *
                         TFUSE_MARCH_PLACE(TFUSE_MARCH_PITCH(steps), columns));
    p->table = tfuse_reserve(b, (int64_t)8 * passes * b->call.threads);
    if (!own_steps) p->staged = tfuse_reserve(b, (int64_t)c->warps * (steps + 1) * TFUSE_FRAGMENT_BYTES);
    if (b->problem->form[2] == 's')
        p->squeeze =
            tfuse_lay_out_squeeze(b, p->grid.down.value * p->grid.across.value * p->expand.total_groups);
    b->kernel = &tfuse_march_kernels[c->shape];
    return true;
}

// A tanh counts for more than elsewhere, since little else is left to hide it.
static double activation_instructions(tfuse_activation activation) {
    return activation.kind == TFUSE_SILU ? FITTED_IN(8.79, 5, 16) : tfuse_activation_instructions(activation);
}

// An item is one warp's march, and a turn is two rows of it.
static double cost(const tfuse_binding *b) {
    const tfuse_march *p = b->call.arguments;
    const struct shape *s = &shapes[b->kernel - tfuse_march_kernels];
    const int size = s->size, stride = s->stride, rows = p->grid.rows.value, steps = p->expand.steps,
              taps = TFUSE_MARCH_TAPS(size, stride), warps = b->call.threads / 32,
              turns = tfuse_ceil_div(tfuse_min((rows - 1) * stride + size, p->height), 2),
              passes = tfuse_ceil_div(tfuse_min(TFUSE_MARCH_SPAN, p->grid.images * p->width) * p->units.value,
                                      32 * warps);
    const double looped = s->steps ? 0 : steps, copies = TFUSE_MARCH_ROWS(s->steps) * passes,
                 fixed = size == 3 ? (stride == 1 ? FITTED(54.6) : FITTED(47.3))
                                   : (stride == 1 ? FITTED(23.1) : FITTED(31.9));
    tfuse_tally t =
        tfuse_tally_grid(b, &p->grid, FITTED(17.4) + size * size * FITTED(22.6) + passes * FITTED(22.7));
    t.prefetches = true, t.clash = FITTED_IN(0.115, 0, 3);
    tfuse_item item = {
        turns * (fixed + copies * FITTED(2.52) + steps * FITTED(2.5) + looped * FITTED(11.6) +
                 16 * activation_instructions(p->expand.activation)) +
            rows * (FITTED(8.23) + 8 * (activation_instructions(p->activation) + FITTED(1.01)) / stride),
        turns * (8 * steps +
                 8.0 * size / stride / stride * (taps - taps % 2 * FITTED_IN(0.075, 0, 1) + taps % 2) / 2),
        .lines = turns * (16 * steps + 4 * looped + 4 * (size - 1) + copies * FITTED(22)),
        .stalls = turns * (FITTED(8.36) + looped * FITTED(2.74) + (passes - 1) * FITTED(0.854)),
        .trips = FITTED(0.729),
        .bytes =
            512.0 * (steps + size) + rows * 1024.0 / stride * FITTED_IN(1.94, 0.5, 4) + turns * copies * 512};

    // At each barrier, all wait for the warp on the fullest scheduler.
    const int resident = warps * tfuse_min(tfuse_resident_blocks(b),
                                           (int)((b->call.blocks - 1) / b->gpu->multiprocessors) + 1);
    item.instructions *=
        1 + (warps > 1) * ((double)tfuse_round_to(resident, 4) / resident - 1) * FITTED_IN(0.802, 0, 2);
    tfuse_count_share(&item, &p->squeeze);
    tfuse_add_phase(&t, warps, 1, item);
    return tfuse_microseconds(&t);
}

const tfuse_family tfuse_march_family = {"march", sizeof(configuration), candidates, NULL, bind, cost};
