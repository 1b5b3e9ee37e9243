// A plan's steps as the planner sees them: in a row, any stretch of which may be a problem.
#ifndef TFUSE_ENGINE_CUDA_NETWORK_H
#define TFUSE_ENGINE_CUDA_NETWORK_H

#include "engine/backend.h"
#include "kernels/cuda/problem.h"

typedef struct {
    int uses, reader;           // being an output counts as a use; `reader` is the last node that reads it
    char gate;                  // its letter in a squeeze-excite, or 0
    int position, needed_until; // in the row: its own, and its last reader's
} tfuse_node_facts;

typedef struct {
    const tfuse_plan *plan;
    tfuse_node_facts *facts; // for each node
    int *row;                // the node at each position
} tfuse_network;

// ---- network.c. Free the network also after a failure.

bool tfuse_network_make(tfuse_network *network, const tfuse_plan *plan);
void tfuse_network_free(tfuse_network *network);

// Fills the row. Blocks stay together; between them, either the file's order holds or the shallowest come
// first, which puts the convolutions of parallel branches side by side.
bool tfuse_network_sort(tfuse_network *network, bool by_depth);

// ---- lower.c

// Describes positions `first` to `end` - 1, or returns false if one of them is no stage. `shares` are those
// that the stage before has left, or 0.
bool tfuse_lower(const tfuse_network *network, int first, int end, int shares, bool as_leg,
                 tfuse_problem *problem);

// Gives the output of a squeeze stage, or of a leg's mean, room for its shares.
void tfuse_make_room_for_shares(tfuse_tensor *output, int shares, bool of_leg);

#endif
