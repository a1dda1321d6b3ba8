#include "solver/activations.h"

#include "support/trace.h"

namespace simdwheel {

/// Passes one evaluation's questions on, and notes the replies.
class Activations::Asking final : public Surroundings {
public:
    Asking(Activations& owner, ActivationId id, Evaluation& evaluation)
        : owner_(owner), id_(id), evaluation_(evaluation) {}

    Value load(Range range, Visibility visibility) override {
        const auto [place, is_new] = loaded_.try_emplace({range, visibility});
        if (is_new) {
            place->second = owner_.guess_.load(range, visibility, id_);
            evaluation_.reads.push_back({range, visibility, place->second});
        }
        return place->second;
    }

    CpuSet escaped_on(Address function) override {
        const std::pair reply = {function, owner_.guess_.escaped_on(function)};
        if (!contains(evaluation_.escapes, reply)) evaluation_.escapes.push_back(reply);
        return reply.second;
    }

    bool is_set_with(Range flag, Address variable) override {
        const auto [place, is_new] = evaluation_.set_together.try_emplace({flag, variable});
        if (is_new) place->second = owner_.guess_.is_set_with(flag, variable);
        return place->second;
    }

    bool may_specialise(const Context& context, bool has_answers) override {
        // PyTorch chooses each of its 600 kernels by one short function. Long ones get few
        // contexts.
        constexpr uint64_t most_steps = 1'000'000, most_steps_with_answers = 1'500'000;
        constexpr uint32_t most_contexts = 4096, most_contexts_with_answers = 8192;
        const Effort effort = owner_.efforts_[context.entry];
        if (owner_.ids_.contains(context)) return true;
        return owner_.steps_ < owner_.most_steps &&
               (has_answers ? effort.steps < most_steps_with_answers &&
                                  effort.contexts < most_contexts_with_answers
                            : effort.steps < most_steps && effort.contexts < most_contexts);
    }

    ActivationId activation_of(const Context& context) override { return owner_.of(context); }

