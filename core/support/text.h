#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace simdwheel {

/// Lower-case hexadecimal digits, with no prefix.
inline std::string hex(uint64_t number, size_t least_digits = 1) {
    std::string digits;
    for (; number != 0 || digits.size() < least_digits; number >>= 4)
        digits.insert(digits.begin(), "0123456789abcdef"[number & 15]);
    return digits;
}

/// Whether some bytes are too many, and too plain, to be anything but text.
inline bool is_printable(std::string_view text) {
    constexpr size_t shortest = 4;
    return text.size() >= shortest && std::ranges::all_of(text, [](char each) {
               return (each >= ' ' && each <= '~') || each == '\n' || each == '\t';
           });
}

} // namespace simdwheel
