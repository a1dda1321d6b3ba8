"""What MSVC and its C runtime put between a CPU check and the code that it guards."""

import subprocess

import pytest

from tests.support import need
from tests.verify.fixtures import KERNELS, RUN, library, target_of, verdict

DISPATCHED, REQUIRED = ("sse2", "avx2", None), ("avx2", None, None)
BOTH_WAYS = pytest.mark.parametrize(
    ("check", "expected"), [("HAS_AVX2", DISPATCHED), ("!HAS_AVX2", REQUIRED)]
)


def audited(folder, *units, imports=""):
    need("llvm-dlltool")
    (folder / "system.def").write_text(
        "\n".join(["LIBRARY system.dll", "EXPORTS", *imports.split()])
    )
    command = ["llvm-dlltool", "-m", "i386:x86-64", "-d", "system.def", "-l", "system.lib"]
    subprocess.run(command, cwd=folder, check=True)
    link = f"-fuse-ld=lld -nostdlib -Wl,-noentry {folder / 'system.lib'}"
    compiler = "clang --target=x86_64-pc-windows-msvc"
    return target_of(library(folder / "x.dll", *units, compiler=compiler, link=link))


@BOTH_WAYS
def test_an_answer_outlasts_the_check_of_the_stack_cookie(check, expected, tmp_path):
    runtime = """long long __security_cookie = 1; void report(void);
    __asm__(".globl __security_check_cookie; __security_check_cookie:"
    "cmp __security_cookie(%rip), %rcx; .byte 0xf2; jne 2f; rol $16, %rcx; test $0xffff, %cx;"
    ".byte 0xf2; jne 1f; .byte 0xf2; ret; 1: ror $16, %rcx; 2: jmp report");"""
    # Unlike clang, MSVC sets the result before it calls the check.
    source = f"""APART int ask(void) {{ return {check}; }} int detect(void);
    __asm__("detect: sub $40, %rsp; call ask; mov __security_cookie(%rip), %rcx;"
    "call __security_check_cookie; add $40, %rsp; ret");
    {RUN} {{ return detect() ? fast(a, n) : plain(a, n); }}"""
    target = audited(tmp_path, source, runtime, *KERNELS, imports="report")
    assert (verdict(target), target.rules) == (expected, ())


@BOTH_WAYS
@pytest.mark.parametrize(
    "is_set",
    [
        'GetEnvironmentVariableW(L"CPU", text, 8)',
        '!getenv_s(&size, text, 8, "CPU") && size',
        '!getenv_s(&size, text, 8, "CPU") && text[0]',
    ],
)
def test_no_environment_variable_overrides_a_check(is_set, check, expected, tmp_path):
    source = f"""int GetEnvironmentVariableW(), getenv_s(); {RUN} {{
        char text[16]; long long size;
        return {check} | ({is_set}) ? fast(a, n) : plain(a, n);
    }}"""
    target = audited(tmp_path, source, *KERNELS, imports="GetEnvironmentVariableW getenv_s")
    assert (verdict(target), target.rules) == (expected, ())


@BOTH_WAYS
@pytest.mark.parametrize("filler", [0, 1200])
def test_switches_whose_tables_adjoin_in_data(filler, check, expected, tmp_path):
    def switch(table):
        return f"mov {table}@IMGREL(%r10, %rdx, 4), %eax; add %r10, %rax; jmp *%rax;"

    code = f""".seh_proc copy; copy: .seh_endprologue;
    lea __ImageBase(%rip), %r10; mov %edx, %edx; cmp $1, %edx; ja 1f; {switch("few")}
    none: ret; one: mov (%rcx), %eax; ret;
    1: .rept {filler}; cld; .endr; test %r8, %r8; jz 2f; 2: cmpl $0, flag(%rip); jz 3f;
    and $1, %edx; {switch("many")}
    even: vpaddd %ymm0, %ymm1, %ymm0; odd: vpaddd %ymm0, %ymm2, %ymm0; 3: ret; .seh_endproc;
    .section .rdata, \\"dr\\"; few: .long none@IMGREL, one@IMGREL;
    many: .long even@IMGREL, odd@IMGREL; .text""".replace("\n", "")
    source = f"""int flag; kernel copy; __asm__("{code}");
    {RUN} {{ flag = {check}; return copy(a, n) + 1; }}"""
    assert verdict(audited(tmp_path, source)) == expected
