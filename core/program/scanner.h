// Scanning reads a stretch of machine code once, and notes what it refers to and what it needs.
// It is all that the analysis knows of a function that it does not evaluate.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "formats/image.h"
#include "ir/flow.h"
#include "ir/needs.h"

namespace simdwheel {

enum class ReferenceKind : uint8_t {
    Call,
    Jump,
    /// The code takes the address, or indexes from it, and may so reach all of the object there.
    Take,
    Load,
    Store,
    /// call [slot] or jmp [slot]
    CallThrough,
    /// An address made from another that is in a register, which the scan may have misjudged.
    /// Unlike `Take`, it does not show that an object starts there.
    Offset,
    /// An address that an index is added to, or that a loop steps from. It shows no object's start.
    Element,
    /// A word is read at an index from it. It may lie before its table, and outside all sections.
    Bias,
};

struct Reference {
    Address target = 0;
    ReferenceKind kind = ReferenceKind::Take;
    /// Of a load or a store.
    uint8_t size = 0;

    auto operator<=>(const Reference&) const = default;
};

/// The instructions of one piece of code that have the same needs.
struct ExtensionUse {
    Address first = 0;
    uint32_t count = 0;
    Needs needs = Needs::Nothing;
};

struct CodeTraits {
    bool has_return : 1 = false;
    /// Through a register or a table, and so perhaps within the function.
    bool has_indirect_jump : 1 = false;
    /// Through a slot at a known address, as a PLT stub does.
    bool has_slot_jump : 1 = false;
    /// It holds cpuid, xgetbv, or a read of an ID register.
    bool asks_cpu : 1 = false;
    bool has_system_call : 1 = false;
    /// It works on vector registers with instructions of the baseline, as with SSE2.
    bool has_baseline_vectors : 1 = false;

    void include(CodeTraits other) {
        has_return |= other.has_return;
        has_indirect_jump |= other.has_indirect_jump;
        has_slot_jump |= other.has_slot_jump;
        asks_cpu |= other.asks_cpu;
        has_system_call |= other.has_system_call;
        has_baseline_vectors |= other.has_baseline_vectors;
    }
};

struct Scan {
    /// Where it stopped. The instruction there was not scanned.
    Address end = 0;
    CodeTraits traits;
    /// Of the last instruction that is not padding.
    Flow last_flow = Flow::Next;
    /// If that is a call, its target or the slot that holds its target, where known.
    Reference last_call;
    /// The address after the last call, or 0.
    Address after_last_call = 0;
    /// It stopped at bytes that are no instruction, or at one that would run past the limit.
    bool met_invalid = false;
    /// It holds an instruction that no program has a use for, or a jump out of all code.
    bool looks_like_data = false;
    /// The instructions of the baseline that work on vector registers.
    uint32_t vector_count = 0;
    std::vector<Reference> references;
    std::vector<ExtensionUse> extensions;
    /// Tables that lie among the code, from there to the end of their function.
    std::vector<Address> switch_tables = {};

    void reset() {
        references.clear();
        extensions.clear();
        *this = {.references = std::move(references), .extensions = std::move(extensions)};
    }

    /// Whether it holds bytes that are marked as undecoded: data, or instructions that are newer
    /// than the decoder's tables.
    bool has_undecoded_forms() const {
        return std::ranges::any_of(extensions, [](const ExtensionUse& use) {
            return text_of(use.needs).ends_with(undecoded_feature);
        });
    }

    void note_extension(Needs needs, Address address, uint32_t count = 1) {
        for (ExtensionUse& use : extensions) {
            if (use.needs != needs) continue;
            use.count += count;
            return;
        }
        extensions.push_back({address, count, needs});
    }
};

enum class ScanMode : uint8_t {
    /// To the end of the range, as for a function of known extent. Jumps within it are left out.
    Whole,
    /// To the first instruction after which control cannot continue.
    Run,
};

class Scanner {
public:
    virtual ~Scanner() = default;
    virtual void scan(Range range, ScanMode mode, Scan& result) const = 0;
    /// The first address in `range` that is not padding between functions.
    virtual Address skip_padding(Range range) const = 0;
};

std::unique_ptr<Scanner> make_x86_scanner(const Image& image);
std::unique_ptr<Scanner> make_arm_scanner(const Image& image);

/// The address that a position-independent i686 binary adds its offsets to, as its code shows.
Address i686_global_offset_table(const Image& image);

/// If the code at `address` does nothing but jump through a slot, as a PLT stub does, that slot.
/// Else 0.
Address x86_stub_slot(const Image& image, Address address);
Address arm_stub_slot(const Image& image, Address address);

} // namespace simdwheel
