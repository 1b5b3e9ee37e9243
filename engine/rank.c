#include "engine/rank.h"

#include <math.h>

static bool is_worse(const tfuse_prediction *a, const tfuse_prediction *b) {
    return a->probability < b->probability || (a->probability == b->probability && a->index > b->index);
}

// Puts `item` at `at` in a heap whose root is the worst, and lets it sink to its place.
static void sink(tfuse_prediction *heap, int count, int at, tfuse_prediction item) {
    for (int child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && is_worse(&heap[child + 1], &heap[child]);
        if (!is_worse(&heap[child], &item)) break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

// Leaves raw scores in the probabilities.
static void select_best(const float *scores, int classes, int top, tfuse_prediction *best) {
    for (int i = top - 1; i >= 0; i--) sink(best, top, i, (tfuse_prediction){i, scores[i]});
    for (int i = top; i < classes; i++)
        if (scores[i] > best[0].probability) sink(best, top, 0, (tfuse_prediction){i, scores[i]});
    for (int count = top - 1; count > 0; count--) {
        tfuse_prediction worst = best[0];
        sink(best, count, 0, best[count]);
        best[count] = worst;
    }
}

static bool gives_probabilities(const tfuse_graph *graph) {
    const tfuse_node *node = &graph->nodes[graph->outputs[0].node];
    while (node->op == &tfuse_op_flatten) node = &graph->nodes[node->inputs[0]];
    return node->op == &tfuse_op_softmax ||
           (node->op == &tfuse_op_activation && node->activation.kind == TFUSE_SIGMOID);
}

void tfuse_rank(const tfuse_graph *graph, const float *scores, int classes, int top, tfuse_prediction *best) {
    select_best(scores, classes, top, best);
    for (int i = 0; i < top; i++)
        best[i].label = best[i].index < graph->label_count ? graph->labels[best[i].index] : NULL;
    if (gives_probabilities(graph)) return;
    float largest = best[0].probability;
    double sum = 0;
    for (int i = 0; i < classes; i++) sum += expf(scores[i] - largest);
    for (int i = 0; i < top; i++) best[i].probability = (float)(expf(best[i].probability - largest) / sum);
}
