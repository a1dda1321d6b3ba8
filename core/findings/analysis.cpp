// Drives the whole analysis: solve, refine, and solve again, until each fault is gone, is certain,
// or has nothing more to be learnt about it. Then the same under each assumption in turn.
#include <numeric>

#include "findings/explanation.h"
#include "heap/aliases.h"
#include "heap/fields.h"
#include "solver/refinement.h"
#include "support/text.h"
#include "support/trace.h"

namespace simdwheel {
namespace {

/// Faults of one binary with the same needs. The higher levels come first.
struct FaultKind {
    int negated_rank;
    uint32_t module;
    std::string_view features;

    auto operator<=>(const FaultKind&) const = default;
};

unsigned newest_of(CpuSet cpus, const Cpus& all) {
    unsigned newest = 0;
    ptrdiff_t most = -1;
    for_each_bit(cpus.bits(), [&](unsigned cpu) {
        const ptrdiff_t count = std::ranges::count_if(all.ranks, [&](auto& rank) {
            return rank.second != 0 && all.list[cpu].features.contains(rank.first);
        });
        const ptrdiff_t score = all.list[cpu].features.empty() ? 0 : 1 + count;
        if (score <= most) return;
        most = score;
        newest = cpu;
    });
    return newest;
}

class Analysis {
public:
    Analysis(const Program& program, const Cpus& cpus)
        : program_(program), cpus_(cpus), solver_(program, cpus), refiner_(solver_),
          fields_(solver_), aliases_(solver_), spread_(program, cpus) {
        findings_.modules.resize(program.modules.size());
    }

    Findings run() {
        // If the scan alone finds no fault, nothing needs to be evaluated.
        solver_.solve();
        findings_.running.resize(program_.first_external);
        dropped_.resize(program_.modules.size());
        if (spread_.is_any_pervasive()) settle_pervasive_features();
        if (const std::vector<Fault> faults = open_faults(); !faults.empty()) {
            solver_.note_code_near(faults);
            solver_.plan_checks([](uint32_t) { return true; });
        }
        refine(most_rounds);
        if (is_tracing()) solver_.trace_fixpoint();
        find_choices(solver_, findings_);
        find_results(solver_, findings_);

        // Each assumption is tried only while something is in doubt, and is named only if it helps.
        is_confirming_ = false;
        pending_.assign(pending_.size(), {});
        try_assumption("no-override", &Assumptions::no_override);
        try_assumption("never-set", &Assumptions::never_set);
        if (solver_.graph.has_later_rows()) try_assumption("later-rows", &Assumptions::later_rows);
        if (!program_.python.computes_names && !looks_up_by_answer())
            try_assumption("exported-kernel", &Assumptions::exported_kernel);
        record_the_rest();
        return std::move(findings_);
    }

private:
    /// No wheel of the corpus has needed more than half as many to be settled.
    static constexpr unsigned most_rounds = 16;

    /// For each call or escape that leads toward a fault, by its function and target: the CPUs that
    /// take it.
    using Ways = std::map<std::pair<Address, Address>, CpuSet>;
    using FaultsByKind = std::map<FaultKind, std::vector<Fault>>;

    /// Whether code that knows the CPU looks up a symbol, itself or through a helper:
    ///
    ///     snprintf(name, size, "sum_%s", has_avx() ? "avx2" : "plain");  dlsym(library, name)
    bool looks_up_by_answer() const {
        const auto is_aware = [&](Edge caller) { return solver_.plan[caller.node].is_aware; };
        const auto serves_aware = [&](Edge caller) {
            return is_aware(caller) ||
                   std::ranges::any_of(program_.incoming[caller.node], is_aware);
        };
        return std::ranges::any_of(symbol_finders, [&](std::string_view name) {
            const NodeId finder = program_.external_named(name);
            return finder != no_node &&
                   std::ranges::any_of(program_.incoming[finder], serves_aware);
        });
    }

    uint32_t module_of(const Fault& fault) const { return program_.nodes[fault.node].module; }

    FaultsByKind by_kind(std::span<const Fault> faults) const {
        FaultsByKind kinds;
        std::map<std::pair<uint32_t, Needs>, std::vector<Fault>*> lists;
        for (const Fault& fault : faults) {
            std::vector<Fault>*& list = lists[{module_of(fault), fault.needs}];
            if (list == nullptr)
                list = &kinds[{-static_cast<int>(cpus_.rank_of(fault.needs)), module_of(fault),
                               text_of(fault.needs)}];
            list->push_back(fault);
        }
        return kinds;
    }

