#include "program/python_methods.h"

namespace simdwheel {
namespace {

bool is_identifier(std::string_view text) {
    const auto is_letter = [](char letter) {
        return letter == '_' || (letter >= '0' && letter <= '9') ||
               ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z');
    };
    return !text.empty() && std::ranges::all_of(text, is_letter);
}

/// A PyMethodDef is { name, function, flags, doc }.
std::optional<PythonMethod> method_at(const Program& program, const Module& module, Address entry) {
    // The flags say how the arguments are passed, and one of these is always among them.
    constexpr uint64_t meth_varargs = 1, meth_noargs = 4, meth_o = 8, meth_fastcall = 0x80,
                       all_flags = 0x3FF;
    const uint64_t word = program.word_size();
    const auto pointer_at = [&](Address slot) {
        const std::span<const Pointer> found = program.pointers_in({slot, slot + 1});
        return found.empty() ? 0 : found[0].target;
    };
    const uint64_t flags = module.image.number_at(entry + 2 * word, 4);
    if (flags > all_flags || (flags & (meth_varargs | meth_noargs | meth_o | meth_fastcall)) == 0)
        return std::nullopt;
    const Address name = pointer_at(entry), function = pointer_at(entry + word);
    if (name == 0 || function == 0 || pointer_at(entry + 2 * word) != 0) return std::nullopt;
    const std::string_view text = module.image.bytes_at(name).text(0);
    return is_identifier(text) ? std::optional(PythonMethod{text, function}) : std::nullopt;
}

} // namespace

Range method_table_at(const Program& program, const Module& module, Address start) {
    const uint64_t row = 4ULL * program.word_size();
    Address end = start;
    while (!module.module_initialisers.empty() && method_at(program, module, end))
        end += row;
    const bool is_terminated = end != start && program.pointers_in({end, end + 1}).empty();
    return is_terminated ? Range{start, end} : Range();
}

/// A PyMemberDef is { name, type, offset, flags, doc }.
bool has_writable_member_at(const Program& program, const Module& module, int64_t offset) {
    constexpr uint64_t last_type = 20, read_only = 1, all_flags = 15;
    const uint64_t word = program.word_size();
    const auto is_such_a_row = [&](const Pointer& name) {
        const uint64_t flags = module.image.number_at(name.slot + 3 * word, 4);
        return module.image.number_at(name.slot + 2 * word, word) ==
                   static_cast<uint64_t>(offset) &&
               module.image.number_at(name.slot + word, 4) <= last_type && flags <= all_flags &&
               (flags & read_only) == 0 &&
               program.pointers_in({name.slot + word, name.slot + 4 * word}).empty() &&
               is_identifier(module.image.bytes_at(name.target).text(0));
    };
    return offset > 0 && !module.module_initialisers.empty() &&
           std::ranges::any_of(module.pointers, is_such_a_row);
}

std::vector<Address> exec_functions_of(const Program& program, const Module& module) {
    constexpr uint64_t py_mod_exec = 2;
    const uint64_t word = program.word_size();
    std::vector<Address> functions;
    // PyInit takes the address of the definition, which points to rows of { int slot, void *value
    // }.
    const auto add_from = [&](Range slots) {
        for (const Pointer& value : program.pointers_in(slots))
            if (module.image.is_code(value.target) &&
                value.slot % (2 * word) != slots.start % (2 * word) &&
                module.image.number_at(value.slot - word, 4) == py_mod_exec &&
                program.pointers_in({value.slot - word, value.slot}).empty())
                functions.push_back(value.target);
    };
    for (const Address initialiser : module.module_initialisers) {
        const NodeId node = program.node_at(initialiser);
        if (node == no_node) continue;
        for (const Edge definition : program.outgoing[node]) {
            if (definition.kind != EdgeKind::Take) continue;
            for (const Edge slots : program.outgoing[definition.node])
                if (slots.kind == EdgeKind::Point &&
                    program.nodes[slots.node].kind == NodeKind::Data)
                    add_from({program.target_of(slots), program.nodes[slots.node].range.end});
        }
    }
    return functions;
}

std::vector<PythonMethod> python_methods_in(const Program& program, NodeId node) {
    const Node& table = program.nodes[node];
    const Module& module = program.modules[table.module];
    // A library that knows nothing of Python may list its kernels just so.
    if (table.kind != NodeKind::Data || module.module_initialisers.empty()) return {};
    const uint64_t word = program.word_size();
    std::vector<PythonMethod> methods;
    for (Address entry = table.range.start; entry + 3 * word <= table.range.end;
         entry += 4 * word) {
        const std::optional<PythonMethod> method = method_at(program, module, entry);
        if (!method) break;
        methods.push_back(*method);
    }
    return methods;
}

} // namespace simdwheel
