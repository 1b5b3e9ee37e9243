// A product of pixels and weights that both lie in shared memory. An item is a warp tile, or a part of its
// steps.
#pragma once

#include "kernels/cuda/relay/task.cuh"

// A lane's place in a matrix of 16 pixels by 16 channels.
struct Corner {
    int pixel, byte;

    DEVICE Corner(int tile, int group, int lane)
        : pixel(16 * tile + lane / 4), byte(32 * group + 8 * (lane % 4)) {}
};

template <int TILES, int GROUPS> struct Operands {
    static constexpr int DEPTH = TILES * GROUPS == 1 ? 3 : TILES * GROUPS == 2 ? 2 : 1;
    int pixels[TILES], weights, record, record_bytes, steps;

    DEVICE Operands(const tfuse_task &task, int lane, int tile, int group, int begin, int end)
        : record(record_of(task, group)), record_bytes(task.record_bytes), steps(end - begin) {
        weights = record + TFUSE_FRAGMENT_BYTES * (begin + 1) + 16 * lane, record += 16 * (lane % 4);
        UNROLL
        for (int m = 0; m < TILES; m++)
            pixels[m] =
                shared_address(offset_in(task.source, min(16 * (tile + m) + lane % 16, task.pixels - 1)) +
                               32 * begin + 16 * (lane / 16));
    }

    DEVICE int all() const { return pixels[0] + pixels[TILES - 1] + weights + record; }

    template <int COUNT> DEVICE void take_steps(WarpTile<TILES, GROUPS> &tile) {
        uint4 a[COUNT][TILES], b[COUNT][GROUPS];
        UNROLL
        for (int i = 0; i < COUNT; i++) {
            UNROLL
            for (int n = 0; n < GROUPS; n++)
                b[i][n] = shared_at<uint4>(weights + n * record_bytes + TFUSE_FRAGMENT_BYTES * i);
            UNROLL
            for (int m = 0; m < TILES; m++) a[i][m] = load_matrices(pixels[m] + 32 * i);
        }
        UNROLL
        for (int i = 0; i < COUNT * TILES; i++)
            tile.multiply(i % TILES, a[i / TILES][i % TILES], b[i / TILES]);
        weights += TFUSE_FRAGMENT_BYTES * COUNT;
        UNROLL
        for (int &address : pixels) address += 32 * COUNT;
    }

    DEVICE void multiply(WarpTile<TILES, GROUPS> &tile, bool with_biases) {
        UNROLL
        for (int i = 0; i < 2 * TILES * GROUPS; i++)
            tile.sums[i / 2 / GROUPS][i / 2 % GROUPS][i % 2] =
                with_biases ? shared_at<float4>(record + i / 2 % GROUPS * record_bytes + 64 * (i % 2))
                            : float4{};
        NO_UNROLL
        for (; steps >= DEPTH; steps -= DEPTH) take_steps<DEPTH>(tile);
        if (DEPTH > 2 && steps == 2)
            take_steps<2>(tile);
        else if (DEPTH > 1 && steps)
            take_steps<1>(tile);
    }
};

DEVICE void add_residual(const tfuse_task &task, float4 (&sums)[2], int pixel, int byte) {
    const float scale = TFUSE_IS_HALVED(task.activation) ? 0.5F : 1;
    const float4 upper = quad_at(offset_in(task.second, min(pixel, task.pixels - 1)) + byte),
                 lower = quad_at(offset_in(task.second, min(pixel + 8, task.pixels - 1)) + byte);
    sums[0].x += scale * upper.x, sums[0].y += scale * upper.y, sums[1].x += scale * upper.z,
        sums[1].y += scale * upper.w;
    sums[0].z += scale * lower.x, sums[0].w += scale * lower.y, sums[1].z += scale * lower.z,
        sums[1].w += scale * lower.w;
}

template <int TILES, int GROUPS>
DEVICE void finish(const tfuse_task &task, const WarpTile<TILES, GROUPS> &tile,
                   uint32_t (&packed)[4 * TILES * GROUPS]) {
    tile.activate(task.activation, packed);
}

// The smallest warp tile can also make gates.
DEVICE void finish(const tfuse_task &task, const WarpTile<1, 1> &tile, uint32_t (&packed)[4]) {
    const tfuse_activation &activation = task.activation;
    if (activation.kind != TFUSE_SIGMOID && activation.kind != TFUSE_HARD_SIGMOID)
        return tile.activate(activation, packed);
    UNROLL
    for (int i = 0; i < 4; i++) {
        const float4 sum = tile.sums[0][0][i % 2];
        packed[i] = pack_halves(activate_gate(activation, i < 2 ? sum.x : sum.z),
                                activate_gate(activation, i < 2 ? sum.y : sum.w));
    }
}

