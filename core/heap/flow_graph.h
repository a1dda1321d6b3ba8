// The pointer flows of the program's functions, which are found on demand, and the ways between
// them.
#pragma once

#include <set>

#include "heap/pointer_flow.h"
#include "solver/solver.h"

namespace simdwheel {

/// A root of one function.
struct Holder {
    Address function = 0;
    RootId root = 0;

    auto operator<=>(const Holder&) const = default;
};

struct CallSite {
    Address caller = 0;
    const FlowCall* call = nullptr;
};

class FlowGraph {
public:
    explicit FlowGraph(Solver& solver) : solver_(solver) {}

    const Program& program() const { return solver_.program; }
    /// Throws TooComplex.
    const PointerFlow& flow_of(Address function);
    /// The flow along only the paths that avoid some instructions, and on which no pointer that is
    /// tested is null. Throws TooComplex.
    PointerFlow flow_avoiding(Address function, const std::set<Address>& instructions);
    /// All searches together may take only so long. Throws TooComplex.
    void count_steps(uint64_t steps);
    bool is_own_code(Address address) const;
    bool is_demanded(Address load) const { return solver_.plan.is_demanded(load); }
    /// The number of a function's first parameter. On i686, those in registers come before it.
    unsigned first_parameter() const { return program().word_size() == 4 ? 3 : 0; }
    /// The functions of a binary that may run, other than after a panic or a failed assertion.
    std::vector<Address> functions_of(uint32_t module);
    /// The functions that a piece of code may be a part of.
    std::vector<Address> owners_of(NodeId piece) const;
    const std::vector<CallSite>& calls_of(Address function);
    /// Whether its address is taken, or `calls_of` leaves out its callers as they are too many.
    bool is_called_indirectly(Address function) const;
    bool is_offered(Address function) const;
    /// The functions that may name a static address, or that of the object around it.
    std::vector<Address> users_of(Address address) const;
    /// Whether any code of a binary loads or stores exactly these bytes from a pointer.
    bool is_offset_used(uint32_t module, int64_t offset, uint64_t size);
    /// The functions of a binary that load or store at one of these offsets from a pointer.
    std::set<Address> accessors_at(uint32_t module, const std::set<int64_t>& offsets,
                                   uint64_t size);

    /// The functions whose flows were asked for, and that have a switch which only evaluation can
    /// read.
    std::set<NodeId> take_unread_switches();

private:
    struct Displacement {
        int32_t start;
        uint32_t size;
        NodeId node;

        auto operator<=>(const Displacement&) const = default;
    };
    bool runs_normally(NodeId node);
    std::vector<bool> nodes_of_normal_runs() const;
    bool has_many_callers(Address function) const;
    const std::vector<Displacement>& displacements_in(uint32_t module);

    Solver& solver_;
    uint64_t steps_ = 0;
    std::vector<bool> is_normal_;
    std::map<Address, PointerFlow> flows_;
    std::map<Address, std::vector<CallSite>> calls_;
    std::set<NodeId> unread_switches_;
    std::map<uint32_t, std::vector<Displacement>> displacements_;
};

} // namespace simdwheel
