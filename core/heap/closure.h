// Follows the objects that hold one field through the program: back to where they are allocated,
// and on through calls, results and other objects. This is a points-to analysis, made on demand.
#pragma once

#include "heap/flow_graph.h"

namespace simdwheel {

/// How to get from a pointer to the field: add the first offset, and for each further one, load a
/// pointer and add that.
using Path = std::vector<int64_t>;

Path moved(Path path, int64_t distance);
/// The path from a pointer to a word at `offset`, which holds the pointer that `path` starts from.
Path through(int64_t offset, Path path);
bool overlaps(const FlowAccess& access, int64_t start, uint64_t size);
/// No struct is larger, even zstd's, which holds its own buffers.
constexpr int64_t largest_object = 1 << 20;

/// The ways by which an object leaves the code that is followed. It comes back only by the same.
enum Channel : uint8_t {
    /// The parameters and results of exports.
    User = 1,
    /// Calls of the platform, calls through pointers, and memory that is not followed.
    Indirect = 2,
    /// Python makes the state of a module, and hands it only to those who ask for it.
    ModuleState = 4,
};
using Channels = uint8_t;
/// The paths to the field from the pointers that go to, or come from, code that is not followed.
using Ports = std::map<Path, Channels>;

Channels channels_of(const FlowGraph& flows, Address function);
/// The channel by which the result of a function that is not in the program comes.
Channel channel_of_result(const Program& program, const FlowCall& call);
/// Whether a call of a function that is not in the program may keep a pointer, or return one that
/// it kept.
bool may_keep_pointer(const Program& program, const PointerFlow& caller, const FlowCall& call);

/// Whether a function returns new memory that it has not cleared, as malloc does.
bool leaves_uninitialised(FlowGraph& flows, Address function);

/// How an object came into a function, which says where else the search may take it.
enum class Scope : uint8_t {
    /// A caller passed it. It goes back only as a result, and only to the callers that passed it.
    Passed,
    /// Some callers get it as a result. They may have passed it, or what holds it.
    Returned,
    /// It may come from any caller, and go to any.
    Any,
};

/// A pointer that may lead to the field.
struct Member {
    Holder holder;
    Path path;
    Scope scope = Scope::Any;
    /// A bit for each pointer on the path, from the holder's. If it is set, whatever that pointer
    /// may be is taken to hold the field, so its sources are followed. Otherwise the object is only
    /// one of the things that it may be, and is followed only onward.
    uint8_t sought = 1;
    /// An index was added to it, so it may be another element of an array of such objects, or else
    /// something within one. Only its stores count.
    bool is_indexed = false;

    Member at(Holder other, Path other_path, Scope other_scope, bool is_sought) const {
        return {other, std::move(other_path), other_scope,
                static_cast<uint8_t>((sought & ~1) | (is_sought ? 1 : 0)), is_indexed};
    }
    bool is_sought() const { return (sought & 1) != 0; }
    auto operator<=>(const Member&) const = default;
};

/// What some code shows of an object's type. The offsets are from the field.
struct Layout {
    std::set<int64_t> pointers;
    /// The starts of what is too short for a pointer.
    std::set<int64_t> numbers;
    /// The starts of all that lies so far into its object that few types have anything there.
    std::set<int64_t> distinctive;

    void add(const PointerFlow& flow, RootId root, int64_t field, unsigned word_size);
    bool conflicts_with(const Layout& other, int64_t word_size) const;
};
constexpr int64_t first_distinctive_offset = 256;

struct FieldUses {
    /// For each access, how far the field lies from its pointer.
    std::set<std::pair<Access, int64_t>> accesses;
    FieldStart start = FieldStart::Uninitialised;
    /// Loads that may be of the field, and that were left out as no guard is known to test them.
    std::set<Address> undemanded_loads;

    void note_clearing(bool is_cleared) {
        if (is_cleared) start = FieldStart::Cleared;
    }
};

class Closure {
public:
    Closure(FlowGraph& flows, uint32_t module, uint64_t size)
        : flows_(flows), program_(flows.program()), module_(module), size_(size) {}

    void add(Member member);
    /// Follows all that has been added. Throws TooComplex.
    void complete();
    /// From now on, objects are also followed through the objects that point to them.
    void follow_containers();
    /// From now on, an object that another points to has gone out by a port.
    void stop_at_containers();
    /// From now on, the object is a known one, so the other sources of its pointers do not count.
    void follow_only_onward() { is_only_onward_ = true; }
    bool contains(Holder holder, const Path& path) const;
    /// Whether a pointer is known to lead straight to the field, but by another offset.
    bool has_other_offset(Holder holder, int64_t offset) const;
    /// The pointers that lead straight to the field, each with the field's offset from it.
    std::set<std::pair<Holder, int64_t>> pointers() const;
    /// How many bytes of code lie between a function and the nearest that the object gets to.
    uint64_t distance_from(Address function) const;
    /// A struct belongs to one library, whose functions the linker has kept together.
    bool is_near(Address function) const;
    void count_step();

    FieldUses uses;
    Ports ports;
    /// The field's offsets from the pointers that lead straight to it.
    std::set<int64_t> offsets;
    Layout layout;
    /// One of the objects is seen to come from an allocator, or from the platform.
    bool is_allocated = false;
    /// One of them is a local variable.
    bool is_on_stack = false;

private:
    using Callers = std::vector<std::pair<CallSite, Scope>>;

    void add_source(const Member& member, Address function, Term term, Scope scope);
    void add_copy(const Member& member, Term term, Holder holder, Scope scope);
    void add_port(const Path& path, Channels channels = Indirect);
    bool can_reach(const Member& member, Term pointer);
    Callers callers_in_scope(const Member& member);
    void enter(const Member& caller, const FlowCall& call);

    void visit(const Member& member);
    void visit_source(const Member& member, const PointerFlow& flow);
    void visit_container(const Member& member, const FlowAccess& access, const Path& path);
    void visit_access(const Member& member, const FlowAccess& access);
    void visit_argument(const Member& member, const FlowCall& call, unsigned index);

    FlowGraph& flows_;
    const Program& program_;
    uint32_t module_;
    uint64_t size_;
    std::set<Member> members_;
    std::vector<Member> waiting_, containers_;
    bool follows_containers_ = false, stops_at_containers_ = false, is_only_onward_ = false;
    std::map<Holder, unsigned> path_counts_;
    /// For a function that was gone into: the calls by which that happened, with their callers'
    /// scopes.
    std::map<Address, Callers> entered_from_;
    size_t steps_ = 0;
};

} // namespace simdwheel
