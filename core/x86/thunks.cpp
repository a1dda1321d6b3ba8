#include "x86/thunks.h"

#include "support/bits.h"

namespace simdwheel::x86 {

std::optional<uint8_t> pc_thunk_register(const Image& image, Address function) {
    if (image.architecture != Architecture::I686) return std::nullopt;
    const uint64_t code = image.number_at(function, 4);
    if ((code & 0xFFFFC7FF) != 0xC324048B) return std::nullopt;
    return code >> 11 & 7;
}

Address table_found_by(const Image& image, Address call) {
    constexpr uint64_t call_opcode = 0xE8, pop = 0x58, add_to_eax = 0x05, add_to_register = 0xC081;
    if (image.number_at(call, 1) != call_opcode) return 0;
    const Address own = call + 5;
    const int64_t distance = sign_extend(image.number_at(call + 1, 4), 32);
    const bool pops = distance == 0 && (image.number_at(own, 1) & ~7ULL) == pop;
    if (!pops && !pc_thunk_register(image, own + distance)) return 0;
    const Address add = own + (pops ? 1 : 0);
    const unsigned length = image.number_at(add, 1) == add_to_eax                   ? 1
                            : (image.number_at(add, 2) & 0xF8FF) == add_to_register ? 2
                                                                                    : 0;
    return length == 0 ? 0 : own + sign_extend(image.number_at(add + length, 4), 32);
}

Address global_offset_table_in_code(const Image& image) {
    for (const Section& section : image.sections)
        for (uint64_t offset = 0; section.is_code && offset < section.bytes.size(); offset++) {
            const Address table = table_found_by(image, section.range.start + offset);
            const Section* holder = table == 0 ? nullptr : image.section_at(table);
            if (holder != nullptr && holder->is_linker_table) return table;
        }
    return 0;
}

std::optional<Retpoline> retpoline_in(const Image& image, const Instruction& call, Address next) {
    constexpr uint8_t move_to_memory = 0x89;
    const Address landing = next + call.immediate;
    const Decoder& decoder = Decoder::of(image.architecture);
    const Instruction first = decoder.decode(image.bytes_at(landing));
    if (first.form() == nullptr || first.form()->map != 0 || !first.has_memory ||
        first.base != Rsp || first.index != no_register ||
        decoder.decode(image.bytes_at(landing + first.length)).flow() != Flow::Return)
        return std::nullopt;
    if (first.opcode == move_to_memory && first.displacement == 0)
        return Retpoline{Flow::IndirectJump, first.reg};
    if (first.facts->is_lea && first.reg == Rsp && first.displacement == image.word_size())
        return Retpoline{Flow::Return};
    return std::nullopt;
}

std::optional<Retpoline> retpoline_behind(const Image& image, const Instruction& instruction,
                                          Address next) {
    const bool is_call = instruction.flow() == Flow::Call;
    if (!is_call && instruction.flow() != Flow::Jump) return std::nullopt;
    if (is_call)
        if (const std::optional<Retpoline> own = retpoline_in(image, instruction, next)) return own;
    const Address thunk = next + instruction.immediate;
    const Instruction first = Decoder::of(image.architecture).decode(image.bytes_at(thunk));
    if (first.flow() != Flow::Call) return std::nullopt;
    const std::optional<Retpoline> found = retpoline_in(image, first, thunk + first.length);
    if (!found || !is_call) return found;
    if (found->flow == Flow::Return) return std::nullopt;
    return Retpoline{Flow::IndirectCall, found->target};
}

} // namespace simdwheel::x86
