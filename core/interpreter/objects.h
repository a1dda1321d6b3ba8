// Which static objects a pointer may lead to, once an index or an offset has been added to it.
#pragma once

#include "domain/word.h"
#include "program/program.h"

namespace simdwheel {

/// The least distance between two places that a pointer with an unknown index may lead to.
inline uint64_t stride_of(const Word& pointer) {
    return pointer.unknown & -pointer.unknown;
}

/// The addresses that a pointer with a masked index may lead to. Empty if nothing bounds the index.
Range bounds_of(const Word& pointer);
/// The same pointer with an unknown index, from each other place at which its array may start.
std::vector<Word> other_starts_of_array(const Program& program, const Word& pointer);
/// `Program::rest_of_table`, for a pointer with an unknown index.
NodeId rest_of_table(const Program& program, const Word& pointer);
/// On Arm, GCC derives the addresses of all the objects of a file from one. `sum` is `pointer` plus
/// a constant, and this makes the object that it has thereby reached its origin. An index that is
/// added, before or after, then stays within that object.
Word within_own_object(const Program& program, const Word& pointer, Word sum, int64_t distance);

} // namespace simdwheel
