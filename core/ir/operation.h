// The intermediate representation (IR): what instructions do, in terms that suit every processor.
//
// It is exact for the integer instructions that a CPU check may be made of, and for those that move
// pointers. Any other instruction is lifted to "this result is unknown, and depends on these".
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "formats/image.h"
#include "ir/flow.h"
#include "ir/needs.h"

namespace simdwheel {

/// A place for 8 bytes. A vector register takes several in a row, which are called its lanes.
enum class Register : uint8_t {
    // 0 to 31 are the general-purpose registers, by their numbers. On Arm, 31 is sp.
    // On x86, ymm0 to ymm15 have four lanes each. On Arm, v0 to v31 have two.
    FirstLane = 32,
    /// What the last comparison found, with one bit for each `Relation`.
    Flags = 96,
    /// These hold nothing from one instruction to the next.
    FirstTemporary = 97,
    /// The condition of a block's last branch, or the target of its indirect jump or call.
    Decision = 119,
    // As an input, these two stand for the operation's `immediate`.
    Number = 253,
    StaticAddress = 254,
    None = 255,
};

constexpr unsigned general_register_count = 32;
/// Those that hold a value between instructions.
constexpr unsigned machine_register_count = 97;
constexpr unsigned register_count = 120;

constexpr unsigned index_of(Register place) {
    return static_cast<unsigned>(place);
}
constexpr Register general(unsigned number) {
    return static_cast<Register>(number);
}
/// The register `count` places further on, such as the next lane.
constexpr Register operator+(Register first, unsigned count) {
    return static_cast<Register>(index_of(first) + count);
}
constexpr bool is_register(Register place) {
    return index_of(place) < register_count;
}
constexpr bool is_general(Register place) {
    return index_of(place) < general_register_count;
}

/// What a comparison of a with b can find. Each is the number of a bit in `Register::Flags`.
enum class Relation : uint8_t {
    Equal,
    Below,
    BelowOrEqual,
    Less,
    LessOrEqual,
    Negative,
    Overflow,
    /// Never worked out.
    Parity,
};

struct Condition {
    Relation relation = Relation::Equal;
    bool is_negated = false;

    Condition operator!() const { return {relation, !is_negated}; }
    int64_t packed() const { return 2 * static_cast<int64_t>(relation) + is_negated; }
    static Condition unpack(int64_t packed) {
        return {static_cast<Relation>(packed / 2), packed % 2 != 0};
    }
};

/// Inputs are taken at the operation's size, and a result is zero-extended from it.
enum class Opcode : uint8_t {
    Nothing,

    // to = f(a)
    Copy,
    SignExtend, // From `immediate` bytes.
    Extract,    // The bytes from offset `immediate`.
    CountTrailingZeros,
    CountLeadingZeros,
    PopulationCount,
    SwapBytes,
    ReverseBits,
    ResultFlags, // What comparing a with 0 finds of Equal and Negative. The rest is unknown.
    TestFlags,   // 1 if the flags in a meet the condition in `immediate`, and else 0.

    // to = f(a, b)
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    RotateLeft,
    Insert,       // All 8 bytes of a, with `size` bytes of b at offset `immediate`.
    CompareFlags, // The flags of a - b.
    AddFlags,     // The flags of a + b.
    AndFlags,     // The flags of a & b.
    BitFlags,     // Below is bit b of a.
    // These four occur only in `Elementwise`. A comparison gives all ones, or zero.
    EqualMask,
    GreaterMask,
    SaturateSigned,
    SaturateUnsigned,

    CopyAnchor, // to = the address in `immediate`, from which the code reckons others
    Select,     // to = c ? a : b
    Unknown,    // to = something that depends on a and b, which may be None.

    // The address is a + immediate.
    Load,       // to = the bytes there
    Store,      // the bytes there = b
    ReadBlock,  // to = something that depends on the bytes there
    WriteBlock, // the bytes there = something that depends on b
    CopyBytes,  // memcpy(a, b, c * size)
    FillBytes,  // c copies of the `size` bytes of b, at a

    // These work on 16-byte vectors, which they name by their first lanes.
    Elementwise,   // Applies the opcode in c to elements of `size` bytes. b may be a Number.
    Permute,       // `immediate` is the index of a `Permutation`.
    UnknownVector, // `size` lanes of `to` depend on as many of a, b and c, which may be None.

    CompareBytes, // to = memcmp(a, b, c), in 4 bytes
    Cpuid,
    Xgetbv,
    ReadIdRegister, // `immediate` is 8 * CRm + op2.
    SystemCall,
    SetStreaming,  // On Arm: `immediate` says whether SME's streaming mode is now surely on.
    ReadStreaming, // to = SVCR, whose lowest bit says whether it is on
    /// The instruction faults on a CPU that lacks the `Needs` in `immediate`.
    Require,
};

struct Operation {
    Opcode opcode = Opcode::Nothing;
    uint8_t size = 8;
    Register to = Register::None, a = Register::None, b = Register::None, c = Register::None;
    /// The low half of the address of its instruction.
    uint32_t instruction = 0;
    int64_t immediate = 0;

    bool is_vector() const {
        return opcode >= Opcode::Elementwise && opcode <= Opcode::UnknownVector;
    }
    bool accesses_memory() const { return opcode >= Opcode::Load && opcode <= Opcode::FillBytes; }
    /// How many registers from `to` it writes, and from each of its inputs it reads.
    unsigned lanes() const { return opcode == Opcode::UnknownVector ? size : is_vector() ? 2 : 1; }

