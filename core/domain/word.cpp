#include "domain/word.h"

namespace simdwheel {
namespace {

using enum Opcode;

/// The known bits of a number, as in Linux's tristate numbers and LLVM's KnownBits.
struct Known {
    uint64_t bits = 0;
    uint64_t unknown = 0;

    bool is_exact() const { return unknown == 0; }
    uint64_t least() const { return bits; }
    uint64_t most() const { return bits | unknown; }
    Known masked(uint64_t mask) const { return {bits & mask, unknown & mask}; }
    Known extended(unsigned size) const {
        return {static_cast<uint64_t>(sign_extend(bits, 8 * size)),
                static_cast<uint64_t>(sign_extend(unknown, 8 * size))};
    }
};

constexpr Known anything = {0, ~0ULL};

/// Not known, false or true.
using Truth = std::optional<bool>;

Known add(Known a, Known b) {
    const uint64_t least = a.bits + b.bits;
    const uint64_t unknown = ((least + a.unknown + b.unknown) ^ least) | a.unknown | b.unknown;
    return {least & ~unknown, unknown};
}

Known subtract(Known a, Known b) {
    const uint64_t difference = a.bits - b.bits;
    const uint64_t unknown =
        ((difference + a.unknown) ^ (difference - b.unknown)) | a.unknown | b.unknown;
    return {difference & ~unknown, unknown};
}

Known multiply(Known a, Known b) {
    if (a.is_exact() && b.is_exact()) return {a.bits * b.bits};
    // lea eax, [rsi + rsi] is a shift.
    if (b.is_exact() && std::has_single_bit(b.bits)) return {a.bits * b.bits, a.unknown * b.bits};
    const unsigned zeros = std::countr_zero(a.most()) + std::countr_zero(b.most());
    return {0, low_bits(std::bit_width(a.most()) + std::bit_width(b.most())) & ~low_bits(zeros)};
}

Known bitwise_and(Known a, Known b) {
    return {a.bits & b.bits, a.most() & b.most() & ~(a.bits & b.bits)};
}

Known shift(Opcode opcode, unsigned size, Known a, Known count) {
    const unsigned width = 8 * size;
    if (!count.is_exact())
        return opcode == ShiftRight ? Known{0, low_bits(std::bit_width(a.most()))}
               : a.most() == 0      ? a
                                    : anything;
    const auto shifted = [&](uint64_t value) -> uint64_t {
        if (opcode == ShiftRightSigned)
            return sign_extend(value, width) >> std::min<uint64_t>(count.bits, 63);
        if (opcode == RotateLeft)
            return count.bits % width == 0
                       ? value
                       : value << count.bits % width | value >> (width - count.bits % width);
        if (count.bits >= width) return 0;
        return opcode == ShiftLeft ? value << count.bits : value >> count.bits;
    };
    return {shifted(a.bits), shifted(a.unknown)};
}

uint64_t reversed(uint64_t value, unsigned size, unsigned group) {
    uint64_t result = 0;
    for (unsigned bit = 0; bit < 8 * size; bit += group)
        result = result << group | (value >> bit & low_bits(group));
    return result;
}

Known count_bits(Opcode opcode, unsigned size, Known a) {
    const auto count = [&](uint64_t value) -> uint64_t {
        if (opcode == PopulationCount) return std::popcount(value);
        if (opcode == CountLeadingZeros) return 8ULL * size - std::bit_width(value);
        return std::min<unsigned>(std::countr_zero(value), 8 * size);
    };
    // Each count is monotonic in the set of bits.
    return count(a.least()) == count(a.most()) ? Known{count(a.least())} : Known{0, 0x7F};
}

Truth are_equal(Known a, Known b) {
    if (((a.bits ^ b.bits) & ~a.unknown & ~b.unknown) != 0) return false;
    return a.is_exact() && b.is_exact() ? Truth(true) : std::nullopt;
}

Truth is_below(Known a, Known b) {
    if (a.most() < b.least()) return true;
    return a.least() >= b.most() ? Truth(false) : std::nullopt;
}

Truth is_less(unsigned size, Known a, Known b) {
    const uint64_t sign = 1ULL << (8 * size - 1);
    const auto biased = [&](Known value) {
        return Known{(value.bits ^ sign) & ~value.unknown, value.unknown};
    };
    return is_below(biased(a), biased(b));
}

Truth bit_of(Known value, unsigned bit) {
    return (value.unknown >> bit & 1) != 0 ? std::nullopt : Truth((value.bits >> bit & 1) != 0);
}

Truth negation(Truth truth) {
    return truth ? Truth(!*truth) : truth;
}

Truth either(Truth first, Truth second) {
    if (first == true || second == true) return true;
    return first && second ? Truth(false) : std::nullopt;
}

/// The value of `Register::Flags`, in which each relation is unknown until it is set.
struct Flags : Known {
    Flags() : Known{0, 0xFF} {}

