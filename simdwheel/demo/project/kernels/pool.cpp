#include <algorithm>

#include "kernels.h"

namespace kernels {

void max_pool2x2(const float* __restrict image, int side, int channels, float* __restrict result) {
  for (int row = 0; row + 1 < side; row += 2) {
    for (int column = 0; column + 1 < side; column += 2) {
      const float* top = image + (row * side + column) * channels;
      const float* bottom = top + side * channels;
      for (int c = 0; c < channels; ++c) {
        *result++ = std::max(std::max(top[c], top[channels + c]),
                             std::max(bottom[c], bottom[channels + c]));
      }
    }
  }
}

}  // namespace kernels