    template <class Visit>
    void for_each_input(Visit visit) const {
        for (const Register first : {a, b, opcode == Opcode::Elementwise ? Register::None : c})
            if (is_register(first))
                for (unsigned lane = 0; lane < lanes(); lane++)
                    visit(first + lane);
    }

    bool writes(Register place) const { return index_of(place) - index_of(to) < lanes(); }
};

/// For each byte of the result, its source: 0 to 15 in a, 16 to 31 in b, or `zero_byte`.
using Permutation = std::array<uint8_t, 16>;
constexpr uint8_t zero_byte = 0xFF;

/// What lifting one instruction tells about control. The rest is in its operations.
struct Lifted {
    uint8_t length = 0;
    Flow flow = Flow::Next;
    /// Of a direct call, jump or branch.
    Address target = 0;
    /// The bytes of arguments that a return takes off the stack.
    uint16_t popped = 0;
};

/// An input that may be a constant.
struct Source {
    Register place = Register::None;
    int64_t immediate = 0;

    Source(Register from) : place(from) {} // NOLINT(google-explicit-constructor)
    static Source number(int64_t value) { return {Register::Number, value}; }
    static Source address(Address value) {
        return {Register::StaticAddress, static_cast<int64_t>(value)};
    }

private:
    Source(Register kind, int64_t value) : place(kind), immediate(value) {}
};

/// Collects the operations of one instruction after another.
class Emitter {
public:
    std::vector<Operation> operations;
    std::vector<Permutation> permutations;

    void begin_instruction(Address address) {
        instruction_ = static_cast<uint32_t>(address);
        next_temporary_ = Register::FirstTemporary;
    }

    Register temporary(unsigned lanes = 1) {
        // No instruction needs the first of its temporaries by the time it has used them all.
        if (index_of(next_temporary_) + lanes > index_of(Register::Decision))
            next_temporary_ = Register::FirstTemporary;
        const Register first = next_temporary_;
        next_temporary_ = first + lanes;
        return first;
    }

    void add(Operation operation) {
        operation.instruction = instruction_;
        operations.push_back(operation);
    }

    /// to = opcode(a, b). Returns `to`.
    Register emit(Opcode opcode, unsigned size, Register to, Source a, Source b = Register::None) {
        if (!is_register(b.place) && b.place != Register::None) a = in_register(a);
        const int64_t immediate = is_register(a.place) ? b.immediate : a.immediate;
        add({opcode, static_cast<uint8_t>(size), to, a.place, b.place, Register::None, 0,
             immediate});
        return to;
    }

    /// The same, into a new temporary.
    Register compute(Opcode opcode, unsigned size, Source a, Source b = Register::None) {
        return emit(opcode, size, temporary(), a, b);
    }

    /// For the opcodes that use `immediate` for something else than an input.
    Register emit_with(Opcode opcode, unsigned size, Register to, Source a, Source b,
                       int64_t immediate) {
        const Register first = in_register(a);
        const Register second = in_register(b);
        add({opcode, static_cast<uint8_t>(size), to, first, second, Register::None, 0, immediate});
        return to;
    }

    Register in_register(Source source) {
        if (is_register(source.place) || source.place == Register::None) return source.place;
        const Register to = temporary();
        add({Opcode::Copy, 8, to, source.place, Register::None, Register::None, 0,
             source.immediate});
        return to;
    }

    void copy(Register to, Source from, unsigned size = 8) { emit(Opcode::Copy, size, to, from); }
    void copy_anchor(Register to, Address anchor) {
        emit(Opcode::CopyAnchor, 8, to, Source::address(anchor));
    }
    void forget(Register to, unsigned size = 8) { emit(Opcode::Unknown, size, to, Register::None); }

    Register test_flags(Register to, Register flags, Condition condition) {
        return emit_with(Opcode::TestFlags, 1, to, flags, Register::None, condition.packed());
    }

    void select(unsigned size, Register to, Register condition, Source if_set, Source if_clear) {
        const Register a = in_register(if_set);
        const Register b = in_register(if_clear);
        add({Opcode::Select, static_cast<uint8_t>(size), to, a, b, condition});
    }

    void elementwise(Opcode opcode, unsigned element_size, Register to, Register a, Source b) {
        add({Opcode::Elementwise, static_cast<uint8_t>(element_size), to, a, b.place,
             static_cast<Register>(opcode), 0, b.immediate});
    }

    /// `source_of` gives the `Permutation` entry for each byte.
    template <class SourceOf>
    void permute(Register to, Register a, Register b, SourceOf source_of) {
        Permutation permutation;
        for (unsigned byte = 0; byte < 16; byte++)
            permutation[byte] = static_cast<uint8_t>(source_of(byte));
        add({Opcode::Permute, 16, to, a, b, Register::None, 0,
             static_cast<int64_t>(permutations.size())});
        permutations.push_back(permutation);
    }

    void require(Needs needs) {
        if (needs != Needs::Nothing)
            add({.opcode = Opcode::Require, .immediate = static_cast<int64_t>(needs)});
    }

private:
    uint32_t instruction_ = 0;
    Register next_temporary_ = Register::FirstTemporary;
};

/// Appends the operations of the instruction at the start of `code`, which lies at `address`.
Lifted lift_x86(const Image& image, Address address, Bytes code, Emitter& emitter);
Lifted lift_arm(const Image& image, Address address, Bytes code, Emitter& emitter);

} // namespace simdwheel
