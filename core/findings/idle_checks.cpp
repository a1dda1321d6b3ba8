#include "findings/idle_checks.h"

namespace simdwheel {
namespace {

class IdleCheckFinder {
public:
    IdleCheckFinder(const Solver& solver, const Fault& fault, unsigned cpu)
        : solver_(solver), program_(solver.program), module_(program_.nodes[fault.node].module),
          cpu_(cpu), lacking_(solver.cpus.lacking(fault.needs)) {
        for (const ExtensionUse& use : program_.extensions[fault.node])
            lacking_ |= solver.cpus.lacking(use.needs);
    }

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
        return has_right_check && !has_guarded_kernel();
    }

private:
    /// Whether, of the CPUs that are there, a way takes all that can run the kernel, and not the
    /// one that is asked about.
    bool is_for_the_able(CpuSet way, CpuSet there) const {
        const CpuSet able = there - lacking_;
        return there.has(cpu_) && !way.has(cpu_) && able && way.includes(able);
    }

    bool makes_right_check(const Summary& summary, CpuSet there) const {
        // A function that tests this many things only collects them, as that of libgcc does.
        constexpr size_t most_ways = 8;
        std::map<uint32_t, std::set<CpuSet>> ways_by_frame;
        for (const Decision& decision : summary.decisions)
            if (decision.is_check && !decision.undecided().has(cpu_))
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

    /// Whether any check, right or wrong, is seen to decide who gets to a kernel.
    bool guards_kernel(const Summary& summary, CpuSet there) const {
        const auto is_guarded_call = [&](const Transfer& transfer) {
            const NodeId target = program_.node_at(transfer.target);
            // If the right check picks a method, its table is still handed out on every CPU.
            const bool is_from_table =
                transfer.kind == TransferKind::Call && target != no_node &&
                is_for_the_able(transfer.reach.may, there) &&
                std::ranges::all_of(program_.incoming[target], [](Edge edge) {
                    return edge.kind == EdgeKind::Point || edge.kind == EdgeKind::Offer;
                });
            return !transfer.reach.may.includes(there) && !is_from_table && leads_to_kernel(target);
        };
        const auto is_guarded_use = [&](const Use& use) {
            return !use.reach.may.includes(there) && solver_.cpus.lacking(use.needs).has(cpu_) &&
                   !is_in_check(use.site);
        };
        return std::ranges::any_of(summary.transfers, is_guarded_call) ||
               std::ranges::any_of(summary.uses, is_guarded_use);
    }

    bool has_guarded_kernel() const {
        const Module& module = program_.modules[module_];
        const CpuSet present = solver_.graph.reach(module.loading).may;
        for (NodeId node = module.first_node; node < module.end_node; node++) {
            if (program_.extensions[node].empty() || !is_kernel(node)) continue;
            const CpuSet running = solver_.graph.running(node);
            if (running && !running.includes(present)) return true;
        }
        return false;
    }

    /// It may be a wrapper, or a table of methods.
    bool leads_to_kernel(NodeId node, unsigned depth = 0) const {
        constexpr unsigned deepest = 2;
        if (node == no_node) return false;
        return is_kernel(node) ||
               (depth < deepest && std::ranges::any_of(program_.outgoing[node], [&](Edge edge) {
                    return edge.kind <= EdgeKind::Point && leads_to_kernel(edge.node, depth + 1);
                }));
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

bool has_idle_check(const Solver& solver, const Fault& fault, unsigned cpu) {
    return IdleCheckFinder(solver, fault, cpu).run();
}

} // namespace simdwheel
