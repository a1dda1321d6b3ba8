// Reads thin 64-bit Mach-O files. The names are those of Apple's loader.h and fixup-chains.h.
#include <map>

#include "formats/eh_frame.h"
#include "formats/image.h"
#include "support/bits.h"

namespace simdwheel::macho {
namespace {

enum CpuType : uint32_t { CPU_TYPE_X86_64 = 0x01000007, CPU_TYPE_ARM64 = 0x0100000C };
enum FileType : uint32_t { MH_OBJECT = 1, MH_EXECUTE = 2, MH_DSYM = 10 };

/// Without the bit LC_REQ_DYLD.
enum Command : uint32_t {
    LC_SYMTAB = 0x2,
    LC_DYSYMTAB = 0xB,
    LC_LOAD_DYLIB = 0xC,
    LC_ID_DYLIB = 0xD,
    LC_LOAD_WEAK_DYLIB = 0x18,
    LC_SEGMENT_64 = 0x19,
    LC_RPATH = 0x1C,
    LC_REEXPORT_DYLIB = 0x1F,
    LC_DYLD_INFO = 0x22,
    LC_LOAD_UPWARD_DYLIB = 0x23,
    LC_FUNCTION_STARTS = 0x26,
    LC_MAIN = 0x28,
    LC_DATA_IN_CODE = 0x29,
    LC_DYLD_CHAINED_FIXUPS = 0x34,
};

enum SectionType : uint8_t {
    S_ZEROFILL = 0x1,
    S_NON_LAZY_SYMBOL_POINTERS = 0x6,
    S_LAZY_SYMBOL_POINTERS = 0x7,
    S_MOD_INIT_FUNC_POINTERS = 0x9,
    S_MOD_TERM_FUNC_POINTERS = 0xA,
    S_GB_ZEROFILL = 0xC,
    S_THREAD_LOCAL_REGULAR = 0x11,
    S_THREAD_LOCAL_ZEROFILL = 0x12,
    S_THREAD_LOCAL_VARIABLES = 0x13,
    S_THREAD_LOCAL_VARIABLE_POINTERS = 0x14,
    S_INIT_FUNC_OFFSETS = 0x16,
};
constexpr uint32_t S_ATTR_INSTRUCTIONS = 0x80000400; // "Pure" or "some".
constexpr uint32_t VM_PROT_WRITE = 2;
enum SymbolBits : uint8_t { N_EXT = 0x01, N_SECT = 0x0E, N_TYPE = 0x0E, N_STAB = 0xE0 };
enum DescriptionBits : uint16_t { N_WEAK_DEF = 0x80 };
enum ChainFormat : uint16_t { DYLD_CHAINED_PTR_64 = 2, DYLD_CHAINED_PTR_64_OFFSET = 6 };
constexpr uint16_t DYLD_CHAINED_PTR_START_NONE = 0xFFFF;

enum RebaseOpcode : uint8_t {
    REBASE_OPCODE_SET_SEGMENT_AND_OFFSET_ULEB = 0x20,
    REBASE_OPCODE_ADD_ADDR_ULEB = 0x30,
    REBASE_OPCODE_ADD_ADDR_IMM_SCALED = 0x40,
    REBASE_OPCODE_DO_REBASE_IMM_TIMES = 0x50,
    REBASE_OPCODE_DO_REBASE_ULEB_TIMES = 0x60,
    REBASE_OPCODE_DO_REBASE_ADD_ADDR_ULEB = 0x70,
    REBASE_OPCODE_DO_REBASE_ULEB_TIMES_SKIPPING_ULEB = 0x80,
};

enum BindOpcode : uint8_t {
    BIND_OPCODE_SET_DYLIB_ORDINAL_IMM = 0x10,
    BIND_OPCODE_SET_DYLIB_ORDINAL_ULEB = 0x20,
    BIND_OPCODE_SET_DYLIB_SPECIAL_IMM = 0x30,
    BIND_OPCODE_SET_SYMBOL_TRAILING_FLAGS_IMM = 0x40,
    BIND_OPCODE_SET_ADDEND_SLEB = 0x60,
    BIND_OPCODE_SET_SEGMENT_AND_OFFSET_ULEB = 0x70,
    BIND_OPCODE_ADD_ADDR_ULEB = 0x80,
    BIND_OPCODE_DO_BIND = 0x90,
    BIND_OPCODE_DO_BIND_ADD_ADDR_ULEB = 0xA0,
    BIND_OPCODE_DO_BIND_ADD_ADDR_IMM_SCALED = 0xB0,
    BIND_OPCODE_DO_BIND_ULEB_TIMES_SKIPPING_ULEB = 0xC0,
};

struct SectionHeader {
    std::string_view name;
    Range range;
    uint8_t type = 0;
    uint32_t first_indirect_symbol = 0;
};

/// C names have a leading underscore, which the other formats lack.
std::string_view c_name(std::string_view name) {
    return name.starts_with('_') ? name.substr(1) : name;
}

Architecture read_architecture(Bytes file) {
    const bool is_big_endian = file.read<uint8_t>(0) == 0xFE;
    const auto field = [&](uint64_t offset) {
        const auto value = file.read<uint32_t>(offset);
        return is_big_endian ? __builtin_bswap32(value) : value;
    };
    if (field(12) == MH_OBJECT || field(12) == MH_DSYM)
        throw NotForCpuError("it is not a linked library or program");
    switch (field(4)) {
    case CPU_TYPE_X86_64: return Architecture::X86_64;
    case CPU_TYPE_ARM64: return Architecture::Aarch64;
    case 7: throw ForeignError("32-bit macOS x86");
    case 12: throw ForeignError("arm");
    case 18: throw ForeignError("ppc");
    case 0x01000012: throw ForeignError("ppc64");
    default: throw ForeignError("Mach-O CPU " + std::to_string(field(4)));
    }
}

class Reader {
public:
    Reader(Bytes file, Address base) : file_(file), fixups_left_(file.size() / 4) {
        image_.format = Format::MachO;
        image_.architecture = read_architecture(file);
        image_.is_program = file.read<uint32_t>(12) == MH_EXECUTE;
        image_.origin = base;
        uint64_t offset = 32;
        for (uint32_t index = 0; index < file.read<uint32_t>(16); index++) {
            const Bytes command = file.slice(offset, file.read<uint32_t>(offset + 4));
            if (command.size() < 8) corrupt("a load command has no size");
            read_command(command.read<uint32_t>(0) & 0x7FFFFFFF, command);
            offset += command.size();
        }
        if (headers_.empty()) corrupt("it has nothing to load");
        image_.check_sections(file.size());
    }

