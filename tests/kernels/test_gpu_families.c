// Each family of GPU kernels on seeded random problems, under configurations and cuts that the cost model
// would seldom pick. A family fails if no problem reaches it.
#include "engine/passes/passes.h"
#include "kernels/half.h"
#include "tests/emulation/settings.h"
#include "tests/kernels/draw.h"
#include "tests/support/check.h"
#include "tests/support/sketch.h"

#ifdef TFUSE_CUDA
#include "kernels/cuda/search.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// ---- Random problems

// Each returns 1 if the family ran and was right, 0 if the plan does not use it, or -1.
static int try_case(void (*describe)(char *), const tfuse_family *family, case_target target) {
    char text[DRAW_TEXT_BYTES] = "";
    layer_case layer;
    case_rig rig = {0};
    describe(text);
    int result = case_make(&layer, text, 1) && case_open(&rig, &layer, target) ? case_uses(&rig, family) : -1;
    if (result > 0 && !case_check_rig(&rig, layer.inputs)) result = -1;
    if (result < 0) tfuse_fail_in("\"%s\"", text);
    case_close(&rig);
    case_free(&layer);
    return result;
}

static tfuse_graph *fused(tfuse_graph *graph) {
    if (!graph || !tfuse_fuse(graph, &(tfuse_target){true, .gpu = &(tfuse_cuda_device){0}}, NULL)) abort();
    return graph;
}

static int try_graph(tfuse_graph *graph, const tfuse_family *family, case_target target) {
    const tfuse_shape shape = graph->nodes->shape;
    const int batch = draw_between(1, 3);
    const tfuse_tensor input = {sketch_values((size_t)batch * shape.c * shape.h * shape.w, 1)};
    case_rig rig;
    int result = case_plan(&rig, graph, batch, target) ? case_uses(&rig, family) : -1;
    if (result > 0 && !case_check_rig(&rig, &input)) result = -1;
    case_close(&rig);
    free(input.data);
    return result;
}

static int try_graph_of_bytes(tfuse_graph *graph, const tfuse_family *family, case_target target) {
    const tfuse_shape shape = graph->nodes->shape;
    const int batch = draw_between(1, 3);
    const tfuse_tensor input = {sketch_values((size_t)batch * shape.c * shape.h * shape.w, 1), batch};
    draw_bytes(graph, &input);
    case_rig rig;
    int result = case_plan(&rig, graph, batch, target) ? case_gives_bytes_to(&rig, family) : -1;
    if (result > 0 && !(case_load(&rig, &input) && case_verify_bytes(&rig, batch, &(uint64_t){0}) &&
                        (batch == 1 || case_verify_bytes(&rig, 1, &(uint64_t){0}))))
        result = -1;
    case_close(&rig);
    free(input.data);
    return result;
}

static bool has_hopper(void) {
    tfuse_cuda_device gpu;
    return tfuse_cuda_describe(0, &gpu) == 0 && tfuse_is_hopper(&gpu);
}

static const tfuse_family *family_under_test(void) {
    const tfuse_family *const *family = tfuse_families;
    while (strcmp(strchr(test_name(), ':') + 1, (*family)->name) != 0) family++;
    return *family;
}

// A kind of problem is given up after some rounds without the family. TFUSE_TEST_ROUNDS asks for a longer
// run.
static void check_random_problems(void) {
    enum { PATIENCE = 12 };
    if (!case_has_gpu()) SKIP("no GPU");
    const tfuse_family *family = family_under_test();
    const char *wanted = getenv("TFUSE_TEST_ROUNDS");
    const int rounds = wanted ? (int)strtol(wanted, NULL, 10) : 40;
    int cases = 0, graphs = 0, ran = 0, missed[64] = {0};
    while (draw_cases[cases]) cases++;
    while (draw_graphs[graphs]) graphs++;
    const int kinds = cases + 2 * graphs;
    for (int round = 0; kinds && ran < rounds && round < 100 * rounds; round++) {
        const int kind = round % kinds;
        if (missed[kind] == PATIENCE) continue;
        const case_target target = draw_target((uint64_t)round, family);
        const int result = kind < cases ? try_case(draw_cases[kind], family, target)
                                        : (kind < cases + graphs ? try_graph : try_graph_of_bytes)(
                                              fused(draw_graphs[(kind - cases) % graphs]()), family, target);
        CHECK_THAT(result >= 0, "round %d", round);
        ran += result, missed[kind] = result || missed[kind] < 0 ? -1 : missed[kind] + 1;
    }
    if (!ran && !has_hopper()) SKIP("it needs a Hopper");
    CHECK_THAT(ran == rounds, "only %d of %d problems reached it", ran, rounds);
}

