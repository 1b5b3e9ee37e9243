#include "engine/passes/passes.h"

bool tfuse_fuse(tfuse_graph *graph, const tfuse_target *target, int *places) {
    const int count = graph->node_count;
    tfuse_rewrite rewrite;
    if (!tfuse_rewrite_begin(&rewrite, graph)) return false;
    if (target->fusion) {
        tfuse_drop_flattens(&rewrite);
        tfuse_fuse_activations(&rewrite);
        tfuse_fuse_residuals(&rewrite);
        tfuse_fuse_blocks(&rewrite, target);
    }
    tfuse_rewrite_end(&rewrite, places);
    return !target->fusion || !target->half || tfuse_gather_branches(graph, places, count);
}
