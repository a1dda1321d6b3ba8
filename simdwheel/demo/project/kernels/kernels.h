// The layers of a convolutional network, in plain loops for the compiler to vectorise.
// An image is square, and stored as [row][column][channel].
#pragma once

namespace kernels {

// Output channels come in blocks of this many, which fit the vector registers.
constexpr int kBlock = 64;

// A 3x3 convolution without padding, then ReLU. Weights are [3][3][inputs][outputs].
void conv3x3_relu(const float* image, int side, int inputs, const float* weights, int outputs,
                  float* result);

void max_pool2x2(const float* image, int side, int channels, float* result);

// Weights are [inputs][outputs].
void dense(const float* values, int inputs, const float* weights, int outputs, float* result);

}  // namespace kernels
