// A configuration is for the member with the longest sum. The others split theirs among fewer warps, and take
// more pixels instead, so that all thread blocks run about equally long.
#include "kernels/cuda/direct/arguments.h"
#include "kernels/cuda/tile/cost.h"

#include <math.h>
#include <string.h>

typedef struct {
    int pixels, groups; // of a thread block, at most
    int warps;          // or more, if the tile needs them
    int warp_tile;      // an index into TFUSE_DIRECT_TILES
    int parts;          // warps that share the strides of one warp tile
    int staged;         // the excite weights are copied to shared memory

} configuration;

#define WARP_TILE(tiles, groups, depth, threads) {tiles, groups, depth},
static const struct { int tiles, groups, depth; } warp_tiles[] = {TFUSE_DIRECT_TILES(WARP_TILE)};
enum { BUNDLE_TILES = 5, WARP_TILES = sizeof warp_tiles / sizeof *warp_tiles };

static bool is_gated(const tfuse_problem *problem) {
    return problem->form[0] == 't';
}

static bool averages(const tfuse_problem *problem) {
    return problem->form[1] == 'v';
}

static bool norms(const tfuse_problem *problem) {
    return problem->form[0] == 'n';
}

// A sum or a mean after a lone convolution is part of its job.
static int members(const tfuse_problem *problem) {
    return problem->count - (problem->form[1] == 'a' || averages(problem));
}

static bool is_bundle(const tfuse_problem *problem) {
    return !is_gated(problem) && !norms(problem) && (problem->form[0] != 'p' || members(problem) > 1);
}

// A mask has 16 bits for a side of the window, and the sum may run 3 rows over. Divisions and offsets are 32
// bits wide, also for the taps outside the map.
static bool suits_bundles(const tfuse_stage *stage) {
    const tfuse_window *w = &stage->window;
    const tfuse_tensor *in = &stage->input, *out = &stage->output;
    double reach[2];
    for (int axis = 0; axis < 2; axis++)
        reach[axis] =
            w->pad[axis] + 16.0 * w->dilation[axis] + (double)w->stride[axis] * (axis ? out->w : out->h);
    return w->size[0] <= 12 && w->size[1] <= 12 &&
           (((double)in->n * in->h + reach[0]) * in->w + reach[1]) * in->pitch < 1 << 29 &&
           (double)tfuse_tensor_pixels(out) * (out->h + out->w) < 1 << 30 && in->c < 1 << 14;
}

static bool takes(const tfuse_problem *problem) {
    const tfuse_stage *sum = &problem->stages[1];
    if (problem->count > TFUSE_MOST_MEMBERS) return false;
    if (norms(problem))
        return tfuse_is_chain(problem, "np") && !sum->second.c && sum->input.c % TFUSE_UNIT == 0;
    if (tfuse_has_form(problem, "pa ca"))
        return tfuse_suits_tiles(problem, 0) && tfuse_is_all(sum, TFUSE_HALF) &&
               sum->activation.kind == TFUSE_IDENTITY && !sum[-1].second.c && !sum[-1].output.pitch &&
               sum->sources[1] < 0 && suits_bundles(problem->stages);
    if (is_gated(problem) ? strcmp(problem->form, "texp") != 0 : problem->form[strspn(problem->form, "pc")])
        return false;
    for (int i = 0; i < problem->count; i++) {
        const tfuse_stage *stage = &problem->stages[i];
        if (!tfuse_suits_tiles(problem, i) ||
            (is_gated(problem) && i && (stage->sources[0] != i - 1 || stage[-1].output.pitch)) ||
            (is_bundle(problem) && (stage->sources[0] >= 0 || (stage->second.c && stage->sources[1] >= 0) ||
                                    !suits_bundles(stage))))
            return false;
    }
    return true;
}

