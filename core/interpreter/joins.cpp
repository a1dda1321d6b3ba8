// The join of two states, where paths meet.
#include <utility>

#include "interpreter/interpreter.h"

namespace simdwheel {
namespace {

/// Paths disagree after alloca, where the lower one is safe. They also do after a call that is not
/// known never to return, where the path with its arguments still pushed is not real.
Value join_stack_pointers(Value first, Value second, Precision precision) {
    constexpr int64_t most_pushed = 0x100;
    const int64_t one = first.exact_stack_offset().value_or(0),
                  other = second.exact_stack_offset().value_or(0);
    if (precision >= Precision::Widen) return first;
    return Value::stack(std::abs(one - other) <= most_pushed ? std::max(one, other)
                                                             : std::min(one, other));
}

} // namespace

void Interpreter::join_into(StatePtr& into, StatePtr other) {
    if (other == nullptr || other->here().empty()) return;
    if (into == nullptr)
        into = std::move(other);
    else
        join_into(*into, *other, Precision::Join);
}

bool Interpreter::join_into(State& into, State& other, Precision precision) {
    constexpr uint64_t steps_per_join = 16;
    count_steps(steps_per_join);
    bool has_changed = false;
    // A frame that is exposed on one path is exposed on both, with all that follows from that.
    for (unsigned depth = 0; depth <= frame_->depth; depth++) {
        const Exposure first = into.exposures[depth], second = other.exposures[depth];
        has_changed |= second.from < first.from;
        if (second.from < first.from) into.exposures[depth] = second;
        into.has_exposed_slots |= other.has_exposed_slots || first.from != second.from;
    }
    for (unsigned number = 0; number < register_count; number++) {
        Value& value = into.registers[number];
        if (value == other.registers[number] ||
            (number >= machine_register_count && number != index_of(Register::Decision)))
            continue;
        const Value joined =
            number == index_of(abi().stack_pointer)
                ? join_stack_pointers(value, other.registers[number], precision)
                : join(value, into.reach, other.registers[number], other.reach, precision);
        count_steps(joined.case_count());
        has_changed |= joined != value;
        value = joined;
    }
    has_changed |= join_stacks(into, other, precision);
    has_changed |= join_variables(into, other, precision);

    const CpuSet streaming = (into.streaming | other.streaming) - (into.here() - into.streaming) -
                             (other.here() - other.streaming);
    has_changed |= std::exchange(into.streaming, streaming) != streaming;
    if (other.wrote_apart &&
        (into.wrote_apart.empty() || into.wrote_apart.includes(other.wrote_apart)))
        into.wrote_apart = other.wrote_apart;
    has_changed |= !into.reach.includes(other.reach) ||
                   (into.is_exceptional && !other.is_exceptional) ||
                   (into.auxv_position != other.auxv_position && into.auxv_position != -1);
    // An exceptional path adds no CPU to those that are sure.
    if (into.is_exceptional != other.is_exceptional)
        into.reach.sure = other.reach.sure = (into.is_exceptional ? other : into).reach.sure;
    into.reach |= other.reach;
    into.is_exceptional &= other.is_exceptional;
    if (into.running_lse && other.running_lse)
        *into.running_lse |= *other.running_lse;
    else
        into.running_lse.reset();
    // Each flag vouches only for the variables that are set with it.
    if (into.skipped_by != other.skipped_by) into.skipped_by.reset();
    into.check_distance =
        into.reach.may == other.reach.may ? std::min(into.check_distance, other.check_distance) : 0;
    if (into.auxv_position != other.auxv_position) into.auxv_position = -1;
    return has_changed;
}

bool Interpreter::join_stacks(State& into, State& other, Precision precision) {
    if (into.stack.shares_contents_with(other.stack)) return false;
    count_steps(into.stack.all().size() / 2);
    std::vector<Slot> slots;
    slots.reserve(std::max(into.stack.all().size(), other.stack.all().size()));
    std::vector<Value> cut;
    for_each_pair(
        into.stack, into.here(), other.stack, other.here(),
        [&](Value value) { cut.push_back(value); },
        [&](const Slot* first, const Slot* second) {
            Slot& slot = slots.emplace_back(first != nullptr ? *first : *second);
            if (first != nullptr && second != nullptr) {
                slot.is_written |= second->is_written;
                slot.is_stale |= second->is_stale;
                if (first->value == second->value) return;
                slot.value = join(first->value, into.reach, second->value, other.reach, precision);
                return;
            }
            // No program depends on an uninitialised byte, so the path that lacks the slot adds
            // nothing.
            const Exposure* exposure = exposure_at(into, slot.end() - 1);
            const bool is_uninitialised =
                exposure == nullptr && slot.offset < 0 && !abi().has_results_on_stack;
            const State& having = first != nullptr ? into : other;
            Reach lacking = first != nullptr ? other.reach : into.reach;
            if (is_uninitialised) lacking = lacking & (CpuSet::all() - having.here());
            const Value unknown = Value::unknown(std::min(slot.size, 8U),
                                                 exposure != nullptr ? exposure->cause : Cause());
            if (lacking.may)
                slot.value = join(slot.value, having.reach, unknown, lacking, precision);
        });
    const bool has_changed = !std::ranges::equal(slots, into.stack.all());
    if (has_changed) into.stack.assign(std::move(slots));
    for (const Value value : cut) {
        State both = into;
        both.reach |= other.reach;
        escape(both, value);
    }
    return has_changed;
}

bool Interpreter::join_variables(State& into, State& other, Precision precision) {
    if (into.variables.shares_contents_with(other.variables)) return false;
    count_steps(into.variables.all().size());
    std::vector<Slot> slots;
    std::vector<Value> cut;
    for_each_pair(
        into.variables, into.here(), other.variables, other.here(),
        [&](Value value) { cut.push_back(value); },
        [&](const Slot* first, const Slot* second) {
            const Slot& present = first != nullptr ? *first : *second;
            if (first != nullptr && second != nullptr) {
                slots.push_back(
                    {present.offset, present.size, first->is_written || second->is_written,
                     first->is_stale || second->is_stale,
                     join(first->value, into.reach, second->value, other.reach, precision)});
                return;
            }
            // On the path that has not touched it, it may hold all that it ever does. That would
            // soon be published again, so only the path's own write is published, here, and the
            // slot is kept only if it can show that the variable is set.
            State& having = first != nullptr ? into : other;
            const State& lacking = first != nullptr ? other : into;
            const Range range = {static_cast<Address>(present.offset),
                                 static_cast<Address>(present.end())};
            // Another thread may have done the initialisation, for its own variables.
            if (lacking.skipped_by && lacking.here() == having.here() &&
                !program_.is_thread_local(range.start) &&
                is_set_with(*lacking.skipped_by, present)) {
                // That was in an earlier run of this code, which may have set it again since.
                allow_for_other_writes(slots.emplace_back(present), having.here());
                return;
            }
            if (present.is_written) {
                const Value written = present.value.filter(
                    having.here(), [](const Word& word) { return !word.has(Initial); });
                Cases cases;
                cases.add(written, having.reach.sure);
                cases.add(written, having.here() - having.reach.sure, Doubtful);
                recorder_.add_write({range, cases.build(CpuSet::all()), site()});
            }
            if (lacking.here().includes(having.here()) || present.size > 8) return;
            slots.push_back(
                {present.offset, present.size, false, present.is_stale,
                 join(present.value, having.reach, surroundings_.load(range, Visibility::All),
                      lacking.reach, precision)});
        });
    const bool has_changed = !std::ranges::equal(slots, into.variables.all());
    if (has_changed) into.variables.assign(std::move(slots));
    for (const Value value : cut) {
        State both = into;
        both.reach |= other.reach;
        escape(both, value);
    }
    return has_changed;
}

} // namespace simdwheel
