// Reads ELF files. What the loader uses comes from the segments. The sections, if the file has
// any, only divide those more finely.
#include <map>

#include "formats/eh_frame.h"
#include "formats/elf_spec.h"
#include "formats/image.h"
#include "support/bits.h"

namespace simdwheel::elf {
namespace {

struct Segment {
    uint32_t type = 0, flags = 0;
    uint64_t offset = 0, address = 0, file_size = 0, memory_size = 0;
};

struct SectionHeader {
    std::string_view name;
    uint32_t name_offset = 0, type = 0, link = 0;
    uint64_t flags = 0, address = 0, offset = 0, size = 0;
};

struct SymbolEntry {
    uint32_t name = 0;
    uint8_t type = 0, binding = 0, visibility = 0;
    uint16_t section = 0;
    uint64_t value = 0, size = 0;

    bool is_defined() const { return section != SHN_UNDEF && section < SHN_LORESERVE; }
};

struct Relocation {
    Address slot = 0;
    uint32_t type = 0, symbol = 0;
    uint64_t addend = 0;
};

Architecture read_architecture(Bytes file) {
    const auto width = file.read<uint8_t>(4);
    const auto byte_order = file.read<uint8_t>(5);
    const auto half = [&](uint64_t offset) {
        const auto value = file.read<uint16_t>(offset);
        return byte_order == 2 ? __builtin_bswap16(value) : value;
    };
    const uint16_t type = half(16);
    const uint16_t machine = half(18);
    const std::map<uint16_t, const char*> accelerators = {
        {190, "CUDA"}, {205, "Intel GPU"}, {224, "AMD GPU"}, {247, "BPF"}};
    if (accelerators.contains(machine))
        throw NotForCpuError(std::string("it holds ") + accelerators.at(machine) + " code");
    if (type == ET_REL || type == ET_CORE)
        throw NotForCpuError("it is not a linked library or program");
    if ((type != ET_EXEC && type != ET_DYN) || width - 1U > 1 || byte_order - 1U > 1)
        corrupt("its ELF header is not valid");
    if (byte_order == 1 && width == 2 && machine == EM_X86_64) return Architecture::X86_64;
    if (byte_order == 1 && width == 2 && machine == EM_AARCH64) return Architecture::Aarch64;
    if (byte_order == 1 && width == 1 && machine == EM_386) return Architecture::I686;
    const std::map<uint16_t, const char*> others = {{8, "mips"},   {20, "ppc"}, {21, "ppc64"},
                                                    {22, "s390x"}, {40, "arm"}, {243, "riscv"}};
    throw ForeignError(others.contains(machine) ? others.at(machine)
                                                : "ELF machine " + std::to_string(machine));
}

class Reader {
public:
    Reader(Bytes file, Address base) : file_(file) {
        image_.format = Format::Elf;
        image_.architecture = read_architecture(file);
        word_ = image_.word_size();
        image_.origin = base | (file.read<uint16_t>(16) == ET_EXEC ? fixed_address_bit : 0);
    }

    Image read(Depth depth) {
        read_headers();
        map_sections();
        read_dynamic_tags();
        read_versions();
        read_links();
        if (depth == Depth::Links) {
            list_undefined_symbols();
            return std::move(image_);
        }
        read_symbols();
        read_relocations();
        read_psabi_level();
        read_unwind_table();
        image_.finish();
        read_entries();
        check_code_is_listed();
        return std::move(image_);
    }

private:
    Address at(uint64_t address) const { return image_.origin + address; }

    void read_headers() {
        Cursor header(file_, 24);
        entry_ = header.number(word_);
        const uint64_t segments_offset = header.number(word_);
        const uint64_t sections_offset = header.number(word_);
        header.skip(6);
        const uint64_t segment_size = header.number(2);
        const uint64_t segment_count = header.number(2);
        const uint64_t section_size = header.number(2);
        const uint64_t section_count = header.number(2);
        const uint64_t names_index = header.number(2);

        for (uint64_t index = 0; index < segment_count; index++)
            segments_.push_back(
                read_segment(Cursor(file_, segments_offset + index * segment_size)));
        for (uint64_t index = 0; index < section_count; index++)
            headers_.push_back(read_section(Cursor(file_, sections_offset + index * section_size)));
        if (names_index < headers_.size()) {
            const uint64_t names = headers_[names_index].offset;
            for (SectionHeader& section : headers_)
                section.name = file_.text(names + section.name_offset);
        }
        if (const SectionHeader* text = section_named(".text"); text && text->type == SHT_NOBITS)
            throw NotForCpuError("it holds only debugging data");
        image_.is_go = section_named(".gopclntab") || section_named(".go.buildinfo");
    }

