#pragma once

#include <array>
#include <vector>

// Three convolutions and a classifier, with fixed pseudo-random weights.
class Network {
 public:
  static constexpr int kSide = 32;
  static constexpr int kImageFloats = kSide * kSide * 3;
  static constexpr int kClasses = 16;

  Network();
  std::array<float, kClasses> classify(const float* image) const;

 private:
  std::vector<float> conv1_, conv2_, conv3_, dense_;
};
