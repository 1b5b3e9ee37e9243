// JPEGs through the GPU's decoder, against the CPU's.
#include "tests/support/check.h"
#include "tests/support/sketch.h"

#ifdef TFUSE_HAVE_JPEG
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

enum { SIDE = 40, BATCH = 40, FILES = 96, LONGEST = 400 };

// The first four are plain.
enum { GREY, WHOLE_CHROMA, HALVED_ACROSS, HALVED, PROGRESSIVE, CUT, LOST_MARKER, LOST_MIDDLE, KINDS };

typedef struct {
    int kind, orientation, width, height, quality, interval;
    bool flat, own_codes;
} recipe;

typedef struct {
    unsigned char *bytes;
    unsigned long size;
} jpeg_file;

static recipe draw_recipe(int kind, int orientation, uint64_t *seed) {
    return (recipe){kind,
                    orientation,
                    33 + (int)(random_bits(seed) % 37),
                    17 + (int)(random_bits(seed) % 53),
                    75,
                    kind == LOST_MARKER || orientation % 3 == 0 ? 2 : 0,
                    .own_codes = orientation % 2};
}

static jpeg_file encode(recipe r, uint64_t *seed) {
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr errors;
    jpeg_file file = {0};
    jpeg.err = jpeg_std_error(&errors);
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &file.bytes, &file.size);
    jpeg.image_width = r.width;
    jpeg.image_height = r.height;
    jpeg.input_components = r.kind == GREY ? 1 : 3;
    jpeg.in_color_space = r.kind == GREY ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, r.quality, TRUE);
    jpeg.comp_info->h_samp_factor = r.kind >= HALVED_ACROSS ? 2 : 1;
    jpeg.comp_info->v_samp_factor = r.kind >= HALVED ? 2 : 1;
    jpeg.restart_interval = r.interval;
    jpeg.optimize_coding = r.own_codes;
    if (r.kind == PROGRESSIVE) jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    unsigned char exif[] = "Exif\0\0MM\0*\0\0\0\10\0\1\1\x12\0\3\0\0\0\1\0?\0\0\0\0\0\0", row[3 * LONGEST];
    exif[25] = (unsigned char)r.orientation;
    jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif, sizeof exif - 1);
    while (jpeg.next_scanline < jpeg.image_height) {
        for (int i = 0; i < 3 * r.width; i++) row[i] = r.flat ? 200 : (unsigned char)random_bits(seed);
        jpeg_write_scanlines(&jpeg, (JSAMPROW[]){row}, 1);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    if (r.kind == CUT) file.size -= 100;
    if (r.kind == LOST_MARKER) memset(memmem(file.bytes, file.size, "\xff\xd1", 2), 0, 2);
    if (r.kind == LOST_MIDDLE) {
        file.size -= 200;
        memcpy(file.bytes + file.size - 2, (unsigned char[]){0xff, JPEG_EOI}, 2);
    }
    return file;
}

typedef enum { WRONG, REFUSED, BY_CPU, BY_GPU } outcome;

// WRONG unless it is the CPU's answer or refusal.
static outcome take(tfuse_queue *queue, const tfuse_context *context, jpeg_file file) {
    unsigned char want[3 * SIDE * SIDE];
    int width, height;
    tfuse_result got;
    const tfuse_status status = tfuse_prepare(context, file.bytes, file.size, want);
    if (tfuse_queue_take(queue, &got) != status) return WRONG;
    if (status != TFUSE_OK) return REFUSED;
    const bool same = !memcmp(got.prepared, want, sizeof want) &&
                      tfuse_decode(context, file.bytes, file.size, &width, &height, NULL) == TFUSE_OK &&
                      got.width == width && got.height == height;
    return !same ? WRONG : got.decoded_on_gpu ? BY_GPU : BY_CPU;
}

// Frees the files.
static void run_files(tfuse_decoder_kind decoder, jpeg_file *files, int count, outcome *outcomes) {
    sketch s = sketch_begin(3, SIDE, SIDE, 1);
    tfuse_model *model = tfuse_model_adopt(sketch_end(&s, sketch_conv(&s, 0, 8, 1, SIDE / 2, 1)));
    tfuse_context *context = NULL;
    tfuse_queue *queue = NULL;
    const tfuse_options options = {sizeof options, TFUSE_DEVICE_CUDA, .threads = 2, .batch = BATCH};
    const tfuse_queue_options wanted = {sizeof wanted, .decoder = decoder};
    const bool ok = tfuse_context_create(model, &options, &context) == TFUSE_OK &&
                    tfuse_queue_create(&context, 1, &wanted, &queue) == TFUSE_OK;
    for (int i = 0; ok && i < count; i++)
        tfuse_queue_put(queue, &(tfuse_source){NULL, files[i].bytes, files[i].size});
    for (int i = 0; i < count; i++) outcomes[i] = ok ? take(queue, context, files[i]) : WRONG;
    tfuse_queue_free(queue);
    tfuse_context_free(context);
    tfuse_model_free(model);
    for (int i = 0; i < count; i++) free(files[i].bytes);
}

