// Divides a program into nodes. The sweep has divided the code, so this is mostly about data.
//
// A stripped binary does not say where its objects end. An object is taken to start at each address
// that code takes or that data points to, and to reach to the next such address.
#include "arm/outlined_atomics.h"
#include "program/builder.h"
#include "program/python_methods.h"
#include "program/returns.h"
#include "support/bits.h"

namespace simdwheel {
namespace {

class Divider {
public:
    Divider(Program& program, uint32_t index, const Sweep& sweep, std::vector<Address> starts)
        : program_(program), index_(index), module_(program.modules[index]), sweep_(sweep),
          starts_(std::move(starts)) {
        // Code that walks a table of methods may take an address within it, which is no new object.
        std::vector<Range> extents;
        sort_unique(starts_);
        for (const Address start : starts_)
            if (extents.empty() || !extents.back().contains(start))
                if (const Range table = method_table_at(program, module_, start); !table.empty())
                    extents.push_back(table);
        for (const Reference& reference : sweep.references)
            if (reference.kind == ReferenceKind::Take ||
                (reference.kind == ReferenceKind::Offset && is_anchored(reference.target)) ||
                (reference.kind == ReferenceKind::Load && follows_end_of_list(reference.target)))
                starts_.push_back(reference.target);
        if (!module_.image.symbols.empty()) list_named_addresses();
        for (const Symbol& symbol : module_.image.symbols) {
            if (module_.image.is_code(symbol.address) && symbol.is_function) continue;
            starts_.push_back(symbol.address);
            extents.push_back({symbol.address, symbol.address + symbol.size});
        }
        if (const Address flag = flag_of_outlined_atomics()) {
            starts_.push_back(flag);
            extents.push_back({flag, flag + 1});
        }
        std::ranges::sort(extents);
        for (const Range extent : extents) {
            if (extent.empty()) continue;
            if (sized_.empty() || sized_.back().end <= extent.start)
                sized_.push_back(extent);
            else
                sized_.back().end = std::max(sized_.back().end, extent.end);
        }
        for (const Range extent : sized_)
            starts_.push_back(extent.end);
        for (const Section& section : module_.image.sections)
            if (const Address handle = dso_handle_in(section)) {
                dso_handles_.push_back(handle);
                starts_.push_back(handle + program.word_size());
            }
        sort_unique(starts_);
    }

    void run() {
        module_.first_node = static_cast<NodeId>(program_.nodes.size());
        auto piece = sweep_.pieces.begin();
        const std::vector<Section>& sections = module_.image.sections;
        for (size_t number = 0; number < sections.size(); number++) {
            const Section& section = sections[number];
            if (section.is_thread_local && number != 0 && sections[number - 1].is_thread_local) {
                program_.nodes.back().range.end = section.range.end;
                continue;
            }
            Address next = section.range.start;
            for (; piece != sweep_.pieces.end() && piece->range.start < section.range.end;
                 ++piece) {
                add_objects(section, {next, piece->range.start});
                program_.nodes.push_back({.range = piece->range,
                                          .kind = NodeKind::Code,
                                          .origin = piece->origin,
                                          .traits = piece->traits,
                                          .module = index_});
                next = piece->range.end;
            }
            add_objects(section, {next, section.range.end});
        }
        module_.end_node = static_cast<NodeId>(program_.nodes.size());
        build_index();
    }

private:
    /// Only in sections that may hold pointers.
    void list_named_addresses() {
        if (module_.pointers.empty()) return;
        const Range span = {module_.pointers.front().slot, module_.pointers.back().slot + 1};
        const auto add = [&](Address address) {
            if (span.contains(address)) named_.push_back(address);
        };
        std::ranges::for_each(starts_, add);
        for (const Reference& reference : sweep_.references)
            if (reference.kind > ReferenceKind::Take && reference.kind != ReferenceKind::Bias)
                add(reference.target);
        for (const Export& found : module_.image.exports)
            add(found.address);
        sort_unique(named_);
    }

    bool is_named(Range range) const {
        const auto first = std::ranges::lower_bound(named_, range.start);
        return first != named_.end() && *first < range.end;
    }

    /// The start-up files put `__dso_handle`, a word that points to itself, before all other data.
    /// Its address goes to the C library, which reads nothing through it.
    Address dso_handle_in(const Section& section) const {
        const uint64_t word = program_.word_size();
        if (module_.image.format != Format::Elf || section.is_code) return 0;
        const std::span<const Pointer> first =
            program_.pointers_in({section.range.start, section.range.start + 3 * word});
        const bool is_handle = !first.empty() && first[0].target == first[0].slot;
        // The head of an empty circular list points to itself twice.
        return is_handle && (first.size() == 1 || first[1].target != first[0].slot) ? first[0].slot
                                                                                    : 0;
    }

    Address flag_of_outlined_atomics() const {
        for (const Piece& piece : sweep_.pieces)
            if (!sweep_.extensions_of(piece).empty())
                if (const auto helper = arm::outlined_atomic_in(module_.image, piece.range))
                    return helper->flag;
        return 0;
    }

