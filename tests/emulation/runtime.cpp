// kernels/cuda/runtime.h on the host.
#include "tests/emulation/machine.h"
#include "tests/emulation/settings.h"

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

emulated_machine emulated = {0, 90, true, size_t{4} << 30, 132};

namespace {

constexpr int INVALID_VALUE = 1, INVALID_CONFIGURATION = 9, INVALID_DEVICE = 101, NOT_WHILE_CAPTURING = 900;

using Work = std::vector<std::function<void()>>;

struct Stream {
    Work queued, captured;
    bool capturing;
};

struct Allocation {
    size_t bytes;
    bool pinned;
};

std::recursive_mutex mutex; // one kernel runs at a time
using Lock = std::lock_guard<std::recursive_mutex>;

Stream default_stream;
std::map<const void *, Allocation> allocations;
std::map<const void *, int> shared_allowances;
size_t bytes_in_use;
thread_local int visits;

void require_device() {
    if (!visits) emulation::fault("a CUDA call was made with no device current");
}

Stream &stream_of(void *stream) {
    require_device();
    return stream ? *static_cast<Stream *>(stream) : default_stream;
}

int allocate(size_t bytes, bool pinned, void **memory) {
    Lock lock(mutex);
    if (bytes > emulated.memory_bytes || bytes_in_use > emulated.memory_bytes - bytes ||
        posix_memalign(memory, 256, bytes))
        return TFUSE_CUDA_OUT_OF_MEMORY;
    memset(*memory, 0xff, bytes);
    allocations[*memory] = {bytes, pinned};
    bytes_in_use += bytes;
    return 0;
}

void release(void *memory) {
    Lock lock(mutex);
    if (!memory) return;
    bytes_in_use -= allocations.at(memory).bytes;
    allocations.erase(memory);
    free(memory);
}

} // namespace

size_t emulated_bytes_in_use(void) {
    Lock lock(mutex);
    return bytes_in_use;
}

int emulated_visits(void) {
    return visits;
}

int emulation::submit(void *stream, std::function<void()> work) {
    Lock lock(mutex);
    Stream &target = stream_of(stream);
    (target.capturing ? target.captured : target.queued).push_back(std::move(work));
    return 0;
}

int emulation::allow_shared(const void *kernel, int bytes) {
    Lock lock(mutex);
    require_device();
    shared_allowances[kernel] = bytes;
    return bytes <= SHARED_PER_BLOCK ? 0 : INVALID_VALUE;
}

int emulation::check_launch(const void *kernel, unsigned blocks, int threads, int bytes) {
    Lock lock(mutex);
    if (blocks < 1 || blocks > INT32_MAX || threads < 1 || threads > 1024) return INVALID_CONFIGURATION;
    auto allowance = shared_allowances.find(kernel);
    int most = allowance == shared_allowances.end() ? SHARED_WITHOUT_ASKING : allowance->second;
    return bytes >= 0 && bytes <= most ? 0 : INVALID_VALUE;
}

const char *tfuse_cuda_error_text(int code) {
    switch (code) {
    case INVALID_VALUE: return "invalid argument";
    case INVALID_CONFIGURATION: return "invalid launch configuration";
    case INVALID_DEVICE: return "invalid device";
    case NOT_WHILE_CAPTURING: return "not permitted while the stream is capturing";
    default: return "unknown error";
    }
}

int tfuse_cuda_version(void) {
    return 13;
}

// ---- Devices

int tfuse_cuda_count_devices(int *count) {
    *count = emulated.driver_error ? 0 : 1;
    return emulated.driver_error;
}

int tfuse_cuda_describe(int index, tfuse_cuda_device *device) {
    *device = {index,
               "emulated H100",
               emulated.capability,
               emulated.multiprocessors,
               emulation::SHARED_PER_BLOCK,
               emulation::SHARED_PER_MULTIPROCESSOR,
               50 << 20,
               false,
               emulated.memory_bytes,
               1980,
               3352e3};
    return index ? INVALID_DEVICE : 0;
}

int tfuse_cuda_enter(int index, tfuse_cuda_visit * /*visit*/) {
    if (emulated.driver_error) return emulated.driver_error;
    if (index) return INVALID_DEVICE;
    visits++;
    return 0;
}

