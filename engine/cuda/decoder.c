// Plain JPEGs, prepared on the GPU: decoded, turned, resized and cropped to the bytes that the CPU would
// give. Whatever fails here is left undone, and so gets the CPU's answer or refusal.
#include "engine/cuda/backend.h"
#include "engine/limits.h"
#include "kernels/cuda/ops/jpeg.h"

#include <stdlib.h>

enum { ALIGNMENT = 256, LEAST_PARCEL = 1 << 20, LEAST_SCRATCH = 1 << 24 };

_Static_assert((int)TFUSE_MAX_JPEG_TASKS <= (int)TFUSE_CUDA_MAX_PICTURES, "one launch fits a group");

// What goes to the device in one copy. The photos' parts and scans follow.
typedef struct {
    int doubtful[TFUSE_MAX_JPEG_TASKS]; // the kernels set the host's
    tfuse_cuda_jpeg photos[TFUSE_MAX_JPEG_TASKS];
} parcel;

struct tfuse_gpu_decoder {
    const tfuse_device *device;
    bool orient;
    tfuse_cuda_queue queue;
    parcel *parcel;         // pinned
    unsigned char *scratch; // on the device: the parcel, the fitted pictures, and each photo's stages
    size_t parcel_bytes, scratch_bytes;

    // The group that is decoded together.
    int count;
    tfuse_jpeg_task *members[TFUSE_MAX_JPEG_TASKS];
};

static void close_decoder(tfuse_gpu_decoder *decoder) {
    tfuse_cuda_visit visit;
    if (decoder && tfuse_cuda_enter(decoder->device->gpu.index, &visit) == 0) {
        tfuse_cuda_release_pinned(decoder->parcel);
        tfuse_cuda_stream_destroy(decoder->queue.stream);
        tfuse_cuda_release(decoder->device->gpu.index, decoder->scratch);
        tfuse_cuda_leave(&visit);
    }
    free(decoder);
}

static tfuse_gpu_decoder *open_decoder(const tfuse_device *device, bool orient) {
    tfuse_cuda_visit visit;
    if (!tfuse_cuda_check(tfuse_cuda_enter(device->gpu.index, &visit))) return NULL;
    tfuse_gpu_decoder *decoder = tfuse_allocate(1, sizeof *decoder);
    if (decoder) *decoder = (tfuse_gpu_decoder){device, orient};
    const bool ok = decoder && tfuse_cuda_check(tfuse_cuda_stream_create(&decoder->queue.stream));
    tfuse_cuda_leave(&visit);
    if (!ok) close_decoder(decoder);
    return ok ? decoder : NULL;
}

// ---- Memory

// Of one photo.
typedef struct {
    size_t parts, scan, coefficients, planes[3];
    int pitches[3];
} sizes;

static size_t aligned(size_t bytes) {
    return tfuse_round_up(bytes, ALIGNMENT);
}

static sizes sizes_of(const tfuse_jpeg_task *task) {
    const tfuse_plain_jpeg *form = &task->form;
    const size_t scan = task->size - task->scan, plane = (size_t)form->units * 64;
    const size_t chroma = form->grey ? 0 : aligned(plane);
    return (sizes){
        aligned(tfuse_scan_room(form, scan) * sizeof(tfuse_scan_part)),
        aligned(scan + TFUSE_CUDA_SCAN_MARGIN),
        aligned(plane * form->unit_blocks * sizeof(int16_t)),
        {aligned(plane * form->luma_blocks), chroma, chroma},
        {form->units_across * 8 << form->halved_across, form->units_across * 8, form->units_across * 8}};
}

static size_t fitted_bytes(const tfuse_gpu_decoder *decoder) {
    return tfuse_cuda_picture_bytes(decoder->device->plan);
}

