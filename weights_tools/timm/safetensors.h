// Reads tensors by name from the bytes of a safetensors file, and notes which ones nobody asked for.
#ifndef TFUSE_WEIGHTS_TOOLS_TIMM_SAFETENSORS_H
#define TFUSE_WEIGHTS_TOOLS_TIMM_SAFETENSORS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct tfuse_safetensors tfuse_safetensors;

// Checks that the tensors fill the file exactly, which also notices one that was cut short. The bytes must
// outlive the result. NULL on failure.
tfuse_safetensors *tfuse_safetensors_open(const void *bytes, size_t size);
void tfuse_safetensors_close(tfuse_safetensors *file);

// A tensor of exactly this shape as finite floats, for free(). NULL on failure.
float *tfuse_safetensors_read(tfuse_safetensors *file, const char *name, int rank, const int *dims);

// Fails if a tensor has not been read. Batch norm's step counters hold no weights and do not count.
bool tfuse_safetensors_check_all_read(const tfuse_safetensors *file);

#endif