// ---- Every half through every activation

// Each output copies the input of the same number, from the middle of its window.
static void pass_values_on(const tfuse_weight *w) {
    memset(w->data, 0, w->count * sizeof *w->data);
    const size_t taps = (size_t)w->dims[2] * w->dims[3], inputs = w->dims[1];
    for (size_t out = 0; w->rank == 4 && out < (size_t)w->dims[0]; out++)
        w->data[(out * inputs + out % inputs) * taps + taps / 2] = 1;
}

static void fill_with_every_half(const tfuse_tensor *input) {
    for (size_t i = 0; i < tfuse_tensor_pixels(input) * input->c; i++)
        ((float *)input->data)[i] = tfuse_half_to_float((uint16_t)(i / 2 % 0x7c00 | i % 2 << 15));
}

// The tanh form of GELU is 5e-4 from the one with erf, where both are near -0.01.
static bool is_exact(const case_rig *rig) {
    const int step = rig->plan.graph->outputs->node;
    const tfuse_tensor got = case_on_host(rig, step);
    for (size_t i = 0; i < tfuse_tensor_pixels(&got) * got.c; i++) {
        const float want = ((const float *)rig->expected[step].data)[i],
                    value = case_value(&got, i / got.c, (int)(i % got.c));
        if (!(fabsf(value - want) <= 2e-3F * fabsf(want) + 1e-4F))
            return tfuse_fail(TFUSE_FAULT_NUMERIC, "%g gives %g, not %g",
                              ((const float *)rig->expected->data)[i], value, want);
    }
    return true;
}

static bool run_with_the_cards_tanh(case_rig *rig) {
#ifdef TFUSE_EMULATED
    emulated.exact_tanh = true;
    const bool ok = case_run(rig, rig->plan.batch);
    return emulated.exact_tanh = false, ok;
#else
    return case_run(rig, rig->plan.batch);
#endif
}

// As try_case. Without a family, any plan will do.
static int sweep_plan(case_rig *rig, const tfuse_tensor *input, const tfuse_family *family) {
    if (family && !case_uses(rig, family)) return 0;
    for (int i = 0; i < rig->plan.graph->node_count; i++)
        if (rig->plan.steps[i].launch_count > 1) return 0;
    fill_with_every_half(input);
    return (case_load(rig, input) && run_with_the_cards_tanh(rig) && is_exact(rig)) ||
                   case_fail_in_kernels(rig)
               ? 1
               : -1;
}

static int sweep(const char *text, const tfuse_family *family, bool half) {
    layer_case layer;
    case_rig rig = {0};
    if (!case_make(&layer, text, 1)) abort();
    for (int i = 0; i < layer.weight_count; i++) pass_values_on(&layer.weights[i]);
    const int result =
        case_open(&rig, &layer, draw_favouring(family, half)) ? sweep_plan(&rig, layer.inputs, family) : -1;
    if (result < 0) tfuse_fail_in("\"%s\"", text);
    case_close(&rig);
    case_free(&layer);
    return result;
}

// ReLU6 in two forms that are no blocks: a stem with its pool, or a product with a grouped convolution.
static int sweep_graph(bool pooled, const tfuse_family *family) {
    const tfuse_node relu6 = {&tfuse_op_activation, .activation = {TFUSE_CLAMP, 0, 6}};
    const tfuse_node pool = {&tfuse_op_pool, .pooling = {tfuse_window_square(3, 2, 1), .maximum = true}};
    tfuse_tensor input = {NULL, 1, pooled ? 576 : 96, 28, pooled ? 4 : 24};
    sketch s = sketch_begin(input.c, input.h, input.w, 1);
    const int x = sketch_node(&s, sketch_conv(&s, 0, 24, pooled ? 3 : 1, 1 + pooled, 1), relu6);
    tfuse_graph *graph = sketch_end(&s, pooled ? sketch_node(&s, x, pool)
                                               : sketch_node(&s, sketch_conv(&s, x, 24, 3, 1, 3), relu6));
    for (int i = 0; graph && i < graph->node_count; i++)
        if (graph->nodes[i].op == &tfuse_op_conv)
            pass_values_on(graph->nodes[i].conv.weight), pass_values_on(graph->nodes[i].conv.bias);
    input.data = sketch_values(tfuse_tensor_pixels(&input) * input.c, 1);
    case_rig rig;
    const int result = case_plan(&rig, fused(graph), 1, draw_favouring(family, true))
                           ? sweep_plan(&rig, &input, family)
                           : -1;
    case_close(&rig);
    free(input.data);
    return result;
}

