#pragma once

#include <span>

#include "program/scanner.h"

namespace simdwheel::arm {

/// An address takes two instructions, which may lie far apart, and one base may serve many
/// variables:
///
///     adrp x19, .LANCHOR0               ; its page
///     ...
///     add  x0, x19, :lo12:.LANCHOR0
///     ldr  w1, [x0, #24]
///     add  x2, x0, x3, lsl #3           ; the index may come before the table's own offset
///     ldr  x2, [x2, #96]
///
/// So from each adr or adrp among `makers`, this follows the register along every path until it is
/// overwritten, and notes each address that is made from it.
void trace_addresses(const Image& image, Range function, std::span<const Address> makers,
                     Scan& result);

} // namespace simdwheel::arm