static void offer_tiles(const tfuse_problem *problem, configuration c, bool all, tfuse_search *search) {
    const tfuse_tensor *output = &tfuse_last_stage(problem)->output;
    const int pixels = output->h * output->w * (is_gated(problem) ? 1 : output->n),
              groups = tfuse_groups(output->c);
    const configuration near = c;
    FOR_EVEN_SIZES (tiles, members(problem) > 1 && is_bundle(problem) ? 1024 : tfuse_ceil_div(pixels, 16), 1,
                    2, 3, 4, 7, 8, 14, 16, 28, 56, 100, 200)
        FOR_EVEN_SIZES (each, members(problem) > 1 && is_bundle(problem) ? 48 : groups, 1, 2, 3, 4, 6, 8, 12,
                        16, 32) {
            c.pixels = 16 * tiles, c.groups = each;
            if (all || c.pixels == near.pixels || c.groups == near.groups) tfuse_offer(search, &c);
        }
}

static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    static const configuration usual[] = {{.warps = 4, 0, 1},    {.warps = 8, 0, 4}, {.warps = 8, 0, 8},
                                          {.warps = 8, 3, 1},    {.warps = 8, 3, 2}, {.warps = 12, 4, 1},
                                          {.warps = 8, 5, 1},    {.warps = 8, 6, 1}, {.warps = 16, 0, 8, 1},
                                          {.warps = 8, 3, 2, 1}, {.warps = 8, 1, 2}};
    (void)gpu;
    if (tfuse_is_chain(problem, "pv") && problem->stages->output.h * problem->stages->output.w <= 64)
        FOR_EACH (groups, 2, 4, 8, 16)
            FOR_EACH (parts, 1, 2, 4, 8)
                tfuse_offer(search, &(configuration){64, groups, 1, WARP_TILES - 1, parts});
    for (size_t i = 0; i < sizeof usual / sizeof *usual && takes(problem); i++)
        if ((is_gated(problem) || !usual[i].staged) && (norms(problem) || usual[i].warp_tile != 1) &&
            (!is_bundle(problem) || usual[i].warp_tile < BUNDLE_TILES))
            offer_tiles(problem, usual[i], true, search);
}

static void neighbours(const tfuse_problem *problem, const void *start, tfuse_search *search) {
    const configuration *near = start;
    configuration c = *near;
    if (averages(problem)) return;
    offer_tiles(problem, c, false, search);
    FOR_EACH (warps, 1, 2, 3, 4, 6, 8, 10, 12, 14, 16) c.warps = warps, tfuse_offer(search, &c);
    for (c = *near, c.warp_tile = 0; c.warp_tile < (is_bundle(problem) ? BUNDLE_TILES : WARP_TILES);
         c.warp_tile++)
        for (c.parts = 1; c.parts <= 16; c.parts *= 2) tfuse_offer(search, &c);
    c = *near, c.staged = !c.staged;
    if (is_gated(problem)) tfuse_offer(search, &c);
}

static int length_of(const tfuse_stage *stage) {
    return tfuse_taps_of(stage) * tfuse_units(stage->input.c);
}

static size_t folded_bytes(const tfuse_stage *stage, int variant) {
    return tfuse_warp_fragments.bytes(stage, variant);
}

// The sums are of the weights as they are rounded, or a large mean would not cancel.
static void pack_folded(const tfuse_stage *stage, int variant, const float *weights, const float *bias,
                        void *packed) {
    const size_t record_bytes = folded_bytes(stage, variant) / tfuse_groups(stage->output.c);
    tfuse_warp_fragments.pack(stage, variant, weights, bias, packed);
    for (size_t output = 0; output < (size_t)stage->output.c; output++) {
        double sum = 0;
        for (int i = 0; i < stage->input.c; i++)
            sum += tfuse_half_to_float(tfuse_scaled_half(stage, *weights++));
        ((float *)((char *)packed + output / TFUSE_GROUP * record_bytes))[32 + output % TFUSE_GROUP] =
            (float)sum;
    }
}

