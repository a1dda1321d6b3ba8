// What the name of an export says of its purpose. Its code cannot: a function that stores a width
// over the answer by mistake looks like an override, and a public function that was built with the
// wrong flags looks like a kernel.
#pragma once

#include "program/program.h"

namespace simdwheel {

/// Whether a function is exported, or listed for Python, under a name such as `force_cpu_flags`.
bool is_named_as_override(const Program& program, NodeId function);
/// Sets `Node::is_named_as_kernel` and `Node::is_weak` for the exports of a binary.
void mark_possible_kernels(Program& program, const Image& image);

} // namespace simdwheel
