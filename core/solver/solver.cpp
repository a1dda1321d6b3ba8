#include "solver/solver.h"

#include <ctime>
#include <utility>

#include "interpreter/models.h"
#include "interpreter/tracing.h"
#include "solver/lazy_flags.h"
#include "support/text.h"
#include "support/trace.h"

namespace simdwheel {

Solver::Solver(const Program& analysed, const Cpus& judged)
    : program(analysed), cpus(judged), plan(analysed, judged.all()),
      activations(analysed, judged, plan, *this), graph(analysed, judged, plan, activations),
      cells(analysed, judged, plan, graph), initialisation_(analysed, judged, graph, activations) {
    // About a second, and a step for every few instructions.
    constexpr uint64_t least_steps = 20'000'000;
    activations.most_steps = least_steps;
    for (NodeId node = 0; node < program.first_external; node++) {
        if (!program.extensions[node].empty()) holders_.push_back(node);
        if (program.nodes[node].is_code())
            activations.most_steps += program.nodes[node].range.size() / 16;
    }
}

void Solver::note_code_near(std::span<const Fault> faults) {
    // A function with more callers than this is no kernel's wrapper, and its callers are no guards.
    constexpr size_t most_callers = 64;
    constexpr unsigned farthest = 2;
    std::vector<uint8_t> distances(program.nodes.size(), UINT8_MAX);
    std::deque<NodeId> waiting;
    for (const Fault& fault : faults)
        if (std::exchange(distances[fault.node], 0) != 0) waiting.push_back(fault.node);
    for (; !waiting.empty(); waiting.pop_front()) {
        const NodeId node = waiting.front();
        plan.note_near_fault(node);
        if (distances[node] > 0 && program.incoming[node].size() > most_callers) continue;
        for (const Edge edge : program.incoming[node]) {
            const bool is_call =
                program.nodes[edge.node].is_code() &&
                (program.nodes[node].is_entry || program.nodes[node].origin == PieceOrigin::Listed);
            if (is_call && distances[node] == 0) plan.note_use_of_kernel(edge.node);
            const unsigned distance = distances[node] + (is_call ? 1 : 0);
            if (distance > farthest || distance >= distances[edge.node]) continue;
            distances[edge.node] = static_cast<uint8_t>(distance);
            waiting.push_back(edge.node);
        }
    }
}

void Solver::plan_checks(const std::function<bool(uint32_t module)>& is_wanted) {
    for (NodeId id = 0; id < program.nodes.size(); id++) {
        const Node& node = program.nodes[id];
        if (node.kind != NodeKind::External && !is_wanted(node.module)) continue;
        if (node.traits.asks_cpu || (node.is_code() && plan[id].is_resolver)) plan.make_aware(id);
        const bool is_source =
            node.kind == NodeKind::External
                ? describes_cpu(program.external_name(node.range.start))
                : is_name_of_cpu_file(program, id) || is_name_of_cpu_function(program, id);
        if (!is_source) continue;
        for (const Edge edge : program.incoming[id]) {
            if (!is_wanted(program.nodes[edge.node].module)) continue;
            plan.evaluate(edge.node);
            if (edge.kind == EdgeKind::Point) plan.evaluate_takers(edge.node, {}, 1);
        }
    }
    for (const Module& module : program.modules) {
        const Image& image = module.image;
        if (image.is_static && program.architecture == Architecture::Aarch64)
            plan.evaluate(program.node_at(image.entry_point));
        // That of the start-up files is left with the address of .bss, which is no result.
        if (image.format == Format::Elf && image.finalisers.size() <= 4)
            for (const Address finaliser : image.finalisers)
                plan.follow(program.node_at(finaliser));
    }
}

Value Solver::load(Range range, Visibility visibility, ActivationId reader) {
    return cells.load(range, visibility, reader, [&](Range piece) {
        if (!plan.is_ordered(piece.start)) return cpus.all();
        const CpuSet unset = initialisation_.unset_on(piece, reader);
        return is_accumulating_ ? ever_unset_[{piece, reader}] |= unset : unset;
    });
}

CpuSet Solver::unknown_readers(Range range) {
    const CpuSet readers = cells.unknown_readers(range);
    return is_accumulating_ ? ever_read_[range] |= readers : readers;
}

CpuSet Solver::escaped_on(Address function) {
    // The reply starts from no CPU, and grows with each traversal.
    return escaped_[function];
}

bool Solver::is_set_with(Range flag, Address variable) {
    asked_together_.emplace(flag, variable);
    return !set_apart_.contains({flag, variable});
}

void Solver::note_flags_set_apart() {
    for (const auto& [flag, variable] : asked_together_)
        if (!set_apart_.contains({flag, variable}) && is_set_apart(*this, flag, variable)) {
            set_apart_.emplace(flag, variable);
            activations.doubt_all();
        }
}

/// Plans to evaluate the code to which an activation hands its answers.
void Solver::follow_answers(ActivationId id, const Summary& summary) {
    const Context& context = activations.context(id);
    const NodeId node = program.node_at(context.entry);
    for (const Range range : summary.to_track) {
        if (is_tracing())
            trace("track ", program.label_of(range.start), " for ",
                  program.label_of(context.entry));
        plan.track_answer(range);
    }
    for (const NodeId callee : summary.to_follow)
        plan.follow(callee);
    for (const NodeId aware : summary.aware)
        plan.make_aware(aware);
    const Outcome& outcome = summary.outcome;
    const Value result = outcome.results.empty() ? Value() : outcome.results[0];
    // A getter's result is obscure until it is known which feature its caller asks about.
    constexpr uint64_t longest_getter = 512;
    const Cause cause = result.cause();
    const bool is_getter = result.has(Obscure) && result.has(Tainted) &&
                           program.nodes[node].range.size() <= longest_getter &&
                           cause.kind() == CauseKind::Argument && cause.address() == context.entry;
    if (is_getter) plan.make_sensitive(node, cause.detail());
    const bool returns_answer = is_getter || is_answer(result, outcome.returns.may, plan) ||
                                (result.has(Tainted) && program.nodes[node].traits.asks_cpu);
    const bool stops_some_cpus = outcome.returns.may && outcome.returns.may != context.cpus;
    if ((returns_answer || stops_some_cpus) && graph.reach(graph.open_call(id)).may) {
        if (returns_answer) plan.make_aware(node);
        plan.follow_to_callers(node);
    }
    // It stores an answer through a pointer that it was given.
    for (const Loss& loss : summary.losses) {
        if (!loss.pointer || loss.pointer->kind() != CauseKind::Argument ||
            !is_answer(loss.value, loss.value.coverage(), plan))
            continue;
        const NodeId owner = program.node_at(loss.pointer->address());
        if (owner != no_node && program.nodes[owner].is_code())
            plan.note_filling_in(owner, loss.pointer->detail());
    }
}

void Solver::traverse() {
    const std::vector<Range> tracked = plan.tracked_in({0, first_field});
    unknown_readers_.clear();
    cells.forget_escapes(std::exchange(traversed_version_, plan.version()));
    activations.doubt_all();
    // The graph will be incomplete, so it is asked about the order of initialisation beforehand.
    for (const ActivationId id : graph.active())
        for (const Read& read : graph.evaluation(id).reads)
            if (plan.has_ordered_in(read.range)) load(read.range, Visibility::All, id);
    initialisation_.freeze();
    graph.traverse([&](Range range) { return unknown_readers_[range] = unknown_readers(range); });
    initialisation_.forget();
    cells.note_traversal(tracked);
    for (auto& entry : escaped_) {
        const auto function = entry.first;
        CpuSet& escaped = entry.second;
        const auto note = [&](const Step& step) {
            escaped |= step.kind == StepKind::Call ? CpuSet()
                                                   : step.reach.may & graph.reach(step.from).may;
        };
        graph.for_each_step_into(program.node_at(function), note);
        if (const ActivationId open = activations.find_open(function); open != no_activation)
            graph.for_each_step_into(graph.open_call(open), note);
    }
    if (is_exhausted()) return;
    for (const ActivationId id : graph.active())
        follow_answers(id, graph.evaluation(id).summary);
}

/// Works out the variables from nothing, so that no value from a coarser plan can keep itself
/// alive.
void Solver::settle_cells(bool keeps_old_writes) {
    constexpr unsigned passes_before_widening = 4, passes_before_collapse = 8;
    if (!keeps_old_writes) cells.clear();
    activations.doubt_all();
    std::vector<ActivationId> writers;
    std::ranges::copy_if(graph.active(), std::back_inserter(writers), [&](ActivationId id) {
        return !graph.evaluation(id).summary.writes.empty() ||
               !graph.evaluation(id).summary.to_track.empty();
    });
    // Those that read least go first, as the others tend to read what they write.
    std::ranges::stable_sort(writers, {},
                             [&](ActivationId id) { return !graph.evaluation(id).reads.empty(); });
    for (unsigned pass = 0; pass < 4 * passes_before_collapse; pass++) {
        const Precision precision = pass < passes_before_widening && !keeps_old_writes
                                        ? Precision::Join
                                    : pass < passes_before_collapse ? Precision::Widen
                                                                    : Precision::Collapse;
        bool has_changed = false;
        for (const ActivationId id : writers) {
            const Reach reach = graph.reach(graph.body(id));
            const std::shared_ptr<const Evaluation> evaluation = activations.current(id);
            bool has_added = false;
            for (const Write& write : evaluation->summary.writes) {
                Cases cases;
                cases.add(write.value, reach.sure);
                cases.add(write.value, reach.may - reach.sure, Doubtful);
                has_added |= cells.add({write.range, cases.build(CpuSet::all()), id}, precision);
            }
            if (has_added) activations.doubt_all();
            has_changed |= has_added;
        }
        if (!has_changed) return;
    }
    judge_all_by_scan();
}

bool Solver::is_stable() {
    const auto is_unchanged = [&](ActivationId id) {
        const bool is_so = activations.current(id).get() == &graph.evaluation(id) ||
                           activations.holds(graph.evaluation(id), id);
        if (!is_so && is_tracing())
            trace("  what ", program.label_of(activations.context(id).entry), " reads has changed");
        return is_so;
    };
    const auto has_same_readers = [&](auto& reply) {
        return unknown_readers(reply.first) == reply.second;
    };
    return std::ranges::all_of(unknown_readers_, has_same_readers) &&
           std::ranges::all_of(graph.active(), is_unchanged);
}

void Solver::solve() {
    if (solved_version_ == plan.version()) return;
    for (auto& [function, escaped] : escaped_)
        escaped = {};
    // A round with no change of plan settles one more link of a chain of variables.
    constexpr unsigned rounds_before_keeping = 4, most_rounds = 40;
    // Two guesses may each lead to the other. From then on, the replies only grow.
    constexpr unsigned rounds_before_accumulating = 10;
    set_apart_.clear();
    ever_unset_.clear();
    ever_read_.clear();
    for (unsigned quiet_rounds = 0; !has_given_up_; quiet_rounds++) {
        const uint32_t version = plan.version();
        is_accumulating_ = quiet_rounds >= rounds_before_accumulating;
        activations.cuts_recursions |= is_accumulating_;
        traverse();
        if (plan.version() != version) quiet_rounds = 0;
        settle_cells(quiet_rounds >= rounds_before_keeping);
        note_flags_set_apart();
        trace("round: ", graph.active().size(), " activations, ", activations.steps(),
              " steps, plan ", plan.version(), ", ", 1000 * std::clock() / CLOCKS_PER_SEC, " ms");
        if (!has_given_up_ && plan.version() == version && is_stable()) {
            solved_version_ = version;
            return;
        }
        if (quiet_rounds == most_rounds || activations.is_out_of_steps()) judge_all_by_scan();
    }
    graph.traverse([](Range) { return CpuSet::all(); });
}

void Solver::judge_all_by_scan() {
    trace("no fixpoint was found");
    has_given_up_ = true;
    plan.abandon();
}

bool Solver::is_exhausted(unsigned times) const {
    return has_given_up_ || activations.steps() > times * activations.most_steps;
}

void Solver::for_each_use(const std::function<void(const Fault&)>& visit) const {
    for (const NodeId node : holders_) {
        Reach reach = graph.reach(node);
        if (reach.may.empty()) continue;
        if (graph.has_fallen_back(node) || has_given_up_) reach.sure = {};
        for (const ExtensionUse& use : program.extensions[node])
            if (use.needs != Needs::Nothing) visit({node, {use.first}, use.needs, reach, node});
    }
    for (const ActivationId id : graph.active()) {
        for (const Use& use : graph.evaluation(id).summary.uses) {
            const Reach reach = use.reach & graph.reach(graph.body(id));
            if (reach.may)
                visit({graph.body(id), use.site, use.needs, reach,
                       program.node_at(use.site.instruction)});
        }
    }
}

bool Solver::is_kernel(NodeId node, CpuSet lacking) const {
    // On Windows, assembly may move its arguments before the part that its unwind entry covers.
    constexpr uint64_t longest_prologue = 16;
    const std::span<const Edge> onward = program.outgoing[node];
    if (program.nodes[node].range.size() <= longest_prologue && onward.size() == 1 &&
        onward[0].kind == EdgeKind::Jump && onward[0].node == node + 1 &&
        program.extensions[node].empty())
        node++;
    return std::ranges::any_of(program.extensions[node], [&](const ExtensionUse& use) {
        return !(cpus.lacking(use.needs) & lacking).empty();
    });
}

void Solver::trace_fixpoint() const {
    for (const ActivationId id : graph.active()) {
        const Summary& summary = graph.evaluation(id).summary;
        const std::string name = program.label_of(activations.context(id).entry);
        const auto place = [&](Site site) {
            return name + " at " + hex(program.shown(site.instruction));
        };
        for (const Write& write : summary.writes)
            trace("write to ", program.label_of(write.range.start), " in ", place(write.site), ": ",
                  text_of(program, write.value));
        for (const Loss& loss : summary.losses)
            trace("loss in ", place(loss.site), ": ", text_of(program, loss.value));
        if (graph.reach(graph.open_call(id)).may && !summary.outcome.results.empty() &&
            summary.outcome.results[0].has(Tainted))
            trace("loss of the result of ", name, ": ",
                  text_of(program, summary.outcome.results[0]));
        for (const Transfer& transfer : summary.transfers)
            if (transfer.kind == TransferKind::Fallback)
                trace("fallback in ", place(transfer.site));
    }
}

std::vector<Fault> Solver::faults() const {
    const Needs undecoded = needs_named(undecoded_feature);
    std::vector<Fault> found;
    for_each_use([&](Fault use) {
        use.reach = use.reach & cpus.lacking(use.needs);
        if (use.needs == undecoded) use.reach.sure = {};
        if (use.reach.may) found.push_back(use);
    });
    return found;
}

} // namespace simdwheel
