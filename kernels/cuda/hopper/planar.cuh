// The planar kernel: it fills a tile's planes, with a copy of the input or with a 3 x 3 depthwise convolution
// of it, and runs one or two products on them.
#pragma once

#include "kernels/cuda/block/gate.cuh"
#include "kernels/cuda/hopper/planar_product.cuh"
#include "kernels/cuda/hopper/strip_filter.cuh"

// For each pixel number, where its window starts: the offset from the tile's first image, the row and the
// column.
DEVICE void write_window_table(const tfuse_program &p, const Tile &tile) {
    NO_UNROLL
    for (int pixel = thread_index(); pixel < pixel_count(p, tile); pixel += thread_count()) {
        int image = pixel;
        const int x = (tile.x + take_digit(image, p.columns)) * p.patch.scale[1] - p.patch.pad[1];
        const int y = (tile.y + take_digit(image, p.rows)) * p.patch.scale[0] - p.patch.pad[0];
        shared_at<int4>(p.window_table + 16 * pixel) =
            make_int4(((image * p.input.height + y) * p.input.width + x) * p.input.pitch, y, x, 0);
    }
}

// Starts the copy of each pixel's window, tap by tap, and zeroes the units after it. A thread keeps its unit,
// and goes through the pixels.
DEVICE void gather_windows(const tfuse_program &p, const Tile &tile, const tfuse_product &product) {
    int first_pixel = thread_index();
    const int first_unit = take_digit(first_pixel, p.patch.row_threads), pixels = pixel_count(p, tile),
              stride = p.patch.bands;
    const int slabs = shared_address(product.source.offset);
    if (first_pixel >= stride) return;
    NO_UNROLL
    for (int unit = first_unit; unit < 2 * product.steps; unit += p.patch.row_threads.value) {
        int tap = unit;
        const int byte = 16 * take_digit(tap, p.taps.units),
                  x = take_digit(tap, p.taps.width) * p.taps.dilation[1], y = tap * p.taps.dilation[0];
        const int height = unit < p.patch.units.value ? p.input.height : 0;
        const char *from = p.input.data + (pixel_offset(p.input, tile.image, y, x) + byte);
        if (p.patch.flat) {
            from += (tile.x + first_pixel) * p.input.pitch;
            NO_UNROLL
            for (int pixel = first_pixel; pixel < pixels; pixel += stride, from += stride * p.input.pitch)
                copy_async(slabs + swizzled(pixel, unit, product.source.pitch), from, height);
            continue;
        }
        NO_UNROLL
        for (int pixel = first_pixel; pixel < pixels; pixel += stride) {
            const int4 window = shared_at<int4>(p.window_table + 16 * pixel);
            copy_async(slabs + swizzled(pixel, unit, product.source.pitch), from + window.x,
                       within(window.y + y, height) && within(window.z + x, p.input.width));
        }
    }
}

