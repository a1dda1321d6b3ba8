#include "program/returns.h"

#include <unordered_map>

namespace simdwheel {
namespace {

bool any_returns(const Program& program, const std::vector<Address>& callees) {
    return callees.empty() || std::any_of(callees.begin(), callees.end(), [&](Address callee) {
               return program.may_return(callee);
           });
}

/// The least fixpoint: code returns if it has a return, or jumps to code that does.
void find_functions_that_never_return(Program& program, std::span<const FinalCall> final_calls) {
    std::vector<NodeId> doubtful;
    for (NodeId id = 0; id < program.first_external; id++) {
        Node& node = program.nodes[id];
        node.may_return =
            !node.is_code() || node.traits.has_return || node.traits.has_indirect_jump;
        if (!node.may_return) doubtful.push_back(id);
    }
    std::unordered_map<NodeId, const FinalCall*> final_call_of;
    for (const FinalCall& call : final_calls)
        final_call_of[call.node] = &call;
    const auto returns = [&](NodeId id) {
        const auto call = final_call_of.find(id);
        for (const Edge edge : program.outgoing[id]) {
            if (edge.kind == EdgeKind::Resolve) return true;
            if (edge.kind != EdgeKind::Jump || !program.nodes[edge.node].may_return) continue;
            if (edge.node != id + 1 || call == final_call_of.end() ||
                any_returns(program, call->second->callees))
                return true;
        }
        return false;
    };
    // Most jumps go forward, so going backward settles them in few passes. Past the limit,
    // which only a crafted file reaches, the rest are taken to return.
    constexpr unsigned most_passes = 64;
    std::reverse(doubtful.begin(), doubtful.end());
    for (unsigned pass = 0;; pass++) {
        const auto settles = [&](NodeId id) {
            return program.nodes[id].may_return = pass == most_passes || returns(id);
        };
        if (std::erase_if(doubtful, settles) == 0) return;
    }
}

void settle_final_calls(Program& program, std::span<const FinalCall> final_calls) {
    for (const FinalCall& call : final_calls) {
        const bool returns = any_returns(program, call.callees);
        if (!is_followed_by_code(program, call.node)) {
            if (returns && program.nodes[call.node].origin != PieceOrigin::Listed)
                program.extensions.items[program.extensions.starts[call.node]].needs =
                    needs_named(undecoded_feature);
            continue;
        }
        Edge* edge = program.outgoing.items.data() + program.outgoing.starts[call.node];
        // An edge is removed by turning it into a loop.
        for (size_t count = program.outgoing[call.node].size(); count-- > 0 && !returns; edge++)
            if (edge->node == call.node + 1 && edge->offset == 0 && edge->kind == EdgeKind::Jump)
                edge->node = call.node;
    }
}

} // namespace

bool never_returns(std::string_view name) {
    static constexpr std::string_view names[] = {
        "abort",
        "exit",
        "_exit",
        "_Exit",
        "quick_exit",
        "pthread_exit",
        "longjmp",
        "_longjmp",
        "siglongjmp",
        "__longjmp_chk",
        "err",
        "errx",
        "verr",
        "verrx",
        "__assert",
        "__assert_fail",
        "__assert_rtn",
        "__assert_perror_fail",
        "__stack_chk_fail",
        "__stack_chk_fail_local",
        "__fortify_fail",
        "__chk_fail",
        "__libc_start_main",
        "_Unwind_Resume",
        "__cxa_throw",
        "__cxa_rethrow",
        "__cxa_bad_cast",
        "__cxa_bad_typeid",
        "__cxa_call_unexpected",
        "__cxa_pure_virtual",
        "__cxa_throw_bad_array_new_length",
        "_ZSt9terminatev",
        "_ZSt17rethrow_exceptionNSt15__exception_ptr13exception_ptrE",
        "_ZSt17rethrow_exceptionSt13exception_ptr",
        "_ZSt21__glibcxx_assert_failPKciS0_S0_",
        "Py_FatalError",
        "_Py_FatalErrorFunc",
        "Py_Exit",
        "_CxxThrowException",
        "ExitProcess",
        "ExitThread",
        "terminate",
        "__std_terminate",
        "_invoke_watson",
        "_invalid_parameter_noinfo_noreturn",
        "_amsg_exit"};
    // Those of libstdc++ and libc++, such as std::__throw_length_error, and of Microsoft's library.
    const bool is_standard =
        name.starts_with("_ZSt") || name.starts_with("_ZNSt3__1") || name.starts_with("_ZNKSt3__1");
    return contains(names, name) ||
           (is_standard && name.find("__throw_") != std::string_view::npos) ||
           (name.starts_with("?_X") && name.find("@std@@YAX") != std::string_view::npos);
}

bool is_followed_by_code(const Program& program, NodeId node) {
    return program.nodes[node + 1].is_code() &&
           program.nodes[node + 1].range.start == program.nodes[node].range.end;
}

void settle_returns(Program& program, std::span<const FinalCall> final_calls) {
    find_functions_that_never_return(program, final_calls);
    settle_final_calls(program, final_calls);
}

} // namespace simdwheel