// Pinned memory comes in powers of two. The device's grows with a quarter to spare.
static bool make_room(tfuse_gpu_decoder *decoder, size_t parcel_bytes, size_t scratch_bytes) {
    void *memory = NULL;
    if (parcel_bytes > decoder->parcel_bytes) {
        size_t bytes = LEAST_PARCEL;
        while (bytes < parcel_bytes) bytes *= 2;
        if (tfuse_cuda_allocate_pinned(bytes, &memory)) return false;
        tfuse_cuda_release_pinned(decoder->parcel);
        decoder->parcel = memory, decoder->parcel_bytes = bytes;
    }
    if (scratch_bytes <= decoder->scratch_bytes) return true;
    const size_t bytes = tfuse_round_up(scratch_bytes + scratch_bytes / 4, LEAST_SCRATCH);
    tfuse_cuda_release(decoder->device->gpu.index, decoder->scratch);
    decoder->scratch = NULL, decoder->scratch_bytes = 0;
    if (tfuse_cuda_allocate(decoder->device->gpu.index, bytes, &memory)) return false;
    decoder->scratch = memory, decoder->scratch_bytes = bytes;
    return true;
}

// Puts a member's scan at byte *packed of the parcel, and its stages at *stages. Both move on.
static void pack(const tfuse_gpu_decoder *decoder, int index, size_t *packed, unsigned char **stages) {
    const tfuse_jpeg_task *task = decoder->members[index];
    const sizes size = sizes_of(task);
    unsigned char *here = (unsigned char *)decoder->parcel + *packed, *there = decoder->scratch + *packed;
    tfuse_cuda_jpeg *photo = &decoder->parcel->photos[index];
    *photo =
        (tfuse_cuda_jpeg){task->form,
                          (const uint32_t *)(there + size.parts),
                          (const tfuse_scan_part *)there,
                          tfuse_scan_cut(&task->form, (const unsigned char *)task->bytes + task->scan,
                                         task->size - task->scan, here + size.parts, (tfuse_scan_part *)here),
                          (int16_t *)*stages,
                          .rgb = *stages,
                          .doubtful = &decoder->parcel->doubtful[index]};
    *photo->doubtful = !photo->part_count;
    *packed += size.parts + size.scan;
    *stages += size.coefficients;
    for (int c = 0; c < 3; *stages += size.planes[c++])
        photo->planes[c] = *stages, photo->pitches[c] = size.pitches[c];
}

// Returns where the fitted pictures go, or NULL.
static unsigned char *send(tfuse_gpu_decoder *decoder) {
    const size_t fitted = aligned(decoder->count * fitted_bytes(decoder));
    size_t packed = aligned(sizeof(parcel)), parcel_bytes = packed, stage_bytes = 0;
    for (int i = 0; i < decoder->count; i++) {
        const sizes size = sizes_of(decoder->members[i]);
        parcel_bytes += size.parts + size.scan;
        stage_bytes += size.coefficients + size.planes[0] + size.planes[1] + size.planes[2];
    }
    if (!make_room(decoder, parcel_bytes, parcel_bytes + fitted + stage_bytes)) return NULL;
    unsigned char *stages = decoder->scratch + parcel_bytes + fitted;
    for (int i = 0; i < decoder->count; i++) pack(decoder, i, &packed, &stages);
    return tfuse_cuda_copy_on(decoder->queue.stream, decoder->scratch, decoder->parcel, parcel_bytes)
               ? NULL
               : decoder->scratch + parcel_bytes;
}

// ---- A group

// A photo is turned by reading it in another order.
static tfuse_cuda_picture upright(const tfuse_gpu_decoder *decoder, int index) {
    tfuse_jpeg_task *photo = decoder->members[index];
    const tfuse_cuda_jpeg *stages = &decoder->parcel->photos[index];
    const int width = photo->form.width, height = photo->form.height;
    const tfuse_image *stored = photo->form.grey ? &(tfuse_image){stages->planes[0], width, height,
                                                                  (size_t)stages->pitches[0], TFUSE_GREY}
                                                 : &(tfuse_image){stages->rgb, width, height};
    const tfuse_turn turn = decoder->orient ? tfuse_image_turn(photo->bytes, photo->size) : (tfuse_turn){0};
    tfuse_cuda_picture picture = tfuse_cuda_picture_of(stored);
    picture.height = turn.transposed ? stored->width : stored->height;
    picture.width = turn.transposed ? stored->height : stored->width;
    const ptrdiff_t down = turn.transposed ? picture.across : picture.down,
                    across = turn.transposed ? picture.down : picture.across;
    if (turn.mirror_down) picture.pixels += (picture.height - 1) * down;
    if (turn.mirror_across) picture.pixels += (picture.width - 1) * across;
    picture.down = turn.mirror_down ? -down : down;
    picture.across = turn.mirror_across ? -across : across;
    photo->height = picture.height;
    photo->width = picture.width;
    return picture;
}

