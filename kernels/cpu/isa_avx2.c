#include "kernels/cpu/kernels.h"

#ifdef __x86_64__
#define ISA_AVX2
#include "kernels/cpu/simd/all.h"

const tfuse_cpu_kernels tfuse_cpu_avx2 = KERNEL_TABLE("avx2");
#endif
