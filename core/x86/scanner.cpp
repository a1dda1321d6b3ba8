#include "program/scanner.h"

#include "support/bits.h"
#include "x86/lifter.h"
#include "x86/thunks.h"

namespace simdwheel::x86 {
namespace {

/// One pass over a range. Besides the addresses that instructions spell out, it follows an address
/// while it stays in a register, in the order of the bytes:
///
///     lea rax, [vtable]
///     add rax, 16          ; also refers to vtable + 16
class Pass {
public:
    Pass(const Image& image, const Decoder& decoder, Range range, ScanMode mode, Scan& result)
        : image_(image), decoder_(decoder), range_(range), code_(image.bytes_at(range.start)),
          mode_(mode), result_(result), is_fixed_(is_fixed(image.origin)),
          has_unusual_addressing_(is_fixed_ || image.word_size() == 4 ||
                                  image.format == Format::Pe) {}

    void run() {
        const uint64_t size = std::min(range_.size(), code_.size());
        uint64_t offset = 0;
        while (offset < size) {
            const Instruction instruction =
                decoder_.decode({code_.data() + offset, code_.size() - offset});
            if (instruction.is_invalid() || instruction.length > size - offset) {
                result_.met_invalid = true;
                break;
            }
            note(instruction, range_.start + offset);
            offset += instruction.length;
            if (mode_ == ScanMode::Run && !can_continue(result_.last_flow)) break;
        }
        result_.end = range_.start + offset;
        // In a sparse switch, MSVC finds the case in a table of bytes, which ends the other table.
        constexpr uint64_t longest_table = 1024;
        for (const Address bytes : byte_tables_)
            if (std::ranges::any_of(result_.switch_tables,
                                    [&](Address cases) { return bytes - cases <= longest_table; }))
                refer(bytes, ReferenceKind::Take);
        if (takes_image_base_)
            result_.references.insert(result_.references.end(), from_image_base_.begin(),
                                      from_image_base_.end());
    }

private:
    void refer(Address target, ReferenceKind kind, unsigned size = 0) {
        result_.references.push_back({target, kind, static_cast<uint8_t>(std::min(size, 255U))});
    }

    void note(const Instruction& instruction, Address address) {
        const FormFacts& facts = *instruction.facts;
        next_ = address + instruction.length;
        if (facts.needs != Needs::Nothing) {
            result_.note_extension(facts.needs, address);
        } else if (facts.uses_vectors) {
            result_.vector_count++;
            result_.traits.has_baseline_vectors = true;
        }
        if (facts.is_notable) note_rare(instruction);
        if (facts.is_padding) return;

        now_held_ = 0;
        if (instruction.has_memory) note_memory(instruction);
        if (has_unusual_addressing_ || facts.immediate_size == 8) note_immediate(instruction);
        if (image_.has_text_relocations) note_relocations(instruction);
        if (image_.word_size() == 4 && !is_fixed_) note_offset_after_index(instruction);
        if (holding_ != 0) note_indexing(instruction);
        if (holding_ != 0 && instruction.opcode >> 2 == 0x20) note_addition(instruction);
        holding_ = (holding_ & ~instruction.written_registers()) | now_held_;
        result_.last_flow = facts.flow;
        if (facts.flow != Flow::Next && !note_retpoline(instruction)) note_control(instruction);
    }

    bool note_retpoline(const Instruction& instruction) {
        // The trap starts with pause or lfence, or else a jump leads to it.
        constexpr std::array<uint8_t, 3> starts_of_trap = {0xF3, 0x0F, 0xE9};
        const uint64_t offset = next_ - range_.start;
        if (instruction.flow() != Flow::Call || offset >= code_.size() ||
            !contains(starts_of_trap, code_.data()[offset]))
            return false;
        const std::optional<Retpoline> retpoline = retpoline_in(image_, instruction, next_);
        if (!retpoline) return false;
        result_.last_flow = retpoline->flow;
        result_.traits.has_return |= retpoline->flow == Flow::Return;
        result_.traits.has_indirect_jump |= retpoline->flow == Flow::IndirectJump;
        return true;
    }

