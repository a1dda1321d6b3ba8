// Refinement makes the plan grow where a CPU seems to get to an instruction that it lacks.
//
// It walks back from such faults. It has the code on the way evaluated, and it turns the cause of
// each guard that could not be decided into a demand: to track a variable, to pass an argument, or
// to evaluate a callee. This is counterexample-guided abstraction refinement.
#pragma once

#include "solver/solver.h"

namespace simdwheel {

/// A kernel may be chosen through a wrapper or two. A guard that is further from it than this many
/// functions is about what the user asks for, and not about how it is done.
constexpr unsigned farthest_selector = 3;

/// The part of a path to a fault in which the code that these CPUs lack may be chosen.
std::span<const Step> last_steps_of(const Solver& solver, std::span<const Step> path, CpuSet cpus);

/// How much one refinement may add, from the cheapest.
enum class Effort : uint8_t {
    /// Only demands, and the code that takes the address of a table on the way.
    Demands,
    /// Also the code on the way that has no instruction above the baseline.
    Callers,
    /// Also the code that has, which is long and seldom holds its own guard.
    Kernels,
};

class Refiner {
public:
    explicit Refiner(Solver& solver) : solver_(solver) {}

    /// Looks at all the ways to some faults, up to `depth` calls away from code above the baseline.
    void refine_around(std::span<const Fault> faults, unsigned depth, Effort effort);
    /// Looks at one whole way, which is given from its root.
    /// `last_steps` are those at its end that may hold the guard.
    void refine_path(std::span<const Step> path, std::span<const Step> last_steps,
                     const Fault& fault, CpuSet cpus);
    /// Asks for each load from the heap that leaves a decision open, in the code of some steps.
    void demand_loads_in(std::span<const Step> steps, const Fault& fault, CpuSet cpus);
    /// Looks at how the code is reached that stores an answer through an unknown pointer.
    void refine_losses();

private:
    struct Goal {
        Vertex vertex = 0;
        CpuSet cpus;
        unsigned depth = 0;
    };

    void start(unsigned most_depth, Effort effort);
    bool is_plain_kernel(Vertex body, CpuSet cpus) const;
    void add_goal(Goal goal);
    void walk();
    void look_at_step(const Step& step, CpuSet cpus, unsigned depth);
    void look_at_site(ActivationId id, Site site, CpuSet cpus, bool is_chosen_value);
    void look_at_inlined_choices(ActivationId id, CpuSet cpus);
    void look_at_inputs(ActivationId id, CpuSet cpus, unsigned depth, unsigned nesting);
    void look_at_variable(const Read& read, CpuSet cpus, unsigned depth);
    void demand(Cause cause);
    void evaluate_callers_of_writers(Range variable);
    void evaluate(NodeId node, const char* reason);

    Solver& solver_;
    unsigned most_depth_ = 0, added_ = 0;
    /// What lies on the one path that is being confirmed is evaluated, whatever that costs.
    bool is_confirming_ = false;
    Effort effort_ = Effort::Demands;
    std::deque<Goal> waiting_;
    std::unordered_map<Vertex, CpuSet> seen_, inputs_seen_;
    std::set<std::pair<ActivationId, Site>> sites_seen_;
    std::set<Range> variables_seen_;
};

} // namespace simdwheel
