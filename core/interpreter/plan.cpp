#include "interpreter/plan.h"

#include "interpreter/models.h"
#include "support/bits.h"

namespace simdwheel {

Plan::Plan(const Program& program, CpuSet cpus)
    : program_(program), nodes_(program.nodes.size()), cpus_(program.modules.size(), cpus) {
    for (const Module& module : program.modules)
        for (const Pointer& pointer : module.pointers)
            if (const NodeId node = pointer.is_resolved ? program.node_at(pointer.target) : no_node;
                node != no_node)
                nodes_[node].is_resolver = true;
}

std::vector<Range> Plan::tracked_in(Range range) const {
    std::vector<Range> found;
    auto each = tracked_.upper_bound(range.start);
    if (each != tracked_.begin() && std::prev(each)->second > range.start) --each;
    for (; each != tracked_.end() && each->first < range.end; ++each)
        found.push_back({each->first, each->second});
    return found;
}

bool Plan::overlaps_tracked(Range range) const {
    const auto after = tracked_.lower_bound(range.end);
    return !range.empty() && after != tracked_.begin() && std::prev(after)->second > range.start;
}

bool Plan::is_tracked(Range range) const {
    if (!overlaps_tracked(range)) return false;
    Address covered = range.start;
    for (const Range part : tracked_in(range))
        if (part.start <= covered) covered = part.end;
    return covered >= range.end;
}

Range Plan::object_at(Address address) const {
    // Without symbols, an object seems to run on to the next address that is taken.
    constexpr uint64_t longest_unsized = 4096;
    const NodeId id = program_.node_at(address);
    if (id == no_node) return {};
    const Node& node = program_.nodes[id];
    return {address, node.has_known_size ? node.range.end
                                         : std::min(node.range.end, address + longest_unsized)};
}

std::span<const Address> Plan::fields_of(Access access) const {
    const auto found = field_accesses_.find(access);
    return found == field_accesses_.end() ? std::span<const Address>() : found->second;
}

void Plan::evaluate(NodeId node) {
    // A part of a function, such as its cold part or a run of assembly, goes with the whole.
    for (std::vector<NodeId> waiting = {node}; !waiting.empty();) {
        const NodeId part = waiting.back();
        waiting.pop_back();
        if (part == no_node || !program_.nodes[part].is_code() || nodes_[part].is_evaluated)
            continue;
        nodes_[part].is_evaluated = true;
        evaluated_bytes_ += program_.nodes[part].range.size();
        touch(part);
        for (const Edge edge : program_.incoming[part])
            if (edge.kind == EdgeKind::Jump && !program_.nodes[part].is_entry)
                waiting.push_back(edge.node);
    }
}

/// oneDNN asks about the CPU in hundreds of long functions, which only generate code.
bool Plan::is_worth_following(NodeId node) const {
    constexpr uint64_t longest_getter = 512;
    return nodes_[node].is_evaluated || nodes_[node].is_near_fault ||
           program_.nodes[node].range.size() <= longest_getter;
}

bool Plan::has_room_for(NodeId node) const {
    // A byte takes about a dozen steps.
    constexpr uint64_t most_bytes = 1'200'000, longest = 64'000;
    // NumPy fills its tables with a thousand kernels in one function, which is longer than that.
    constexpr uint64_t bytes_per_kernel = 1000;
    return evaluated_bytes_ < most_bytes &&
           program_.nodes[node].range.size() <=
               std::max(longest, bytes_per_kernel * nodes_[node].kernel_count);
}

void Plan::note_use_of_kernel(NodeId user) {
    if (nodes_[user].kernel_count < UINT16_MAX) nodes_[user].kernel_count++;
}

void Plan::follow(NodeId node) {
    // Faiss tests its level in hundreds of long functions, and has a kernel in each.
    constexpr uint64_t most_bytes_at_once = 400'000, longest_after_that = 1024;
    if (node == no_node || nodes_[node].is_evaluated) return;
    const uint64_t size = program_.nodes[node].range.size();
    if (is_worth_following(node) && has_room_for(node) &&
        (size <= longest_after_that || followed_bytes_ + size <= most_bytes_at_once)) {
        followed_bytes_ += size;
        return evaluate(node);
    }
    if (!nodes_[node].is_deferred) deferred_.push_back(node);
    nodes_[node].is_deferred = true;
}

void Plan::follow_further(uint64_t most_bytes) {
    std::erase_if(deferred_, [&](NodeId node) { return nodes_[node].is_evaluated; });
    std::ranges::sort(deferred_, {}, [&](NodeId node) {
        return std::pair(program_.nodes[node].range.size(), node);
    });
    uint64_t bytes = 0;
    for (size_t index = 0;
         index < deferred_.size() && bytes < most_bytes && has_room_for(deferred_[index]);
         index++) {
        bytes += program_.nodes[deferred_[index]].range.size();
        evaluate(deferred_[index]);
    }
}

void Plan::restrict(uint32_t module, CpuSet cpus) {
    if (cpus.includes(cpus_[module])) return;
    cpus_[module] &= cpus;
    for (NodeId node = program_.modules[module].first_node;
         node < program_.modules[module].end_node; node++)
        if (nodes_[node].is_evaluated) touch(node);
    version_++;
}

void Plan::make_aware(NodeId node) {
    if (nodes_[node].is_aware) return;
    nodes_[node].is_aware = true;
    evaluate(node);
    touch(node);
}

void Plan::note_filling_in(NodeId node, unsigned argument) {
    make_aware(node);
    make_sensitive(node, argument);
    // Its callers may be of any length, as the one that makes a codec's context is.
    constexpr size_t most_callers = 16;
    if (program_.incoming[node].size() <= most_callers)
        evaluate_callers(node);
    else
        follow_to_callers(node);
    if (nodes_[node].fills_in_answers) return;
    nodes_[node].fills_in_answers = true;
    touch(node);
}

void Plan::evaluate_callers(NodeId node) {
    if (nodes_[node].has_evaluated_callers) return;
    nodes_[node].has_evaluated_callers = true;
    for (const Edge edge : program_.incoming[node])
        if (edge.kind == EdgeKind::Call || edge.kind == EdgeKind::Jump)
            has_room_for(edge.node) ? evaluate(edge.node) : follow(edge.node);
}

void Plan::follow_to_callers(NodeId node) {
    if (nodes_[node].has_followed_callers) return;
    nodes_[node].has_followed_callers = true;
    for (const Edge edge : program_.incoming[node])
        if (edge.kind == EdgeKind::Call || edge.kind == EdgeKind::Jump) follow(edge.node);
}

void Plan::make_sensitive(NodeId node, unsigned argument) {
    if ((nodes_[node].sensitive_arguments >> argument & 1) != 0) return;
    nodes_[node].sensitive_arguments |= 1 << argument;
    evaluate(node);
    touch(node);
}

void Plan::add_tracked(Range range) {
    for (const Range part : tracked_in(range)) {
        range = {std::min(range.start, part.start), std::max(range.end, part.end)};
        tracked_.erase(part.start);
    }
    tracked_[range.start] = range.end;
}

bool Plan::can_track(Range range) const {
    // oneDNN takes the address of its record of the CPU in 20 MB of code.
    constexpr uint64_t most_bytes = 2'000'000;
    const auto [known, is_new] = trackable_.try_emplace(range, false);
    if (!is_new) return known->second;
    std::set<NodeId> users;
    program_.for_each_access(range, [&](const StaticAccess& access) {
        if (access.is_store) users.insert(access.node);
    });
    if (const NodeId node = program_.node_at(range.start); node != no_node)
        for (const NodeId taker : takers_of(node, range))
            users.insert(taker);
    uint64_t bytes = 0;
    for (const NodeId user : users)
        bytes += program_.nodes[user].range.size();
    return known->second = bytes <= most_bytes;
}

void Plan::track(Range range) {
    if (is_tracked(range) || !can_track(range)) return;
    add_tracked(range);
    program_.for_each_access(range, [&](const StaticAccess& access) {
        access.is_store ? evaluate(access.node) : follow(access.node);
    });
    for (Address address = range.start; address < range.end;) {
        const NodeId node = program_.node_at(address);
        if (node == no_node) break;
        touch(node);
        evaluate_takers(node, range);
        address = program_.nodes[node].range.end;
    }
}

void Plan::track_answer(Range range) {
    if (!can_track(range)) return;
    track(range);
    const NodeId node = program_.node_at(range.start);
    // The rest of a short array of features holds those that no CPU has, and groups of features.
    constexpr uint64_t longest_array = 256;
    if (node != no_node && program_.nodes[node].has_known_size &&
        program_.nodes[node].range.size() <= longest_array && range.size() == 1)
        track(program_.nodes[node].range);
    if (node == no_node || !answers_.insert(range.start).second) return;
    touch(node);
    // A store may run into it from another part of its object.
    for (const NodeId part : program_.nodes_in(program_.possible_object(range.start)))
        for (const NodeId taker : takers_of(part, {}))
            if (may_be_part_of(part, range, taker)) follow(taker);
}

/// Where an address is taken between the two, that is judged by the code that uses each. The
/// functions of a source file lie together, so what only distant functions name is another object.
bool Plan::may_be_part_of(NodeId object, Range variable, NodeId user) const {
    if (object == no_node || program_.nodes[object].has_known_size ||
        program_.nodes[object].range.overlaps(variable))
        return true;
    std::vector<NodeId> takers = takers_of(object, {});
    if (contains(takers, user)) takers = {user};
    return takers.empty() || std::ranges::any_of(takers, [&](NodeId taker) {
               return may_be_used_near(variable, taker);
           });
}

bool Plan::may_be_used_near(Range variable, NodeId code) const {
    constexpr uint64_t farthest = 8 << 10;
    const Range place = program_.nodes[code].range;
    bool is_named = false, is_named_nearby = false;
    program_.for_each_access(variable, [&](const StaticAccess& access) {
        const Range user = program_.nodes[access.node].range;
        is_named = true;
        is_named_nearby |= place.overlaps({user.start - farthest, user.end + farthest});
    });
    return is_named_nearby || !is_named;
}

size_t Plan::user_count(Range variable) const {
    const NodeId node = program_.node_at(variable.start);
    size_t count = node == no_node ? 0 : program_.incoming[node].size();
    program_.for_each_access(variable, [&](const StaticAccess&) { count++; });
    return count;
}

bool Plan::leads_to_answers(Address address) const {
    const auto next = answers_.lower_bound(address);
    return next != answers_.end() && *next >> module_shift == address >> module_shift &&
           object_at(address).contains(*next);
}

std::vector<NodeId> Plan::takers_of(NodeId node, Range addresses, unsigned depth) const {
    std::vector<NodeId> takers;
    // As in  static struct option options[] = {{"avx2", &has_avx2}},  which a module's table lists.
    constexpr unsigned deepest = 2;
    for (const Edge edge : program_.incoming[node]) {
        const Range reached = object_at(program_.nodes[node].range.start + edge.offset);
        if (reached.end <= addresses.start) continue;
        if (edge.kind == EdgeKind::Take) takers.push_back(edge.node);
        if (edge.kind == EdgeKind::Point && depth < deepest && edge.node != node)
            for (const NodeId taker : takers_of(edge.node, {}, depth + 1))
                takers.push_back(taker);
    }
    return takers;
}

void Plan::evaluate_takers(NodeId node, Range addresses, unsigned depth) {
    for (const NodeId taker : takers_of(node, addresses, depth))
        evaluate(taker);
}

void Plan::order(Address variable) {
    if (ordered_.insert(variable).second) version_++;
}

void Plan::track_field(Range range, FieldStart start) {
    for (Address byte = range.start; byte < range.end; byte++) {
        FieldStart& known = field_starts_[byte];
        if (start > known) version_++;
        known = std::max(known, start);
    }
    if (is_tracked(range)) return;
    add_tracked(range);
    version_++;
}

void Plan::add_field_access(Access access, Address place) {
    std::vector<Address>& places = field_accesses_[access];
    if (contains(places, place)) return;
    places.push_back(place);
    const NodeId node = program_.node_at(access.instruction);
    evaluate(node);
    nodes_[node].fields_version = ++version_;
}

void Plan::assume(const Assumptions& assumptions) {
    assumptions_ = assumptions;
    version_++;
    for (NodeId number = 0; number < program_.external_names.size(); number++)
        if (reads_environment(program_.external_names[number]))
            touch(program_.first_external + number);
}

} // namespace simdwheel
