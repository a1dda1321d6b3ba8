// Finds a function's blocks by recursive descent from its entry, and lifts them.
#include <utility>

#include "arm/outlined_atomics.h"
#include "formats/eh_frame.h"
#include "interpreter/function.h"
#include "support/bits.h"

namespace simdwheel {
namespace {

/// Where a block leads, before all the blocks are known.
struct Exits {
    Address next = 0, taken = 0, landing_pad = 0;
};

struct LiftedInstruction {
    Address address;
    uint32_t first_operation;
};

class FunctionLifter {
public:
    FunctionLifter(const Program& program, Address entry, const JumpTargets& jump_targets)
        : program_(program), entry_(entry), entry_node_(program.node_at(entry)),
          jump_targets_(jump_targets), image_(program.image_of(entry_node_)) {}

    Function run() {
        waiting_ = {entry_};
        while (!waiting_.empty()) {
            const Address start = waiting_.back();
            waiting_.pop_back();
            if (!by_start_.contains(start) && !split_at(start)) add_block(start);
        }
        const auto block_at = [&](Address start) {
            return start == 0 ? no_block : by_start_.at(start);
        };
        for (BlockId id = 0; id < blocks_.size(); id++) {
            Block& block = blocks_[id];
            block.next = block_at(exits_[id].next);
            block.taken = block_at(exits_[id].taken);
            block.landing_pad = block_at(exits_[id].landing_pad);
            for (const BlockId successor : {block.next, block.taken})
                if (successor != no_block && blocks_[successor].flow == Flow::Jump)
                    blocks_[successor].tail_jump = block.last;
            if (block.flow != Flow::IndirectJump) continue;
            for (auto [target, end] = jump_targets_.equal_range(block.last); target != end;
                 ++target)
                block.cases.push_back(block_at(target->second));
        }
        return {entry_, std::move(blocks_), std::move(emitter_.operations),
                std::move(emitter_.permutations)};
    }

private:
    /// If an instruction of an earlier block starts here, cuts that block in two.
    bool split_at(Address start) {
        const auto after = by_start_.upper_bound(start);
        if (after == by_start_.begin()) return false;
        const BlockId id = std::prev(after)->second;
        if (!blocks_[id].code.contains(start)) return false;
        size_t index = first_instructions_[id];
        while (index + 1 < instructions_.size() &&
               instructions_[index].address < std::min(start, blocks_[id].last))
            index++;
        if (instructions_[index].address != start) return false;

        Block second = blocks_[id];
        second.code.start = start;
        second.first_operation = instructions_[index].first_operation;
        blocks_[id] = {{blocks_[id].code.start, start},
                       instructions_[index - 1].address,
                       second.node,
                       blocks_[id].first_operation,
                       second.first_operation};
        store(std::move(second), std::exchange(exits_[id], {.next = start}), index);
        return true;
    }

    void store(Block block, Exits exits, size_t first_instruction) {
        by_start_[block.code.start] = static_cast<BlockId>(blocks_.size());
        blocks_.push_back(std::move(block));
        exits_.push_back(exits);
        first_instructions_.push_back(first_instruction);
    }

    bool has_jump(NodeId from, NodeId to) const {
        return std::ranges::any_of(program_.outgoing[from], [&](Edge edge) {
            return edge.node == to && edge.kind == EdgeKind::Jump;
        });
    }

    /// Whether going to `start` is a tail call. Code that nothing calls may still be a function
    /// that is only ever jumped to, or else it is a part of this one, such as `sum.cold`.
    bool starts_another_function(Address start, NodeId node) const {
        if (start == entry_) return false;
        if (node == no_node || !program_.nodes[node].is_code() ||
            &program_.image_of(node) != &image_)
            return true;
        const Node& found = program_.nodes[node];
        if (program_.stub_slot(start) != 0 &&
            (start == found.range.start || !contains(nodes_, node)))
            return true;
        if (start != found.range.start) return false;
        if (found.is_entry) return true;
        const Symbol* symbol =
            found.origin == PieceOrigin::Listed ? image_.symbol_at(start) : nullptr;
        if (symbol != nullptr && symbol->is_function &&
            symbol->name.find(".cold") == std::string_view::npos && !has_jump(node, entry_node_))
            return true;
        return found.origin == PieceOrigin::Listed && found.may_return &&
               !has_jump(node, entry_node_) && !contains(branch_targets_, start);
    }

