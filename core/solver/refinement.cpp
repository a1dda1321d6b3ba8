#include "solver/refinement.h"

#include "program/python_methods.h"
#include "solver/guards.h"
#include "support/trace.h"

namespace simdwheel {

namespace {

/// Whether a branch leads straight to the guarded block, wherever the compiler has put that.
bool is_direct(const Guard& guard) {
    const std::vector<Block>& blocks = guard.function->blocks;
    const auto leads_there = [&](BlockId id) {
        return id != no_block && (id == guard.guarded || blocks[id].next == guard.guarded ||
                                  blocks[id].taken == guard.guarded);
    };
    return leads_there(blocks[guard.block].next) || leads_there(blocks[guard.block].taken);
}

} // namespace

std::span<const Step> last_steps_of(const Solver& solver, std::span<const Step> path, CpuSet cpus) {
    size_t first = path.size();
    for (unsigned distance = 0; first > 0 && distance < farthest_selector; first--) {
        const Step& step = path[first - 1];
        const NodeId source = solver.graph.node_of(step.from);
        if (step.kind == StepKind::Pointer && !python_methods_in(solver.program, source).empty())
            break;
        const bool is_code =
            solver.graph.is_body(step.from) ||
            (solver.graph.is_node(step.from) && solver.program.nodes[source].is_code());
        if (is_code && !solver.is_kernel(source, cpus)) distance++;
    }
    return path.subspan(first);
}

void Refiner::start(unsigned most_depth, Effort effort) {
    most_depth_ = most_depth;
    effort_ = effort;
    added_ = 0;
    seen_.clear();
    inputs_seen_.clear();
    sites_seen_.clear();
    variables_seen_.clear();
}

void Refiner::refine_around(std::span<const Fault> faults, unsigned depth, Effort effort) {
    start(depth, effort);
    // A kernel has a fault in each of its blocks. The first few have all the guards that matter.
    constexpr unsigned most_sites = 4;
    std::map<std::pair<Vertex, Needs>, unsigned> counts;
    for (const Fault& fault : faults) {
        if (counts[{fault.vertex, fault.needs}]++ >= most_sites) continue;
        if (solver_.graph.is_body(fault.vertex) && !is_plain_kernel(fault.vertex, fault.reach.may))
            look_at_site(solver_.graph.activation_of(fault.vertex), fault.site, fault.reach.may,
                         false);
        add_goal({fault.vertex, fault.reach.may, 0});
    }
    walk();
}

void Refiner::refine_path(std::span<const Step> path, std::span<const Step> last_steps,
                          const Fault& fault, CpuSet cpus) {
    start(1, Effort::Kernels);
    is_confirming_ = true;
    const Graph& graph = solver_.graph;
    if (graph.is_body(fault.vertex)) {
        if (!is_plain_kernel(fault.vertex, cpus))
            look_at_site(graph.activation_of(fault.vertex), fault.site, cpus, false);
        look_at_inputs(graph.activation_of(fault.vertex), cpus, 0, 0);
    } else {
        evaluate(fault.vertex, "it holds a fault");
    }
    // However far from the fault, what gets an answer may be the guard.
    for (const Step& step : path) {
        if (graph.is_node(step.from) && solver_.plan[step.from].is_deferred)
            evaluate(step.from, "it gets an answer on the way to a fault");
        if (!graph.is_body(step.from) || step.transfer == nullptr) continue;
        for (const Guard& guard :
             guards_of(graph.evaluation(graph.activation_of(step.from)).summary,
                       step.transfer->site, solver_.activations.functions()))
            if (guard.is_controlling && guard.decision->is_check &&
                (guard.decision->undecided() & cpus))
                demand(guard.decision->cause);
    }
    for (const Step& step : last_steps) {
        if (graph.is_node(step.from)) evaluate(step.from, "it is on the way to a fault");
        if (!graph.is_node(step.from) && !graph.is_body(step.from) &&
            step.kind == StepKind::Pointer)
            look_at_inputs(graph.activation_of(step.from), cpus, 0, 1);
        if (!graph.is_body(step.from)) continue;
        look_at_step(step, cpus, 0);
        look_at_inputs(graph.activation_of(step.from), cpus, 0, 0);
    }
    is_confirming_ = false;
    walk();
}

void Refiner::demand_loads_in(std::span<const Step> steps, const Fault& fault, CpuSet cpus) {
    const Graph& graph = solver_.graph;
    const auto look_in = [&](Vertex vertex) {
        // What a kernel tests is its input.
        if (graph.is_node(vertex) || solver_.is_kernel(graph.node_of(vertex), cpus)) return;
        const Summary& summary = graph.evaluation(graph.activation_of(vertex)).summary;
        for (const Decision& decision : summary.decisions)
            if ((decision.undecided() & cpus) && decision.cause.kind() == CauseKind::Heap)
                demand(decision.cause);
    };
    look_in(fault.vertex);
    for (const Step& step : steps)
        look_in(step.from);
}

void Refiner::refine_losses() {
    start(1, Effort::Demands);
    const Graph& graph = solver_.graph;
    for (const ActivationId id : graph.active()) {
        const Summary& summary = graph.evaluation(id).summary;
        const bool loses_result =
            graph.reach(graph.open_call(id)).may && !summary.outcome.results.empty() &&
            is_answer(summary.outcome.results[0], summary.outcome.returns.may, solver_.plan);
        const bool loses_store = std::ranges::any_of(summary.losses, [&](const Loss& loss) {
            return loss.pointer && is_answer(loss.value, loss.value.coverage(), solver_.plan);
        });
        if (!loses_result && !loses_store) continue;
        for (const Loss& loss : summary.losses)
            if (loss.pointer && loss.pointer->kind() == CauseKind::Static &&
                is_answer(loss.value, loss.value.coverage(), solver_.plan))
                demand(*loss.pointer);
        // It may be a callback, as the closure that Rust's Once is given.
        const NodeId node = graph.node_of(graph.body(id));
        const auto is_pointer = [](Edge edge) { return edge.kind == EdgeKind::Point; };
        if (loses_store && std::ranges::any_of(solver_.program.incoming[node], is_pointer))
            solver_.plan.note_filling_in(node, 0);
        std::deque<Vertex> waiting = {graph.open_call(id)};
        for (std::set<Vertex> seen; !waiting.empty(); waiting.pop_front()) {
            graph.for_each_step_into(waiting.front(), [&](const Step& step) {
                if (step.kind != StepKind::Pointer || !seen.insert(step.from).second) return;
                if (step.transfer != nullptr) demand(step.transfer->cause);
                if (!graph.is_node(step.from)) return;
                if (solver_.program.nodes[step.from].is_code())
                    evaluate(step.from, "it takes the address of a check");
                else if (seen.size() < 4)
                    waiting.push_back(step.from);
            });
        }
    }
}

/// Whether an activation comes to an instruction that these CPUs lack before it makes any check.
/// Its own guards, and those of its calls, then cannot be what is meant to keep them out.
bool Refiner::is_plain_kernel(Vertex body, CpuSet cpus) const {
    const Summary& summary = solver_.graph.evaluation(solver_.graph.activation_of(body)).summary;
    const auto first = std::ranges::find_if(summary.uses, [&](const Use& use) {
        return !(solver_.cpus.lacking(use.needs) & use.reach.may & cpus).empty();
    });
    if (first == summary.uses.end() || first->site.frame != 0) return false;
    return std::ranges::none_of(
        guards_of(summary, first->site, solver_.activations.functions()), [](const Guard& guard) {
            return guard.is_controlling &&
                   (guard.decision->is_check || guard.decision->tests_flag ||
                    guard.decision->cause.kind() == CauseKind::Static);
        });
}

void Refiner::add_goal(Goal goal) {
    CpuSet& seen = seen_[goal.vertex];
    goal.cpus -= seen;
    if (goal.cpus.empty() || goal.depth > most_depth_) return;
    seen |= goal.cpus;
    if (!waiting_.empty() && goal.depth <= waiting_.front().depth)
        waiting_.push_front(goal);
    else
        waiting_.push_back(goal);
}

void Refiner::walk() {
    const Graph& graph = solver_.graph;
    const Program& program = solver_.program;
    while (!waiting_.empty()) {
        const Goal goal = waiting_.front();
        waiting_.pop_front();
        if (graph.is_body(goal.vertex))
            look_at_inputs(graph.activation_of(goal.vertex), goal.cpus, goal.depth, 0);
        if (graph.is_node(goal.vertex) &&
            effort_ >=
                (solver_.is_kernel(goal.vertex, goal.cpus) ? Effort::Kernels : Effort::Callers))
            evaluate(goal.vertex, "it is near a fault");
        graph.for_each_step_into(goal.vertex, [&](const Step& step) {
            const CpuSet cpus = goal.cpus & step.reach.may & graph.reach(step.from).may;
            if (cpus.empty()) return;
            const NodeId source = graph.node_of(step.from);
            const bool is_code = program.nodes[source].is_code() &&
                                 (graph.is_node(step.from) || graph.is_body(step.from));
            const unsigned depth =
                goal.depth + (is_code && !solver_.is_kernel(source, cpus) ? 1 : 0);
            if (depth > most_depth_) return;
            if (step.kind == StepKind::Pointer && graph.is_node(step.from))
                evaluate(source, "it takes an address near a fault");
            look_at_step(step, cpus, depth);
            add_goal({step.from, cpus, depth});
        });
    }
}

void Refiner::look_at_step(const Step& step, CpuSet cpus, unsigned depth) {
    const Graph& graph = solver_.graph;
    if (graph.is_node(step.from)) return;
    const ActivationId id = graph.activation_of(step.from);
    if (step.transfer != nullptr) {
        if (depth <= 1) demand(step.transfer->cause);
        if (step.kind == StepKind::Call && is_plain_kernel(step.from, cpus)) return;
        look_at_site(id, step.transfer->site, cpus,
                     step.kind == StepKind::Pointer || step.transfer->rivalled);
    } else if (step.write != nullptr) {
        look_at_site(id, step.write->site, cpus, true);
    } else if (step.kind == StepKind::Pointer) {
        // It returns the address, to code that is not evaluated.
        solver_.plan.evaluate_callers(graph.node_of(step.from));
        look_at_inputs(id, cpus, depth, 1);
    }
}

void Refiner::look_at_site(ActivationId id, Site site, CpuSet cpus, bool is_chosen_value) {
    // Before these come the checks of the arguments, and the tests for errors.
    constexpr unsigned most_guards = 3;
    // An argument or a result that chooses a kernel is tested just before its call.
    constexpr BlockId farthest = 6;
    if (!sites_seen_.emplace(id, site).second) return;
    if (is_chosen_value) look_at_inlined_choices(id, cpus);
    unsigned count = 0;
    for (const Guard& guard :
         guards_of(solver_.graph.evaluation(id).summary, site, solver_.activations.functions())) {
        const Decision& decision = *guard.decision;
        const bool may_test_answer = decision.tests_flag || decision.is_check ||
                                     !decision.is_branch ||
                                     decision.cause.kind() == CauseKind::Static;
        if (!(decision.undecided() & cpus) || !may_test_answer ||
            !(guard.is_controlling || is_chosen_value || decision.is_check))
            continue;
        if (decision.is_check || guard.guarded - guard.block <= farthest || is_direct(guard) ||
            decision.cause.kind() == CauseKind::Static)
            demand(decision.cause);
        if (++count == most_guards) return;
    }
}

/// A value may have been chosen by a short function that has returned by the time it is used:
///
///     choose(flags)->run(data);
void Refiner::look_at_inlined_choices(ActivationId id, CpuSet cpus) {
    constexpr size_t most_decisions = 16;
    const std::vector<Decision>& decisions = solver_.graph.evaluation(id).summary.decisions;
    if (decisions.size() > most_decisions) return;
    for (const Decision& decision : decisions)
        if (decision.site.frame != 0 && (decision.undecided() & cpus) &&
            (decision.tests_flag || !decision.is_branch))
            demand(decision.cause);
}

/// Looks at the variables that an activation reads, and the results that it gets, where they are
/// not settled on these CPUs. A callee, at a `nesting` above 0, has all its decisions looked at.
void Refiner::look_at_inputs(ActivationId id, CpuSet cpus, unsigned depth, unsigned nesting) {
    constexpr unsigned deepest = 6;
    const Graph& graph = solver_.graph;
    CpuSet& seen = inputs_seen_[2 * id + (nesting > 0 ? 1 : 0)];
    if (seen.includes(cpus) || nesting > deepest || !graph.is_active(id)) return;
    seen |= cpus;
    const Evaluation& evaluation = graph.evaluation(id);
    const auto is_unsettled = [&](Value value) {
        return !((value.ambiguous_cpus() & cpus) | value.where(cpus, [](const Word& word) {
                    return word.cause.can_be_refined() && !word.has(Initial);
                })).empty();
    };
    for (const Read& read : evaluation.reads)
        if (is_unsettled(read.value)) look_at_variable(read, cpus, depth);
    for (const auto& [callee, outcome] : evaluation.outcomes) {
        const Value result = outcome->results.empty() ? Value() : outcome->results[0];
        if (!result.is_vague() && is_unsettled(result) &&
            (result.has(Tainted) || result.has(Base::Static)))
            look_at_inputs(callee, cpus, depth, nesting + 1);
    }
    for (const Decision& decision : evaluation.summary.decisions)
        if ((decision.undecided() & cpus) &&
            (decision.is_check || (nesting > 0 && (decision.tests_flag || !decision.is_branch))))
            demand(decision.cause);
}

void Refiner::look_at_variable(const Read& read, CpuSet cpus, unsigned depth) {
    read.value.for_each(cpus & read.value.ambiguous_cpus(), [&](const Word& word, CpuSet) {
        // Where a zero matters, a guard will say so.
        if (word.has(Initial) && (word.bits != 0 || !word.is_number())) demand(word.cause);
    });
    if (!variables_seen_.insert(read.range).second) return;
    for (const Contribution* contribution : solver_.cells.contributions_to(read.range)) {
        const CpuSet writing = contribution->value.coverage() & cpus;
        if (contribution->writer == no_activation || writing.empty() ||
            !solver_.graph.is_active(contribution->writer))
            continue;
        contribution->value.for_each(writing,
                                     [&](const Word& word, CpuSet) { demand(word.cause); });
        // The contribution may be from an equal evaluation, which has other numbers for its frames.
        for (const Write& write : solver_.graph.evaluation(contribution->writer).summary.writes)
            if (write.range == contribution->range)
                look_at_site(contribution->writer, write.site, writing, true);
        add_goal({solver_.graph.body(contribution->writer), writing, depth});
    }
}

void Refiner::demand(Cause cause) {
    // A helper with more callers than this is not there to pass an answer on.
    constexpr size_t most_callers = 64;
    // All the users of a variable must be evaluated to track it.
    constexpr size_t most_users = 100, most_users_at_last = 1000;
    Plan& plan = solver_.plan;
    const Program& program = solver_.program;
    const NodeId node = cause.can_be_refined() ? program.node_at(cause.address()) : no_node;
    if (node == no_node) return;
    const uint32_t version = plan.version();
    if (cause.kind() == CauseKind::Heap && program.nodes[node].is_code())
        plan.demand_load(cause.address());
    if (cause.kind() == CauseKind::Result) evaluate(node, "a guard tests its result");
    if (cause.kind() == CauseKind::Argument && program.nodes[node].is_code()) {
        plan.make_sensitive(node, cause.detail());
        if (effort_ >= Effort::Callers && program.incoming[node].size() <= most_callers)
            plan.evaluate_callers(node);
        if (plan.version() != version)
            trace("pass argument ", cause.detail(), " of ", program.label_of(cause.address()));
    }
    if (cause.kind() != CauseKind::Static) return;
    const Range variable = cause.variable();
    if (!plan.is_tracked(variable)) {
        if (plan.user_count(variable) >
            (effort_ == Effort::Kernels && most_depth_ > 1 ? most_users_at_last : most_users))
            return;
        // A short table of pointers is walked by a loop, which would else ask for one word at a
        // time.
        constexpr uint64_t longest_table = 1024;
        const Range object = program.nodes[node].range;
        const bool is_table = object.size() <= longest_table &&
                              !program.pointers_in(variable).empty() &&
                              plan.user_count(object) <= most_users;
        plan.track(is_table ? object : variable);
        plan.track(variable);
        trace("track ", program.label_of(variable.start));
    } else if (!plan.is_ordered(variable.start) &&
               !solver_.cells.contributions_to(variable).empty()) {
        plan.order(variable.start);
        evaluate_callers_of_writers(variable);
        trace("find where ", program.label_of(variable.start), " is set");
    }
}

/// An outcome shows that a variable has been set only through callers that are evaluated.
void Refiner::evaluate_callers_of_writers(Range variable) {
    constexpr size_t most_nodes = 64;
    std::vector<NodeId> found;
    for (const Contribution* contribution : solver_.cells.contributions_to(variable))
        if (contribution->writer != no_activation)
            found.push_back(solver_.graph.node_of(solver_.graph.body(contribution->writer)));
    for (size_t next = 0; next < found.size() && found.size() < most_nodes; next++) {
        for (const Edge edge : solver_.program.incoming[found[next]]) {
            if (edge.kind > EdgeKind::Jump || contains(found, edge.node) ||
                found.size() == most_nodes)
                continue;
            found.push_back(edge.node);
            evaluate(edge.node, "it may set a variable");
        }
    }
}

void Refiner::evaluate(NodeId node, const char* reason) {
    if (solver_.plan[node].is_evaluated || !solver_.program.nodes[node].is_code()) return;
    // Where the faults are this widespread, more of the same will not settle them.
    constexpr unsigned most_added = 400;
    if (++added_ > most_added || (!is_confirming_ && !solver_.plan.has_room_for(node))) return;
    solver_.plan.evaluate(node);
    if (is_tracing())
        trace("evaluate ", solver_.program.label_of(solver_.program.nodes[node].range.start), ": ",
              reason);
}

} // namespace simdwheel
