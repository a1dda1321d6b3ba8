// The binaries of a package, linked into one program, and the graph of what refers to what.
#pragma once

#include <span>
#include <string>
#include <unordered_map>

#include "program/relative_tables.h"
#include "program/sweep.h"
#include "support/cpu_set.h"

namespace simdwheel {

/// One binary, and what its package says about it.
struct Binary {
    Bytes bytes;
    /// Its file name up to the first dot. Code that holds this name may open it.
    std::string stem;
    /// For each library that it needs, the binaries that the loader may take for it.
    std::vector<std::vector<uint32_t>> libraries;
    /// The CPUs on which the user or Python loads it, and not just another binary.
    Reach loaded;
    /// `loaded` does not apply if another binary opens it by name, as it would a plug-in.
    bool may_be_plug_in = false;
    /// The CPUs for which the loader can pick it at all, as with glibc-hwcaps.
    CpuSet eligible = CpuSet::all();
};

/// How far an array is taken to go on, where nothing shows its end.
constexpr uint64_t longest_unsized_array = 256;

using NodeId = uint32_t;
constexpr NodeId no_node = UINT32_MAX;

enum class NodeKind : uint8_t {
    /// A `Piece` of the sweep.
    Code,
    /// An object: the bytes from one address that is taken to the next, or a symbol with a size.
    Data,
    /// A function or a variable of the platform.
    External,
    /// Stands for loading a binary: it leads to the initialisers, and to loading its libraries.
    Loading,
    /// Stands for using a binary that is loaded: it leads to the exports that the user may call.
    Use,
};

struct Node {
    Range range;
    NodeKind kind = NodeKind::Data;
    PieceOrigin origin = PieceOrigin::Listed;
    CodeTraits traits;
    /// Something calls it, takes its address or exports it. Other code is a part of a function.
    bool is_entry : 1 = false;
    bool may_return : 1 = true;
    bool is_writable : 1 = false;
    /// A symbol gives its extent.
    bool has_known_size : 1 = false;
    /// It has a known size, and no address within it is taken or pointed to.
    bool is_unnamed : 1 = false;
    /// It leads to other nodes only by distances from itself.
    bool is_relative_table : 1 = false;
    /// It is exported under a name that says for which CPUs it is.
    bool is_named_as_kernel : 1 = false;
    /// It is exported as a weak symbol, as an inline function or a template is.
    bool is_weak : 1 = false;
    /// It is `__dso_handle`, through which nothing is read or written.
    bool is_dso_handle : 1 = false;
    uint32_t module = 0;

    bool is_code() const { return kind == NodeKind::Code; }
};

enum class EdgeKind : uint32_t {
    Call,
    /// Also running off the end, and a case of a jump table.
    Jump,
    /// Code takes the address, or loads it from a slot.
    Take,
    /// Data holds the address.
    Point,
    /// The target is an ifunc resolver, and what it returns is called.
    Resolve,
    /// The target handles an exception of the source.
    Handle,
    /// The user may call the target.
    Offer,
    /// The source is a name, by which the target may be opened or looked up.
    Name,
    /// The target lies next to an array that the source leads to, and may be a part of that.
    Adjoin,
};

struct Edge {
    /// The target, or in a list of incoming edges the source.
    NodeId node;
    /// Where in the target it leads. Beyond the field's range, it is taken to lead to the start.
    uint32_t offset : 28;
    EdgeKind kind : 4;
};

/// A load or a store of writable memory at an address that the code spells out.
struct StaticAccess {
    Address address = 0;
    NodeId node = no_node;
    uint8_t size = 0;
    bool is_store = false;

    auto operator<=>(const StaticAccess&) const = default;
};

struct Module {
    Image image;
    /// The image's pointers and its bound imports, by slot. A slot may have several targets.
    std::vector<Pointer> pointers;
    RelativeTables relative_tables;
    /// The slots of weak imports, which may also be null.
    std::vector<Address> weak_slots;
    /// Itself and all that it loads, in the order in which ELF looks symbols up.
    std::vector<uint32_t> scope;
    Reach loaded;
    /// The CPUs on which it can be in a process at all.
    CpuSet available;
    /// Whether another binary holds its name, and can open files.
    bool is_named = false;
    bool may_be_plug_in = false;
    /// The loader takes it before its namesakes on the CPUs that it suits, as with glibc-hwcaps.
    bool is_preferred = false;
    /// PyInit and its kin, by which Python imports it.
    std::vector<Address> module_initialisers;
    uint64_t vector_count = 0;

    NodeId first_node = 0, end_node = 0;
    NodeId loading = no_node, use = no_node;
    /// For each stretch of 2^`index_shift` bytes from the first node, the node that it starts in.
    std::vector<NodeId> node_index;
    unsigned index_shift = 0;
};

/// Rows of varying length, in one array.
template <class T>
struct Rows {
    std::vector<T> items;
    std::vector<uint32_t> starts = {0};

