"""Shapes of code from published libraries, each of which can mislead the analysis."""

import subprocess
from pathlib import Path

import pytest

from simdwheel import audit
from tests.verify.audit.twins import assert_passes
from tests.verify.fixtures import (
    GUARDED,
    KERNELS,
    ON_LOADING,
    RUN,
    V3,
    V4,
    assert_dispatched,
    assert_held_back,
    kernel,
    library,
    target_of,
    verdict,
    wheel,
)

DISPATCHED = ("sse2", "avx2", None)
HIDDEN = '__attribute__((visibility("hidden")))'
FLAG = f"{HIDDEN} int flag; {ON_LOADING} {{ flag = HAS_AVX2; }}"


def audited(folder, *units):
    return target_of(library(folder / "x.so", *units))


def assembly(*functions):
    """Each is a name and its body, with an unwind entry of its own."""
    parts = (
        f".type {name}, @function; {name}: .cfi_startproc; {body}; .cfi_endproc;"
        for name, body in functions
    )
    return f'__asm__(".text; {" ".join(parts)}");'


def test_answers_behind_a_pointer_that_a_setter_can_move(tmp_path):
    source = f"""static char found[64], none[64], *current = found;
    {ON_LOADING} {{ found[11] = HAS_AVX2; }}
    API void optimise(int yes) {{ current = yes ? found : none; }}
    __attribute__((noipa)) int has(int feature) {{ return current[feature]; }}
    {RUN} {{ return has(11) ? fast(a, n) : plain(a, n); }}"""
    assert_dispatched(audited(tmp_path, source, *KERNELS))


def test_an_address_that_is_left_in_a_register_is_no_result(tmp_path):
    body = "lea fast(%rip), %rax; cmp %rax, (%rdi); jne 1f; movl $1, 8(%rdi); 1: ret"
    asks = "mov flag(%rip), %ecx;"
    source = f"{HIDDEN} void compare(void *); API int note(int *p) {{ compare(p); return p[9]; }}"
    target = audited(
        tmp_path, assembly(("compare", asks + body)) + FLAG + source + GUARDED, *KERNELS
    )
    assert (verdict(target), target.rules) == (DISPATCHED, ())


def test_assembly_that_jumps_past_the_start_of_a_function_with_its_answer(tmp_path):
    load = "mov flag(%rip), %r10d;"
    code = assembly(
        ("first", f"{load} jmp .Linner"),
        ("second", f"{load} .Linner: test %r10d, %r10d; jnz fast; jmp plain"),
    )
    source = f"""{FLAG} {HIDDEN} kernel first, second;
    {RUN} {{ return first(a, n) + second(a, n); }}"""
    target = audited(tmp_path, code + source, *KERNELS)
    assert (verdict(target), target.rules) == (DISPATCHED, ())


def test_a_function_whose_unwind_entry_begins_after_its_endbr64(tmp_path):
    late = '__asm__(".text; late: endbr64; .cfi_startproc; jmp fast; .cfi_endproc");'
    source = f"{HIDDEN} kernel late; {RUN} {{ return late(a, n); }}"
    assert audited(tmp_path, late + source, KERNELS[1]).requires.level == "avx2"


def test_an_index_that_is_made_from_the_answer_by_a_function_that_is_not_followed(tmp_path):
    source = f"""void index_for(int, int *); static int row; kernel idle;
    APART static int wrapper(const int *a, int n) {{ return idle(a, n) + 1; }}
    static kernel *const table[] = {{plain, wrapper}};
    {ON_LOADING} {{ int found; index_for(HAS_AVX2, &found); row = found; }}
    {RUN} {{ return table[row](a, n); }}"""
    idle = "int idle(const int *a, int n) { return *(double *)a * n; }", V3
    assert audited(tmp_path, source, KERNELS[0], idle).requires.level == "sse2"


