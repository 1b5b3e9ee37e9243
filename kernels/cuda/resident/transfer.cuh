// Between a map in device memory and planes.
#pragma once

#include "kernels/cuda/resident/chore.cuh"

// The units of all the patches' slots. Neighbouring lanes take those of one pixel.
struct Units {
    const Worker &worker;
    const tfuse_chore &chore = worker.chore;
    const bool large = chore.sink.pitch == TFUSE_LARGE_PITCH;
    const int count = (large ? 4 * AREA : chore.sink.pitch == 16 ? 1 : AREA) * chore.transfer.units.value;
    char *const image = chore.memory + int64_t{worker.image()} * chore.transfer.height *
                                           chore.transfer.width * chore.transfer.pitch;

    struct Place {
        int in_planes, in_image; // offsets, or -1
    };

    DEVICE Place operator[](int index) const {
        int slot = index;
        const int unit = take_digit(slot, chore.transfer.units), patch = large ? slot % 4 : 0,
                  place = large ? slot / 4 : slot;
        const int y = patch & 2 ? 2 * PATCH - 1 - place / PATCH : place / PATCH,
                  x = patch & 1 ? 2 * PATCH - 1 - place % PATCH : place % PATCH;
        const bool inside = index < count && y < chore.transfer.height && x < chore.transfer.width &&
                            16 * unit < chore.transfer.bytes;
        return {index < count ? chore.sink.offset + unit * chore.sink.pitch + 16 * slot : -1,
                inside ? (y * chore.transfer.width + x) * chore.transfer.pitch + 16 * unit : -1};
    }
};

DEVICE void load(const Worker &worker) {
    constexpr int BATCH = 3; // loads in flight
    const Units units{worker};
    NO_UNROLL
    for (int first = 32 * worker.warp; first < units.count; first += BATCH * 32 * WARPS) {
        uint4 loaded[BATCH] = {};
        int places[BATCH];
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            const Units::Place place = units[first + i * 32 * WARPS + lane_index()];
            if (place.in_image >= 0)
                loaded[i] = *reinterpret_cast<const uint4 *>(units.image + place.in_image);
            places[i] = place.in_planes;
        }
        UNROLL
        for (int i = 0; i < BATCH; i++)
            if (places[i] >= 0) shared_at<uint4>(places[i]) = loaded[i];
    }
}

// The ranks share a store.
DEVICE void store_or_clear(const Worker &worker) {
    const Units units{worker};
    const bool stores = worker.chore.kind == TFUSE_TO_STORE;
    const int parts = stores ? worker.ranks() : 1, part = stores ? worker.rank() : 0;
    worker.wait();
    NO_UNROLL
    for (int first = 32 * (worker.warp * parts + part); first < units.count; first += 32 * WARPS * parts) {
        const Units::Place place = units[first + lane_index()];
        if (stores && place.in_image >= 0)
            *reinterpret_cast<uint4 *>(units.image + place.in_image) = shared_at<uint4>(place.in_planes);
        if (!stores && place.in_image < 0 && place.in_planes >= 0) shared_at<uint4>(place.in_planes) = {};
    }
}
