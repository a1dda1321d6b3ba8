// The summaries of all contexts, each kept with the replies that its evaluation got.
#pragma once

#include <deque>

#include "interpreter/summary.h"

namespace simdwheel {

/// The replies that depend on the solver's current guess at the fixpoint.
class Guess {
public:
    virtual ~Guess() = default;
    virtual Value load(Range range, Visibility visibility, ActivationId reader) = 0;
    virtual CpuSet escaped_on(Address function) = 0;
    virtual bool is_set_with(Range flag, Address variable) = 0;
};

struct Read {
    Range range;
    Visibility visibility = Visibility::All;
    Value value;
};

/// A summary holds for as long as its questions get the same replies.
struct Evaluation {
    Summary summary;
    uint32_t plan_version = 0;
    std::vector<Read> reads;
    std::vector<std::pair<Address, CpuSet>> escapes;
    /// For a flag and a variable, whether the one is never set without the other.
    std::map<std::pair<Range, Address>, bool> set_together;
    std::vector<std::pair<ActivationId, std::shared_ptr<const Outcome>>> outcomes;
    /// The callees of which it got no outcome, as they were being evaluated themselves.
    std::vector<ActivationId> recursions;
    /// A copy of the summary's, which callers keep.
    std::shared_ptr<const Outcome> outcome;
};

class Activations {
public:
    Activations(const Program& program, const Cpus& cpus, Plan& plan, Guess& guess);

    /// After this many steps, the plan stays as it is, and no more contexts are made but open ones.
    uint64_t most_steps = UINT64_MAX;
    /// No recursive call gets an outcome any more, as those have not settled.
    bool cuts_recursions = false;

    ActivationId of(const Context& context);
    ActivationId open(Address entry);
    /// Or `no_activation`, if it has never been asked for.
    ActivationId find_open(Address entry) const;
    size_t size() const { return activations_.size(); }
    const Context& context(ActivationId id) const { return activations_[id].context; }

    /// The evaluation that holds now. It is made if none does.
    const std::shared_ptr<const Evaluation>& current(ActivationId id);
    /// The guess or the plan has changed, so each evaluation must be checked before it is used.
    void doubt_all() { generation_++; }

    /// Whether all its questions still get the same replies.
    bool holds(const Evaluation& evaluation, ActivationId id);
    /// Whether the plan has grown for something that it depends on.
    bool is_overtaken(const Evaluation& evaluation) const;

    Functions& functions() { return functions_; }
    uint64_t steps() const { return steps_; }
    /// Whether the plan that there is has turned out to be beyond all measure.
    bool is_out_of_steps() const { return steps_ / 4 > most_steps; }

private:
    struct Activation {
        Context context;
        /// The latest first. The solver starts its guess afresh, and so meets old replies again.
        std::vector<std::shared_ptr<const Evaluation>> evaluations = {};
        uint64_t checked_in = 0;
        bool is_running = false;
    };
    struct Effort {
        uint32_t contexts = 0;
        uint64_t steps = 0;
    };
    struct ContextHash {
        size_t operator()(const Context& context) const;
    };
    class Asking;

    std::shared_ptr<const Evaluation> evaluate_now(ActivationId id);
    /// Null in most recursions.
    std::shared_ptr<const Outcome> outcome_of(ActivationId id);
    bool has_returned_answer(ActivationId id) const;

    const Program& program_;
    const Cpus& cpus_;
    Plan& plan_;
    Guess& guess_;
    Functions functions_;
    std::vector<ActivationId> last_open_;
    std::deque<Activation> activations_;
    std::unordered_map<Context, ActivationId, ContextHash> ids_;
    std::unordered_map<Address, Effort> efforts_;
    uint64_t generation_ = 1, steps_ = 0;
    unsigned depth_ = 0;
};

} // namespace simdwheel
