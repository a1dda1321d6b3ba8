#include "program/relative_tables.h"

#include "support/bits.h"

namespace simdwheel {
namespace {

class RelativeTableFinder {
public:
    RelativeTableFinder(const Image& image, const Sweep& sweep) : image_(image), sweep_(sweep) {
        slots_.reserve(image.pointers.size() + image.imports.size());
        for (const Pointer& pointer : image.pointers)
            slots_.push_back(pointer.slot);
        for (const Import& import : image.imports)
            slots_.push_back(import.slot);
        sort_unique(slots_);
    }

    RelativeTables run() {
        starts_ = candidates();
        for (auto start = starts_.begin(); start != starts_.end(); ++start) {
            const Address end = start + 1 == starts_.end() ? UINT64_MAX : start[1];
            const Bytes entries = image_.bytes_at(*start).at_most(end - *start);
            if (entries.holds(0, 4) && image_.is_code(*start + entries.read<int32_t>(0)))
                add_methods(*start, entries);
            else
                add_data(*start, entries);
        }
        return std::move(result_);
    }

private:
    bool is_constant_data(Address address) const {
        const Section* section = image_.section_at(address);
        return section != nullptr && !section->is_code && !section->is_writable;
    }

    bool holds_pointer(Range range) const {
        const auto slot = std::ranges::lower_bound(slots_, range.start);
        return slot != slots_.end() && *slot < range.end;
    }

    std::vector<Address> candidates() const {
        std::vector<Address> starts;
        const auto add = [&](Address address) {
            if (address % 4 == 0 && is_constant_data(address)) starts.push_back(address);
        };
        for (const Reference& reference : sweep_.references)
            if (reference.kind == ReferenceKind::Take || reference.kind == ReferenceKind::Offset)
                add(reference.target);
        for (const Pointer& pointer : image_.pointers)
            add(pointer.target);
        // Objects point past the offset and the type at the start of a virtual table.
        for (const Export& found : image_.exports)
            if (found.name.starts_with("_ZTV")) add(found.address + 8);
        sort_unique(starts);
        return starts;
    }

    /// The table of a switch leads to code too, but into the middle of a function.
    void add_methods(Address table, Bytes entries) {
        const auto offset_to_top = static_cast<int32_t>(image_.number_at(table - 8, 4));
        if (offset_to_top > 0 || offset_to_top % 8 != 0) return;
        const size_t first = result_.pointers.size();
        for (uint64_t offset = 0; entries.holds(offset, 4); offset += 4) {
            const Address target = table + entries.read<int32_t>(offset);
            if (!image_.is_code(target)) return;
            const FunctionRange* function = image_.function_at(target);
            const auto piece = std::ranges::partition_point(
                sweep_.pieces, [&](const Piece& each) { return each.range.end <= target; });
            const bool is_stub = piece != sweep_.pieces.end() && piece->traits.has_slot_jump;
            if (function != nullptr && function->range.start != target && !is_stub)
                return result_.pointers.resize(first);
            result_.pointers.push_back({.slot = table, .target = target});
        }
    }

    /// Only on Windows does a table share a section with its objects. The small numbers at the
    /// start of any struct look like its entries there, unless they lead to where no object starts.
    bool are_neighbours(Range table, const std::vector<Address>& objects) const {
        const Address first = std::ranges::min(
            objects, {}, [&](Address object) { return object < table.end ? UINT64_MAX : object; });
        return image_.format == Format::Pe &&
               (first < table.end || sorted_contains(starts_, first));
    }

    void add_data(Address table, Bytes entries) {
        constexpr uint64_t largest_object = 256;
        std::vector<Address> objects, others;
        for (uint64_t offset = 0; entries.holds(offset, 4); offset += 4) {
            const Address target = table + entries.read<int32_t>(offset);
            const Range so_far = {table, table + std::max<uint64_t>(offset + 4, 8)};
            if (!is_constant_data(target) || so_far.contains(target) || holds_pointer(so_far))
                break;
            const bool is_object =
                target % 8 == 0 && holds_pointer({target, target + largest_object});
            (is_object ? objects : others).push_back(target);
        }
        if (objects.size() + others.size() < 2) return;
        const bool has_objects = objects.size() >= others.size();
        if (has_objects) {
            const Range section = image_.section_at(table)->range;
            const bool is_table =
                section.contains(objects[0])
                    ? others.empty() && are_neighbours({table, table + entries.size()}, objects)
                    : is_fixed(table) || !holds_pointer(section);
            if (!is_table) return;
        }
        for (const Address target : has_objects ? objects : others)
            (has_objects ? result_.pointers : result_.texts)
                .push_back({.slot = table, .target = target});
    }

    const Image& image_;
    const Sweep& sweep_;
    /// The places that the loader relocates.
    std::vector<Address> slots_;
    /// The constants that are referred to.
    std::vector<Address> starts_;
    RelativeTables result_;
};

} // namespace

RelativeTables find_relative_tables(const Image& image, const Sweep& sweep) {
    // Compilers make them only in position-independent 64-bit code.
    if (image.word_size() != 8 || image.is_go) return {};
    return RelativeTableFinder(image, sweep).run();
}

} // namespace simdwheel
