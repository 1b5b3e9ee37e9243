// From a classifier's scores to its best classes.
#ifndef TFUSE_ENGINE_RANK_H
#define TFUSE_ENGINE_RANK_H

#include "engine/graph.h"
#include "engine/tensorfuse.h"

// The `top` best of the graph's first output for one image, best first; of equal scores, the lower index.
// Scores pass through a softmax unless the graph ends in one or in a sigmoid.
void tfuse_rank(const tfuse_graph *graph, const float *scores, int classes, int top, tfuse_prediction *best);

#endif
