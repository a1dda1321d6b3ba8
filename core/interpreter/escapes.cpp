// Pointers and answers that go where they cannot be followed.
#include "interpreter/interpreter.h"
#include "interpreter/models.h"
#include "interpreter/objects.h"

namespace simdwheel {

bool has_other_row(const Program& program, Value value, const Word& row) {
    const NodeId node = value.is_single() ? no_node : program.node_at(row.target());
    if (node == no_node) return false;
    const Range table = program.nodes[node].range;
    return !value
                .where(CpuSet::all(),
                       [&](const Word& other) {
                           return table.contains(other.target()) &&
                                  other.target() != row.target() && other.base == Base::Static &&
                                  other.is_exact();
                       })
                .empty();
}

bool leads_to_code(const Program& program, Value value) {
    return value.has(Base::Static) && value.where(CpuSet::all(), [&](const Word& word) {
        const NodeId object = word.base == Base::Static ? program.node_at(word.origin) : no_node;
        return object != no_node &&
               (program.nodes[object].is_code() || !program.outgoing[object].empty());
    });
}

void Interpreter::escape(State& state, Value value, Cause cause) {
    if (!value.has_pointer()) return;
    const CpuSet rivalled = value.rivalled_cpus();
    count_steps(2ULL * value.case_count());
    value.for_each(state.here(), [&](const Word& word, CpuSet cpus) {
        if (word.base == Base::Stack) expose(state, word.stack_offset(), cause);
        if (word.base != Base::Static || word.has(Anchor)) return;
        Reach reach = state.reach & cpus;
        if (word.has(Doubtful | Initial)) reach.sure -= value.ambiguous_cpus();
        // A row that a check has picked does not make the rest of its table certain.
        if (word.is_exact() && has_other_row(program_, value, word)) reach.sure = {};
        if (!word.is_exact()) escape_tables_after(state, word, cpus);
        // Without symbols, one object may seem to be two, so both ends of the derivation count.
        const NodeId origin = program_.node_at(word.origin);
        const NodeId target = word.is_exact() ? program_.node_at(word.target()) : origin;
        const bool has_left_origin =
            origin == target || (origin != no_node && program_.nodes[origin].is_relative_table);
        for (const NodeId id : {target, has_left_origin ? no_node : origin}) {
            if (id == no_node) continue;
            const Node& node = program_.nodes[id];
            if (is_name_of_cpu_file(program_, id)) note_unmodelled_answer(state);
            // A string or a table of numbers leads nowhere.
            if (!node.is_code() && !node.is_writable && program_.outgoing[id].empty()) continue;
            if (node.is_writable) recorder_.consult(id);
            const Address whole = node.is_code() ? word.origin : node.range.start;
            add_transfer(state, {.kind = TransferKind::Escape,
                                 .target = id == target && word.is_exact() ? word.target() : whole,
                                 .reach = reach,
                                 .cause = std::max(cause, word.cause),
                                 .rivalled = word.is_exact() ? rivalled & cpus : cpus});
            // table[i - 1] may be addressed from a little before the table.
            constexpr uint64_t largest_bias = 32;
            if (!word.is_exact() && node.has_known_size && word.origin != node.range.start &&
                node.range.end - word.origin <= largest_bias)
                escape_neighbour(state, node.range.end, reach.may, cause);
        }
    });
}

/// The pointer may as well not lead to that object, so no CPU is sure to get there.
void Interpreter::escape_neighbour(const State& state, Address object, CpuSet cpus, Cause cause) {
    add_transfer(state, {.kind = TransferKind::Escape,
                         .target = object,
                         .reach = {state.here() & cpus, {}},
                         .cause = cause});
}

/// A loop may start from a little before its table, and step into it before the first load:
///
///     lea rax, [table - 16];  next: add rax, 16;  test [rax], edi;  jne next
void Interpreter::escape_tables_after(State& state, const Word& pointer, CpuSet cpus) {
    constexpr uint64_t largest_bias = 64;
    const NodeId origin = program_.node_at(pointer.origin);
    if (origin == no_node || program_.nodes[origin].kind != NodeKind::Data) return;
    // Where nothing bounds the index, the next few rows count. Single bytes are no rows.
    Range bounds = bounds_of(pointer);
    if (bounds.empty() && stride_of(pointer) >= abi().word_size)
        bounds.end += program_.longest_split_table();
    for (const NodeId part : program_.parts_of_table(bounds))
        escape_neighbour(state, program_.nodes[part].range.start, cpus, pointer.cause);
    const NodeId rest = rest_of_table(program_, pointer);
    for (NodeId table = origin + 1;
         table < program_.first_external &&
         program_.nodes[table].range.start - pointer.origin <= largest_bias;
         table++) {
        // The scan shows which code steps from the one address to the other.
        const auto takes_both = [&](Edge taker) {
            return taker.kind == EdgeKind::Take &&
                   std::ranges::any_of(program_.outgoing[taker.node], [&](Edge edge) {
                       return edge.kind == EdgeKind::Take &&
                              program_.target_of(edge) == pointer.origin;
                   });
        };
        if (program_.nodes[table].kind == NodeKind::Data && !program_.outgoing[table].empty() &&
            (table == rest || std::ranges::any_of(program_.incoming[table], takes_both)))
            escape_neighbour(state, program_.nodes[table].range.start, cpus, pointer.cause);
    }
}

/// On Arm, GCC takes a further base for each 4 KB of a file's objects, and reaches back from it:
///
///     add x1, base, x0, lsl #3;  ldr x1, [x1, #-96]
void Interpreter::escape_table_before(State& state, Value pointer, int64_t distance) {
    constexpr int64_t farthest_back = -256;
    constexpr uint64_t second_base = 4096;
    if (distance >= 0 || distance < farthest_back || !pointer.has(Base::Static) ||
        program_.architecture != Architecture::Aarch64)
        return;
    pointer.for_each(state.here(), [&](const Word& word, CpuSet cpus) {
        const Module* module =
            word.base == Base::Static ? program_.module_at(word.origin) : nullptr;
        const Section* section =
            module == nullptr ? nullptr : module->image.section_at(word.origin);
        if (word.is_exact() || section == nullptr || section->is_code ||
            word.origin - section->range.start < second_base)
            return;
        const NodeId table = program_.node_at(word.origin + distance);
        if (table != no_node && table != program_.node_at(word.origin) &&
            !program_.outgoing[table].empty())
            escape_neighbour(state, program_.nodes[table].range.start, cpus, word.cause);
    });
}

/// The address of a lone flag is put into an object so that other code can set the flag:
///
///     options["simd"] = &use_simd;
void Interpreter::register_for_writing(const State& state, Value pointer) {
    constexpr uint64_t longest_flag = 4;
    if (!pointer.has(Base::Static)) return;
    pointer.for_each(state.here(), [&](const Word& word, CpuSet cpus) {
        if (word.base != Base::Static || !word.is_exact() || word.has(Anchor | Spent) ||
            !plan_.is_answer_at(word.target()))
            return;
        const Address start = word.target();
        const Node& node = program_.nodes[program_.node_at(start)];
        const Range flag = node.has_known_size
                               ? node.range
                               : Range{start, plan_.tracked_in({start, start + 1})[0].end};
        const auto size = static_cast<unsigned>(flag.size());
        if (flag.size() <= longest_flag)
            recorder_.add_write(
                {flag, Value::of(obscure(size).with(Doubtful)).only_on(cpus), site()});
    });
}

void Interpreter::lose(State& state, Value value, Cause cause) {
    if (value.has(Tainted)) recorder_.add_loss({site(), value.only_on(state.here())});
    //     snprintf(name, size, "sum_%s", has_avx2() ? "avx2" : "plain");
    if (value.has(Tainted) && value.has(Base::Static) && !leads_to_code(program_, value))
        value.for_each(state.here(), [&](const Word&, CpuSet cpus) {
            if (cpus != state.here()) state.wrote_apart = cpus;
        });
    escape(state, value, cause);
}

} // namespace simdwheel
