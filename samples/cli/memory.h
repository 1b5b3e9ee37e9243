#ifndef TFUSE_CLI_MEMORY_H
#define TFUSE_CLI_MEMORY_H

#include "samples/cli/text.h"

#include <stdlib.h>
#include <unistd.h>

// For the few bytes of a path or a message. Without them the run cannot go on, nor say which file it lost.
static inline void *or_exit(void *allocated) {
    if (allocated) return allocated;
    say("out of memory");
    _exit(EXIT_FAILURE);
}

#endif