    Image read(Depth depth) {
        read_symbols(depth);
        if (depth == Depth::Links) return std::move(image_);
        if (const Bytes info = command(LC_DYLD_INFO); !info.empty()) {
            read_rebases(linkedit_data(info, 8));
            read_binds(linkedit_data(info, 16));
            read_binds(linkedit_data(info, 32)); // The lazy ones.
        }
        read_chained_fixups();
        read_indirect_symbols();
        read_thread_local_variables();
        for (const auto& [slot, target] : pointers_)
            if (!imports_.contains(slot)) image_.pointers.push_back({slot, target});
        for (const auto& [slot, import] : imports_)
            image_.imports.push_back(import);
        read_functions();
        read_entries();
        image_.finish();
        return std::move(image_);
    }

private:
    Address at(uint64_t address) const { return image_.origin + address; }

    Bytes command(Command kind) const {
        const auto found = commands_.find(kind);
        return found == commands_.end() ? Bytes() : found->second;
    }

    /// The bytes that a command gives by their offset and size.
    Bytes linkedit_data(Bytes command, uint64_t field = 8) const {
        if (command.empty()) return {};
        return file_.slice(command.read<uint32_t>(field), command.read<uint32_t>(field + 4));
    }

    void read_command(uint32_t kind, Bytes command) {
        const auto text = [&] { return command.text(command.read<uint32_t>(8)); };
        switch (kind) {
        case LC_SEGMENT_64: read_segment(command); break;
        case LC_LOAD_DYLIB:
        case LC_LOAD_WEAK_DYLIB:
        case LC_LOAD_UPWARD_DYLIB:
        case LC_REEXPORT_DYLIB: image_.needed.push_back(text()); break;
        case LC_RPATH: image_.search_path.push_back(text()); break;
        case LC_ID_DYLIB: image_.soname = text(); break;
        default: commands_.emplace(kind, command);
        }
    }