    Segment read_segment(Cursor cursor) const {
        Segment segment;
        segment.type = cursor.read<uint32_t>();
        if (word_ == 8) segment.flags = cursor.read<uint32_t>();
        segment.offset = cursor.number(word_);
        segment.address = cursor.number(word_);
        cursor.skip(word_);
        segment.file_size = cursor.number(word_);
        segment.memory_size = cursor.number(word_);
        if (word_ == 4) segment.flags = cursor.read<uint32_t>();
        return segment;
    }

    SectionHeader read_section(Cursor cursor) const {
        SectionHeader section;
        section.name_offset = cursor.read<uint32_t>();
        section.type = cursor.read<uint32_t>();
        section.flags = cursor.number(word_);
        section.address = cursor.number(word_);
        section.offset = cursor.number(word_);
        section.size = cursor.number(word_);
        section.link = cursor.read<uint32_t>();
        return section;
    }

    const SectionHeader* section_named(std::string_view name) const {
        for (const SectionHeader& section : headers_)
            if (section.name == name) return &section;
        return nullptr;
    }

    const Segment* segment_of_type(uint32_t type) const {
        for (const Segment& segment : segments_)
            if (segment.type == type) return &segment;
        return nullptr;
    }

    /// The segment that loads the byte at one of the file's own addresses.
    const Segment* loading(uint64_t address) const {
        for (const Segment& segment : segments_)
            if (segment.type == PT_LOAD && address - segment.address < segment.file_size)
                return &segment;
        return nullptr;
    }

    /// What the loader sees from one of the file's own addresses to the end of its segment.
    Bytes loaded(uint64_t address) const {
        const Segment* segment = loading(address);
        if (segment == nullptr) corrupt("a table lies in no segment");
        return file_.slice(segment->offset, segment->file_size).from(address - segment->address);
    }

    void map_sections() {
        if (segment_of_type(PT_LOAD) == nullptr) corrupt("it has nothing to load");
        for (const SectionHeader& header : headers_)
            if ((header.flags & (SHF_ALLOC | SHF_TLS)) == SHF_ALLOC) add_section(header);
        const bool lists_code = std::any_of(image_.sections.begin(), image_.sections.end(),
                                            [](auto& section) { return section.is_code; });
        if (!lists_code) {
            image_.sections.clear();
            for (const Segment& segment : segments_)
                if (segment.type == PT_LOAD) add_segment(segment);
        }
        image_.check_sections(file_.size());
        if (const Segment* relro = segment_of_type(PT_GNU_RELRO))
            image_.loader_slots.push_back(
                {at(relro->address), at(relro->address + relro->memory_size)});
        if (const Segment* tls = segment_of_type(PT_TLS)) {
            thread_template_ = {at(tls->address), at(tls->address + tls->file_size)};
            thread_block_ = image_.add_thread_local_block(file_.slice(tls->offset, tls->file_size),
                                                          tls->memory_size);
        }
    }

    void add_section(const SectionHeader& header) {
        Section section;
        section.range = {at(header.address), at(header.address + header.size)};
        section.is_code = (header.flags & SHF_EXECINSTR) != 0;
        section.is_writable = (header.flags & SHF_WRITE) != 0 && header.name != ".data.rel.ro";
        section.is_linker_table = header.name == ".got" || header.name == ".got.plt";
        // A section whose name is an identifier gets the symbols __start_NAME and __stop_NAME.
        section.is_linker_set =
            !header.name.empty() && !header.name.starts_with('.') && !section.is_code;
        if (header.size != 0 && (header.type != SHT_NOBITS || section.is_code)) {
            section.bytes = file_.slice(header.offset, header.size);
            // A section that shows other bytes than the loader maps could hide code.
            const Segment* segment = loading(header.address);
            if (segment == nullptr || header.type == SHT_NOBITS ||
                segment->address - segment->offset != header.address - header.offset ||
                loaded(header.address).size() < header.size)
                corrupt("its sections and its segments disagree");
        }
        image_.sections.push_back(section);
    }

