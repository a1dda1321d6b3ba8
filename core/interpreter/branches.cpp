// Decides branches and indirect jumps, for each CPU.
//
// Where a branch tests a value that has several cases on one CPU, the block is run once for each.
// That is how a test narrows the value itself:
//
//     mov eax, [cached]       ; -1, as in the file, or the answer
//     cmp eax, -1
//     jne done                ; at done, eax and the variable hold only the answer
#include <utility>

#include "interpreter/interpreter.h"
#include "interpreter/tracing.h"
#include "support/text.h"
#include "support/trace.h"

namespace simdwheel {
namespace {

/// Two values with four cases each can be told apart in one block.
constexpr unsigned most_forks = 16;

/// For one way of a branch, the CPUs that may take it, by what sends them there.
struct Support {
    CpuSet any;
    /// A case that really occurs.
    CpuSet firm;
    /// The value that the file holds for a variable, or something written to it.
    CpuSet initial, written;
};

/// Whether all CPUs take this way while a variable is unset, and the other way once it is set. That
/// is lazy initialisation, whose first pass is sure to happen.
bool is_first_use(const Support& way, const Support& other, CpuSet here) {
    return way.written.empty() && way.initial == here && other.written == here;
}

/// The variable whose first value decides a branch, unless that may be either of two:
///
///     cmpl $0, done(%rip)  ;  jmp 1f  ;  cmpl $0, other_done(%rip)  ;  1: jne skip
std::optional<Cause> only_flag(std::span<const StatePtr> forks) {
    std::optional<Cause> flag;
    bool has_several = false;
    for (const StatePtr& fork : forks)
        (*fork)[Register::Decision].for_each(fork->here(), [&](const Word& word, CpuSet) {
            if (!word.has(Initial)) return;
            has_several |= word.has(Blended) || word.cause != flag.value_or(word.cause);
            flag = word.cause;
        });
    return has_several ? std::nullopt : flag;
}

///     wide = option;  if (wide) wide = has_avx2();        // on the other way, it is 0
void assume(const Equality& equality, State& state) {
    // A null pointer would be one more case in the joins that follow, and tell nothing.
    if (equality.place == Register::None || equality.size == 8) return;
    const uint64_t mask = low_bytes(equality.size);
    state[equality.place] = state[equality.place].map(state.here(), [&](Word word) {
        if (!word.is_number() || word.is_exact() || word.has(Sample)) return word;
        return word.assuming(equality.constant, mask);
    });
}

StatePtr restricted(const State& state, CpuSet cpus) {
    auto copy = std::make_unique<State>(state);
    copy->reach = state.reach & cpus;
    return copy;
}

} // namespace

void Interpreter::fork_at_registers(StatePtr state, size_t next, std::vector<StatePtr>& forks) {
    const std::vector<Register>& deciders = block().deciding_registers;
    for (; next < deciders.size(); next++) {
        if (!((*state)[deciders[next]].ambiguous_cpus() & state->here())) continue;
        const std::vector<Value> layers = (*state)[deciders[next]].layers(state->here());
        if (fork_count_ + layers.size() - 1 > most_forks) continue;
        fork_count_ += layers.size() - 1;
        for (const Value layer : layers) {
            StatePtr fork = restricted(*state, layer.coverage());
            (*fork)[deciders[next]] = layer;
            fork_at_registers(std::move(fork), next + 1, forks);
        }
        return;
    }
    has_read_table_ = false;
    run_operations(std::move(state), block().first_operation, forks);
}

void Interpreter::run_operations(StatePtr state, uint32_t next, std::vector<StatePtr>& forks) {
    const Block& current = block();
    const Function& function = *frame_->function;
    // Only the first use of each kind in a block is recorded.
    int64_t last_needs = 0;
    for (; next < current.end_operation && state->here(); next++) {
        const Operation& operation = function.operations[next];
        instruction_ = Function::address_of(operation, current);
        if (operation.opcode == Opcode::Require &&
            std::exchange(last_needs, operation.immediate) == operation.immediate)
            continue;
        if (operation.opcode == Opcode::SetStreaming) last_needs = 0;
        // Where the mode is not known, the code goes on both in it and out of it.
        if (operation.opcode == Opcode::ReadStreaming &&
            !state->streaming.includes(state->here())) {
            auto fork = std::make_unique<State>(*state);
            fork->streaming = fork->here();
            count_steps(current.end_operation - next);
            run_operations(std::move(fork), next, forks);
            state->streaming = {};
        }
        if (operation.opcode == Opcode::Load && contains(current.deciding_loads, next) &&
            fork_at_load(state, next, forks))
            return;
        // The fork that took a pointer for null ends where it is used. The others go on.
        if (fork_count_ > 1 && operation.opcode == Opcode::Load && is_register(operation.a) &&
            (*state)[operation.a] == Value::number(0))
            return;
        execute(*state, operation);
        if (is_traced_ && is_register(operation.to))
            trace("    ", hex(program_.shown(instruction_)), " r", index_of(operation.to), " = ",
                  text_of(program_, (*state)[operation.to]));
    }
    if (state->here()) forks.push_back(std::move(state));
}

bool Interpreter::fork_at_load(StatePtr& state, uint32_t index, std::vector<StatePtr>& forks) {
    const Operation& operation = frame_->function->operations[index];
    const Value pointer = input(*state, operation.a, operation);
    if (!pointer.is_single() || !pointer.has_pointer() || !pointer.word().is_exact()) return false;
    const bool is_on_stack = pointer.has(Base::Stack);
    const Address address = pointer.word().target() +
                            (operation.a == Register::StaticAddress ? 0 : operation.immediate);
    const Range range = {address, address + operation.size};
    if (!is_on_stack && !plan_.is_tracked(range)) return false;

    const auto start = static_cast<int64_t>(address);
    const Slots& slots = is_on_stack ? state->stack : state->variables;
    const Slot* holder = slots.holding(start, start + operation.size);
    if (holder == nullptr ? is_on_stack || !slots.overlapping(start, start + operation.size).empty()
                          : holder->size > 8)
        return false;
    Slot slot = holder != nullptr ? *holder : Slot{start, operation.size};
    if (!is_on_stack) {
        if (slot.is_written && slot.is_stale) publish_variable(*state, slot, 0);
        slot.value = load_variable(
            *state, {static_cast<Address>(slot.offset), static_cast<Address>(slot.end())});
        slot.is_written &= !slot.is_stale;
        slot.is_stale = false;
    }
    if (!(slot.value.ambiguous_cpus() & state->here())) return false;
    const std::vector<Value> layers = slot.value.layers(state->here());
    if (fork_count_ + layers.size() - 1 > most_forks) return false;
    fork_count_ += layers.size() - 1;
    for (const Value layer : layers) {
        StatePtr fork = restricted(*state, layer.coverage());
        slot.value = layer;
        (is_on_stack ? fork->stack : fork->variables).write(slot, fork->here());
        count_steps(block().end_operation - index);
        run_operations(std::move(fork), index, forks);
    }
    return true;
}

void Interpreter::branch(std::vector<StatePtr> forks) {
    // The stores that a check guards follow it closely.
    constexpr uint8_t check_distance = 6;
    const Block& current = block();
    const std::array<BlockId, 2> successors = {current.next, current.taken};
    const auto can_go = [](const Word& word, unsigned way) {
        return way == 0 ? word.bits == 0 : (word.bits | word.unknown) != 0;
    };

    std::array<Support, 2> ways;
    Reach reach;
    Cause of_unknown;
    const auto has_small_operand = [&](const StatePtr& fork) {
        return current.flag_operand != Register::None &&
               (*fork)[current.flag_operand].exact_number().value_or(UINT64_MAX) <= largest_level;
    };
    Decision decision = {.site = site(),
                         .is_branch = true,
                         .tests_flag =
                             current.tests_flag || std::ranges::all_of(forks, has_small_operand),
                         .has_unknown = false};
    const bool is_tainted = std::ranges::any_of(
        forks, [](const StatePtr& fork) { return (*fork)[Register::Decision].has(Tainted); });
    for (const StatePtr& fork : forks) {
        reach |= fork->reach;
        (*fork)[Register::Decision].for_each(fork->here(), [&](const Word& word, CpuSet cpus) {
            decision.cause = std::max(decision.cause, word.cause);
            if (!word.is_exact()) of_unknown = std::max(of_unknown, word.cause);
            decision.has_unknown |= !word.is_exact();
            decision.is_check |= word.has(Tainted);
            // An answer that is mixed with a variable which is not tracked yet may be mixed with
            // another answer.
            const bool is_premature = is_tainted && !word.is_exact() &&
                                      word.cause.kind() == CauseKind::Static &&
                                      !plan_.is_tracked(word.cause.variable());
            const bool may_tell_apart = fork->may_differ_in_memory() && !word.is_exact() &&
                                        word.cause.kind() != CauseKind::Argument;
            const bool is_certain = !is_premature && !may_tell_apart &&
                                    !word.has(Doubtful | Obscure) &&
                                    (!word.has(Initial) || is_set_only_here(word));
            for (unsigned way = 0; way < 2; way++) {
                if (!can_go(word, way)) continue;
                ways[way].any |= cpus;
                (word.has(Initial) ? ways[way].initial : ways[way].written) |= cpus;
                if (is_certain) ways[way].firm |= cpus;
                if (word.is_exact() && word.has(Initial)) decision.by_default[way] |= cpus;
            }
        });
    }
    if (of_unknown.kind() == CauseKind::Static && !plan_.is_tracked(of_unknown.variable()))
        decision.cause = of_unknown;
    decision.not_taken = ways[0].any;
    decision.taken = ways[1].any;
    const CpuSet undecided = decision.undecided();
    decision.is_check |=
        decision.taken && decision.not_taken && decision.taken != decision.not_taken;
    if (decision.is_check ||
        (undecided && (decision.cause.can_be_refined() || decision.tests_flag)))
        recorder_.add_decision(decision);
    std::array<CpuSet, 2> doubted;
    for (unsigned way = 0; way < 2; way++)
        if (!is_first_use(ways[way], ways[1 - way], reach.may))
            doubted[way] = undecided - ways[way].firm;
    if (current.picks_atomic && current.next != no_block)
        return go_to_atomic(std::move(forks),
                            {ways[0].any, (reach.sure & ways[0].any) - doubted[0]});
    if (decision.is_check) note_answer();
    const auto leaves_loop = [&](BlockId successor) {
        return successor < frame_->loop_head || successor >= frame_->loop_end;
    };
    if (std::ranges::any_of(successors, leaves_loop))
        (undecided.empty() || decision.is_check ? frame_->has_decided_exit
                                                : frame_->has_undecided_exit) = true;

    note_doubt((doubted[0] | doubted[1]) & reach.sure, successors);

    const std::optional<Ordering> ordering =
        undecided ? ordering_against_answer(*forks[0], frame_->function->operations_of(current),
                                            Register::Decision)
                  : std::nullopt;
    const std::optional<Cause> flag = only_flag(forks);
    // The forks are joined before their CPUs become doubtful, which is not what tells them apart.
    std::array<StatePtr, 2> states;
    for (StatePtr& fork : forks) {
        std::array<CpuSet, 2> going;
        for (unsigned way = 0; way < 2; way++)
            going[way] = (*fork)[Register::Decision].where(
                fork->here(), [&](const Word& word) { return can_go(word, way); });
        const auto go = [&](unsigned way, StatePtr state) {
            if (ordering) assume(*ordering, way == 1, *state);
            join_into(states[way], std::move(state));
        };
        if (going[0] && going[1]) go(0, restricted(*fork, going[0]));
        const unsigned last = going[1] ? 1 : 0;
        fork->reach = fork->reach & going[last];
        go(last, std::move(fork));
    }
    for (unsigned way = 0; way < 2; way++) {
        if (states[way] == nullptr) continue;
        states[way]->reach.sure -= doubted[way];
        if (undecided && (way == 1) == current.equality.holds_if_taken && current.tests_flag)
            assume(current.equality, *states[way]);
        const bool skips = flag && is_first_use(ways[1 - way], ways[way], reach.may);
        states[way]->skipped_by = skips ? flag : std::nullopt;
        if (skips) recall_initialisation(*states[way], successors[1 - way], *flag);
        if (states[way]->here() != reach.may || (decision.is_check && doubted[way]))
            states[way]->check_distance = check_distance;
        go_to(successors[way], std::move(states[way]));
    }
}

/// The outcome of such a comparison is no answer if its other side is unknown, as in
/// `min(requested, detected)`.
std::optional<Ordering> Interpreter::ordering_against_answer(const State& state,
                                                             std::span<const Operation> operations,
                                                             Register outcome) const {
    if (answer_count_ == 0) return std::nullopt;
    std::optional<Ordering> ordering = ordering_in(operations, outcome);
    const auto holds_answer = [&](const Comparand& side) {
        return !side.registers.empty() && state[side.registers[0]].has(Tainted);
    };
    if (ordering && !holds_answer(ordering->left) && !holds_answer(ordering->right))
        ordering.reset();
    return ordering;
}

/// The CPUs are kept together, or each lock and each count of references would seem to hold an
/// answer.
void Interpreter::go_to_atomic(std::vector<StatePtr> forks, Reach running_lse) {
    StatePtr state;
    for (StatePtr& fork : forks)
        join_into(state, std::move(fork));
    if (state == nullptr) return;
    state->running_lse = running_lse;
    go_to(block().next, std::move(state));
}

/// The way that skips a lazy initialisation may read what that has set before the two ways meet:
///
///     if (state != COMPLETE) { initialise(); return use(value); }
///     return use(value);
void Interpreter::recall_initialisation(State& state, BlockId skipped, Cause flag) {
    if (skipped == no_block || flag.kind() != CauseKind::Static) return;
    const Address initialiser = frame_->function->blocks[skipped].callee;
    const NodeId node = program_.node_at(initialiser);
    if (node == no_node || !program_.nodes[node].is_code()) return;
    recorder_.consult(node);
    if (!plan_[node].is_evaluated) return;
    const Outcome* outcome =
        surroundings_.outcome_of(surroundings_.activation_of({initialiser, plan_.cpus_in(node)}));
    const auto start = static_cast<int64_t>(flag.address());
    if (outcome == nullptr || outcome->variables.holding(start, start + 1) == nullptr) return;
    for (Slot slot : outcome->variables.all()) {
        if (slot.value.has(Initial) || !slot.value.coverage().includes(state.here()) ||
            program_.is_thread_local(static_cast<Address>(slot.offset)) ||
            !state.variables.overlapping(slot.offset, slot.end()).empty() ||
            !is_set_with(flag, slot))
            continue;
        slot.is_written = false;
        slot.is_stale = true;
        state.variables.write(slot, state.here());
    }
}

/// Whichever way these CPUs go, they are sure to get to where the ways meet again.
void Interpreter::note_doubt(CpuSet cpus, std::span<const BlockId> successors) {
    const std::vector<Block>& blocks = frame_->function->blocks;
    const auto never_returns = [&](BlockId successor) {
        return successor == no_block || blocks[successor].post_dominator == no_block;
    };
    if (cpus && std::ranges::none_of(successors, never_returns))
        frame_->reconverging[block().post_dominator] |= cpus;
}

bool Interpreter::is_case_of_switch(Address target) const {
    const NodeId id = program_.node_at(target);
    if (id == no_node || !program_.nodes[id].is_code() || program_.stub_slot(target) != 0)
        return false;
    const Node& node = program_.nodes[id];
    if (node.module != program_.nodes[block().node].module ||
        (node.is_entry && target == node.range.start))
        return false;
    const auto leads_there = [&](Edge edge) {
        return edge.node == id && edge.kind == EdgeKind::Jump;
    };
    return id == block().node || id == program_.node_at(frame_->entry) ||
           std::ranges::any_of(program_.outgoing[block().node], leads_there);
}

void Interpreter::jump_indirectly(StatePtr state) {
    const Block& current = block();
    const std::vector<Block>& blocks = frame_->function->blocks;
    const Value target = (*state)[Register::Decision];
    const CpuSet ambiguous = target.ambiguous_cpus();
    const auto is_case = [&](const Word& word) {
        return word.base == Base::Static && word.is_exact() && is_case_of_switch(word.target());
    };
    const bool has_cases = !target.where(state->here(), is_case).empty();
    // No call goes to the middle of a function. Such an entry was read past the end of the table.
    const auto is_past_table = [&](const Word& word) {
        const NodeId id = word.base == Base::Static && word.is_exact()
                              ? program_.node_at(word.target())
                              : no_node;
        return id != no_node && program_.nodes[id].is_code() &&
               program_.nodes[id].range.start != word.target() &&
               program_.stub_slot(word.target()) == 0 && has_cases &&
               program_.nodes[id].origin == PieceOrigin::Listed;
    };
    if (target.has(Tainted)) {
        note_answer();
        recorder_.add_decision({.site = site(),
                                .taken = state->here(),
                                .not_taken = ambiguous,
                                .is_check = true,
                                .is_branch = true});
    }
    if (target.has(Doubtful | Initial)) note_doubt(ambiguous & state->reach.sure, current.cases);
    (*state)[Register::Decision] = Value();
    // The register that held the address of a case is no argument of the calls in that case.
    for (unsigned number = 0; number < general_register_count; number++)
        if (state->registers[number] == target)
            state->registers[number] = target.map(state->here(), [&](const Word& word) {
                return is_case(word) || is_past_table(word) ? Word::any(8) : word;
            });
    target.for_each(state->here(), [&](const Word& word, CpuSet cpus) {
        if (!is_case(word)) return;
        const auto known = std::ranges::find_if(
            current.cases, [&](BlockId id) { return blocks[id].code.start == word.target(); });
        if (known == current.cases.end()) {
            functions_.add_jump_target(frame_->entry, current.last, word.target());
            frame_->has_new_cases = true;
            return;
        }
        StatePtr fork = restricted(*state, cpus);
        if (word.has(Doubtful | Initial)) fork->reach.sure -= ambiguous;
        go_to(*known, std::move(fork));
    });

    // What is left is a tail call, unless it may be a switch whose table could not be read.
    const Value rest = target.filter(
        state->here(), [&](const Word& word) { return !is_case(word) && !is_past_table(word); });
    state->reach = state->reach & rest.coverage();
    if (state->here().empty()) return;
    const auto is_computed = [&](const Word& word) {
        return word.base == Base::Static && !word.is_exact();
    };
    const auto leads_to_orphan = [&](Edge edge) {
        return edge.kind == EdgeKind::Jump &&
               program_.nodes[edge.node].origin == PieceOrigin::Orphan;
    };
    const bool has_frame = stack_pointer(*state) != frame_->entry_stack;
    const bool is_unknown =
        rest.has(Base::Number) &&
        (has_frame || std::ranges::any_of(program_.outgoing[current.node], leads_to_orphan));
    if (is_unknown || rest.where(state->here(), is_computed)) return fall_back(std::move(state));
    leave_function(call(std::move(state), rest, true));
}

void Interpreter::fall_back(StatePtr state) {
    for (unsigned number = 0; number < machine_register_count; number++)
        if (number != index_of(abi().stack_pointer))
            lose(*state, std::exchange(state->registers[number], Value()));
    expose(*state, stack_pointer(*state), {});
    forget_exposed_slots(*state);
    publish(*state, 0);
    add_transfer(
        *state,
        {.kind = TransferKind::Fallback, .target = block().code.start, .reach = state->reach});
    (*state)[abi().stack_pointer] = Value::stack(frame_->entry_stack);
    for (Slot& slot : state->variables.edit(INT64_MIN, INT64_MAX))
        slot.is_stale = true;
    leave_function(std::move(state));
}

} // namespace simdwheel