    /// The CPUs that lack one of some features, and for which that is not among `known`.
    CpuSet lacking_beyond(Needs needs, const CpusByFeature& known) const {
        CpuSet cpus;
        for (const std::string_view feature : features_of(needs)) {
            const auto found = known.find(feature);
            cpus |= cpus_.lacking(feature) - (found == known.end() ? CpuSet() : found->second);
        }
        return cpus;
    }

    void add(CpusByFeature& known, Needs needs, CpuSet cpus) const {
        for (const std::string_view feature : features_of(needs))
            if (const CpuSet lacking = cpus & cpus_.lacking(feature)) known[feature] |= lacking;
    }

    /// The faults whose features are not known to be required anyway.
    std::vector<Fault> open_faults() const {
        std::vector<Fault> faults = solver_.faults();
        std::map<std::pair<uint32_t, Needs>, CpuSet> open;
        for (Fault& fault : faults) {
            const auto [place, is_new] = open.try_emplace({module_of(fault), fault.needs});
            if (is_new)
                place->second =
                    lacking_beyond(fault.needs, findings_.modules[module_of(fault)].required);
            fault.reach = fault.reach & place->second;
        }
        std::erase_if(faults, [](const Fault& fault) { return fault.reach.may.empty(); });
        return faults;
    }

    /// The CPUs that are known to fail for a feature of at least this rank.
    CpuSet failing_at(int rank) const {
        CpuSet cpus;
        for (const auto& [negated_rank, failing] : failing_)
            if (-negated_rank >= rank) cpus |= failing;
        return cpus;
    }

    /// The CPUs on which no verdict turns: those that a module refuses, and one with no feature at
    /// all.
    CpuSet irrelevant() const {
        CpuSet cpus;
        for (const ModuleFindings& module : findings_.modules)
            cpus |= module.refused;
        for (unsigned cpu = 0; cpu < cpus_.list.size(); cpu++)
            cpus |= cpus_.list[cpu].features.empty() ? CpuSet::only(cpu) : CpuSet();
        return cpus;
    }

    /// The faults on which a verdict may turn. A CPU that fails anyway has nothing to gain.
    std::vector<Fault> decisive(std::vector<Fault> faults) const {
        const CpuSet settled = irrelevant() | failing_at(0);
        for (Fault& fault : faults)
            fault.reach = fault.reach & (cpus_.all() - settled - pending_[module_of(fault)]);
        std::erase_if(faults, [](const Fault& fault) { return fault.reach.may.empty(); });
        return faults;
    }

    /// A binary that was built with a flag fails on older CPUs, whatever its checks find. The rest
    /// of its analysis leaves those CPUs out, which makes most of its answers constants.
    void settle_pervasive_features() {
        constexpr unsigned most_tries = 6;
        solver_.plan_checks([&](uint32_t module) { return !spread_.is_any_pervasive(module); });
        is_settling_pervasive_ = true;
        for (unsigned round = 0; round < most_tries; round++) {
            solver_.solve();
            solved_version_ = solver_.plan.version();
            const std::vector<CpuSet> were_dropped = dropped_;
            confirm();
            if (solver_.plan.version() == solved_version_ && dropped_ == were_dropped) break;
        }
        is_settling_pervasive_ = false;
        note_running(std::accumulate(dropped_.begin(), dropped_.end(), CpuSet(), std::bit_or<>()));
        for (uint32_t index = 0; index < program_.modules.size(); index++) {
            const CpuSet loading = solver_.graph.reach(program_.modules[index].loading).may;
            if (dropped_[index] && !dropped_[index].includes(loading))
                solver_.plan.restrict(index, cpus_.all() - dropped_[index]);
        }
        solver_.solve();
    }

    void note_running(CpuSet cpus) {
        for (NodeId node = 0; node < program_.first_external; node++)
            findings_.running[node] |= solver_.graph.running(node) & cpus;
        for (uint32_t index = 0; index < program_.modules.size(); index++)
            findings_.modules[index].loaded |=
                solver_.graph.reach(program_.modules[index].loading) & cpus;
    }

