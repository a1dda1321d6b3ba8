#include "heap/aliases.h"

#include <functional>

#include "heap/arrivals.h"
#include "support/text.h"
#include "support/trace.h"

namespace simdwheel {
namespace {

/// The code that takes the address of a variable's object, each with the path to the variable.
std::vector<Member> takers_of(const FlowGraph& flows, NodeId object, const Path& path) {
    std::vector<Member> members;
    for (const Edge edge : flows.program().incoming[object])
        if (edge.kind == EdgeKind::Take)
            for (const Address function : flows.owners_of(edge.node))
                members.push_back({{function, PointerFlow::absolute}, path, Scope::Any, 0});
    return members;
}

/// As in  {"simd", &use_simd, 1}
bool has_name_beside(const Program& program, const Pointer& pointer) {
    const uint64_t reach = 3ULL * program.word_size();
    const auto is_name = [&](const Pointer& other) {
        const Module* module = program.module_at(other.target);
        return module != nullptr && !module->image.is_code(other.target) &&
               module->image.is_constant(other.target) &&
               is_printable(module->image.bytes_at(other.target).text(0));
    };
    return std::ranges::any_of(program.pointers_in({pointer.slot - reach, pointer.slot + reach}),
                               is_name);
}

/// The code that takes the address of a table which points to a variable's object.
std::vector<Member> takers_of_tables(const FlowGraph& flows, NodeId object, Address variable) {
    const Program& program = flows.program();
    std::vector<Member> members;
    for (const Edge edge : program.incoming[object]) {
        const Range table = program.nodes[edge.node].range;
        if (edge.kind != EdgeKind::Point ||
            program.image_of(edge.node).section_at(table.start)->is_linker_table)
            continue;
        for (const Pointer& pointer : program.pointers_in(table)) {
            if (program.node_at(pointer.target) != object || pointer.target > variable) continue;
            // Without symbols, a table seems to run on over the slots through which code finds
            // variables.
            const bool is_sure =
                program.nodes[edge.node].has_known_size && program.nodes[object].has_known_size;
            if (!is_sure && !(pointer.target == variable && has_name_beside(program, pointer)))
                continue;
            const Path path = {static_cast<int64_t>(pointer.slot),
                               static_cast<int64_t>(variable - pointer.target)};
            std::ranges::copy(takers_of(flows, edge.node, path), std::back_inserter(members));
        }
    }
    return members;
}

/// Whether a function returns a pointer or puts it in an object, itself or through a constructor.
bool hands_on(FlowGraph& flows, Address function, const std::function<bool(Term)>& is_the_pointer,
              bool follows_calls) {
    const PointerFlow& flow = flows.flow_of(function);
    const auto keeps_it = [&](const FlowAccess& access) {
        return access.is_store && access.base.root > PointerFlow::frame &&
               is_the_pointer(access.value);
    };
    if (std::ranges::any_of(flow.accesses, keeps_it)) return true;
    if (!follows_calls) return false;
    for (const FlowCall& call : flow.calls)
        for (unsigned number = 0; number < PointerFlow::parameter_count; number++) {
            const auto is_parameter = [&](Term term) {
                return term == Term{PointerFlow::parameter(number)};
            };
            if (is_the_pointer(call.arguments[number]) && flows.is_own_code(call.callee) &&
                hands_on(flows, call.callee, is_parameter, false))
                return true;
        }
    return std::ranges::any_of(flow.returned, is_the_pointer) ||
           std::ranges::any_of(flow.merges, is_the_pointer, &std::pair<RootId, Term>::second);
}

/// The stores to the variable in the functions to which its address may come back by a port.
void add_arrivals(FlowGraph& flows, Closure& closure, const Ports& ports, uint32_t module,
                  uint64_t size) {
    ArrivalFinder arrivals(flows, ports, closure.layout, size);
    for (const Address function : flows.functions_of(module)) {
        if (!closure.is_near(function)) continue;
        arrivals.search_from(function);
        arrivals.search_from_loads(function);
    }
    for (const auto& [holder, offset, access] : arrivals.found())
        if (access->is_store && access->start() == offset && access->size == size)
            closure.uses.accesses.insert({{access->instruction, true}, access->displacement});
}

} // namespace

void Aliases::track_stores() {
    std::vector<Range> due;
    for (const ActivationId id : solver_.graph.active())
        for (const Read& read : solver_.graph.evaluation(id).reads)
            if (read.range.start < first_field && !searched_.contains(read.range) &&
                solver_.cells.is_taken_to_be_unaliased(read.range) &&
                searched_.insert(read.range).second)
                due.push_back(read.range);
    for (const Range variable : due) {
        try {
            search(variable);
        } catch (const TooComplex& limit) {
            trace("the aliases of ", solver_.program.label_of(variable.start),
                  " are not followed: ", limit.reason);
        }
    }
}

/// Without symbols, a flag seems to be a member of whatever lies before it, such as a std::map. It
/// is taken for one if nearby code names it, and the function hands the object's address right on.
bool Aliases::may_share_whole(Address taker, NodeId object, Range variable) {
    const Program& program = solver_.program;
    const auto is_the_object = [&](Term term) {
        return term.root == PointerFlow::absolute && program.node_at(term.offset) == object;
    };
    if (program.nodes[object].has_known_size) return true;
    // Microsoft's library keeps its error categories, which are little but a pointer to their
    // methods, before its record of the CPU.
    const Address start = program.nodes[object].range.start;
    return (program.pointers_in({start, start + 1}).empty() &&
            solver_.plan.may_be_used_near(variable, program.node_at(taker)) &&
            hands_on(flows_, taker, is_the_object, true));
}

void Aliases::search(Range variable) {
    const NodeId object = solver_.program.node_at(variable.start);
    if (object == no_node) return;
    const uint32_t module = solver_.program.nodes[object].module;
    Closure closure(flows_, module, variable.size());
    closure.follow_only_onward();
    for (Member& member : takers_of(flows_, object, {static_cast<int64_t>(variable.start)}))
        if (may_share_whole(member.holder.function, object, variable))
            closure.add(std::move(member));
    closure.complete();
    // The interpreter follows the address as far as this.
    const std::set<std::pair<Access, int64_t>> direct = closure.uses.accesses;
    const Ports direct_ports = closure.ports;

    for (Member& member : takers_of_tables(flows_, object, variable.start))
        closure.add(std::move(member));
    closure.follow_containers();
    closure.complete();
    // The platform is given many addresses, also in structs on the stack, and keeps hardly any.
    Ports ports;
    for (const auto& [path, channels] : closure.ports) {
        if (path.size() > 1 && !direct_ports.contains(path)) ports[path] = channels;
        // A pointer straight to a number shows no type, so any export's buffer would match it.
        if (path.size() == 1 && path[0] != 0 && (channels & User) != 0) ports[path] = User;
    }
    if (!ports.empty()) add_arrivals(flows_, closure, ports, module, variable.size());
    for (const auto& [access, distance] : closure.uses.accesses) {
        if (!access.is_store || direct.contains({access, distance})) continue;
        trace("the store at ", hex(solver_.program.shown(access.instruction)), " may be to ",
              solver_.program.label_of(variable.start));
        solver_.plan.add_field_access(access, variable.start - distance);
    }
}

} // namespace simdwheel
