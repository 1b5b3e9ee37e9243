// The search for a schedule: try every tile shape with plain settings, then refine the best few.
#include "kernels/cuda/band/band.h"
#include "kernels/cuda/block/cost.h"
#include "kernels/cuda/hopper/hopper.h"

#include <math.h>
#include <string.h>

enum { MOST_OPTIONS = 40, SEEDS = 5 };

typedef struct {
    int count, values[MOST_OPTIONS];
} options;

// The fields of a schedule, in order.
enum { IMAGES, ROWS, COLUMNS, SPLITS, WARPS, BUILD, FIRST_TILE, LAST_TILE, PARTS, STAGED, FIELDS };
_Static_assert(sizeof(tfuse_schedule) == FIELDS * sizeof(int), "a schedule is searched as an array");

#define COUNT_ONE(pixels, groups, threads) 0,
enum { WARP_TILES = sizeof((char[]){TFUSE_WARP_TILES(COUNT_ONE)}) };

static void offer(options *list, int value) {
    for (int i = 0; i < list->count; i++)
        if (list->values[i] == value) return;
    list->values[list->count++] = value;
}

// Each size, cut to the limit. The list ends with 0.
static options sizes(const int *wanted, int limit) {
    options list = {0};
    for (; *wanted; wanted++) offer(&list, *wanted < limit ? *wanted : limit);
    return list;
}

static options range(int count) {
    options list = {0};
    for (int i = 0; i < count; i++) offer(&list, i);
    return list;
}

// Tile sizes near the wanted ones that cut the extent evenly, in multiples of `multiple`.
static options even_sizes(const int *wanted, int extent, int multiple) {
    options list = {0};
    for (; *wanted; wanted++) {
        const int size =
            tfuse_ceil_div(tfuse_ceil_div(extent, tfuse_ceil_div(extent, *wanted)), multiple) * multiple;
        offer(&list, size < extent ? size : extent);
    }
    return list;
}

static void list_options(const tfuse_chain *chain, options lists[FIELDS]) {
    static const int pixels[] = {1, 16, 32, 48, 64, 112, 128, 196, 224, 256, 448, 512, 896, 1600, 3200, 0};
    int extent[3];
    tfuse_chain_extent(chain, extent);
    const bool flat = extent[1] == 1 && extent[2] == 1, swept = chain->depthwise.outputs;
    lists[IMAGES] = sizes(flat                           ? pixels
                          : extent[1] * extent[2] <= 256 ? (const int[]){1, 2, 4, 8, 0}
                                                         : (const int[]){1, 0},
                          extent[0]);
    lists[ROWS] = even_sizes((const int[]){1, 2, 4, 6, 8, 10, 14, 20, 28, 56, 0}, extent[1], swept ? 2 : 1);
    offer(&lists[ROWS], 1);
    if (swept) {
        const int size = chain->depthwise.window.size[0], stride = chain->depthwise.window.stride[0];
        const int strip = (chain->expand.outputs ? 9 - (size + 1) / 2 : 8) * (2 / stride);
        lists[COLUMNS] =
            even_sizes((const int[]){4, 8, strip, 2 * strip, 3 * strip, 4 * strip, 6 * strip, 8 * strip, 0},
                       extent[2], 1);
        if (extent[2] <= 16) offer(&lists[COLUMNS], extent[2]);
    } else {
        lists[COLUMNS] = extent[1] == 1
                             ? even_sizes(pixels, extent[2], 16)
                             : even_sizes((const int[]){1, 4, 8, 16, 32, 64, 128, 0}, extent[2], 1);
    }

    const int outputs = chain->project.outputs ? chain->project.outputs : chain->depthwise.outputs;
    const int per_group =
        chain->project.outputs ? 1 : 4 / TFUSE_LANE_CHANNELS(chain->depthwise.window.size[0]);
    const int total = tfuse_ceil_div(outputs, TFUSE_GROUP) * per_group;
    lists[SPLITS] = (options){1, {1}};
    for (const int *each = (const int[]){32, 16, 12, 8, 6, 4, 3, 2, 1, 0}; *each; each++)
        offer(&lists[SPLITS], tfuse_ceil_div(total, tfuse_ceil_div(total, tfuse_ceil_div(total, *each))));
    lists[WARPS] = sizes((const int[]){1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 0}, 16);
    lists[BUILD] = range(TFUSE_POINTWISE + 1);
    lists[FIRST_TILE] = lists[LAST_TILE] = range(WARP_TILES);
    lists[PARTS] = sizes((const int[]){1, 2, 4, 8, 16, 0}, 16);
    lists[STAGED] = range(4);
}

