// Calls that compilers make for another purpose than to run a function.
#pragma once

#include <optional>

#include "x86/decoder.h"

namespace simdwheel::x86 {

/// The register that a function such as __x86.get_pc_thunk.bx puts its return address in:
///
///     mov ebx, [esp]
///     ret
std::optional<uint8_t> pc_thunk_register(const Image& image, Address function);

/// The address that 32-bit code makes from its own after a call at `call`, or 0:
///
///     call __x86.get_pc_thunk.bx                   call 1f;  1: pop ebx
///     add ebx, _GLOBAL_OFFSET_TABLE_               add ebx, _GLOBAL_OFFSET_TABLE_
Address table_found_by(const Image& image, Address call);
/// The first such address in a binary that is its GOT's, or 0. mold's is not the one in DT_PLTGOT.
Address global_offset_table_in_code(const Image& image);

/// What a direct call or jump really does.
struct Retpoline {
    /// `IndirectCall`, `IndirectJump` or `Return`.
    Flow flow;
    /// The register that holds the target.
    uint8_t target = no_register;
};

/// A retpoline hides an indirect jump or a return from the branch predictor. Its call never comes
/// back to the trap that follows it at `next`:
///
///     call 1f                       call 1f
///     trap: pause;  jmp trap        trap: pause;  jmp trap
///     1: mov [rsp], rax;  ret       1: lea rsp, [rsp + 8];  ret
std::optional<Retpoline> retpoline_in(const Image& image, const Instruction& call, Address next);

/// The same, or a call or jump that leads straight to one, as to __x86_indirect_thunk_rax.
std::optional<Retpoline> retpoline_behind(const Image& image, const Instruction& instruction,
                                          Address next);

} // namespace simdwheel::x86
