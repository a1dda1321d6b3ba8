#include "solver/lazy_flags.h"

namespace simdwheel {
namespace {

bool changes_first_value(const Program& program, const Contribution& write) {
    const std::optional<uint64_t> first =
        write.range.size() <= 8 ? initial_value(program, write.range, [](Value) {}).exact_number()
                                : 0;
    const auto differs = [&](const Word& word) {
        return !word.is_number() || !word.is_exact() || word.bits != first;
    };
    return !write.value.where(CpuSet::all(), differs).empty();
}

bool sets_variable(const Summary& summary, Address variable) {
    const auto start = static_cast<int64_t>(variable);
    return summary.outcome.variables.holding(start, start + 1) != nullptr ||
           std::ranges::any_of(summary.writes,
                               [&](const Write& write) { return write.range.contains(variable); });
}

/// The code that stores to a flag by name, and that is too simple to set a variable as well: it
/// does not name that, takes no address and calls nothing.
std::vector<NodeId> plain_setters(const Program& program, Range flag, Address variable) {
    std::vector<NodeId> found;
    program.for_each_access(flag, [&](const StaticAccess& access) {
        if (access.is_store && program.outgoing[access.node].empty()) found.push_back(access.node);
    });
    program.for_each_access({variable, variable + 1}, [&](const StaticAccess& access) {
        if (access.is_store) std::erase(found, access.node);
    });
    return found;
}

} // namespace

bool is_set_apart(const Solver& solver, Range flag, Address variable) {
    // A writer that has inlined one of these may go on to skip the initialisation itself.
    const std::vector<NodeId> setters = plain_setters(solver.program, flag, variable);
    const auto is_setter = [&](const std::pair<NodeId, CpuSet>& visit) {
        return contains(setters, visit.first);
    };
    return std::ranges::any_of(solver.cells.contributions_to(flag), [&](const Contribution* write) {
        if (write->writer == no_activation) return true;
        if (!solver.graph.is_active(write->writer) || !changes_first_value(solver.program, *write))
            return false;
        const Summary& summary = solver.graph.evaluation(write->writer).summary;
        return !sets_variable(summary, variable) || std::ranges::any_of(summary.visited, is_setter);
    });
}

} // namespace simdwheel
