// Finds the objects of a field's type that the check's own store may never have got to.
#pragma once

#include "heap/closure.h"

namespace simdwheel {

/// Adds to the closure each object that may go out by the same port as one with the field: the
/// other results of a constructor, such as a shared default, and those of other constructors.
///
///     if (level == 0) return &default_context;
///
/// `functions` are those that may make such an object. Throws TooComplex.
void add_other_origins(FlowGraph& flows, Closure& closure, std::span<const Address> functions);

/// Whether some object is seen to come from an allocator such as malloc, or from the stack.
bool has_known_origin(FlowGraph& flows, const Closure& closure);

/// Whether a constructor may return new memory in which it has not set the field:
///
///     context = malloc(sizeof *context);  if (!options) return context;  context->wide = ...
bool may_stay_unset(FlowGraph& flows, const Closure& closure);

} // namespace simdwheel