double tfuse_improve_schedule(const tfuse_chain *chain, tfuse_schedule *schedule, double time,
                              tfuse_schedule_measure *measure, const void *argument) {
    // Some fields gain only together.
    static const int moves[][2] = {{WARPS, BUILD},   {LAST_TILE, PARTS}, {FIRST_TILE, FIRST_TILE},
                                   {STAGED, STAGED}, {ROWS, ROWS},       {COLUMNS, COLUMNS},
                                   {IMAGES, IMAGES}, {SPLITS, SPLITS}};
    options lists[FIELDS];
    list_options(chain, lists);
    for (double before = INFINITY; time < 0.995 * before;) {
        before = time;
        for (size_t move = 0; move < sizeof moves / sizeof moves[0]; move++) {
            const int a = moves[move][0], b = moves[move][1];
            int fields[FIELDS];
            memcpy(fields, schedule, sizeof fields);
            for (int i = 0; i < lists[a].count; i++)
                for (int j = 0; j < (a == b ? 1 : lists[b].count); j++) {
                    fields[b] = lists[b].values[j], fields[a] = lists[a].values[i];
                    tfuse_schedule trial;
                    memcpy(&trial, fields, sizeof trial);
                    const double trial_time = measure(&trial, argument);
                    if (trial_time < time) time = trial_time, *schedule = trial;
                }
        }
    }
    return time;
}

typedef struct {
    const tfuse_chain *chain;
    tfuse_schedule_measure *measure;
    const void *argument;
} judge;

typedef struct {
    int warps, build, warp_tile, parts, staged;
} setting;

// Usual settings for the two kinds of kernel. Each list ends with 0 warps.
static const setting fused_settings[] = {
    {4, TFUSE_WIDE, 0, 1},    {8, TFUSE_WIDE, 4, 1},   {4, TFUSE_WIDE, 6, 1},
    {4, TFUSE_MEDIUM, 4, 1},  {6, TFUSE_MEDIUM, 4, 1}, {16, TFUSE_LEAN, 3, 1},
    {12, TFUSE_MEDIUM, 4, 1}, {8, TFUSE_WIDE, 0, 4},   {0}};
static const setting pointwise_settings[] = {{4, TFUSE_POINTWISE, 0, 1},
                                             {8, TFUSE_POINTWISE, 0, 4},
                                             {8, TFUSE_POINTWISE, 0, 8},
                                             {8, TFUSE_POINTWISE, 3, 1},
                                             {8, TFUSE_POINTWISE, 3, 2},
                                             {12, TFUSE_POINTWISE, 4, 1},
                                             {8, TFUSE_POINTWISE, 5, 1},
                                             {8, TFUSE_POINTWISE, 6, 1},
                                             {16, TFUSE_POINTWISE, 0, 8, 3},
                                             {8, TFUSE_POINTWISE, 3, 2, 3},
                                             {0}};

// Gives a tile the best of the settings.
static double settle(const judge *q, const setting *settings, tfuse_schedule *schedule) {
    tfuse_schedule trial = *schedule;
    double best = INFINITY;
    for (const setting *s = settings; s->warps; s++) {
        const bool projects = q->chain->project.outputs;
        trial.warps = s->warps, trial.build = s->build, trial.parts = projects ? s->parts : 1;
        trial.staged = s->staged;
        trial.warp_tiles[0] = q->chain->widen.outputs ? s->warp_tile : 0;
        trial.warp_tiles[1] = projects ? s->warp_tile : 0;
        const double time = q->measure(&trial, q->argument);
        if (time < best) best = time, *schedule = trial;
        if (isinf(best) && settings == fused_settings)
            break; // the first suits every chain: the tile is too large
    }
    return best;
}

