// From a JPEG's coefficients to RGB, with libjpeg's integer transform, its smoothing of chroma and its
// rounding.
#include "kernels/colour.h"
#include "kernels/cuda/ops/jpeg.h"
#include "kernels/cuda/tile/octet.cuh"

namespace {

// Each photo has as many thread blocks as the largest needs.
struct Photos {
    const tfuse_cuda_jpeg *photos;
    unsigned share;
};

// ---- Blocks. A thread takes one.

// libjpeg's vector code saturates where its plain code wraps, but only at values that no picture gives.
struct Range {
    bool kept = true;

    DEVICE int operator()(int value, int limit) {
        const int clamped = min(max(value, -limit), limit - 1);
        kept &= clamped == value;
        return clamped;
    }
};

// The inverse cosine transform of Loeffler, Ligtenberg and Moschytz, in place. Factors have 13 bits after the
// point.
template <int STRIDE, int SHIFT> DEVICE void transform(int *x) {
    const int x0 = x[0], x1 = x[STRIDE], x2 = x[2 * STRIDE], x3 = x[3 * STRIDE], x4 = x[4 * STRIDE],
              x5 = x[5 * STRIDE], x6 = x[6 * STRIDE], x7 = x[7 * STRIDE];
    const int sum = (x0 + x4) * 8192 + (1 << (SHIFT - 1)), difference = (x0 - x4) * 8192 + (1 << (SHIFT - 1));
    const int wide = (x2 + x6) * 4433 + x2 * 6270, narrow = (x2 + x6) * 4433 - x6 * 15137;
    const int even[] = {sum + wide, difference + narrow, difference - narrow, sum - wide};

    const int common = (x1 + x3 + x5 + x7) * 9633, a = (x1 + x7) * -7373, b = (x3 + x5) * -20995,
              c = common - (x3 + x7) * 16069, d = common - (x1 + x5) * 3196;
    const int odd[] = {x1 * 12299 + a + d, x3 * 25172 + b + c, x5 * 16819 + b + d, x7 * 2446 + a + c};
    UNROLL
    for (int i = 0; i < 4; i++)
        x[i * STRIDE] = (even[i] + odd[i]) >> SHIFT, x[(7 - i) * STRIDE] = (even[i] - odd[i]) >> SHIFT;
}

DEVICE void load_block(const int16_t *coefficients, const uint16_t *steps, int (&x)[64], Range &range) {
    constexpr int zigzag[] = {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,
                              12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13, 6,  7,  14, 21, 28,
                              35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,
                              58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};
    UNROLL
    for (int octet = 0; octet < 8; octet++) {
        const uint4 loaded = reinterpret_cast<const uint4 *>(coefficients)[octet];
        const uint32_t pairs[] = {loaded.x, loaded.y, loaded.z, loaded.w};
        UNROLL
        for (int i = 0; i < 8; i++) {
            const int at = zigzag[8 * octet + i];
            x[at] = range(static_cast<int16_t>(pairs[i / 2] >> i % 2 * 16) * steps[at], 1 << 13);
        }
    }
}

__global__ void blocks_to_planes(Photos job) {
    allow_next_kernel();
    wait_for_previous_kernel();
    const tfuse_cuda_jpeg &photo = job.photos[blockIdx.x / job.share];
    const tfuse_plain_jpeg &form = photo.form;
    const int index = static_cast<int>(blockIdx.x % job.share * PLAIN_THREADS + threadIdx.x);
    const int unit = index / form.unit_blocks, block = index % form.unit_blocks;
    if (unit >= form.units) return;
    const int component = max(block - form.luma_blocks + 1, 0), pitch = photo.pitches[component];
    int row = unit / form.units_across, column = unit % form.units_across;
    if (!component && form.halved_across) column = 2 * column + block % 2;
    if (!component && form.halved_down) row = 2 * row + block / 2;
    unsigned char *out = photo.planes[component] + (static_cast<size_t>(row) * pitch + column) * 8;

    int x[64];
    Range range;
    load_block(photo.coefficients + static_cast<size_t>(index) * 64, form.steps[component], x, range);
    UNROLL
    for (int i = 0; i < 8; i++) transform<8, 11>(x + i);
    UNROLL
    for (int &value : x) value = range(value, 1 << 14);
    UNROLL
    for (int y = 0; y < 64; y += 8, out += pitch) {
        transform<1, 18>(x + y);
        uint32_t words[2] = {};
        UNROLL
        for (int i = 0; i < 8; i++)
            words[i / 4] |= static_cast<uint32_t>(tfuse_clamp_byte(range(x[y + i], 1 << 9) + 128))
                            << i % 4 * 8;
        *reinterpret_cast<uint2 *>(out) = {words[0], words[1]};
    }
    if (!range.kept) *photo.doubtful = 1;
}

// ---- Colours. A thread block takes a row.

struct Chroma {
    int height, width, pitch;
    bool halved_down, halved_across;
};

// Along a halved axis, the second nearest sample. At an edge it is the nearest.
DEVICE int second_nearest(int at, int length) {
    return min(max(at / 2 + (at % 2 ? 1 : -1), 0), (length - 1) / 2);
}

// Three parts of the nearest sample to one of the second nearest, along each halved axis.
DEVICE int chroma_at(const Chroma &photo, const unsigned char *plane, int y, int x) {
    const int pitch = photo.pitch, near = x / 2, far = second_nearest(x, photo.width);
    if (!photo.halved_across) return plane[y * pitch + x];
    if (!photo.halved_down) return (3 * plane[y * pitch + near] + plane[y * pitch + far] + 1 + x % 2) >> 2;
    const int row = y / 2 * pitch, other = second_nearest(y, photo.height) * pitch;
    return (9 * plane[row + near] + 3 * (plane[other + near] + plane[row + far]) + plane[other + far] + 8 -
            x % 2) >>
           4;
}

__global__ void planes_to_rgb(Photos job) {
    allow_next_kernel();
    wait_for_previous_kernel();
    const tfuse_cuda_jpeg &photo = job.photos[blockIdx.x / job.share];
    const tfuse_plain_jpeg &form = photo.form;
    const int y = static_cast<int>(blockIdx.x % job.share);
    if (form.grey || y >= form.height) return;
    const Chroma chroma = {form.height, form.width, photo.pitches[1], form.halved_down, form.halved_across};
    const unsigned char *luma = photo.planes[0] + static_cast<size_t>(y) * photo.pitches[0],
                        *blue = photo.planes[1], *red = photo.planes[2];
    unsigned char *out = photo.rgb + static_cast<size_t>(y) * chroma.width * 3;
    const tfuse_yuv_rule jfif = {0, 65536, 91881, -22554, -46802, 116130};
    for (int x = static_cast<int>(threadIdx.x); x < chroma.width; x += PLAIN_THREADS) {
        const tfuse_rgb colour =
            tfuse_rgb_of(&jfif, luma[x], chroma_at(chroma, blue, y, x), chroma_at(chroma, red, y, x));
        unsigned char *pixel = out + static_cast<size_t>(x) * 3;
        pixel[0] = colour.red, pixel[1] = colour.green, pixel[2] = colour.blue;
    }
}

} // namespace

int tfuse_cuda_blocks_to_planes(const tfuse_cuda_queue *queue, const tfuse_cuda_jpeg *photos, int count,
                                int blocks) {
    const auto share = static_cast<unsigned>(divide_up(blocks, PLAIN_THREADS));
    return launch(blocks_to_planes, count * share, PLAIN_THREADS, 0, queue, {photos, share});
}

int tfuse_cuda_planes_to_rgb(const tfuse_cuda_queue *queue, const tfuse_cuda_jpeg *photos, int count,
                             int rows) {
    return launch(planes_to_rgb, count * rows, PLAIN_THREADS, 0, queue,
                  {photos, static_cast<unsigned>(rows)});
}
