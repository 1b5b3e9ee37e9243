// The fused kernel as the layers see it: describe a chain of stages, pack their weights, choose a schedule,
// launch.
#ifndef TFUSE_KERNELS_CUDA_BLOCK_CHAIN_H
#define TFUSE_KERNELS_CUDA_BLOCK_CHAIN_H

#include "kernels/cuda/block/program.h"
#include "kernels/tensor.h"

// The order of a stage's weights, which depends on the kernel that reads them.
typedef enum {
    TFUSE_FOR_WARPS, // B fragments of mma
    TFUSE_BY_UNITS,  // the same, for the kernels that read whole units from device memory
    TFUSE_FOR_BANDS, // this and the next are band/pack.c's
    TFUSE_WITHIN_BANDS,
    TFUSE_AS_FRAGMENTS, // A fragments of wgmma; this and the rest are hopper/pack.c's
    TFUSE_AS_CORES,
    TFUSE_AS_TAPS,
    TFUSE_AS_OUTPUT_CHUNKS,
    TFUSE_AS_INPUT_CHUNKS
} tfuse_weight_order;

// A convolution with its bias and activation. It is absent if it has no outputs. A depthwise stage that reads
// the input may have several terms: its outputs are then the inputs, rounded up to 16, once for each term.
typedef struct {
    int inputs, outputs, groups;
    int height, width;   // of its output
    tfuse_window window; // of the padding, only the top and the left are read
    tfuse_activation activation;
    const void *weights; // packed, on the device; choosing a schedule does not need them
    tfuse_weight_order packing;
} tfuse_stage;

// What one launch runs, in the order of the fields. These chains exist:
//   [[lead,] expand,] depthwise, [norm,] [[widen,] project]
//   [expand,] depthwise, project              project with a group for each output, which adds up terms
//   [[lead,] expand,] depthwise, squeeze      also writes shares of the squeeze product
//   squeeze, excite, project                  reads them
//   widen, project                            widen with any window
//   expand, widen, project                    a stem, and widen with a window; only a band kernel has it
//   project                                   with any window and groups
typedef struct {
    int batch, height, width; // of the input
    tfuse_stage lead, expand, depthwise;
    struct {
        bool present;
        float epsilon;
        const void *weights;
    } norm;
    tfuse_stage squeeze, excite;
    int shares; // as the launch before reports them
    tfuse_stage widen, project;
    bool residual;
    bool adds_expanded; // the output of `expand` is a residual of `project`
    int output_pitch;   // in channels, if the output is a part of a wider tensor; otherwise 0
} tfuse_chain;

// The kernels: three builds of the fused one, the pointwise one, and those of kernels/cuda/band/ and
// kernels/cuda/hopper/.
typedef enum {
    TFUSE_LEAN,
    TFUSE_MEDIUM,
    TFUSE_WIDE,
    TFUSE_POINTWISE,
    TFUSE_BAND,
    TFUSE_PLANAR,
    TFUSE_INVERTED,
    TFUSE_WHOLE_ROWS,
    TFUSE_MLP,
    TFUSE_STREAM,
    TFUSE_BUILDS
} tfuse_build;

// The others take any chain that has a use.
static inline bool tfuse_is_special(int build) {
    return build > TFUSE_POINTWISE;
}

static inline bool tfuse_needs_hopper(int build) {
    return build >= TFUSE_PLANAR;
}

// How a chain is spread over the GPU. hopper/hopper.h says how its kernels read the last three fields.
typedef struct {
    int images, rows,
        columns;       // a thread block's tile; in a pointwise chain without a gate, a pixel is an image
    int splits;        // thread blocks that share a tile's output channels
    int warps;         // the pointwise kernel takes more if its tile needs them
    int build;         // a tfuse_build
    int warp_tiles[2]; // of each product, as an index into TFUSE_WARP_TILES or TFUSE_POINTWISE_TILES
    int parts;         // warps that share the steps of one warp tile of `project`
    int staged; // bit i: product i's weights are copied to shared memory first. In the pointwise kernel, bit
                // 1 makes a tile's splits a cluster
} tfuse_schedule;

static inline bool tfuse_forms_clusters(const tfuse_schedule *schedule) {
    return schedule->build == TFUSE_POINTWISE && schedule->staged & 2;
}

typedef struct {
    tfuse_program program;
    int build, warp_tile;
    int threads, shared_bytes;
    int most_threads; // that the kernel's registers allow on one multiprocessor
    int fold;         // what the kernel takes for images, in one real image
    int blocks;       // or for a band kernel, warps
    int most_blocks;  // if they stay for further tiles; otherwise 0
    bool adds;        // a residual
} tfuse_layout;

