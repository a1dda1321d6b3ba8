// Recognises the tables in which an extension module lists the functions that Python may call.
#pragma once

#include "program/program.h"

namespace simdwheel {

struct PythonMethod {
    std::string_view name;
    Address function = 0;
};

/// The entries of a node that is laid out as an array of PyMethodDef. Otherwise none.
std::vector<PythonMethod> python_methods_in(const Program& program, NodeId node);

/// The functions that a module's definition lists for `Py_mod_exec`. Its import runs them.
std::vector<Address> exec_functions_of(const Program& program, const Module& module);

/// The rows of such a table, if one starts at an address and has its final null row. Else empty.
Range method_table_at(const Program& program, const Module& module, Address start);

/// Whether some type of a module lets Python code assign to the member at an offset.
bool has_writable_member_at(const Program& program, const Module& module, int64_t offset);

} // namespace simdwheel