def test_a_check_of_avx_does_not_vouch_for_aes(tmp_path):
    code = assembly(
        ("older", "aesenc %xmm0, %xmm1; ret"), ("newer", "vaesenc %xmm0, %xmm1, %xmm2; ret")
    )
    source = f"""{HIDDEN} kernel older, newer; void keep(int);
    API void make(void) {{ keep(cpuid(1, 2)); }}
    APART int either(int *a) {{ return HAS_AVX ? newer(a, 1) : older(a, 2); }}
    API int run(int *a, int flag) {{ return flag ? either(a) + 1 : 0; }}"""
    assert "aes" in audited(tmp_path, code + source).requires.features


@pytest.mark.parametrize("asks", ["", "API int has_avx512(void) { return cpuid(7, 1) >> 16 & 1; }"])
def test_code_that_nothing_refers_to_is_unreachable(asks, tmp_path):
    widest = kernel("widest"), f"-O3 {V4} -mprefer-vector-width=512"
    target = audited(tmp_path, GUARDED + asks, *KERNELS, widest)
    assert (target.requires.level, target.unresolved, target.rules) == ("sse2", (), ())


def test_where_a_python_file_lies_does_not_depend_on_the_cpu(tmp_path):
    module = "int a[64], n = 64; API void *PyInit__core(void) { n = fast(a, n); return a; }"
    python = "import os\nif os.path.splitext(__file__)[0].endswith('a'):\n from . import _core\n"
    files = {"x/_core.abi3.so": library(tmp_path / "x.so", module, KERNELS[1]), "x/a.py": python}
    assert target_of(wheel(tmp_path, files)).requires.level == "avx2"


def test_a_handler_that_rejoins_the_code_that_the_check_refused(tmp_path):
    source = """extern "C" { kernel fast; void warn(void); }
    APART static void need() { if (!HAS_AVX2) throw 1; }
    extern "C" API int run(const int *a, int n) {
        try { need(); } catch (int) { HANDLER; }
        return fast(a, n);
    }"""
    for handler, doubt in (("warn()", "avx2"), ("return 0", None)):
        text = source.replace("HANDLER", handler).replace("fast", "wide")
        units = (text, "-x c++"), (kernel("wide"), f"-O3 {V3}")
        target = target_of(library(tmp_path / "x.so", *units, link="-s -lstdc++"))
        assert verdict(target)[::2] == ("sse2", doubt)


@pytest.mark.parametrize("flags", ["-mstringop-strategy=rep_8byte", "-mstringop-strategy=libcall"])
def test_a_long_fill_wipes_the_answer(flags, tmp_path):
    source = f"""static struct {{ int more[400], slow; }} state;
    {ON_LOADING} {{ state.slow = !HAS_AVX2; }}
    {RUN} {{
        __builtin_memset(&state, 0, sizeof state);
        __asm__ volatile("" :: "r"(&state) : "memory");
        return state.slow ? plain(a, n) : fast(a, n);
    }}"""
    assert audited(tmp_path, (source, flags), *KERNELS).requires.level == "avx2"


@pytest.mark.parametrize("beside", ["", "API int has_sse4(void) { return cpuid(1, 2) >> 20 & 1; }"])
def test_a_probe_that_catches_the_signal_is_a_check(beside, tmp_path):
    source = f"""#include <setjmp.h>
    #include <signal.h>
    static sigjmp_buf back;
    static void caught(int number) {{ siglongjmp(back, 1); }}
    APART static int works(void) {{
        signal(SIGILL, caught);
        if (sigsetjmp(back, 1)) return 0;
        __asm__ volatile("vpaddd %ymm0, %ymm0, %ymm0");
        return 1;
    }}
    {RUN} {{ return works() ? fast(a, n) : plain(a, n); }} {beside}"""
    assert audited(tmp_path, source, *KERNELS).requires.level == "sse2"


def test_a_getter_that_returns_the_answers_or_null(tmp_path):
    source = f"""static struct {{ int size, wide; }} config; int started(int);
    {ON_LOADING} {{ config.wide = HAS_AVX2; }}
    __attribute__((noipa)) int *get(void) {{
        return started(1) && started(2) && started(3) ? &config.size : 0;
    }}
    {RUN} {{ return get()[1] ? fast(a, n) : plain(a, n); }}"""
    target = audited(tmp_path, source, *KERNELS)
    assert (verdict(target), target.rules) == (DISPATCHED, ())


