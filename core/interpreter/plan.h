// The plan says how closely each part of the program is looked at. It only ever grows.
#pragma once

#include <map>
#include <set>

#include "program/program.h"

namespace simdwheel {

struct NodePlan {
    /// Code: it is evaluated, wherever it is called. Other code is judged by its scan.
    bool is_evaluated : 1 = false;
    /// Code: it decides on answers, or makes them. So it is worth evaluating with its arguments.
    bool is_aware : 1 = false;
    /// Code: it stores answers through a pointer that it is given.
    bool fills_in_answers : 1 = false;
    bool has_evaluated_callers : 1 = false;
    bool has_followed_callers : 1 = false;
    /// Code: the loader calls it to pick the implementation of an ifunc.
    bool is_resolver : 1 = false;
    /// Code: it is a few steps at most from an instruction that some CPU lacks, and may so guard
    /// it.
    bool is_near_fault : 1 = false;
    /// Code: an answer gets to it, but it has been left for later.
    bool is_deferred : 1 = false;
    /// Code: how many functions with such instructions it calls, or takes the address of.
    uint16_t kernel_count = 0;
    /// Code: a bit for each argument on which something of interest depends.
    uint16_t sensitive_arguments = 0;
    /// The plan's `version` when this, or the tracking of a variable in the node, last changed.
    uint32_t version = 0;
    /// The same, for the fields that its instructions use.
    uint32_t fields_version = 0;
};

/// What the user is taken not to do. docs/analysis.md states each.
struct Assumptions {
    bool no_override = false;
    bool never_set = false;
    bool later_rows = false;
    bool exported_kernel = false;
};

/// Fields of heap objects get addresses of their own, above those of all binaries.
constexpr Address first_field = 1ULL << 60;

/// An instruction, or a call of memcpy or memset, that reads or writes through a pointer.
struct Access {
    Address instruction = 0;
    bool is_store = false;

    auto operator<=>(const Access&) const = default;
};

/// What a field holds before anything is stored to it.
enum class FieldStart : uint8_t {
    /// Its objects come from malloc or from the stack, and each is set before it is returned.
    Uninitialised,
    /// Some of its objects are filled with zeros.
    Cleared,
    /// Its objects are made where that is not seen, as Python makes those of an extension's type.
    Unknown,
};

class Plan {
public:
    Plan(const Program& program, CpuSet cpus);

    const NodePlan& operator[](NodeId node) const { return nodes_[node]; }
    uint32_t version() const { return version_; }
    const Assumptions& assumptions() const { return assumptions_; }

    /// The CPUs for which the code of a node's binary is analysed.
    CpuSet cpus_in(NodeId node) const { return cpus_[program_.nodes[node].module]; }
    /// Whether code may still be evaluated in the mere hope of a proof.
    bool has_room_for(NodeId node) const;
    /// Whether an answer that gets to some code is followed there at once.
    bool is_worth_following(NodeId node) const;

    /// The variables and fields whose values are tracked, and that overlap a range.
    std::vector<Range> tracked_in(Range range) const;
    bool overlaps_tracked(Range range) const;
    bool is_tracked(Range range) const;
    /// Whether the code that may write a variable is short enough to be evaluated, all of it.
    bool can_track(Range range) const;
    /// The bytes that a pointer to `address` may be used to reach, by the offset of a member.
    Range object_at(Address address) const;
    /// Whether those bytes include a variable that is tracked because an answer is stored in it.
    bool leads_to_answers(Address address) const;
    bool is_answer_at(Address variable) const { return answers_.contains(variable); }
    /// Whether a variable may belong to a neighbouring object, to which some code stores.
    bool may_be_part_of(NodeId object, Range variable, NodeId user) const;
    /// Whether code of the same source file as `code` may name a variable, or no code names it.
    bool may_be_used_near(Range variable, NodeId code) const;
    /// How many pieces of code name a variable, or the object around it.
    size_t user_count(Range variable) const;
    /// Whether it has been asked where the variable at this address is still unset.
    bool is_ordered(Address variable) const { return ordered_.contains(variable); }
    bool has_ordered_in(Range range) const {
        return ordered_.lower_bound(range.start) != ordered_.lower_bound(range.end);
    }
    /// Whether a guard near a fault tests what this instruction loads from the heap.
    bool is_demanded(Address load) const { return demanded_loads_.contains(load); }
    const std::set<Address>& demanded_loads() const { return demanded_loads_; }
    /// The places in the fields that an access's pointer may stand for.
    std::span<const Address> fields_of(Access access) const;

    FieldStart start_of(Address field) const {
        const auto found = field_starts_.find(field);
        return found == field_starts_.end() ? FieldStart::Uninitialised : found->second;
    }

    void evaluate(NodeId node);
    /// Evaluates code that an answer gets to, now or with `follow_further`.
    void follow(NodeId node);
    /// Evaluates the shortest of the code that was left for later, up to so many bytes.
    void follow_further(uint64_t most_bytes);
    void note_near_fault(NodeId node) { nodes_[node].is_near_fault = true; }
    void note_use_of_kernel(NodeId user);
    /// Nothing more is worked out about a binary for the other CPUs, which are known to fail.
    void restrict(uint32_t module, CpuSet cpus);
    void make_aware(NodeId node);
    void note_filling_in(NodeId node, unsigned argument);
    void evaluate_callers(NodeId node);
    void follow_to_callers(NodeId node);
    void make_sensitive(NodeId node, unsigned argument);
    /// Also has all code evaluated that may write these bytes, and follows them to their readers.
    void track(Range range);
    void track_answer(Range range);
    void order(Address variable);
    void demand_load(Address instruction) { demanded_loads_.insert(instruction); }
    void track_field(Range range, FieldStart start);
    void add_field_access(Access access, Address place);
    void assume(const Assumptions& assumptions);
    /// The one way in which it shrinks: to nothing, for good.
    void abandon() { nodes_.assign(nodes_.size(), {}); }
    /// Has the code evaluated that may come by the address of a node.
    void evaluate_takers(NodeId node, Range addresses, unsigned depth = 0);

private:
    void touch(NodeId node) { nodes_[node].version = ++version_; }
    void add_tracked(Range range);
    std::vector<NodeId> takers_of(NodeId node, Range addresses, unsigned depth = 0) const;

    const Program& program_;
    std::vector<NodePlan> nodes_;
    std::vector<CpuSet> cpus_;
    std::vector<NodeId> deferred_;
    uint64_t evaluated_bytes_ = 0, followed_bytes_ = 0;
    uint32_t version_ = 0;
    Assumptions assumptions_;
    /// The end of each range, by its start. Ranges that overlap are made one.
    std::map<Address, Address> tracked_;
    std::set<Address> answers_, ordered_, demanded_loads_;
    std::map<Address, FieldStart> field_starts_;
    std::map<Access, std::vector<Address>> field_accesses_;
    mutable std::map<Range, bool> trackable_;
};

} // namespace simdwheel