    /// Looks for a certain path to each kind of fault. One counts once its end has been evaluated,
    /// and its guards ask for nothing more. Until then, this makes the plan grow along it.
    void confirm() {
        const Suspicion suspicion(solver_);
        WitnessFinder finder(solver_, suspicion, spread_);
        for (uint32_t index = 0; index < findings_.modules.size(); index++) {
            findings_.modules[index].asks_cpu = suspicion.asks(index);
            findings_.modules[index].refused = {};
        }
        find_refusals(solver_, findings_);
        pending_.assign(findings_.modules.size(), {});
        // The CPUs for which a path is being looked into. The others of theirs wait for that.
        CpuSet waiting;
        for (const auto& [kind, faults] : by_kind(open_faults())) {
            CpuSet left;
            for (const Fault& fault : faults)
                left |= fault.reach.sure;
            const bool is_pervasive = spread_.is_pervasive(kind.module, faults[0].needs);
            if (is_settling_pervasive_ && !is_pervasive)
                left &= came_with_flag(kind.module, faults[0].needs)
                            ? dropped_[kind.module] & failing_at(-kind.negated_rank)
                            : CpuSet();
            pending_[kind.module] |= left & waiting;
            for (left -= waiting; left;) {
                const unsigned cpu = newest_of(left, cpus_);
                std::optional<Witness> witness = finder.find(faults, cpu, Standard::Certain);
                if (witness && is_settling_pervasive_) witness->cpus &= left;
                left -= witness ? witness->cpus | CpuSet::only(cpu) : faring_like(cpu, faults);
                if (!witness) continue;
                const bool matters =
                    !(irrelevant() | failing_at(-kind.negated_rank)).includes(witness->cpus);
                if ((is_pervasive && stays_within(*witness, kind.module)) ||
                    (matters ? withstands_refinement(*witness, cpu)
                             : withstands_evaluation(kind, *witness, cpu, suspicion))) {
                    require(kind, faults, *witness, finder);
                    if (is_pervasive) dropped_[kind.module] |= witness->cpus;
                } else {
                    waiting |= witness->cpus;
                    pending_[kind.module] |= witness->cpus;
                }
            }
        }
    }

    /// A flag for a level also brings the rarer features of that level, which all the CPUs that are
    /// left then have. It does not bring AES or FMA4.
    bool came_with_flag(uint32_t module, Needs needs) const {
        const CpuSet left =
            solver_.graph.reach(program_.modules[module].loading).may - dropped_[module];
        return std::ranges::all_of(features_of(needs), [&](std::string_view feature) {
            return cpus_.rank_of(needs_named(feature)) != 0 && !(cpus_.lacking(feature) & left);
        });
    }

    /// The CPUs that are sure to get to the very same faults as one.
    CpuSet faring_like(unsigned cpu, std::span<const Fault> faults) const {
        CpuSet alike = cpus_.all();
        for (const Fault& fault : faults)
            alike = fault.reach.sure.has(cpu) ? alike & fault.reach.sure : alike - fault.reach.sure;
        return alike;
    }

    /// Whether no code of another binary comes before a fault, which might guard the whole binary.
    bool stays_within(const Witness& witness, uint32_t module) const {
        return std::ranges::all_of(witness.path, [&](const Step& step) {
            const Node& node = program_.nodes[solver_.graph.node_of(step.from)];
            return node.module == module || !node.is_code();
        });
    }

    std::span<const Step> last_steps(const Witness& witness, unsigned cpu) const {
        const std::span<const Step> steps = last_steps_of(solver_, witness.path, CpuSet::only(cpu));
        return steps.last(std::min(steps.size(), witness.selecting_steps));
    }

    bool withstands_refinement(const Witness& witness, unsigned cpu) {
        trace("confirm ", text_of(witness.fault.needs), " on ", cpus_.list[cpu].name, " in ",
              program_.label_of(program_.nodes[witness.fault.node].range.start));
        const uint32_t version = solver_.plan.version();
        if (may_refine_)
            refiner_.refine_path(witness.path, last_steps(witness, cpu), witness.fault,
                                 CpuSet::only(cpu));
        // With no check on the way, the guard may be a test of an answer that went into the heap.
        if (may_refine_ && version == solver_.plan.version() && !witness.has_passed_check) {
            refiner_.demand_loads_in(last_steps(witness, cpu), witness.fault, CpuSet::only(cpu));
            fields_.track_lost_answers({&witness.fault, 1});
        }
        // What another path has just added to the plan may be what this one is waiting for.
        return version == solver_.plan.version() && is_evaluated(witness, cpu) &&
               (version == solved_version_ || !may_refine_ || is_current(witness));
    }

