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

enum { FIRST_READ = 1 << 12, HUGE_PAGE = 1 << 21 };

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

typedef struct {
    const char *path;
    int file;
    size_t limit;
    char *bytes;
    size_t size;
    bool ended;
} reading;

// Reads until there are `capacity` bytes or the file ends, which leaves room for the terminator.
static bool read_up_to(reading *r, size_t capacity) {
    char *grown = realloc(r->bytes, capacity);
    if (!grown) return tfuse_fail(TFUSE_FAULT_MEMORY, "out of memory for %zu bytes of %s", capacity, r->path);
    r->bytes = grown;
    prefer_huge_pages(grown, capacity);
    while (r->size < capacity && !r->ended) {
        ssize_t count = read(r->file, grown + r->size, capacity - r->size);
        if (count < 0 && errno == EINTR) continue;
        if (count < 0) return fail_errno("read", r->path);
        r->size += (size_t)count;
        r->ended = count == 0;
    }
    if (r->ended) grown[r->size] = 0;
    return r->size <= r->limit || fail_size(r->path, r->limit);
}

static bool read_all(reading *r, bool (*accept)(const void *start, size_t size)) {
    struct stat status;
    size_t known = fstat(r->file, &status) == 0 && S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
    if (known > r->limit) return fail_size(r->path, r->limit);
    if (!read_up_to(r, known && !accept ? known + 1 : FIRST_READ)) return false;
    if (accept && !accept(r->bytes, r->size)) return tfuse_fail_in("%s", r->path);
    while (!r->ended) {
        size_t doubled = r->size > r->limit / 2 ? r->limit : 2 * r->size;
        if (!read_up_to(r, (known >= r->size ? known : doubled) + 1)) return false;
    }
    return true;
}

void *tfuse_file_read_if(const char *path, size_t limit, bool (*accept)(const void *start, size_t size),
                         size_t *size) {
    reading r = {path, open(path, O_RDONLY | O_CLOEXEC), limit};
    bool ok = r.file >= 0 ? read_all(&r, accept) : fail_errno("open", path);
    if (r.file >= 0) close(r.file);
    *size = r.size;
    if (ok) return r.bytes;
    free(r.bytes);
    return NULL;
}

void *tfuse_file_read(const char *path, size_t limit, size_t *size) {
    return tfuse_file_read_if(path, limit, NULL, size);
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
