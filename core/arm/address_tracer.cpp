#include "arm/address_tracer.h"

#include <set>
#include <unordered_map>

#include "arm/decoder.h"
#include "ir/operation.h"
#include "support/bits.h"

namespace simdwheel::arm {
namespace {

class AddressTracer {
public:
    AddressTracer(const Image& image, Range function, Scan& result)
        : image_(image), function_(function), result_(result) {}

    void trace(Address maker) {
        const auto word = static_cast<uint32_t>(image_.number_at(maker, 4));
        if ((word & 31) == 31) return;
        const Address value = address_made_by(word, maker);
        // For a Cortex-A53 erratum, the linker turns some adrp into an adr of the page.
        const bool is_page = value % 0x1000 == 0;
        if (!is_adrp(word))
            result_.references.push_back(
                {value, is_page ? ReferenceKind::Offset : ReferenceKind::Take});
        trace_++;
        fork_count_ = 0;
        resumed_.clear();
        spills_.clear();
        was_used_ = false;
        if (function_.size() <= longest_fragment) seen_.clear();
        pending_.push_back({maker + 4, value, word & 31, is_page});
        while (!pending_.empty()) {
            const Holding holding = pending_.back();
            pending_.pop_back();
            follow(holding);
        }
    }

private:
    /// Register `number` holds `value` before the instruction at `place`.
    struct Holding {
        Address place;
        Address value;
        uint32_t number;
        bool is_page;
        /// A constant has been added to it in place, or again after a jump back, as in a loop.
        bool is_stepped = false;
        /// The instruction that last added a constant to it.
        Address last_step = 0;
        /// An unknown index has been added to it.
        bool is_indexed = false;
    };

    /// An address that has been followed from some place.
    struct Visit {
        Address value;
        /// The number of the trace that did so.
        uint32_t trace;
        bool is_stepped;
    };

    /// Keeps a loop that steps a pointer from being followed for ever.
    static constexpr unsigned most_forks = 65536;
    /// Ruff's lexer keeps dozens of strings in registers, through 200 KB of code.
    static constexpr unsigned most_forks_of_constant = 2048;
    static constexpr uint32_t last_argument = 8;
    /// Of the code that a compiler outlines.
    static constexpr uint64_t longest_fragment = 64;

    void take(const Holding& holding) {
        if (holding.is_page) return;
        const bool starts_object = !holding.is_indexed && !holding.is_stepped;
        result_.references.push_back(
            {holding.value, starts_object ? ReferenceKind::Take : ReferenceKind::Element});
    }

    void fork(Holding holding, Address place) {
        holding.place = place;
        if (!holding.is_page && fork_count_ > most_forks_of_constant &&
            (fork_count_ > most_forks || is_read_only(holding.value)))
            return take(holding);
        // Paths may meet with different addresses in one register.
        constexpr ptrdiff_t most_values = 16;
        std::vector<Visit>& visits = seen_[place << 7 | kind_of(holding)];
        // A long loop may keep an address in a register, and make it again after each of its calls.
        const auto is_the_same = [&](const Visit& visit) {
            return visit.value == holding.value &&
                   (visit.trace == trace_ || visit.is_stepped == holding.is_stepped);
        };
        if (std::ranges::any_of(visits, is_the_same)) return;
        if (std::ranges::count(visits, trace_, &Visit::trace) == most_values) return take(holding);
        visits.push_back({holding.value, trace_, holding.is_stepped});
        fork_count_++;
        pending_.push_back(holding);
    }

    bool is_read_only(Address address) const {
        const Section* section = image_.section_at(address);
        return section == nullptr || !section->is_writable;
    }

    static uint64_t kind_of(const Holding& holding) {
        return holding.number << 2 | holding.is_indexed << 1 | holding.is_page;
    }

    void follow(Holding holding) {
        const Bytes code = image_.bytes_at(holding.place);
        const bool is_argument = holding.number <= last_argument;
        for (uint64_t offset = 0; code.holds(offset, 4); offset += 4) {
            const auto word = code.read<uint32_t>(offset);
            const Address address = holding.place + offset;
            if (mentions(word, holding.number) && !use(holding, address, code.from(offset))) return;
            const Control control = control_of(word, address);
            switch (control.flow) {
            case Flow::Next: continue;
            case Flow::Call:
            case Flow::IndirectCall:
                if (is_argument) take(holding);
                return follow_call(holding, control, address + 4);
            case Flow::Branch: fork(holding, address + 4); [[fallthrough]];
            case Flow::Jump:
                if (!function_.contains(control.target) && is_argument) take(holding);
                if (function_.contains(control.target) || holding.is_page || !is_argument)
                    fork(holding, control.target);
                return;
            case Flow::IndirectJump:
                if (is_argument) take(holding);
                // An address in code is the base of the switch, and of no use in its cases.
                if (!holding.is_page && image_.is_code(holding.value)) return take(holding);
                return follow_switch(holding);
            case Flow::Return:
                if (is_argument) take(holding);
                // An outlined fragment may return a page, and leave its caller to add the rest.
                if (holding.is_page && function_.size() <= longest_fragment && !was_used_)
                    take_whole_page(holding.value);
                return;
            case Flow::Stop: return;
            }
        }
    }

