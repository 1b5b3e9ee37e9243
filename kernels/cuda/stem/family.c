#include "kernels/cuda/stem/arguments.h"
#include "kernels/cuda/tile/layout.h"
#include "kernels/cuda/tile/pipeline.h"

enum { MOST_ACROSS = 30 }; // pooled pixels, whose windows take 61 + 3 of the input's

typedef struct {
    int warpgroups, rows;
} configuration;

static const tfuse_kernel *kernel_for(const tfuse_window *window) {
#define WINDOW(height, width) {height, width},
    static const int sizes[][2] = {TFUSE_STEM_WINDOWS(WINDOW)};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        if (window->size[0] == sizes[i][0] && window->size[1] == sizes[i][1]) return &tfuse_stem_kernels[i];
    return NULL;
}

static bool takes(const tfuse_problem *problem) {
    if (!tfuse_has_form(problem, "cm")) return false;
    const tfuse_stage *convolution = problem->stages, *pool = convolution + 1;
    const tfuse_window *window = &convolution->window, *pooled = &pool->window;
    for (int i = 0; i < 2; i++)
        if (window->dilation[i] != 1 || pooled->size[i] != 3 || pooled->stride[i] != 2 ||
            pooled->dilation[i] != 1 || pooled->pad[i] > 2 || pooled->pad[2 + i] > 2)
            return false;
    return tfuse_suits_tiles(problem, 0) && !convolution->second.c && !convolution->output.pitch &&
           !pool->sources[0] && pool->output.type != TFUSE_FLOAT && kernel_for(window) &&
           window->stride[1] == 1 && convolution->input.pitch == TFUSE_UNIT &&
           convolution->activation.kind == TFUSE_CLAMP && pool->output.c <= 64;
}

static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    if (!tfuse_is_hopper(gpu) || !takes(problem)) return;
    for (int warpgroups = 1; warpgroups <= TFUSE_STEM_MOST_WARPGROUPS; warpgroups++)
        FOR_EVEN_SIZES (rows, problem->stages[1].output.h, 1, 2, 4, 7, 10, 14)
            tfuse_offer(search, &(configuration){warpgroups, rows});
}

static bool bind(tfuse_binding *b, const void *chosen) {
    const configuration *c = chosen;
    const tfuse_stage *convolution = b->problem->stages, *pool = convolution + 1;
    const tfuse_window *window = &convolution->window;
    const tfuse_tensor *input = &convolution->input, *output = &pool->output;
    const int64_t input_rows = (int64_t)2 * c->rows * window->stride[0] + window->size[0];
    const int across = tfuse_ceil_div(output->w, MOST_ACROSS), down = tfuse_ceil_div(output->h, c->rows);
    if (input_rows > 256 || (int64_t)b->images * across * down > INT32_MAX / 2 || input->w > INT32_MAX / 8)
        return false;

    tfuse_stem *a = b->call.arguments;
    *a = (tfuse_stem){.pad = {window->pad[1], window->pad[0]},
                      .stride_down = window->stride[0],
                      .convolved = {convolution->output.w, convolution->output.h},
                      .pool_pad = {pool->window.pad[1], pool->window.pad[0]},
                      .output = tfuse_map_of(output),
                      .tile = {tfuse_ceil_div(output->w, across), c->rows},
                      .tiles = b->images * across * down,
                      .tiles_along = {tfuse_long_divide_by(across), tfuse_long_divide_by(down)},
                      .backwards = b->backwards,
                      .input_bytes = (int)input_rows * TFUSE_STEM_ROW_BYTES};
    const tfuse_ending ending = tfuse_ending_of(pool, pool);
    a->factor = ending.factor, a->zero = ending.zero;
    tfuse_lay_out_matrix(b, convolution, &tfuse_planar_fragments, 0, 1, &a->matrix);

    // The last windows, which are not used, reach a little further. compute-sanitizer takes them not to
    // overlap, and so to span two rows.
    tfuse_reserve(b, (int64_t)c->warpgroups * a->input_bytes + TFUSE_STEM_ROW_BYTES + 64);
    a->mbarriers = tfuse_reserve(b, sizeof(uint64_t[TFUSE_STEM_MOST_WARPGROUPS]));
    b->kernel = kernel_for(window);
    b->call.blocks = tfuse_min(a->tiles, b->gpu->multiprocessors);
    b->call.threads = 128 * c->warpgroups;
    b->tile[0] = 1, b->tile[1] = a->tile[1], b->tile[2] = a->tile[0];

    const size_t row = (size_t)16 * input->w, image = row * input->h;
    const tfuse_cuda_array words = {
        input->data, 4, {row / 4, input->h, b->images, 1}, {row, image, image * b->images}};
    return !input->data ||
           !tfuse_cuda_map_boxes(&words, (int[]){TFUSE_STEM_ROW_BYTES / 4, (int)input_rows, 1, 1}, &a->input);
}

static double cost(const tfuse_binding *b) {
    const tfuse_stem *a = b->call.arguments;
    const int tiles = tfuse_ceil_div(a->tiles, (int)b->call.blocks),
              warpgroups = tfuse_min(tiles, b->call.threads / 128), rows = 2 * a->tile[1] + 1;
    const tfuse_pipeline p = {
        .rounds = tfuse_ceil_div(tiles, warpgroups),
        .warpgroups = warpgroups,
        .staggered = true,
        .product_clocks = rows * tfuse_taps_of(b->problem->stages) * tfuse_product_clocks(64, true) *
                          FITTED_IN(0.518, 0.5, 1),
        .instructions = rows * FITTED(128),
        .stall_clocks = FITTED(1820) + rows * FITTED(103),
        .stored_bytes = a->tile[0] * a->tile[1] * a->output.bytes,
        .pixel_bytes = warpgroups * a->input_bytes,
    };
    return tfuse_pipeline_microseconds(b, &p);
}

const tfuse_family tfuse_stem_family = {"stem", sizeof(configuration), candidates, NULL, bind,
                                        cost,   .persistent = true};
