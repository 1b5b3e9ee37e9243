#include "layers/op.h"

#include <string.h>

#define ADDRESS(name) &tfuse_op_##name,

const tfuse_op *tfuse_op_find(const char *name) {
    static const tfuse_op *const operators[] = {TFUSE_OPERATORS(ADDRESS) NULL};
    const tfuse_op *const *op = operators;
    while (*op && strcmp((*op)->name, name) != 0) op++;
    return *op;
}
