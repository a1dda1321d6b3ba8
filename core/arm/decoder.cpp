#include "arm/decoder.h"

#include "support/bits.h"
#include "support/text.h"

namespace simdwheel::arm {
namespace {

/// The first match counts.
constexpr Form arm_forms[] = {
    // The groups in which the low 10 bits matter, which the generated table does not look at.
    {0xFF000010, 0x54000010, "bc", "hbc"},
    {0xFFFFFBFF, 0xD65F0BFF, "retaa", "pauth"},
    {0xFFFFF01F, 0xD503201F, "", ""}, // Hints, such as bti and paciasp, which run everywhere.
    {0xFFFFF800, 0xD5380000, "mrs", "cpuid"},
    {0xFFFFFFC0, 0xD53B2400, "mrs", "rng"},
    {0xFFFFFFFF, 0xD500401F, "cfinv", "flagm"},
    {0xFFFFFFFF, 0xD500403F, "xaflag", "flagm2"},
    {0xFFFFFFFF, 0xD500405F, "axflag", "flagm2"},
    {0xFFFFFFFF, 0xD50330FF, "sb", "sb"},
    {0xFFFFFFC0, 0xD5031000, "wfet", "wfxt"},
    {0xFFFFF8FF, 0xD503407F, "smstart", "sme"},
    {0xFFDFFFE0, 0xD51B4240, "svcr", "sme"},
    {0xFFDFFFE0, 0xD51BD0A0, "tpidr2", "sme"},
    {0xFFFFF0FF, 0xD503405F, "msr", "dit"},
    {0xFFDFFFE0, 0xD51B42A0, "mrs", "dit"},
    {0xFFFFF0FF, 0xD503403F, "msr", "ssbs"},
    {0xFFDFFFE0, 0xD51B42C0, "mrs", "ssbs"},
    {0xFFFFF0FF, 0xD503409F, "msr", "mte"},
    {0xFFDFFFE0, 0xD51B42E0, "mrs", "mte"},
    {0xFFFFFFE0, 0xD50B7460, "dc", "mte"},
    {0xFFFFFFE0, 0xD50B7480, "dc", "mte"},
    {0xFFDFFFE0, 0xD51B4440, "fpmr", "fp8"},
    {0xFFFFFFE0, 0xD50B7C20, "dc", "dcpop"},
    {0xFFFFFFE0, 0xD50B7D20, "dc", "dcpodp"},
    {0xFFC00000, 0xD5000000, "", ""},
    {0xFFE0001F, 0xD4000001, "", ""}, // svc
#include "arm/forms.inc"
};

bool is_in_sve_space(uint32_t word) {
    return (word & 0x1E000000) == 0x04000000;
}

} // namespace

const Decoder& Decoder::get() {
    static const Decoder decoder;
    return decoder;
}

Decoder::Decoder()
    : undecoded_(needs_named(undecoded_feature)), newer_sve_(needs_named("sve undecoded")) {
    for (const Form& form : arm_forms) {
        const Entry entry = {form.mask, form.value, needs_named(form.features), &form};
        // Visit each value of the top bits that the mask leaves free.
        const uint32_t free_bits = ~form.mask >> 21;
        for (uint32_t chosen = free_bits;; chosen = (chosen - 1) & free_bits) {
            by_top_bits_[form.value >> 21 | chosen].push_back(entry);
            if (chosen == 0) break;
        }
    }
}

const Decoder::Entry* Decoder::find(uint32_t word) const {
    for (const Entry& entry : by_top_bits_[word >> 21])
        if ((word & entry.mask) == entry.value) return &entry;
    return nullptr;
}

const Form* Decoder::form_of(uint32_t word) const {
    const Entry* entry = find(word);
    return entry != nullptr ? entry->form : nullptr;
}

Needs Decoder::needs_of(uint32_t word) const {
    if (const Entry* entry = find(word)) return entry->needs;
    return is_in_sve_space(word) ? newer_sve_ : undecoded_;
}

Control control_of(uint32_t word, Address address) {
    const auto relative = [&](unsigned first, unsigned count) {
        return address + 4 * sign_extend(bit_field(word, first, count), count);
    };
    if (word >> 16 == 0) return {Flow::Stop}; // udf
    if ((word & 0x1C000000) != 0x14000000) return {};
    if ((word & 0x7C000000) == 0x14000000)
        return {word >> 31 != 0 ? Flow::Call : Flow::Jump, relative(0, 26)};
    if ((word & 0x7E000000) == 0x34000000) return {Flow::Branch, relative(5, 19)}; // cbz
    if ((word & 0x7E000000) == 0x36000000) return {Flow::Branch, relative(5, 14)}; // tbz
    if ((word & 0xFF000000) == 0x54000000)
        return {(word & 14) == 14 ? Flow::Jump : Flow::Branch, relative(5, 19)};
    if ((word & 0xFF000000) == 0xD4000000)
        return {(word & 0xFFE0001F) == 0xD4000001 ? Flow::Next : Flow::Stop}; // svc, or brk
    if ((word & 0xFE000000) != 0xD6000000) return {};
    switch (bit_field(word, 21, 3)) {
    case 0: return {Flow::IndirectJump};
    case 1: return {Flow::IndirectCall};
    case 2: return {Flow::Return};
    default: return {Flow::Stop};
    }
}

Address address_made_by(uint32_t word, Address address) {
    const int64_t distance = sign_extend(bit_field(word, 5, 19) << 2 | bit_field(word, 29, 2), 21);
    return is_adrp(word) ? (address & ~0xFFFULL) + distance * 0x1000 : address + distance;
}

std::string text_of(uint32_t word) {
    const Form* form = Decoder::get().form_of(word);
    const std::string mnemonic = form != nullptr ? form->mnemonic : "";
    const bool is_atomic = form != nullptr && std::string_view(form->features) == "lse" &&
                           ((word & 0x3F200C00) == 0x38200000 || (word & 0x3FA07C00) == 0x08A07C00);
    if (!is_atomic)
        return mnemonic + (mnemonic.empty() ? "" : " ") + "(.inst 0x" + hex(word, 8) + ")";
    const auto operand = [&](uint32_t number) {
        return (word >> 30 == 3 ? "x" : "w") + (number == 31 ? "zr" : std::to_string(number));
    };
    const uint32_t base = bit_field(word, 5, 5);
    return mnemonic + " " + operand(bit_field(word, 16, 5)) + ", " + operand(word & 31) + ", [" +
           (base == 31 ? "sp" : "x" + std::to_string(base)) + "]";
}

} // namespace simdwheel::arm
