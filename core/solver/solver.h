// Finds the fixpoint of the graph, the summaries and the tracked variables, for the current plan.
#pragma once

#include "solver/cells.h"
#include "solver/initialisation.h"

namespace simdwheel {

/// An instruction that some CPUs get to, and lack a feature for.
struct Fault {
    Vertex vertex = 0;
    /// For a node that is judged by its scan, the frame means nothing.
    Site site;
    Needs needs = Needs::Nothing;
    Reach reach;
    NodeId node = no_node;
};

class Solver final : private Guess {
public:
    Solver(const Program& program, const Cpus& cpus);

    /// Plans to evaluate the code that asks the CPU. From there, `solve` follows the answers.
    void plan_checks(const std::function<bool(uint32_t module)>& is_wanted);
    /// Tells the plan where answers are worth following.
    void note_code_near(std::span<const Fault> faults);
    void solve();
    /// Whether the analysis has done all the work that it may. It then stops looking for proofs,
    /// and at three times as much, for faults.
    bool is_exhausted(unsigned times = 1) const;

    /// Each instruction above the baseline that some CPU gets to, or one for each kind in a node.
    /// Its `reach` has all those CPUs, whether they lack anything or not.
    void for_each_use(const std::function<void(const Fault&)>& visit) const;
    std::vector<Fault> faults() const;
    /// Whether a node holds an instruction that one of these CPUs lacks.
    bool is_kernel(NodeId node, CpuSet lacking) const;
    /// Tells what each variable is given, which answers are lost, and where the time went.
    void trace_fixpoint() const;

    const Program& program;
    const Cpus& cpus;
    Plan plan;
    Activations activations;
    Graph graph;
    Cells cells;

private:
    Value load(Range range, Visibility visibility, ActivationId reader) override;
    CpuSet escaped_on(Address function) override;
    bool is_set_with(Range flag, Address variable) override;

    CpuSet unknown_readers(Range range);
    void traverse();
    void follow_answers(ActivationId id, const Summary& summary);
    void settle_cells(bool keeps_old_writes);
    void note_flags_set_apart();
    bool is_stable();
    void judge_all_by_scan();

    Initialisation initialisation_;
    /// The nodes that hold instructions above the baseline.
    std::vector<NodeId> holders_;
    /// What the last traversal was told.
    std::map<Range, CpuSet> unknown_readers_;
    std::map<Address, CpuSet> escaped_;
    /// Each flag and variable of which some code sets only the flag. It only grows, for one plan.
    std::set<std::pair<Range, Address>> set_apart_;
    /// The pairs that have been asked about.
    std::set<std::pair<Range, Address>> asked_together_;
    /// The union of the replies so far, while `is_accumulating_`.
    std::map<std::pair<Range, ActivationId>, CpuSet> ever_unset_;
    std::map<Range, CpuSet> ever_read_;
    bool is_accumulating_ = false;
    uint32_t traversed_version_ = 0;
    std::optional<uint32_t> solved_version_;
    /// No fixpoint was found, and nothing is evaluated any more.
    bool has_given_up_ = false;
};

} // namespace simdwheel
