// Puts the convolutions of parallel branches next to each other, where a plan can run them as one launch.
// Nodes are sorted by their depth, so that none reads another of the same, and at each depth those
// convolutions go last.
#include "engine/passes/passes.h"

#include <stdlib.h>

typedef struct {
    int depth, is_dense, index;
} rank;

static int compare(const void *first, const void *second) {
    const rank *a = first, *b = second;
    return a->depth != b->depth         ? a->depth - b->depth
           : a->is_dense != b->is_dense ? a->is_dense - b->is_dense
                                        : a->index - b->index;
}

static void sort_nodes(const tfuse_graph *graph, rank *ranks) {
    for (int i = 0; i < graph->node_count; i++) {
        const tfuse_node *node = &graph->nodes[i];
        ranks[i] =
            (rank){0, node->op == &tfuse_op_conv && node->input_count == 1 && node->conv.groups == 1, i};
        for (int k = 0; k < node->input_count; k++)
            if (ranks[node->inputs[k]].depth >= ranks[i].depth)
                ranks[i].depth = ranks[node->inputs[k]].depth + 1;
    }
    qsort(ranks, (size_t)graph->node_count, sizeof *ranks, compare);
}

bool tfuse_gather_branches(tfuse_graph *graph, int *places, int place_count) {
    const size_t count = (size_t)graph->node_count;
    rank *ranks = tfuse_allocate(count, sizeof *ranks);
    int *moved = tfuse_allocate(count, sizeof *moved);
    tfuse_node *nodes = tfuse_allocate(count, sizeof *nodes);
    const bool ok = ranks && moved && nodes;
    if (ok) {
        sort_nodes(graph, ranks);
        for (int i = 0; i < graph->node_count; i++) {
            moved[ranks[i].index] = i;
            nodes[i] = graph->nodes[ranks[i].index];
            for (int k = 0; k < nodes[i].input_count; k++) nodes[i].inputs[k] = moved[nodes[i].inputs[k]];
        }
        for (int i = 0; i < graph->node_count; i++) graph->nodes[i] = nodes[i];
        for (int i = 0; i < graph->output_count; i++) graph->outputs[i].node = moved[graph->outputs[i].node];
        for (int i = 0; places && i < place_count; i++)
            if (places[i] >= 0) places[i] = moved[places[i]];
    }
    free(nodes);
    free(moved);
    free(ranks);
    return ok;
}
