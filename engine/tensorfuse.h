// TensorFuse: a small, fast inference engine for convolutional networks. Valid as C99 and as C++.
//
// A model is immutable, and any number of threads may share it. A context holds the memory and the plan to
// run one model at one input size. One thread at a time may make the calls that take a non-const context,
// and a second thread gets TFUSE_ERROR_ARGUMENT; any thread may make the others at any time.
//
// No call prints, exits, aborts or changes the current CUDA device. None keeps a pointer that it was given,
// except as queued work does. A call that fails leaves its handle or JSON result untouched, while arrays
// of results may be partly written. Pointers must not be NULL unless a comment allows it.
#ifndef TENSORFUSE_H
#define TENSORFUSE_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TFUSE_VERSION "0.1.0"
#define TFUSE_API __attribute__((visibility("default")))

typedef enum {
    TFUSE_OK = 0,
    TFUSE_ERROR_ARGUMENT = 1,    // the caller broke a rule of this header
    TFUSE_ERROR_IO = 2,          // a file could not be read or written
    TFUSE_ERROR_FORMAT = 3,      // a model or an image is damaged, or is something else
    TFUSE_ERROR_UNSUPPORTED = 4, // well formed, but not something this build runs
    TFUSE_ERROR_LIMIT = 5,       // past a stated limit
    TFUSE_ERROR_MEMORY = 6,      // out of host or device memory
    TFUSE_ERROR_DEVICE = 7,      // no driver, no such GPU, no cuBLAS, or CUDA failed
    TFUSE_ERROR_NUMERIC = 8      // a weight or an output is not finite at this precision
} tfuse_status;

// What went wrong in this thread's last failed call. The library owns the text, which is valid until the
// thread's next call.
TFUSE_API const char *tfuse_last_error(void);

// JSON with the library's version, its back ends and the devices found. Free it with tfuse_free.
TFUSE_API tfuse_status tfuse_describe_system(char **json);

// Frees what a call returned for the caller to own. Takes NULL, as every function that frees does.
TFUSE_API void tfuse_free(void *memory);

// ---- Models

typedef struct tfuse_model tfuse_model;

// Reads and checks a .tfuse file, which may change or go afterwards. Free the model with tfuse_model_free.
TFUSE_API tfuse_status tfuse_model_load(const char *path, tfuse_model **model);

// The same from memory of any alignment. The bytes are copied; the caller may free them at once.
TFUSE_API tfuse_status tfuse_model_load_memory(const void *bytes, size_t size, tfuse_model **model);

// Writes a .tfuse file, whole or not at all. Not after a context with TFUSE_LAST_CONTEXT.
TFUSE_API tfuse_status tfuse_model_save(const tfuse_model *model, const char *path);

// Contexts keep their model alive, so the order of freeing is free.
TFUSE_API void tfuse_model_free(tfuse_model *model);

// The channels of the head: the output that is ranked, which is the first unless the file names another.
TFUSE_API int tfuse_model_classes(const tfuse_model *model);

// The name of a class in UTF-8, owned by the model, or NULL if it has none.
TFUSE_API const char *tfuse_model_label(const tfuse_model *model, int index);

// ---- Contexts

typedef struct tfuse_context tfuse_context;

typedef enum { TFUSE_DEVICE_AUTO = 0, TFUSE_DEVICE_CPU = 1, TFUSE_DEVICE_CUDA = 2 } tfuse_device_kind;
typedef enum { TFUSE_PRECISION_AUTO = 0, TFUSE_PRECISION_FP16 = 1, TFUSE_PRECISION_FP32 = 2 } tfuse_precision;

enum {
    TFUSE_NO_FUSION = 1,           // run layer by layer, to compare and debug
    TFUSE_IGNORE_ORIENTATION = 2,  // do not turn images as their EXIF data says
    TFUSE_NO_DEPENDENT_LAUNCH = 4, // start no GPU kernel before the previous one has ended

    // Promises that no other context of the model is being made, or will be. On the CPU the model then
    // gives up each weight once it is packed, so that it is not held twice.
    TFUSE_LAST_CONTEXT = 8,

    // The context's only output is the features: a classifier's input to its last product, or the output of a
    // model that has no classifier.
    TFUSE_FEATURES = 16
};

