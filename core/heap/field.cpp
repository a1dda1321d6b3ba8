#include "heap/field.h"

#include "heap/arrivals.h"
#include "heap/origins.h"
#include "heap/overwrites.h"
#include "program/python_methods.h"
#include "support/text.h"
#include "support/trace.h"

namespace simdwheel {
namespace {

/// What a search from one access finds out about its object.
struct Likeness {
    /// It may come by a path that ends as one of the closure's ports does.
    bool may_share_port = false;
    /// It surely comes by one of those ports.
    bool shares_port = false;
    /// It is new, and goes out by one of those ports, as the object of a second constructor does.
    bool leaves_by_port = false;
    /// It is a member of an object that has the field, and so is of another type.
    bool is_member = false;
    /// The distinctive offsets at which both it and the field's objects are used.
    std::set<int64_t> shared_offsets;
    /// All of its own.
    std::set<int64_t> offsets;
    std::set<std::pair<Holder, Path>> seen;
};

class FieldFinder {
public:
    FieldFinder(FlowGraph& flows, Holder holder, uint64_t size)
        : flows_(flows), program_(flows.program()), size_(size),
          module_(program_.nodes[program_.node_at(holder.function)].module),
          closure_(flows, module_, size) {}

    FieldUses run(Holder holder, int64_t offset) {
        // A large struct is known by its layout. A small one is known only by what points to it.
        constexpr size_t least_offsets_of_large = 8;
        closure_.add({holder, {offset}});
        closure_.complete();
        is_large_ = closure_.layout.distinctive.size() >= least_offsets_of_large;
        is_large_ ? closure_.stop_at_containers() : closure_.follow_containers();
        closure_.complete();
        // What is matched by one port must not bring more, or all types would soon be one.
        ports_ = closure_.ports;
        layout_ = closure_.layout;
        for (const auto& [path, channels] : ports_)
            if (!is_large_ && path.back() >= 0) closure_.offsets.insert(path.back());
        if (!ports_.empty()) try_arrivals(offset);
        for (std::set<int64_t> tried; !ports_.empty() && tried != closure_.offsets;) {
            std::set<int64_t> offsets;
            std::ranges::set_difference(closure_.offsets, tried,
                                        std::inserter(offsets, offsets.end()));
            tried = closure_.offsets;
            for (const int64_t each : offsets)
                try_accesses_at(each);
        }
        if (!ports_.empty()) add_other_origins(flows_, closure_, nearby_functions());
        if (may_stay_unset(flows_, closure_)) throw TooComplex{"it may be left unset"};
        for (const auto& [path, channels] : ports_)
            if (path.size() == 1 && (channels & Indirect) != 0 &&
                has_writable_member_at(program_, program_.modules[module_], path[0]))
                throw TooComplex{"Python may set it as an attribute"};
        for (const auto& [pointer, distance] : closure_.pointers()) {
            // The search for a large struct goes so far that it takes in some buffers too.
            if (!is_large_ || !flows_.flow_of(pointer.function).roots[pointer.root].is_stepped)
                allow_for(find_overwrites(flows_, {pointer, distance, offset, true, is_large_}),
                          pointer);
        }
        if (closure_.uses.start == FieldStart::Uninitialised && !has_known_origin(flows_, closure_))
            closure_.uses.start = FieldStart::Unknown;
        return std::move(closure_.uses);
    }

private:
    std::vector<Address> nearby_functions() const {
        std::vector<Address> functions = flows_.functions_of(module_);
        std::erase_if(functions, [&](Address function) { return !closure_.is_near(function); });
        return functions;
    }

    std::set<Address> nearest_of(const std::set<Address>& functions) const {
        constexpr size_t count = 1000;
        std::vector<std::pair<uint64_t, Address>> by_distance;
        by_distance.reserve(functions.size());
        for (const Address function : functions)
            by_distance.emplace_back(closure_.distance_from(function), function);
        std::ranges::sort(by_distance);
        std::set<Address> nearest;
        for (size_t index = 0; index < count; index++)
            nearest.insert(by_distance[index].second);
        return nearest;
    }

    void allow_for(Overwrites overwrites, Holder holder) {
        if (overwrites.may_replace) {
            trace("  a copy may run over it in ", program_.label_of(holder.function));
            throw TooComplex{"its whole object may be overwritten"};
        }
        closure_.uses.note_clearing(overwrites.may_clear);
    }

