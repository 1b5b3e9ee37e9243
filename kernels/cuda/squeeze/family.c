#include "kernels/cuda/squeeze/arguments.h"
#include "kernels/cuda/tile/cost.h"

typedef struct {
    int part_pixels, warps;
} configuration;

static void candidates(const tfuse_problem *problem, const tfuse_cuda_device *gpu, tfuse_search *search) {
    const int area = problem->stages->input.h * problem->stages->input.w;
    (void)gpu;
    if (!tfuse_is_chain(problem, "s")) return;
    FOR_EVEN_SIZES (pixels, area, 56, 112, 224, 448, 896, 3584, area / 4 + 3584)
        FOR_EACH (warps, 2, 4, 8) tfuse_offer(search, &(configuration){pixels, warps});
}

static bool bind(tfuse_binding *b, const void *chosen) {
    const configuration *c = chosen;
    const tfuse_tensor *input = &b->problem->stages->input;
    const int slices = tfuse_groups(input->c), parts = tfuse_ceil_div(input->h * input->w, c->part_pixels);
    if ((double)input->n * slices * parts * (slices + parts) > INT32_MAX) return false;
    tfuse_means *p = b->call.arguments;
    *p = (tfuse_means){tfuse_map_of(input),     tfuse_lay_out_squeeze(b, slices * parts),
                       tfuse_divide_by(slices), tfuse_divide_by(parts),
                       c->part_pixels,          b->images * slices * parts};
    b->kernel = &tfuse_squeeze_kernel, b->call.threads = 32 * c->warps,
    b->call.blocks = tfuse_ceil_div(p->warps, c->warps);
    return true;
}

static double cost(const tfuse_binding *b) {
    const tfuse_means *p = b->call.arguments;
    const double batches = tfuse_ceil_div(p->part_pixels, 56);
    tfuse_tally t = tfuse_tally_grid(b, NULL, 40);
    tfuse_item item = {100 * batches, .lines = 56 * batches, .trips = batches * FITTED(1.86),
                       .bytes = p->part_pixels * FITTED_IN(101, 32, 128)};
    tfuse_count_share(&item, &p->squeeze);
    tfuse_add_phase(&t, t.warps, 1, item);
    return tfuse_microseconds(&t);
}

const tfuse_family tfuse_squeeze_family = {"squeeze", sizeof(configuration), candidates, NULL, bind,
                                           cost,      .colder = 0.8};
