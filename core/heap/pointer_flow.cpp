#include "heap/pointer_flow.h"

#include "interpreter/bulk_writes.h"
#include "support/bits.h"

namespace simdwheel {
namespace {

/// The terms of a frame's words, in order of their offsets. They are copied for each block, which
/// takes a tree many times as long.
class FrameTerms {
public:
    using Entry = std::pair<int64_t, Term>;

    const std::vector<Entry>& all() const { return entries_; }
    /// Null if the word has none.
    Term* find(int64_t offset) {
        const auto found = first_from(offset);
        return found != entries_.end() && found->first == offset ? &found->second : nullptr;
    }
    /// The word must have no term yet.
    void add(int64_t offset, Term term) { entries_.emplace(first_from(offset), offset, term); }
    void erase(int64_t start, int64_t end) { entries_.erase(first_from(start), first_from(end)); }
    void erase_numbers_from(int64_t start) {
        std::erase_if(entries_, [&](const Entry& entry) {
            return entry.first >= start && entry.second.root == PointerFlow::number;
        });
    }

private:
    std::vector<Entry>::iterator first_from(int64_t offset) {
        return std::ranges::lower_bound(entries_, offset, {}, &Entry::first);
    }

    std::vector<Entry> entries_;
};

/// Gives each register and each word of the frame a term. It goes over the function until the terms
/// on entry to each block settle, and then once more to record the facts.
class FlowFinder {
public:
    FlowFinder(const Program& program, Functions& functions, Address entry,
               const std::set<Address>* avoided)
        : program_(program), functions_(functions), avoided_(avoided),
          function_(functions.at(entry)), abi_(functions.abi_of(program.node_at(entry))),
          entries_(function_->blocks.size()) {}

    PointerFlow run() {
        constexpr unsigned most_passes = 24;
        constexpr size_t most_blocks = 20'000;
        if (entries_.size() > most_blocks) throw TooComplex{"a function is too long"};
        flow_.roots = {{RootKind::Number}, {RootKind::Static}, {RootKind::Frame}};
        for (unsigned index = 0; index < PointerFlow::parameter_count; index++)
            flow_.roots.push_back({RootKind::Parameter, index});
        for (unsigned pass = 0;; pass++) {
            if (pass == most_passes) throw TooComplex{"a function's pointers do not settle"};
            has_changed_ = false;
            for (const auto& [key, id] : root_ids_)
                flow_.roots[id].kind =
                    std::get<0>(key) == RootKind::Merge ? RootKind::Merge : RootKind::Number;
            flow_.accesses.clear();
            flow_.calls.clear();
            flow_.overwrites.clear();
            flow_.returned.clear();
            flow_.indexings.clear();
            objects_by_offset_.clear();
            for (Root& root : flow_.roots)
                root.stores_by_offset.clear();
            // What comes along an edge forward is worked out afresh in each pass.
            for (BlockId id = 0; id < entries_.size(); id++)
                if (function_->blocks[id].loop_end == 0) entries_[id].reset();
            enter(0, entry_terms());
            for (block_ = 0; block_ < entries_.size(); block_++)
                if (entries_[block_]) run_block(function_->blocks[block_], *entries_[block_]);
            if (!has_changed_) break;
        }
        sort_unique(flow_.merges);
        sort_unique(flow_.returned);
        index_by_root();
        return std::move(flow_);
    }

private:
    struct Terms {
        std::array<Term, register_count> registers = {};
        FrameTerms frame;
        /// For a register that may be as it was loaded, the root that it was loaded from, and
        /// `elsewhere` if it was passed or returned. An index has been `scaled` since.
        std::array<RootId, register_count> origins = {};

        Term& operator[](Register place) { return registers[index_of(place)]; }
    };
    /// A pointer, and the same rounded down to a whole word.
    struct Alignment {
        Term before, after;
    };
    static constexpr Term nothing = {PointerFlow::number, INT64_MIN};
    static constexpr Term zero = {PointerFlow::number, 0};
    static constexpr RootId scaled = PointerFlow::number, elsewhere = PointerFlow::absolute;

