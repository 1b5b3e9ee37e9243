// A family is one kernel with all that it needs, in one folder, and one line in families.c. A configuration
// is the family's own struct of ints: one way to spread a problem over the GPU.
#ifndef TFUSE_KERNELS_CUDA_FAMILY_H
#define TFUSE_KERNELS_CUDA_FAMILY_H

#include "kernels/cuda/kernel.h"
#include "kernels/cuda/problem.h"

// An order of weights. They come as [outputs][inputs / groups][height][width], the bias may be NULL, and all
// fit the tensors' type. For an input of bytes they are integers, and each output's scale follows the biases.
// `packed` is zeroed. The result may depend on `variant` and on the stage's channels, groups, window size,
// activation and input levels, but on nothing else: a model's contexts share it.
typedef struct {
    size_t (*bytes)(const tfuse_stage *stage, int variant);
    void (*pack)(const tfuse_stage *stage, int variant, const float *weights, const float *bias,
                 void *packed);
    bool folds_norm; // the weights and the bias come with the scales and shifts of the stage before
} tfuse_packer;

// A problem under one configuration, ready to launch. During a search, no value has data and `pack` is NULL.
typedef struct tfuse_binding {
    const tfuse_problem *problem;
    const tfuse_cuda_device *gpu;
    int images;     // to run: at most the problem's batch, and the result for an image must not depend on it
    bool backwards; // asks for the last tiles first, whose input is still in L2; a family need not heed it
    const void *(*pack)(struct tfuse_binding *b, const tfuse_stage *stage, const tfuse_packer *packer,
                        int variant);
    struct tfuse_cuda_blas *blas;
    char *scratch;

    // Set by `bind`, from zeros and a cluster of 1.
    const tfuse_kernel *kernel;
    tfuse_call call;
    int tile[3], splits;  // a thread block's images, rows and columns, and how many share their channels
    int shares;           // that a squeeze stage, or a leg's mean, leaves for each image
    size_t scratch_bytes; // that it needs for the problem's batch, in equal parts for the images

    bool repeats; // for `cost`: the launch follows itself, as in the tuner's timings
} tfuse_binding;

typedef struct tfuse_search tfuse_search;

typedef struct {
    const char *name;
    size_t configuration_bytes;

    // Offers configurations; none, if the kernel cannot run the problem.
    void (*candidates)(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search);

    // Where there are too many to list: offers those near a good one. May be NULL.
    void (*neighbours)(const tfuse_problem *problem, const void *configuration, tfuse_search *search);

    // Lays out shared memory, asks for packed weights and writes the arguments, TMA descriptors too. It may
    // refuse. The caller checks threads, shared memory and the grid against the device's limits.
    bool (*bind)(tfuse_binding *b, const void *configuration);

    // Microseconds, by the wave model.
    double (*cost)(const tfuse_binding *b);

    double colder; // than most: the microseconds that it loses among other kernels, whose code evicts its own
    bool persistent; // its thread blocks stay for all their tiles, and leave no gaps for a second stream to
                     // fill
    bool adds_in_place; // a residual's value is read once, by the thread that later writes the sum
    bool joins;         // it takes legs and nothing else, and launches a row of them at once
} tfuse_family;

// Returns the configuration's cost, or infinity if it does not fit.
double tfuse_offer(tfuse_search *search, const void *configuration);

// A stage's packed weights on the device, aligned to 256 bytes.
static inline const char *tfuse_weights(tfuse_binding *b, const tfuse_stage *stage,
                                        const tfuse_packer *packer, int variant) {
    return b->pack ? b->pack(b, stage, packer, variant) : NULL;
}

// Takes shared memory, and returns its offset.
static inline int tfuse_reserve(tfuse_binding *b, int64_t bytes) {
    const int64_t offset = b->call.shared_bytes;
    b->call.shared_bytes += (bytes + 127) / 128 * 128;
    return (int)(offset % INT32_MAX);
}

// Whether the card is a Hopper, and this build has code for what only that has.
static inline bool tfuse_is_hopper(const tfuse_cuda_device *gpu) {
#ifdef TFUSE_HOPPER
    return gpu->capability == 90;
#else
    return (void)gpu, false;
#endif
}

static inline int tfuse_ceil_div(int value, int divisor) {
    return (value + divisor - 1) / divisor; // NOLINT(clang-analyzer-core.DivideZero): sizes are positive
}

static inline int tfuse_min(int a, int b) {
    return a < b ? a : b;
}

// The size, at most `most`, that cuts the extent most evenly.
static inline int tfuse_even_size(int extent, int most) {
    return tfuse_ceil_div(extent, tfuse_ceil_div(extent, most));
}

static inline bool tfuse_changes(int *variable, int value) {
    return *variable != value && (*variable = value);
}

// Runs a statement with `name` as each of some positive numbers.
#define FOR_EACH(name, ...)                                                                                  \
    for (int name##s[] = {__VA_ARGS__, 0}, name##_at = 0, name; (name = name##s[name##_at]); name##_at++)

// The same with the even size under each of some rising limits, and each size once.
#define FOR_EVEN_SIZES(name, extent, ...)                                                                    \
    for (int name = 0; !(name);)                                                                             \
        FOR_EACH (name##_limit, __VA_ARGS__)                                                                 \
            if (tfuse_changes(&(name), tfuse_even_size(extent, name##_limit)))

#endif
