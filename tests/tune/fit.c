// Fits the cost model's constants by a search along one at a time. What counts most is the time lost by
// following the model; the error of its predictions steadies the search and decides between cuts.
#include "tests/tune/tune.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CHAINS = 8192, KEPT = 128, ROUNDS = 20, CONSTANTS = sizeof(tfuse_costs) / sizeof(double) };

typedef struct {
    timed_chain timed;
    timing timings[KEPT]; // the fastest first
    tfuse_layout layouts[KEPT];
} sample;

static tfuse_cuda_device device;
static sample *samples[MOST_CHAINS];
static int sample_count;

// Keeps the fastest, the first (which the model of the day chose), and an even share of the rest.
static bool read_sample(FILE *file, sample *s) {
    static timing all[1024];
    if (fread(&s->timed, sizeof s->timed, 1, file) != 1 || s->timed.count < 1 || s->timed.count > 1024)
        return false;
    const int count = s->timed.count;
    if (fread(all, sizeof *all, (size_t)count, file) != (size_t)count) return false;
    const timing chosen = all[0];
    qsort(all, (size_t)count, sizeof *all, faster);
    s->timed.count = 0;
    for (int i = 0; i < KEPT && i < count; i++) {
        const int spread = count <= KEPT || i < KEPT / 4
                               ? i
                               : KEPT / 4 + (i - KEPT / 4) * (count - KEPT / 4) / (KEPT - KEPT / 4);
        const timing next = i == KEPT - 1 ? chosen : all[spread];
        if (tfuse_lay_out(&s->timed.chain, &next.schedule, &device, &s->layouts[s->timed.count]))
            s->timings[s->timed.count++] = next;
    }
    return true;
}

typedef struct {
    double error, regret, soft_regret; // logarithms; the soft one also weighs the runners-up
    int choice;
} verdict;

static verdict judge(const sample *s, const tfuse_costs *costs) {
    double predicted[KEPT], weights = 0, soft = 0;
    verdict v = {0};
    predicted[0] = INFINITY;
    for (int i = 0; i < s->timed.count; i++) {
        predicted[i] = tfuse_predict_microseconds(&s->layouts[i], &device, costs);
        if (predicted[i] < predicted[v.choice]) v.choice = i;
    }
    for (int i = 0; i < s->timed.count; i++) {
        const double ratio = predicted[i] / s->timings[i].microseconds,
                     weight = exp(-40 * (predicted[i] / predicted[v.choice] - 1));
        v.error += fabs(ratio - 1) / (ratio + 1) * 2 / s->timed.count;
        weights += weight, soft += weight * s->timings[i].microseconds;
    }
    v.regret = log((double)s->timings[v.choice].microseconds / s->timings[0].microseconds);
    v.soft_regret = log(soft / weights / s->timings[0].microseconds);
    return v;
}

static verdict judge_all(const tfuse_costs *costs) {
    verdict total = {0};
    for (int i = 0; i < sample_count; i++) {
        const verdict v = judge(samples[i], costs);
        total.error += v.error / sample_count, total.regret += v.regret / sample_count,
            total.soft_regret += v.soft_regret / sample_count;
    }
    return total;
}

static double loss(const double *values) {
    tfuse_costs costs;
    memcpy(&costs, values, sizeof costs);
    const verdict v = judge_all(&costs);
    return v.error + 3 * v.soft_regret;
}

static void descend(double *values) {
    double least = loss(values), steps[CONSTANTS];
    for (int i = 0; i < CONSTANTS; i++) steps[i] = 0.2;
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < CONSTANTS; i++) {
            const double old = values[i];
            bool gained = false;
            for (int turn = 0; turn < 2 && !gained; turn++) {
                values[i] = old * exp(steps[i]);
                const double trial = loss(values);
                gained = trial < least - 1e-5;
                if (gained)
                    least = trial;
                else
                    values[i] = old, steps[i] = -steps[i];
            }
            steps[i] = copysign(fmin(0.5, fmax(0.02, fabs(steps[i]) * (gained ? 1.4 : 0.6))), steps[i]);
        }
}

static void report(const tfuse_costs *costs) {
    for (int i = 0; i < sample_count; i++) {
        const sample *s = samples[i];
        const int choice = judge(s, costs).choice;
        print_chain(stderr, &s->timed.chain);
        fprintf(stderr, ": best %.1f (predicted %.1f) ", s->timings[0].microseconds,
                tfuse_predict_microseconds(&s->layouts[0], &device, costs));
        print_schedule(stderr, &s->timings[0].schedule);
        fprintf(stderr, " chosen %.1f (%.1f) ", s->timings[choice].microseconds,
                tfuse_predict_microseconds(&s->layouts[choice], &device, costs));
        print_schedule(stderr, &s->timings[choice].schedule);
        if (s->timed.blas_microseconds > 0)
            fprintf(stderr, " cuBLASLt %.1f (%.1f)", s->timed.blas_microseconds,
                    tfuse_predict_blas(&s->timed.chain));
        fputc('\n', stderr);
    }
    const verdict v = judge_all(costs);
    fprintf(stderr, "%d chains: mean error %.1f%%, time lost to the best schedule timed %.1f%%\n",
            sample_count, 100 * v.error, 100 * expm1(v.regret));
#define PRINT_COST(name, value) printf("    X(%s, %.3g) \\\n", #name, costs->name);
    TFUSE_COSTS(PRINT_COST)
}

int fit(char **paths, int count) {
    for (int i = 0; i < count; i++) {
        FILE *file = fopen(paths[i], "rb");
        if (!file) return perror(paths[i]), 1;
        bool more = fread(&device, sizeof device, 1, file) == 1;
        while (more && sample_count < MOST_CHAINS) {
            sample *s = malloc(sizeof *s);
            more = s && read_sample(file, s);
            if (more && s->timed.count)
                samples[sample_count++] = s;
            else
                free(s);
        }
        fclose(file);
    }
    tfuse_costs costs = tfuse_fitted_costs;
    double values[CONSTANTS];
    memcpy(values, &costs, sizeof values);
    descend(values);
    memcpy(&costs, values, sizeof costs);
    report(&costs);
    return 0;
}
