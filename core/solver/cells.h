// The values of the tracked variables and fields, over the whole program.
#pragma once

#include "solver/graph.h"

namespace simdwheel {

/// One activation's write, with cases for the CPUs that get to it.
struct Contribution {
    Range range;
    Value value;
    /// Or `no_activation`, for code that is judged by its scan.
    ActivationId writer = no_activation;
    /// What was last added to `value`. Adding it again would undo the widening.
    Value latest = Value::nothing();
};

class Cells {
public:
    Cells(const Program& program, const Cpus& cpus, const Plan& plan, const Graph& graph)
        : program_(program), cpus_(cpus), plan_(plan), graph_(graph) {}

    /// Takes from the last traversal which variables have escaped, and which are read at all.
    void note_traversal(const std::vector<Range>& tracked_then);
    /// An object may have escaped only because too little of it was tracked, and would then go on
    /// doing so. This forgets the escapes of those that the plan has changed for since a version.
    void forget_escapes(uint32_t plan_version);
    /// Forgets all writes but those of code that has fallen back.
    void clear();
    /// Returns whether that added a value.
    bool add(const Contribution& contribution, Precision precision);

    /// Tells the CPUs on which the variable at an address may still be as in the file.
    using Unset = std::function<CpuSet(Range)>;
    Value load(Range range, Visibility visibility, ActivationId reader, const Unset& unset);
    std::vector<const Contribution*> contributions_to(Range range) const;

    /// The CPUs on which code that is not evaluated may read a variable.
    CpuSet unknown_readers(Range range) const;
    /// The loads of tracked variables by code that is not evaluated, and the CPUs that get to them.
    const std::vector<std::pair<Range, CpuSet>>& unevaluated_reads() const {
        return read_by_fallbacks_;
    }
    /// Whether a load of it leaves out what may be written through a pointer that has escaped.
    bool is_taken_to_be_unaliased(Range range) const;

private:
    enum class Aliasing : uint8_t {
        None,
        /// The address of something before it has escaped, which is probably another object.
        Distant,
        Possible,
    };
    Aliasing aliasing_of(Range range) const;
    bool is_set_beside_answer(Range range) const;
    bool holds_answer(Range range) const;
    bool is_slot_for_answer(Range range) const;
    bool is_called_by_package(NodeId node) const;
    bool may_run_kernel(NodeId function) const;
    bool is_override(const Word& word) const;
    bool is_override(const Contribution& write) const;
    Value written_to(Range piece, ActivationId except);

    const Program& program_;
    const Cpus& cpus_;
    const Plan& plan_;
    const Graph& graph_;
    /// Each list is sorted by writer. A range that is longer than a word is kept apart.
    using Contributions = std::map<Range, std::vector<Contribution>>;
    Contributions short_, long_;
    std::vector<Contribution> of_fallbacks_;
    /// For the nodes that hold tracked variables: the CPUs on which their addresses escape.
    std::map<NodeId, CpuSet> escaped_;
    std::vector<std::pair<Range, CpuSet>> read_by_fallbacks_;
    std::set<Address> read_words_;
    /// The variables that have ever been seen to hold an answer. `clear` leaves this as it is.
    mutable std::set<Address> answers_;
    std::vector<Range> tracked_then_;
    std::map<std::pair<Range, ActivationId>, Value> written_;
};

} // namespace simdwheel
