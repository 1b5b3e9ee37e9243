// Four lanes, which the compiler maps to NEON on Arm, to SSE2 on x86, and elsewhere to what there is.
#include "kernels/cpu/simd/all.h"

const tfuse_cpu_kernels tfuse_cpu_portable = KERNEL_TABLE("portable");
