// A lazy initialisation is skipped once its flag is set. That shows that it has run only if no
// other code sets the flag:
//
//     void make_tables(void) { if (!done) { fill(table); done = 1; } }
//     void detect(void) { if (!done) { lacks_avx2 = !has_avx2(); done = 1; } }
#pragma once

#include "solver/solver.h"

namespace simdwheel {

/// Whether some code gives a flag another value than its first, and leaves a variable unset.
bool is_set_apart(const Solver& solver, Range flag, Address variable);

} // namespace simdwheel
