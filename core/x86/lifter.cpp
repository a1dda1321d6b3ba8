#include "x86/lifter.h"

#include <utility>

#include "support/bits.h"
#include "x86/thunks.h"

namespace simdwheel::x86 {
namespace {

using enum Opcode;

} // namespace

bool names_thread_blocks(const Image& image, const Instruction& instruction) {
    const bool is_wide = image.word_size() == 8;
    return image.thread_blocks != 0 && instruction.base == no_register &&
           instruction.segment == (is_wide ? Segment::Gs : Segment::Fs) &&
           instruction.displacement == (is_wide ? 0x58 : 0x2C);
}

bool Lifter::is_memory(Operand operand) const {
    return instruction_.has_memory &&
           (operand.place == Place::Rm || operand.place == Place::Offset ||
            operand.place == Place::Gather);
}

unsigned Lifter::size_of(Operand operand) const {
    return is_memory(operand) ? form_.memory_size : operand.size();
}

uint8_t Lifter::number_of(Operand operand) const {
    switch (operand.place) {
    case Place::Reg: return instruction_.reg;
    case Place::Vvvv: return instruction_.vvvv;
    case Place::Is4: return instruction_.immediate >> 4 & (word_ == 8 ? 15 : 7);
    case Place::Accumulator: return Rax;
    case Place::Counter: return Rcx;
    case Place::Data: return Rdx;
    case Place::Rm:
    case Place::Opcode: return instruction_.has_memory ? no_register : instruction_.rm;
    default: return no_register;
    }
}

bool Lifter::is_same_register(Operand first, Operand second) const {
    return number_of(first) != no_register && number_of(first) == number_of(second);
}

/// In a binary at a fixed address, a constant that lies within the binary is taken for an address.
/// It still acts as its number in arithmetic.
/// A number in the instruction, which starts `distance` bytes before its end.
Source Lifter::constant(int64_t value, unsigned size, unsigned distance) const {
    if (size < 4) return Source::number(value);
    Address address = image_.relocated_at(next_ - distance);
    if (address == 0) address = image_.address_of_number(value & low_bytes(word_));
    return address != 0 ? Source::address(address) : Source::number(value);
}

Lifter::MemoryPlace Lifter::memory() {
    if (memory_) return *memory_;
    const Instruction& at = instruction_;
    Source base = general(at.base);
    int64_t displacement = at.displacement;
    if (at.base == rip) {
        base = Source::address(next_ + displacement);
        displacement = 0;
    } else if (const Source start = constant(displacement, at.has_long_displacement ? 4 : 1,
                                             at.displacement_distance());
               at.base == no_register || start.place == Register::StaticAddress) {
        base = at.base == no_register ? start : out_.compute(Add, word_, general(at.base), start);
        displacement = 0;
    }
    if (at.index != no_register && at.index == at.base && base.place == general(at.base) &&
        !at.facts->has_vector_index) {
        // lea eax, [rdx + rdx] is a product, whose lowest bit is known.
        base =
            out_.compute(Opcode::Multiply, word_, base, Source::number((1 << at.scale_shift) + 1));
    } else if (at.index != no_register) {
        // The displacement goes on first, as in [rbx + 4*rax + table - GOT] it names the object.
        // But where the index is not scaled, it may be that which holds the GOT or the image base.
        const bool may_index_by_base = (image_.format == Format::Pe || word_ == 4) &&
                                       at.scale_shift == 0 && at.has_long_displacement &&
                                       at.base != Rsp && at.base != Rbp;
        if (displacement != 0 && !may_index_by_base)
            base = out_.compute(Add, word_, base, Source::number(std::exchange(displacement, 0)));
        Register index = general(at.index);
        if (at.facts->has_vector_index)
            index = out_.compute(Unknown, word_, Register::None);
        else if (at.scale_shift != 0)
            index = out_.compute(ShiftLeft, word_, index, Source::number(at.scale_shift));
        base = out_.compute(Add, word_, base, index);
    }
    if (base.place == Register::StaticAddress)
        memory_ = {base.place, base.immediate};
    else
        memory_ = {out_.in_register(base), displacement};
    return *memory_;
}

Source Lifter::read(Operand operand) {
    if (operand.place == Place::One) return Source::number(1);
    if (operand.place == Place::Immediate)
        return constant(instruction_.immediate, operand.size(), instruction_.immediate_distance());
    if (is_memory(operand)) {
        if (names_thread_blocks(image_, instruction_)) return Source::address(image_.thread_blocks);
        // On Linux, fs:[0] holds the thread pointer, which the analysis puts at 0.
        if (instruction_.segment != Segment::Default && instruction_.base == no_register &&
            instruction_.index == no_register && instruction_.displacement == 0 &&
            image_.format == Format::Elf)
            return Source::number(0);
        const MemoryPlace place = memory();
        const Register to = out_.temporary();
        out_.add({Load, static_cast<uint8_t>(std::min(size_of(operand), 8U)), to, place.base,
                  Register::None, Register::None, 0, place.displacement});
        return to;
    }
    const uint8_t number = number_of(operand);
    if (number == no_register) return out_.compute(Unknown, word_, Register::None);
    if (operand.kind == 'b' && !instruction_.has_rex && number >= 4)
        return out_.emit_with(Extract, 1, out_.temporary(), general(number - 4), Register::None, 1);
    return general(number);
}

void Lifter::write(Operand operand, Source value) {
    const unsigned size = size_of(operand);
    if (is_memory(operand)) {
        const MemoryPlace place = memory();
        out_.add({Store, static_cast<uint8_t>(size), Register::None, place.base,
                  out_.in_register(value), Register::None, 0, place.displacement});
        return;
    }
    const uint8_t number = number_of(operand);
    // It is a segment or control register, of which nothing is kept.
    if (number == no_register) return;
    if (size >= 4) return out_.copy(general(number), value, size);
    const bool is_high = size == 1 && !instruction_.has_rex && number >= 4;
    const Register whole = general(is_high ? number - 4 : number);
    out_.emit_with(Insert, size, whole, whole, value, is_high);
}

void Lifter::assign(Operand operand, Opcode opcode, Source a, Source b) {
    const unsigned size = size_of(operand);
    if (size >= 4 && !is_memory(operand))
        out_.emit(opcode, size, general(number_of(operand)), a, b);
    else
        write(operand, out_.compute(opcode, size, a, b));
}

void Lifter::push(Source value, unsigned size) {
    const Register stack = general(Rsp);
    out_.add({Store, static_cast<uint8_t>(size), Register::None, stack, out_.in_register(value),
              Register::None, 0, -static_cast<int64_t>(size)});
    out_.emit(Subtract, word_, stack, stack, Source::number(size));
}

Register Lifter::pop(unsigned size) {
    const Register value = out_.compute(Load, size, general(Rsp));
    out_.emit(Add, word_, general(Rsp), general(Rsp), Source::number(size));
    return value;
}

/// jcc, setcc and cmovcc have their condition in the low four bits of the opcode.
Condition Lifter::condition() const {
    constexpr std::array<Relation, 8> relations = {
        Relation::Overflow, Relation::Below,  Relation::Equal, Relation::BelowOrEqual,
        Relation::Negative, Relation::Parity, Relation::Less,  Relation::LessOrEqual};
    return {relations[form_.opcode >> 1 & 7], (form_.opcode & 1) != 0};
}

Lifted Lifter::lift(Semantics semantics) {
    if (form_.flow != Flow::Next) return lift_control(semantics);
    const Meaning meaning = semantics.meaning;
    if (meaning == Meaning::Interrupt && (instruction_.immediate & 0xFF) != 0x80)
        return {instruction_.length, Flow::Stop}; // Such as Windows' __fastfail.
    if (meaning >= Meaning::MoveVector) {
        if (!lift_vector(semantics)) lift_unknown();
    } else if (meaning >= Meaning::Move && meaning <= Meaning::PopFlags) {
        lift_data_movement(semantics);
    } else if (meaning >= Meaning::Arithmetic && meaning <= Meaning::RotateRight) {
        lift_arithmetic(semantics);
    } else if (meaning >= Meaning::AndNot && meaning <= Meaning::SignToData) {
        lift_bit_operation(semantics);
    } else if (meaning == Meaning::CopyString || meaning == Meaning::FillString) {
        lift_string(meaning);
    } else if (meaning == Meaning::CompareString) {
        instruction_.has_repe ? lift_string_comparison() : lift_unknown();
    } else if (meaning == Meaning::Cpuid) {
        const Register first = out_.temporary(4);
        out_.add({Opcode::Cpuid, 4, first, general(Rax), general(Rcx)});
        const std::array<uint8_t, 4> outputs = {Rax, Rbx, Rcx, Rdx};
        for (unsigned index = 0; index < 4; index++)
            out_.copy(general(outputs[index]), first + index, 4);
    } else if (meaning == Meaning::Xgetbv) {
        const Register both = out_.compute(Opcode::Xgetbv, 8, general(Rcx));
        out_.copy(general(Rax), both, 4);
        out_.emit_with(Extract, 4, general(Rdx), both, Register::None, 4);
    } else if (meaning == Meaning::SystemCall || meaning == Meaning::Interrupt) {
        out_.add({Opcode::SystemCall, 8, general(Rax), general(Rax)});
        if (meaning == Meaning::SystemCall) out_.forget(general(Rcx)), out_.forget(general(R11));
    } else if (meaning != Meaning::Nothing) {
        lift_unknown();
    }
    return {instruction_.length};
}

Lifted Lifter::lift_control(Semantics semantics) {
    if (const std::optional<Retpoline> retpoline = retpoline_behind(image_, instruction_, next_)) {
        if (retpoline->flow != Flow::Return)
            out_.copy(Register::Decision, general(retpoline->target), word_);
        return {instruction_.length, retpoline->flow};
    }
    Lifted lifted = {instruction_.length, form_.flow, next_ + instruction_.immediate};
    switch (form_.flow) {
    case Flow::Branch:
        if (semantics.meaning == Meaning::BranchIfCounterZero) {
            const Register flags = out_.compute(AndFlags, word_, general(Rcx), general(Rcx));
            out_.test_flags(Register::Decision, flags, {Relation::Equal});
        } else if (form_.opcode >> 4 == (form_.map == 0 ? 7 : 8)) {
            out_.test_flags(Register::Decision, Register::Flags, condition());
        } else { // loop and xbegin
            lift_unknown();
            out_.forget(Register::Decision, 1);
        }
        break;
    case Flow::Call:
        // Position-independent 32-bit code calls only to learn its own address.
        if (lifted.target == next_ && word_ == 4) {
            const Register own_address = out_.temporary();
            out_.copy_anchor(own_address, next_);
            push(own_address, word_);
            lifted.flow = Flow::Next;
        } else if (const auto number = pc_thunk_register(image_, lifted.target)) {
            out_.copy_anchor(general(*number), next_);
            lifted.flow = Flow::Next;
        }
        break;
    case Flow::IndirectCall:
    case Flow::IndirectJump: out_.copy(Register::Decision, read(operand(0)), word_); break;
    case Flow::Return: lifted.popped = static_cast<uint16_t>(instruction_.immediate); break;
    default: break;
    }
    return lifted;
}

void Lifter::lift_data_movement(Semantics semantics) {
    const Operand to = operand(0);
    const Operand from = operand(1);
    switch (semantics.meaning) {
    case Meaning::Move: {
        Source value = read(from);
        const bool widens =
            !is_memory(from) && from.place != Place::Immediate && size_of(from) < size_of(to);
        if (widens && size_of(to) >= 4)
            return out_.copy(general(number_of(to)), value, size_of(from));
        if (widens) value = out_.compute(Copy, size_of(from), value);
        return write(to, value);
    }
    case Meaning::MoveSigned:
        return write(to, out_.emit_with(SignExtend, size_of(to), out_.temporary(), read(from),
                                        Register::None, size_of(from)));
    case Meaning::LoadAddress: {
        const MemoryPlace place = memory();
        if (place.base == Register::StaticAddress)
            return write(to, Source::address(place.displacement));
        return assign(to, Add, place.base, Source::number(place.displacement));
    }
    case Meaning::Exchange:
    case Meaning::ExchangeAdd: {
        const Register first = out_.compute(Copy, size_of(to), read(to));
        Register second = out_.compute(Copy, size_of(to), read(from));
        if (semantics.meaning == Meaning::ExchangeAdd) {
            out_.emit(AddFlags, size_of(to), Register::Flags, first, second);
            second = out_.compute(Add, size_of(to), first, second);
        }
        write(to, second);
        return write(from, first);
    }
    case Meaning::CompareExchange: {
        // Rust's ring publishes its answer so:  xor eax, eax;  lock cmpxchg [features], rcx
        const unsigned size = size_of(to);
        const Register old = out_.compute(Copy, size, read(to));
        const Register offered = out_.compute(Copy, size, read(from));
        out_.emit(CompareFlags, size, Register::Flags, general(Rax), old);
        const Register matches =
            out_.test_flags(out_.temporary(), Register::Flags, {Relation::Equal});
        const Register stored = out_.temporary();
        out_.select(size, stored, matches, offered, old);
        write(to, stored);
        // Only a failure writes the accumulator, so after a success the top of rax is as it was.
        const Register loaded =
            size >= 4 ? old : out_.emit_with(Insert, size, out_.temporary(), general(Rax), old, 0);
        if (size == word_) return out_.copy(general(Rax), old, size);
        return out_.select(word_, general(Rax), matches, general(Rax), loaded);
    }
    case Meaning::Push:
        return push(read(to), to.kind == 'w' && to.place != Place::Immediate ? 2 : word_);
    case Meaning::Pop: return write(to, pop(size_of(to)));
    case Meaning::Leave:
        out_.copy(general(Rsp), general(Rbp), word_);
        return out_.copy(general(Rbp), pop(word_), word_);
    case Meaning::PushFlags:
    case Meaning::PopFlags: {
        // 32-bit code learns that cpuid exists by toggling the ID bit of EFLAGS, and seeing it
        // stay:
        //     pushfd; pop eax; xor eax, 200000h; push eax; popfd; pushfd; pop ecx; cmp ...
        // So the IR keeps the rest of EFLAGS in a register that x86 does not have.
        const Register system_flags = general(16);
        if (semantics.meaning == Meaning::PushFlags) {
            const Register status = out_.compute(And, 4, out_.compute(Unknown, 4, Register::None),
                                                 Source::number(0xFFFF));
            out_.emit(And, 4, system_flags, system_flags, Source::number(0x200000));
            return push(out_.compute(Or, 4, status, system_flags), word_);
        }
        out_.copy(system_flags, pop(word_), 4);
        return out_.forget(Register::Flags, 1);
    }
    default: return;
    }
}

void Lifter::lift_binary(Opcode opcode) {
    const Operand to = operand(0);
    const unsigned size = size_of(to);
    if ((opcode == Xor || opcode == Subtract) && is_same_register(to, operand(1))) {
        write(to, Source::number(0));
        out_.emit(CompareFlags, size, Register::Flags, Source::number(0), Source::number(0));
        return;
    }
    const Source a = read(to);
    const Source b = read(operand(1));
    if (opcode == Add && is_same_register(to, operand(1))) {
        out_.emit(AddFlags, size, Register::Flags, a, b);
        return assign(to, ShiftLeft, a, Source::number(1));
    }
    if (opcode == Add || opcode == Subtract || opcode == And) {
        const Opcode flags = opcode == Add ? AddFlags : opcode == And ? AndFlags : CompareFlags;
        out_.emit(flags, size, Register::Flags, a, b);
        return assign(to, opcode, a, b);
    }
    const Register result = out_.compute(opcode, size, a, b);
    out_.emit(AndFlags, size, Register::Flags, result, result);
    write(to, result);
}

void Lifter::lift_arithmetic(Semantics semantics) {
    const Operand to = operand(0);
    const unsigned size = size_of(to);
    switch (semantics.meaning) {
    case Meaning::Arithmetic: return lift_binary(semantics.opcode);
    case Meaning::WithCarry: {
        const Register carry =
            out_.test_flags(out_.temporary(), Register::Flags, {Relation::Below});
        // sbb eax, eax turns the carry into a mask.
        const bool cancels = semantics.opcode == Subtract && is_same_register(to, operand(1));
        const Source partial =
            cancels ? Source::number(0)
                    : out_.compute(semantics.opcode, size, read(to), read(operand(1)));
        const Register result = out_.compute(semantics.opcode, size, partial, carry);
        out_.emit(ResultFlags, size, Register::Flags, result);
        return write(to, result);
    }
    case Meaning::Compare:
    case Meaning::Test: {
        const Source a = read(to);
        const Source b = is_same_register(to, operand(1)) ? a : read(operand(1));
        out_.emit(semantics.meaning == Meaning::Test ? AndFlags : CompareFlags, size,
                  Register::Flags, a, b);
        return;
    }
    case Meaning::Step: {
        // These leave the carry as it was, which is here taken as unknown.
        const Source value = read(to);
        const Register flags = out_.compute(semantics.opcode == Add ? AddFlags : CompareFlags, size,
                                            value, Source::number(1));
        constexpr int64_t carry_bits =
            1 << static_cast<int>(Relation::Below) | 1 << static_cast<int>(Relation::BelowOrEqual);
        const Register carry = out_.compute(And, 1, out_.compute(Unknown, 1, Register::None),
                                            Source::number(carry_bits));
        out_.emit(Xor, 1, Register::Flags, flags, carry);
        return assign(to, semantics.opcode, value, Source::number(1));
    }
    case Meaning::Negate: {
        const Source value = read(to);
        out_.emit(CompareFlags, size, Register::Flags, Source::number(0), value);
        return assign(to, Subtract, Source::number(0), value);
    }
    case Meaning::Not: return assign(to, Xor, read(to), Source::number(-1));
    case Meaning::Multiply: {
        const unsigned count = form_.operand_count();
        if (count == 1) return lift_unknown();
        const Register product = out_.compute(Opcode::Multiply, size, read(operand(count - 2)),
                                              read(operand(count - 1)));
        out_.emit(Unknown, 1, Register::Flags, product);
        return write(to, product);
    }
    case Meaning::Divide: return lift_divide();
    case Meaning::DoubleShift: return lift_double_shift(semantics.opcode);
    default: return lift_shift(semantics);
    }
}

/// The result is exact where the upper half of the dividend is zero, as compilers leave it.
void Lifter::lift_divide() {
    const unsigned size = size_of(operand(0));
    if (size < 4) return lift_unknown();
    const Register divisor = out_.compute(Copy, size, read(operand(0)));
    const Register flags = out_.compute(AndFlags, size, general(Rdx), general(Rdx));
    const Register is_narrow = out_.test_flags(out_.temporary(), flags, {Relation::Equal});
    const Register unknown = out_.compute(Unknown, size, general(Rax), general(Rdx));
    out_.select(size, general(Rdx), is_narrow, out_.compute(Remainder, size, general(Rax), divisor),
                unknown);
    out_.select(size, general(Rax), is_narrow,
                out_.compute(Opcode::Divide, size, general(Rax), divisor), unknown);
    out_.forget(Register::Flags, 1);
}

/// The second operand supplies the bits that come in. Rust shifts its 128 bits of features so.
void Lifter::lift_double_shift(Opcode opcode) {
    const Operand to = operand(0);
    const unsigned size = size_of(to);
    if (size < 4) return lift_unknown();
    const Register count = out_.compute(And, 1, read(operand(2)), Source::number(8 * size - 1));
    const Register rest = out_.compute(Subtract, 1, Source::number(8LL * size), count);
    const Register kept = out_.compute(opcode, size, read(to), count);
    const Register coming =
        out_.compute(opcode == ShiftLeft ? ShiftRight : ShiftLeft, size, read(operand(1)), rest);
    const Register result = out_.compute(Or, size, kept, coming);
    out_.emit(Unknown, 1, Register::Flags, result, Register::Flags);
    write(to, result);
}

void Lifter::lift_shift(Semantics semantics) {
    const unsigned operands = form_.operand_count();
    const unsigned size = size_of(operand(0));
    const int64_t count_mask = size == 8 ? 63 : 31;
    const Source value = read(operand(operands - 2));
    Source count = read(operand(operands - 1));
    const bool is_constant = count.place == Register::Number;
    if (semantics.meaning == Meaning::RotateRight)
        count = is_constant ? Source::number(-count.immediate)
                            : out_.compute(Subtract, 1, Source::number(0), count);
    count = is_constant ? Source::number(count.immediate & count_mask)
                        : out_.compute(And, 1, count, Source::number(count_mask));
    const Register result = out_.compute(semantics.opcode, size, value, count);
    if (form_.has(WritesFlags)) {
        if (!is_constant || count.immediate == 0 || semantics.opcode == RotateLeft) {
            out_.emit(Unknown, 1, Register::Flags, result, Register::Flags);
        } else {
            out_.emit(ResultFlags, size, Register::Flags, result);
        }
    }
    write(operand(0), result);
}

void Lifter::lift_bit_operation(Semantics semantics) {
    const Operand to = operand(0);
    const unsigned size = size_of(to);
    switch (semantics.meaning) {
    case Meaning::AndNot: {
        const Register inverted = out_.compute(Xor, size, read(operand(1)), Source::number(-1));
        const Source other = read(operand(2));
        out_.emit(AndFlags, size, Register::Flags, inverted, other);
        return assign(to, And, inverted, other);
    }
    case Meaning::BitTest: {
        // With a register for its number, the bit may lie outside the memory operand.
        if (is_memory(to) && operand(1).place != Place::Immediate) return lift_unknown();
        const Source value = read(to);
        const Register number =
            out_.compute(And, 1, read(operand(1)), Source::number(8 * size - 1));
        out_.emit(BitFlags, size, Register::Flags, value, number);
        if (semantics.opcode == Nothing) return;
        Register bit = out_.compute(ShiftLeft, size, Source::number(1), number);
        if (semantics.opcode == And) bit = out_.compute(Xor, size, bit, Source::number(-1));
        return assign(to, semantics.opcode, value, bit);
    }
    case Meaning::BitScan: {
        // Given zero, these leave their result as it was.
        const Source value = read(operand(1));
        Register found = out_.compute(semantics.opcode, size, value);
        if (semantics.opcode == CountLeadingZeros)
            found = out_.compute(Xor, size, found, Source::number(8 * size - 1));
        const Register flags = out_.compute(AndFlags, size, value, value);
        const Register is_zero = out_.test_flags(out_.temporary(), flags, {Relation::Equal});
        out_.emit(BitFlags, 1, Register::Flags, out_.compute(Unknown, 1, value), Source::number(0));
        const Register others = out_.compute(And, 1, Register::Flags, Source::number(~1));
        out_.emit(Or, 1, Register::Flags, others, is_zero);
        const Register result = out_.temporary();
        out_.select(size, result, is_zero, read(to), found);
        return write(to, result);
    }
    case Meaning::Count: {
        const Source value = read(operand(form_.operand_count() - 1));
        if (form_.has(WritesFlags)) out_.emit(Unknown, 1, Register::Flags, value);
        return assign(to, semantics.opcode, value);
    }
    case Meaning::SetIf:
        return write(to, out_.test_flags(out_.temporary(), Register::Flags, condition()));
    case Meaning::MoveIf: {
        const Source value = read(operand(1));
        const Register holds = out_.test_flags(out_.temporary(), Register::Flags, condition());
        const Register old = general(number_of(to));
        const Register result = size >= 4 ? old : out_.temporary();
        out_.select(size, result, holds, value, old);
        if (result != old) write(to, result);
        return;
    }
    case Meaning::WidenAccumulator: {
        const Operand accumulator = {Place::Accumulator,
                                     semantics.detail == 8   ? 'q'
                                     : semantics.detail == 4 ? 'd'
                                                             : 'w',
                                     'w'};
        return write(accumulator,
                     out_.emit_with(SignExtend, semantics.detail, out_.temporary(), general(Rax),
                                    Register::None, semantics.detail / 2));
    }
    default: // SignToData
        out_.emit(ShiftRightSigned, semantics.detail, general(Rdx), general(Rax),
                  Source::number(8 * semantics.detail - 1));
    }
}

/// movs and stos, with the direction flag clear, as every ABI has it.
void Lifter::lift_string(Meaning meaning) {
    const auto size = static_cast<uint8_t>(form_.memory_size);
    const bool copies = meaning == Meaning::CopyString;
    const Register count =
        out_.compute(Copy, word_, instruction_.has_rep ? Source(general(Rcx)) : Source::number(1));
    out_.add({copies ? CopyBytes : FillBytes, size, Register::None, general(Rdi),
              general(copies ? Rsi : Rax), count});
    const Register distance = out_.compute(Opcode::Multiply, word_, count, Source::number(size));
    out_.emit(Add, word_, general(Rdi), general(Rdi), distance);
    if (copies) out_.emit(Add, word_, general(Rsi), general(Rsi), distance);
    if (instruction_.has_rep) out_.copy(general(Rcx), Source::number(0));
}

/// GCC 9 and older inline strcmp(vendor, "GenuineIntel") as  repe cmpsb.
void Lifter::lift_string_comparison() {
    constexpr int64_t bias = 0x100;
    const Register difference = out_.temporary();
    out_.add({CompareBytes, 4, difference, general(Rsi), general(Rdi), general(Rcx)});
    out_.emit(CompareFlags, 4, Register::Flags,
              out_.compute(Add, 4, difference, Source::number(bias)), Source::number(bias));
    for (const unsigned number : {Rsi, Rdi, Rcx})
        out_.forget(general(number), word_);
}

/// Makes all that the instruction writes unknown, and dependent on all that it reads.
void Lifter::lift_unknown() {
    const unsigned count = form_.operand_count();
    // Vector inputs go straight into the operation for a vector result, which is the usual case.
    std::array<Register, 3> vectors = {Register::None, Register::None, Register::None};
    unsigned vector_count = 0;
    Register cause = Register::None;
    const Register sum = out_.temporary();
    const auto depend_on = [&](Register input) {
        cause = out_.emit(Unknown, 8, sum, input, cause);
    };
    const bool has_vector_result = operand(0).is_vector() && operand(0).is_written() &&
                                   !is_memory(operand(0)) && lanes_of(operand(0)) != Register::None;
    for (unsigned index = 0; index < count; index++) {
        const Operand input = operand(index);
        if (!input.is_read() && (index != 0 || instruction_.mask == 0)) continue;
        if (is_memory(input)) {
            const MemoryPlace place = memory();
            const Register to = out_.temporary();
            out_.add({ReadBlock, static_cast<uint8_t>(std::min<unsigned>(form_.memory_size, 64)),
                      to, place.base, Register::None, Register::None, 0, place.displacement});
            depend_on(to);
        } else if (const Register first = lanes_of(input); first != Register::None) {
            if (has_vector_result && vector_count < vectors.size())
                vectors[vector_count++] = first;
            else
                for (unsigned lane = 0; lane < std::min(input.size() / 8, 4U); lane++)
                    depend_on(first + lane);
        } else if (input.is_integer() && number_of(input) != no_register) {
            depend_on(read(input).place);
        }
    }
    for_each_bit(form_.implicit_reads & ~(1U << Rsp),
                 [&](unsigned number) { depend_on(general(number)); });

    for (unsigned index = 0; index < count; index++) {
        const Operand output = operand(index);
        if (!output.is_written()) continue;
        if (is_memory(output)) {
            const MemoryPlace place = memory();
            // xsave's area has no fixed size. The registers that it is first to overwrite take
            // this.
            const unsigned size =
                form_.memory_size == 0 ? 255 : std::min<unsigned>(form_.memory_size, 255);
            out_.add({WriteBlock, static_cast<uint8_t>(size), Register::None, place.base, cause,
                      Register::None, 0, place.displacement});
        } else if (const Register first = lanes_of(output); first != Register::None) {
            const bool keeps_upper = form_.encoding == Encoding::Legacy;
            out_.add({UnknownVector, static_cast<uint8_t>(keeps_upper ? 2 : 4), first, vectors[0],
                      vectors[1], vectors[2]});
            if (cause != Register::None) out_.emit(Unknown, 8, first, first, cause);
        } else if (output.is_integer() && number_of(output) != no_register) {
            assign(output, Unknown, cause);
        }
    }
    for_each_bit(form_.implicit_writes,
                 [&](unsigned number) { out_.emit(Unknown, 8, general(number), cause); });
    if (form_.has(WritesFlags)) out_.emit(Unknown, 1, Register::Flags, cause);
    if (form_.has(WritesOtherVectors))
        for (unsigned number = 0; number < 16; number++) {
            const Register first = Register::FirstLane + 4 * number;
            out_.add({UnknownVector, 4, first, first});
        }
}

} // namespace simdwheel::x86

simdwheel::Lifted simdwheel::lift_x86(const Image& image, Address address, Bytes code,
                                      Emitter& emitter) {
    static const std::vector<x86::Semantics> semantics = x86::semantics_of_all_forms();
    const x86::Instruction instruction = x86::Decoder::of(image.architecture).decode(code);
    emitter.begin_instruction(address);
    emitter.require(instruction.needs());
    if (instruction.form() != nullptr)
        return x86::Lifter(image, address, instruction, emitter)
            .lift(semantics[instruction.form() - x86::all_forms().data()]);

    // All that is known of an instruction that the table lacks is that it may change any register.
    for (unsigned number = 0; number < machine_register_count; number++)
        if (number != x86::Rsp) emitter.emit(Opcode::Unknown, 8, general(number), general(number));
    return {instruction.length, instruction.flow()};
}
