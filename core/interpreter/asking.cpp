// The models of each way in which a program can ask what the CPU has.
//
// The answers themselves are data, which simdwheel/cpus/answers.py gives for each CPU under a key
// such as `auxv.16`. A question that has no key gets an obscure answer, so it is at worst a doubt.
#include "interpreter/models.h"

namespace simdwheel {
namespace {

/// The value that `ask` gives for each number that a question may be.
template <class Ask>
Value for_each_question(Value question, CpuSet here, unsigned size, Ask ask) {
    Cases cases;
    question.for_each(here, [&](const Word& word, CpuSet cpus) {
        const bool is_known = word.is_number() && (word.unknown & low_bytes(4)) == 0;
        cases.add(is_known ? ask(static_cast<uint32_t>(word.bits))
                           : Value::of(obscure(size, word.cause)),
                  cpus, word.marks & Doubtful);
    });
    return cases.build(here, Precision::Join);
}

/// These leaves describe caches, cores and clocks, and no instruction.
bool is_about_topology(uint32_t leaf) {
    constexpr std::array<uint32_t, 14> leaves = {
        2,    4,    5,          6,          0xB,        0x15,       0x16,
        0x18, 0x1F, 0x80000005, 0x80000006, 0x80000007, 0x8000001D, 0x8000001E};
    return contains(leaves, leaf);
}

Value cpuid_answer(const Cpus& cpus, Value leaf, Value subleaf, std::string_view output,
                   CpuSet here) {
    return for_each_question(leaf, here, 4, [&](uint32_t number) {
        if (is_about_topology(number)) return Value::unknown(4);
        const std::string prefix = "cpuid." + std::to_string(number) + ".";
        if (cpus.knows(prefix + std::string(output)))
            return cpus.answer(prefix + std::string(output), 4);
        // Code that sets no subleaf means the first.
        const Value asked = subleaf.map(here, [](const Word& word) {
            return word.is_number() && word.is_exact() ? word : Word::number(0);
        });
        return for_each_question(asked, here, 4, [&](uint32_t index) {
            return cpus.answer(prefix + std::to_string(index) + "." + std::string(output), 4);
        });
    });
}

// ---- Linux's auxiliary vector

constexpr uint32_t at_hwcap = 16, at_hwcap2 = 26, at_platform = 15, at_hwcap3 = 29, at_hwcap4 = 30;
/// The types of its entries run up to here.
constexpr uint32_t last_auxv_type = 33;

Value auxv_entry(const Interpreter& interpreter, uint32_t type) {
    const unsigned size = interpreter.abi().word_size;
    const bool is_about_cpu = type == at_hwcap || type == at_hwcap2 || type == at_hwcap3 ||
                              type == at_hwcap4 || type == at_platform;
    if (!is_about_cpu || interpreter.program().architecture != Architecture::Aarch64)
        return Value::unknown(size);
    return interpreter.cpus().answer("auxv." + std::to_string(type), size);
}

/// The vector's words: a type and a value for each entry, and two zeros. They are in the order of
/// their types, as the ABI gives them no order. The types are tainted too, so that
/// a loop over them is unrolled.
std::vector<Value> auxv_words(const Interpreter& interpreter) {
    std::vector<Value> words;
    for (uint32_t type = 3; type <= last_auxv_type; type++)
        words.insert(words.end(),
                     {Value::of(Word::number(type, Tainted)), auxv_entry(interpreter, type)});
    words.insert(words.end(), 2, Value::number(0));
    return words;
}

std::optional<Value> getauxval(Call& call) {
    const bool is_arm = call.interpreter.program().architecture == Architecture::Aarch64;
    return for_each_question(call.argument(0), call.here(), call.word_size(), [&](uint32_t type) {
        // On x86, glibc may give a name such as "haswell".
        return type == at_platform && !is_arm ? Value::of(obscure(call.word_size()))
                                              : auxv_entry(call.interpreter, type);
    });
}

bool names_cpu_file(std::string_view text) {
    return text == "/proc/self/auxv" || text == "/proc/cpuinfo" ||
           (text.starts_with("/sys/devices/system/cpu/") && text.ends_with("_el1"));
}

/// This stands for the descriptor, or the FILE, of /proc/self/auxv. No process has so many open.
constexpr uint64_t auxv_descriptor = 0x7A0C0000;

std::optional<Value> open_path(Call& call, unsigned path_argument) {
    const std::optional<std::string> path = call.text_argument(path_argument);
    if (!path || !names_cpu_file(*path)) return std::nullopt;
    call.state->auxv_position = 0;
    if (path->ends_with("auxv")) return Value::of(Word::number(auxv_descriptor, Tainted));
    // The text of /proc/cpuinfo is not modelled. All that depends on having opened it is in doubt.
    call.interpreter.note_unmodelled_answer(*call.state);
    return Value();
}

std::optional<Value> open(Call& call) {
    return open_path(call, 0);
}

std::optional<Value> openat(Call& call) {
    return open_path(call, 1);
}

/// Reads up to `wanted` bytes of /proc/self/auxv, and returns how many there were.
std::optional<uint64_t> read_auxv(Call& call, Value buffer, std::optional<uint64_t> wanted) {
    const unsigned word_size = call.word_size();
    State& state = *call.state;
    if (!wanted || *wanted % word_size != 0 || state.auxv_position < 0) {
        call.interpreter.note_unmodelled_answer(state);
        return std::nullopt;
    }
    const std::vector<Value> words = auxv_words(call.interpreter);
    uint64_t done = 0;
    for (; done < *wanted && static_cast<size_t>(state.auxv_position) < words.size();
         done += word_size)
        call.interpreter.store(state, buffer, static_cast<int64_t>(done), word_size,
                               words[state.auxv_position++]);
    return done;
}

/// libdeflate:  while (read(fd, pair, 16) == 16) if (pair[0] == AT_HWCAP) hwcap = pair[1];
std::optional<Value> read(Call& call) {
    if (call.int_argument(0).exact_number() != auxv_descriptor) return std::nullopt;
    const std::optional<uint64_t> count =
        read_auxv(call, call.argument(1), call.argument(2).exact_number());
    return count ? std::optional(Value::of(Word::number(*count, Tainted))) : std::nullopt;
}

std::optional<Value> fread(Call& call) {
    const std::optional<uint64_t> size = call.argument(1).exact_number(),
                                  count = call.argument(2).exact_number();
    if (call.argument(3).exact_number() != auxv_descriptor || !size || !count || *size == 0)
        return std::nullopt;
    const std::optional<uint64_t> done = read_auxv(call, call.argument(0), *size * *count);
    return done ? std::optional(Value::of(Word::number(*done / *size, Tainted))) : std::nullopt;
}

std::optional<Value> close(Call& call) {
    return call.int_argument(0).exact_number() == auxv_descriptor ? std::optional(Value::number(0))
                                                                  : std::nullopt;
}

// ---- macOS and Windows

/// sysctlbyname("hw.optional.avx2_0", &value, &size, NULL, 0)
std::optional<Value> sysctlbyname(Call& call) {
    Interpreter& interpreter = call.interpreter;
    const std::optional<std::string> name = call.text_argument(0);
    const bool is_about_cpu = !name || name->starts_with("hw.optional.") ||
                              name->starts_with("machdep.cpu.") ||
                              name->starts_with("hw.cpufamily") ||
                              name->starts_with("hw.cputype") || name->starts_with("hw.cpusubtype");
    if (!is_about_cpu) return std::nullopt;
    const Cause cause = name ? Cause() : call.argument(0).cause();
    const bool is_known = name && interpreter.cpus().knows("sysctl." + *name);
    const Value output = call.argument(1);
    if (!is_known) interpreter.escape(*call.state, output, cause);
    interpreter.store(*call.state, output, 0, 4,
                      is_known ? interpreter.cpus().answer("sysctl." + *name, 4)
                               : Value::of(obscure(4, cause)));
    interpreter.store(*call.state, call.argument(2), 0, call.word_size(),
                      is_known ? Value::number(4) : Value());
    return is_known ? Value::number(0) : Value::of(obscure(4, cause));
}

std::optional<Value> is_processor_feature_present(Call& call) {
    return for_each_question(call.argument(0), call.here(), 4, [&](uint32_t feature) {
        return call.interpreter.cpus().answer("windows." + std::to_string(feature), 4);
    });
}

/// Its result describes the CPU, or depends on whether an instruction traps.
std::optional<Value> obscure_result(Call& call) {
    call.interpreter.pass_to_platform(*call.state);
    return Value::of(obscure(call.word_size()));
}

/// The same, where what it finds is left in memory that cannot be followed.
std::optional<Value> obscure_contents(Call& call) {
    call.interpreter.lose(*call.state, Value::of(obscure(8)));
    return obscure_result(call);
}

/// A program may try an instruction, and come back here if that raises SIGILL.
std::optional<Value> sigsetjmp(Call& call) {
    call.interpreter.allow_for_second_return(*call.state);
    return obscure_result(call);
}

/// A program that catches SIGILL may go on to try an instruction, and have its handler skip it.
std::optional<Value> set_signal_handler(Call& call) {
    constexpr uint64_t sigill = 4;
    if (call.int_argument(0).exact_number() == sigill)
        call.interpreter.doubt_until_return(*call.state);
    return std::nullopt;
}

/// A program may try an instruction in a child process, and see whether that dies.
std::optional<Value> fork(Call& call) {
    const Program& program = call.interpreter.program();
    const auto has_extension = [&](NodeId node) {
        return node != no_node && program.nodes[node].is_code() &&
               !program.extensions[node].empty();
    };
    const NodeId caller = program.node_at(call.interpreter.site().instruction);
    if (has_extension(caller) ||
        (caller != no_node && std::ranges::any_of(program.outgoing[caller], [&](Edge edge) {
             return has_extension(edge.node);
         })))
        call.interpreter.note_unmodelled_answer(*call.state);
    return std::nullopt;
}

/// The function that it finds may be one that tells about the CPU, which an old C library lacks.
std::optional<Value> find_symbol(Call& call) {
    if (const std::optional<std::string> name = call.text_argument(1); name && describes_cpu(*name))
        call.interpreter.note_unmodelled_answer(*call.state);
    return std::nullopt;
}

/// prctl(PR_SVE_GET_VL) gives the length of a vector, and fails on a CPU without SVE.
std::optional<Value> prctl(Call& call) {
    constexpr uint64_t sve_set_length = 50, sve_get_length = 51, sme_set_length = 63,
                       sme_get_length = 64;
    const uint64_t option = call.int_argument(0).exact_number().value_or(0);
    const bool is_about_sve = option == sve_set_length || option == sve_get_length;
    if (call.interpreter.program().architecture != Architecture::Aarch64 ||
        (!is_about_sve && option != sme_set_length && option != sme_get_length))
        return std::nullopt;
    constexpr uint64_t hwcap_sve = 1U << 22, hwcap2_sme = 1U << 23;
    const uint64_t bit = is_about_sve ? hwcap_sve : hwcap2_sme;
    // The length in bytes is a multiple of 16 in the low half. Flags may follow it.
    constexpr uint64_t length_and_flags = 0x6FFF0;
    Cases cases;
    auxv_entry(call.interpreter, is_about_sve ? at_hwcap : at_hwcap2)
        .for_each(call.here(), [&](const Word& features, CpuSet cpus) {
            const Marks marks = (features.unknown & bit) != 0 ? Tainted | Doubtful : Tainted;
            if ((features.bits & bit) == 0) cases.add(Word::number(UINT64_MAX, marks), cpus);
            if (((features.bits | features.unknown) & bit) != 0)
                cases.add(obscure(8).assuming(0, ~length_and_flags), cpus);
        });
    return cases.build(call.here());
}

constexpr Model models[] = {
    {"getauxval", getauxval},
    {"__getauxval", getauxval},
    {"sysctlbyname", sysctlbyname},
    {"IsProcessorFeaturePresent", is_processor_feature_present, 1},
    {"GetEnabledXStateFeatures", obscure_result},
    {"_get_cpu_capabilities", obscure_result},
    {"elf_aux_info", obscure_contents},
    {"__x86_get_cpu_features", obscure_contents},
    {"__x86_get_cpuid_feature_leaf", obscure_contents},
    {"sigsetjmp", sigsetjmp},
    {"__sigsetjmp", sigsetjmp},
};

/// These matter only with certain arguments, such as the name of a file that describes the CPU.
constexpr Model occasional_models[] = {
    {"prctl", prctl},
    {"sigaction", set_signal_handler},
    {"signal", set_signal_handler},
    {"fork", fork},
    {"dlsym", find_symbol},
    {"GetProcAddress", find_symbol},
    {"open", open},
    {"open64", open},
    {"__open_2", open},
    {"__open64_2", open},
    {"fopen", open},
    {"fopen64", open},
    {"openat", openat},
    {"openat64", openat},
    {"read", read},
    {"__read_chk", read},
    {"fread", fread},
    {"close", close},
    {"fclose", close},
};

/// A system call that has a model, with its numbers on x86-64, on i686 and on aarch64.
struct SystemCallModel {
    std::array<int, 3> numbers;
    std::optional<Value> (*run)(Call& call);
};

std::optional<Value> exit(Call& call) {
    call.interpreter.pass_to_kernel(*call.state, {});
    call.state->reach = {};
    return Value();
}

constexpr int no_number = -1;
constexpr SystemCallModel system_calls[] = {
    {{0, 3, 63}, read},  {{2, 5, no_number}, open}, {{3, 6, 57}, close},
    {{60, 1, 93}, exit}, {{231, 252, 94}, exit},    {{257, 295, 56}, openat},
};

constexpr std::array<std::string_view, 3> obscure_variables = {
    "__cpu_features2", "__aarch64_cpu_features", "__aarch64_have_lse_atomics"};

} // namespace

const Model* find_model(std::string_view name) {
    for (const std::span<const Model> table :
         {std::span<const Model>(models), std::span<const Model>(occasional_models),
          library_models()})
        if (const auto found = std::ranges::find(table, name, &Model::name); found != table.end())
            return &*found;
    return nullptr;
}

bool describes_cpu(std::string_view name) {
    return std::ranges::count(models, name, &Model::name) != 0 || name == "__cpu_model" ||
           contains(obscure_variables, name);
}

bool is_name_of_cpu_file(const Program& program, NodeId node) {
    constexpr uint64_t longest = 80;
    const Node& found = program.nodes[node];
    if (found.kind != NodeKind::Data || found.is_writable) return false;
    const Bytes text = program.image_of(node).bytes_at(found.range.start).at_most(longest);
    return !text.empty() && text.data()[0] == '/' && names_cpu_file(text.text(0));
}

bool is_name_of_cpu_function(const Program& program, NodeId node) {
    constexpr uint64_t longest = 32;
    const Node& found = program.nodes[node];
    return found.kind == NodeKind::Data && !found.is_writable &&
           describes_cpu(
               program.image_of(node).bytes_at(found.range.start).at_most(longest).text(0));
}

void model_unknown_use(Interpreter& interpreter, State& state, Value argument) {
    if (argument.exact_number() != auxv_descriptor) return;
    // It may read from the file, or move within it as lseek does.
    state.auxv_position = -1;
    interpreter.note_unmodelled_answer(state);
}

void model_instruction(Interpreter& interpreter, State& state, const Operation& operation) {
    const Cpus& cpus = interpreter.cpus();
    if (operation.opcode == Opcode::ReadIdRegister) {
        state[operation.to] = cpus.answer("id." + std::to_string(operation.immediate), 8);
    } else if (operation.opcode == Opcode::Xgetbv) {
        state[operation.to] =
            for_each_question(state[operation.a], state.here(), 8, [&](uint32_t number) {
                return cpus.answer("xcr" + std::to_string(number), 8);
            });
    } else {
        const Value leaf = state[operation.a], subleaf = state[operation.b];
        unsigned index = 0;
        for (const std::string_view output : {"eax", "ebx", "ecx", "edx"})
            state[operation.to + index++] = cpuid_answer(cpus, leaf, subleaf, output, state.here());
    }
}

void model_system_call(Interpreter& interpreter, State& state, const Operation& operation) {
    const std::optional<uint64_t> number = state[operation.a].exact_number();
    std::vector<Value> arguments;
    for (const Register place : interpreter.abi().system_call_arguments)
        arguments.push_back(state[place]);
    const Program& program = interpreter.program();
    for (const SystemCallModel& model : system_calls) {
        if (number !=
                static_cast<uint64_t>(model.numbers[static_cast<size_t>(program.architecture)]) ||
            program.modules[0].image.format != Format::Elf)
            continue;
        Call call = {interpreter, std::make_unique<State>(state), arguments};
        const std::optional<Value> result = model.run(call);
        if (!result) break;
        state = *call.state;
        state[operation.to] = *result;
        return;
    }
    model_unknown_use(interpreter, state, arguments[0]);
    interpreter.pass_to_kernel(state, arguments);
    state[operation.to] = Value();
}

Value model_variable(Interpreter& interpreter, Address address, unsigned size) {
    const std::string_view name = interpreter.program().external_name(address);
    if (contains(obscure_variables, name)) return Value::of(obscure(size));
    if (name != "__cpu_model") return Value::unknown(size);
    // The variable behind __builtin_cpu_supports, where the system's libgcc provides it.
    const uint64_t offset = address & low_bits(Program::external_shift);
    if (offset % 4 + size > 4) return Value::of(obscure(size));
    const Value word = interpreter.cpus().answer("libgcc." + std::to_string(offset / 4), 4);
    return interpreter.compute(Opcode::Extract, size, word, Value::number(0),
                               interpreter.cpus().all(), static_cast<int64_t>(offset % 4));
}

std::optional<Value> model_fixed_address(Interpreter& interpreter, uint64_t address,
                                         unsigned size) {
    // KUSER_SHARED_DATA.ProcessorFeatures has a byte for each answer of IsProcessorFeaturePresent.
    constexpr Range processor_features = {0x7FFE0274, 0x7FFE02B4};
    if (!processor_features.contains(address) ||
        interpreter.program().modules[0].image.format != Format::Pe)
        return std::nullopt;
    if (size != 1) return Value::of(obscure(size));
    return interpreter.cpus().answer(
        "windows." + std::to_string(address - processor_features.start), 1);
}

void model_first_stack(Interpreter& interpreter, State& state) {
    if (interpreter.program().architecture != Architecture::Aarch64) return;
    // argc, the arguments, an empty environment and then the auxiliary vector.
    constexpr uint64_t argument_count = 16;
    std::vector<Value> words = {Value::of(Word::number(argument_count, Sample))};
    words.insert(words.end(), argument_count, Value());
    words.insert(words.end(), 2, Value::number(0));
    for (const Value word : auxv_words(interpreter))
        words.push_back(word);
    for (size_t index = 0; index < words.size(); index++)
        state.stack.write(
            {.offset = static_cast<int64_t>(8 * index), .size = 8, .value = words[index]},
            state.here());
}

void model_resolver_arguments(Interpreter& interpreter, State& state) {
    if (interpreter.program().architecture != Architecture::Aarch64) return;
    // AT_HWCAP with a flag, and the address of { its own size, AT_HWCAP, AT_HWCAP2 }.
    constexpr uint64_t has_second_argument = 1ULL << 62;
    constexpr int64_t place = 0x1000;
    const Value hwcap = auxv_entry(interpreter, at_hwcap);
    state[general(0)] =
        interpreter.compute(Opcode::Or, 8, hwcap, Value::number(has_second_argument), state.here());
    state[general(1)] = Value::stack(place);
    int64_t offset = place;
    for (const Value word : {Value::number(24), hwcap, auxv_entry(interpreter, at_hwcap2)}) {
        state.stack.write({.offset = offset, .size = 8, .value = word}, state.here());
        offset += 8;
    }
}

} // namespace simdwheel
