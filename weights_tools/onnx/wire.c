#include "weights_tools/onnx/wire.h"

#include "layers/error.h"

#include <string.h>

enum { LONGEST_VARINT = 10 };

static void skip(wire_bytes *rest, size_t size) {
    rest->data += size;
    rest->size -= size;
}

static bool take_varint(wire_bytes *rest, uint64_t *bits) {
    *bits = 0;
    for (size_t i = 0; i < rest->size && i < LONGEST_VARINT; i++) {
        *bits |= (uint64_t)(rest->data[i] & 0x7f) << 7 * i;
        if (rest->data[i] < 0x80) {
            skip(rest, i + 1);
            return true;
        }
    }
    return false;
}

bool wire_take_number(wire_bytes *rest, wire_type type, uint64_t *bits) {
    if (type == WIRE_VARINT) return take_varint(rest, bits);
    size_t size = type == WIRE_FIXED32 ? 4 : type == WIRE_FIXED64 ? 8 : 0;
    if (!size || rest->size < size) return false;
    *bits = 0;
    for (size_t i = 0; i < size; i++) *bits |= (uint64_t)rest->data[i] << 8 * i;
    skip(rest, size);
    return true;
}

bool wire_take_field(wire_bytes *rest, wire_field *field) {
    wire_bytes after = *rest;
    uint64_t key, size;
    if (!take_varint(&after, &key) || key >> 3 == 0) return false;
    *field = (wire_field){.number = key >> 3, .type = (wire_type)(key & 7), .bytes = after};
    if (field->type == WIRE_LENGTH) {
        if (!take_varint(&after, &size) || size > after.size) return false;
        field->bytes = (wire_bytes){after.data, size};
        skip(&after, size);
    } else {
        if (!wire_take_number(&after, field->type, &field->bits)) return false;
        field->bytes.size -= after.size;
    }
    *rest = after;
    return true;
}

bool wire_take_named(wire_bytes *rest, uint64_t number, wire_field *field) {
    while (wire_take_field(rest, field))
        if (field->number == number) return true;
    return false;
}

bool wire_check(wire_bytes message, const char *what) {
    wire_field field;
    while (wire_take_field(&message, &field)) continue;
    return !message.size || tfuse_fail(TFUSE_FAULT_FORMAT, "%s is damaged or cut short", what);
}

size_t wire_count(wire_bytes message, uint64_t number) {
    size_t count = 0;
    for (wire_field field; wire_take_named(&message, number, &field);) count++;
    return count;
}

wire_field wire_get(wire_bytes message, uint64_t number) {
    wire_field last = {0};
    for (wire_field field; wire_take_named(&message, number, &field);) last = field;
    return last;
}

bool wire_equal(wire_bytes a, wire_bytes b) {
    return a.size == b.size && (!a.size || memcmp(a.data, b.data, a.size) == 0);
}

bool wire_is(wire_bytes text, const char *word) {
    return wire_equal(text, (wire_bytes){(const unsigned char *)word, strlen(word)});
}
