// From blocks to chores. Shared memory holds vectors, then the narrow value between blocks, and then what
// each block needs for itself. Every rank has all of a narrow value, and its share of a wide one.
#include "kernels/cuda/resident/family.h"
#include "kernels/cuda/wave.h"

#include <string.h>

typedef struct {
    tfuse_binding *b;
    tfuse_resident *p;
    int ranks;
    int narrow, rest, end; // offsets
    int means, squeezed;   // vectors; the gates take the means' place
} builder;

// Some of a rank's groups.
typedef struct {
    int first, count;
} span;

// The filter takes small planes four at a time.
static int wide_groups(const builder *s, const tfuse_block *block) {
    const int groups = tfuse_ceil_div(tfuse_groups(block->expand->output.c), s->ranks);
    return s->ranks > 1 && block->filter && !tfuse_is_large(&block->filter->output)
               ? tfuse_round_to(groups, 2)
               : groups;
}

static int squeezed_groups(const builder *s, const tfuse_block *block) {
    return tfuse_ceil_div(tfuse_groups(block->squeeze->output.c), s->ranks);
}

static tfuse_region planes_at(int offset, const tfuse_tensor *value) {
    return (tfuse_region){offset, tfuse_is_large(value) ? TFUSE_LARGE_PITCH : TFUSE_SMALL_PITCH};
}

static tfuse_region vector_at(int offset) {
    return (tfuse_region){offset, 16};
}

static int bytes_of(const tfuse_tensor *value, int groups) {
    return 2 * (tfuse_is_large(value) ? groups * TFUSE_LARGE_PITCH
                                      : tfuse_round_to(groups, 2) * TFUSE_SMALL_PITCH);
}

static int narrow_bytes(const tfuse_tensor *value) {
    return bytes_of(value, tfuse_groups(value->c));
}

static int larger(int a, int b) {
    return a > b ? a : b;
}

static void occupy(builder *s, int end) {
    s->b->call.shared_bytes = larger(end, (int)s->b->call.shared_bytes);
}

// ---- Chores. Those past the list's end overwrite its last, and the binding fails.

static tfuse_chore *add(builder *s, tfuse_chore_kind kind, int groups, tfuse_region source,
                        tfuse_region sink) {
    tfuse_chore *chore =
        memset(&s->p->chores[tfuse_min(s->p->count++, TFUSE_MOST_CHORES - 1)], 0, sizeof *chore);
    chore->kind = kind, chore->groups = groups, chore->source = source, chore->sink = sink;
    return chore;
}

static void add_transfer(builder *s, tfuse_chore_kind kind, const tfuse_tensor *value, int groups,
                         tfuse_region planes) {
    const tfuse_map map = tfuse_map_of(value);
    tfuse_chore *chore = add(s, kind, groups, planes, planes);
    chore->transfer.units = tfuse_divide_by(2 * groups), chore->transfer.bytes = map.bytes;
    chore->transfer.height = map.height, chore->transfer.width = map.width;
    if (kind != TFUSE_TO_CLEAR) chore->memory = map.data, chore->transfer.pitch = map.pitch;
}

static void add_meeting(builder *s) {
    if (s->ranks > 1) add(s, TFUSE_TO_MEET, 0, vector_at(0), vector_at(0));
}

// Windows and means read every slot of the patches.
static void add_clear(builder *s, const tfuse_tensor *value, int groups, tfuse_region planes) {
    const int side = tfuse_is_large(value) ? 2 * TFUSE_PATCH : TFUSE_PATCH;
    if (value->h < side || value->w < side) add_transfer(s, TFUSE_TO_CLEAR, value, groups, planes);
}

// The chore reads so many bytes of each slice, from that offset on.
static void set_weights(builder *s, tfuse_chore *chore, const tfuse_stage *stage, tfuse_slicing slicing,
                        int offset, int bytes) {
    const char *weights = tfuse_sliced_weights(s->b, stage, slicing);
    chore->memory = weights ? (char *)weights + offset : NULL;
    chore->slice_bytes = slicing.ranks > 1 ? tfuse_slice_bytes(stage, slicing) : 0;
    chore->weight_bytes = bytes, chore->activation = stage->activation;
}

static void set_matrix(builder *s, tfuse_chore *chore, const tfuse_stage *stage, int groups, int steps,
                       int first) {
    const int record = TFUSE_FRAGMENT_BYTES * steps, later = groups - first;
    set_weights(s, chore, stage, (tfuse_slicing){s->ranks, groups, steps}, first * record,
                chore->groups * record + (chore->groups == later) * 64 * groups);
    chore->steps = steps, chore->biases = later * record + 64 * first;
}

