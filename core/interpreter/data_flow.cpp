// What can be told about a function's blocks without evaluating them.
#include "interpreter/function.h"
#include "support/bits.h"

namespace simdwheel {
namespace {

using enum Opcode;

void remove_outputs(RegisterSet& set, const Operation& operation) {
    if (!is_register(operation.to)) return;
    for (unsigned lane = 0; lane < (operation.opcode == Cpuid ? 4 : operation.lanes()); lane++)
        set[index_of(operation.to + lane)] = false;
}

void add_inputs(RegisterSet& set, const Operation& operation) {
    operation.for_each_input([&](Register input) { set[index_of(input)] = true; });
}

/// What a block's last instruction may read, and after it any caller.
RegisterSet read_at_exit(const Block& block, const Program& program, const Abi& abi) {
    RegisterSet read;
    read.set(index_of(abi.stack_pointer));
    switch (block.flow) {
    case Flow::Call: {
        const NodeId callee = program.node_at(block.callee);
        const bool is_assembly =
            callee != no_node && program.nodes[callee].origin != PieceOrigin::Listed;
        if (program.stub_slot(block.callee) == 0 && (is_assembly || is_tiny(program, block.callee)))
            return read.set();
        return abi.passed;
    }
    // A descriptor of thread-local storage is passed in the register of the result.
    case Flow::IndirectCall:
        return (read | abi.passed).set(index_of(abi.results[0])).set(index_of(Register::Decision));
    case Flow::Branch: return read.set(index_of(Register::Decision));
    case Flow::Next:
    case Flow::Stop: return read;
    default: return read.set();
    }
}

void find_live_registers(Function& function, const Program& program, const Abi& abi) {
    std::vector<RegisterSet> kept(function.blocks.size());
    for (BlockId id = 0; id < function.blocks.size(); id++) {
        Block& block = function.blocks[id];
        block.live = read_at_exit(block, program, abi);
        kept[id].set();
        const std::span<const Operation> operations = function.operations_of(block);
        for (size_t index = operations.size(); index-- > 0;) {
            remove_outputs(block.live, operations[index]);
            remove_outputs(kept[id], operations[index]);
            add_inputs(block.live, operations[index]);
            if (operations[index].opcode != SystemCall) continue;
            for (const Register argument : abi.system_call_arguments)
                block.live.set(index_of(argument));
        }
        if (block.flow == Flow::Call || block.flow == Flow::IndirectCall) {
            kept[id].reset(index_of(Register::Flags));
            // A function of another binary follows the convention.
            if (block.flow == Flow::Call && program.stub_slot(block.callee) != 0)
                kept[id] &= abi.preserved;
        }
    }
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        for (size_t id = function.blocks.size(); id-- > 0;) {
            Block& block = function.blocks[id];
            const RegisterSet before = block.live;
            block.for_each_successor([&](BlockId successor) {
                block.live |= function.blocks[successor].live & kept[id];
            });
            has_changed |= block.live != before;
        }
    }
}

/// Slices backward from the block's branch and from its selects.
void find_deciders(const Function& function, Block& block) {
    RegisterSet wanted;
    if (block.flow == Flow::Branch) wanted.set(index_of(Register::Decision));
    for (uint32_t index = block.end_operation; index-- > block.first_operation;) {
        const Operation& operation = function.operations[index];
        const bool is_wanted = is_register(operation.to) && wanted[index_of(operation.to)];
        remove_outputs(wanted, operation);
        if (is_wanted) add_inputs(wanted, operation);
        if (is_wanted && operation.opcode == Load) block.deciding_loads.push_back(index);
        if (operation.opcode == Select) wanted.set(index_of(operation.c));
    }
    if (wanted.none()) return;
    for (unsigned number = 0; number < machine_register_count; number++)
        if (wanted[number]) block.deciding_registers.push_back(static_cast<Register>(number));
}

/// Follows the branch's input back, through moves and masks, to a load or to the block's start:
///
///     cmp dword [rdi+7598h], 0      test byte [rbx+3], 20h      tbz w0, #0, plain
///
/// Where it compares with a register in place of a constant, that becomes the `operand`.
bool tests_flag(const Function& function, const Block& block, unsigned pointer_size,
                Register& operand) {
    Register wanted = Register::Decision;
    bool is_masked = false;
    unsigned size = 8;
    for (uint32_t index = block.end_operation; index-- > block.first_operation;) {
        const Operation& operation = function.operations[index];
        if (operation.to != wanted) continue;
        const bool has_constant = operation.b == Register::Number;
        switch (operation.opcode) {
        case Load: return is_masked || size < 8 || operation.size < pointer_size;
        case CompareFlags:
            if (is_general(operation.b)) {
                operand = operation.b;
                break;
            }
            if (!has_constant || operation.immediate < 0) return false;
            // An enumeration may have a bit for each level.
            if (operation.immediate > int64_t{largest_level} &&
                !(operation.size == 1 &&
                  std::has_single_bit(static_cast<uint64_t>(operation.immediate))))
                return false;
            break;
        case AndFlags:
        case BitFlags:
        case And: is_masked |= operation.a != operation.b; break;
        case TestFlags:
        case ResultFlags:
        case Copy:
        case Extract:
        case SignExtend:
        case Select: // A level may be capped first.
        case ShiftRight: break;
        case Insert: wanted = operation.b; continue;
        default: return false;
        }
        if (operation.opcode != TestFlags) size = std::min<unsigned>(size, operation.size);
        wanted = operation.a;
    }
    return is_masked || size < 8 || wanted == Register::Flags;
}

/// Whether a branch compares the size of something that the next blocks go on to reckon with:
///
///     test esi, esi;  jle done;  lea eax, [rsi - 1]
bool tests_quantity(const Function& function, const Block& block) {
    const std::span<const Operation> operations = function.operations_of(block);
    if (operations.empty() || operations.back().opcode != TestFlags ||
        Condition::unpack(operations.back().immediate).relation == Relation::Equal)
        return false;
    const auto comparison =
        std::find_if(operations.rbegin(), operations.rend(),
                     [](const Operation& each) { return each.to == Register::Flags; });
    if (comparison == operations.rend() || comparison->opcode == BitFlags ||
        !is_general(comparison->a))
        return false;
    constexpr size_t most_blocks = 6;
    RegisterSet first;
    first.set(index_of(comparison->a));
    std::vector<std::pair<BlockId, RegisterSet>> waiting = {{block.next, first},
                                                            {block.taken, first}};
    for (size_t next = 0; next < waiting.size() && next < most_blocks; next++) {
        auto [id, copies] = waiting[next];
        if (id == no_block || function.blocks[id].flow == Flow::IndirectJump) continue;
        for (const Operation& operation : function.operations_of(function.blocks[id])) {
            const bool is_read = (is_register(operation.a) && copies[index_of(operation.a)]) ||
                                 (is_register(operation.b) && copies[index_of(operation.b)]);
            const bool rounds_down = operation.opcode == And && operation.b == Register::Number &&
                                     (operation.immediate >> 30 & 1) != 0;
            if (is_read && (operation.opcode == Add || operation.opcode == Subtract || rounds_down))
                return true;
            if (is_register(operation.to))
                copies[index_of(operation.to)] =
                    is_read && (operation.opcode == Copy || operation.opcode == SignExtend);
        }
        if (function.blocks[id].callee == 0)
            waiting.insert(waiting.end(), {{function.blocks[id].next, copies},
                                           {function.blocks[id].taken, copies}});
    }
    return false;
}

/// Whether an operation keeps the result of which the one before it took the flags.
bool is_result_of_flags(const Operation& result, const Operation& flags) {
    return result.opcode == And && flags.opcode == AndFlags && result.size == flags.size &&
           result.a == flags.a && result.b == flags.b && result.immediate == flags.immediate;
}

///     test eax, eax;  jz done        and eax, 7;  jnz odd        cmp w0, #2;  b.ne other
Equality equality_of(const Function& function, const Block& block) {
    const std::span<const Operation> operations = function.operations_of(block);
    if (operations.empty() || operations.back().opcode != TestFlags ||
        operations.back().to != Register::Decision)
        return {};
    const Condition condition = Condition::unpack(operations.back().immediate);
    RegisterSet unchanged;
    unchanged.set();
    for (size_t index = operations.size() - 1;
         index-- > 0 && condition.relation == Relation::Equal;) {
        const Operation& operation = operations[index];
        if (index > 0 && operations[index - 1].to == operations.back().a &&
            is_result_of_flags(operation, operations[index - 1]) && is_general(operation.to) &&
            unchanged[index_of(operation.to)])
            return {operation.to, operation.size, !condition.is_negated, 0};
        if (operation.to != operations.back().a) {
            remove_outputs(unchanged, operation);
            continue;
        }
        const bool is_with_zero = operation.opcode == ResultFlags ||
                                  (operation.opcode == AndFlags && operation.a == operation.b);
        const bool is_with_constant =
            operation.opcode == CompareFlags && operation.b == Register::Number;
        if (!(is_with_zero || is_with_constant) || !is_general(operation.a) ||
            !unchanged[index_of(operation.a)])
            break;
        return {operation.a, operation.size, !condition.is_negated,
                is_with_zero ? 0 : operation.immediate & low_bytes(operation.size)};
    }
    return {};
}

/// Local value numbering, which takes a copy of any size for the value itself.
class ValueNumbers {
public:
    ValueNumbers() {
        for (unsigned number = 0; number < register_count; number++)
            numbers_[number] = number;
    }

