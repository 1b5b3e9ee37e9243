// The CUDA runtime behind C functions. The tests' host emulation replaces this file.
#include "kernels/cuda/runtime.h"

#include "kernels/cuda/toolkit.cuh"

#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <cuda_runtime.h>
#include <pthread.h>

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name) (void)(name)
#define nvtxRangePop()
#endif

static_assert(int(TFUSE_CUDA_OUT_OF_MEMORY) == int(cudaErrorMemoryAllocation));
static_assert(int(TFUSE_CUDA_NOT_RESIDENT) == int(cudaErrorCooperativeLaunchTooLarge));

namespace {

// cudaSetDevice could not put the caller's device back without starting to use it, at the cost of hundreds of
// megabytes there. The driver's stack of contexts can.
struct {
    decltype(&cuDevicePrimaryCtxRetain) retain;
    decltype(&cuDeviceGet) device;
    decltype(&cuCtxPushCurrent) push;
    decltype(&cuCtxPopCurrent) pop;
    decltype(&cuTensorMapEncodeTiled) map_boxes; // these two are absent before CUDA 12
    decltype(&cuTensorMapEncodeIm2col) map_walk;
} driver;

// What the process keeps of each device that it has used.
struct DeviceState {
    CUcontext context;
    cudaStream_t stream; // for allocating and copying
    bool has_pools;
} devices[MAX_DEVICES];

// cudaFreeHost waits for the whole device, so pinned blocks are never given back.
struct PinnedBlock {
    PinnedBlock *next;
    void *memory;
    size_t bytes;
    bool taken;
} * pinned_blocks;

pthread_mutex_t state_mutex = PTHREAD_MUTEX_INITIALIZER;

struct StateLock {
    StateLock() { pthread_mutex_lock(&state_mutex); }
    ~StateLock() { pthread_mutex_unlock(&state_mutex); }
};

int load_driver() {
    StateLock lock;
    if (driver.pop) return 0;
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    bool found = find(library, "cuDevicePrimaryCtxRetain", &driver.retain) &&
                 find(library, "cuDeviceGet", &driver.device) &&
                 find(library, "cuCtxPushCurrent_v2", &driver.push) &&
                 find(library, "cuCtxPopCurrent_v2", &driver.pop);
    if (found && find(library, "cuTensorMapEncodeTiled", &driver.map_boxes))
        find(library, "cuTensorMapEncodeIm2col", &driver.map_walk);
    return found ? 0 : TFUSE_CUDA_NO_DRIVER;
}

// A program that links the static library shares our runtime, and would meet our error in its own next check.
int handled(cudaError_t code) {
    if (code) cudaGetLastError();
    return code;
}

int attribute(cudaDeviceAttr name, int index) {
    int value = 0;
    return handled(cudaDeviceGetAttribute(&value, name, index)) ? 0 : value;
}

// The driver's error codes have the runtime's numbers.
int retain_context(int index) {
    StateLock lock;
    if (devices[index].context) return 0;
    CUdevice device;
    if (int code = driver.device(&device, index)) return code;
    return driver.retain(&devices[index].context, device);
}

int start_service(int index) {
    StateLock lock;
    DeviceState &state = devices[index];
    if (state.stream) return 0;
    state.has_pools = attribute(cudaDevAttrMemoryPoolsSupported, index);
    return handled(cudaStreamCreateWithFlags(&state.stream, cudaStreamNonBlocking));
}

// Runs a call on the device's service stream and waits for it.
template <class Call> int serve(int index, Call call) {
    tfuse_cuda_visit visit;
    if (int code = tfuse_cuda_enter(index, &visit)) return code;
    int code = start_service(index);
    if (!code) code = handled(call(devices[index].stream));
    if (!code) code = handled(cudaStreamSynchronize(devices[index].stream));
    tfuse_cuda_leave(&visit);
    return code;
}

bool is_mapped(const void *address) {
    cudaPointerAttributes facts;
    return !handled(cudaPointerGetAttributes(&facts, address)) && facts.type == cudaMemoryTypeHost &&
           facts.devicePointer == address;
}

// Calls one of the driver's two encoders, which differ only in what `shape` stands for.
template <class Encode, class... Shape>
int encode_map(Encode encode, const tfuse_cuda_array *array, tfuse_tensor_map *map, Shape... shape) {
    if (!encode) return TFUSE_CUDA_OLD_DRIVER;
    const auto type = array->element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                      : array->element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                  : CU_TENSOR_MAP_DATA_TYPE_UINT32;
    const auto swizzle = array->swizzle == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                         : array->swizzle == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                         : array->swizzle == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                : CU_TENSOR_MAP_SWIZZLE_NONE;
    CUtensorMap aligned;
    const int code = encode(&aligned, type, 4, array->data, array->extent, array->stride, shape...,
                            CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (!code) memcpy(map, &aligned, sizeof *map);
    return code;
}

__global__ void empty_kernel() {}

} // namespace

const char *tfuse_cuda_error_text(int code) {
    return cudaGetErrorString(static_cast<cudaError_t>(code));
}

int tfuse_cuda_version(void) {
    return CUDART_VERSION / 1000;
}

// ---- Devices

int tfuse_cuda_count_devices(int *count) {
    *count = 0;
    if (int code = load_driver()) return code;
    int code = handled(cudaGetDeviceCount(count));
    if (*count > MAX_DEVICES) *count = MAX_DEVICES;
    return code == cudaErrorInsufficientDriver ? TFUSE_CUDA_OLD_DRIVER : code;
}

int tfuse_cuda_describe(int index, tfuse_cuda_device *device) {
    cudaDeviceProp facts;
    if (int code = handled(cudaGetDeviceProperties(&facts, index))) return code;
    device->index = index;
    snprintf(device->name, sizeof device->name, "%s", facts.name);
    device->capability = facts.major * 10 + facts.minor;
    device->multiprocessors = facts.multiProcessorCount;
    device->shared_per_block = static_cast<int>(facts.sharedMemPerBlockOptin);
    device->shared_per_multiprocessor = static_cast<int>(facts.sharedMemPerMultiprocessor);
    device->l2_bytes = facts.l2CacheSize;
    int driver_version = 0;
    cudaDriverGetVersion(&driver_version);
    device->has_small_arguments = CUDART_VERSION < 12010 || driver_version < 12010;
    device->memory_bytes = facts.totalGlobalMem;
    device->megahertz = attribute(cudaDevAttrClockRate, index) / 1e3;
    double transfers = 2 * (attribute(cudaDevAttrMemoryClockRate, index) / 1e3); // on both edges of the clock
    device->bytes_per_microsecond = transfers * facts.memoryBusWidth / 8;
    if (!(device->megahertz * transfers > 0)) device->megahertz = 1000, device->bytes_per_microsecond = 2e5;
    return 0;
}

int tfuse_cuda_enter(int index, tfuse_cuda_visit *visit) {
    int count;
    if (int code = tfuse_cuda_count_devices(&count)) return code;
    if (index < 0 || index >= count) return cudaErrorInvalidDevice;
    if (int code = retain_context(index)) return code;
    if (int code = driver.push(devices[index].context)) return code;
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    int code = handled(cudaThreadExchangeStreamCaptureMode(&mode));
    visit->capture_mode = mode;
    CUcontext popped;
    if (code) driver.pop(&popped);
    return code;
}

void tfuse_cuda_leave(const tfuse_cuda_visit *visit) {
    auto mode = static_cast<cudaStreamCaptureMode>(visit->capture_mode);
    cudaThreadExchangeStreamCaptureMode(&mode);
    CUcontext popped;
    driver.pop(&popped);
}

int tfuse_cuda_code_architecture(int *architecture) {
    cudaFuncAttributes facts = {};
    int code = handled(cudaFuncGetAttributes(&facts, reinterpret_cast<const void *>(empty_kernel)));
    *architecture = facts.ptxVersion;
    return code;
}

// ---- Memory. Unlike cudaFree, freeing to a pool waits for no other stream.

int tfuse_cuda_allocate(int index, size_t bytes, void **memory) {
    return serve(index, [=](cudaStream_t stream) {
        return devices[index].has_pools ? cudaMallocAsync(memory, bytes, stream) : cudaMalloc(memory, bytes);
    });
}

void tfuse_cuda_release(int index, void *memory) {
    if (!memory) return;
    serve(index, [=](cudaStream_t stream) {
        return devices[index].has_pools ? cudaFreeAsync(memory, stream) : cudaFree(memory);
    });
}

int tfuse_cuda_copy(int index, void *to, const void *from, size_t bytes) {
    return serve(index, [=](cudaStream_t stream) {
        return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
    });
}

int tfuse_cuda_clear(int index, void *memory, size_t bytes) {
    return serve(index, [=](cudaStream_t stream) { return cudaMemsetAsync(memory, 0, bytes, stream); });
}

int tfuse_cuda_allocate_pinned(size_t bytes, void **memory) {
    size_t rounded = 1 << 16; // to a power of two, so that there are few sizes to keep
    while (rounded && rounded < bytes) rounded *= 2;
    if (!rounded) return TFUSE_CUDA_OUT_OF_MEMORY;

    StateLock lock;
    PinnedBlock *block = pinned_blocks;
    while (block && (block->taken || block->bytes != rounded)) block = block->next;
    if (!block) {
        block = static_cast<PinnedBlock *>(malloc(sizeof *block));
        if (!block) return TFUSE_CUDA_OUT_OF_MEMORY;
        *block = {pinned_blocks, nullptr, rounded};
        if (int code = handled(
                cudaHostAlloc(&block->memory, rounded, cudaHostAllocPortable | cudaHostAllocMapped))) {
            free(block);
            return code;
        }
        pinned_blocks = block;
    }
    block->taken = true;
    *memory = block->memory;
    return 0;
}

void tfuse_cuda_release_pinned(void *memory) {
    StateLock lock;
    for (PinnedBlock *block = pinned_blocks; block; block = block->next)
        if (block->memory == memory) block->taken = false;
}

bool tfuse_cuda_is_pinned(const void *memory, size_t bytes) {
    return is_mapped(memory) && is_mapped(static_cast<const char *>(memory) + bytes - 1);
}

// ---- Tensor maps

int tfuse_cuda_map_boxes(const tfuse_cuda_array *array, const int box[4], tfuse_tensor_map *map) {
    const cuuint32_t steps[] = {1, 1, 1, 1};
    return encode_map(driver.map_boxes, array, map, reinterpret_cast<const cuuint32_t *>(box), steps);
}

int tfuse_cuda_map_walk(const tfuse_cuda_array *array, const tfuse_cuda_walk *walk, tfuse_tensor_map *map) {
    cuuint32_t steps[] = {1, 1, 1, 1};
    int beyond[2]; // from the map's last pixel to the walk's
    for (int i = 0; i < 2; i++) {
        steps[1 + i] = walk->step[i];
        beyond[i] = walk->first[i] + (walk->count[i] - 1) * walk->step[i] + 1 -
                    static_cast<int>(array->extent[1 + i]);
    }
    return encode_map(driver.map_walk, array, map, walk->first, beyond, walk->channels, walk->pixels, steps);
}

// ---- Streams, graphs and timers

int tfuse_cuda_stream_create(void **stream) {
    cudaStream_t created = nullptr;
    int code = handled(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
    *stream = created;
    return code;
}

void tfuse_cuda_stream_destroy(void *stream) {
    if (stream) cudaStreamDestroy(static_cast<cudaStream_t>(stream));
}

int tfuse_cuda_stream_wait(void *stream) {
    return handled(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
}

void tfuse_cuda_stream_evict_first(int index, void *stream, void *memory, size_t bytes) {
    if (bytes > static_cast<size_t>(attribute(cudaDevAttrMaxAccessPolicyWindowSize, index))) return;
    cudaStreamAttrValue value = {};
    value.accessPolicyWindow = {memory, bytes, 1, cudaAccessPropertyStreaming, cudaAccessPropertyStreaming};
    handled(cudaStreamSetAttribute(static_cast<cudaStream_t>(stream), cudaStreamAttributeAccessPolicyWindow,
                                   &value));
}

int tfuse_cuda_copy_on(void *stream, void *to, const void *from, size_t bytes) {
    return handled(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)));
}

int tfuse_cuda_capture_begin(void *stream) {
    return handled(cudaStreamBeginCapture(static_cast<cudaStream_t>(stream), cudaStreamCaptureModeRelaxed));
}

int tfuse_cuda_capture_end(void *stream, void **graph) {
    cudaGraph_t captured = nullptr;
    cudaGraphExec_t runnable = nullptr;
    int code = handled(cudaStreamEndCapture(static_cast<cudaStream_t>(stream), &captured));
    if (!code) code = handled(cudaGraphInstantiateWithFlags(&runnable, captured, 0));
    if (captured) cudaGraphDestroy(captured);
    *graph = code ? nullptr : runnable;
    return code;
}

int tfuse_cuda_stream_follow(void *waiter, void *leader) {
    cudaEvent_t event = nullptr;
    int code = handled(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    if (!code) code = handled(cudaEventRecord(event, static_cast<cudaStream_t>(leader)));
    if (!code) code = handled(cudaStreamWaitEvent(static_cast<cudaStream_t>(waiter), event, 0));
    if (event) cudaEventDestroy(event);
    return code;
}

int tfuse_cuda_graph_launch(void *graph, void *stream) {
    return handled(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), static_cast<cudaStream_t>(stream)));
}

void tfuse_cuda_graph_destroy(void *graph) {
    if (graph) cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(graph));
}

int tfuse_cuda_graph_time(void *graph, void *stream, int replays, double *microseconds) {
    cudaEvent_t start = nullptr, stop = nullptr;
    float milliseconds = 0;
    int code = handled(cudaEventCreate(&start));
    if (!code) code = handled(cudaEventCreate(&stop));
    if (!code) code = handled(cudaEventRecord(start, static_cast<cudaStream_t>(stream)));
    for (int i = 0; !code && i < replays; i++) code = tfuse_cuda_graph_launch(graph, stream);
    if (!code) code = handled(cudaEventRecord(stop, static_cast<cudaStream_t>(stream)));
    if (!code) code = handled(cudaEventSynchronize(stop));
    if (!code) code = handled(cudaEventElapsedTime(&milliseconds, start, stop));
    if (start) cudaEventDestroy(start);
    if (stop) cudaEventDestroy(stop);
    *microseconds = 1e3 * milliseconds / replays;
    return code;
}

void tfuse_cuda_range_begin(const char *name) {
    nvtxRangePushA(name);
}

void tfuse_cuda_range_end(void) {
    nvtxRangePop();
}
