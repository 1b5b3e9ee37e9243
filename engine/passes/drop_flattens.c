// A 1 x 1 map is a vector already.
#include "engine/passes/passes.h"

void tfuse_drop_flattens(tfuse_rewrite *rewrite) {
    const tfuse_node *nodes = rewrite->graph->nodes;
    for (int i = 1; i < rewrite->graph->node_count; i++)
        if (nodes[i].op == &tfuse_op_flatten && nodes[i].shape.c == nodes[nodes[i].inputs[0]].shape.c)
            tfuse_rewrite_bypass(rewrite, i);
}