@pytest.mark.parametrize("listed", ["fast", "wrapper"])
def test_a_table_of_named_kernels_or_their_wrappers_requires_nothing(listed, tmp_path):
    source = f"""API int has(void) {{ return HAS_AVX2; }}
    static int wrapper(const int *a, int n) {{ return n > 3 ? fast(a, n) + fast(a, 3) : 0; }}
    static const struct {{ const char *name; kernel *run; long needs; }} list[] = {{
        {{"wide", {listed}, 2}}, {{"plain", plain, 0}}
    }};
    API int run(int *a, int n, int row) {{ return list[row].run(a, n); }}"""
    target = audited(tmp_path, source, *KERNELS)
    assert target.requires.level == "sse2"


def test_a_pointer_that_is_not_aligned(tmp_path):
    source = f"""static kernel first; kernel older;
    static struct __attribute__((packed, aligned(8))) {{ int n; kernel *run; }} slot = {{1, first}};
    static int first(const int *a, int n) {{ slot.run = HAS_AVX2 ? fast : older; return 0; }}
    {RUN} {{ return slot.run(a, n); }}"""
    older = kernel("older"), "-O3 -mavx"
    assert verdict(audited(tmp_path, source, KERNELS[1], older)) == ("avx", "avx2", None)


def test_a_switch_whose_table_was_loaded_long_before(tmp_path):
    filler = "call plain;" + "cltd;" * 2400 + "call plain;"
    body = f"push %rbx; lea .Lrows(%rip), %rbx; {filler} mov flag(%rip), %edx; call plain;"
    body += "call plain; movslq (%rbx, %rax, 4), %rax; add %rbx, %rax; jmp *%rax;"
    body += ".Lcase: vpaddd %ymm0, %ymm1, %ymm2; pop %rbx; ret;"
    body += ".pushsection .rodata; .Lrows: .long .Lcase - .Lrows; .popsection"
    source = f"{FLAG} {HIDDEN} kernel long_one; {RUN} {{ return long_one(a, n); }}"
    target = audited(tmp_path, assembly(("long_one", body)) + source, KERNELS[0])
    assert "avx2" in verdict(target)[::2]


@pytest.mark.parametrize("count", [2000, 2001, 2002])
def test_an_instruction_after_a_long_unrolled_loop(count, tmp_path):
    body = "add $1, %ecx;" * count + "vzeroupper; ret"
    source = f"{HIDDEN} kernel unrolled; {RUN} {{ return unrolled(a, n); }}"
    assert audited(tmp_path, assembly(("unrolled", body)) + source).requires.level == "avx"


def test_a_dispatcher_that_was_itself_built_for_avx2(tmp_path):
    others = "".join(
        f"APART int step{n}(const int *a, int n) {{ return a[{n}]; }}" for n in range(3)
    )
    source = f"""{others} void keep(int); void install(kernel **); static kernel *table[4];
    API void make(void) {{ keep(HAS_AVX2); }}
    {RUN} {{ if (n > 999) install(table); return table[n & 3](a, n); }}"""
    installer = """kernel step0, step1, step2; APART void install(kernel **to) {
        kernel *last = HAS_AVX2 ? fast : plain;
        typedef long four __attribute__((vector_size(32), aligned(8)));
        *(four *)to = (four){(long)step0, (long)step1, (long)step2, (long)last};
    }"""
    installer = f"#pragma GCC visibility push(hidden)\nkernel step0, step1, step2;\n{installer}", V3
    assert audited(tmp_path, installer, source, *KERNELS).requires.level == "avx2"


def test_an_answer_that_an_unknown_function_may_replace_is_in_doubt(tmp_path):
    source = f"""static int level; int setting(void);
    {ON_LOADING} {{ int given = setting(); level = given > 7 ? setting() : HAS_AVX2; }}
    {RUN} {{ return level ? fast(a, n) : plain(a, n); }}"""
    assert verdict(audited(tmp_path, source, *KERNELS)) == ("sse2", None, "avx2")


