// Control, and the integer instructions.
#include "arm/lifter.h"

#include "arm/decoder.h"

namespace simdwheel::arm {

using enum Opcode;

namespace {

/// The constant of a logical instruction: a rotated run of ones, repeated to fill the register.
uint64_t bit_mask_constant(bool is_64_wide, uint32_t rotation, uint32_t ones) {
    unsigned width = 64;
    if (!is_64_wide)
        for (width = 32; width > 2 && (ones & width) != 0;)
            width /= 2;
    const uint64_t run = low_bits((ones & (width - 1)) + 1);
    rotation &= width - 1;
    uint64_t element =
        rotation == 0 ? run : (run >> rotation | run << (width - rotation)) & low_bits(width);
    for (; width < 64; width *= 2)
        element |= element << width;
    return element;
}

/// The IR's flags for a value of NZCV.
int64_t flags_of_nzcv(uint32_t nzcv) {
    const bool negative = (nzcv & 8) != 0, zero = (nzcv & 4) != 0;
    const bool below = (nzcv & 2) == 0, overflow = (nzcv & 1) != 0;
    const auto flag = [](Relation relation, bool holds) {
        return holds << static_cast<int>(relation);
    };
    return flag(Relation::Equal, zero) | flag(Relation::Below, below) |
           flag(Relation::BelowOrEqual, below || zero) |
           flag(Relation::Less, negative != overflow) |
           flag(Relation::LessOrEqual, zero || negative != overflow) |
           flag(Relation::Negative, negative) | flag(Relation::Overflow, overflow);
}

/// With -mharden-sls, a call through a register goes by way of a thunk:  mov x16, x1;  br x16
std::optional<uint32_t> register_of_thunk(const Image& image, Control call) {
    if (call.flow != Flow::Call) return std::nullopt;
    const uint64_t code = image.number_at(call.target, 8);
    if ((code & 0xFFFFFFFF'FFE0FFFF) != 0xD61F0200'AA0003F0) return std::nullopt;
    return code >> 16 & 31;
}

} // namespace

Lifted Lifter::lift() {
    const Decoder& decoder = Decoder::get();
    out_.require(decoder.needs_of(word_));
    if (!decoder.is_valid(word_)) return {4, Flow::Stop};
    const Control control = control_of(word_, address_);
    if (const std::optional<uint32_t> target = register_of_thunk(image_, control)) {
        out_.copy(Register::Decision, input(*target));
        return {4, Flow::IndirectCall};
    }
    if (control.flow != Flow::Next)
        lift_control(control.flow);
    else if (matches(0x1C000000, 0x10000000))
        lift_immediate();
    else if (matches(0x1C000000, 0x14000000))
        lift_system();
    else if (matches(0x0A000000, 0x08000000))
        lift_memory();
    else if (matches(0x0E000000, 0x0A000000))
        lift_registers();
    else if (matches(0x0E000000, 0x0E000000))
        lift_vector();
    else
        lift_scalable();
    return {4, control.flow, control.target};
}

Register Lifter::test_condition(Register to, uint32_t code) {
    // For the even codes: eq, cs, mi, vs, hi, ge and gt. The odd ones are their opposites.
    constexpr std::array<Condition, 7> conditions = {{{Relation::Equal},
                                                      {Relation::Below, true},
                                                      {Relation::Negative},
                                                      {Relation::Overflow},
                                                      {Relation::BelowOrEqual, true},
                                                      {Relation::Less, true},
                                                      {Relation::LessOrEqual, true}}};
    if (code >= 14) return out_.emit(Copy, 1, to, Source::number(1));
    return out_.test_flags(to, Register::Flags,
                           code % 2 != 0 ? !conditions[code / 2] : conditions[code / 2]);
}

void Lifter::lift_control(Flow flow) {
    if (flow == Flow::IndirectCall || flow == Flow::IndirectJump)
        out_.copy(Register::Decision, input(rn()));
    if (flow != Flow::Branch) return;
    if (matches(0xFF000000, 0x54000000)) {
        test_condition(Register::Decision, field(0, 4));
        return;
    }
    // cbz tests a whole register, and tbz one bit.
    const Source mask =
        bit(25) ? Source::number(static_cast<int64_t>(1ULL << (field(31, 1) << 5 | field(19, 5))))
                : input(rd());
    const Register flags = out_.compute(AndFlags, size(), input(rd()), mask);
    out_.test_flags(Register::Decision, flags, {Relation::Equal, bit(24)});
}

void Lifter::lift_system() {
    if (matches(0xFFE0001F, 0xD4000001)) {
        out_.add({SystemCall, 8, general(0), general(8)});
    } else if (matches(0xFFFFFAFF, 0xD503427F) || matches(0xFFFFFFE0, 0xD51B4240)) {
        // smstart or smstop, other than of ZA alone, or else a write to SVCR.
        out_.emit_with(SetStreaming, 8, Register::None, Register::None, Register::None,
                       matches(0xFFFFFBFF, 0xD503437F));
    } else if (matches(0xFFFFFFE0, 0xD53B4240)) {
        out_.add({ReadStreaming, 8, output(rd())});
    } else if (reads_id_register(word_)) {
        out_.emit_with(ReadIdRegister, 8, output(rd()), Register::None, Register::None,
                       field(5, 6));
    } else if (matches(0xFFFFFFE0, 0xD53BD040)) { // tpidr_el0, which the analysis puts at 0.
        out_.copy(output(rd()), Source::number(0));
    } else if (matches(0xFFFFFFE0, 0xD5384240)) {
        // CurrentEL. In user mode this traps, and MSVC's runtime goes on with a zero.
        out_.copy(output(rd()), Source::number(0));
    } else if (matches(0xFFE00000, 0xD5200000)) {
        out_.forget(output(rd()));
    }
    if (matches(0xFFC00000, 0xD5000000) && field(12, 4) == 4)
        out_.forget(Register::Flags, 1); // PSTATE
}

void Lifter::add_or_subtract(Register to, Source a, Source b) {
    const bool subtracts = bit(30);
    if (bit(29)) {
        // Arm's carry is the opposite of x86's after an addition, which the IR follows. Adding a
        // constant sets the same flags as subtracting its negation.
        const bool is_constant = b.place == Register::Number && b.immediate != 0;
        if (subtracts || is_constant)
            out_.emit(CompareFlags, size(), Register::Flags, a,
                      subtracts ? b : Source::number(-b.immediate));
        else
            out_.emit(ResultFlags, size(), Register::Flags, out_.compute(Add, size(), a, b));
        if (rd() == 31) return;
    }
    out_.emit(subtracts ? Subtract : Add, size(), to, a, b);
}

void Lifter::lift_logical(uint32_t operation, Register to, Source b) {
    constexpr std::array<Opcode, 4> opcodes = {And, Or, Xor, And};
    if (operation == 3) {
        out_.emit(AndFlags, size(), Register::Flags, input(rn()), b);
        if (rd() == 31) return;
    }
    if (operation == 1 && rn() == 31)
        out_.copy(to, b, size());
    else
        out_.emit(opcodes[operation], size(), to, input(rn()), b);
}

void Lifter::lift_immediate() {
    switch (field(23, 3)) {
    case 0:
    case 1: { // adr and adrp
        const int64_t distance = sign_extend(field(5, 19) << 2 | field(29, 2), 21);
        const Address target =
            bit(31) ? (address_ & ~0xFFFULL) + distance * 0x1000 : address_ + distance;
        return bit(31) ? out_.copy_anchor(output(rd()), target)
                       : out_.copy(output(rd()), Source::address(target));
    }
    case 2:
        return add_or_subtract(general(rd()), general(rn()),
                               Source::number(field(10, 12) << 12 * field(22, 1)));
    case 4:
        return lift_logical(field(29, 2), general(rd()),
                            Source::number(static_cast<int64_t>(
                                bit_mask_constant(bit(22), field(16, 6), field(10, 6)))));
    case 5: { // movn, movz and movk
        const uint64_t value = static_cast<uint64_t>(field(5, 16)) << 16 * field(21, 2);
        const Register to = output(rd());
        if (field(29, 2) != 3)
            return out_.copy(to, Source::number(static_cast<int64_t>(bit(30) ? value : ~value)),
                             size());
        out_.emit_with(Insert, 2, to, input(rd()), Source::number(field(5, 16)),
                       2LL * field(21, 2));
        return out_.copy(to, to, size());
    }
    case 6: return lift_bit_field();
    case 7: { // extr
        const Register low =
            out_.compute(ShiftRight, size(), input(rm()), Source::number(field(10, 6)));
        const Register high =
            out_.compute(ShiftLeft, size(), input(rn()), Source::number(8 * size() - field(10, 6)));
        out_.emit(Or, size(), output(rd()), low, high);
        return;
    }
    default: out_.emit(Unknown, size(), general(rd()), general(rn()));
    }
}

/// sbfm, bfm and ubfm, which also stand for the shifts and extensions by a constant.
void Lifter::lift_bit_field() {
    const int64_t bits = 8LL * size();
    const int64_t rotation = field(16, 6);
    const int64_t top = field(10, 6);
    const uint32_t kind = field(29, 2);
    const Register to = output(rd());
    if (kind == 2 && top + 1 == rotation) {
        out_.emit(ShiftLeft, size(), to, input(rn()), Source::number(bits - rotation));
        return;
    }
    // Move the field to the top, and from there to its place, with zeros or its sign above it.
    const int64_t width = top >= rotation ? top - rotation + 1 : top + 1;
    const int64_t position = top >= rotation ? 0 : bits - rotation;
    Register moved = out_.compute(ShiftLeft, size(), input(rn()), Source::number(bits - 1 - top));
    moved = out_.compute(kind == 0 ? ShiftRightSigned : ShiftRight, size(), moved,
                         Source::number(bits - width - position));
    if (kind != 1) return out_.copy(to, moved, size());
    const uint64_t mask = low_bits(static_cast<unsigned>(width)) << (position & 63);
    out_.emit(Or, size(), to, moved,
              out_.compute(And, size(), input(rd()), Source::number(static_cast<int64_t>(~mask))));
}

Source Lifter::shifted(uint32_t number, uint32_t kind, int64_t amount) {
    if (amount == 0) return input(number);
    constexpr std::array<Opcode, 4> opcodes = {ShiftLeft, ShiftRight, ShiftRightSigned, RotateLeft};
    return out_.compute(opcodes[kind], size(), input(number),
                        Source::number(kind == 3 ? 8LL * size() - amount : amount));
}

Source Lifter::extended(uint32_t number, uint32_t option, int64_t shift) {
    const unsigned from = 1U << (option & 3);
    Source value = input(number);
    if (from < 8 && option >= 4)
        value = out_.emit_with(SignExtend, 8, out_.temporary(), value, Register::None, from);
    else if (from < 8)
        value = out_.compute(Copy, from, value);
    return shift == 0 ? value : out_.compute(ShiftLeft, 8, value, Source::number(shift));
}

void Lifter::lift_registers() {
    if (matches(0x1F000000, 0x0A000000)) {
        Source second = shifted(rm(), field(22, 2), field(10, 6));
        if (bit(21)) second = out_.compute(Xor, size(), second, Source::number(-1));
        lift_logical(field(29, 2), output(rd()), second);
    } else if (matches(0x1F200000, 0x0B000000)) {
        add_or_subtract(output(rd()), input(rn()), shifted(rm(), field(22, 2), field(10, 6)));
    } else if (matches(0x1F200000, 0x0B200000)) {
        add_or_subtract(general(rd()), general(rn()), extended(rm(), field(13, 3), field(10, 3)));
    } else if (matches(0x1FE00000, 0x1A400000) || matches(0x1FE00000, 0x1A800000)) {
        lift_conditional();
    } else if (matches(0x1FE00000, 0x1AC00000)) {
        lift_few_sources();
    } else if (matches(0x1F600000, 0x1B000000) ||
               matches(0x1F600000, 0x1B200000)) { // madd, smaddl, umaddl
        const uint32_t option = !bit(21) ? 3 : bit(23) ? 2 : 6;
        const Register product =
            out_.compute(Multiply, size(), extended(rn(), option, 0), extended(rm(), option, 0));
        out_.emit(bit(15) ? Subtract : Add, size(), output(rd()), input(field(10, 5)), product);
    } else {
        const Register result = out_.compute(Unknown, size(), input(rn()), input(rm()));
        const bool uses_flags = matches(0x1FE00000, 0x1A000000); // adc, sbc, rmif and setf
        if (uses_flags) out_.emit(Unknown, size(), result, result, Register::Flags);
        if (uses_flags && bit(29)) out_.emit(Unknown, 1, Register::Flags, result);
        if (!uses_flags || field(10, 6) == 0) out_.copy(output(rd()), result, size());
    }
}

/// ccmp, ccmn, csel, csinc, csinv and csneg.
void Lifter::lift_conditional() {
    const Register holds = test_condition(out_.temporary(), field(12, 4));
    if (!bit(23)) {
        Register flags = Register::None;
        if (bit(30) || (bit(11) && rm() != 0))
            flags = out_.compute(
                CompareFlags, size(), input(rn()),
                !bit(11) ? input(rm())
                         : Source::number(bit(30) ? rm() : -static_cast<int64_t>(rm())));
        else
            flags = out_.compute(
                ResultFlags, size(),
                out_.compute(Add, size(), input(rn()), bit(11) ? Source::number(0) : input(rm())));
        return out_.select(1, Register::Flags, holds, flags,
                           Source::number(flags_of_nzcv(field(0, 4))));
    }
    Source otherwise = input(rm());
    if (bit(30)) otherwise = out_.compute(Xor, size(), otherwise, Source::number(-1));
    if (bit(10)) otherwise = out_.compute(Add, size(), otherwise, Source::number(1));
    out_.select(size(), output(rd()), holds, input(rn()), otherwise);
}

/// The groups with one source and with two.
void Lifter::lift_few_sources() {
    const uint32_t operation = field(10, 6);
    const Register to = output(rd());
    if (bit(30) && rm() == 1) return; // Pointer authentication, which leaves the address as it is.
    if (bit(30) && rm() == 0 &&
        (operation == 0 || operation == 4 || operation == (bit(31) ? 3U : 2U))) {
        out_.emit(operation == 0   ? ReverseBits
                  : operation == 4 ? CountLeadingZeros
                                   : SwapBytes,
                  size(), to, input(rn()));
    } else if (!bit(30) && operation == 2) {
        out_.emit(Divide, size(), to, input(rn()), input(rm()));
    } else if (!bit(30) && operation >= 8 && operation <= 10) {
        constexpr std::array<Opcode, 3> opcodes = {ShiftLeft, ShiftRight, ShiftRightSigned};
        out_.emit(opcodes[operation - 8], size(), to, input(rn()),
                  out_.compute(And, 1, input(rm()), Source::number(8 * size() - 1)));
    } else {
        out_.emit(Unknown, size(), to, input(rn()), bit(30) ? Register::None : input(rm()));
        if (bit(29)) out_.emit(Unknown, 1, Register::Flags, to);
    }
}

} // namespace simdwheel::arm

simdwheel::Lifted simdwheel::lift_arm(const Image& image, Address address, Bytes code,
                                      Emitter& emitter) {
    emitter.begin_instruction(address);
    const bool is_whole = code.size() >= 4 && address % 4 == 0;
    return arm::Lifter(image, address, is_whole ? code.read<uint32_t>(0) : ~0U, emitter).lift();
}
