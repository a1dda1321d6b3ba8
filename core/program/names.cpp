#include "program/names.h"

#include "program/python_methods.h"

namespace simdwheel {
namespace {

/// The words of a name in snake case or camel case, in lower case. Digits part them too.
std::vector<std::string> words_of(std::string_view name) {
    const auto is_lower = [&](size_t at) {
        return at < name.size() && name[at] >= 'a' && name[at] <= 'z';
    };
    const auto is_upper = [&](size_t at) {
        return at < name.size() && name[at] >= 'A' && name[at] <= 'Z';
    };
    std::vector<std::string> words(1);
    for (size_t at = 0; at < name.size(); at++) {
        if (is_upper(at) ? is_lower(at - 1) || is_lower(at + 1) : !is_lower(at))
            words.emplace_back();
        if (is_upper(at) || is_lower(at))
            words.back().push_back(static_cast<char>(name[at] | 0x20));
    }
    return words;
}

bool speaks_of_cpu(std::string_view name) {
    constexpr std::string_view telling[] = {
        "accel", "acceleration", "arch",     "avx",      "capabilities", "capability",
        "cpu",   "cpuid",        "dispatch", "features", "force",        "hardware",
        "hwcap", "isa",          "neon",     "simd",     "sse",          "sve"};
    return std::ranges::any_of(words_of(name), [&](const std::string& word) {
        return std::ranges::count(telling, word) != 0;
    });
}

/// Whether a name says for which CPUs something is, as `sum_avx2` and `dgemm_kernel_HASWELL` do.
bool is_name_of_kernel(std::string_view name) {
    constexpr std::string_view extensions[] = {
        "aesni",   "amx", "armv", "asimd",  "avx",       "avxvnni", "bmi",        "clmul",
        "dotprod", "fma", "neon", "pclmul", "pclmulqdq", "pmull",   "popcnt",     "simd",
        "sme",     "sse", "ssse", "sve",    "vaes",      "vnni",    "vpclmulqdq", "xop"};
    // Digits part a word, so `NEOVERSEN1` is `neoversen`.
    constexpr std::string_view designs[] = {
        "barcelona",   "bobcat",         "bulldozer", "cooperlake", "cortexa",    "dunnington",
        "emag",        "excavator",      "falkor",    "haswell",    "icelake",    "nehalem",
        "neoversen",   "neoversev",      "opteron",   "penryn",     "piledriver", "prescott",
        "sandybridge", "sapphirerapids", "skx",       "skylake",    "skylakex",   "steamroller",
        "thunderx",    "westmere",       "zen"};
    return std::ranges::any_of(words_of(name), [&](const std::string& word) {
        return std::ranges::count(extensions, word) + std::ranges::count(designs, word) != 0;
    });
}

} // namespace

void mark_possible_kernels(Program& program, const Image& image) {
    for (const Export& entry : image.exports) {
        const NodeId id = program.node_at(entry.address);
        if (id == no_node) continue;
        program.nodes[id].is_weak |= entry.is_weak;
        program.nodes[id].is_named_as_kernel |= !entry.is_weak && is_name_of_kernel(entry.name);
    }
}

bool is_named_as_override(const Program& program, NodeId function) {
    const Address entry = program.nodes[function].range.start;
    const auto is_listed_so = [&](Edge edge) {
        return std::ranges::any_of(python_methods_in(program, edge.node), [&](auto& method) {
            return method.function == entry && speaks_of_cpu(method.name);
        });
    };
    const auto is_exported_so = [&](const Export& found) {
        return found.address == entry && speaks_of_cpu(found.name);
    };
    return std::ranges::any_of(program.image_of(function).exports, is_exported_so) ||
           std::ranges::any_of(program.incoming[function], is_listed_so);
}

} // namespace simdwheel