    /// No verdict turns on this path, but the report names each feature that is required. So where
    /// a check may be in the way, the end of the path is evaluated first.
    bool withstands_evaluation(const FaultKind& kind, const Witness& witness, unsigned cpu,
                               const Suspicion& suspicion) {
        const Needs needs = witness.fault.needs;
        if (is_settling_pervasive_ || dropped_[kind.module].has(cpu) ||
            spread_.is_pervasive(kind.module, needs) ||
            !suspicion.grounds(witness.fault, cpu).asks || is_evaluated(witness, cpu))
            return true;
        if (!may_refine_) return false;
        solver_.plan.evaluate(witness.fault.node);
        for (const Step& step : last_steps(witness, cpu))
            solver_.plan.evaluate(solver_.graph.node_of(step.from));
        return false;
    }

    bool is_current(const Witness& witness) const {
        const auto is_overtaken = [&](Vertex vertex) {
            return solver_.graph.is_body(vertex) &&
                   solver_.activations.is_overtaken(
                       solver_.graph.evaluation(solver_.graph.activation_of(vertex)));
        };
        return !is_overtaken(witness.fault.vertex) &&
               std::ranges::none_of(witness.path, is_overtaken, &Step::from);
    }

    void require(const FaultKind& kind, std::span<const Fault> faults, const Witness& witness,
                 WitnessFinder& finder) {
        ModuleFindings& module = findings_.modules[kind.module];
        const Needs needs = witness.fault.needs;
        const unsigned cpu = newest_of(witness.cpus, cpus_);
        const std::optional<Witness> at_load = finder.find(faults, cpu, Standard::AtLoad);
        add(module.required, needs, witness.cpus);
        if (at_load) add(module.at_load, needs, at_load->cpus & witness.cpus);
        failing_[kind.negated_rank] |= witness.cpus;
        for (const Fault& fault : faults)
            if (fault.reach.sure & witness.cpus) findings_.statuses[fault.node] = Status::Required;
        if (!cites_more(cited_[kind.module], needs, witness.cpus)) return;
        module.evidence.push_back(
            evidence_for(solver_, at_load ? *at_load : witness, Status::Required, cpu));
        module.evidence.back().is_at_load = at_load.has_value();
    }

    bool is_evaluated(const Witness& witness, unsigned cpu) const {
        const auto is_scanned = [&](Vertex vertex) {
            return solver_.graph.is_node(vertex) && program_.nodes[vertex].is_code();
        };
        const auto is_deferred = [&](Vertex vertex) {
            return solver_.graph.is_node(vertex) && solver_.plan[vertex].is_deferred;
        };
        return !is_scanned(witness.fault.vertex) &&
               std::ranges::none_of(witness.path, is_deferred, &Step::from) &&
               std::ranges::none_of(last_steps(witness, cpu), is_scanned, &Step::from);
    }

    void solve_with_aliases() {
        for (bool has_grown = true; has_grown;) {
            solver_.solve();
            const uint32_t version = solver_.plan.version();
            aliases_.track_stores();
            has_grown = solver_.plan.version() != version;
        }
    }

    void refine(unsigned rounds) {
        // Once no more proofs are looked for, these rounds are left to confirm faults.
        constexpr unsigned last_rounds = 4;
        for (unsigned round = 0;; round++) {
            solve_with_aliases();
            const uint32_t version = solver_.plan.version();
            solved_version_ = version;
            if (solver_.is_exhausted()) rounds = std::min(rounds, round + last_rounds);
            may_refine_ = round < rounds && !solver_.is_exhausted(3);
            if (is_confirming_) confirm();
            if (!may_refine_) return;
            // A path that seems certain usually is. If such paths keep being refuted, all are
            // looked at.
            for (size_t index = 0; index < pending_.size(); index++)
                if (round >= 2 && findings_.modules[index].asks_cpu) pending_[index] = {};
            const std::vector<Fault> faults = decisive(open_faults());
            trace("refinement ", round, ": ", faults.size(), " faults are open");
            for (const Fault& fault :
                 std::span(faults).first(is_tracing() ? std::min<size_t>(faults.size(), 1) : 0))
                trace("  such as in ", program_.label_of(program_.nodes[fault.node].range.start),
                      ", on ", hex(fault.reach.may.bits()));
            if (!faults.empty() && !solver_.is_exhausted()) look_closer(faults, round);
            if (solver_.plan.version() == version) return;
        }
    }

