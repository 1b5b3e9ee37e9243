// A baseline JPEG of one scan: grey, or YCbCr whose chroma is whole, halved across, or halved both ways. The
// host reads its header and cuts its scan into parts, and a GPU decodes the parts side by side.
#ifndef TFUSE_KERNELS_PLAIN_JPEG_H
#define TFUSE_KERNELS_PLAIN_JPEG_H

#include <stdbool.h>
#include <stdint.h>

enum { TFUSE_LONGEST_CODE = 16, TFUSE_PARTS_AT_ONCE = 1024 };

// The next 16 bits start with a code of i + 1 bits if limits[i] is the first that they lie below. Its symbol
// is number code + offsets[i].
typedef struct {
    int limits[TFUSE_LONGEST_CODE], offsets[TFUSE_LONGEST_CODE];
    unsigned char symbols[256];
} tfuse_huffman_table;

// The scan is a row of units. Each has 1, 2 or 4 blocks of luma, and then one of Cb and one of Cr unless
// grey.
typedef struct {
    int height, width; // as it is stored
    bool grey, halved_down, halved_across;
    int units_across, units, unit_blocks, luma_blocks;
    int interval; // units from one restart to the next

    unsigned table_choices; // bit 2 b for the DC code of a unit's block b, and the next for its AC codes
    tfuse_huffman_table tables[4]; // two for DC, and two for AC
    uint16_t steps[3][64];         // of each component's quantisation, row by row
} tfuse_plain_jpeg;

// Some bytes of a scan that has lost its markers and stuffed zeros. They end where the next part starts.
typedef struct {
    uint32_t start;
    uint32_t blocks_due; // at its end, if a restart or the scan's end follows; otherwise 0
} tfuse_scan_part;

#endif
