// Runs a function's blocks in order, and each loop to its fixpoint.
#include <utility>

#include "interpreter/interpreter.h"
#include "interpreter/models.h"
#include "interpreter/tracing.h"
#include "support/text.h"
#include "support/trace.h"

namespace simdwheel {

Summary evaluate(const Setting& setting, const Context& context, Surroundings& surroundings) {
    return Interpreter(setting, context, surroundings).run();
}

Interpreter::Interpreter(const Setting& setting, const Context& context, Surroundings& surroundings)
    : program_(setting.program), cpus_(setting.cpus), plan_(setting.plan),
      functions_(setting.functions), context_(context), surroundings_(surroundings),
      is_traced_(is_traced(setting.program, context.entry)), instruction_(context.entry) {
    // About a second's work. With arguments, it is not worth more than a small part of that.
    if (!setting.is_out_of_steps) most_steps_ = context.is_open() ? 4'000'000 : 300'000;
}

Summary Interpreter::run() {
    // This frame stands for the caller. It lasts while the entry state and the outcome are made.
    Frame outside = {.entry = context_.entry,
                     .abi = &functions_.abi_of(program_.node_at(context_.entry))};
    frame_ = &outside;
    if (is_traced_) trace("evaluation of ", trace_setting());
    try {
        record_outcome(run_function(context_.entry, entry_state()));
    } catch (const TooComplex& limit) {
        frame_ = &outside;
        trace("gave up on ", program_.label_of(context_.entry), ": ", limit.reason);
        give_up();
    }
    return recorder_.finish();
}

StatePtr Interpreter::entry_state() {
    auto state = std::make_unique<State>();
    state->reach = Reach::surely(context_.cpus);
    unsigned position = 0;
    for (const std::vector<Register>* places : {&abi().arguments, &abi().hidden_arguments})
        for (const Register place : *places)
            (*state)[place] = Value::unknown(
                abi().word_size, Cause(CauseKind::Argument, context_.entry, position++));
    (*state)[abi().stack_pointer] = Value::stack(-abi().return_address_size);
    // The ID bit of EFLAGS, which the lifter keeps here.
    if (program_.architecture != Architecture::Aarch64) (*state)[general(16)] = Value::number(0);
    for (const auto& [place, value] : context_.registers)
        (*state)[place] = value;
    state->stack.assign(context_.stack);

    const NodeId node = program_.node_at(context_.entry);
    const Image& image = program_.image_of(node);
    if (image.is_static && image.entry_point == context_.entry) model_first_stack(*this, *state);
    if (plan_[node].is_resolver && context_.is_open()) model_resolver_arguments(*this, *state);
    return state;
}

void Interpreter::record_outcome(StatePtr exit) {
    Outcome& outcome = recorder_.summary.outcome;
    if (exit == nullptr) return;
    publish(*exit, 0);
    outcome.returns = exit->reach;
    for (const Register place : abi().results) {
        const Value result = (*exit)[place].map(exit->here(), [](const Word& word) {
            return word.base == Base::Stack || word.has(Anchor) ? Word::any(8) : word;
        });
        outcome.results.push_back(result.is_vague() ? result : result.only_on(exit->here()));
    }
    std::vector<Slot> variables(exit->variables.all().begin(), exit->variables.all().end());
    for (Slot& slot : variables)
        slot.value = slot.value.only_on(exit->here());
    outcome.variables.assign(std::move(variables));
}

/// Replaces all that was recorded by a call with no arguments, or if there were none, by a
/// fallback.
void Interpreter::give_up() {
    Summary partial = recorder_.finish();
    recorder_ = {};
    most_steps_ = UINT64_MAX;
    recorder_.add_frame({context_.entry});
    instruction_ = context_.entry;
    State state;
    state.reach = Reach::surely(context_.cpus);
    for (const auto& [place, value] : context_.registers)
        lose(state, value);
    for (const Slot& slot : context_.stack)
        lose(state, slot.value);
    add_transfer(state, {.kind = context_.is_open() ? TransferKind::Fallback : TransferKind::Call,
                         .target = context_.entry,
                         .reach = state.reach});
    recorder_.summary.outcome = {state.reach, std::vector<Value>(abi().results.size()), {}};
    recorder_.summary.steps = partial.steps;
}

void Interpreter::count_steps(uint64_t steps) {
    recorder_.summary.steps += steps;
    if (recorder_.summary.steps > most_steps_) throw TooComplex{"it takes too many steps"};
}

StatePtr Interpreter::run_function(Address entry, StatePtr state) {
    const bool is_inlined = frame_->function != nullptr;
    const Abi& callee_abi = functions_.abi_of(program_.node_at(entry));
    // What the kernel puts on the first stack is in no frame, and so stays as it is.
    const bool is_start_of_program =
        program_.image_of(program_.node_at(entry)).entry_point == entry;
    Frame frame = {.caller = frame_,
                   .depth = is_inlined ? frame_->depth + 1 : 0,
                   .id = recorder_.add_frame({entry, is_inlined ? site() : Site()}),
                   .entry = entry,
                   .abi = &callee_abi,
                   .entry_stack = stack_pointer(*state),
                   .top = is_inlined ? stack_pointer(*state) + callee_abi.return_address_size
                          : is_start_of_program ? 0
                                                : INT64_MAX};
    const Address call = instruction_;
    const bool was_in_tail_call = std::exchange(is_in_tail_call_, false);
    frame_ = &frame;
    clear_undefined_vectors(*state, entry);
    // Each pass may find the cases of further switches, which changes the blocks.
    do {
        frame.function = functions_.at(entry);
        count_steps(frame.function->blocks.size());
        frame.pending = std::vector<StatePtr>(frame.function->blocks.size());
        frame.invariants = std::vector<StatePtr>(frame.function->blocks.size());
        frame.exit = nullptr;
        frame.reconverging.clear();
        frame.has_new_cases = false;
        go_to(0, std::make_unique<State>(*state));
        run_blocks(0, static_cast<BlockId>(frame.function->blocks.size()));
    } while (frame.has_new_cases);

    if (frame.exit != nullptr) {
        frame.exit->reach.sure |=
            frame.reconverging[static_cast<BlockId>(frame.function->blocks.size())] &
            frame.exit->here();
        frame.exit->exposures[frame.depth] = {};
        if (Value& result = (*frame.exit)[callee_abi.results[0]]; frame.reads_cpu_text)
            result = as_unknown_answer(result, frame.exit->here());
        Value& stack = (*frame.exit)[callee_abi.stack_pointer];
        // Only a stack probe or an outlined prologue may return with another stack pointer.
        const int64_t last =
            is_tiny(program_, entry) ? stack_pointer(*frame.exit) : frame.entry_stack;
        stack = Value::stack(last + callee_abi.return_address_size + frame.popped);
    }
    frame_ = frame.caller;
    instruction_ = call;
    is_in_tail_call_ = was_in_tail_call;
    return std::move(frame.exit);
}

void Interpreter::run_blocks(BlockId first, BlockId end) {
    for (BlockId id = first; id < end;) {
        const BlockId loop_end = frame_->function->blocks[id].loop_end;
        if (loop_end != 0)
            run_loop(id);
        else if (frame_->pending[id] != nullptr)
            run_block(id, std::move(frame_->pending[id]));
        id = std::max(id + 1, loop_end);
    }
}

/// A loop is unrolled while its exit is decided and it deals in answers, as this one does:
///
///     for (entry = table; !supported(entry->needs); entry++) {}
///
/// From then on, the state at its head is widened until it stops changing.
void Interpreter::run_loop(BlockId head) {
    // OpenSSL's list of ciphers, each with a function that says whether the CPU suits it, has 250.
    constexpr unsigned most_unrolled = 512;
    constexpr BlockId most_unrolled_blocks = 48;
    constexpr uint64_t most_unrolled_steps = 100'000;
    // Any short loop is unrolled, as it may only clear or copy an array that later holds answers.
    constexpr uint64_t short_loop_steps = 600;
    constexpr unsigned passes_before_collapse = 4, most_passes = 60;

    Frame& frame = *frame_;
    const BlockId end = frame.function->blocks[head].loop_end;
    const BlockId outer_head = std::exchange(frame.loop_head, head);
    const BlockId outer_end = std::exchange(frame.loop_end, end);
    const std::pair outer_exits = {frame.has_decided_exit, frame.has_undecided_exit};
    const uint64_t first_step = recorder_.summary.steps, first_answer = answer_count_,
                   first_entry = table_entry_count_;
    // Where the loop has several entries, something may be waiting in its middle.
    if (frame.pending[head] == nullptr) run_blocks(head + 1, end);

    Address last_store = last_store_before_answer_;
    for (unsigned pass = 0; frame.pending[head] != nullptr && frame.invariants[head] == nullptr;
         pass++) {
        const bool nears_answer =
            std::exchange(last_store, last_store_before_answer_) < last_store_before_answer_;
        if (pass >= most_unrolled && !nears_answer) break;
        const uint64_t spent = recorder_.summary.steps - first_step;
        const uint64_t most_steps =
            nears_answer || answer_count_ != first_answer ||
                    table_entry_count_ > first_entry + pass / 2 + 1
                ? (end - head <= most_unrolled_blocks ? most_unrolled_steps : 4 * short_loop_steps)
                : short_loop_steps;
        if (is_hurried() && !program_.nodes[program_.node_at(frame.entry)].traits.asks_cpu &&
            frame.depth == 0 && end - head > most_unrolled_blocks)
            break;
        if (pass > 0 && !(frame.is_exit_decided() && spent < most_steps)) break;
        frame.has_decided_exit = frame.has_undecided_exit = false;
        // The loops within start afresh, as they do not hold for this pass.
        for (BlockId inner = head + 1; inner < end; inner++)
            frame.invariants[inner] = nullptr;
        if (pass == 0) frame.invariants[head] = std::make_unique<State>(*frame.pending[head]);
        run_block(head, std::move(frame.pending[head]));
        run_blocks(head + 1, end);
        // A loop that is not worth unrolling at all keeps its first state, and so saves a pass.
        if (frame.is_exit_decided()) frame.invariants[head] = nullptr;
    }
    for (unsigned pass = 0;; pass++) {
        if (pass == most_passes) throw TooComplex{"a loop does not settle"};
        StatePtr& invariant = frame.invariants[head];
        StatePtr state = std::move(frame.pending[head]);
        const Precision precision =
            pass < passes_before_collapse && !is_hurried() ? Precision::Widen : Precision::Collapse;
        const bool is_new =
            state != nullptr && (invariant == nullptr || join_into(*invariant, *state, precision));
        if (is_new && invariant == nullptr) invariant = std::move(state);
        if (is_new) run_block(head, std::make_unique<State>(*invariant));
        run_blocks(head + 1, end);
        if (frame.pending[head] == nullptr) break;
    }
    frame.loop_head = outer_head;
    frame.loop_end = outer_end;
    std::tie(frame.has_decided_exit, frame.has_undecided_exit) = outer_exits;
    if (outer_end != 0) return;
    for (BlockId id = head; id < end; id++)
        frame.invariants[id] = nullptr;
}

void Interpreter::run_block(BlockId id, StatePtr state) {
    Frame& frame = *frame_;
    frame.block = id;
    const Block& current = block();
    constexpr uint64_t steps_per_block = 8;
    count_steps(steps_per_block + current.end_operation - current.first_operation);
    if (const auto found = frame.reconverging.find(id); found != frame.reconverging.end()) {
        state->reach.sure |= found->second & state->here();
        frame.reconverging.erase(found);
    }
    if (is_traced_)
        trace("  block ", hex(program_.shown(current.code.start)), " may ",
              hex(state->reach.may.bits()), " sure ", hex(state->reach.sure.bits()));
    if (current.node != no_node) recorder_.add_visit(current.node, state->here());
    if (state->check_distance > 0) state->check_distance--;

    std::vector<StatePtr> forks;
    fork_count_ = 1;
    fork_at_registers(std::move(state), 0, forks);
    instruction_ = current.last;
    if (current.flow == Flow::Branch) return branch(std::move(forks));
    StatePtr joined;
    for (StatePtr& fork : forks)
        join_into(joined, std::move(fork));
    if (joined != nullptr) leave_block(current, std::move(joined));
}

/// The address of a table that a call goes through is only left over, in the callee and after it:
///
///     lea rdx, [kernels];  jmp [rdx + 8*rax]
void Interpreter::spend_table_address(State& state) {
    for (const Operation& operation : frame_->function->operations_of(block())) {
        if (operation.opcode != Opcode::Add || !is_general(operation.a) ||
            !is_register(operation.b) || Function::address_of(operation, block()) != block().last)
            continue;
        Value& table = state[operation.a];
        const Module* module = table.is_single() && table.has(Base::Static)
                                   ? program_.module_at(table.word().origin)
                                   : nullptr;
        if (module != nullptr && !table.has(Anchor) &&
            module->image.is_constant(table.word().origin))
            table = Value::of(table.word().with(Spent));
    }
}

/// The callee may throw at any point, after it has written to what it was given, or to a variable:
///
///     try { configure(&is_wide); } catch (...) {}
StatePtr Interpreter::state_when_thrown(const State& before_call) {
    auto thrown = std::make_unique<State>(before_call);
    thrown->is_exceptional = true;
    thrown->streaming = {};
    for (const Argument& argument : arguments_of(*thrown, false))
        if (argument.slot.value.has(Base::Stack)) forget_object_at(*thrown, argument.slot.value);
    allow_for_other_writes(*thrown, {});
    for (unsigned number = 0; number < machine_register_count; number++)
        if (!abi().preserved[number]) thrown->registers[number] = Value();
    return thrown;
}

void Interpreter::leave_block(const Block& block, StatePtr state) {
    if (block.flow == Flow::IndirectJump || block.flow == Flow::IndirectCall)
        spend_table_address(*state);
    switch (block.flow) {
    case Flow::Next: return go_to(block.next, std::move(state));
    case Flow::Return:
        // Assembly may jump by way of the stack:  push rax;  ret
        if (const int64_t top = stack_pointer(*state); abi().return_address_size != 0)
            for (const Slot& slot : state->stack.overlapping(top, top + 1))
                if (may_be_function(program_, slot.value)) lose(*state, slot.value);
        frame_->popped = block.popped;
        return leave_function(std::move(state));
    case Flow::Jump:
        return leave_function(call(std::move(state), Value::address(block.callee), true));
    case Flow::IndirectJump: return jump_indirectly(std::move(state));
    case Flow::Call:
    case Flow::IndirectCall: break;
    default: return publish(*state, 0);
    }
    const Value target =
        block.flow == Flow::Call ? Value::address(block.callee) : (*state)[Register::Decision];
    if (block.landing_pad != no_block) go_to(block.landing_pad, state_when_thrown(*state));
    if (block.next == no_block) publish(*state, 0);
    go_to(block.next, call(std::move(state), target, false));
}

void Interpreter::go_to(BlockId id, StatePtr state) {
    if (id == no_block || state == nullptr || state->here().empty()) return;
    const Block& target = frame_->function->blocks[id];
    StatePtr& pending = frame_->pending[id];
    // A dead register would only slow a join, or keep a loop from settling.
    if (pending != nullptr || target.loop_end != 0) {
        for (unsigned number = 0; number < register_count; number++) {
            if (number < machine_register_count && target.live[number]) continue;
            state->registers[number] = Value::unknown(8, Cause(CauseKind::Clobbered));
            if (pending != nullptr) pending->registers[number] = state->registers[number];
        }
    }
    join_into(pending, std::move(state));
}

void Interpreter::leave_function(StatePtr state) {
    if (state == nullptr) return;
    state->stack.erase(INT64_MIN, std::min(stack_pointer(*state), frame_->entry_stack),
                       state->here());
    join_into(frame_->exit, std::move(state));
}

} // namespace simdwheel
