// Finds the functions that never return, after whose calls no code runs.
#pragma once

#include "program/program.h"

namespace simdwheel {

/// A run of code whose last instruction is a call, and which goes on only if that returns.
struct FinalCall {
    NodeId node;
    std::vector<Address> callees;
};

/// Whether a function of the platform never returns.
bool never_returns(std::string_view name);
bool is_followed_by_code(const Program& program, NodeId node);
/// Sets `Node::may_return`, and removes the edges past the calls that do not return.
void settle_returns(Program& program, std::span<const FinalCall> final_calls);

} // namespace simdwheel
