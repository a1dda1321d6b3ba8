// The abstract interpreter. It evaluates one function in one context, for all CPUs at once.
//
// Its methods are in several files, which the headings below name.
#pragma once

#include "interpreter/bounds.h"
#include "interpreter/recorder.h"
#include "interpreter/rust_once.h"
#include "interpreter/state.h"

namespace simdwheel {

/// A value that a call may read, and where it is.
struct Argument {
    /// `Register::None` if it is on the stack.
    Register place = Register::None;
    /// Its number among the arguments. All those on the stack have the last.
    unsigned position = 0;
    /// If it is on the stack, with its offset from the first there.
    Slot slot;
};

class Interpreter {
public:
    Interpreter(const Setting& setting, const Context& context, Surroundings& surroundings);
    Summary run();

    // ---- What a model of a library function may use. See models.cpp.

    const Program& program() const { return program_; }
    const Plan& plan() const { return plan_; }
    const Cpus& cpus() const { return cpus_; }
    const Abi& abi() const { return *frame_->abi; }
    /// By its number, as C passes it, before the call instruction has run.
    Value argument(State& state, unsigned number);
    Value load(State& state, Value pointer, int64_t offset, unsigned size);
    void store(State& state, Value pointer, int64_t offset, unsigned size, Value value);
    void copy_bytes(State& state, Value to, Value from, Value count);
    /// `count` copies of the `size` bytes of `element`.
    void fill_bytes(State& state, Value to, Value element, unsigned size, Value count);
    /// The zero-terminated text at a pointer, if all of it is known.
    std::optional<std::string> text_at(State& state, Value pointer);
    Value compute(Opcode opcode, unsigned size, Value a, Value b, CpuSet here,
                  int64_t immediate = 0);
    /// The pointers in a value go where they cannot be followed.
    void escape(State& state, Value value, Cause cause = {});
    /// So do its answers.
    void lose(State& state, Value value, Cause cause = {});
    /// Calls a function with these arguments alone.
    StatePtr call_with(StatePtr state, Value function, std::span<const Value> arguments);
    /// Does what an unknown function of the platform may do with its arguments.
    void pass_to_platform(State& state);
    void pass_to_kernel(State& state, std::span<const Value> arguments);
    /// setjmp returns again after a longjmp, and any variable may have been set by then.
    void allow_for_second_return(State& state);
    /// The function gets an answer in a way that is not modelled, as by parsing /proc/cpuinfo.
    void note_unmodelled_answer(State& state);
    /// Calls a routine as pthread_once does: it has run by the time this returns, now or earlier.
    StatePtr call_once(StatePtr state, Value control, Value routine,
                       std::span<const Value> arguments);
    /// Nothing that the present function goes on to do counts as sure.
    void doubt_until_return(State& state);
    Site site() const { return {instruction_, frame_->id}; }
    bool leads_to_answer(const State& state, Value pointer, unsigned depth = 0) const;
    /// What has just run may have run in another thread, and have set that thread's variables.
    void forget_thread_locals(State& state);
    /// Whether the user is taken to have set no variable that this code reads.
    bool has_plain_environment();
    /// Whether this function, or one that it is inlined into, uses an answer.
    bool has_consulted_cpu();

private:
    /// The evaluation of the function itself, or of one call that is inlined.
    struct Frame {
        Frame* caller = nullptr;
        unsigned depth = 0;
        /// An index in `Summary::frames`.
        uint32_t id = 0;
        Address entry = 0;
        const Abi* abi = nullptr;
        /// The stack pointer on entry, and the offset at which the caller's frame starts.
        int64_t entry_stack = 0, top = 0;

        std::shared_ptr<const Function> function = {};
        /// By block: what is waiting to enter it, and for the head of a loop what has entered so
        /// far.
        std::vector<StatePtr> pending = {}, invariants = {};
        StatePtr exit = {};
        uint16_t popped = 0;
        /// By block, or for the exit: the CPUs that are sure again there, after a doubtful branch.
        std::map<BlockId, CpuSet> reconverging = {};
        bool has_new_cases = false;
        /// It has opened a text that describes the CPU, on which all that it works out may depend.
        bool reads_cpu_text = false;
        BlockId block = 0;
        /// The innermost loop, and whether the branches that can leave it were decided in this
        /// pass.
        BlockId loop_head = 0, loop_end = 0;
        bool has_decided_exit = false, has_undecided_exit = false;

        bool is_exit_decided() const { return has_decided_exit || !has_undecided_exit; }
    };

