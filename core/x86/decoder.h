// Decodes one x86 instruction, in 32-bit or 64-bit mode.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "formats/image.h"
#include "ir/needs.h"
#include "x86/forms.h"

namespace simdwheel::x86 {

/// The general-purpose registers, by their numbers in an encoding.
enum GeneralRegister : uint8_t { Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11 };
constexpr uint8_t no_register = 0xFF;
/// As a base: the address of the next instruction.
constexpr uint8_t rip = 0xFE;

enum class Segment : uint8_t { Default, Fs, Gs };

/// What the decoder works out once for each form.
struct FormFacts {
    const Form* form = nullptr;
    Needs needs = Needs::Nothing;
    Flow flow = Flow::Stop;
    uint8_t immediate_size = 0;
    /// For enter and the SSE4a bit fields, which have two.
    uint8_t second_immediate_size = 0;
    /// The places whose general-purpose register it writes.
    bool writes_reg = false, writes_rm = false, writes_vvvv = false;
    bool has_register_in_opcode = false;
    bool has_whole_address = false;
    bool has_vector_index = false;
    /// What it does with its memory operand. lea and the long nops do neither.
    bool reads_memory = false, writes_memory = false;
    bool is_lea = false;
    bool is_padding = false;
    bool uses_vectors = false;
    /// It asks the CPU, calls the system, or may be a sign of data.
    bool is_notable = false;
};

struct Instruction {
    /// Never null. Its `form` is null for an instruction that the table lacks.
    const FormFacts* facts = nullptr;
    uint8_t length = 0;
    uint8_t opcode = 0;
    /// Register numbers, with their extension bits. A register in the opcode is put in `rm`.
    uint8_t reg = 0, rm = 0, vvvv = 0;

    bool has_memory = false;
    uint8_t base = no_register, index = no_register, scale_shift = 0;
    Segment segment = Segment::Default;
    bool has_long_displacement = false;

    /// Without REX, byte registers 4 to 7 are ah, ch, dh and bh.
    bool has_rex = false;
    bool has_rep = false;
    /// It is the kind that repeats while the elements are equal.
    bool has_repe = false;
    /// EVEX: its mask register, and whether one element of memory stands for all.
    uint8_t mask = 0;
    bool is_broadcast = false;

    int64_t displacement = 0;
    /// Sign-extended. For a jump, this is its distance from the next instruction.
    int64_t immediate = 0;

    const Form* form() const { return facts->form; }
    Flow flow() const { return facts->flow; }
    Needs needs() const { return facts->needs; }
    /// Whether even its length is unknown.
    bool is_invalid() const { return facts->form == nullptr && facts->flow == Flow::Stop; }
    unsigned memory_size() const { return form() != nullptr ? form()->memory_size : 64; }

    /// How far before its end the immediate starts, and how far a displacement of four bytes does.
    unsigned immediate_distance() const { return facts->immediate_size; }
    unsigned displacement_distance() const { return facts->immediate_size + 4U; }

    /// The general-purpose registers that it writes, as a mask. It may name too many.
    uint32_t written_registers() const {
        if (form() == nullptr) return 0xFFFF;
        uint32_t written = form()->implicit_writes;
        written |= static_cast<uint32_t>(facts->writes_reg) << reg;
        written |= static_cast<uint32_t>(facts->writes_rm && !has_memory) << rm;
        return written | static_cast<uint32_t>(facts->writes_vvvv) << vvvv;
    }
};

class Decoder {
public:
    /// The decoder for an architecture, whose tables are built on first use.
    static const Decoder& of(Architecture architecture);

    /// The instruction at the start of `code`. One that runs past the end is invalid.
    Instruction decode(Bytes code) const {
        // The longest instruction has 15 bytes, and fields are read 8 bytes at a time.
        if (code.size() >= 32) return decode_with_room(code.data());
        return decode_near_end(code);
    }

private:
    explicit Decoder(bool is_64_bit);

    /// The forms of one opcode, or of one opcode and value of ModRM.reg.
    struct Candidates {
        uint16_t first = 0;
        uint8_t count = 0;
        bool has_modrm : 1 = false;
        /// Then `first` is the index of eight more of these, one for each value of ModRM.reg.
        bool is_group : 1 = false;
    };
    struct Candidate {
        uint32_t accepts;
        uint32_t form;
    };
    struct Prefixes;

    static constexpr size_t map_count = 11;
    static constexpr size_t opcode_count = 5 * map_count * 256;
    static constexpr size_t opcode_index(Encoding encoding, unsigned map, unsigned opcode) {
        return (static_cast<size_t>(encoding) * map_count + map) * 256 + opcode;
    }

    void add_opcode(size_t index, const std::vector<uint32_t>& forms);
    Candidates add_candidates(const std::vector<uint32_t>& forms, uint32_t required);
    Instruction decode_with_room(const uint8_t* code) const;
    Instruction decode_near_end(Bytes code) const;
    const uint8_t* read_legacy_prefixes(const uint8_t* next, Prefixes& prefixes) const;
    const uint8_t* read_vector_prefix(const uint8_t* next, Prefixes& prefixes,
                                      Instruction& found) const;
    const uint8_t* read_modrm(const uint8_t* next, const Prefixes& prefixes,
                              Instruction& found) const;
    const FormFacts* select(Candidates candidates, uint32_t fields) const;
    Instruction unlisted(const uint8_t* code, const uint8_t* next, const Prefixes& prefixes,
                         Instruction found) const;
    Instruction invalid() const { return {.facts = &invalid_, .length = 1}; }

    bool is_64_bit_;
    std::vector<FormFacts> facts_;
    std::vector<Candidates> by_opcode_;
    std::vector<Candidate> candidates_;
    const FormFacts* exchange_with_rax_ = nullptr;
    /// Stand-ins for what the table lacks.
    FormFacts invalid_, apx_, newer_vex_, newer_evex_;
};

/// The instruction in Intel's syntax. `address` is the number to show for its own place.
std::string text_of(const Instruction& instruction, uint64_t address, bool is_64_bit);

} // namespace simdwheel::x86