// Every byte, from -8 to 8, through a product that passes it on.
static int sweep_bytes(const char *activation, bool rounds, const tfuse_family *family) {
    const tfuse_levels levels = {1 / 16.0F, 128};
    char text[DRAW_TEXT_BYTES];
    snprintf(text, sizeof text, "1x32x1x8 conv act=%s", activation);
    layer_case layer;
    case_rig rig = {0};
    if (!case_make(&layer, text, 1)) abort();
    for (int i = 0; i < layer.weight_count; i++) pass_values_on(&layer.weights[i]);
    for (int i = 0; i < 256; i++) ((float *)layer.inputs->data)[i] = (float)(i - levels.zero) * levels.scale;
    int result = case_hold_bytes(&layer, &levels, rounds ? (tfuse_levels){0.04F, 70} : (tfuse_levels){0}) &&
                         case_open(&rig, &layer, draw_favouring(family, true))
                     ? case_uses(&rig, family)
                     : -1;
    if (result > 0 && !(case_load(&rig, layer.inputs) && case_verify_bytes(&rig, 1, &(uint64_t){0})))
        result = -1;
    if (result < 0) tfuse_fail_in("\"%s\"", text);
    case_close(&rig);
    case_free(&layer);
    return result;
}

static const char *const activations[] = {"relu",  "relu6", "silu",    "gelu", "gelu_tanh",    "hard_swish",
                                          "clamp", "leaky", "sigmoid", "tanh", "hard_sigmoid", NULL};

// In each form, the activation stands wherever there is a `%s`. The first forms that a family takes serve.
static void check_every_half(void) {
    static const char *const forms[] = {
        "1x24x96x28 conv act=%s",
        "1x24x96x28 block depthwise k=3 act=%s project",
        "1x24x96x28 block depthwise k=3 project act=%s",
        "1x24x96x28 block expand act=%s project",
        "1x24x96x28 block expand project act=%s",
        "1x24x96x28 block expand act=%s depthwise k=3 project",
        "1x24x96x28 block expand act=%s depthwise k=3 act=%s project",
        "1x24x96x28 block expand act=relu depthwise k=3 act=relu project act=%s",
        "14x24x14x14 block expand act=%s depthwise k=3 act=%s project",
        "56x24x7x7 block expand act=relu depthwise k=3 act=relu project act=%s",
        "248x256x1x1 block squeeze act=%s excite act=sigmoid project",
        "248x256x1x1 block squeeze excite act=%s project",
    };
    if (!case_has_gpu()) SKIP("no GPU");
    const tfuse_family *family = family_under_test();
    int ran = 0;
    for (const char *const *activation = activations; *activation; activation++)
        for (size_t i = 0, taken = 0; i < sizeof forms / sizeof *forms && taken < 2; i++) {
            char text[DRAW_TEXT_BYTES];
            snprintf(text, sizeof text, forms[i], *activation, *activation);
            const int result = sweep(text, family, true);
            CHECK(result >= 0);
            ran += result, taken += result;
        }
    for (int pooled = 0; pooled < 2 && !ran; pooled++) CHECK((ran = sweep_graph(pooled, family)) >= 0);
    for (int i = 0; activations[i / 2]; i++) {
        const int result = sweep_bytes(activations[i / 2], i % 2, family);
        CHECK(result >= 0);
        ran += result;
    }
    if (!ran && !has_hopper()) SKIP("it needs a Hopper");
    CHECK_THAT(ran, "no form reached it");
}

TEST(gpu_operators_activate_every_half) {
    if (!case_has_gpu()) SKIP("no GPU");
    for (const char *const *activation = activations; *activation; activation++) {
        char text[DRAW_TEXT_BYTES];
        snprintf(text, sizeof text, "1x24x96x28 activation act=%s", *activation);
        CHECK(sweep(text, NULL, true) > 0 && sweep(text, NULL, false) > 0);
    }
}

__attribute__((constructor)) static void register_families(void) {
    static char names[32][2][64];
    for (int i = 0; tfuse_families[i]; i++) {
        snprintf(names[i][0], sizeof **names, "gpu_family_is_right_on_random_problems:%s",
                 tfuse_families[i]->name);
        snprintf(names[i][1], sizeof **names, "gpu_family_activates_every_half:%s", tfuse_families[i]->name);
        test_register(names[i][0], check_random_problems);
        if (strcmp(tfuse_families[i]->name, "normed") != 0) // it takes no activation
            test_register(names[i][1], check_every_half);
    }
}
#else
TEST(gpu_families) {
    SKIP("built without CUDA");
}
#endif
