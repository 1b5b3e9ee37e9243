#include "kernels/cuda/band/band.cuh"

namespace {

template <class Work, int THREADS>
__global__ void __launch_bounds__(THREADS, 1) band(const __grid_constant__ tfuse_program p) {
    Work::Input::each_tile(p, [&](const Tile &tile, int patch, auto await_patch) {
        Work{p, tile}.run(patch, await_patch);
    });
}

} // namespace

#define BAND_KERNEL(STEPS, STRIDE, UNITS, ROWS, EXPANDED, ADDS, THREADS)                                     \
    kernel_calls<band<Band<STEPS, STRIDE, UNITS, ROWS, TFUSE_##EXPANDED, ADDS>, (THREADS)>>(),

extern "C" const tfuse_fused_kernel tfuse_band_kernels[];
const tfuse_fused_kernel tfuse_band_kernels[] = {TFUSE_BAND_SHAPES(BAND_KERNEL)};