    void note_rare(const Instruction& instruction) {
        const Form& form = *instruction.form();
        const std::string_view mnemonic = form.mnemonic;
        result_.traits.asks_cpu |= mnemonic == "cpuid" || mnemonic == "xgetbv";
        result_.traits.has_system_call |= mnemonic == "syscall";
        // Two zero bytes are add [rax], al.
        const bool is_zeros = form.opcode == 0 && form.map == 0 && instruction.length == 2 &&
                              instruction.reg == 0 && instruction.base == Rax;
        result_.looks_like_data |= form.has(Unusual) || is_zeros;
    }

    void hold(uint8_t number, Address address) {
        held_[number & 15] = address;
        now_held_ = 1U << (number & 15);
    }

    static ReferenceKind kind_of(const Instruction& instruction) {
        if (instruction.facts->is_lea || instruction.index != no_register)
            return ReferenceKind::Take;
        if (instruction.flow() != Flow::Next) return ReferenceKind::CallThrough;
        return instruction.facts->writes_memory ? ReferenceKind::Store : ReferenceKind::Load;
    }

    void refer_to_array(Address target) {
        refer(target, ReferenceKind::Take);
        refer(target, ReferenceKind::Element);
    }

    void refer_by(const Instruction& instruction, Address target) {
        const ReferenceKind kind = kind_of(instruction);
        refer(target, kind, instruction.memory_size());
        if (instruction.index != no_register) refer(target, ReferenceKind::Element);
        if (kind == ReferenceKind::Store && instruction.facts->reads_memory)
            refer(target, ReferenceKind::Load, instruction.memory_size());
        if (instruction.facts->is_lea && instruction.index == no_register)
            hold(instruction.reg, target);
    }

    void note_memory(const Instruction& instruction) {
        const int64_t displacement = instruction.displacement;
        if (instruction.base == rip) {
            const Address target = next_ + displacement;
            if (target == image_.origin) takes_image_base_ = true;
            // The large code model finds the GOT from its own address.
            else if (target == next_ - instruction.length)
                return;
            else if (!is_bound_in_code(instruction, target))
                refer_by(instruction, target);
            return;
        }
        if (instruction.base < 16 && (holding_ >> instruction.base & 1) != 0 && displacement != 0) {
            const Address target = held_[instruction.base] + displacement;
            if (kind_of(instruction) == ReferenceKind::Take) {
                refer(target, ReferenceKind::Offset);
                if (instruction.index == no_register) hold(instruction.reg, target);
            } else {
                refer_by(instruction, target);
            }
        }
        if (has_unusual_addressing_ && instruction.has_long_displacement)
            note_displacement(instruction);
    }

    /// A handler of exceptions on Windows asks how far a function had got. It never goes there.
    ///
    ///     lea r10, [end_of_prologue];  cmp rbx, r10;  jb in_prologue
    bool is_bound_in_code(const Instruction& instruction, Address target) const {
        if (image_.format != Format::Pe || !instruction.facts->is_lea || !image_.is_code(target))
            return false;
        const Instruction compare = decoder_.decode(image_.bytes_at(next_));
        if (compare.form() == nullptr || std::string_view(compare.form()->mnemonic) != "cmp" ||
            compare.has_memory || (compare.reg != instruction.reg && compare.rm != instruction.reg))
            return false;
        const Form* branch = decoder_.decode(image_.bytes_at(next_ + compare.length)).form();
        constexpr std::array<std::string_view, 4> by_order = {"jb", "jae", "jbe", "ja"};
        return branch != nullptr && contains(by_order, std::string_view(branch->mnemonic));
    }

    /// For  table[letter - 'a'],  32-bit code names only an address far before the table:
    ///
    ///     call [ebx + 4*ecx + table - GOT - 388]
    void note_bias(const Instruction& instruction) {
        if (instruction.index == no_register || instruction.scale_shift < 2 ||
            (instruction.memory_size() != 4 && !instruction.facts->is_lea) ||
            instruction.facts->writes_memory || instruction.segment != Segment::Default)
            return;
        const int64_t displacement = instruction.displacement;
        if (is_fixed_)
            refer(image_.origin - run_time_number(image_.origin) + (displacement & low_bytes(4)),
                  ReferenceKind::Bias);
        else if (image_.global_offset_table != 0)
            refer(image_.global_offset_table + displacement, ReferenceKind::Bias);
    }

