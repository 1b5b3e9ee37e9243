// A plain JPEG's scan, cut into parts for a GPU's threads.
#include "engine/image.h"

#include <string.h>

enum { MARKER = 0xff, RESTART = 0xd0, END = 0xd9, SHORTEST_PART = 128 };

// A marker ends each.
static size_t count_intervals(const tfuse_plain_jpeg *form, size_t size) {
    const size_t intervals = (size_t)(form->units - 1) / form->interval + 1;
    return intervals < size / 2 ? intervals : size / 2;
}

// The longer the parts, the fewer of them a reader needs to fall into step. Each interval has a short one.
static size_t part_bytes(const tfuse_plain_jpeg *form, size_t size) {
    const size_t intervals = count_intervals(form, size), half = TFUSE_PARTS_AT_ONCE / 2;
    const size_t bytes = size / (TFUSE_PARTS_AT_ONCE - (intervals < half ? intervals : half)) + 1;
    return bytes > SHORTEST_PART ? bytes : SHORTEST_PART;
}

size_t tfuse_scan_room(const tfuse_plain_jpeg *form, size_t size) {
    return size / part_bytes(form, size) + count_intervals(form, size) + 1;
}

// Copies up to the next marker, and returns its second byte, or 0 if there is none.
static int copy_codes(const unsigned char **from, const unsigned char *end, unsigned char **to) {
    for (const unsigned char *mark;
         (mark = memchr(*from, MARKER, (size_t)(end - *from))) && mark + 1 < end;) {
        const size_t count = (size_t)(mark - *from) + !mark[1];
        memcpy(*to, *from, count);
        *to += count;
        *from = mark + 2;
        if (mark[1]) return mark[1];
    }
    return 0;
}

int tfuse_scan_cut(const tfuse_plain_jpeg *form, const unsigned char *scan, size_t size, unsigned char *codes,
                   tfuse_scan_part *parts) {
    const size_t step = part_bytes(form, size);
    const unsigned char *end = scan + size;
    unsigned char *to = codes;
    int count = 0;
    for (int units = 0, restarts = 0; units < form->units; restarts++) {
        const unsigned char *start = to;
        units = form->interval < form->units - units ? units + form->interval : form->units;
        if (copy_codes(&scan, end, &to) != (units < form->units ? RESTART + restarts % 8 : END) ||
            to == start)
            return 0;
        for (size_t at = (size_t)(start - codes); at < (size_t)(to - codes); at += step)
            parts[count++] = (tfuse_scan_part){(uint32_t)at};
        parts[count - 1].blocks_due = (uint32_t)(units * form->unit_blocks);
    }
    parts[count] = (tfuse_scan_part){(uint32_t)(to - codes)};
    return count;
}
