// Narrows a number that has turned out to lie below an answer. That is how a program caps the level
// that its user asks for:
//
//     cmp eax, ebx            ; eax is 0, 1 or 2, by the CPU. ebx is unknown.
//     cmovg eax, ebx          ; what is moved is negative, or one of the levels below eax
#pragma once

#include "interpreter/function.h"
#include "interpreter/state.h"

namespace simdwheel {

/// One side of a comparison, by the places that still hold it when the outcome is used.
struct Comparand {
    std::vector<Register> registers;
    /// The load that it came from, if nothing has been stored since. Code that was not optimised
    /// loads it again.
    const Operation* load = nullptr;
};

/// A test of whether one number is less than another.
struct Ordering {
    Comparand left, right;
    unsigned size = 0;
    Condition condition;
};

/// The ordering whose outcome `outcome` holds after these operations, if they show one.
std::optional<Ordering> ordering_in(std::span<const Operation> operations, Register outcome);

/// Narrows the lesser side, on the CPUs where the greater one is a small number.
void assume(const Ordering& ordering, bool outcome, State& state);

} // namespace simdwheel