// All but how many warps go down the pixels. `area` is the pixels that a thread block stays within.
static bool lay_out_job(tfuse_binding *b, const configuration *c, const tfuse_stage *stage, int parts,
                        int area, tfuse_job *job) {
    const int m = warp_tiles[c->warp_tile].tiles, n = warp_tiles[c->warp_tile].groups,
              total = tfuse_groups(stage->output.c);
    const int splits = tfuse_ceil_div(total, tfuse_even_size(total, c->groups));
    const int pixels = tfuse_round_to(tfuse_even_size(area, c->pixels * (c->parts / parts)), 16);
    const tfuse_stage *last = stage + (members(b->problem) < b->problem->count);
    if (b->problem->form[1] == 'a' && m * n > 2) return false; // it has no registers for the residual
    *job = (tfuse_job){tfuse_map_of(&stage->input),
                       tfuse_map_of(&last->output),
                       last->second.data,
                       b->problem->form[1] == 'a',
                       2 * last->second.pitch,
                       b->images * stage->output.h * stage->output.w,
                       pixels,
                       tfuse_divide_by(splits)};
    static const tfuse_packer folded = {folded_bytes, pack_folded, .folds_norm = true};
    if (norms(b->problem)) job->input = tfuse_map_of(&stage[-1].input);
    if (!tfuse_lay_out_matrix(b, stage, norms(b->problem) ? &folded : &tfuse_warp_fragments, TFUSE_BY_UNITS,
                              splits, &job->matrix))
        return false;
    const int across = tfuse_ceil_div(job->matrix.groups, n);
    job->warps = (tfuse_warps){m, n, tfuse_divide_by(parts), tfuse_divide_by(across)};

    // Warps that share strides meet at a barrier, so each can have one tile at most.
    const int threads = 32 * across * (parts > 1 ? parts * tfuse_ceil_div(pixels, 16 * m) : 1);
    if (threads > b->call.threads) b->call.threads = threads;
    b->tile[0] = b->tile[1] = 1, b->tile[2] = pixels, b->splits = splits;
    return 2 * parts <= job->matrix.steps && threads <= 512 &&
           (double)job->pixels * splits * splits / pixels < 1 << 30;
}

static void place_warps(const tfuse_binding *b, tfuse_job *job) {
    job->warps.down = b->call.threads / (32 * job->warps.parts.value * job->warps.across.value);
}

static bool bind_bundle(tfuse_binding *b, const configuration *c) {
    const tfuse_problem *problem = b->problem;
    tfuse_bundle *p = b->call.arguments;
    int longest = 0;
    for (int i = 0; i < members(problem); i++)
        if (length_of(&problem->stages[i]) > longest) longest = length_of(&problem->stages[i]);
    for (int i = 0; i < TFUSE_MOST_MEMBERS; p->ends[i++] = (int)b->call.blocks) {
        if (i >= members(problem)) continue;
        const tfuse_stage *stage = &problem->stages[i];
        int parts = c->parts;
        while (parts > 1 &&
               (2 * c->parts * length_of(stage) <= parts * longest || 4 * parts > length_of(stage) + 3))
            parts /= 2;
        struct tfuse_member *member = &p->members[i];
        if (!lay_out_job(b, c, stage, parts, (int)tfuse_tensor_pixels(&stage->output), &member->job))
            return false;
        member->first_block = (int)b->call.blocks, member->taps = tfuse_taps_in_units(stage);
        member->columns = tfuse_divide_by(stage->output.w), member->rows = tfuse_divide_by(stage->output.h);
        b->call.blocks +=
            (int64_t)tfuse_ceil_div(member->job.pixels, member->job.block_pixels) * member->job.splits.value;
    }
    for (int i = 0; i < members(problem); i++) place_warps(b, &p->members[i].job);
    b->kernel = &tfuse_bundle_kernels[c->warp_tile];
    return true;
}

static bool bind(tfuse_binding *b, const void *chosen) {
    const configuration *c = chosen;
    const tfuse_stage *stage = &b->problem->stages[members(b->problem) - 1];
    const bool gated = is_gated(b->problem), bundled = is_bundle(b->problem),
               by_image = gated || averages(b->problem);
    const int area = stage->output.h * stage->output.w * (by_image ? 1 : stage->output.n);
    tfuse_pointwise *p = b->call.arguments;
    b->call.threads = 32 * c->warps;
    if (!(bundled ? bind_bundle(b, c) : lay_out_job(b, c, stage, c->parts, area, &p->job))) return false;
    if (c->parts > 1)
        tfuse_reserve(b, (int64_t)32 * b->call.threads * warp_tiles[c->warp_tile].tiles *
                             warp_tiles[c->warp_tile].groups);
    if (bundled) return true;
    place_warps(b, &p->job);
    p->across = tfuse_divide_by(tfuse_ceil_div(by_image ? area : p->job.pixels, p->job.block_pixels));
    b->call.blocks = (int64_t)(by_image ? b->images : 1) * p->across.value * b->splits;
    b->kernel =
        averages(b->problem) ? &tfuse_averaging_kernel : &tfuse_pointwise_kernels[c->warp_tile][gated];
    if (norms(b->problem)) {
        p->norm = (tfuse_folded_norm){1 / (float)stage->input.c, stage[-1].epsilon,
                                      tfuse_reserve(b, (int64_t)8 * b->call.threads)};
        b->kernel = &tfuse_norming_kernels[c->warp_tile > 1];
        return c->warp_tile == 1 || c->warp_tile == 3;
    }
    if (!gated) return !by_image || (double)b->call.blocks * b->splits < 1 << 30;

    p->job.input = tfuse_map_of(&stage[-1].second), p->gate = tfuse_lay_out_gate(b, c->staged);
    return (double)b->call.blocks * p->across.value < 1 << 30;
}