void tfuse_cuda_leave(const tfuse_cuda_visit * /*visit*/) {
    require_device();
    visits--;
}

int tfuse_cuda_code_architecture(int *architecture) {
    *architecture = emulated.capability;
    return 0;
}

// ---- Memory

int tfuse_cuda_allocate(int /*index*/, size_t bytes, void **memory) {
    return allocate(bytes, false, memory);
}

void tfuse_cuda_release(int /*index*/, void *memory) {
    release(memory);
}

int tfuse_cuda_copy(int /*index*/, void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
    return 0;
}

int tfuse_cuda_clear(int /*index*/, void *memory, size_t bytes) {
    memset(memory, 0, bytes);
    return 0;
}

int tfuse_cuda_allocate_pinned(size_t bytes, void **memory) {
    require_device();
    return allocate(bytes, true, memory);
}

void tfuse_cuda_release_pinned(void *memory) {
    require_device();
    release(memory);
}

bool tfuse_cuda_is_pinned(const void *memory, size_t bytes) {
    Lock lock(mutex);
    auto after = allocations.upper_bound(memory);
    if (after == allocations.begin()) return false;
    const auto &[start, allocation] = *--after;
    return allocation.pinned &&
           static_cast<const char *>(memory) + bytes <= static_cast<const char *>(start) + allocation.bytes;
}

// ---- Streams, graphs and timers

int tfuse_cuda_stream_create(void **stream) {
    require_device();
    *stream = new Stream{};
    return 0;
}

void tfuse_cuda_stream_evict_first(int /*index*/, void * /*stream*/, void * /*memory*/, size_t /*bytes*/) {}

void tfuse_cuda_stream_destroy(void *stream) {
    delete static_cast<Stream *>(stream);
}

int tfuse_cuda_stream_wait(void *stream) {
    Lock lock(mutex);
    Stream &target = stream_of(stream);
    if (target.capturing) return NOT_WHILE_CAPTURING;
    for (const auto &work : target.queued) work();
    target.queued.clear();
    return 0;
}

int tfuse_cuda_copy_on(void *stream, void *to, const void *from, size_t bytes) {
    return emulation::submit(stream, [=] { memcpy(to, from, bytes); });
}

// In a capture, the first call forks a branch and the second joins it.
int tfuse_cuda_stream_follow(void *waiter, void *leader) {
    Stream &first = stream_of(leader);
    if (!first.capturing) return tfuse_cuda_stream_wait(leader);
    if (!stream_of(waiter).capturing) return tfuse_cuda_capture_begin(waiter);
    for (const auto &work : first.captured) emulation::submit(waiter, work);
    first.captured.clear();
    first.capturing = false;
    return 0;
}

int tfuse_cuda_capture_begin(void *stream) {
    if (stream_of(stream).capturing) return NOT_WHILE_CAPTURING;
    stream_of(stream).capturing = true;
    return 0;
}

int tfuse_cuda_capture_end(void *stream, void **graph) {
    Stream &target = stream_of(stream);
    target.capturing = false;
    auto *work = new Work;
    work->swap(target.captured);
    *graph = work;
    return 0;
}

int tfuse_cuda_graph_launch(void *graph, void *stream) {
    if (stream_of(stream).capturing) return NOT_WHILE_CAPTURING;
    for (const auto &work : *static_cast<Work *>(graph)) emulation::submit(stream, work);
    return emulated.launches_block ? tfuse_cuda_stream_wait(stream) : 0;
}

void tfuse_cuda_graph_destroy(void *graph) {
    delete static_cast<Work *>(graph);
}

// One replay stands for all.
int tfuse_cuda_graph_time(void *graph, void *stream, int /*replays*/, double *microseconds) {
    int code = tfuse_cuda_stream_wait(stream);
    auto start = std::chrono::steady_clock::now();
    if (!code) code = tfuse_cuda_graph_launch(graph, stream);
    if (!code) code = tfuse_cuda_stream_wait(stream);
    *microseconds =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    return code;
}

void tfuse_cuda_range_begin(const char * /*name*/) {}
void tfuse_cuda_range_end(void) {}
