#include "heap/origins.h"

#include "support/trace.h"

namespace simdwheel {
namespace {

/// All that a term may be, where paths have met.
std::vector<Term> alternatives_of(const PointerFlow& flow, Term term) {
    constexpr size_t most_terms = 64;
    std::vector<Term> terms = {term};
    for (size_t next = 0; next < terms.size() && next < most_terms; next++) {
        const Term merged = terms[next];
        for (const uint32_t index : flow.roots[merged.root].merges) {
            const auto& [to, from] = flow.merges[index];
            const bool is_new = from.root == PointerFlow::absolute ||
                                std::ranges::count(terms, from.root, &Term::root) == 0;
            if (to == merged.root && is_new)
                terms.push_back({from.root, moved({from.offset}, merged.offset)[0]});
        }
    }
    return terms;
}

std::vector<Term> results_of(const PointerFlow& flow) {
    std::vector<Term> results;
    for (const Term returned : flow.returned)
        std::ranges::copy(alternatives_of(flow, returned), std::back_inserter(results));
    return results;
}

/// The call that gives a root, if that is one of an allocator that does not clear its memory.
const FlowCall* allocation_of(FlowGraph& flows, Holder holder) {
    const PointerFlow& flow = flows.flow_of(holder.function);
    const Root& root = flow.roots[holder.root];
    if (root.kind != RootKind::Result) return nullptr;
    const FlowCall& call = flow.calls.at(root.index);
    return leaves_uninitialised(flows, call.callee) ? &call : nullptr;
}

class OriginFinder {
public:
    OriginFinder(FlowGraph& flows, Closure& closure)
        : flows_(flows), program_(flows.program()), closure_(closure) {
        for (const auto& [holder, offset] : closure.pointers()) {
            offsets_of_[holder].insert(offset);
            if (const std::optional<int64_t> size = size_of(holder); size > offset)
                offsets_by_size_[*size].insert(offset);
        }
    }

    /// A struct may hold two of the structs with the field, which only its user shows:
    ///
    ///     run(&codec->encoder);  run(&codec->decoder);
    void add_twin_members() {
        std::set<std::set<int64_t>> layouts;
        for (const auto& [holder, offsets] : offsets_of_)
            if (offsets.size() > 1 && root_of(holder).kind == RootKind::Parameter &&
                channels_of(flows_, holder.function) != 0)
                layouts.insert(offsets);
        for (const auto& [holder, offsets] : offsets_of_) {
            if (root_of(holder).kind != RootKind::Result &&
                channels_of(flows_, holder.function) == 0)
                continue;
            for (const std::set<int64_t>& layout : layouts)
                if (std::ranges::includes(layout, offsets))
                    for (const int64_t offset : layout)
                        closure_.add({holder, {offset}});
        }
    }

    void search(Address function) {
        const PointerFlow& flow = flows_.flow_of(function);
        for (const auto& [path, channels] : Ports(closure_.ports)) {
            if (path.size() == 1 && (channels & User) != 0 && flows_.is_offered(function))
                for (const Term result : results_of(flow))
                    try_object(function, result, path[0]);
            if (path.size() != 2) continue;
            for (const FlowAccess& access : flow.accesses)
                if (access.is_store && access.start() == path[0] &&
                    is_container({function, access.base.root}, path, channels))
                    for (const Term stored : alternatives_of(flow, access.value))
                        try_object(function, stored, path[1]);
        }
    }

    /// The user may pass a preset that the library exports. `function` is any of the library's.
    void search_exports(Address function) {
        for (const Export& found : program_.module_at(function)->image.exports) {
            const NodeId node = program_.node_at(found.address);
            if (node == no_node || !program_.nodes[node].has_known_size) continue;
            const auto size = static_cast<int64_t>(program_.nodes[node].range.size());
            // A lone number has the size of too many things.
            if (size <= program_.word_size()) continue;
            for (const int64_t offset : offsets_by_size_[size])
                try_object(function, {PointerFlow::absolute, static_cast<int64_t>(found.address)},
                           offset);
        }
    }

private:
    const Root& root_of(Holder holder) const {
        return flows_.flow_of(holder.function).roots[holder.root];
    }

    std::optional<int64_t> size_of(Holder holder) const {
        const FlowCall* call = allocation_of(flows_, holder);
        if (call == nullptr) return std::nullopt;
        const Term size = call->arguments[flows_.first_parameter()];
        return size.root == PointerFlow::number ? std::optional(size.offset) : std::nullopt;
    }

    bool is_container(Holder holder, const Path& path, Channels channels) const {
        return closure_.contains(holder, path) ||
               (holder.root == PointerFlow::parameter(flows_.first_parameter()) &&
                (channels_of(flows_, holder.function) & channels) != 0);
    }

    /// Whether a static object is large enough for the field, and is no text.
    bool may_hold_field(Address object, int64_t offset) const {
        const NodeId id = program_.node_at(object);
        if (id == no_node || program_.nodes[id].kind != NodeKind::Data) return false;
        const Address field = object + offset;
        const Range extent = program_.nodes[id].is_writable && !program_.nodes[id].has_known_size
                                 ? Range{object, std::max(program_.nodes[id].range.end,
                                                          program_.possible_object(object).end)}
                                 : program_.nodes[id].range;
        return extent.contains(field) && program_.pointers_in({field, field + 1}).empty() &&
               !program_.is_text(id);
    }

