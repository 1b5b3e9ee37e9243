// NumPy's .npy files of float32, in versions 1 to 3.
#ifndef TFUSE_CLI_NPY_H
#define TFUSE_CLI_NPY_H

#include <stdbool.h>
#include <stddef.h>

enum { NPY_MAX_RANK = 4 };

typedef struct {
    int rank, dims[NPY_MAX_RANK];
    size_t count;
    float *values; // in C order, whatever the file's; for free()
} npy_array;

bool npy_parse(const void *bytes, size_t size, npy_array *array);
bool npy_read(const char *path, npy_array *array);
bool npy_write(const char *path, const npy_array *array);

#endif