static tfuse_chore *add_product(builder *s, const tfuse_stage *stage, int groups, int source, int sink) {
    tfuse_chore *chore =
        add(s, TFUSE_TO_MULTIPLY, groups, planes_at(source, &stage->input), planes_at(sink, &stage->input));
    chore->product.kept = chore->product.recall = -1;
    return chore;
}

static void add_expand(builder *s, const tfuse_block *block, span own, int source, int sink) {
    set_matrix(s, add_product(s, block->expand, own.count, source, sink), block->expand,
               wide_groups(s, block), tfuse_groups(block->expand->input.c), own.first);
}

static tfuse_chore *add_filter(builder *s, const tfuse_stage *stage, tfuse_slicing slicing, span own,
                               int source, int sink) {
    const bool large = slicing.large = tfuse_is_large(&stage->output);
    const int record = tfuse_tap_record_bytes(stage);
    add_clear(s, &stage->input, own.count, planes_at(source, &stage->input));
    tfuse_chore *chore = add(s, TFUSE_TO_CONVOLVE, own.count, planes_at(source, &stage->input),
                             planes_at(sink, &stage->output));
    set_weights(s, chore, stage, slicing, record * (large ? 2 * own.first : own.first / 2),
                record * (large ? 2 * own.count : (own.count + 1) / 2));
    chore->filter.size = stage->window.size[0];
    return chore;
}

static void add_mean(builder *s, const tfuse_tensor *value, span own, int source) {
    add_clear(s, value, own.count, planes_at(source, value));
    tfuse_chore *chore =
        add(s, TFUSE_TO_AVERAGE, own.count, planes_at(source, value), vector_at(s->means + 32 * own.first));
    chore->vector.scale = 1 / (float)(value->h * value->w), chore->vector.for_all = true;
}

static void add_apply(builder *s, const tfuse_stage *stage, int groups, int steps, int source, int sink,
                      bool for_all) {
    tfuse_chore *chore = add(s, TFUSE_TO_APPLY, groups, vector_at(source), vector_at(sink));
    set_matrix(s, chore, stage, groups, steps, 0);
    chore->vector.share = tfuse_divide_by(tfuse_ceil_div(groups * steps, TFUSE_RESIDENT_WARPS));
    chore->vector.for_all = for_all;
}

// ---- Blocks. Each way to widen leaves its result at `wide`.

// Whole chunks of 64 channels, in large planes from that offset on.
static int groups_that_fit(const builder *s, int offset) {
    return (s->end - offset) / (8 * TFUSE_LARGE_PITCH) * 4;
}

// A filter of stride 2 takes its input a slab at a time.
static bool widen_by_slabs(builder *s, const tfuse_block *block, int source, int wide) {
    const tfuse_tensor *output = &block->filter->output;
    const int groups = wide_groups(s, block), slab = wide + bytes_of(output, groups),
              room = groups_that_fit(s, slab);
    if (room <= 0) return false;
    const int each = 4 * tfuse_even_size(tfuse_ceil_div(groups, 4), room / 4);
    for (int first = 0; first < groups; first += each) {
        const span own = {first, tfuse_min(each, groups - first)};
        add_expand(s, block, own, source, slab);
        add_filter(s, block->filter, (tfuse_slicing){s->ranks, groups}, own, slab,
                   wide + 2 * first * TFUSE_SMALL_PITCH);
    }
    occupy(s, slab + 2 * each * TFUSE_LARGE_PITCH);
    if (block->squeeze) add_mean(s, output, (span){0, groups}, wide);
    return true;
}

static void widen(builder *s, const tfuse_block *block, span own, bool spills, int source, int wide) {
    add_expand(s, block, own, source, wide);
    if (block->filter)
        add_filter(s, block->filter, (tfuse_slicing){s->ranks, wide_groups(s, block)}, own, wide, wide)
            ->filter.spills = spills;
    if (block->squeeze) add_mean(s, &block->squeeze->input, own, wide);
}