template <int TILES, int GROUPS> DEVICE void multiply_tiles(const Role &role) {
    constexpr bool HAS_ROOM = TILES * GROUPS <= 2; // in its registers, for the targets
    const tfuse_task &task = role.task;
    NO_UNROLL
    for (int item = role.warp; item < task.product.items; item += task.warps) {
        int down = item;
        const int lane = lane_index(), group = GROUPS * take_digit(down, task.product.across);
        Operands<TILES, GROUPS> operands(task, lane, TILES * down, group, 0, task.product.steps);
        Target targets[2 * TILES];
        int all = operands.all();
        UNROLL
        for (int row = 0; row < 2 * TILES && HAS_ROOM; row++) {
            const Corner corner(TILES * down, group, lane);
            targets[row] = Target(role, corner.pixel + 8 * row, corner.byte), all ^= targets[row].all();
        }

        if (item == role.warp) role.wait(all);
        WarpTile<TILES, GROUPS> tile;
        operands.multiply(tile, true);
        const Corner corner(TILES * down, group, lane_index());
        if (task.second.pitch) {
            UNROLL
            for (int i = 0; i < TILES * GROUPS; i++)
                add_residual(task, tile.sums[i / GROUPS][i % GROUPS], corner.pixel + i / GROUPS * 16,
                             corner.byte + i % GROUPS * 32);
        }
        uint32_t packed[4 * TILES * GROUPS];
        finish(task, tile, packed);
        UNROLL
        for (int row = 0; row < 2 * TILES; row++) {
            if (!HAS_ROOM) targets[row] = Target(role, corner.pixel + 8 * row, corner.byte);
            UNROLL
            for (int n = 0; n < GROUPS; n++) {
                const uint32_t *quad = &packed[2 * (row * GROUPS + n)];
                targets[row].put(task.map.data, make_uint2(quad[0], quad[1]), 32 * n);
            }
        }
    }
}

// ---- In parts. Each warp has one item, and leaves its sums in shared memory.

constexpr int MATRIX_BYTES = 2 * TFUSE_FRAGMENT_BYTES;

template <int TILES, int GROUPS> DEVICE void multiply_part(const Role &role) {
    const tfuse_task &task = role.task;
    const int log2 = task.product.parts_log2, steps = task.product.steps, lane = lane_index();
    int down = role.warp >> log2;
    const int part = role.warp - (down << log2), group = GROUPS * take_digit(down, task.product.across),
              sums = task.product.part_sums + role.warp * TILES * GROUPS * MATRIX_BYTES + 16 * lane;
    Operands<TILES, GROUPS> operands(task, lane, TILES * down, group, part * steps >> log2,
                                     (part + 1) * steps >> log2);

    role.wait(operands.all(), sums);
    WarpTile<TILES, GROUPS> tile;
    operands.multiply(tile, !part);
    tile.each_sum(sums, [](const float4 &sum, float4 &shared) { shared = sum; });
}

// A warp tile has no more matrices than parts, and part i adds up matrix i, in a fixed order.
DEVICE void multiply_in_parts(const Role &role) {
    const tfuse_task &task = role.task;
    const int log2 = task.product.parts_log2, tiles = task.product.tiles, groups = task.product.groups,
              bytes = tiles * groups * MATRIX_BYTES, lane = lane_index();
    int down = role.warp >> log2;
    const int part = role.warp - (down << log2), group = groups * take_digit(down, task.product.across);
    const Corner corner(tiles * down + (part >> (groups - 1)), group + (part & (groups - 1)), lane);
    const Target upper(role, corner.pixel, corner.byte), lower(role, corner.pixel + 8, corner.byte);
    int sums = task.product.part_sums + (role.warp - part) * bytes + part * MATRIX_BYTES + 16 * lane;
    compute_now(upper.all() ^ lower.all() ^ sums);

    if (tiles == 1)
        groups == 1 ? multiply_part<1, 1>(role) : multiply_part<1, 2>(role);
    else
        groups == 1 ? multiply_part<2, 1>(role) : multiply_part<2, 2>(role);
    arrive(turn_of(role.index) + 8);
    if (part >= tiles * groups) return;
    WarpTile<1, 1> total = {};
    if (task.second.pitch) add_residual(task, total.sums[0][0], corner.pixel, corner.byte);

    wait_for_phase(turn_of(role.index) + 8, 0);
    NO_UNROLL
    for (int left = 1 << log2; left > 0; left -= 4, sums += 4 * bytes) {
        total.each_sum(sums, add_to), total.each_sum(sums + bytes, add_to);
        if (left > 2) total.each_sum(sums + 2 * bytes, add_to), total.each_sum(sums + 3 * bytes, add_to);
    }
    uint32_t packed[4];
    finish(task, total, packed);
    upper.put(task.map.data, make_uint2(packed[0], packed[1])),
        lower.put(task.map.data, make_uint2(packed[2], packed[3]));
}

DEVICE void multiply(const Role &role) {
    const int tiles = role.task.product.tiles, groups = role.task.product.groups;
    if (role.task.product.parts_log2)
        multiply_in_parts(role);
    else if (tiles == 1)
        groups == 1 ? multiply_tiles<1, 1>(role) : multiply_tiles<1, 2>(role);
    else
        groups == 1 ? multiply_tiles<2, 1>(role) : multiply_tiles<2, 2>(role);
}
