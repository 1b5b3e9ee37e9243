// XXH64, which runs at the speed of memory, for input that is a whole number of its 32-byte stripes.
#include "engine/format/format.h"

#include <string.h>

static const uint64_t PRIME1 = 0x9e3779b185ebca87U, PRIME2 = 0xc2b2ae3d27d4eb4fU,
                      PRIME3 = 0x165667b19e3779f9U, PRIME4 = 0x85ebca77c2b2ae63U;

static uint64_t rotate(uint64_t x, int bits) {
    return x << bits | x >> (64 - bits);
}

static uint64_t mix(uint64_t lane, uint64_t word) {
    return rotate(lane + word * PRIME2, 31) * PRIME1;
}

static uint64_t merge(uint64_t hash, uint64_t lane) {
    return (hash ^ mix(0, lane)) * PRIME1 + PRIME4;
}

static uint64_t xxh64(const unsigned char *bytes, size_t size, uint64_t seed) {
    uint64_t a = seed + PRIME1 + PRIME2, b = seed + PRIME2, c = seed, d = seed - PRIME1;
    for (size_t i = 0; i < size; i += 32) {
        uint64_t words[4];
        memcpy(words, bytes + i, sizeof words);
        a = mix(a, words[0]);
        b = mix(b, words[1]);
        c = mix(c, words[2]);
        d = mix(d, words[3]);
    }
    uint64_t hash = rotate(a, 1) + rotate(b, 7) + rotate(c, 12) + rotate(d, 18);
    hash = merge(merge(merge(merge(hash, a), b), c), d) + size;
    hash = (hash ^ hash >> 33) * PRIME2;
    hash = (hash ^ hash >> 29) * PRIME3;
    return hash ^ hash >> 32;
}

uint64_t tfuse_file_checksum(const void *file, size_t size, uint32_t header_bytes) {
    return xxh64((const unsigned char *)file + sizeof(tfuse_preamble), size - sizeof(tfuse_preamble),
                 header_bytes);
}
