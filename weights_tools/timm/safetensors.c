#include "weights_tools/timm/safetensors.h"

#include "engine/json.h"
#include "kernels/half.h"
#include "layers/error.h"

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 8, MAX_RANK = 8, SHAPE_TEXT_BYTES = 12 * MAX_RANK + 3 };

typedef struct {
    const char *name, *type;
    int rank, dims[MAX_RANK];
    size_t begin, end; // from the start of the data
    bool read;
} entry;

struct tfuse_safetensors {
    cJSON *header;
    const unsigned char *data;
    entry *entries; // sorted by name
    size_t count;
};

static uint64_t little_endian(const unsigned char *bytes, size_t count) {
    uint64_t value = 0;
    for (size_t i = 0; i < count; i++) value |= (uint64_t)bytes[i] << (8 * i);
    return value;
}

static float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float decode_f32(const unsigned char *bytes) {
    return from_bits((uint32_t)little_endian(bytes, 4));
}

static float decode_bf16(const unsigned char *bytes) {
    return from_bits((uint32_t)little_endian(bytes, 2) << 16);
}

static float decode_f16(const unsigned char *bytes) {
    return tfuse_half_to_float((uint16_t)little_endian(bytes, 2));
}

typedef struct {
    const char *name;
    size_t bytes;
    float (*decode)(const unsigned char *bytes);
} element_type;

static const element_type *find_type(const char *name) {
    static const element_type types[] = {
        {"F32", 4, decode_f32}, {"F16", 2, decode_f16}, {"BF16", 2, decode_bf16}};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (strcmp(types[i].name, name) == 0) return &types[i];
    return NULL;
}

static bool parse_entry(const cJSON *value, entry *tensor) {
    const cJSON *shape = tfuse_json_get(value, "shape"), *offsets = tfuse_json_get(value, "data_offsets");
    const size_t most = (size_t)1 << 48;
    int pair = 0;
    tensor->name = value->string;
    tensor->type = tfuse_json_string(tfuse_json_get(value, "dtype"), "dtype");
    if (!tensor->type || !tfuse_json_array(shape, "shape", 0, MAX_RANK, &tensor->rank) ||
        !tfuse_json_ints(shape, "shape", tensor->rank, 0, INT32_MAX, tensor->dims) ||
        !tfuse_json_array(offsets, "data_offsets", 2, 2, &pair) ||
        !tfuse_json_size(offsets->child, "the first offset", most, &tensor->begin) ||
        !tfuse_json_size(offsets->child->next, "the second offset", most, &tensor->end))
        return false;
    return tensor->begin <= tensor->end || tfuse_fail(TFUSE_FAULT_FORMAT, "it ends before it begins");
}

static int by_offset(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const entry *)left)->name, ((const entry *)right)->name);
}

static bool check_layout(tfuse_safetensors *file, size_t data_bytes) {
    size_t end = 0;
    qsort(file->entries, file->count, sizeof(entry), by_offset);
    for (size_t i = 0; i < file->count; i++) {
        if (file->entries[i].begin != end)
            return tfuse_fail(TFUSE_FAULT_FORMAT,
                              "tensor %s begins at byte %zu, but the one before it ends at %zu",
                              file->entries[i].name, file->entries[i].begin, end);
        end = file->entries[i].end;
    }
    return end == data_bytes ||
           tfuse_fail(TFUSE_FAULT_FORMAT, "the file is %s: its tensors take %zu bytes, and it holds %zu",
                      end > data_bytes ? "cut short" : "too long", end, data_bytes);
}

static bool parse(tfuse_safetensors *file, const unsigned char *bytes, size_t size) {
    static const char pointer[] = "version https://git-lfs";
    if (size >= strlen(pointer) && memcmp(bytes, pointer, strlen(pointer)) == 0)
        return tfuse_fail(TFUSE_FAULT_FORMAT, "a Git LFS pointer, not the weights: run `git lfs pull`");
    if (size <= LENGTH_BYTES || bytes[LENGTH_BYTES] != '{')
        return tfuse_fail(TFUSE_FAULT_FORMAT, "not a safetensors file");
    uint64_t header_bytes = little_endian(bytes, LENGTH_BYTES);
    if (header_bytes > size - LENGTH_BYTES)
        return tfuse_fail(TFUSE_FAULT_FORMAT, "the file is cut short: its header takes %llu bytes of %zu",
                          (unsigned long long)header_bytes, size);
    file->header = tfuse_json_parse(bytes + LENGTH_BYTES, header_bytes);
    if (!file->header) return tfuse_fail_in("header");
    file->data = bytes + LENGTH_BYTES + header_bytes;
    file->entries = tfuse_allocate((size_t)cJSON_GetArraySize(file->header), sizeof(entry));
    if (!file->entries) return false;
    for (const cJSON *value = file->header->child; value; value = value->next)
        if (strcmp(value->string, "__metadata__") != 0 && !parse_entry(value, &file->entries[file->count++]))
            return tfuse_fail_in("tensor %s", value->string);
    if (!check_layout(file, size - LENGTH_BYTES - header_bytes)) return false;
    qsort(file->entries, file->count, sizeof(entry), by_name);
    return true;
}

