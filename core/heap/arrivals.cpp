#include "heap/arrivals.h"

namespace simdwheel {
namespace {

/// Whether code fills an array through a pointer, with no loop. A cipher sets up its round keys so,
/// and Kerberos keeps those of every cipher behind the same `void *`.
bool fills_array(const PointerFlow& flow, RootId root) {
    // AES-128, which has the fewest, has 44 words of round keys.
    constexpr size_t least_elements = 32;
    std::set<int64_t> elements;
    for (const uint32_t index : flow.roots[root].accesses) {
        const FlowAccess& access = flow.accesses[index];
        const bool is_constant =
            access.value.root == PointerFlow::number && access.value.offset != INT64_MIN;
        if (access.is_store && access.base.root == root && !is_constant)
            elements.insert(access.start());
    }
    return elements.size() >= least_elements;
}

} // namespace

bool returns_own_object(std::string_view name) {
    constexpr std::array<std::string_view, 7> endings = {
        "GetState",  "GetModuleState", "GetPointer", "GetTypeData",
        "AsVoidPtr", "getspecific",    "GetValue"};
    return std::ranges::any_of(endings,
                               [&](std::string_view ending) { return name.ends_with(ending); });
}

void ArrivalFinder::search_from(Address function) {
    const PointerFlow& flow = flows_.flow_of(function);
    // The other arguments of a method are objects of any type.
    const unsigned first = flows_.first_parameter();
    const unsigned end = flows_.is_offered(function) ? PointerFlow::parameter_count : first + 1;
    for (unsigned number = first; number < end; number++)
        enter({function, PointerFlow::parameter(number)}, channels_of(flows_, function));
    for (const FlowCall& call : flow.calls)
        if (returns_own_object(program_.external_name(call.callee)))
            enter({function, call.result}, channel_of_result(program_, call));
}

void ArrivalFinder::search_from_loads(Address function) {
    for (const auto& [path, channels] : ports_)
        for (const FlowAccess& load : flows_.flow_of(function).accesses)
            if (path.size() == 2 && !load.is_store && load.start() == path[0] &&
                load.base.root > PointerFlow::frame)
                follow({function, load.value.root}, {path[1]}, {});
}

void ArrivalFinder::enter(Holder holder, Channels channels) {
    for (const auto& [path, own_channels] : ports_)
        if ((own_channels & channels) != 0) follow(holder, path, {});
}

void ArrivalFinder::follow(Holder holder, const Path& path, Journey journey) {
    // A pointer that steps through an array would come round with ever new offsets.
    constexpr size_t most_paths = 8;
    constexpr unsigned deepest = 16;
    const bool is_object = holder.root > PointerFlow::frame;
    if (holder.root == PointerFlow::number || journey.steps++ == deepest) return;
    std::set<Path>& seen = seen_[{holder, journey.is_cursor}];
    // A loop over rows may step on first, and then load from the row behind it.
    const int64_t least_offset = path.size() > 1 ? -64 : 0;
    if ((is_object && (path[0] < least_offset || seen.size() == most_paths)) ||
        !seen.insert(path).second)
        return;
    const PointerFlow& flow = flows_.flow_of(holder.function);
    const Root& root = flow.roots[holder.root];
    flows_.count_steps(4 + root.accesses.size() + 4 * root.calls.size());
    if (is_object && path.size() == 1) {
        Layout layout;
        layout.add(flow, holder.root, path[0], program_.word_size());
        if (layout.conflicts_with(layout_, program_.word_size()) || fills_array(flow, holder.root))
            return;
        journey.is_cursor |= root.is_stepped && !is_start_of_object(path[0]);
        if (!journey.is_cursor) objects_.emplace_back(holder, path[0]);
        if (!journey.is_cursor && root.may_set_by_offset(path[0], size_))
            set_by_offset_.emplace_back(holder, path[0]);
    }
    const auto go_to = [&](Holder next, Term term) {
        if (term.root == holder.root && term.offset != INT64_MIN)
            follow(next, moved(path, -term.offset), journey);
    };
    for (const uint32_t index : root.accesses)
        follow_access(holder, path, flow.accesses[index], journey);
    // Code names a static variable where it uses it.
    if (holder.root == PointerFlow::absolute) return;
    for (const uint32_t index : root.merges)
        if (const auto& [merged, term] = flow.merges[index]; merged != holder.root)
            go_to({holder.function, merged}, term);
    for (const uint32_t index : root.calls) {
        const FlowCall& call = flow.calls[index];
        if (!flows_.is_own_code(call.callee)) continue;
        for (unsigned number = 0; number < PointerFlow::parameter_count; number++)
            go_to({call.callee, PointerFlow::parameter(number)}, call.arguments[number]);
    }
    for (const Term term : flow.returned) {
        // A caller that gets back the very pointer that it passed has that already.
        if (term.root != holder.root || (term.offset == 0 && root.kind == RootKind::Parameter))
            continue;
        for (const CallSite site : flows_.calls_of(holder.function))
            go_to({site.caller, site.call->result}, term);
    }
}

bool ArrivalFinder::is_start_of_object(int64_t field) const {
    return std::ranges::any_of(ports_,
                               [&](const auto& port) { return port.first.back() == field; });
}

/// Whether a store treats memory as bytes, and not as a struct with the field: it is narrower than
/// the field, or out of line with it. A compressor that an export hands its output buffer does so:
///
///     mov byte [rsi-1], ah
///
/// A store to bytes that were loaded first is how `flags |= 1` is compiled, so that is not one.
bool ArrivalFinder::writes_bytes(Holder holder, int64_t field, const FlowAccess& access) const {
    const auto distance = static_cast<uint64_t>(field) - static_cast<uint64_t>(access.start());
    if (!access.is_store || (access.size >= size_ && distance % size_ == 0)) return false;
    const PointerFlow& flow = flows_.flow_of(holder.function);
    return std::ranges::none_of(flow.roots[holder.root].accesses, [&](uint32_t index) {
        const FlowAccess& other = flow.accesses[index];
        return !other.is_store && other.base.root == holder.root && other.start() == access.start();
    });
}

void ArrivalFinder::follow_access(Holder holder, const Path& path, const FlowAccess& access,
                                  Journey journey) {
    if (access.base.root == holder.root && path.size() == 1 && overlaps(access, path[0], size_) &&
        !(journey.is_cursor && writes_bytes(holder, path[0], access)))
        found_.push_back({holder, path[0], &access});
    if (access.base.root == holder.root && path.size() > 1 && !access.is_store &&
        access.start() == path[0])
        follow({holder.function, access.value.root}, {path.begin() + 1, path.end()}, journey);

    // The pointer is put aside in a variable, for other code to take.
    if (!access.is_store || access.value.root != holder.root || path.size() > 1 ||
        access.value.offset == INT64_MIN)
        return;
    const Path outer = through(access.start(), moved(path, -access.value.offset));
    if (access.base.root == PointerFlow::frame)
        follow({holder.function, PointerFlow::frame}, outer, journey);
    if (access.base.root == PointerFlow::absolute)
        for (const Address user : flows_.users_of(access.start()))
            follow({user, PointerFlow::absolute}, outer, journey);
}

} // namespace simdwheel
