// A linked binary as the loader would map it, whatever its file format.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/bytes.h"

namespace simdwheel {

/// A place in the one address space that all the binaries of a program share.
///
///     bits 40 and up   the binary's number, from 1. Number 0 holds the platform's symbols.
///     bit 39           set if the binary can be loaded only at the address that it was linked for
///     bits 0 to 38     the address within the binary
using Address = uint64_t;
constexpr unsigned module_shift = 40;
constexpr Address fixed_address_bit = 1ULL << 39;

/// Whether the number that this address has at run time is known, as in a program that is not PIE.
constexpr bool is_fixed(Address address) {
    return (address & fixed_address_bit) != 0;
}

constexpr uint64_t run_time_number(Address fixed) {
    return fixed & (fixed_address_bit - 1);
}

struct Range {
    Address start = 0;
    Address end = 0;

    bool contains(Address address) const { return start <= address && address < end; }
    bool overlaps(Range other) const { return start < other.end && other.start < end; }
    bool empty() const { return start >= end; }
    uint64_t size() const { return end - start; }
    auto operator<=>(const Range&) const = default;
};

enum class Architecture : uint8_t { X86_64, I686, Aarch64 };
enum class Format : uint8_t { Elf, Pe, MachO };

const char* name_of(Architecture architecture);
const char* name_of(Format format);

/// The file is for a processor that cannot be audited. The message is that processor's name.
struct ForeignError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// No CPU loads the file as it is: it is GPU code, an object file or debugging data.
struct NotForCpuError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct Section {
    Range range;
    /// What the file holds of it. The rest is zeros.
    Bytes bytes;
    bool is_code = false;
    bool is_writable = false;
    /// A table of unrelated pointers that only the loader writes, such as the GOT.
    bool is_linker_table = false;
    bool is_thread_local = false;
    /// An array that the linker put together, and that code walks from its start to its end.
    bool is_linker_set = false;
};

struct Symbol {
    Address address = 0;
    uint64_t size = 0;
    std::string_view name;
    bool is_function = false;
};

struct Export {
    std::string_view name;
    std::string_view version;
    Address address = 0;
    /// A GNU indirect function: the loader calls `address`, and uses what that returns.
    bool is_resolver = false;
    bool is_weak = false;
};

/// A word that holds an address once the binary is loaded.
struct Pointer {
    Address slot = 0;
    Address target = 0;
    /// The slot gets what the function at `target` returns.
    bool is_resolved = false;

    auto operator<=>(const Pointer&) const = default;
};

/// A word that the loader fills by looking a name up.
struct Import {
    Address slot = 0;
    std::string_view name;
    std::string_view version;
    int64_t addend = 0;
    /// The index in `Image::needed` of the library to look in, where the format names one.
    std::optional<uint32_t> library;
    bool is_weak = false;
};

/// A function's extent, as an unwind table or a list of function starts gives it.
struct FunctionRange {
    Range range;
    /// The table that tells where an exception in it is caught, or 0.
    Address handler_table = 0;
    /// False where only the start is recorded, so that the range may end with padding or data.
    bool has_exact_end = true;
};

struct Image {
    Format format = Format::Elf;
    Architecture architecture = Architecture::X86_64;
    /// What the file's own address 0 is in the program. On Windows, that is the image base.
    Address origin = 0;
    bool is_program = false;
    /// Go passes arguments in other registers than C does, and preserves none.
    bool is_go = false;
    /// The x86-64 level, from 1 to 4, below which glibc refuses to load it.
    unsigned psabi_level = 1;

    std::string_view soname;
    std::vector<std::string_view> needed;
    std::vector<std::string_view> search_path;
    std::vector<Export> exports;
    std::vector<Import> imports;

    /// These four are sorted by address.
    std::vector<Section> sections;
    std::vector<Symbol> symbols;
    std::vector<Pointer> pointers;
    std::vector<FunctionRange> functions;

    /// Windows: where each function's unwind information starts. A handler's table ends at the
    /// next.
    std::vector<Address> unwind_records;
    /// Data among the code, where the format records it.
    std::vector<Range> data_in_code;
    /// Ranges of writable sections that only the loader writes, such as an import address table.
    std::vector<Range> loader_slots;
    /// In the order in which the loader runs them.
    std::vector<Address> initialisers;
    std::vector<Address> finalisers;
    /// Where a program starts, or 0.
    Address entry_point = 0;
    /// Whether the entry point gets the kernel's first stack, with no dynamic loader before it.
    bool is_static = false;
    /// The address that position-independent i686 code, and x86-64's large code model, add their
    /// offsets to, or 0.
    Address global_offset_table = 0;
    /// The loader writes addresses into its instructions, though it may be loaded anywhere.
    bool has_text_relocations = false;
    /// Windows: a one-word table that stands for the thread's list of thread-local blocks.
    Address thread_blocks = 0;

    unsigned word_size() const { return architecture == Architecture::I686 ? 4 : 8; }
    const Section* section_at(Address address) const;
    bool is_code(Address address) const;
    /// Whether the program cannot change the byte at `address` once it is loaded.
    bool is_constant(Address address) const;
    /// What the file holds from `address` to the end of its section. Empty outside all sections.
    Bytes bytes_at(Address address) const;
    /// Like `bytes_at`, for an address that a header gave, and that must therefore exist.
    Bytes table_at(Address address) const;
    /// The first contents of up to 8 bytes, before relocation.
    uint64_t number_at(Address address, unsigned size) const;
    /// The address that a plain number in the code of a fixed binary stands for, or 0.
    Address address_of_number(uint64_t number) const;
    /// The address of its own that a text relocation puts in a slot, or 0.
    Address relocated_at(Address slot) const;
    const Symbol* symbol_at(Address address) const;
    const FunctionRange* function_at(Address address) const;

    /// Sorts the sections, and refuses impossible ones. A reader calls it before any lookup.
    void check_sections(uint64_t file_size);
    /// Adds a writable copy of the thread-local template above all sections, and returns its start.
    /// The analysis treats this block as the variables of whichever thread is running.
    Address add_thread_local_block(Bytes initial, uint64_t size);
    /// Takes each aligned word of data that looks like an address for a pointer. A binary at a
    /// fixed address has no relocations to tell.
    void find_pointers_by_value(uint64_t number_of_origin);
    /// Sorts the remaining tables. A reader calls it last.
    void finish();
};

enum class Depth : uint8_t {
    /// Only what tells how the binary connects to others: its names, imports and exports.
    Links,
    Everything,
};

/// The part of a file for each architecture: several in a universal Mach-O file, and else one.
std::vector<Bytes> parts_of(Bytes file);

/// Parses one of those parts, and places it as binary `number` of a program.
Image read_image(Bytes part, uint32_t number, Depth depth);

Image read_elf(Bytes file, Address base, Depth depth);
Image read_pe(Bytes file, Address base, Depth depth);
Image read_macho(Bytes file, Address base, Depth depth);

} // namespace simdwheel