// Start from `tfuse_options options = {sizeof options};`. Zero is every field's default.
typedef struct {
    size_t size;
    tfuse_device_kind device;  // AUTO takes a GPU if one works, CUDA never falls back
    int device_index;          // which GPU
    tfuse_precision precision; // AUTO is FP16 on a GPU; the CPU's floats are always FP32
    int threads;               // on the CPU; the default is every core that the process may use
    int batch;                 // the most images in one pass; the default is 1
    int height, width;         // of the input; the default is the model's own
    unsigned flags;
} tfuse_options;

// Does all the costly work: fuses, packs weights, allocates. `options` may be NULL. Threads may create
// contexts of one model at the same time. Free the context with tfuse_context_free.
TFUSE_API tfuse_status tfuse_context_create(tfuse_model *model, const tfuse_options *options,
                                            tfuse_context **context);

// Work that the context has enqueued must have ended.
TFUSE_API void tfuse_context_free(tfuse_context *context);

// "cpu (...)" or "cuda:N (...)", owned by the context.
TFUSE_API const char *tfuse_context_device(const tfuse_context *context);

// Why TFUSE_DEVICE_AUTO took the CPU, owned by the context. NULL if it did not.
TFUSE_API const char *tfuse_context_passed_over(const tfuse_context *context);

// One image's share of the input or of an output: [channels][height][width] floats. At a rank other than 2
// and 4 their product is still its size, and tfuse_context_output_shape gives its dimensions.
typedef struct {
    const char *name; // owned by the context
    int rank;         // with the batch: 4 for a map, 2 for a vector, whose height and width are 1
    int channels, height, width;
} tfuse_tensor_info;

// The context owns what these two return.
TFUSE_API const tfuse_tensor_info *tfuse_context_input(const tfuse_context *context);

// NULL past the last output.
TFUSE_API const tfuse_tensor_info *tfuse_context_output(const tfuse_context *context, int index);

// The rank - 1 sizes of one image's share of that output, owned by the context, or NULL.
TFUSE_API const int *tfuse_context_output_shape(const tfuse_context *context, int index);

// Bytes on the context's device: its own, and the packed weights that it shares with the model's other
// contexts. Either pointer may be NULL.
TFUSE_API void tfuse_context_memory(const tfuse_context *context, size_t *own, size_t *shared);

// Host memory for inputs and outputs, which a GPU reads and writes without a copy: it is pinned. On the CPU
// it is ordinary. Free it with any context of the same kind of device.
TFUSE_API tfuse_status tfuse_buffer_create(const tfuse_context *context, size_t size, void **buffer);
TFUSE_API void tfuse_buffer_free(const tfuse_context *context, void *buffer);

// JSON with the layers, their shapes and work, and the kernels that run them. Free it with tfuse_free.
TFUSE_API tfuse_status tfuse_context_describe(const tfuse_context *context, char **json);

// Times full batches for about `seconds` and returns JSON; with `profile`, each launch too.
// Free it with tfuse_free.
TFUSE_API tfuse_status tfuse_context_measure(tfuse_context *context, double seconds, int profile,
                                             char **json);

// ---- Running

typedef enum {
    TFUSE_RGB = 0,
    TFUSE_BGR = 1,
    TFUSE_RGBA = 2,
    TFUSE_GREY = 3,
    TFUSE_BGRA = 4
} tfuse_pixel_format;

// A picture of any size, one byte a channel. Alpha is ignored.
typedef struct {
    const unsigned char *pixels;
    int width, height;
    size_t stride; // bytes from one row to the next; 0 if rows are tight
    tfuse_pixel_format format;
} tfuse_image;

typedef struct {
    int index;
    float probability;
    const char *label; // owned by the model; NULL if it has no labels
} tfuse_prediction;

// The calls that wait take host memory and any count, and make as many passes as it needs. An output that is
// not finite is TFUSE_ERROR_NUMERIC. Pictures need a model of 1 or 3 input channels whose file states a
// normalisation; any other gives TFUSE_ERROR_UNSUPPORTED.

// Runs [count][channels][height][width] floats, without allocating. `outputs` has an entry for each of the
// model's outputs: room for `count` images' shares of it, or NULL to leave it out.
TFUSE_API tfuse_status tfuse_run(tfuse_context *context, const float *input, int count,
                                 float *const *outputs);

