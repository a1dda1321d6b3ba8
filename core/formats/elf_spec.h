// The constants of the ELF specification and of its supplements for each processor.
#pragma once

#include <cstdint>

namespace simdwheel::elf {

enum FileType : uint16_t { ET_REL = 1, ET_EXEC = 2, ET_DYN = 3, ET_CORE = 4 };
enum Machine : uint16_t { EM_386 = 3, EM_X86_64 = 62, EM_AARCH64 = 183 };

enum SegmentType : uint32_t {
    PT_LOAD = 1,
    PT_DYNAMIC = 2,
    PT_INTERP = 3,
    PT_TLS = 7,
    PT_GNU_EH_FRAME = 0x6474E550,
    PT_GNU_RELRO = 0x6474E552,
    PT_GNU_PROPERTY = 0x6474E553,
};
enum SegmentFlag : uint32_t { PF_X = 1, PF_W = 2 };

enum SectionType : uint32_t { SHT_SYMTAB = 2, SHT_NOBITS = 8, SHT_DYNSYM = 11 };
enum SectionFlag : uint64_t { SHF_WRITE = 1, SHF_ALLOC = 2, SHF_EXECINSTR = 4, SHF_TLS = 0x400 };
enum SectionIndex : uint16_t { SHN_UNDEF = 0, SHN_LORESERVE = 0xFF00 };

enum SymbolType : uint8_t {
    STT_NOTYPE = 0,
    STT_OBJECT = 1,
    STT_FUNC = 2,
    STT_TLS = 6,
    STT_GNU_IFUNC = 10,
};
enum SymbolBinding : uint8_t { STB_LOCAL = 0, STB_WEAK = 2 };
enum SymbolVisibility : uint8_t { STV_DEFAULT = 0 };

enum DynamicTag : uint64_t {
    DT_NULL = 0,
    DT_NEEDED = 1,
    DT_PLTRELSZ = 2,
    DT_PLTGOT = 3,
    DT_HASH = 4,
    DT_STRTAB = 5,
    DT_SYMTAB = 6,
    DT_RELA = 7,
    DT_RELASZ = 8,
    DT_INIT = 12,
    DT_FINI = 13,
    DT_SONAME = 14,
    DT_RPATH = 15,
    DT_SYMBOLIC = 16,
    DT_REL = 17,
    DT_RELSZ = 18,
    DT_PLTREL = 20,
    DT_TEXTREL = 22,
    DT_JMPREL = 23,
    DT_INIT_ARRAY = 25,
    DT_FINI_ARRAY = 26,
    DT_INIT_ARRAYSZ = 27,
    DT_FINI_ARRAYSZ = 28,
    DT_RUNPATH = 29,
    DT_FLAGS = 30,
    DT_PREINIT_ARRAY = 32,
    DT_PREINIT_ARRAYSZ = 33,
    DT_RELRSZ = 35,
    DT_RELR = 36,
    DT_ANDROID_REL = 0x6000000F,
    DT_ANDROID_RELA = 0x60000011,
    DT_GNU_HASH = 0x6FFFFEF5,
    DT_VERSYM = 0x6FFFFFF0,
    DT_VERDEF = 0x6FFFFFFC,
    DT_VERNEED = 0x6FFFFFFE,
};

constexpr uint32_t GNU_PROPERTY_X86_ISA_1_NEEDED = 0xC0008002;

/// The numbers that one processor gives to the dynamic relocations that matter here.
struct RelocationTypes {
    uint32_t absolute, copy, glob_dat, jump_slot, relative, irelative, dtpmod, tpoff, tlsdesc;
};
constexpr RelocationTypes x86_64_relocations = {1, 5, 6, 7, 8, 37, 16, 18, 36};
constexpr RelocationTypes i386_relocations = {1, 5, 6, 7, 8, 42, 35, 14, 41};
constexpr RelocationTypes aarch64_relocations = {257,  1024, 1025, 1026, 1027,
                                                 1032, 1028, 1030, 1031};
/// A relative call in code that the loader patches, in an i686 library that is not PIC.
constexpr uint32_t R_386_PC32 = 2;

} // namespace simdwheel::elf
