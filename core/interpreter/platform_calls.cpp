// Calls that leave the program: what the platform is given, what it may do with that, and the
// callbacks that its models run.
#include <utility>

#include "interpreter/interpreter.h"
#include "interpreter/models.h"

namespace simdwheel {
namespace {

/// Whether a function of the platform is known to run no code of the program. Any other may, as
/// qsort does, and that code sees the variables as they are at the call.
bool never_calls_back(std::string_view name) {
    constexpr std::array<std::string_view, 16> beginnings = {
        "str",  "mem",     "wcs",   "ato",  "malloc", "calloc", "realloc", "get",
        "open", "sysconf", "close", "read", "fopen",  "fgets",  "fclose",  "pthread_mutex"};
    name.remove_prefix(std::min(name.find_first_not_of('_'), name.size()));
    return name.find("printf") != std::string_view::npos || name.ends_with("scanf") ||
           std::ranges::any_of(beginnings, [&](auto start) { return name.starts_with(start); });
}

/// Whether other code may use the same control for another routine, and so keep this one from
/// running.
bool is_control_shared(const Program& program, Address control, Address routine) {
    const NodeId holder = program.node_at(control);
    if (holder == no_node) return false;
    const auto runs_another = [&](Edge taker) {
        if (taker.kind != EdgeKind::Take ||
            program.nodes[holder].range.start + taker.offset != control)
            return false;
        const auto takes = [&](auto is_wanted) {
            return std::ranges::any_of(program.outgoing[taker.node], [&](Edge edge) {
                return edge.kind == EdgeKind::Take && program.nodes[edge.node].is_code() &&
                       is_wanted(program.target_of(edge));
            });
        };
        return takes([](Address) { return true; }) &&
               !takes([&](Address each) { return each == routine; });
    };
    return std::ranges::any_of(program.incoming[holder], runs_another);
}

} // namespace

bool Interpreter::is_set_for_call(Register place) const {
    return std::ranges::count(frame_->function->operations_of(block()), place, &Operation::to) != 0;
}

/// A function that is given the very address of an answer is meant to use it, and may replace it:
///
///     sscanf(setting, "%d", &level);
void Interpreter::overwrite_answer_at(State& state, Value pointer) {
    if (!pointer.is_single() || !pointer.has(Base::Static)) return;
    const Word word = pointer.word();
    if (!word.is_exact() || word.has(Anchor) || !plan_.is_answer_at(word.target())) return;
    const Address end = plan_.tracked_in({word.target(), word.target() + 1})[0].end;
    const auto size = static_cast<unsigned>(std::min<uint64_t>(end - word.target(), 4));
    store_static(state, word.target(), size, Value::of(obscure(size)));
}

void Interpreter::pass_to_platform(State& state) {
    for (const Argument& argument : arguments_of(state, true)) {
        if (!argument.slot.value.has_pointer() && !argument.slot.value.has(Tainted)) continue;
        const Value value = argument.slot.value.filter(
            state.here(), [](const Word& word) { return !word.has(Spent); });
        // An answer that was not put there for this call is only left over.
        const bool is_meant = argument.position == 0 || is_set_for_call(argument.place);
        if (is_meant) model_unknown_use(*this, state, value);
        const auto is_base = [&](const Operation& each) {
            return each.accesses_memory() && each.a == argument.place;
        };
        if ((is_in_tail_call_ || is_set_for_call(argument.place)) &&
            std::ranges::none_of(frame_->function->operations_of(block()), is_base))
            overwrite_answer_at(state, value);
        if (is_meant) {
            lose(state, value);
            continue;
        }
        // So, probably, is an address that the function has put aside for later.
        bool is_put_aside = false;
        for (unsigned number = 0; number < general_register_count; number++)
            is_put_aside |=
                abi().preserved[number] && state.registers[number] == argument.slot.value;
        // Nor is one sure to be an argument if the register before it was not set either.
        const bool follows_gap = argument.position < abi().arguments.size() && !is_in_tail_call_ &&
                                 !is_set_for_call(abi().arguments[argument.position - 1]) &&
                                 argument.position > 1;
        const bool is_left_over =
            is_put_aside || (follows_gap && !may_be_function(program_, value));
        const ScopedDoubt doubt(state, is_left_over ? CpuSet::all() : CpuSet());
        escape(state, value);
    }
    forget_exposed_slots(state);
}

void Interpreter::pass_to_kernel(State& state, std::span<const Value> arguments) {
    for (const Value argument : arguments)
        escape(state, argument);
    forget_exposed_slots(state);
    publish(state, Doubtful);
}

StatePtr Interpreter::call_unknown(StatePtr state, Cause cause, bool may_be_in_program) {
    const Value first = argument(*state, 0);
    const bool is_given_answer =
        !first.has_pointer() && is_answer(first, state->here(), plan_) &&
        is_set_for_call(abi().arguments.empty() ? Register::None : abi().arguments[0]);
    pass_to_platform(*state);
    if (may_be_in_program) prepare_call(*state);
    clobber(*state, 0, cause.kind() == CauseKind::Heap ? Cause() : cause);
    //     if (ntohl(has_avx2)) ...
    if (is_given_answer) (*state)[abi().results[0]] = Value::of(obscure(abi().word_size));
    return state;
}

StatePtr Interpreter::call_external(StatePtr state, Address target) {
    const NodeId node = program_.node_at(target);
    recorder_.consult(node);
    const Model* model = find_model(program_.external_name(target));
    const BulkWrite* write = find_bulk_write(program_.external_name(target));
    if (model != nullptr || write != nullptr) {
        Call call = {*this, std::move(state)};
        std::optional<Value> result = model == nullptr ? std::nullopt : model->run(call);
        if (!result && write != nullptr) result = model_bulk_write(call, *write);
        state = std::move(call.state);
        if (state == nullptr || state->here().empty()) return nullptr;
        if (result) {
            if (result->has(Tainted)) note_answer();
            const int64_t stack = stack_pointer(*state);
            const int64_t popped = model == nullptr ? 0 : 4LL * model->stdcall_arguments;
            if (model == nullptr || !model->preserves_registers) clobber(*state, 0, {});
            if (abi().has_callee_cleanup && !is_in_tail_call_)
                (*state)[abi().stack_pointer] = Value::stack(stack + popped);
            (*state)[abi().results[0]] = *result;
            return state;
        }
    }
    // A thread is given a job on the stack, from which it may get at an answer.
    const auto is_job = [&](const Argument& each) {
        return leads_to_answer(*state, each.slot.value);
    };
    if (is_start_of_thread(program_.external_name(target)) &&
        std::ranges::any_of(arguments_of(*state, true), is_job))
        recorder_.add_loss({.site = site(), .value = Value::of(obscure(8)), .stays_inside = true});
    if (!program_.nodes[node].may_return) {
        publish(*state, 0);
        add_transfer(*state, {.target = target, .reach = state->reach});
    }
    const std::optional<Value> fetched =
        result_from_memory(*this, *state, program_.external_name(target), block().last);
    state = call_unknown(std::move(state), {}, !never_calls_back(program_.external_name(target)));
    if (fetched) (*state)[abi().results[0]] = *fetched;
    return program_.nodes[node].may_return ? std::move(state) : nullptr;
}

void Interpreter::allow_for_second_return(State& state) {
    publish(state, 0);
    state.variables.assign({});
    for (Slot& slot : state.stack.edit(INT64_MIN, frame_->top)) {
        if (slot.value.has_pointer()) continue;
        const unsigned size = std::min(slot.size, 8U);
        slot.value = slot.value.has(Tainted) ? Value::of(obscure(size)) : Value::unknown(size);
    }
}

StatePtr Interpreter::call_with(StatePtr state, Value function, std::span<const Value> arguments) {
    // The callback gets a frame of its own, below anything that the caller may keep in its red
    // zone.
    constexpr int64_t room = 512;
    const Abi& convention = abi();
    const std::array<Value, register_count> before = state->registers;
    const int64_t stack = stack_pointer(*state) - room;
    (*state)[convention.stack_pointer] = Value::stack(stack);
    for (const std::vector<Register>* places :
         {&convention.arguments, &convention.hidden_arguments})
        for (const Register place : *places)
            (*state)[place] = Value::unknown(8, Cause(CauseKind::Clobbered));
    for (unsigned number = 0; number < arguments.size(); number++) {
        if (number < convention.arguments.size())
            (*state)[convention.arguments[number]] = arguments[number];
        else
            store_to_stack(*state, stack + 4LL * number, 4, arguments[number]);
    }
    state = call(std::move(state), function, false);
    if (state == nullptr) return state;
    const Value result = (*state)[convention.results[0]];
    state->registers = before;
    (*state)[convention.results[0]] = result;
    return state;
}

StatePtr Interpreter::call_once(StatePtr state, Value control, Value routine,
                                std::span<const Value> arguments) {
    // If the routine ran earlier, what this function has just stored stays.
    publish(*state, Doubtful);
    StatePtr skipping;
    if (control.is_single() && control.has(Base::Static) && routine.is_single()) {
        const Address place = control.word().target(), own = routine.word().target();
        if (routines_of_once_.try_emplace(place, own).first->second != own)
            throw TooComplex{"it gives two routines one control"};
        if (is_control_shared(program_, place, own)) {
            skipping = std::make_unique<State>(*state);
            skipping->reach.sure = {};
        }
    }
    const Slots before = state->variables;
    state = call_with(std::move(state), routine, arguments);
    if (state != nullptr) {
        forget_thread_locals(*state);
        // What is added is written elsewhere, and is not to be published as this function's own.
        publish(*state, 0);
        for (Slot& slot : state->variables.edit(INT64_MIN, INT64_MAX))
            slot.is_written &= before.holding(slot.offset, slot.end()) != nullptr;
        allow_for_other_writes(*state, before);
    }
    join_into(state, std::move(skipping));
    return state;
}

bool Interpreter::has_plain_environment() {
    return plan_.assumptions().no_override || has_consulted_cpu();
}

bool Interpreter::has_consulted_cpu() {
    if (answer_count_ != 0) return true;
    for (const Frame* frame = frame_; frame != nullptr; frame = frame->caller) {
        recorder_.consult(program_.node_at(frame->entry));
        if (plan_[program_.node_at(frame->entry)].is_aware) return true;
    }
    return false;
}

} // namespace simdwheel