    uint64_t of(Register place, const Operation& operation) const {
        return is_register(place) ? numbers_[index_of(place)]
                                  : mix_hash(index_of(place), operation.immediate);
    }

    void note(const Operation& operation) {
        if (!is_register(operation.to)) return;
        const uint64_t a = of(operation.a, operation), b = of(operation.b, operation);
        uint64_t& result = numbers_[index_of(operation.to)];
        if (operation.opcode == Copy || operation.opcode == SignExtend)
            result = a;
        else if (operation.opcode == Insert && operation.immediate == 0)
            result = b;
        else if (operation.opcode == Load)
            result = mix_hash(a, operation.immediate);
        else
            result = mix_hash(mix_hash(a, b), operation.instruction);
    }

private:
    std::array<uint64_t, register_count> numbers_ = {};
};

/// The length of the table in a switch, where the block before it checks the very index:
///
///     cmp eax, 12;  ja default;  movsxd rax, [rdx + 4*rax];  add rax, rdx;  jmp rax
uint32_t table_length(const Function& function, const Block& check, const Block& jump,
                      bool is_taken) {
    constexpr int64_t longest = 1024;
    ValueNumbers numbers;
    uint64_t index = 0;
    int64_t bound = -1;
    Condition condition;
    for (const Operation& operation : function.operations_of(check)) {
        if (operation.to == Register::Flags) {
            bound = operation.opcode == CompareFlags && operation.b == Register::Number
                        ? operation.immediate & static_cast<int64_t>(low_bytes(operation.size))
                        : -1;
            index = numbers.of(operation.a, operation);
        }
        if (operation.to == Register::Decision) {
            if (operation.opcode != TestFlags || operation.a != Register::Flags) return 0;
            condition = Condition::unpack(operation.immediate);
        }
        numbers.note(operation);
    }
    const bool is_unsigned =
        condition.relation == Relation::Below || condition.relation == Relation::BelowOrEqual;
    if (bound < 0 || bound >= longest || !is_unsigned || condition.is_negated == is_taken) return 0;
    std::vector<uint64_t> indexed = {index};
    for (const Operation& operation : function.operations_of(jump)) {
        const bool uses_index = contains(indexed, numbers.of(operation.a, operation)) ||
                                contains(indexed, numbers.of(operation.b, operation));
        if (uses_index && operation.opcode == Load)
            return static_cast<uint32_t>(bound) +
                   (condition.relation == Relation::BelowOrEqual ? 1 : 0);
        numbers.note(operation);
        if (uses_index && (operation.opcode == ShiftLeft || operation.opcode == Add))
            indexed.push_back(numbers.of(operation.to, operation));
    }
    return 0;
}

void find_table_lengths(Function& function) {
    std::vector<bool> is_unchecked(function.blocks.size());
    for (const Block& block : function.blocks) {
        block.for_each_successor([&](BlockId id) {
            Block& jump = function.blocks[id];
            if (jump.flow != Flow::IndirectJump) return;
            const uint32_t length = block.flow == Flow::Branch
                                        ? table_length(function, block, jump, id == block.taken)
                                        : 0;
            if (length == 0) is_unchecked[id] = true;
            jump.table_length = is_unchecked[id] ? 0 : std::max(length, jump.table_length);
        });
    }
}

} // namespace

void analyse_data_flow(Function& function, const Program& program, const Abi& abi) {
    find_live_registers(function, program, abi);
    find_table_lengths(function);
    for (Block& block : function.blocks) {
        find_deciders(function, block);
        if (block.flow == Flow::Branch) block.equality = equality_of(function, block);
        Register operand = Register::None;
        if (block.flow != Flow::Branch || !tests_flag(function, block, abi.word_size, operand) ||
            tests_quantity(function, block))
            continue;
        block.tests_flag = operand == Register::None;
        block.flag_operand = operand;
    }
}

} // namespace simdwheel
