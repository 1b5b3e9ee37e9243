// A phase takes the longer of its slowest warp's latency and its work on the multiprocessor. Thread blocks
// that share one fill each other's waits, wave after wave, until work or memory binds them. Times are in
// clocks.
#include "kernels/cuda/wave.h"

#include <math.h>

// Two things side by side take the longer one's time at a `clash` of 0, and their sum at 3 if they are equal.
static double longer(double a, double b, double clash) {
    return a > b ? sqrt(a * a + clash * b * b) : sqrt(b * b + clash * a * a);
}

int tfuse_peak_macs(const tfuse_cuda_device *gpu, tfuse_type type) {
    if (type == TFUSE_FLOAT) return gpu->capability == 80 ? 64 : 128;
    return gpu->capability == 90 || gpu->capability == 100 ? 2048 : gpu->capability == 80 ? 1024 : 512;
}

int tfuse_resident_blocks(const tfuse_binding *b) {
    const int by_memory = (int)(b->gpu->shared_per_multiprocessor / (b->call.shared_bytes + 1024));
    return by_memory < 1 ? 1 : tfuse_min(by_memory, b->kernel->most_threads / b->call.threads);
}

double tfuse_l1_misses(const tfuse_binding *b, double bytes) {
    const double all = b->gpu->shared_per_multiprocessor + 28 * 1024;
    return bytes / (bytes + all - tfuse_resident_blocks(b) * ((double)b->call.shared_bytes + 1024));
}

double tfuse_activation_instructions(tfuse_activation activation) {
    switch (activation.kind) {
    case TFUSE_IDENTITY:
    case TFUSE_CLAMP: return 2;
    case TFUSE_HARD_SWISH: return FITTED_IN(3.19, 3, 8);
    case TFUSE_SILU: return FITTED_IN(8.31, 5, 16); // a tanh keeps its unit for 8 clocks
    default: return FITTED_IN(10.5, 9, 30);
    }
}

tfuse_tally tfuse_start_tally(const tfuse_binding *b) {
    return (tfuse_tally){b,
                         b->call.threads / 32,
                         .tiles = (double)b->call.blocks,
                         .fill = 1,
                         .memory_bytes = tfuse_problem_bytes(b->problem),
                         .clash = FITTED_IN(0.731, 0, 3)};
}

void tfuse_add_phase(tfuse_tally *t, int items, int rounds, tfuse_item item) {
    const double peak =
        4 * 2048.0 / tfuse_peak_macs(t->binding->gpu, TFUSE_HALF); // a product, on a scheduler
    const double mma_clocks = peak * FITTED_IN(2, 1, 2), wgmma_clocks = peak * FITTED_IN(1, 1, 1.3);
    const double issue_clocks = FITTED_IN(1.09, 1, 2), line_clocks = FITTED_IN(1.14, 1, 2);
    const double l2_bytes_a_clock = FITTED_IN(44.7, 32, 96); // to one multiprocessor

    // Of a warp with no other to fill its waits.
    const double instruction_latency = FITTED_IN(1.64, 1, 6), mma_latency = FITTED_IN(6, 6, 33);
    const double stall_latency = 30, l2_latency = FITTED_IN(601, 250, 900), barrier = FITTED_IN(20, 20, 300);

    const double tensor = item.mma * mma_clocks + item.wgmma * wgmma_clocks;
    const double scheduler =
        longer((item.instructions + item.mma) * issue_clocks, tensor, FITTED_IN(1.89, 0, 3));
    const double busy = longer(scheduler / 4, item.lines * line_clocks, FITTED_IN(0.025, 0, 3));
    const double wait = item.instructions * instruction_latency + item.mma * mma_latency +
                        item.wgmma * wgmma_clocks + item.stalls * stall_latency + item.trips * l2_latency;
    const double traffic = items * item.bytes / l2_bytes_a_clock, traffic_clash = FITTED_IN(0.446, 0, 3);

    // Warps are dealt to four schedulers, which need not come out even.
    if (!rounds) rounds = tfuse_ceil_div(items, t->warps);
    const int dealt = 4 * rounds * tfuse_ceil_div(tfuse_ceil_div(items, rounds), 4);
    const double crowded = (items + (dealt - items) * FITTED_IN(0.294, 0, 1)) * busy;
    t->work += longer(items * busy, traffic, traffic_clash);
    t->alone +=
        barrier + longer(longer(rounds * wait, crowded, FITTED_IN(1.21, 0, 3)), traffic, traffic_clash);
}

static double wave(const tfuse_tally *t, int blocks) {
    const double warps = blocks * t->warps, uneven = 4 * ceil(warps / 4) / warps - 1;
    return longer(t->alone + (blocks - 1) * t->work * FITTED_IN(0.713, 0, 1),
                  blocks * t->work * (1 + uneven * FITTED_IN(0, 0, 1)),
                  FITTED_IN(0, 0, 3) * (blocks - 1) / blocks);
}

static double memory_microseconds(const tfuse_cuda_device *gpu, double bytes) {
    const double full = bytes / (gpu->l2_bytes * FITTED_IN(0.375, 0.3, 1)),
                 hits = 1 / (1 + full * full * full * full);
    const double cache_rate = gpu->multiprocessors * gpu->megahertz * FITTED_IN(18.5, 16, 48);
    return bytes * (hits / cache_rate + (1 - hits) / (gpu->bytes_per_microsecond * FITTED_IN(1, 0.8, 1)));
}

static double launch_microseconds(void) {
    return FITTED_IN(0.508, 0.5, 2);
}

double tfuse_copy_microseconds(const tfuse_cuda_device *gpu, double bytes) {
    return 2 * launch_microseconds() + memory_microseconds(gpu, bytes);
}

// A cluster lies within one part of the chip. Those have up to 18 multiprocessors, and not all as many.
int tfuse_usable_multiprocessors(const tfuse_binding *b) {
    const int all = b->gpu->multiprocessors, cluster = b->call.cluster;
    return cluster > 2 && all > 16 ? all * 10 / 11 / cluster * cluster - 16 % cluster * 3 : all;
}

double tfuse_microseconds(const tfuse_tally *t) {
    const tfuse_cuda_device *gpu = t->binding->gpu;
    const int all = gpu->multiprocessors, usable = tfuse_usable_multiprocessors(t->binding);
    const int resident = tfuse_resident_blocks(t->binding), turns = (int)ceil(t->tiles / usable);
    double busy = (turns - turns % resident) * wave(t, resident) / resident;
    if (turns % resident) busy += wave(t, turns % resident);
    if (turns > 1) busy *= 1 - (1 - t->fill) * FITTED_IN(0.003, 0, 1);

    // Among other kernels, thread blocks start wherever there is room first. If that leaves a multiprocessor
    // one too many, the launch waits for it.
    const double full = t->tiles / usable / turns;
    if (turns < resident && !t->binding->repeats) busy += full * full * (wave(t, turns + 1) - wave(t, turns));

    // While there is room, thread blocks start during the kernel before.
    if (turns < resident || 2 * t->tiles <= all) busy -= t->early * FITTED_IN(0.898, 0, 1);
    busy /= gpu->megahertz;

    // A thread block's own traffic and arithmetic take turns, and so overlap only with a neighbour's.
    const double memory = memory_microseconds(gpu, t->memory_bytes);
    const double clash = t->clash + (t->prefetches ? 0 : FITTED_IN(0.877, 0, 3) / tfuse_min(turns, resident));
    return launch_microseconds() + longer(busy, memory, clash);
}
