// The NEON instructions that compilers use in ordinary code: to copy a struct, to store two
// pointers at once, and to compute several feature flags side by side.
#include "arm/lifter.h"

namespace simdwheel::arm {

using enum Opcode;

/// An instruction on 8-byte vectors, in which bit 30 is clear, clears the upper lane.
void Lifter::finish_vector() {
    if (!bit(30)) out_.copy(lanes(rd()) + 1, Source::number(0));
}

void Lifter::broadcast(Register to, Source element, unsigned size) {
    const Register first = out_.temporary(2);
    out_.copy(first, element, size);
    out_.copy(first + 1, Source::number(0));
    out_.permute(to, first, Register::None, [&](unsigned byte) { return byte % size; });
}

void Lifter::lift_vector() {
    if (lift_element_move()) return;
    if (lift_vector_constant() || lift_three_same() || lift_two_registers() ||
        lift_rearrangement() || lift_vector_shift())
        return finish_vector();

    const bool is_conversion = matches(0x5F20FC00, 0x1E200000) || matches(0x5F200000, 0x1E000000);
    const bool is_from_integer = field(17, 2) == 1 || field(16, 3) == 7;
    if (is_conversion && !is_from_integer) {
        out_.emit(Unknown, size(), output(rd()), lanes(rn()), lanes(rn()) + 1);
        if (matches(0xFFFFFC00, 0x1E7E0000)) out_.forget(Register::Flags, 1); // fjcvtzs
    } else if (is_conversion) {
        out_.emit(Unknown, 8, lanes(rd()), input(rn()));
        out_.forget(lanes(rd()) + 1);
    } else if (matches(0x5F203C00, 0x1E202000) || matches(0x5F200C00, 0x1E200400)) { // fcmp, fccmp
        out_.emit(Unknown, 1, Register::Flags, lanes(rn()), lanes(rm()));
    } else if (matches(0xFFA01FE0, 0x1E201000)) { // fmov of a constant
        // Its eight bits are the sign, the top of the exponent, and the top of the fraction.
        const uint64_t sign = field(20, 1), is_small = field(19, 1), rest = field(13, 6);
        const uint64_t bits = bit(22) ? sign << 63 | (0x100 - is_small) << 54 | rest << 48
                                      : sign << 31 | (0x20 - is_small) << 25 | rest << 19;
        out_.copy(lanes(rd()), Source::number(static_cast<int64_t>(bits)));
        out_.copy(lanes(rd()) + 1, Source::number(0));
    } else if (matches(0xFFA00C00, 0x1E200C00)) { // fcsel
        const Register holds = test_condition(out_.temporary(), field(12, 4));
        out_.select(bit(22) ? 8 : 4, lanes(rd()), holds, lanes(rn()), lanes(rm()));
        out_.copy(lanes(rd()) + 1, Source::number(0));
    } else {
        // Not every instruction reads all three, but taking it so is safe.
        out_.add({UnknownVector, 2, lanes(rd()), lanes(rd()), lanes(rn()), lanes(rm())});
    }
}

/// fmov, dup, ins, umov and smov.
bool Lifter::lift_element_move() {
    const auto to_low_lane = [&](Source value, unsigned size) {
        out_.copy(lanes(rd()), value, size);
        out_.copy(lanes(rd()) + 1, Source::number(0));
    };
    if (matches(0xFFBFFC00, 0x1E204000)) {
        to_low_lane(lanes(rn()), bit(22) ? 8 : 4);
        return true;
    }
    if (matches(0xFFFEFC00, 0x1E260000) || matches(0xFFFEFC00, 0x9E660000) ||
        matches(0xFFFEFC00, 0x9EAE0000)) {
        const unsigned lane = field(19, 1);
        if (!bit(16))
            out_.copy(output(rd()), lanes(rn()) + lane, size());
        else if (lane == 1)
            out_.copy(lanes(rd()) + 1, input(rn()));
        else
            to_low_lane(input(rn()), size());
        return true;
    }
    const bool is_scalar = matches(0xFFE0FC00, 0x5E000400);
    if ((!matches(0x9FE08400, 0x0E000400) && !is_scalar) || field(16, 4) == 0) return false;

    // The lowest set bit of imm5 gives the element's size, and the bits above it the index.
    const unsigned size = 1U << std::countr_zero(rm());
    const unsigned offset = (rm() >> 1) & ~(size - 1);
    const auto element = [&](unsigned at) {
        return out_.emit_with(Extract, size, out_.temporary(), lanes(rn()) + at / 8, Register::None,
                              at % 8);
    };
    const auto insert = [&](Source value) {
        const Register lane = lanes(rd()) + offset / 8;
        out_.emit_with(Insert, size, lane, lane, value, offset % 8);
    };
    const uint32_t operation = field(11, 4);
    if (is_scalar) {
        to_low_lane(element(offset), size);
    } else if (bit(29)) {
        insert(element(operation & ~(size - 1)));
    } else if (operation == 3) {
        insert(input(rn()));
    } else if (operation <= 1) {
        broadcast(lanes(rd()), operation == 0 ? element(offset) : input(rn()), size);
        finish_vector();
    } else if (operation == 5) {
        out_.emit_with(SignExtend, bit(30) ? 8 : 4, output(rd()), element(offset), Register::None,
                       size);
    } else {
        out_.copy(output(rd()), element(offset));
    }
    return true;
}

/// movi, mvni, and orr and bic with a constant.
bool Lifter::lift_vector_constant() {
    const uint32_t mode = field(12, 4);
    if (!matches(0x9FF80C00, 0x0F000400) || mode == 15) return false;
    const uint64_t byte = field(16, 3) << 5 | field(5, 5);
    uint64_t value = 0;
    if (mode < 8)
        value = (byte << 8 * (mode / 2)) * 0x0000000100000001;
    else if (mode < 12)
        value = (byte << 8 * (mode / 2 % 2)) * 0x0001000100010001;
    else if (mode < 14)
        value = ((byte + 1) << 8 * (mode - 11)) * 0x0000000100000001 - 0x0000000100000001;
    else if (!bit(29))
        value = byte * 0x0101010101010101;
    else
        for_each_bit(byte, [&](unsigned index) { value |= 0xFFULL << 8 * index; });
    if (bit(29) && mode < 14) value = ~value;

    const bool combines = mode < 12 && mode % 2 == 1;
    for (const Register lane : {lanes(rd()), lanes(rd()) + 1}) {
        if (combines)
            out_.emit(bit(29) ? And : Or, 8, lane, lane,
                      Source::number(static_cast<int64_t>(value)));
        else
            out_.copy(lane, Source::number(static_cast<int64_t>(value)));
    }
    return true;
}

bool Lifter::lift_three_same() {
    if (!matches(0x9F200400, 0x0E200400)) return false;
    const Register to = lanes(rd()), a = lanes(rn()), b = lanes(rm());
    const unsigned size = 1U << field(22, 2);
    const auto computed = [&](Opcode opcode, unsigned element, Register first, Source second) {
        const Register result = out_.temporary(2);
        out_.elementwise(opcode, element, result, first, second);
        return result;
    };
    const auto inverted = [&](Register value) {
        return computed(Xor, 8, value, Source::number(-1));
    };
    const auto choose = [&](Register mask, Register if_set, Register if_clear) {
        out_.elementwise(Or, 8, to, computed(And, 8, mask, if_set),
                         computed(And, 8, inverted(mask), if_clear));
    };
    switch (field(11, 5) | field(29, 1) << 5) {
    case 0x03:
        out_.elementwise(bit(23) ? Or : And, 8, to, a, bit(22) ? inverted(b) : b);
        return true;
    case 0x23:
        if (field(22, 2) == 0) out_.elementwise(Xor, 8, to, a, b);
        if (field(22, 2) == 1) choose(to, a, b);
        if (field(22, 2) == 2) choose(b, a, to);
        if (field(22, 2) == 3) choose(b, to, a);
        return true;
    case 0x06: out_.elementwise(GreaterMask, size, to, a, b); return true;
    case 0x10: out_.elementwise(Add, size, to, a, b); return true;
    case 0x30: out_.elementwise(Subtract, size, to, a, b); return true;
    case 0x31: out_.elementwise(EqualMask, size, to, a, b); return true;
    case 0x11: { // cmtst
        const Register none = computed(EqualMask, size, computed(And, 8, a, b), Source::number(0));
        out_.elementwise(Xor, 8, to, none, Source::number(-1));
        return true;
    }
    case 0x28: { // ushl, which shifts right by a negative count.
        const Register left = computed(And, size, b, Source::number(0xFF));
        const Register negated = computed(Add, size, inverted(b), Source::number(1));
        const Register right = computed(And, size, negated, Source::number(0xFF));
        out_.elementwise(Or, 8, to, computed(ShiftLeft, size, a, left),
                         computed(ShiftRight, size, a, right));
        return true;
    }
    default: return false;
    }
}

bool Lifter::lift_two_registers() {
    const Register to = lanes(rd()), from = lanes(rn());
    const unsigned size = 1U << field(22, 2);
    if (matches(0xBFFFFC00, 0x2E205800)) { // not
        out_.elementwise(Xor, 8, to, from, Source::number(-1));
    } else if (matches(0xBF3FFC00, 0x0E209800)) { // cmeq with zero
        out_.elementwise(EqualMask, size, to, from, Source::number(0));
    } else if (matches(0xBF3FFC00, 0x0E212800)) { // xtn, and xtn2 for the upper half
        out_.permute(to, from, to, [&](unsigned byte) {
            return bit(30) && byte < 8 ? 16 + byte : byte % 8 / size * 2 * size + byte % size;
        });
    } else {
        return false;
    }
    return true;
}

/// uzp, zip and ext.
bool Lifter::lift_rearrangement() {
    const unsigned length = bit(30) ? 16 : 8;
    const unsigned size = 1U << field(22, 2);
    const unsigned part = field(14, 1);
    // From an offset into the two sources laid end to end, which may be 8 bytes each.
    const auto joined = [&](unsigned offset) {
        return (offset / length * 16 + offset % length) % 32;
    };
    const auto permute = [&](auto source_of) {
        out_.permute(lanes(rd()), lanes(rn()), lanes(rm()), source_of);
        return true;
    };
    if (matches(0xBFE08400, 0x2E000000))
        return permute([&](unsigned byte) { return joined(byte + field(11, 4)); });
    if (matches(0xBF20BC00, 0x0E001800))
        return permute(
            [&](unsigned byte) { return joined((2 * (byte / size) + part) * size + byte % size); });
    if (matches(0xBF20BC00, 0x0E003800))
        return permute([&](unsigned byte) {
            return (byte / size % 2 * 16 + part * length / 2 + byte / size / 2 * size +
                    byte % size) %
                   32;
        });
    return false;
}

/// shl, ushr and sshr.
bool Lifter::lift_vector_shift() {
    if (!matches(0x9F800400, 0x0F000400) || field(19, 4) == 0) return false;
    const unsigned size = std::bit_floor(field(19, 4));
    const int64_t amount = field(16, 7);
    if (field(11, 5) == 0)
        out_.elementwise(bit(29) ? ShiftRight : ShiftRightSigned, size, lanes(rd()), lanes(rn()),
                         Source::number(16LL * size - amount));
    else if (field(11, 5) == 10 && !bit(29))
        out_.elementwise(ShiftLeft, size, lanes(rd()), lanes(rn()),
                         Source::number(amount - 8LL * size));
    else
        return false;
    return true;
}

} // namespace simdwheel::arm
