#include "samples/cli/npy.h"

#include "engine/file.h"
#include "engine/limits.h"
#include "layers/error.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
#define MAX_FILE_BYTES ((size_t)16 << 30)

enum { MAGIC_BYTES = 6, MAX_HEADER_BYTES = 10000, ALIGNMENT = 64 };

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " \t\n");
}

// The header is a Python dictionary. Gives the text of a key's value, or "".
static const char *value_of(const char *header, const char *key) {
    const char *at = strstr(header, key);
    if (!at) return "";
    at += strlen(key);
    if (*at != '\'' && *at != '"') return "";
    at = skip_spaces(at + 1);
    return *at == ':' ? skip_spaces(at + 1) : "";
}

static bool parse_shape(const char *text, npy_array *array) {
    if (*text != '(') return tfuse_fail(TFUSE_FAULT_FORMAT, "the header has no shape");
    for (text = skip_spaces(text + 1); isdigit((unsigned char)*text);) {
        char *end;
        long extent = strtol(text, &end, 10);
        if (array->rank == NPY_MAX_RANK || extent > INT_MAX)
            return tfuse_fail(TFUSE_FAULT_LIMIT, "the array has more than %d axes, or one longer than %d",
                              NPY_MAX_RANK, INT_MAX);
        array->dims[array->rank++] = (int)extent;
        text = skip_spaces(end);
        if (*text != ',') break;
        text = skip_spaces(text + 1);
    }
    return *text == ')' || tfuse_fail(TFUSE_FAULT_FORMAT, "the header's shape is damaged");
}

static bool parse_header(const char *header, npy_array *array, bool *fortran_order) {
    const char *type = value_of(header, "descr"), *order = value_of(header, "fortran_order");
    *fortran_order = strncmp(order, "True", 4) == 0;
    if (!*type || (!*fortran_order && strncmp(order, "False", 5) != 0))
        return tfuse_fail(TFUSE_FAULT_FORMAT, "the header is damaged");
    if (strncmp(type, "'<f4'", 5) != 0 && strncmp(type, "\"<f4\"", 5) != 0)
        return tfuse_fail(TFUSE_FAULT_UNSUPPORTED,
                          "the values are %.*s, not float32; save array.astype('float32')",
                          (int)strcspn(type, ",}\n"), type);
    return parse_shape(value_of(header, "shape"), array);
}

// In Fortran order, as np.save writes a transposed array, the first axis runs fastest.
static void copy_reversing_axes(const unsigned char *data, npy_array *array) {
    for (size_t from = 0; from < array->count; from++) {
        size_t to = 0, rest = from;
        for (int axis = 0; axis < array->rank; axis++) {
            to = to * array->dims[axis] + rest % array->dims[axis];
            rest /= array->dims[axis];
        }
        memcpy(array->values + to, data + from * sizeof(float), sizeof(float));
    }
}

bool npy_parse(const void *bytes, size_t size, npy_array *array) {
    const unsigned char *file = bytes;
    *array = (npy_array){0};
    if (size < MAGIC_BYTES + 6 || memcmp(file, MAGIC, MAGIC_BYTES) != 0)
        return tfuse_fail(TFUSE_FAULT_FORMAT, "not a .npy file, as np.save writes them");
    int version = file[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "unknown .npy version %d", version);
    size_t start = MAGIC_BYTES + (version == 1 ? 4 : 6), length = 0;
    for (size_t at = start - 1; at >= MAGIC_BYTES + 2; at--) length = length << 8 | file[at];
    if (length > MAX_HEADER_BYTES)
        return tfuse_fail(TFUSE_FAULT_LIMIT, "a header of %zu bytes is past the limit of %d", length,
                          MAX_HEADER_BYTES);
    if (length > size - start) return tfuse_fail(TFUSE_FAULT_FORMAT, "the file is cut short in its header");

    char header[MAX_HEADER_BYTES + 1];
    memcpy(header, file + start, length);
    header[length] = '\0';
    bool fortran_order;
    if (!parse_header(header, array, &fortran_order)) return false;
    size_t data_bytes = size - start - length;
    if (!tfuse_product_within(array->dims, array->rank, data_bytes / sizeof(float), &array->count))
        return tfuse_fail(TFUSE_FAULT_FORMAT, "the file is cut short: its shape needs more than %zu bytes",
                          data_bytes);
    if (data_bytes != array->count * sizeof(float))
        return tfuse_fail(TFUSE_FAULT_FORMAT, "the file has %zu bytes of values, but its shape needs %zu",
                          data_bytes, array->count * sizeof(float));
    array->values = tfuse_allocate(array->count, sizeof(float));
    if (!array->values) return false;
    if (fortran_order)
        copy_reversing_axes(file + start + length, array);
    else
        memcpy(array->values, file + start + length, data_bytes);
    return true;
}

bool npy_read(const char *path, npy_array *array) {
    size_t size;
    void *bytes = tfuse_file_read(path, MAX_FILE_BYTES, &size);
    bool ok = bytes && (npy_parse(bytes, size, array) || tfuse_fail_in("%s", path));
    free(bytes);
    return ok;
}

static bool write_array(FILE *stream, void *argument) {
    const npy_array *array = argument;
    char header[4 * ALIGNMENT] = "{'descr': '<f4', 'fortran_order': False, 'shape': (";
    size_t length = strlen(header), start = MAGIC_BYTES + 4;
    for (int axis = 0; axis < array->rank; axis++)
        length += sprintf(header + length, "%d, ", array->dims[axis]);
    length += sprintf(header + length, ")}");
    int padded = (int)(tfuse_round_up(start + length + 1, ALIGNMENT) - start);
    fprintf(stream, MAGIC "\1%c%c%c%-*s\n", 0, padded, 0, padded - 1, header);
    fwrite(array->values, sizeof(float), array->count, stream);
    return true;
}

bool npy_write(const char *path, const npy_array *array) {
    return tfuse_file_write_with(path, write_array, (void *)array);
}
