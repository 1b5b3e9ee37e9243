// Reading and writing whole files. Error messages name the path.
#ifndef TFUSE_ENGINE_FILE_H
#define TFUSE_ENGINE_FILE_H

#include <stdbool.h>
#include <stdio.h>

// The contents of a file or a pipe, for free(), with a zero byte after them. More than `limit` bytes are
// refused. NULL on failure.
void *tfuse_file_read(const char *path, size_t limit, size_t *size);

// The same, but `accept` sees the first bytes and may fail, so that a large file of another kind is not read.
void *tfuse_file_read_if(const char *path, size_t limit, bool (*accept)(const void *start, size_t size),
                         size_t *size);

// Replaces `path` with all that `fill` writes, or leaves it as it was. `fill` need not check its writes; it
// returns false for a failure that it has recorded. A device or a pipe is written in place.
bool tfuse_file_write_with(const char *path, bool (*fill)(FILE *stream, void *argument), void *argument);

bool tfuse_file_write(const char *path, const void *bytes, size_t size);

#endif
