// The steps by which `build_program` makes a program of swept binaries, in their order.
#pragma once

#include "program/program.h"

namespace simdwheel {

/// Every export of a program, by name.
class ExportTable {
public:
    struct Definition {
        uint32_t module;
        const Export* entry;
    };

    explicit ExportTable(const Program& program);

    /// In the order of the modules.
    std::vector<Definition> definitions_of(std::string_view name) const;

private:
    struct Link {
        Definition definition;
        uint32_t hash;
        uint32_t next;
    };
    /// Chained buckets in two arrays, as a standard map would allocate for each of torch's exports.
    std::vector<uint32_t> buckets_;
    std::vector<Link> links_;
};

/// A string by which code may open a binary, or look an export up.
struct Naming {
    Address text = 0;
    /// The export, or 0 for the whole of `module`.
    Address target = 0;
    uint32_t module = 0;
};

/// Sorted by `text`. It also sets `Module::is_named`.
std::vector<Naming> find_namings(Program& program, const std::vector<Binary>& binaries,
                                 const std::vector<Sweep>& sweeps, const ExportTable& exports);

/// Binds each import as the loader would, and works out on which CPUs each module is available.
void link(Program& program, const std::vector<Binary>& binaries, const ExportTable& exports);

/// Makes a node of each piece of code, each object and each external symbol.
void divide_into_nodes(Program& program, const std::vector<Sweep>& sweeps);

/// Adds the edges, the accesses and the extension uses of each node.
void connect_nodes(Program& program, std::vector<Sweep> sweeps, const std::vector<Naming>& namings,
                   const ExportTable& exports, const std::vector<std::string_view>& called_by_name);

/// The functions that handle the exceptions of a function on Windows, by its handler's tables.
std::vector<Address> windows_handlers(const Program& program, const Image& image,
                                      const FunctionRange& function,
                                      const std::vector<Address>& table_starts);
/// Where each of those tables starts, which is all that tells where the one before it ends.
std::vector<Address> windows_handler_table_starts(const Image& image);

} // namespace simdwheel
