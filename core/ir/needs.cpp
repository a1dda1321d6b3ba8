#include "ir/needs.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

namespace simdwheel {
namespace {

struct NeedsRegistry {
    std::mutex lock;
    std::vector<std::string_view> texts = {""};
    std::unordered_map<std::string_view, Needs> by_text = {{"", Needs::Nothing}};
};

NeedsRegistry& needs_registry() {
    static NeedsRegistry registry;
    return registry;
}

} // namespace

Needs needs_named(std::string_view features) {
    NeedsRegistry& registry = needs_registry();
    const std::lock_guard guard(registry.lock);
    const auto [place, is_new] =
        registry.by_text.try_emplace(features, static_cast<Needs>(registry.texts.size()));
    if (is_new) registry.texts.push_back(features);
    return place->second;
}

Needs when_streaming(Needs needs) {
    const std::string_view text = text_of(needs);
    if (text == "sve sve2 sve2p1") return needs_named("sme sme2");
    const bool is_provided =
        text == "sve" || text == "sve sve2" || text == "bf16 sve" || text == "i8mm sve";
    return is_provided ? needs_named("sme") : needs;
}

std::string_view text_of(Needs needs) {
    NeedsRegistry& registry = needs_registry();
    const std::lock_guard guard(registry.lock);
    return registry.texts[static_cast<size_t>(needs)];
}

std::vector<std::string_view> features_of(Needs needs) {
    std::vector<std::string_view> features;
    for (std::string_view rest = text_of(needs); !rest.empty();) {
        const size_t end = std::min(rest.find(' '), rest.size());
        features.push_back(rest.substr(0, end));
        rest.remove_prefix(std::min(end + 1, rest.size()));
    }
    return features;
}

size_t needs_count() {
    NeedsRegistry& registry = needs_registry();
    const std::lock_guard guard(registry.lock);
    return registry.texts.size();
}

} // namespace simdwheel
