#include "layers/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MESSAGE_BYTES = 4096 };

static _Thread_local tfuse_fault last_fault;
static _Thread_local char last_message[MESSAGE_BYTES];

bool tfuse_fail(tfuse_fault fault, const char *format, ...) {
    char message[MESSAGE_BYTES]; // an argument may be the previous message
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(last_message, message, strlen(message) + 1);
    last_fault = fault;
    return false;
}

bool tfuse_fail_in(const char *format, ...) {
    char context[MESSAGE_BYTES / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    return tfuse_fail(last_fault, "%s: %s", context, last_message);
}

tfuse_fault tfuse_error_fault(void) {
    return last_fault;
}

const char *tfuse_error_message(void) {
    return last_message;
}

void *tfuse_allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) tfuse_fail(TFUSE_FAULT_MEMORY, "out of memory for %zu items of %zu bytes", count, size);
    return memory;
}
