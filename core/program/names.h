// What the name of an export says of its purpose. Its code cannot: a function that stores a width
// over the answer by mistake looks like an override, and a public function that was built with the
// wrong flags looks like a kernel.
#pragma once

#include "program/program.h"

namespace simdwheel {

/// Whether a function is exported, or listed for Python, under a name such as `force_cpu_flags`.
bool is_named_as_override(const Program& program, NodeId function);
/// Whether a name says for which CPUs something is, as `sum_avx2` and `dgemm_kernel_HASWELL` do.
bool is_name_of_kernel(std::string_view name);

} // namespace simdwheel
