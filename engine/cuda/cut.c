// The planner. Positions in the row of steps are the points of a graph, and each launch that could cover a
// stretch of them is an edge, as long as the cost model says. A plan is the shortest path.
#include "engine/cuda/network.h"
#include "engine/cuda/plan.h"

#include "kernels/cuda/wave.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL // so that there is no library to link
#include <xxhash.h>

// The cost model is fitted to launches that repeat. Among other kernels, each takes about this much longer.
static const double COLD_MICROSECONDS = 0.8;

// What a launch of legs takes beyond them, and each leg beyond its time alone.
static const double JOINING_MICROSECONDS = 4, HANDOVER_MICROSECONDS = 0.15;

// Each position has four points, which these bits tell apart.
enum { WITH_SHARES = 1, AFTER_LEG = 2, POINTS = 4 };

// Networks repeat their blocks. Problems are many and large, and so are known by their hashes.
enum { LISTS = 1024 };
typedef struct solved {
    struct solved *next;
    tfuse_solution solution;
    XXH128_hash_t hash;
} solved;

// The cheapest way to a point.
typedef struct {
    double microseconds;
    int from;
    tfuse_solution last; // without a family, the last edge is a plain operator
} way;

typedef struct {
    const tfuse_target *target;
    tfuse_network network;
    _Atomic(solved *) known[LISTS];
    tfuse_cpu_pool *pool; // may be NULL
} planner;

// ---- Edges

static double operator_microseconds(const planner *p, int index) {
    const tfuse_step *steps = p->network.plan->steps, *step = &steps[index];
    if (step->node->op == &tfuse_op_conv) return INFINITY;
    if (step->in_place || !step->node->input_count) return 0;
    double bytes = tfuse_tensor_bytes(&step->output);
    for (int k = 0; k < step->node->input_count; k++)
        bytes += tfuse_tensor_bytes(&steps[step->node->inputs[k]].output);
    return tfuse_copy_microseconds(p->target->gpu, bytes) + COLD_MICROSECONDS;
}

// A family that lacks the last activation may still run the rest, unless it would round to bytes first.
static tfuse_solution ask(const tfuse_target *target, const tfuse_family *family, tfuse_problem *problem) {
    tfuse_stage *last = &problem->stages[problem->count - 1];
    const tfuse_activation activation = last->activation;
    tfuse_solution solution = {tfuse_search_family(family, problem, target->gpu, target->judge)};
    if (isfinite(solution.choice.microseconds) || problem->is_leg || activation.kind == TFUSE_IDENTITY ||
        !strchr("pcdg", problem->form[problem->count - 1]) || last->output.type == TFUSE_BYTE)
        return solution;
    last->activation = (tfuse_activation){TFUSE_IDENTITY};
    solution = (tfuse_solution){tfuse_search_family(family, problem, target->gpu, target->judge), true};
    solution.choice.microseconds +=
        tfuse_copy_microseconds(target->gpu, 2 * tfuse_tensor_bytes(&last->output)) + COLD_MICROSECONDS;
    last->activation = activation;
    return solution;
}

// Our kernels fetch their weights while the launch before runs. cuBLASLt's do not, and a pass finds them
// cold.
static double cold_weights_microseconds(const planner *p, const tfuse_problem *problem) {
    const tfuse_tensor *output = &problem->stages->output;
    const double weights = tfuse_problem_macs(problem) / (double)tfuse_tensor_pixels(output);
    return tfuse_copy_microseconds(p->target->gpu, weights * tfuse_type_bytes(output->type));
}