// Replaces `best` if the settings lead to a faster schedule.
static double search(const judge *q, const setting *settings, tfuse_schedule *best, double best_time) {
    options lists[FIELDS];
    list_options(q->chain, lists);
    struct {
        double time;
        tfuse_schedule schedule;
    } seeds[SEEDS + 1];
    int seed_count = 0;
    const int shapes = lists[IMAGES].count * lists[ROWS].count * lists[COLUMNS].count * lists[SPLITS].count;
    for (int shape = 0; shape < shapes; shape++) {
        int values[WARPS];
        for (int field = 0, rest = shape; field < WARPS; rest /= lists[field++].count)
            values[field] = lists[field].values[rest % lists[field].count];
        tfuse_schedule trial = {values[IMAGES], values[ROWS], values[COLUMNS], values[SPLITS]};
        const double time = settle(q, settings, &trial);
        if (isinf(time)) continue;
        int place = seed_count;
        for (; place > 0 && time < seeds[place - 1].time; place--) seeds[place] = seeds[place - 1];
        seeds[place].time = time, seeds[place].schedule = trial;
        seed_count += seed_count < SEEDS;
    }
    for (int i = 0; i < seed_count; i++) {
        const double time =
            tfuse_improve_schedule(q->chain, &seeds[i].schedule, seeds[i].time, q->measure, q->argument);
        if (time < best_time) best_time = time, *best = seeds[i].schedule;
    }
    return best_time;
}

// The schedule that asks least of a thread block.
static tfuse_schedule smallest(const tfuse_chain *chain) {
    tfuse_schedule band;
    for (int shape = 0; tfuse_chain_needs_bands(chain) && tfuse_band_schedule(shape, &band); shape++)
        if (tfuse_band_knows(chain, shape)) return band;
    const bool gated = chain->excite.outputs;
    return (tfuse_schedule){.images = 1,
                            .rows = 1,
                            .columns = gated ? 1024 : 1,
                            .splits = gated ? tfuse_ceil_div(chain->project.outputs, TFUSE_GROUP) : 1,
                            .warps = 8,
                            .build = gated ? TFUSE_POINTWISE : TFUSE_WIDE,
                            .parts = 1};
}

bool tfuse_chain_fits(const tfuse_chain *chain, const tfuse_cuda_device *device) {
    const tfuse_schedule schedule = smallest(chain);
    tfuse_layout layout;
    return tfuse_chain_is_known(chain) && tfuse_lay_out(chain, &schedule, device, &layout);
}

double tfuse_search_schedules(const tfuse_chain *chain, tfuse_schedule *schedule,
                              tfuse_schedule_measure *measure, const void *argument) {
    if (!tfuse_chain_is_known(chain)) return INFINITY;
    const judge q = {chain, measure, argument};
    *schedule = smallest(chain);
    double time = search(&q, fused_settings, schedule, measure(schedule, argument));
    if (!chain->depthwise.outputs) time = search(&q, pointwise_settings, schedule, time);
    time = tfuse_band_search(chain, schedule, time, measure, argument);
    return tfuse_hopper_search(chain, schedule, time, measure, argument);
}

typedef struct {
    const tfuse_chain *chain;
    const tfuse_cuda_device *device;
} question;

static double predict(const tfuse_schedule *schedule, const void *argument) {
    const question *q = argument;
    tfuse_layout layout;
    return tfuse_lay_out(q->chain, schedule, q->device, &layout)
               ? tfuse_predict_microseconds(&layout, q->device, &tfuse_fitted_costs)
               : INFINITY;
}

double tfuse_choose_schedule(const tfuse_chain *chain, const tfuse_cuda_device *device,
                             tfuse_schedule *schedule) {
    return tfuse_search_schedules(chain, schedule, predict, &(question){chain, device});
}
