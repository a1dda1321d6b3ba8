#include "interpreter/bounds.h"

namespace simdwheel {
namespace {

/// The last of some operations that writes a register.
const Operation* writer_of(std::span<const Operation> operations, Register place) {
    for (size_t index = operations.size(); index-- > 0;) {
        const Operation& operation = operations[index];
        if (is_register(operation.to) && operation.writes(place)) return &operation;
    }
    return nullptr;
}

/// Which registers have the same low bytes, as a block runs.
class Copies {
public:
    explicit Copies(unsigned size) : size_(size) {
        for (unsigned number = 0; number < register_count; number++)
            origins_[number] = number;
    }

    /// Equal origins mean equal bytes. Those from `register_count` on stand for operations.
    unsigned origin_of(Register place) const { return origins_[index_of(place)]; }

    void note(const Operation& operation) {
        const bool is_wide_enough = operation.size >= size_;
        if (operation.accesses_memory() && operation.opcode != Opcode::Load) loads_.clear();
        if (!is_register(operation.to)) return;
        std::erase_if(loads_, [&](auto& load) { return operation.writes(load.second->a); });
        if (operation.opcode == Opcode::Copy && is_register(operation.a) && is_wide_enough) {
            origins_[index_of(operation.to)] = origin_of(operation.a);
            return;
        }
        for (unsigned lane = 0; lane < operation.lanes(); lane++)
            origins_[index_of(operation.to + lane)] = next_origin_++;
        if (operation.opcode == Opcode::Load && is_register(operation.a) &&
            operation.a != operation.to && is_wide_enough)
            loads_[origin_of(operation.to)] = &operation;
    }

    Comparand holders_of(unsigned origin) const {
        Comparand holders;
        for (unsigned number = 0; number < register_count; number++)
            if (origins_[number] == origin)
                holders.registers.push_back(static_cast<Register>(number));
        if (const auto load = loads_.find(origin); load != loads_.end())
            holders.load = load->second;
        return holders;
    }

private:
    unsigned size_;
    std::array<unsigned, register_count> origins_ = {};
    unsigned next_origin_ = register_count;
    std::map<unsigned, const Operation*> loads_;
};

/// What a comparison has shown of its lesser side.
struct UpperBound {
    Value limit;
    unsigned size;
    bool is_signed, is_inclusive;
};

/// The cases of a word that lie below `end`. There are none if its known bits allow none.
std::vector<Word> cases_below(const Word& word, uint64_t end, const UpperBound& bound) {
    const uint64_t mask = low_bytes(bound.size), sign = (mask >> 1) + 1;
    std::vector<Word> cases;
    const auto add = [&](uint64_t bits, uint64_t known) {
        if (((bits ^ word.bits) & known & ~word.unknown) == 0)
            cases.push_back(word.assuming(bits, known));
    };
    if (bound.is_signed) add(sign, sign);
    for (uint64_t number = 0; number < end; number++)
        add(number, mask);
    return cases;
}

Value below(Value value, const UpperBound& bound, CpuSet here) {
    // A join keeps only eight cases apart.
    constexpr uint64_t largest_limit = 6;
    const uint64_t mask = low_bytes(bound.size);
    Cases result;
    result.add(value, here - bound.limit.coverage());
    value.for_each(here, [&](const Word& word, CpuSet cpus) {
        bound.limit.for_each(cpus, [&](const Word& limit, CpuSet both) {
            const bool is_small = limit.is_number() && (limit.unknown & mask) == 0 &&
                                  (limit.bits & mask) <= largest_limit && !limit.has(Sample);
            std::vector<Word> cases;
            if (is_small && word.is_vague() && !word.has(Sample))
                cases = cases_below(word, (limit.bits & mask) + bound.is_inclusive, bound);
            if (cases.empty()) result.add(word, both);
            for (const Word& each : cases)
                result.add(limit.has(Doubtful | Initial) ? each.with(Doubtful) : each, both);
        });
    });
    return result.build(here);
}

} // namespace

std::optional<Ordering> ordering_in(std::span<const Operation> operations, Register outcome) {
    const Operation* test = writer_of(operations, outcome);
    if (test == nullptr || test->opcode != Opcode::TestFlags) return std::nullopt;
    const Condition condition = Condition::unpack(test->immediate);
    if (condition.relation < Relation::Below || condition.relation > Relation::LessOrEqual)
        return std::nullopt;
    const Operation* comparison = writer_of({operations.data(), test}, test->a);
    if (comparison == nullptr || comparison->opcode != Opcode::CompareFlags ||
        !is_register(comparison->a) || !is_register(comparison->b))
        return std::nullopt;

    Copies copies(comparison->size);
    unsigned left = 0, right = 0;
    for (const Operation& operation : operations) {
        // These change registers that they do not name.
        if (operation.opcode >= Opcode::Cpuid && operation.opcode <= Opcode::SystemCall)
            return std::nullopt;
        if (&operation == comparison) {
            left = copies.origin_of(operation.a);
            right = copies.origin_of(operation.b);
        }
        copies.note(operation);
    }
    return Ordering{copies.holders_of(left), copies.holders_of(right), comparison->size, condition};
}

void assume(const Ordering& ordering, bool outcome, State& state) {
    const Relation relation = ordering.condition.relation;
    // If  a < b  does not hold, then  b <= a  does.
    const bool holds = outcome != ordering.condition.is_negated;
    const bool allows_equal =
        relation == Relation::BelowOrEqual || relation == Relation::LessOrEqual;
    const Comparand& lesser = holds ? ordering.left : ordering.right;
    const Comparand& greater = holds ? ordering.right : ordering.left;
    if (greater.registers.empty() || !state[greater.registers[0]].has(Tainted)) return;
    const UpperBound bound = {
        .limit = state[greater.registers[0]],
        .size = ordering.size,
        .is_signed = relation == Relation::Less || relation == Relation::LessOrEqual,
        .is_inclusive = allows_equal == holds,
    };
    for (const Register place : lesser.registers)
        state[place] = below(state[place], bound, state.here());

    const std::optional<int64_t> base =
        lesser.load == nullptr ? std::nullopt : state[lesser.load->a].exact_stack_offset();
    if (!base) return;
    const int64_t offset = *base + lesser.load->immediate;
    const Slot* holder = state.stack.holding(offset, offset + ordering.size);
    if (holder == nullptr || holder->offset != offset || holder->size > 8) return;
    Slot slot = *holder;
    slot.value = below(slot.value, bound, state.here());
    state.stack.write(slot, state.here());
}

} // namespace simdwheel
