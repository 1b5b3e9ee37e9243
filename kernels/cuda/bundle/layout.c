// From chains and their tilings to the grouped GEMM kernel's argument.
#include "kernels/cuda/bundle/bundle.h"

#include <limits.h>
#include <stdint.h>

#define WARP_TILE(pixels, groups, ahead) {pixels, groups},
static const struct { int pixels, groups; } warp_tiles[] = {TFUSE_BUNDLE_TILES(WARP_TILE)};

static int pixel_bytes(int channels) {
    return 16 * tfuse_ceil_div(channels, TFUSE_UNIT);
}

static int output_pitch(const tfuse_chain *chain) {
    return pixel_bytes(chain->output_pitch ? chain->output_pitch : chain->project.outputs);
}

bool tfuse_bundle_takes(const tfuse_chain *chain) {
    const tfuse_stage *stage = &chain->project;
    const tfuse_window *window = &stage->window;
    if (!stage->outputs || stage->groups != 1 || chain->residual ||
        !tfuse_fused_activates(stage->activation) || window->size[0] > TFUSE_BUNDLE_WINDOW ||
        window->size[1] > TFUSE_BUNDLE_WINDOW)
        return false;

    // The kernel's divisions and offsets are 32 bits wide, also for the taps outside the map.
    double reach[2];
    for (int axis = 0; axis < 2; axis++)
        reach[axis] = window->pad[axis] + 16.0 * window->dilation[axis] +
                      (double)window->stride[axis] * (axis ? stage->width : stage->height);
    const double pixels = (double)chain->batch * stage->height * stage->width,
                 units = tfuse_stage_units(stage);
    const double groups = tfuse_ceil_div(stage->outputs, TFUSE_GROUP);
    const double sizes[] = {(((double)chain->batch * chain->height + reach[0]) * chain->width + reach[1]) *
                                16 * units,
                            (pixels + 256) * output_pitch(chain),
                            pixels * (stage->height + stage->width),
                            pixels * groups * groups,
                            units * units * window->size[0] * window->size[1],
                            (double)tfuse_product_bytes(stage)};
    for (size_t i = 0; i < sizeof sizes / sizeof sizes[0]; i++)
        if (2 * sizes[i] > INT_MAX) return false;
    return true;
}

bool tfuse_lay_out_problem(const tfuse_chain *chain, const tfuse_tiling *tiling, tfuse_problem *problem) {
    const tfuse_stage *stage = &chain->project;
    const tfuse_window *window = &stage->window;
    const int m = warp_tiles[tiling->warp_tile].pixels, n = warp_tiles[tiling->warp_tile].groups;
    const int groups = tfuse_ceil_div(stage->outputs, TFUSE_GROUP), sets = tiling->parts * tiling->across;
    *problem = (tfuse_problem){.warp_pixels = m,
                               .warp_groups = n,
                               .parts = tfuse_divide_by(tiling->parts),
                               .warps_across = tfuse_divide_by(tiling->across),
                               .blocks_across = tfuse_divide_by(tfuse_ceil_div(groups, n * tiling->across)),
                               .block_pixels = 16 * m * (TFUSE_BUNDLE_WARPS / sets),
                               .weights = stage->weights,
                               .strides = tfuse_stage_steps(stage) / 2,
                               .groups = groups,
                               .activation = stage->activation,
                               .input = {NULL, chain->height, chain->width, pixel_bytes(stage->inputs)},
                               .units = tfuse_divide_by(tfuse_stage_units(stage)),
                               .window_width = tfuse_divide_by(window->size[1]),
                               .window_height = window->size[0],
                               .stride = {window->stride[0], window->stride[1]},
                               .dilation = {window->dilation[0], window->dilation[1]},
                               .pad = {window->pad[0], window->pad[1]},
                               .columns = tfuse_divide_by(stage->width),
                               .rows = tfuse_divide_by(stage->height),
                               .pixels = chain->batch * stage->height * stage->width,
                               .output_pitch = output_pitch(chain),
                               .output_bytes = pixel_bytes(stage->outputs)};
    return TFUSE_BUNDLE_WARPS % sets == 0 && tiling->parts <= problem->strides;
}

int tfuse_problem_blocks(const tfuse_problem *problem) {
    return tfuse_ceil_div(problem->pixels, problem->block_pixels) * problem->blocks_across.value;
}

static int area(const tfuse_problem *problem) {
    return problem->warp_pixels * problem->warp_groups;
}

static int length(const tfuse_problem *problem) {
    return area(problem) * tfuse_ceil_div(problem->strides, problem->parts.value);
}

void tfuse_lay_out_bundle(const tfuse_chain *chains, const tfuse_tiling *tilings, int count,
                          tfuse_bundle *bundle) {
    *bundle = (tfuse_bundle){.count = count};
    tfuse_problem *problems = bundle->arguments.problems;
    for (int member = 0; member < count; member++) {
        tfuse_problem problem;
        tfuse_lay_out_problem(&chains[member], &tilings[member], &problem);
        const int sums = TFUSE_BUNDLE_WARPS * area(&problem) * 2 * TFUSE_FRAGMENT_BYTES;
        if (problem.parts.value > 1 && sums > bundle->shared_bytes) bundle->shared_bytes = sums;
        int place = member;
        for (; place > 0 && length(&problems[place - 1]) < length(&problem); place--)
            problems[place] = problems[place - 1], bundle->members[place] = bundle->members[place - 1];
        problems[place] = problem, bundle->members[place] = member;
    }
}

int tfuse_bundle_launch(const tfuse_bundle *bundle, const tfuse_fused_tensors *tensors,
                        const tfuse_cuda_queue *queue) {
    tfuse_problems arguments = bundle->arguments;
    for (int i = 0, blocks = 0; i < TFUSE_BUNDLE_PROBLEMS; arguments.ends[i++] = blocks) {
        if (i >= bundle->count) continue;
        tfuse_problem *problem = &arguments.problems[i];
        const tfuse_fused_tensors *own = &tensors[bundle->members[i]];
        problem->input.data = (char *)own->input, problem->output = own->output;
        problem->pixels = own->batch * problem->rows.value * problem->columns.value;
        problem->first_block = blocks;
        blocks += tfuse_problem_blocks(problem);
    }
    return tfuse_problems_launch(&arguments, bundle->shared_bytes, queue);
}
