// How a node runs. Preparing it picks kernels and packs weights; what is left is a few launches that neither
// allocate nor wait.
#ifndef TFUSE_ENGINE_PLAN_STEP_H
#define TFUSE_ENGINE_PLAN_STEP_H

#include "layers/op.h"

enum { TFUSE_MAX_LAUNCHES = 6 };

typedef struct tfuse_step tfuse_step;
typedef struct tfuse_target tfuse_target;
struct tfuse_binding;
struct tfuse_choice;

// Writes packed weights to zeroed host memory. It may fail, with the failure recorded.
typedef bool tfuse_pack_function(void *packed, const void *argument);

// What a back end does with bytes. An integer convolution reads them, and its residual and output may have
// any type. So may both sides of `quantize`.
typedef struct {
    // For a convolution with integer weights after a `quantize`: whether bytes are faster than floats.
    bool (*multiplies)(const tfuse_target *target, const tfuse_node *nodes, int count, int convolution);
    bool (*reads)(const tfuse_node *node);  // of any other node: at each input, and whatever it writes
    bool (*writes)(const tfuse_node *node); // the same for its output, at any levels
} tfuse_byte_rules;

// What a step is prepared for.
struct tfuse_target {
    bool fusion;                         // false asks for the plainest kernels, to compare and debug
    int threads;                         // CPU: the size of the pool. GPU: how many may plan and pack
    bool half;                           // GPU: tensors hold halves, not floats
    const struct tfuse_cuda_device *gpu; // NULL on the CPU
    struct tfuse_cuda_blas *blas;        // GPU: the context's cuBLASLt, which loads at first use

    const tfuse_byte_rules *bytes; // NULL keeps every value in floating point
    bool floats_only;              // no convolution multiplies integers

    // The model's packed copy of `key` in the named layout, in this target's memory and aligned to 256 bytes.
    // `fill` runs only if the model has no such copy yet. Returns NULL on failure.
    const void *(*pack)(const tfuse_target *target, const tfuse_weight *key, const char *layout, size_t bytes,
                        tfuse_pack_function *fill, const void *argument);
    void *owner;   // for `pack`
    int preparing; // and the step that asks it

    // GPU: replaces the cost model, for the tests and for fitting it. NULL otherwise.
    double (*judge)(const struct tfuse_binding *binding, const struct tfuse_choice *choice);
};

// Where launches go.
typedef struct {
    struct tfuse_cpu_pool *pool;          // CPU
    const struct tfuse_cuda_queue *queue; // GPU
    char *thread_memory; // CPU: thread i has `thread_bytes` of its own, from i x thread_bytes on
    size_t thread_bytes;
} tfuse_runner;

typedef struct {
    char kernel[96];    // for `inspect`
    double macs, bytes; // the least arithmetic and memory traffic at the prepared batch
    bool (*run)(const tfuse_step *step, const tfuse_runner *runner);
    double integer_speed; // how many times the device's ceiling its multiply-adds can reach; 0 for floats
} tfuse_launch;

struct tfuse_step {
    const tfuse_node *node;

    // Preparing sees the largest batch and no data. A run sees data, and n may be smaller.
    // The output overlaps neither the scratch memory nor, without `adds_in_place`, an input.
    tfuse_tensor inputs[TFUSE_MAX_INPUTS], output;
    void *scratch; // aligned to 256 bytes; holds nothing from earlier steps or runs

    // Set by the back end's `cut`. An output of pitch 0 stays inside a launch, and has no memory.
    int whole, first_channel; // the output is a view of that step's, from this channel on; or its own
    bool in_place;            // a slice or concat that those views leave nothing to do
    bool adds_in_place;       // the output may take the place of the residual
    int stages;               // GPU: its launches run a problem of so many steps, from this one on; or 0
    bool joined;              // GPU: that problem runs in the launch of the one before it

    // Set by preparing.
    size_t scratch_bytes; // on a GPU, a run of a share of the batch uses only that share of them
    size_t thread_bytes;  // CPU: what each thread needs to itself, apart from the arena; a multiple of 64
    void *state;          // the operator's own, one allocation; the plan frees it, also when preparing fails
    int launch_count;
    tfuse_launch launches[TFUSE_MAX_LAUNCHES];
};

// How many steps a step's launches do the work of.
static inline int tfuse_step_span(const tfuse_step *step) {
    return step->stages ? step->stages : 1;
}

// Appends a launch. Its work is the whole node's, which a step of several launches overwrites.
tfuse_launch *tfuse_step_add(tfuse_step *step, const tfuse_target *target,
                             bool (*run)(const tfuse_step *, const tfuse_runner *), const char *kernel_format,
                             ...) __attribute__((format(printf, 4, 5)));

#endif
