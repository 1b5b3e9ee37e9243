// From a JPEG's scan to its coefficients: a thread block for each photo, and a thread for each part.
//
// Where a part's first code starts, and what it stands for, depends on all the codes before. But a reader
// that starts wrong soon falls into step. So each thread guesses, reads to the end of its part, and hands
// that place to the next, which reads again if it had started elsewhere. Once none does, all are right, since
// the first is. Running sums then give each part its first block and DC values, and a last reading writes.
#include "kernels/cuda/ops/jpeg.h"
#include "kernels/cuda/tile/octet.cuh"

namespace {

constexpr int MOST_ROUNDS = 128; // a scan that keeps its readers out of step is faster on the CPU
constexpr int QUICK_BITS = 10, NO_CODE = (TFUSE_LONGEST_CODE + 1) << 8;

// Between two codes.
struct Place {
    unsigned bit;
    short block, coefficient; // in the unit, and in that block

    DEVICE bool operator!=(Place other) const {
        return bit != other.bit || block != other.block || coefficient != other.coefficient;
    }
};

// Of some parts: the blocks that end there, and each component's DC differences since the last restart.
struct Sums {
    unsigned blocks, dc[3];
    bool restarted;

    DEVICE Sums after(const Sums &earlier) const {
        const unsigned kept = !restarted;
        return {blocks + earlier.blocks,
                {dc[0] + kept * earlier.dc[0], dc[1] + kept * earlier.dc[1], dc[2] + kept * earlier.dc[2]},
                restarted || earlier.restarted};
    }
};

struct Shared {
    tfuse_huffman_table tables[4];
    uint16_t quick[4 << QUICK_BITS]; // what `look_up` gives for the short codes, and 0 for the others
    Place ends[TFUSE_PARTS_AT_ONCE];
    Sums sums[TFUSE_PARTS_AT_ONCE];
    int unsettled_round;
};

// The code's length times 256, plus its symbol.
DEVICE int look_up(const tfuse_huffman_table &table, int bits, int shortest, int longest) {
    for (int length = shortest; length <= longest; length++)
        if (bits < table.limits[length - 1])
            return length << 8 |
                   table.symbols[(bits >> (TFUSE_LONGEST_CODE - length)) + table.offsets[length - 1]];
    return NO_CODE;
}

DEVICE void load_tables(Shared &shared, const tfuse_plain_jpeg &form) {
    for (unsigned i = threadIdx.x; i * sizeof(int) < sizeof form.tables; i += blockDim.x)
        reinterpret_cast<int *>(shared.tables)[i] = reinterpret_cast<const int *>(form.tables)[i];
    block_barrier();
    for (unsigned i = threadIdx.x; i < 4 << QUICK_BITS; i += blockDim.x) {
        const int bits = static_cast<int>(i % (1 << QUICK_BITS)) << (TFUSE_LONGEST_CODE - QUICK_BITS);
        shared.quick[i] = look_up(shared.tables[i >> QUICK_BITS], bits, 1, QUICK_BITS) % NO_CODE;
    }
}

// Three words of the scan, the last of which is still on its way.
struct Window {
    const uint32_t *scan;
    unsigned index;
    uint32_t first, second, third;

    DEVICE static uint32_t in_order(uint32_t word) { return permute_bytes(word, 0, 0x0123); }

    DEVICE Window(const uint32_t *words, unsigned bit)
        : scan(words), index(bit / 32), first(in_order(scan[index])), second(in_order(scan[index + 1])),
          third(scan[index + 2]) {}

    // At most 32 bits on from the last call.
    DEVICE uint32_t at(unsigned bit) {
        if (bit / 32 != index) first = second, second = in_order(third), third = scan[++index + 2];
        return (uint64_t{first} << 32 | second) << bit % 32 >> 32;
    }
};

// One thread's.
struct Part {
    const Shared &shared;
    const uint32_t *scan;
    int16_t *coefficients;
    unsigned table_choices, blocks;
    int unit_blocks, luma_blocks;
    unsigned end, blocks_due;
    bool sound;

