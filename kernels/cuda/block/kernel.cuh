// The fused kernel. A thread block takes a tile of output pixels through a whole block of layers:
//
//   device memory     shared memory    registers of one warp      shared memory             device memory
//   input ---copy---> patch ---------> expand --> depthwise ----> hidden ---> project ----> output
//                                      16 channels at a time      all channels              + residual
//
// The hierarchy is thread-block tile (tile.cuh), warp tile (a strip in sweep.cuh, a rectangle in product.cuh)
// and mma. Any stage may be absent: without `expand` the sweep reads the input itself, without a sweep the
// product reads the patch, and without a product the sweep writes the output.
#pragma once

#include "kernels/cuda/block/product.cuh"
#include "kernels/cuda/block/sweep.cuh"

DEVICE void await_previous(const tfuse_program &p) {
    wait_for_previous_kernel();
    if (!p.early) allow_next_kernel();
}

template <int SIZE, int THREADS, class Await>
DEVICE void sweep_input(const tfuse_program &p, const tfuse_sweep &sweep, const Tile &tile, const Sink &sink,
                        bool summed, Await await) {
    constexpr int CHANNELS = TFUSE_LANE_CHANNELS(SIZE);
    if (sweep.stride == 1)
        sweep_tile<SIZE, 1, THREADS, LoadedRows<CHANNELS, 1>>(p, sweep, tile, sink, summed, await);
    else
        sweep_tile<SIZE, 2, THREADS, LoadedRows<CHANNELS, 2>>(p, sweep, tile, sink, summed, await);
}

template <int SIZE, int THREADS>
DEVICE void sweep_expanded(const tfuse_program &p, const Tile &tile, const Sink &sink) {
    using Rows = ExpandedRows<TFUSE_RESIDENT_STEPS(SIZE, THREADS)>;
    const auto await = [&] {
        if (!p.lead.size) {
            await_previous(p);
            load_patch(p, tile);
            wait_for_copies();
        }
        block_barrier();
    };
    if (p.depthwise.stride == 1)
        sweep_tile<SIZE, 1, THREADS, Rows>(p, p.depthwise, tile, sink, p.gate.weights, await);
    else
        sweep_tile<SIZE, 2, THREADS, Rows>(p, p.depthwise, tile, sink, p.gate.weights, await);
}

// A depthwise layer before `expand` writes the part of the patch that is inside the map.
template <int THREADS> DEVICE void run_lead(const tfuse_program &p, const Tile &tile) {
    const tfuse_patch &patch = p.patch;
    const int top = tile.y * patch.scale[0] - patch.pad[0], left = tile.x * patch.scale[1] - patch.pad[1];
    Tile inside = tile;
    inside.y = max(top, 0), inside.x = max(left, 0);
    inside.rows = min(top + patch.rows.value, p.depthwise.height) - inside.y;
    inside.columns = min(left + patch.columns.value, p.depthwise.width) - inside.x;
    const Sink sink = {shared_memory() + patch.region.offset + (inside.y - top) * patch.row_bytes,
                       patch.image_bytes,
                       patch.row_bytes,
                       patch.region.pitch,
                       patch.phase_bytes,
                       inside.x - left,
                       patch.region.pitch};
    clear_patch(p);
    const auto await = [&] {
        block_barrier();
        await_previous(p);
    };
    if (p.lead.size == 3)
        sweep_input<3, THREADS>(p, p.lead, inside, sink, false, await);
    else if constexpr (THREADS == TFUSE_WIDE_THREADS)
        sweep_input<5, THREADS>(p, p.lead, inside, sink, false, await);
}

