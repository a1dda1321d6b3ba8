#include "solver/cells.h"

#include <utility>

#include "program/names.h"
#include "program/python_methods.h"

namespace simdwheel {
namespace {

constexpr uint64_t word_size = 8;

Slot slot_for(Range range, Value value) {
    return {.offset = static_cast<int64_t>(range.start),
            .size = static_cast<uint32_t>(range.size()),
            .value = value};
}

} // namespace

void Cells::note_traversal(const std::vector<Range>& tracked_then) {
    tracked_then_ = tracked_then;
    escaped_.clear();
    of_fallbacks_.clear();
    read_by_fallbacks_.clear();
    read_words_.clear();
    for (const Range range : tracked_then) {
        for (const Address address : {range.start, range.end - 1})
            if (const NodeId node = program_.node_at(address); node != no_node)
                escaped_[node] = graph_.reach(node).may;
        program_.for_each_access(range, [&](const StaticAccess& access) {
            if (graph_.reach(access.node).may.empty()) return;
            const Range bytes = {access.address, access.address + access.size};
            const CpuSet cpus = graph_.reach(access.node).may;
            if (access.is_store)
                of_fallbacks_.push_back(
                    {bytes, Value::of(obscure(std::min<unsigned>(access.size, 8))).only_on(cpus)});
            else
                read_by_fallbacks_.emplace_back(bytes, cpus);
        });
    }
    for (const ActivationId id : graph_.active())
        for (const Read& read : graph_.evaluation(id).reads)
            read_words_.insert(read.range.start);
}

void Cells::forget_escapes(uint32_t plan_version) {
    if (std::erase_if(escaped_, [&](auto& escape) {
            return plan_[escape.first].version > plan_version;
        }) != 0)
        written_.clear();
}

void Cells::clear() {
    short_.clear();
    long_.clear();
    written_.clear();
    for (const Contribution& contribution : of_fallbacks_)
        add(contribution, Precision::Join);
}

bool Cells::add(const Contribution& contribution, Precision precision) {
    if (contribution.value == Value::nothing()) return false;
    const Range range = contribution.range;
    std::vector<Contribution>& writes = (range.size() > word_size ? long_ : short_)[range];
    auto place = std::ranges::lower_bound(writes, contribution.writer, {}, &Contribution::writer);
    const bool is_new = place == writes.end() || place->writer != contribution.writer;
    if (is_new) place = writes.insert(place, contribution);
    if (std::exchange(place->latest, contribution.value) == contribution.value) return false;
    if (!is_new) {
        if (place->value == contribution.value) return false;
        Cases cases;
        cases.add(place->value, CpuSet::all());
        cases.add(contribution.value, CpuSet::all());
        const Value united = cases.build(CpuSet::all(), precision);
        if (std::exchange(place->value, united) == united) return false;
    }
    const auto first =
        written_.lower_bound({{range.start - std::min(range.start, word_size), 0}, 0});
    written_.erase(first, written_.lower_bound({{range.end, 0}, 0}));
    return true;
}

std::vector<const Contribution*> Cells::contributions_to(Range range) const {
    std::vector<const Contribution*> found;
    const auto note = [&](const Contributions::value_type& writes) {
        if (!writes.first.overlaps(range)) return;
        for (const Contribution& write : writes.second)
            found.push_back(&write);
    };
    std::for_each(short_.lower_bound({range.start - std::min(range.start, word_size), 0}),
                  short_.lower_bound({range.end, 0}), note);
    std::ranges::for_each(long_, note);
    return found;
}

Cells::Aliasing Cells::aliasing_of(Range range) const {
    // A struct with the CPU's features is small. An array before a variable is often long.
    const NodeId id = program_.node_at(range.start);
    const auto found = escaped_.find(id);
    if (found == escaped_.end() || found->second.empty()) return Aliasing::None;
    const Node& node = program_.nodes[id];
    return node.has_known_size || range.start - node.range.start < longest_unsized_array
               ? Aliasing::Possible
               : Aliasing::Distant;
}

/// A check may turn a feature off on every CPU:
///
///     use_ace = (edx & ACE) == ACE;  use_rng = 0;
bool Cells::is_set_beside_answer(Range range) const {
    const std::vector<const Contribution*> writes = contributions_to(range);
    if (range.start >= first_field || writes.empty() || range.size() > 4) return false;
    const std::vector<const Contribution*> neighbours =
        contributions_to({range.start - range.size(), range.end + range.size()});
    return std::ranges::all_of(writes, [&](const Contribution* write) {
        const auto is_its_answer = [&](const Contribution* other) {
            return other->writer == write->writer && other->range.size() == range.size() &&
                   other->value.has(Tainted);
        };
        const auto is_not_zero = [](const Word& word) {
            return word.bits != 0 || !word.is_exact();
        };
        return write->value.where(cpus_.all(), is_not_zero).empty() &&
               std::ranges::any_of(neighbours, is_its_answer);
    });
}

bool Cells::holds_answer(Range range) const {
    const NodeId node = program_.node_at(range.start);
    const CpuSet present =
        node == no_node ? cpus_.all()
                        : graph_.reach(program_.modules[program_.nodes[node].module].loading).may;
    const bool is_so =
        answers_.contains(range.start) || is_set_beside_answer(range) ||
        std::ranges::any_of(contributions_to(range), [&](const Contribution* each) {
            return each->value.has(Tainted) ||
                   (!each->value.is_vague() && !each->value.coverage().includes(present));
        });
    if (is_so) answers_.insert(range.start);
    return is_so;
}

/// On Windows, rustc reaches a variable of another crate through a slot among the writable data:
///
///     mov rax, [__imp_CACHE];  mov rax, [rax]
///
/// No code writes that slot or takes its address. It only lies after something whose address
/// escapes.
bool Cells::is_slot_for_answer(Range range) const {
    const std::span<const Pointer> pointers = program_.pointers_in(range);
    const NodeId id = program_.node_at(range.start);
    if (id == no_node || pointers.size() != 1 || range.size() != program_.word_size()) return false;
    const Node& node = program_.nodes[id];
    const Address target = pointers[0].target;
    return !node.has_known_size && node.range.start != range.start &&
           contributions_to(range).empty() && holds_answer({target, target + 1});
}

bool Cells::is_taken_to_be_unaliased(Range range) const {
    if (is_slot_for_answer(range)) return aliasing_of(range) != Aliasing::None;
    const auto has_escaped = [&](NodeId part) {
        return graph_.reach(part).may && !program_.nodes[part].is_dso_handle &&
               range.start - program_.nodes[part].range.start < longest_unsized_array;
    };
    const Range before = {program_.possible_object(range.start).start, range.start};
    return (aliasing_of(range) == Aliasing::Possible ||
            std::ranges::any_of(program_.nodes_in(before), has_escaped)) &&
           holds_answer(range);
}

/// Whether the package's own Python may call a function, or use a variable, by its name.
bool Cells::is_called_by_package(NodeId node) const {
    return std::ranges::any_of(program_.incoming[node], [&](Edge edge) {
        if (edge.kind == EdgeKind::Offer)
            return program_.nodes[edge.node].kind == NodeKind::Loading;
        return std::ranges::any_of(
            python_methods_in(program_, edge.node), [&](const PythonMethod& method) {
                return method.function == program_.nodes[node].range.start &&
                       sorted_contains(program_.python.called_on_import, method.name);
            });
    });
}

/// Whether a function may go on to run a kernel, through its callees or a callback that it hands
/// out. It is then no mere setter.
bool Cells::may_run_kernel(NodeId function) const {
    constexpr size_t most_functions = 256;
    std::vector<NodeId> found = {function};
    for (size_t next = 0; next < found.size(); next++) {
        if (found.size() > most_functions || plan_[found[next]].is_near_fault) return true;
        for (const Edge edge : program_.outgoing[found[next]])
            if (edge.kind <= EdgeKind::Take && program_.nodes[edge.node].is_code() &&
                !contains(found, edge.node))
                found.push_back(edge.node);
    }
    return false;
}

/// Whether a word is an argument that the user passes to an export.
bool Cells::is_override(const Word& word) const {
    if (!plan_.assumptions().no_override || word.is_exact() ||
        word.cause.kind() != CauseKind::Argument)
        return false;
    const NodeId node = program_.node_at(word.cause.address());
    if (node == no_node || is_called_by_package(node)) return false;
    const auto is_unused = [&](Edge edge) {
        return edge.kind == EdgeKind::Offer || graph_.running(edge.node).empty() ||
               plan_[edge.node].is_evaluated;
    };
    const auto is_offer = [](Edge edge) { return edge.kind == EdgeKind::Offer; };
    return (plan_[node].sensitive_arguments >> word.cause.detail() & 1) != 0 &&
           std::ranges::any_of(program_.incoming[node], is_offer) &&
           std::ranges::all_of(program_.incoming[node], is_unused) &&
           is_named_as_override(program_, node) && !may_run_kernel(node);
}

/// Whether the user picks what is written, through a function that is there to be called by them:
///
///     simsimd.enable_capability("skylake")
bool Cells::is_override(const Contribution& write) const {
    // A function that sets a field may be a constructor, which the user has no choice about.
    if (!plan_.assumptions().no_override || write.range.start >= first_field ||
        write.writer == no_activation || !graph_.is_active(write.writer))
        return false;
    const Summary& summary = graph_.evaluation(write.writer).summary;
    const NodeId function = graph_.node_of(graph_.body(write.writer));
    const auto is_for_user = [&](Edge edge) {
        return edge.kind == EdgeKind::Offer || !python_methods_in(program_, edge.node).empty();
    };
    const auto asks_cpu = [&](auto& visit) { return program_.nodes[visit.first].traits.asks_cpu; };
    // It only sets the variable, and runs nothing that it may have chosen.
    const auto runs_kernel = [&](const Transfer& transfer) {
        const NodeId callee = program_.node_at(transfer.target);
        return callee != no_node && program_.nodes[callee].is_code() && may_run_kernel(callee);
    };
    return write.value.ambiguous_cpus() == write.value.coverage() &&
           !is_called_by_package(function) &&
           std::ranges::all_of(program_.incoming[function], is_for_user) && summary.uses.empty() &&
           std::ranges::none_of(summary.visited, asks_cpu) &&
           is_named_as_override(program_, function) &&
           std::ranges::none_of(summary.transfers, runs_kernel);
}

/// All that is ever written to some bytes, which no write covers only in part.
Value Cells::written_to(Range piece, ActivationId except) {
    const auto [place, is_new] = written_.try_emplace({piece, except});
    if (!is_new) return place->second;
    const bool is_answer = holds_answer(piece);
    const auto size = static_cast<unsigned>(piece.size());
    Cases cases;
    // A check that is inlined into a thousand functions makes the same write in each.
    std::vector<std::pair<Range, Value>> added;
    for (const Contribution* each : contributions_to(piece)) {
        if (each->writer == except && except != no_activation) continue;
        if (contains(added, std::pair(each->range, each->value))) continue;
        if (is_answer && is_override(*each) &&
            !std::ranges::all_of(contributions_to(piece),
                                 [&](const Contribution* other) { return is_override(*other); }))
            continue;
        added.emplace_back(each->range, each->value);
        const Slot part =
            part_of(slot_for(each->range, each->value), static_cast<int64_t>(piece.start),
                    static_cast<int64_t>(piece.end), CpuSet::all(), [](Value) {});
        part.value.for_each(cpus_.all(), [&](const Word& word, CpuSet cpus) {
            if (!is_answer) return cases.add(word, cpus);
            // What is written beside an answer may be a copy of one, or a setting that stands for
            // one.
            if (!is_override(word))
                cases.add(word.with(word.is_vague() ? Tainted | Obscure : Tainted), cpus);
        });
    }
    //     ctypes.c_int.in_dll(library, "level").value = 2
    if (const NodeId node = program_.node_at(piece.start);
        is_answer && node != no_node && is_called_by_package(node))
        cases.add(Word::any(size, {}, Tainted | Obscure), cpus_.all());
    const Aliasing aliasing = aliasing_of(piece);
    if (!is_answer && aliasing != Aliasing::None && !is_slot_for_answer(piece) &&
        !(aliasing == Aliasing::Distant && plan_.assumptions().never_set))
        cases.add(Word::any(size, Cause(CauseKind::Static, piece.start, size),
                            aliasing == Aliasing::Distant ? Obscure : 0),
                  cpus_.all());
    return place->second = cases.build(cpus_.all(), Precision::Join);
}

Value Cells::load(Range range, Visibility visibility, ActivationId reader, const Unset& unset) {
    std::vector<Address> cuts = {range.start, range.end};
    bool is_writer = false;
    for (const Contribution* each : contributions_to(range)) {
        if (each->range.start > range.start) cuts.push_back(each->range.start);
        if (each->range.end < range.end) cuts.push_back(each->range.end);
        is_writer |= each->writer == reader;
    }
    for (const Range tracked :
         range.start >= first_field ? plan_.tracked_in(range) : std::vector<Range>())
        cuts.insert(cuts.end(),
                    {std::max(tracked.start, range.start), std::min(tracked.end, range.end)});
    sort_unique(cuts);
    const bool is_field = range.start >= first_field;
    const bool is_elsewhere = visibility == Visibility::WrittenElsewhere;
    std::vector<Slot> pieces;
    bool has_any = false;
    for (size_t index = 0; index + 1 < cuts.size(); index++) {
        const Range piece = {cuts[index], cuts[index + 1]};
        const auto size = static_cast<unsigned>(piece.size());
        const Value value =
            is_field && !plan_.is_tracked(piece)
                ? Value::nothing()
                : written_to(piece, is_elsewhere && is_writer ? reader : no_activation);
        has_any |= value != Value::nothing();
        Cases cases;
        // Not every store to a field is sure to be to the same objects as every load.
        cases.add(value, cpus_.all() - (is_field ? value.ambiguous_cpus() : CpuSet()));
        cases.add(value, is_field ? value.ambiguous_cpus() : CpuSet(), Doubtful);
        if (is_field && value == Value::nothing()) {
            cases.add(Word::any(size), cpus_.all());
        } else if (is_field) {
            const FieldStart start = plan_.start_of(piece.start);
            if (start != FieldStart::Uninitialised)
                cases.add(Word::number(0, Tainted | Doubtful), cpus_.all());
            // On a CPU that stores nothing there, it holds whatever the allocator left.
            if (start != FieldStart::Cleared)
                cases.add(Word::any(size, {}, Doubtful), cpus_.all() - value.coverage());
        } else if (!is_elsewhere || cuts.size() > 2) {
            const Value initial = initial_value(program_, piece, [](Value) {});
            initial.for_each(is_elsewhere ? cpus_.all() - value.coverage() : unset(piece),
                             [&](Word word, CpuSet cpus) {
                                 word.cause = Cause(CauseKind::Static, piece.start, size);
                                 cases.add(word.with(is_elsewhere ? Doubtful : Initial), cpus);
                             });
        }
        pieces.push_back(slot_for(piece, cases.build(cpus_.all(), Precision::Join)));
    }
    if (!has_any && (is_field || is_elsewhere)) return Value::nothing();
    return concatenate(pieces, cpus_.all(), [](Value) {});
}

CpuSet Cells::unknown_readers(Range range) const {
    const auto tracked = std::ranges::partition_point(
        tracked_then_, [&](Range each) { return each.end <= range.start; });
    if (tracked == tracked_then_.end() || !tracked->overlaps(range)) return {};
    // A pointer that nothing is seen to load, or that is loaded in pieces, is used in some other
    // way.
    const auto cuts_it = [&](const Contribution* each) {
        return each->range.start > range.start || each->range.end < range.end;
    };
    if (!read_words_.contains(range.start) || std::ranges::any_of(contributions_to(range), cuts_it))
        return CpuSet::all();
    const auto found = escaped_.find(program_.node_at(range.start));
    CpuSet cpus = found == escaped_.end() ? CpuSet() : found->second;
    for (const auto& [bytes, reading] : read_by_fallbacks_)
        if (bytes.overlaps(range)) cpus |= reading;
    return cpus;
}

} // namespace simdwheel
