// Models stand in for what the program cannot show: the instructions that ask the CPU, and the
// functions, variables and system calls of the platform.
#pragma once

#include "interpreter/bulk_writes.h"
#include "interpreter/interpreter.h"

namespace simdwheel {

/// One call of a library function, or one system call, as its model sees it.
struct Call {
    Interpreter& interpreter;
    /// A model may change it, and leaves it null if the call does not return.
    StatePtr state;
    /// For a system call: its arguments, in the order of the library function of the same name.
    std::vector<Value> system_arguments = {};

    Value argument(unsigned number) const {
        return number < system_arguments.size() ? system_arguments[number]
                                                : interpreter.argument(*state, number);
    }
    /// An argument of the type `int`.
    Value int_argument(unsigned number) const {
        return interpreter.compute(Opcode::Copy, 4, argument(number), Value::number(0), here());
    }
    std::optional<std::string> text_argument(unsigned number) const {
        return interpreter.text_at(*state, argument(number));
    }
    CpuSet here() const { return state->here(); }
    unsigned word_size() const { return interpreter.abi().word_size; }
};

struct Model {
    std::string_view name;
    /// Does what the function does, and returns its result. If it returns nothing, the call is
    /// treated as an unknown one. Its changes to the state are then kept for a function, and
    /// dropped for a system call.
    std::optional<Value> (*run)(Call& call);
    /// How many words it takes off the stack on 32-bit Windows.
    uint8_t stdcall_arguments = 0;
    bool preserves_registers = false;
};

/// Null if the function has none.
const Model* find_model(std::string_view name);
/// Those of library.cpp.
std::span<const Model> library_models();

/// Whether code that uses a function or a variable of this name learns something about the CPU.
bool describes_cpu(std::string_view name);
/// Whether a node is a text by which code may open a file that describes the CPU.
bool is_name_of_cpu_file(const Program& program, NodeId node);
/// Whether a node is a text by which code may look up a function that tells about the CPU.
bool is_name_of_cpu_function(const Program& program, NodeId node);
/// Whether the function of this name gives the value of an environment variable.
bool reads_environment(std::string_view name);

/// Runs as a `Model` does.
std::optional<Value> model_bulk_write(Call& call, const BulkWrite& write);
/// What memcmp gives, or with `stops_at_zero` what strncmp does.
Value compare_bytes(Interpreter& interpreter, State& state, Value first, Value second,
                    std::optional<uint64_t> length, bool stops_at_zero);
/// The result of a call that has no model, if it comes from memory in which an answer may lie.
std::optional<Value> result_from_memory(Interpreter& interpreter, State& state,
                                        std::string_view callee, Address call);
/// A call that has no model is given this argument, which may be a file that describes the CPU.
void model_unknown_use(Interpreter& interpreter, State& state, Value argument);
void model_instruction(Interpreter& interpreter, State& state, const Operation& operation);
void model_system_call(Interpreter& interpreter, State& state, const Operation& operation);
Value model_variable(Interpreter& interpreter, Address address, unsigned size);
/// What a load from a fixed address gives, if the platform keeps an answer there.
std::optional<Value> model_fixed_address(Interpreter& interpreter, uint64_t address, unsigned size);
/// What Linux puts on the stack of a program that starts without a dynamic loader.
void model_first_stack(Interpreter& interpreter, State& state);
/// What glibc passes to an ifunc resolver.
void model_resolver_arguments(Interpreter& interpreter, State& state);

} // namespace simdwheel