def test_a_table_of_answers_in_code_at_a_fixed_address(tmp_path):
    source = f"""char found[64]; APART void init(void) {{ found[11] = HAS_AVX2; }}
    APART int has(int feature) {{ return found[feature]; }}
    APART int choose(const int *a, int n) {{ return has(11) ? fast(a, n) : plain(a, n); }}
    {RUN} {{ init(); return choose(a, n) + 1; }}"""
    compiler, link = "clang --target=i686-pc-windows-msvc", "-fuse-ld=lld -nostdlib -Wl,-noentry"
    path = library(tmp_path / "x.dll", source, *KERNELS, compiler=compiler, link=link)
    assert verdict(target_of(path)) == DISPATCHED


@pytest.mark.parametrize("before", ["", "call plain;" + "cltd;" * 2400 + "call plain;"], ids=len)
def test_the_address_of_an_answer_that_is_spilled_beside_a_buffer(before, tmp_path):
    body = f"sub $136, %rsp; {before} lea flag(%rip), %rax; mov %rax, 96(%rsp); mov %rsp, %rdi;"
    body += "call fill@PLT; mov 96(%rsp), %rax; add $136, %rsp; cmpl $0, (%rax); jz plain; jmp fast"
    source = f"{FLAG} {HIDDEN} kernel spilling; {RUN} {{ return spilling(a, n); }}"
    assert verdict(audited(tmp_path, assembly(("spilling", body)) + source, *KERNELS)) == DISPATCHED


def test_a_first_use_stub_that_runs_on_into_the_dispatcher(tmp_path):
    code = """__asm__(".text; .type first, @function; first: call choose;"
    ".type dispatch, @function; dispatch: jmp *slot(%rip);"
    ".type choose, @function; choose: push %rbx; mov $1, %eax; cpuid; pop %rbx;"
    "lea plain(%rip), %rax; lea fast(%rip), %rdx; test $0x100000, %ecx; cmovnz %rdx, %rax;"
    "mov %rax, slot(%rip); ret; .data; slot: .quad first; .text");"""
    source = f"{code} {HIDDEN} kernel dispatch; {RUN} {{ return dispatch(a, n) + 1; }}"
    assert audited(tmp_path, source, *KERNELS).requires.level == "avx2"


@pytest.mark.parametrize(
    ("test", "expected"), [("ask(7).b >> 5", DISPATCHED), ("ask(1).c >> 28", ("avx2", None, None))]
)
def test_a_long_check_that_returns_a_struct_and_leaves_cpuid_to_a_leaf(test, expected, tmp_path):
    source = f"""typedef struct {{ unsigned a, b, c, d; }} leaf;
    typedef struct {{ int wide, rest[15]; }} features;
    APART leaf ask(int number) {{
        leaf it;
        __asm__("cpuid" : "=a"(it.a), "=b"(it.b), "=c"(it.c), "=d"(it.d) : "a"(number), "c"(0));
        return it;
    }}
    APART features describe(void) {{
        __asm__ volatile(".rept 3000; cld; .endr");
        return (features){{{test} & 1}};
    }}
    static features found; {ON_LOADING} {{ found = describe(); }}
    {RUN} {{ return found.wide ? fast(a, n) : plain(a, n); }}"""
    target = audited(tmp_path, source, *KERNELS)
    assert (verdict(target), target.rules) == (expected, ())


@pytest.mark.parametrize(("asked", "expected"), [(1, DISPATCHED), (0, ("avx2", None, None))])
def test_a_check_that_is_looked_up_in_a_table(asked, expected, tmp_path):
    source = f"""int avx(void) {{ return HAS_AVX; }} int avx2(void) {{ return HAS_AVX2; }}
    int (*checks[])(void) = {{avx, avx2, 0}};
    __attribute__((noipa)) int has(int feature) {{
        __asm__ volatile(".rept 40; cld; .endr");
        return checks[feature] ? checks[feature]() : 0;
    }}
    {RUN} {{ return has({asked}) ? fast(a, n) : plain(a, n); }}"""
    target = audited(tmp_path, source, *KERNELS)
    assert (verdict(target), target.rules) == (expected, ())