    void read_segment(Bytes command) {
        const auto address = command.read<uint64_t>(24);
        const auto offset = command.read<uint64_t>(40);
        const Bytes stored = file_.slice(offset, command.read<uint64_t>(48));
        const bool is_writable = (command.read<uint32_t>(60) & VM_PROT_WRITE) != 0;
        segments_.push_back(at(address));
        if (offset == 0 && !stored.empty()) header_address_ = at(address);
        for (uint64_t index = 0; index < command.read<uint32_t>(64); index++) {
            const Bytes row = command.slice(72 + 80 * index, 80);
            const auto start = row.read<uint64_t>(32);
            const auto size = row.read<uint64_t>(40);
            const auto flags = row.read<uint32_t>(64);
            const SectionHeader header = {row.slice(0, 16).text(0),
                                          {at(start), at(start + size)},
                                          static_cast<uint8_t>(flags),
                                          row.read<uint32_t>(68)};
            if (row.slice(16, 16).text(0) == "__DWARF") continue;
            Section section = {.range = header.range,
                               .is_code = (flags & S_ATTR_INSTRUCTIONS) != 0,
                               .is_writable = is_writable && header.name != "__const"};
            section.is_linker_table =
                holds_symbol_pointers(header) || header.type == S_THREAD_LOCAL_VARIABLES;
            section.is_thread_local =
                header.type == S_THREAD_LOCAL_REGULAR || header.type == S_THREAD_LOCAL_ZEROFILL;
            const bool is_zeros = header.type == S_ZEROFILL || header.type == S_GB_ZEROFILL ||
                                  header.type == S_THREAD_LOCAL_ZEROFILL;
            if (size != 0 && (!is_zeros || section.is_code)) {
                if (is_zeros || !stored.holds(start - address, size) ||
                    row.read<uint32_t>(48) - offset != start - address)
                    corrupt("its sections and its segments disagree");
                section.bytes = stored.slice(start - address, size);
            }
            if (header.name == "__gopclntab") image_.is_go = true;
            headers_.push_back(header);
            image_.sections.push_back(section);
        }
    }

    static bool holds_symbol_pointers(const SectionHeader& header) {
        return header.type == S_NON_LAZY_SYMBOL_POINTERS || header.type == S_LAZY_SYMBOL_POINTERS ||
               header.type == S_THREAD_LOCAL_VARIABLE_POINTERS;
    }

    void read_symbols(Depth depth) {
        const Bytes place = command(LC_SYMTAB);
        if (place.empty()) return;
        const Bytes table = file_.table(place.read<uint32_t>(8), place.read<uint32_t>(12), 16);
        const Bytes strings = file_.from(place.read<uint32_t>(16));
        for (uint64_t offset = 0; offset < table.size(); offset += 16) {
            const auto type = table.read<uint8_t>(offset + 4);
            const bool is_defined = (type & (N_STAB | N_TYPE)) == N_SECT;
            const bool is_external = (type & (N_STAB | N_EXT)) == N_EXT;
            const Address address = at(table.read<uint64_t>(offset + 8));
            std::string_view name;
            if (is_defined || is_external)
                name = c_name(strings.text(table.read<uint32_t>(offset)));
            if (is_defined && depth == Depth::Everything && !name.empty())
                image_.symbols.push_back({.address = address, .name = name});
            if (is_defined && is_external)
                image_.exports.push_back(
                    {.name = name,
                     .address = address,
                     .is_weak = (table.read<uint16_t>(offset + 6) & N_WEAK_DEF) != 0});
            if (!is_defined && is_external && depth == Depth::Links)
                image_.imports.push_back({.name = name});
            external_names_.push_back(is_external ? name : std::string_view());
        }
    }

    Address segment(uint8_t index) const {
        if (index >= segments_.size()) corrupt("a pointer lies in no segment");
        return segments_[index];
    }

