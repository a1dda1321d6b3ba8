#include "heap/flow_graph.h"

#include <utility>

namespace simdwheel {

void FlowGraph::count_steps(uint64_t steps) {
    // About two seconds.
    constexpr uint64_t most_steps = 20'000'000;
    steps_ += steps;
    if (steps_ > most_steps) throw TooComplex{"the search for fields has taken too long"};
}

const PointerFlow& FlowGraph::flow_of(Address function) {
    auto found = flows_.find(function);
    if (found == flows_.end())
        count_steps(2 * program().nodes[program().node_at(function)].range.size());
    if (found == flows_.end())
        found = flows_
                    .emplace(function, find_pointer_flow(program(), solver_.activations.functions(),
                                                         function))
                    .first;
    const NodeId node = program().node_at(function);
    if (found->second.has_unknown_jump && program().nodes[node].traits.has_indirect_jump &&
        !solver_.plan[node].is_evaluated)
        unread_switches_.insert(node);
    return found->second;
}

PointerFlow FlowGraph::flow_avoiding(Address function, const std::set<Address>& instructions) {
    count_steps(2 * program().nodes[program().node_at(function)].range.size());
    return find_pointer_flow(program(), solver_.activations.functions(), function, &instructions);
}

bool FlowGraph::is_own_code(Address address) const {
    const NodeId node = program().node_at(address);
    return node != no_node && program().nodes[node].is_code();
}

std::set<NodeId> FlowGraph::take_unread_switches() {
    for (const NodeId node : unread_switches_)
        std::erase_if(flows_,
                      [&](auto& flow) { return program().nodes[node].range.contains(flow.first); });
    calls_.clear();
    return std::exchange(unread_switches_, {});
}

std::vector<Address> FlowGraph::owners_of(NodeId piece) const {
    constexpr size_t most_pieces = 256;
    std::vector<Address> owners;
    std::vector<NodeId> pieces = {piece};
    for (size_t next = 0; next < pieces.size() && next < most_pieces; next++) {
        const Node& node = program().nodes[pieces[next]];
        if (!node.is_code() || solver_.graph.running(pieces[next]).empty()) continue;
        const auto jumps_back = [&](Edge edge) {
            return edge.kind == EdgeKind::Jump && edge.offset != 0;
        };
        // A function that is only ever jumped to is told from a cold part as the lifter tells it.
        if (node.is_entry || (node.origin == PieceOrigin::Listed && node.may_return &&
                              std::ranges::none_of(program().outgoing[pieces[next]], jumps_back)))
            owners.push_back(node.range.start);
        for (const Edge edge : program().incoming[pieces[next]])
            if (!node.is_entry && edge.kind == EdgeKind::Jump && !contains(pieces, edge.node))
                pieces.push_back(edge.node);
    }
    return owners;
}

const std::vector<CallSite>& FlowGraph::calls_of(Address function) {
    if (const auto known = calls_.find(function); known != calls_.end()) return known->second;
    std::vector<Address> callers;
    for (const Edge edge : program().incoming[program().node_at(function)])
        if (edge.kind <= EdgeKind::Take)
            std::ranges::copy(owners_of(edge.node), std::back_inserter(callers));
    sort_unique(callers);
    if (has_many_callers(function)) callers.clear();
    std::vector<CallSite> sites;
    for (const Address caller : callers)
        for (const FlowCall& call : flow_of(caller).calls)
            if (call.callee == function) sites.push_back({caller, &call});
    return calls_[function] = std::move(sites);
}

/// Such a function is a general helper, through which no one type of object passes.
bool FlowGraph::has_many_callers(Address function) const {
    constexpr size_t most_callers = 150;
    return program().incoming[program().node_at(function)].size() > most_callers;
}

bool FlowGraph::is_called_indirectly(Address function) const {
    return has_many_callers(function) ||
           std::ranges::any_of(program().incoming[program().node_at(function)], [&](Edge edge) {
               return edge.kind > EdgeKind::Jump && edge.kind != EdgeKind::Offer &&
                      solver_.graph.running(edge.node);
           });
}

bool FlowGraph::is_offered(Address function) const {
    return std::ranges::count(program().incoming[program().node_at(function)], EdgeKind::Offer,
                              [](Edge edge) { return edge.kind; }) != 0;
}

std::vector<Address> FlowGraph::users_of(Address address) const {
    std::vector<NodeId> nodes;
    program().for_each_access({address, address + 1},
                              [&](const StaticAccess& access) { nodes.push_back(access.node); });
    if (const NodeId object = program().node_at(address); object != no_node)
        for (const Edge edge : program().incoming[object])
            nodes.push_back(edge.node);
    sort_unique(nodes);
    std::vector<Address> users;
    for (const NodeId node : nodes)
        std::ranges::copy(owners_of(node), std::back_inserter(users));
    return users;
}

/// The nodes that can be reached without giving up, as by a panic or a failed assertion. In a Rust
/// binary, most of the rest is the code that prints a backtrace.
std::vector<bool> FlowGraph::nodes_of_normal_runs() const {
    std::vector<bool> is_reached(program().nodes.size());
    std::vector<NodeId> waiting;
    for (const Module& module : program().modules)
        waiting.push_back(module.use);
    while (!waiting.empty()) {
        const Node& source = program().nodes[waiting.back()];
        const std::span<const Edge> edges = program().outgoing[waiting.back()];
        waiting.pop_back();
        for (const Edge edge : edges) {
            const bool gives_up = source.is_code() && source.may_return &&
                                  edge.kind == EdgeKind::Call &&
                                  !program().nodes[edge.node].may_return;
            if (gives_up || is_reached[edge.node]) continue;
            is_reached[edge.node] = true;
            waiting.push_back(edge.node);
        }
    }
    return is_reached;
}

bool FlowGraph::runs_normally(NodeId node) {
    if (is_normal_.empty()) is_normal_ = nodes_of_normal_runs();
    return program().nodes[node].is_code() && is_normal_[node] && solver_.graph.running(node);
}

std::vector<Address> FlowGraph::functions_of(uint32_t module) {
    std::vector<Address> functions;
    const Module& binary = program().modules[module];
    for (NodeId id = binary.first_node; id < binary.end_node; id++)
        if (program().nodes[id].is_entry && runs_normally(id))
            functions.push_back(program().nodes[id].range.start);
    return functions;
}

const std::vector<FlowGraph::Displacement>& FlowGraph::displacements_in(uint32_t index) {
    // Lifting this much code takes about a second.
    constexpr uint64_t most_code = 48 << 20;
    const auto known = displacements_.find(index);
    if (known != displacements_.end()) return known->second;
    const Module& module = program().modules[index];
    uint64_t code_size = 0;
    for (const Section& section : module.image.sections)
        code_size += section.is_code ? section.range.size() : 0;
    if (code_size > most_code) throw TooComplex{"the binary is too large"};

    const auto lift = program().architecture == Architecture::Aarch64 ? lift_arm : lift_x86;
    const Register stack_pointer = Abi::of(module.image).stack_pointer;
    std::vector<Displacement> found, own;
    Emitter emitter;
    for (NodeId id = module.first_node; id < module.end_node; id++) {
        const Node& node = program().nodes[id];
        if (!runs_normally(id)) continue;
        const Bytes code = module.image.bytes_at(node.range.start).at_most(node.range.size());
        emitter.operations.clear();
        emitter.permutations.clear();
        for (uint64_t offset = 0; offset < code.size();)
            offset +=
                lift(module.image, node.range.start + offset, code.from(offset), emitter).length;
        own.clear();
        for (const Operation& operation : emitter.operations) {
            if (operation.immediate < 0 || operation.immediate > INT32_MAX ||
                operation.a == stack_pointer)
                continue;
            // An offset that is too long for an instruction is added first, as on Arm.
            const bool may_be_offset =
                operation.immediate >= 256 &&
                (operation.a == Register::Number || operation.b == Register::Number) &&
                (operation.opcode == Opcode::Copy || operation.opcode == Opcode::Add);
            if (may_be_offset || (operation.accesses_memory() && is_register(operation.a)))
                own.push_back({static_cast<int32_t>(operation.immediate),
                               may_be_offset ? 1U : operation.size, id});
        }
        sort_unique(own);
        found.insert(found.end(), own.begin(), own.end());
    }
    std::ranges::sort(found);
    return displacements_[index] = std::move(found);
}

bool FlowGraph::is_offset_used(uint32_t module, int64_t offset, uint64_t size) {
    const auto& all = displacements_in(module);
    const auto start_of = [](const Displacement& each) { return int64_t{each.start}; };
    const std::span found(std::ranges::lower_bound(all, offset, {}, start_of),
                          std::ranges::upper_bound(all, offset, {}, start_of));
    return std::ranges::any_of(found, [&](const Displacement& each) {
        return each.size <= std::max<uint64_t>(size, 4) || size == program().word_size();
    });
}

std::set<Address> FlowGraph::accessors_at(uint32_t module, const std::set<int64_t>& offsets,
                                          uint64_t size) {
    constexpr int64_t longest_access = 64;
    const std::vector<Displacement>& all = displacements_in(module);
    std::set<Address> functions;
    for (const int64_t offset : offsets) {
        auto each = std::ranges::partition_point(
            all, [&](const Displacement& found) { return found.start <= offset - longest_access; });
        for (; each != all.end() && each->start < offset + static_cast<int64_t>(size); ++each)
            if (each->start + static_cast<int64_t>(each->size) > offset)
                std::ranges::copy(owners_of(each->node), std::inserter(functions, functions.end()));
    }
    return functions;
}

} // namespace simdwheel