    std::span<const T> operator[](size_t row) const {
        return {items.data() + starts[row], items.data() + starts[row + 1]};
    }
    void end_row() { starts.push_back(static_cast<uint32_t>(items.size())); }
};

/// What the package's Python may do with its binaries.
struct PythonUses {
    /// The exports that it may call through ctypes or cffi.
    std::vector<std::string_view> called_by_name;
    /// The names that an `__init__.py` calls, sorted.
    std::vector<std::string_view> called_on_import;
    /// It puts the name of an export together, and so may call any.
    bool computes_names = false;
};

struct Program {
    PythonUses python;
    Architecture architecture = Architecture::X86_64;
    /// The module at index i has the addresses of binary number i + 1.
    std::vector<Module> modules;
    /// Those of the modules in the order of their addresses, then the externals, then the rest.
    std::vector<Node> nodes;
    Rows<Edge> outgoing, incoming;
    Rows<ExtensionUse> extensions;
    /// Sorted.
    std::vector<StaticAccess> accesses;
    NodeId first_external = 0;
    std::vector<std::string_view> external_names;
    std::unordered_map<std::string_view, uint32_t> external_numbers;

    /// Each external symbol gets this much room, so that offsets into a variable stay within it.
    static constexpr unsigned external_shift = 16;
    static Address external_address(uint32_t number) { return (number + 1ULL) << external_shift; }
    static bool is_external(Address address) { return address >> module_shift == 0; }

    unsigned word_size() const { return architecture == Architecture::I686 ? 4 : 8; }
    /// Null for an external address.
    const Module* module_at(Address address) const;
    const Image& image_of(NodeId node) const { return modules[nodes[node].module].image; }
    NodeId node_at(Address address) const;
    std::vector<NodeId> nodes_in(Range range) const;
    /// Whether a node is constant data that starts with a string.
    bool is_text(NodeId id) const;
    Address target_of(Edge edge) const { return nodes[edge.node].range.start + edge.offset; }
    /// Empty unless the address is that of an external symbol.
    std::string_view external_name(Address address) const;
    NodeId external_named(std::string_view name) const;
    /// The symbol that starts at an address, as the linker spelt it, or empty.
    std::string_view name_at(Address address) const;
    /// The address within its file. On Windows, that is relative to the image base.
    uint64_t shown(Address address) const;
    /// The node at which the function starts that a piece of code belongs to. Assembly with no
    /// unwind table has a piece for each straight run.
    NodeId function_of(NodeId piece) const;
    /// Its symbol, or else a name such as `sub_4a10`, as disassemblers give to stripped code.
    std::string label_of(Address address) const;

    /// An array has more than one row. If the object at an address has no room for a second, the
    /// array may go on in the next node, which this gives. That is so for  table[index - 1],  and
    /// where other code takes the address of a member.
    NodeId rest_of_table(Address address, uint64_t row_size) const;
    /// Without symbols, a table of pointers is cut wherever code takes the address of a row. These
    /// are the later nodes with pointers in a range, if it starts in such a table.
    std::vector<NodeId> parts_of_table(Range range) const;
    /// Without symbols, a struct or an array is cut wherever code takes the address of a member.
    /// These are the bytes near an address that may belong to the same writable object.
    Range possible_object(Address address) const;
    /// 32-bit code may name an address before the table, as for  table[letter - 'a'].
    uint64_t longest_split_table() const { return word_size() == 4 ? 512 : 256; }
    bool is_thread_local(Address address) const;
    /// The pointers whose slots overlap a range.
    std::span<const Pointer> pointers_in(Range range) const;
    /// If `address` is a stub that only jumps through a constant slot, that slot. Else 0.
    Address stub_slot(Address address) const;
    /// Whether a call of `address` can return.
    bool may_return(Address address) const;

    template <class Visit>
    void for_each_access(Range range, Visit visit) const {
        constexpr unsigned longest_access = 255;
        auto access = std::partition_point(accesses.begin(), accesses.end(), [&](auto& each) {
            return each.address + longest_access < range.start;
        });
        for (; access != accesses.end() && access->address < range.end; ++access)
            if (access->address + access->size > range.start) visit(*access);
    }
};

/// A binary that cannot be read, while the others can.
struct BinaryError : std::runtime_error {
    BinaryError(uint32_t number, const char* message)
        : std::runtime_error(message), binary(number) {}
    uint32_t binary;
};

constexpr std::array<std::string_view, 3> symbol_finders = {"dlsym", "dlvsym", "GetProcAddress"};

/// Whether a function of the platform runs its argument in a new thread.
bool is_start_of_thread(std::string_view name);
/// Whether Python imports a binary through an export of this name.
bool is_module_initialiser(std::string_view name);

/// All the binaries have one architecture.
Program build_program(const std::vector<Binary>& binaries, const PythonUses& python);

} // namespace simdwheel
