#include "interpreter/function.h"

#include "support/bits.h"

namespace simdwheel {

BlockId Function::block_holding(Address instruction) const {
    const auto after = std::ranges::partition_point(
        by_address, [&](BlockId id) { return blocks[id].code.start <= instruction; });
    if (after == by_address.begin()) return no_block;
    const BlockId id = *std::prev(after);
    return instruction <= blocks[id].last ? id : no_block;
}

bool is_tiny(const Program& program, Address function) {
    constexpr uint64_t largest = 64;
    const NodeId node = program.node_at(function);
    if (node == no_node || !program.nodes[node].is_code()) return false;
    // A short run of assembly may be only the start of a long function.
    const auto leads_on = [&](Edge edge) {
        return edge.kind == EdgeKind::Jump && program.nodes[edge.node].is_code() &&
               !program.nodes[edge.node].is_entry;
    };
    return program.nodes[node].range.end - function <= largest &&
           std::ranges::none_of(program.outgoing[node], leads_on);
}

bool only_asks_cpu(const Program& program, Address function) {
    constexpr uint64_t longest = 1024;
    const NodeId node = program.node_at(function);
    return program.nodes[node].traits.asks_cpu && program.nodes[node].range.size() <= longest &&
           std::ranges::none_of(program.outgoing[node],
                                [](Edge edge) { return edge.kind == EdgeKind::Call; });
}

Functions::Functions(const Program& program) : program_(program) {
    for (const Module& module : program.modules)
        abis_.push_back(Abi::of(module.image));
}

std::shared_ptr<const Function> Functions::at(Address entry) {
    // Beyond about 100 MB, it is better to lift some functions again.
    constexpr size_t most_operations = 2'000'000;
    if (operation_count_ > most_operations) {
        lifted_.clear();
        operation_count_ = 0;
    }
    const auto [place, is_new] = lifted_.try_emplace(entry);
    if (is_new) {
        Function function = lift_function(program_, entry, jump_targets_);
        order_blocks(function);
        analyse_data_flow(function, program_, abi_of(program_.node_at(entry)));
        function.operations.shrink_to_fit();
        operation_count_ += function.operations.size();
        place->second = std::make_shared<const Function>(std::move(function));
    }
    if (place->second == nullptr) throw TooComplex{"it could not be lifted"};
    return place->second;
}

void Functions::add_jump_target(Address entry, Address jump, Address target) {
    lifted_.erase(entry);
    const auto [first, end] = jump_targets_.equal_range(jump);
    if (std::none_of(first, end, [&](auto& known) { return known.second == target; }))
        jump_targets_.emplace(jump, target);
}

bool Functions::reads(Address entry, Register place, bool counts_unknown_calls, unsigned depth) {
    const unsigned deepest = counts_unknown_calls ? 3 : 8;
    if (const Address slot = program_.stub_slot(entry))
        entry = program_.pointers_in({slot, slot + 1})[0].target;
    const NodeId node = program_.node_at(entry);
    if (node == no_node || !program_.nodes[node].is_code()) return counts_unknown_calls;
    if (place == Register::None || depth == deepest) return true;
    const auto [known, is_new] =
        reads_.try_emplace({entry, place, counts_unknown_calls}, counts_unknown_calls);
    if (!is_new) return known->second;
    std::shared_ptr<const Function> function;
    try {
        function = at(entry);
    } catch (const TooComplex&) {
        return known->second = true;
    }
    // What stays in the second register of a result is left to `call_summarised`.
    const Abi& abi = abi_of(node);
    const bool is_main_result =
        abi.has_results_on_stack ? contains(abi.results, place) : abi.results[0] == place;
    // The blocks that start with the register as it was on entry.
    std::vector<bool> is_intact(function->blocks.size());
    is_intact[0] = true;
    for (BlockId id = 0; id < function->blocks.size(); id++) {
        if (!is_intact[id]) continue;
        const Block& block = function->blocks[id];
        bool is_kept = true, is_read = false;
        for (const Operation& operation : function->operations_of(block)) {
            const bool is_partly_overwritten =
                operation.opcode == Opcode::Insert && operation.to == place && operation.b != place;
            operation.for_each_input([&](Register input) {
                is_read |= is_kept && input == place && !is_partly_overwritten;
            });
            is_kept &= operation.to != place;
        }
        const bool is_unread_switch =
            block.flow == Flow::IndirectJump && block.table_length != 0 && block.cases.empty();
        const bool is_unknown_call = counts_unknown_calls && (block.flow == Flow::IndirectCall ||
                                                              block.flow == Flow::IndirectJump);
        const bool is_returned =
            counts_unknown_calls && block.flow == Flow::Return && is_main_result;
        if (is_read || (is_kept && (is_unread_switch || is_unknown_call || is_returned ||
                                    (block.callee != 0 &&
                                     reads(block.callee, place, counts_unknown_calls, depth + 1)))))
            return known->second = true;
        if (is_kept && (block.flow == Flow::IndirectCall || block.flow == Flow::Call))
            is_kept =
                is_own_code(block.callee) && !clobbers_of(block.callee).changed[index_of(place)];
        block.for_each_successor(
            [&](BlockId successor) { is_intact[successor] = is_intact[successor] || is_kept; });
    }
    return known->second = false;
}

bool Functions::is_own_code(Address address) const {
    const NodeId node = program_.node_at(address);
    return node != no_node && program_.nodes[node].is_code() && program_.stub_slot(address) == 0;
}

const Clobbers& Functions::clobbers_of(Address entry, unsigned depth) {
    const auto [place, is_new] = clobbers_.try_emplace(entry);
    Clobbers& clobbers = place->second;
    if (!is_new) return clobbers;
    // This stands for a recursive call, and for a function that cannot be read.
    clobbers.changed = ~abi_of(program_.node_at(entry)).preserved;
    try {
        return clobbers = find_clobbers(entry, depth);
    } catch (const TooComplex&) {
        return clobbers;
    }
}

Clobbers Functions::find_clobbers(Address entry, unsigned depth) {
    // GCC knows what a callee changes only if that is in the same file, where chains are short.
    constexpr unsigned deepest = 4;
    const Abi& abi = abi_of(program_.node_at(entry));
    // One that calls the platform changes all that the convention allows, which saves reading it.
    const auto calls_out = [&](Edge edge) {
        return edge.kind == EdgeKind::Call &&
               program_.nodes[edge.node].kind == NodeKind::External &&
               program_.nodes[edge.node].may_return;
    };
    if (abi.word_size == 8 &&
        std::ranges::any_of(program_.outgoing[program_.node_at(entry)], calls_out))
        return {~abi.preserved, std::nullopt};
    const std::shared_ptr<const Function> function = at(entry);
    Clobbers found;
    const bool asks_cpu =
        std::ranges::count(function->operations, Opcode::Cpuid, &Operation::opcode) != 0;
    RegisterSet stored;
    std::vector<const Block*> calls;
    for (const Block& block : function->blocks) {
        for (const Operation& operation : function->operations_of(block)) {
            for (unsigned lane = 0; is_register(operation.to) && lane < operation.lanes(); lane++)
                found.changed[index_of(operation.to + lane)] = true;
            if (operation.opcode == Opcode::Store) stored[index_of(operation.b)] = true;
            // Inline assembly keeps rbx in another register:  xchg rsi, rbx;  cpuid;  xchg rsi, rbx
            if (asks_cpu && operation.opcode == Opcode::Copy && is_general(operation.a))
                stored[index_of(operation.a)] = true;
        }
        if (block.flow == Flow::Return) found.popped = block.popped;
        if (block.callee != 0 || block.flow == Flow::IndirectCall ||
            block.flow == Flow::IndirectJump)
            calls.push_back(&block);
    }
    // A register that it should preserve, and that it stores, is taken to be saved and restored.
    found.changed &= ~(stored & abi.preserved);
    found.changed.reset(index_of(abi.stack_pointer));
    const auto is_unknown = [&](const Block* call) { return !is_own_code(call->callee); };
    const auto is_harmless = [&](const Block* call) {
        return call->callee != 0 && !program_.may_return(call->callee);
    };
    std::erase_if(calls, is_harmless);
    if (depth == deepest || std::ranges::any_of(calls, is_unknown)) {
        found.changed |= ~abi.preserved;
        return found;
    }
    for (const Block* call : calls) {
        const Clobbers& inner = clobbers_of(call->callee, depth + 1);
        found.changed |= inner.changed & ~(stored & abi.preserved);
        if (call->flow == Flow::Jump && !found.popped) found.popped = inner.popped;
    }
    return found;
}

} // namespace simdwheel
