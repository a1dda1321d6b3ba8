#include "interpreter/objects.h"

namespace simdwheel {

Word within_own_object(const Program& program, const Word& pointer, Word sum, int64_t distance) {
    if (program.architecture != Architecture::Aarch64 || sum.base != Base::Static ||
        pointer.has(Anchor))
        return sum;
    const Address place = pointer.target() + distance;
    const NodeId node = program.node_at(place), origin = program.node_at(sum.origin);
    if (node == no_node || origin == no_node || program.nodes[node].kind != NodeKind::Data ||
        program.nodes[origin].kind != NodeKind::Data)
        return sum;
    // A step within an array must not move the origin, or its loop would never settle.
    const bool moves_on = node != origin || program.rest_of_table(place, stride_of(sum)) != no_node;
    if (!sum.is_exact() && distance > 0 && moves_on) {
        sum = pointer;
        sum.origin += distance;
    } else if (sum.is_exact() && node != origin) {
        sum.origin = place;
        sum.bits = 0;
    }
    return sum;
}

std::vector<Word> other_starts_of_array(const Program& program, const Word& pointer) {
    std::vector<Word> starts;
    const NodeId node = pointer.base == Base::Static ? program.node_at(pointer.origin) : no_node;
    if (node == no_node) return starts;
    const uint64_t stride = stride_of(pointer);
    if (rest_of_table(program, pointer) != no_node) starts.emplace_back(pointer).origin += stride;
    if (!pointer.has(Falling)) return starts;
    const Address start = pointer.has(Fallen) ? program.possible_object(pointer.origin - 1).start
                                              : program.nodes[node].range.start;
    const uint64_t before = (pointer.origin - start) / stride * stride;
    if (before != 0) starts.emplace_back(pointer).origin -= before;
    return starts;
}

Range bounds_of(const Word& pointer) {
    constexpr uint64_t longest = 256;
    const uint64_t last = pointer.bits | pointer.unknown;
    return {pointer.origin, pointer.origin + (last < longest ? last + 1 : 0)};
}

NodeId rest_of_table(const Program& program, const Word& pointer) {
    return program.rest_of_table(pointer.origin, stride_of(pointer));
}

} // namespace simdwheel