// An item is one warp tile, or one part of its strides.
static tfuse_tally tally_job(const tfuse_binding *b, const tfuse_job *job, const tfuse_stage *stage) {
    const tfuse_warps *warps = &job->warps;
    const bool bundled = is_bundle(b->problem), gated = is_gated(b->problem);
    const int m = warps->tiles, n = warps->groups, taps = tfuse_taps_of(stage);
    const int down = tfuse_ceil_div(job->block_pixels, 16 * m), across = warps->across.value,
              items = down * across * warps->parts.value;
    const int strides = tfuse_ceil_div(job->matrix.steps / 2, warps->parts.value);
    const double weights = (double)job->matrix.groups * job->matrix.steps * TFUSE_FRAGMENT_BYTES;
    int tile = 0;
    while (warp_tiles[tile].tiles != m || warp_tiles[tile].groups != n) tile++;
    tfuse_tally t = tfuse_tally_grid(b, NULL, FITTED(134) + bundled * m * FITTED(40.5));
    if (gated) tfuse_add_gate(&t, &((const tfuse_pointwise *)b->call.arguments)->gate);
    tfuse_item item = {
        norms(b->problem) * m * (FITTED(233) + strides * FITTED(24.9)) + FITTED(212) +
            strides * (m * (FITTED(60.4) + 8 * gated) + 2 * n + bundled * FITTED(31.2)),
        4.0 * strides * m * n, .lines = strides * (m * FITTED(24.1) + n * FITTED(0)),
        .trips = FITTED(0.901) + tfuse_ceil_div(strides, warp_tiles[tile].depth) * FITTED(0.722),
        .bytes = ((double)job->block_pixels * job->input.bytes *
                      (1 + (across * taps - 1) * FITTED_IN(0.156, 0, 1)) +
                  weights * (FITTED_IN(1, 0, 1) + (down - 1) * FITTED(0) * tfuse_l1_misses(b, weights))) /
                 items};
    tfuse_count_results(&item, warps, job->matrix.activation, true, stage->second.c || job->adds_last);
    tfuse_add_phase(&t, items, tfuse_ceil_div(down, warps->down), item);
    return t;
}

// A bundle's thread block has the mean work of its members', and nearly the latency of the slowest.
static double cost(const tfuse_binding *b) {
    if (!is_bundle(b->problem)) {
        const tfuse_tally t = tally_job(b, b->call.arguments, &b->problem->stages[members(b->problem) - 1]);
        return tfuse_microseconds(&t);
    }
    const tfuse_bundle *p = b->call.arguments;
    tfuse_tally t = {0};
    double work = 0, mean = 0, slowest = 0;
    for (int i = 0; i < members(b->problem); i++) {
        t = tally_job(b, &p->members[i].job, &b->problem->stages[i]);
        const double share = (p->ends[i] - p->members[i].first_block) / t.tiles;
        work += share * t.work, mean += share * t.alone, slowest = fmax(slowest, t.alone);
    }
    t.work = work,
    t.alone = mean + (slowest - mean) * fmin(1, b->gpu->multiprocessors * tfuse_resident_blocks(b) / t.tiles);
    return tfuse_microseconds(&t);
}

const tfuse_family tfuse_direct_family = {"direct", sizeof(configuration), candidates, neighbours, bind,
                                          cost,     .colder = -0.3};