    /// `offset_in_object` is that of the field from the start of its object.
    void try_arrivals(int64_t offset_in_object) {
        ArrivalFinder arrivals(flows_, ports_, layout_, size_);
        for (const Address function : nearby_functions()) {
            arrivals.search_from(function);
            try_copies_to_new_objects(function);
        }
        for (const auto& [holder, offset] : arrivals.set_by_offset()) {
            Likeness likeness;
            if (trace_back(holder, {offset}, likeness, 0) && !is_other_struct(holder, likeness))
                throw TooComplex{"it may be set by its offset"};
        }
        for (const auto& [holder, offset] : arrivals.objects()) {
            const Overwrites overwrites =
                find_overwrites(flows_, {holder, offset, offset_in_object, false, is_large_});
            Likeness likeness;
            if ((overwrites.may_clear || overwrites.may_replace) &&
                trace_back(holder, {offset}, likeness, 0) && !likeness.is_member &&
                !is_other_struct(holder, likeness))
                allow_for(overwrites, holder);
        }
        for (const auto& [holder, offset, access] : arrivals.found()) {
            Likeness likeness;
            if (closure_.contains(holder, {offset}) || !trace_back(holder, {offset}, likeness, 0) ||
                likeness.is_member)
                continue;
            likeness.shares_port = likeness.may_share_port = true;
            match(holder, offset, *access, likeness, false);
        }
    }

    /// A second constructor may fill its object with one long copy, and so show no offset at all.
    /// Rust's `Box::new` does:
    ///
    ///     call __rust_alloc;  mov rdi, rax;  lea rsi, [rsp+8];  mov edx, 312;  call memcpy
    void try_copies_to_new_objects(Address function) {
        const PointerFlow& flow = flows_.flow_of(function);
        for (const FlowAccess& access : flow.accesses) {
            const Holder holder = {function, access.base.root};
            if (!access.is_store || !access.other_side ||
                flow.roots[holder.root].kind != RootKind::Result)
                continue;
            for (const int64_t offset : std::set<int64_t>(closure_.offsets))
                try_access(holder, offset, access, false);
        }
    }

    /// Such an element is no field of another size in an object that was allocated:
    ///
    ///     add [counts + 4*rax], ebx
    bool is_count_in_static_array(Holder holder, const FlowAccess& access) const {
        const PointerFlow& flow = flows_.flow_of(holder.function);
        if (!closure_.is_allocated || access.size == size_ || !access.is_store) return false;
        const auto array_of = [&](RootId element) {
            const auto found =
                std::ranges::find(flow.indexings, element, &std::pair<RootId, Term>::first);
            return found == flow.indexings.end() ? Term() : found->second;
        };
        const Term array = array_of(holder.root);
        return array.root == PointerFlow::absolute &&
               std::ranges::any_of(flow.accesses, [&](const FlowAccess& load) {
                   return !load.is_store && load.start() == access.start() &&
                          load.size == access.size && array_of(load.base.root) == array;
               });
    }

    void try_access(Holder holder, int64_t offset, const FlowAccess& access, bool is_distinctive) {
        if (holder.root <= PointerFlow::frame || !overlaps(access, offset, size_) ||
            closure_.contains(holder, {offset}) || is_count_in_static_array(holder, access))
            return;
        Likeness likeness;
        if (trace_back(holder, {offset}, likeness, 0) && !likeness.is_member)
            match(holder, offset, access, likeness, is_distinctive);
    }

    void try_accesses_at(int64_t offset) {
        // An offset that more functions use than this is no sign of a type, and takes long to try.
        constexpr size_t most_functions = 3000, most_for_distinctive = 100;
        std::set<Address> functions = flows_.accessors_at(module_, {offset}, size_);
        if (functions.size() > most_functions && is_large_) functions = nearest_of(functions);
        if (functions.size() > most_functions)
            throw TooComplex{"too many functions use its offset"};
        const bool is_distinctive =
            offset >= 4 * first_distinctive_offset && functions.size() <= most_for_distinctive;
        for (const Address function : functions)
            for (const FlowAccess& access : flows_.flow_of(function).accesses)
                try_access({function, access.base.root}, offset, access, is_distinctive);
    }

    /// Code that uses several members of a large struct uses some that lie far into it.
    bool is_other_struct(Holder holder, const Likeness& likeness) {
        constexpr size_t most_accesses_of_accessor = 2;
        const Root& root = flows_.flow_of(holder.function).roots[holder.root];
        return is_large_ && likeness.shared_offsets.empty() &&
               root.accesses.size() > most_accesses_of_accessor;
    }