    /// Clang may add the index to the GOT's address first:
    ///
    ///     lea ecx, [ebx + 4*ecx];  add ecx, table - GOT
    void note_offset_after_index(const Instruction& instruction) {
        const bool is_short_form = instruction.opcode == 0x05;
        const bool adds = instruction.form() != nullptr && instruction.form()->map == 0 &&
                          !instruction.has_memory &&
                          (is_short_form || (instruction.opcode == 0x81 && instruction.reg == 0));
        if (adds && (indexed_ >> (is_short_form ? 0 : instruction.rm) & 1) != 0) {
            const Address table = image_.global_offset_table + instruction.immediate;
            refer(table, ReferenceKind::Bias);
            if (image_.section_at(table) != nullptr) refer(table, ReferenceKind::Element);
        }
        indexed_ &= ~instruction.written_registers();
        if (instruction.facts->is_lea && instruction.index != no_register &&
            instruction.base != no_register && instruction.base != instruction.index)
            indexed_ |= 1U << instruction.reg;
    }

    /// A displacement that is an address, or an offset from a base that a register may hold.
    void note_displacement(const Instruction& instruction) {
        const int64_t displacement = instruction.displacement;
        if (image_.word_size() == 4) note_bias(instruction);
        if (names_thread_blocks(image_, instruction)) {
            refer(image_.thread_blocks, ReferenceKind::Load, image_.word_size());
        } else if (instruction.segment != Segment::Default) {
            return;
        } else if (const Address target =
                       image_.address_of_number(displacement & low_bytes(image_.word_size()))) {
            if (instruction.base == no_register)
                refer_by(instruction, target);
            else
                refer_to_array(target);
        } else if (image_.format == Format::Pe) {
            // MSVC indexes arrays from the image base:  mov eax, [rdx + 4*rcx + table]
            const Address place = image_.origin + displacement;
            if (image_.section_at(place) == nullptr) return;
            Reference reference = {place, kind_of(instruction),
                                   static_cast<uint8_t>(instruction.memory_size())};
            const Address first_case = first_case_in_table(instruction, place);
            if (first_case != 0) result_.switch_tables.push_back(first_case);
            if (image_.is_code(place) && first_case == 0) {
                if (instruction.index != no_register && instruction.memory_size() == 1)
                    byte_tables_.push_back(place);
                return;
            }
            if (first_case != 0) reference.target = first_case;
            // The base may have been taken in another part of the function.
            const bool is_table = instruction.index != no_register;
            if (is_table && !takes_image_base_)
                refer(reference.target,
                      image_.is_code(place) ? ReferenceKind::Take : ReferenceKind::Offset);
            from_image_base_.push_back(reference);
        } else if (image_.word_size() == 4 && instruction.base != no_register) {
            // Position-independent i686 code:  mov eax, [ebx + variable - GOT]
            for (const Address base : {image_.global_offset_table, own_address_})
                if (base != 0 && image_.section_at(base + displacement) != nullptr)
                    refer_by(instruction, base + displacement);
        }
    }

    /// MSVC puts the table of a switch at the end of its function. Each entry is the address of a
    /// case. This gives the first such entry, or 0 if the instruction indexes something else.
    Address first_case_in_table(const Instruction& instruction, Address place) const {
        constexpr uint64_t largest_function = 1 << 20;
        if (instruction.index == no_register || instruction.scale_shift != 2 || place % 4 != 0 ||
            place < next_ || !image_.is_code(place))
            return 0;
        const Range function = {
            std::max(next_ - largest_function, image_.section_at(place)->range.start), place};
        const auto is_case = [&](Address entry) {
            return entry >= next_ && function.contains(image_.origin + image_.number_at(entry, 4));
        };
        // A case that cannot occur has the entry 0. And where the cases do not start at 0, the
        // table is addressed from before its start.
        constexpr uint64_t entries_tried = 8;
        for (uint64_t index = 0; index < entries_tried; index++)
            if (is_case(place + 4 * index)) {
                Address first = place + 4 * index;
                while (first > place && image_.number_at(first - 4, 4) == 0)
                    first -= 4;
                // A switch on the index of a std::variant has a case for -1, before the address.
                if (first == place && is_case(first - 4) && !is_case(first - 8)) first -= 4;
                return place - next_ < largest_function ? first : 0;
            }
        return 0;
    }