static int count_of(outcome wanted, const outcome *outcomes, int count) {
    int found = 0;
    for (int i = 0; i < count; i++) found += outcomes[i] == wanted;
    return found;
}

TEST(gpu_decoder_takes_whole_plain_jpegs_and_leaves_the_rest_to_the_cpu) {
    if (!sketch_has_gpu()) SKIP("no GPU");
    enum { COUNT = 8 * KINDS };
    jpeg_file files[COUNT];
    outcome got[COUNT];
    uint64_t seed = 1;
    for (int i = 0; i < COUNT; i++) files[i] = encode(draw_recipe(i % KINDS, 1 + i / KINDS, &seed), &seed);
    run_files(TFUSE_DECODER_GPU, files, COUNT, got);
    for (int i = 0; i < COUNT; i++)
        CHECK_THAT(got[i] == (i % KINDS < PROGRESSIVE ? BY_GPU
                              : i % KINDS < CUT       ? BY_CPU
                                                      : REFUSED),
                   "file %d", i);
}

// Scans of more parts than a thread block has threads, flat ones, and blocks without an end code. Those keep
// the readers out of step, so the last file is too long for the GPU.
TEST(gpu_decoder_reads_long_and_monotonous_scans) {
    if (!sketch_has_gpu()) SKIP("no GPU");
    const recipe recipes[] = {{HALVED, 1, LONGEST, 300, 98},
                              {WHOLE_CHROMA, 6, 56, 48, 100, .own_codes = true},
                              {HALVED_ACROSS, 1, LONGEST, 390, 20, .interval = 1},
                              {GREY, 3, LONGEST, 390, 99, .interval = 150},
                              {HALVED, 1, LONGEST, 999, 75, .flat = true},
                              {WHOLE_CHROMA, 1, LONGEST, 999, 75, .flat = true, .own_codes = true},
                              {WHOLE_CHROMA, 1, 200, 180, 100, .own_codes = true}};
    enum { COUNT = sizeof recipes / sizeof *recipes };
    jpeg_file files[COUNT];
    outcome got[COUNT];
    uint64_t seed = 2;
    for (int i = 0; i < COUNT; i++) files[i] = encode(recipes[i], &seed);
    run_files(TFUSE_DECODER_GPU, files, COUNT, got);
    for (int i = 0; i < COUNT; i++) CHECK_THAT(got[i] == (i < COUNT - 1 ? BY_GPU : BY_CPU), "file %d", i);
}

TEST(gpu_decoder_gives_the_cpus_answer_or_refusal_for_damaged_files) {
    if (!sketch_has_gpu()) SKIP("no GPU");
    jpeg_file files[FILES];
    outcome got[FILES];
    uint64_t seed = 3;
    for (int i = 0; i < FILES; i++) {
        jpeg_file *file = &files[i];
        *file = encode(draw_recipe(i % PROGRESSIVE, 1 + i % 7, &seed), &seed);
        unsigned char *steps = memmem(file->bytes, file->size, "\xff\xdb", 2),
                      *codes = memmem(file->bytes, file->size, "\xff\xc4", 2);
        if (i % 9 == 0) // far past what a picture gives
            memset(steps + 5, 255, 64);
        else
            codes[random_bits(&seed) % (size_t)(file->bytes + file->size - codes)] ^= 1 << i % 8;
    }
    run_files(TFUSE_DECODER_GPU, files, FILES, got);
    for (int i = 0; i < FILES; i++) CHECK_THAT(got[i] != WRONG && (i % 9 || got[i] == BY_CPU), "file %d", i);
    CHECK(count_of(REFUSED, got, FILES) > 0 && count_of(BY_GPU, got, FILES) > 0);
}

TEST(gpu_decoder_is_chosen_for_many_photos_only) {
    if (!sketch_has_gpu()) SKIP("no GPU");
    enum { MANY = 32 };
    jpeg_file files[MANY];
    outcome got[MANY];
    uint64_t seed = 4;
    for (int way = 0; way < 3; way++) {
        const int count = way ? MANY : 5;
        for (int i = 0; i < count; i++) files[i] = encode((recipe){GREY, 1, LONGEST, 300, 90}, &seed);
        run_files(way < 2 ? TFUSE_DECODER_AUTO : TFUSE_DECODER_CPU, files, count, got);
        const int by_gpu = count_of(BY_GPU, got, count);
        CHECK_THAT(by_gpu + count_of(BY_CPU, got, count) == count && (by_gpu > 0) == (way == 1), "way %d",
                   way);
    }
}
#endif

TEST(queue_on_the_cpu_refuses_the_other_decoder) {
    tfuse_context *context = sketch_context(sketch_classifier(), (tfuse_options){0});
    tfuse_queue *queue = NULL;
    const tfuse_queue_options wanted = {sizeof wanted, .decoder = TFUSE_DECODER_GPU};
    const tfuse_status status = tfuse_queue_create(&context, 1, &wanted, &queue);
    tfuse_context_free(context);
    CHECK(status == TFUSE_ERROR_UNSUPPORTED && error_mentions("on a GPU"));
}