    /// A fragment that the compiler has outlined uses and keeps registers as its caller's own code
    /// would. Any register but the first also survives a call of a leaf that gcc knows, or of a TLS
    /// descriptor. A whole address in an argument's register has been taken at the call.
    void follow_call(const Holding& holding, Control call, Address next) {
        constexpr uint32_t first_preserved = 19;
        const Range fragment = call.flow == Flow::Call ? fragment_at(call.target) : Range();
        const Bytes code = image_.bytes_at(fragment.start).at_most(fragment.size());
        const bool keeps_page = holding.is_page && (holding.number != 0 || call.flow == Flow::Call);
        bool is_kept = holding.number > last_argument || keeps_page || !fragment.empty();
        for (uint64_t offset = 0; is_kept && code.holds(offset, 4); offset += 4) {
            const auto word = code.read<uint32_t>(offset);
            if (mentions(word, holding.number))
                is_kept = use(holding, fragment.start + offset, code.from(offset));
            if (holding.number < first_preserved && control_of(word, 0).flow == Flow::Call) return;
        }
        if (is_kept || holding.number >= first_preserved) fork(holding, next);
    }

    /// The code at an address, if it is short and has no branch.
    Range fragment_at(Address start) const {
        const Bytes code = image_.bytes_at(start).at_most(longest_fragment);
        for (uint64_t offset = 0; code.holds(offset, 4); offset += 4) {
            const Flow flow = control_of(code.read<uint32_t>(offset), start + offset).flow;
            if (flow == Flow::Return || flow == Flow::Jump) return {start, start + offset};
            if (flow != Flow::Next && flow != Flow::Call) break;
        }
        return {};
    }

    void take_whole_page(Address page) {
        for (Address address = page; address < page + 0x1000; address += 8)
            result_.references.push_back({address, ReferenceKind::Offset});
    }

    static bool mentions(uint32_t word, uint32_t number) {
        return (word & 31) == number || bit_field(word, 5, 5) == number ||
               bit_field(word, 10, 5) == number || bit_field(word, 16, 5) == number;
    }

    /// A switch may lead to any instruction that follows a jump. In most of those the register
    /// holds something else, and to follow it there would put each string of a parser in every
    /// register.
    void follow_switch(const Holding& holding) {
        if (!resumed_.emplace(kind_of(holding), holding.value).second) return;
        // Where paths meet, a page or a base that is still needed comes in by each of them. Any
        // other use of a constant is covered by taking its address.
        if (holding.is_page || is_read_only(holding.value)) {
            take(holding);
            for (const Address start : unreached_blocks())
                fork(holding, start);
            return;
        }
        for_each_word([&](uint32_t word, Address address) {
            if (!can_continue(control_of(word, address).flow) && function_.contains(address + 4))
                fork(holding, address + 4);
        });
    }

    /// The starts of the code to which only a switch or an exception leads.
    const std::vector<Address>& unreached_blocks() {
        if (unreached_) return *unreached_;
        unreached_.emplace();
        const Bytes code = image_.bytes_at(function_.start).at_most(function_.size());
        std::vector<bool> is_reached(code.size() / 4);
        for (size_t root = 0; root < is_reached.size(); root++) {
            if (is_reached[root]) continue;
            if (root != 0) unreached_->push_back(function_.start + 4 * root);
            for (std::vector<uint64_t> waiting = {root}; !waiting.empty();) {
                const uint64_t index = waiting.back();
                waiting.pop_back();
                if (index >= is_reached.size() || is_reached[index]) continue;
                is_reached[index] = true;
                const Control control =
                    control_of(code.read<uint32_t>(4 * index), function_.start + 4 * index);
                if (can_continue(control.flow)) waiting.push_back(index + 1);
                if (control.flow == Flow::Branch || control.flow == Flow::Jump)
                    waiting.push_back((control.target - function_.start) / 4);
            }
        }
        return *unreached_;
    }

    template <class Visitor>
    void for_each_word(Visitor visit) const {
        const Bytes code = image_.bytes_at(function_.start).at_most(function_.size());
        for (uint64_t offset = 0; code.holds(offset, 4); offset += 4)
            visit(code.read<uint32_t>(offset), function_.start + offset);
    }

