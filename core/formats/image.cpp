#include "formats/image.h"

#include "support/bits.h"

namespace simdwheel {

const char* name_of(Architecture architecture) {
    switch (architecture) {
    case Architecture::X86_64: return "x86_64";
    case Architecture::I686: return "i686";
    case Architecture::Aarch64: return "aarch64";
    }
    return "";
}

const char* name_of(Format format) {
    switch (format) {
    case Format::Elf: return "elf";
    case Format::Pe: return "pe";
    case Format::MachO: return "macho";
    }
    return "";
}

const Section* Image::section_at(Address address) const {
    const auto next = std::partition_point(sections.begin(), sections.end(), [&](auto& section) {
        return section.range.start <= address;
    });
    if (next == sections.begin() || !next[-1].range.contains(address)) return nullptr;
    return &next[-1];
}

bool Image::is_code(Address address) const {
    const Section* section = section_at(address);
    return section != nullptr && section->is_code &&
           address - section->range.start < section->bytes.size();
}

bool Image::is_constant(Address address) const {
    const Section* section = section_at(address);
    if (section == nullptr) return false;
    if (!section->is_writable || section->is_linker_table) return true;
    return std::any_of(loader_slots.begin(), loader_slots.end(),
                       [&](Range range) { return range.contains(address); });
}

Bytes Image::bytes_at(Address address) const {
    const Section* section = section_at(address);
    if (section == nullptr || address - section->range.start >= section->bytes.size()) return {};
    return section->bytes.from(address - section->range.start);
}

Bytes Image::table_at(Address address) const {
    const Bytes bytes = bytes_at(address);
    if (bytes.empty()) corrupt("a table lies in no section");
    return bytes;
}

uint64_t Image::number_at(Address address, unsigned size) const {
    const Bytes bytes = bytes_at(address).at_most(size);
    return bytes.empty() ? 0 : bytes.number(0, static_cast<unsigned>(bytes.size()));
}

Address Image::address_of_number(uint64_t number) const {
    if (!is_fixed(origin) || number >= fixed_address_bit) return 0;
    const Address address = origin - run_time_number(origin) + number;
    return section_at(address) != nullptr ? address : 0;
}

Address Image::relocated_at(Address slot) const {
    if (!has_text_relocations) return 0;
    const auto found = std::ranges::lower_bound(pointers, slot, {}, &Pointer::slot);
    return found != pointers.end() && found->slot == slot ? found->target : 0;
}

const Symbol* Image::symbol_at(Address address) const {
    const auto found = std::partition_point(symbols.begin(), symbols.end(),
                                            [&](auto& symbol) { return symbol.address < address; });
    return found != symbols.end() && found->address == address ? &*found : nullptr;
}

const FunctionRange* Image::function_at(Address address) const {
    const auto next = std::partition_point(functions.begin(), functions.end(), [&](auto& function) {
        return function.range.start <= address;
    });
    if (next == functions.begin() || !next[-1].range.contains(address)) return nullptr;
    return &next[-1];
}

void Image::check_sections(uint64_t file_size) {
    std::erase_if(sections, [](auto& section) { return section.range.size() == 0; });
    std::stable_sort(sections.begin(), sections.end(),
                     [](auto& first, auto& second) { return first.range < second.range; });
    // Half of a binary's share of the address space is left for its thread-local block.
    const Address limit = origin - run_time_number(origin) + fixed_address_bit / 2;
    Address previous_end = origin;
    uint64_t stored = 0;
    for (const Section& section : sections) {
        if (section.range.empty() || section.range.start < origin || section.range.end > limit)
            corrupt("a section has an impossible address");
        if (section.range.start < previous_end) corrupt("its sections overlap");
        previous_end = section.range.end;
        stored += section.bytes.size();
    }
    // Segments may share a page, but a small file cannot stand for gigabytes of code.
    if (stored > 2 * file_size) corrupt("its sections overlap");
}

Address Image::add_thread_local_block(Bytes initial, uint64_t size) {
    constexpr uint64_t page = 0x1000;
    if (size > fixed_address_bit / 4) corrupt("its thread-local storage has an impossible size");
    const Address end = sections.empty() ? origin : sections.back().range.end;
    const Address start = (end + 2 * page) & ~(page - 1);
    sections.push_back({.range = {start, start + std::max<uint64_t>(size, 1)},
                        .bytes = initial.at_most(size),
                        .is_writable = true,
                        .is_thread_local = true});
    return start;
}

void Image::find_pointers_by_value(uint64_t number_of_origin) {
    const unsigned word = word_size();
    for (const Section& section : sections) {
        if (section.is_code) continue;
        for (uint64_t offset = -section.range.start % word; section.bytes.holds(offset, word);
             offset += word) {
            const uint64_t distance = section.bytes.number(offset, word) - number_of_origin;
            if (distance < fixed_address_bit && section_at(origin + distance) != nullptr)
                pointers.push_back({section.range.start + offset, origin + distance});
        }
    }
}

void Image::finish() {
    std::erase_if(symbols, [&](auto& symbol) { return section_at(symbol.address) == nullptr; });
    std::stable_sort(symbols.begin(), symbols.end(),
                     [](auto& first, auto& second) { return first.address < second.address; });
    std::erase_if(exports, [&](auto& found) { return section_at(found.address) == nullptr; });
    std::erase_if(imports, [&](auto& import) { return section_at(import.slot) == nullptr; });
    std::erase_if(pointers, [&](auto& pointer) {
        return section_at(pointer.slot) == nullptr ||
               pointer.target >> module_shift != origin >> module_shift;
    });
    sort_unique(pointers);

    // Ranges that overlap become one, so that each byte of code has one owner.
    std::erase_if(functions, [&](auto& function) {
        return function.range.empty() || !is_code(function.range.start);
    });
    std::stable_sort(functions.begin(), functions.end(),
                     [](auto& first, auto& second) { return first.range < second.range; });
    std::vector<FunctionRange> separate;
    for (FunctionRange function : functions) {
        const Address limit = function.range.start + bytes_at(function.range.start).size();
        function.range.end = std::min(function.range.end, limit);
        if (separate.empty() || separate.back().range.end <= function.range.start)
            separate.push_back(function);
        else
            separate.back().range.end = std::max(separate.back().range.end, function.range.end);
    }
    functions = std::move(separate);
}

std::vector<Bytes> parts_of(Bytes file) {
    constexpr uint32_t FAT_MAGIC = 0xCAFEBABE;
    constexpr uint32_t FAT_MAGIC_64 = 0xCAFEBABF;
    const auto big_endian = [&](uint64_t offset, unsigned size) {
        return __builtin_bswap64(file.number(offset, size)) >> (64 - 8 * size);
    };
    if (file.empty()) throw FormatError("it is empty");
    const uint64_t magic = file.size() >= 8 ? big_endian(0, 4) : 0;
    if (magic != FAT_MAGIC && magic != FAT_MAGIC_64) return {file};

    const uint64_t count = big_endian(4, 4);
    if (count == 0) corrupt("it is universal, yet holds no architecture");
    if (count > 64) corrupt("it is universal, and lists too many architectures");
    const unsigned field = magic == FAT_MAGIC_64 ? 8 : 4;
    const unsigned row = magic == FAT_MAGIC_64 ? 32 : 20;
    std::vector<Bytes> parts;
    for (uint64_t index = 0; index < count; index++) {
        const uint64_t at = 8 + index * row + 8;
        parts.push_back(file.slice(big_endian(at, field), big_endian(at + field, field)));
    }
    return parts;
}

Image read_image(Bytes part, uint32_t number, Depth depth) {
    const Address base = static_cast<Address>(number) << module_shift;
    const std::string_view head(reinterpret_cast<const char*>(part.data()), part.at_most(8).size());
    if (head.starts_with("\177ELF")) return read_elf(part, base, depth);
    if (head.starts_with("MZ")) return read_pe(part, base, depth);
    if (head.starts_with("!<arch>")) throw NotForCpuError("it is a static library");
    if (head.starts_with("\xFE\xED\xFA") ||
        (head.size() >= 4 && head.substr(1, 3) == "\xFA\xED\xFE"))
        return read_macho(part, base, depth);
    throw FormatError("it is truncated or corrupt: it has no ELF, PE or Mach-O header");
}

} // namespace simdwheel
