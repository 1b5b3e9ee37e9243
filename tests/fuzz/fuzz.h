// What the fuzz targets share. Each target is one file with libFuzzer's entry point.
#ifndef TFUSE_TESTS_FUZZ_FUZZ_H
#define TFUSE_TESTS_FUZZ_FUZZ_H

#include "engine/graph.h"

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// Takes a parser's graph, or NULL, through saving, loading, fusion, planning and, if it is cheap, a run.
void fuzz_exercise(tfuse_graph *graph);

// For inputs of two parts with a zero byte between them: the first one's size, and where the second starts.
size_t fuzz_split(const uint8_t *data, size_t size, size_t *second);

#endif
