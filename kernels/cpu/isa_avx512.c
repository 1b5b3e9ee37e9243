#include "kernels/cpu/kernels.h"

#ifdef __x86_64__
#define ISA_AVX512
#include "kernels/cpu/simd/all.h"

const tfuse_cpu_kernels tfuse_cpu_avx512 = KERNEL_TABLE("avx512");
#endif
