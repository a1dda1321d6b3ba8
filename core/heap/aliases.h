// Finds the stores to a static answer through a pointer that was kept in an object or in a table:
//
//     session->settings = &settings;  ...  session->settings->use_avx2 = level > 2;
//
// What this search misses is left to the assumption `unaliased`.
#pragma once

#include "heap/closure.h"

namespace simdwheel {

class Aliases {
public:
    explicit Aliases(Solver& solver) : solver_(solver), flows_(solver) {}

    /// Adds such stores to the plan, for each answer that has been read and not yet looked into.
    void track_stores();

private:
    bool may_share_whole(Address taker, NodeId object, Range variable);
    void search(Range variable);

    Solver& solver_;
    FlowGraph flows_;
    std::set<Range> searched_;
};

} // namespace simdwheel
