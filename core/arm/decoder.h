// Tells what one AArch64 instruction needs of a CPU, and where it sends control.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "formats/image.h"
#include "ir/flow.h"
#include "ir/needs.h"

namespace simdwheel::arm {

/// The instructions whose bits under `mask` are `value`.
struct Form {
    uint32_t mask;
    uint32_t value;
    /// Both are empty for the baseline, whose instructions are not told apart.
    char mnemonic[12];
    char features[20];
};

class Decoder {
public:
    /// Its tables are built on first use.
    static const Decoder& get();

    /// Null for a word that is no known instruction.
    const Form* form_of(uint32_t word) const;
    Needs needs_of(uint32_t word) const;
    bool is_valid(uint32_t word) const { return needs_of(word) != undecoded_; }

private:
    Decoder();

    struct Entry {
        uint32_t mask;
        uint32_t value;
        Needs needs;
        const Form* form;
    };
    const Entry* find(uint32_t word) const;

    /// The forms that each value of the top 11 bits allows.
    std::array<std::vector<Entry>, 2048> by_top_bits_;
    Needs undecoded_, newer_sve_;
};

struct Control {
    Flow flow = Flow::Next;
    /// Of a direct call, jump or branch.
    Address target = 0;
};

Control control_of(uint32_t word, Address address);

constexpr uint32_t bti_c = 0xD503245F;

constexpr bool is_adrp(uint32_t word) {
    return (word & 0x9F000000) == 0x90000000;
}

/// What an adr or an adrp at an address puts in its register.
Address address_made_by(uint32_t word, Address address);

/// Whether it computes with, loads or stores NEON or floating-point registers.
constexpr bool uses_vectors(uint32_t word) {
    return (word & 0x0C000000) == 0x0C000000;
}

/// Whether it reads one of the registers that describe the CPU, such as midr_el1.
constexpr bool reads_id_register(uint32_t word) {
    return (word & 0xFFFFF800) == 0xD5380000;
}

/// The mnemonic and the encoding, or the whole text of an atomic instruction.
std::string text_of(uint32_t word);

} // namespace simdwheel::arm