    Terms entry_terms() const {
        Terms terms;
        terms.registers.fill(nothing);
        terms.origins.fill(elsewhere);
        unsigned index = 0;
        for (const std::vector<Register>* places : {&abi_.arguments, &abi_.hidden_arguments})
            for (const Register place : *places)
                if (index < PointerFlow::parameter_count)
                    terms[place] = {PointerFlow::parameter(index++)};
        for (int64_t offset = abi_.shadow_space; index < PointerFlow::parameter_count;
             offset += abi_.word_size)
            terms.frame.add(offset, {PointerFlow::parameter(index++)});
        terms[abi_.stack_pointer] = {PointerFlow::frame, -abi_.return_address_size};
        return terms;
    }

    void index_by_root() {
        const auto note = [&](std::vector<uint32_t> Root::*list, RootId root, uint32_t index) {
            std::vector<uint32_t>& indexes = flow_.roots[root].*list;
            if (root != PointerFlow::number && (indexes.empty() || indexes.back() != index))
                indexes.push_back(index);
        };
        for (uint32_t index = 0; index < flow_.accesses.size(); index++)
            for (const Term term : {flow_.accesses[index].base, flow_.accesses[index].value})
                note(&Root::accesses, term.root, index);
        for (uint32_t index = 0; index < flow_.calls.size(); index++)
            for (const Term term : flow_.calls[index].arguments)
                note(&Root::calls, term.root, index);
        for (uint32_t index = 0; index < flow_.merges.size(); index++)
            for (const RootId root : {flow_.merges[index].first, flow_.merges[index].second.root})
                note(&Root::merges, root, index);
    }

    /// The same root in each pass. One that the last pass does not come to is left as a number.
    RootId root_at(RootKind kind, uint64_t place, int64_t detail, size_t index = 0) {
        const auto [found, is_new] =
            root_ids_.try_emplace({kind, place, detail}, static_cast<RootId>(flow_.roots.size()));
        if (is_new) flow_.roots.push_back({kind});
        flow_.roots[found->second].kind = kind;
        flow_.roots[found->second].index = static_cast<uint32_t>(index);
        return found->second;
    }

    void enter(BlockId id, const Terms& arriving) {
        if (id == no_block) return;
        if (!entries_[id]) {
            entries_[id] = arriving;
            return;
        }
        const bool is_loop = function_->blocks[id].loop_end != 0;
        const auto merge = [&](Term& known, Term other, int64_t variable) {
            if (known == other || other.root == PointerFlow::number) {
                if (known.root != PointerFlow::number || known == other) return;
                has_changed_ |= is_loop && known != nothing;
                known = nothing;
                return;
            }
            const Term merged = known.root == PointerFlow::number && !is_loop
                                    ? other
                                    : Term{root_at(RootKind::Merge, id, variable)};
            if (merged != other) flow_.merges.emplace_back(merged.root, other);
            if (merged == known) return;
            if (known.root != PointerFlow::number) flow_.merges.emplace_back(merged.root, known);
            known = merged;
            has_changed_ |= is_loop;
        };
        Terms& terms = *entries_[id];
        std::ranges::transform(terms.origins, arriving.origins, terms.origins.begin(),
                               [](RootId a, RootId b) { return a == scaled ? b : a; });
        for (unsigned number = 0; number < machine_register_count; number++)
            if (function_->blocks[id].live[number] && number != index_of(abi_.stack_pointer))
                merge(terms.registers[number], arriving.registers[number], INT64_MAX - number);
        for (const auto& [offset, term] : arriving.frame.all()) {
            if (Term* known = terms.frame.find(offset))
                merge(*known, term, offset);
            else
                terms.frame.add(offset, term);
        }
    }

    void run_block(const Block& block, Terms terms) {
        if (is_avoided(block)) return;
        alignment_.reset();
        for (const Operation& operation : function_->operations_of(block)) {
            instruction_ = Function::address_of(operation, block);
            const size_t count = flow_.accesses.size();
            const Term a = input(terms, operation.a, operation),
                       b = input(terms, operation.b, operation);
            run_operation(operation, a, b, terms);
            note_offsets(operation, a, b, terms);
            if (operation.opcode != Opcode::Load || flow_.accesses.size() == count) continue;
            flow_.accesses.back().is_copied = is_copied(operation, block);
            flow_.accesses.back().is_in_tight_loop = block.taken == block_;
        }
        instruction_ = block.access_at(block.last);
        const bool leaves =
            block.flow == Flow::Jump || (block.flow == Flow::IndirectJump && block.cases.empty());
        flow_.has_unknown_jump |= leaves && block.flow == Flow::IndirectJump;
        if (leaves || block.flow == Flow::Call || block.flow == Flow::IndirectCall)
            run_call(block, terms, leaves);
        if (leaves || block.flow == Flow::Return) flow_.returned.push_back(terms[abi_.results[0]]);
        block.for_each_successor([&](BlockId successor) {
            if (avoided_ == nullptr || !is_way_of_null_result(block, successor, terms))
                enter(successor, terms);
        });
    }

