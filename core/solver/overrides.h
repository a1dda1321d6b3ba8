// Tells the functions through which a user forces a choice of kernels, by their names. Their code
// cannot: one that stores a width or a preset over the answer by mistake looks just the same.
#pragma once

#include "program/program.h"

namespace simdwheel {

/// Whether a function is exported, or listed for Python, under a name such as `force_cpu_flags`.
bool is_named_as_override(const Program& program, NodeId function);

} // namespace simdwheel
