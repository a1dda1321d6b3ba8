#include "interpreter/recorder.h"

namespace simdwheel {

Value unite(Value first, Value second) {
    if (first == second || second == Value::nothing()) return first;
    Cases cases;
    cases.add(first, CpuSet::all());
    cases.add(second, CpuSet::all());
    return cases.build(CpuSet::all(), Precision::Join);
}

size_t Recorder::KeyHash::operator()(const Key& key) const {
    return mix_hash(mix_hash(mix_hash(8ULL * key.site.frame + static_cast<unsigned>(key.list),
                                      key.site.instruction),
                             key.first),
                    key.second);
}

uint32_t Recorder::add_frame(const InlinedFrame& frame) {
    const InlinedFrame* old =
        earlier(summary.frames, {List::Frames, frame.call, frame.entry}, frame);
    return static_cast<uint32_t>(old != nullptr ? old - summary.frames.data()
                                                : summary.frames.size() - 1);
}

void Recorder::add_transfer(Transfer transfer, CpuSet here) {
    const Key key = {List::Transfers, transfer.site, transfer.target,
                     4ULL * transfer.callee + static_cast<unsigned>(transfer.kind)};
    Transfer* old = earlier(summary.transfers, key, transfer);
    if (old == nullptr) return;
    if (!(old->variables == transfer.variables)) {
        // A variable has been set only if it had been each time.
        std::vector<Slot> common;
        for (const Slot& slot : old->variables.all()) {
            const Slot* other = transfer.variables.holding(slot.offset, slot.end());
            if (other == nullptr) continue;
            common.push_back(slot);
            if (other->value.has(Initial) || slot.value.has(Initial))
                common.back().value =
                    unite(slot.value.only_on(old->reach.may), other->value.only_on(here));
        }
        old->variables.assign(std::move(common));
    }
    old->reach |= transfer.reach;
    old->cause = std::max(old->cause, transfer.cause);
    old->rivalled |= transfer.rivalled;
    old->drops_result |= transfer.drops_result;
}

void Recorder::add_use(const Use& use) {
    if (Use* old =
            earlier(summary.uses, {List::Uses, use.site, static_cast<uint64_t>(use.needs)}, use))
        old->reach |= use.reach;
}

void Recorder::add_decision(const Decision& decision) {
    Decision* old = earlier(summary.decisions, {List::Decisions, decision.site}, decision);
    if (old == nullptr) return;
    old->taken |= decision.taken;
    old->not_taken |= decision.not_taken;
    // A loop over a table that is not known runs on past its end. It is the first row that matters.
    const bool is_later_row = old->has_unknown && old->cause.kind() == CauseKind::Static &&
                              decision.cause.kind() == CauseKind::Static;
    if (!is_later_row) old->cause = std::max(old->cause, decision.cause);
    old->is_check |= decision.is_check;
    old->has_unknown |= decision.has_unknown;
    // The cases of a switch are found pass by pass.
    old->tests_flag &= decision.tests_flag;
    for (unsigned way = 0; way < 2; way++)
        old->by_default[way] |= decision.by_default[way];
}

void Recorder::add_write(const Write& write) {
    if (Write* old =
            earlier(summary.writes, {List::Writes, {}, write.range.start, write.range.end}, write))
        old->value = unite(old->value, write.value);
}

void Recorder::add_loss(const Loss& loss) {
    if (Loss* old =
            earlier(summary.losses,
                    {List::Losses, loss.site, static_cast<uint64_t>(loss.offset), loss.size}, loss))
        old->value = unite(old->value, loss.value);
}

void Recorder::add_observation(const Observation& observation) {
    const Key key = {List::Observations, {0, observation.site.frame}, observation.source};
    if (Observation* old = earlier(summary.observations, key, observation))
        old->value = unite(old->value, observation.value);
}

void Recorder::add_visit(NodeId node, CpuSet cpus) {
    if (!summary.visited.empty() && summary.visited.back().first == node) {
        summary.visited.back().second |= cpus;
        return;
    }
    if (auto* old = earlier(summary.visited, {List::Visits, {}, node}, {node, cpus}))
        old->second |= cpus;
}

Summary Recorder::finish() {
    sort_unique(summary.consulted);
    sort_unique(summary.to_track);
    sort_unique(summary.to_follow);
    sort_unique(summary.aware);
    summary.consulted.shrink_to_fit();
    summary.transfers.shrink_to_fit();
    summary.decisions.shrink_to_fit();
    return std::move(summary);
}

} // namespace simdwheel