    void try_object(Address function, Term object, int64_t offset) {
        if (object.offset == INT64_MIN) return;
        const Holder holder = {function, object.root};
        const Path path = moved({offset}, object.offset);
        if (object.root == PointerFlow::absolute) {
            if (may_hold_field(object.offset, offset)) closure_.add({holder, path});
            return;
        }
        //     return &presets[level];
        for (const auto& [element, array] : flows_.flow_of(function).indexings)
            if (element == object.root && array.root == PointerFlow::absolute &&
                may_hold_field(array.offset, offset))
                throw TooComplex{"its object may be a row of a static table"};
        if (const std::optional<int64_t> size = size_of(holder);
            size && offsets_by_size_[*size].contains(path[0]))
            closure_.add({holder, path});
        else if (root_of(holder).kind == RootKind::Result)
            closure_.uses.note_clearing(is_given_size(holder, path[0]));
    }

    /// Whether a call, such as one of calloc, is given the size of an object with the field.
    bool is_given_size(Holder result, int64_t offset) const {
        const FlowCall& call = flows_.flow_of(result.function).calls.at(root_of(result).index);
        const auto is_the_size = [&](Term argument) {
            const auto found = offsets_by_size_.find(argument.offset);
            return argument.root == PointerFlow::number && found != offsets_by_size_.end() &&
                   found->second.contains(offset);
        };
        return std::ranges::any_of(std::span(call.arguments).subspan(flows_.first_parameter(), 2),
                                   is_the_size);
    }

    FlowGraph& flows_;
    const Program& program_;
    Closure& closure_;
    std::map<Holder, std::set<int64_t>> offsets_of_;
    /// The field's offsets in the allocations of each size that are known to have it.
    std::map<int64_t, std::set<int64_t>> offsets_by_size_;
};

class UnsetFinder {
public:
    UnsetFinder(FlowGraph& flows, const Closure& closure) : flows_(flows), closure_(closure) {
        for (const auto& [access, distance] : closure.uses.accesses)
            if (access.is_store) stores_.insert(access.instruction);
        for (const auto& [holder, offset] : closure.pointers())
            holders_.insert(holder);
    }

    bool run() {
        bool is_any_set = false, is_any_forgotten = false;
        for (const Holder holder : holders_) {
            const FlowCall* allocation = allocation_of(flows_, holder);
            if (allocation == nullptr) continue;
            const std::set<Address> setters = setters_in(holder.function, 0);
            is_any_set |= !setters.empty();
            // Where no constructor sets the field, a function that the user calls next does.
            if ((setters.empty() && !flows_.is_offered(holder.function)) ||
                !is_returned_unset(holder.function, allocation->instruction, setters))
                continue;
            trace("  it may be left unset by ", flows_.program().label_of(holder.function));
            if (!setters.empty()) return true;
            is_any_forgotten = true;
        }
        return is_any_set && is_any_forgotten;
    }

private:
    /// The instructions of a function that may set the field, by themselves or by a call.
    std::set<Address> setters_in(Address function, unsigned depth) {
        constexpr unsigned deepest = 4;
        const PointerFlow& flow = flows_.flow_of(function);
        flows_.count_steps(flow.accesses.size() / 4 + flow.calls.size());
        std::set<Address> setters;
        for (const FlowAccess& access : flow.accesses)
            if (access.is_store && stores_.contains(access.instruction))
                setters.insert(access.instruction);
        const auto is_the_object = [&](Term argument) {
            return holders_.contains({function, argument.root});
        };
        for (const FlowCall& call : flow.calls)
            if (flows_.is_own_code(call.callee) && depth < deepest &&
                std::ranges::any_of(call.arguments, is_the_object) &&
                !setters_in(call.callee, depth + 1).empty())
                setters.insert(call.instruction);
        return setters;
    }

    bool is_returned_unset(Address function, Address allocation, const std::set<Address>& setters) {
        const PointerFlow flow = flows_.flow_avoiding(function, setters);
        return std::ranges::any_of(results_of(flow), [&](Term result) {
            const Root& root = flow.roots[result.root];
            return root.kind == RootKind::Result &&
                   flow.calls.at(root.index).instruction == allocation;
        });
    }

    FlowGraph& flows_;
    const Closure& closure_;
    std::set<Address> stores_;
    std::set<Holder> holders_;
};

} // namespace

void add_other_origins(FlowGraph& flows, Closure& closure, std::span<const Address> functions) {
    OriginFinder finder(flows, closure);
    finder.add_twin_members();
    for (const Address function : functions)
        finder.search(function);
    if (!functions.empty()) finder.search_exports(functions[0]);
    closure.complete();
}

bool has_known_origin(FlowGraph& flows, const Closure& closure) {
    return closure.is_on_stack || std::ranges::any_of(closure.pointers(), [&](const auto& pointer) {
               return allocation_of(flows, pointer.first) != nullptr;
           });
}

bool may_stay_unset(FlowGraph& flows, const Closure& closure) {
    return UnsetFinder(flows, closure).run();
}

} // namespace simdwheel
