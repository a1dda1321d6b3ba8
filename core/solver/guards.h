// Finds the decisions on which it depends whether an activation gets to an instruction.
#pragma once

#include "solver/activations.h"

namespace simdwheel {

struct Guard {
    const Decision* decision = nullptr;
    /// Whether one of its ways avoids the instruction. Otherwise it only comes before it, and may
    /// have chosen a value.
    bool is_controlling = false;
    /// For a branch: its function, its block, and the block that holds the instruction or its call.
    std::shared_ptr<const Function> function = {};
    BlockId block = no_block, guarded = no_block;
    /// For a branch: whether falling through leads to the instruction, and whether taking it does.
    std::array<bool, 2> leads_there = {};
    /// The CPUs that no check turns away between here and the instruction.
    CpuSet onward = CpuSet::all();
};

/// The nearest comes first. They include the guards of the calls that were inlined on the way.
std::vector<Guard> guards_of(const Summary& summary, Site site, Functions& functions);

} // namespace simdwheel