    void add_segment(const Segment& segment) {
        image_.sections.push_back(
            {.range = {at(segment.address), at(segment.address + segment.memory_size)},
             .bytes = file_.slice(segment.offset, segment.file_size).at_most(segment.memory_size),
             .is_code = (segment.flags & PF_X) != 0,
             .is_writable = (segment.flags & PF_W) != 0});
    }

    void read_dynamic_tags() {
        const Segment* dynamic = segment_of_type(PT_DYNAMIC);
        if (dynamic == nullptr) return;
        for (Cursor cursor(file_.slice(dynamic->offset, dynamic->file_size)); !cursor.at_end();) {
            const uint64_t name = cursor.number(word_);
            if (name == DT_NULL) break;
            tags_.emplace(name, cursor.number(word_));
        }
        if (tags_.contains(DT_ANDROID_REL) || tags_.contains(DT_ANDROID_RELA))
            throw FormatError("its relocations are packed in Android's format, which is not read");
        if (tags_.contains(DT_STRTAB)) strings_ = loaded(tag(DT_STRTAB));
        if (tags_.contains(DT_SYMTAB))
            dynamic_symbols_ =
                loaded(tag(DT_SYMTAB)).table(0, count_dynamic_symbols(), symbol_size());
    }

    uint64_t tag(DynamicTag name) const {
        const auto found = tags_.find(name);
        return found == tags_.end() ? 0 : found->second;
    }

    Bytes tagged_table(DynamicTag start, DynamicTag size) const {
        return tag(size) == 0 ? Bytes() : loaded(tag(start)).slice(0, tag(size));
    }

    unsigned symbol_size() const { return word_ == 8 ? 24 : 16; }

    /// The dynamic section gives no count, so without section headers a hash table must.
    uint64_t count_dynamic_symbols() const {
        for (const SectionHeader& section : headers_)
            if (section.type == SHT_DYNSYM) return section.size / symbol_size();
        if (tags_.contains(DT_HASH)) return loaded(tag(DT_HASH)).read<uint32_t>(4);
        const Bytes table = loaded(tag(DT_GNU_HASH));
        const uint64_t bucket_count = table.read<uint32_t>(0);
        const uint64_t first_hashed = table.read<uint32_t>(4);
        const uint64_t buckets = 16 + static_cast<uint64_t>(table.read<uint32_t>(8)) * word_;
        uint64_t last = 0;
        for (uint64_t index = 0; index < bucket_count; index++)
            last = std::max<uint64_t>(last, table.read<uint32_t>(buckets + 4 * index));
        if (last < first_hashed) return first_hashed;
        while ((table.read<uint32_t>(buckets + 4 * (bucket_count + last - first_hashed)) & 1) == 0)
            last++;
        return last + 1;
    }

    SymbolEntry symbol(Bytes table, uint64_t index) const {
        Cursor cursor(table, index * symbol_size());
        SymbolEntry entry;
        entry.name = cursor.read<uint32_t>();
        if (word_ == 4) {
            entry.value = cursor.number(4);
            entry.size = cursor.number(4);
        }
        const auto info = cursor.read<uint8_t>();
        entry.type = info & 0xF;
        entry.binding = info >> 4;
        entry.visibility = cursor.read<uint8_t>() & 3;
        entry.section = cursor.read<uint16_t>();
        if (word_ == 8) {
            entry.value = cursor.number(8);
            entry.size = cursor.number(8);
        }
        return entry;
    }

    Address address_of(const SymbolEntry& entry) const {
        return entry.type == STT_TLS ? thread_block_ + entry.value : at(entry.value);
    }