    void note_immediate(const Instruction& instruction) {
        const FormFacts& facts = *instruction.facts;
        if (facts.immediate_size < 4 || facts.flow != Flow::Next) return;
        Address target =
            image_.address_of_number(instruction.immediate & low_bytes(image_.word_size()));
        // The medium and large code models add offsets to the GOT's address. A number this small
        // would have had a shorter instruction:  movabs rax, table@GOTOFF;  add rax, r15
        const bool is_from_got = facts.immediate_size == 8 && target == 0 &&
                                 image_.global_offset_table != 0 &&
                                 instruction.immediate == sign_extend(instruction.immediate, 32);
        if (is_from_got) target = image_.global_offset_table + instruction.immediate;
        if (target == 0 || image_.section_at(target) == nullptr) return;
        refer(target, ReferenceKind::Take);
        if (is_from_got && image_.section_at(target)->is_linker_table)
            refer(target, ReferenceKind::Load, 8);
        if (facts.has_register_in_opcode) hold(instruction.rm, target);
    }

    void note_relocations(const Instruction& instruction) {
        if (const Address target = image_.relocated_at(next_ - instruction.immediate_distance());
            target != 0 && instruction.immediate_distance() != 0)
            refer(target, ReferenceKind::Take);
        const Address place = image_.relocated_at(next_ - instruction.displacement_distance());
        if (place == 0 || !instruction.has_long_displacement) return;
        instruction.base == no_register ? refer_by(instruction, place) : refer_to_array(place);
    }

    /// mov rax, [rdx + 8*rcx]  or  add rdx, rcx
    void note_indexing(const Instruction& instruction) {
        const auto note = [&](uint8_t number) {
            if (number < 16 && (holding_ >> number & 1) != 0)
                refer(held_[number], ReferenceKind::Element);
        };
        if (instruction.has_memory) {
            if (instruction.index == no_register) return;
            note(instruction.base);
            note(instruction.index);
        } else if ((instruction.opcode | 2) == 0x03 && instruction.form() != nullptr &&
                   instruction.form()->map == 0) {
            note(instruction.reg);
            note(instruction.rm);
        }
    }

    /// add rax, 16  or  sub rax, 16
    void note_addition(const Instruction& instruction) {
        constexpr uint8_t add = 0, subtract = 5;
        if (instruction.form() == nullptr || instruction.form()->map != 0 ||
            instruction.has_memory || (instruction.reg != add && instruction.reg != subtract) ||
            (holding_ >> instruction.rm & 1) == 0)
            return;
        const Address target =
            held_[instruction.rm] + (instruction.reg == add ? 1 : -1) * instruction.immediate;
        if (target != image_.global_offset_table) refer(target, ReferenceKind::Offset);
        hold(instruction.rm, target);
    }

    void note_control(const Instruction& instruction) {
        constexpr uint32_t callee_saved = 0xF000 | 1 << Rbx | 1 << Rbp;
        const Address target = next_ + instruction.immediate;
        const bool is_through_slot =
            !result_.references.empty() && instruction.has_memory &&
            result_.references.back().kind == ReferenceKind::CallThrough &&
            (instruction.base == rip || instruction.has_long_displacement) &&
            instruction.index == no_register;
        switch (instruction.flow()) {
        case Flow::Branch:
        case Flow::Jump:
            if (mode_ == ScanMode::Whole && range_.contains(target)) break;
            refer(target, ReferenceKind::Jump);
            result_.looks_like_data |= !image_.is_code(target);
            break;
        case Flow::Call:
            if (image_.word_size() == 4 && note_own_address(target)) break;
            refer(target, ReferenceKind::Call);
            // A weak function that is not there has the address 0.
            if (mode_ == ScanMode::Run)
                result_.looks_like_data |= !image_.is_code(target) && run_time_number(target) != 0;
            [[fallthrough]];
        case Flow::IndirectCall:
            result_.last_call = instruction.flow() == Flow::Call || is_through_slot
                                    ? result_.references.back()
                                    : Reference();
            result_.after_last_call = next_;
            holding_ &= callee_saved;
            break;
        case Flow::IndirectJump:
            if (is_through_slot)
                result_.traits.has_slot_jump = true;
            else
                result_.traits.has_indirect_jump = true;
            break;
        case Flow::Return: result_.traits.has_return = true; break;
        default: break;
        }
        if (!can_continue(instruction.flow())) holding_ &= callee_saved;
    }