// ---- pack.c. Weights are [outputs][inputs / groups][height][width], and a bias may be NULL. The memory must
// be zeroed. Packing returns the first weight that a half cannot hold, or NULL.

// Gives each stage the packing that the build reads.
void tfuse_choose_packings(tfuse_chain *chain, int build);

int tfuse_stage_units(const tfuse_stage *stage); // of one pixel, that one group of 16 outputs reads
int tfuse_stage_steps(const tfuse_stage *stage);
size_t tfuse_product_bytes(const tfuse_stage *stage);
const float *tfuse_pack_product(const tfuse_stage *stage, const float *weights, const float *bias,
                                void *packed);
const float *tfuse_pack_norm(int channels, const float *scale, const float *shift,
                             void *packed); // 4 bytes a channel
size_t tfuse_depthwise_bytes(const tfuse_stage *stage);
const float *tfuse_pack_depthwise(const tfuse_stage *stage, const float *weights, const float *bias,
                                  void *packed);

// ---- chain.c

bool tfuse_fused_activates(tfuse_activation activation);

// Whether the kernel has code for every stage.
bool tfuse_chain_is_known(const tfuse_chain *chain);

// Whether only a band kernel could run it.
bool tfuse_chain_needs_bands(const tfuse_chain *chain);

const tfuse_stage *tfuse_chain_first_product(const tfuse_chain *chain);
const tfuse_stage *tfuse_chain_last_stage(const tfuse_chain *chain);

// Whether no stage has a window, so that the shape of the map does not matter.
bool tfuse_chain_is_flat(const tfuse_chain *chain);

// The images, rows and columns of the output, as schedules count them.
void tfuse_chain_extent(const tfuse_chain *chain, int extent[3]);

// ---- layout.c

// Fails if the schedule does not suit the chain or does not fit the device.
bool tfuse_lay_out(const tfuse_chain *chain, const tfuse_schedule *schedule, const tfuse_cuda_device *device,
                   tfuse_layout *layout);

// The thread blocks that one multiprocessor holds at a time.
int tfuse_resident_blocks(const tfuse_layout *layout, const tfuse_cuda_device *device);

// The scratch memory through which a gate's two launches talk.
size_t tfuse_gate_bytes(const tfuse_layout *layout);

// ---- schedule.c

// Whether some schedule fits. Much quicker than choosing one.
bool tfuse_chain_fits(const tfuse_chain *chain, const tfuse_cuda_device *device);

// Gives the schedule that the cost model likes best, and returns its microseconds; infinity if none fits.
double tfuse_choose_schedule(const tfuse_chain *chain, const tfuse_cuda_device *device,
                             tfuse_schedule *schedule);

// The same search with another measure, which returns infinity for a schedule that does not fit.
typedef double tfuse_schedule_measure(const tfuse_schedule *schedule, const void *argument);
double tfuse_search_schedules(const tfuse_chain *chain, tfuse_schedule *schedule,
                              tfuse_schedule_measure *measure, const void *argument);

// Its second half: improves `schedule`, whose time is `time`, a field or two at a time.
double tfuse_improve_schedule(const tfuse_chain *chain, tfuse_schedule *schedule, double time,
                              tfuse_schedule_measure *measure, const void *argument);

// ---- cost.c

// The microseconds that cuBLASLt takes for a chain that is one pointwise product.
double tfuse_predict_blas(const tfuse_chain *chain);

// And that a launch of its own takes to normalise the output of a chain that ends in `depthwise`.
double tfuse_predict_norm(const tfuse_chain *chain);

// ---- launch.c. These return 0 or a CUDA error code.

typedef struct {
    const void *input, *residual;
    void *output, *gate;
    int batch; // at most the chain's
} tfuse_fused_tensors;

// Readies the layout's kernel on the current device.
int tfuse_fused_load(const tfuse_layout *layout, const tfuse_cuda_device *device);
int tfuse_fused_launch(const tfuse_layout *layout, const tfuse_fused_tensors *tensors,
                       const tfuse_cuda_queue *queue);

static inline int tfuse_ceil_div(int value, int divisor) {
    return (value + divisor - 1) / divisor; // NOLINT(clang-analyzer-core.DivideZero): sizes are positive
}

static inline tfuse_divisor tfuse_divide_by(int value) {
    return (tfuse_divisor){value, ((1U << 31) - 1) / (unsigned)value + 1};
}

#endif