    /// A store that is wrongly taken in costs precision, but a load would be given wrong values. So
    /// a store needs less to count.
    void match(Holder holder, int64_t offset, const FlowAccess& access, const Likeness& likeness,
               bool is_distinctive) {
        constexpr size_t least_shared_offsets = 3;
        const bool is_the_field = access.start() == offset && access.size <= size_;
        const bool is_of_whole_object = access.start() == 0 && access.size >= offset + size_;
        const size_t shared = likeness.shared_offsets.size();
        const bool is_mostly_alike =
            shared >= least_shared_offsets && 4 * shared >= 3 * likeness.offsets.size();
        const bool has_same_layout =
            is_mostly_alike || (shared >= least_shared_offsets && likeness.shares_port);
        // An export's parameter may as well be an array, or a struct of the user's.
        const bool is_needed = flows_.is_demanded(access.instruction) ||
                               (access.is_copied && !access.is_in_tight_loop && !is_large_) ||
                               access.other_side;
        // A pointer straight to a number shows no type, and a callback may be given one to any.
        const bool has_type = offset != 0 || closure_.is_allocated || is_port({0}, User);
        const bool may_load_it = has_type && likeness.shares_port && !access.is_store &&
                                 !is_other_struct(holder, likeness);
        const bool is_same_type = (is_distinctive && is_the_field) ||
                                  (is_large_ && is_the_field && has_same_layout) ||
                                  (may_load_it && is_needed);
        if (may_load_it && !is_same_type) closure_.uses.undemanded_loads.insert(access.instruction);
        // A compiler merges the stores to neighbouring members, and splits a copy of the whole.
        // Near an object's start, a store of whole words is common to all types, so it needs more.
        const bool stores_constant =
            access.value.root == PointerFlow::number && access.value.offset != INT64_MIN;
        const bool covers_field =
            access.size >= size_ && (offset - access.start()) % size_ == 0 &&
            (offset >= first_distinctive_offset || is_mostly_alike || stores_constant);
        const bool may_set_large = (likeness.shares_port || likeness.leaves_by_port) &&
                                   (is_the_field || is_of_whole_object || covers_field) &&
                                   (shared > 0 || closure_.is_near(holder.function));
        if (is_same_type) {
            trace("  the access at ", hex(program_.shown(access.instruction)), " shares ", shared,
                  " of its ", likeness.offsets.size(), " offsets, and is taken to be of the field");
            closure_.add({holder, {offset}});
            closure_.complete();
        } else if (access.is_store && (is_large_ ? may_set_large : likeness.may_share_port)) {
            closure_.uses.accesses.insert(
                {{access.instruction, true}, offset - access.base.offset});
        }
    }

    bool is_port(const Path& path, Channels channels) const {
        const auto found = ports_.find(path);
        return found != ports_.end() && (found->second & channels) != 0;
    }

    void note_port(const Path& path, Channels channels, bool is_own_object,
                   Likeness& likeness) const {
        for (auto start = path.begin(); start != path.end(); ++start)
            likeness.may_share_port |= is_port({start, path.end()}, channels);
        likeness.shares_port |= is_own_object && is_port(path, channels);
    }

    /// Returns false if the object is seen to have another layout.
    bool trace_back(Holder holder, const Path& path, Likeness& likeness, unsigned depth) {
        constexpr unsigned deepest = 16;
        constexpr size_t most_seen = 300, longest_path = 3;
        if (holder.root == PointerFlow::frame && path.size() > 1 && depth < deepest)
            trace_back_from_frame(holder.function, path, likeness, depth);
        if (holder.root <= PointerFlow::frame || path[0] < 0 || path[0] >= largest_object ||
            !likeness.seen.emplace(holder, path).second)
            return true;
        closure_.count_step();
        const PointerFlow& flow = flows_.flow_of(holder.function);
        const Root& root = flow.roots[holder.root];
        if (path.size() == 1) {
            likeness.is_member |= is_large_ && closure_.has_other_offset(holder, path[0]);
            Layout layout;
            layout.add(flow, holder.root, path[0], program_.word_size());
            if (layout.conflicts_with(layout_, program_.word_size())) return false;
            likeness.offsets.insert(layout.distinctive.begin(), layout.distinctive.end());
            std::ranges::set_intersection(
                layout.distinctive, layout_.distinctive,
                std::inserter(likeness.shared_offsets, likeness.shared_offsets.end()));
        }
        if (depth == deepest || likeness.seen.size() > (is_large_ ? most_seen / 10 : most_seen)) {
            note_port(path, User | Indirect, false, likeness);
            return true;
        }
        const auto follow = [&](Address function, Term term) {
            trace_back({function, term.root}, moved(path, term.offset), likeness, depth + 1);
        };
        if (root.kind == RootKind::Parameter) {
            // The other arguments of a method are objects of any type.
            note_port(path, channels_of(flows_, holder.function),
                      root.index == flows_.first_parameter() || flows_.is_offered(holder.function),
                      likeness);
            for (const CallSite site : flows_.calls_of(holder.function))
                follow(site.caller, site.call->arguments[root.index]);
        } else if (root.kind == RootKind::Result) {
            const FlowCall& call = flow.calls.at(root.index);
            std::set<Holder> seen;
            if (path.size() == 1) trace_onward(holder, path[0], likeness, seen);
            if (!flows_.is_own_code(call.callee) && may_keep_pointer(program_, flow, call))
                note_port(path, channel_of_result(program_, call),
                          returns_own_object(program_.external_name(call.callee)), likeness);
            if (flows_.is_own_code(call.callee) && !flows_.flow_of(call.callee).manages_memory)
                for (const Term term : flows_.flow_of(call.callee).returned)
                    follow(call.callee, term);
        } else if (root.kind == RootKind::Loaded && path.size() < longest_path) {
            const FlowAccess& load = flow.accesses.at(root.index);
            const Path outer = through(load.start(), path);
            // The closure leaves memory by a port where it stops following containers.
            note_port(outer, Indirect, load.base.root > PointerFlow::frame && path.size() == 1,
                      likeness);
            trace_back({holder.function, load.base.root}, outer, likeness, depth + 1);
        } else if (root.kind == RootKind::Merge) {
            for (const uint32_t index : root.merges)
                if (const Term term = flow.merges[index].second; term.root != holder.root)
                    follow(holder.function, term);
        } else {
            note_port(path, Indirect, false, likeness);
        }
        return true;
    }

