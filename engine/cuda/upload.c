// Pixels on their way to the device by the copy engine. Those that are not pinned are staged by several
// threads, from the front, while the caller's thread sends whatever is ready.
#include "engine/cuda/backend.h"
#include "kernels/cpu/machine.h"
#include "kernels/cpu/pool.h"

#include <math.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { SLICES = 4 * TFUSE_CUDA_PIECES, CHUNK_BYTES = 64 << 10, NOTICE_MICROSECONDS = 12 };

// A plain copy would first fetch each line that it writes, and the GPU would then have to take it from the
// cache.
void tfuse_cuda_stage(unsigned char *to, const unsigned char *from, size_t bytes) {
    size_t done = 0;
#ifdef __SSE2__
    if (bytes < 2 * sizeof(__m128i)) return (void)memcpy(to, from, bytes);
    done = -(uintptr_t)to % sizeof(__m128i);
    memcpy(to, from, done);
#pragma GCC unroll 4
    for (; done + sizeof(__m128i) <= bytes; done += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + done), _mm_loadu_si128((const __m128i *)(from + done)));
    _mm_sfence();
#endif
    memcpy(to + done, from + done, bytes - done);
}

// A slice is the least that is sent, and a chunk is what a thread stages at once.
typedef struct {
    const tfuse_device *device;
    const unsigned char *rgb, *pinned;
    size_t bytes;
    bool in_pieces, failed;
    int chunks;    // of each slice
    int sent;      // slices
    double landed; // when they will have, at the earliest
    atomic_int claimed, missing[SLICES];
} upload;

static size_t start_of(const upload *job, int index, int count) {
    return job->bytes * index / count;
}

// Each copy stops the bus for 3 microseconds, so slices gather for as long as it has other work.
static void send_ready(upload *job) {
    const tfuse_device *device = job->device;
    void *stream = job->in_pieces ? device->upload_stream : device->queue.stream;
    const int each = job->in_pieces ? SLICES / TFUSE_CUDA_PIECES : SLICES;
    while (!job->failed && job->sent < SLICES && !job->missing[job->sent]) {
        int end = job->sent + 1;
        while (end % each && !job->missing[end]) end++;
        const double now = tfuse_cpu_microseconds();
        if (end % each && now + NOTICE_MICROSECONDS < job->landed) return;
        const size_t at = start_of(job, job->sent, SLICES), bytes = start_of(job, end, SLICES) - at;
        job->sent = end, job->landed = fmax(job->landed, now) + (double)bytes / TFUSE_CUDA_BUS_BYTES;
        job->failed =
            !tfuse_cuda_check(tfuse_cuda_copy_on(stream, device->landing + at, job->pinned + at, bytes)) ||
            (job->in_pieces && job->sent % each == 0 &&
             !tfuse_cuda_start_piece(device, job->sent / each - 1));
    }
}

static void stage_chunks(const void *argument, int task, int thread) {
    (void)task;
    upload *job = (upload *)argument;
    const int count = job->chunks * SLICES;
    for (int chunk; (chunk = job->claimed++) < count;) {
        const size_t at = start_of(job, chunk, count);
        tfuse_cuda_stage(job->device->staged_input + at, job->rgb + at, start_of(job, chunk + 1, count) - at);
        job->missing[chunk / job->chunks]--;
        if (!thread) send_ready(job);
    }
}

bool tfuse_cuda_upload(const tfuse_device *device, const tfuse_feed *feed, bool in_pieces) {
    upload job = {device, feed->pixels, feed->pixels, feed->count * tfuse_cuda_picture_bytes(device->plan),
                  in_pieces};
    if (!tfuse_cuda_is_pinned(job.rgb, job.bytes)) {
        job.pinned = device->staged_input;
        job.chunks = (int)((job.bytes - 1) / SLICES / CHUNK_BYTES) + 1;
        for (int i = 0; i < SLICES; i++) job.missing[i] = job.chunks;
        tfuse_cpu_pool_run(device->copiers, TFUSE_CUDA_MOST_COPIERS, stage_chunks, &job);
    }
    send_ready(&job);
    return !job.failed;
}
