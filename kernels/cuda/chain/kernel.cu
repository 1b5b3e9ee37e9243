// A warpgroup owns 64 pixels. It makes the wide value a column at a time, and the activated sums are at once
// the second product's operand, in registers. Two threads load pixels and weights, each into a ring, and
// thread blocks stay for tile after tile.
#include "kernels/cuda/chain/arguments.h"
#include "kernels/cuda/tile/integers.cuh"
#include "kernels/cuda/tile/ring.cuh"

namespace {

constexpr int COLUMN = TFUSE_CHAIN_COLUMN;

template <tfuse_chain_kind KIND, int WIDTH, int MOST_WARPGROUPS, int LINE> struct Chain {
    static constexpr bool INTEGER = KIND == TFUSE_CHAIN_OF_BYTES, CLOSED = KIND == TFUSE_CHAIN_CLOSED;
    static constexpr int ELEMENT = INTEGER ? 1 : 2, WIDE_LINE = COLUMN * ELEMENT; // bytes
    using Column = std::conditional_t<INTEGER, Bytes<COLUMN, 16>, Halves<COLUMN>>;

    const tfuse_chain &a;
    const int warp = warp_index(), columns = a.second.chunks, chunk_bytes = 64 * a.warpgroups * LINE;
    const int first_turn = static_cast<int>(blockIdx.x), turn_stride = static_cast<int>(gridDim.x);
    Ring pixel_ring{a.pixel_ring}, weight_ring{a.weight_ring};
    Baton baton{a.bias_mbarrier + 8, warp / 4, a.warpgroups};

    DEVICE int first_pixel(int turn) const {
        return (a.backwards ? a.tiles - 1 - turn : turn) * 64 * a.warpgroups;
    }

    // ---- Load

    DEVICE void load_biases() const {
        const int mbarrier = shared_address(a.bias_mbarrier), bytes = a.terms[0].weights.constant_bytes;
        const int norm_bytes = CLOSED ? (a.norm.channels + 15) / 16 * 128 : 0;
        expect_bytes(mbarrier, a.term_count * bytes + a.second.constant_bytes + norm_bytes);
        if (norm_bytes) copy_bulk(shared_address(a.norm_offset), a.norm.weights, norm_bytes, mbarrier);
        copy_bulk(shared_address(a.second_bias_offset), a.second.bias, a.second.constant_bytes, mbarrier);
        NO_UNROLL
        for (int i = 0; i < a.term_count; i++)
            copy_bulk(shared_address(a.terms[i].bias_offset), a.terms[i].weights.bias, bytes, mbarrier);
    }

    DEVICE void load_weights(int64_t column) {
        int mbarrier = weight_ring.claim(a.chunks * COLUMN * LINE), address = weight_ring.address();
        NO_UNROLL
        for (int i = 0; i < a.term_count; i++) {
            const int bytes = a.terms[i].weights.chunks * COLUMN * LINE;
            copy_bulk(address, a.terms[i].weights.matrices + column * bytes, bytes, mbarrier);
            address += bytes;
        }
        weight_ring.advance();
        mbarrier = weight_ring.claim(WIDTH * WIDE_LINE);
        copy_bulk(weight_ring.address(), a.second.matrices + column * WIDTH * WIDE_LINE, WIDTH * WIDE_LINE,
                  mbarrier);
        weight_ring.advance();
    }

    DEVICE void produce_weights() {
        load_biases();
        NO_UNROLL
        for (int turn = first_turn; turn < (a.resident ? first_turn + 1 : a.tiles); turn += turn_stride) {
            NO_UNROLL
            for (int column = 0; column < columns; column++) load_weights(column);
        }
    }

    DEVICE void load_pixels(int pixel) {
        int image = pixel, address = pixel_ring.address();
        const int x = take_digit(image, a.extent[0]), y = take_digit(image, a.extent[1]);
        const int mbarrier = pixel_ring.claim(a.chunks * chunk_bytes);
        NO_UNROLL
        for (int i = 0; i < a.term_count; i++) {
            const tfuse_chain_term &term = a.terms[i];
            NO_UNROLL
            for (int chunk = 0; chunk < term.weights.chunks; chunk++, address += chunk_bytes)
                load_walk(address, term.pixels,
                          {chunk * (LINE / ELEMENT), x * term.stride[0], y * term.stride[1], image}, 0, 0,
                          mbarrier);
        }
        pixel_ring.advance();
    }

    DEVICE void produce_pixels() {
        for (int i = 0; i < a.term_count; i++) prefetch_map(a.terms[i].pixels);
        wait_for_previous_kernel();
        NO_UNROLL
        for (int turn = first_turn; turn < a.tiles; turn += turn_stride) load_pixels(first_pixel(turn));
    }

    // ---- Multiply

    // The loop has its test at the end: a way round it would make the compiler wait for every product.
    template <class Products> DEVICE void multiply_chunks(Products &sums, int chunk, int end) {
        uint64_t pixels =
            describe_lines(pixel_ring.address() + warp / 4 * 64 * LINE + chunk * chunk_bytes, LINE);
        uint64_t weights = describe_lines(weight_ring.address() + chunk * COLUMN * LINE, LINE);
        pin(sums.values);
        weight_ring.wait();
        NO_UNROLL
        do {
            begin_products();
            UNROLL
            for (int byte = 0; byte < LINE; byte += 32)
                wgmma<COLUMN>(sums.values, moved(pixels, byte), moved(weights, byte), true);
            end_products();
            pixels = moved(pixels, chunk_bytes), weights = moved(weights, COLUMN * LINE);
        } while (++chunk < end);
        wait_for_products();
        pin(sums.values);
    }

    DEVICE Sums<COLUMN, 16> multiply_bytes(const tfuse_chain_term &term, int column, int first_chunk) {
        Integers<COLUMN> products = {};
        multiply_chunks(products, first_chunk, first_chunk + term.weights.chunks);
        const int biases = term.bias_offset + 4 * COLUMN * column;
        return products.scaled(biases, biases + term.weights.constant_bytes / 2);
    }

    // Terms of halves share their sums. Those of bytes have scales of their own.
    DEVICE auto widen(int column) {
        if constexpr (INTEGER) {
            Sums<COLUMN, 16> sums = multiply_bytes(a.terms[0], column, 0);
            if (a.term_count > 1) sums.add(multiply_bytes(a.terms[1], column, a.terms[0].weights.chunks));
            return sums;
        } else {
            Sums<COLUMN> sums;
            sums.start_with_bias(a.terms[0].bias_offset + 4 * COLUMN * column);
            if (a.term_count > 1) sums.add_bias(a.terms[1].bias_offset + 4 * COLUMN * column);
            multiply_chunks(sums, 0, a.chunks);
            return sums;
        }
    }

    template <int N, int RUN> static DEVICE auto ended(Sums<N, RUN> sums, const tfuse_ending &ending) {
        if constexpr (INTEGER)
            return clamp(sums, ending.activation), rounded(sums, ending);
        else
            return sums.clamped(ending.activation);
    }

    // ---- A warpgroup's life. The residual is fetched a column ahead.

    DEVICE PixelPair pixels_at(int turn) const {
        const int pixel = first_pixel(turn) + 16 * warp + lane_index() / 4,
                  end = turn < a.tiles ? a.pixels : INT32_MIN;
        return {{pixel < end ? pixel : -1, pixel + 8 < end ? pixel + 8 : -1}};
    }

    DEVICE void consume_open() {
        Column residual;
        residual.load(a.wide.residual, pixels_at(first_turn), 0);
        NO_UNROLL
        for (int turn = first_turn; turn < a.tiles; turn += turn_stride) {
            const PixelPair pixels = pixels_at(turn);
            std::conditional_t<INTEGER, Integers<WIDTH>, Sums<WIDTH>> result = {};
            if constexpr (!INTEGER) result.start_with_bias(a.second_bias_offset);
            pixel_ring.wait();
            NO_UNROLL
            for (int column = 0; column < columns; column++) {
                const bool is_last = column == columns - 1;
                auto sums = widen(column);
                release(leave_slot());
                if (is_last) pixel_ring.release(pixel_ring.slot), pixel_ring.advance();
                if (a.wide.residual.c) {
                    if constexpr (INTEGER)
                        residual.add_to(sums, a.wide.residual.levels);
                    else
                        sums.add(residual);
                    residual.load(a.wide.residual, is_last ? pixels_at(turn + turn_stride) : pixels,
                                  is_last ? 0 : COLUMN * (column + 1));
                }
                const Column wide = ended(sums, a.wide);
                wide.store(a.wide.output, pixels, COLUMN * column);
                pin(result.values);
                const int slot = start_narrowing(wide, result);
                wait_for_products(), pin(result.values);
                release(slot);
            }
            if constexpr (INTEGER)
                ended(result.scaled(a.second_bias_offset, a.second_bias_offset + 4 * WIDTH), a.narrow)
                    .store(a.narrow.output, pixels, 0);
            else
                ended(result, a.narrow).store(a.narrow.output, pixels, 0);
        }
    }

    // ---- A closed chain is bound by arithmetic. Its pixels are operands in registers too, and a warpgroup
    // starts one column's second product with the next one's first. It then activates while another
    // multiplies.

    using Pixels = uint4[WIDTH / 16];

    DEVICE void take_pixels(Pixels &pixels) {
        const int lane = lane_index(), line = 16 * warp + lane % 16, turn = line * LINE / 128 % (LINE / 16);
        pixel_ring.wait();
        UNROLL
        for (int step = 0; step < WIDTH / 16; step++) {
            const int chunk = 32 * step / LINE, unit = 2 * step % (LINE / 16) + lane / 16;
            pixels[step] = chunk < a.chunks ? load_matrices(pixel_ring.address() + chunk * chunk_bytes +
                                                            line * LINE + 16 * (unit ^ turn))
                                            : uint4{};
        }
    }

    // Each returns the slot that it reads. Missing chunks are zeros, for which any weights will do.
    DEVICE int start_widening(const Pixels &pixels, Sums<COLUMN> &sums) {
        const uint64_t weights = describe_lines(weight_ring.address(), LINE);
        weight_ring.wait();
        begin_products();
        UNROLL
        for (int step = 0; step < WIDTH / 16; step++)
            wgmma<COLUMN>(
                sums.values, pixels[step],
                moved(weights, min(32 * step / LINE, a.chunks - 1) * COLUMN * LINE + 32 * step % LINE), true);
        end_products();
        return leave_slot();
    }

    template <class Products> DEVICE int start_narrowing(const Column &wide, Products &sums) {
        const uint64_t weights = describe_lines(weight_ring.address(), WIDE_LINE);
        weight_ring.wait();
        begin_products();
        UNROLL
        for (int slice = 0; slice < WIDE_LINE / 32; slice++)
            wgmma<WIDTH>(sums.values, wide.fragment(slice), moved(weights, 32 * slice), true);
        end_products();
        return leave_slot();
    }

    DEVICE int leave_slot() {
        const int slot = weight_ring.slot;
        weight_ring.advance();
        if (a.resident) weight_ring.parity = 0;
        return slot;
    }

    DEVICE void release(int slot) const {
        if (!a.resident) weight_ring.release(slot);
    }

    // Each pixel loads its own biases, which takes fewer instructions than to copy them.
    DEVICE void start_column(Sums<COLUMN> &sums, int column) const {
        const int first =
            shared_address(a.terms[0].bias_offset + 4 * COLUMN * column + 32 * (lane_index() % 4));
        UNROLL
        for (int i = 0; i < COLUMN / 4; i++) {
            const float2 pair = load_shared_pair(first + i / 8 * 128 + i % 8 / 2 * 8);
            sums.values[2 * i] = pair.x, sums.values[2 * i + 1] = pair.y;
        }
    }

    DEVICE Column activated(const Sums<COLUMN> &sums) const {
        float2 pairs[COLUMN / 4];
        uint32_t words[COLUMN / 4];
        UNROLL
        for (int i = 0; i < COLUMN / 4; i++) pairs[i] = {sums.values[2 * i], sums.values[2 * i + 1]};
        activate_and_pack(a.wide.activation, pairs, words);
        Column wide;
        UNROLL
        for (int i = 0; i < COLUMN / 16; i++) {
            const uint32_t *x = words + i / 2 * 8 + i % 2;
            wide.units[i / 2][i % 2] = {x[0], x[2], x[4], x[6]};
        }
        return wide;
    }

    DEVICE void compute_closed(PixelPair places) {
        Pixels pixels;
        Sums<COLUMN> sums;
        Sums<WIDTH> result;
        take_pixels(pixels);
        start_column(sums, 0), result.start_with_bias(a.second_bias_offset);
        pin(sums.values), pin(result.values), baton.take();
        int slot = start_widening(pixels, sums);
        baton.pass(), wait_for_products(), pin(sums.values), release(slot);
        pixel_ring.release(pixel_ring.slot), pixel_ring.advance();
        visit_units<WIDTH, 8, 2, 2>(a.narrow.residual, places, 0,
                                    [](int, int, const char *address) { prefetch_l2(address); });
        Column wide;
        NO_UNROLL
        for (int column = 1;; column++) {
            wide = activated(sums);
            if (column == columns) break;
            start_column(sums, column);
            pin(sums.values), pin(result.values), baton.take();
            const int first = start_narrowing(wide, result), second = start_widening(pixels, sums);
            baton.pass(), wait_for_products<1>(), release(first);
            wait_for_products(), pin(sums.values), pin(result.values);
            release(second);
        }
        Halves<WIDTH> residual;
        residual.load(a.narrow.residual, places, 0);
        baton.take();
        slot = start_narrowing(wide, result);
        baton.pass(), wait_for_products(), pin(result.values), release(slot);
        result.add(residual);
        if (a.norm.channels) result.normalise(a.norm, &shared_at<float4>(a.norm_offset));
        result.clamped(a.narrow.activation).store(a.narrow.output, places, 0);
    }

    DEVICE void consume() {
        wait_for_phase(shared_address(a.bias_mbarrier), 0);
        wait_for_previous_kernel();
        if constexpr (CLOSED) {
            NO_UNROLL
            for (int turn = first_turn; turn < a.tiles; turn += turn_stride) compute_closed(pixels_at(turn));
        } else {
            consume_open();
        }
    }

    DEVICE void run() {
        allow_next_kernel();
        pixel_ring.start(4 * a.warpgroups), weight_ring.start(4 * a.warpgroups), baton.start();
        if (thread_index() == 32) start_mbarrier(shared_address(a.bias_mbarrier));
        publish_shared();
        block_barrier();
        if (warp / 4 >= a.warpgroups) {
            give_up_registers<32>();
            if (warp % 4 == 0 && is_elected()) produce_weights();
            if (warp % 4 == 1 && is_elected()) produce_pixels();
        } else {
            claim_registers<MOST_WARPGROUPS == 3 ? 160 : 232>();
            consume();
        }
    }
};

template <tfuse_chain_kind KIND, int WIDTH, int MOST_WARPGROUPS, int LINE>
__global__ void __launch_bounds__(128 * (MOST_WARPGROUPS + 1), 1)
    chain(const __grid_constant__ tfuse_chain a) {
    Chain<KIND, WIDTH, MOST_WARPGROUPS, LINE>{a}.run();
}

} // namespace

#define KERNEL(kind, width, warpgroups, line)                                                                \
    kernel_of<chain<TFUSE_CHAIN_##kind, width, warpgroups, line>, 128 * ((warpgroups) + 1)>(),
const tfuse_kernel tfuse_chain_kernels[] = {TFUSE_CHAIN_SHAPES(KERNEL)};