// Resizes, crops and normalises the pictures as the model asks, and gives each one's `top` best classes in
// predictions[count][top], best first. `top` is from 1 to tfuse_model_classes. Unless the file says
// otherwise, logits get a softmax, one logit gets a sigmoid, and probabilities stay as they are.
TFUSE_API tfuse_status tfuse_classify(tfuse_context *context, const tfuse_image *images, int count, int top,
                                      tfuse_prediction *predictions);

// The same for the bytes of one JPEG, PNG, WebP, TIFF, BMP, GIF or PNM file. docs/embedding.md says what to
// expect of hostile ones.
TFUSE_API tfuse_status tfuse_classify_encoded(tfuse_context *context, const void *bytes, size_t size, int top,
                                              tfuse_prediction *predictions);

// The two halves of tfuse_classify_encoded, for programs that decode on many threads.
// tfuse_prepare decodes, resizes and crops to [height][width][3] RGB bytes of the input's size. Any thread
// may call it at any time, also while the context runs. tfuse_classify_prepared takes `count` of those in a
// row, and does not allocate.
TFUSE_API tfuse_status tfuse_prepare(const tfuse_context *context, const void *bytes, size_t size,
                                     unsigned char *pixels);
TFUSE_API tfuse_status tfuse_classify_prepared(tfuse_context *context, const unsigned char *pixels, int count,
                                               int top, tfuse_prediction *predictions);

// ---- Embeddings

// As the three calls that classify, for a context with TFUSE_FEATURES. They give features[count][values of
// output 0]; with `normalize`, each row has length 1, unless it is all zeros.
TFUSE_API tfuse_status tfuse_embed(tfuse_context *context, const tfuse_image *images, int count,
                                   int normalize, float *features);
TFUSE_API tfuse_status tfuse_embed_encoded(tfuse_context *context, const void *bytes, size_t size,
                                           int normalize, float *features);
TFUSE_API tfuse_status tfuse_embed_prepared(tfuse_context *context, const unsigned char *pixels, int count,
                                            int normalize, float *features);

// ---- Pictures in, raw outputs out: for detectors, segmenters and the like

// As tfuse_run, for pictures that it fits to the input as tfuse_classify does, or that tfuse_prepare has
// fitted.
TFUSE_API tfuse_status tfuse_run_images(tfuse_context *context, const tfuse_image *images, int count,
                                        float *const *outputs);
TFUSE_API tfuse_status tfuse_run_prepared(tfuse_context *context, const unsigned char *pixels, int count,
                                          float *const *outputs);

// The size of an image file's picture once it is upright and, unless `rgb` is NULL, its [height][width][3]
// bytes. Free those with tfuse_free.
TFUSE_API tfuse_status tfuse_decode(const tfuse_context *context, const void *bytes, size_t size, int *width,
                                    int *height, unsigned char **rgb);

typedef struct {
    float left, top, right, bottom;
} tfuse_rectangle;

// Where the edges of a picture of this size lie, in the input's pixels: inside it after a border, outside
// after a crop. The input's x is the picture's (x - left) * width / (right - left).
TFUSE_API tfuse_status tfuse_place(const tfuse_context *context, int width, int height,
                                   tfuse_rectangle *place);

typedef struct {
    int index;
    float probability;
    const char *label;   // owned by the model; NULL if it has no labels
    tfuse_rectangle box; // in the picture's pixels
    int anchor;          // its place in the output, which may also hold its key points or its mask's weights
} tfuse_detection;

// Reads one picture's share of a detector's first output, in host memory. Gives the `count` best boxes, at
// most `capacity`, whose probability is at least `confidence` and whose intersection over union with each
// better box of their class is at most `overlap`. Usual values are 0.25 and 0.45.
TFUSE_API tfuse_status tfuse_find_boxes(const tfuse_context *context, const float *output, int width,
                                        int height, float confidence, float overlap, tfuse_detection *found,
                                        int capacity, int *count);

// ---- Video frames

typedef enum { TFUSE_NV12 = 0, TFUSE_I420 = 1 } tfuse_frame_layout;

// A frame does not show these two, and they are never guessed: 0 is refused.
typedef enum { TFUSE_BT601 = 1, TFUSE_BT709 = 2, TFUSE_BT2020 = 3 } tfuse_colour_matrix;
typedef enum { TFUSE_LIMITED_RANGE = 1, TFUSE_FULL_RANGE = 2 } tfuse_colour_range;

