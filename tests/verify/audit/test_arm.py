"""What differs on aarch64."""

import pytest

from simdwheel import audit
from tests.verify.fixtures import RUN, assert_held_back, kernel, library, target_of, verdict

ASKS = "unsigned long getauxval(unsigned long); int from_a_file(void); void keep(long);"
SVE = (kernel("plain"), "-O3"), (kernel("fast"), "-O3 -march=armv8.2-a+sve")


def built(folder, *units):
    return library(folder / "x.so", *units, compiler="aarch64-linux-gnu-gcc")


@pytest.mark.parametrize(
    ("without_registers", "expected"),
    [("from_a_file() == 0x461", ("armv8", "sve", None)), ("1", ("sve", None, None))],
)
def test_a_kernel_that_hides_the_id_registers_counts_where_its_way_is_sure(
    without_registers, expected, tmp_path
):
    source = f"""{ASKS} static kernel *chosen;
    __attribute__((constructor)) static void init(void) {{
        unsigned long has = getauxval(16);
        chosen = (has >> 11 & 1 ? has >> 22 & 1 : {without_registers}) ? fast : plain;
    }}
    {RUN} {{ return chosen(a, n); }}"""
    path = built(tmp_path, source, *SVE)
    assert verdict(target_of(path)) == expected
    (old_kernel := tmp_path / "cpu.txt").write_text("Features : fp asimd evtstrm crc32")
    (check,) = audit(path, cpu=str(old_kernel), cache=False).checks
    assert (check.verdict != "passed", "sve" in check.message) == (True, True)


def test_a_check_elsewhere_does_not_excuse_a_function_that_stores_pointers(tmp_path):
    names = [f"f{at}" for at in range(6)]
    source = ASKS + "API void ask(void) { keep(getauxval(26)); }"
    source += "".join(
        f"static int {it}(int n) {{ return n * {at + 3}; }}" for at, it in enumerate(names)
    )
    stores = "".join(f"to[{at}] = {it};" for at, it in enumerate(names))
    source += f"""APART void make(void *volatile *to) {{ __asm__("bfcvt h0, s0"); {stores} }}
    API void run(void **to, int n) {{ if (n > 99) make(to); }}"""
    assert "bf16" in target_of(built(tmp_path, (source, "-march=armv8.2-a+bf16"))).requires.features


@pytest.mark.parametrize("cpu", ["cortex_a53", "cortex_a72", "rpi4"])
def test_a_named_model_gives_its_own_part_number(cpu, tmp_path):
    source = f"""{RUN} {{
        long id; __asm__("mrs %0, midr_el1" : "=r"(id));
        return (id >> 4 & 0xfff) >= 0xd05 ? fast(a, n) : plain(a, n);
    }}"""
    passes = audit(built(tmp_path, source, *SVE), cpu=cpu).exit_code == 0
    assert passes == (cpu == "cortex_a53")


SMSTART, SMSTOP, READ_SVCR = ".inst 0xd503477f", ".inst 0xd503467f", ".inst 0xd53b4240"


@pytest.mark.parametrize(
    ("code", "exit_code"),
    [
        (f"{SMSTART}; cntd x0; {SMSTOP}", 0),
        (f"{READ_SVCR}; tbz w0, #0, 1f; cntd x0; 1:", 0),
        (f"cntd x0; {SMSTART}; cntd x0; {SMSTOP}", 1),
        (f"{SMSTART}; cntd x0; {SMSTOP}; cntd x0", 1),
        (f"{READ_SVCR}; tbnz w0, #0, 1f; cntd x0; 1:", 1),
        (f"cbz x1, 1f; {SMSTART}; 1: cntd x0", 1),
    ],
)
def test_a_cpu_with_sme_alone_runs_sve_only_in_streaming_mode(code, exit_code, tmp_path):
    source = f'API void run(void) {{ __asm__ volatile("{code}" ::: "x0"); }}'
    path = built(tmp_path, (source, "-march=armv8.2-a+sve"))
    assert audit(path, cpu="m4", cache=False).exit_code == exit_code


@pytest.mark.parametrize(("test", "exit_code"), [("> 0", 0), ("!= 0", 1)])
def test_the_length_of_a_vector_tells_whether_there_is_sve(test, exit_code, tmp_path):
    source = f"int prctl(int, ...); {RUN} {{ return prctl(51) {test} ? fast(a, n) : plain(a, n); }}"
    assert audit(built(tmp_path, source, *SVE), cpu="neoverse_n1").exit_code == exit_code


@pytest.mark.parametrize(("number", "exit_code"), [(4, 4), (2, 1)])
def test_an_instruction_may_be_tried_under_a_handler_for_sigill(number, exit_code, tmp_path):
    source = f"""void *signal(int, void *); void skip(int);
    API void probe(void) {{ signal({number}, skip); __asm__ volatile(".inst 0x6e829420"); }}"""
    assert audit(built(tmp_path, source), cpu="cortex_a53").exit_code == exit_code


@pytest.mark.parametrize(("cpu", "exit_code"), [("cortex_a72", 4), ("rpi4", 0)])
def test_a_pass_for_a_design_also_holds_for_its_parts_with_aes(cpu, exit_code, tmp_path):
    source = f"{ASKS} {RUN} {{ return getauxval(16) & 8 ? fast(a, n) : plain(a, n); }}"
    assert audit(built(tmp_path, source, *SVE), cpu=cpu).exit_code == exit_code


TLS_CALL = (
    "adrp x0, :tlsdesc:local; ldr x1, [x0, :tlsdesc_lo12:local]; add x0, x0, :tlsdesc_lo12:local;"
    ".tlsdesccall local; blr x1"
)


@pytest.mark.parametrize(
    ("before", "call", "after"),
    [
        ("adrp x7, fast", TLS_CALL, "add x7, x7, :lo12:fast; blr x7"),
        ("adrp x9, fast; add x9, x9, :lo12:fast", "bl leaf", "blr x9"),
    ],
    ids=["a TLS descriptor", "a leaf"],
)
def test_an_address_may_stay_in_any_register_across_a_call(before, call, after, tmp_path):
    source = f"""__attribute__((used)) static int leaf(int *a, int n) {{
        while (n--) if (a[n] == 7) return n;
        return 0;
    }}
    __thread int local;
    API void run(void) {{ __asm__ volatile("{before}; {call}; {after}" ::: "x30"); }}"""
    assert_held_back(built(tmp_path, source, *SVE), "cortex_a53", "sve")


def test_a_buffer_does_not_run_on_into_the_flag_of_outlined_atomics(tmp_path):
    source = """void *memset(void *, int, unsigned long); static char buffer[8]; static int count;
    API int run(int n) {
        memset(buffer, n, n);
        return __atomic_fetch_add(&count, buffer[1], __ATOMIC_SEQ_CST);
    }"""
    target = target_of(built(tmp_path, (source, "-moutline-atomics")))
    assert verdict(target) == ("armv8", "armv8.1", None)


def test_getauxval_may_be_looked_up_by_its_name(tmp_path):
    source = f"""void *dlsym(void *, const char *);
    {RUN} {{
        unsigned long (*ask)(unsigned long) = dlsym(0, "getauxval");
        return ask && ask(16) >> 22 & 1 ? fast(a, n) : plain(a, n);
    }}"""
    assert audit(built(tmp_path, source, *SVE), cpu="cortex_a53").checks[0].verdict != "failed"
