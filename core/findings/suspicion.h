// Sums up where answers went that could not be followed. If one may have decided a step on the way
// to a fault, that fault is only a doubt.
#pragma once

#include "solver/solver.h"

namespace simdwheel {

class Suspicion {
public:
    explicit Suspicion(const Solver& solver);

    /// What may have chosen for a CPU, in a binary, in a way that the analysis did not see.
    struct Grounds {
        /// An answer may have been stored as a flag, or as a pointer to one.
        bool flags = false;
        /// An answer may have picked among pointers that were handed out on every CPU.
        bool pointers = false;
        /// An answer may have got to the user, who may pass it to an export.
        bool arguments = false;
        /// The binary makes the right check, which is not seen to guard anything.
        bool idle_check = false;
        /// The binary asks the CPU at all.
        bool asks = false;
    };
    Grounds grounds(const Fault& fault, unsigned cpu) const;

    /// Whether some check sets CPUs apart that all have a feature.
    bool is_checked(uint32_t module, std::string_view feature) const;
    bool asks(uint32_t module) const { return modules_[module].asks; }

private:
    struct Record {
        bool asks = false;
        /// An answer of which nothing is known was lost.
        bool has_obscure_loss = false;
        bool may_tell_user = false;
        /// For each case of a lost number, and of a lost pointer: the CPUs that have it.
        std::set<CpuSet> numbers, pointers;
        /// The CPUs that may go either way at some check.
        CpuSet undecided;
        /// For each way of a check: the CPUs that take it.
        std::set<CpuSet> ways;
    };

    void note_unevaluated_reads();
    void note_loss(Record& record, Value value, CpuSet cpus, CpuSet present);
    template <class Test>
    bool any_related(uint32_t module, Test test) const;

    const Solver& solver_;
    std::vector<Record> modules_;
};

} // namespace simdwheel
