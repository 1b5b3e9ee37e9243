// Thin names for moving 8 x 8 matrices of halves, transposed, between shared memory and a warp's registers.
// Lane i gives the address of row i % 8 of matrix i / 8. Lane 4 g + t has column g of rows 2 t and 2 t + 1.
// The tests' host emulation replaces this file, as it does ptx.cuh.
#pragma once

#include "kernels/cuda/tile/ptx.cuh"

// COUNT is 2 or 4.
template <int COUNT> DEVICE void load_columns(int address, uint32_t *to) {
    if constexpr (COUNT == 4)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3},[%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1},[%2];"
                     : "=r"(to[0]), "=r"(to[1])
                     : "r"(address)
                     : "memory");
}

// Only Hopper and later cards have this one.
template <int COUNT> DEVICE void store_columns(int address, const uint32_t *from) {
    if constexpr (COUNT == 4)
        asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0],{%1,%2,%3,%4};" ::"r"(address),
                     "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
                     : "memory");
    else
        asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0],{%1,%2};" ::"r"(address),
                     "r"(from[0]), "r"(from[1])
                     : "memory");
}
