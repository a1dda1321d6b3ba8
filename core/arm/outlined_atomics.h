// With -moutline-atomics, which is the default on Linux, each atomic operation is a call of a
// helper in the compiler's runtime:
//
//     adrp x16, __aarch64_have_lse_atomics
//     ldrb w16, [x16, :lo12:__aarch64_have_lse_atomics]
//     cbz  w16, 1f
//     swp  w0, w0, [x1]
//     ret
//  1: mov  w16, w0
//  2: ldxr w0, [x1]
//     stxr w17, w16, [x1]
//     cbnz w17, 2b
//     ret
//
// Both ways do the same, so what they load and store does not depend on the CPU.
#pragma once

#include <optional>

#include "formats/image.h"

namespace simdwheel::arm {

struct OutlinedAtomic {
    /// The address of the `cbz`.
    Address branch;
    /// The byte that it tests, which is a variable of its own.
    Address flag;
};

/// The helper whose code lies in a range, after any `bti`.
std::optional<OutlinedAtomic> outlined_atomic_in(const Image& image, Range code);

} // namespace simdwheel::arm
