// Lifts one x86 instruction to the IR. The integer instructions are in lifter.cpp, and the vector
// instructions in vector_lifter.cpp.
#pragma once

#include <optional>

#include "ir/operation.h"
#include "x86/decoder.h"

namespace simdwheel::x86 {

/// What a mnemonic does, for those that are lifted exactly.
enum class Meaning : uint8_t {
    Unknown,
    Nothing,
    Move,
    MoveSigned,
    LoadAddress,
    Exchange,
    ExchangeAdd,
    CompareExchange,
    Push,
    Pop,
    Leave,
    PushFlags,
    PopFlags,
    Arithmetic,
    WithCarry,
    Compare,
    Test,
    Step,
    Negate,
    Not,
    Multiply,
    Divide,
    Shift,
    FlaglessShift,
    DoubleShift,
    RotateRight,
    AndNot,
    BitTest,
    BitScan,
    Count,
    SetIf,
    MoveIf,
    WidenAccumulator,
    SignToData,
    CopyString,
    FillString,
    CompareString,
    Cpuid,
    Xgetbv,
    SystemCall,
    Interrupt,
    BranchIfCounterZero,
    // Vector instructions.
    MoveVector,
    MoveScalar,
    MoveFloat,
    MoveHalf,
    MoveBetweenHalves,
    Elementwise,
    VectorAndNot,
    VectorShift,
    ShiftBytes,
    UnpackLow,
    UnpackHigh,
    ShuffleDwords,
    ShuffleWords,
    ShuffleFloats,
    Pack,
    Widen,
    Broadcast,
    InsertElement,
    ExtractElement,
    InsertHalf,
    ExtractHalf,
};

struct Semantics {
    Meaning meaning = Meaning::Unknown;
    Opcode opcode = Opcode::Nothing;
    /// An element's size, or whatever else tells the mnemonics of one meaning apart.
    uint8_t detail = 0;
};

/// By the index of each form. In semantics.cpp.
std::vector<Semantics> semantics_of_all_forms();

/// Whether an operand is the thread's list of thread-local blocks on Windows, gs:[58h] or fs:[2Ch].
bool names_thread_blocks(const Image& image, const Instruction& instruction);

class Lifter {
public:
    Lifter(const Image& image, Address address, const Instruction& instruction, Emitter& emitter)
        : image_(image), instruction_(instruction), form_(*instruction.form()), out_(emitter),
          next_(address + instruction.length), word_(image.word_size()) {}

    Lifted lift(Semantics semantics);

private:
    /// A memory operand as a base and a displacement.
    struct MemoryPlace {
        Register base;
        int64_t displacement;
    };

    Operand operand(unsigned index) const { return form_.operand(index); }
    bool is_memory(Operand operand) const;
    unsigned size_of(Operand operand) const;
    uint8_t number_of(Operand operand) const;
    bool is_same_register(Operand first, Operand second) const;

    MemoryPlace memory();
    Source constant(int64_t value, unsigned size, unsigned distance) const;
    Source read(Operand operand);
    void write(Operand operand, Source value);
    /// operand = opcode(a, b)
    void assign(Operand operand, Opcode opcode, Source a, Source b = Register::None);
    void push(Source value, unsigned size);
    Register pop(unsigned size);
    Condition condition() const;

    Lifted lift_control(Semantics semantics);
    void lift_data_movement(Semantics semantics);
    void lift_arithmetic(Semantics semantics);
    void lift_bit_operation(Semantics semantics);
    void lift_binary(Opcode opcode);
    void lift_shift(Semantics semantics);
    void lift_double_shift(Opcode opcode);
    void lift_divide();
    void lift_string(Meaning meaning);
    void lift_string_comparison();
    void lift_unknown();

    // In vector_lifter.cpp.
    /// The first lane of a vector operand, or None for one that the analysis does not hold.
    Register lanes_of(Operand operand) const;
    Register read_vector(Operand operand, unsigned size);
    void write_vector(Operand operand, Register from, unsigned size);
    void clear_upper_lanes(Register first, unsigned size);
    /// Each returns false, having emitted nothing, for a form that it does not know.
    bool lift_vector(Semantics semantics);
    bool lift_vector_move(Semantics semantics);
    bool lift_partial_move(Semantics semantics);
    bool lift_vector_arithmetic(Semantics semantics);
    bool lift_shuffle(Semantics semantics);

    const Image& image_;
    const Instruction& instruction_;
    const Form& form_;
    Emitter& out_;
    Address next_;
    unsigned word_;
    std::optional<MemoryPlace> memory_;
};

} // namespace simdwheel::x86
