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
        /// A string.
        Text,
    };
    enum class Result : uint8_t { Other, Destination, End };
    static constexpr uint8_t none = UINT8_MAX;

    std::string_view name;
    Content content;
    uint8_t destination, source, length;
    Result result = Result::Other;
    /// What the length is multiplied by.
    uint8_t count = none;

    /// A text with a limit that is not constant is given the room that is left in its buffer:
    ///
    ///     snprintf(line + used, sizeof line - used, "%s", word);
    bool stays_in_buffer(bool is_length_constant) const {
        return content == Content::Text && length != none && !is_length_constant;
    }
};

/// Null for any other function.
const BulkWrite* find_bulk_write(std::string_view name);

} // namespace simdwheel