    /// Reads the names of the symbol versions that the file defines and needs.
    void read_versions() {
        if (!tags_.contains(DT_VERSYM)) return;
        version_numbers_ = loaded(tag(DT_VERSYM));
        if (tags_.contains(DT_VERDEF)) {
            for_each_linked(loaded(tag(DT_VERDEF)), 16, [&](Bytes definition) {
                const auto name = definition.read<uint32_t>(definition.read<uint32_t>(12));
                version_names_[definition.read<uint16_t>(4)] = strings_.text(name);
            });
        }
        if (tags_.contains(DT_VERNEED)) {
            for_each_linked(loaded(tag(DT_VERNEED)), 12, [&](Bytes library) {
                for_each_linked(library.from(library.read<uint32_t>(8)), 12, [&](Bytes need) {
                    version_names_[need.read<uint16_t>(6)] = strings_.text(need.read<uint32_t>(8));
                });
            });
        }
    }

    /// Walks a list in which each record holds the distance to the next at `next_field`.
    template <class Visit>
    void for_each_linked(Bytes record, uint64_t next_field, Visit visit) {
        for (;;) {
            if (++version_records_ > UINT16_MAX) corrupt("its list of versions has no end");
            visit(record);
            const auto distance = record.read<uint32_t>(next_field);
            if (distance == 0) return;
            record = record.from(distance);
        }
    }

    std::string_view version_of(uint64_t index) const {
        if (!version_numbers_.holds(2 * index, 2)) return {};
        const uint16_t number = version_numbers_.read<uint16_t>(2 * index) & 0x7FFF;
        const auto found = version_names_.find(number);
        return number < 2 || found == version_names_.end() ? std::string_view() : found->second;
    }

    void read_links() {
        for (const auto& [name, value] : tags_)
            if (name == DT_NEEDED) image_.needed.push_back(strings_.text(value));
        if (tags_.contains(DT_SONAME)) image_.soname = strings_.text(tag(DT_SONAME));
        const DynamicTag path_tag = tags_.contains(DT_RUNPATH) ? DT_RUNPATH : DT_RPATH;
        std::string_view path = tags_.contains(path_tag) ? strings_.text(tag(path_tag)) : "";
        while (!path.empty()) {
            const size_t end = std::min(path.find(':'), path.size());
            image_.search_path.push_back(path.substr(0, end));
            path.remove_prefix(std::min(end + 1, path.size()));
        }
        for (uint64_t index = 1; index < dynamic_symbols_.size() / symbol_size(); index++) {
            const SymbolEntry entry = symbol(dynamic_symbols_, index);
            if (entry.is_defined() && entry.name != 0 && entry.binding != STB_LOCAL)
                image_.exports.push_back({strings_.text(entry.name), version_of(index),
                                          address_of(entry), entry.type == STT_GNU_IFUNC,
                                          entry.binding == STB_WEAK});
        }
        const bool has_loader = segment_of_type(PT_INTERP) != nullptr;
        const bool stands_alone =
            image_.needed.empty() && image_.soname.empty() && image_.exports.empty();
        image_.is_program = entry_ != 0 && (is_fixed(image_.origin) || has_loader || stands_alone);
        image_.is_static = image_.is_program && !has_loader;
    }

    void list_undefined_symbols() {
        for (uint64_t index = 1; index < dynamic_symbols_.size() / symbol_size(); index++) {
            const SymbolEntry entry = symbol(dynamic_symbols_, index);
            if (entry.section == SHN_UNDEF && entry.name != 0)
                image_.imports.push_back({.name = strings_.text(entry.name)});
        }
    }

    void read_symbols() {
        add_symbols(dynamic_symbols_, strings_);
        for (const SectionHeader& section : headers_) {
            if (section.type != SHT_SYMTAB || section.link >= headers_.size()) continue;
            add_symbols(file_.slice(section.offset, section.size),
                        file_.from(headers_[section.link].offset));
            break;
        }
    }

