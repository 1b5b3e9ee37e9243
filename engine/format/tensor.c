// A weight's bytes in a model file: floats or halves, all of them or only the vectors that pruning left.
#include "engine/format/format.h"
#include "engine/limits.h"
#include "kernels/half.h"

#include <string.h>

// A weight is a matrix of output channels by everything else. A vector is up to VECTOR rows of one column.
enum { VECTOR = 8 };

typedef struct {
    size_t rows, columns, vectors, bitmap_bytes;
} matrix;

static matrix matrix_of(const int *dims, size_t count) {
    matrix m = {.rows = (size_t)dims[0], .columns = count / (size_t)dims[0]};
    m.vectors = (m.rows + VECTOR - 1) / VECTOR * m.columns;
    m.bitmap_bytes = tfuse_round_up(m.vectors, 64) / 8;
    return m;
}

typedef struct {
    size_t first, length; // its values lie a row apart
} vector;

static vector vector_at(const matrix *m, size_t index) {
    size_t row = index / m->columns * VECTOR;
    return (vector){row * m->columns + index % m->columns, m->rows - row < VECTOR ? m->rows - row : VECTOR};
}

static bool is_zero(const float *values, const matrix *m, vector v) {
    for (size_t i = 0; i < v.length; i++)
        if (values[v.first + i * m->columns] != 0) return false;
    return true;
}

static bool is_present(const unsigned char *bitmap, size_t index) {
    return bitmap[index / 8] >> index % 8 & 1;
}

static size_t value_bytes(bool half) {
    return half ? sizeof(uint16_t) : sizeof(float);
}

// ---- Writing

tfuse_stored tfuse_tensor_choose(const tfuse_weight *weight, bool half) {
    // Biases and scales are few, and rounding them would cost as much accuracy as rounding all the rest.
    if (weight->rank != 4) return (tfuse_stored){.bytes = weight->count * sizeof(float)};
    matrix m = matrix_of(weight->dims, weight->count);
    size_t absent = 0, values = 0;
    for (size_t i = 0; i < m.vectors; i++) {
        vector v = vector_at(&m, i);
        if (is_zero(weight->data, &m, v))
            absent++;
        else
            values += v.length;
    }
    if (absent * 8 < m.vectors)
        return (tfuse_stored){.half = half, .bytes = weight->count * value_bytes(half)};
    return (tfuse_stored){.half = half, .sparse = true, .bytes = m.bitmap_bytes + values * value_bytes(half)};
}

static unsigned char *write_value(unsigned char *to, float value, bool half) {
    if (half)
        memcpy(to, &(uint16_t){tfuse_half_from_float(value)}, sizeof(uint16_t));
    else
        memcpy(to, &value, sizeof value);
    return to + value_bytes(half);
}

void tfuse_tensor_write(const tfuse_weight *weight, const tfuse_stored *stored, unsigned char *data) {
    unsigned char *to = data + stored->offset;
    if (!stored->sparse) {
        for (size_t i = 0; i < weight->count; i++) to = write_value(to, weight->data[i], stored->half);
        return;
    }
    matrix m = matrix_of(weight->dims, weight->count);
    unsigned char *bitmap = to;
    to += m.bitmap_bytes;
    for (size_t i = 0; i < m.vectors; i++) {
        vector v = vector_at(&m, i);
        if (is_zero(weight->data, &m, v)) continue;
        bitmap[i / 8] |= 1U << i % 8;
        for (size_t k = 0; k < v.length; k++)
            to = write_value(to, weight->data[v.first + k * m.columns], stored->half);
    }
}

// ---- Reading

static const unsigned char *read_value(const unsigned char *from, bool half, float *value) {
    uint16_t bits;
    memcpy(half ? (void *)&bits : value, from, value_bytes(half));
    if (half) *value = tfuse_half_to_float(bits);
    return from + value_bytes(half);
}

static size_t needed_bytes(const matrix *m, const tfuse_stored *stored, const unsigned char *bitmap) {
    if (!stored->sparse) return m->rows * m->columns * value_bytes(stored->half);
    if (stored->bytes < m->bitmap_bytes) return m->bitmap_bytes;
    size_t values = 0;
    for (size_t i = 0; i < m->vectors; i++)
        if (is_present(bitmap, i)) values += vector_at(m, i).length;
    return m->bitmap_bytes + values * value_bytes(stored->half);
}

bool tfuse_tensor_read(tfuse_graph *graph, int rank, const int *dims, const tfuse_stored *stored,
                       const unsigned char *data) {
    size_t count = 0;
    if (!tfuse_product_within(dims, rank, TFUSE_MAX_WEIGHT_VALUES, &count))
        return tfuse_fail(TFUSE_FAULT_LIMIT, "it has more values than the limit of %d",
                          TFUSE_MAX_WEIGHT_VALUES);
    matrix m = matrix_of(dims, count);
    const unsigned char *start = data + stored->offset;
    size_t needed = needed_bytes(&m, stored, start);
    if (stored->bytes != needed)
        return tfuse_fail(TFUSE_FAULT_FORMAT, "it has %zu bytes, but needs %zu", stored->bytes, needed);
    if (graph->storage && !stored->half && !stored->sparse)
        return tfuse_graph_add_stored_weight(graph, rank, dims, (float *)start) != NULL;

    tfuse_weight *weight = tfuse_graph_add_weight(graph, rank, dims);
    if (!weight) return false;
    const unsigned char *from = stored->sparse ? start + m.bitmap_bytes : start;
    for (size_t i = 0; !stored->sparse && i < count; i++)
        from = read_value(from, stored->half, &weight->data[i]);
    for (size_t i = 0; stored->sparse && i < m.vectors; i++) {
        if (!is_present(start, i)) continue;
        vector v = vector_at(&m, i);
        for (size_t k = 0; k < v.length; k++)
            from = read_value(from, stored->half, &weight->data[v.first + k * m.columns]);
    }
    return true;
}
