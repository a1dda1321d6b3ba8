// Finds the strings by which code may reach what it does not link to:
//
//     void* library = dlopen("libsum_avx2.so", RTLD_NOW);
//     sum = dlsym(library, "sum_avx2");
#include "program/builder.h"
#include "support/bits.h"

namespace simdwheel {
namespace {

/// What a binary can do with a name, by the functions that it imports.
struct NameUses {
    bool opens_libraries = false;
    bool imports_modules = false;
    bool looks_up_symbols = false;
};

NameUses name_uses_of(const Image& image) {
    NameUses uses;
    for (const Import& import : image.imports) {
        const std::string_view name = import.name;
        uses.opens_libraries |=
            name == "dlopen" || name == "dlmopen" || name.starts_with("LoadLibrary");
        uses.imports_modules |= name.starts_with("PyImport_Import");
        uses.looks_up_symbols |= contains(symbol_finders, name);
    }
    return uses;
}

/// Where each string starts, as a target. The slot is the address that code takes to get there.
std::vector<Pointer> constant_strings(const Module& module, const Sweep& sweep) {
    const Image& image = module.image;
    std::vector<Address> starts;
    for (const Reference& reference : sweep.references)
        if (reference.kind == ReferenceKind::Take) starts.push_back(reference.target);
    for (const Pointer& pointer : image.pointers)
        starts.push_back(pointer.target);
    std::erase_if(starts, [&](Address address) {
        const Section* section = image.section_at(address);
        return section == nullptr || section->is_code || section->is_writable;
    });
    std::vector<Pointer> strings = module.relative_tables.texts;
    for (const Address start : starts)
        strings.push_back({.slot = start, .target = start});
    sort_unique(strings);
    return strings;
}

} // namespace

std::vector<Naming> find_namings(Program& program, const std::vector<Binary>& binaries,
                                 const std::vector<Sweep>& sweeps, const ExportTable& exports) {
    // Shorter names, such as "_C" and "io", occur in every binary.
    constexpr size_t shortest_name = 4;
    constexpr size_t longest_name = 512;
    std::unordered_multimap<std::string_view, uint32_t> by_stem;
    for (uint32_t index = 0; index < binaries.size(); index++)
        if (binaries[index].stem.size() >= shortest_name &&
            !program.modules[index].image.is_program)
            by_stem.emplace(binaries[index].stem, index);

    std::vector<Naming> namings;
    for (uint32_t index = 0; index < binaries.size(); index++) {
        const Image& image = program.modules[index].image;
        const NameUses uses = name_uses_of(image);
        if (!uses.looks_up_symbols &&
            !((uses.opens_libraries || uses.imports_modules) && binaries.size() > 1))
            continue;
        const auto note_binary = [&](Address text, std::string_view stem, bool as_module) {
            for (auto [found, end] = by_stem.equal_range(stem); found != end; ++found) {
                Module& named = program.modules[found->second];
                if (found->second == index || named.module_initialisers.empty() == as_module)
                    continue;
                named.is_named = true;
                namings.push_back({text, 0, found->second});
            }
        };
        for (const Pointer& string : constant_strings(program.modules[index], sweeps[index])) {
            const Address start = string.slot;
            const std::string_view text =
                image.bytes_at(string.target).at_most(longest_name).text(0);
            if (text.size() < shortest_name || text.find(' ') != std::string_view::npos) continue;
            const std::string_view file = text.substr(text.find_last_of("/\\") + 1);
            if (uses.opens_libraries) note_binary(start, file.substr(0, file.find('.')), false);
            if (uses.imports_modules) note_binary(start, text.substr(text.rfind('.') + 1), true);
            if (uses.looks_up_symbols)
                for (const ExportTable::Definition& found : exports.definitions_of(text))
                    namings.push_back({start, found.entry->address, found.module});
        }
    }
    return namings;
}

} // namespace simdwheel
