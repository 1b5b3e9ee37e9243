// Stands in for kernels/cuda/tile/transposed.cuh, which says what each function does.
#pragma once

#include "kernels/cuda/tile/ptx.cuh"

struct Columns {
    int offset;
    uint32_t *words;
};

template <int COUNT, bool STORES> void move_columns(void *const operands[32]) {
    for (int lane = 0; lane < 8 * COUNT; lane++) {
        const int offset = static_cast<const Columns *>(operands[lane])->offset;
        if (offset < 0 || offset > emulation::shared_bytes - 16 || offset % 16)
            emulation::fault("lane %d moves a matrix row at offset %d of %d shared bytes", lane, offset,
                             emulation::shared_bytes);
        for (int g = 0; g < 8; g++) {
            const Columns *holder = static_cast<const Columns *>(operands[4 * g + lane % 8 / 2]);
            void *own = reinterpret_cast<uint16_t *>(holder->words + lane / 8) + lane % 2,
                 *shared = shared_memory() + (offset + 2 * g);
            memcpy(STORES ? shared : own, STORES ? own : shared, 2);
        }
    }
}

template <int COUNT> void load_columns(int address, uint32_t *to) {
    Columns columns = {address - SHARED_BASE, to};
    emulation::with_warp(move_columns<COUNT, false>, &columns);
}

template <int COUNT> void store_columns(int address, const uint32_t *from) {
    Columns columns = {address - SHARED_BASE, const_cast<uint32_t *>(from)};
    emulation::with_warp(move_columns<COUNT, true>, &columns);
}
