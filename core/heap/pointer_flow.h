// Where the pointers in one function come from, and where they go. It knows nothing of their
// values.
#pragma once

#include <set>

#include "interpreter/function.h"

namespace simdwheel {

enum class RootKind : uint8_t {
    /// No pointer: a constant, which a term holds as its offset.
    Number,
    /// The term's offset is an address in the program.
    Static,
    /// The term's offset is from the function's first stack argument.
    Frame,
    Parameter,
    Result,
    Loaded,
    /// One of several terms, where paths meet.
    Merge,
    /// The result of arithmetic that is not followed, as for an element of an array.
    Computed,
};

using RootId = uint32_t;

struct MemberStore {
    /// The least offset to which it may go.
    int64_t start = 0;
    uint64_t size = 0;
};

struct Root {
    RootKind kind = RootKind::Number;
    /// A parameter's number, or an index in `calls` or in `accesses`.
    uint32_t index = 0;
    /// Something is loaded or stored through it, or it is called.
    bool is_dereferenced = false;
    /// A length is added to it, or it is subtracted from another pointer, as with a buffer.
    bool is_stepped = false;
    /// The stores that add to it an offset in bytes which was looked up or passed in. Each may go
    /// to any member of its size from there on, as in a table of options:
    ///
    ///     movsxd rax, dword [rsi+8]     ; option->offset
    ///     mov [rdi+rax], edx
    std::vector<MemberStore> stores_by_offset = {};
    /// The indexes of the accesses, the calls and the merges that it takes part in.
    std::vector<uint32_t> accesses = {}, calls = {}, merges = {};

    /// Whether one of `stores_by_offset` may go to a member.
    bool may_set_by_offset(int64_t offset, uint64_t size) const;
};

/// A root's value, plus a constant.
struct Term {
    RootId root = 0;
    int64_t offset = 0;

    auto operator<=>(const Term&) const = default;
};

struct FlowAccess {
    Address instruction = 0;
    bool is_store = false;
    /// The operation's pointer, and what the operation adds to it.
    Term base;
    int64_t displacement = 0;
    uint64_t size = 0;
    /// What is stored, or the root that is loaded.
    Term value = {};
    /// For one side of memcpy: the other side's pointer.
    std::optional<Term> other_side = {};
    /// For a load: its block stores what it loads, as a copy of a struct does.
    bool is_copied = false;
    /// Its block is the whole of a loop, as one over an array is.
    bool is_in_tight_loop = false;
    bool is_of_zeros = false;

    int64_t start() const { return base.offset + displacement; }
};

/// A fill or a copy whose length is not known.
struct Overwrite {
    Term to;
    bool clears = false;
};

struct FlowCall {
    Address instruction = 0;
    /// Past any stub. It is 0 for a call through a pointer.
    Address callee = 0;
    /// By number. Those on the stack come after those in registers.
    std::vector<Term> arguments;
    RootId result = 0;
};

struct PointerFlow {
    /// The first three are the one Number, Static and Frame.
    std::vector<Root> roots;
    std::vector<FlowAccess> accesses;
    std::vector<FlowCall> calls;
    std::vector<Overwrite> overwrites;
    /// A root of the kind Merge, and one of its terms.
    std::vector<std::pair<RootId, Term>> merges;
    /// A root of the kind Computed, and a term to which an index was added to get it.
    std::vector<std::pair<RootId, Term>> indexings;
    std::vector<Term> returned;
    /// It has an indirect jump with no known target, which may be a switch.
    bool has_unknown_jump = false;
    /// It calls malloc or free. A call through a pointer in it is then probably of a user's
    /// allocator.
    bool manages_memory = false;

    static constexpr RootId number = 0, absolute = 1, frame = 2;
    static constexpr unsigned parameter_count = 16;
    static RootId parameter(unsigned index) { return 3 + index; }
};

/// With `avoided`, it is as `FlowGraph::flow_avoiding` says. Throws TooComplex.
PointerFlow find_pointer_flow(const Program& program, Functions& functions, Address entry,
                              const std::set<Address>* avoided = nullptr);

} // namespace simdwheel