    void add_symbols(Bytes table, Bytes names) {
        for (uint64_t index = 1; index < table.size() / symbol_size(); index++) {
            const SymbolEntry entry = symbol(table, index);
            // Local symbols without a type are labels within a function, or Arm's $x and $d.
            const bool is_label = entry.type == STT_NOTYPE && entry.binding == STB_LOCAL;
            const bool is_function = entry.type == STT_FUNC || entry.type == STT_GNU_IFUNC;
            if (entry.is_defined() && entry.name != 0 && !is_label &&
                (is_function || entry.type <= STT_OBJECT))
                image_.symbols.push_back(
                    {at(entry.value), entry.size, names.text(entry.name), is_function});
        }
    }

    void read_relocations() {
        read_relocation_table(tagged_table(DT_RELA, DT_RELASZ), true);
        read_relocation_table(tagged_table(DT_REL, DT_RELSZ), false);
        read_relocation_table(tagged_table(DT_JMPREL, DT_PLTRELSZ), tag(DT_PLTREL) == DT_RELA);
        read_packed_relocations(tagged_table(DT_RELR, DT_RELRSZ));
        // A static program applies its ifunc relocations itself, and has no dynamic section.
        if (const SectionHeader* own = section_named(".rela.plt"); own && tags_.empty())
            read_relocation_table(file_.slice(own->offset, own->size), true);
        if (is_fixed(image_.origin)) add_unrelocated_pointers();
        constexpr uint64_t DF_TEXTREL = 4;
        image_.has_text_relocations =
            tags_.contains(DT_TEXTREL) || (tag(DT_FLAGS) & DF_TEXTREL) != 0;
        const SectionHeader* got = section_named(".got");
        if (got != nullptr && word_ == 4) image_.global_offset_table = at(got->address + got->size);
        if (const SectionHeader* lazy = section_named(".got.plt"))
            image_.global_offset_table = at(lazy->address);
        if (tags_.contains(DT_PLTGOT)) image_.global_offset_table = at(tag(DT_PLTGOT));
    }

    /// A lazy slot first points into its own PLT stub, which says nothing of where a call goes.
    void add_unrelocated_pointers() {
        std::vector<Address> relocated;
        for (const Import& import : image_.imports)
            relocated.push_back(import.slot);
        for (const Pointer& pointer : image_.pointers)
            relocated.push_back(pointer.slot);
        sort_unique(relocated);
        std::vector<Pointer> known = std::move(image_.pointers);
        image_.pointers.clear();
        image_.find_pointers_by_value(0);
        std::erase_if(image_.pointers,
                      [&](auto& pointer) { return sorted_contains(relocated, pointer.slot); });
        image_.pointers.insert(image_.pointers.end(), known.begin(), known.end());
    }

    void read_relocation_table(Bytes table, bool has_addends) {
        for (Cursor cursor(table); !cursor.at_end();) {
            Relocation relocation;
            relocation.slot = at(cursor.number(word_));
            if (thread_template_.contains(relocation.slot))
                relocation.slot += thread_block_ - thread_template_.start;
            const uint64_t info = cursor.number(word_);
            relocation.type = word_ == 8 ? static_cast<uint32_t>(info) : info & 0xFF;
            relocation.symbol = info >> (word_ == 8 ? 32 : 8);
            relocation.addend =
                has_addends ? cursor.number(word_) : image_.number_at(relocation.slot, word_);
            apply(relocation);
        }
    }

    void read_packed_relocations(Bytes table) {
        const auto add = [&](Address slot) {
            image_.pointers.push_back({slot, at(image_.number_at(slot, word_))});
        };
        Address next = 0;
        for (Cursor cursor(table); !cursor.at_end();) {
            const uint64_t entry = cursor.number(word_);
            if ((entry & 1) == 0) {
                add(at(entry));
                next = at(entry) + word_;
            } else {
                for_each_bit(entry >> 1, [&](uint64_t bit) { add(next + bit * word_); });
                next += (8ULL * word_ - 1) * word_;
            }
        }
    }

