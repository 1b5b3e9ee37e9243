// How internal code fails: it records a kind and a message for the calling thread, and returns false or NULL.
#ifndef TFUSE_LAYERS_ERROR_H
#define TFUSE_LAYERS_ERROR_H

#include <stdbool.h>
#include <stddef.h>

// The values are those of the public tfuse_status.
typedef enum {
    TFUSE_FAULT_ARGUMENT = 1,
    TFUSE_FAULT_IO,
    TFUSE_FAULT_FORMAT,
    TFUSE_FAULT_UNSUPPORTED,
    TFUSE_FAULT_LIMIT,
    TFUSE_FAULT_MEMORY,
    TFUSE_FAULT_DEVICE,
    TFUSE_FAULT_NUMERIC
} tfuse_fault;

// Records a failure and returns false. The message names the thing, the value and the rule.
bool tfuse_fail(tfuse_fault fault, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Puts "<context>: " before the recorded message and returns false.
bool tfuse_fail_in(const char *format, ...) __attribute__((format(printf, 1, 2)));

tfuse_fault tfuse_error_fault(void);
const char *tfuse_error_message(void);

// Zeroed memory for free(), or NULL with a failure recorded. A count of 0 still gives a pointer.
void *tfuse_allocate(size_t count, size_t size);

#endif
