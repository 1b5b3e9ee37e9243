// What the GPU's planner makes of whole graphs: views, launches side by side, and blocks.
#include "engine/context.h"
#include "tests/kernels/cases.h"
#include "tests/support/check.h"
#include "tests/support/sketch.h"

typedef struct {
    bool right;
    int launches, in_place, longest, sums_in_place;
} outcome;

// Three images: a full pass of two, and a smaller one.
static outcome run(sketch *s, int output) {
    tfuse_context *context =
        sketch_context(sketch_end(s, output), (tfuse_options){.device = TFUSE_DEVICE_CUDA, .batch = 2});
    outcome result = {context && sketch_matches_in_half(context)};
    for (int i = 0; result.right && i < context->plan.graph->node_count; i++) {
        const tfuse_step *step = &context->plan.steps[i];
        result.launches += step->launch_count, result.in_place += step->in_place;
        result.sums_in_place += step->adds_in_place && step->whole != i;
        if (step->stages > result.longest) result.longest = step->stages;
    }
    tfuse_context_free(context);
    return result;
}

static int slice(sketch *s, int x, int first, int count) {
    return sketch_node(s, x, (tfuse_node){&tfuse_op_slice, .slice = {first, count, 1}});
}

static int concat(sketch *s, int x, int y, int z) {
    return sketch_node(s, x, (tfuse_node){&tfuse_op_concat, .input_count = 3, {x, y, z}});
}

TEST(gpu_inception_module_takes_three_launches) {
    if (!case_has_gpu()) SKIP("no GPU");
    sketch s = sketch_begin(64, 7, 7, 1);
    const tfuse_node pool = {&tfuse_op_pool, .pooling = {tfuse_window_square(3, 1, 1), .maximum = true}};
    tfuse_node joined = {&tfuse_op_concat, .input_count = 4};
    joined.inputs[0] = sketch_relu(&s, sketch_pointwise(&s, 0, 24));
    for (int i = 1; i < 3; i++)
        joined.inputs[i] = sketch_conv(&s, sketch_relu(&s, sketch_pointwise(&s, 0, 16)), 32, 2 * i + 1, 1, 1);
    joined.inputs[3] = sketch_pointwise(&s, sketch_node(&s, 0, pool), 13);
    const outcome result = run(&s, sketch_node(&s, joined.inputs[0], joined));
    CHECK(result.right);
    CHECK_THAT(result.launches == 3, "%d launches", result.launches);
}

// YOLO's block: both halves of a split, and what is made of the second.
TEST(gpu_split_and_concat_cost_no_launch) {
    if (!case_has_gpu()) SKIP("no GPU");
    sketch s = sketch_begin(16, 5, 6, 1);
    const int x = sketch_pointwise(&s, 0, 32), a = slice(&s, x, 0, 16), b = slice(&s, x, 16, 16);
    const int made = sketch_pair(&s, &tfuse_op_add, sketch_conv(&s, b, 16, 3, 1, 1), b);
    const outcome result = run(&s, sketch_pointwise(&s, concat(&s, a, b, made), 8));
    CHECK(result.right && result.in_place == 3 && result.launches == 3);
}

TEST(gpu_sum_after_an_activation_costs_no_launch) {
    if (!case_has_gpu()) SKIP("no GPU");
    for (int form = 0; form < 4; form++) {
        sketch s = sketch_begin(21, 5, 6, 1);
        const int y = sketch_activation(&s, sketch_conv(&s, 0, 21, form / 2 * 2 + 1, 1, 1), TFUSE_SILU);
        const int sum = sketch_pair(&s, &tfuse_op_add, form % 2 ? y : 0, form % 2 ? 0 : y);
        const outcome result = run(&s, sketch_pointwise(&s, sum, 8));
        CHECK_THAT(result.right && result.launches == 2, "form %d", form);
    }
}

