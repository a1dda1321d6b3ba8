// The model of the heap: each field to which an answer is stored becomes a tracked variable.
#pragma once

#include "heap/field.h"

namespace simdwheel {

class Fields {
public:
    explicit Fields(Solver& solver) : solver_(solver), flows_(solver) {}

    /// Adds a field to the plan for each store of an answer through an unknown pointer, in the
    /// binaries where one could guard these faults.
    void track_lost_answers(std::span<const Fault> faults);

private:
    /// The store from which a field is found.
    struct Seed {
        Address function, instruction;
        /// The field's bytes, from the store's pointer.
        int64_t offset;
        uint64_t size;
        /// Each CPU stores one value of its own there.
        bool is_flag = false;
        std::set<Address> undemanded_loads = {};
        /// It has not been looked for yet, or that must be done again.
        bool is_due = true;
    };

    bool is_offset_demanded(int64_t offset, unsigned size) const;
    /// `member` is the offset of the store within its object.
    void add_seed(Address function, const Loss& loss, CpuSet cpus, int64_t member);
    void track(size_t index);

    Solver& solver_;
    FlowGraph flows_;
    /// The index of each gives its field's address.
    std::vector<Seed> seeds_;
    /// How many searches have failed, by the function that holds their stores.
    std::map<Address, unsigned> failures_;
};

} // namespace simdwheel
