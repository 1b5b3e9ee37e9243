// JPEG through libjpeg-turbo, with the settings that Pillow uses. Outside the wanted box, blocks are
// entropy-decoded, which proves the file whole, but are not transformed or stored.
#include "engine/image/decode.h"

#ifdef TFUSE_HAVE_JPEG
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

#include <jerror.h>

enum {
    MAX_SCANS = 256, // cameras write about ten, and each costs a pass over the picture
    MARGIN = 16      // chroma is smoothed sideways, so columns near a cut differ from the whole picture's
};

typedef struct {
    struct jpeg_decompress_struct jpeg; // first, so that callbacks find the rest
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    unsigned char *pixels;
} decoding;

static void on_error(j_common_ptr jpeg) {
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    switch (jpeg->err->msg_code) {
    case JWRN_JPEG_EOF: tfuse_fail_cut_short(); break;
    case JERR_OUT_OF_MEMORY: tfuse_fail(TFUSE_FAULT_MEMORY, "out of memory"); break;
    case JERR_IMAGE_TOO_BIG: tfuse_fail(TFUSE_FAULT_LIMIT, "%s", message); break;
    case JERR_BAD_PRECISION:
    case JERR_SOF_UNSUPPORTED: tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "%s", message); break;
    default: tfuse_fail_damaged(message);
    }
    longjmp(((decoding *)jpeg)->escape, 1);
}

// libjpeg only warns of lost data, and paints it grey. Its other warnings are of harmless oddities.
static void on_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    bool lost = code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                code == JWRN_MUST_RESYNC;
    if (level < 0 && lost) on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    decoding *state = (decoding *)jpeg;
    if (state->jpeg.input_scan_number <= MAX_SCANS) return;
    tfuse_fail(TFUSE_FAULT_LIMIT, "more than %d progressive scans", MAX_SCANS);
    longjmp(state->escape, 1);
}

static void read_header(decoding *state, tfuse_bytes file) {
    state->jpeg.err = jpeg_std_error(&state->errors);
    state->errors.error_exit = on_error;
    state->errors.emit_message = on_message;
    jpeg_create_decompress(&state->jpeg);
    state->progress.progress_monitor = on_progress;
    state->jpeg.progress = &state->progress;
    jpeg_mem_src(&state->jpeg, file.data, file.size);
    jpeg_read_header(&state->jpeg, TRUE);
}

// Inks are stored inverted, as Adobe's programs write them.
static void inks_to_rgb(unsigned char *pixel, size_t count) {
    for (; count > 0; count--, pixel += 4)
        for (int c = 0; c < 3; c++) pixel[c] = (unsigned char)((pixel[c] * pixel[3] + 127) / 255);
}

static bool read_box(decoding *state, tfuse_box box, tfuse_region *region) {
    struct jpeg_decompress_struct *jpeg = &state->jpeg;
    jpeg_start_decompress(jpeg);
    if (jpeg->out_color_space == JCS_UNKNOWN)
        return tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "%d colour components", jpeg->output_components);
    JDIMENSION left = box.left > MARGIN ? box.left - MARGIN : 0, right = box.right + MARGIN;
    JDIMENSION width = (right < jpeg->output_width ? right : jpeg->output_width) - left;
    jpeg_crop_scanline(jpeg, &left, &width);

    int components = jpeg->output_components, height = box.bottom - box.top;
    size_t stride = (size_t)width * components;
    state->pixels = tfuse_allocate((size_t)height + 1, stride); // and a row for what is thrown away
    if (!state->pixels) return false;
    if (box.top > 0) jpeg_skip_scanlines(jpeg, box.top);
    JSAMPROW row = state->pixels;
    for (int y = 0; y < height; y++, row += stride) jpeg_read_scanlines(jpeg, &row, 1);
    JDIMENSION rest = jpeg->output_height - jpeg->output_scanline;
    if (rest > 1) jpeg_skip_scanlines(jpeg, rest - 1); // a skip to the very end would read nothing
    if (rest > 0) jpeg_read_scanlines(jpeg, &row, 1);

    if (components == 4) inks_to_rgb(state->pixels, (size_t)width * height);
    tfuse_pixel_format format = components == 1 ? TFUSE_GREY : components == 3 ? TFUSE_RGB : TFUSE_RGBA;
    *region = (tfuse_region){{state->pixels, (int)width, height, stride, format}, box.top, (int)left};
    return true;
}

// The state lives in the caller, as longjmp leaves this function's own variables undefined.
static bool read_file(decoding *state, tfuse_bytes file, const tfuse_box *box, tfuse_region *region) {
    if (setjmp(state->escape)) return false;
    read_header(state, file);
    return !box || read_box(state, *box, region);
}

static bool measure(tfuse_bytes file, int *height, int *width) {
    decoding state = {0};
    bool ok = read_file(&state, file, NULL, NULL);
    *height = (int)state.jpeg.image_height;
    *width = (int)state.jpeg.image_width;
    jpeg_destroy_decompress(&state.jpeg);
    return ok;
}

