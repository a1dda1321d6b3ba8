#include "program/program.h"

#include "program/builder.h"
#include "support/bits.h"
#include "support/text.h"

namespace simdwheel {

const Module* Program::module_at(Address address) const {
    const uint64_t index = (address >> module_shift) - 1;
    return index < modules.size() ? &modules[index] : nullptr;
}

NodeId Program::node_at(Address address) const {
    const Module* module = module_at(address);
    if (module == nullptr) {
        const uint64_t number = (address >> external_shift) - 1;
        return number < external_names.size() ? first_external + static_cast<NodeId>(number)
                                              : no_node;
    }
    if (module->first_node == module->end_node) return no_node;
    const uint64_t stretch =
        (address - nodes[module->first_node].range.start) >> module->index_shift;
    if (stretch + 1 >= module->node_index.size() || stretch + 1 == 0) return no_node;
    NodeId low = module->node_index[stretch];
    NodeId high = module->node_index[stretch + 1];
    while (low < high) {
        const NodeId middle = low + (high - low + 1) / 2;
        if (nodes[middle].range.start <= address)
            low = middle;
        else
            high = middle - 1;
    }
    return nodes[low].range.contains(address) ? low : no_node;
}

std::string_view Program::external_name(Address address) const {
    const uint64_t number = (address >> external_shift) - 1;
    return number < external_names.size() ? external_names[number] : std::string_view();
}

NodeId Program::external_named(std::string_view name) const {
    const auto found = external_numbers.find(name);
    return found == external_numbers.end() ? no_node : first_external + found->second;
}

std::string_view Program::name_at(Address address) const {
    const Module* module = module_at(address);
    if (module == nullptr) return external_name(address);
    const Symbol* symbol = module->image.symbol_at(address);
    return symbol != nullptr ? symbol->name : std::string_view();
}

NodeId Program::function_of(NodeId piece) const {
    // Assemblers align a loop to at most this.
    constexpr uint64_t largest_gap = 64;
    for (NodeId id = piece;; id--) {
        const Node& node = nodes[id];
        if (!node.is_code() || node.origin == PieceOrigin::Listed || node.is_entry ||
            id == modules[node.module].first_node)
            return id;
        const Node& before = nodes[id - 1];
        if (!before.is_code() || before.origin == PieceOrigin::Listed ||
            before.range.end + largest_gap < node.range.start)
            return id;
        if (const Symbol* symbol = image_of(id).symbol_at(node.range.start);
            symbol != nullptr && (symbol->is_function || incoming[id].empty()))
            return id;
    }
}

uint64_t Program::shown(Address address) const {
    const Module* module = module_at(address);
    return module == nullptr ? address : address - module->image.origin;
}

std::string Program::label_of(Address address) const {
    if (const std::string_view name = name_at(address); !name.empty()) return std::string(name);
    const NodeId node = node_at(address);
    return (node != no_node && nodes[node].is_code() ? "sub_" : "data_") + hex(shown(address));
}

std::span<const Pointer> Program::pointers_in(Range range) const {
    const Module* module = module_at(range.start);
    if (module == nullptr) return {};
    const auto first =
        std::partition_point(module->pointers.begin(), module->pointers.end(), [&](auto& pointer) {
            return pointer.slot + word_size() <= range.start;
        });
    auto last = first;
    while (last != module->pointers.end() && last->slot < range.end)
        ++last;
    return {first, last};
}

Address Program::stub_slot(Address address) const {
    const NodeId node = node_at(address);
    if (node == no_node || !nodes[node].traits.has_slot_jump) return 0;
    const Image& image = image_of(node);
    const Address slot = architecture == Architecture::Aarch64 ? arm_stub_slot(image, address)
                                                               : x86_stub_slot(image, address);
    return slot != 0 && image.is_constant(slot) && !pointers_in({slot, slot + 1}).empty() ? slot
                                                                                          : 0;
}

bool Program::may_return(Address address) const {
    const auto returns = [&](Address target) {
        const NodeId node = node_at(target);
        return node == no_node || nodes[node].may_return;
    };
    const Address slot = stub_slot(address);
    if (slot == 0) return returns(address);
    const std::span<const Pointer> targets = pointers_in({slot, slot + 1});
    return std::any_of(targets.begin(), targets.end(), [&](auto& pointer) {
        return pointer.is_resolved || returns(pointer.target);
    });
}

bool is_module_initialiser(std::string_view name) {
    return name.starts_with("PyInit_") || name.starts_with("PyInitU_") ||
           name.starts_with("PyModExport") || name.starts_with("HPyInit");
}

NodeId Program::rest_of_table(Address address, uint64_t row_size) const {
    const NodeId id = node_at(address);
    if (id == no_node || nodes[id].kind != NodeKind::Data) return no_node;
    const Range range = nodes[id].range;
    const bool is_whole = nodes[id].has_known_size && address == range.start;
    const bool goes_on =
        nodes[id + 1].kind == NodeKind::Data && nodes[id + 1].range.start == range.end;
    return !is_whole && goes_on && range.end - address <= row_size ? id + 1 : no_node;
}

std::vector<NodeId> Program::parts_of_table(Range range) const {
    const auto may_be_part = [&](NodeId id) {
        return nodes[id].kind == NodeKind::Data && !nodes[id].has_known_size &&
               !pointers_in(nodes[id].range).empty();
    };
    std::vector<NodeId> parts;
    NodeId id = node_at(range.start);
    if (id == no_node || nodes[id].range.end >= range.end || !may_be_part(id)) return parts;
    const Range section = image_of(id).section_at(range.start)->range;
    for (id++; nodes[id].range.start < range.end && section.contains(nodes[id].range.start); id++) {
        // No table runs through another object, but 32-bit code may name one from before that.
        if (nodes[id].has_known_size && word_size() == 8) break;
        if (may_be_part(id)) parts.push_back(id);
    }
    return parts;
}

Range Program::possible_object(Address address) const {
    const NodeId id = node_at(address);
    if (id == no_node || !nodes[id].is_writable) return {address, address};
    if (nodes[id].has_known_size) return nodes[id].range;
    const Range section = image_of(id).section_at(address)->range;
    const Range near = {std::max(section.start, address - longest_unsized_array),
                        std::min(section.end, address + longest_unsized_array)};
    const auto may_be_part = [&](NodeId other) {
        return nodes[other].is_writable && !nodes[other].has_known_size &&
               nodes[other].range.overlaps(near);
    };
    NodeId first = id, last = id;
    while (first != 0 && may_be_part(first - 1))
        first--;
    while (may_be_part(last + 1))
        last++;
    return {std::max(nodes[first].range.start, near.start),
            std::min(nodes[last].range.end, near.end)};
}

std::vector<NodeId> Program::nodes_in(Range range) const {
    std::vector<NodeId> found;
    for (NodeId id = node_at(range.start); id != no_node && nodes[id].range.overlaps(range); id++)
        found.push_back(id);
    return found;
}

bool Program::is_text(NodeId id) const {
    const Node& node = nodes[id];
    if (node.kind != NodeKind::Data || node.has_known_size || node.is_writable ||
        !pointers_in({node.range.start, node.range.start + 1}).empty())
        return false;
    return is_printable(image_of(id).bytes_at(node.range.start).text(0));
}

bool Program::is_thread_local(Address address) const {
    const Module* module = module_at(address);
    const Section* section = module == nullptr ? nullptr : module->image.section_at(address);
    return section != nullptr && section->is_thread_local;
}

bool is_start_of_thread(std::string_view name) {
    return name == "pthread_create" || name == "thrd_create" || name == "CreateThread" ||
           name == "_beginthreadex" || name.starts_with("_ZNSt6thread15_M_start_thread") ||
           name.starts_with("GOMP_parallel") || name == "__kmpc_fork_call";
}

Program build_program(const std::vector<Binary>& binaries, const PythonUses& python) {
    Program program;
    program.python = python;
    sort_unique(program.python.called_on_import);
    std::vector<Sweep> sweeps;
    for (uint32_t index = 0; index < binaries.size(); index++) {
        Module& module = program.modules.emplace_back();
        try {
            module.image = read_image(binaries[index].bytes, index + 1, Depth::Everything);
        } catch (const std::runtime_error& error) {
            throw BinaryError(index, error.what());
        }
        if (index == 0) program.architecture = module.image.architecture;
        if (module.image.architecture != program.architecture)
            throw BinaryError(index, "it is for another architecture than the other binaries");
        for (const Export& found : module.image.exports)
            if (is_module_initialiser(found.name))
                module.module_initialisers.push_back(found.address);
        if (module.image.architecture == Architecture::I686 && module.image.format == Format::Elf)
            module.image.global_offset_table = i686_global_offset_table(module.image);
        sweeps.push_back(sweep(module.image));
        module.relative_tables = find_relative_tables(module.image, sweeps.back());
        module.vector_count = sweeps.back().vector_count;
    }
    const ExportTable exports(program);
    const std::vector<Naming> namings = find_namings(program, binaries, sweeps, exports);
    link(program, binaries, exports);
    divide_into_nodes(program, sweeps);
    connect_nodes(program, std::move(sweeps), namings, exports, python.called_by_name);
    return program;
}

} // namespace simdwheel