// Channels that do not fit come first, and wait in scratch memory. Returns their groups, or -1. To get them
// back, the last product needs one item for each warpgroup, and must come to them before its last 8 steps.
static int widen_in_place(builder *s, const tfuse_block *block, int source, int wide) {
    const tfuse_tensor *value = &block->expand->output;
    const int groups = wide_groups(s, block),
              kept = tfuse_min(groups_that_fit(s, wide), (groups - 1) / 8 * 8), spilled = groups - kept;
    if (wide + bytes_of(value, groups) <= s->end)
        return widen(s, block, (span){0, groups}, false, source, wide),
               occupy(s, wide + bytes_of(value, groups)), 0;
    if (s->ranks > 1 || !block->filter || !tfuse_is_large(value) || spilled > kept ||
        tfuse_ceil_div(block->last->output.c, 64) != 2)
        return -1;
    widen(s, block, (span){kept, spilled}, true, source, wide),
        widen(s, block, (span){0, kept}, false, source, wide);
    occupy(s, wide + 2 * kept * TFUSE_LARGE_PITCH);
    s->p->scratch_bytes = larger(s->p->scratch_bytes, tfuse_round_to(2 * spilled * TFUSE_LARGE_PITCH, 256));
    return spilled;
}

// Several ranks leave their sums as floats, and then each adds up a share of them.
static void narrow(builder *s, const tfuse_block *block, int wide, int spilled) {
    const tfuse_stage *last = block->last;
    const int groups = tfuse_groups(last->output.c), steps = wide_groups(s, block),
              floats = wide + bytes_of(&last->input, steps);
    tfuse_chore *chore = add_product(s, last, groups, wide, s->ranks > 1 ? floats : s->narrow);
    set_matrix(s, chore, last, groups, steps, 0);
    chore->product.gates = block->squeeze ? s->means : 0, chore->product.leaves_floats = s->ranks > 1;
    if (spilled) chore->product.kept = steps - spilled, chore->product.recall = tfuse_round_to(spilled, 4);
    if (s->ranks > 1) {
        const int pitch = tfuse_is_large(&last->output) ? TFUSE_FLOAT_PITCH(TFUSE_LARGE_PITCH)
                                                        : TFUSE_FLOAT_PITCH(TFUSE_SMALL_PITCH);
        chore = add(s, TFUSE_TO_COMBINE, groups, (tfuse_region){floats, pitch},
                    planes_at(s->narrow, &last->output));
        chore->activation = last->activation, occupy(s, floats + 2 * groups * pitch);
    }
    chore->product.adds = last->second.c > 0;
}

static bool ends_with_mean(const tfuse_binding *b, const tfuse_block *block) {
    return b->problem->form[block->last - b->problem->stages] == 'v';
}

static bool add_block(builder *s, const tfuse_block *block) {
    const tfuse_tensor *output = &block->last->output;
    const int groups = wide_groups(s, block);
    int source = s->narrow, wide = s->rest, spilled = 0;
    if (block->leading) {
        const int all = tfuse_groups(block->leading->output.c);
        if (block->leading != s->b->problem->stages) add_meeting(s);
        if (block->last->second.c) source = wide, wide += narrow_bytes(&block->leading->output);
        add_filter(s, block->leading, (tfuse_slicing){1, all}, (span){0, all}, s->narrow, source);
    }
    if (block->filter && block->filter->window.stride[0] == 2
            ? !widen_by_slabs(s, block, source, wide)
            : (spilled = widen_in_place(s, block, source, wide)) < 0)
        return false;
    if (ends_with_mean(s->b, block)) {
        add_mean(s, &block->last->input, (span){0, groups}, wide);
        return add_transfer(s, TFUSE_TO_STORE, output, tfuse_groups(output->c), vector_at(s->means)), true;
    }
    if (block->squeeze) {
        const int squeezed = squeezed_groups(s, block);
        add_apply(s, block->squeeze, squeezed, s->ranks * groups, s->means, s->squeezed, true);
        add_apply(s, block->squeeze + 2, groups, tfuse_groups(block->squeeze->output.c), s->squeezed,
                  s->means, false);
    }
    narrow(s, block, wide, spilled);
    if (output->pitch)
        add_transfer(s, TFUSE_TO_STORE, output, tfuse_groups(output->c), planes_at(s->narrow, output));
    return true;
}

// ---- The launch

static bool is_long(const tfuse_chore *chore) {
    return chore->steps > 8 || chore->product.adds || chore->product.gates || chore->product.leaves_floats;
}

