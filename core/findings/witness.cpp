#include "findings/witness.h"

#include <queue>

#include "program/python_methods.h"
#include "solver/guards.h"
#include "solver/refinement.h"
#include "support/text.h"
#include "support/trace.h"

namespace simdwheel {
namespace {

bool lets_through(Reach reach, unsigned cpu, Standard standard) {
    return (standard == Standard::Possible ? reach.may : reach.sure).has(cpu);
}

/// Whether a guard lets the CPU through, or else keeps it out, while its variable is as in the
/// file.
bool does_by_default(const Guard& guard, unsigned cpu, bool lets_through) {
    const std::array<CpuSet, 2>& ways = guard.decision->by_default;
    return (guard.leads_there[0] == lets_through && ways[0].has(cpu)) ||
           (guard.leads_there[1] == lets_through && ways[1].has(cpu));
}

/// Whether the CPU gets round a check only if two tests of the same data come out differently:
///
///     if (is_large && !has_avx2()) return -1;
///     return is_large ? sum_avx2(data) : sum_plain(data);
bool is_repeated_around_check(std::span<const Guard> guards, unsigned cpu) {
    const auto is_on_data = [&](const Guard& guard) {
        return !guard.decision->is_check && guard.decision->undecided().has(cpu);
    };
    // The guards nearest to the guarded place come first.
    constexpr size_t most_guards = 16;
    guards = guards.first(std::min(guards.size(), most_guards));
    for (auto check = guards.begin(); check != guards.end(); ++check) {
        const Decision& decision = *check->decision;
        const bool is_let_through = (check->leads_there[0] && decision.not_taken.has(cpu)) ||
                                    (check->leads_there[1] && decision.taken.has(cpu));
        if (!decision.is_check || !decision.is_branch || is_let_through) continue;
        for (auto later = guards.begin(); later != check; ++later)
            if (later->is_controlling && is_on_data(*later) &&
                std::any_of(check + 1, guards.end(), [&](const Guard& earlier) {
                    return is_on_data(earlier) && earlier.decision->cause == later->decision->cause;
                }))
                return true;
    }
    return false;
}

/// Whether code that has asked the CPU may replace each pointer to a function in a table:
///
///     if (!has_avx2()) methods[1].ml_meth = sum_plain;
bool is_replaced_by_check(const Solver& solver, NodeId table, NodeId function) {
    const Program& program = solver.program;
    if (program.nodes[table].kind != NodeKind::Data || !program.nodes[table].is_writable)
        return false;
    bool is_listed = false;
    for (const Pointer& pointer : program.pointers_in(program.nodes[table].range)) {
        if (!program.nodes[function].range.contains(pointer.target)) continue;
        bool is_replaced = false;
        program.for_each_access({pointer.slot, pointer.slot + 1}, [&](const StaticAccess& access) {
            is_replaced |= access.is_store && solver.plan[access.node].is_aware;
        });
        if (!is_replaced) return false;
        is_listed = true;
    }
    return is_listed;
}

/// As the condition of a loop does.
bool compares_two_values(const Guard& guard) {
    const std::span<const Operation> operations =
        guard.function->operations_of(guard.function->blocks[guard.block]);
    const auto last =
        std::find_if(operations.rbegin(), operations.rend(),
                     [](const Operation& each) { return each.to == Register::Flags; });
    return last != operations.rend() && last->opcode == Opcode::CompareFlags &&
           is_register(last->b);
}

} // namespace

bool WitnessFinder::is_kernel(NodeId node, const Question& question) const {
    return solver_.is_kernel(node, CpuSet::only(question.cpu));
}

/// Whether the other way of a branch calls a function that could be the kernel's plain version:
///
///     if (context->use_avx2) sum_avx2(data); else sum_plain(data);
bool WitnessFinder::calls_fallback(const Guard& guard, NodeId kernel,
                                   const Question& question) const {
    const Function& function = *guard.function;
    const BlockId branch = guard.block, guarded = guard.guarded;
    const CauseKind cause = guard.decision->cause.kind();
    const bool is_stored =
        (cause == CauseKind::Heap || cause == CauseKind::Static || cause == CauseKind::Argument) &&
        !is_kernel(function.blocks[branch].node, question);
    constexpr unsigned most_blocks = 4;
    constexpr uint64_t largest_ratio = 32;
    const Program& program = solver_.program;
    // The first calls that a way comes to, within a few blocks.
    const auto first_calls = [&](BlockId start) {
        std::vector<BlockId> calls, seen = {start};
        for (size_t next = 0; next < seen.size() && next < most_blocks; next++) {
            if (seen[next] == no_block || seen[next] == function.blocks[branch].post_dominator)
                continue;
            const Block& block = function.blocks[seen[next]];
            if (block.callee != 0 || seen[next] == guarded)
                calls.push_back(seen[next]);
            else
                seen.insert(seen.end(), {block.next, block.taken});
        }
        return calls;
    };
    const auto is_fallback = [&](BlockId id) {
        const NodeId callee = program.node_at(function.blocks[id].callee);
        if (id == guarded || callee == no_node || !program.nodes[callee].is_code() ||
            !program.nodes[callee].may_return)
            return false;
        const bool is_foreign = std::ranges::any_of(program.outgoing[callee], [&](Edge edge) {
            return program.nodes[edge.node].kind == NodeKind::External &&
                   program.external_name(program.target_of(edge)).starts_with("PyErr");
        });
        const Address slot = program.stub_slot(function.blocks[id].callee);
        if (slot != 0)
            return !Program::is_external(program.pointers_in({slot, slot + 1})[0].target);
        return !is_foreign && !is_kernel(callee, question) &&
               program.nodes[callee].range.size() * largest_ratio >=
                   program.nodes[kernel].range.size();
    };
    const std::array<std::vector<BlockId>, 2> ways = {first_calls(function.blocks[branch].next),
                                                      first_calls(function.blocks[branch].taken)};
    // The plain version may be inlined, or be one case of a switch.
    const Block& test = function.blocks[branch];
    const auto is_loop_between = [&](BlockId start) {
        const BlockId end =
            std::min<BlockId>(test.post_dominator, static_cast<BlockId>(function.blocks.size()));
        return is_stored && start < end &&
               std::any_of(function.blocks.begin() + start, function.blocks.begin() + end,
                           [](const Block& block) { return block.loop_end != 0; });
    };
    if (test.flow == Flow::IndirectJump) return is_stored;
    // A flag that is on unless somebody turns it off protects nobody.
    const auto is_optional = [&](unsigned way) {
        return contains(ways[way], guarded) &&
               (guard.decision->is_check || !guard.decision->by_default[way].has(question.cpu));
    };
    return (is_optional(0) &&
            (std::ranges::any_of(ways[1], is_fallback) || is_loop_between(test.taken))) ||
           (is_optional(1) &&
            (std::ranges::any_of(ways[0], is_fallback) || is_loop_between(test.next)));
}

/// Whether the way of a check that the CPU does not take would have been safe for it. If so, the
/// check is the last word. If not, it only picks among kernels, and another may guard them all.
bool WitnessFinder::has_plain_way(const Summary& summary, const Guard& guard,
                                  const Question& question) const {
    constexpr size_t most_blocks = 16;
    const Program& program = solver_.program;
    const Function& function = *guard.function;
    const Block& check = function.blocks[guard.block];
    if (check.flow != Flow::Branch || guard.leads_there[0] == guard.leads_there[1]) return false;
    // OpenSSL's stitched ciphers check for AVX, and use AES on both ways.
    const CpuSet let_through =
        guard.leads_there[0] ? guard.decision->not_taken : guard.decision->taken;
    const auto fails_others_too = [&](const Transfer& transfer) {
        const NodeId callee = program.node_at(transfer.target);
        return transfer.kind == TransferKind::Call && callee != no_node &&
               is_kernel(callee, question) &&
               solver_.is_kernel(callee, transfer.reach.sure - let_through);
    };
    if (std::ranges::any_of(summary.transfers, fails_others_too)) return false;
    const auto leads_to_kernel = [&](Address address) {
        const Address slot = program.stub_slot(address);
        const NodeId node =
            program.node_at(slot != 0 ? program.pointers_in({slot, slot + 1})[0].target : address);
        return node != no_node && node != check.node &&
               (is_kernel(node, question) ||
                std::ranges::any_of(program.outgoing[node],
                                    [&](Edge edge) { return is_kernel(edge.node, question); }));
    };
    std::vector<BlockId> seen = {guard.leads_there[0] ? check.taken : check.next};
    // OpenSSL ends a chain of checks with ud2, where a CPU is not meant to get to it at all.
    if (seen[0] != no_block && function.blocks[seen[0]].flow == Flow::Stop) return false;
    for (size_t next = 0; next < seen.size() && next < most_blocks; next++) {
        if (seen[next] == no_block || seen[next] == check.post_dominator) continue;
        const Block& block = function.blocks[seen[next]];
        for (const Operation& operation : function.operations_of(block)) {
            if (operation.opcode == Opcode::Require &&
                solver_.cpus.lacking(static_cast<Needs>(operation.immediate)).has(question.cpu))
                return false;
            if (operation.a == Register::StaticAddress && leads_to_kernel(operation.immediate))
                return false;
        }
        if (block.callee != 0 && leads_to_kernel(block.callee)) return false;
        // A further check may still come to a plain version, as in a chain from the highest level
        // down.
        if (std::ranges::any_of(summary.decisions, [&](const Decision& each) {
                return each.is_check && each.site.instruction == block.last;
            }))
            continue;
        for (const BlockId successor : {block.next, block.taken})
            if (!contains(seen, successor)) seen.push_back(successor);
    }
    return true;
}

/// A check that only picks among kernels may lie behind a flag that holds a lost answer:
///
///     if (key->has_aes) { if (has_sha3()) gcm_wide(data); else gcm_narrow(data); }
bool WitnessFinder::has_stored_guard_before(const Guard& check, std::span<const Guard> guards,
                                            const Question& question) {
    const auto tests_stored_flag = [&](const Guard& guard) {
        const Decision& decision = *guard.decision;
        return guard.is_controlling && decision.tests_flag && decision.has_unknown &&
               decision.undecided().has(question.cpu) && decision.cause.kind() == CauseKind::Heap;
    };
    return question.grounds.flags &&
           std::ranges::any_of(guards.subspan(&check - guards.data() + 1), tests_stored_flag);
}

/// Whether a place in a function may be meant only for CPUs that have its features. It is not, if
/// those get to the function and never to the place, which is then a fallback.
bool WitnessFinder::is_kernel_for_others(Vertex vertex, Reach reach,
                                         const Question& question) const {
    const CpuSet able = solver_.graph.reach(vertex).may - solver_.cpus.lacking(question.needs);
    return able.empty() || (able & reach.may);
}

/// `callee` is the function that the site calls, if that is a kernel.
bool WitnessFinder::has_doubtful_guard(ActivationId id, Site site, NodeId callee, Label& label,
                                       const Question& question) const {
    const Summary& summary = solver_.graph.evaluation(id).summary;
    const NodeId function = solver_.graph.node_of(solver_.graph.body(id));
    const bool is_offered = std::ranges::count(solver_.program.incoming[function], EdgeKind::Offer,
                                               [](Edge edge) { return edge.kind; }) != 0;
    const bool is_only_offered = std::ranges::all_of(
        solver_.program.incoming[function], [](Edge edge) { return edge.kind == EdgeKind::Offer; });
    const bool is_fault = label.fault != nullptr;
    // A function that asks the CPU is meant to run on all.
    // The site of a tail call is its target, which in a damaged file may be nowhere.
    const NodeId holder = solver_.program.node_at(site.instruction);
    const bool asks = holder != no_node && solver_.program.nodes[holder].traits.asks_cpu;
    const std::vector<Guard> guards = guards_of(summary, site, solver_.activations.functions());
    if (is_repeated_around_check(guards, question.cpu)) return true;
    const bool follows_check =
        std::ranges::any_of(guards, [](const Guard& guard) { return guard.decision->is_check; });
    const bool is_behind_check = std::ranges::any_of(guards, [](const Guard& guard) {
        return guard.decision->is_check && guard.is_controlling;
    });
    for (const Guard& guard : guards) {
        const Decision& decision = *guard.decision;
        if (!guard.is_controlling) continue;
        label.last_guard = decision.site.instruction;
        // A check that this CPU passes is the guard that was meant, and it is wrong.
        if (decision.is_check && !decision.undecided().has(question.cpu)) {
            const bool is_let_through =
                (guard.leads_there[0] && decision.not_taken.has(question.cpu)) ||
                (guard.leads_there[1] && decision.taken.has(question.cpu));
            if ((!is_let_through || !guard.onward.has(question.cpu)) &&
                guard.function->blocks[guard.block].flow == Flow::Branch)
                continue;
            label.has_passed_check = true;
            if (!(asks && is_fault) && !has_plain_way(summary, guard, question))
                return has_stored_guard_before(guard, guards, question);
            label.distance = farthest_selector;
            return false;
        }
        if (asks && is_fault && !decision.is_check) continue;
        if (question.grounds.idle_check && !label.has_passed_check && !is_behind_check &&
            decision.undecided().has(question.cpu) && decision.cause.kind() != CauseKind::Argument)
            return true;
        // Assembly may take a flag in a whole register, and test it as it would a pointer.
        const Equality& equality = guard.function->blocks[guard.block].equality;
        if (question.grounds.flags && callee != no_node && equality.place != Register::None &&
            decision.undecided().has(question.cpu) &&
            decision.cause.kind() == CauseKind::Argument && calls_fallback(guard, callee, question))
            return true;
        if (!decision.undecided().has(question.cpu) ||
            !(decision.tests_flag || (decision.is_check && !compares_two_values(guard))))
            continue;
        // A function may return a code only after a check, and otherwise numbers that are not
        // known:
        //
        //     if (begin_transaction(flags) == RETRY_IN_HARDWARE) xbegin();
        if (decision.is_check && decision.has_unknown && equality.constant > 1) return true;
        const bool is_on_by_default = does_by_default(guard, question.cpu, true);
        if (is_on_by_default &&
            (label.has_passed_check || (callee != no_node && solver_.plan[callee].is_aware)))
            continue;
        const bool is_never_written =
            decision.cause.kind() == CauseKind::Static &&
            solver_.plan.is_tracked(decision.cause.variable()) &&
            solver_.cells.contributions_to(decision.cause.variable()).empty() && is_on_by_default;
        if (is_never_written && !decision.is_check) continue;
        const bool is_from_user = is_only_offered && !question.grounds.arguments &&
                                  !decision.is_check &&
                                  decision.cause.kind() == CauseKind::Argument &&
                                  solver_.program.node_at(decision.cause.address()) == function;
        const Address called = guard.function->blocks[guard.guarded].callee;
        // Before a check that was passed, a flag is a second guard only if it has a fallback too.
        const NodeId guarded = called == 0 ? holder : solver_.program.node_at(called);
        const bool is_beside_the_point = label.has_passed_check && !decision.is_check &&
                                         guarded != no_node &&
                                         !calls_fallback(guard, guarded, question);
        if (question.grounds.flags && decision.cause.can_be_refined() && !is_from_user &&
            !is_beside_the_point && (decision.has_unknown || decision.is_check))
            return true;
        // A level that was picked from constants no longer shows what it was picked by:
        //
        //     level = flags & WIDE ? 2 : 0;  ...  if (level == 2) sum_wide(data);
        if (question.grounds.flags && !decision.has_unknown && !decision.is_check &&
            (callee != no_node || is_fault) && !label.has_passed_check)
            return true;
        // A variable may keep the CPU out until something sets it of which nothing is known.
        const bool is_untracked = decision.cause.kind() == CauseKind::Static &&
                                  !solver_.plan.is_tracked(decision.cause.variable());
        const bool is_off_by_default = decision.has_unknown && !is_on_by_default &&
                                       does_by_default(guard, question.cpu, false);
        if (!label.has_passed_check && (is_untracked || is_off_by_default)) return true;
        const bool is_users_choice =
            is_offered && decision.cause.kind() == CauseKind::Argument && question.grounds.asks;
        // A factory checks the CPU for each kind that it knows, and takes any other number for the
        // last.
        if (is_users_choice && follows_check &&
            guard.function->blocks[guard.block].equality.place != Register::None)
            return true;
        if (label.has_passed_check || is_users_choice) continue;
        // The flag may be off for good, or be set by a caller that has asked the CPU itself.
        const NodeId kernel = decision.site.frame == site.frame || called == 0
                                  ? callee
                                  : solver_.program.node_at(called);
        if (kernel != no_node && calls_fallback(guard, kernel, question)) return true;
    }
    if (asks && is_fault) label.distance = farthest_selector;
    label.has_passed_check |= asks && is_fault;
    return false;
}

/// Whether a call goes through a pointer that leads to its target on only some of the CPUs there.
bool WitnessFinder::is_call_of_chosen_pointer(const Step& step, const Question& question) const {
    if (step.kind != StepKind::Call || step.transfer == nullptr) return false;
    const Summary& summary =
        solver_.graph.evaluation(solver_.graph.activation_of(step.from)).summary;
    const CpuSet there = solver_.graph.reach(step.from).may;
    CpuSet calling;
    for (const Transfer& transfer : summary.transfers)
        if (transfer.site == step.transfer->site) calling |= transfer.reach.may & there;
    // A select, or an index into a table, may also depend on an answer that was lost.
    const auto may_pick_it = [&](const Decision& decision) {
        return !decision.is_branch && decision.undecided().has(question.cpu) &&
               question.grounds.flags;
    };
    return !step.reach.may.includes(calling) &&
           std::ranges::none_of(summary.decisions, may_pick_it);
}

/// Whether a function gives up on this CPU, and on none that has the features. What it has handed
/// out by then may never be used, as a constructor stores its table of methods first:
///
///     Avx2Codec::Avx2Codec() { if (!has_avx2()) throw std::runtime_error("no AVX2"); }
bool WitnessFinder::throws_for_lack_of_features(Vertex vertex, const Question& question) const {
    const Program& program = solver_.program;
    const CpuSet lacking = solver_.cpus.lacking(question.needs);
    const Summary& summary = solver_.graph.evaluation(solver_.graph.activation_of(vertex)).summary;
    return std::ranges::any_of(summary.transfers, [&](const Transfer& transfer) {
        const NodeId callee = program.node_at(transfer.target);
        return transfer.kind == TransferKind::Call && callee != no_node &&
               !program.nodes[callee].may_return && transfer.reach.sure.has(question.cpu) &&
               lacking.includes(transfer.reach.sure);
    });
}

/// Whether a library calls one of its exports only behind a check that keeps the CPU out. It then
/// does not matter that the export makes further checks.
bool WitnessFinder::is_called_only_for_others(Vertex offered, const Question& question) const {
    const Graph& graph = solver_.graph;
    const NodeId node = graph.node_of(offered);
    CpuSet calling, kept_out;
    for (const ActivationId id : graph.active()) {
        const CpuSet there = graph.reach(graph.body(id)).may;
        if (graph.node_of(graph.body(id)) == node) continue;
        const auto note_call = [&](CpuSet cpus) {
            calling |= cpus & there;
            kept_out |= there - cpus;
        };
        const Summary& summary = graph.evaluation(id).summary;
        for (const Transfer& transfer : summary.transfers)
            if (transfer.target == solver_.program.nodes[node].range.start)
                note_call(transfer.reach.may);
        for (const auto& [inlined, cpus] : summary.visited)
            if (inlined == node) note_call(cpus);
    }
    return calling && (kept_out - calling).has(question.cpu);
}

/// A library that asks the CPU may export a kernel, or the code on the way to one, only because it
/// exports everything. The way to that is then through the library's own use of it.
bool WitnessFinder::is_meant_as_entry(Vertex vertex, const Label& label,
                                      const Question& question) const {
    if (!question.grounds.asks) return true;
    if (label.has_passed_check) return !is_called_only_for_others(vertex, question);
    const NodeId offered = solver_.graph.node_of(vertex);
    if (solver_.program.nodes[offered].is_named_as_kernel && !solver_.plan[offered].is_aware)
        return false;
    const bool is_used_within =
        std::ranges::any_of(solver_.program.incoming[offered], [&](Edge edge) {
            const bool is_own_part =
                edge.node == offered || (edge.kind == EdgeKind::Jump && edge.offset != 0);
            return edge.kind != EdgeKind::Offer && !is_own_part;
        });
    return !is_used_within && (label.distance > 0 || solver_.plan[offered].is_aware);
}

/// Whether a kernel is called through a variable, and each store of it there has a doubtful guard:
///
///     if (settings->cpu_mask & AVX2) functions.sum = sum_avx2;
bool WitnessFinder::is_stored_only_in_doubt(const Step& step, const Question& question) const {
    const Graph& graph = solver_.graph;
    const NodeId kernel = graph.node_of(step.to);
    if (step.kind != StepKind::Call || step.transfer == nullptr || !is_kernel(kernel, question))
        return false;
    const NodeId caller = solver_.program.node_at(step.transfer->site.instruction);
    std::vector<NodeId> takers;
    for (const Edge edge : solver_.program.incoming[kernel]) {
        if (edge.node == caller) return false;
        if (edge.kind == EdgeKind::Take) takers.push_back(edge.node);
    }
    const auto is_the_kernel = [&](const Word& word) {
        return word.base == Base::Static && word.target() == step.transfer->target;
    };
    bool is_stored = false;
    for (const ActivationId id : graph.active()) {
        if (!contains(takers, graph.node_of(graph.body(id)))) continue;
        for (const Write& write : graph.evaluation(id).summary.writes) {
            if (write.value.where(CpuSet::only(question.cpu), is_the_kernel).empty()) continue;
            Label label;
            if (!has_doubtful_guard(id, write.site, kernel, label, question)) return false;
            is_stored = true;
        }
    }
    return is_stored;
}

bool WitnessFinder::is_beyond_doubt(const Step& step, Label& label,
                                    const Question& question) const {
    const Graph& graph = solver_.graph;
    // A string may seem to run on over the pointers after it. MinGW keeps the slots that code loads
    // addresses from among its strings:
    //
    //     mov rax, [.refptr.sum_avx2]
    if (graph.is_node(step.from))
        return solver_.program.nodes[graph.node_of(step.to)].kind >= NodeKind::Loading ||
               (!solver_.program.is_text(step.from) &&
                !is_replaced_by_check(solver_, step.from, graph.node_of(step.to)));
    if (step.kind == StepKind::Pointer && throws_for_lack_of_features(step.from, question))
        return false;
    // A pointer that only some CPUs get was set under a check, over the default that all get:
    //
    //     filter = filter_plain;  ...  if (has_sse2()) filter = filter_ssse3;
    const bool was_set_by_check = is_call_of_chosen_pointer(step, question);
    label.has_passed_check |= was_set_by_check;
    if (step.transfer != nullptr && step.transfer->rivalled.has(question.cpu) && !was_set_by_check)
        return false;
    if (!was_set_by_check && is_stored_only_in_doubt(step, question)) return false;
    if (step.write != nullptr && step.write->value.rivalled_cpus().has(question.cpu)) return false;
    if (!graph.is_body(step.from) && step.kind == StepKind::Pointer) {
        const std::vector<Value>& results =
            graph.evaluation(graph.activation_of(step.from)).summary.outcome.results;
        if (results[0].rivalled_cpus().has(question.cpu)) return false;
    }
    if (step.kind == StepKind::Call && !is_kernel_for_others(step.from, step.reach, question)) {
        label.has_passed_check = true;
        label.distance = farthest_selector;
        return true;
    }
    const Site* site = step.transfer != nullptr ? &step.transfer->site
                       : step.write != nullptr  ? &step.write->site
                                                : nullptr;
    const NodeId target = graph.node_of(step.to);
    if (site != nullptr &&
        has_doubtful_guard(graph.activation_of(step.from), *site,
                           is_kernel(target, question) ? target : no_node, label, question))
        return false;
    if (step.kind != StepKind::Pointer || !question.grounds.pointers ||
        label.distance == farthest_selector)
        return true;
    // The address may be handed out on every CPU, for a choice that comes later. It is not, if a
    // CPU that could run the kernel does without it.
    const CpuSet able = graph.reach(step.from).may - solver_.cpus.lacking(question.needs);
    return !graph.reach(step.to).may.includes(able);
}

std::optional<Witness> WitnessFinder::find(std::span<const Fault> faults, unsigned cpu,
                                           Standard standard) {
    // What a step adds to the cost of a path.
    constexpr uint32_t evaluated_cost = 1, pointer_cost = 2, scanned_cost = 8;
    constexpr unsigned most_sites_tried = 8;
    const Graph& graph = solver_.graph;
    const Program& program = solver_.program;
    const Question question = {cpu, faults[0].needs, suspicion_.grounds(faults[0], cpu)};
    const auto cost_of = [&](Vertex vertex) -> uint32_t {
        constexpr uint64_t bytes_per_cost = 512;
        if (!graph.is_node(vertex)) return graph.is_body(vertex) ? evaluated_cost : 0;
        return program.nodes[vertex].is_code()
                   ? scanned_cost +
                         static_cast<uint32_t>(program.nodes[vertex].range.size() / bytes_per_cost)
                   : 0;
    };
    // No lost answer can guard a feature that is everywhere, unless it guards the whole binary.
    const uint32_t module = program.nodes[faults[0].node].module;
    const bool is_pervasive = spread_.is_pervasive(module, faults[0].needs);
    const auto is_exempt = [&](Vertex vertex) {
        return is_pervasive && program.nodes[graph.node_of(vertex)].module == module;
    };
    std::unordered_map<Vertex, Label> labels;
    using Entry = std::pair<uint32_t, Vertex>;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> waiting;
    std::unordered_map<Vertex, unsigned> tries;
    for (const Fault& fault : faults) {
        if (standard == Standard::AtLoad && !solver_.graph.is_called_on_loading(fault.vertex))
            continue;
        if (!lets_through(fault.reach, cpu, standard) || labels.contains(fault.vertex)) continue;
        // The kernel may have been inlined into a function that has no such code of its own.
        const bool is_inlined = graph.is_body(fault.vertex) &&
                                !is_kernel(graph.node_of(fault.vertex), question) &&
                                fault.site.frame != 0;
        // Even such a binary may have kernels behind checks, which would be poor evidence.
        if (is_pervasive && standard == Standard::Certain && !calls_others(program, fault.node))
            continue;
        Label label = {.cost = cost_of(fault.vertex),
                       .distance = static_cast<uint8_t>(is_inlined),
                       .fault = &fault};
        if (standard != Standard::Possible && graph.is_body(fault.vertex) &&
            !is_exempt(fault.vertex) &&
            (tries[fault.vertex]++ >= most_sites_tried ||
             has_doubtful_guard(graph.activation_of(fault.vertex), fault.site, no_node, label,
                                question)))
            continue;
        labels[fault.vertex] = label;
        waiting.emplace(cost_of(fault.vertex), fault.vertex);
    }
    while (!waiting.empty()) {
        const auto cost = waiting.top().first;
        const auto vertex = waiting.top().second;
        waiting.pop();
        const Label label = labels[vertex];
        if (cost != label.cost) continue;
        if (lets_through(graph.root_reach(vertex), cpu, standard))
            return witness_from(vertex, labels, standard);
        graph.for_each_step_into(vertex, [&](const Step& step) {
            if (!lets_through(step.reach & graph.reach(step.from), cpu, standard) ||
                (standard == Standard::AtLoad &&
                 (step.kind != StepKind::Call || !graph.is_called_on_loading(step.from))))
                return;
            Label extended = {label.cost + cost_of(step.from) +
                                  (step.kind == StepKind::Call ? 0 : pointer_cost),
                              label.distance, label.has_passed_check, step};
            const auto known = labels.find(step.from);
            if (known != labels.end() && known->second.cost <= extended.cost) return;
            if (standard != Standard::Possible && step.kind == StepKind::Offer &&
                !is_exempt(step.from) && !is_meant_as_entry(vertex, label, question))
                return;
            if (standard != Standard::Possible && label.distance < farthest_selector &&
                !is_exempt(step.from)) {
                const NodeId source = graph.node_of(step.from);
                if (!is_beyond_doubt(step, extended, question)) {
                    if (is_tracing())
                        trace("  in doubt: the way from ",
                              program.label_of(program.nodes[source].range.start), " to ",
                              program.label_of(program.nodes[graph.node_of(vertex)].range.start),
                              extended.last_guard == 0
                                  ? ""
                                  : ", for the branch at " +
                                        hex(program.shown(extended.last_guard)));
                    return;
                }
                if (cost_of(step.from) != 0 && !is_kernel(source, question) &&
                    extended.distance < farthest_selector)
                    extended.distance++;
                // Whatever a module lists for Python is the user's to call.
                if (step.kind == StepKind::Pointer && !python_methods_in(program, source).empty())
                    extended.distance = farthest_selector;
            }
            labels[step.from] = extended;
            waiting.emplace(extended.cost, step.from);
        });
    }
    return std::nullopt;
}

Witness WitnessFinder::witness_from(Vertex root, const std::unordered_map<Vertex, Label>& labels,
                                    Standard standard) const {
    Witness witness;
    Reach reach = solver_.graph.root_reach(root);
    const Label* label = &labels.at(root);
    witness.has_passed_check = label->has_passed_check;
    for (; label->fault == nullptr; label = &labels.at(label->next.to)) {
        witness.path.push_back(label->next);
        if (labels.at(label->next.to).distance < farthest_selector) witness.selecting_steps++;
        reach = reach & label->next.reach;
    }
    witness.fault = *label->fault;
    reach = reach & witness.fault.reach;
    witness.cpus = standard == Standard::Possible ? reach.may : reach.sure;
    return witness;
}

} // namespace simdwheel
