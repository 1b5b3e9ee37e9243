#include "tests/kernels/draw.h"

#ifdef TFUSE_CUDA
#include "kernels/cuda/search.h"
#include "tests/support/check.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static uint64_t seed;
static const tfuse_family *favoured;

static int between(int least, int most) {
    return least + (int)(random_bits(&seed) % (uint32_t)(most - least + 1));
}

#define ONE_OF(type, ...)                                                                                    \
    ((type[]){__VA_ARGS__})[between(0, sizeof((type[]){__VA_ARGS__}) / sizeof(type) - 1)]

int draw_between(int least, int most) {
    return between(least, most);
}

// ---- Judges

// What other families take, so that each stage gains from the favoured one and a gate stays a gate.
static double slow_time(const tfuse_problem *problem) {
    double time = 0;
    for (const char *letter = problem->form; *letter; letter++) time += strchr("pcdg", *letter) ? 30 : 4;
    return time;
}

// The least of many draws is near 0, so what sets a problem's time is drawn from the problem.
static double judge_at_random(const tfuse_binding *b, const tfuse_choice *choice) {
    uint64_t own = seed + (uint64_t)choice->family->name[1] * 977 + (uint64_t)b->problem->stages->input.c,
             order = own;
    for (const char *letter = b->problem->form; *letter; letter++) own = own * 31 + *letter;
    for (size_t i = 0; i < choice->family->configuration_bytes / sizeof(int); i++)
        order = order * 1009 + choice->configuration[i];
    const double share = (1 + random_float(&own)) / 2;
    return (choice->family == favoured ? 3 * share * b->problem->count : slow_time(b->problem) + 4 * share) +
           (1 + random_float(&order)) / 2000;
}

case_target draw_target(uint64_t first_seed, const void *favourite) {
    seed = first_seed, favoured = favourite;
    const uint32_t views = between(0, 2) ? 0 : between(0, 1) ? ~0U : random_bits(&seed);
    return (case_target){true, true, .views = views, judge_at_random, between(0, 2) ? 1 : 0};
}

static double judge_by_cost(const tfuse_binding *b, const tfuse_choice *choice) {
    return choice->family == favoured ? choice->family->cost(b) / 1e6 : slow_time(b->problem);
}

case_target draw_favouring(const void *favourite, bool half) {
    favoured = favourite;
    return (case_target){true, half, .judge = judge_by_cost, !(favoured && favoured->joins)};
}

// ---- Cases

__attribute__((format(printf, 2, 3))) static void say(char *text, const char *format, ...) {
    const size_t length = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + length, DRAW_TEXT_BYTES - length, format, arguments);
    va_end(arguments);
}

static void say_input(char *text, int channels, int widths_multiple) {
    const int batch = between(1, 3), height = ONE_OF(int, 1, 2, 5, 7, 8, 13),
              width = ONE_OF(int, 1, 3, 6, 7, 8, 14, 15, 16, 29, 33);
    say(text, "%dx%dx%dx%d", batch, channels, height, width * widths_multiple);
}

static const char *any_activation(void) {
    return ONE_OF(const char *, "act=relu6", "act=relu", "act=silu", "act=hard_swish", "act=gelu", "");
}

static void say_depthwise(char *text, const char *stage, int size, int stride, const char *activation) {
    say(text, " %s k=%d s=%d %s %s", stage, size, stride, between(0, 2) ? "" : "same", activation);
}

static void say_project(char *text) {
    const int outputs = ONE_OF(int, 11, 16, 24, 58, 80);
    const char *activation = any_activation();
    say(text, " project out=%d %s %s", outputs, activation, between(0, 1) ? "res" : "");
}

static void say_gate(char *text, int channels) {
    const int squeezed = ONE_OF(int, 4, 20, 72);
    say(text, " squeeze out=%d act=silu excite out=%d act=%s", squeezed, channels,
        ONE_OF(const char *, "sigmoid", "hard_sigmoid"));
}

static void inverted_residual(char *text) {
    const bool stem = !between(0, 4), led = !stem && !between(0, 4), gated = !between(0, 2);
    const char *activation =
        between(0, 2) ? ONE_OF(const char *, "act=silu", "act=relu6", "act=hard_swish") : any_activation();
    const int hidden = ONE_OF(int, 16, 40, 58, 72, 168);
    say_input(text, stem ? 3 : ONE_OF(int, 3, 16, 17, 24, 40, 58, 112, 280), stem ? 2 : 1);
    say(text, " block");
    if (led) {
        const int size = ONE_OF(int, 3, 5);
        say_depthwise(text, "lead", size, between(1, 2), "");
    }
    say(text, " expand out=%d %s %s", hidden, activation,
        !stem           ? ""
        : between(0, 1) ? "k=3 s=2"
                        : "k=3 s=2 same");
    const int size = ONE_OF(int, 3, 3, 5);
    const char *filtered = between(0, 5) ? activation : "";
    say_depthwise(text, "depthwise", size, between(1, 2), filtered);
    if (gated) say_gate(text, hidden);
    say_project(text);
}

// Maps small enough for the kernel that holds whole rows, and channels enough for several rounds of it.
static void small_inverted_residual(char *text) {
    const int batch = between(1, 2), channels = ONE_OF(int, 24, 72), height = ONE_OF(int, 3, 7, 14),
              width = ONE_OF(int, 5, 7, 14), hidden = ONE_OF(int, 72, 200, 328),
              stride = ONE_OF(int, 1, 1, 2);
    say(text, "%dx%dx%dx%d block expand out=%d %s", batch, channels, height, width, hidden, any_activation());
    say_depthwise(text, "depthwise", 3, stride, any_activation());
    say_project(text);
}

