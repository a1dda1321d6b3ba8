#include "kernels.h"

namespace kernels {

void conv3x3_relu(const float* __restrict image, int side, int inputs,
                  const float* __restrict weights, int outputs, float* __restrict result) {
  const int result_side = side - 2;
  const int taps_per_row = 3 * inputs;
  for (int pixel = 0; pixel < result_side * result_side; ++pixel) {
    const float* corner = image + (pixel / result_side * side + pixel % result_side) * inputs;
    for (int block = 0; block < outputs; block += kBlock) {
      float sums[kBlock] = {};
      for (int row = 0; row < 3; ++row) {
        const float* values = corner + row * side * inputs;
        const float* filter = weights + row * taps_per_row * outputs + block;
        for (int tap = 0; tap < taps_per_row; ++tap, filter += outputs) {
          for (int lane = 0; lane < kBlock; ++lane) sums[lane] += values[tap] * filter[lane];
        }
      }
      float* out = result + pixel * outputs + block;
      for (int lane = 0; lane < kBlock; ++lane) out[lane] = sums[lane] > 0 ? sums[lane] : 0;
    }
  }
}

}  // namespace kernels
