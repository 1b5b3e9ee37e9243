#ifndef TFUSE_KERNELS_CUDA_MARCH_ARGUMENTS_H
#define TFUSE_KERNELS_CUDA_MARCH_ARGUMENTS_H

#include "kernels/cuda/tile/arguments.h"

// A strip is so many pixels of `expand` wide. A slot of the ring has the input for two of its rows.
enum { TFUSE_MARCH_SPAN = 32, TFUSE_MARCH_SLOTS = 3 };

// As a kernel's steps: any number of them; and a stem, whose three steps are rows of two pixels.
enum { TFUSE_ANY_STEPS = 0, TFUSE_MARCH_STEM = -3 };

// The filter's size and stride, the two stages' activations, and the steps of `expand`. Those with known
// steps are 5 to 15% faster.
// clang-format off
#define TFUSE_MARCH_WINDOWS(X, kind) \
    X(3, 1, kind, kind, TFUSE_ANY_STEPS) X(3, 2, kind, kind, TFUSE_ANY_STEPS) \
    X(5, 1, kind, kind, TFUSE_ANY_STEPS) X(5, 2, kind, kind, TFUSE_ANY_STEPS)
#define TFUSE_MARCH_SHAPES(X) \
    TFUSE_MARCH_WINDOWS(X, CLAMP) TFUSE_MARCH_WINDOWS(X, SILU) TFUSE_MARCH_WINDOWS(X, HARD_SWISH) \
    X(3, 1, CLAMP, CLAMP, TFUSE_MARCH_STEM) X(3, 1, SILU, SILU, TFUSE_MARCH_STEM) \
    X(3, 2, SILU, SILU, 1) X(3, 1, SILU, SILU, 2) X(3, 2, SILU, SILU, 3) X(5, 2, SILU, SILU, 2) \
    X(5, 1, SILU, SILU, 3) X(5, 2, CLAMP, CLAMP, 2) X(5, 1, CLAMP, CLAMP, 3) X(5, 2, CLAMP, CLAMP, 4) \
    X(3, 1, CLAMP, IDENTITY, TFUSE_ANY_STEPS) X(5, 1, CLAMP, IDENTITY, TFUSE_ANY_STEPS)
// clang-format on

// The most threads that leave room for the taps and the unfinished rows.
#define TFUSE_MARCH_THREADS(size, stride) (128 * (2 + ((size) == 3) + ((stride) == 2)))

// In shared memory, a gap after every four pixels puts the rows of a matrix in different banks.
#define TFUSE_MARCH_PLACE(pitch, column) ((column) * (pitch) + ((column) >> 2) * 16)
#define TFUSE_MARCH_PITCH(steps) ((steps) == TFUSE_MARCH_STEM ? 16 : 32 * (steps))
#define TFUSE_MARCH_COLUMNS(steps) (TFUSE_MARCH_SPAN + ((steps) == TFUSE_MARCH_STEM))
#define TFUSE_MARCH_ROWS(steps) ((steps) == TFUSE_MARCH_STEM ? 5 : 2)

// A lane filters its four channels in sets of `stride`. A row of a set's filter is so many B registers, of
// which all but an odd last one lie in pairs.
#define TFUSE_MARCH_TAPS(size, stride) ((stride) == 2 ? (size) : ((size) + 1) / 2)
#define TFUSE_MARCH_WORD(size, stride, row, tap)                                                             \
    ((tap) < TFUSE_MARCH_TAPS(size, stride) / 2 * 2                                                          \
         ? (row) * (TFUSE_MARCH_TAPS(size, stride) / 2 * 2) + (tap)                                          \
         : 4 / (stride) * (size) * (tap) + (row))
#define TFUSE_MARCH_QUADS(size, stride) ((4 / (stride) * (size)*TFUSE_MARCH_TAPS(size, stride) + 3) / 4)

// A slice's taps are units: for each four registers those of 8 lanes, and zeros for the others. Each set's
// biases follow, as C fragments.
#define TFUSE_MARCH_RECORD(size, stride) (9 * TFUSE_MARCH_QUADS(size, stride) + 16 / (stride))

typedef struct {
    tfuse_grid grid;     // a tile is one strip, or half of one in each of two images
    tfuse_divisor units; // of an input pixel
    int input_pad[2];
    int64_t input_row_bytes, row_bytes, pixel_offsets[4]; // the last two of the output
    tfuse_matrix expand;
    int height, width; // of its output
    const char *taps;
    int pad[2];
    tfuse_activation activation;
    tfuse_squeeze squeeze;
    int table, staged; // in shared memory: further units to copy, and the weights of any steps
} tfuse_march;

TFUSE_KERNELS tfuse_march_kernels[];

#endif