    void count_fixup() {
        if (fixups_left_-- == 0) corrupt("it has more pointers than bytes");
    }

    void read_rebases(Bytes opcodes) {
        Address slot = 0;
        const auto rebase = [&](uint64_t count, uint64_t gap) {
            for (; count != 0; count--, slot += 8 + gap) {
                count_fixup();
                pointers_[slot] = at(image_.number_at(slot, 8));
            }
        };
        for (Cursor cursor(opcodes); !cursor.at_end();) {
            const auto byte = cursor.read<uint8_t>();
            const uint8_t immediate = byte & 0xF;
            switch (byte & 0xF0) {
            case REBASE_OPCODE_SET_SEGMENT_AND_OFFSET_ULEB:
                slot = segment(immediate) + cursor.uleb128();
                break;
            case REBASE_OPCODE_ADD_ADDR_ULEB: slot += cursor.uleb128(); break;
            case REBASE_OPCODE_ADD_ADDR_IMM_SCALED: slot += 8ULL * immediate; break;
            case REBASE_OPCODE_DO_REBASE_IMM_TIMES: rebase(immediate, 0); break;
            case REBASE_OPCODE_DO_REBASE_ULEB_TIMES: rebase(cursor.uleb128(), 0); break;
            case REBASE_OPCODE_DO_REBASE_ADD_ADDR_ULEB: rebase(1, cursor.uleb128()); break;
            case REBASE_OPCODE_DO_REBASE_ULEB_TIMES_SKIPPING_ULEB: {
                const uint64_t count = cursor.uleb128();
                rebase(count, cursor.uleb128());
                break;
            }
            default: break;
            }
        }
    }

    /// Ordinals count the needed libraries from 1. The others ask for a search by name.
    std::optional<uint32_t> library_of(uint64_t ordinal) const {
        if (ordinal == 0 || ordinal > image_.needed.size()) return std::nullopt;
        return static_cast<uint32_t>(ordinal - 1);
    }

    void read_binds(Bytes opcodes) {
        Import import;
        const auto bind = [&](uint64_t count, uint64_t gap) {
            for (; count != 0; count--, import.slot += 8 + gap) {
                count_fixup();
                imports_[import.slot] = import;
            }
        };
        for (Cursor cursor(opcodes); !cursor.at_end();) {
            const auto byte = cursor.read<uint8_t>();
            const uint8_t immediate = byte & 0xF;
            switch (byte & 0xF0) {
            case BIND_OPCODE_SET_DYLIB_ORDINAL_IMM: import.library = library_of(immediate); break;
            case BIND_OPCODE_SET_DYLIB_ORDINAL_ULEB:
                import.library = library_of(cursor.uleb128());
                break;
            case BIND_OPCODE_SET_DYLIB_SPECIAL_IMM: import.library.reset(); break;
            case BIND_OPCODE_SET_SYMBOL_TRAILING_FLAGS_IMM:
                import.name = c_name(cursor.text());
                import.is_weak = (immediate & 1) != 0;
                break;
            case BIND_OPCODE_SET_ADDEND_SLEB: import.addend = cursor.sleb128(); break;
            case BIND_OPCODE_SET_SEGMENT_AND_OFFSET_ULEB:
                import.slot = segment(immediate) + cursor.uleb128();
                break;
            case BIND_OPCODE_ADD_ADDR_ULEB: import.slot += cursor.uleb128(); break;
            case BIND_OPCODE_DO_BIND: bind(1, 0); break;
            case BIND_OPCODE_DO_BIND_ADD_ADDR_ULEB: bind(1, cursor.uleb128()); break;
            case BIND_OPCODE_DO_BIND_ADD_ADDR_IMM_SCALED: bind(1, 8ULL * immediate); break;
            case BIND_OPCODE_DO_BIND_ULEB_TIMES_SKIPPING_ULEB: {
                const uint64_t count = cursor.uleb128();
                bind(count, cursor.uleb128());
                break;
            }
            default: break;
            }
        }
    }

