// Activation functions, as every back end and the references understand them.
#ifndef TFUSE_KERNELS_ACTIVATION_H
#define TFUSE_KERNELS_ACTIVATION_H

typedef enum {
    TFUSE_IDENTITY,
    TFUSE_CLAMP,        // min(max(x, alpha), beta): ReLU is (0, infinity), ReLU6 is (0, 6)
    TFUSE_LEAKY_RELU,   // x < 0 ? alpha x : x
    TFUSE_SILU,         // x sigmoid(x)
    TFUSE_GELU,         // the exact form, with erf
    TFUSE_GELU_TANH,    // the tanh approximation
    TFUSE_SIGMOID,      // 1 / (1 + exp(-x))
    TFUSE_TANH,         // tanh(x)
    TFUSE_HARD_SIGMOID, // clamp(alpha x + beta, 0, 1)
    TFUSE_HARD_SWISH,   // x clamp(alpha x + beta, 0, 1)
    TFUSE_ACTIVATION_KINDS
} tfuse_activation_kind;

// All zeros is the identity. Every kind passes NaN on, so that an overflow reaches the output.
typedef struct {
    tfuse_activation_kind kind;
    float alpha, beta;
} tfuse_activation;

#endif
