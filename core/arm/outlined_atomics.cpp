#include "arm/outlined_atomics.h"

#include "arm/decoder.h"
#include "support/bits.h"

namespace simdwheel::arm {
namespace {

/// Whether the code from an address is a short loop around an exclusive load, which every CPU can
/// run and which leads nowhere else.
bool is_exclusive_loop(const Image& image, Address start) {
    constexpr uint64_t longest = 48;
    const Bytes code = image.bytes_at(start).at_most(longest);
    bool has_load = false;
    Address farthest = start;
    for (uint64_t offset = 0; code.holds(offset, 4); offset += 4) {
        const auto word = code.read<uint32_t>(offset);
        if (!Decoder::get().is_valid(word) || Decoder::get().needs_of(word) != Needs::Nothing)
            return false;
        has_load |= (word & 0x3FC00000) == 0x08400000;
        const Control control = control_of(word, start + offset);
        if (control.flow == Flow::Return) return has_load && farthest <= start + offset;
        if (control.flow == Flow::Next) continue;
        if (control.flow != Flow::Branch || control.target < start) return false;
        farthest = std::max(farthest, control.target);
    }
    return false;
}

} // namespace

std::optional<OutlinedAtomic> outlined_atomic_in(const Image& image, Range code) {
    constexpr uint32_t cbz_w16_over_two = 0x34000070, ret = 0xD65F03C0;
    if (image.architecture != Architecture::Aarch64 || code.size() < 12) return std::nullopt;
    const Address start = code.start + (image.number_at(code.start, 4) == bti_c ? 4 : 0);
    const auto word = [&](uint64_t index) {
        return static_cast<uint32_t>(image.number_at(start + 4 * index, 4));
    };
    const bool loads_flag =
        is_adrp(word(0)) && (word(0) & 31) == 16 && (word(1) & 0xFFC003FF) == 0x39400210;
    if (!loads_flag || word(2) != cbz_w16_over_two ||
        Decoder::get().needs_of(word(3)) != needs_named("lse") || word(4) != ret ||
        !is_exclusive_loop(image, start + 20))
        return std::nullopt;
    return OutlinedAtomic{start + 8, address_made_by(word(0), start) + bit_field(word(1), 10, 12)};
}

} // namespace simdwheel::arm
