#include "kernels/cuda/search.h"

// cuBLASLt comes first, since a plan without fusion takes it wherever it can.
#define PORTABLE(X) X(blas) X(plain) X(fused) X(direct) X(squeeze) X(band) X(march) X(integer)

#ifdef TFUSE_HOPPER
// clang-format off
#define HOPPER(X) \
    X(separable) X(planar) X(inverted) X(whole_rows) X(stream) X(gate) X(dense) X(chain) X(stem) X(grouped) \
    X(relay) X(resident) X(normed)
// clang-format on
#else
#define HOPPER(X)
#endif

#define DECLARE(name) extern const tfuse_family tfuse_##name##_family;
#define ADDRESS(name) &tfuse_##name##_family,
PORTABLE(DECLARE)
HOPPER(DECLARE)

const tfuse_family *const tfuse_families[] = {PORTABLE(ADDRESS) HOPPER(ADDRESS) NULL};
