#include "heap/closure.h"

#include <utility>

#include "support/trace.h"

namespace simdwheel {
namespace {

bool allocates_uninitialised(std::string_view name) {
    constexpr std::array<std::string_view, 8> names = {
        "malloc",   "realloc",      "aligned_alloc",   "_aligned_malloc",
        "memalign", "PyMem_Malloc", "PyMem_RawMalloc", "PyObject_Malloc"};
    return contains(names, name) || name.starts_with("_Znw") || name.starts_with("_Zna");
}

/// Whether a function of the program only returns what an allocator gave it, as Rust's __rust_alloc
/// does. Each call of it makes a new object.
bool wraps_allocator(FlowGraph& flows, Address function, bool is_uninitialised,
                     unsigned depth = 0) {
    constexpr uint64_t longest = 128;
    constexpr unsigned deepest = 3;
    const Program& program = flows.program();
    if (depth == deepest || !flows.is_own_code(function) ||
        program.nodes[program.node_at(function)].range.size() > longest)
        return false;
    const PointerFlow& flow = flows.flow_of(function);
    const auto is_in_frame = [](const FlowAccess& access) {
        return access.base.root == PointerFlow::frame;
    };
    const auto allocates = [&](const FlowCall& call) {
        const std::string_view name = program.external_name(call.callee);
        // What realloc returns is an old object.
        return (allocates_uninitialised(name) && name != "realloc") || name == "posix_memalign" ||
               (name == "calloc" && !is_uninitialised) ||
               wraps_allocator(flows, call.callee, is_uninitialised, depth + 1);
    };
    const auto is_from_caller = [&](Term term) {
        const RootKind kind = flow.roots[term.root].kind;
        return kind == RootKind::Parameter || kind == RootKind::Static;
    };
    const auto returns_old_object = [&](const std::pair<RootId, Term>& merge) {
        return contains(flow.returned, Term{merge.first}) && is_from_caller(merge.second);
    };
    return !flow.calls.empty() && std::ranges::all_of(flow.accesses, is_in_frame) &&
           std::ranges::all_of(flow.calls, allocates) &&
           std::ranges::none_of(flow.returned, is_from_caller) &&
           std::ranges::none_of(flow.merges, returns_old_object);
}

/// Whether a field may be an element of an array that a function stores to:
///
///     mov byte [rcx+rdx], 1     ; enabled[index] = true
bool may_set_as_element(const PointerFlow& flow, RootId object, int64_t field, uint64_t size) {
    constexpr uint64_t longest_array = 256;
    return std::ranges::any_of(flow.indexings, [&](const std::pair<RootId, Term>& indexing) {
        const auto& [element, array] = indexing;
        const auto may_reach_field = [&](uint32_t index) {
            const FlowAccess& store = flow.accesses[index];
            const uint64_t distance =
                static_cast<uint64_t>(field) - indexing.second.offset - store.start();
            return store.is_store && store.base.root == indexing.first && store.size == size &&
                   distance < longest_array && distance % size == 0;
        };
        return array.root == object &&
               std::ranges::any_of(flow.roots[element].accesses, may_reach_field);
    });
}

} // namespace

Path moved(Path path, int64_t distance) {
    path[0] = static_cast<int64_t>(static_cast<uint64_t>(path[0]) + distance);
    return path;
}

Path through(int64_t offset, Path path) {
    path.insert(path.begin(), offset);
    return path;
}

bool overlaps(const FlowAccess& access, int64_t start, uint64_t size) {
    return Range{0, access.size + size - 1}.contains(static_cast<uint64_t>(start) + size - 1 -
                                                     access.start());
}

Channels channels_of(const FlowGraph& flows, Address function) {
    return (flows.is_offered(function) ? User : 0) |
           (flows.is_called_indirectly(function) ? Indirect : 0);
}

Channel channel_of_result(const Program& program, const FlowCall& call) {
    const std::string_view name = program.external_name(call.callee);
    return name == "PyModule_GetState" || name == "PyType_GetModuleState" ? ModuleState : Indirect;
}

bool may_keep_pointer(const Program& program, const PointerFlow& caller, const FlowCall& call) {
    //     memory = custom.allocate ? custom.allocate(custom.opaque, size) : malloc(size);
    if (call.callee == 0) return !caller.manages_memory;
    const std::string_view name = program.external_name(call.callee);
    const bool allocates = allocates_uninitialised(name) || name == "calloc" ||
                           name == "posix_memalign" || name.ends_with("Calloc");
    const bool frees = name.ends_with("free") || name.ends_with("Free") ||
                       name.starts_with("_Zdl") || name.starts_with("_Zda");
    const bool only_reads = name.starts_with("str") || name.starts_with("mem") ||
                            name.ends_with("printf") || name.starts_with("pthread_mutex") ||
                            name.starts_with("pthread_cond");
    return !allocates && !frees && !only_reads;
}

bool leaves_uninitialised(FlowGraph& flows, Address function) {
    const std::string_view name = flows.program().external_name(function);
    return (allocates_uninitialised(name) && name != "realloc") ||
           wraps_allocator(flows, function, true);
}

void Layout::add(const PointerFlow& flow, RootId root, int64_t field, unsigned word_size) {
    for (const uint32_t index : flow.roots[root].accesses) {
        const FlowAccess& access = flow.accesses[index];
        if (access.base.root != root || access.size > word_size ||
            access.start() < -largest_object || access.start() > largest_object)
            continue;
        const Root& value = flow.roots[access.value.root];
        const bool is_pointer = value.kind == RootKind::Static ||
                                (value.kind != RootKind::Number && value.is_dereferenced);
        if (access.size < word_size)
            numbers.insert(access.start() - field);
        else if (is_pointer)
            pointers.insert(access.start() - field);
        if (access.start() >= first_distinctive_offset) distinctive.insert(access.start() - field);
    }
}

bool Layout::conflicts_with(const Layout& other, int64_t word_size) const {
    const auto covers = [&](const std::set<int64_t>& starts, const std::set<int64_t>& smaller) {
        return std::ranges::any_of(starts, [&](int64_t start) {
            return smaller.lower_bound(start) != smaller.lower_bound(start + word_size);
        });
    };
    return covers(pointers, other.numbers) || covers(other.pointers, numbers);
}

void Closure::count_step() {
    // A search that has confused its object with buffers would else cover the whole program.
    constexpr size_t most_steps = 1'500'000;
    flows_.count_steps(4);
    if (++steps_ > most_steps) throw TooComplex{"its object goes to too many places"};
}

void Closure::add(Member member) {
    // A pointer that steps through an array would come round with ever new offsets.
    constexpr unsigned most_paths = 24;
    constexpr int64_t largest_header = 256;
    const RootId root = member.holder.root;
    if (root == PointerFlow::number || members_.contains(member)) return;
    if (root > PointerFlow::frame &&
        (member.path[0] < -largest_header || member.path[0] >= largest_object ||
         ++path_counts_[member.holder] > most_paths))
        return;
    count_step();
    members_.insert(member);
    if (is_tracing() && trace_setting() == std::string_view("heap"))
        trace("    leads to root ", root, " in ", program_.label_of(member.holder.function), ": ",
              member.path[0], " ", member.path.back());
    waiting_.push_back(std::move(member));
}

bool Closure::contains(Holder holder, const Path& path) const {
    for (auto each = members_.lower_bound({holder, path, Scope::Passed, 0});
         each != members_.end() && each->holder == holder && each->path == path; ++each)
        if (!each->is_indexed) return true;
    return false;
}

bool Closure::has_other_offset(Holder holder, int64_t offset) const {
    bool has_other = false;
    for (auto each = members_.lower_bound({holder, {}, Scope::Passed, 0});
         each != members_.end() && each->holder == holder; ++each) {
        if (each->path.size() != 1) continue;
        if (each->path[0] == offset) return false;
        has_other = true;
    }
    return has_other;
}

std::set<std::pair<Holder, int64_t>> Closure::pointers() const {
    std::set<std::pair<Holder, int64_t>> found;
    for (const Member& member : members_)
        if (member.path.size() == 1 && member.holder.root > PointerFlow::frame)
            found.emplace(member.holder, member.path[0]);
    return found;
}

uint64_t Closure::distance_from(Address function) const {
    const auto after = members_.lower_bound({{function, 0}, {}, Scope::Passed, 0});
    uint64_t distance = after == members_.end() ? UINT64_MAX : after->holder.function - function;
    if (after != members_.begin())
        distance = std::min(distance, function - std::prev(after)->holder.function);
    return distance;
}

bool Closure::is_near(Address function) const {
    constexpr uint64_t farthest = 128 << 10;
    return distance_from(function) <= farthest;
}

void Closure::complete() {
    while (!waiting_.empty()) {
        const Member member = std::move(waiting_.back());
        waiting_.pop_back();
        visit(member);
    }
}

void Closure::follow_containers() {
    follows_containers_ = true;
    // Those that were visited before now also lead to their other elements.
    std::ranges::copy_if(members_, std::back_inserter(waiting_), [&](const Member& member) {
        return flows_.flow_of(member.holder.function).roots[member.holder.root].is_stepped;
    });
    for (Member& container : std::exchange(containers_, {}))
        add(std::move(container));
}

void Closure::stop_at_containers() {
    for (const Member& container : containers_)
        add_port(container.path);
    stops_at_containers_ = true;
}

/// The member's holder gets its value from this term.
void Closure::add_source(const Member& member, Address function, Term term, Scope scope) {
    add(member.at({function, term.root}, moved(member.path, term.offset), scope, true));
}

/// A term of the member's holder goes to this root.
void Closure::add_copy(const Member& member, Term term, Holder holder, Scope scope) {
    add(member.at(holder, moved(member.path, -term.offset), scope, false));
}

void Closure::add_port(const Path& path, Channels channels) {
    if (is_tracing() && trace_setting() == std::string_view("heap") && channels != 0)
        trace("  it goes out by a port");
    if (channels != 0 && path[0] >= 0 && path[0] < largest_object) ports[path] |= channels;
}

/// Whether a pointer that is derived from the holder may be used to get to the field. One to a
/// member, or to a local variable, may only if that is a struct which holds the field. That is
/// taken to be so if the field is near, or if some code uses a field at that very distance.
bool Closure::can_reach(const Member& member, Term pointer) {
    constexpr int64_t near = 64;
    if (pointer.offset == INT64_MIN) return false;
    const int64_t distance = moved(member.path, -pointer.offset)[0];
    if (distance < 0 || distance >= largest_object) return false;
    if (member.holder.root == PointerFlow::absolute &&
        program_.node_at(pointer.offset) != program_.node_at(member.path[0]))
        return false;
    if ((pointer.offset == 0 && member.holder.root > PointerFlow::frame) || distance < near)
        return true;
    if (member.holder.root == PointerFlow::frame && member.path.size() > 1) return false;
    return flows_.is_offset_used(module_, distance,
                                 member.path.size() == 1 ? size_ : program_.word_size());
}

Closure::Callers Closure::callers_in_scope(const Member& member) {
    if (member.scope != Scope::Any) return entered_from_[member.holder.function];
    Callers sites;
    for (const CallSite site : flows_.calls_of(member.holder.function))
        sites.emplace_back(site, Scope::Any);
    return sites;
}

void Closure::enter(const Member& caller, const FlowCall& call) {
    Callers& sites = entered_from_[call.callee];
    if (std::ranges::any_of(sites, [&](auto& site) {
            return site.first.call == &call && site.second == caller.scope;
        }))
        return;
    sites.push_back({{caller.holder.function, &call}, caller.scope});
    // What the callee is known to return, or to take from its callers, applies to this one too.
    const PointerFlow& flow = flows_.flow_of(call.callee);
    for (auto each = members_.lower_bound({{call.callee, 0}, {}, Scope::Passed, 0});
         each != members_.end() && each->holder.function == call.callee; ++each) {
        const bool is_returned =
            std::ranges::count(flow.returned, each->holder.root, &Term::root) != 0;
        const bool is_taken = each->scope == Scope::Returned &&
                              flow.roots[each->holder.root].kind == RootKind::Parameter;
        if (each->scope == Scope::Any || !(is_returned || is_taken)) continue;
        count_step();
        waiting_.push_back(*each);
    }
}

void Closure::visit(const Member& member) {
    const Holder holder = member.holder;
    const PointerFlow& flow = flows_.flow_of(holder.function);
    const Root& root = flow.roots[holder.root];
    if (is_tracing() && trace_setting() == std::string_view("heap"))
        trace("  root ", holder.root, " of kind ", static_cast<int>(root.kind), " in ",
              program_.label_of(holder.function), member.is_sought() ? ", sought: " : ": ",
              member.path[0], " ", member.path.back());
    flows_.count_steps((root.merges.size() + root.accesses.size() + 4 * root.calls.size()) / 4);
    if (member.is_sought()) visit_source(member, flow);
    for (const uint32_t index : root.merges) {
        const auto& [merged, term] = flow.merges[index];
        if (merged == term.root) continue;
        if (merged == holder.root && member.is_sought())
            add_source(member, holder.function, term, member.scope);
        if (term.root == holder.root && can_reach(member, term))
            add_copy(member, term, {holder.function, merged}, member.scope);
    }
    // std::vector constructs a new element at  storage + count.
    if (follows_containers_ && member.path.size() == 1 && root.is_stepped && !member.is_indexed)
        for (const auto& [element, array] : flow.indexings)
            if (array == Term{holder.root})
                add({{holder.function, element}, member.path, member.scope, 0, true});
    for (const uint32_t index : root.accesses) {
        const FlowAccess& access = flow.accesses[index];
        if (access.base.root == holder.root) visit_access(member, access);
        // A pointer that an object holds into itself is one to a member, such as a buffer.
        if (access.is_store && access.value.root == holder.root && !member.is_indexed &&
            (access.base.root != holder.root || holder.root <= PointerFlow::frame) &&
            can_reach(member, access.value))
            visit_container(member, access, moved(member.path, -access.value.offset));
    }
    for (const uint32_t call : root.calls)
        for (unsigned index = 0; index < PointerFlow::parameter_count; index++)
            if (flow.calls[call].arguments[index].root == holder.root)
                visit_argument(member, flow.calls[call], index);
    for (const Term term : flow.returned) {
        if (term.root != holder.root || member.is_indexed || !can_reach(member, term)) continue;
        if (member.scope == Scope::Any)
            add_port(moved(member.path, -term.offset), channels_of(flows_, holder.function));
        for (const auto& [site, scope] : callers_in_scope(member))
            add_copy(member, term, {site.caller, site.call->result}, scope);
    }
    if (member.path.size() == 1 && holder.root > PointerFlow::frame && !member.is_indexed) {
        layout.add(flow, holder.root, member.path[0], program_.word_size());
        if (root.may_set_by_offset(member.path[0], size_) ||
            may_set_as_element(flow, holder.root, member.path[0], size_))
            throw TooComplex{"it may be set by its offset"};
    }
}

/// Follows the object back to where its root gets it.
void Closure::visit_source(const Member& member, const PointerFlow& flow) {
    const Path& path = member.path;
    const Root& root = flow.roots[member.holder.root];
    is_allocated |= root.kind == RootKind::Result && path.size() == 1 &&
                    (!flows_.is_own_code(flow.calls.at(root.index).callee) ||
                     wraps_allocator(flows_, flow.calls[root.index].callee, false));
    is_on_stack |= root.kind == RootKind::Frame && path.size() == 1;
    if (root.kind == RootKind::Parameter && member.scope != Scope::Passed) {
        if (member.scope == Scope::Any) add_port(path, channels_of(flows_, member.holder.function));
        for (const auto& [site, scope] : callers_in_scope(member))
            add_source(member, site.caller, site.call->arguments[root.index], scope);
    } else if (root.kind == RootKind::Result &&
               wraps_allocator(flows_, flow.calls.at(root.index).callee, false)) {
        uses.note_clearing(path.size() == 1 &&
                           !wraps_allocator(flows_, flow.calls[root.index].callee, true));
    } else if (root.kind == RootKind::Result &&
               flows_.is_own_code(flow.calls.at(root.index).callee)) {
        const FlowCall& call = flow.calls[root.index];
        enter(member, call);
        for (const Term term : flows_.flow_of(call.callee).returned)
            add_source(member, call.callee, term, Scope::Returned);
    } else if (root.kind == RootKind::Result) {
        const FlowCall& call = flow.calls[root.index];
        uses.note_clearing(path.size() == 1 &&
                           !allocates_uninitialised(program_.external_name(call.callee)));
        if (may_keep_pointer(program_, flow, call))
            add_port(path, channel_of_result(program_, call));
    } else if (root.kind == RootKind::Loaded) {
        visit_container(member, flow.accesses.at(root.index), path);
    } else if (root.kind == RootKind::Computed) {
        add_port(path);
        // In an array of pointers, the element may be read at any other offset.
        add_port({path.back()});
    } else if (root.kind == RootKind::Static) {
        const Module* module = program_.module_at(path[0]);
        if (module == nullptr) return add_port({path.back()});
        const NodeId node = program_.node_at(path[0]);
        if (node == no_node || program_.nodes[node].is_code()) return;
        if (path.size() == 1 && module->image.number_at(path[0], static_cast<unsigned>(size_)) != 0)
            throw TooComplex{"its object may be a static variable that does not start as zero"};
        uses.note_clearing(path.size() == 1);
        for (const Address user : flows_.users_of(path[0]))
            add(member.at({user, PointerFlow::absolute}, path, Scope::Any, false));
    }
}

/// The access loads or stores the pointer from which `path` starts.
void Closure::visit_container(const Member& member, const FlowAccess& access, const Path& path) {
    // As in  self->context->field.  From further out, the object comes back in by a port.
    constexpr size_t longest_path = 2;
    if (path.size() == longest_path) return add_port(path);
    const auto sought = static_cast<uint8_t>((access.is_store ? 0 : 2) | 1);
    Member container = {{member.holder.function, access.base.root},
                        through(access.start(), path),
                        member.scope == Scope::Passed ? Scope::Returned : member.scope,
                        sought};
    if (follows_containers_ || access.base.root <= PointerFlow::frame)
        return add(std::move(container));
    if (stops_at_containers_) return add_port(container.path);
    containers_.push_back(std::move(container));
}

void Closure::visit_access(const Member& member, const FlowAccess& access) {
    const auto& [holder, path, scope, sought, is_indexed] = member;
    const Scope outward = scope == Scope::Passed ? Scope::Returned : scope;
    if (path.size() == 1) {
        // An object that holds the address of a function is passed to it, as a closure is.
        if (const NodeId stored = access.value.root == PointerFlow::absolute
                                      ? program_.node_at(access.value.offset)
                                      : no_node;
            access.is_store && holder.root > PointerFlow::frame && stored != no_node &&
            program_.nodes[stored].is_code())
            add_port(path);
        // The interpreter knows the frame and the static variables better than a field can.
        if (!overlaps(access, path[0], size_) ||
            (!access.is_store && (holder.root <= PointerFlow::frame || is_indexed)))
            return;
        // A load that is left out is merely unknown. One that treats the object as an array is.
        const bool is_member =
            access.size <= program_.word_size() || access.is_copied || access.other_side;
        if (!access.is_store &&
            (!is_member || (access.is_in_tight_loop && access.start() != path[0])))
            return;
        uses.accesses.insert({{access.instruction, access.is_store}, path[0] - access.base.offset});
        if (holder.root > PointerFlow::frame && !is_indexed) offsets.insert(path[0]);
        // A load is given the field's values wherever its pointer comes from, so all of those
        // count.
        if (!access.is_store && !is_only_onward_) add({holder, path});
    } else if (access.other_side && overlaps(access, path[0], 1)) {
        if (access.is_store && (sought & 2) == 0) return;
        add(member.at({holder.function, access.other_side->root},
                      moved(moved(path, access.other_side->offset), -access.start()), outward,
                      true));
    } else if (access.start() == path[0]) {
        const Member inner = {
            holder, {path.begin() + 1, path.end()}, scope, static_cast<uint8_t>(sought >> 1)};
        if (!access.is_store)
            add_copy(inner, {}, {holder.function, access.value.root}, scope);
        else if (inner.is_sought())
            add_source(inner, holder.function, access.value, outward);
    }
}

void Closure::visit_argument(const Member& member, const FlowCall& call, unsigned index) {
    if (!can_reach(member, call.arguments[index])) return;
    if (flows_.is_own_code(call.callee)) {
        enter(member, call);
        return add_copy(member, call.arguments[index], {call.callee, PointerFlow::parameter(index)},
                        Scope::Passed);
    }
    if (member.is_indexed) return;
    // A pointer to a local variable is mostly for a result. A thread is given its job so.
    const Path path = moved(member.path, -call.arguments[index].offset);
    const std::string_view name = program_.external_name(call.callee);
    // The thread gets whatever object this call may be given, so all of those count.
    if (is_start_of_thread(name))
        add({member.holder, member.path, Scope::Any,
             static_cast<uint8_t>((1U << member.path.size()) - 1)});
    if (!may_keep_pointer(program_, flows_.flow_of(member.holder.function), call)) return;
    if (member.holder.root == PointerFlow::frame && call.callee != 0 && !is_start_of_thread(name)) {
        if (path.size() > 1 && path[0] == 0) add_port({path.begin() + 1, path.end()});
    } else {
        add_port(path);
    }
}

} // namespace simdwheel
