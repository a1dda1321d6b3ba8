// Calls. Each is inlined, or replaced by the summary of a context, or else goes to
// platform_calls.cpp.
#include <utility>

#include "interpreter/interpreter.h"
#include "interpreter/models.h"

namespace simdwheel {
namespace {

/// MSVC's __security_check_cookie keeps all registers, or else ends the process. Its callers have
/// their results ready before they call it.
///
///     cmp rcx, [cookie];  jne fail;  rol rcx, 16        cmp ecx, [cookie];  jne fail;  ret
bool is_check_of_stack_cookie(const Program& program, Address function) {
    const Image& image = program.module_at(function)->image;
    const Bytes bytes = image.bytes_at(function).at_most(16);
    std::string_view code(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    const auto skip = [&](std::string_view opcode, size_t operand_size) {
        if (code.starts_with('\xF2')) code.remove_prefix(1); // bnd
        if (!code.starts_with(opcode) || code.size() < opcode.size() + operand_size) return false;
        code.remove_prefix(opcode.size() + operand_size);
        return true;
    };
    if (image.format != Format::Pe) return false;
    if (image.architecture == Architecture::I686)
        return skip("\x3B\x0D", 4) && skip("\x75", 1) && skip("\xC3", 0);
    return skip("\x48\x3B\x0D", 4) && skip("\x75", 1) && skip("\x48\xC1\xC1\x10", 0);
}

} // namespace

bool may_be_function(const Program& program, Value value) {
    return value.has(Base::Static) && value.where(CpuSet::all(), [&](const Word& word) {
        const NodeId node = word.base == Base::Static ? program.node_at(word.origin) : no_node;
        return node != no_node && program.nodes[node].is_code();
    });
}

StatePtr Interpreter::call(StatePtr state, Value target, bool is_tail) {
    const bool was_in_tail_call = std::exchange(is_in_tail_call_, is_tail);
    const CpuSet here = state->here();
    const auto is_function = [&](const Word& word) {
        const NodeId node = word.base == Base::Static && word.is_exact()
                                ? program_.node_at(word.target())
                                : no_node;
        return node != no_node && program_.nodes[node].kind != NodeKind::Data;
    };
    // A call of a null pointer would crash. Where a CPU has another target, that is the one.
    const CpuSet has_target =
        target.where(here, [](const Word& word) { return !word.is_number() || !word.is_exact(); });
    const Value targets = target.filter(here, is_function);
    const CpuSet unknown = (here - has_target) | target.where(here, [&](const Word& word) {
        return !is_function(word) && !(word.is_number() && word.is_exact());
    });
    const CpuSet ambiguous = targets.ambiguous_cpus() | (targets.coverage() & unknown);
    if (target.has(Tainted)) note_answer();

    // A table of hundreds of kernels is not worth a state for each.
    constexpr unsigned most_forks = 24;
    if (targets.case_count() > most_forks && !target.has(Initial)) {
        state = call_any_of(std::move(state), target, targets);
        is_in_tail_call_ = was_in_tail_call;
        return state;
    }

    StatePtr result;
    const bool has_one_way = targets.case_count() + (unknown ? 1 : 0) == 1;
    const auto fork = [&](CpuSet cpus) {
        StatePtr copy = has_one_way ? std::move(state) : std::make_unique<State>(*state);
        copy->reach = copy->reach & cpus;
        return copy;
    };
    const Reach reach = state->reach;
    const CpuSet rivalled = target.rivalled_cpus();
    targets.for_each(here, [&](const Word& word, CpuSet cpus) {
        StatePtr calling = fork(cpus);
        // A pointer that starts at a function with no extension is the stub that sets it on first
        // use.
        const bool is_unsure =
            word.has(Doubtful) ||
            (word.has(Initial) && !program_.extensions[program_.node_at(word.target())].empty() &&
             !is_set_only_here(word));
        if (is_unsure) calling->reach.sure -= ambiguous;
        const Module* owner = program_.module_at(word.target());
        const bool is_preferred = stub_depth_ > 0 && owner != nullptr && owner->is_preferred;
        const Transfer transfer = {.cause = ambiguous & cpus ? target.cause() : Cause(),
                                   .rivalled = is_preferred ? CpuSet() : rivalled & cpus};
        StatePtr returned = call_one(std::move(calling), word.target(), transfer, is_tail);
        if (returned != nullptr && is_unsure)
            returned->reach.sure |= reach.sure & ambiguous & returned->here();
        join_into(result, std::move(returned));
    });
    if (unknown) {
        StatePtr calling = fork(unknown);
        escape(*calling,
               target.filter(unknown, [&](const Word& word) { return !is_function(word); }));
        join_into(result, call_unknown(std::move(calling), target.cause(), true));
    }
    is_in_tail_call_ = was_in_tail_call;
    return result;
}

StatePtr Interpreter::call_any_of(StatePtr state, Value target, Value functions) {
    const CpuSet rivalled = target.rivalled_cpus(), ambiguous = target.ambiguous_cpus();
    count_steps(4ULL * target.case_count());
    for (const Argument& argument : arguments_of(*state, false))
        if (argument.slot.value != target) lose(*state, argument.slot.value);
    escape(*state, target.filter(state->here(), [&](const Word& word) {
        return !word.is_exact() || !may_be_function(program_, Value::of(word));
    }));
    prepare_call(*state);
    functions.for_each(state->here(), [&](const Word& word, CpuSet cpus) {
        Reach reach = state->reach & cpus;
        if (word.has(Doubtful)) reach.sure -= ambiguous;
        add_transfer(*state, {.target = word.target(),
                              .reach = reach,
                              .cause = target.cause(),
                              .rivalled = rivalled & cpus});
    });
    clobber(*state, 0, {});
    return state;
}

StatePtr Interpreter::call_one(StatePtr state, Address target, Transfer transfer, bool is_tail) {
    constexpr uint64_t steps_per_call = 24;
    count_steps(steps_per_call);
    if (Program::is_external(target)) return call_external(std::move(state), target);
    if (const Address slot = program_.stub_slot(target)) {
        const Value bound = load_static(*state, slot, abi().word_size);
        // Stubs that lead to each other are no program.
        if (++stub_depth_ > most_frames) throw TooComplex{"its stubs lead to each other"};
        state = call(std::move(state), bound, is_tail);
        stub_depth_--;
        return state;
    }
    if (is_check_of_stack_cookie(program_, target)) return state;
    if (const std::optional<RustOnce> once = rust_once_in_call(*this, *state, target))
        return call_rust_once(std::move(state), *once, target);
    for (const Register place : abi().arguments)
        if (Value& value = (*state)[place]; value.has(Tainted) && !value.has_pointer() &&
                                            !functions_.is_seen_to_read(target, place) &&
                                            functions_.clobbers_of(target).changed[index_of(place)])
            value = Value();
    const std::vector<Argument> arguments = arguments_of(*state, false);
    // Code that is jumped to while a frame is open goes on using that frame.
    const bool shares_frame = is_tail && stack_pointer(*state) != frame_->entry_stack;
    // An inlined kernel leaves no transfer to say that it is only one of several candidates.
    const auto call_inline = [&] {
        const bool is_plain = program_.extensions[program_.node_at(target)].empty();
        const CpuSet unsure = is_plain ? CpuSet() : state->reach.sure & transfer.rivalled;
        state->reach.sure -= unsure;
        StatePtr returned = inline_call(std::move(state), target, is_tail);
        if (returned != nullptr) returned->reach.sure |= unsure & returned->here();
        return returned;
    };
    if (may_inline(target) &&
        (shares_frame || reads_answer_unconventionally(*state, target) ||
         (transfer.rivalled.empty() && is_tiny(program_, target) && !functions_.is_costly(target))))
        return call_inline();
    recorder_.consult(program_.node_at(target));
    if (may_inline(target) && should_inline(*state, target, arguments)) return call_inline();
    if (shares_frame) {
        for (unsigned number = 0; number < machine_register_count; number++)
            lose(*state, state->registers[number]);
        (*state)[abi().stack_pointer] = Value::stack(frame_->entry_stack);
    }
    // A thunk takes its target in any register:  mov x16, x19;  br x16
    for (unsigned number = 0; number < general_register_count; number++)
        if (!abi().passed[number] && may_be_function(program_, state->registers[number]) &&
            program_.nodes[program_.node_at(target)].traits.has_indirect_jump &&
            is_tiny(program_, target) && functions_.is_seen_to_read(target, general(number)))
            lose(*state, state->registers[number]);
    transfer.target = target;
    return call_summarised(std::move(state), std::move(transfer), arguments);
}

/// As with pthread_once, the closure has run by the time the call returns, now or earlier.
StatePtr Interpreter::call_rust_once(StatePtr state, const RustOnce& once, Address target) {
    // The function's own code is judged by its scan.
    add_transfer(*state, {.target = target, .reach = state->reach});
    Value completed = completed_state(once, *frame_->function, frame_->block);
    const uint64_t answers_before = answer_count_;
    state = call_once(std::move(state), Value(), once.function, std::array{once.closure, Value()});
    if (state == nullptr) return state;
    // The state is a part of the answer that it guards, and as safe from stray pointers.
    if (answer_count_ != answers_before && completed.exact_number())
        completed = Value::of(completed.word().with(Tainted));
    store_static(*state, once.state, once.state_size, completed);
    clobber(*state, 0, {});
    return state;
}

/// OpenSSL's ChaCha20 loads the capabilities into r10, and jumps to a function that tests them
/// again.
bool Interpreter::reads_answer_unconventionally(const State& state, Address target) {
    for (unsigned number = 0; number < general_register_count; number++) {
        if (abi().passed[number] || abi().preserved[number] ||
            !is_answer(state.registers[number], state.here(), plan_))
            continue;
        if (is_in_tail_call_ && functions_.is_seen_to_read(target, general(number))) return true;
    }
    return false;
}

bool Interpreter::may_inline(Address target) const {
    // Past this many steps, the rest of the function has to be got through.
    constexpr uint64_t most_steps = 500'000;
    if (frame_->depth + 1 == most_frames || recorder_.summary.steps > most_steps) return false;
    for (const Frame* frame = frame_; frame != nullptr; frame = frame->caller)
        if (frame->entry == target) return false;
    return true;
}

/// A summary cannot speak of its caller's frame. So a callee is inlined if it is given an address
/// there, and if what it does with that may matter:
///
///     struct dsp functions;  dsp_init(&functions, cpu_flags);
bool Interpreter::should_inline(const State& state, Address target,
                                std::span<const Argument> arguments) const {
    // A wrapper of cpuid in assembly may leave its results in any register.
    constexpr uint64_t largest_wrapper = 256;
    const NodeId id = program_.node_at(target);
    const Node& node = program_.nodes[id];
    if (node.traits.asks_cpu && node.range.size() <= largest_wrapper &&
        !functions_.is_costly(target))
        return true;
    if (state.is_exceptional || std::ranges::none_of(arguments, [](auto& argument) {
            return argument.slot.value.has(Base::Stack);
        }))
        return false;
    if (plan_[id].fills_in_answers) return true;
    // The rest is a guess that may not pay, and gets less time.
    constexpr uint64_t most_fruitless_steps = 20'000, longest_helper = 2048;
    if (fruitless_steps_ > most_fruitless_steps || fruitless_callees_.contains(target) ||
        is_hurried() || !program_.may_return(target))
        return false;
    if (functions_.is_costly(target) && !plan_[id].is_near_fault) return false;
    if (!plan_.is_worth_following(id) && node.range.size() > longest_helper) return false;
    return std::ranges::any_of(arguments, [&](const Argument& argument) {
        const bool is_sensitive = (plan_[id].sensitive_arguments >> argument.position & 1) != 0;
        return (is_sensitive && argument.slot.value.has_pointer()) ||
               leads_to_answer(state, argument.slot.value);
    });
}

StatePtr Interpreter::inline_call(StatePtr state, Address target, bool is_tail) {
    const Abi& convention = abi();
    const int64_t stack = stack_pointer(*state);
    const bool shares_frame = is_tail && stack != frame_->entry_stack;
    if (!is_tail)
        (*state)[convention.stack_pointer] = Value::stack(stack - convention.return_address_size);
    // The callee would save these in its frame, where they might be exposed. It does not read them.
    const bool is_conventional =
        !shares_frame && !is_tiny(program_, target) &&
        program_.nodes[program_.node_at(target)].origin == PieceOrigin::Listed &&
        (functions_.clobbers_of(target).changed & convention.preserved).none() &&
        convention.word_size == 8;
    const std::array<Value, register_count> before = state->registers;
    const auto is_hidden = [&](unsigned number) {
        return is_conventional && convention.preserved[number] &&
               number != index_of(convention.stack_pointer);
    };
    for (unsigned number = 0; number < machine_register_count; number++)
        if (is_hidden(number) && !before[number].has(Anchor)) state->registers[number] = Value();

    const uint8_t check_distance = state->check_distance;
    const uint64_t first_step = recorder_.summary.steps, first_answer = answer_count_,
                   were_fruitless = fruitless_steps_;
    state = run_function(target, std::move(state));
    if (answer_count_ == first_answer && !is_tiny(program_, target) && !shares_frame) {
        fruitless_steps_ = were_fruitless + recorder_.summary.steps - first_step;
        if (plan_[program_.node_at(target)].sensitive_arguments == 0)
            fruitless_callees_.insert(target);
    }
    // A getter is short, but its first call may do all the asking.
    constexpr uint64_t most_steps_inlined = 30'000;
    if (recorder_.summary.steps - first_step > most_steps_inlined) functions_.note_costly(target);
    if (state == nullptr) return state;
    state->check_distance = std::min(check_distance, state->check_distance);
    for (unsigned number = 0; number < machine_register_count; number++)
        if (is_hidden(number)) state->registers[number] = before[number];
    if (is_tail) {
        const int64_t popped =
            shares_frame ? 0 : stack_pointer(*state) - stack - convention.return_address_size;
        frame_->popped = static_cast<uint16_t>(std::max<int64_t>(popped, 0));
        (*state)[convention.stack_pointer] = Value::stack(frame_->entry_stack);
    }
    Value& result = (*state)[convention.results[0]];
    // A check for one rare vendor gives 0 on every CPU that is judged. That is an answer too.
    if (result.exact_number() && only_asks_cpu(program_, target))
        result = Value::of(result.word().with(Tainted));
    if (result.has(Tainted))
        recorder_.add_observation({site(), target, result.only_on(state->here())});
    return state;
}

std::optional<Context> Interpreter::context_for(const State& state, Address target,
                                                std::span<const Argument> arguments) {
    const NodePlan& plan = plan_[program_.node_at(target)];
    // After a check, an answer may be the same on all the CPUs that are left.
    const auto is_wanted = [&](const Argument& argument) {
        const Value value = argument.slot.value;
        return is_answer(value, state.here(), plan_) ||
               (value.has(Tainted) && value.exact_number().value_or(UINT64_MAX) <= 1 &&
                state.here() != context_.cpus);
    };
    const CpuSet cpus = plan_.cpus_in(program_.node_at(target));
    Context context = {target, cpus};
    const auto open = [&] {
        return plan.is_evaluated || functions_.is_costly(target)
                   ? std::optional(Context{target, cpus})
                   : std::nullopt;
    };
    if (!plan.is_aware && plan.sensitive_arguments == 0 &&
        std::ranges::none_of(arguments, is_wanted))
        return open();

    const auto is_read = [&](const Argument& argument) {
        return argument.slot.value.has_pointer()
                   ? functions_.may_read(target, argument.place)
                   : functions_.is_seen_to_read(target, argument.place);
    };
    const bool has_answers = std::ranges::any_of(
        arguments, [&](auto& argument) { return is_wanted(argument) && is_read(argument); });
    if (!has_answers && !plan.is_aware && plan.sensitive_arguments == 0) return open();
    if (!program_.may_return(target) && plan.sensitive_arguments == 0) return open();
    // A function that is given the address of an answer may change it.
    const bool may_change_answer = std::ranges::any_of(arguments, [&](auto& argument) {
        return argument.slot.value.has_pointer() && is_wanted(argument) && is_read(argument);
    });
    if (!may_change_answer && !plan_.is_worth_following(program_.node_at(target))) {
        recorder_.summary.to_follow.push_back(program_.node_at(target));
        return open();
    }
    // A short function may be a getter, whose argument names a feature. A long one is a kernel, or
    // a driver of kernels, and would only be evaluated again for each size that it is given.
    constexpr uint64_t longest_getter = 2048;
    const Node& node = program_.nodes[program_.node_at(target)];
    const bool is_short = node.traits.asks_cpu ||
                          ((plan.is_aware || has_answers) && node.range.size() <= longest_getter &&
                           program_.extensions[program_.node_at(target)].size() <= 1);
    // If the function has had too many contexts, the second try keeps only answers and flags.
    for (const bool has_constants : {true, false}) {
        context = {target, cpus};
        for (Argument argument : arguments) {
            Value& value = argument.slot.value;
            const bool is_sensitive = (plan.sensitive_arguments >> argument.position & 1) != 0;
            const bool tells_more = is_sensitive
                                        ? !value.is_vague() || value.cause().can_be_refined()
                                    : is_short ? !value.is_vague()
                                               : leads_to_code(program_, value);
            const bool is_flag = is_sensitive && value.exact_number().value_or(UINT64_MAX) <= 1;
            if (value.has(Base::Stack) ||
                !(is_wanted(argument) || is_flag || (has_constants && tells_more)) ||
                !is_read(argument))
                continue;
            if (!value.is_single()) {
                value = value.only_on(state.here());
                context.cpus &= value.coverage();
            }
            if (argument.place == Register::None)
                context.stack.push_back(argument.slot);
            else
                context.registers.emplace_back(argument.place, value);
        }
        if (context.is_open()) break;
        if (surroundings_.may_specialise(context, !has_constants)) return context;
    }
    return open();
}

/// Makes ready for code that may run anything in the program.
void Interpreter::prepare_call(State& state) {
    forget_exposed_slots(state);
    publish(state, Doubtful);
    if (std::ranges::all_of(state.variables.all(), &Slot::is_stale)) return;
    for (Slot& slot : state.variables.edit(INT64_MIN, INT64_MAX))
        slot.is_stale = true;
}

StatePtr Interpreter::call_summarised(StatePtr state, Transfer transfer,
                                      std::span<const Argument> arguments) {
    const Address target = transfer.target;
    const std::optional<Context> context = context_for(*state, target, arguments);
    // The second half of a pair may be an argument that the callee returns without touching it.
    const Register second_result = abi().results[1];
    Value untouched = Value::nothing();
    for (const Argument& argument : arguments) {
        const auto is_that = [&](auto& passed) { return passed.first == argument.place; };
        const bool is_passed =
            context &&
            (argument.place == Register::None
                 ? std::ranges::count(context->stack, argument.slot.offset, &Slot::offset) != 0
                 : std::ranges::any_of(context->registers, is_that));
        if (is_passed || !(argument.slot.value.has_pointer() || argument.slot.value.has(Tainted)))
            continue;
        // A function that has been read shows which registers it uses.
        if ((context || argument.slot.value.has(Tainted) ||
             may_be_function(program_, argument.slot.value)) &&
            !functions_.may_read(target, argument.place)) {
            if (argument.place == second_result)
                untouched = argument.slot.value.filter(
                    state->here(), [](const Word& word) { return word.base == Base::Static; });
            continue;
        }
        // An answer, or an address that a check has turned down, may only be left over.
        Value value = argument.slot.value;
        if ((!value.has_pointer() || value.has(Spent)) &&
            !functions_.is_seen_to_read(target, argument.place))
            value = value.filter(state->here(), [](const Word& word) {
                return word.is_pointer() && !word.has(Spent);
            });
        lose(*state, value, Cause(CauseKind::Argument, target, argument.position));
    }
    prepare_call(*state);
    const Outcome* outcome = nullptr;
    if (context) {
        transfer.callee = surroundings_.activation_of(*context);
        outcome = surroundings_.outcome_of(transfer.callee);
        transfer.drops_result = outcome == nullptr;
    }
    transfer.reach = state->reach;
    const auto is_in_frame = [](const Argument& each) { return each.slot.value.has(Base::Stack); };
    if (state->may_differ_in_memory() && std::ranges::any_of(arguments, is_in_frame))
        transfer.reach.sure = {};
    add_transfer(*state, std::move(transfer));
    if (!program_.may_return(target)) return nullptr;
    const RegisterSet changed = clobber(*state, target, Cause(CauseKind::Result, target));
    if (outcome != nullptr) apply_outcome(*state, *outcome, target, changed);
    if (untouched != Value::nothing() && changed[index_of(second_result)]) {
        Cases cases;
        cases.add((*state)[second_result], state->here());
        cases.add(untouched, state->here(), Spent | Doubtful);
        (*state)[second_result] = cases.build(state->here(), Precision::Join);
    }
    return state->here() ? std::move(state) : nullptr;
}

void Interpreter::apply_outcome(State& state, const Outcome& outcome, Address callee,
                                const RegisterSet& changed) {
    if (!outcome.returns.may.includes(state.here()) && outcome.returns.may) note_answer();
    state.reach = state.reach & outcome.returns;
    const CpuSet here = state.here();
    if (here.empty()) return;
    const auto restricted = [&](Value value) {
        return value.map(here, [](const Word& word) { return word; });
    };
    for (size_t index = 0; index < std::min(outcome.results.size(), abi().results.size()); index++)
        if (changed[index_of(abi().results[index])])
            state[abi().results[index]] = restricted(outcome.results[index]);
    if (outcome.results[0].has(Tainted)) {
        answer_count_++;
        recorder_.add_observation({site(), callee, outcome.results[0].only_on(here)});
    }
    count_steps(outcome.variables.all().size());
    for (Slot slot : outcome.variables.all()) {
        slot.value = restricted(slot.value);
        if (const Slot* own = state.variables.holding(slot.offset, slot.end())) {
            // If the callee only tested it, this function knows no less. If this function set it,
            // it is not as in the file, whatever the callee had to allow for.
            if (!slot.is_written && own->is_written) continue;
            const CpuSet unset =
                own->value.where(here, [](const Word& word) { return word.has(Initial); });
            Cases cases;
            slot.value.for_each(here, [&](const Word& word, CpuSet cpus) {
                cases.add(word, word.has(Initial) ? cpus & unset : cpus);
            });
            slot.value = cases.build(here);
            if (!slot.value.coverage().includes(here)) continue;
        } else if (std::ranges::any_of(state.variables.overlapping(slot.offset, slot.end()),
                                       &Slot::is_written)) {
            continue;
        }
        slot.is_written = false;
        state.variables.write(slot, here);
    }
}

} // namespace simdwheel
