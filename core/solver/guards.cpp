#include "solver/guards.h"

namespace simdwheel {
namespace {

/// For each block up to `target`, whether it leads there without going round a loop.
std::vector<bool> blocks_leading_to(const Function& function, BlockId target) {
    std::vector<bool> leads(target + 1);
    leads[target] = true;
    for (BlockId id = target; id-- > 0;) {
        function.blocks[id].for_each_successor([&](BlockId successor) {
            if (successor > id && successor <= target && leads[successor]) leads[id] = true;
        });
    }
    return leads;
}

/// Works out `onward` for the guards of one frame.
void note_ways_onward(std::span<Guard> guards) {
    std::map<BlockId, std::array<CpuSet, 2>> ways;
    for (const Guard& guard : guards) {
        if (!guard.decision->is_branch || guard.function->blocks[guard.block].flow != Flow::Branch)
            continue;
        ways[guard.block][0] |= guard.decision->not_taken;
        ways[guard.block][1] |= guard.decision->taken;
    }
    if (ways.empty()) return;
    const BlockId guarded = guards[0].guarded;
    std::vector<CpuSet> onward(guarded + 1);
    onward[guarded] = CpuSet::all();
    for (BlockId id = guarded; id-- > ways.begin()->first;) {
        const Block& block = guards[0].function->blocks[id];
        const auto way = ways.find(id);
        block.for_each_successor([&](BlockId successor) {
            if (successor <= id || successor > guarded) return;
            const bool is_open = way == ways.end() || block.next == block.taken;
            onward[id] |= is_open ? onward[successor]
                                  : onward[successor] & way->second[successor == block.taken];
        });
    }
    for (Guard& guard : guards)
        if (ways.contains(guard.block)) guard.onward = onward[guard.block];
}

void add_guards_in_frame(std::vector<Guard>& guards, const Summary& summary, Site site,
                         Functions& functions) {
    const std::shared_ptr<const Function> function = functions.at(summary.frames[site.frame].entry);
    const BlockId guarded = function->block_holding(site.instruction);
    if (guarded == no_block) return;
    const std::vector<bool> leads = blocks_leading_to(*function, guarded);
    const auto first = static_cast<ptrdiff_t>(guards.size());
    for (const Decision& decision : summary.decisions) {
        if (decision.site.frame != site.frame) continue;
        const BlockId id = function->block_holding(decision.site.instruction);
        if (id > guarded || !leads[id] ||
            (id == guarded && decision.is_branch &&
             decision.site.instruction == function->blocks[id].last))
            continue;
        const Block& block = function->blocks[id];
        const auto leads_there = [&](BlockId successor) {
            return successor <= guarded && leads[successor];
        };
        guards.push_back({&decision,
                          decision.is_branch && block.post_dominator > guarded,
                          function,
                          id,
                          guarded,
                          {leads_there(block.next), leads_there(block.taken)}});
    }
    note_ways_onward(std::span(guards).subspan(first));
    std::stable_sort(guards.begin() + first, guards.end(),
                     [](const Guard& one, const Guard& other) { return one.block > other.block; });
}

} // namespace

std::vector<Guard> guards_of(const Summary& summary, Site site, Functions& functions) {
    std::vector<Guard> guards;
    try {
        for (; !summary.decisions.empty(); site = summary.frames[site.frame].call) {
            add_guards_in_frame(guards, summary, site, functions);
            if (site.frame == 0) break;
        }
    } catch (const TooComplex&) {
        guards.clear();
    }
    return guards;
}

} // namespace simdwheel
