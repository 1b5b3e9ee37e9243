// Layers with no matrix: sums and products of elements, pooling and normalisation.
#ifndef TFUSE_KERNELS_CPU_SIMD_ELEMENTWISE_H
#define TFUSE_KERNELS_CPU_SIMD_ELEMENTWISE_H

#include "kernels/cpu/simd/activation.h"

INLINE void map_vectors(const tfuse_cpu_map *job, size_t pixel, int c, int left, const int vectors) {
    vec x[RUN_VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++) {
        x[v] = vec_load_up_to(job->input + pixel * job->pitch + c + v * LANES, left);
        if (job->scale) x[v] *= vec_load_up_to(job->scale + pixel * job->scale_pitch + c + v * LANES, left);
    }
    store_tile(&job->sink, pixel, c, x, 1, vectors, 1, left);
}

KERNEL void map(const tfuse_cpu_map *shared) {
    const tfuse_cpu_map job = *shared; // a copy stays in registers across stores
    for (size_t pixel = 0; pixel < job.pixels; pixel++) {
        int c = 0;
        for (; c + RUN <= job.sink.channels; c += RUN) map_vectors(&job, pixel, c, RUN, RUN_VECTORS);
        for (; c < job.sink.channels; c += LANES) map_vectors(&job, pixel, c, job.sink.channels - c, 1);
        if (job.sink.activation.kind > TFUSE_CLAMP) activate_unless_clamp(&shared->sink, pixel, 1);
    }
}

INLINE vec larger_or_nan(vec a, vec b) {
    return vec_select(a == a, vec_max(a, b), a); // NOLINT(misc-redundant-expression): false for NaN
}

// Each row is summed by itself first, which keeps the rounding error of a large map small.
INLINE void reduce_vectors(const tfuse_cpu_reduce *job, int c, int left, const int vectors,
                           const tfuse_cpu_reduction reduction) {
    const bool maximum = reduction == TFUSE_CPU_MAXIMUM;
    vec total[RUN_VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++) total[v] = vec_all(maximum ? -INFINITY : 0);
    for (int y = 0; y < job->count[0]; y++) {
        vec row[RUN_VECTORS] = {0};
        const float *input = job->input + y * job->step[0] + c;
        for (int x = 0; x < job->count[1]; x++, input += job->step[1]) {
            UNROLL
            for (int v = 0; v < vectors; v++) {
                vec value = vec_load_up_to(input + v * LANES, left);
                if (maximum) total[v] = larger_or_nan(value, total[v]);
                row[v] = reduction == TFUSE_CPU_SUM ? row[v] + value : vec_fma(value, value, row[v]);
            }
        }
        UNROLL
        for (int v = 0; v < vectors; v++)
            if (!maximum) total[v] += row[v];
    }
    UNROLL
    for (int v = 0; v < vectors; v++)
        vec_store_up_to(job->output + c + v * LANES, total[v] * job->factor, left);
}

INLINE void reduce_as(const tfuse_cpu_reduce *job, const tfuse_cpu_reduction reduction) {
    int c = 0;
    for (; c + RUN <= job->channels; c += RUN) reduce_vectors(job, c, RUN, RUN_VECTORS, reduction);
    for (; c < job->channels; c += LANES) reduce_vectors(job, c, job->channels - c, 1, reduction);
}

KERNEL void reduce(const tfuse_cpu_reduce *job) {
    switch (job->reduction) {
    case TFUSE_CPU_SUM: reduce_as(job, TFUSE_CPU_SUM); break;
    case TFUSE_CPU_SUM_OF_SQUARES: reduce_as(job, TFUSE_CPU_SUM_OF_SQUARES); break;
    default: reduce_as(job, TFUSE_CPU_MAXIMUM); break;
    }
}

// The mean of x - centre, or of its square.
INLINE float moment(const float *x, int count, float centre, const bool squared) {
    vec sums[RUN_VECTORS] = {0};
    int c = 0;
    for (; c + RUN <= count; c += RUN) {
        UNROLL
        for (int v = 0; v < RUN_VECTORS; v++) {
            vec d = vec_load(x + c + v * LANES) - centre;
            sums[v] = squared ? vec_fma(d, d, sums[v]) : sums[v] + d;
        }
    }
    for (; c + LANES <= count; c += LANES) {
        vec d = vec_load(x + c) - centre;
        sums[0] = squared ? vec_fma(d, d, sums[0]) : sums[0] + d;
    }
    float sum = vec_sum(sums[0] + sums[1] + sums[2] + sums[3]);
    for (; c < count; c++) sum += squared ? (x[c] - centre) * (x[c] - centre) : x[c] - centre;
    return sum / (float)count;
}

// Moments are taken about the first channel and then about the mean, so a large mean costs no precision.
KERNEL void normalise(const tfuse_cpu_map *shared, float epsilon) {
    const tfuse_cpu_map job = *shared;
    int channels = job.sink.channels;
    for (size_t pixel = 0; pixel < job.pixels; pixel++) {
        const float *input = job.input + pixel * job.pitch;
        float first = input[0], rest = moment(input, channels, first, false);
        float gain = 1 / sqrtf(moment(input, channels, first + rest, true) + epsilon);
        for (int c = 0; c < channels; c += LANES) {
            vec x = (vec_load_up_to(input + c, channels - c) - first - rest) * gain;
            if (job.scale) x *= vec_load_up_to(job.scale + c, channels - c);
            store_tile(&job.sink, pixel, c, &x, 1, 1, 1, channels - c);
        }
    }
}

#endif
