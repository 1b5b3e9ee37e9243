// Protocol Buffers' wire format, read in place. Nothing here allocates, recurses or reads past its bytes.
#ifndef TFUSE_WEIGHTS_TOOLS_ONNX_WIRE_H
#define TFUSE_WEIGHTS_TOOLS_ONNX_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A message, a string or packed numbers.
typedef struct {
    const unsigned char *data;
    size_t size;
} wire_bytes;

typedef enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_LENGTH = 2, WIRE_FIXED32 = 5 } wire_type;

typedef struct {
    uint64_t number;
    wire_type type;
    uint64_t bits;    // of a number
    wire_bytes bytes; // the payload; a lone number's bytes read as a packed list of one
} wire_field;

// Each takes one item off the front of `rest`. It returns false, leaving `rest` alone, at the end or at
// damage.
bool wire_take_number(wire_bytes *rest, wire_type type, uint64_t *bits);
bool wire_take_field(wire_bytes *rest, wire_field *field);
bool wire_take_named(wire_bytes *rest, uint64_t number, wire_field *field); // skips other fields

// Whether the bytes are whole fields. If not, records a failure that calls the message `what`.
bool wire_check(wire_bytes message, const char *what);

size_t wire_count(wire_bytes message, uint64_t number);

// The last field of that number. An absent one is all zeros, which is every type's default.
wire_field wire_get(wire_bytes message, uint64_t number);

bool wire_equal(wire_bytes a, wire_bytes b);
bool wire_is(wire_bytes text, const char *word);

#endif