// Without memory to list it, a problem is only solved again.
static tfuse_solution solve(planner *p, tfuse_problem *problem) {
    const XXH128_hash_t hash =
        XXH3_128bits(problem, offsetof(tfuse_problem, stages) + problem->count * sizeof(tfuse_stage));
    _Atomic(solved *) *list = &p->known[hash.low64 % LISTS];
    for (const solved *old = *list; old; old = old->next)
        if (XXH128_isEqual(old->hash, hash)) return old->solution;
    tfuse_solution best = {.choice.microseconds = INFINITY};
    for (const tfuse_family *const *family = tfuse_families; *family; family++) {
        tfuse_solution solution = ask(p->target, *family, problem);
        solution.choice.microseconds += (*family)->colder;
        if (family == tfuse_families && p->target->half)
            solution.choice.microseconds += cold_weights_microseconds(p, problem);
        if (solution.choice.microseconds < best.choice.microseconds) best = solution;
        if (!p->target->fusion && best.choice.family == tfuse_families[0]) break;
    }
    solved *entry = malloc(sizeof *entry);
    if (!entry) return best;
    *entry = (solved){*list, best, hash};
    while (!atomic_compare_exchange_weak(list, &entry->next, entry)) {
    }
    return best;
}

static bool lower(const planner *p, int first, int end, int shares, bool as_leg, tfuse_problem *problem) {
    return end <= p->network.plan->graph->node_count &&
           end - first <= (p->target->fusion ? TFUSE_MOST_STAGES : !as_leg) &&
           tfuse_lower(&p->network, first, end, shares, as_leg, problem);
}

// The searches take most of the time, and need no path.
static void solve_from(planner *p, int first, int shares, bool as_leg) {
    tfuse_problem problem;
    for (int end = first + 1; lower(p, first, end, shares, as_leg, &problem); end++) {
        const int left = solve(p, &problem).choice.shares;
        if (left) solve_from(p, end, left, as_leg);
    }
}

static void solve_ahead(const void *argument, int task, int thread) {
    (void)thread;
    solve_from((planner *)argument, task / 2, 0, task % 2);
}

// ---- Paths

static void relax(way *ways, int from, int to, double microseconds, const tfuse_solution *solution) {
    microseconds += ways[from].microseconds;
    if (microseconds < ways[to].microseconds) ways[to] = (way){microseconds, from, *solution};
}

static int shares_at(const way *ways, int point) {
    return point & WITH_SHARES ? ways[point].last.choice.shares : 0;
}

static void relax_problems(planner *p, way *ways, int point, bool as_leg) {
    const int first = point / POINTS;
    const double extra = !as_leg             ? COLD_MICROSECONDS
                         : point & AFTER_LEG ? HANDOVER_MICROSECONDS
                                             : JOINING_MICROSECONDS;
    tfuse_problem problem;
    for (int end = first + 1; lower(p, first, end, shares_at(ways, point), as_leg, &problem); end++) {
        const tfuse_solution solution = solve(p, &problem);
        relax(ways, point,
              POINTS * end + (as_leg ? AFTER_LEG : 0) + (solution.choice.shares ? WITH_SHARES : 0),
              solution.choice.microseconds + extra, &solution);
    }
}

// Fills in the ways to all points, and returns the end, or 0. Only a leg reads a leg's shares.
static int find_ways(planner *p, way *ways) {
    const int count = p->network.plan->graph->node_count;
    int end = POINTS * count;
    if (p->pool) tfuse_cpu_pool_run(p->pool, 2 * count, solve_ahead, p);
    for (int point = 0; point < end + POINTS; point++) ways[point] = (way){point ? INFINITY : 0};
    for (int point = 0; point < end; point++) {
        const int first = point / POINTS, kind = point % POINTS;
        if (isinf(ways[point].microseconds)) continue;
        if (!(kind & WITH_SHARES))
            relax(ways, point, POINTS * (first + 1), operator_microseconds(p, p->network.row[first]),
                  &(tfuse_solution){0});
        if (kind != (AFTER_LEG | WITH_SHARES)) relax_problems(p, ways, point, false);
        if (kind != WITH_SHARES) relax_problems(p, ways, point, true);
    }
    if (ways[end + AFTER_LEG].microseconds < ways[end].microseconds) end += AFTER_LEG;
    return isfinite(ways[end].microseconds)
               ? end
               : tfuse_fail(TFUSE_FAULT_LIMIT, "a layer is too large for every GPU kernel");
}