    void add_block(Address start) {
        // The largest function seen in a wheel, a Cython module's initialiser, has a fifth of this.
        constexpr size_t most_operations = 4'000'000;
        if (emitter_.operations.size() + instructions_.size() > most_operations)
            throw TooComplex{"it is too long"};
        const auto first_operation = static_cast<uint32_t>(emitter_.operations.size());
        Block block = {
            {start, start}, start, program_.node_at(start), first_operation, first_operation};
        const size_t first_instruction = instructions_.size();
        if (starts_another_function(start, block.node)) {
            block.flow = Flow::Jump;
            block.callee = start;
            block.node = no_node;
            return store(std::move(block), {}, first_instruction);
        }
        if (!contains(nodes_, block.node)) nodes_.push_back(block.node);
        const auto following = by_start_.upper_bound(start);
        const Address node_end = program_.nodes[block.node].range.end;
        const Address known = following == by_start_.end() ? 0 : following->first;
        const Bytes code = image_.bytes_at(start);
        const auto lift = image_.architecture == Architecture::Aarch64 ? lift_arm : lift_x86;
        Lifted lifted;
        do {
            block.last = block.code.end;
            instructions_.push_back(
                {block.last, static_cast<uint32_t>(emitter_.operations.size())});
            lifted = lift(image_, block.last, code.from(std::min(block.last - start, code.size())),
                          emitter_);
            block.code.end += lifted.length;
        } while (lifted.flow == Flow::Next && block.code.end < node_end && block.code.end != known);

        if (image_.has_text_relocations)
            for (const Pointer& pointer : program_.pointers_in(block.code))
                if (image_.relocated_at(pointer.slot) == 0)
                    throw TooComplex{"the loader writes an import into its code"};
        const Exits exits = exits_of(block, lifted);
        block.end_operation = static_cast<uint32_t>(emitter_.operations.size());
        for (const Address target : {exits.landing_pad, exits.taken, exits.next})
            if (target != 0) waiting_.push_back(target);
        store(std::move(block), exits, first_instruction);
    }

    Exits exits_of(Block& block, const Lifted& lifted) {
        Exits exits;
        block.flow = lifted.flow == Flow::Jump ? Flow::Next : lifted.flow;
        block.popped = lifted.popped;
        if (lifted.flow == Flow::Call) block.callee = lifted.target;
        if (lifted.flow == Flow::Jump) exits.next = lifted.target;
        if (lifted.flow == Flow::Branch) {
            exits.taken = lifted.target;
            const auto helper = arm::outlined_atomic_in(image_, block.code);
            block.picks_atomic = helper && helper->branch == block.last;
            if (!program_.nodes[block.node].range.contains(lifted.target))
                branch_targets_.push_back(lifted.target);
        }
        if (lifted.flow == Flow::Call || lifted.flow == Flow::IndirectCall)
            exits.landing_pad = landing_pad_of(block.last);
        if (lifted.flow == Flow::IndirectJump)
            for (auto [target, end] = jump_targets_.equal_range(block.last); target != end;
                 ++target)
                waiting_.push_back(target->second);
        if (can_continue(lifted.flow) &&
            (lifted.flow != Flow::Call || program_.may_return(lifted.target)) && can_run_on(block))
            exits.next = block.code.end;
        return exits;
    }

    /// At the end of a piece, the sweep has already worked out whether control runs on.
    bool can_run_on(const Block& block) {
        const Address end = program_.nodes[block.node].range.end;
        if (block.code.end < end) return true;
        for (const ExtensionUse& use : program_.extensions[block.node])
            if (use.first == end) emitter_.require(use.needs);
        return has_jump(block.node, program_.node_at(block.code.end)) ||
               program_.stub_slot(block.code.end) != 0;
    }

    Address landing_pad_of(Address call) {
        const FunctionRange* function =
            image_.format == Format::Pe ? nullptr : image_.function_at(call);
        if (function == nullptr || function->handler_table == 0) return 0;
        const auto [sites, is_new] = call_sites_.try_emplace(function->range.start);
        if (is_new) {
            try {
                sites->second = read_landing_pads(image_, *function);
            } catch (const FormatError&) {
                throw TooComplex{"its table of landing pads cannot be read"};
            }
            std::ranges::stable_sort(sites->second, {}, &CallSiteRange::calls);
        }
        const auto site = std::ranges::partition_point(
            sites->second, [&](auto& each) { return each.calls.end <= call; });
        return site != sites->second.end() && site->calls.contains(call) ? site->landing_pad : 0;
    }

    const Program& program_;
    Address entry_;
    NodeId entry_node_;
    const JumpTargets& jump_targets_;
    const Image& image_;
    Emitter emitter_;
    std::vector<Address> waiting_;
    std::map<Address, BlockId> by_start_;
    // These three have an item for each block.
    std::vector<Block> blocks_;
    std::vector<Exits> exits_;
    std::vector<size_t> first_instructions_;
    std::vector<LiftedInstruction> instructions_;
    std::vector<NodeId> nodes_;
    /// Those of conditional branches that leave their piece.
    std::vector<Address> branch_targets_;
    std::map<Address, std::vector<CallSiteRange>> call_sites_;
};

} // namespace

Function lift_function(const Program& program, Address entry, const JumpTargets& jump_targets) {
    return FunctionLifter(program, entry, jump_targets).run();
}

} // namespace simdwheel
