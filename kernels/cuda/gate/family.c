#include "kernels/cuda/gate/arguments.h"
#include "kernels/cuda/tile/cost.h"

// A configuration is the size of the cluster.
static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    if (tfuse_is_hopper(gpu) && tfuse_is_chain(problem, "stex"))
        for (int cluster = 2; cluster <= 8; cluster++) tfuse_offer(search, &cluster);
}

static bool bind(tfuse_binding *b, const void *chosen) {
    const tfuse_stage *stages = b->problem->stages;
    const int cluster = *(const int *)chosen, area = stages->input.h * stages->input.w;
    tfuse_whole_gate *p = b->call.arguments;
    *p = (tfuse_whole_gate){tfuse_map_of(&stages->input), tfuse_map_of(&stages[3].output),
                            .cluster = tfuse_divide_by(cluster), .scale = 1 / (float)area};
    if (!tfuse_lay_out_matrix(b, stages, &tfuse_warp_fragments, 0, 1, &p->squeeze) ||
        !tfuse_lay_out_matrix(b, stages + 2, &tfuse_warp_fragments, 0, cluster, &p->excite) ||
        p->squeeze.groups > TFUSE_GATE_WARPS || p->excite.groups > TFUSE_GATE_WARPS)
        return false;
    while (1 << p->lanes_log2 < 2 * p->excite.groups) p->lanes_log2++;
    const int64_t own = p->excite.groups, squeezed = p->squeeze.groups;
    p->squeeze_weights = tfuse_reserve(b, own * squeezed * TFUSE_FRAGMENT_BYTES),
    p->excite_weights = tfuse_reserve(b, own * p->excite.steps * TFUSE_FRAGMENT_BYTES);
    p->sums = tfuse_reserve(b, 32 * TFUSE_GATE_WARPS << p->lanes_log2), p->means = tfuse_reserve(b, 32 * own),
    p->parts = tfuse_reserve(b, 64 * squeezed * cluster);
    p->vector = tfuse_reserve(b, 32 * squeezed), p->gates = tfuse_reserve(b, 32 * own);
    b->kernel = &tfuse_gate_kernel, b->call.threads = 32 * TFUSE_GATE_WARPS, b->call.cluster = cluster,
    b->call.blocks = (int64_t)b->images * cluster;
    p->held = tfuse_ceil_div(area, b->call.threads >> p->lanes_log2);
    return p->held <= TFUSE_GATE_HELD && p->input.pitch + p->output.pitch < 1 << 19 &&
           b->call.blocks < 1 << 24;
}

static double cost(const tfuse_binding *b) {
    const tfuse_whole_gate *p = b->call.arguments;
    const double bytes = 32.0 * p->excite.groups * p->input.height * p->input.width / TFUSE_GATE_WARPS,
                 steps = p->excite.groups + p->excite.steps;
    tfuse_tally t = tfuse_tally_grid(b, NULL, FITTED(20));
    tfuse_add_copy(&t, 64.0 * p->excite.groups * p->excite.steps, 4);
    t.early = t.alone;
    tfuse_add_phase(&t, t.warps, 1,
                    (tfuse_item){FITTED(458) + p->held * FITTED(69.8), .lines = bytes / 64,
                                 .stalls = FITTED(24.4) + steps * FITTED(1.5), .trips = FITTED(4.66),
                                 .bytes = 2 * bytes});
    return tfuse_microseconds(&t);
}

const tfuse_family tfuse_gate_family = {"gate", sizeof(int), candidates, NULL, bind, cost};