    /// On Arm, GCC takes one address for all the tables of a file, and adds an offset for each.
    bool is_anchored(Address address) const {
        return program_.architecture == Architecture::Aarch64 && address % 8 == 0 &&
               module_.image.is_constant(address) && !module_.image.is_code(address);
    }

    /// GCC copies a struct of methods straight from that one address, without taking its own. Where
    /// a row of zeros ends the list before it, it is no part of that list.
    bool follows_end_of_list(Address address) const {
        constexpr uint64_t row = 32;
        if (!is_anchored(address) || module_.image.section_at(address)->is_linker_table ||
            !program_.pointers_in({address - row, address}).empty())
            return false;
        for (Address word = address - row; word < address; word += 8)
            if (module_.image.number_at(word, 8) != 0) return false;
        return true;
    }

    void add_object(Range range, bool has_known_size) {
        if (range.empty()) return;
        program_.nodes.push_back({.range = range,
                                  .is_writable = !module_.image.is_constant(range.start),
                                  .has_known_size = has_known_size,
                                  .is_unnamed = has_known_size && !is_named(range),
                                  .is_dso_handle = contains(dso_handles_, range.start),
                                  .module = index_});
    }

    void add_objects(const Section& section, Range range) {
        if (section.is_linker_table || section.is_linker_set || section.is_thread_local)
            return add_object(range, false);
        while (next_start_ < starts_.size() && starts_[next_start_] < range.start)
            next_start_++;
        Address start = range.start;
        // What lies between two functions is padding, unless something refers to it.
        if (section.is_code)
            start = next_start_ < starts_.size() ? starts_[next_start_] : range.end;
        while (start < range.end) {
            while (next_sized_ < sized_.size() && sized_[next_sized_].end <= start)
                next_sized_++;
            const bool is_sized =
                next_sized_ < sized_.size() && sized_[next_sized_].contains(start);
            // Code takes the address of an array of flags, and also that of its second element.
            const Address least_end = is_sized              ? sized_[next_sized_].end
                                      : section.is_writable ? (start | 3) + 1
                                                            : start + 1;
            while (next_start_ < starts_.size() && starts_[next_start_] < least_end)
                next_start_++;
            const Address end = next_start_ < starts_.size()
                                    ? std::min(starts_[next_start_], range.end)
                                    : range.end;
            add_object({start, end}, is_sized);
            start = end;
        }
    }

    void build_index() {
        const uint64_t count = module_.end_node - module_.first_node;
        if (count == 0) return;
        const Address first = program_.nodes[module_.first_node].range.start;
        const uint64_t span = program_.nodes.back().range.end - first;
        module_.index_shift = std::bit_width(span / count / 2);
        NodeId node = module_.first_node;
        for (uint64_t stretch = 0; stretch <= (span >> module_.index_shift) + 1; stretch++) {
            const Address address = first + (stretch << module_.index_shift);
            while (node + 1 < module_.end_node && program_.nodes[node + 1].range.start <= address)
                node++;
            module_.node_index.push_back(node);
        }
    }

    Program& program_;
    uint32_t index_;
    Module& module_;
    const Sweep& sweep_;
    std::vector<Address> starts_;
    /// The addresses that code or data refers to.
    std::vector<Address> named_;
    /// The extents of the objects whose symbols have sizes. They are not divided further.
    std::vector<Range> sized_;
    std::vector<Address> dso_handles_;
    size_t next_start_ = 0, next_sized_ = 0;
};

} // namespace

void divide_into_nodes(Program& program, const std::vector<Sweep>& sweeps) {
    // The relocation of an operand shows no object's start, as 32-bit code has one for each load.
    std::vector<std::vector<Address>> pointed_to(program.modules.size());
    for (const Module& module : program.modules)
        for (const Pointer& pointer : module.pointers)
            if (const Module* target = program.module_at(pointer.target);
                target && !target->image.is_code(pointer.target) &&
                !module.image.is_code(pointer.slot))
                pointed_to[target - program.modules.data()].push_back(pointer.target);
    for (uint32_t index = 0; index < program.modules.size(); index++)
        Divider(program, index, sweeps[index], std::move(pointed_to[index])).run();

    program.first_external = static_cast<NodeId>(program.nodes.size());
    for (uint32_t number = 0; number < program.external_names.size(); number++)
        program.nodes.push_back(
            {.range = {Program::external_address(number), Program::external_address(number + 1)},
             .kind = NodeKind::External,
             .may_return = !never_returns(program.external_names[number])});
    for (uint32_t index = 0; index < program.modules.size(); index++) {
        program.modules[index].loading = static_cast<NodeId>(program.nodes.size());
        program.nodes.push_back({.kind = NodeKind::Loading, .module = index});
        program.modules[index].use = static_cast<NodeId>(program.nodes.size());
        program.nodes.push_back({.kind = NodeKind::Use, .module = index});
    }
}

} // namespace simdwheel
