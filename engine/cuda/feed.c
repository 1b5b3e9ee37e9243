// Between a plan's tensors and memory that the GPU can reach. The kernels that read it follow work that is
// not ours, so they never start early.
#include "engine/cuda/backend.h"
#include "engine/image.h"
#include "kernels/cuda/ops/transfer.h"

#include <string.h>

static tfuse_tensor tensor_of(const tfuse_device *device, int node, tfuse_cuda_share images) {
    tfuse_tensor tensor = device->plan->steps[node].output;
    tensor.data = (char *)tensor.data +
                  images.first * tensor.h * tensor.w * tensor.pitch * tfuse_type_bytes(tensor.type);
    tensor.n = images.count;
    return tensor;
}

static tfuse_cuda_normalization normalization(const tfuse_graph *graph) {
    const tfuse_preprocessing *preprocessing = &graph->preprocessing;
    tfuse_cuda_normalization rule = {.reversed = preprocessing->channels == TFUSE_CHANNELS_BGR,
                                     .grey = preprocessing->channels == TFUSE_CHANNELS_GREY};
    for (int c = 0; c < graph->nodes[0].shape.c; c++) {
        rule.scale[c] = 1 / (255 * preprocessing->std[c]);
        rule.shift[c] = -preprocessing->mean[c] / preprocessing->std[c];
    }
    return rule;
}

bool tfuse_cuda_convert_planes(const tfuse_device *device, tfuse_cuda_share images, const float *planes) {
    const tfuse_tensor input = tensor_of(device, 0, images);
    return tfuse_cuda_check(tfuse_cuda_from_planes(&(tfuse_cuda_queue){images.stream}, planes, &input));
}

bool tfuse_cuda_convert_pixels(const tfuse_device *device, tfuse_cuda_share images,
                               const unsigned char *rgb) {
    const tfuse_tensor input = tensor_of(device, 0, images);
    const tfuse_cuda_normalization rule = normalization(device->plan->graph);
    return tfuse_cuda_check(
        tfuse_cuda_from_bytes(&(tfuse_cuda_queue){images.stream}, rgb, images.progress, &rule, &input));
}

tfuse_cuda_picture tfuse_cuda_picture_of(const tfuse_image *image) {
    const tfuse_pixel_layout layout = tfuse_pixel_layouts[image->format];
    const size_t stride = image->stride ? image->stride : (size_t)image->width * layout.bytes;
    tfuse_cuda_picture picture = {image->pixels, (ptrdiff_t)stride, layout.bytes, .height = image->height,
                                  .width = image->width};
    memcpy(picture.offsets, layout.offsets, sizeof picture.offsets);
    return picture;
}

static tfuse_cuda_picture picture_of_frame(const tfuse_frame *frame) {
    return (tfuse_cuda_picture){
        .height = frame->height, .width = frame->width, .frame = tfuse_frame_planes(frame)};
}

tfuse_cuda_picture tfuse_cuda_placed(const tfuse_device *device, tfuse_cuda_picture picture) {
    const tfuse_preprocessing *preprocessing = &device->plan->graph->preprocessing;
    const tfuse_tensor *input = &device->plan->steps[0].output;
    const tfuse_crop crop =
        tfuse_image_crop(preprocessing, picture.height, picture.width, input->h, input->w);
    picture.resized_height = crop.resized_height;
    picture.resized_width = crop.resized_width;
    picture.top = crop.top;
    picture.left = crop.left;
    picture.down_first = crop.down_first;
    return picture;
}

tfuse_cuda_resizing tfuse_cuda_resizing_of(const tfuse_device *device) {
    const tfuse_preprocessing *preprocessing = &device->plan->graph->preprocessing;
    static const int reaches[] = {[TFUSE_NEAREST] = TFUSE_CUDA_NEAREST,
                                  [TFUSE_BILINEAR] = TFUSE_CUDA_BILINEAR,
                                  [TFUSE_BICUBIC] = TFUSE_CUDA_BICUBIC,
                                  [TFUSE_LANCZOS] = TFUSE_CUDA_LANCZOS};
    tfuse_cuda_resizing resizing = {reaches[preprocessing->interpolation],
                                    .normalization = normalization(device->plan->graph)};
    tfuse_image_border(preprocessing, resizing.border);
    return resizing;
}

bool tfuse_cuda_convert_pictures(const tfuse_device *device, void *stream, const tfuse_feed *feed) {
    tfuse_cuda_resizing resizing = tfuse_cuda_resizing_of(device);
    for (int first = 0, left = feed->count; left > 0;
         first += TFUSE_CUDA_MAX_PICTURES, left = feed->count - first) {
        const int count = left < TFUSE_CUDA_MAX_PICTURES ? left : TFUSE_CUDA_MAX_PICTURES;
        const tfuse_tensor input = tensor_of(device, 0, (tfuse_cuda_share){stream, (size_t)first, count});
        for (int i = 0; i < input.n; i++)
            resizing.pictures[i] =
                tfuse_cuda_placed(device, feed->frames ? picture_of_frame(&feed->frames[first + i])
                                                       : tfuse_cuda_picture_of(&feed->images[first + i]));
        if (!tfuse_cuda_check(tfuse_cuda_from_pictures(&(tfuse_cuda_queue){stream}, &resizing, &input)))
            return false;
    }
    return true;
}

bool tfuse_cuda_convert_outputs(const tfuse_device *device, tfuse_cuda_share images, float *const *outputs,
                                bool early) {
    const tfuse_graph *graph = device->plan->graph;
    for (int i = 0; i < graph->output_count; i++) {
        if (!outputs[i]) continue;
        const tfuse_tensor output = tensor_of(device, graph->outputs[i].node, images);
        float *planes = outputs[i] + images.first * output.h * output.w * output.c;
        if (!tfuse_cuda_check(tfuse_cuda_to_planes(&(tfuse_cuda_queue){images.stream, early}, &output, planes,
                                                   device->overflowed)))
            return false;
    }
    return true;
}

// The launches are plain ones, since a graph cannot be launched into a stream that is capturing.
bool tfuse_cuda_enqueue(tfuse_device *device, const tfuse_feed *feed, float *const *outputs, void *stream) {
    tfuse_cuda_visit visit;
    if (!tfuse_cuda_check(tfuse_cuda_enter(device->gpu.index, &visit))) return false;
    tfuse_cuda_range_begin("tfuse enqueue");
    tfuse_cuda_queue queue = {stream, device->queue.dependent_launch, 0, device->queue.arrivals};
    const tfuse_cuda_share all = {stream, 0, feed->count};
    bool ok = feed->tensor ? tfuse_cuda_convert_planes(device, all, feed->tensor)
                           : tfuse_cuda_convert_pictures(device, stream, feed);
    ok = ok && tfuse_plan_run(device->plan, &(tfuse_runner){.queue = &queue}, feed->count) &&
         tfuse_cuda_convert_outputs(device, all, outputs, false);
    tfuse_cuda_range_end();
    tfuse_cuda_leave(&visit);
    return ok;
}