    /// The object's address lies in a struct on the stack, as in the job that a thread is given.
    void trace_back_from_frame(Address function, const Path& path, Likeness& likeness,
                               unsigned depth) {
        const PointerFlow& flow = flows_.flow_of(function);
        const Path inner(path.begin() + 1, path.end());
        for (const uint32_t index : flow.roots[PointerFlow::frame].accesses) {
            const FlowAccess& store = flow.accesses[index];
            if (store.is_store && store.base.root == PointerFlow::frame && store.start() == path[0])
                trace_back({function, store.value.root}, moved(inner, store.value.offset), likeness,
                           depth + 1);
        }
    }

    /// A new object may go out by a port, and come back as one with the field. That of a second
    /// constructor does.
    void trace_onward(Holder holder, int64_t offset, Likeness& likeness, std::set<Holder>& seen) {
        constexpr size_t most_seen = 40;
        if (offset < 0 || offset >= largest_object || seen.size() == most_seen ||
            !seen.insert(holder).second)
            return;
        closure_.count_step();
        const PointerFlow& flow = flows_.flow_of(holder.function);
        const Root& root = flow.roots[holder.root];
        const auto from = [&](Term term) {
            return moved({offset}, term.offset == INT64_MIN ? 0 : -term.offset);
        };
        for (const uint32_t index : root.merges)
            if (const auto& [merged, term] = flow.merges[index]; term.root == holder.root)
                trace_onward({holder.function, merged}, from(term)[0], likeness, seen);
        for (const uint32_t index : root.accesses) {
            const FlowAccess& store = flow.accesses[index];
            if (!store.is_store || store.value.root != holder.root) continue;
            const Path outer = through(store.start(), from(store.value));
            likeness.leaves_by_port |= is_port(outer, User | Indirect) ||
                                       closure_.contains({holder.function, store.base.root}, outer);
            likeness.may_share_port |= likeness.leaves_by_port;
        }
        for (const uint32_t index : root.calls) {
            const FlowCall& call = flow.calls[index];
            for (unsigned number = 0; number < PointerFlow::parameter_count; number++) {
                if (call.arguments[number].root != holder.root) continue;
                const Path passed = from(call.arguments[number]);
                if (!flows_.is_own_code(call.callee)) {
                    if (may_keep_pointer(program_, flow, call))
                        note_port(passed, Indirect, false, likeness);
                    continue;
                }
                const RootId parameter = PointerFlow::parameter(number);
                trace_onward({call.callee, parameter}, passed[0], likeness, seen);
                // The callee may return it, or on Arm merely leave it in x0 for the caller.
                if (contains(flows_.flow_of(call.callee).returned, Term{parameter}))
                    trace_onward({holder.function, call.result}, passed[0], likeness, seen);
            }
        }
        for (const Term term : flow.returned) {
            if (term.root != holder.root || root.kind == RootKind::Parameter) continue;
            note_port(from(term), channels_of(flows_, holder.function), false, likeness);
            likeness.leaves_by_port |= is_port(from(term), channels_of(flows_, holder.function));
            for (const CallSite site : flows_.calls_of(holder.function))
                trace_onward({site.caller, site.call->result}, from(term)[0], likeness, seen);
        }
    }

    FlowGraph& flows_;
    const Program& program_;
    uint64_t size_;
    uint32_t module_;
    Closure closure_;
    bool is_large_ = false;
    Ports ports_;
    Layout layout_;
};

} // namespace

FieldUses find_field(FlowGraph& flows, Holder holder, int64_t offset, uint64_t size) {
    return FieldFinder(flows, holder, size).run(holder, offset);
}

} // namespace simdwheel
