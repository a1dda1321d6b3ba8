// Finds a path from a root to an instruction, for one CPU.
#pragma once

#include "findings/spread.h"
#include "findings/suspicion.h"
#include "solver/guards.h"

namespace simdwheel {

struct Witness {
    Fault fault;
    /// From the root.
    std::vector<Step> path;
    /// How many steps at its end could keep the CPU out. Those before a check that it passes
    /// cannot.
    size_t selecting_steps = 0;
    /// The CPUs for which each step holds as it does for the one that was asked about.
    CpuSet cpus;
    /// The CPU passes a check on the way, which is then the guard that was meant.
    bool has_passed_check = false;
};

enum class Standard : uint8_t {
    /// The CPU may take each step.
    Possible,
    /// It is sure to be able to, and no answer that was lost can keep it from the last few.
    Certain,
    /// The same, by calls alone, and so while the binary is being loaded.
    AtLoad,
};

class WitnessFinder {
public:
    WitnessFinder(Solver& solver, const Suspicion& suspicion, const Spread& spread)
        : solver_(solver), suspicion_(suspicion), spread_(spread) {}

    /// The path to any of some faults that leaves least code to evaluate. They have the same needs.
    std::optional<Witness> find(std::span<const Fault> faults, unsigned cpu, Standard standard);

private:
    /// How a vertex leads on to a fault.
    struct Label {
        uint32_t cost = 0;
        /// How many functions without the fault's features lie between. Only the first few can be
        /// the place where a kernel is chosen.
        uint8_t distance = 0;
        /// The CPU has passed a check between here and the fault, so that check is the guard that
        /// was meant.
        bool has_passed_check = false;
        Step next = {};
        const Fault* fault = nullptr;
        /// The branch that was looked at last, for the trace.
        Address last_guard = 0;
    };
    struct Question {
        unsigned cpu;
        Needs needs;
        Suspicion::Grounds grounds;
    };

    bool is_kernel(NodeId node, const Question& question) const;
    bool is_stored_only_in_doubt(const Step& step, const Question& question) const;
    /// These two update the label, where they find a check that the CPU passes.
    bool is_beyond_doubt(const Step& step, Label& label, const Question& question) const;
    bool has_doubtful_guard(ActivationId id, Site site, NodeId callee, Label& label,
                            const Question& question) const;
    bool has_plain_way(const Summary& summary, const Guard& guard, const Question& question) const;
    static bool has_stored_guard_before(const Guard& check, std::span<const Guard> guards,
                                        const Question& question);
    bool is_call_of_chosen_pointer(const Step& step, const Question& question) const;
    bool is_meant_as_entry(Vertex vertex, const Label& label, const Question& question) const;
    bool is_called_only_for_others(Vertex offered, const Question& question) const;
    bool throws_for_lack_of_features(Vertex vertex, const Question& question) const;
    bool is_kernel_for_others(Vertex vertex, Reach reach, const Question& question) const;
    bool calls_fallback(const Guard& guard, NodeId kernel, const Question& question) const;
    Witness witness_from(Vertex root, const std::unordered_map<Vertex, Label>& labels,
                         Standard standard) const;

    Solver& solver_;
    const Suspicion& suspicion_;
    const Spread& spread_;
};

} // namespace simdwheel
