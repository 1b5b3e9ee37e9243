// A file of timings is text. The first line is the card; then come each problem, its stages and its timings.
//   problem FORM WEIGHT, and 1 if it is a leg
//   stage   input, second and output as N H W C PITCH TYPE; sources, groups, window, activation
//   FAMILY  MICROSECONDS, and the configuration
#include "tests/kernels/tune/tune.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

tuner all;

void require(bool ok) {
    if (ok) return;
    fprintf(stderr, "tune: %s\n", tfuse_error_message());
    exit(1);
}

void *grow(void *array, int count, size_t item_bytes) {
    if (count & (count - 1)) return array;
    void *larger = realloc(array, (count ? 2 * (size_t)count : 1) * item_bytes);
    if (!larger) abort();
    return larger;
}

// The numbers of a stage that its time depends on.
enum { STAGE_NUMBERS = 32 };
static void list_numbers(tfuse_stage *stage, int **numbers) {
    for (int i = 0; i < 3; i++) {
        tfuse_tensor *value = (tfuse_tensor *[]){&stage->input, &stage->second, &stage->output}[i];
        memcpy((void *)numbers,
               (int *[]){&value->n, &value->h, &value->w, &value->c, &value->pitch, (int *)&value->type},
               6 * sizeof(int *));
        numbers += 6;
    }
    tfuse_window *w = &stage->window;
    memcpy((void *)numbers,
           (int *[]){stage->sources, stage->sources + 1, &stage->groups, w->size, w->size + 1, w->stride,
                     w->stride + 1, w->dilation, w->dilation + 1, w->pad, w->pad + 1, w->pad + 2, w->pad + 3,
                     (int *)&stage->activation.kind},
           14 * sizeof(int *));
}

static bool is_same(tfuse_problem *a, tfuse_problem *b) {
    if (strcmp(a->form, b->form) != 0 || a->is_leg != b->is_leg) return false;
    for (int i = 0; i < a->count; i++) {
        int *first[STAGE_NUMBERS], *second[STAGE_NUMBERS];
        list_numbers(&a->stages[i], first), list_numbers(&b->stages[i], second);
        for (int k = 0; k < STAGE_NUMBERS; k++)
            if (*first[k] != *second[k]) return false;
        if (a->stages[i].activation.beta != b->stages[i].activation.beta) return false;
    }
    return true;
}

// The room for shares follows from the configuration.
timed_problem *find_problem(const tfuse_problem *problem, bool add) {
    tfuse_problem own = *problem;
    if (own.form[own.count - 1] == 's') own.stages[own.count - 1].output.pitch = 16;
    if (own.form[own.count - 1] == 'v') own.stages[own.count - 1].output.w = 1;
    for (int i = 0; i < all.problem_count; i++)
        if (is_same(&all.problems[i]->problem, &own)) return all.problems[i];
    if (!add) return NULL;
    timed_problem *timed = tfuse_allocate(1, sizeof *timed);
    if (!timed) abort();
    require(all.problem_count < MOST_PROBLEMS || tfuse_fail(TFUSE_FAULT_LIMIT, "too many problems"));
    timed->problem = own;
    return all.problems[all.problem_count++] = timed;
}

int family_number(const tfuse_family *family) {
    int number = 0;
    while (tfuse_families[number] != family) number++;
    return number;
}

double best_time(const timed_problem *timed, const tfuse_family *family) {
    double best = INFINITY;
    for (int i = 0; timed && i < timed->count; i++)
        if (!family || timed->timings[i].family == family) best = fmin(best, timed->timings[i].microseconds);
    return best;
}

void print_problem(const tfuse_problem *problem) {
    const tfuse_tensor *input =
        problem->form[0] == 't' ? &problem->stages[2].second : &problem->stages->input;
    printf("%dx%dx%dx%d", input->n, input->c, input->h, input->w);
    for (int i = 0; i < problem->count; i++) {
        const tfuse_stage *stage = &problem->stages[i];
        printf(" %c%d%s", problem->form[i], stage->output.c, stage->second.c ? "+" : "");
        if (tfuse_taps_of(stage) > 1) printf("k%d", stage->window.size[0]);
        if (stage->window.stride[0] > 1) printf("s%d", stage->window.stride[0]);
    }
}

// ---- Files

