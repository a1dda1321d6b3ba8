// A function as the interpreter needs it: lifted, cut into basic blocks, and put in order.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "interpreter/abi.h"
#include "program/program.h"

namespace simdwheel {

using BlockId = uint32_t;
constexpr BlockId no_block = UINT32_MAX;

/// The evaluation of a function has reached a limit. The function is then judged by its scan alone.
struct TooComplex {
    /// For the trace.
    const char* reason;
};

/// A branch that compares a register with a constant shows, on one of its ways, what that holds.
struct Equality {
    Register place = Register::None;
    uint8_t size = 0;
    bool holds_if_taken = false;
    uint64_t constant = 0;
};

/// No library has more levels, so a larger constant is a size or a count.
constexpr unsigned largest_level = 16;

struct Block {
    Range code;
    /// The address of its last instruction.
    Address last = 0;
    NodeId node = no_node;
    uint32_t first_operation = 0, end_operation = 0;
    /// `Flow::Jump` stands for a tail call here. A jump within the function is `Flow::Next`.
    Flow flow = Flow::Next;
    uint16_t popped = 0;
    /// Of a direct call or a tail call.
    Address callee = 0;
    BlockId next = no_block, taken = no_block, landing_pad = no_block;
    /// The targets of its indirect jump that are known so far.
    std::vector<BlockId> cases = {};

    /// A tail call is an empty block at its callee's address, which other functions jump to as
    /// well. This is the address of a jump that leads to it, and 0 for any other block.
    Address tail_jump = 0;

    /// For the head of a loop, the block after the loop's last. Else 0.
    BlockId loop_end = 0;
    /// The first block that all paths from here to a return go through. The function's exit is the
    /// number of blocks, and `no_block` means that no path returns.
    BlockId post_dominator = no_block;
    /// The registers whose values on entry may be used.
    RegisterSet live = {};
    /// The registers on entry, and the loads, on which its branch and its selects depend.
    std::vector<Register> deciding_registers = {};
    std::vector<uint32_t> deciding_loads = {};
    /// Its branch only tests bits of something, or compares it with a small constant.
    bool tests_flag = false;
    /// It would, if this register held such a constant. MSVC keeps a zero at hand for that.
    Register flag_operand = Register::None;
    Equality equality = {};
    /// Its branch picks between the two ways of an outlined atomic operation.
    bool picks_atomic = false;
    /// For a switch: how many entries its table has, if a bounds check shows that. Else 0.
    uint32_t table_length = 0;

    /// The address that tells one instruction's use of memory from all others.
    Address access_at(Address instruction) const {
        return tail_jump != 0 ? tail_jump : instruction;
    }

    template <class Visit>
    void for_each_successor(Visit visit) const {
        for (const BlockId successor : {next, taken, landing_pad})
            if (successor != no_block) visit(successor);
        for (const BlockId successor : cases)
            visit(successor);
    }
};

/// The blocks are in a weak topological order (Bourdoncle, 1993). The entry is the first, each loop
/// is a run of blocks with its head first, and only an edge to the head of a loop goes backward.
struct Function {
    Address entry = 0;
    std::vector<Block> blocks;
    std::vector<Operation> operations;
    std::vector<Permutation> permutations;
    std::vector<BlockId> by_address = {};

    std::span<const Operation> operations_of(const Block& block) const {
        return {operations.data() + block.first_operation, operations.data() + block.end_operation};
    }
    /// An operation holds only the low half of its instruction's address.
    static Address address_of(const Operation& operation, const Block& block) {
        return block.code.start + (operation.instruction - static_cast<uint32_t>(block.code.start));
    }
    BlockId block_holding(Address instruction) const;
};

/// The targets of indirect jumps, by the address of the jump.
using JumpTargets = std::multimap<Address, Address>;

/// Lifts all that `entry` reaches without a call. Throws TooComplex.
Function lift_function(const Program& program, Address entry, const JumpTargets& jump_targets);
/// Puts the blocks in order, and fills in their loops and post-dominators.
void order_blocks(Function& function);
/// Fills in what the blocks read, what they decide on, and the lengths of their tables.
void analyse_data_flow(Function& function, const Program& program, const Abi& abi);

/// Whether a function is so small that calls of it are always inlined. This covers accessors, and
/// the fragments that clang's outliner makes, which follow no calling convention.
bool is_tiny(const Program& program, Address function);

/// Whether a function is a short leaf that asks the CPU, and so does nothing else.
bool only_asks_cpu(const Program& program, Address function);

/// What a call of a function does to the registers, whatever the convention says.
struct Clobbers {
    /// What it may change. GCC keeps values in the others across calls within a file (-fipa-ra).
    RegisterSet changed;
    /// The bytes of arguments that it takes off the stack, if that is known.
    std::optional<uint16_t> popped;
};

/// Lifts each function when it is first needed, and keeps it.
class Functions {
public:
    explicit Functions(const Program& program);

    const Abi& abi_of(NodeId node) const { return abis_[program_.nodes[node].module]; }
    /// Throws TooComplex.
    std::shared_ptr<const Function> at(Address entry);
    /// Evaluation has found a case of a switch. `at` gives a new function from now on.
    void add_jump_target(Address entry, Address jump, Address target);
    /// Whether a function may use what a register holds on entry. `Register::None` means the stack.
    bool may_read(Address entry, Register place) { return reads(entry, place, true, 0); }
    /// Whether it, or a function that it calls directly, has an instruction that does. After cpuid,
    /// answers are left in registers that no call is meant to be given.
    bool is_seen_to_read(Address entry, Register place) { return reads(entry, place, false, 0); }
    /// Inlining the function has taken so long that its summary must do from now on.
    void note_costly(Address entry) { costly_.insert(entry); }
    bool is_costly(Address entry) const { return costly_.contains(entry); }
    const Clobbers& clobbers_of(Address entry) { return clobbers_of(entry, 0); }

private:
    const Clobbers& clobbers_of(Address entry, unsigned depth);
    bool reads(Address entry, Register place, bool counts_unknown_calls, unsigned depth);
    bool is_own_code(Address address) const;
    Clobbers find_clobbers(Address entry, unsigned depth);

    const Program& program_;
    std::vector<Abi> abis_;
    /// Null for one that is too complex.
    std::unordered_map<Address, std::shared_ptr<const Function>> lifted_;
    size_t operation_count_ = 0;
    JumpTargets jump_targets_;
    std::set<Address> costly_;
    std::unordered_map<Address, Clobbers> clobbers_;
    std::map<std::tuple<Address, Register, bool>, bool> reads_;
};

} // namespace simdwheel
