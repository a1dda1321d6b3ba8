// What an instruction needs of a CPU, beyond the baseline of its architecture.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace simdwheel {

/// Names one set of features, such as "avx avx2". There are about two hundred.
enum class Needs : uint16_t { Nothing = 0 };

/// The feature of bytes that are not known to be an instruction. No CPU is known to have it or to
/// lack it, so such bytes are always a doubt.
constexpr std::string_view undecoded_feature = "undecoded";

/// The set that some names, with spaces between them, stand for. The text must last for good.
Needs needs_named(std::string_view features);

/// What an instruction needs in SME's streaming mode, which has the instructions of SVE and SVE2.
Needs when_streaming(Needs needs);

std::string_view text_of(Needs needs);
std::vector<std::string_view> features_of(Needs needs);

/// One more than the highest value so far.
size_t needs_count();

} // namespace simdwheel
