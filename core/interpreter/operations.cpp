// The transfer functions of the operations that work on registers.
#include <utility>

#include "interpreter/interpreter.h"
#include "interpreter/models.h"
#include "interpreter/objects.h"

namespace simdwheel {

using enum Opcode;

namespace {

Value collapsed(Value value, CpuSet here) {
    Cases cases;
    cases.add(value, here);
    return cases.build(here, Precision::Collapse);
}

/// Makes a case of each number that a word with few unknown bits may be. Known bits cannot say that
/// this gives 1 or 2, and never 0:
///
///     best = __builtin_ctz((supported & requested) | PLAIN);
Value enumerated(Value value, CpuSet here) {
    constexpr int most_bits = 3;
    Cases cases;
    value.for_each(here, [&](const Word& word, CpuSet cpus) {
        if (!word.is_number() || std::popcount(word.unknown) > most_bits)
            return cases.add(word, cpus);
        uint64_t bits = 0;
        do {
            cases.add(word.assuming(bits, word.unknown), cpus);
            bits = (bits - word.unknown) & word.unknown;
        } while (bits != 0);
    });
    return cases.build(here);
}

/// A size that depends on the CPU, such as that of a block, soon gets into every index and counter.
/// Once it is mixed with data into something too large for a choice of kernel, it is no answer.
Value as_quantity(Value result, Value a, Value b, CpuSet here) {
    constexpr uint64_t beyond_any_choice = 0x300;
    const auto is_large = [](const Word& word) {
        return word.is_number() && (word.unknown & beyond_any_choice) == beyond_any_choice;
    };
    // The bits of cpuid that are not known have no cause.
    const auto is_data = [&](Value value) {
        return value.where(here, is_large) == here &&
               (!value.has(Obscure) || value.cause().can_be_refined());
    };
    if (!is_data(a) && !is_data(b)) return result;
    std::optional<Word> merged;
    bool is_number = true, is_parity_known = true;
    result.for_each(here, [&](const Word& word, CpuSet) {
        is_number &= word.is_number();
        is_parity_known &= (word.unknown & 1) == 0;
        if (word.is_number()) merged = merged ? merge(*merged, word) : word;
    });
    // Unless it is the lowest bit of an index:  kernels[2 * size_class + has_avx512]
    if (merged && is_parity_known && (merged->unknown & 1) != 0) return result;
    return is_number && merged
               ? Value::of(merged->without(Tainted | Obscure | Doubtful | Initial | Blended))
               : result;
}

} // namespace

Value Interpreter::input(const State& state, Register place, const Operation& operation) const {
    if (is_register(place)) return state[place];
    if (place != Register::StaticAddress)
        return Value::number(place == Register::Number ? operation.immediate : 0);
    const auto address = static_cast<Address>(operation.immediate);
    const Module* module = program_.module_at(address);
    const bool is_anchor = operation.opcode == CopyAnchor ||
                           (module != nullptr && (address == module->image.origin ||
                                                  address == module->image.global_offset_table));
    return Value::of(Word::address(address, is_anchor ? Anchor : 0));
}

Value Interpreter::compute(Opcode opcode, unsigned size, Value a, Value b, CpuSet here,
                           int64_t immediate) {
    const Width width = {static_cast<uint8_t>(size), abi().word_size};
    if (a.is_single() && b.is_single())
        return Value::of(apply(opcode, width, a.word(), b.word(), immediate));
    // Two tables of numbers would give the product of their lengths.
    constexpr unsigned most_pairs = 512;
    if (a.is_ambiguous() && b.is_ambiguous() && a.case_count() * b.case_count() > most_pairs) {
        a = collapsed(a, here);
        b = collapsed(b, here);
    }
    Cases cases;
    a.for_each(here, [&](const Word& first, CpuSet cpus) {
        b.for_each(cpus, [&](const Word& second, CpuSet both) {
            cases.add(apply(opcode, width, first, second, immediate), both);
        });
    });
    count_steps(a.case_count() * b.case_count() / 4 + a.case_count() + b.case_count());
    return cases.build(here,
                       a.is_ambiguous() && b.is_ambiguous() ? Precision::Join : Precision::Table);
}

void Interpreter::set_register(State& state, Register place, Value value) {
    // After alloca, or a switch of stacks, the stack goes on in a place that nothing else uses.
    constexpr int64_t room = 0x10000;
    if (place == abi().stack_pointer) {
        const std::optional<int64_t> offset = value.exact_stack_offset();
        constexpr int64_t deepest = 1LL << 40;
        value = Value::stack(offset && std::abs(*offset) < deepest ? *offset
                                                                   : stack_pointer(state) - room);
    }
    state[place] = value;
}

void Interpreter::execute(State& state, const Operation& operation) {
    const auto a = [&] { return input(state, operation.a, operation); };
    const auto b = [&] { return input(state, operation.b, operation); };
    const int64_t offset = operation.a == Register::StaticAddress ? 0 : operation.immediate;
    switch (operation.opcode) {
    case Nothing: return;
    case CopyAnchor: state[operation.to] = a(); return;
    case Select: return select(state, operation);
    case Unknown: {
        Word result = depend_on(state, operation.size, {a(), b()}).word();
        // A guard may compare floats that the CPU has picked, by way of temporaries.
        for (const Cause cause : {a().cause(), b().cause()})
            if (operation.to >= Register::Flags && cause.kind() == CauseKind::Static &&
                !result.has(Tainted))
                result.cause = cause;
        return set_register(state, operation.to, Value::of(result));
    }
    case Load: {
        const Value pointer = a();
        set_register(state, operation.to, load(state, pointer, offset, operation.size));
        if (is_register(operation.a) && pointer.has(Base::Static) && !pointer.has(Anchor) &&
            leads_to_code(program_, state[operation.to]))
            table_entry_count_++;
        return;
    }
    case Store: return store(state, a(), offset, operation.size, b());
    case ReadBlock: {
        Value result;
        for (unsigned done = 0; done < operation.size && a().has_pointer(); done += 8)
            result = depend_on(
                state, 8,
                {result, load(state, a(), offset + done, std::min(operation.size - done, 8U))});
        state[operation.to] = result;
        return;
    }
    case WriteBlock:
        return store(state, a(), offset, operation.size,
                     depend_on(state, std::min<unsigned>(operation.size, 8), {b()}));
    case CopyBytes:
        return copy_bytes(
            state, a(), b(),
            compute(Multiply, 8, state[operation.c], Value::number(operation.size), state.here()));
    case FillBytes: return fill_bytes(state, a(), b(), operation.size, state[operation.c]);
    case Elementwise: return execute_elementwise(state, operation);
    case Permute: return permute(state, operation);
    case UnknownVector: {
        Value result;
        operation.for_each_input([&](Register lane) {
            if (!state[lane].is_vague()) result = depend_on(state, 8, {result, state[lane]});
        });
        for (unsigned lane = 0; lane < operation.size; lane++)
            state[operation.to + lane] = result;
        return;
    }
    case CompareBytes:
        state[operation.to] =
            compare_bytes(*this, state, a(), b(), state[operation.c].exact_number(), false);
        return;
    case Cpuid:
    case Xgetbv:
    case ReadIdRegister: note_answer(); return model_instruction(*this, state, operation);
    case SystemCall: return model_system_call(*this, state, operation);
    case SetStreaming: state.streaming = operation.immediate != 0 ? state.here() : CpuSet(); return;
    case ReadStreaming:
        state[operation.to] =
            Value::of(Word::any(8).assuming(state.streaming.includes(state.here()), 1));
        return;
    case Require: {
        Reach reach = std::exchange(state.running_lse, std::nullopt).value_or(state.reach);
        if (state.is_exceptional) reach.sure = {};
        const auto needs = static_cast<Needs>(operation.immediate);
        if (reach.may & state.streaming)
            recorder_.add_use({site(), when_streaming(needs), reach & state.streaming});
        if (reach.may - state.streaming)
            recorder_.add_use({site(), needs, reach & (reach.may - state.streaming)});
        return;
    }
    default: return execute_arithmetic(state, operation);
    }
}

void Interpreter::execute_arithmetic(State& state, const Operation& operation) {
    const Opcode opcode = operation.opcode;
    Value a = input(state, operation.a, operation);
    if (opcode == Copy && operation.size == 8 && !a.has(Spent))
        return set_register(state, operation.to, a);
    if ((opcode == CountTrailingZeros || opcode == CountLeadingZeros) && a.has(Tainted))
        a = enumerated(a, state.here());
    const Value b = input(state, operation.b, operation);
    const Width width = {operation.size, abi().word_size};
    Value result;
    if (operation.a == operation.b) {
        // In `test eax, eax`, each case meets only itself.
        result = a.map(state.here(), [&](const Word& word) {
            return apply(opcode, width, word, word, operation.immediate);
        });
    } else if (const std::optional<uint64_t> step = b.exact_number();
               step && a.has(Base::Static) && !b.has(Tainted) && operation.size == 8 &&
               (opcode == Add || opcode == Subtract) &&
               program_.architecture == Architecture::Aarch64) {
        const auto distance = static_cast<int64_t>(opcode == Add ? *step : -*step);
        escape_table_before(state, a, distance);
        result = a.map(state.here(), [&](const Word& word) {
            return within_own_object(program_, word, apply(opcode, width, word, b.word(), 0),
                                     distance);
        });
    } else {
        result = compute(opcode, operation.size, a, b, state.here(), operation.immediate);
    }

    if (a.has_pointer() || b.has_pointer()) {
        // Writing the low byte of a register, as setcc does, leaves no use for what was there.
        const bool overwrites =
            opcode == Insert && operation.immediate == 0 && is_general(operation.to);
        Cases lost, subtracted;
        a.for_each(state.here(), [&](const Word& first, CpuSet cpus) {
            b.for_each(cpus, [&](const Word& second, CpuSet both) {
                const Word word = apply(opcode, width, first, second, operation.immediate);
                if (first.is_pointer() && !overwrites && !keeps_pointer(opcode, first, word))
                    lost.add(first, both);
                if (second.is_pointer() && !keeps_pointer(opcode, second, word))
                    (opcode == Subtract ? subtracted : lost).add(second, both);
            });
        });
        escape(state, lost.build(state.here()));
        {
            // That is mostly a test of where a pointer lies, as for control-flow integrity.
            const ScopedDoubt doubt(state);
            escape(state, subtracted.build(state.here()));
        }
        if (opcode == CompareFlags) result = compare_with_function(state, operation, result);
        // 32-bit code makes the address of the GOT from its own, and so does the large code model.
        if (opcode == Add && result.is_single() && result.has(Base::Static)) {
            const Word sum = result.word();
            const Module* module = program_.module_at(sum.origin);
            const Address table = module == nullptr ? 0 : module->image.global_offset_table;
            const bool is_from_code = module != nullptr && module->image.is_code(sum.origin);
            if (sum.target() == table && sum.is_exact() && (a.has(Anchor) || is_from_code))
                result = Value::of(Word::address(table, sum.marks | Anchor));
            else if (table == 0 && a.has(Anchor) && abi().word_size == 4 && module != nullptr &&
                     module->image.format == Format::Elf)
                result = Value::of(sum.with(Anchor));
        }
    }
    if ((opcode == Add || opcode == Subtract || opcode == Multiply) && result.has(Tainted))
        result = as_quantity(result, a, b, state.here());
    // An answer that is added to an unknown number is gone.
    if ((a.has(Tainted) || b.has(Tainted)) && result.is_vague() &&
        (opcode == Add || opcode == Subtract || opcode == Xor) && operation.size < 8) {
        const Value answer = a.has(Tainted) ? a : b;
        recorder_.add_loss(
            {.site = site(), .value = answer.only_on(state.here()), .stays_inside = true});
        escape(state, answer);
    }
    set_register(state, operation.to, result);
}

/// An unknown pointer can be the address of a function only on a CPU where that address escapes.
/// OpenSSL chooses its stitched AES-GCM so:  if (context->ghash == gcm_ghash_avx) ...
Value Interpreter::compare_with_function(State& state, const Operation& operation, Value flags) {
    for (const auto& [place, other] :
         {std::pair(operation.a, operation.b), std::pair(operation.b, operation.a)}) {
        const Value pointer = input(state, place, operation);
        if (!pointer.is_single() || !pointer.has(Base::Static) ||
            !input(state, other, operation).is_vague())
            continue;
        const Word function = pointer.word();
        const NodeId node = program_.node_at(function.target());
        if (!function.is_exact() || node == no_node || !program_.nodes[node].is_code() ||
            program_.nodes[node].range.start != function.target())
            continue;
        if (is_general(place)) state[place] = Value::of(function.with(Spent));
        const bool leads_to_kernel = !program_.extensions[node].empty() ||
                                     std::ranges::any_of(program_.outgoing[node], [&](Edge edge) {
                                         return !program_.extensions[edge.node].empty();
                                     });
        const auto is_taken_by_check = [&](Edge edge) {
            return edge.kind == EdgeKind::Take && program_.nodes[edge.node].traits.asks_cpu;
        };
        if (!leads_to_kernel && std::ranges::none_of(program_.incoming[node], is_taken_by_check))
            continue;
        const CpuSet escaped = surroundings_.escaped_on(function.target());
        if (escaped.includes(state.here())) continue;
        constexpr uint64_t unequal = 0xFF & ~(1U << static_cast<unsigned>(Relation::Equal));
        Cases cases;
        cases.add(flags, state.here() & escaped);
        cases.add(Word{.unknown = unequal, .marks = Tainted}, state.here() - escaped);
        return cases.build(state.here());
    }
    return flags;
}

Value Interpreter::depend_on(State& state, unsigned size, std::initializer_list<Value> inputs) {
    Word result = Word::any(size);
    // An instruction that is not modelled may as well overwrite a register as read it.
    for (const Value each : inputs) {
        const ScopedDoubt doubt(state);
        if (each.has_pointer()) escape(state, each);
        if (each.has(Tainted)) result = obscure(size);
    }
    for (const Value each : inputs)
        if (result.has(Tainted) && each.cause().kind() == CauseKind::Argument)
            result.cause = each.cause();
    return Value::of(result);
}

void Interpreter::select(State& state, const Operation& operation) {
    const Value condition = state[operation.c];
    const CpuSet here = state.here();
    const std::array<Register, 2> places = {operation.b, operation.a};
    const Operation* first = frame_->function->operations_of(block()).data();
    const std::optional<Ordering> ordering =
        ordering_against_answer(state, {first, &operation}, operation.c);
    std::array<Value, 2> values;
    for (unsigned way = 0; way < 2; way++) {
        Value value = state[places[way]];
        if (ordering) {
            State narrowed = state;
            assume(*ordering, way == 1, narrowed);
            value = narrowed[places[way]];
        }
        values[way] = compute(Copy, operation.size, value, Value::number(0), here);
    }

    // In  min(context->level, limit),  it is the field that may hold an answer.
    for (unsigned way = 0; way < 2; way++) {
        const Value field = values[way], limit = values[1 - way];
        if (field.cause().kind() != CauseKind::Heap ||
            limit.cause().kind() != CauseKind::Argument || limit.has(Tainted) ||
            !ordering_in({first, &operation}, operation.c))
            continue;
        values[1 - way] = limit.map(here, [&](Word word) {
            if (!word.is_exact()) word.cause = field.cause();
            return word;
        });
    }

    Cases cases;
    std::array<CpuSet, 2> chosen;
    condition.for_each(here, [&](const Word& test, CpuSet cpus) {
        const Marks marks =
            (test.marks & (Tainted | Doubtful | Initial)) | (test.has(Obscure) ? Doubtful : 0);
        for (unsigned way = 0; way < 2; way++) {
            if (way == 0 ? test.bits != 0 : (test.bits | test.unknown) == 0) continue;
            chosen[way] |= cpus;
            values[way].for_each(cpus, [&](Word word, CpuSet both) {
                word = word.selected_by(test);
                cases.add(word.is_vague() ? word : word.with(marks), both);
            });
        }
    });
    const bool is_check = condition.has(Tainted);
    if (is_check) note_answer();
    const bool is_informative = !values[0].is_vague() || !values[1].is_vague();
    if (is_informative &&
        (is_check || ((chosen[0] & chosen[1]) && condition.cause().can_be_refined())))
        recorder_.add_decision({site(), chosen[1], chosen[0], condition.cause(), is_check});
    for (unsigned way = 0; way < 2; way++) {
        const Value value = state[places[way]];
        if (value.has_pointer() && !values[way].has_pointer()) escape(state, value);
        if (!is_check || !value.has(Base::Static) || !is_general(places[way])) continue;
        // The address that a check has just turned down is not an argument of the next call.
        Cases marked;
        marked.add(value, chosen[way]);
        marked.add(value, here - chosen[way], Spent);
        state[places[way]] = marked.build(here);
    }
    set_register(state, operation.to, cases.build(here, Precision::Join));
}

void Interpreter::execute_elementwise(State& state, const Operation& operation) {
    const auto opcode = static_cast<Opcode>(operation.c);
    const CpuSet here = state.here();
    const Value zero = Value::number(0);
    const unsigned size = operation.size;
    std::array<Value, 2> lanes;
    for (unsigned lane = 0; lane < 2; lane++) {
        const Value a = state[operation.a + lane];
        const bool has_vector = is_register(operation.b);
        const Value b =
            has_vector ? state[operation.b + lane] : input(state, operation.b, operation);
        if (!a.has(Tainted) && !b.has(Tainted) &&
            ((a.is_vague() && !b.has_pointer()) || (b.is_vague() && !a.has_pointer())))
            continue;
        if (size == 8) lanes[lane] = compute(opcode, 8, a, b, here);
        if (size < 8) lanes[lane] = zero;
        for (unsigned byte = 0; size < 8 && byte < 8; byte += size) {
            const Value second = has_vector ? compute(Extract, size, b, zero, here, byte) : b;
            const Value element =
                compute(opcode, size, compute(Extract, size, a, zero, here, byte), second, here);
            lanes[lane] = compute(Insert, size, lanes[lane], element, here, byte);
        }
        if (!lanes[lane].has_pointer()) depend_on(state, 8, {a, b});
    }
    for (unsigned lane = 0; lane < 2; lane++)
        state[operation.to + lane] = lanes[lane];
}

void Interpreter::permute(State& state, const Operation& operation) {
    const Permutation& sources = frame_->function->permutations[operation.immediate];
    const auto lane_of = [&](unsigned source) {
        const Register vector = source < 16 ? operation.a : operation.b;
        return is_register(vector) ? state[vector + source % 16 / 8] : Value();
    };
    std::array<Value, 2> lanes;
    for (unsigned lane = 0; lane < 2; lane++) {
        // Each run of bytes that stay together is moved as one.
        std::vector<Slot> parts;
        for (unsigned byte = 0, length = 0; byte < 8; byte += length) {
            const unsigned first = sources[8 * lane + byte];
            const auto continues = [&](unsigned next) {
                return first == zero_byte ? next == zero_byte
                                          : next == first + length && next % 8 != 0;
            };
            for (length = 1; byte + length < 8 && continues(sources[8 * lane + byte + length]);)
                length++;
            const Slot whole = {.size = 8,
                                .value = first == zero_byte ? Value::number(0) : lane_of(first)};
            const unsigned start = first == zero_byte ? 0 : first % 8;
            parts.push_back(part_of(whole, start, start + length, state.here(), escaper(state)));
            parts.back().offset = byte;
        }
        lanes[lane] = concatenate(parts, state.here(), escaper(state));
    }
    for (unsigned lane = 0; lane < 2; lane++)
        state[operation.to + lane] = lanes[lane];
}

} // namespace simdwheel