    // ---- control.cpp: the order of evaluation
    StatePtr entry_state();
    void record_outcome(StatePtr exit);
    void give_up();
    /// Returns the state after the function's return.
    StatePtr run_function(Address entry, StatePtr state);
    void run_blocks(BlockId first, BlockId end);
    void run_loop(BlockId head);
    void run_block(BlockId id, StatePtr state);
    void spend_table_address(State& state);
    StatePtr state_when_thrown(const State& before_call);
    void leave_block(const Block& block, StatePtr state);
    void go_to(BlockId id, StatePtr state);
    void leave_function(StatePtr state);
    void count_steps(uint64_t steps);
    /// Whether the evaluation has become long. It then keeps only what is cheap to keep.
    bool is_hurried() const { return recorder_.summary.steps > 150'000; }
    const Block& block() const { return frame_->function->blocks[frame_->block]; }
    /// Where the pointer of this instruction's load or store stands among the tracked fields.
    std::span<const Address> fields_accessed(bool is_store) const {
        return plan_.fields_of({block().access_at(instruction_), is_store});
    }
    int64_t stack_pointer(const State& state) const {
        return state[abi().stack_pointer].exact_stack_offset().value_or(0);
    }

    // ---- joins.cpp
    /// Returns whether `into` changed.
    bool join_into(State& into, State& other, Precision precision);
    void join_into(StatePtr& into, StatePtr other);
    bool join_stacks(State& into, State& other, Precision precision);
    bool join_variables(State& into, State& other, Precision precision);

    // ---- branches.cpp: forking on ambiguous values, and deciding branches
    void fork_at_registers(StatePtr state, size_t next, std::vector<StatePtr>& forks);
    void run_operations(StatePtr state, uint32_t next, std::vector<StatePtr>& forks);
    bool fork_at_load(StatePtr& state, uint32_t index, std::vector<StatePtr>& forks);
    void branch(std::vector<StatePtr> forks);
    std::optional<Ordering> ordering_against_answer(const State& state,
                                                    std::span<const Operation> operations,
                                                    Register outcome) const;
    void go_to_atomic(std::vector<StatePtr> forks, Reach running_lse);
    void recall_initialisation(State& state, BlockId skipped, Cause flag);
    void note_doubt(CpuSet cpus, std::span<const BlockId> successors);
    void jump_indirectly(StatePtr state);
    bool is_case_of_switch(Address target) const;
    void fall_back(StatePtr state);

    // ---- operations.cpp
    Value input(const State& state, Register place, const Operation& operation) const;
    void execute(State& state, const Operation& operation);
    void execute_arithmetic(State& state, const Operation& operation);
    Value compare_with_function(State& state, const Operation& operation, Value flags);
    Value depend_on(State& state, unsigned size, std::initializer_list<Value> inputs);
    void select(State& state, const Operation& operation);
    void execute_elementwise(State& state, const Operation& operation);
    void permute(State& state, const Operation& operation);
    void set_register(State& state, Register place, Value value);

    // ---- escapes.cpp: what goes where it cannot be followed
    void escape_neighbour(const State& state, Address object, CpuSet cpus, Cause cause);
    void register_for_writing(const State& state, Value pointer);
    void escape_table_before(State& state, Value pointer, int64_t distance);
    void escape_tables_after(State& state, const Word& pointer, CpuSet cpus);

    // ---- memory.cpp: loads and stores through any pointer
    Value load_at(State& state, const Word& pointer, unsigned size, CpuSet cpus);
    Value load_from_table(State& state, const Word& pointer, unsigned size, CpuSet cpus);
    Value load_from_heap(State& state, const Word& pointer, int64_t offset, unsigned size);
    void store_at(State& state, const Word& pointer, unsigned size, Value value);
    std::vector<Slot> stored_fields() const;
    void store_to_fields(const State& state, int64_t offset, unsigned size, Value value);
    void store_to_heap(State& state, const Word& pointer, int64_t offset, unsigned size,
                       Value value, CpuSet cpus);
    std::vector<Slot> contents_of(State& state, Value pointer, int64_t size);
    Value read_slots(State& state, const Slots& slots, int64_t start, int64_t end,
                     const std::function<Value(int64_t, unsigned)>& missing);
    LossHandler escaper(State& state) {
        return [this, &state](Value value) { escape(state, value); };
    }

    // ---- weak_stores.cpp: stores whose place or length is not known
    bool store_over_answers(State& state, NodeId array, Range bytes, Value value);
    std::vector<Slot> answers_in_frame(const State& state, int64_t start, uint64_t length) const;
    void store_over_slot(State& state, const Slot& slot, Value value);
    uint64_t begin_store_to_array(State& state, Address start);
    void forget_object_at(State& state, Value pointer);
    void overwrite_from(State& state, Value pointer, Value count, Value value);
    void store_to_any_element(State& state, NodeId array, const Word& pointer, unsigned size,
                              Value value);
    void store_to_any_member(State& state, const Word& pointer, unsigned size, Value value);

    // ---- stack.cpp
    Value load_from_stack(State& state, int64_t offset, unsigned size);
    void store_to_stack(State& state, int64_t offset, unsigned size, Value value);
    const Frame& frame_holding(int64_t offset) const;
    const Exposure* exposure_at(const State& state, int64_t offset) const;
    void expose(State& state, int64_t offset, Cause cause);
    void forget_exposed_slots(State& state);
    Value as_exposed(State& state, const Slot& slot, Cause cause);

    // ---- variables.cpp: static and thread-local storage
    Value load_static(State& state, Address address, unsigned size);
    Word displaced(const Word& pointer, int64_t offset) const;
    Value load_constant(State& state, Range range);
    Value load_variable(State& state, Range range);
    void allow_for_other_writes(Slot& variable, CpuSet here);
    void allow_for_other_writes(State& state, const Slots& unchanged);
    bool is_set_with(Cause flag, const Slot& variable);
    Value with_all_writes(Value value, Range variable, CpuSet here);
    bool is_set_only_here(const Word& initial);
    void store_static(State& state, Address address, unsigned size, Value value);
    void publish(State& state, Marks marks);
    void publish_variable(const State& state, const Slot& variable, Marks marks);
    void add_transfer(const State& state, Transfer transfer);
    void note_answer();

    // ---- calls.cpp
    StatePtr call(StatePtr state, Value target, bool is_tail);
    StatePtr call_any_of(StatePtr state, Value target, Value functions);
    StatePtr call_one(StatePtr state, Address target, Transfer transfer, bool is_tail);
    StatePtr call_unknown(StatePtr state, Cause cause, bool may_be_in_program);
    void prepare_call(State& state);
    void overwrite_answer_at(State& state, Value pointer);
    bool is_set_for_call(Register place) const;
    StatePtr call_external(StatePtr state, Address target);
    StatePtr call_summarised(StatePtr state, Transfer transfer,
                             std::span<const Argument> arguments);
    StatePtr inline_call(StatePtr state, Address target, bool is_tail);
    StatePtr call_rust_once(StatePtr state, const RustOnce& once, Address target);
    bool reads_answer_unconventionally(const State& state, Address target);
    bool may_inline(Address target) const;
    bool should_inline(const State& state, Address target,
                       std::span<const Argument> arguments) const;
    std::optional<Context> context_for(const State& state, Address target,
                                       std::span<const Argument> arguments);
    void apply_outcome(State& state, const Outcome& outcome, Address callee,
                       const RegisterSet& changed);

    // ---- conventions.cpp: what a call reads and changes
    std::vector<Argument> arguments_of(const State& state, bool is_foreign) const;
    bool is_worth_reading(const State& state, Address callee, const RegisterSet& live) const;
    RegisterSet clobber(State& state, Address callee, Cause result);
    void clear_undefined_vectors(State& state, Address entry);
    void pop_arguments(State& state, std::optional<uint16_t> popped);

    const Program& program_;
    const Cpus& cpus_;
    const Plan& plan_;
    Functions& functions_;
    const Context& context_;
    Surroundings& surroundings_;
    Recorder recorder_;
    bool is_traced_;
    Frame* frame_ = nullptr;
    Address instruction_ = 0;
    uint64_t most_steps_ = 0;
    /// How often an answer has been met. A loop in which it grows is worth unrolling.
    uint64_t answer_count_ = 0;
    /// The same, for the addresses of code and of tables that are loaded through a known pointer.
    uint64_t table_entry_count_ = 0;
    /// The same holds while this moves on, as it does in a loop that copies a struct of settings.
    Address last_store_before_answer_ = 0;
    /// In a tail call, the stack arguments lie above the return address.
    bool is_in_tail_call_ = false;
    /// The block that is running has already used its `table_length`.
    bool has_read_table_ = false;
    /// The routine that each control of a `call_once` was given.
    std::map<Address, Address> routines_of_once_;
    /// The callees that were inlined and met no answer, and the steps that those took.
    std::set<Address> fruitless_callees_;
    uint64_t fruitless_steps_ = 0;
    /// The last store of an answer to each offset of the stack, until that is exposed.
    std::map<int64_t, Loss> answers_on_stack_;
    unsigned fork_count_ = 0;
    unsigned stub_depth_ = 0;
    /// What `publish` was last given, which it need not go through again.
    struct {
        Slots variables;
        Reach reach;
        Marks marks = 0;
    } published_;
};

/// Whether a value may be the address of code.
bool may_be_function(const Program& program, Value value);

} // namespace simdwheel