    Flags& set(Relation relation, Truth truth) {
        if (!truth) return *this;
        unknown &= ~(1ULL << static_cast<unsigned>(relation));
        bits |= static_cast<uint64_t>(*truth) << static_cast<unsigned>(relation);
        return *this;
    }
};

Flags result_flags(unsigned size, Known result) {
    return Flags()
        .set(Relation::Equal, are_equal(result, {}))
        .set(Relation::Negative, bit_of(result, 8 * size - 1));
}

Flags compare_flags(unsigned size, Known a, Known b) {
    const Truth equal = are_equal(a, b);
    const Truth less = is_less(size, a, b);
    const Truth negative = bit_of(subtract(a, b), 8 * size - 1);
    return Flags()
        .set(Relation::Equal, equal)
        .set(Relation::Below, is_below(a, b))
        .set(Relation::BelowOrEqual, negation(is_below(b, a)))
        .set(Relation::Less, less)
        .set(Relation::LessOrEqual, negation(is_less(size, b, a)))
        .set(Relation::Negative, negative)
        .set(Relation::Overflow, less && negative ? Truth(*less != *negative) : std::nullopt);
}

Flags add_flags(unsigned size, Known a, Known b) {
    const Known sum = add(a, b).masked(low_bytes(size));
    Flags flags = result_flags(size, sum);
    if (!a.is_exact() || !b.is_exact()) return flags;
    const bool overflow = (((a.bits ^ sum.bits) & (b.bits ^ sum.bits)) >> (8 * size - 1)) != 0;
    const bool less = (sum.bits >> (8 * size - 1) != 0) != overflow;
    return flags.set(Relation::Below, sum.bits < a.bits)
        .set(Relation::BelowOrEqual, sum.bits < a.bits || sum.bits == 0)
        .set(Relation::Less, less)
        .set(Relation::LessOrEqual, less || sum.bits == 0)
        .set(Relation::Overflow, overflow);
}

Flags logical_flags(unsigned size, Known result) {
    const Truth zero = are_equal(result, {});
    const Truth negative = bit_of(result, 8 * size - 1);
    return result_flags(size, result)
        .set(Relation::Below, false)
        .set(Relation::Overflow, false)
        .set(Relation::BelowOrEqual, zero)
        .set(Relation::Less, negative)
        .set(Relation::LessOrEqual, either(zero, negative));
}

Known from_truth(Truth truth, uint64_t if_true) {
    return truth ? Known{*truth ? if_true : 0} : Known{0, if_true};
}

Known saturate(Opcode opcode, unsigned size, Known a) {
    const int64_t most =
        static_cast<int64_t>(low_bits(4 * size - (opcode == SaturateSigned ? 1 : 0)));
    if (a.most() <= static_cast<uint64_t>(most)) return a;
    if (!a.is_exact()) return anything.masked(low_bits(4 * size));
    const int64_t clamped = std::clamp<int64_t>(sign_extend(a.bits, 8 * size),
                                                opcode == SaturateSigned ? -most - 1 : 0, most);
    return {static_cast<uint64_t>(clamped) & low_bits(4 * size)};
}

Known on_numbers(Opcode opcode, unsigned size, Known whole_a, Known whole_b, int64_t immediate) {
    const uint64_t mask = low_bytes(size);
    const Known a = whole_a.masked(mask), b = whole_b.masked(mask);
    const unsigned byte_shift = 8 * static_cast<unsigned>(immediate) & 63;
    switch (opcode) {
    case Copy: return a;
    case SignExtend: return a.extended(static_cast<unsigned>(std::clamp<int64_t>(immediate, 1, 8)));
    case Extract: return {whole_a.bits >> byte_shift, whole_a.unknown >> byte_shift};
    case Insert: {
        const Known rest = whole_a.masked(~(mask << byte_shift));
        return {rest.bits | b.bits << byte_shift, rest.unknown | b.unknown << byte_shift};
    }
    case CountTrailingZeros:
    case CountLeadingZeros:
    case PopulationCount: return count_bits(opcode, size, a);
    case SwapBytes: return {reversed(a.bits, size, 8), reversed(a.unknown, size, 8)};
    case ReverseBits: return {reversed(a.bits, size, 1), reversed(a.unknown, size, 1)};
    case ResultFlags: return result_flags(size, a);
    case TestFlags: {
        const Condition condition = Condition::unpack(immediate);
        const Truth truth = bit_of(a, static_cast<unsigned>(condition.relation));
        return from_truth(condition.is_negated ? negation(truth) : truth, 1);
    }
    case Add: return add(a, b);
    case Subtract: return subtract(a, b);
    case Multiply: return multiply(a, b);
    case Divide:
    case Remainder:
        if (!a.is_exact() || !b.is_exact() || b.bits == 0) return anything;
        return {opcode == Divide ? a.bits / b.bits : a.bits % b.bits};
    case And: return bitwise_and(a, b);
    case Or: return {a.bits | b.bits, (a.unknown | b.unknown) & ~(a.bits | b.bits)};
    case Xor: return {(a.bits ^ b.bits) & ~(a.unknown | b.unknown), a.unknown | b.unknown};
    case ShiftLeft:
    case ShiftRight:
    case ShiftRightSigned:
    case RotateLeft: return shift(opcode, size, a, b);
    case CompareFlags: return compare_flags(size, a, b);
    case AddFlags: return add_flags(size, a, b);
    case AndFlags: return logical_flags(size, bitwise_and(a, b));
    case BitFlags: return Flags().set(Relation::Below, bit_of(shift(ShiftRight, size, a, b), 0));
    case EqualMask: return from_truth(are_equal(a, b), mask);
    case GreaterMask: return from_truth(is_less(size, b, a), mask);
    case SaturateSigned:
    case SaturateUnsigned: return saturate(opcode, size, a);
    default: return anything;
    }
}

bool gives_flags(Opcode opcode) {
    return opcode == ResultFlags || (opcode >= CompareFlags && opcode <= BitFlags);
}

bool has_known_address(const Word& word) {
    return word.base == Base::Static && is_fixed(word.origin);
}

/// What is known of a word as a plain number.
Known number_of(const Word& word) {
    if (word.is_number()) return {word.bits, word.unknown};
    return has_known_address(word) ? add({run_time_number(word.origin)}, {word.bits, word.unknown})
                                   : anything;
}

Word displaced(Word pointer, Known distance) {
    // The first constant that is added to an anchor names the object:  adrp x0, table;  add x0, x0,
    // :lo12:table
    const bool names_object = pointer.has(Anchor) || (pointer.base == Base::Stack &&
                                                      pointer.is_exact() && !pointer.has(Shrunk));
    if (distance.is_exact() && names_object) {
        pointer.origin += distance.bits;
        return pointer.without(Anchor);
    }
    const Known offset = add({pointer.bits, pointer.unknown}, distance);
    pointer.bits = offset.bits;
    pointer.unknown = offset.unknown;
    if (pointer.base == Base::Static && distance.is_exact() &&
        static_cast<int64_t>(distance.bits) < 0)
        pointer.marks |= static_cast<int64_t>(offset.bits) < 0 ? Falling | Fallen : Falling;
    return pointer;
}

/// GCC keeps the address of a variable-length array in units of its element:
///
///     lsr x2, sp, #2;  str w0, [x1, x2, lsl #2]
std::optional<Word> shifted_stack_address(Opcode opcode, Word pointer, Known count) {
    constexpr uint64_t most_bits = 4;
    if (pointer.base != Base::Stack || !count.is_exact() || count.bits > most_bits)
        return std::nullopt;
    if (count.bits == 0) return pointer;
    if (opcode == ShiftRight && pointer.is_exact() && !pointer.has(Shrunk))
        return Word::stack(pointer.stack_offset() & -(1LL << count.bits)).with(Shrunk);
    if (opcode != ShiftLeft || !pointer.has(Shrunk)) return std::nullopt;
    return displaced(Word::stack(static_cast<int64_t>(pointer.origin)),
                     {pointer.bits << count.bits, pointer.unknown << count.bits});
}

/// Compares a pointer or a Python object with something, where that can be done.
std::optional<Known> pointer_flags(Opcode opcode, Width width, const Word& a, const Word& b) {
    if (width.size < width.pointer_size) return std::nullopt;
    // No object lies in the first page, or in the last.
    constexpr uint64_t page = 0x1000;
    const auto is_no_address = [&](const Word& word) {
        return word.is_number() && word.is_exact() &&
               ((word.bits + page) & low_bytes(width.size)) < 2 * page;
    };
    if (opcode == ResultFlags || (opcode == AndFlags && a == b))
        return Flags().set(Relation::Equal, false);
    if (opcode != CompareFlags) return std::nullopt;
    if (is_no_address(a) || is_no_address(b)) return Flags().set(Relation::Equal, false);
    if (!a.is_pointer() || !b.is_pointer()) return std::nullopt;
    if (a.base != b.base) return Flags().set(Relation::Equal, false);
    if (!a.is_exact() || !b.is_exact()) return std::nullopt;
    if (a.base == Base::Static && a.target() >> module_shift != b.target() >> module_shift)
        return Flags().set(Relation::Equal, false);
    constexpr uint64_t middle = 1ULL << 62;
    return compare_flags(8, {a.target() + middle}, {b.target() + middle});
}

/// The result where it is a pointer again, or the exact distance between two.
std::optional<Word> on_pointers(Opcode opcode, Width width, const Word& a, const Word& b,
                                int64_t immediate) {
    const unsigned size = width.size;
    if (size < width.pointer_size && !(size == 4 && (has_known_address(a) || has_known_address(b))))
        return std::nullopt;
    if (opcode == Copy || (opcode == Extract && immediate == 0) ||
        (opcode == SignExtend && has_known_address(a) && immediate >= 4))
        return a;
    if (opcode == Insert && size == 8) return b;
    if (opcode == Add && a.is_number() && b.is_pointer())
        return displaced(b, number_of(a).extended(size));
    if (!a.is_pointer()) return std::nullopt;
    if (opcode == Subtract && a.base == b.base && a.is_exact() && b.is_exact() &&
        (a.base == Base::Stack || a.target() >> module_shift == b.target() >> module_shift))
        return Word::number((a.target() - b.target()) & low_bytes(size));
    if (!b.is_number()) return std::nullopt;
    const Known operand = number_of(b).extended(size);
    if (opcode == Add) return displaced(a, operand);
    if (opcode == Subtract) return displaced(a, subtract({}, operand));
    if (opcode == ShiftLeft || opcode == ShiftRight)
        return shifted_stack_address(opcode, a, operand);
    // A frame is realigned by `and rsp, -32`, and a field in it is then addressed by `or rax, 8`.
    constexpr int64_t largest_alignment = 0x1000;
    const auto mask = static_cast<int64_t>(operand.bits);
    const bool aligns = opcode == And && mask < 0 && mask >= -largest_alignment;
    const bool adds = opcode == Or && mask >= 0 && mask < 64;
    if (!operand.is_exact() || !(aligns || adds)) return std::nullopt;
    if (a.base == Base::Stack && a.is_exact())
        return Word::stack(aligns ? a.stack_offset() & mask : a.stack_offset() | mask);
    return displaced(a.without(Anchor), anything);
}

} // namespace

Word apply(Opcode opcode, Width width, const Word& a, const Word& b, int64_t immediate) {
    constexpr Marks inherited = Tainted | Obscure | Doubtful | Initial | Sample | Blended;
    const uint64_t mask = opcode == Insert      ? ~0ULL
                          : gives_flags(opcode) ? 0xFF
                                                : low_bytes(width.size);
    std::optional<Word> result;
    std::optional<Known> known;
    if (!a.is_number() || !b.is_number()) {
        if (gives_flags(opcode))
            known = pointer_flags(opcode, width, a, b);
        else
            result = on_pointers(opcode, width, a, b, immediate);
    }
    if (!result) {
        if (!known) known = on_numbers(opcode, width.size, number_of(a), number_of(b), immediate);
        if (gives_flags(opcode) && (a.has(Sample) || b.has(Sample))) known = anything;
        result = Word{.bits = known->bits & mask, .unknown = known->unknown & mask};
    }
    result->marks =
        (result->marks & (Anchor | Falling | Fallen | Shrunk)) | ((a.marks | b.marks) & inherited);
    if (a.has(Initial) && b.has(Initial) && a.cause != b.cause) result->marks |= Blended;
    if (result->is_exact()) result->marks &= ~Obscure;
    if (result->is_number() && result->unknown == mask && !result->has(Obscure)) result->marks = 0;
    result->cause =
        result->is_exact() && !result->has(Initial) ? Cause() : std::max(a.cause, b.cause);
    if (result->cause.kind() == CauseKind::Clobbered) result->cause = {};
    return *result;
}

bool keeps_pointer(Opcode opcode, const Word& input, const Word& result) {
    // Testing the low bits, as for alignment, leaves too little to make a pointer of.
    constexpr uint64_t largest_test = 0xFFF;
    // Each ELF binary measures its empty table of transactional clones, which lies where .bss
    // starts.
    const bool is_distance = opcode == Subtract &&
                             (input.base == Base::Stack || (result.is_exact() && result.bits == 0));
    return result.is_pointer() || gives_flags(opcode) || is_distance ||
           (opcode == And && (result.bits | result.unknown) <= largest_test);
}

Word merge(const Word& a, const Word& b) {
    Word merged = a;
    merged.unknown = a.unknown | b.unknown | (a.bits ^ b.bits);
    if (a.origin != b.origin) {
        merged.origin = static_cast<uint64_t>(std::min(a.stack_offset(), b.stack_offset()));
        merged.unknown = ~0ULL;
    }
    merged.bits &= ~merged.unknown;
    merged.cause = std::max(a.cause, b.cause);
    merged.marks = ((a.marks | b.marks) & (Tainted | Obscure | Sample | Falling | Fallen)) |
                   (a.marks & b.marks);
    // Which of the two it is may be for the CPU to say.
    if (!merged.is_exact() && (a.has(Tainted | Doubtful) || b.has(Tainted | Doubtful)))
        merged.marks |= Obscure;
    return merged;
}

} // namespace simdwheel