tfuse_safetensors *tfuse_safetensors_open(const void *bytes, size_t size) {
    tfuse_safetensors *file = tfuse_allocate(1, sizeof *file);
    if (file && parse(file, bytes, size)) return file;
    tfuse_safetensors_close(file);
    return NULL;
}

void tfuse_safetensors_close(tfuse_safetensors *file) {
    if (!file) return;
    cJSON_Delete(file->header);
    free(file->entries);
    free(file);
}

static const char *shape_text(char *text, int rank, const int *dims) {
    int length = snprintf(text, SHAPE_TEXT_BYTES, "[");
    for (int i = 0; i < rank; i++)
        length += snprintf(text + length, (size_t)(SHAPE_TEXT_BYTES - length), i ? ", %d" : "%d", dims[i]);
    snprintf(text + length, (size_t)(SHAPE_TEXT_BYTES - length), "]");
    return text;
}

static bool check_tensor(const entry *tensor, const element_type *type, int rank, const int *dims) {
    char has[SHAPE_TEXT_BYTES], needs[SHAPE_TEXT_BYTES];
    shape_text(has, tensor->rank, tensor->dims);
    if (strcmp(has, shape_text(needs, rank, dims)) != 0)
        return tfuse_fail(TFUSE_FAULT_FORMAT, "tensor %s has shape %s, and the architecture needs %s",
                          tensor->name, has, needs);
    if (!type)
        return tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "tensor %s has type %s, not F32, F16 or BF16",
                          tensor->name, tensor->type);
    double bytes = (double)type->bytes; // exact for any size that a file can have, and cannot wrap
    for (int i = 0; i < rank; i++) bytes *= dims[i];
    return bytes == (double)(tensor->end - tensor->begin) ||
           tfuse_fail(TFUSE_FAULT_FORMAT, "tensor %s holds %zu bytes, and %s of shape %s takes %.0f",
                      tensor->name, tensor->end - tensor->begin, type->name, has, bytes);
}

float *tfuse_safetensors_read(tfuse_safetensors *file, const char *name, int rank, const int *dims) {
    entry *tensor = bsearch(&(entry){.name = name}, file->entries, file->count, sizeof(entry), by_name);
    if (!tensor) {
        tfuse_fail(TFUSE_FAULT_FORMAT, "tensor %s is missing", name);
        return NULL;
    }
    const element_type *type = find_type(tensor->type);
    if (!check_tensor(tensor, type, rank, dims) || !type) return NULL;
    size_t count = (tensor->end - tensor->begin) / type->bytes;
    float *values = tfuse_allocate(count, sizeof *values);
    for (size_t i = 0; values && i < count; i++) {
        values[i] = type->decode(file->data + tensor->begin + i * type->bytes);
        if (isfinite(values[i])) continue;
        tfuse_fail(TFUSE_FAULT_NUMERIC, "tensor %s holds %f at index %zu", name, values[i], i);
        free(values);
        return NULL;
    }
    tensor->read = true;
    return values;
}

bool tfuse_safetensors_check_all_read(const tfuse_safetensors *file) {
    const char *first = NULL;
    size_t unread = 0;
    for (size_t i = 0; i < file->count; i++) {
        const char *leaf = strrchr(file->entries[i].name, '.');
        if (file->entries[i].read || (leaf && strcmp(leaf, ".num_batches_tracked") == 0)) continue;
        if (unread++ == 0) first = file->entries[i].name;
    }
    return !first ||
           tfuse_fail(TFUSE_FAULT_FORMAT, "tensor %s is not part of the architecture (%zu unused in all)",
                      first, unread);
}