// Each launch runs through its tiles the other way than the one before, whose last are still in L2.
static bool keep_problems(const planner *p, tfuse_plan *plan, const way *ways, int end) {
    bool backwards = false;
    for (int point = end; point; point = ways[point].from) {
        const int from = ways[point].from, *row = &p->network.row[from / POINTS];
        const bool as_leg = point & AFTER_LEG;
        tfuse_problem problem;
        if (!ways[point].last.choice.family) continue;
        tfuse_lower(&p->network, from / POINTS, point / POINTS, shares_at(ways, from), as_leg, &problem);
        if (point & WITH_SHARES)
            tfuse_make_room_for_shares(&problem.stages[problem.count - 1].output, shares_at(ways, point),
                                       as_leg);
        for (int i = 0; i < problem.count; i++) {
            const tfuse_stage *stage = &problem.stages[i];
            plan->steps[row[i]].output = stage->output;
            plan->steps[row[i]].adds_in_place =
                ways[point].last.choice.family->adds_in_place && stage->second.c && stage->sources[1] < 0;
        }
        plan->steps[*row].joined = as_leg && (from & AFTER_LEG);
        if (!tfuse_cuda_keep_problem(&plan->steps[*row], &problem, &ways[point].last, backwards ^= true))
            return false;
    }
    return true;
}

static bool put_in_order(const tfuse_network *network, tfuse_plan *plan, int *places, int place_count) {
    tfuse_graph *graph = plan->graph;
    const tfuse_node_facts *facts = network->facts;
    struct {
        tfuse_node node;
        tfuse_step step;
    } *old = tfuse_allocate((size_t)graph->node_count, sizeof *old);
    if (!old) return false;
    for (int i = 0; i < graph->node_count; i++) old[i].node = graph->nodes[i], old[i].step = plan->steps[i];
    for (int at = 0; at < graph->node_count; at++) {
        tfuse_node *node = &graph->nodes[at];
        tfuse_step *step = &plan->steps[at];
        *node = old[network->row[at]].node, *step = old[network->row[at]].step;
        step->node = node, step->whole = facts[step->whole].position;
        for (int k = 0; k < node->input_count; k++) node->inputs[k] = facts[node->inputs[k]].position;
    }
    for (int i = 0; i < graph->output_count; i++)
        graph->outputs[i].node = facts[graph->outputs[i].node].position;
    for (int i = 0; i < place_count; i++)
        if (places[i] >= 0) places[i] = facts[places[i]].position;
    free(old);
    return true;
}

bool tfuse_cuda_cut(tfuse_plan *plan, const tfuse_target *target, tfuse_cpu_pool *pool, int *places,
                    int place_count) {
    const size_t points = POINTS * ((size_t)plan->graph->node_count + 1);
    planner p = {target, .pool = pool};
    way *ways = tfuse_allocate(2 * points, sizeof *ways);
    int ends[2] = {0};
    uint64_t orders[2];
    bool ok = ways && tfuse_network_make(&p.network, plan);
    for (int i = 0; ok && i < 2; i++) {
        ok = tfuse_network_sort(&p.network, i);
        orders[i] = XXH3_64bits(p.network.row, plan->graph->node_count * sizeof *p.network.row);
        if (ok && (!i || orders[1] != orders[0])) ok = (ends[i] = find_ways(&p, ways + i * points));
    }
    const bool by_depth = ends[1] && ways[points + ends[1]].microseconds < ways[ends[0]].microseconds;
    if (ok) plan->microseconds = ways[by_depth * points + ends[by_depth]].microseconds;
    ok = ok && tfuse_network_sort(&p.network, by_depth) &&
         keep_problems(&p, plan, ways + by_depth * points, ends[by_depth]) &&
         put_in_order(&p.network, plan, places, place_count);

    for (int i = 0; i < LISTS; i++)
        for (solved *entry = p.known[i], *next; entry; entry = next) next = entry->next, free(entry);
    tfuse_network_free(&p.network);
    free(ways);
    return ok;
}