    bool is_avoided(const Block& block) const {
        if (avoided_ == nullptr) return false;
        const auto next = avoided_->lower_bound(block.code.start);
        return (next != avoided_->end() && block.code.contains(*next)) ||
               avoided_->contains(block.access_at(block.last));
    }

    bool is_way_of_null_result(const Block& block, BlockId successor, Terms& terms) const {
        const Equality& test = block.equality;
        if (test.place == Register::None || test.constant != 0 || test.size != abi_.word_size ||
            successor != (test.holds_if_taken ? block.taken : block.next))
            return false;
        const RootKind kind = flow_.roots[terms[test.place].root].kind;
        return kind == RootKind::Result || kind == RootKind::Merge;
    }

    bool is_copied(const Operation& load, const Block& block) const {
        constexpr ptrdiff_t farthest = 64;
        const Operation* end = function_->operations.data() + block.end_operation;
        RegisterSet copies;
        copies.set(index_of(load.to));
        for (const Operation* each = &load + 1; each != end && each - &load < farthest; ++each) {
            if (each->opcode == Opcode::Store && copies[index_of(each->b)]) return true;
            if (is_register(each->to))
                copies[index_of(each->to)] = each->opcode == Opcode::Copy && is_register(each->a) &&
                                             copies[index_of(each->a)];
        }
        return false;
    }

    static Term input(Terms& terms, Register place, const Operation& operation) {
        if (is_register(place)) return terms[place];
        return place == Register::None
                   ? nothing
                   : Term{place == Register::Number ? PointerFlow::number : PointerFlow::absolute,
                          operation.immediate};
    }

    static bool is_constant(Term term) {
        return term.root == PointerFlow::number && term != nothing;
    }
    static Term moved(Term term, int64_t distance) {
        return {term.root, static_cast<int64_t>(static_cast<uint64_t>(term.offset) + distance)};
    }

    /// Each alloca gets a stretch of the frame to itself, far below the local variables. cffi's
    /// wrappers have one for each argument:
    ///
    ///     sub rsp, rax
    ///     lea rdi, [rsp+0xf]
    Term area_of_alloca() {
        constexpr int64_t stretch = 1 << 22; // No field lies this far into its object.
        constexpr size_t most_areas = 256;   // So that `is_near` holds for each.
        const size_t index =
            alloca_sites_.try_emplace(instruction_, alloca_sites_.size()).first->second;
        return {PointerFlow::frame, -stretch * static_cast<int64_t>(index % most_areas + 1)};
    }

