// What a call reads and changes, as far as the calling convention and the callee's code show it.
#include "interpreter/interpreter.h"

namespace simdwheel {

Value Interpreter::argument(State& state, unsigned number) {
    const Abi& convention = abi();
    if (number < convention.arguments.size()) return state[convention.arguments[number]];
    const int64_t first = stack_pointer(state) + convention.shadow_space +
                          (is_in_tail_call_ ? convention.return_address_size : 0);
    return load_from_stack(state,
                           first + static_cast<int64_t>(number - convention.arguments.size()) *
                                       convention.word_size,
                           convention.word_size);
}

/// A call does not say how many arguments it has. A foreign function, which is not in the program,
/// takes them in order, so they end at the first register that holds nothing. On the stack they end
/// at the first slot that has not been written since the last call.
std::vector<Argument> Interpreter::arguments_of(const State& state, bool is_foreign) const {
    constexpr int64_t most_bytes = 256, most_bytes_on_i686 = 48;
    const Abi& convention = abi();
    std::vector<Argument> found;
    unsigned position = 0;
    bool is_complete = true;
    for (const Register place : convention.arguments) {
        // On Windows, an argument in a vector register leaves a gap among these.
        if (is_foreign && convention.shadow_space == 0 &&
            state[place].cause().kind() == CauseKind::Clobbered && state[place].is_vague()) {
            is_complete = false;
            break;
        }
        found.push_back({place, position++, {.size = convention.word_size, .value = state[place]}});
    }
    position = static_cast<unsigned>(convention.arguments.size());
    for (const Register place : convention.hidden_arguments)
        found.push_back({place,
                         std::min(position++, Cause::largest_detail),
                         {.size = convention.word_size, .value = state[place]}});
    if (!is_complete) return found;

    // 32-bit code pushes some arguments before it makes the calls that give the others.
    const bool is_pushed_early = convention.arguments.empty();
    const int64_t base =
        stack_pointer(state) + (is_in_tail_call_ ? convention.return_address_size : 0);
    int64_t next = base + convention.shadow_space +
                   (convention.has_results_on_stack && convention.return_address_size == 0 ? 8 : 0);
    for (Slot slot : state.stack.overlapping(
             next, std::min(next + (is_pushed_early ? most_bytes_on_i686 : most_bytes),
                            is_in_tail_call_ ? INT64_MAX : frame_->top))) {
        if (!is_in_tail_call_ &&
            (slot.offset >= next + convention.word_size || !(slot.is_written || is_pushed_early)))
            break;
        next = slot.end();
        slot.offset -= base;
        slot.is_written = slot.is_stale = false;
        if (slot.offset >= 0) found.push_back({Register::None, Cause::largest_detail, slot});
    }
    return found;
}

/// Whether it matters which registers a callee really changes. Reading it takes time.
bool Interpreter::is_worth_reading(const State& state, Address callee,
                                   const RegisterSet& live) const {
    // A stack probe, such as __chkstk, is called while the arguments are still in their registers.
    constexpr uint64_t largest_probe = 256;
    const NodeId node = program_.node_at(callee);
    if (abi().word_size == 4) return true;
    if (program_.nodes[node].range.size() <= largest_probe) return true;
    // Assembly need not preserve what the convention says.
    const bool may_be_assembly =
        program_.nodes[node].origin != PieceOrigin::Listed || !program_.extensions[node].empty();
    for (unsigned number = 0; number < index_of(Register::Flags); number++) {
        const Value value = state.registers[number];
        if (!live[number] || value.is_vague()) continue;
        if (abi().preserved[number] ? may_be_assembly && !value.has_pointer()
                                    : value.has(Tainted) || value.has_pointer())
            return true;
    }
    return false;
}

/// `callee` is 0 for a foreign function. Returns the registers that it may have changed.
RegisterSet Interpreter::clobber(State& state, Address callee, Cause result) {
    const Abi& convention = abi();
    const RegisterSet& live = is_in_tail_call_ || block().next == no_block
                                  ? convention.preserved
                                  : frame_->function->blocks[block().next].live;
    Clobbers clobbers = {~convention.preserved, std::nullopt};
    if (callee != 0 && is_worth_reading(state, callee, live))
        clobbers = functions_.clobbers_of(callee);
    // The callee may put such a register back in a way that was not seen, and the caller go on to
    // use what it held.
    for (unsigned number = 0; number < machine_register_count; number++)
        if (clobbers.changed[number] && convention.preserved[number] && live[number])
            lose(state, state.registers[number]);
    const Value garbage = Value::unknown(8, Cause(CauseKind::Clobbered));
    for (unsigned number = 0; number < machine_register_count; number++)
        if (clobbers.changed[number] &&
            !(number == 16 && program_.architecture != Architecture::Aarch64))
            state.registers[number] = garbage;
    for (const Register place : convention.results)
        if (clobbers.changed[index_of(place)])
            state[place] = Value::unknown(convention.word_size, result);

    const int64_t stack = stack_pointer(state);
    state.stack.erase(INT64_MIN, stack, state.here());
    if (std::ranges::any_of(state.stack.all(), &Slot::is_written))
        for (Slot& slot : state.stack.edit(INT64_MIN, INT64_MAX))
            slot.is_written = false;
    if (convention.has_results_on_stack) {
        constexpr int64_t most_result_bytes = 128;
        for (Slot& slot : state.stack.edit(stack, stack + most_result_bytes))
            if (!slot.value.has_pointer() && !slot.value.has(Tainted))
                slot.value = Value::unknown(std::min(slot.size, 8U), result);
    }
    if (convention.word_size == 4) pop_arguments(state, clobbers.popped);
    return clobbers.changed;
}

/// A short leaf that asks the CPU has no floating-point argument, so no program depends on what it
/// finds in the vector registers that it uses. OpenSSL's keeps Intel's model number in xmm0, and
/// compares that register on other CPUs too.
void Interpreter::clear_undefined_vectors(State& state, Address entry) {
    if (!only_asks_cpu(program_, entry)) return;
    const RegisterSet changed = functions_.clobbers_of(entry).changed & ~abi().preserved;
    for (unsigned number = index_of(Register::FirstLane); number < index_of(Register::Flags);
         number++)
        if (changed[number] && state.registers[number].is_vague())
            state.registers[number] = Value::number(0);
}

/// If it is not known whether the callee takes its arguments off the stack, the caller may show it:
///
///     call [import]  ;  add esp, 8
void Interpreter::pop_arguments(State& state, std::optional<uint16_t> popped) {
    const Register place = abi().stack_pointer;
    if (is_in_tail_call_) frame_->popped = popped.value_or(0);
    if (is_in_tail_call_ || block().next == no_block) return;
    if (popped || !abi().has_callee_cleanup) {
        state[place] = Value::stack(stack_pointer(state) + popped.value_or(0));
        return;
    }
    constexpr ptrdiff_t lookahead = 6;
    const std::span<const Operation> following =
        frame_->function->operations_of(frame_->function->blocks[block().next]);
    const auto first = std::ranges::find(following, place, &Operation::to);
    if (first != following.end() && first - following.begin() < lookahead &&
        first->opcode == Opcode::Add)
        return;
    for (const Slot& slot : std::vector<Slot>(state.stack.all().begin(), state.stack.all().end()))
        if (slot.offset < frame_->top && !state[general(5)].has(Base::Stack))
            lose(state, slot.value);
    set_register(state, place, Value());
}

} // namespace simdwheel
