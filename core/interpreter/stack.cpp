// The stack frames of the evaluated function and of those inlined into it.
//
// A binary does not say where one local variable ends and the next begins. So when the address of
// one escapes, all that lies above it in its frame is exposed to code that is not evaluated.
#include <utility>

#include "interpreter/interpreter.h"

namespace simdwheel {

const Interpreter::Frame& Interpreter::frame_holding(int64_t offset) const {
    const Frame* frame = frame_;
    while (frame->depth > 0 && offset >= frame->top)
        frame = frame->caller;
    return *frame;
}

const Exposure* Interpreter::exposure_at(const State& state, int64_t offset) const {
    const Exposure& exposure = state.exposures[frame_holding(offset).depth];
    return offset >= exposure.from && offset < frame_holding(offset).top ? &exposure : nullptr;
}

Value Interpreter::load_from_stack(State& state, int64_t offset, unsigned size) {
    const Value value =
        read_slots(state, state.stack, offset, offset + size, [&](int64_t start, unsigned length) {
            if (const Exposure* exposure = exposure_at(state, start + length - 1))
                return Value::unknown(length, exposure->cause);
            return Value::unknown(length, start >= 0 ? Cause(CauseKind::Argument, context_.entry,
                                                             Cause::largest_detail)
                                                     : Cause());
        });
    if (is_answer(value, state.here(), plan_) &&
        std::ranges::any_of(state.stack.overlapping(offset, offset + size), &Slot::is_stale))
        recorder_.summary.assumes_no_aliasing = true;
    const bool is_of_auxv = state.auxv_position > 0 || offset >= frame_holding(offset).top;
    if (value.has(Tainted) && (is_of_auxv || is_answer(value, state.here(), plan_)))
        answer_count_++;
    return value;
}

void Interpreter::store_to_stack(State& state, int64_t offset, unsigned size, Value value) {
    // A long function has hundreds of slots, and each that changes takes its loops round again.
    if (is_hurried() && frame_->loop_end != 0 && !value.has(Tainted) && !value.has_pointer())
        value = Value::unknown(std::min(size, 8U), value.cause());
    Slot slot = {.offset = offset, .size = size, .is_written = true, .value = value};
    if (const Exposure* exposure = exposure_at(state, slot.end() - 1);
        exposure != nullptr && !value.is_vague()) {
        // It holds until the next call, or the next store through an unknown pointer.
        state.has_exposed_slots = true;
    }
    state.stack.write(slot, state.here());
}

/// What a slot may hold once code that is not evaluated could have read it and written it.
Value Interpreter::as_exposed(State& state, const Slot& slot, Cause cause) {
    const Word unknown = Word::any(std::min(slot.size, 8U), cause);
    escape(state, slot.value, cause);
    // An answer in a neighbouring variable, or in a spilled register, is taken to stay as it is.
    if (slot.value.has(Tainted) || is_answer(slot.value, state.here(), plan_)) return slot.value;
    // So many addresses are the kernels of a table, each of which has just escaped.
    constexpr unsigned most_kept = 32;
    if (!slot.value.has_pointer() ||
        (slot.value.case_count() > most_kept && !slot.value.has(Base::Stack)))
        return Value::of(unknown);
    Cases cases;
    cases.add(slot.value, state.here());
    cases.add(unknown, state.here());
    return cases.build(state.here(), Precision::Join);
}

void Interpreter::expose(State& state, int64_t offset, Cause cause) {
    if (offset >= frame_holding(offset).top) {
        // This is the first stack of a program, from which other code may read the auxiliary
        // vector.
        if (std::ranges::any_of(state.stack.overlapping(offset, INT64_MAX),
                                [](const Slot& slot) { return slot.value.has(Tainted); })) {
            note_answer();
            recorder_.add_loss({site(), Value::of(obscure(8))});
        }
        return;
    }
    Exposure& exposure = state.exposures[frame_holding(offset).depth];
    if (offset < exposure.from || cause.can_be_refined())
        exposure = {std::min(offset, exposure.from), cause};
    state.has_exposed_slots = true;
    if (state.here() != context_.cpus) state.wrote_apart = state.here();
    // The variable at the very address is the one that the other code is meant to use.
    const Slot* first = state.stack.holding(offset, offset + 1);
    if (first == nullptr || !first->value.has(Tainted) || first->value.has_pointer()) return;
    recorder_.add_loss({site(), first->value.only_on(state.here()), Cause(), 0, 0});
    state.stack.edit(offset, offset + 1)[0].value =
        Value::of(obscure(std::min(first->size, 8U), cause));
}

void Interpreter::forget_exposed_slots(State& state) {
    // A pointer that escapes here may expose more.
    for (unsigned pass = 0; state.has_exposed_slots && pass < most_frames; pass++) {
        state.has_exposed_slots = false;
        const std::array<Exposure, most_frames> before = state.exposures;
        for (const Frame* frame = frame_; frame != nullptr && frame->function != nullptr;
             frame = frame->caller) {
            const Exposure exposure = state.exposures[frame->depth];
            const std::span<const Slot> exposed =
                state.stack.overlapping(exposure.from, frame->top);
            count_steps(exposed.size() / 8);
            std::vector<Slot> changed;
            std::ranges::copy_if(exposed, std::back_inserter(changed),
                                 [](const Slot& slot) { return !slot.value.is_vague(); });
            for (Slot& slot : changed) {
                if (auto store = answers_on_stack_.extract(slot.offset))
                    recorder_.summary.exposed_stores.push_back(
                        {store.mapped(), slot.offset - exposure.from});
                const Value before_call =
                    std::exchange(slot.value, as_exposed(state, slot, exposure.cause));
                slot.is_stale = slot.value == before_call;
                state.stack.write(slot, state.here());
            }
        }
        state.has_exposed_slots =
            !std::ranges::equal(before, state.exposures, {}, &Exposure::from, &Exposure::from);
    }
    state.has_exposed_slots = false;
}

bool Interpreter::leads_to_answer(const State& state, Value pointer, unsigned depth) const {
    // A closure holds a reference to a reference, in code that was not optimised.
    constexpr unsigned deepest = 2;
    constexpr int64_t largest_object = 8192;
    if (!pointer.has(Base::Stack)) return false;
    return !pointer
                .where(
                    state.here(),
                    [&](const Word& word) {
                        if (word.base != Base::Stack) return false;
                        const int64_t start = word.stack_offset(), top = frame_holding(start).top;
                        return std::ranges::any_of(
                            state.stack.overlapping(start, std::min(start + largest_object,
                                                                    top > start ? top : INT64_MAX)),
                            [&](const Slot& slot) {
                                return is_answer(slot.value, state.here(), plan_) ||
                                       (depth < deepest && slot.offset < start + 64 &&
                                        leads_to_answer(state, slot.value, depth + 1));
                            });
                    })
                .empty();
}

} // namespace simdwheel
