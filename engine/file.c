#include "engine/file.h"

#include "layers/error.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { PIPE_CHUNK = 1 << 16, HUGE_PAGE = 1 << 21 };

static bool fail_errno(const char *action, const char *path) {
    char text[128];
    tfuse_fault fault = errno == ENOMEM ? TFUSE_FAULT_MEMORY : TFUSE_FAULT_IO;
    return tfuse_fail(fault, "cannot %s %s: %s", action, path, strerror_r(errno, text, sizeof text));
}

static bool fail_size(const char *path, size_t limit) {
    return tfuse_fail(TFUSE_FAULT_LIMIT, "%s is larger than the limit of %zu bytes", path, limit);
}

// Page faults cost more than the copy does when a large file is read into small pages.
static void prefer_huge_pages(char *memory, size_t size) {
    size_t skip = -(uintptr_t)memory % HUGE_PAGE;
    if (size >= skip + HUGE_PAGE)
        madvise(memory + skip, (size - skip) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

// `capacity` is the first guess. The buffer has a byte more than the contents, which finds their end.
static bool read_all(int file, const char *path, size_t limit, size_t capacity, char **bytes, size_t *size) {
    for (;; capacity = capacity > limit / 2 ? limit + 1 : capacity * 2) {
        char *grown = realloc(*bytes, capacity);
        if (!grown)
            return tfuse_fail(TFUSE_FAULT_MEMORY, "out of memory for %zu bytes of %s", capacity, path);
        *bytes = grown;
        prefer_huge_pages(grown, capacity);
        while (*size < capacity) {
            ssize_t count = read(file, grown + *size, capacity - *size);
            if (count < 0 && errno == EINTR) continue;
            if (count < 0) return fail_errno("read", path);
            if (count == 0) {
                grown[*size] = 0;
                return true;
            }
            *size += (size_t)count;
            if (*size > limit) return fail_size(path, limit);
        }
    }
}

void *tfuse_file_read(const char *path, size_t limit, size_t *size) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        fail_errno("open", path);
        return NULL;
    }
    struct stat status;
    size_t known = fstat(file, &status) == 0 && S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
    char *bytes = NULL;
    *size = 0;
    bool ok = known > limit ? fail_size(path, limit)
                            : read_all(file, path, limit, known ? known + 1 : PIPE_CHUNK, &bytes, size);
    close(file);
    if (ok) return bytes;
    free(bytes);
    return NULL;
}

typedef struct {
    const char *path;
    bool (*fill)(FILE *stream, void *argument);
    void *argument;
} write_job;

// Closes `file`.
static bool fill_file(const write_job *job, int file, bool durable) {
    FILE *stream = file < 0 ? NULL : fdopen(file, "wb");
    if (!stream) {
        fail_errno("write", job->path);
        if (file >= 0) close(file);
        return false;
    }
    bool ok = job->fill(stream, job->argument);
    if (ok && (fflush(stream) != 0 || ferror(stream) || (durable && fsync(file) != 0 && errno != EINVAL)))
        ok = fail_errno("write", job->path);
    if (fclose(stream) != 0 && ok) ok = fail_errno("write", job->path);
    return ok;
}

// A name in the same folder, since rename is atomic only within a file system.
static void name_beside(const char *path, char *name, size_t size) {
    static atomic_uint serial;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const char *slash = strrchr(path, '/');
    snprintf(name, size, "%.*s.tfuse-%x-%lx-%x.part", slash ? (int)(slash + 1 - path) : 0, path,
             (unsigned)getpid(), (unsigned long)now.tv_nsec, atomic_fetch_add(&serial, 1));
}

bool tfuse_file_write_with(const char *path, bool (*fill)(FILE *stream, void *argument), void *argument) {
    write_job job = {path, fill, argument};
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) return fill_file(&job, open(path, O_WRONLY | O_CLOEXEC), false);

    char resolved[PATH_MAX], temporary[PATH_MAX + 64];
    const char *target = exists && realpath(path, resolved) ? resolved : path; // a symbolic link stays one
    name_beside(target, temporary, sizeof temporary);
    int file = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0) return fail_errno("write", path);
    if (exists) fchmod(file, old.st_mode & 0777);
    bool ok = fill_file(&job, file, true) && (rename(temporary, target) == 0 || fail_errno("write", path));
    if (!ok) unlink(temporary);
    return ok;
}

typedef struct {
    const void *bytes;
    size_t size;
} byte_range;

static bool write_range(FILE *stream, void *argument) {
    const byte_range *range = argument;
    if (range->size) fwrite(range->bytes, 1, range->size, stream);
    return true;
}

bool tfuse_file_write(const char *path, const void *bytes, size_t size) {
    return tfuse_file_write_with(path, write_range, &(byte_range){bytes, size});
}