    Term arithmetic(const Operation& operation, Term a, Term b) {
        using enum Opcode;
        const Opcode opcode = operation.opcode;
        if (opcode == CopyAnchor || (opcode == Copy && (operation.size >= abi_.word_size ||
                                                        a.root <= PointerFlow::absolute)))
            return a;
        if (const std::optional<Term> count = count_after_alignment(operation, a, b)) return *count;
        if (operation.size < abi_.word_size ||
            (a.root == PointerFlow::number && b.root == PointerFlow::number))
            return nothing;
        const auto distance = [&](Term term) {
            return sign_extend(term.offset, 8 * operation.size);
        };
        if (opcode == Add && is_constant(b)) return moved(a, distance(b));
        if (opcode == Add && is_constant(a)) return moved(b, distance(a));
        if (opcode == Subtract && is_constant(b))
            return moved(a, -std::max(distance(b), -INT64_MAX));
        if (opcode == Subtract && operation.to == abi_.stack_pointer) return area_of_alloca();
        if (opcode == And && is_constant(b) && b.offset < 0 && a.root == PointerFlow::frame)
            return {a.root, a.offset & b.offset};
        if (opcode == Select) {
            if (a.root == PointerFlow::number || b.root == PointerFlow::number)
                return a.root == PointerFlow::number ? b : a;
            const RootId merged = root_at(RootKind::Merge, instruction_, INT64_MIN);
            flow_.merges.insert(flow_.merges.end(), {{merged, a}, {merged, b}});
            return {merged};
        }
        if (opcode == Add || opcode == Subtract)
            flow_.roots[a.root].is_stepped = flow_.roots[b.root].is_stepped = true;
        if (opcode != Add && opcode != Subtract && opcode != And) return nothing;
        const Term result = {root_at(RootKind::Computed, instruction_, index_of(operation.to))};
        if (opcode == And && is_constant(b) && distance(b) == -int64_t{abi_.word_size})
            alignment_ = {a, result};
        const auto is_variable = [](Term term) {
            return term.root == PointerFlow::absolute || term.root == PointerFlow::frame;
        };
        const bool indexes_variable = is_variable(a) || is_variable(b);
        for (const Term array : {a, b})
            if (opcode == Add && (indexes_variable ? array.root == PointerFlow::absolute
                                                   : array.root > PointerFlow::frame))
                flow_.indexings.emplace_back(result.root, array);
        return result;
    }

    /// GCC fills or copies a struct with a string instruction, which it starts at a whole word:
    ///
    ///     mov rcx, rdi;  lea rdi, [rdi+8];  and rdi, -8
    ///     sub rcx, rdi;  add ecx, 564;  shr ecx, 3;  rep stosq
    ///
    /// This works out the count as if the struct were aligned already. Other stores cover its ends.
    std::optional<Term> count_after_alignment(const Operation& operation, Term a, Term b) const {
        if (!alignment_) return std::nullopt;
        const auto number = [](uint64_t bits) {
            return Term{PointerFlow::number, static_cast<int64_t>(bits)};
        };
        const auto left = static_cast<uint64_t>(a.offset), right = static_cast<uint64_t>(b.offset);
        if (operation.opcode == Opcode::Subtract && b == alignment_->after &&
            a.root == alignment_->before.root)
            return number(left - static_cast<uint64_t>(alignment_->before.offset));
        if (!is_constant(a) || !is_constant(b)) return std::nullopt;
        if (operation.opcode == Opcode::Add) return number(left + right);
        if (operation.opcode == Opcode::ShiftRight && right < 64) return number(left >> right);
        return std::nullopt;
    }

    Term before_alignment(Term term) const {
        return alignment_ && term == alignment_->after ? alignment_->before : term;
    }

    /// Works out `origins` and `stores_by_offset`, once an operation on `a` and `b` has run.
    void note_offsets(const Operation& operation, Term a, Term b, Terms& terms) {
        using enum Opcode;
        const auto origin_of = [&](Register place) {
            return is_register(place) ? terms.origins[index_of(place)] : scaled;
        };
        // What an object holds itself is a position in a buffer, as in  hash->block + hash->used.
        const auto is_offset_in = [&](Register place, Term object) {
            return origin_of(place) != scaled && origin_of(place) != object.root;
        };
        if (operation.opcode == Store) {
            const auto [first, last] = objects_by_offset_.equal_range(a.root);
            for (auto each = first; each != last; ++each) {
                const auto [object, origin] = each->second;
                const int64_t start = moved(moved(object, a.offset), operation.immediate).offset;
                // Further into an object, a byte or a passed length is for a buffer there.
                if (start == 0 || (start > 0 && operation.size > 1 && origin != elsewhere))
                    flow_.roots[object.root].stores_by_offset.push_back({start, operation.size});
            }
        }
        if (!is_register(operation.to)) return;
        const RootId sum = terms[operation.to].root;
        if (operation.opcode == Add && flow_.roots[sum].kind == RootKind::Computed &&
            sum != a.root && sum != b.root) {
            for (const auto& [object, place] : {std::pair(a, operation.b), {b, operation.a}})
                if (is_offset_in(place, object))
                    objects_by_offset_.emplace(sum, std::pair(object, origin_of(place)));
        }
        RootId origin = scaled;
        if (operation.opcode == Load) origin = a.root > PointerFlow::frame ? a.root : elsewhere;
        if (operation.opcode == Select) origin = elsewhere;
        if (operation.opcode == Copy || operation.opcode == SignExtend)
            origin = origin_of(operation.a);
        terms.origins[index_of(operation.to)] = origin;
    }

