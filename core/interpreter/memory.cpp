// Loads, stores and copies through any pointer.
#include <utility>

#include "interpreter/interpreter.h"
#include "interpreter/models.h"
#include "interpreter/objects.h"

namespace simdwheel {
namespace {

/// What a pointer passes on to a value that is read or written through it.
constexpr Marks path_marks = Tainted | Doubtful | Initial;

bool is_null(const Word& word) {
    return word.is_number() && word.is_exact() && word.bits == 0;
}

} // namespace

bool is_answer(Value value, CpuSet here, const Plan& plan) {
    if (!value.has(Tainted) && !value.has(Base::Static)) return false;
    bool is_so = false;
    value.for_each(here, [&](const Word& word, CpuSet cpus) {
        if (word.base == Base::Static)
            is_so |= !word.has(Anchor) &&
                     plan.leads_to_answers(word.is_exact() ? word.target() : word.origin);
        else
            is_so |= word.has(Tainted) && word.base != Base::Stack && cpus != here &&
                     (word.bits != 0 || word.is_exact() || !word.is_vague());
    });
    return is_so;
}

Word Interpreter::displaced(const Word& pointer, int64_t offset) const {
    if (offset == 0 && !pointer.has(Anchor)) return pointer;
    // On Arm, the offset that names a table may come after the index.
    if (program_.architecture == Architecture::Aarch64 && pointer.base == Base::Static &&
        !pointer.is_exact() && !pointer.has(Anchor) && offset > 0) {
        Word moved = pointer;
        moved.origin += offset;
        return moved;
    }
    const uint8_t size = abi().word_size;
    return within_own_object(program_, pointer,
                             apply(Opcode::Add, {size, size}, pointer, Word::number(offset), 0),
                             offset);
}

Value Interpreter::load(State& state, Value pointer, int64_t offset, unsigned size) {
    escape_table_before(state, pointer, offset);
    if (pointer.is_single() && !pointer.has(path_marks)) {
        const Word word = pointer.word();
        return word.is_pointer() ? load_at(state, displaced(word, offset), size, state.here())
                                 : load_from_heap(state, word, offset, size);
    }
    Cases cases;
    // A null pointer is not followed, where the CPU has any other.
    const CpuSet has_target =
        pointer.where(state.here(), [](const Word& word) { return !is_null(word); });
    pointer.for_each(state.here(), [&](const Word& word, CpuSet cpus) {
        if (is_null(word)) cpus -= has_target;
        if (cpus.empty()) return;
        const Value loaded = word.is_pointer() ? load_at(state, displaced(word, offset), size, cpus)
                                               : load_from_heap(state, word, offset, size);
        loaded.for_each(cpus, [&](Word found, CpuSet both) {
            if (found.is_exact()) found = found.selected_by(word);
            cases.add(found.is_vague() || !word.is_pointer() ? found
                                                             : found.with(word.marks & path_marks),
                      both);
        });
    });
    count_steps(pointer.case_count());
    return cases.build(state.here());
}

Value Interpreter::load_at(State& state, const Word& pointer, unsigned size, CpuSet cpus) {
    if (pointer.base == Base::Static)
        return pointer.is_exact() ? load_static(state, pointer.target(), size)
                                  : load_from_table(state, pointer, size, cpus);
    if (pointer.is_exact()) return load_from_stack(state, pointer.stack_offset(), size);
    // It may be any element of an array in the frame.
    const int64_t start = pointer.stack_offset();
    const std::span<const Slot> elements = state.stack.overlapping(start, frame_holding(start).top);
    const bool may_be_answer =
        !elements.empty() && elements[0].offset <= start && elements[0].value.has(Tainted);
    // An answer may have bounded the index.
    const ScopedDoubt doubt(state, answer_count_ != 0 ? CpuSet::all() : CpuSet());
    for (const Slot& slot : std::vector<Slot>(elements.begin(), elements.end()))
        if (size >= abi().word_size) escape(state, slot.value, pointer.cause);
    return Value::of(may_be_answer || pointer.has(Obscure) ? obscure(size, pointer.cause)
                                                           : Word::any(size, pointer.cause));
}

/// A load from a static object, at an offset that is not wholly known.
Value Interpreter::load_from_table(State& state, const Word& pointer, unsigned size, CpuSet cpus) {
    // An index of up to four bits is enumerated. So is that of a switch, however long.
    constexpr unsigned most_index_bits = 4;
    constexpr uint64_t longest_switch = 1024;
    const NodeId id = program_.node_at(pointer.origin);
    if (id == no_node) return Value::unknown(size, pointer.cause);
    const Node& node = program_.nodes[id];
    // On Windows, the index is that of the binary's own block of thread-local variables.
    if (node.kind == NodeKind::Data && pointer.origin == program_.image_of(id).thread_blocks)
        return load_static(state, pointer.origin, size);
    const Range object = plan_.object_at(pointer.origin);
    if (node.is_writable) recorder_.consult(id);
    const bool holds_answers = plan_.overlaps_tracked(object);
    if (holds_answers) note_answer();

    const bool is_switch =
        block().flow == Flow::IndirectJump && !node.is_writable && node.kind != NodeKind::External;
    const uint64_t known_length = is_switch && !has_read_table_ ? block().table_length : 0;
    has_read_table_ |= is_switch;
    // Where nothing bounds the index, the table ends with its object. That is not known within
    // code.
    uint64_t extent = known_length != 0 ? known_length * size
                      : node.is_code()  ? 0
                                        : node.range.end - pointer.origin;
    // A table of offsets has no relocations, so it ends before the next one.
    const std::span<const Pointer> relocations =
        program_.pointers_in({pointer.origin, pointer.origin + extent});
    if (is_switch && known_length == 0 && size < abi().word_size && !relocations.empty())
        extent = relocations[0].slot - std::min(relocations[0].slot, pointer.origin);
    const bool has_few = std::popcount(pointer.unknown) <= static_cast<int>(most_index_bits) &&
                         static_cast<int64_t>(pointer.bits | pointer.unknown) >= 0;
    if (has_few && known_length == 0)
        extent =
            std::min(pointer.bits + pointer.unknown + size, node.is_code() ? UINT64_MAX : extent);
    const bool goes_on = known_length == 0 && !program_.parts_of_table(bounds_of(pointer)).empty();
    const uint64_t own_extent = extent;
    if (goes_on) extent = pointer.bits + pointer.unknown + size;
    // In  kernels[2 * size_class + has_avx512],  one known bit rules out half of a short table.
    const bool is_narrowed = pointer.has(Tainted | Initial) && !node.is_code() &&
                             extent <= 4 * (1U << most_index_bits) * size;
    const bool is_worth_listing =
        (has_few || is_narrowed) &&
        (holds_answers ||
         (!node.is_writable && (pointer.has(Tainted | Initial) || !program_.outgoing[id].empty())));
    const bool has_offsets =
        size < abi().word_size ||
        program_.pointers_in({pointer.origin, pointer.origin + extent}).size() * size >= extent;
    const bool is_whole_switch =
        is_switch && extent <= longest_switch * size &&
        (known_length != 0 || (has_offsets && (pointer.bits == 0 || has_few)));

    Cases cases;
    const Marks marks = pointer.has(Obscure) ? Tainted | Doubtful : 0;
    // An index that may be negative can pick an entry before the address, within the same table.
    const bool may_be_negative = known_length == 0 && pointer.unknown >> 63 != 0;
    if (is_whole_switch && may_be_negative && pointer.origin - node.range.start == size)
        cases.add(load_static(state, node.range.start, size), cpus, marks);
    const bool is_cut_short =
        known_length == 0 && !goes_on && rest_of_table(program_, pointer) != no_node;
    if ((is_whole_switch || is_worth_listing) && !is_cut_short) {
        // Counts through the unknown bits, as if they were next to each other.
        const uint64_t stride_bits = pointer.unknown & ~(is_whole_switch ? size - 1ULL : 0);
        for (uint64_t index = 0; (pointer.bits | index) + size <= extent;) {
            const uint64_t offset = pointer.bits | index;
            cases.add(load_static(state, pointer.origin + offset, size), cpus,
                      offset < own_extent ? marks : marks | Doubtful);
            count_steps(4);
            index = (index - stride_bits) & stride_bits;
            if (index == 0) break;
        }
        const Value entries = cases.build(cpus);
        if (entries.coverage().includes(cpus)) {
            // A table with no bounds check, as for Rust's `match`, is read past its last case.
            const size_t choices = is_switch ? block().cases.size() : entries.case_count();
            recorder_.add_decision({.site = site(),
                                    .taken = cpus,
                                    .not_taken = cpus,
                                    .cause = pointer.cause,
                                    .is_check = pointer.has(Tainted),
                                    .is_branch = is_switch,
                                    .tests_flag = choices <= 1U << most_index_bits});
            return entries;
        }
    }
    escape_tables_after(state, pointer, cpus);
    if (holds_answers || !program_.outgoing[id].empty()) {
        const Reach reach =
            std::exchange(state.reach, {state.here() & cpus,
                                        pointer.has(Obscure) ? CpuSet() : state.reach.sure & cpus});
        // If the table were tracked, an answer in the index could pick among its entries.
        const bool is_worth_tracking = node.is_writable && is_narrowed;
        if (!node.is_code())
            escape(state, Value::of(pointer),
                   is_worth_tracking ? Cause(CauseKind::Static, pointer.origin, size) : Cause());
        state.reach = reach;
    }
    return Value::of(holds_answers || pointer.has(Obscure) ? obscure(size, pointer.cause)
                                                           : Word::any(size, pointer.cause));
}

Value Interpreter::load_from_heap(State& state, const Word& pointer, int64_t offset,
                                  unsigned size) {
    if (pointer.is_number() && pointer.is_exact()) {
        if (const auto answer = model_fixed_address(*this, pointer.bits + offset, size)) {
            note_answer();
            return *answer;
        }
    }
    // The pointer may be one that escaped from the frame.
    if (size >= abi().word_size) forget_exposed_slots(state);
    Value found = Value::nothing();
    bool is_field = false;
    for (const Address place : fields_accessed(false)) {
        const Range range = {place + offset, place + offset + size};
        if (!plan_.overlaps_tracked(range)) continue;
        is_field = true;
        found = unite(found, surroundings_.load(range, Visibility::All));
    }
    // Nothing has been stored there so far. This stands in, and a copy of it is no store.
    if (is_field && found == Value::nothing())
        return Value::of(Word{.cause = Cause(CauseKind::Heap), .marks = Initial});
    if (is_field) found = found.map(state.here(), [](const Word& word) { return word; });
    // If the pointer is a variable or a result, knowing that would tell what is loaded.
    const CauseKind kind = pointer.cause.kind();
    const Word unknown = Word::any(size, kind == CauseKind::Static || kind == CauseKind::Result
                                             ? pointer.cause
                                             : Cause(CauseKind::Heap, instruction_));
    if (found == Value::nothing()) return Value::of(unknown);
    if (found.has(Tainted)) {
        answer_count_++;
        recorder_.add_observation({site(), first_field, found});
    }
    return found;
}

void Interpreter::store(State& state, Value pointer, int64_t offset, unsigned size, Value value) {
    const CpuSet here = state.here();
    const uint8_t word_size = abi().word_size;
    if (size < 8 || value.has(Spent)) {
        const Value whole = value;
        value = compute(Opcode::Copy, std::min(size, 8U), value, Value::number(0), here);
        if (whole.has_pointer() && !value.has_pointer()) escape(state, whole);
    }
    constexpr uint64_t largest_flag = 0xFFFFFFFF;
    if (state.check_distance > 0 && !pointer.has(Base::Stack) &&
        size <= (pointer.has(Base::Static) ? 8 : 4) &&
        value.exact_number().value_or(UINT64_MAX) <= largest_flag)
        value = Value::of(value.word().with(Tainted));

    if (frame_->reads_cpu_text && size <= 8 && !value.is_vague())
        value = as_unknown_answer(value, here);

    store_to_fields(state, offset, size, value);
    if (const auto base = pointer.exact_stack_offset();
        base && size <= 4 && is_answer(value, here, plan_))
        answers_on_stack_[*base + offset] = {site(), value.only_on(here), Cause(), offset,
                                             static_cast<uint8_t>(size)};
    const CpuSet ambiguous =
        pointer.filter(here, [](const Word& word) { return !is_null(word); }).ambiguous_cpus();
    pointer.for_each(here, [&](const Word& word, CpuSet cpus) {
        if (!word.is_pointer())
            return store_to_heap(state, word, offset, size, value, is_null(word) ? CpuSet() : cpus);
        const Word target = displaced(word, offset);
        if (!target.is_exact() || (cpus == here && !(ambiguous & cpus)))
            return store_at(state, target, size, value);
        // A weak update: the old value stays, on the other CPUs and wherever the pointer may
        // differ.
        for (unsigned done = 0; done < size; done += 8) {
            const Word part = displaced(target, done);
            const unsigned part_size = std::min(size - done, 8U);
            Cases cases;
            cases.add(value, cpus, value.is_vague() ? 0 : word.marks & (Tainted | Doubtful));
            cases.add(load_at(state, part, part_size, here), (here - cpus) | (ambiguous & here));
            store_at(state, part, part_size, cases.build(here, Precision::Join));
        }
    });
}

void Interpreter::store_at(State& state, const Word& pointer, unsigned size, Value value) {
    if (!pointer.is_exact()) {
        if ((pointer.unknown & 1) != 0 && size <= 8)
            store_to_any_member(state, pointer, size, value);
        const NodeId array =
            pointer.base == Base::Static ? program_.node_at(pointer.origin) : no_node;
        store_to_any_element(state, array, pointer, size, value);
        for (const Word& further : other_starts_of_array(program_, pointer))
            store_to_any_element(state, array, further, size, value);
        lose(state, value, pointer.cause);
        escape(state, Value::of(pointer), pointer.cause);
        return forget_exposed_slots(state);
    }
    if (pointer.base == Base::Stack)
        return store_to_stack(state, pointer.stack_offset(), size, value);
    store_static(state, pointer.target(), size, value);
}

/// A load of a field does not know where its object lies, so this holds for any kind of pointer.
void Interpreter::store_to_fields(const State& state, int64_t offset, unsigned size, Value value) {
    for (const Address place : fields_accessed(true)) {
        const Range range = {place + offset, place + offset + size};
        if (!plan_.overlaps_tracked(range)) continue;
        // A store that puts a function where a short field would lie is to a struct of another
        // type.
        const auto is_no_function = [&](const Word& word) {
            return word.base != Base::Static || !may_be_function(program_, Value::of(word));
        };
        if (range.start >= first_field && !plan_.is_tracked(range) &&
            value.where(state.here(), is_no_function).empty())
            continue;
        // The pointer may as well not be an alias of that static variable.
        const CpuSet sure = range.start >= first_field ? state.reach.sure : CpuSet();
        Cases cases;
        value.for_each(state.here(), [&](const Word& word, CpuSet cpus) {
            if (word.has(Initial) && word.cause == Cause(CauseKind::Heap) && word.bits == 0 &&
                !word.has(Tainted))
                return;
            const Word stored = word.base == Base::Stack ? Word::any(8)
                                : word.has(Initial)      ? word.without(Initial).with(Doubtful)
                                                         : word;
            cases.add(stored, cpus & sure);
            cases.add(stored.with(Doubtful), cpus - sure);
        });
        recorder_.add_write({range, cases.build(CpuSet::all()), site()});
    }
}

/// The tracked fields to which this instruction stores, by their offsets from its pointer. For a
/// copy or a fill, the search for fields may know a length that the evaluation does not.
std::vector<Slot> Interpreter::stored_fields() const {
    constexpr uint64_t farthest = 1 << 30; // Less than lies between two fields.
    std::vector<Slot> fields;
    for (const Address place : fields_accessed(true)) {
        const Range object =
            place >= first_field ? Range{place, place + farthest} : plan_.object_at(place);
        for (const Range range : plan_.tracked_in(object))
            fields.push_back({.offset = static_cast<int64_t>(range.start - place),
                              .size = static_cast<uint32_t>(range.size())});
    }
    return fields;
}

void Interpreter::store_to_heap(State& state, const Word& pointer, int64_t offset, unsigned size,
                                Value value, CpuSet cpus) {
    if (cpus.empty()) return;
    const bool is_tracked = std::ranges::any_of(fields_accessed(true), [&](Address place) {
        return plan_.overlaps_tracked({place + offset, place + offset + size});
    });
    if (value.has(Tainted)) note_answer();
    if (!is_tracked && (value.has(Tainted) || is_answer(value, cpus, plan_)))
        recorder_.add_loss({site(), value.only_on(cpus), pointer.cause, offset,
                            static_cast<uint8_t>(std::min(size, 8U))});
    // Not every load of a field is known to be one, so a guard on some other load is still in
    // doubt.
    if (is_tracked && value.has(Tainted))
        recorder_.add_loss({.site = site(), .value = value.only_on(cpus), .stays_inside = true});
    register_for_writing(state, value);
    if (value.has_pointer())
        escape(state, cpus == state.here() ? value : value.only_on(cpus),
               pointer.cause.kind() == CauseKind::Argument ? pointer.cause : Cause());
    forget_exposed_slots(state);
}

Value Interpreter::read_slots(State& state, const Slots& slots, int64_t start, int64_t end,
                              const std::function<Value(int64_t, unsigned)>& missing) {
    const std::span<const Slot> found = slots.overlapping(start, end);
    if (found.empty()) return missing(start, static_cast<unsigned>(end - start));
    if (found.size() == 1 && found[0].offset == start && found[0].end() == end)
        return found[0].value;
    // Cutting a pointer makes it escape, which may change the slots.
    const std::vector<Slot> copies(found.begin(), found.end());
    std::vector<Slot> parts;
    int64_t done = start;
    const auto fill_to = [&](int64_t next) {
        const auto size = static_cast<unsigned>(next - done);
        if (done < next)
            parts.push_back({.offset = done, .size = size, .value = missing(done, size)});
    };
    for (const Slot& slot : copies) {
        fill_to(slot.offset);
        parts.push_back(part_of(slot, std::max(slot.offset, start), std::min(slot.end(), end),
                                state.here(), escaper(state)));
        done = parts.back().end();
    }
    fill_to(end);
    return concatenate(parts, state.here(), escaper(state));
}

/// The pieces that make up `size` bytes at a pointer, by their offsets from it. A stretch of which
/// nothing is known is one piece.
std::vector<Slot> Interpreter::contents_of(State& state, Value pointer, int64_t size) {
    // An initialiser that is longer than this is a table, and no set of flags or methods.
    constexpr int64_t longest_copied = 1024;
    const int64_t word_size = abi().word_size;
    std::vector<int64_t> cuts = {0, size};
    std::vector<Range> known;
    const auto add_known = [&](int64_t start, int64_t end) {
        start = std::max<int64_t>(start, 0);
        end = std::min(end, size);
        known.push_back({static_cast<Address>(start), static_cast<Address>(end)});
        cuts.insert(cuts.end(), {start, end});
    };
    const auto add_tracked = [&](Address place) {
        for (const Range range : plan_.tracked_in({place, place + size}))
            for (Address start = range.start; start < range.end; start += word_size)
                add_known(
                    static_cast<int64_t>(start - place),
                    static_cast<int64_t>(std::min<Address>(start + word_size, range.end) - place));
    };
    pointer.for_each(state.here(), [&](const Word& word, CpuSet) {
        if (!word.is_pointer()) {
            for (const Address place : fields_accessed(false))
                add_tracked(place);
        } else if (word.is_exact() && word.base == Base::Stack) {
            const int64_t start = word.stack_offset();
            for (const Slot& slot : state.stack.overlapping(start, start + size))
                if (!slot.value.is_vague()) add_known(slot.offset - start, slot.end() - start);
        } else if (word.is_exact() && size <= longest_copied) {
            add_tracked(word.target());
            for (int64_t start = 0; start < size; start += word_size)
                add_known(start, start + word_size);
        } else {
            escape(state, Value::of(word));
            if (word.is_exact()) add_tracked(word.target());
        }
    });
    sort_unique(cuts);
    std::vector<Slot> pieces;
    for (size_t index = 0; index + 1 < cuts.size(); index++) {
        const int64_t start = cuts[index];
        const auto length = static_cast<uint32_t>(cuts[index + 1] - start);
        const bool is_known =
            std::ranges::any_of(known, [&](Range range) { return range.contains(start); });
        // A long slot holds zeros, which its first word shows.
        const Value value =
            is_known ? load(state, pointer, start, std::min(length, 8U))
                     : Value::unknown(std::min(length, 8U), Cause(CauseKind::Heap, instruction_));
        pieces.push_back({.offset = start,
                          .size = length,
                          .value = length > 8 && value != Value::number(0)
                                       ? depend_on(state, 8, {value})
                                       : value});
    }
    count_steps(4 * pieces.size());
    return pieces;
}

void Interpreter::copy_bytes(State& state, Value to, Value from, Value count) {
    const std::optional<uint64_t> size = count.exact_number();
    if (!size || *size > INT32_MAX) {
        if (from.has(Base::Stack) && leads_to_answer(state, from))
            recorder_.add_loss({site(), Value::of(obscure(8))});
        // The source gives a known value only if it has the field too.
        for (const Slot& field : stored_fields())
            store_to_fields(state, field.offset, field.size,
                            load(state, Value(), field.offset, field.size));
        overwrite_from(state, to, count, Value::of(obscure(8)));
        // A copy from the middle of an object may leave out the pointers in it.
        const CpuSet from_middle = from.where(state.here(), [&](const Word& word) {
            const NodeId node =
                word.base == Base::Static ? program_.node_at(word.target()) : no_node;
            return node != no_node && program_.nodes[node].range.start != word.target();
        });
        {
            const ScopedDoubt doubt(state, from_middle);
            lose(state, from, count.cause());
        }
        escape(state, to, count.cause());
        return forget_exposed_slots(state);
    }
    for (const Slot& piece : contents_of(state, from, static_cast<int64_t>(*size)))
        store(state, to, piece.offset, piece.size, piece.value);
}

void Interpreter::fill_bytes(State& state, Value to, Value element, unsigned size, Value count) {
    constexpr uint64_t most_elements = 64;
    const std::optional<uint64_t> length = count.exact_number();
    element = compute(Opcode::Copy, size, element, Value::number(0), state.here());
    if (!length || *length > INT32_MAX / 8) {
        for (const Slot& field : stored_fields())
            store_to_fields(state, field.offset, field.size,
                            element.exact_number() == 0 ? element : Value::unknown(field.size));
        overwrite_from(state, to, size == 1 ? count : Value(),
                       element.exact_number() == 0 ? element : Value::of(obscure(8)));
        lose(state, element);
        escape(state, to, count.cause());
        return forget_exposed_slots(state);
    }
    const auto total = static_cast<unsigned>(*length * size);
    if (total == 0) return;
    if (element.exact_number() == 0) return store(state, to, 0, total, Value::number(0));
    if (*length > most_elements) return store(state, to, 0, total, depend_on(state, 8, {element}));
    for (unsigned offset = 0; offset < total; offset += size)
        store(state, to, offset, size, element);
}

std::optional<std::string> Interpreter::text_at(State& state, Value pointer) {
    constexpr size_t longest = 256;
    std::string text;
    while (pointer.has_pointer() && text.size() < longest) {
        const std::optional<uint64_t> byte =
            load(state, pointer, static_cast<int64_t>(text.size()), 1).exact_number();
        if (!byte) break;
        if (*byte == 0) return text;
        text.push_back(static_cast<char>(*byte));
    }
    return std::nullopt;
}

} // namespace simdwheel