    std::vector<Import> read_chained_imports(Bytes fixups) const {
        const Bytes names = fixups.from(fixups.read<uint32_t>(12));
        const auto format = fixups.read<uint32_t>(20);
        Cursor cursor(fixups, fixups.read<uint32_t>(8));
        std::vector<Import> imports;
        for (uint32_t index = 0; index < fixups.read<uint32_t>(16); index++) {
            // Format 1 has no addend, format 2 one of 32 bits, and format 3 wider fields.
            const bool is_wide = format == 3;
            const uint64_t entry = cursor.number(is_wide ? 8 : 4);
            Import import;
            import.library = library_of(entry & (is_wide ? 0xFFFF : 0xFF));
            import.is_weak = (entry >> (is_wide ? 16 : 8) & 1) != 0;
            import.name = c_name(names.text(entry >> (is_wide ? 32 : 9)));
            if (format == 2) import.addend = cursor.read<int32_t>();
            if (is_wide) import.addend = cursor.read<int64_t>();
            imports.push_back(import);
        }
        return imports;
    }

    void read_chained_fixups() {
        const Bytes fixups = linkedit_data(command(LC_DYLD_CHAINED_FIXUPS));
        if (fixups.empty()) return;
        const std::vector<Import> imports = read_chained_imports(fixups);
        const Bytes starts = fixups.from(fixups.read<uint32_t>(4));
        for (uint64_t index = 0; index < starts.read<uint32_t>(0); index++) {
            const auto offset = starts.read<uint32_t>(4 + 4 * index);
            if (offset == 0) continue;
            const Bytes pages = starts.from(offset);
            const auto format = pages.read<uint16_t>(6);
            if (format != DYLD_CHAINED_PTR_64 && format != DYLD_CHAINED_PTR_64_OFFSET)
                throw FormatError("its pointers are chained in format " + std::to_string(format) +
                                  ", which is not read");
            const Address base = format == DYLD_CHAINED_PTR_64 ? image_.origin : header_address_;
            for (uint64_t page = 0; page < pages.read<uint16_t>(20); page++) {
                count_fixup();
                const auto first = pages.read<uint16_t>(22 + 2 * page);
                if (first == DYLD_CHAINED_PTR_START_NONE) continue;
                const Address start = header_address_ + pages.read<uint64_t>(8);
                follow_chain(start + page * pages.read<uint16_t>(4) + first, base, imports);
            }
        }
    }

    void follow_chain(Address slot, Address base, const std::vector<Import>& imports) {
        for (;;) {
            count_fixup();
            const auto entry = image_.table_at(slot).read<uint64_t>(0);
            if (entry >> 63 == 0) {
                pointers_[slot] = base + (entry & low_bits(36));
            } else {
                if ((entry & low_bits(24)) >= imports.size()) corrupt("a pointer names no import");
                Import& import = imports_[slot] = imports[entry & low_bits(24)];
                import.slot = slot;
                import.addend = static_cast<int64_t>(import.addend + (entry >> 24 & 0xFF));
            }
            const uint64_t distance = entry >> 51 & 0xFFF;
            if (distance == 0) return;
            slot += 4 * distance;
        }
    }

    /// Names the slots of the GOT and the lazy slots that no opcode or chain has bound. Those of
    /// the binary's own weak symbols are among them.
    void read_indirect_symbols() {
        const Bytes place = command(LC_DYSYMTAB);
        if (place.empty()) return;
        const Bytes table = file_.table(place.read<uint32_t>(56), place.read<uint32_t>(60), 4);
        for (const SectionHeader& header : headers_) {
            if (!holds_symbol_pointers(header)) continue;
            uint64_t offset = 4ULL * header.first_indirect_symbol;
            for (Address slot = header.range.start;
                 slot < header.range.end && table.holds(offset, 4); slot += 8, offset += 4) {
                const auto index = table.read<uint32_t>(offset);
                if (index < external_names_.size() && !external_names_[index].empty())
                    imports_.emplace(slot, Import{.slot = slot, .name = external_names_[index]});
            }
        }
    }