static bool decode_and_fit(const tfuse_gpu_decoder *decoder, unsigned char *fitted) {
    const tfuse_tensor *input = &decoder->device->plan->steps[0].output;
    const tfuse_cuda_queue *queue = &decoder->queue;
    const tfuse_cuda_jpeg *photos = ((const parcel *)decoder->scratch)->photos;
    tfuse_cuda_resizing resizing = tfuse_cuda_resizing_of(decoder->device);
    int parts = 0, blocks = 0, rows = 0;
    for (int i = 0; i < decoder->count; i++) {
        const tfuse_plain_jpeg *form = &decoder->members[i]->form;
        resizing.pictures[i] = tfuse_cuda_placed(decoder->device, upright(decoder, i));
        if (decoder->parcel->photos[i].part_count > parts) parts = decoder->parcel->photos[i].part_count;
        if (form->units * form->unit_blocks > blocks) blocks = form->units * form->unit_blocks;
        if (form->height > rows) rows = form->height;
    }
    return tfuse_cuda_read_scans(queue, photos, decoder->count, parts) == 0 &&
           tfuse_cuda_blocks_to_planes(queue, photos, decoder->count, blocks) == 0 &&
           tfuse_cuda_planes_to_rgb(queue, photos, decoder->count, rows) == 0 &&
           tfuse_cuda_fit_pictures(queue, &resizing, decoder->count, input->h, input->w, fitted) == 0;
}

// Neighbours go in one copy.
static bool fetch(const tfuse_gpu_decoder *decoder, const unsigned char *fitted) {
    const size_t bytes = fitted_bytes(decoder);
    for (int first = 0, end = 1; first < decoder->count; first = end++) {
        unsigned char *rgb = decoder->members[first]->rgb;
        while (end < decoder->count && decoder->members[end]->rgb == rgb + (end - first) * bytes) end++;
        if (tfuse_cuda_copy_on(decoder->queue.stream, rgb, fitted + first * bytes, (end - first) * bytes))
            return false;
    }
    return true;
}

static void prepare_group(tfuse_gpu_decoder *decoder) {
    unsigned char *fitted = send(decoder);
    bool ok = fitted && decode_and_fit(decoder, fitted) && fetch(decoder, fitted);
    ok &= tfuse_cuda_stream_wait(decoder->queue.stream) == 0;
    for (int i = 0; i < decoder->count; i++) decoder->members[i]->done = ok && !decoder->parcel->doubtful[i];
    decoder->count = 0;
}

static void prepare(tfuse_gpu_decoder *decoder, tfuse_jpeg_task *tasks, int count) {
    tfuse_cuda_visit visit;
    if (tfuse_cuda_enter(decoder->device->gpu.index, &visit) != 0) return;
    int64_t pixels = 0;
    for (tfuse_jpeg_task *task = tasks; task < tasks + count; task++) {
        const int64_t own = (int64_t)task->form.height * task->form.width;
        if (pixels + own > TFUSE_MAX_PLAIN_PIXELS) {
            prepare_group(decoder);
            pixels = 0;
        }
        decoder->members[decoder->count++] = task;
        pixels += own;
    }
    if (decoder->count) prepare_group(decoder);
    tfuse_cuda_leave(&visit);
}

const tfuse_jpeg_service tfuse_cuda_jpeg_service = {open_decoder, close_decoder, prepare};
