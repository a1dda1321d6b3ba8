#include "network.h"

#include <cmath>
#include <cstdint>

#include "kernels.h"

namespace {

constexpr int kChannels = kernels::kBlock;
constexpr int kFeatures = 4 * 4 * kChannels;

std::vector<float> make_weights(int inputs, int outputs, uint32_t seed) {
  std::vector<float> weights(inputs * outputs);
  const float scale = std::sqrt(6.0f / inputs) / 32768;
  for (float& weight : weights) {
    seed = seed * 1664525 + 1013904223;
    weight = static_cast<int16_t>(seed >> 16) * scale;
  }
  return weights;
}

}  // namespace

Network::Network()
    : conv1_(make_weights(9 * 3, kChannels, 1)),
      conv2_(make_weights(9 * kChannels, kChannels, 2)),
      conv3_(make_weights(9 * kChannels, kChannels, 3)),
      dense_(make_weights(kFeatures, kClasses, 4)) {}

std::array<float, Network::kClasses> Network::classify(const float* image) const {
  thread_local std::vector<float> wide(30 * 30 * kChannels), narrow(15 * 15 * kChannels);
  kernels::conv3x3_relu(image, kSide, 3, conv1_.data(), kChannels, wide.data());
  kernels::max_pool2x2(wide.data(), 30, kChannels, narrow.data());
  kernels::conv3x3_relu(narrow.data(), 15, kChannels, conv2_.data(), kChannels, wide.data());
  kernels::max_pool2x2(wide.data(), 13, kChannels, narrow.data());
  kernels::conv3x3_relu(narrow.data(), 6, kChannels, conv3_.data(), kChannels, wide.data());
  std::array<float, kClasses> scores;
  kernels::dense(wide.data(), kFeatures, dense_.data(), kClasses, scores.data());
  return scores;
}