void write_timings(const char *path) {
    FILE *file = fopen(path, "w");
    require(file || tfuse_fail(TFUSE_FAULT_IO, "cannot write %s", path));
    const tfuse_cuda_device *gpu = &all.gpu;
    fprintf(file, "card %d %d %d %d %d %.0f %.0f %s\n", gpu->capability, gpu->multiprocessors,
            gpu->shared_per_block, gpu->shared_per_multiprocessor, gpu->l2_bytes, gpu->megahertz,
            gpu->bytes_per_microsecond, gpu->name);
    for (int i = 0; i < all.problem_count; i++) {
        timed_problem *timed = all.problems[i];
        if (!timed->count) continue;
        fprintf(file, "problem %s %.2g%s\n", timed->problem.form, timed->weight,
                timed->problem.is_leg ? " 1" : "");
        for (tfuse_stage *stage = timed->problem.stages; stage <= tfuse_last_stage(&timed->problem);
             stage++) {
            int *numbers[STAGE_NUMBERS];
            list_numbers(stage, numbers);
            fputs("stage", file);
            for (int k = 0; k < STAGE_NUMBERS; k++) fprintf(file, " %d", *numbers[k]);
            fprintf(file, " %.9g %.9g\n", stage->activation.alpha, stage->activation.beta);
        }
        for (const tfuse_choice *timing = timed->timings; timing < timed->timings + timed->count; timing++) {
            fprintf(file, "%s %.3g", timing->family->name, timing->microseconds);
            for (size_t k = 0; k < timing->family->configuration_bytes / sizeof(int); k++)
                fprintf(file, " %d", timing->configuration[k]);
            fputc('\n', file);
        }
    }
    require(fclose(file) == 0 || tfuse_fail(TFUSE_FAULT_IO, "cannot write %s", path));
}

static double next_number(char **rest) {
    return strtod(*rest, rest);
}

// Timings of a family that is gone, or whose configuration has changed its length, are dropped.
static void read_timing(timed_problem *timed, const char *name, char *rest) {
    tfuse_choice timing = {.microseconds = next_number(&rest)};
    size_t count = 0;
    for (; *rest == ' ' && count < sizeof timing.configuration / sizeof(int); count++)
        timing.configuration[count] = (int)next_number(&rest);
    for (const tfuse_family *const *family = tfuse_families; *family; family++)
        if (!strcmp((*family)->name, name) && (*family)->configuration_bytes == count * sizeof(int))
            timing.family = *family;
    if (!timing.family) return;
    timed->timings = grow(timed->timings, timed->count, sizeof timing);
    timed->timings[timed->count++] = timing;
}

void read_timings(const char *path) {
    FILE *file = fopen(path, "r");
    timed_problem *timed = NULL;
    for (char line[512]; file && fgets(line, sizeof line, file);) {
        char *rest = line;
        const char *word = strsep(&rest, " ");
        if (!strcmp(word, "card")) {
            tfuse_cuda_device *gpu = &all.gpu;
            for (int i = 0; i < 5; i++)
                *(int *[]){&gpu->capability, &gpu->multiprocessors, &gpu->shared_per_block,
                           &gpu->shared_per_multiprocessor, &gpu->l2_bytes}[i] = (int)next_number(&rest);
            gpu->megahertz = next_number(&rest), gpu->bytes_per_microsecond = next_number(&rest);
            snprintf(gpu->name, sizeof gpu->name, "%.*s", (int)strcspn(rest + 1, "\n"), rest + 1);
        } else if (!strcmp(word, "problem")) {
            require((timed = all.problems[all.problem_count++] = tfuse_allocate(1, sizeof *timed)));
            snprintf(timed->problem.form, sizeof timed->problem.form, "%s", strsep(&rest, " "));
            timed->weight = next_number(&rest), timed->problem.is_leg = next_number(&rest);
        } else if (timed && !strcmp(word, "stage")) {
            tfuse_stage *stage = &timed->problem.stages[timed->problem.count++];
            int *numbers[STAGE_NUMBERS];
            list_numbers(stage, numbers);
            for (int k = 0; k < STAGE_NUMBERS; k++) *numbers[k] = (int)next_number(&rest);
            stage->activation.alpha = (float)next_number(&rest),
            stage->activation.beta = (float)next_number(&rest);
        } else if (timed) {
            read_timing(timed, word, rest);
        }
    }
    if (file) fclose(file);
}
