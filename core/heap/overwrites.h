// Finds the writes that may run over a field without naming it: fills and copies of a length that
// is not known, loops that wipe an object, and functions of the platform that get its address.
#pragma once

#include "heap/flow_graph.h"

namespace simdwheel {

struct Overwrites {
    bool may_clear = false;
    /// It may get any value.
    bool may_replace = false;
};

/// A pointer that may lead to the field.
struct FieldPointer {
    Holder holder;
    /// How far the field lies from it, and from the start of the field's object.
    int64_t distance = 0, offset = 0;
    /// It is known to lead to such an object. Otherwise it may as well lead to a buffer.
    bool is_certain = false;
    /// The search for a large struct takes in pointers into buffers, at any distance.
    bool is_of_large = false;
};

Overwrites find_overwrites(FlowGraph& flows, const FieldPointer& pointer);

} // namespace simdwheel
