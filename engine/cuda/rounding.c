#include "engine/cuda/rounding.h"

#include "layers/error.h"

#include <stdint.h>
#include <string.h>

enum { CHUNK = 8 };
static const float WEIGHT_OF_SUM = 30; // of its square, against the sum of the errors' squares

// The distance between halves at this magnitude.
static float spacing(float x) {
    enum { EXPONENT = 0x7f800000, LEAST_NORMAL = (127 - 14) << 23 };
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits = (bits & EXPONENT) > LEAST_NORMAL ? bits & EXPONENT : LEAST_NORMAL;
    memcpy(&x, &bits, sizeof x);
    return x * 0x1p-10F;
}

// Whether a value's other half lies that way, is near enough, and lowers the errors.
static inline int should_turn(float exact, float rounded, float sum, float way, float nearness) {
    const float error = rounded - exact, step = spacing(exact), turn = way * step;
    return (-error * turn > nearness * step * step) &
           (WEIGHT_OF_SUM * (2 * sum + turn) * turn + (2 * error + turn) * turn < 0);
}

// Few turn, and vector code passes over the rest.
static bool chunk_stays(const float *exact, const float *rounded, float sum, float nearness) {
    const float way = sum > 0 ? -1 : 1;
    int turns = 0;
    for (int i = 0; i < CHUNK; i++) turns |= should_turn(exact[i], rounded[i], sum, way, nearness);
    return !turns;
}

// Those nearest to a tie cost least to turn, and get the first chance.
static void round_run(const float *exact, float *rounded, size_t count) {
    float sum = 0;
    for (size_t i = 0; i < count; i++) {
        const float far = spacing(exact[i]) * 0x1.8p23F; // beside it, a float has just that spacing
        rounded[i] = exact[i] + far - far;
        sum += rounded[i] - exact[i];
    }
    for (int tenths = 4; tenths >= 0; tenths -= 2)
        for (size_t i = 0; i < count; i++) {
            const float nearness = 0.1F * (float)tenths, way = sum > 0 ? -1 : 1;
            if (i % CHUNK == 0 && i + CHUNK <= count && chunk_stays(exact + i, rounded + i, sum, nearness))
                i += CHUNK - 1;
            else if (should_turn(exact[i], rounded[i], sum, way, nearness))
                rounded[i] += way * spacing(exact[i]), sum += way * spacing(exact[i]);
        }
}

float *tfuse_round_balanced(const tfuse_weight *weight) {
    const size_t taps = (size_t)weight->dims[2] * weight->dims[3],
                 run = taps > 1 ? taps : (size_t)weight->dims[1];
    float *rounded = tfuse_allocate(weight->count, sizeof *rounded);
    for (size_t first = 0; rounded && first < weight->count; first += run)
        round_run(weight->data + first, rounded + first, run);
    return rounded;
}