    /// Takes the cheap measures first. The dearer ones follow once those give nothing, or are slow
    /// to.
    void look_closer(std::span<const Fault> faults, unsigned round) {
        const uint32_t version = solver_.plan.version();
        constexpr uint64_t most_bytes_per_round = 200'000;
        const auto is_due = [&](unsigned first_round) {
            return solver_.plan.version() == version || round >= first_round;
        };
        refiner_.refine_losses();
        refiner_.refine_around(faults, 1, Effort::Demands);
        if (is_due(3)) solver_.plan.follow_further(most_bytes_per_round);
        if (is_due(2)) fields_.track_lost_answers(faults);
        if (is_due(4)) refiner_.refine_around(faults, 2, Effort::Callers);
        if (solver_.plan.version() == version) refiner_.refine_around(faults, 3, Effort::Kernels);
    }

    bool cites_more(std::set<std::string_view>& cited, Needs needs, CpuSet cpus) const {
        bool is_new = false;
        for (const std::string_view feature : features_of(needs))
            if (cpus_.lacking(feature) & cpus) is_new |= cited.insert(feature).second;
        return is_new;
    }

    void try_assumption(std::string_view name, bool Assumptions::*which) {
        const std::vector<Fault> before = open_faults();
        if (decisive(before).empty() || solver_.is_exhausted(3)) return;
        trace("assume ", name);
        const Ways ways_before = ways_to_faults();
        Assumptions assumptions = solver_.plan.assumptions();
        assumptions.*which = true;
        solver_.plan.assume(assumptions);
        refine(most_rounds / 4);
        std::map<std::pair<NodeId, Needs>, CpuSet> after;
        for (const Fault& fault : open_faults())
            after[{fault.node, fault.needs}] |= fault.reach.may;
        // If a fault has two ways to it, the assumption that closes the first is needed too.
        Ways ways_after = ways_to_faults();
        const bool has_closed_way = std::ranges::any_of(
            ways_before, [&](auto& way) { return !ways_after[way.first].includes(way.second); });
        for (const Fault& fault : before) {
            const CpuSet freed = fault.reach.may - after[{fault.node, fault.needs}];
            credit(name, fault, freed);
            for (const std::string_view earlier : helpful_)
                credit(earlier, fault, freed);
        }
        if (has_closed_way) helpful_.push_back(name);
    }

    Ways ways_to_faults() const {
        Ways ways;
        for (const ActivationId id : solver_.graph.active())
            for (const Transfer& transfer : solver_.graph.evaluation(id).summary.transfers)
                if (const NodeId target = program_.node_at(transfer.target);
                    target != no_node && solver_.plan[target].is_near_fault)
                    ways[{solver_.activations.context(id).entry, transfer.target}] |=
                        transfer.reach.may & solver_.graph.reach(solver_.graph.body(id)).may;
        return ways;
    }

    void credit(std::string_view assumption, const Fault& fault, CpuSet cpus) {
        if (cpus.empty()) return;
        ModuleFindings& module = findings_.modules[module_of(fault)];
        add(module.assumed, fault.needs, cpus);
        module.assumptions[assumption] |= cpus;
    }

    /// For each binary, the assumptions about memory that its evaluations have relied on.
    std::vector<std::set<std::string_view>> assumptions_about_memory() const {
        std::vector<std::set<std::string_view>> found(program_.modules.size());
        for (const ActivationId id : solver_.graph.active()) {
            const Evaluation& evaluation = solver_.graph.evaluation(id);
            std::set<std::string_view>& names =
                found[program_.nodes[solver_.graph.node_of(solver_.graph.body(id))].module];
            if (evaluation.summary.assumes_no_aliasing && names.insert("unaliased").second)
                trace("unaliased: a slot of ",
                      program_.label_of(solver_.activations.context(id).entry));
            for (const Read& read : evaluation.reads) {
                if (read.range.start >= first_field)
                    names.insert("one-type");
                else if (solver_.cells.is_taken_to_be_unaliased(read.range) &&
                         names.insert("unaliased").second)
                    trace("unaliased: ", program_.label_of(read.range.start));
            }
        }
        return found;
    }