def test_an_odd_address_among_arm_code_begins_no_function(tmp_path):
    code = """__asm__(".arch armv8.1-a; .text; nop; 1: swp w0, w0, [x1]; swp w0, w0, [x1]; ret;"
    ".data; .balign 8; .quad 1b + 3; .text");"""
    path = library(tmp_path / "x.so", code, compiler="aarch64-linux-gnu-gcc")
    (binary,) = target_of(path).binaries
    (function,) = binary.functions
    assert (function.address % 4, function.instructions) == (0, {"armv8.1": 2})


@pytest.mark.slow
def test_the_c_library_with_its_loader_is_analysed_to_the_end(tmp_path):
    """Its checks reach so much code that the analysis may use up its budget."""
    files = {}
    for name in ("libc.so.6", "ld-linux-x86-64.so.2"):
        found = subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True)
        files[name] = Path(found.strip())
    (target,) = audit(wheel(tmp_path, files), cpu="nehalem").targets
    assert (target.errors, len(target.binaries)) == ((), 2)


@pytest.mark.parametrize("is_redirected", [False, True])
def test_an_answer_that_is_read_through_a_slot_after_a_buffer(is_redirected, tmp_path):
    """On Windows, rustc reaches the variables of another crate so."""
    source = f"""int puts(const char *);
    static int wide, always = 1;
    static struct {{ char message[16]; int *volatile slot; }} data = {{"hello", &wide}};
    {ON_LOADING} {{ wide = HAS_AVX2; }}
    API void greet(void) {{ puts(data.message); {"data.slot = &always;" * is_redirected} }}
    {RUN} {{ return *data.slot ? fast(a, n) : plain(a, n); }}"""
    path = library(tmp_path / "x.so", source, *KERNELS)
    if is_redirected:
        assert_held_back(path, "sandybridge")
    else:
        assert_passes(path)


def test_a_check_that_no_judged_cpu_passes_still_gives_an_answer(tmp_path):
    """As OpenSSL's for VIA's PadLock, whose flags lie after a buffer."""
    source = f"""char *getcwd(char *, unsigned long);
    static struct {{ char name[16]; volatile int use_cipher, use_random; }} engine;
    __attribute__((noipa)) static int capabilities(void) {{
        return cpuid(0, 1) == 0x746e6543 ? cpuid(0xC0000001, 3) : 0;
    }}
    {ON_LOADING} {{
        engine.use_cipher = (capabilities() & 0xC0) == 0xC0;
        engine.use_random = 0;
        getcwd(engine.name, sizeof engine.name);
    }}
    {RUN} {{ return engine.use_cipher || engine.use_random ? fast(a, n) : plain(a, n); }}"""
    assert_passes(library(tmp_path / "x.so", source, *KERNELS))


def test_a_check_within_a_cipher_is_not_its_guard_if_both_ways_need_more(tmp_path):
    """OpenSSL's stitched ciphers check for AVX, and only a registry keeps out CPUs without AES."""
    source = f"""int rand(void);
    static int is_capable[8];
    static kernel *ciphers[8];
    __attribute__((noipa)) static int other(const int *a, int n) {{ return plain(a, n) + 1; }}
    static int cipher(const int *a, int n) {{
        if (n > 9) return fast(a + 1, n) + 2;
        return (HAS_AVX ? fast(a, n) : other(a, n)) ^ 3;
    }}
    {ON_LOADING} {{
        int slot = rand() % 8;
        is_capable[slot] = HAS_AVX2;
        ciphers[slot] = cipher;
    }}
    {RUN} {{ return is_capable[n % 8] ? ciphers[n % 8](a, n) : plain(a, n); }}"""
    report = audit(library(tmp_path / "x.so", source, *KERNELS), cpu="sandybridge", cache=False)
    assert not report.targets[0].requires.features
    assert report.checks[0].verdict != "failed"
