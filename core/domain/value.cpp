#include "domain/value.h"

#include <memory>
#include <new>
#include <tuple>
#include <utility>

namespace simdwheel {
namespace {

thread_local ValueArena* current_arena = nullptr;

/// The marks that make a case count for less. A case is redundant beside an equal one with fewer.
constexpr Marks weakening = Doubtful | Initial | Spent;

bool is_same_but_for_marks(const Word& a, const Word& b) {
    return a.origin == b.origin && a.bits == b.bits && a.unknown == b.unknown && a.base == b.base;
}

/// Whether two words are of the kind that `merge` can make one of.
bool can_merge(const Word& a, const Word& b) {
    // What the file holds is often a sentinel, such as -1, which must stay apart from the answers.
    return a.base == b.base && (a.base != Base::Static || a.origin == b.origin) &&
           a.has(Initial) == b.has(Initial);
}

unsigned most_words(Precision precision, bool is_tainted) {
    // A switch with more cases than this is not followed. No compiler makes a table of the others.
    constexpr unsigned longest_table = 1024;
    // Enough for an enum of CPU levels, and for a boolean beside an error code.
    constexpr unsigned most_answers = 8, most_numbers = 3;
    switch (precision) {
    case Precision::Table: return longest_table;
    case Precision::Join: return is_tainted ? most_answers : most_numbers;
    case Precision::Widen: return is_tainted ? most_answers : 1;
    default: return 1;
    }
}

/// A counter would take a pass through its loop for each of its bits to become unknown.
Word widened(Word word) {
    const uint64_t extent =
        word.is_number() && (word.bits | word.unknown) >> 32 == 0 ? low_bits(32) : ~0ULL;
    word.unknown = extent & ~low_bits(std::countr_zero(word.unknown));
    word.bits &= ~word.unknown;
    return word;
}

/// Whether each word of a value is one of another's too, on whatever CPU.
bool has_same_words(Value value, CpuSet cpus, Value other, CpuSet other_cpus) {
    return value
        .where(cpus,
               [&](const Word& word) {
                   return other
                       .where(other_cpus,
                              [&](const Word& each) { return is_same_but_for_marks(word, each); })
                       .empty();
               })
        .empty();
}

} // namespace

ValueArena::ValueArena() : table_(1024) {
    current_arena = this;
}

ValueArena::~ValueArena() {
    current_arena = nullptr;
}

void ValueArena::grow_table() {
    std::vector<const Value::Interned*> larger(2 * table_.size());
    for (const Value::Interned* entry : table_) {
        if (entry == nullptr) continue;
        size_t place = entry->hash & (larger.size() - 1);
        while (larger[place] != nullptr)
            place = (place + 1) & (larger.size() - 1);
        larger[place] = entry;
    }
    table_ = std::move(larger);
}

const Value::Interned* ValueArena::find_or_add(std::span<const Case> cases) {
    uint64_t hash = 0;
    for (const auto& [word, cpus] : cases) {
        hash = mix_hash(hash + word.marks + 65536ULL * static_cast<unsigned>(word.base),
                        word.origin ^ std::rotl(word.bits, 17));
        hash = mix_hash(hash + cpus.bits(), word.unknown ^ std::rotl(word.cause.packed(), 9));
    }
    if (2 * count_ > table_.size()) grow_table();
    size_t place = hash & (table_.size() - 1);
    for (; table_[place] != nullptr; place = (place + 1) & (table_.size() - 1))
        if (table_[place]->hash == hash && std::ranges::equal(table_[place]->cases(), cases))
            return table_[place];

    Value::Interned header = {hash, {}, {},    {},  static_cast<uint32_t>(cases.size()),
                              0,    0,  false, true};
    for (const auto& [word, cpus] : cases) {
        header.ambiguous |= header.coverage & cpus;
        header.coverage |= cpus;
        header.cause = std::max(header.cause, word.cause);
        header.marks |= word.marks;
        header.bases |= 1 << static_cast<unsigned>(word.base);
        header.is_vague &= word.is_vague() && !word.has(Tainted | Obscure);
    }
    header.is_single = cases.size() == 1 && header.coverage == CpuSet::all();

    constexpr size_t chunk_words = 1 << 15;
    const size_t words = (sizeof(header) + cases.size_bytes()) / sizeof(uint64_t);
    if (chunks_.empty() || chunks_.back().capacity() - chunks_.back().size() < words)
        chunks_.emplace_back().reserve(std::max(words, chunk_words));
    std::vector<uint64_t>& chunk = chunks_.back();
    chunk.resize(chunk.size() + words);
    auto* entry = new (chunk.data() + chunk.size() - words) Value::Interned(header);
    std::uninitialized_copy(cases.begin(), cases.end(), reinterpret_cast<Case*>(entry + 1));
    count_++;
    return table_[place] = entry;
}

Value Value::intern(std::span<const Case> cases) {
    return {Tag::Interned, reinterpret_cast<uintptr_t>(current_arena->find_or_add(cases))};
}

Value Value::only_on(CpuSet cpus) const {
    Cases result;
    result.add(*this, cpus);
    return result.build(CpuSet::all());
}

CpuSet Value::rivalled_cpus() const {
    CpuSet seen, rivalled;
    for_each(ambiguous_cpus(), [&](const Word& word, CpuSet cpus) {
        if (word.has(Doubtful | Initial) || (word.is_number() && word.is_exact())) return;
        rivalled |= seen & cpus;
        seen |= cpus;
    });
    return rivalled;
}

std::vector<Value> Value::layers(CpuSet here) const {
    std::vector<std::pair<Cases, CpuSet>> filled;
    for_each(here, [&](const Word& word, CpuSet cpus) {
        for (size_t index = 0; cpus; index++) {
            if (index == filled.size()) filled.emplace_back();
            auto& [layer, taken] = filled[index];
            const CpuSet free = cpus - taken;
            layer.add(word, free);
            taken |= free;
            cpus -= free;
        }
    });
    std::vector<Value> result;
    result.reserve(filled.size());
    for (auto& [layer, taken] : filled)
        result.push_back(layer.build(here));
    return result;
}

void Cases::unite_equal_words() {
    std::sort(cases_.begin(), cases_.end(),
              [](const Case& first, const Case& second) { return first.word < second.word; });
    for (auto first = cases_.begin(); first != cases_.end();) {
        const auto end = std::find_if(first + 1, cases_.end(), [&](const Case& other) {
            return !is_same_but_for_marks(other.word, first->word);
        });
        if (end - first > 1) {
            Marks shared = 0;
            Cause cause;
            for (auto each = first; each != end; ++each) {
                shared |= each->word.has(Initial) ? 0 : each->word.marks & (Tainted | Obscure);
                cause = std::max(cause, each->word.cause);
            }
            for (auto each = first; each != end; ++each) {
                if (!each->word.has(Initial))
                    each->word.marks |= shared;
                else if (each->word.cause != cause)
                    each->word.marks |= Blended;
                if (!each->word.is_exact() || each->word.has(Initial)) each->word.cause = cause;
            }
            std::sort(first, end, [](const Case& one, const Case& other) {
                return std::tie(one.word.marks, one.word.cause, one.cpus) <
                       std::tie(other.word.marks, other.word.cause, other.cpus);
            });
            for (auto stronger = first; stronger != end; ++stronger) {
                if (stronger->cpus.empty()) continue;
                for (auto other = stronger + 1; other != end; ++other) {
                    if (other->word == stronger->word)
                        stronger->cpus |= std::exchange(other->cpus, {});
                    // An initial value stays beside a written one: it shows that the variable may
                    // not be set yet.
                    const Marks difference = other->word.marks ^ stronger->word.marks;
                    if ((difference & ~(weakening & ~Initial)) == 0 &&
                        (stronger->word.marks & difference) == 0)
                        other->cpus -= stronger->cpus;
                }
            }
        }
        first = end;
    }
    std::erase_if(cases_, [](const Case& each) { return each.cpus.empty(); });
}

/// Merges the words of each CPU that has too many, or that has one which covers the others.
void Cases::limit(Precision precision) {
    if (precision == Precision::Table && cases_.size() <= most_words(precision, false)) return;
    CpuSet seen, crowded;
    for (const Case& each : cases_) {
        crowded |= seen & each.cpus;
        seen |= each.cpus;
    }
    std::vector<Case> merged;
    std::vector<Case*> group;
    while (crowded) {
        // The CPUs that have the very same cases are handled at once.
        const CpuSet first = CpuSet::only(std::countr_zero(crowded.bits()));
        CpuSet alike = crowded;
        for (const Case& each : cases_)
            alike = each.cpus & first ? alike & each.cpus : alike - each.cpus;
        crowded -= alike;
        std::vector<bool> is_grouped(cases_.size());
        for (size_t start = 0; start < cases_.size(); start++) {
            if (is_grouped[start] || !(cases_[start].cpus & first)) continue;
            group.clear();
            bool is_tainted = false, has_vague = false;
            for (size_t index = start; index < cases_.size(); index++) {
                Case& each = cases_[index];
                if (each.word.base == Base::Static && cases_[start].word.base == Base::Static &&
                    each.word.origin != cases_[start].word.origin)
                    break;
                if (!(each.cpus & first) || !can_merge(cases_[start].word, each.word)) continue;
                is_grouped[index] = true;
                group.push_back(&each);
                is_tainted |= each.word.has(Tainted);
                has_vague |=
                    each.word.is_vague() || (each.word.is_pointer() && !each.word.is_exact());
            }
            if (group.size() <= (has_vague && !is_tainted ? 1 : most_words(precision, is_tainted)))
                continue;
            Word word = group[0]->word;
            for (Case* each : group) {
                word = merge(word, each->word);
                each->cpus -= alike;
            }
            const bool widens =
                precision == Precision::Collapse || (precision == Precision::Widen && !is_tainted);
            merged.push_back({widens && !word.is_exact() ? widened(word) : word, alike});
        }
    }
    if (merged.empty()) return;
    cases_.insert(cases_.end(), merged.begin(), merged.end());
    unite_equal_words();
}

Value Cases::build(CpuSet here, Precision precision) {
    if (cases_.size() > 1) unite_equal_words();
    if (cases_.size() > 1) limit(precision);
    if (cases_.empty()) return Value::nothing();
    for (Case& each : cases_)
        if (each.cpus.includes(here)) each.cpus = CpuSet::all();
    return cases_.size() == 1 && cases_[0].cpus == CpuSet::all() ? Value::of(cases_[0].word)
                                                                 : Value::intern(cases_);
}

Value join(Value first, Reach first_reach, Value second, Reach second_reach, Precision precision) {
    if (first == second) return first;
    if (first.is_vague() && second.is_vague() && first.is_single() && second.is_single()) {
        Word merged = merge(first.word(), second.word());
        // In a loop, a cause that kept changing would only delay the fixpoint.
        if (precision >= Precision::Widen && first.cause().can_be_refined())
            merged.cause = first.cause();
        return Value::of(merged);
    }
    // If the CPU chose between the paths, it chose between the values: this is an implicit flow.
    const bool is_chosen = first_reach.may != second_reach.may && !first.is_vague() &&
                           !second.is_vague() &&
                           !(has_same_words(first, first_reach.may, second, second_reach.may) &&
                             has_same_words(second, second_reach.may, first, first_reach.may));
    CpuSet answered;
    const auto note_answer = [&](const Word& word, CpuSet cpus) {
        if (word.has(Tainted) &&
            (cpus != (first_reach.may | second_reach.may) || word.has(Obscure)))
            answered |= cpus;
    };
    first.for_each(first_reach.may, note_answer);
    second.for_each(second_reach.may, note_answer);
    Cases result;
    const auto add = [&](Value value, Reach reach, Value other, Reach other_reach) {
        value.for_each(reach.may, [&](Word word, CpuSet cpus) {
            if (word.is_vague()) {
                // An unknown that takes the place of an answer may be a copy of one.
                result.add(word.with(Tainted | Obscure), cpus & answered);
                return result.add(word, cpus - answered);
            }
            const CpuSet shared = other.where(other_reach.may & cpus, [&](auto& each) {
                return each.without(Tainted) == word.without(Tainted);
            });
            const CpuSet doubted = (cpus & other_reach.may) - reach.sure - shared;
            result.add(word.with(is_chosen ? Tainted | Doubtful : Doubtful), doubted);
            result.add(is_chosen && !word.has(Initial) ? word.with(Tainted) : word, cpus - doubted);
        });
    };
    add(first, first_reach, second, second_reach);
    add(second, second_reach, first, first_reach);
    return result.build(first_reach.may | second_reach.may, precision);
}

} // namespace simdwheel
