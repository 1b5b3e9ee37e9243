// What blocks are written with: the settings of a stage, and layers that fetch their weights by timm's names.
// The first failure sticks and turns every later call into nothing, so that a block reads like its
// definition.
#ifndef TFUSE_WEIGHTS_TOOLS_TIMM_BUILDER_H
#define TFUSE_WEIGHTS_TOOLS_TIMM_BUILDER_H

#include "engine/json.h"
#include "weights_tools/timm/timm.h"

// Where a setting is looked for, in this order.
enum { TFUSE_SCOPE_STAGE, TFUSE_SCOPE_MODEL_ARGS, TFUSE_SCOPE_VARIANT, TFUSE_SCOPE_DEFAULTS, TFUSE_SCOPES };

typedef struct {
    tfuse_graph *graph;
    const tfuse_tensor_source *source;
    const cJSON *scopes[TFUSE_SCOPES];
    char prefix[TFUSE_NAME_BYTES]; // the block's name in timm, or empty
    int stride;                    // the stage's in its first block, and 1 in the others
    int classes;
    bool pooled, failed;
} tfuse_builder;

// ---- Settings. A value "$name" or "$name[2]" stands for a setting outside the stage.

const cJSON *tfuse_setting(tfuse_builder *b, const char *key); // NULL if there is none
int tfuse_setting_int(tfuse_builder *b, const char *key, int fallback, int least, int most);
double tfuse_setting_number(tfuse_builder *b, const char *key, double fallback, double most); // from 0
bool tfuse_setting_flag(tfuse_builder *b, const char *key, bool fallback);
const char *tfuse_setting_text(tfuse_builder *b, const char *key, const char *fallback);
tfuse_activation tfuse_setting_activation(tfuse_builder *b, const char *key, const char *fallback);

// ---- Layers. Each takes and returns the index of a node. `name` follows the block's prefix.

// A field left at zero means: as many channels as came in, 1 x 1, stride 1, one group.
typedef struct {
    int out, kernel, stride, groups;
    bool bias;
    bool linear; // the checkpoint holds the weight as [out][in]
} tfuse_conv_shape;

int tfuse_channels_of(const tfuse_builder *b, int x);

int tfuse_build_node(tfuse_builder *b, int x, const char *name, tfuse_node node);
int tfuse_build_conv(tfuse_builder *b, int x, const char *name, tfuse_conv_shape shape);
int tfuse_build_batch_norm(tfuse_builder *b, int x, const char *name);
int tfuse_build_activation(tfuse_builder *b, int x, tfuse_activation activation);
int tfuse_build_join(tfuse_builder *b, const tfuse_op *op, int x, int y);

// An operator with a `weight` and a `bias` per channel: layer_norm or grn.
int tfuse_build_norm(tfuse_builder *b, int x, const char *name, const tfuse_op *op, double epsilon);

// Multiplies each channel by its value in the tensor `name`.
int tfuse_build_scale(tfuse_builder *b, int x, const char *name);

// ---- Blocks

typedef int tfuse_block_builder(tfuse_builder *b, int x);

// NULL if there is no such kind of block.
tfuse_block_builder *tfuse_find_block_builder(const char *kind);

#endif
