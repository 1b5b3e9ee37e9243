// A warpgroup sums 64 output channels of N slots. The weights are wgmma's A, and go from L2 straight to
// registers, which hold AHEAD steps and are refilled RUN at a time.
#pragma once

#include "kernels/cuda/resident/chore.cuh"

template <int N, int AHEAD> struct Product {
    static constexpr int RUN = 4;
    // A large plane has two parts, and its slots 96 to 103 are the second's.
    static constexpr int PARTS = N > 56 ? 2 : 1, PITCH = N > 56 ? TFUSE_LARGE_PITCH : TFUSE_SMALL_PITCH;
    static constexpr int PART_BYTES = 16 * (N - 8), WORDS = N / 4, STRIDE = WARPS / PARTS;

    const Worker &worker;
    const tfuse_chore &chore = worker.chore;
    const int part = worker.warp / 4 % PARTS;
    const uint4 *weights;
    uint4 fragments[AHEAD];
    float2 bias;
    float sums[N / 2];

    // The last chunk's spare warps repeat a group. Loads may go past its last step.
    DEVICE void fetch_first(int group) {
        group = min(group, chore.groups - 1);
        weights = worker.weights<uint4>() + (32 * group * chore.steps + lane_index());
        bias = load_constant(worker.weights<float2>(chore.biases) + (8 * group + lane_index() / 4));
        UNROLL
        for (int i = 0; i < AHEAD; i += 2) {
            if (i && i >= chore.steps) break;
            fragments[i] = load_constant(weights + 32 * i),
            fragments[i + 1] = load_constant(weights + 32 * (i + 1));
        }
    }

    // Calls move(count, address, word) for the warp's matrices in the sink.
    template <class Move> DEVICE void visit_sink(int group, Move move) const {
        const int address = fragment_row({chore.sink.offset, PITCH}, group) + part * PART_BYTES;
        UNROLL
        for (int word = 0; word + 4 <= WORDS; word += 4)
            move(std::integral_constant<int, 4>(), address + 64 * word, word);
        if (part == PARTS - 1) move(std::integral_constant<int, 2>(), address + 64 * (WORDS - 2), WORDS - 2);
    }

    DEVICE void seed() {
        UNROLL
        for (int i = 0; i < N / 2; i++) sums[i] = i & 2 ? bias.y : bias.x;
    }

    DEVICE void add_residual(int group) {
        const float scale = TFUSE_IS_HALVED(chore.activation) ? 0.5F : 1;
        uint32_t words[WORDS] = {};
        visit_sink(group,
                   [&](auto count, int address, int word) { load_columns<count>(address, words + word); });
        UNROLL
        for (int i = 0; i < WORDS; i++) {
            const float2 pair = unpack_halves(words[i]);
            sums[2 * i] = fmaf(pair.x, scale, sums[2 * i]),
                     sums[2 * i + 1] = fmaf(pair.y, scale, sums[2 * i + 1]);
        }
    }

    // A gate scales the weights, which are fewer than the pixels' values.
    DEVICE void gate(int first, int step) {
        UNROLL
        for (int i = first; i < first + RUN; i++) {
            const uint2 gates = vector_step(chore.product.gates, step + i);
            fragments[i] = fma_units(fragments[i], {gates.x, gates.x, gates.y, gates.y}, {});
        }
    }

    // The spilled channels come back to the place of the first kept ones, while the rest are multiplied.
    DEVICE void recall_spilled() const {
        block_barrier();
        const char *from = worker.scratch();
        worker.share(PITCH / 8 * (chore.steps - chore.product.kept), [&](int i) {
            copy_async(shared_address(chore.source.offset + 16 * i), from + 16 * i, true);
        });
    }

    static DEVICE void await_spilled() { wait_for_copies(), publish_shared(), block_barrier(); }

    template <bool LONG> DEVICE void multiply() {
        uint64_t pixels =
            describe_matrix(shared_address(chore.source.offset + part * PART_BYTES), PITCH, 128);
        const auto reach = [&](int step) {
            if (!LONG || PARTS == 1 || worker.in_cluster) return;
            if (step == chore.product.recall) recall_spilled();
            if (step == chore.product.kept) await_spilled(), pixels = moved(pixels, -2 * PITCH * step);
        };
        int step = 0;
        NO_UNROLL
        for (; LONG && step + AHEAD < chore.steps; step += AHEAD) {
            weights += 32 * AHEAD;
            UNROLL
            for (int first = 0; first < AHEAD; first += RUN) {
                reach(step + first);
                if (chore.product.gates) gate(first, step);
                pin(sums), begin_products();
                UNROLL
                for (int i = first; i < first + RUN; i++, pixels = moved(pixels, 2 * PITCH))
                    wgmma<N>(sums, fragments[i], pixels, true);
                end_products(), wait_for_products(), pin(sums);
                if (step + AHEAD + first >= chore.steps) continue;
                UNROLL
                for (int i = first; i < first + RUN; i++) fragments[i] = load_constant(weights + 32 * i);
            }
        }
        reach(step);
        UNROLL
        for (int first = 0; first < AHEAD; first += RUN)
            if (LONG && chore.product.gates && step + first < chore.steps) gate(first, step);
        pin(sums);
        UNROLL
        for (int i = 0; i < AHEAD; i++) {
            if (i && step + i >= chore.steps) break;
            begin_products(), wgmma<N>(sums, fragments[i], moved(pixels, 2 * PITCH * i), true),
                end_products();
        }
        wait_for_products(), pin(sums);
    }

    DEVICE void finish(int group) const {
        float2 pairs[WORDS];
        uint32_t words[WORDS];
        UNROLL
        for (int i = 0; i < WORDS; i++) pairs[i] = {sums[2 * i], sums[2 * i + 1]};
        activate_and_pack(chore.activation, pairs, words);
        visit_sink(group,
                   [&](auto count, int address, int word) { store_columns<count>(address, words + word); });
    }

    DEVICE bool leaves_floats() const { return worker.in_cluster && chore.product.leaves_floats; }

    DEVICE void leave_floats(int group) const {
        const int first = chore.sink.offset + 2 * group * TFUSE_FLOAT_PITCH(PITCH) + 2 * part * PART_BYTES +
                          lane_index() % 4 * 64 + lane_index() / 4 * 4;
        UNROLL
        for (int i = 0; i < N / 2; i++)
            if (i < N / 2 - 4 || part == PARTS - 1)
                shared_at<float>(first + i / 4 * 256 + i / 2 % 2 * TFUSE_FLOAT_PITCH(PITCH) + i % 2 * 32) =
                    sums[i];
    }

    // Most products that widen have few steps, and no gate or residual.
    template <bool LONG> DEVICE void run_items() {
        int group = worker.warp / (4 * PARTS) * 4 + worker.warp % 4;
        if ((group & ~3) >= chore.groups) return worker.wait();
        fetch_first(group);
        worker.wait();
        NO_UNROLL
        for (bool more = true; more; group += STRIDE) {
            seed();
            if (LONG && chore.product.adds && group < chore.groups) add_residual(group);
            multiply<LONG>();
            if ((more = (group & ~3) + STRIDE < chore.groups)) fetch_first(group + STRIDE);
            if (group < chore.groups) LONG &&leaves_floats() ? leave_floats(group) : finish(group);
        }
    }

    DEVICE void run() {
        if (chore.steps > AHEAD || chore.product.adds || chore.product.gates || leaves_floats())
            run_items<true>();
        else
            run_items<false>();
    }
};
