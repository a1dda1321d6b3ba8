#include "findings/suspicion.h"

#include "findings/idle_checks.h"
#include "program/python_methods.h"

namespace simdwheel {
namespace {

/// What goes back to the user, or to Python, is judged where Python's code is.
CpuSet cpus_losing_result(const Solver& solver, ActivationId id) {
    const Graph& graph = solver.graph;
    CpuSet cpus;
    graph.for_each_step_into(graph.open_call(id), [&](const Step& step) {
        if (step.kind != StepKind::Offer &&
            python_methods_in(solver.program, graph.node_of(step.from)).empty())
            cpus |= step.reach.may & graph.reach(step.from).may;
    });
    return cpus;
}

} // namespace

Suspicion::Suspicion(const Solver& solver)
    : solver_(solver), modules_(solver.program.modules.size()) {
    const Graph& graph = solver.graph;
    const Program& program = solver.program;
    for (const ActivationId id : graph.active()) {
        const Summary& summary = graph.evaluation(id).summary;
        const NodeId node = graph.node_of(graph.body(id));
        Record& record = modules_[program.nodes[node].module];
        const CpuSet cpus = graph.reach(graph.body(id)).may;
        // Once the budget is spent, an answer that is stored in a new variable is not followed.
        record.has_obscure_loss |= std::ranges::any_of(
            summary.to_track, [&](Range variable) { return !solver.plan.is_tracked(variable); });
        record.asks |= !summary.aware.empty();
        for (const Loss& loss : summary.losses) {
            note_loss(record, loss.value, cpus, loss.value.coverage());
            record.may_tell_user |= !loss.stays_inside;
        }
        // A table on the stack may hold answers beside its kernels, for qsort to order it by.
        const auto hands_out_code = [&](const Transfer& transfer) {
            const NodeId target = program.node_at(transfer.target);
            return transfer.kind == TransferKind::Escape && target != no_node &&
                   program.nodes[target].is_code();
        };
        if (!summary.exposed_stores.empty() &&
            std::ranges::any_of(summary.transfers, hands_out_code))
            for (const ExposedStore& exposed : summary.exposed_stores)
                note_loss(record, exposed.store.value, cpus, exposed.store.value.coverage());
        if (!summary.outcome.results.empty() && summary.outcome.results[0].has(Tainted))
            note_loss(record, summary.outcome.results[0], cpus_losing_result(solver, id),
                      summary.outcome.returns.may);
        for (const Transfer& transfer : summary.transfers)
            record.has_obscure_loss |=
                transfer.kind == TransferKind::Fallback &&
                program.nodes[program.node_at(transfer.target)].traits.asks_cpu;
        for (const Decision& decision : summary.decisions) {
            if (!decision.is_check) continue;
            record.ways.insert({decision.taken & cpus, decision.not_taken & cpus});
            // An unknown bit of cpuid is no ground, but a test of an answer against unknown data
            // is.
            if (decision.has_unknown && decision.cause.can_be_refined())
                record.undecided |= decision.undecided() & cpus;
        }
        for (const Write& write : summary.writes)
            write.value.for_each(cpus, [&](const Word& word, CpuSet some) {
                if (word.has(Tainted)) record.ways.insert(some);
            });
    }
    note_unevaluated_reads();
}

void Suspicion::note_unevaluated_reads() {
    std::set<Range> seen;
    for (const auto& [variable, cpus] : solver_.cells.unevaluated_reads()) {
        if (!seen.insert(variable).second) continue;
        Record& record =
            modules_[solver_.program.module_at(variable.start) - solver_.program.modules.data()];
        for (const Contribution* write : solver_.cells.contributions_to(variable))
            note_loss(record, write->value, cpus, write->value.coverage());
    }
}

void Suspicion::note_loss(Record& record, Value value, CpuSet cpus, CpuSet present) {
    value.for_each(cpus, [&](const Word& word, CpuSet some) {
        if (!word.has(Tainted) || word.has(Spent) || word.base == Base::Stack ||
            word.base == Base::Boxed)
            return;
        record.ways.insert(some);
        if (word.is_vague()) record.has_obscure_loss |= !word.cause.can_be_refined();
        if (word.is_vague()) return;
        // A case that all the CPUs there share tells none from another, unless others do not get
        // there.
        if (some == (cpus & present) && !word.is_number()) return;
        (word.base == Base::Static ? record.pointers : record.numbers).insert(some);
    });
}

/// Tests the records of a binary, of those that it loads, and of those that load it.
template <class Test>
bool Suspicion::any_related(uint32_t module, Test test) const {
    const std::vector<Module>& all = solver_.program.modules;
    for (uint32_t other = 0; other < all.size(); other++)
        if (modules_[other].asks &&
            (contains(all[module].scope, other) || contains(all[other].scope, module)) &&
            test(modules_[other]))
            return true;
    return false;
}

Suspicion::Grounds Suspicion::grounds(const Fault& fault, unsigned cpu) const {
    const uint32_t module = solver_.program.nodes[fault.node].module;
    const CpuSet able = solver_.cpus.all() - solver_.cpus.lacking(fault.needs);
    // If some CPU that has the features gets all the same cases, no lost answer tells the two
    // apart.
    const auto sets_apart = [&](const std::set<CpuSet>& cases) {
        return std::ranges::any_of(cases, [&](CpuSet having) {
            return having.has(cpu) ? !having.includes(able) : !(having & able).empty();
        });
    };
    Grounds found;
    found.asks = any_related(module, [](const Record&) { return true; });
    found.arguments =
        any_related(module, [](const Record& record) { return record.may_tell_user; });
    found.idle_check = modules_[module].asks && has_idle_check(solver_, fault, cpu);
    found.pointers = any_related(module, [&](const Record& record) {
        return record.has_obscure_loss || record.undecided.has(cpu) || sets_apart(record.numbers);
    });
    found.flags = found.pointers || any_related(module, [&](const Record& record) {
                      return sets_apart(record.pointers);
                  });
    found.pointers |= found.idle_check;
    return found;
}

bool Suspicion::is_checked(uint32_t module, std::string_view feature) const {
    const CpuSet lacking = solver_.cpus.lacking(feature);
    return any_related(module, [&](const Record& record) {
        return record.has_obscure_loss || std::ranges::any_of(record.ways, [&](CpuSet cpus) {
                   return cpus && !(cpus & lacking);
               });
    });
}

} // namespace simdwheel
