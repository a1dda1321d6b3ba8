// Constant tables that hold distances from their own start, and so have no relocations. Clang and
// rustc make one of a private table of pointers, and Clang may make virtual tables so:
//
//     lea rcx, [table];  movsxd rax, [rcx + 4*rax];  call [rcx + rax + 8]
//
// Only their values tell them from tables of numbers. A table that is wrongly taken for one gets
// edges that it does not need, which cannot give a pass.
#pragma once

#include "program/sweep.h"

namespace simdwheel {

/// An entry of a table. Its slot is the table's start.
struct RelativeTables {
    /// To functions, and to objects that hold pointers. Sorted by table.
    std::vector<Pointer> pointers;
    /// To what may be strings.
    std::vector<Pointer> texts;
};

RelativeTables find_relative_tables(const Image& image, const Sweep& sweep);

} // namespace simdwheel