// Bottlenecks in a row, dilated so that they make no legs. In the second form, each one's input is needed
// again at the end.
TEST(gpu_sum_replaces_a_residual_that_nothing_else_reads) {
    if (!case_has_gpu()) SKIP("no GPU");
    for (int form = 0; form < 2; form++) {
        sketch s = sketch_begin(8, 16, 16, 1);
        int x[4] = {sketch_conv(&s, 0, 128, 3, 1, 1)};
        for (int i = 0; i < 3; i++) {
            const int narrow = sketch_window_conv(&s, sketch_relu(&s, sketch_pointwise(&s, x[i], 32)), 32,
                                                  (tfuse_window){{3, 3}, {1, 1}, {2, 2}});
            x[i + 1] =
                sketch_relu(&s, sketch_pair(&s, &tfuse_op_add, sketch_pointwise(&s, narrow, 128), x[i]));
        }
        int end = sketch_pointwise(&s, x[3], 32);
        for (int i = 0; form && i < 4; i++)
            end = sketch_pair(&s, &tfuse_op_add, sketch_conv(&s, x[i], 32, 3, 1, 1), end);
        const outcome result = run(&s, end);
        CHECK_THAT(result.right && result.sums_in_place == (form ? 0 : 2), "form %d: %d sums", form,
                   result.sums_in_place);
    }
}

TEST(gpu_last_map_is_averaged_in_its_launch) {
    if (!case_has_gpu()) SKIP("no GPU");
    for (int width = 1; width <= 9; width += 2) {
        sketch s = sketch_begin(30 * width, 7, width, 1);
        const int map = sketch_activation(&s, sketch_pointwise(&s, 0, 25 * width),
                                          width % 4 == 1 ? TFUSE_SILU : TFUSE_CLAMP);
        const outcome result = run(&s, sketch_pointwise(&s, sketch_mean(&s, map), 10));
        CHECK_THAT(result.right && result.launches == 2, "width %d", width);
    }
}

TEST(gpu_concats_nest) {
    if (!case_has_gpu()) SKIP("no GPU");
    sketch s = sketch_begin(8, 3, 4, 1);
    int x = sketch_pointwise(&s, 0, 8);
    for (int i = 0; i < 3; i++)
        x = sketch_pair(&s, &tfuse_op_concat, x, sketch_conv(&s, sketch_relu(&s, x), i < 2 ? 8 : 5, 3, 1, 1));
    const outcome result = run(&s, x);
    CHECK(result.right && result.in_place == 3);
}

// Halves in the other order, a half alone, the network's input, and a value twice.
TEST(gpu_concat_copies_what_cannot_move) {
    if (!case_has_gpu()) SKIP("no GPU");
    for (int form = 0; form < 4; form++) {
        sketch s = sketch_begin(8, 3, 4, 1);
        const int x = sketch_pointwise(&s, 0, 16), a = slice(&s, x, 0, 8), b = slice(&s, x, 8, 8),
                  y = sketch_relu(&s, b);
        const int joined =
            concat(&s, (int[]){b, a, 0, y}[form], form ? y : a, form == 0 ? y : sketch_pointwise(&s, a, 8));
        const outcome result = run(&s, joined);
        CHECK_THAT(result.right && result.in_place == 2, "form %d", form);
    }
}

TEST(gpu_value_with_another_reader_reaches_memory) {
    if (!case_has_gpu()) SKIP("no GPU");
    for (int read = 0; read < 3; read++) {
        sketch s = sketch_begin(3, 20, 36, 1);
        const int stem = sketch_activation(&s, sketch_conv(&s, 0, 16, 3, 2, 1), TFUSE_HARD_SWISH);
        const int filtered = sketch_relu(&s, sketch_depthwise(&s, stem, 3, 1));
        const int sum = sketch_pair(&s, &tfuse_op_add, sketch_pointwise(&s, filtered, 16), stem);
        const outcome result =
            run(&s, read ? sketch_pair(&s, &tfuse_op_multiply, sum, read == 1 ? stem : filtered) : sum);
        CHECK_THAT(result.right && (read || result.longest == 3), "reader %d", read);
    }
}

TEST(gpu_random_graphs_match_the_references) {
    if (!case_has_gpu()) SKIP("no GPU");
    for (uint64_t seed = 0; seed < 40; seed++) {
        tfuse_context *context =
            sketch_context(sketch_random(seed), (tfuse_options){.device = TFUSE_DEVICE_CUDA, .batch = 2});
        const bool right = context && sketch_matches_in_half(context);
        tfuse_context_free(context);
        CHECK_THAT(right, "seed %d", (int)seed);
    }
}
