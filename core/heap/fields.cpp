#include "heap/fields.h"

#include <utility>

#include "support/text.h"
#include "support/trace.h"

namespace simdwheel {
namespace {

/// The bytes of a stored value that differ between its cases. A copy may take its neighbours along.
Range bytes_of_answer(Value value, unsigned size) {
    std::optional<uint64_t> first;
    uint64_t varying = 0;
    value.for_each(CpuSet::all(), [&](const Word& word, CpuSet) {
        if (!word.is_number() || word.is_vague()) return;
        varying |= (word.bits ^ first.value_or(word.bits)) & ~word.unknown;
        first = word.bits;
    });
    if (size < 8 || varying == 0) return {0, size};
    return {varying << 32 == 0 ? 4U : 0U, varying >> 32 == 0 ? 4U : 8U};
}

std::vector<Operation> operations_at(const Program& program, Address instruction) {
    const Image& image = program.module_at(instruction)->image;
    Emitter emitter;
    (program.architecture == Architecture::Aarch64 ? lift_arm : lift_x86)(
        image, instruction, image.bytes_at(instruction), emitter);
    return std::move(emitter.operations);
}

/// The binaries that hold some faults, or whose code comes to one in a few steps.
std::set<const Module*> modules_around(const Program& program, std::span<const Fault> faults) {
    // A kernel's wrapper, the stub in the binary that calls it, and that caller.
    constexpr unsigned farthest = 4;
    std::set<const Module*> modules;
    std::vector<bool> is_seen(program.nodes.size());
    std::vector<NodeId> next;
    const auto add = [&](NodeId node) {
        if (is_seen[node] || node >= program.first_external) return;
        is_seen[node] = true;
        next.push_back(node);
        modules.insert(&program.modules[program.nodes[node].module]);
    };
    for (const Fault& fault : faults)
        add(fault.node);
    for (unsigned distance = 0; distance < farthest; distance++)
        for (const NodeId node : std::exchange(next, {}))
            for (const Edge edge : program.incoming[node])
                if (edge.kind <= EdgeKind::Point) add(edge.node);
    return modules;
}

} // namespace

void Fields::track_lost_answers(std::span<const Fault> faults) {
    const Program& program = solver_.program;
    std::set<const Module*> modules = modules_around(program, faults);
    for (const Address load : solver_.plan.demanded_loads())
        modules.insert(program.module_at(load));
    for (const ActivationId id : solver_.graph.active()) {
        const Summary& summary = solver_.graph.evaluation(id).summary;
        for (const Loss& loss : summary.losses)
            add_seed(summary.frames[loss.site.frame].entry, loss,
                     solver_.activations.context(id).cpus, loss.offset);
        for (const auto& [store, distance] : summary.exposed_stores)
            if (is_offset_demanded(distance, store.size))
                add_seed(summary.frames[store.site.frame].entry, store,
                         solver_.activations.context(id).cpus, distance);
    }
    const auto is_due = [&](const Seed& seed) {
        if (!modules.contains(program.module_at(seed.function))) return false;
        return seed.is_due || std::ranges::any_of(seed.undemanded_loads, [&](Address load) {
                   return solver_.plan.is_demanded(load);
               });
    };
    // The stores that are plainly of a flag go first, as those mostly leave no fault.
    const uint32_t version = solver_.plan.version();
    for (const bool is_flag : {true, false}) {
        if (solver_.plan.version() != version) return;
        for (size_t index = 0; index < seeds_.size(); index++)
            if (seeds_[index].is_flag == is_flag && is_due(seeds_[index])) track(index);
    }
}

bool Fields::is_offset_demanded(int64_t offset, unsigned size) const {
    const auto is_at_offset = [&](const Operation& each) {
        return each.opcode == Opcode::Load && each.immediate == offset && each.size <= size;
    };
    return std::ranges::any_of(solver_.plan.demanded_loads(), [&](Address load) {
        return std::ranges::any_of(operations_at(solver_.program, load), is_at_offset);
    });
}

void Fields::add_seed(Address function, const Loss& loss, CpuSet cpus, int64_t member) {
    // Beyond this many, answers are being copied around with everything else.
    constexpr size_t most_seeds = 64;
    const CpuSet telling = loss.value.where(CpuSet::all(), [](const Word& word) {
        return word.is_number() && word.has(Tainted) && !word.is_vague();
    });
    if (!loss.pointer || loss.size == 0 || telling.empty() || seeds_.size() == most_seeds) return;
    // What is stored after a check is mostly no flag. It is, if each CPU has its own value, or if a
    // guard tests its offset.
    const bool is_flag =
        (is_answer(loss.value, loss.value.coverage(), solver_.plan) ||
         (loss.size <= 4 && is_answer(loss.value, cpus, solver_.plan) &&
          solver_.program.nodes[solver_.program.node_at(function)].range.size() <= 4096)) &&
        loss.value.rivalled_cpus().empty() && telling == loss.value.coverage();
    // In a large binary the search takes long, and is made only for a guard.
    constexpr NodeId most_nodes = 10'000;
    const Module& module = *solver_.program.module_at(function);
    // What a kernel stores is its output.
    const NodeId storing = solver_.program.node_at(loss.site.instruction);
    if (storing == no_node || (!is_flag && solver_.is_kernel(storing, solver_.cpus.all()))) return;
    const bool is_small = module.end_node - module.first_node <= most_nodes;
    if (!(is_flag && is_small) && !((is_flag || is_small) && is_offset_demanded(member, loss.size)))
        return;
    const Range bytes = bytes_of_answer(loss.value, loss.size);
    const std::shared_ptr<const Function> code = solver_.activations.functions().at(function);
    const BlockId block = code->block_holding(loss.site.instruction);
    if (block == no_block) return;
    const Seed seed = {function, code->blocks[block].access_at(loss.site.instruction),
                       loss.offset + static_cast<int64_t>(bytes.start), bytes.size(), is_flag};
    if (std::ranges::none_of(seeds_, [&](const Seed& known) {
            return known.instruction == seed.instruction && known.offset == seed.offset;
        }))
        seeds_.push_back(seed);
}

void Fields::track(size_t index) {
    // Each field lies in the middle of a stretch of its own, so any pointer to its object fits
    // there.
    constexpr unsigned stretch_shift = 32;
    // With more, it has been confused with other fields, and would hold anything.
    constexpr size_t most_accesses = 200;
    const Address field =
        first_field + (uint64_t{index} << stretch_shift) + (1ULL << (stretch_shift - 1));
    Seed& seed = seeds_[index];
    Plan& plan = solver_.plan;
    seed.is_due = false;
    seed.undemanded_loads.clear();
    // It may have turned out to be a store to a field that was found from another.
    const auto is_other_field = [&](Address place) {
        return place + seed.offset != field &&
               plan.overlaps_tracked({place + seed.offset, place + seed.offset + seed.size});
    };
    if (std::ranges::any_of(plan.fields_of({seed.instruction, true}), is_other_field) &&
        !plan.is_tracked({field, field + 1}))
        return;

    const std::string store = solver_.program.label_of(seed.function) + " at " +
                              hex(solver_.program.shown(seed.instruction));
    // The stores of one function tend to be to the same objects, and to fail for the same reason.
    constexpr unsigned most_failures = 2;
    if (failures_[seed.function] == most_failures) return;
    std::optional<FieldUses> uses;
    try {
        const std::vector<FlowAccess>& accesses = flows_.flow_of(seed.function).accesses;
        const auto found = std::ranges::find_if(accesses, [&](const FlowAccess& each) {
            return each.instruction == seed.instruction && each.is_store;
        });
        if (found != accesses.end() && found->base.root >= PointerFlow::frame)
            uses = find_field(flows_, {seed.function, found->base.root},
                              moved({found->base.offset}, seed.offset)[0], seed.size);
    } catch (const TooComplex& limit) {
        trace("the field that is used in ", store, " is not tracked: ", limit.reason);
        failures_[seed.function]++;
    }
    const std::set<NodeId> switches = flows_.take_unread_switches();
    const auto is_store = [](auto& use) { return use.first.is_store; };
    if (uses && uses->accesses.size() > most_accesses)
        trace("the field that is used in ", store, " is not tracked: it has too many accesses");
    if (!uses || uses->accesses.size() > most_accesses ||
        std::ranges::none_of(uses->accesses, is_store))
        return;
    // The cases of those switches may use the field too. It is looked for again once they are
    // known.
    for (const NodeId node : switches)
        plan.evaluate(node);
    seed.is_due = !switches.empty();
    if (seed.is_due) return;
    trace("track the field ", hex(field), " that is used in ", store, ", with ",
          uses->accesses.size(), " accesses");
    seed.undemanded_loads = std::move(uses->undemanded_loads);
    plan.track_field({field, field + seed.size}, uses->start);
    for (const auto& [access, distance] : uses->accesses)
        plan.add_field_access(access, field - distance);
}

} // namespace simdwheel
