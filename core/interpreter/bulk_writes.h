// The functions of the platform that write a run of bytes, and the numbers of their arguments.
#pragma once

#include <cstdint>
#include <string_view>

namespace simdwheel {

struct BulkWrite {
    enum class Content : uint8_t {
        /// The bytes that `source` points to.
        Copy,
        /// The byte that `source` is.
        Fill,
        Zeros,
        /// Bytes from outside the program.
        Input,
        /// A string. A length that is not constant is the room that is left, and so says no more.
        Text,
    };
    static constexpr uint8_t none = UINT8_MAX;

    std::string_view name;
    Content content;
    uint8_t destination, source, length;
    bool returns_destination = false;
    /// What the length is multiplied by.
    uint8_t count = none;
};

/// Null for any other function.
const BulkWrite* find_bulk_write(std::string_view name);

} // namespace simdwheel