    void record_the_rest() {
        const Suspicion suspicion(solver_);
        WitnessFinder finder(solver_, suspicion, spread_);
        std::vector<std::set<std::string_view>> cited(findings_.modules.size());
        for (const auto& [kind, faults] : by_kind(open_faults())) {
            ModuleFindings& module = findings_.modules[kind.module];
            CpuSet cpus;
            for (const Fault& fault : faults) {
                cpus |= fault.reach.may;
                findings_.statuses.try_emplace(fault.node, Status::Unresolved);
                for (const std::string_view feature : features_of(fault.needs))
                    if ((fault.reach.may & cpus_.lacking(feature)) - module.required[feature])
                        module.doubts[program_.function_of(fault.node)].insert(feature);
            }
            add(module.unresolved, faults[0].needs, cpus);
            if (!cites_more(cited[kind.module], faults[0].needs, cpus)) continue;
            const unsigned cpu = newest_of(cpus, cpus_);
            if (const std::optional<Witness> witness = finder.find(faults, cpu, Standard::Possible))
                module.evidence.push_back(evidence_for(solver_, *witness, Status::Unresolved, cpu));
        }
        record_dispatched(finder);
        for (uint32_t index = 0; index < program_.modules.size(); index++) {
            ModuleFindings& module = findings_.modules[index];
            for (const auto& [feature, cpus] : module.unresolved)
                if (suspicion.is_checked(index, feature))
                    module.checked_features.push_back(feature);
        }
        note_running(cpus_.all());
    }

    void record_dispatched(WitnessFinder& finder) {
        const std::vector<std::set<std::string_view>> assumptions = assumptions_about_memory();
        // One use in each function is enough here.
        std::vector<Fault> uses;
        solver_.for_each_use([&](const Fault& use) {
            const bool is_repeated =
                !uses.empty() && uses.back().vertex == use.vertex && uses.back().node == use.node &&
                uses.back().needs == use.needs && uses.back().reach.may.includes(use.reach.may);
            if (!is_repeated) uses.push_back(use);
        });
        std::set<std::pair<uint32_t, int>> cited;
        for (const auto& [kind, found] : by_kind(uses)) {
            ModuleFindings& module = findings_.modules[kind.module];
            CpuSet reaching;
            for (const Fault& use : found) {
                reaching |= use.reach.may;
                findings_.statuses.try_emplace(use.node, Status::Dispatched);
            }
            for (const std::string_view feature : features_of(found[0].needs))
                module.used[feature] |= reaching;
            const CpuSet lacking = cpus_.lacking(found[0].needs), kept = lacking - reaching;
            for (uint32_t other = 0; other < assumptions.size(); other++)
                for (const std::string_view name : assumptions[other])
                    if (contains(program_.modules[other].scope, kind.module))
                        credit(name, found[0], kept);
            if (kept != lacking || lacking.empty() ||
                !cited.emplace(kind.module, kind.negated_rank).second)
                continue;
            if (const std::optional<Witness> witness =
                    finder.find(found, newest_of(reaching, cpus_), Standard::Possible))
                module.evidence.push_back(
                    evidence_for(solver_, *witness, Status::Dispatched, newest_of(lacking, cpus_)));
        }
    }

    const Program& program_;
    const Cpus& cpus_;
    Solver solver_;
    Refiner refiner_;
    Fields fields_;
    Aliases aliases_;
    Spread spread_;
    Findings findings_;
    /// For each binary, the CPUs that fail for a feature which pervades it.
    std::vector<CpuSet> dropped_;
    /// By negated rank, the CPUs that certainly fail for a feature of it.
    std::map<int, CpuSet> failing_;
    /// For each binary, the CPUs with a path that seems certain, but is not confirmed yet.
    std::vector<CpuSet> pending_;
    /// For each binary, the required features that have evidence.
    std::map<uint32_t, std::set<std::string_view>> cited_;
    /// The assumptions so far that have kept some CPU from a way to a fault.
    std::vector<std::string_view> helpful_;
    uint32_t solved_version_ = 0;
    /// What is required is settled before any assumption is made.
    bool is_confirming_ = true;
    bool is_settling_pervasive_ = false;
    bool may_refine_ = true;
};

} // namespace

Findings analyse(const Program& program, const Cpus& cpus) {
    return Analysis(program, cpus).run();
}

} // namespace simdwheel