static bool share_code(const tfuse_chore *a, const tfuse_chore *b) {
    return a->kind == b->kind && a->source.pitch == b->source.pitch && a->sink.pitch == b->sink.pitch &&
           a->activation.kind == b->activation.kind &&
           (a->kind == TFUSE_TO_CONVOLVE ? a->filter.size == b->filter.size
                                         : a->kind != TFUSE_TO_MULTIPLY || is_long(a) == is_long(b));
}

// After a large batch's first layers the kernel's code has left L2, and comes from device memory a line at a
// time. So spare multiprocessors run each kind of chore early, on whatever their shared memory holds.
static int send_scouts(const builder *s) {
    tfuse_resident *p = s->p;
    const int batch = s->b->problem->stages->input.n,
              spare = tfuse_round_to(batch, larger(tfuse_usable_multiprocessors(s->b) / s->ranks, 1)) - batch;
    const int scouts = tfuse_min(spare, TFUSE_MOST_SCOUTS) * p->images / batch;
    for (int i = 1, sent = 0; scouts && s->b->pack && i < p->count; i++) {
        bool is_new = p->chores[i].kind <= TFUSE_TO_COMBINE;
        for (int k = 1; k < i; k++) is_new &= !share_code(&p->chores[k], &p->chores[i]);
        if (is_new) p->chores[i].scouts = ((1U << s->ranks) - 1) << sent++ % scouts * s->ranks;
    }
    if (s->ranks > 1) p->chores[p->count - 1].scouts = ~0U; // the meeting
    p->first_scout = s->ranks * p->images;
    return scouts;
}

static void lay_out_memory(builder *s, const tfuse_block *blocks, int count) {
    int narrow = narrow_bytes(&s->b->problem->stages->input), wide = 0, squeezed = 0;
    for (const tfuse_block *block = blocks; block < blocks + count; block++) {
        if (!ends_with_mean(s->b, block)) narrow = larger(narrow, narrow_bytes(&block->last->output));
        if (block->squeeze || ends_with_mean(s->b, block)) wide = larger(wide, wide_groups(s, block));
        if (block->squeeze) squeezed = larger(squeezed, squeezed_groups(s, block));
    }
    tfuse_reserve(s->b, 16);
    s->means = tfuse_reserve(s->b, (int64_t)32 * s->ranks * wide);
    s->squeezed = tfuse_reserve(s->b, (int64_t)32 * s->ranks * squeezed);
    s->p->part_sums =
        tfuse_reserve(s->b, squeezed ? 64 * (larger(wide, squeezed) + TFUSE_RESIDENT_WARPS) : 0);
    s->narrow = tfuse_reserve(s->b, narrow), s->rest = tfuse_reserve(s->b, 0);
}

bool tfuse_bind_chores(tfuse_binding *b, const void *chosen) {
    const configuration *c = chosen;
    const tfuse_problem *problem = b->problem;
    const tfuse_tensor *input = &problem->stages->input;
    tfuse_block blocks[TFUSE_MOST_STAGES / 2];
    int count = 0;
    for (int first = 0; first < problem->count; first = (int)(blocks[count++].last - problem->stages) + 1) {
        const tfuse_block block = tfuse_read_block(problem, first);
        if (!block.last) return false;
        blocks[count] = block;
    }

    tfuse_resident *p = b->call.arguments;
    builder s = {b, p, c->ranks, .end = tfuse_min(1024 * c->kilobytes, b->gpu->shared_per_block)};
    p->count = p->scratch_bytes = 0, p->scratch = b->scratch;
    p->images = b->images, p->ranks = tfuse_divide_by(c->ranks);
    lay_out_memory(&s, blocks, count);
    add_transfer(&s, TFUSE_TO_LOAD, input, tfuse_groups(input->c), planes_at(s.narrow, input));
    for (int i = 0; i < count; i++)
        if (!add_block(&s, &blocks[i])) return false;
    add_meeting(&s);
    if (p->count > TFUSE_MOST_CHORES) return false;
    b->kernel = &tfuse_resident_kernels[c->ranks > 1],
    b->scratch_bytes = (size_t)p->scratch_bytes * (input->n + TFUSE_MOST_SCOUTS);
    b->call.threads = 32 * TFUSE_RESIDENT_WARPS, b->call.cluster = b->splits = c->ranks;
    b->call.blocks = c->ranks * ((int64_t)b->images + send_scouts(&s));
    b->tile[0] = 1, b->tile[1] = input->h, b->tile[2] = input->w;
    return b->call.blocks < 1 << 24;
}
