// Several inverted residuals on a map of up to 14 x 14, with a thread block or a few for each image. The
// launch is a list of chores, between which the image stays in shared memory.
#ifndef TFUSE_KERNELS_CUDA_RESIDENT_ARGUMENTS_H
#define TFUSE_KERNELS_CUDA_RESIDENT_ARGUMENTS_H

#include "kernels/cuda/tile/arguments.h"

// A value lies in planes of 8 channels, a slot of 16 bytes for each pixel. A small plane is one patch of 7 x
// 7, row by row. A large one is four, interleaved, and each is mirrored so that it starts at a corner of the
// map. Both pitches move 32 bytes through the banks.
enum {
    TFUSE_PATCH = 7,
    TFUSE_SMALL_PITCH = 16 * 58,
    TFUSE_LARGE_PITCH = 16 * 202,
    TFUSE_RESIDENT_WARPS = 16,
    TFUSE_MOST_CHORES = 44,
    TFUSE_MOST_SCOUTS = 8,
    TFUSE_MOST_RANKS = 4,
};

// Of a plane of floats, whose slots have 32 bytes.
#define TFUSE_FLOAT_PITCH(pitch) (2 * ((pitch)-32))

typedef enum {
    TFUSE_TO_MULTIPLY,
    TFUSE_TO_CONVOLVE,
    TFUSE_TO_AVERAGE,
    TFUSE_TO_APPLY, // a matrix to a vector
    TFUSE_TO_COMBINE,
    TFUSE_TO_MEET, // so that no rank ends, or overwrites a value, while another reads it
    TFUSE_TO_LOAD,
    TFUSE_TO_STORE,
    TFUSE_TO_CLEAR, // the slots that lie outside the map
} tfuse_chore_kind;

// A vector is a region with a pitch of 16.
typedef struct {
    tfuse_chore_kind kind;
    int groups, steps; // of outputs and of inputs
    tfuse_region source, sink;
    tfuse_activation activation;
    char *memory;                  // the first rank's weights; or a map in device memory
    int weight_bytes, slice_bytes; // of one rank, and from there to the next's
    unsigned scouts;               // a bit for each thread block from the first scout on that runs it too
    int biases;                    // their offset from the weights
    union {
        struct {
            int leaves_floats; // for the ranks to combine
            int adds;          // to what the sink holds
            int gates;         // a vector that scales the inputs, or 0
            int kept;          // the steps from this one on are in scratch memory; or -1
            int recall;        // the step at which there is room for them, or -1
        } product;
        struct {
            tfuse_divisor share; // of the fragments, for each warp
            float scale;         // of a mean
            int for_all;         // ranks, and not only for its own
        } vector;
        struct {
            tfuse_divisor units;
            int height, width, pitch, bytes;
        } transfer;
        struct {
            int size;
            int spills; // its results go to scratch memory too
        } filter;
    };
} tfuse_chore;

// Shared memory begins with a slot of zeros.
typedef struct {
    char *scratch;
    int scratch_bytes; // of an image
    int part_sums, count;
    int images, first_scout;
    tfuse_divisor ranks; // of a cluster, which has one image
    tfuse_chore chores[TFUSE_MOST_CHORES];
} tfuse_resident;

TFUSE_KERNELS tfuse_resident_kernels[2]; // by whether it has clusters

#endif