    void apply(Relocation relocation) {
        const RelocationTypes& types = image_.architecture == Architecture::X86_64
                                           ? x86_64_relocations
                                       : word_ == 4 ? i386_relocations
                                                    : aarch64_relocations;
        const uint32_t type = relocation.type;
        if (type == types.relative || type == types.irelative) {
            image_.pointers.push_back(
                {relocation.slot, at(relocation.addend), type == types.irelative});
        } else if (type == types.absolute) {
            bind(relocation, image_.origin);
        } else if (type == types.glob_dat || type == types.jump_slot) {
            if (word_ == 4) relocation.addend = 0; // The slot holds the address of its lazy stub.
            bind(relocation, image_.origin);
        } else if (type == types.copy || (word_ == 4 && type == R_386_PC32)) {
            // Neither leaves a pointer in the slot, but each makes its symbol reachable from there.
            image_.imports.push_back(import_of({relocation.slot, type, relocation.symbol, 0}));
        } else if (type == types.tpoff) {
            // The analysis puts the thread pointer at 0, so an offset from it is an address.
            bind(relocation, thread_block_);
        } else if (type == types.dtpmod) {
            // The slot and the next are the argument of __tls_get_addr. The model of that
            // function returns what the first points to.
            const uint64_t offset = image_.number_at(relocation.slot + word_, word_);
            // For a static variable, gold names the section.
            if (relocation.symbol != 0 && named_by(relocation).type != STT_TLS)
                relocation.symbol = 0;
            relocation.addend = relocation.symbol == 0 ? offset : 0;
            bind(relocation, thread_block_);
        } else if (type == types.tlsdesc) {
            // A descriptor is a function of the loader, and then that function's argument.
            image_.imports.push_back({.slot = relocation.slot, .name = "_dl_tlsdesc_return"});
            relocation.slot += word_;
            if (word_ == 4) relocation.addend = image_.number_at(relocation.slot, word_);
            bind(relocation, thread_block_);
        }
    }

    /// `base` is what the addend is added to if the relocation names no symbol.
    void bind(const Relocation& relocation, Address base) {
        if (relocation.symbol == 0) {
            image_.pointers.push_back({relocation.slot, base + relocation.addend});
            return;
        }
        const SymbolEntry entry = named_by(relocation);
        const bool binds_locally = entry.binding == STB_LOCAL || entry.visibility != STV_DEFAULT ||
                                   tags_.contains(DT_SYMBOLIC);
        if (entry.is_defined() && binds_locally)
            image_.pointers.push_back({relocation.slot, address_of(entry) + relocation.addend,
                                       entry.type == STT_GNU_IFUNC});
        else
            image_.imports.push_back(import_of(relocation));
    }

    SymbolEntry named_by(const Relocation& relocation) const {
        if (relocation.symbol >= dynamic_symbols_.size() / symbol_size())
            corrupt("a relocation names a symbol that does not exist");
        return symbol(dynamic_symbols_, relocation.symbol);
    }

    Import import_of(const Relocation& relocation) const {
        const SymbolEntry entry = named_by(relocation);
        return {.slot = relocation.slot,
                .name = strings_.text(entry.name),
                .version = version_of(relocation.symbol),
                .addend = sign_extend(relocation.addend, 8 * word_),
                .is_weak = entry.binding == STB_WEAK && !entry.is_defined()};
    }

    void read_psabi_level() {
        const Segment* note = segment_of_type(PT_GNU_PROPERTY);
        if (note == nullptr || image_.architecture == Architecture::Aarch64) return;
        const Bytes properties = file_.slice(note->offset, note->file_size);
        // The first property follows the note's header and its name, "GNU".
        for (uint64_t offset = 16; properties.holds(offset, 12);) {
            if (properties.read<uint32_t>(offset) == GNU_PROPERTY_X86_ISA_1_NEEDED)
                image_.psabi_level = std::max<unsigned>(
                    1, std::bit_width(properties.read<uint32_t>(offset + 8) & 0xFU));
            const uint64_t size = properties.read<uint32_t>(offset + 4);
            offset += 8 + (size + word_ - 1) / word_ * word_;
        }
    }

