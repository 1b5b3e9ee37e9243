// The emulated machine, for tests to spoil. It starts as one working H100.
#ifndef TFUSE_TESTS_EMULATION_SETTINGS_H
#define TFUSE_TESTS_EMULATION_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    int driver_error; // what counting the devices returns
    int capability;
    bool has_blas;
    size_t memory_bytes;
    int multiprocessors;
    bool exact_tanh;     // else it is as wrong as the instruction may be, which is far worse than it is
    bool launches_block; // a graph's, until it has run
} emulated_machine;

extern emulated_machine emulated;

// Device and pinned memory in use, and how deep this thread has entered the device.
size_t emulated_bytes_in_use(void);
int emulated_visits(void);

#ifdef __cplusplus
}
#endif

#endif