    /// Notes what one instruction does with the register. Returns whether that still holds its
    /// value.
    bool use(const Holding& holding, Address address, Bytes code) {
        Emitter emitter = std::move(spare_);
        emitter.operations.clear();
        lift_arm(image_, address, code, emitter);
        const Register held = general(holding.number);
        bool is_kept = true;
        for (const Operation& operation : emitter.operations) {
            if (is_kept) note_operation(holding, address, operation);
            if (operation.to == held) is_kept = false;
        }
        spare_ = std::move(emitter);
        return is_kept;
    }

    void note_operation(const Holding& holding, Address address, const Operation& operation) {
        const Register held = general(holding.number);
        const bool is_access =
            operation.opcode == Opcode::Load || operation.opcode == Opcode::Store;
        const bool subtracts = operation.opcode == Opcode::Subtract;
        const bool is_step =
            (operation.opcode == Opcode::Add || subtracts) && operation.b == Register::Number;
        const int64_t step = subtracts ? -operation.immediate : operation.immediate;
        const bool is_move = operation.opcode == Opcode::Copy && operation.size == 8;
        Holding derived = holding;
        derived.number = index_of(operation.to);
        if (operation.a == held && is_access) {
            was_used_ = true;
            const ReferenceKind kind = holding.is_indexed                 ? ReferenceKind::Element
                                       : operation.opcode == Opcode::Load ? ReferenceKind::Load
                                                                          : ReferenceKind::Store;
            result_.references.push_back(
                {holding.value + operation.immediate, kind, operation.size});
        } else if (operation.a == held && (is_step || is_move) && is_general(operation.to)) {
            was_used_ |= is_step;
            derived.value += is_step ? step : 0;
            derived.is_page = holding.is_page && is_move;
            if (is_step) derived.last_step = address;
            if (is_step && !holding.is_page &&
                (operation.to == held || address <= holding.last_step))
                return step_in_place(holding, derived, address);
            fork(derived, address + 4);
        } else if (operation.a == held || operation.c == held ||
                   (operation.b == held && !is_access)) {
            take(holding);
            const bool adds_index = operation.opcode == Opcode::Add && !holding.is_page;
            derived.is_indexed |= adds_index;
            if (adds_index) take(derived);
            if (is_general(operation.to) && (adds_index || operation.opcode == Opcode::Select))
                fork(derived, address + 4);
        }
        if (operation.opcode == Opcode::Store && operation.b == held) {
            take(holding);
            if (holding.is_page) follow_spill(holding, operation);
        }
    }

    /// The pointer walks over an object, or goes on from the base to an object.
    void step_in_place(const Holding& holding, Holding stepped, Address address) {
        take(holding);
        const bool starts_object = !holding.is_indexed && !holding.is_stepped;
        result_.references.push_back(
            {stepped.value, starts_object ? ReferenceKind::Offset : ReferenceKind::Element});
        stepped.is_stepped = true;
        if (!holding.is_stepped) fork(stepped, address + 4);
    }

    /// gcc may keep a page in a stack slot. It then continues at each load of that slot.
    void follow_spill(const Holding& holding, const Operation& store) {
        const int64_t slot = store.immediate * 32 + index_of(store.a);
        if (contains(spills_, slot)) return;
        spills_.push_back(slot);
        Emitter emitter;
        for_each_word([&](uint32_t word, Address address) {
            if ((word & 0x0A400000) != 0x08400000 || general(bit_field(word, 5, 5)) != store.a)
                return;
            emitter.operations.clear();
            lift_arm(image_, address, image_.bytes_at(address), emitter);
            for (const Operation& load : emitter.operations)
                if (load.opcode == Opcode::Load && load.immediate == store.immediate &&
                    is_general(load.to))
                    fork({0, holding.value, index_of(load.to), true}, address + 4);
        });
    }

    const Image& image_;
    Range function_;
    Scan& result_;
    Emitter spare_;
    std::vector<Holding> pending_;
    /// The addresses that have been followed from each place, by the register that held them.
    std::unordered_map<uint64_t, std::vector<Visit>> seen_;
    std::optional<std::vector<Address>> unreached_;
    // The rest is about the present trace.
    uint32_t trace_ = 0;
    unsigned fork_count_ = 0;
    std::set<std::pair<uint64_t, Address>> resumed_;
    std::vector<int64_t> spills_;
    bool was_used_ = false;
};

} // namespace

void trace_addresses(const Image& image, Range function, std::span<const Address> makers,
                     Scan& result) {
    AddressTracer tracer(image, function, result);
    for (const Address maker : makers)
        tracer.trace(maker);
}

} // namespace simdwheel::arm
