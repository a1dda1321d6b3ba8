// The models of the functions of the C library, of Windows and of Python through which an answer or
// a kernel's address may pass.
#include "interpreter/models.h"

namespace simdwheel {
namespace {

// ---- Memory and text

/// It may move any row to any other, even where the table seems to be several objects.
std::optional<Value> qsort(Call& call) {
    const Value table = call.argument(0);
    const Program& program = call.interpreter.program();
    const uint64_t size =
        call.argument(1).exact_number().value_or(0) * call.argument(2).exact_number().value_or(0);
    if (!table.is_single() || !table.has(Base::Static)) return std::nullopt;
    const Address start = table.word().target();
    for (const NodeId part : program.nodes_in({start, start + size}))
        call.interpreter.escape(*call.state, Value::address(program.nodes[part].range.start));
    return std::nullopt;
}

Value compare_arguments(Call& call, std::optional<uint64_t> length, bool stops_at_zero) {
    return compare_bytes(call.interpreter, *call.state, call.argument(0), call.argument(1), length,
                         stops_at_zero);
}

std::optional<Value> memcmp(Call& call) {
    return compare_arguments(call, call.argument(2).exact_number(), false);
}

std::optional<Value> strncmp(Call& call) {
    return compare_arguments(call, call.argument(2).exact_number(), true);
}

std::optional<Value> strcmp(Call& call) {
    return compare_arguments(call, UINT64_MAX, true);
}

std::optional<Value> strlen(Call& call) {
    const std::optional<std::string> text = call.text_argument(0);
    return text ? Value::number(text->size()) : Value();
}

/// It keeps no pointer that it is given, and writes nothing that the program reads.
std::optional<Value> harmless(Call& /*call*/) {
    return Value();
}

std::optional<Value> same_result_register(Call& call) {
    return (*call.state)[call.interpreter.abi().results[0]];
}

// ---- The environment

/// Whether some code that sets a variable of the environment holds a name, alone or as `NAME=1`.
bool is_set_by_program(const Program& program, const std::string& name) {
    constexpr std::array<std::string_view, 6> setters = {"setenv",
                                                         "putenv",
                                                         "_putenv",
                                                         "_putenv_s",
                                                         "SetEnvironmentVariableA",
                                                         "SetEnvironmentVariableW"};
    const auto is_the_name = [&](Edge edge) {
        const Module* module = program.module_at(program.target_of(edge));
        if (module == nullptr || edge.kind != EdgeKind::Take) return false;
        const Bytes bytes =
            module->image.bytes_at(program.target_of(edge)).at_most(name.size() + 1);
        const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
        return text == name + '\0' || text == name + '=';
    };
    return std::ranges::any_of(setters, [&](std::string_view setter) {
        const NodeId node = program.external_named(setter);
        return node != no_node && std::ranges::any_of(program.incoming[node], [&](Edge caller) {
                   return std::ranges::any_of(program.outgoing[caller.node], is_the_name);
               });
    });
}

/// A variable that the code of a CPU check reads is an override, and is taken not to be set.
/// Elsewhere it may be set, but what only that leads to is not sure to run.
Value environment_value(Call& call, unsigned name_argument) {
    constexpr std::array<std::string_view, 12> usually_set = {
        "HOME", "PATH", "USER",   "LOGNAME", "PWD", "SHELL",
        "TERM", "LANG", "TMPDIR", "TEMP",    "TMP", "USERPROFILE"};
    const std::optional<std::string> name = call.text_argument(name_argument);
    if (name && contains(usually_set, *name)) return Value();
    if (!(name && is_set_by_program(call.interpreter.program(), *name)) &&
        call.interpreter.has_plain_environment())
        return Value::number(0);
    Cases cases;
    cases.add(Word::number(0), call.here());
    cases.add(Word::any(call.word_size(), {}, Obscure | Doubtful), call.here());
    return cases.build(call.here());
}

std::optional<Value> getenv(Call& call) {
    return environment_value(call, 0);
}

/// GetEnvironmentVariable returns the length of the value, and 0 if there is none.
std::optional<Value> get_environment_variable(Call& call) {
    const Value length = environment_value(call, 0);
    if (length != Value::number(0)) call.interpreter.pass_to_platform(*call.state);
    return length;
}

/// getenv_s(&length, buffer, size, name) gives a length of 0 and an empty text.
std::optional<Value> getenv_s(Call& call) {
    if (environment_value(call, 3) != Value::number(0)) return std::nullopt;
    call.interpreter.store(*call.state, call.argument(0), 0, call.word_size(), Value::number(0));
    call.interpreter.store(*call.state, call.argument(1), 0, 2, Value::number(0));
    return Value::number(0);
}

// ---- Initialisation. When one of these returns, its callback has run, now or earlier.

std::optional<Value> run_once(Call& call, Value callback, std::span<const Value> arguments,
                              uint64_t success) {
    if (!callback.has(Base::Static)) return std::nullopt;
    const Value control = call.argument(0);
    call.state = call.interpreter.call_once(std::move(call.state), control, callback, arguments);
    return Value::number(success);
}

std::optional<Value> pthread_once(Call& call) {
    return run_once(call, call.argument(1), {}, 0);
}

/// dispatch_once_f(once, context, callback), and libc++'s __call_once with the same arguments.
std::optional<Value> once_with_context(Call& call) {
    return run_once(call, call.argument(2), std::array{call.argument(1)}, 0);
}

std::optional<Value> init_once_execute_once(Call& call) {
    return run_once(call, call.argument(1), std::array{Value(), call.argument(2), call.argument(3)},
                    1);
}

/// The guard of a local static in C++. Whichever thread comes first initialises it.
std::optional<Value> guard_acquire(Call& /*call*/) {
    return Value::number(1);
}

std::optional<Value> guard_release(Call& call) {
    if (call.argument(0).has(Base::Static))
        call.interpreter.store(*call.state, call.argument(0), 0, 1, Value::number(1));
    call.interpreter.forget_thread_locals(*call.state);
    return Value();
}

/// _initterm(first, end) runs a table of constructors on Windows.
std::optional<Value> initterm(Call& call) {
    constexpr uint64_t most_constructors = 16;
    const Value first = call.argument(0), end = call.argument(1);
    if (!first.is_single() || !end.is_single() || !first.has(Base::Static) ||
        !end.has(Base::Static))
        return std::nullopt;
    const std::span<const Pointer> constructors =
        call.interpreter.program().pointers_in({first.word().target(), end.word().target()});
    if (constructors.size() > most_constructors) return std::nullopt;
    for (const Pointer& constructor : constructors)
        if (call.state != nullptr)
            call.state = call.interpreter.call_with(std::move(call.state),
                                                    Value::address(constructor.target), {});
    return Value::number(0);
}

std::optional<Value> libc_start_main(Call& call) {
    const Value main = call.argument(0);
    // Before glibc 2.34, these two run the constructors and the destructors.
    call.interpreter.escape(*call.state, call.argument(3));
    call.interpreter.escape(*call.state, call.argument(4));
    call.interpreter.call_with(std::move(call.state), main, std::array{Value(), Value(), Value()});
    return Value();
}

// ---- Thread-local storage. The file readers have put each variable's address where these look.

std::optional<Value> tls_get_addr(Call& call) {
    return call.interpreter.load(*call.state, call.argument(0), 0, call.word_size());
}

/// i686 passes the argument in eax.
std::optional<Value> tls_get_addr_in_register(Call& call) {
    return call.interpreter.load(*call.state, (*call.state)[general(0)], 0, call.word_size());
}

std::optional<Value> tls_descriptor(Call& call) {
    return call.interpreter.load(*call.state, (*call.state)[general(0)], call.word_size(),
                                 call.word_size());
}

std::optional<Value> tlv_bootstrap(Call& call) {
    return call.interpreter.load(*call.state, call.argument(0), call.word_size(), call.word_size());
}

/// The value may have been picked long before the call.
std::optional<Value> set_slot_of_thread(Call& call) {
    call.interpreter.lose(*call.state, call.argument(1));
    return std::nullopt;
}

// ---- Python

/// The object stands for its number, which Python code may go on to test.
Value boxed(Call& call, bool is_boolean) {
    const Value number = call.argument(0);
    if (!number.has(Tainted)) return Value();
    return number.map(call.here(), [&](Word word) {
        if (!word.is_number()) return Word::any(8);
        if (is_boolean)
            word = apply(Opcode::TestFlags, {1, 8}, apply(Opcode::ResultFlags, {4, 8}, word, {}, 0),
                         {}, Condition{Relation::Equal, true}.packed());
        word.base = Base::Boxed;
        return word;
    });
}

std::optional<Value> python_integer(Call& call) {
    return boxed(call, false);
}

std::optional<Value> python_boolean(Call& call) {
    return boxed(call, true);
}

/// Python runs a module's Py_mod_exec functions before any other code can use the module.
std::optional<Value> module_definition(Call& call) {
    constexpr uint64_t py_mod_exec = 2;
    constexpr int64_t most_slots = 16;
    Interpreter& interpreter = call.interpreter;
    const Value definition = call.argument(0);
    const int64_t word = call.word_size();
    const auto initial = [&](Address address, int64_t size) {
        return initial_value(interpreter.program(), {address, address + size}, [](Value) {});
    };
    if (!definition.is_single() || !definition.has(Base::Static)) return std::nullopt;
    interpreter.escape(*call.state, definition);
    // m_slots is the tenth word, or the twelfth in a free-threaded Python, whose objects are
    // larger.
    const Address start = definition.word().target();
    const bool is_free_threaded = !initial(start + 5 * word, word).has_pointer();
    const Value slots = initial(start + (is_free_threaded ? 11 : 9) * word, word);
    Value result = definition;
    for (int64_t index = 0; index < most_slots && slots.is_single() && slots.has(Base::Static) &&
                            call.state != nullptr;
         index++) {
        const Address slot = slots.word().target() + 2 * word * index;
        const uint64_t kind = initial(slot, 4).exact_number().value_or(0);
        if (kind == 0) break;
        if (kind != py_mod_exec) continue;
        call.state = interpreter.call_with(std::move(call.state), initial(slot + word, word),
                                           std::array{Value()});
        if (call.state == nullptr) break;
        // A CPU on which it never returns 0 cannot import the module.
        const CpuSet succeeding = (*call.state)[interpreter.abi().results[0]].where(
            call.here(), [](const Word& status) { return (status.bits & low_bytes(4)) == 0; });
        if (succeeding) call.state->reach = call.state->reach & succeeding;
    }
    return result;
}

std::optional<Value> set_jump(Call& call) {
    call.interpreter.allow_for_second_return(*call.state);
    return std::nullopt;
}

constexpr Model library_functions[] = {
    {"qsort", qsort},
    {"memcmp", memcmp},
    {"bcmp", memcmp},
    {"strcmp", strcmp},
    {"strncmp", strncmp},
    {"strlen", strlen},
    {"setjmp", set_jump},
    {"_setjmp", set_jump},
    {"_setjmp3", set_jump},
    {"_setjmpex", set_jump},
    {"__intrinsic_setjmp", set_jump},
    {"__intrinsic_setjmpex", set_jump},
    {"free", harmless},
    {"pthread_mutex_lock", harmless},
    {"pthread_mutex_unlock", harmless},
    {"__errno_location", harmless},

    {"__cxa_guard_acquire", guard_acquire},
    {"__cxa_guard_release", guard_release},
    {"__cxa_guard_abort", harmless},
    {"pthread_once", pthread_once},
    {"call_once", pthread_once},
    {"dispatch_once_f", once_with_context},
    {"_ZNSt3__111__call_onceERVmPvPFvS2_E", once_with_context},
    {"InitOnceExecuteOnce", init_once_execute_once, 4},
    {"_initterm", initterm},
    {"__libc_start_main", libc_start_main},

    // With -pg, each function calls one of these while its arguments are still in their registers.
    {"mcount", same_result_register, 0, true},
    {"__fentry__", same_result_register, 0, true},

    {"pthread_setspecific", set_slot_of_thread},
    {"tss_set", set_slot_of_thread},
    {"TlsSetValue", set_slot_of_thread},
    {"FlsSetValue", set_slot_of_thread},
    {"PyThread_tss_set", set_slot_of_thread},
    {"__tls_get_addr", tls_get_addr},
    {"___tls_get_addr", tls_get_addr_in_register},
    {"_dl_tlsdesc_return", tls_descriptor, 0, true},
    {"_tlv_bootstrap", tlv_bootstrap, 0, true},

    {"PyLong_FromLong", python_integer},
    {"PyLong_FromUnsignedLong", python_integer},
    {"PyBool_FromLong", python_boolean},
    {"PyModuleDef_Init", module_definition},

    {"getenv", getenv},
    {"secure_getenv", getenv},
    {"__secure_getenv", getenv},
    {"_wgetenv", getenv},
    {"GetEnvironmentVariableA", get_environment_variable, 3},
    {"GetEnvironmentVariableW", get_environment_variable, 3},
    {"getenv_s", getenv_s},
    {"_wgetenv_s", getenv_s},
};

} // namespace

std::optional<Value> model_bulk_write(Call& call, const BulkWrite& write) {
    using Content = BulkWrite::Content;
    const Value to = call.argument(write.destination);
    Value length = write.length == BulkWrite::none ? Value() : call.argument(write.length);
    if (write.count != BulkWrite::none)
        length = call.interpreter.compute(Opcode::Multiply, call.word_size(), length,
                                          call.argument(write.count), call.here());
    if (write.content == Content::Input || write.content == Content::Text) {
        // A buffer on the stack becomes unknown anyway, once its address has escaped.
        if (!write.stays_in_buffer(length.exact_number().has_value()) &&
            (!to.has(Base::Stack) || call.interpreter.leads_to_answer(*call.state, to)))
            call.interpreter.fill_bytes(*call.state, to, Value(), 1, length);
        return std::nullopt;
    }
    const Value source =
        write.content == Content::Zeros ? Value::number(0) : call.argument(write.source);
    if (write.content == Content::Copy)
        call.interpreter.copy_bytes(*call.state, to, source, length);
    else
        call.interpreter.fill_bytes(*call.state, to, source, 1, length);
    if (write.result == BulkWrite::Result::End)
        return call.interpreter.compute(Opcode::Add, call.word_size(), to, length, call.here());
    return write.result == BulkWrite::Result::Destination ? to : Value();
}

/// As in  strcmp(vendor, "GenuineIntel").  Each CPU drops out at its first difference.
Value compare_bytes(Interpreter& interpreter, State& state, Value first, Value second,
                    std::optional<uint64_t> length, bool stops_at_zero) {
    constexpr uint64_t longest = 256;
    const Cause cause = std::max(first.cause(), second.cause());
    if (!first.has_pointer() || !second.has_pointer() || !length) return Value::unknown(4, cause);
    Cases results;
    CpuSet equal = state.here();
    Marks marks = 0;
    for (uint64_t index = 0; index < std::min(*length, longest) && equal; index++) {
        const Value left = interpreter.load(state, first, static_cast<int64_t>(index), 1);
        const Value right = interpreter.load(state, second, static_cast<int64_t>(index), 1);
        CpuSet going_on;
        left.for_each(equal, [&](const Word& a, CpuSet cpus) {
            right.for_each(cpus, [&](const Word& b, CpuSet both) {
                marks |= (a.marks | b.marks) & (Tainted | Doubtful);
                if (!a.is_exact() || !b.is_exact())
                    results.add(marks != 0 ? obscure(4) : Word::any(4, std::max(a.cause, b.cause)),
                                both);
                else if (a.bits != b.bits || (stops_at_zero && a.bits == 0))
                    results.add(Word::number((a.bits - b.bits) & low_bytes(4), marks), both);
                else
                    going_on |= both;
            });
        });
        equal = going_on;
    }
    results.add(*length <= longest ? Word::number(0, marks) : Word::any(4), equal);
    return results.build(state.here(), Precision::Join);
}

std::optional<Value> result_from_memory(Interpreter& interpreter, State& state,
                                        std::string_view callee, Address call) {
    constexpr std::array<std::string_view, 5> reading_a_slot = {
        "pthread_getspecific", "tss_get", "TlsGetValue", "FlsGetValue", "PyThread_tss_get"};
    constexpr std::array<std::string_view, 7> searching_text = {
        "strstr", "strcasestr", "memmem", "strchr", "strrchr", "memchr", "strcasecmp"};
    const unsigned size = interpreter.abi().word_size;
    // A factory may have picked the class by the CPU:  if (dynamic_cast<Avx2Codec*>(codec)) ...
    if (callee == "__dynamic_cast" || callee == "__RTDynamicCast")
        return Value::of(Word::any(size, {}, Obscure));
    if (contains(reading_a_slot, callee))
        return interpreter.has_consulted_cpu() ? Value::of(obscure(size))
                                               : Value::unknown(size, Cause(CauseKind::Heap, call));
    //     if (has_avx2()) strcat(features, "avx2 ");  ...  if (strstr(features, "avx2")) ...
    const Value text = interpreter.argument(state, 0);
    const bool is_const_method = callee.starts_with("_ZNK");
    if (!contains(searching_text, callee) && !is_const_method) return std::nullopt;
    const auto may_hold_answer = [&](Address buffer) {
        const Program& program = interpreter.program();
        const NodeId node = program.node_at(buffer);
        const auto knows_cpu = [&](Edge taker) { return interpreter.plan()[taker.node].is_aware; };
        return interpreter.plan().leads_to_answers(buffer) ||
               (node != no_node && program.nodes[node].is_writable &&
                std::ranges::any_of(program.incoming[node], knows_cpu));
    };
    const bool is_in_variable =
        text.is_single() && text.has(Base::Static) && may_hold_answer(text.word().target());
    if (is_in_variable || interpreter.leads_to_answer(state, text)) return Value::of(obscure(size));
    return std::nullopt;
}

std::span<const Model> library_models() {
    return library_functions;
}

bool reads_environment(std::string_view name) {
    const Model* model = find_model(name);
    return model != nullptr && (model->run == getenv || model->run == get_environment_variable ||
                                model->run == getenv_s);
}

} // namespace simdwheel
