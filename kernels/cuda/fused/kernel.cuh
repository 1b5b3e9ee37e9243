// The fused kernel. A thread block takes a tile of output pixels through a whole block of layers:
//
//   device memory     shared memory    registers of one warp      shared memory             device memory
//   input ---copy---> patch ---------> expand --> depthwise ----> hidden ---> project ----> output
//                                      16 channels at a time      all channels              + residual
//
// The hierarchy is thread-block tile (tile/grid.cuh), warp tile (a strip in sweep.cuh, a rectangle in
// product.cuh) and mma. Any stage may be absent: without `expand` the sweep reads the input itself, without a
// sweep the product reads the patch, and without a product the sweep writes the output.
#pragma once

#include "kernels/cuda/fused/norm.cuh"
#include "kernels/cuda/fused/product.cuh"
#include "kernels/cuda/fused/sweep.cuh"

// The first thread blocks start while the kernel before this one is running, so they do all that they can
// before they ask for their patch. Later ones ask first, and prepare while it arrives.
DEVICE bool starts_early(const tfuse_fused &p) {
    return static_cast<int>(blockIdx.x) < p.first_blocks;
}

template <int SIZE, int THREADS>
DEVICE void sweep_input(const tfuse_fused &p, const Tile &tile, const Sink &sink, bool summed) {
    const auto await = [] { await_previous_kernel(); };
    if (p.depthwise.stride == 1)
        run_sweep<GENERAL, SIZE, 1, THREADS, LoadedRows<SIZE, 1>>(p, tile, sink, summed, await);
    else
        run_sweep<GENERAL, SIZE, 2, THREADS, LoadedRows<SIZE, 2>>(p, tile, sink, summed, await);
}

// A short expand product has a loop for its very length.
template <Loop LOOP, int SIZE, int THREADS,
          int STEPS = SIZE == 3 && LOOP != GENERAL &&THREADS != TFUSE_WIDE_THREADS ? 3 : 0>
DEVICE void sweep_expanded(const tfuse_fused &p, const Tile &tile, const Sink &sink) {
    if constexpr (STEPS > 0)
        if (p.expand.steps != STEPS) return sweep_expanded<LOOP, SIZE, THREADS, STEPS - 1>(p, tile, sink);
    constexpr int RESIDENT = TFUSE_RESIDENT_STEPS(SIZE, THREADS);
    const auto await = [&] {
        if (starts_early(p)) await_previous_kernel(), load_patch(p, own_tile(p.grid));
        wait_for_copies();
        block_barrier();
    };
    const bool summed = p.squeeze.quads;
    if (p.depthwise.stride == 1)
        run_sweep<LOOP, SIZE, 1, THREADS, ExpandedRows<SIZE, 1, STEPS, RESIDENT>>(p, tile, sink, summed,
                                                                                  await);
    else
        run_sweep<LOOP, SIZE, 2, THREADS, ExpandedRows<SIZE, 2, STEPS, RESIDENT>>(p, tile, sink, summed,
                                                                                  await);
}

template <int SIZE, int THREADS>
DEVICE void choose_loop(const tfuse_fused &p, const Tile &tile, const Sink &sink) {
    if (p.expand.activation.kind == TFUSE_CLAMP && p.depthwise.activation.kind == TFUSE_CLAMP &&
        p.hidden.pitch)
        sweep_expanded<CLAMP_AND_KEEP, SIZE, THREADS>(p, tile, sink);
    else
        sweep_expanded<GENERAL, SIZE, THREADS>(p, tile, sink);
}

template <int THREADS> DEVICE void run_depthwise(const tfuse_fused &p, const Tile &tile) {
    const bool kept = p.hidden.pitch != 0;
    const int pitch = kept ? p.hidden.pitch : p.grid.output.pitch;
    const int row_bytes = (kept ? p.grid.columns.value : p.grid.output.width) * pitch;
    const Sink sink = {kept ? shared_memory() + p.hidden.offset
                            : p.grid.output.data + output_offset(p.grid, tile),
                       (kept ? p.grid.rows.value : p.grid.output.height) * row_bytes, row_bytes, pitch,
                       kept ? pitch : p.grid.output.bytes};
    const int size = p.depthwise.size;
    if (p.expand.steps) {
        if constexpr (THREADS != TFUSE_LEAN_THREADS)
            if (size == 3) choose_loop<3, THREADS>(p, tile, sink);
        if constexpr (THREADS == TFUSE_WIDE_THREADS)
            if (size == 5) choose_loop<5, THREADS>(p, tile, sink);
        return;
    }
    if (size == 3) sweep_input<3, THREADS>(p, tile, sink, p.squeeze.quads);
    if constexpr (THREADS != TFUSE_LEAN_THREADS)
        if (size == 7) sweep_input<7, THREADS>(p, tile, sink, false);
    if constexpr (THREADS == TFUSE_WIDE_THREADS)
        if (size == 5) sweep_input<5, THREADS>(p, tile, sink, p.squeeze.quads);
}

template <int THREADS> DEVICE void run_products(const tfuse_fused &p) {
    NO_UNROLL
    for (int i = p.products[0].matrix.steps ? 0 : 1; i < 2; i++) {
        const tfuse_product &product = p.products[i];
#define TFUSE_RUN_PRODUCT(TILES, GROUPS, MOST_THREADS)                                                       \
    if constexpr (THREADS <= (MOST_THREADS))                                                                 \
        if (product.warps.tiles == (TILES) && product.warps.groups == (GROUPS)) {                            \
            run_product<TILES, GROUPS, THREADS>(p, product, i == 1);                                         \
            continue;                                                                                        \
        }
        TFUSE_WARP_TILES(TFUSE_RUN_PRODUCT)
#undef TFUSE_RUN_PRODUCT
    }
}

// All that needs no input.
DEVICE void prepare_products(const tfuse_fused &p, const Tile &tile) {
    UNROLL
    for (const tfuse_product &product : p.products) {
        const Groups groups = own_groups(product.matrix, tile.split);
        if (product.staged >= 0)
            copy_to_shared(product.staged, own_weights(product.matrix, groups),
                           opaque(groups.count * record_bytes(product.matrix)));
        if (product.matrix.steps) write_tap_table(p, product);
    }
    copy_to_shared(p.norm.staged, p.norm.weights, 32 * p.norm.units);
    write_pixel_table(p, tile);
}

template <int THREADS>
__global__ void __launch_bounds__(THREADS, 1) fused_block(const __grid_constant__ tfuse_fused p) {
    const Tile tile = own_tile(p.grid);
    const bool early = starts_early(p), swept = p.depthwise.size;
    if (p.prefetch) prefetch_input(p, p.depthwise, tile);
    if (early) prepare_products(p, tile);
    if (!swept || (p.expand.steps && !early)) await_previous_kernel(), load_patch(p, tile);
    if (!early) prepare_products(p, tile);

    if (swept) run_depthwise<THREADS>(p, tile);
    if (p.norm.units) {
        wait_for_copies();
        block_barrier();
        normalise(p, own_tile(p.grid));
    }
    if (p.products[1].matrix.steps) run_products<THREADS>(p);
}
