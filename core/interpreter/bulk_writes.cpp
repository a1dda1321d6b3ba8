#include "interpreter/bulk_writes.h"

#include <algorithm>

namespace simdwheel {

const BulkWrite* find_bulk_write(std::string_view name) {
    using Content = BulkWrite::Content;
    using Result = BulkWrite::Result;
    constexpr uint8_t none = BulkWrite::none;
    static constexpr BulkWrite writes[] = {
        {"memcpy", Content::Copy, 0, 1, 2, Result::Destination},
        {"memmove", Content::Copy, 0, 1, 2, Result::Destination},
        {"__memcpy_chk", Content::Copy, 0, 1, 2, Result::Destination},
        {"__memmove_chk", Content::Copy, 0, 1, 2, Result::Destination},
        {"mempcpy", Content::Copy, 0, 1, 2, Result::End},
        {"__mempcpy_chk", Content::Copy, 0, 1, 2, Result::End},
        {"memcpy_s", Content::Copy, 0, 2, 3},
        {"memmove_s", Content::Copy, 0, 2, 3},
        {"bcopy", Content::Copy, 1, 0, 2},

        {"memset", Content::Fill, 0, 1, 2, Result::Destination},
        {"__memset_chk", Content::Fill, 0, 1, 2, Result::Destination},
        {"memset_explicit", Content::Fill, 0, 1, 2, Result::Destination},
        {"memset_s", Content::Fill, 0, 2, 3},
        {"bzero", Content::Zeros, 0, none, 1},
        {"__bzero", Content::Zeros, 0, none, 1},
        {"explicit_bzero", Content::Zeros, 0, none, 1},
        {"__explicit_bzero_chk", Content::Zeros, 0, none, 1},

        {"read", Content::Input, 1, none, 2},
        {"_read", Content::Input, 1, none, 2},
        {"__read_chk", Content::Input, 1, none, 2},
        {"pread", Content::Input, 1, none, 2},
        {"pread64", Content::Input, 1, none, 2},
        {"recv", Content::Input, 1, none, 2},
        {"getrandom", Content::Input, 0, none, 1},
        {"fread", Content::Input, 0, none, 1, Result::Other, 2},
        {"fread_unlocked", Content::Input, 0, none, 1, Result::Other, 2},
        {"__fread_chk", Content::Input, 0, none, 2, Result::Other, 3},

        {"strncpy", Content::Text, 0, none, 2},
        {"__strncpy_chk", Content::Text, 0, none, 2},
        {"strlcpy", Content::Text, 0, none, 2},
        {"snprintf", Content::Text, 0, none, 1},
        {"vsnprintf", Content::Text, 0, none, 1},
        {"__snprintf_chk", Content::Text, 0, none, 1},
        {"__vsnprintf_chk", Content::Text, 0, none, 1},
        {"PyOS_snprintf", Content::Text, 0, none, 1},
        {"strcpy", Content::Text, 0, none, none},
        {"stpcpy", Content::Text, 0, none, none},
        {"strcat", Content::Text, 0, none, none},
        {"sprintf", Content::Text, 0, none, none},
        {"vsprintf", Content::Text, 0, none, none},
        {"fgets", Content::Text, 0, none, 1},
    };
    const auto found = std::ranges::find(writes, name, &BulkWrite::name);
    return found == std::end(writes) ? nullptr : found;
}

} // namespace simdwheel
