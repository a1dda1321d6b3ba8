// Stores whose place or length is not known. Each leaves an answer that it may reach as it is, or
// replaces it. Any other variable becomes unknown, as the pointer escapes.
#include "interpreter/interpreter.h"

namespace simdwheel {
namespace {

/// How far a store may go in a frame, where nothing shows the end of its array. A variable that
/// lies further on is taken to be another object, which is the assumption `unaliased`.
constexpr uint64_t reach_in_frame = 64;

} // namespace

/// Returns whether there was an answer among the bytes.
bool Interpreter::store_over_answers(State& state, NodeId array, Range bytes, Value value) {
    constexpr uint64_t steps_per_store = 32;
    const CpuSet here = state.here();
    const Slot stored = {.size = static_cast<uint32_t>(bytes.size()), .value = value};
    const auto is_known_answer = [](const Word& word) {
        return word.has(Tainted) && !word.is_vague();
    };
    bool has_answer = false;
    for (const Range range : plan_.tracked_in(bytes)) {
        if (!plan_.may_be_part_of(array, range, program_.node_at(instruction_))) continue;
        const Address end = std::min(range.end, bytes.end);
        for (Address start = std::max(range.start, bytes.start); start < end; start += 8) {
            count_steps(steps_per_store);
            const Range word = {start, std::min(start + 8, end)};
            const Value before = load_variable(state, word);
            if (before.where(here, is_known_answer).empty()) continue;
            has_answer = true;
            const Slot part =
                part_of(stored, static_cast<int64_t>(word.start - bytes.start),
                        static_cast<int64_t>(word.end - bytes.start), here, escaper(state));
            Cases cases;
            cases.add(part.value, here, Doubtful);
            cases.add(before, here);
            store_static(state, start, part.size, cases.build(here, Precision::Join));
        }
    }
    return has_answer;
}

/// The slots with answers that start within some bytes of a frame.
std::vector<Slot> Interpreter::answers_in_frame(const State& state, int64_t start,
                                                uint64_t length) const {
    const int64_t end = std::min(frame_holding(start).top, start + static_cast<int64_t>(length));
    std::vector<Slot> found;
    std::ranges::copy_if(state.stack.overlapping(start, end), std::back_inserter(found),
                         [&](const Slot& slot) {
                             return slot.size <= 8 && is_answer(slot.value, state.here(), plan_);
                         });
    return found;
}

void Interpreter::store_over_slot(State& state, const Slot& slot, Value value) {
    Cases cases;
    cases.add(compute(Opcode::Copy, slot.size, value, Value::number(0), state.here()), state.here(),
              Doubtful);
    cases.add(slot.value, state.here());
    store_to_stack(state, slot.offset, slot.size, cases.build(state.here(), Precision::Join));
}

/// Makes the variables that follow a static address stale, and returns how many bytes from there
/// may belong to the array.
uint64_t Interpreter::begin_store_to_array(State& state, Address start) {
    const NodeId id = program_.node_at(start);
    if (id == no_node || !program_.nodes[id].is_writable) return 0;
    const Node& object = program_.nodes[id];
    const Address end = program_.possible_object(start).end;
    for (const NodeId part : program_.nodes_in({start, end}))
        recorder_.consult(part);
    // What this evaluation has stored further on now holds only by the assumption.
    const auto first = static_cast<int64_t>(start);
    const auto last = static_cast<int64_t>(std::max(end, object.range.end));
    if (!state.variables.overlapping(first, last).empty())
        for (Slot& slot : state.variables.edit(first, last))
            slot.is_stale = true;
    return object.has_known_size && start == object.range.start
               ? end - start
               : std::min(end - start, longest_unsized_array);
}

/// A store at an unknown index may go to any element of its array:
///
///     pool[index].is_scalar = 0;
void Interpreter::store_to_any_element(State& state, NodeId array, const Word& pointer,
                                       unsigned size, Value value) {
    if (pointer.base == Base::Stack) {
        const int64_t start = pointer.stack_offset();
        for (const Slot& slot : answers_in_frame(state, start, reach_in_frame))
            if (slot.size == size &&
                (static_cast<uint64_t>(slot.offset - start) & ~pointer.unknown) == 0)
                store_over_slot(state, slot, value);
        return;
    }
    const Address start = pointer.target();
    uint64_t length = begin_store_to_array(state, start);
    if (length == 0) return;
    // Where the index is seen to stay within an object of known size, all of that counts.
    const Node& object = program_.nodes[program_.node_at(start)];
    const bool is_bounded = object.has_known_size && pointer.unknown < object.range.end - start;
    if (is_bounded) length = pointer.unknown + 1;
    // So does a run of answers at the start.
    constexpr unsigned longest_run = 256;
    uint64_t index = 0;
    for (unsigned count = 0; count < longest_run; count++) {
        if (!store_over_answers(state, array, {start + index, start + index + size}, value)) break;
        // The next number that has bits only where the pointer's are unknown.
        index = (index - pointer.unknown) & pointer.unknown;
        if (index == 0) return;
    }
    // Otherwise a variable of another size is no element.
    const auto is_like_element = [&](Range variable) {
        return variable.size() == size ||
               (variable.size() > size && (size > 1 || object.has_known_size));
    };
    const uint64_t stride = stride_of(pointer);
    for (const Range variable : plan_.tracked_in({start + index, start + length})) {
        if (!is_bounded && !is_like_element(variable)) continue;
        index = std::max(index, (std::max(variable.start, start) - start) / stride * stride);
        for (; index < length && start + index < variable.end; index += stride)
            if ((index & ~pointer.unknown) == 0)
                store_over_answers(state, array, {start + index, start + index + size}, value);
    }
}

/// An index into an array is scaled by the size of an element. An unknown offset that is not may be
/// that of any member, as when a table of options gives it:
///
///     *(int *)((char *)&settings + option->offset) = value;
void Interpreter::store_to_any_member(State& state, const Word& pointer, unsigned size,
                                      Value value) {
    if (pointer.base == Base::Static) {
        const NodeId node = program_.node_at(pointer.origin);
        if (node == no_node || !program_.nodes[node].is_writable) return;
        // A byte may as well go into a buffer, whose end only a symbol shows.
        if (size == 1 && !program_.nodes[node].has_known_size) return;
        const Address end = std::max(plan_.object_at(pointer.origin).end,
                                     pointer.origin + begin_store_to_array(state, pointer.origin));
        for (const Range range : plan_.tracked_in({pointer.origin, end}))
            for (Address member = range.start; member + size <= range.end; member += size)
                if (size > 1 || range.size() == 1)
                    store_over_answers(state, node, {member, member + size}, value);
        return;
    }
    const int64_t start = pointer.stack_offset();
    for (const Slot& slot : answers_in_frame(state, start, UINT32_MAX))
        if (slot.size == size) store_over_slot(state, slot, value);
}

/// A fill or a copy of unknown length may go on to the end of its array:
///
///     memset(enabled, 1, count);
void Interpreter::overwrite_from(State& state, Value pointer, Value count, Value value) {
    uint64_t longest = 0;
    count.for_each(state.here(), [&](const Word& word, CpuSet) {
        longest = std::max(longest, word.is_number() ? word.bits | word.unknown : UINT64_MAX);
    });
    pointer.for_each(state.here(), [&](const Word& word, CpuSet) {
        if (word.base == Base::Stack) {
            for (const Slot& slot :
                 answers_in_frame(state, word.stack_offset(), std::min(longest, reach_in_frame)))
                store_over_slot(state, slot, value);
        } else if (word.base == Base::Static) {
            const uint64_t length = std::min(longest, begin_store_to_array(state, word.target()));
            for (const Range range : plan_.tracked_in({word.target(), word.target() + length}))
                for (Address start = std::max(range.start, word.target());
                     start < std::min(range.end, word.target() + length); start += 8)
                    store_over_answers(state, program_.node_at(word.target()),
                                       {start, std::min(start + 8, range.end)}, value);
        }
    });
}

/// Code that is not followed may have written any number to an object on the stack.
void Interpreter::forget_object_at(State& state, Value pointer) {
    const int64_t start = pointer.is_single() ? pointer.word().stack_offset() : INT64_MIN;
    if (!leads_to_answer(state, pointer))
        for (Slot& slot : state.stack.edit(start, frame_->top))
            if (!slot.value.is_vague() && !slot.value.has_pointer()) slot.value = Value();
    overwrite_from(state, pointer, Value(), Value::of(obscure(8)));
    if (!pointer.is_single()) return;
    // A byte without a slot would count as uninitialised, and so as never read.
    const int64_t end = std::min(frame_holding(start).top, start + int64_t{reach_in_frame});
    for (int64_t next = start; next < end;) {
        const std::span<const Slot> later = state.stack.overlapping(next, end);
        const int64_t gap_end = later.empty() ? end : later[0].offset;
        const int64_t after = later.empty() ? end : later[0].end();
        if (next < gap_end)
            state.stack.write({.offset = next, .size = static_cast<uint32_t>(gap_end - next)},
                              state.here());
        next = after;
    }
}

} // namespace simdwheel
