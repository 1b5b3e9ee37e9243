// Conversions between what callers hold and channels-last tensors. Reads and writes of the caller's side are
// contiguous across a warp, since they may cross the PCIe bus.
#include "kernels/cuda/ops/transfer.h"

#include "kernels/cuda/tile/octet.cuh"

namespace {

DEVICE void store_four(float *address, float4 x) {
    *reinterpret_cast<float4 *>(address) = x;
}

DEVICE void store_four(Half *address, float4 x) {
    *reinterpret_cast<uint2 *>(address) = {pack_halves(x.x, x.y), pack_halves(x.z, x.w)};
}

template <class T>
DEVICE void store_colour(const tfuse_tensor &tensor, unsigned pixel, const tfuse_cuda_normalization &rule,
                         int red, int green, int blue) {
    auto normal = [&](int byte, int c) { return static_cast<float>(byte) * rule.scale[c] + rule.shift[c]; };
    if (rule.grey) red = green = blue = tfuse_luma(red, green, blue);
    float4 x = {normal(rule.reversed ? blue : red, 0), normal(green, 1),
                normal(rule.reversed ? red : blue, 2), 0};
    T *address = address_of<T>(tensor, pixel, 0);
    if (tensor.pitch == 4) return store_four(address, x);
    store(address, {{x.x, x.y, x.z}}, 8);
}

// ---- Planes of floats

struct Planes {
    tfuse_tensor tensor;
    float *planes;
    int *overflowed;
};

// A thread takes four channels of a pixel, and its neighbour the next pixel's.
template <class T> __global__ void from_planes(Planes job) {
    allow_next_kernel();
    const tfuse_tensor &tensor = job.tensor;
    unsigned area = tensor.h * tensor.w, spot = grid_index() % area, quartet = grid_index() / area;
    size_t image = quartet / (tensor.pitch / 4);
    int channel = static_cast<int>(quartet % (tensor.pitch / 4)) * 4;
    wait_for_previous_kernel();
    if (image >= static_cast<size_t>(tensor.n)) return;
    auto value = [&](int c) { return c < tensor.c ? job.planes[(image * tensor.c + c) * area + spot] : 0; };
    store_four(address_of<T>(tensor, image * area + spot, channel),
               {value(channel), value(channel + 1), value(channel + 2), value(channel + 3)});
}

template <class T> __global__ void to_planes(Planes job) {
    allow_next_kernel();
    const tfuse_tensor &tensor = job.tensor;
    unsigned area = tensor.h * tensor.w, spot = grid_index() % area, plane = grid_index() / area;
    size_t image = plane / tensor.c;
    wait_for_previous_kernel();
    if (image >= static_cast<size_t>(tensor.n)) return;
    const float value =
        load_one(address_of<T>(tensor, image * area + spot, static_cast<int>(plane % tensor.c)));
    job.planes[grid_index()] = value;
    if (!(fabsf(value) < INFINITY)) *job.overflowed = 1;
}

// ---- RGB bytes. A thread block fetches its pixels 16 bytes at a time, and takes them apart in shared
// memory.

constexpr unsigned RUN_PIXELS = TFUSE_CUDA_RUN_BYTES / 3;
static_assert(TFUSE_CUDA_RUN_BYTES <= 16 * PLAIN_THREADS);

struct Bytes {
    tfuse_tensor tensor;
    const unsigned char *rgb;
    tfuse_cuda_progress *progress;
    tfuse_cuda_normalization normalization;
};

// A try crosses the bus, so it gives up after a millisecond or two.
DEVICE void await_run(tfuse_cuda_progress *progress) {
    NO_UNROLL
    for (int tries = 0; tries < 1024; tries++)
        if (acquire_from_host(&progress[blockIdx.x].is_written)) return;
    progress->was_late = 1;
}

template <class T> __global__ void from_bytes(Bytes job) {
    allow_next_kernel();
    unsigned first = blockIdx.x * RUN_PIXELS, left = pixel_count(job.tensor) - first;
    unsigned pixels = left < RUN_PIXELS ? left : RUN_PIXELS, offset = threadIdx.x * 16;
    const unsigned char *source = job.rgb + size_t{first} * 3;
    auto *run = reinterpret_cast<unsigned char *>(shared_memory());
    wait_for_previous_kernel();
    if (job.progress) {
        if (!threadIdx.x) await_run(job.progress);
        block_barrier();
    }

    if (offset + 16 <= 3 * pixels)
        *reinterpret_cast<uint4 *>(run + offset) = *reinterpret_cast<const uint4 *>(source + offset);
    unsigned tail = 3 * pixels / 16 * 16 + threadIdx.x;
    if (tail < 3 * pixels) run[tail] = source[tail];
    block_barrier();
    for (unsigned i = threadIdx.x; i < pixels; i += PLAIN_THREADS)
        store_colour<T>(job.tensor, first + i, job.normalization, run[3 * i], run[3 * i + 1], run[3 * i + 2]);
}

// ---- Pictures of any size. Pillow filters along one axis, rounds to bytes, and then filters along the
// other, with weights that it works out in double precision and rounds to 22 bits. A thread does both passes
// for one pixel of the output, so that no size of picture needs memory for the lines between them. A thread
// block takes a square of pixels, and shares the weights of its rows and columns, since most cards are slow
// at doubles.

constexpr int WEIGHT_BITS = 22, ROUNDING = 1 << (WEIGHT_BITS - 1);
constexpr int SQUARE = 16, KEPT_WEIGHTS = 127; // odd, for the banks
static_assert(SQUARE * SQUARE == PLAIN_THREADS);

DEVICE double sinc(double x) {
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

// The taps that make one output along one axis.
struct Filter {
    int reach, first, end;
    double center, narrowing, total = 0;

    DEVICE Filter(int filter_reach, int size, int resized, int at) : reach(filter_reach) {
        double scale = static_cast<double>(size) / resized, widening = scale > 1 ? scale : 1;
        double support = reach * widening;
        center = (at + 0.5) * scale;
        narrowing = 1 / widening;
        first = static_cast<int>(fmax(center - support + 0.5, 0.0));
        end = static_cast<int>(fmin(center + support + 0.5, static_cast<double>(size)));
        if (reach ==
            TFUSE_CUDA_NEAREST) { // Pillow walks there in steps, which round otherwise than a product
            double walked = scale / 2;
            for (int i = 0; i < at; i++) walked += scale;
            first = static_cast<int>(fmin(walked, size - 1.0));
            end = first + 1;
        }
        for (int tap = first; tap < end; tap++) total += curve(tap);
    }

    DEVICE double curve(int tap) const {
        double x = fabs((tap - center + 0.5) * narrowing);
        if (reach == TFUSE_CUDA_NEAREST) return 1;
        if (x >= reach) return 0;
        if (reach == TFUSE_CUDA_BILINEAR) return 1 - x;
        if (reach == TFUSE_CUDA_LANCZOS) return sinc(x) * sinc(x / 3);
        return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
    }

    DEVICE int weight(int tap) const {
        double scaled = curve(tap) / total * (1 << WEIGHT_BITS);
        return static_cast<int>(scaled < 0 ? scaled - 0.5 : scaled + 0.5);
    }
};

// Of the square's rows, and then of its columns.
struct Taps {
    Filter filters[2 * SQUARE];
    int weights[2 * SQUARE][KEPT_WEIGHTS];

    // For the whole thread block. The corner is in the resized picture.
    DEVICE void prepare(const tfuse_cuda_picture &picture, int reach, int top, int left) {
        const int own = static_cast<int>(threadIdx.x) % (2 * SQUARE);
        const bool is_row = own < SQUARE;
        const int resized = is_row ? picture.resized_height : picture.resized_width,
                  at = min(max((is_row ? top : left) + own % SQUARE, 0), resized - 1);
        if (threadIdx.x < 2 * SQUARE)
            filters[own] = Filter(reach, is_row ? picture.height : picture.width, resized, at);
        block_barrier();
        const Filter filter = filters[own];
        for (int i = static_cast<int>(threadIdx.x) / (2 * SQUARE);
             i < min(filter.end - filter.first, KEPT_WEIGHTS); i += PLAIN_THREADS / (2 * SQUARE))
            weights[own][i] = filter.weight(filter.first + i);
        block_barrier();
    }

    DEVICE int weight(int filter, int index) const {
        return index < KEPT_WEIGHTS ? weights[filter][index]
                                    : filters[filter].weight(filters[filter].first + index);
    }
};

struct Colour {
    int sums[3] = {ROUNDING, ROUNDING, ROUNDING};

    DEVICE void add(int weight, int red, int green, int blue) {
        sums[0] += weight * red;
        sums[1] += weight * green;
        sums[2] += weight * blue;
    }

    DEVICE int byte(int c) const { return tfuse_clamp_byte(sums[c] >> WEIGHT_BITS); }
};

DEVICE tfuse_rgb colour_at(const tfuse_cuda_picture &picture, int y, int x) {
    if (!picture.pixels) return tfuse_yuv_at(&picture.frame, y, x);
    const unsigned char *pixel = picture.pixels + y * picture.down + x * picture.across;
    return {pixel[picture.offsets[0]], pixel[picture.offsets[1]], pixel[picture.offsets[2]]};
}

DEVICE Colour resample(const tfuse_cuda_picture &picture, const Taps &taps, bool grey) {
    constexpr int LINES = 8; // whose loads are on their way together
    const int down = static_cast<int>(threadIdx.x) / SQUARE,
              across = SQUARE + static_cast<int>(threadIdx.x) % SQUARE;
    const int early = picture.down_first ? down : across, late = picture.down_first ? across : down;
    const int first_tap = taps.filters[early].first, end_tap = taps.filters[early].end,
              first_line = taps.filters[late].first, end_line = taps.filters[late].end;
    Colour result;
    for (int line = first_line; line < end_line; line += LINES) {
        Colour lines[LINES];
        for (int tap = first_tap; tap < end_tap; tap++) {
            int weight = taps.weight(early, tap - first_tap);
            UNROLL
            for (int i = 0; i < LINES; i++) {
                if (line + i >= end_line) break;
                auto [red, green, blue] = colour_at(picture, picture.down_first ? tap : line + i,
                                                    picture.down_first ? line + i : tap);
                if (grey) red = green = blue = tfuse_luma(red, green, blue);
                lines[i].add(weight, red, green, blue);
            }
        }
        UNROLL
        for (int i = 0; i < LINES; i++)
            if (line + i < end_line)
                result.add(taps.weight(late, line + i - first_line), lines[i].byte(0), lines[i].byte(1),
                           lines[i].byte(2));
    }
    return result;
}

struct Pictures {
    tfuse_tensor tensor;
    unsigned squares_down, squares_across;
    tfuse_cuda_resizing resizing;
};

// To a tensor of type T, which is normalised unless it is of bytes.
template <class T> __global__ void from_pictures(Pictures job) {
    allow_next_kernel();
    const tfuse_cuda_resizing &resizing = job.resizing;
    const unsigned band = blockIdx.x / job.squares_across, image = band / job.squares_down;
    const int top = static_cast<int>(band % job.squares_down) * SQUARE,
              left = static_cast<int>(blockIdx.x % job.squares_across) * SQUARE;
    const tfuse_cuda_picture picture = resizing.pictures[image];
    auto &taps = *reinterpret_cast<Taps *>(shared_memory());
    taps.prepare(picture, resizing.reach, top + picture.top, left + picture.left);
    wait_for_previous_kernel();

    const Position at = {image, top + static_cast<int>(threadIdx.x) / SQUARE,
                         left + static_cast<int>(threadIdx.x) % SQUARE};
    if (!is_inside(job.tensor, at)) return;
    const int y = at.y + picture.top, x = at.x + picture.left;
    int red = resizing.border[0], green = resizing.border[1], blue = resizing.border[2];
    if (y >= 0 && y < picture.resized_height && x >= 0 && x < picture.resized_width) {
        const Colour colour = resample(picture, taps, resizing.normalization.grey);
        red = colour.byte(0), green = colour.byte(1), blue = colour.byte(2);
    }
    if constexpr (std::is_same_v<T, unsigned char>) {
        T *out = address_of<T>(job.tensor, pixel_at(job.tensor, at), 0);
        out[0] = red, out[1] = green, out[2] = blue;
    } else {
        store_colour<T>(job.tensor, pixel_at(job.tensor, at), resizing.normalization, red, green, blue);
    }
}

int launch_pictures(void (*kernel)(Pictures), const tfuse_cuda_queue *queue,
                    const tfuse_cuda_resizing *resizing, const tfuse_tensor &tensor) {
    const auto down = static_cast<unsigned>(divide_up(tensor.h, SQUARE)),
               across = static_cast<unsigned>(divide_up(tensor.w, SQUARE));
    return launch(kernel, tensor.n * down * across, PLAIN_THREADS, sizeof(Taps), queue,
                  {tensor, down, across, *resizing});
}

} // namespace

int tfuse_cuda_from_planes(const tfuse_cuda_queue *queue, const float *planes, const tfuse_tensor *tensor) {
    return launch_threads(is_half(*tensor) ? from_planes<Half> : from_planes<float>,
                          tfuse_tensor_pixels(tensor) * (tensor->pitch / 4), queue,
                          {*tensor, const_cast<float *>(planes)});
}

int tfuse_cuda_to_planes(const tfuse_cuda_queue *queue, const tfuse_tensor *tensor, float *planes,
                         int *overflowed) {
    return launch_threads(is_half(*tensor) ? to_planes<Half> : to_planes<float>,
                          tfuse_tensor_pixels(tensor) * tensor->c, queue, {*tensor, planes, overflowed});
}

int tfuse_cuda_from_bytes(const tfuse_cuda_queue *queue, const unsigned char *rgb,
                          tfuse_cuda_progress *progress, const tfuse_cuda_normalization *normalization,
                          const tfuse_tensor *tensor) {
    size_t pixels = tfuse_tensor_pixels(tensor);
    if (pixels > INT_MAX) return TFUSE_CUDA_TOO_LARGE;
    return launch_threads(is_half(*tensor) ? from_bytes<Half> : from_bytes<float>,
                          divide_up(pixels, RUN_PIXELS) * PLAIN_THREADS, queue,
                          {*tensor, rgb, progress, *normalization}, PLAIN_THREADS, TFUSE_CUDA_RUN_BYTES);
}

int tfuse_cuda_from_pictures(const tfuse_cuda_queue *queue, const tfuse_cuda_resizing *resizing,
                             const tfuse_tensor *tensor) {
    return launch_pictures(is_half(*tensor) ? from_pictures<Half> : from_pictures<float>, queue, resizing,
                           *tensor);
}

int tfuse_cuda_fit_pictures(const tfuse_cuda_queue *queue, const tfuse_cuda_resizing *resizing, int count,
                            int height, int width, unsigned char *rgb) {
    tfuse_tensor bytes = {rgb};
    bytes.n = count, bytes.h = height, bytes.w = width, bytes.c = bytes.pitch = 3;
    return launch_pictures(from_pictures<unsigned char>, queue, resizing, bytes);
}
