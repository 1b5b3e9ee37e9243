// A thread block's input passes through a ring at the start of shared memory, which all its warps fill.
#pragma once

#include "kernels/cuda/march/arguments.h"
#include "kernels/cuda/tile/grid.cuh"

// From a column of the strip to one of its image.
DEVICE int take_image(const tfuse_march &p, int &column) {
    const int image = column >> 4 & (p.grid.images - 1);
    column -= 16 * image;
    return image;
}

template <int STEPS> struct Ring {
    static constexpr bool STEM = STEPS == TFUSE_MARCH_STEM;
    static constexpr int COLUMNS = TFUSE_MARCH_COLUMNS(STEPS), ROWS = TFUSE_MARCH_ROWS(STEPS);

    // A unit of a row: its offset in the input, and its address in a slot or -1.
    struct alignas(8) Unit {
        unsigned from;
        int to;
    };

    const tfuse_march &p;
    const int pitch = TFUSE_MARCH_PITCH(STEPS ? STEPS : p.expand.steps), row_bytes = place(COLUMNS);
    Unit own;          // that the thread copies first
    int table, passes; // of its others
    const char *next;  // row of the input
    int y, end;        // its number, and that of the first one that is not needed
    int slot, spare;   // the next to be read, and the one that was read last

    DEVICE int place(int column) const { return TFUSE_MARCH_PLACE(pitch, column); }

    // Each image has `count` columns from `first` on in the map. The others stay zero.
    DEVICE Unit locate(const Tile &tile, int left, int first, int count, int pass) const {
        const tfuse_map &input = p.grid.input;
        int index = pass * thread_count() + thread_index();
        const int byte = 16 * take_digit(index, p.units), image = index >= count,
                  column = first + index - image * count;
        return {static_cast<unsigned>(
                    opaque((image * input.height * input.width + left + column) * input.pitch + byte)),
                opaque(index < tile.images * count ? shared_address(place(16 * image + column) + byte) : -1)};
    }

    DEVICE void copy(Unit unit, int offset) const {
        const char *from = next + unit.from;
        UNROLL
        for (int i = 0; i < ROWS; i++, from += p.input_row_bytes)
            copy_async_if(unit.to >= 0, unit.to + offset + i * row_bytes, from, within(y + i, end));
    }

    DEVICE void fill(int offset) {
        NO_UNROLL
        for (int pass = 1; (STEPS == TFUSE_ANY_STEPS || STEPS > 1) && pass < passes; pass++)
            copy(shared_at<Unit>(table + 8 * pass * thread_count()), offset);
        copy(own, offset);
        end_copy_group();
        y += 2 << STEM, next += p.input_row_bytes * (2 << STEM);
    }

    // The places are in `expand`'s output.
    DEVICE void start(const Tile &tile, int top, int bottom, int left) {
        y = STEM ? 2 * top - p.input_pad[0] : top, left -= p.input_pad[1];
        end = STEM ? min(max(2 * bottom + 1 - p.input_pad[0], 0), p.grid.input.height) : bottom;
        next = opaque(p.grid.input.data + pixel_offset(p.grid.input, tile.image, y, 0));
        const int first = max(-left, 0),
                  count = max(min(COLUMNS >> (p.grid.images - 1), p.grid.input.width - left) - first, 0);
        own = locate(tile, left, first, count, 0);
        table = opaque(p.table + 8 * thread_index());
        NO_UNROLL
        for (passes = 1; passes * thread_count() < tile.images * count * p.units.value; passes++)
            shared_at<Unit>(table + 8 * passes * thread_count()) = locate(tile, left, first, count, passes);
        NO_UNROLL
        for (int byte = 16 * thread_index(); byte < TFUSE_MARCH_SLOTS * ROWS * row_bytes;
             byte += 16 * thread_count())
            shared_at<uint4>(byte) = {};
        block_barrier();
        await_previous_kernel();
        NO_UNROLL
        for (int i = 0; i < TFUSE_MARCH_SLOTS - 1; i++) fill(i * ROWS * row_bytes);
        slot = 0, spare = (TFUSE_MARCH_SLOTS - 1) * ROWS * row_bytes;
    }

    // Returns the slot for the next two rows.
    DEVICE int take() {
        wait_for_copy_groups<TFUSE_MARCH_SLOTS - 2>();
        block_barrier();
        fill(spare);
        spare = slot, slot += ROWS * row_bytes;
        if (slot == TFUSE_MARCH_SLOTS * ROWS * row_bytes) slot = 0;
        return spare;
    }
};
