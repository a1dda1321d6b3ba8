// What each x86 mnemonic means to the lifter.
#include <unordered_map>

#include "x86/lifter.h"

namespace simdwheel::x86 {
namespace {

using enum Opcode;

struct NamedSemantics {
    /// With spaces between them. Each also stands for its VEX form, which begins with v.
    std::string_view mnemonics;
    Semantics semantics;
};

constexpr NamedSemantics named_semantics[] = {
    {"nop reservednop endbr32 endbr64 pause lfence sfence mfence rdsspd rdsspq cld vzeroupper",
     {Meaning::Nothing}},
    {"mov movzx movnti", {Meaning::Move}},
    {"movsx movsxd", {Meaning::MoveSigned}},
    {"lea", {Meaning::LoadAddress}},
    {"xchg", {Meaning::Exchange}},
    {"xadd", {Meaning::ExchangeAdd}},
    {"cmpxchg", {Meaning::CompareExchange}},
    {"push", {Meaning::Push}},
    {"pop", {Meaning::Pop}},
    {"leave", {Meaning::Leave}},
    {"pushfd pushfq", {Meaning::PushFlags}},
    {"popfd popfq", {Meaning::PopFlags}},
    {"add", {Meaning::Arithmetic, Add}},
    {"sub", {Meaning::Arithmetic, Subtract}},
    {"and", {Meaning::Arithmetic, And}},
    {"or", {Meaning::Arithmetic, Or}},
    {"xor", {Meaning::Arithmetic, Xor}},
    {"adc", {Meaning::WithCarry, Add}},
    {"sbb", {Meaning::WithCarry, Subtract}},
    {"cmp", {Meaning::Compare}},
    {"test", {Meaning::Test}},
    {"inc", {Meaning::Step, Add}},
    {"dec", {Meaning::Step, Subtract}},
    {"neg", {Meaning::Negate}},
    {"not", {Meaning::Not}},
    {"imul", {Meaning::Multiply}},
    {"div", {Meaning::Divide}},
    {"shl sal", {Meaning::Shift, ShiftLeft}},
    {"shr", {Meaning::Shift, ShiftRight}},
    {"sar", {Meaning::Shift, ShiftRightSigned}},
    {"rol", {Meaning::Shift, RotateLeft}},
    {"ror rorx", {Meaning::RotateRight, RotateLeft}},
    {"shlx", {Meaning::FlaglessShift, ShiftLeft}},
    {"shrx", {Meaning::FlaglessShift, ShiftRight}},
    {"sarx", {Meaning::FlaglessShift, ShiftRightSigned}},
    {"shld", {Meaning::DoubleShift, ShiftLeft}},
    {"shrd", {Meaning::DoubleShift, ShiftRight}},
    {"andn", {Meaning::AndNot}},
    {"bt", {Meaning::BitTest}},
    {"bts", {Meaning::BitTest, Or}},
    {"btr", {Meaning::BitTest, And}},
    {"btc", {Meaning::BitTest, Xor}},
    {"bsf", {Meaning::BitScan, CountTrailingZeros}},
    {"bsr", {Meaning::BitScan, CountLeadingZeros}},
    {"tzcnt", {Meaning::Count, CountTrailingZeros}},
    {"lzcnt", {Meaning::Count, CountLeadingZeros}},
    {"popcnt", {Meaning::Count, PopulationCount}},
    {"bswap", {Meaning::Count, SwapBytes}},
    {"cbw", {Meaning::WidenAccumulator, Nothing, 2}},
    {"cwde", {Meaning::WidenAccumulator, Nothing, 4}},
    {"cdqe", {Meaning::WidenAccumulator, Nothing, 8}},
    {"cdq", {Meaning::SignToData, Nothing, 4}},
    {"cqo", {Meaning::SignToData, Nothing, 8}},
    {"movsb movsw movsq", {Meaning::CopyString}},
    {"cmpsb", {Meaning::CompareString}},
    {"stosb stosw stosd stosq", {Meaning::FillString}},
    {"cpuid", {Meaning::Cpuid}},
    {"xgetbv", {Meaning::Xgetbv}},
    {"syscall", {Meaning::SystemCall}},
    {"int", {Meaning::Interrupt}},
    {"jrcxz jecxz", {Meaning::BranchIfCounterZero}},

    {"movaps movups movapd movupd movdqa movdqu movntdq movntps lddqu vmovdqa32 vmovdqa64 "
     "vmovdqu8 vmovdqu16 vmovdqu32 vmovdqu64",
     {Meaning::MoveVector}},
    {"movd", {Meaning::MoveScalar, Nothing, 4}},
    {"movq", {Meaning::MoveScalar, Nothing, 8}},
    {"movss", {Meaning::MoveFloat, Nothing, 4}},
    {"movsd", {Meaning::MoveFloat, Nothing, 8}},
    {"movlps movlpd", {Meaning::MoveHalf, Nothing, 0}},
    {"movhps movhpd", {Meaning::MoveHalf, Nothing, 1}},
    {"movhlps", {Meaning::MoveBetweenHalves}},
    {"pand andps andpd vpandd vpandq", {Meaning::Elementwise, And, 8}},
    {"por orps orpd vpord vporq", {Meaning::Elementwise, Or, 8}},
    {"pxor xorps xorpd vpxord vpxorq", {Meaning::Elementwise, Xor, 8}},
    {"pandn andnps andnpd", {Meaning::VectorAndNot}},
    {"paddb", {Meaning::Elementwise, Add, 1}},
    {"paddd", {Meaning::Elementwise, Add, 4}},
    {"paddq", {Meaning::Elementwise, Add, 8}},
    {"psubd", {Meaning::Elementwise, Subtract, 4}},
    {"pmullw", {Meaning::Elementwise, Multiply, 2}},
    {"pmulld", {Meaning::Elementwise, Multiply, 4}},
    {"pcmpeqb", {Meaning::Elementwise, EqualMask, 1}},
    {"pcmpeqw", {Meaning::Elementwise, EqualMask, 2}},
    {"pcmpeqd", {Meaning::Elementwise, EqualMask, 4}},
    {"pcmpeqq", {Meaning::Elementwise, EqualMask, 8}},
    {"pcmpgtb", {Meaning::Elementwise, GreaterMask, 1}},
    {"pcmpgtd", {Meaning::Elementwise, GreaterMask, 4}},
    {"vpsllvd", {Meaning::Elementwise, ShiftLeft, 4}},
    {"vpsrlvd", {Meaning::Elementwise, ShiftRight, 4}},
    {"psllw", {Meaning::VectorShift, ShiftLeft, 2}},
    {"pslld", {Meaning::VectorShift, ShiftLeft, 4}},
    {"psllq", {Meaning::VectorShift, ShiftLeft, 8}},
    {"psrlw", {Meaning::VectorShift, ShiftRight, 2}},
    {"psrld", {Meaning::VectorShift, ShiftRight, 4}},
    {"psrlq", {Meaning::VectorShift, ShiftRight, 8}},
    {"psraw", {Meaning::VectorShift, ShiftRightSigned, 2}},
    {"psrad", {Meaning::VectorShift, ShiftRightSigned, 4}},
    {"pslldq", {Meaning::ShiftBytes, ShiftLeft}},
    {"psrldq", {Meaning::ShiftBytes, ShiftRight}},
    {"punpcklbw", {Meaning::UnpackLow, Nothing, 1}},
    {"punpcklwd", {Meaning::UnpackLow, Nothing, 2}},
    {"punpckldq unpcklps", {Meaning::UnpackLow, Nothing, 4}},
    {"punpcklqdq unpcklpd movlhps", {Meaning::UnpackLow, Nothing, 8}},
    {"punpckhbw", {Meaning::UnpackHigh, Nothing, 1}},
    {"punpckhwd", {Meaning::UnpackHigh, Nothing, 2}},
    {"punpckhdq unpckhps", {Meaning::UnpackHigh, Nothing, 4}},
    {"punpckhqdq unpckhpd", {Meaning::UnpackHigh, Nothing, 8}},
    {"pshufd", {Meaning::ShuffleDwords}},
    {"pshuflw", {Meaning::ShuffleWords, Nothing, 0}},
    {"pshufhw", {Meaning::ShuffleWords, Nothing, 1}},
    {"shufps", {Meaning::ShuffleFloats, Nothing, 4}},
    {"shufpd", {Meaning::ShuffleFloats, Nothing, 8}},
    {"packsswb", {Meaning::Pack, SaturateSigned, 2}},
    {"packssdw", {Meaning::Pack, SaturateSigned, 4}},
    {"packuswb", {Meaning::Pack, SaturateUnsigned, 2}},
    {"packusdw", {Meaning::Pack, SaturateUnsigned, 4}},
    {"pmovzxbd", {Meaning::Widen, Nothing, 4}},
    {"vpbroadcastd vbroadcastss", {Meaning::Broadcast, Nothing, 4}},
    {"vpbroadcastq movddup", {Meaning::Broadcast, Nothing, 8}},
    {"pinsrb", {Meaning::InsertElement, Nothing, 1}},
    {"pinsrw", {Meaning::InsertElement, Nothing, 2}},
    {"pinsrd", {Meaning::InsertElement, Nothing, 4}},
    {"pinsrq", {Meaning::InsertElement, Nothing, 8}},
    {"pextrb", {Meaning::ExtractElement, Nothing, 1}},
    {"pextrw", {Meaning::ExtractElement, Nothing, 2}},
    {"pextrd", {Meaning::ExtractElement, Nothing, 4}},
    {"pextrq", {Meaning::ExtractElement, Nothing, 8}},
    {"vinserti128 vinsertf128", {Meaning::InsertHalf}},
    {"vextracti128 vextractf128", {Meaning::ExtractHalf}},
};

} // namespace

std::vector<Semantics> semantics_of_all_forms() {
    std::unordered_map<std::string_view, Semantics> by_mnemonic;
    for (const NamedSemantics& entry : named_semantics) {
        for (std::string_view rest = entry.mnemonics; !rest.empty();) {
            const size_t end = std::min(rest.find(' '), rest.size());
            by_mnemonic[rest.substr(0, end)] = entry.semantics;
            rest.remove_prefix(std::min(end + 1, rest.size()));
        }
    }
    std::vector<Semantics> all;
    for (const Form& form : all_forms()) {
        const std::string_view mnemonic = form.mnemonic;
        auto found = by_mnemonic.find(mnemonic);
        if (found == by_mnemonic.end() && mnemonic[0] == 'v')
            found = by_mnemonic.find(mnemonic.substr(1));
        Semantics semantics = found == by_mnemonic.end() ? Semantics() : found->second;
        const bool is_two_byte = form.encoding == Encoding::Legacy && form.map == 1;
        if (is_two_byte && form.opcode >> 4 == 4) semantics = {Meaning::MoveIf};
        if (is_two_byte && form.opcode >> 4 == 9) semantics = {Meaning::SetIf};
        if (mnemonic == "movsd" && form.map == 0) semantics = {Meaning::CopyString};
        if (form.operand(0).kind == '-' && form.operand(0).place == Place::Reg) semantics = {};
        if (form.operand(1).kind == '-' && form.operand(1).place == Place::Reg) semantics = {};
        all.push_back(semantics);
    }
    return all;
}

} // namespace simdwheel::x86