static bool decode(tfuse_bytes file, tfuse_box wanted, tfuse_region *region) {
    decoding state = {0};
    bool ok = read_file(&state, file, &wanted, region);
    jpeg_destroy_decompress(&state.jpeg);
    if (!ok) free(state.pixels);
    return ok;
}

const tfuse_decoder tfuse_jpeg_decoder = {measure, decode};

// ---- Plain files

// False for a table that libjpeg would refuse.
static bool read_table(const JHUFF_TBL *given, bool is_ac, tfuse_huffman_table *table) {
    if (!given) return false;
    int code = 0, count = 0;
    for (int i = 0; i < TFUSE_LONGEST_CODE; i++, code *= 2) {
        table->offsets[i] = count - code;
        count += given->bits[i + 1];
        code += given->bits[i + 1];
        if (count > 256 || code >= 2 << i) return false;
        table->limits[i] = code << (TFUSE_LONGEST_CODE - 1 - i);
    }
    memcpy(table->symbols, given->huffval, (size_t)count);
    for (int i = 0; !is_ac && i < count; i++)
        if (table->symbols[i] > 15) return false;
    return true;
}

static bool read_component(const struct jpeg_decompress_struct *jpeg, int index, tfuse_plain_jpeg *form) {
    const jpeg_component_info *part = &jpeg->comp_info[index];
    const int blocks = part->h_samp_factor * part->v_samp_factor, dc = part->dc_tbl_no, ac = part->ac_tbl_no;
    if (part != jpeg->cur_comp_info[index] || ((index > 0 || form->grey) && blocks != 1) || dc > 1 ||
        ac > 1 || part->quant_tbl_no >= NUM_QUANT_TBLS || !jpeg->quant_tbl_ptrs[part->quant_tbl_no])
        return false;
    memcpy(form->steps[index], jpeg->quant_tbl_ptrs[part->quant_tbl_no]->quantval, sizeof *form->steps);
    for (int i = 0; i < blocks; i++) form->table_choices |= (dc + 2U * ac) << 2 * form->unit_blocks++;
    return read_table(jpeg->dc_huff_tbl_ptrs[dc], false, &form->tables[dc]) &&
           read_table(jpeg->ac_huff_tbl_ptrs[ac], true, &form->tables[2 + ac]);
}

static bool read_form(const struct jpeg_decompress_struct *jpeg, tfuse_plain_jpeg *form) {
    enum { NARROWEST = 16 }; // libjpeg does not smooth the chroma of a sliver
    const int height = (int)jpeg->image_height, width = (int)jpeg->image_width;
    const int down = jpeg->comp_info->v_samp_factor, across = jpeg->comp_info->h_samp_factor;
    const bool grey = jpeg->jpeg_color_space == JCS_GRAYSCALE;
    if (height < NARROWEST || width < NARROWEST || height > TFUSE_MAX_PLAIN_SIDE ||
        width > TFUSE_MAX_PLAIN_SIDE || height * width > TFUSE_MAX_PLAIN_PIXELS || jpeg->progressive_mode ||
        jpeg->arith_code || jpeg->data_precision != 8 || jpeg->comps_in_scan != jpeg->num_components ||
        jpeg->Ss || jpeg->Se != DCTSIZE2 - 1 || !(grey || jpeg->jpeg_color_space == JCS_YCbCr) ||
        across > 2 || down > across)
        return false;
    *form = (tfuse_plain_jpeg){height, width, grey, down == 2, across == 2, .luma_blocks = down * across};
    form->units_across = (width - 1) / (DCTSIZE * across) + 1;
    form->units = form->units_across * ((height - 1) / (DCTSIZE * down) + 1);
    form->interval = jpeg->restart_interval ? (int)jpeg->restart_interval : form->units;
    for (int i = 0; i < jpeg->num_components; i++)
        if (!read_component(jpeg, i, form)) return false;
    return true;
}

bool tfuse_jpeg_is_plain(const void *bytes, size_t size, tfuse_plain_jpeg *form, size_t *scan) {
    const tfuse_bytes file = {bytes, size};
    const char *format;
    decoding state = {0};
    const bool plain = size <= TFUSE_MAX_PLAIN_BYTES &&
                       tfuse_decoder_for(file, &format) == &tfuse_jpeg_decoder &&
                       read_file(&state, file, NULL, NULL) && read_form(&state.jpeg, form);
    if (plain) *scan = size - state.jpeg.src->bytes_in_buffer;
    jpeg_destroy_decompress(&state.jpeg);
    return plain;
}
#else
bool tfuse_jpeg_is_plain(const void *bytes, size_t size, tfuse_plain_jpeg *form, size_t *scan) {
    (void)bytes, (void)size, (void)form, (void)scan;
    return false;
}
#endif
