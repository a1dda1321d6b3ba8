// One disjunct of an abstract value: a number with known bits, or a pointer with a known-bits
// offset.
#pragma once

#include "formats/image.h"
#include "ir/operation.h"
#include "support/bits.h"

namespace simdwheel {

/// Where unknown bits came from. Of two causes, an operation keeps the later in this list.
enum class CauseKind : uint8_t {
    /// Nothing that more analysis could tell: input, or the result of a system library.
    Platform,
    /// A register that a call has left with no meaning.
    Clobbered,
    /// A load through an unknown pointer. The address is that of the instruction.
    Heap,
    /// The result of the function at the address, which was not evaluated.
    Result,
    /// The variable at the address, which is not tracked. The detail is its size.
    Static,
    /// An argument of the function at the address. The detail is its position.
    Argument,
};

/// A hint for refinement about what to analyse next. For an initial word, it is the variable.
class Cause {
public:
    static constexpr unsigned width = 58;
    static constexpr unsigned largest_detail = 15;

    constexpr Cause() = default;
    constexpr explicit Cause(CauseKind kind, Address address = 0, unsigned detail = 0)
        : packed_(static_cast<uint64_t>(kind) << 55 |
                  static_cast<uint64_t>(std::min(detail, largest_detail)) << 51 |
                  (address & low_bits(51))) {}
    static constexpr Cause unpack(uint64_t packed) {
        Cause cause;
        cause.packed_ = packed;
        return cause;
    }

    constexpr uint64_t packed() const { return packed_; }
    constexpr CauseKind kind() const { return static_cast<CauseKind>(packed_ >> 55); }
    constexpr Address address() const { return packed_ & low_bits(51); }
    constexpr unsigned detail() const { return packed_ >> 51 & largest_detail; }
    /// For the kind `Static`.
    constexpr Range variable() const { return {address(), address() + detail()}; }
    constexpr bool can_be_refined() const { return kind() >= CauseKind::Heap; }
    constexpr auto operator<=>(const Cause&) const = default;

private:
    uint64_t packed_ = 0;
};

enum class Base : uint8_t {
    Number,
    /// The origin is an address in the program.
    Static,
    /// The origin is an offset from where the evaluated function's stack arguments start.
    Stack,
    /// A Python integer or boolean, whose number the bits give.
    Boxed,
};

using Marks = uint16_t;
enum Mark : Marks {
    /// It depends on what the CPU answered.
    Tainted = 1,
    /// Its unknown bits may depend on the CPU, so a branch on them is not sure to go both ways.
    Obscure = 2,
    /// It may exist only because the analysis over-approximates.
    Doubtful = 4,
    /// It comes from what the file holds for a variable that may have been set by now.
    Initial = 8,
    /// A compare or a conditional move has used it, which is probably all that it was loaded for.
    Spent = 16,
    /// An address from which others are reckoned: an Arm page, the GOT, or a PE image's base.
    Anchor = 32,
    /// It stands for any number of command-line arguments, so no comparison with it is decided.
    Sample = 64,
    /// It is initial, and may come from another variable than the one that its cause names.
    Blended = 128,
    /// It is a static pointer that has been stepped downward, and so may lie before its origin.
    Falling = 256,
    /// It has been seen to lie there, and so may be in the object before.
    Fallen = 512,
    /// It is an address on the stack that has been shifted right, and is to be shifted back.
    Shrunk = 1024,
};

struct Word {
    /// What a pointer was derived from. It points `bits` further on.
    uint64_t origin = 0;
    /// Zero wherever `unknown` is set.
    uint64_t bits = 0;
    uint64_t unknown = 0;
    Cause cause = {};
    Base base = Base::Number;
    Marks marks = 0;

    static Word number(uint64_t value, Marks marks = 0) { return {.bits = value, .marks = marks}; }
    static Word any(unsigned size, Cause cause = {}, Marks marks = 0) {
        return {.unknown = low_bytes(size), .cause = cause, .marks = marks};
    }
    static Word address(Address value, Marks marks = 0) {
        return {.origin = value, .base = Base::Static, .marks = marks};
    }
    static Word stack(int64_t offset) {
        return {.origin = static_cast<uint64_t>(offset), .base = Base::Stack};
    }

    bool has(Marks any_of) const { return (marks & any_of) != 0; }
    Word with(Marks added) const {
        return {origin, bits, unknown, cause, base, static_cast<Marks>(marks | added)};
    }
    Word without(Marks removed) const {
        return {origin, bits, unknown, cause, base, static_cast<Marks>(marks & ~removed)};
    }

    /// This word, when a condition or a pointer that may be initial has selected it.
    Word selected_by(const Word& selector) const {
        if (!selector.has(Initial)) return *this;
        Word selected = with(selector.marks & Blended);
        if (has(Initial)) return cause == selector.cause ? selected : selected.with(Blended);
        selected.cause = selector.cause;
        return selected;
    }

    /// This number, once a branch has shown that it has `value` in the bits of `mask`. If that
    /// settles a word that was obscure, it is not sure that any CPU gives it.
    Word assuming(uint64_t value, uint64_t mask) const {
        Word narrowed = *this;
        narrowed.bits = (bits & ~mask) | value;
        narrowed.unknown &= ~mask;
        if (!narrowed.is_exact()) return narrowed;
        narrowed.cause = {};
        return has(Obscure) ? narrowed.without(Obscure).with(Doubtful) : narrowed;
    }

    bool is_exact() const { return unknown == 0; }
    bool is_number() const { return base == Base::Number; }
    bool is_pointer() const { return base == Base::Static || base == Base::Stack; }
    /// A number of which not even the lowest byte tells anything.
    bool is_vague() const { return is_number() && (unknown & 0xFF) == 0xFF; }
    /// Where an exact pointer points.
    Address target() const { return origin + bits; }
    int64_t stack_offset() const { return static_cast<int64_t>(is_exact() ? target() : origin); }

    auto operator<=>(const Word&) const = default;
};

/// What an operation is applied at.
struct Width {
    uint8_t size = 8;
    /// The size of a pointer on the architecture.
    uint8_t pointer_size = 8;
};

/// The result of an opcode from `Copy` to `SaturateUnsigned`, or of `Unknown`.
Word apply(Opcode opcode, Width width, const Word& a, const Word& b, int64_t immediate);

/// Whether a result still tells where its pointer input points, or could never be used to get
/// there.
bool keeps_pointer(Opcode opcode, const Word& input, const Word& result);

/// The least word that covers two with the same base. Static pointers must have the same origin.
Word merge(const Word& a, const Word& b);

} // namespace simdwheel