// Chroma has half the width and half the height, rounded up.
typedef struct {
    const unsigned char *planes[3]; // Y, U and V; in NV12, Y and pairs of U and V
    size_t strides[3];              // bytes from one row to the next; 0 if rows are tight
    int width, height;
    tfuse_frame_layout layout;
    tfuse_colour_matrix matrix;
    tfuse_colour_range range;
} tfuse_frame;

// As tfuse_prepare.
TFUSE_API tfuse_status tfuse_prepare_frame(const tfuse_context *context, const tfuse_frame *frame,
                                           unsigned char *pixels);

// ---- Queues: many pictures, whose reading, decoding, upload and compute overlap

typedef struct tfuse_queue tfuse_queue;

// Who decodes plain JPEGs. The pixels are the same. AUTO takes the context's GPU after the first 2 MiB.
typedef enum { TFUSE_DECODER_AUTO = 0, TFUSE_DECODER_CPU = 1, TFUSE_DECODER_GPU = 2 } tfuse_decoder_kind;

// Start from `tfuse_queue_options options = {sizeof options};`. Zero is every field's default.
typedef struct {
    size_t size;
    int top;        // classify, and give this many classes
    int normalize;  // as in tfuse_embed
    int keep_files; // give a result the bytes of the file at its path
    tfuse_decoder_kind decoder;
} tfuse_queue_options;

// One picture: set exactly one pointer. Bytes and pixels must stay until its result is taken, which may
// point at them; the rest is copied.
typedef struct {
    const char *path;  // of an image file
    const void *bytes; // of one, `size` long
    size_t size;
    const tfuse_image *image;
    const unsigned char *prepared; // as from tfuse_prepare; a batch of them in a row is not copied
    const tfuse_frame *frame;
} tfuse_source;

// It is valid until the next one is taken.
typedef struct {
    const float *const *outputs; // the picture's share of each; with `top`, only the head's is not NULL
    const tfuse_prediction *top; // best first, or NULL
    int width, height;           // of the upright picture
    const unsigned char *prepared;
    const void *bytes; // of its file, or NULL
    size_t size;
    int decoded_on_gpu;
} tfuse_result;

// Batches go to the contexts in turn, which may be on several devices. They have one model, size and batch,
// and are busy until the queue is freed. The first one's `threads` decode. `options` may be NULL.
TFUSE_API tfuse_status tfuse_queue_create(tfuse_context *const *contexts, int count,
                                          const tfuse_queue_options *options, tfuse_queue **queue);

// Drops the results that were not taken. It waits for files that are being read.
TFUSE_API void tfuse_queue_free(tfuse_queue *queue);

// Never waits, and any thread may call it. Work starts at once.
TFUSE_API tfuse_status tfuse_queue_put(tfuse_queue *queue, const tfuse_source *source);

// Waits for the oldest picture's result, and runs its batch even if that is not full. A failure is that
// picture's alone, and the next call gives the next. One thread at a time may take.
TFUSE_API tfuse_status tfuse_queue_take(tfuse_queue *queue, tfuse_result *result);

// How far to stay ahead with putting, in pictures, for full speed. Those beyond cost only their sources.
TFUSE_API int tfuse_queue_depth(const tfuse_queue *queue);

// ---- Your own CUDA streams

// Puts one pass of at most the context's batch on a cudaStream_t, without waiting or allocating; the stream
// may be capturing a graph. `input`, `outputs[i]` and `images[i].pixels` are device pointers, and the arrays
// are the host's. The context's memory is in use until the stream has done the work, and in each
// replay of a graph that captured it: until then, use the context on no other stream. Outputs are not
// checked.
TFUSE_API tfuse_status tfuse_enqueue(tfuse_context *context, const float *input, int count,
                                     float *const *outputs, void *stream);

// The same for pictures, which the GPU resizes, crops and normalises. The outputs are raw, as tfuse_run's.
TFUSE_API tfuse_status tfuse_enqueue_images(tfuse_context *context, const tfuse_image *images, int count,
                                            float *const *outputs, void *stream);

// The same for video frames whose planes are on the device, as a hardware decoder leaves them.
TFUSE_API tfuse_status tfuse_enqueue_frames(tfuse_context *context, const tfuse_frame *frames, int count,
                                            float *const *outputs, void *stream);

#ifdef __cplusplus
}
#endif

#endif
