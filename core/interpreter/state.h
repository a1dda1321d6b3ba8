// The abstract state at one point of a function.
#pragma once

#include <optional>

#include "interpreter/slots.h"

namespace simdwheel {

/// How many calls may be inlined within one another, with the evaluated function itself.
constexpr unsigned most_frames = 12;

/// Code that is not evaluated may hold a pointer into a frame, from this offset to the frame's end.
struct Exposure {
    int64_t from = INT64_MAX;
    Cause cause = {};
};

struct State {
    Reach reach;
    /// The CPUs that are sure to be in SME's streaming mode, in which Apple's M4 runs SVE code.
    CpuSet streaming;
    /// Behind a check, these CPUs alone have handed memory to code that is not followed. Once
    /// others are here too, what a branch finds in memory may tell them apart:
    ///
    ///     if (has_avx2()) features.insert("avx2");  if (features.count("avx2")) sum_avx2(data);
    CpuSet wrote_apart;
    /// In an outlined atomic operation, all CPUs are evaluated on the way with the instruction of
    /// LSE. These are the ones that really run it.
    std::optional<Reach> running_lse;
    /// Only an exception leads here. Nothing that is done on such a path counts as sure.
    bool is_exceptional = false;
    /// The flag by which it has just skipped a lazy initialisation. So the variables that the other
    /// way sets are set:  if (!initialised) { level = detect(); initialised = 1; }
    std::optional<Cause> skipped_by;
    /// An exposed slot may hold something that the next call, or unknown store, could use or
    /// change.
    bool has_exposed_slots = false;
    /// Counts down the blocks after a branch that sent CPUs different ways. A constant that is
    /// stored there is taken for an answer:  if (has_avx2()) context->use_avx2 = 1;
    uint8_t check_distance = 0;
    /// How many words of /proc/self/auxv have been read, or -1 if that is not known. Above 0, the
    /// loops over what was read are unrolled.
    int16_t auxv_position = 0;
    std::array<Value, register_count> registers = {};
    /// The stack, by offset from the evaluated function's first stack argument. A byte that has no
    /// slot is uninitialised, unless it is an argument or is exposed.
    Slots stack;
    /// The tracked variables that this evaluation has written or tested, by address.
    Slots variables;
    std::array<Exposure, most_frames> exposures = {};

    CpuSet here() const { return reach.may; }
    bool may_differ_in_memory() const { return wrote_apart && !wrote_apart.includes(here()); }
    Value& operator[](Register place) { return registers[index_of(place)]; }
    Value operator[](Register place) const { return registers[index_of(place)]; }
};

/// While this lives, some CPUs are not sure to do what is done in a state. It is for an escape that
/// may not really happen.
class ScopedDoubt {
public:
    explicit ScopedDoubt(State& state, CpuSet cpus = CpuSet::all())
        : state_(state), sure_(state.reach.sure) {
        state.reach.sure -= cpus;
    }
    ~ScopedDoubt() { state_.reach.sure = sure_; }
    ScopedDoubt(const ScopedDoubt&) = delete;
    ScopedDoubt& operator=(const ScopedDoubt&) = delete;

private:
    State& state_;
    CpuSet sure_;
};

/// Null stands for a point that nothing reaches.
using StatePtr = std::unique_ptr<State>;

} // namespace simdwheel
