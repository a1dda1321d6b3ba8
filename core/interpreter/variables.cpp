// Static and thread-local storage.
//
// A tracked variable has one set of values for the whole program, which the solver keeps. Within an
// evaluation, a store hides that set, and is published when other code could see it.
#include <utility>

#include "interpreter/interpreter.h"
#include "interpreter/models.h"

namespace simdwheel {

Value initial_value(const Program& program, Range range, const LossHandler& on_loss) {
    const Module* module = program.module_at(range.start);
    const auto size = static_cast<unsigned>(range.size());
    if (module == nullptr || module->image.section_at(range.start) == nullptr)
        return Value::unknown(size);
    const std::span<const Pointer> pointers = program.pointers_in(range);
    if (pointers.empty()) return Value::number(module->image.number_at(range.start, size));
    Cases cases;
    const bool is_whole = pointers.front().slot == range.start &&
                          pointers.back().slot == range.start && size == program.word_size();
    for (const Pointer& pointer : pointers) {
        const Module* owner = program.module_at(pointer.target);
        // Of several libraries that may define a symbol, a CPU gets only one that it can load.
        const CpuSet cpus = pointers.size() > 1 && owner != nullptr && owner->available
                                ? owner->available
                                : CpuSet::all();
        if (!pointer.is_resolved)
            cases.add(Word::address(
                          pointer.target,
                          owner != nullptr && pointer.target == owner->image.origin ? Anchor : 0),
                      cpus);
    }
    if (sorted_contains(module->weak_slots, range.start)) cases.add(Word::number(0), CpuSet::all());
    const Value value = cases.build(CpuSet::all());
    if (is_whole) return value;
    on_loss(value);
    return Value::unknown(size);
}

void Interpreter::note_answer() {
    answer_count_++;
    std::vector<NodeId>& aware = recorder_.summary.aware;
    const NodeId node = program_.node_at(frame_->entry);
    if (aware.empty() || aware.back() != node) aware.push_back(node);
}

void Interpreter::note_unmodelled_answer(State& state) {
    note_answer();
    recorder_.add_loss({site(), Value::of(obscure(8))});
    frame_->reads_cpu_text = true;
    doubt_until_return(state);
}

void Interpreter::doubt_until_return(State& state) {
    frame_->reconverging[static_cast<BlockId>(frame_->function->blocks.size())] |=
        std::exchange(state.reach.sure, {});
}

void Interpreter::add_transfer(const State& state, Transfer transfer) {
    transfer.site = site();
    transfer.variables = state.variables;
    if (state.is_exceptional) transfer.reach.sure = {};
    // The callee is not told of the mode, so its SVE code is at worst a doubt.
    if (state.streaming) transfer.reach.sure -= state.streaming & cpus_.lacking("sve");
    recorder_.add_transfer(std::move(transfer), state.here());
}

Value Interpreter::load_static(State& state, Address address, unsigned size) {
    if (Program::is_external(address)) return model_variable(*this, address, size);
    const Range range = {address, address + size};
    const Module* module = program_.module_at(address);
    if (module == nullptr || module->image.section_at(address) == nullptr)
        return Value::unknown(size);
    if (module->image.is_constant(address)) return load_constant(state, range);

    recorder_.consult(program_.node_at(address));
    if (plan_.is_tracked(range)) {
        const Value value = load_variable(state, range);
        if (value.has(Tainted)) {
            answer_count_++;
            recorder_.add_observation({site(), address, value.only_on(state.here())});
        }
        return value;
    }
    if (plan_.overlaps_tracked(range)) recorder_.summary.to_track.push_back(range);
    const Value unknown = Value::unknown(size, Cause(CauseKind::Static, address, size));
    if (program_.pointers_in(range).empty()) return unknown;
    Cases cases;
    cases.add(load_constant(state, range), state.here());
    cases.add(unknown, state.here());
    return cases.build(state.here(), Precision::Join);
}

Value Interpreter::load_constant(State& state, Range range) {
    Value value = initial_value(program_, range, escaper(state));
    for (const Pointer& pointer : program_.pointers_in(range)) {
        const NodeId resolver = pointer.is_resolved ? program_.node_at(pointer.target) : no_node;
        if (resolver == no_node || !program_.nodes[resolver].is_code()) continue;
        const ActivationId activation =
            surroundings_.activation_of({pointer.target, plan_.cpus_in(resolver)});
        const Outcome* outcome = surroundings_.outcome_of(activation);
        const bool is_known =
            outcome != nullptr && !outcome->results.empty() && range.size() == abi().word_size;
        add_transfer(state, {.target = pointer.target,
                             .callee = activation,
                             .reach = state.reach,
                             .drops_result = !is_known});
        value = unite(value, is_known ? outcome->results[0] : Value());
        if (is_known) recorder_.add_observation({site(), pointer.target, outcome->results[0]});
    }
    if (value.coverage().includes(state.here())) return value;
    return unite(value, Value().only_on(state.here() - value.coverage()));
}

Value Interpreter::load_variable(State& state, Range range) {
    const auto start = static_cast<int64_t>(range.start), end = static_cast<int64_t>(range.end);
    Value value = read_slots(state, state.variables, start, end, [&](int64_t first, unsigned size) {
        return surroundings_.load({static_cast<Address>(first), static_cast<Address>(first + size)},
                                  Visibility::All);
    });
    if (std::ranges::any_of(state.variables.overlapping(start, end), &Slot::is_stale))
        value = unite(value.only_on(state.here()),
                      surroundings_.load(range, Visibility::WrittenElsewhere));
    // It has no value on a CPU that gets here only after it is set, where nothing has set it yet.
    state.reach = state.reach & value.coverage();
    return value.is_single() ? value
                             : value.map(state.here(), [](const Word& word) { return word; });
}

/// A variable's value, and each other number that is ever written to it.
Value Interpreter::with_all_writes(Value value, Range variable, CpuSet here) {
    Cases cases;
    cases.add(value, here);
    surroundings_.load(variable, Visibility::All)
        .for_each(here, [&](const Word& word, CpuSet cpus) {
            const CpuSet having = value.where(cpus, [&](const Word& own) {
                return own.base == word.base && own.origin == word.origin &&
                       own.bits == word.bits && own.unknown == word.unknown;
            });
            if (!word.has(Initial)) cases.add(word.with(Doubtful), cpus - having);
        });
    return cases.build(here, Precision::Join);
}

/// Whether a flag that is set shows that a variable is. Two initialisations may share one flag.
bool Interpreter::is_set_with(Cause flag, const Slot& variable) {
    return flag.kind() != CauseKind::Static ||
           surroundings_.is_set_with(flag.variable(), static_cast<Address>(variable.offset));
}

/// A variable may by now hold whatever is written to it anywhere.
void Interpreter::allow_for_other_writes(Slot& variable, CpuSet here) {
    const Range range = {static_cast<Address>(variable.offset),
                         static_cast<Address>(variable.end())};
    variable.is_stale = true;
    if (variable.size <= 8) variable.value = with_all_writes(variable.value, range, here);
}

/// So may each variable that is not as in `unchanged`.
void Interpreter::allow_for_other_writes(State& state, const Slots& unchanged) {
    if (state.variables.shares_contents_with(unchanged)) return;
    count_steps(state.variables.all().size());
    std::vector<Slot> slots(state.variables.all().begin(), state.variables.all().end());
    for (Slot& slot : slots) {
        if (const Slot* old = unchanged.holding(slot.offset, slot.end());
            old == nullptr || *old != slot)
            allow_for_other_writes(slot, state.here());
    }
    state.variables.assign(std::move(slots));
}

/// Whether no other evaluation writes the variable that a word was the first value of. The first
/// run of this function is then sure to find that value.
bool Interpreter::is_set_only_here(const Word& initial) {
    if (initial.cause.kind() != CauseKind::Static || initial.cause.detail() == 0 ||
        !context_.is_open())
        return false;
    const Value written =
        surroundings_.load(initial.cause.variable(), Visibility::WrittenElsewhere);
    // What a stray pointer might write is left out.
    return written
        .where(CpuSet::all(),
               [](const Word& word) { return word.has(Tainted) || !word.has(Obscure); })
        .empty();
}

void Interpreter::store_static(State& state, Address address, unsigned size, Value value) {
    const Range range = {address, address + size};
    const NodeId node = program_.node_at(address);
    if (node == no_node || !program_.nodes[node].is_writable) return lose(state, value);
    recorder_.consult(node);
    const Cause cause(CauseKind::Static, address, std::min(size, 8U));
    if (value.has(Tainted)) note_answer();
    if (plan_.leads_to_answers(address)) last_store_before_answer_ = address;
    if (!plan_.is_tracked(range)) {
        // OpenBLAS has thousands of users of its table of kernels. They matter only if a guard
        // asks.
        constexpr size_t most_users_of_pointer = 48;
        const bool is_too_popular =
            value.has_pointer() && plan_.user_count(range) > most_users_of_pointer;
        // A check also clears the flags of features that no CPU has, and sets bits in words that it
        // has loaded.
        const auto has_bit_set = [](const Word& word) {
            return word.is_number() && !word.is_exact() && word.bits != 0;
        };
        const bool is_part_of_check =
            answer_count_ > 0 && program_.nodes[program_.node_at(frame_->entry)].traits.asks_cpu &&
            ((size == 1 && value.exact_number()) || value.where(state.here(), has_bit_set));
        if (size <= 8 && !is_too_popular &&
            (is_part_of_check || is_answer(value, state.here(), plan_) ||
             is_answer(value.only_on(state.here()), context_.cpus, plan_)) &&
            plan_.can_track(range))
            recorder_.summary.to_track.push_back(range);
        else
            lose(state, value, cause);
        // A table may start with its kernels, which a check replaces for the CPUs that lack them.
        if (state.check_distance > 0 && value.has_pointer() && !program_.pointers_in(range).empty())
            recorder_.add_loss(
                {.site = site(), .value = Value::of(obscure(8)), .stays_inside = true});
        escape(state, value, cause);
        if (!plan_.overlaps_tracked(range)) return;
    }
    if (value.has(Tainted) && size <= 8 && !plan_.leads_to_answers(address) &&
        is_answer(value, state.here(), plan_))
        recorder_.summary.to_track.push_back(range);
    if (value.has(Base::Stack) || value.has(Initial)) {
        escape(state, value.filter(state.here(),
                                   [](const Word& word) { return word.base == Base::Stack; }));
        value = value.map(state.here(), [&](Word word) {
            if (word.base == Base::Stack) return Word::any(size);
            if (!word.has(Initial)) return word;
            // `flags |= bit` is sure to meet the first value. A copy of another variable's is not.
            const bool is_own = word.cause.variable().overlaps(range);
            if (word.is_exact()) word.cause = {};
            return word.without(Initial | Blended).with(is_own ? 0 : Doubtful);
        });
    }
    state.variables.write(
        {.offset = static_cast<int64_t>(address), .size = size, .is_written = true, .value = value},
        state.here());
}

void Interpreter::forget_thread_locals(State& state) {
    std::vector<Slot> kept;
    for (const Slot& slot : state.variables.all())
        if (!program_.is_thread_local(static_cast<Address>(slot.offset))) kept.push_back(slot);
    if (kept.size() == state.variables.all().size()) return;
    publish(state, 0);
    state.variables.assign(std::move(kept));
}

/// Before a call, the stores are published as doubtful, since the function may yet correct them.
void Interpreter::publish(State& state, Marks marks) {
    if (state.variables.shares_contents_with(published_.variables) &&
        published_.reach == state.reach && published_.marks == marks)
        return;
    published_ = {state.variables, state.reach, marks};
    count_steps(state.variables.all().size());
    for (const Slot& slot : state.variables.all())
        if (slot.is_written) publish_variable(state, slot, marks);
}

void Interpreter::publish_variable(const State& state, const Slot& variable, Marks marks) {
    Cases cases;
    variable.value.for_each(state.here(), [&](const Word& word, CpuSet cpus) {
        if (word.has(Initial)) return;
        cases.add(word.with(marks), cpus & state.reach.sure);
        cases.add(word.with(Doubtful), cpus - state.reach.sure);
    });
    recorder_.add_write(
        {{static_cast<Address>(variable.offset), static_cast<Address>(variable.end())},
         cases.build(CpuSet::all()),
         site()});
}

} // namespace simdwheel