    void run_operation(const Operation& operation, Term a, Term b, Terms& terms) {
        using enum Opcode;
        const int64_t displacement =
            operation.a == Register::StaticAddress ? 0 : operation.immediate;
        if (operation.opcode == Load || operation.opcode == ReadBlock) {
            terms[operation.to] = load(terms, a, displacement, operation.size);
        } else if (operation.opcode == Store || operation.opcode == WriteBlock) {
            store(terms, a, displacement, operation.size,
                  operation.opcode == Store && operation.size >= abi_.word_size ? b : nothing);
            if (a.root != PointerFlow::number) flow_.accesses.back().is_of_zeros = b == zero;
        } else if (operation.opcode == CopyBytes || operation.opcode == FillBytes) {
            const Term count = terms[operation.c];
            const bool is_known =
                is_constant(count) && count.offset >= 0 && count.offset <= INT32_MAX;
            // A separate store has covered the word before the aligned address.
            const Term to = before_alignment(a);
            copy(terms, is_known || to == a ? to : moved(to, -int64_t{abi_.word_size}),
                 operation.opcode == CopyBytes ? std::optional(b) : std::nullopt,
                 is_known ? Term{0, count.offset * operation.size} : nothing,
                 operation.opcode == FillBytes && b == zero);
        } else if (operation.opcode == Permute) {
            const Permutation& sources = function_->permutations[operation.immediate];
            std::array<Term, 2> lanes = {nothing, nothing};
            for (size_t lane = 0; lane < 2; lane++) {
                const unsigned first = sources[8 * lane];
                const Register vector = first < 16 ? operation.a : operation.b;
                if (first % 8 == 0 && sources[8 * lane + 7] == first + 7 && is_register(vector))
                    lanes[lane] = terms[vector + first % 16 / 8];
            }
            for (unsigned lane = 0; lane < 2; lane++)
                terms[operation.to + lane] = lanes[lane];
        } else if (is_register(operation.to)) {
            const Term result = operation.is_vector() ? nothing : arithmetic(operation, a, b);
            if (operation.to == abi_.stack_pointer && result.root != PointerFlow::frame) return;
            for (unsigned lane = 0; lane < operation.lanes(); lane++)
                terms[operation.to + lane] = result;
        }
    }

    Term load(Terms& terms, Term base, int64_t displacement, unsigned size) {
        if (base.root == PointerFlow::number) return nothing;
        flow_.roots[base.root].is_dereferenced = true;
        const Address address = moved(base, displacement).offset;
        if (base.root == PointerFlow::frame) {
            if (const Term* found = terms.frame.find(static_cast<int64_t>(address)))
                return size >= abi_.word_size ? *found : nothing;
        }
        // A slot of the GOT stands for what it points to.
        if (const Module* module =
                base.root == PointerFlow::absolute ? program_.module_at(address) : nullptr;
            module && module->image.is_constant(address)) {
            const std::span<const Pointer> pointers = program_.pointers_in({address, address + 1});
            if (!pointers.empty())
                return {PointerFlow::absolute, static_cast<int64_t>(pointers[0].target)};
            if (size != abi_.word_size) return nothing;
            return {PointerFlow::number,
                    static_cast<int64_t>(module->image.number_at(address, size))};
        }
        const Term loaded = size < abi_.word_size
                                ? nothing
                                : Term{root_at(RootKind::Loaded, instruction_, displacement,
                                               flow_.accesses.size())};
        flow_.accesses.push_back({instruction_, false, base, displacement, size, loaded});
        return loaded;
    }

    static void forget(Terms& terms, int64_t start, uint64_t size) {
        terms.frame.erase(start - 3, start + static_cast<int64_t>(size));
    }

    void store(Terms& terms, Term base, int64_t displacement, unsigned size, Term value) {
        if (base.root == PointerFlow::number) return;
        flow_.roots[base.root].is_dereferenced = true;
        flow_.accesses.push_back({instruction_, true, base, displacement, size, value});
        if (base.root != PointerFlow::frame || !is_near(base)) return;
        forget(terms, base.offset + displacement, size);
        if (size >= abi_.word_size) terms.frame.add(base.offset + displacement, value);
    }