    /// i686 code learns its own address by a call of the next instruction, or of a thunk.
    bool note_own_address(Address target) {
        if (target != next_ && !pc_thunk_register(image_, target)) return false;
        constexpr uint64_t length_of_call = 5;
        const Address table = table_found_by(image_, next_ - length_of_call);
        if (table == 0 || table != image_.global_offset_table) own_address_ = next_;
        result_.last_flow = Flow::Next;
        if (target != next_) refer(target, ReferenceKind::Call);
        return true;
    }

    const Image& image_;
    const Decoder& decoder_;
    Range range_;
    Bytes code_;
    ScanMode mode_;
    Scan& result_;
    bool is_fixed_;
    /// Whether an address may appear otherwise than relative to rip.
    bool has_unusual_addressing_;

    Address next_ = 0;
    std::array<Address, 16> held_{};
    /// The registers for which `held_` is valid, and that which the current instruction adds.
    uint32_t holding_ = 0, now_held_ = 0;
    /// The registers that hold the sum of a base and an index.
    uint32_t indexed_ = 0;
    Address own_address_ = 0;
    bool takes_image_base_ = false;
    std::vector<Reference> from_image_base_;
    std::vector<Address> byte_tables_;
};

class X86Scanner final : public Scanner {
public:
    explicit X86Scanner(const Image& image)
        : image_(image), decoder_(Decoder::of(image.architecture)) {}

    void scan(Range range, ScanMode mode, Scan& result) const override {
        result.reset();
        Pass(image_, decoder_, range, mode, result).run();
    }

    Address skip_padding(Range range) const override {
        const Bytes code = image_.bytes_at(range.start).at_most(range.size());
        uint64_t offset = 0;
        while (offset < code.size()) {
            if (code.data()[offset] == 0) {
                offset++;
                continue;
            }
            const Instruction instruction = decoder_.decode(code.from(offset));
            // Old assemblers pad 32-bit code with lea esi, [esi] and mov esi, esi.
            const bool changes_nothing =
                image_.word_size() == 4 &&
                (instruction.facts->is_lea
                     ? instruction.reg == instruction.base && instruction.displacement == 0 &&
                           instruction.index == no_register
                     : instruction.opcode == 0x89 && !instruction.has_memory &&
                           instruction.reg == instruction.rm);
            if (!instruction.facts->is_padding && !changes_nothing) break;
            offset += instruction.length;
        }
        return range.start + offset;
    }

private:
    const Image& image_;
    const Decoder& decoder_;
};

} // namespace
} // namespace simdwheel::x86

namespace simdwheel {

std::unique_ptr<Scanner> make_x86_scanner(const Image& image) {
    return std::make_unique<x86::X86Scanner>(image);
}

Address i686_global_offset_table(const Image& image) {
    const Address found = x86::global_offset_table_in_code(image);
    return found != 0 ? found : image.global_offset_table;
}

Address x86_stub_slot(const Image& image, Address address) {
    const x86::Decoder& decoder = x86::Decoder::of(image.architecture);
    // endbr64 may come first, and then mold's mov r11d, index.
    for (int count = 0; count < 3; count++) {
        const x86::Instruction instruction = decoder.decode(image.bytes_at(address));
        if (instruction.form() == nullptr) return 0;
        address += instruction.length;
        if (instruction.flow() == Flow::IndirectJump) {
            if (!instruction.has_memory || instruction.index != x86::no_register) return 0;
            if (instruction.base == x86::rip) return address + instruction.displacement;
            if (instruction.base == x86::no_register)
                return image.address_of_number(instruction.displacement & low_bytes(4));
            const bool is_from_got = instruction.base == x86::Rbx && image.word_size() == 4;
            return is_from_got && image.global_offset_table != 0
                       ? image.global_offset_table + instruction.displacement
                       : 0;
        }
        const bool sets_index = instruction.opcode == 0xBB && instruction.rm == x86::R11;
        if (!sets_index && !std::string_view(instruction.form()->mnemonic).starts_with("endbr"))
            return 0;
    }
    return 0;
}

} // namespace simdwheel