    /// A descriptor is a function of dyld, a key, and an offset into the template. The model of
    /// that function returns what the second word points to, as for ELF's descriptors.
    void read_thread_local_variables() {
        Address template_start = 0;
        for (const Section& section : image_.sections)
            if (section.is_thread_local && template_start == 0)
                template_start = section.range.start;
        for (const SectionHeader& header : headers_) {
            if (header.type != S_THREAD_LOCAL_VARIABLES) continue;
            for (Address slot = header.range.start; slot + 24 <= header.range.end; slot += 24)
                pointers_[slot + 8] = template_start + image_.number_at(slot + 16, 4);
        }
    }

    /// For each function with exception handlers, where its LSDA lies.
    std::map<Address, Address> read_handler_tables() {
        std::map<Address, Address> tables;
        for (const SectionHeader& header : headers_) {
            const Bytes bytes = image_.bytes_at(header.range.start);
            if (header.name == "__eh_frame") {
                read_eh_frame(image_, header.range.start, bytes);
                for (const FunctionRange& function : image_.functions)
                    tables.emplace(function.range.start, function.handler_table);
                image_.functions.clear();
            }
            if (header.name == "__unwind_info" && bytes.read<uint32_t>(24) != 0) {
                // The first and last rows of the index bound one list of (function, LSDA).
                const Bytes index =
                    bytes.table(bytes.read<uint32_t>(20), bytes.read<uint32_t>(24), 12);
                for (uint64_t offset = index.read<uint32_t>(8);
                     offset < index.read<uint32_t>(index.size() - 4); offset += 8)
                    tables[header_address_ + bytes.read<uint32_t>(offset)] =
                        header_address_ + bytes.read<uint32_t>(offset + 4);
            }
        }
        return tables;
    }

    void read_functions() {
        std::map<Address, Address> handler_tables = read_handler_tables();
        Address start = header_address_;
        for (Cursor cursor(linkedit_data(command(LC_FUNCTION_STARTS))); !cursor.at_end();) {
            const uint64_t distance = cursor.uleb128();
            if (distance == 0) break;
            start += distance;
            if (!image_.functions.empty())
                image_.functions.back().range.end =
                    std::min(image_.functions.back().range.end, start);
            const auto handlers = handler_tables.find(start);
            image_.functions.push_back({{start, start + image_.bytes_at(start).size()},
                                        handlers == handler_tables.end() ? 0 : handlers->second,
                                        false});
        }
        const Bytes data = linkedit_data(command(LC_DATA_IN_CODE));
        for (uint64_t offset = 0; data.holds(offset, 8); offset += 8) {
            const Address first = header_address_ + data.read<uint32_t>(offset);
            image_.data_in_code.push_back({first, first + data.read<uint16_t>(offset + 4)});
        }
    }

    void read_entries() {
        for (const SectionHeader& header : headers_) {
            if (header.type == S_INIT_FUNC_OFFSETS)
                for (Cursor cursor(image_.bytes_at(header.range.start)); !cursor.at_end();)
                    image_.initialisers.push_back(header_address_ + cursor.read<uint32_t>());
            if (header.type != S_MOD_INIT_FUNC_POINTERS && header.type != S_MOD_TERM_FUNC_POINTERS)
                continue;
            auto& list =
                header.type == S_MOD_INIT_FUNC_POINTERS ? image_.initialisers : image_.finalisers;
            for (auto found = pointers_.lower_bound(header.range.start);
                 found != pointers_.end() && found->first < header.range.end; ++found)
                list.push_back(found->second);
        }
        if (const Bytes main = command(LC_MAIN); !main.empty())
            image_.entry_point = header_address_ + main.read<uint32_t>(8);
    }

    Bytes file_;
    Image image_;
    uint64_t fixups_left_;
    Address header_address_ = 0;
    std::map<uint32_t, Bytes> commands_;
    std::vector<Address> segments_;
    std::vector<SectionHeader> headers_;
    /// By index in the symbol table. Empty for a symbol that is not external.
    std::vector<std::string_view> external_names_;
    std::map<Address, Address> pointers_;
    std::map<Address, Import> imports_;
};

} // namespace
} // namespace simdwheel::macho

simdwheel::Image simdwheel::read_macho(Bytes file, Address base, Depth depth) {
    return macho::Reader(file, base).read(depth);
}