    /// memcpy, or with no source memset.
    void copy(Terms& terms, Term to, std::optional<Term> from, Term size, bool clears) {
        if (!is_constant(size)) flow_.overwrites.push_back({to, clears});
        if (!is_constant(size) || size.offset <= 0 || size.offset > INT32_MAX) return;
        const auto bytes = static_cast<uint64_t>(size.offset);
        flow_.accesses.push_back({instruction_, true, to, 0, bytes, nothing, from});
        if (from) flow_.accesses.push_back({instruction_, false, *from, 0, bytes, nothing, to});
        if (to.root == PointerFlow::frame && is_near(to)) forget(terms, to.offset, bytes);
    }

    void run_bulk_write(const BulkWrite& write, std::span<const Term> arguments, Terms& terms) {
        using Content = BulkWrite::Content;
        Term length = write.length == BulkWrite::none ? nothing : arguments[write.length];
        if (write.count != BulkWrite::none) {
            const Term count = arguments[write.count];
            const bool is_known =
                is_constant(length) && is_constant(count) && is_near(length) && is_near(count);
            length = is_known ? Term{PointerFlow::number, length.offset * count.offset} : nothing;
        }
        if (write.stays_in_buffer(is_constant(length))) return;
        const bool clears = write.content == Content::Zeros ||
                            (write.content == Content::Fill && arguments[write.source] == zero);
        copy(terms, arguments[write.destination],
             write.content == Content::Copy ? std::optional(arguments[write.source]) : std::nullopt,
             length, clears);
    }

    /// A library keeps the compiler from dropping a wipe by calling memset through a variable.
    Address bulk_write_in_variable(Term pointer) const {
        const Root& root = flow_.roots[pointer.root];
        if (root.kind != RootKind::Loaded || root.index >= flow_.accesses.size() ||
            flow_.accesses[root.index].base.root != PointerFlow::absolute)
            return 0;
        const Address slot = flow_.accesses[root.index].start();
        for (const Pointer& held : program_.pointers_in({slot, slot + 1}))
            if (find_bulk_write(program_.external_name(held.target)) != nullptr) return held.target;
        return 0;
    }

    bool is_set_in(const Block& block, unsigned argument) const {
        return argument >= abi_.arguments.size() ||
               std::ranges::count(function_->operations_of(block), abi_.arguments[argument],
                                  &Operation::to) != 0;
    }

    static bool is_near(Term term) { return term.offset > INT32_MIN && term.offset < INT32_MAX; }

    /// pthread_create(&thread, NULL, work, job) comes to the call work(job).
    void call_work_of_thread(const FlowCall& creation, size_t first) {
        const Term work = creation.arguments[first + 2];
        const NodeId node =
            work.root == PointerFlow::absolute ? program_.node_at(work.offset) : no_node;
        if (node == no_node || !program_.nodes[node].is_code()) return;
        FlowCall call = {instruction_, static_cast<Address>(work.offset),
                         std::vector<Term>(PointerFlow::parameter_count, nothing),
                         root_at(RootKind::Result, instruction_, 1, flow_.calls.size())};
        call.arguments[first] = creation.arguments[first + 3];
        flow_.calls.push_back(std::move(call));
        flow_.roots[creation.result].index = static_cast<uint32_t>(flow_.calls.size());
    }

