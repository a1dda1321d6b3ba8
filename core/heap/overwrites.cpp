#include "heap/overwrites.h"

#include "heap/closure.h"

namespace simdwheel {
namespace {

/// The roots that step through what a root points to, each with the offset at which it starts.
std::vector<Term> cursors_of(const PointerFlow& flow, RootId root) {
    std::vector<Term> cursors;
    for (const auto& [element, array] : flow.indexings)
        if (array.root == root) cursors.push_back({element, array.offset});
    for (const uint32_t index : flow.roots[root].merges) {
        const RootId merged = flow.merges[index].first;
        const Term first = flow.merges[index].second;
        const auto is_step = [&](uint32_t other) {
            const auto& [to, from] = flow.merges[other];
            return to == merged && from.root == merged && from.offset != 0;
        };
        if (first.root == root && merged != root &&
            std::ranges::any_of(flow.roots[merged].merges, is_step))
            cursors.push_back({merged, first.offset});
    }
    return cursors;
}

class OverwriteFinder {
public:
    OverwriteFinder(FlowGraph& flows, const FieldPointer& pointer)
        : flows_(flows), offset_(pointer.offset), is_of_large_(pointer.is_of_large),
          is_struct_(pointer.is_certain || has_members(pointer.holder)) {
        visit(pointer.holder, pointer.distance, false, 0);
    }

    Overwrites found;

private:
    bool has_members(Holder holder) {
        const PointerFlow& flow = flows_.flow_of(holder.function);
        const Root& root = flow.roots[holder.root];
        // An output buffer is stepped through, and its header is not read.
        return std::ranges::any_of(root.accesses, [&](uint32_t index) {
            const FlowAccess& access = flow.accesses[index];
            return access.base.root == holder.root && access.start() > 0 &&
                   !(root.is_stepped && access.is_store);
        });
    }

    /// `is_covered` says that a caller has passed a constant length which takes in the field.
    void visit(Holder holder, int64_t field, bool is_covered, unsigned depth) {
        const PointerFlow& flow = flows_.flow_of(holder.function);
        const Root& root = flow.roots[holder.root];
        flows_.count_steps(2 + root.calls.size() +
                           (root.is_stepped ? flow.indexings.size() / 8 : 0));
        for (const Overwrite& write : flow.overwrites)
            if (write.to.root == holder.root && write.to.offset != INT64_MIN)
                note(moved({field}, -write.to.offset)[0], write.clears, is_covered);
        if (root.is_stepped || !root.merges.empty())
            for (const Term cursor : cursors_of(flow, holder.root))
                for (const uint32_t index : flow.roots[cursor.root].accesses) {
                    const FlowAccess& store = flow.accesses[index];
                    // A struct may start with an array, which a loop fills and no more.
                    if (store.is_store && store.base.root == cursor.root && cursor.offset == 0 &&
                        (store.is_of_zeros || is_covered))
                        note(field, store.is_of_zeros, is_covered);
                }
        for (const uint32_t index : root.calls)
            for (unsigned number = 0; number < PointerFlow::parameter_count; number++)
                if (const Term argument = flow.calls[index].arguments[number];
                    argument.root == holder.root && argument.offset != INT64_MIN)
                    visit_argument(flow.calls[index], number, moved({field}, -argument.offset)[0],
                                   is_covered, depth);
    }

    void visit_argument(const FlowCall& call, unsigned number, int64_t field, bool is_covered,
                        unsigned depth) {
        constexpr unsigned deepest = 2;
        const std::string_view name = flows_.program().external_name(call.callee);
        //     sscanf(text, "%d", &context->level);
        found.may_replace |=
            field == 0 && offset_ != 0 && (name.ends_with("scanf") || name.starts_with("PyArg_"));
        if (field != offset_ || depth == deepest || !flows_.is_own_code(call.callee)) return;
        // As with memset and bzero, a length comes one or two places after its pointer.
        bool is_given_length = false;
        for (unsigned next = number + 1; next <= number + 2 && next < call.arguments.size(); next++)
            is_given_length |= call.arguments[next].root == PointerFlow::number &&
                               call.arguments[next].offset > field &&
                               call.arguments[next].offset < largest_object;
        if (is_given_length || is_covered || is_struct_)
            visit({call.callee, PointerFlow::parameter(number)}, field,
                  is_covered || is_given_length, depth + 1);
    }

    /// A copy to a member is taken to stay within it, if that has room for a buffer. Zeros seldom
    /// cost a proof, as most flags are off at zero.
    void note(int64_t distance, bool clears, bool is_covered) {
        constexpr int64_t longest_member = 256, shortest_buffer = 16;
        const bool is_from_start = distance == offset_;
        if (clears)
            found.may_clear |= (is_struct_ || is_covered) &&
                               (is_from_start || (distance >= 0 && distance < longest_member));
        else
            found.may_replace |=
                is_struct_ &&
                (is_from_start || (!is_of_large_ && distance >= 0 && distance < shortest_buffer));
    }

    FlowGraph& flows_;
    int64_t offset_;
    bool is_of_large_, is_struct_;
};

} // namespace

Overwrites find_overwrites(FlowGraph& flows, const FieldPointer& pointer) {
    return OverwriteFinder(flows, pointer).found;
}

} // namespace simdwheel