    const Outcome* outcome_of(ActivationId activation) override {
        const auto [place, is_new] = outcomes_.try_emplace(activation);
        if (is_new) {
            place->second = owner_.outcome_of(activation);
            if (place->second != nullptr)
                evaluation_.outcomes.emplace_back(activation, place->second);
            else if (owner_.activations_[activation].is_running)
                evaluation_.recursions.push_back(activation);
        }
        return place->second.get();
    }

private:
    Activations& owner_;
    ActivationId id_;
    Evaluation& evaluation_;
    std::map<std::pair<Range, Visibility>, Value> loaded_;
    std::map<ActivationId, std::shared_ptr<const Outcome>> outcomes_;
};

Activations::Activations(const Program& program, const Cpus& cpus, Plan& plan, Guess& guess)
    : program_(program), cpus_(cpus), plan_(plan), guess_(guess), functions_(program),
      last_open_(program.nodes.size(), no_activation) {}

size_t Activations::ContextHash::operator()(const Context& context) const {
    uint64_t hash = mix_hash(context.entry, context.cpus.bits());
    for (const auto& [place, value] : context.registers)
        hash = mix_hash(hash + index_of(place), value.hash());
    for (const Slot& slot : context.stack)
        hash = mix_hash(hash + slot.offset, slot.value.hash());
    return static_cast<size_t>(hash);
}

ActivationId Activations::of(const Context& context) {
    const auto [place, is_new] =
        ids_.try_emplace(context, static_cast<ActivationId>(activations_.size()));
    if (is_new) {
        activations_.push_back({context});
        efforts_[context.entry].contexts++;
    }
    return place->second;
}

ActivationId Activations::open(Address entry) {
    const NodeId node = program_.node_at(entry);
    const CpuSet cpus = plan_.cpus_in(node);
    // Each traversal asks this for every call of an evaluated function.
    ActivationId& last = last_open_[node];
    if (last == no_activation || context(last).entry != entry || context(last).cpus != cpus)
        last = of({entry, cpus});
    return last;
}

ActivationId Activations::find_open(Address entry) const {
    const NodeId node = program_.node_at(entry);
    const auto found = node == no_node ? ids_.end() : ids_.find({entry, plan_.cpus_in(node)});
    return found == ids_.end() ? no_activation : found->second;
}

std::shared_ptr<const Outcome> Activations::outcome_of(ActivationId id) {
    // Each level takes up to 40 kB of the machine's stack.
    constexpr unsigned deepest = 20;
    const Activation& activation = activations_[id];
    if (activation.is_running)
        return has_returned_answer(id) ? activation.evaluations.front()->outcome : nullptr;
    if (depth_ >= deepest && activation.checked_in != generation_) return nullptr;
    return current(id)->outcome;
}

/// A check may call code that asks it again, once it has cached its answer. That recursion gets
/// the check's last outcome, and `holds` sees to it that this is a fixpoint.
bool Activations::has_returned_answer(ActivationId id) const {
    const auto& evaluations = activations_[id].evaluations;
    if (evaluations.empty() || cuts_recursions) return false;
    const Outcome& last = *evaluations.front()->outcome;
    return !last.results.empty() && is_answer(last.results[0], last.returns.may, plan_);
}

bool Activations::is_overtaken(const Evaluation& evaluation) const {
    const uint32_t version = evaluation.plan_version;
    return version != plan_.version() &&
           (std::ranges::any_of(evaluation.summary.consulted,
                                [&](NodeId node) { return plan_[node].version > version; }) ||
            std::ranges::any_of(evaluation.summary.visited, [&](auto& visit) {
                return plan_[visit.first].fields_version > version;
            }));
}

bool Activations::holds(const Evaluation& evaluation, ActivationId id) {
    const auto reads_the_same = [&](const Read& read) {
        return guess_.load(read.range, read.visibility, id) == read.value;
    };
    const auto escapes_the_same = [&](auto& reply) {
        return guess_.escaped_on(reply.first) == reply.second;
    };
    const auto sets_the_same = [&](auto& reply) {
        return guess_.is_set_with(reply.first.first, reply.first.second) == reply.second;
    };
    const auto ends_the_same = [&](auto& reply) {
        std::shared_ptr<const Outcome> now = outcome_of(reply.first);
        // Within a recursion, the callee is being checked too. It is compared as it last was.
        if (now == nullptr) now = activations_[reply.first].evaluations.front()->outcome;
        return now == reply.second || *now == *reply.second;
    };
    return !is_overtaken(evaluation) && std::ranges::all_of(evaluation.reads, reads_the_same) &&
           std::ranges::all_of(evaluation.escapes, escapes_the_same) &&
           std::ranges::all_of(evaluation.set_together, sets_the_same) &&
           std::ranges::all_of(evaluation.outcomes, ends_the_same) &&
           std::ranges::none_of(evaluation.recursions,
                                [&](ActivationId callee) { return has_returned_answer(callee); });
}

std::shared_ptr<const Evaluation> Activations::evaluate_now(ActivationId id) {
    const Context& context = activations_[id].context;
    auto evaluation = std::make_shared<Evaluation>();
    evaluation->plan_version = plan_.version();
    Asking asking(*this, id, *evaluation);
    evaluation->summary =
        evaluate({program_, cpus_, plan_, functions_, is_out_of_steps()}, context, asking);
    evaluation->outcome = std::make_shared<const Outcome>(evaluation->summary.outcome);
    steps_ += evaluation->summary.steps;
    constexpr uint64_t many_steps = 50'000;
    if (is_tracing() && evaluation->summary.steps > many_steps)
        trace(evaluation->summary.steps, " steps in ", program_.label_of(context.entry), ", with ",
              evaluation->summary.frames.size(), " frames");
    // A context that was too complex counts as all that the function may have, and is not tried
    // again.
    const bool has_given_up = evaluation->summary.visited.empty();
    efforts_[context.entry].steps += has_given_up ? UINT32_MAX : evaluation->summary.steps;
    if (has_given_up)
        *evaluation = {.summary = std::move(evaluation->summary),
                       .plan_version = evaluation->plan_version,
                       .outcome = evaluation->outcome};
    return evaluation;
}

const std::shared_ptr<const Evaluation>& Activations::current(ActivationId id) {
    constexpr size_t most_kept = 5;
    Activation& activation = activations_[id];
    auto& evaluations = activation.evaluations;
    if (activation.checked_in == generation_) return evaluations.front();
    activation.is_running = true;
    depth_++;
    const auto found =
        std::ranges::find_if(evaluations, [&](auto& evaluation) { return holds(*evaluation, id); });
    if (found != evaluations.end()) {
        std::rotate(evaluations.begin(), found, found + 1);
    } else {
        evaluations.insert(evaluations.begin(), evaluate_now(id));
        // The plan never shrinks, so an evaluation that it has overtaken will not hold again.
        evaluations.erase(std::remove_if(evaluations.begin() + 1, evaluations.end(),
                                         [&](auto& old) { return is_overtaken(*old); }),
                          evaluations.end());
        evaluations.resize(std::min(evaluations.size(), most_kept));
    }
    depth_--;
    activation.is_running = false;
    activation.checked_in = generation_;
    return evaluations.front();
}

} // namespace simdwheel
