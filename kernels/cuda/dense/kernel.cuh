// Thread blocks stay for tile after tile. Two threads load each step's pixels (TMA, which also pads them) and
// weights into a ring; warpgroups multiply what has arrived (wgmma), and store a tile while the next one
// loads.
#pragma once

#include "kernels/cuda/dense/arguments.h"
#include "kernels/cuda/tile/integers.cuh"
#include "kernels/cuda/tile/ring.cuh"

template <int DEPTH, int WIDTH, bool INTEGER> struct Dense {
    using Products = std::conditional_t<INTEGER, Integers<WIDTH>, Sums<WIDTH>>;
    using Quad = std::conditional_t<INTEGER, int4, float4>;
    static constexpr int ELEMENT = INTEGER ? 1 : 2; // bytes
    static constexpr int REGISTERS = TFUSE_DENSE_REGISTERS(DEPTH * WIDTH);
    static constexpr bool MAY_SPLIT = DEPTH == 1 && WIDTH <= 64;

    const tfuse_dense &a;
    const int warp = warp_index(), warpgroup = warp / 4;
    const int splits_log2 = MAY_SPLIT ? a.splits_log2 : 0, splits = 1 << splits_log2;
    const int rank = static_cast<int>(blockIdx.x) & (splits - 1);
    const int first_turn = static_cast<int>(blockIdx.x >> splits_log2),
              turn_stride = static_cast<int>(gridDim.x >> splits_log2);
    const bool in_turns = a.in_turns;
    const int own_places = in_turns ? 0 : warpgroup * 64 * DEPTH; // where the warpgroup's start in a tile
    Ring ring{a.ring};
    Baton baton{a.mbarriers + 8, warpgroup, a.warpgroups};

    // ---- Which work is whose

    struct Stretch {
        int place, column;
    };

    DEVICE Stretch tile_at(int turn) const {
        int tile = a.backwards ? a.tiles - 1 - turn : turn;
        const int column = take_digit(tile, a.columns);
        return {tile * a.tile_places, column};
    }

    DEVICE Coordinates coordinates_of(int place) const {
        const int x = take_digit(place, a.places[0]), y = take_digit(place, a.places[1]);
        return {0, x, y, place};
    }

    DEVICE int pixel_of(int place) const {
        const Coordinates at = coordinates_of(place);
        const tfuse_tensor &output = a.ending.output;
        const bool exists = (at.x < output.w) & (at.y < output.h) & (at.image < output.n);
        return exists ? (at.image * output.h + at.y) * output.w + at.x : -1;
    }

    DEVICE const char *weights_of(const tfuse_dense_term &term, int column) const {
        return term.weights.matrices + (int64_t{column} * splits + rank) * term.steps * term.weight_bytes;
    }

    // ---- Load. A step can be as short as the loop that starts its copies, so two warps share that work.

    // Weights that go round the ring at least get as far as L2, a share by each thread block.
    DEVICE void load_constants(const tfuse_dense_term &term) const {
        const int mbarrier = shared_address(a.mbarriers), bias_bytes = term.weights.constant_bytes;
        const int weight_bytes = a.resident ? term.steps * term.weight_bytes : 0;
        expect_bytes(mbarrier, bias_bytes + weight_bytes);
        copy_bulk(shared_address(term.bias_offset), term.weights.bias, bias_bytes, mbarrier);
        if (a.resident)
            copy_bulk(shared_address(term.resident_offset), weights_of(term, tile_at(first_turn).column),
                      weight_bytes, mbarrier);
        else if (term.share_bytes)
            prefetch_span(term.weights.matrices + size_t{blockIdx.x} * term.share_bytes, term.share_bytes);
    }

    DEVICE void load_weights(const tfuse_dense_term &term, Stretch tile) {
        const char *weights = weights_of(term, tile.column);
        const int bytes = term.weight_bytes;
        NO_UNROLL
        for (int steps = term.steps; steps; steps--, weights += bytes, ring.advance())
            copy_bulk(ring.address() + a.slot_weights_offset, weights, bytes, ring.claim(bytes));
    }

    DEVICE void load_pixels(const tfuse_dense_term &term, Stretch tile) {
        Coordinates at = coordinates_of(tile.place);
        int group = tile.column * WIDTH;
        take_digit(group, term.group_outputs);
        const int depth = a.line_bytes / ELEMENT, bytes = term.pixel_bytes;
        at.x = term.first[0] + at.x * term.stride[0], at.y = term.first[1] + at.y * term.stride[1];
        at.channel = (group * term.group_inputs & -16 / ELEMENT) + rank * term.chunks * depth;
        const int end = at.channel + term.chunks * depth, right = term.dilation[0], down = term.dilation[1];
        const int width = term.loads[0] * right, height = term.loads[1] * down;
        wait_for_previous_kernel();
        if (term.is_matrix) {
            NO_UNROLL
            for (; at.channel < end; at.channel += depth, ring.advance())
                load_box(ring.address(), term.pixels, {at.channel, tile.place}, ring.claim(bytes));
        }
        NO_UNROLL
        for (; at.channel < end; at.channel += depth) {
            NO_UNROLL
            for (int y = 0; y < height; y += down) {
                NO_UNROLL
                for (int x = 0; x < width; x += right, ring.advance())
                    load_walk(ring.address(), term.pixels, at, x, y, ring.claim(bytes));
            }
        }
    }

    // Only pixels wait for the previous kernel.
    DEVICE void produce(bool pixels) {
        NO_UNROLL
        for (int i = 0; i < a.term_count; i++)
            pixels ? prefetch_map(a.terms[i].pixels) : load_constants(a.terms[i]);
        NO_UNROLL
        for (int turn = first_turn; turn < a.tiles && (pixels || !a.resident); turn += turn_stride) {
            NO_UNROLL
            for (int i = 0; i < a.term_count; i++)
                pixels ? load_pixels(a.terms[i], tile_at(turn)) : load_weights(a.terms[i], tile_at(turn));
        }
    }

    // ---- Multiply

    // Starts one tap's products. An instruction takes 32 bytes of each line.
    template <int LINE>
    static DEVICE void multiply_tap(Products (&sums)[DEPTH], uint64_t pixels, uint64_t weights) {
        begin_products();
        UNROLL
        for (int byte = 0; byte < LINE; byte += 32) {
            UNROLL
            for (int i = 0; i < DEPTH; i++)
                wgmma<WIDTH>(sums[i].values, moved(pixels, i * 64 * LINE + byte), moved(weights, byte), true);
        }
        end_products();
    }

    // `busy` is the slot that the last step's products may still be reading. Each loop has its test at the
    // end: a way round one would make the compiler wait for every product.
    template <int LINE>
    DEVICE void multiply_term(Products (&sums)[DEPTH], const tfuse_dense_term &term, int &busy) {
        const int taps = term.taps, across = term.taps_across, next_tap = term.next_tap,
                  next_row = term.next_row;
        uint64_t weights = describe_lines(shared_address(term.resident_offset), LINE);
        int steps = term.steps;
        NO_UNROLL
        do {
            uint64_t pixels = describe_lines(ring.address() + own_places * LINE, LINE);
            if (!a.resident) weights = describe_lines(ring.address() + a.slot_weights_offset, LINE);
            ring.wait();
            multiply_tap<LINE>(sums, pixels, weights);
            wait_for_products<1>();
            if (busy >= 0) ring.release(busy);
            weights = moved(weights, WIDTH * LINE);
            NO_UNROLL
            for (int tap = 1, x = 0; tap < taps; tap++, weights = moved(weights, WIDTH * LINE)) {
                x = x + 1 < across ? x + 1 : 0;
                pixels = moved(pixels, x ? next_tap : next_row);
                multiply_tap<LINE>(sums, pixels, weights);
            }
            busy = ring.slot;
            ring.advance();
        } while (--steps);
    }

    template <int LINE> DEVICE void multiply_terms(Products (&sums)[DEPTH]) {
        int term = 0, busy = -1;
        if (in_turns) baton.take();
        NO_UNROLL
        do multiply_term<LINE>(sums, a.terms[term], busy);
        while (!INTEGER && ++term < a.term_count);
        if (in_turns) baton.pass();
        wait_for_products();
        ring.release(busy);
        UNROLL
        for (Products &part : sums) pin(part.values);
    }

    // Each warp's sums go to one rank of the cluster, which adds them in a fixed order.
    DEVICE bool is_owner() const { return (warp & (splits - 1)) == rank; }

    DEVICE void gather(Products &sums) const {
        constexpr int QUADS = WIDTH / 8;
        const auto inbox = [&](char *memory, int sender) {
            return reinterpret_cast<Quad *>(memory + a.inbox_offset) +
                   (((warp & -splits) + sender) * QUADS * 32 + lane_index());
        };
        Quad *to = inbox(peer_memory(warp & (splits - 1)), rank);
        UNROLL
        for (int i = 0; i < 4 * QUADS; i += 4)
            to[8 * i] = {sums.values[i], sums.values[i + 1], sums.values[i + 2], sums.values[i + 3]};
        sums = {};
        cluster_barrier();
        NO_UNROLL
        for (int sender = 0; sender < splits && is_owner(); sender += 2) {
            UNROLL
            for (int i = 0; i < 2 * QUADS; i++) {
                const Quad more = inbox(shared_memory(), sender)[32 * i];
                auto *x = sums.values + i % QUADS * 4;
                x[0] += more.x, x[1] += more.y, x[2] += more.z, x[3] += more.w;
            }
        }
    }

    DEVICE void multiply(Products (&sums)[DEPTH]) {
        if (a.line_bytes == 128)
            multiply_terms<128>(sums);
        else if (a.line_bytes == 64)
            multiply_terms<64>(sums);
        else
            multiply_terms<32>(sums);
        if (splits > 1) gather(sums[0]);
    }

    // ---- A warpgroup's life: fetch the residual, multiply, store

    // Of the lane's first pixel.
    DEVICE int place_in(Stretch tile, int part) const {
        return tile.place + own_places + 64 * part + warp % 4 * 16 + lane_index() / 4;
    }

    DEVICE void compute_halves(Stretch tile) {
        constexpr bool HAS_ROOM = TFUSE_DENSE_HAS_ROOM(DEPTH * WIDTH);
        const tfuse_ending &ending = a.ending;
        const bool adds_last = HAS_ROOM && ending.adds_last;
        const int channel = tile.column * WIDTH;
        PixelPair pixels[DEPTH];
        Sums<WIDTH> sums[DEPTH];
        sums[0].start_with_bias(a.terms[0].bias_offset + 4 * channel);
        if (a.term_count > 1) sums[0].add_bias(a.terms[1].bias_offset + 4 * channel);
        if (!is_owner()) sums[0] = {};
        UNROLL
        for (int i = DEPTH - 1; i >= 0; i--) {
            pixels[i] = {{pixel_of(place_in(tile, i)), pixel_of(place_in(tile, i) + 8)}};
            sums[i] = sums[0];
            pin(sums[i].values);
        }
        wait_for_previous_kernel();
        Halves<WIDTH> residual[DEPTH] = {};
        if (ending.residual.c && is_owner()) {
            UNROLL
            for (int i = 0; i < DEPTH; i++) residual[i].load(ending.residual, pixels[i], channel);
        }
        multiply(sums);
        if (!is_owner()) return;

        UNROLL
        for (int i = 0; i < DEPTH; i++) {
            if (ending.residual.c && !adds_last) sums[i].add(residual[i]);
            if (TFUSE_DENSE_HAS_NORM(DEPTH, WIDTH) && a.norm.channels)
                sums[i].normalise(a.norm, reinterpret_cast<const float4 *>(a.norm.weights));
            Halves<WIDTH> result = sums[i].activated(ending.activation);
            if (adds_last) result.add(residual[i]);
            if (HAS_ROOM && ending.output.type == TFUSE_BYTE)
                rounded(result, ending).store(ending.output, pixels[i], opaque(channel));
            else
                result.store(ending.output, pixels[i], opaque(channel));
        }
    }

    DEVICE void compute_bytes(Stretch tile) {
        // The largest tiles leave no room to finish more than a slice of their channels at a time.
        constexpr int RUN = Integers<WIDTH>::RUN, SLICE = RUN == 16 && REGISTERS > 160 ? 64 : WIDTH,
                      SLICES = WIDTH / SLICE;
        const int channel = tile.column * WIDTH, bias = a.terms[0].bias_offset + 4 * channel;
        PixelPair pixels[DEPTH];
        Integers<WIDTH> products[DEPTH] = {};
        UNROLL
        for (int i = 0; i < 2 * DEPTH; i++) {
            const int place = place_in(tile, i / 2) + i % 2 * 8,
                      pixel = pixels[i / 2].index[i % 2] = pixel_of(place);
            const Coordinates at = coordinates_of(place);
            if (a.borders.starts && is_owner() && pixel >= 0)
                products[i / 2].start_at_border(a.borders, i % 2, at.x, at.y, channel);
        }
        UNROLL
        for (Integers<WIDTH> &part : products) pin(part.values);
        wait_for_previous_kernel();
        Bytes<SLICE, RUN> residual[DEPTH * SLICES] = {};
        if (a.ending.residual.type == TFUSE_BYTE && is_owner()) {
            UNROLL
            for (int i = 0; i < DEPTH * SLICES; i++)
                residual[i].load(a.ending.residual, pixels[i / SLICES], channel + i % SLICES * SLICE);
        }
        multiply(products);
        if (!is_owner()) return;

        UNROLL
        for (int i = 0; i < DEPTH * SLICES; i++) {
            const int first = i % SLICES * SLICE,
                      biases = opaque(bias); // or the constants would wait in registers
            auto sums = products[i / SLICES].template scaled<SLICE>(
                biases, biases + a.terms[0].weights.constant_bytes / 2, first);
            finish(sums, residual[i], a.ending, pixels[i / SLICES], opaque(channel + first));
        }
    }

    DEVICE void consume() {
        const int before = in_turns ? warpgroup : 0, others = in_turns ? a.warpgroups - 1 : 0;
        ring.skip(before * a.steps);
        wait_for_phase(shared_address(a.mbarriers), 0);
        NO_UNROLL
        for (int turn = first_turn + before * turn_stride; turn < a.tiles;
             turn += (others + 1) * turn_stride) {
            if constexpr (INTEGER)
                compute_bytes(tile_at(turn));
            else
                compute_halves(tile_at(turn));
            ring.skip(others * a.steps);
        }
    }

    DEVICE void run() {
        allow_next_kernel();
        ring.start(in_turns ? 4 : 4 * a.warpgroups, a.resident ? 1 : 2), baton.start();
        if (thread_index() == 32) start_mbarrier(shared_address(a.mbarriers), a.term_count);
        publish_shared();
        splits > 1 ? cluster_barrier() : block_barrier();
        if (warpgroup >= a.warpgroups) {
            if constexpr (REGISTERS > 128) give_up_registers<32>();
            if (warp % 4 < 2 && is_elected()) produce(warp % 4 == 0);
        } else {
            if constexpr (REGISTERS > 128) claim_registers<REGISTERS>();
            consume();
        }
    }
};

constexpr int most_threads(int area) {
    return 128 * (TFUSE_DENSE_MOST_WARPGROUPS(area) + 1);
}

template <int DEPTH, int WIDTH, bool INTEGER>
__global__ void __launch_bounds__(most_threads(DEPTH *WIDTH), 1)
    dense(const __grid_constant__ tfuse_dense a) {
    Dense<DEPTH, WIDTH, INTEGER>{a}.run();
}
