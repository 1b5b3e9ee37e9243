// The weights of a product whose A fragments come straight from the stage before it.
#include "kernels/cuda/block/pack.h"
#include "kernels/cuda/band/band.h"

enum { UNIT_BYTES = 256 }; // a step of 8 outputs, 8 bytes a lane; all the biases take as much

int tfuse_band_units(int outputs) {
    const int units = tfuse_ceil_div(outputs, TFUSE_UNIT);
    return units < 2 ? 2 : units <= 4 ? units : tfuse_ceil_div(units, 4) * 4;
}

static int steps_of(const tfuse_stage *stage) {
    return tfuse_ceil_div(stage->inputs, TFUSE_GROUP);
}

size_t tfuse_band_bytes(const tfuse_stage *stage) {
    const int taps = stage->window.size[0] * stage->window.size[1];
    return UNIT_BYTES * (1 + (size_t)taps * steps_of(stage) * tfuse_band_units(stage->outputs));
}

// The biases, and then the B fragments of each tap, step and unit. Lane 4 g + t sums over inputs 4 t to 4 t +
// 3 of a step, and ends with a quarter of each run of outputs. Runs of two units make those the next stage's
// inputs.
const float *tfuse_band_pack(const tfuse_stage *stage, const float *weights, const float *bias,
                             void *packed) {
    const size_t taps = (size_t)stage->window.size[0] * stage->window.size[1],
                 units = (size_t)tfuse_band_units(stage->outputs);
    for (size_t output = 0; output < (size_t)stage->outputs; output++) {
        if (bias) ((float *)packed)[output] = scaled(stage, bias[output]);
        const size_t run = stage->packing == TFUSE_WITHIN_BANDS ? 2
                                                                : TFUSE_BAND_RUN(units, output / TFUSE_UNIT),
                     pair = output % (TFUSE_UNIT * run) / 2;
        const size_t unit = output / (TFUSE_UNIT * run) * run + pair % run, g = pair / run * 2 + output % 2;
        for (size_t input = 0; input < (size_t)stage->inputs; input++)
            for (size_t tap = 0; tap < taps; tap++, weights++) {
                if (!fits_half(*weights)) return weights;
                const size_t step = tap * steps_of(stage) + input / TFUSE_GROUP;
                ((uint16_t *)
                     packed)[(1 + step * units + unit) * (UNIT_BYTES / 2) + 16 * g + input % TFUSE_GROUP] =
                    tfuse_half_from_float(scaled(stage, *weights));
            }
    }
    return NULL;
}
