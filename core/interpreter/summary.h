// What goes into the evaluation of a function, and what comes out.
#pragma once

#include "interpreter/cpus.h"
#include "interpreter/function.h"
#include "interpreter/plan.h"
#include "interpreter/slots.h"

namespace simdwheel {

/// A function, and what is known of its arguments. With none known, the context is called open.
struct Context {
    Address entry = 0;
    CpuSet cpus;
    std::vector<std::pair<Register, Value>> registers = {};
    std::vector<Slot> stack = {};

    bool is_open() const { return registers.empty() && stack.empty(); }
    bool operator==(const Context&) const = default;
};

/// Names a context. The solver evaluates each once, and again when something that it read changes.
using ActivationId = uint32_t;
constexpr ActivationId no_activation = UINT32_MAX;

/// An instruction, within the evaluated function or one that was inlined into it.
struct Site {
    Address instruction = 0;
    /// An index in `Summary::frames`.
    uint32_t frame = 0;

    auto operator<=>(const Site&) const = default;
};

struct InlinedFrame {
    Address entry = 0;
    /// For all but the first frame, which is the evaluated function's own.
    Site call = {};
};

enum class TransferKind : uint8_t {
    Call,
    /// The address went where it cannot be followed, so any code may use it from then on.
    Escape,
    /// The evaluation could not follow a jump, so the whole piece of code is judged by its scan.
    Fallback,
};

/// An edge of the program's graph, with the CPUs that take it.
struct Transfer {
    TransferKind kind = TransferKind::Call;
    Address target = 0;
    /// For a call of a function that is evaluated.
    ActivationId callee = no_activation;
    Site site = {};
    Reach reach = {};
    /// What would have to be known to follow an escape, or to tell which of several targets is
    /// called.
    Cause cause = {};
    /// The CPUs on which the pointer that it goes through has other targets too.
    CpuSet rivalled = {};
    /// The caller did not get the callee's outcome, as in a recursion, so the result escapes.
    bool drops_result = false;
    /// The tracked variables as they were then, which shows those that had been set.
    Slots variables = {};
};

/// An instruction above the baseline.
struct Use {
    Site site;
    Needs needs = Needs::Nothing;
    Reach reach;
};

/// A branch, a select or a choice from a table.
struct Decision {
    Site site;
    CpuSet taken = {}, not_taken = {};
    Cause cause = {};
    /// It depends on an answer.
    bool is_check = false;
    bool is_branch = false;
    bool tests_flag = false;
    /// What it tests is not just one of several known values.
    bool has_unknown = true;
    /// For a branch: the CPUs that fall through, and that take it, while its variable is as in the
    /// file.
    std::array<CpuSet, 2> by_default = {};

    CpuSet undecided() const { return taken & not_taken; }
};

/// A value that other functions may find in a tracked variable or field.
struct Write {
    Range range;
    /// It has cases only for the CPUs that write it.
    Value value;
    Site site;
};

/// An answer that went where it cannot be followed.
struct Loss {
    Site site;
    /// It has cases only for the CPUs that get there.
    Value value;
    /// If it was stored through an unknown pointer: where that pointer came from, and where from
    /// it.
    std::optional<Cause> pointer = {};
    int64_t offset = 0;
    uint8_t size = 0;
    /// It went into a tracked field or a sum, and so cannot come back as an argument of an export.
    bool stays_inside = false;
};

/// zstd's one-shot functions keep their context on the stack:
///
///     ZSTD_CCtx context;  context.bmi2 = has_bmi2();  compress(&context, ...);
struct ExposedStore {
    Loss store;
    /// How far the answer lies from the address that escaped.
    int64_t distance = 0;
};

/// What a caller gets back.
struct Outcome {
    Reach returns;
    /// For each of the ABI's result registers.
    std::vector<Value> results;
    /// The tracked variables that it has set, or of which it has ruled out some values.
    Slots variables;

    bool operator==(const Outcome&) const = default;
};

/// An answer that a function got, for explanations.
struct Observation {
    Site site;
    /// A variable that it read, or a function that it called.
    Address source = 0;
    Value value;
};

struct Summary {
    Outcome outcome;
    std::vector<InlinedFrame> frames;
    std::vector<Transfer> transfers;
    std::vector<Use> uses;
    std::vector<Decision> decisions;
    std::vector<Write> writes;
    std::vector<Loss> losses;
    /// The stores of answers to a struct on the stack whose address then escaped.
    std::vector<ExposedStore> exposed_stores;
    std::vector<Observation> observations;
    /// The pieces of code that were run, each with its CPUs.
    std::vector<std::pair<NodeId, CpuSet>> visited;
    /// The nodes whose plans it depends on, sorted.
    std::vector<NodeId> consulted;
    /// The variables to which it stored an answer, and that are not tracked yet.
    std::vector<Range> to_track;
    /// The functions to which it passed an answer, and that were not worth following it into.
    std::vector<NodeId> to_follow;
    /// The functions that turned out to deal in answers.
    std::vector<NodeId> aware;
    /// It relied on an answer that stayed as it was, though its address had escaped.
    bool assumes_no_aliasing = false;
    uint64_t steps = 0;
};

/// Which values of a tracked variable a load may see.
enum class Visibility : uint8_t {
    All,
    /// Only what other activations write.
    WrittenElsewhere,
};

/// What an evaluation may ask about the rest of the program. The solver remembers each question, so
/// as to evaluate the function again when the reply changes.
class Surroundings {
public:
    virtual ~Surroundings() = default;

    virtual Value load(Range range, Visibility visibility) = 0;
    /// The CPUs on which the address of a function has escaped.
    virtual CpuSet escaped_on(Address function) = 0;
    /// Whether all code that sets a flag also sets the variable at an address.
    virtual bool is_set_with(Range flag, Address variable) = 0;
    /// Whether the function may be evaluated in yet another context.
    virtual bool may_specialise(const Context& context, bool has_answers) = 0;
    virtual ActivationId activation_of(const Context& context) = 0;
    /// Null where that is not known yet, as in a recursion.
    virtual const Outcome* outcome_of(ActivationId activation) = 0;
};

/// What all evaluations share.
struct Setting {
    const Program& program;
    const Cpus& cpus;
    const Plan& plan;
    Functions& functions;
    /// The analysis is about to be given up, so each evaluation gives up at once.
    bool is_out_of_steps = false;
};

Summary evaluate(const Setting& setting, const Context& context, Surroundings& surroundings);

/// Whether a value is worth following: it is a number that tells some of `here` from others, or a
/// pointer to variables that hold such numbers.
bool is_answer(Value value, CpuSet here, const Plan& plan);

/// Whether a value may point to another row of the table that one of its words points into.
bool has_other_row(const Program& program, Value value, const Word& row);
/// Whether a value may point to a function, or to data that holds pointers.
bool leads_to_code(const Program& program, Value value);

/// What the file holds for some bytes of a binary, with its pointers relocated. An ifunc's slot is
/// left out, as only an evaluation can tell its value.
Value initial_value(const Program& program, Range range, const LossHandler& on_loss);

} // namespace simdwheel
