#include "solver/graph.h"

#include <numeric>

namespace simdwheel {

Graph::Graph(const Program& program, const Cpus& cpus, const Plan& plan, Activations& activations)
    : program_(program), cpus_(cpus), plan_(plan), activations_(activations),
      node_count_(static_cast<uint32_t>(program.nodes.size())), reach_(node_count_),
      running_(node_count_) {}

NodeId Graph::node_of(Vertex vertex) const {
    return is_node(vertex) ? vertex
                           : program_.node_at(activations_.context(activation_of(vertex)).entry);
}

Reach Graph::root_reach(Vertex vertex) const {
    if (!is_node(vertex) || program_.nodes[vertex].kind != NodeKind::Use) return {};
    const Module& module = program_.modules[program_.nodes[vertex].module];
    return module.may_be_plug_in ? Reach() : module.loaded & plan_.cpus_in(vertex);
}

/// An evaluation starts only where a function does. Any other way in leads to the scan.
Vertex Graph::vertex_for(NodeId node, uint64_t offset, EdgeKind kind, NodeId source) const {
    if (!plan_[node].is_evaluated) return node;
    const Node& found = program_.nodes[node];
    // On Windows, a catch block returns the address at which its function goes on.
    const bool is_continuation =
        kind == EdgeKind::Take && program_.image_of(node).format == Format::Pe;
    if (kind != EdgeKind::Call && !is_continuation &&
        (offset != 0 || (kind == EdgeKind::Jump && !found.is_entry)))
        return node;
    const ActivationId activation = activations_.open(found.range.start + offset);
    const bool is_result_ignored = source != no_node &&
                                   program_.nodes[source].kind == NodeKind::Loading &&
                                   kind != EdgeKind::Offer && kind != EdgeKind::Resolve;
    return is_result_ignored ? body(activation) : open_call(activation);
}

Step Graph::step_for(NodeId source, Edge edge, NodeId target) const {
    const Node& from = program_.nodes[source];
    Step step = {source, vertex_for(target, edge.offset, edge.kind, source),
                 Reach::surely(CpuSet::all())};
    const bool is_call = edge.kind == EdgeKind::Call || edge.kind == EdgeKind::Jump ||
                         edge.kind == EdgeKind::Resolve || edge.kind == EdgeKind::Handle;
    step.kind = is_call                        ? StepKind::Call
                : edge.kind == EdgeKind::Offer ? StepKind::Offer
                                               : StepKind::Pointer;
    // Of what the platform may call unasked, only a resolver is sure to run.
    if ((edge.kind == EdgeKind::Handle && !plan_[target].is_resolver) ||
        edge.kind == EdgeKind::Adjoin || has_fallen_back(source))
        step.reach.sure = {};
    const Node& to = program_.nodes[target];
    if (to.module != from.module && to.kind != NodeKind::External &&
        program_.modules[to.module].available)
        step.reach = step.reach & (program_.modules[to.module].available & plan_.cpus_in(target));
    return step;
}

bool Graph::is_withheld(NodeId source, Edge edge) const {
    const Node& offered = program_.nodes[edge.node];
    return edge.kind == EdgeKind::Offer && plan_.assumptions().exported_kernel &&
           (offered.is_named_as_kernel || offered.is_weak) &&
           program_.nodes[source].kind == NodeKind::Use && !offered_anyway_.contains(edge.node) &&
           std::ranges::any_of(program_.incoming[edge.node], [&](Edge other) {
               return other.kind != EdgeKind::Offer && other.node != edge.node;
           });
}

/// Whether some CPU runs a node, or runs code that keeps it for a CPU that is not being judged.
bool Graph::is_in_use(NodeId node, unsigned depth) const {
    // As in  check > table of one CPU > driver > kernel.
    constexpr unsigned deepest = 3;
    if (running(node)) return true;
    return depth < deepest && std::ranges::any_of(program_.incoming[node], [&](Edge edge) {
               if (edge.kind == EdgeKind::Offer || edge.node == node) return false;
               return running(edge.node) ? plan_[edge.node].is_aware
                                         : is_in_use(edge.node, depth + 1);
           });
}

void Graph::add(const Step& step) {
    const Reach passing = reach(step.from) & step.reach;
    if (step.to >= reach_.size()) {
        reach_.resize(body(static_cast<ActivationId>(activations_.size())));
        is_waiting_.resize(reach_.size());
        arrivals_.resize(reach_.size());
    }
    if (reach_[step.to].includes(passing)) return;
    if (reach_[step.to].may.empty()) arrivals_[step.to] = ++arrival_count_;
    reach_[step.to] |= passing;
    if (is_node(step.to) && !plan_[step.to].is_evaluated)
        is_settled_[step.to] = reach_[step.to].sure.includes(plan_.cpus_in(step.to));
    enqueue(step.to);
}

void Graph::enqueue(Vertex vertex) {
    const size_t missing =
        std::popcount(~reach_[vertex].may.bits()) + std::popcount(~reach_[vertex].sure.bits());
    waiting_[missing].push_back(vertex);
    first_waiting_ = std::min(first_waiting_, missing);
    is_waiting_[vertex] = true;
}

void Graph::leave_node(NodeId node) {
    const Reach passing = reach_[node];
    for (const Edge edge : program_.outgoing[node]) {
        // Most steps lead to code that has all these CPUs already.
        if (is_settled_[edge.node]) continue;
        if (reach_[edge.node].includes(passing) && !plan_[edge.node].is_evaluated) continue;
        if (!is_withheld(node, edge)) add(step_for(node, edge, edge.node));
    }
}

/// Whether an address lies in a constant table, after a pointer to a function:
///
///     for (entry = registry; !supported(entry->needs); entry++) {}
///     context->entry = entry;
bool Graph::is_past_first_row(NodeId table, Address address) const {
    const Node& node = program_.nodes[table];
    if (node.kind != NodeKind::Data || node.is_writable) return false;
    // A pointer past the last function can only be there to walk backward from.
    const auto has_function = [&](Range part) {
        return std::ranges::any_of(program_.pointers_in(part), [&](const Pointer& pointer) {
            const NodeId target = program_.node_at(pointer.target);
            return target != no_node && program_.nodes[target].is_code();
        });
    };
    return has_function({node.range.start, address}) && has_function({address, node.range.end});
}

void Graph::add_steps_to(Address target, Step step, EdgeKind kind, unsigned depth) {
    constexpr unsigned most_stubs = 4;
    const NodeId node = program_.node_at(target);
    if (node == no_node || step.reach.may.empty()) return;
    if (const Address slot = depth < most_stubs ? program_.stub_slot(target) : 0) {
        for (const Pointer& pointer : program_.pointers_in({slot, slot + 1}))
            add_steps_to(pointer.target, step, kind, depth + 1);
        return;
    }
    if (is_past_first_row(node, target)) {
        has_later_rows_ = true;
        // The rows before it are not sure to be used, and under `later-rows` they are not used.
        step.reach.sure = {};
        if (plan_.assumptions().later_rows && depth == 0) {
            for (const Pointer& pointer :
                 program_.pointers_in({target, program_.nodes[node].range.end}))
                add_steps_to(pointer.target, step,
                             pointer.is_resolved ? EdgeKind::Resolve : EdgeKind::Take, depth + 1);
            return;
        }
    }
    step.to = vertex_for(node, target - program_.nodes[node].range.start, kind, no_node);
    if (node < program_.first_external) step.reach = step.reach & plan_.cpus_in(node);
    steps_.push_back(step);
}

Address Graph::start_of_object(Address address) const {
    const NodeId node = program_.node_at(address);
    const bool is_data = node != no_node && program_.nodes[node].kind == NodeKind::Data;
    return is_data ? program_.nodes[node].range.start : address;
}

void Graph::add_pointer_steps(Value value, CpuSet cpus, const Step& step) {
    if (!value.has(Base::Static)) return;
    value.for_each(cpus, [&](const Word& word, CpuSet some) {
        if (word.base != Base::Static || word.has(Spent | Anchor)) return;
        Step each = step;
        each.reach = {some, word.has(Doubtful | Initial) ? some - value.ambiguous_cpus() : some};
        if (word.is_exact() && has_other_row(program_, value, word)) each.reach.sure = {};
        if (word.is_exact()) add_steps_to(word.target(), each, EdgeKind::Take);
        if (!word.is_exact() || program_.node_at(word.origin) != program_.node_at(word.target()))
            add_steps_to(start_of_object(word.origin), each, EdgeKind::Take);
    });
}

void Graph::find_steps(Vertex vertex, const Readers& unknown_readers) {
    const ActivationId id = activation_of(vertex);
    if (!is_active(id)) {
        const std::shared_ptr<const Evaluation> evaluation = activations_.current(id);
        evaluations_.resize(activations_.size());
        evaluations_[id] = evaluation;
        active_.push_back(id);
    }
    const Summary& summary = evaluations_[id]->summary;
    if (!is_body(vertex)) {
        steps_.push_back({vertex, body(id), Reach::surely(CpuSet::all())});
        for (size_t index = 0; index < summary.outcome.results.size(); index++) {
            const size_t first = steps_.size();
            add_pointer_steps(summary.outcome.results[index], summary.outcome.returns.may,
                              {.from = vertex, .kind = StepKind::Pointer});
            // Few functions return a pair. In the others, its second register holds what was left.
            for (size_t step = first; index > 0 && step < steps_.size(); step++)
                steps_[step].reach.sure = {};
        }
        return;
    }
    for (const Transfer& transfer : summary.transfers) {
        Step step = {vertex, 0, transfer.reach,
                     transfer.kind == TransferKind::Escape ? StepKind::Pointer : StepKind::Call,
                     &transfer};
        if (transfer.kind == TransferKind::Fallback) {
            step.to = program_.node_at(transfer.target);
            step.reach.sure = {};
            steps_.push_back(step);
        } else if (transfer.callee != no_activation) {
            step.to = transfer.drops_result ? open_call(transfer.callee) : body(transfer.callee);
            steps_.push_back(step);
        } else {
            add_steps_to(transfer.target, step,
                         transfer.kind == TransferKind::Call ? EdgeKind::Call : EdgeKind::Take);
        }
    }
    for (const Write& write : summary.writes)
        if (write.range.start < first_field && write.value.has(Base::Static))
            add_pointer_steps(write.value, unknown_readers(write.range),
                              {.from = vertex, .kind = StepKind::Pointer, .write = &write});
    // On Windows, exceptions are handled by functions of their own.
    for (const auto& [node, cpus] : summary.visited) {
        if (program_.image_of(node).format != Format::Pe) continue;
        for (const Edge edge : program_.outgoing[node])
            if (edge.kind == EdgeKind::Handle)
                add_steps_to(program_.target_of(edge), {.from = vertex, .reach = {cpus, {}}},
                             EdgeKind::Handle);
    }
}

void Graph::drain(const Readers& unknown_readers) {
    while (first_waiting_ < waiting_.size()) {
        std::deque<Vertex>& queue = waiting_[first_waiting_];
        if (queue.empty()) {
            first_waiting_++;
            continue;
        }
        const Vertex vertex = queue.front();
        queue.pop_front();
        if (!is_waiting_[vertex]) continue;
        is_waiting_[vertex] = false;
        if (is_node(vertex)) {
            if (plan_[vertex].is_evaluated) fallen_back_.insert(vertex);
            leave_node(vertex);
            continue;
        }
        const auto [place, is_new] = steps_of_.try_emplace(vertex, steps_.size(), 0);
        if (is_new) {
            find_steps(vertex, unknown_readers);
            place->second.second = steps_.size();
        }
        for (size_t index = place->second.first; index < place->second.second; index++)
            add(steps_[index]);
        if (!is_body(vertex)) continue;
        for (const auto& [node, cpus] : evaluations_[activation_of(vertex)]->summary.visited)
            running_[node] |= cpus & reach_[vertex].may;
    }
}

void Graph::traverse(const Readers& unknown_readers) {
    reach_.assign(body(static_cast<ActivationId>(activations_.size())), {});
    running_.assign(node_count_, {});
    is_settled_.assign(node_count_, false);
    is_waiting_.assign(reach_.size(), false);
    arrivals_.assign(reach_.size(), 0);
    arrival_count_ = 0;
    called_on_loading_.clear();
    active_.clear();
    evaluations_.clear();
    fallen_back_.clear();
    steps_.clear();
    steps_of_.clear();
    offered_anyway_.clear();
    has_later_rows_ = false;
    for (const Module& module : program_.modules) {
        reach_[module.use] = root_reach(module.use);
        if (reach_[module.use].may) enqueue(module.use);
    }
    drain(unknown_readers);
    for (const Module& module : program_.modules) {
        for (const Edge edge : program_.outgoing[module.use]) {
            if (!reach_[module.use].may || !is_withheld(module.use, edge) || is_in_use(edge.node))
                continue;
            offered_anyway_.insert(edge.node);
            add(step_for(module.use, edge, edge.node));
        }
    }
    drain(unknown_readers);

    steps_by_target_.resize(steps_.size());
    std::iota(steps_by_target_.begin(), steps_by_target_.end(), 0);
    std::ranges::stable_sort(steps_by_target_, {},
                             [&](uint32_t index) { return steps_[index].to; });
}

bool Graph::is_called_on_loading(Vertex vertex) const {
    if (!called_on_loading_.empty())
        return vertex < called_on_loading_.size() && called_on_loading_[vertex];
    called_on_loading_.resize(reach_.size());
    std::vector<Vertex> waiting;
    const auto note = [&](Vertex called) {
        if (reach(called).may.empty() || called_on_loading_[called]) return;
        called_on_loading_[called] = true;
        waiting.push_back(called);
    };
    for (const Module& module : program_.modules)
        note(module.use);
    while (!waiting.empty()) {
        const Vertex caller = waiting.back();
        waiting.pop_back();
        if (is_node(caller)) {
            for (const Edge edge : program_.outgoing[caller]) {
                if (edge.kind != EdgeKind::Call && edge.kind != EdgeKind::Jump &&
                    edge.kind != EdgeKind::Resolve && edge.kind != EdgeKind::Handle)
                    continue;
                note(edge.node);
                if (plan_[edge.node].is_evaluated) note(step_for(caller, edge, edge.node).to);
            }
        } else if (const auto found = steps_of_.find(caller); found != steps_of_.end()) {
            for (size_t index = found->second.first; index < found->second.second; index++)
                if (steps_[index].kind == StepKind::Call) note(steps_[index].to);
        }
    }
    return is_called_on_loading(vertex);
}

void Graph::for_each_step_into(Vertex vertex, const std::function<void(const Step&)>& visit) const {
    const auto target_of = [&](uint32_t index) { return steps_[index].to; };
    auto next = std::ranges::lower_bound(steps_by_target_, vertex, {}, target_of);
    for (; next != steps_by_target_.end() && target_of(*next) == vertex; ++next)
        visit(steps_[*next]);
    if (!is_node(vertex) && !activations_.context(activation_of(vertex)).is_open()) return;
    const NodeId node = node_of(vertex);
    for (const Edge edge : program_.incoming[node]) {
        if (reach_[edge.node].may.empty() ||
            is_withheld(edge.node, Edge{node, edge.offset, edge.kind}))
            continue;
        Step step = step_for(edge.node, edge, node);
        // The plan may have grown since the traversal, in which the step led to the node itself.
        if (is_node(vertex) && !has_fallen_back(node)) step.to = vertex;
        if (step.to == vertex) visit(step);
    }
}

} // namespace simdwheel