template <int THREADS> DEVICE void run_depthwise(const tfuse_program &p, const Tile &tile) {
    const bool kept = p.hidden.pitch != 0;
    const int pitch = kept ? p.hidden.pitch : p.output.pitch;
    const int row_bytes = (kept ? p.columns.value : p.output.width) * pitch;
    const Sink sink = {kept ? shared_memory() + p.hidden.offset : p.output.data + output_offset(p, tile),
                       (kept ? p.rows.value : p.output.height) * row_bytes,
                       row_bytes,
                       2 * pitch,
                       pitch,
                       0,
                       pitch};
    const int size = p.depthwise.size;
    if (p.expand.steps) {
        if (size == 3)
            sweep_expanded<3, THREADS>(p, tile, sink);
        else if constexpr (THREADS == TFUSE_WIDE_THREADS)
            sweep_expanded<5, THREADS>(p, tile, sink);
        return;
    }
    if (p.prefetch) prefetch_input(p, p.depthwise, tile);
    const auto await = [&] { await_previous(p); };
    if (size == 3) sweep_input<3, THREADS>(p, p.depthwise, tile, sink, p.gate.weights, await);
    if constexpr (THREADS != TFUSE_LEAN_THREADS)
        if (size == 7) sweep_input<7, THREADS>(p, p.depthwise, tile, sink, false, await);
    if constexpr (THREADS == TFUSE_WIDE_THREADS)
        if (size == 5) sweep_input<5, THREADS>(p, p.depthwise, tile, sink, p.gate.weights, await);
}

template <int THREADS> DEVICE void run_products(const tfuse_program &p) {
    NO_UNROLL
    for (int i = p.products[0].steps ? 0 : 1; i < 2; i++) {
        const tfuse_product &product = p.products[i];
        const Tile tile = own_tile(p);
        const bool excite = i == 0 && p.gate.weights;
        const int pixels = excite ? tile.images : pixel_count(p, tile);
        wait_for_copies();
        block_barrier();
#define TFUSE_RUN_PRODUCT(TILES, GROUPS, MOST_THREADS)                                                       \
    if constexpr (THREADS <= (MOST_THREADS))                                                                 \
        if (product.warp_pixels == (TILES) && product.warp_groups == (GROUPS))                               \
            run_product<TILES, GROUPS, THREADS>(p, product, tile, pixels, i ? output_offset(p, tile) : -1);
        TFUSE_WARP_TILES(TFUSE_RUN_PRODUCT)
#undef TFUSE_RUN_PRODUCT
        if (excite) {
            block_barrier();
            apply_gate(p, tile);
        }
    }
}

template <int THREADS>
__global__ void __launch_bounds__(THREADS, 1) fused_block(const __grid_constant__ tfuse_program p) {
    if (p.early) allow_next_kernel();
    const Tile tile = own_tile(p);

    // All that needs no input comes first, while the kernel before this one may still be running.
    UNROLL
    for (const tfuse_product &product : p.products) {
        if (product.staged >= 0) stage_weights(product, tile);
        write_tap_table(p, product);
    }
    if (p.pixel_table >= 0) write_pixel_table(p, tile);

    if constexpr (THREADS != TFUSE_LEAN_THREADS)
        if (p.lead.size) run_lead<THREADS>(p, tile);
    if (p.depthwise.size) {
        run_depthwise<THREADS>(p, tile);
    } else {
        await_previous(p);
        load_patch(p, tile);
        if (p.gate.weights) finish_squeeze(p, tile);
    }
    if (p.norm.units.value) {
        block_barrier();
        normalise(p, own_tile(p));
    }
    if (p.products[1].steps) run_products<THREADS>(p);
}

// One build of the kernel, behind C functions. Each has a file of its own, so that they compile side by side.
#define TFUSE_DEFINE_FUSED_KERNEL(name, THREADS)                                                             \
    extern "C" const tfuse_fused_kernel name;                                                                \
    const tfuse_fused_kernel name = {                                                                        \
        [](int shared_bytes) { return allow_shared_memory(fused_block<THREADS>, shared_bytes); },            \
        [](const tfuse_program *program, unsigned blocks, int threads, int shared_bytes,                     \
           const tfuse_cuda_queue *queue) {                                                                  \
            return launch(fused_block<THREADS>, blocks, threads, shared_bytes, queue, *program);             \
        }};