// Each has a band kernel.
static void first_block(char *text) {
    const int form = between(0, 5), stride = form < 4 ? 1 : 2;
    const bool stem = form < 3, thin = form == 4;
    const int batch = between(1, 3), height = ONE_OF(int, 1, 7, 9, 20, 35),
              width = ONE_OF(int, 1, 6, 14, 15, 31);
    const int hidden = form == 0 ? ONE_OF(int, 11, 16) : ONE_OF(int, 8, 32, 40, 58);
    const char *activation = between(0, 1) ? "act=relu" : "act=relu6";
    const int inputs = stem ? 3 : thin ? ONE_OF(int, 5, 16) : ONE_OF(int, 17, 24, 32);
    say(text, "%dx%dx%dx%d block", batch, inputs, height, stem ? 2 * width : width);
    say(text, " %s out=%d %s", form == 1 ? "stem" : "expand", hidden,
        form == 0 ? "act=hard_swish" : activation);
    if (stem) say(text, " k=3 s=2 %s", between(0, 1) ? "same" : "");
    if (form == 1)
        say_depthwise(text, between(0, 1) ? "expand out=32" : "expand out=27", 3, 2, activation);
    else
        say_depthwise(text, "depthwise", 3, stride, activation);
    if (form == 0) {
        say(text, " project out=%d res=expanded", hidden);
        return;
    }
    const int outputs = form == 5   ? ONE_OF(int, 29, 32, 100, 128)
                        : form == 1 ? ONE_OF(int, 29, 32)
                        : stem      ? ONE_OF(int, 7, 16, 32, 40, 64)
                        : thin      ? ONE_OF(int, 20, 24)
                                    : inputs;
    say(text, " project out=%d %s", outputs, any_activation());
    if (form == 3 && between(0, 2)) say(text, " res=input");
}

static void separable(char *text) {
    const int channels = ONE_OF(int, 3, 8, 17, 40, 58), size = ONE_OF(int, 3, 3, 5, 7),
              stride = between(1, 2);
    say_input(text, channels, 1);
    say(text, " block");
    say_depthwise(text, "depthwise", size, stride, any_activation());
    if (size < 7 && !between(0, 2))
        say_gate(text, channels);
    else if (between(0, 1))
        say(text, " %s widen out=72 act=gelu", channels % 8 ? "" : "norm");
    say_project(text);
}

// Maps tall enough to go round the stream kernel's ring.
static void plain_separable(char *text) {
    const int batch = between(1, 2), channels = ONE_OF(int, 3, 24, 32, 72, 136),
              height = ONE_OF(int, 1, 4, 11, 23), width = ONE_OF(int, 2, 7, 15, 30), stride = between(1, 2);
    say(text, "%dx%dx%dx%d block", batch, channels, height, width);
    say_depthwise(text, "depthwise", 3, stride, any_activation());
    say_project(text);
}

static void two_products(char *text) {
    const int channels = ONE_OF(int, 24, 64, 72, 96, 125, 160, 192), hidden = ONE_OF(int, 40, 128, 200, 256);
    say_input(text, channels, 1);
    say(text, " block expand out=%d %s", hidden, any_activation());
    say(text, " project out=%d %s", channels, any_activation());
    if (between(0, 1)) say(text, " res");
}

static void decoupled(char *text) {
    const bool mirrored = between(0, 1);
    const int terms = ONE_OF(int, 2, 3, 4, 9), channels = ONE_OF(int, 3, 16, 17, 40), stride = between(1, 2);
    const int outputs = 16 * between(1, 3), size = ONE_OF(int, 3, 3, 5, mirrored ? 3 : 7);
    say_input(text, channels, 1);
    say(text, " block");
    if (mirrored) say(text, " expand out=%d nobias", outputs * terms);
    say_depthwise(text, "depthwise", size, stride, any_activation());
    if (mirrored) {
        say(text, " out=%d groups=%d %s", outputs, outputs, between(0, 1) ? "res" : "");
    } else {
        say(text, " out=%d", channels * terms);
        say_project(text);
    }
}

static void convolution(char *text) {
    const int groups = ONE_OF(int, 1, 1, 1, 2, 3, 7),
              inputs = ONE_OF(int, 1, 3, 4, 8, 17, 24, groups == 1 ? 300 : 2),
              outputs = ONE_OF(int, 1, 4, 16, 24);
    const bool with_pointwise = groups == 1 && !between(0, 2);
    say_input(text, groups * inputs, 1);
    say(text, " %s out=%d groups=%d", with_pointwise ? "block expand" : "conv", groups * outputs, groups);
    say(text, " k=%s", ONE_OF(const char *, "1", "1", "3", "3", "5", "1x7", "2x3", "4"));
    say(text, " s=%s", ONE_OF(const char *, "1", "1", "2", "1x2", "3"));
    say(text, " d=%d same", ONE_OF(int, 1, 1, 2));
    say(text, " %s", any_activation());
    if (with_pointwise)
        say_project(text);
    else if (between(0, 1))
        say(text, " res");
}

void (*const draw_cases[])(char *text) = {inverted_residual,
                                          small_inverted_residual,
                                          first_block,
                                          separable,
                                          plain_separable,
                                          two_products,
                                          decoupled,
                                          convolution,
                                          NULL};
#endif
