#include "findings/idle_checks.h"

namespace simdwheel {
namespace {

class IdleCheckFinder {
public:
    IdleCheckFinder(const Solver& solver, uint32_t module, unsigned cpu, Needs needs)
        : solver_(solver), program_(solver.program), module_(module), cpu_(cpu),
          lacking_(solver.cpus.lacking(needs)) {}

    bool run() const {
        const Graph& graph = solver_.graph;
        bool has_right_check = false;
        for (const ActivationId id : graph.active()) {
            const CpuSet there = graph.reach(graph.body(id)).may;
            if (program_.nodes[graph.node_of(graph.body(id))].module != module_) continue;
            const Summary& summary = graph.evaluation(id).summary;
            if (guards_kernel(summary, there)) return false;
            has_right_check = has_right_check || makes_right_check(summary, there);
        }
        return has_right_check && !has_kernel_for_others();
    }

private:
    /// Whether, of the CPUs that are there, a set has all with the features and not the one asked
    /// about.
    bool is_for_the_able(CpuSet cpus, CpuSet there) const {
        const CpuSet able = there - lacking_;
        return there.has(cpu_) && !cpus.has(cpu_) && able && cpus.includes(able);
    }

    bool makes_right_check(const Summary& summary, CpuSet there) const {
        // A function that tests this many things only collects them, as that of libgcc does.
        constexpr size_t most_ways = 8;
        std::map<uint32_t, std::set<CpuSet>> ways_by_frame;
        for (const Decision& decision : summary.decisions)
            if (decision.is_check && decision.undecided().empty())
                ways_by_frame[decision.site.frame].insert(
                    decision.taken.has(cpu_) ? decision.not_taken : decision.taken);
        const auto add_cases = [&](Site site, Value value) {
            if (value.case_count() == 2)
                value.for_each(there, [&](const Word& word, CpuSet cpus) {
                    if (word.has(Tainted) && !cpus.has(cpu_))
                        ways_by_frame[site.frame].insert(cpus);
                });
        };
        for (const Observation& observation : summary.observations)
            add_cases(observation.site, observation.value);
        for (const Write& write : summary.writes)
            add_cases(write.site, write.value);
        for (const Loss& loss : summary.losses)
            add_cases(loss.site, loss.value);
        return std::ranges::any_of(ways_by_frame, [&](const auto& frame) {
            return frame.second.size() <= most_ways &&
                   std::ranges::any_of(frame.second,
                                       [&](CpuSet way) { return is_for_the_able(way, there); });
        });
    }

    bool guards_kernel(const Summary& summary, CpuSet there) const {
        const auto is_guarded_call = [&](const Transfer& transfer) {
            const NodeId target = program_.node_at(transfer.target);
            return is_for_the_able(transfer.reach.may, there) && target != no_node &&
                   is_kernel(target);
        };
        const auto is_guarded_use = [&](const Use& use) {
            return is_for_the_able(use.reach.may, there) &&
                   solver_.cpus.lacking(use.needs).has(cpu_) && !is_in_check(use.site);
        };
        return std::ranges::any_of(summary.transfers, is_guarded_call) ||
               std::ranges::any_of(summary.uses, is_guarded_use);
    }

    bool has_kernel_for_others() const {
        const Module& module = program_.modules[module_];
        for (NodeId node = module.first_node; node < module.end_node; node++)
            if (!program_.extensions[node].empty() &&
                is_for_the_able(solver_.graph.running(node), solver_.cpus.all()) && is_kernel(node))
                return true;
        return false;
    }

    /// The code that asks the CPU has an `xgetbv` behind a check of its own.
    bool is_kernel(NodeId node) const {
        return !program_.nodes[node].traits.asks_cpu && solver_.is_kernel(node, CpuSet::only(cpu_));
    }
    bool is_in_check(Site site) const {
        const NodeId node = program_.node_at(site.instruction);
        return node != no_node && program_.nodes[node].traits.asks_cpu;
    }

    const Solver& solver_;
    const Program& program_;
    uint32_t module_;
    unsigned cpu_;
    CpuSet lacking_;
};

} // namespace

bool has_idle_check(const Solver& solver, uint32_t module, unsigned cpu, Needs needs) {
    return IdleCheckFinder(solver, module, cpu, needs).run();
}

} // namespace simdwheel
