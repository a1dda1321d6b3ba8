#include "x86/thunks.h"

namespace simdwheel::x86 {

std::optional<uint8_t> pc_thunk_register(const Image& image, Address function) {
    if (image.architecture != Architecture::I686) return std::nullopt;
    const uint64_t code = image.number_at(function, 4);
    if ((code & 0xFFFFC7FF) != 0xC324048B) return std::nullopt;
    return code >> 11 & 7;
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