    // Takes the codes that start in the part, and adds to the sums. To write, those must be of all before.
    template <bool WRITES> DEVICE Place read(Place from, Sums &sums) {
        unsigned bit = from.bit;
        int block = from.block, coefficient = from.coefficient;
        for (Window window(scan, bit); bit < end;) {
            const uint32_t bits = window.at(bit);
            const bool is_ac = coefficient > 0;
            const unsigned table = 2 * is_ac + (table_choices >> (2 * block + is_ac) & 1);
            int code = shared.quick[table << QUICK_BITS | bits >> (32 - QUICK_BITS)];
            if (!code)
                code = look_up(shared.tables[table], static_cast<int>(bits >> 16), QUICK_BITS + 1,
                               TFUSE_LONGEST_CODE);
            const int length = code >> 8, zeros = code >> 4 & 15, size = code & 15;
            if (blocks_due && bit + length + size > end) break; // the ones that fill the last byte
            bit += length + size;
            coefficient += zeros;

            unsigned value = bits << length >> 1 >> (31 - size);
            if (!(bits << length >> 31)) value -= (1 << size) - 1;
            UNROLL
            for (int c = 0; c < 3; c++)
                if (!is_ac && c == max(block - luma_blocks + 1, 0)) value = sums.dc[c] += value;
            if constexpr (WRITES) {
                sound &= code != NO_CODE && sums.blocks < blocks && (coefficient < 64 || !size);
                if (sound && (size || !is_ac))
                    coefficients[size_t{sums.blocks} * 64 + coefficient] = static_cast<int16_t>(value);
            }
            if (++coefficient < 64 && (size || !is_ac || zeros == 15)) continue;
            coefficient = 0, block = block + 1 == unit_blocks ? 0 : block + 1, sums.blocks++;
        }
        return {bit, static_cast<short>(block), static_cast<short>(coefficient)};
    }
};

// Moves each thread's start to where the part before it ends, unless it is `known`, and gives the part's
// sums. All threads return false if that takes too long. Rounds count on from call to call.
DEVICE bool settle(Shared &shared, Part &part, Place &start, bool known, Sums &sums, int &round) {
    bool stale = true;
    for (int left = MOST_ROUNDS; left; left--) {
        if (stale) shared.ends[threadIdx.x] = part.read<false>(start, sums = {});
        block_barrier();
        round++;
        stale = !known && shared.ends[threadIdx.x - 1] != start;
        if (stale) start = shared.ends[threadIdx.x - 1], shared.unsettled_round = round;
        block_barrier();
        if (shared.unsettled_round != round) return true;
    }
    return false;
}

// Leaves in shared memory each thread's sums with those of all before it.
DEVICE void accumulate(Shared &shared, Sums sums) {
    for (unsigned distance = 1;; distance *= 2) {
        shared.sums[threadIdx.x] = sums;
        block_barrier();
        if (distance >= blockDim.x) return;
        if (threadIdx.x >= distance) sums = sums.after(shared.sums[threadIdx.x - distance]);
        block_barrier();
    }
}

struct Scans {
    const tfuse_cuda_jpeg *photos;
};

__global__ void __launch_bounds__(TFUSE_PARTS_AT_ONCE) read_scans(Scans job) {
    allow_next_kernel();
    wait_for_previous_kernel();
    auto &shared = *reinterpret_cast<Shared *>(shared_memory());
    const tfuse_cuda_jpeg &photo = job.photos[blockIdx.x];
    const tfuse_plain_jpeg &form = photo.form;
    Part part = {shared,
                 photo.scan,
                 photo.coefficients,
                 form.table_choices,
                 static_cast<unsigned>(form.units * form.unit_blocks),
                 form.unit_blocks,
                 form.luma_blocks};
    part.sound = true;
    const int threads = static_cast<int>(blockDim.x);
    load_tables(shared, form);
    for (unsigned i = threadIdx.x; i < part.blocks * 8; i += blockDim.x)
        reinterpret_cast<uint4 *>(part.coefficients)[i] = {};
    if (!threadIdx.x)
        shared.ends[threads - 1] = {}, shared.sums[threads - 1] = {}, shared.unsettled_round = 0;

    for (int first = 0, round = 0; first < photo.part_count; first += threads) {
        block_barrier();
        const int index = first + static_cast<int>(threadIdx.x);
        const bool idle = index >= photo.part_count,
                   restarts = idle || (index && photo.parts[index - 1].blocks_due);
        part.end = idle ? 0 : 8 * photo.parts[index + 1].start;
        part.blocks_due = idle ? 0 : photo.parts[index].blocks_due;
        Place start = {idle ? 0 : 8 * photo.parts[index].start};
        if (!threadIdx.x && !restarts) start = shared.ends[threads - 1];
        Sums before = shared.sums[threads - 1];
        block_barrier();

        Sums own;
        if (!settle(shared, part, start, restarts || !threadIdx.x, own, round)) {
            part.sound = false;
            break;
        }
        own.restarted = restarts;
        accumulate(shared, threadIdx.x ? own : own.after(before));
        if (threadIdx.x) before = shared.sums[threadIdx.x - 1];
        if (restarts) before = {before.blocks};
        const Place end = part.read<true>(start, before);
        part.sound &= !part.blocks_due || (before.blocks == part.blocks_due && !end.coefficient &&
                                           end.bit <= part.end && end.bit + 8 > part.end);
    }
    if (!part.sound) *photo.doubtful = 1;
}

} // namespace

int tfuse_cuda_read_scans(const tfuse_cuda_queue *queue, const tfuse_cuda_jpeg *photos, int count,
                          int parts) {
    constexpr int FEWEST = 256; // to clear the coefficients
    const int threads = parts < FEWEST                ? FEWEST
                        : parts < TFUSE_PARTS_AT_ONCE ? (parts + 31) / 32 * 32
                                                      : TFUSE_PARTS_AT_ONCE;
    return launch(read_scans, count, threads, sizeof(Shared), queue, {photos});
}