    void read_unwind_table() {
        if (const SectionHeader* table = section_named(".eh_frame")) {
            read_eh_frame(image_, at(table->address), file_.slice(table->offset, table->size));
        } else if (const Segment* index = segment_of_type(PT_GNU_EH_FRAME)) {
            constexpr uint8_t pc_relative_int32 = 0x1B;
            const Bytes header = file_.slice(index->offset, index->file_size);
            const uint64_t address = index->address + 4 + header.read<int32_t>(4);
            if (header.read<uint8_t>(1) == pc_relative_int32 && loading(address) != nullptr)
                read_eh_frame(image_, at(address), loaded(address));
        }
    }

    /// The functions of an array such as .init_array. The linker may have left them symbolic.
    void add_listed(std::vector<Address>& functions, Range array) const {
        std::vector<Pointer> listed;
        for (const Pointer& pointer : image_.pointers)
            if (array.contains(pointer.slot)) listed.push_back(pointer);
        for (const Import& import : image_.imports) {
            if (!array.contains(import.slot)) continue;
            for (const Export& own : image_.exports)
                if (own.name == import.name) listed.push_back({import.slot, own.address});
        }
        sort_unique(listed);
        for (const Pointer& pointer : listed)
            functions.push_back(pointer.target);
    }

    Range array_range(DynamicTag start, DynamicTag size, std::string_view section_name) const {
        if (tags_.contains(start)) return {at(tag(start)), at(tag(start) + tag(size))};
        const SectionHeader* section = section_named(section_name);
        if (section == nullptr) return {};
        return {at(section->address), at(section->address + section->size)};
    }

    void read_entries() {
        add_listed(image_.initialisers,
                   array_range(DT_PREINIT_ARRAY, DT_PREINIT_ARRAYSZ, ".preinit_array"));
        if (tags_.contains(DT_INIT)) image_.initialisers.push_back(at(tag(DT_INIT)));
        add_listed(image_.initialisers, array_range(DT_INIT_ARRAY, DT_INIT_ARRAYSZ, ".init_array"));
        add_listed(image_.finalisers, array_range(DT_FINI_ARRAY, DT_FINI_ARRAYSZ, ".fini_array"));
        if (tags_.contains(DT_FINI)) image_.finalisers.push_back(at(tag(DT_FINI)));
        // Old toolchains list constructors in .ctors, which _init walks backward from its end.
        if (const SectionHeader* old = section_named(".ctors")) {
            std::vector<Address> listed;
            add_listed(listed, {at(old->address), at(old->address + old->size)});
            image_.initialisers.insert(image_.initialisers.end(), listed.rbegin(), listed.rend());
        }
        if (image_.is_program) image_.entry_point = at(entry_);
    }

    /// The loader ignores sections, so it would run a function that they leave out.
    void check_code_is_listed() const {
        const SectionHeader* text = section_named(".text");
        const bool text_is_data = text != nullptr && (text->flags & SHF_EXECINSTR) == 0;
        const auto check = [&](Address address) {
            const Segment* segment = loading(address - image_.origin);
            // Assembly may mark a table in another section as a function.
            const bool is_unlisted = image_.section_at(address) == nullptr || text_is_data;
            if (segment && (segment->flags & PF_X) != 0 && is_unlisted && !image_.is_code(address))
                corrupt("its sections leave out code that its segments load");
        };
        for (const Address address : image_.initialisers)
            check(address);
        for (uint64_t index = 1; index < dynamic_symbols_.size() / symbol_size(); index++) {
            const SymbolEntry entry = symbol(dynamic_symbols_, index);
            if (entry.is_defined() && entry.type == STT_FUNC) check(at(entry.value));
        }
    }

    Bytes file_;
    Image image_;
    unsigned word_ = 8;
    uint64_t entry_ = 0;
    std::vector<Segment> segments_;
    std::vector<SectionHeader> headers_;
    std::multimap<uint64_t, uint64_t> tags_;
    Bytes strings_, dynamic_symbols_, version_numbers_;
    std::map<uint16_t, std::string_view> version_names_;
    unsigned version_records_ = 0;
    Range thread_template_;
    Address thread_block_ = 0;
};

} // namespace
} // namespace simdwheel::elf

simdwheel::Image simdwheel::read_elf(Bytes file, Address base, Depth depth) {
    return elf::Reader(file, base).read(depth);
}
