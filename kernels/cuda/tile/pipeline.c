#include "kernels/cuda/tile/pipeline.h"

#include <math.h>

// Three things that run side by side, and get in each other's way when they are nearly equal.
static double longest(double a, double b, double c) {
    return sqrt(sqrt(a * a * a * a + b * b * b * b + c * c * c * c));
}

double tfuse_product_clocks(int width, bool a_in_registers) {
    const double operand_bytes = 32.0 * (width + (a_in_registers ? 0 : 64));
    return fmax(width / 2.0 * FITTED_IN(1, 1, 1.4), operand_bytes / FITTED_IN(121, 64, 128));
}

double tfuse_pipeline_microseconds(const tfuse_binding *b, const tfuse_pipeline *p) {
    // All multiprocessors read the same weights at about the same time, which L2 serves faster than pixels.
    const double port_bytes = FITTED_IN(128, 32, 128), weight_bytes = FITTED_IN(62.3, 32, 128); // in a clock
    const double active = fmin(1, (double)b->call.blocks / b->gpu->multiprocessors);
    const double pixel_bytes = fmin(port_bytes, FITTED_IN(37.6, 16, 64) / active),
                 trip = FITTED_IN(1180, 400, 2000);
    const double loads = p->pixel_bytes / pixel_bytes + p->weight_bytes / weight_bytes;
    const double stores = p->stored_bytes / FITTED_IN(64, 12, 64);
    const double traffic =
        longest(loads + p->warpgroups * stores * FITTED_IN(0.953, 0, 1), p->copy_clocks, 0);

    const double rest = p->instructions * FITTED_IN(1.86, 1, 2.5) + stores * FITTED_IN(0.689, 0, 1);
    const double hidden =
        fmin(rest, p->product_clocks) * (p->staggered ? FITTED_IN(0.625, 0, 1) : FITTED_IN(0, 0, 1));
    const double busy = p->warpgroups * (p->product_clocks + rest - hidden);
    const double tail = p->instructions * FITTED_IN(3.99, 1, 5) + stores + p->stall_clocks;

    // Warpgroups fill each other's waits least well where there are just enough of them.
    const double alone = p->product_clocks + tail, shorter = fmin(busy, alone), longer = fmax(busy, alone);
    const double together =
        longer + (p->warpgroups > 1) * shorter * shorter / longer * FITTED_IN(0.421, 0, 1);
    const double round = longest(together, traffic, p->refills * trip * FITTED_IN(1.08, 0.3, 4));

    tfuse_tally t = tfuse_start_tally(b);
    t.prefetches = true, t.clash = FITTED_IN(0.665, 0, 3);
    if (b->call.cluster > 2)
        t.tiles *= 1.125; // parts of the chip have multiprocessors that no such cluster can use
    t.early = FITTED_IN(339, 200, 4000) + p->resident_bytes / FITTED_IN(48.6, 20, 128);
    t.work = p->rounds * longest(busy, traffic, 0);
    t.alone =
        t.early + trip + fmax(p->rounds, 1) * round + FITTED_IN(0.061, 0, 1) * fmin(tail + traffic, round);
    return tfuse_microseconds(&t);
}