// Neighbouring lanes take neighbouring pairs of channels, and read them a row ahead of the filter.
template <int STRIDE> DEVICE void filter_planes(const tfuse_program &p, const Tile &tile) {
    using Filter = StripFilter<3, STRIDE>;
    const tfuse_sweep &sweep = p.depthwise;
    const int rows = p.bands.rows, input_rows = (rows - 1) * STRIDE + 3;
    NO_UNROLL
    for (int item = thread_index(); item < p.bands.items; item += thread_count()) {
        int number = item;
        const int pair = take_digit(number, p.bands.pairs);
        const Strip strip = Strip::numbered(p, number);
        if (!strip.is_in(tile)) continue;
        const int left = (tile.x + strip.x) * STRIDE - sweep.pad[1];
        int y = (tile.y + strip.y) * STRIDE - sweep.pad[0];
        const int in_map = mask_within(left, Filter::COLUMNS, p.input.width);
        const char *from =
            p.input.data + (pixel_offset(p.input, tile.image + strip.image, y, left) + 4 * pair);
        uint32_t loaded[Filter::COLUMNS];
        const auto load_row = [&](bool wanted) {
            const int mask = opaque(wanted && within(y, p.input.height) ? in_map : 0);
            UNROLL
            for (int x = 0; x < Filter::COLUMNS; x++)
                loaded[x] = mask >> x & 1 ? load_word(from, x * p.input.pitch) : 0;
            from += p.input.width * p.input.pitch, y++;
        };
        load_row(true);
        Filter filter;
        filter.start(sweep, pair);
        int to = p.hidden.offset + pair / 4 * p.hidden.pitch + 4 * (pair % 4) + 16 * strip.first_pixel(p);
        NO_UNROLL
        for (int row = 0; row < input_rows; row++) {
            typename Filter::Inputs inputs;
            UNROLL
            for (int x = 0; x < Filter::COLUMNS; x++) inputs[x] = unpack_halves(loaded[x]);
            load_row(row + 1 < input_rows);
            filter.take(row, rows, inputs, [&](const StripRow &sums) {
                uint32_t packed[TFUSE_STRIP];
                activate_and_pack(sweep.activation, sums, packed);
                UNROLL
                for (int x = 0; x < TFUSE_STRIP; x++) shared_at<uint32_t>(to + 16 * x) = packed[x];
                to += 16 * p.columns.value;
            });
        }
    }
}

template <int N, int THREADS, int STRIDE>
__global__ void __launch_bounds__(THREADS, 1) separable(const __grid_constant__ tfuse_program p) {
    const int warp = warp_index();
    const Tile tile = own_tile(p);
    write_output_table(p, tile);
    clear_spare_planes(p.products[1], p.bands.pairs.value / 4);
    await_previous_kernel();
    filter_planes<STRIDE>(p, tile);
    if constexpr (N == 200 && THREADS == 512) { // four warpgroups filter, and three have room for such sums
        if (warp >= 12) return give_up_registers<32>(), publish_planes();
        claim_registers<160>();
        PlanarProduct<N, Role::PROJECT>{p, warp, 3}.run(pixel_count(p, tile), publish_planes);
    } else {
        PlanarProduct<N, Role::PROJECT>{p, warp}.run(pixel_count(p, tile), publish_planes);
    }
}

template <int N, int THREADS>
__global__ void __launch_bounds__(THREADS, 1) dense(const __grid_constant__ tfuse_program p) {
    const int warp = warp_index();
    const Tile tile = own_tile(p);
    const tfuse_product &widen = p.products[0], &first = p.products[!widen.steps];
    if (!p.patch.flat) write_window_table(p, tile), block_barrier();
    await_previous_kernel();
    gather_windows(p, tile, first);
    write_output_table(p, tile);
    const auto ready = [] { wait_for_copies(), publish_planes(); };
    if (widen.steps) {
        clear_spare_planes(p.products[1], 2 * widen.groups);
        PlanarProduct<N, Role::WIDEN>{p, warp}.run(pixel_count(p, tile), ready);
    }
    PlanarProduct<N, Role::PROJECT>{p, warp}.run(pixel_count(p, tile), ready);
}

// The gates are worked out while the planes arrive.
template <int N, int THREADS>
__global__ void __launch_bounds__(THREADS, 1) gated(const __grid_constant__ tfuse_program p) {
    const int warp = warp_index();
    const Tile tile = own_tile(p);
    if (p.products[0].staged >= 0) stage_weights(p.products[0], {});
    end_copy_group();
    write_output_table(p, tile);
    await_previous_kernel();
    gather_windows(p, tile, p.products[1]);
    end_copy_group();
    finish_squeeze(p, tile.image);
    wait_for_copy_groups<1>();
    block_barrier();
    excite(p, {0, p.products[0].groups});
    PlanarProduct<N, Role::GATED_PROJECT>{p, warp}.run(pixel_count(p, tile),
                                                       [] { wait_for_copies(), publish_planes(); });
}
