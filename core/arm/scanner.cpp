#include "program/scanner.h"

#include "arm/address_tracer.h"
#include "arm/decoder.h"
#include "support/bits.h"

namespace simdwheel::arm {
namespace {

constexpr uint32_t nop = 0xD503201F;

/// With -mharden-sls, `dsb sy; isb` or `sb` follows each return and jump. Nothing runs them.
bool is_speculation_barrier(uint64_t word) {
    return word == 0xD5033F9F || word == 0xD5033FDF || word == 0xD50330FF;
}

class ArmScanner final : public Scanner {
public:
    explicit ArmScanner(const Image& image) : image_(image), decoder_(Decoder::get()) {}

    void scan(Range range, ScanMode mode, Scan& result) const override {
        result.reset();
        const Bytes code = image_.bytes_at(range.start).at_most(range.size());
        uint64_t offset = 0;
        std::vector<Address> address_makers;
        while (offset < code.size()) {
            const Address address = range.start + offset;
            if (!code.holds(offset, 4) || address % 4 != 0 ||
                !decoder_.is_valid(code.read<uint32_t>(offset))) {
                result.met_invalid = true;
                break;
            }
            const auto word = code.read<uint32_t>(offset);
            offset += 4;
            if (word == nop || (is_speculation_barrier(word) && !can_continue(result.last_flow)))
                continue;
            note(word, address, mode == ScanMode::Whole ? range : Range(), result);
            if ((word & 0x1F000000) == 0x10000000) address_makers.push_back(address);
            if (mode == ScanMode::Run && !can_continue(result.last_flow)) break;
        }
        result.end = range.start + offset;
        const FunctionRange* function = image_.function_at(range.start);
        if (!address_makers.empty())
            trace_addresses(image_,
                            function != nullptr ? function->range : surroundings(range.start),
                            address_makers, result);
    }

    Address skip_padding(Range range) const override {
        Address address = (range.start + 3) & ~3ULL;
        while (address + 4 <= range.end) {
            const uint64_t word = image_.number_at(address, 4);
            if (word != 0 && word != nop && word != 0xD4D4D4D4 && !is_speculation_barrier(word))
                return address;
            address += 4;
        }
        return range.end;
    }

private:
    /// What stands in for the extent of a function that no table lists.
    Range surroundings(Address address) const {
        constexpr uint64_t reach = 4096;
        const Range section = image_.section_at(address)->range;
        return {address - std::min(reach, address - section.start),
                std::min(address + reach, section.end)};
    }

    void note(uint32_t word, Address address, Range inside, Scan& result) const {
        if (const Needs needs = decoder_.needs_of(word); needs != Needs::Nothing)
            result.note_extension(needs, address);
        else
            result.vector_count += uses_vectors(word);
        result.traits.asks_cpu |= reads_id_register(word);
        result.traits.has_system_call |= (word & 0xFFE0001F) == 0xD4000001;
        if ((word & 0x3B000000) == 0x18000000) { // A load of a literal.
            const Address target = address + 4 * sign_extend(bit_field(word, 5, 19), 19);
            result.references.push_back(
                {target, ReferenceKind::Load, static_cast<uint8_t>(4U << (word >> 30))});
        }
        if (image_.thread_blocks != 0 && (word & 0xFFFFFFE0) == 0xF9402E40) // ldr xN, [x18, #0x58]
            result.references.push_back({image_.thread_blocks, ReferenceKind::Load, 8});

        const Control control = control_of(word, address);
        result.last_flow = control.flow;
        switch (control.flow) {
        case Flow::Branch:
        case Flow::Jump:
            if (inside.contains(control.target)) break;
            result.references.push_back({control.target, ReferenceKind::Jump});
            result.looks_like_data |= !image_.is_code(control.target);
            break;
        case Flow::Call:
            result.references.push_back({control.target, ReferenceKind::Call});
            result.looks_like_data |=
                !image_.is_code(control.target) && run_time_number(control.target) != 0;
            [[fallthrough]];
        case Flow::IndirectCall:
            result.last_call = control.flow == Flow::Call ? result.references.back() : Reference();
            result.after_last_call = address + 4;
            break;
        case Flow::IndirectJump:
            // By convention, only stubs and tail calls go through x16 and x17.
            if (bit_field(word, 6, 4) == 8) result.traits.has_slot_jump = true;
            result.traits.has_indirect_jump = true;
            break;
        case Flow::Return: result.traits.has_return = true; break;
        default: break;
        }
    }

    const Image& image_;
    const Decoder& decoder_;
};

} // namespace
} // namespace simdwheel::arm

namespace simdwheel {

std::unique_ptr<Scanner> make_arm_scanner(const Image& image) {
    return std::make_unique<arm::ArmScanner>(image);
}

Address arm_stub_slot(const Image& image, Address address) {
    const auto word_at = [&](Address place) {
        return static_cast<uint32_t>(image.number_at(place, 4));
    };
    if (word_at(address) == arm::bti_c) address += 4;
    // adrp x16, slot;  ldr x17, [x16, :lo12:slot];  add x16, x16, :lo12:slot;  br x17
    // Only ELF has the add, and the others load x16.
    const uint32_t page = word_at(address);
    const uint32_t load = word_at(address + 4);
    const bool has_add = (word_at(address + 8) & 0xFFC003FF) == 0x91000210;
    const uint32_t jump = word_at(address + (has_add ? 12 : 8));
    if (!arm::is_adrp(page) || (page & 31) != 16 || (load & 0xFFC003FE) != 0xF9400210 ||
        jump != (0xD61F0000 | (load & 31) << 5))
        return 0;
    return arm::address_made_by(page, address) + 8ULL * bit_field(load, 10, 12);
}

} // namespace simdwheel
