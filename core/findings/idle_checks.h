// Finds a check that is the right one for a fault, in a binary where no check is seen to decide who
// gets to a kernel. It was written for a reason, so its effect has probably been lost:
//
//     std::vector<Kernel> kernels = {sum_plain, sum_avx2};
//     if (!has_avx2()) kernels.pop_back();
#pragma once

#include "solver/solver.h"

namespace simdwheel {

bool has_idle_check(const Solver& solver, const Fault& fault, unsigned cpu);

} // namespace simdwheel