    void run_call(const Block& block, Terms& terms, bool is_tail) {
        const Term pointer = terms[Register::Decision];
        Address callee = block.callee != 0                       ? block.callee
                         : pointer.root == PointerFlow::absolute ? pointer.offset
                                                                 : bulk_write_in_variable(pointer);
        if (block.callee == 0) flow_.roots[pointer.root].is_dereferenced = true;
        if (const Address slot = program_.stub_slot(callee))
            callee = program_.pointers_in({slot, slot + 1})[0].target;

        FlowCall call = {instruction_,
                         callee,
                         {},
                         root_at(RootKind::Result, instruction_, 0, flow_.calls.size())};
        for (const std::vector<Register>* places : {&abi_.arguments, &abi_.hidden_arguments})
            for (const Register place : *places)
                call.arguments.push_back(terms[place]);
        const size_t first_on_stack = abi_.arguments.empty() ? call.arguments.size() : 0;
        const Term stack = moved(terms[abi_.stack_pointer],
                                 abi_.shadow_space + (is_tail ? abi_.return_address_size : 0));
        for (int64_t offset = stack.offset; call.arguments.size() < PointerFlow::parameter_count;
             offset += abi_.word_size) {
            const Term* slot = terms.frame.find(offset);
            if (slot == nullptr) break;
            call.arguments.push_back(*slot);
        }
        call.arguments.resize(PointerFlow::parameter_count, nothing);

        if (program_.external_name(callee) == "pthread_create")
            call_work_of_thread(call, first_on_stack);
        const std::string_view name = program_.external_name(callee);
        const BulkWrite* write = find_bulk_write(name);
        flow_.manages_memory |= name == "malloc" || name == "calloc" || name == "free";
        // A foreign function is not given what merely still lies where this function got it.
        for (unsigned index = 1; (callee == 0 || (!name.empty() && write == nullptr)) && !is_tail &&
                                 index < call.arguments.size();
             index++)
            if (call.arguments[index] == Term{PointerFlow::parameter(index)} &&
                !is_set_in(block, index))
                call.arguments[index] = nothing;
        const std::span<const Term> arguments = std::span(call.arguments).subspan(first_on_stack);
        if (write != nullptr) run_bulk_write(*write, arguments, terms);
        Term result = {call.result};
        // Those that write text return pointers and take further arguments, as other calls do.
        if (write != nullptr && write->content != BulkWrite::Content::Text) {
            result = write->result == BulkWrite::Result::Destination ? arguments[0] : nothing;
        } else {
            // The callee may leave a result there, give a vector a new buffer, or fill in a pointer
            // that was null.
            const int64_t reach = 3LL * abi_.word_size;
            for (const Term argument : call.arguments)
                if (argument.root == PointerFlow::frame && is_near(argument)) {
                    terms.frame.erase(argument.offset, argument.offset + reach);
                    terms.frame.erase_numbers_from(argument.offset);
                }
            flow_.calls.push_back(std::move(call));
        }
        const NodeId node = program_.node_at(callee);
        const bool is_own = node != no_node && program_.nodes[node].is_code();
        const bool keeps_pointer =
            is_own && std::ranges::any_of(abi_.arguments, [&](Register place) {
                return terms[place].root != PointerFlow::number;
            });
        const RegisterSet changed = keeps_pointer && program_.nodes[node].range.size() < 512
                                        ? functions_.clobbers_of(callee).changed
                                        : ~abi_.preserved;
        for (unsigned number = 0; number < machine_register_count; number++)
            if (changed[number] && !abi_.preserved[number]) terms.registers[number] = nothing;
        // GCC may leave its own result in place across a callee that does not touch the register.
        if (!changed[index_of(abi_.results[0])] &&
            terms[abi_.results[0]].root != PointerFlow::number)
            return;
        terms[abi_.results[0]] = result;
        terms.origins[index_of(abi_.results[0])] = elsewhere;
    }

    const Program& program_;
    Functions& functions_;
    const std::set<Address>* avoided_;
    std::shared_ptr<const Function> function_;
    const Abi& abi_;
    PointerFlow flow_;
    std::vector<std::optional<Terms>> entries_;
    std::map<std::tuple<RootKind, uint64_t, int64_t>, RootId> root_ids_;
    std::map<Address, size_t> alloca_sites_;
    /// For a root of the kind Computed: a term, and the origin of an offset that was added to it.
    std::multimap<RootId, std::pair<Term, RootId>> objects_by_offset_;
    /// The latest in the block that is running.
    std::optional<Alignment> alignment_;
    BlockId block_ = 0;
    Address instruction_ = 0;
    bool has_changed_ = false;
};

} // namespace

bool Root::may_set_by_offset(int64_t offset, uint64_t size) const {
    return std::ranges::any_of(stores_by_offset, [&](const MemberStore& store) {
        return store.size == size && store.start <= offset;
    });
}

PointerFlow find_pointer_flow(const Program& program, Functions& functions, Address entry,
                              const std::set<Address>* avoided) {
    return FlowFinder(program, functions, entry, avoided).run();
}

} // namespace simdwheel
