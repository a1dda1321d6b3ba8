#include "kernels.h"

namespace kernels {

void dense(const float* __restrict values, int inputs, const float* __restrict weights,
           int outputs, float* __restrict result) {
  for (int out = 0; out < outputs; ++out) result[out] = 0;
  for (int in = 0; in < inputs; ++in) {
    for (int out = 0; out < outputs; ++out) result[out] += values[in] * weights[in * outputs + out];
  }
}

}  // namespace kernels
