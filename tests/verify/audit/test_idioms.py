"""Ways in which published libraries keep the CPU's answer, each with a twin that crashes.

test_heap.py has those that keep it in an object of C.
"""

import subprocess

import pytest

from simdwheel import audit
from tests.support import need
from tests.verify.audit.twins import assert_crashes_and_is_held_back, assert_passes, built
from tests.verify.binary.test_formats import MACHO, PE, cross
from tests.verify.fixtures import KERNELS, ON_LOADING, assert_held_back, library, target_of

THREAD_LOCAL = """
    static _Thread_local int tier = -1;
    APART static void find_tier(void) { if (tier < 0) tier = CHECK ? 6 : 2; }
    API int demo(void) { find_tier(); return tier & 4 ? fast(samples, 64) : plain(samples, 64); }"""
X86_PROGRAMS = {
    "a global": f"""
        static int wide;
        {ON_LOADING} {{ wide = CHECK; }}
        API int demo(void) {{ return wide ? fast(samples, 64) : plain(samples, 64); }}""",
    "a thread-local, as in libjpeg-turbo": THREAD_LOCAL,
    "a flag that an old CPU leaves at zero, as in FFTW": """
        static char has_asked, is_wide;
        OPAQUE static int wide(void) {
            if (has_asked) return is_wide;
            if (CHECK) is_wide = 1;
            has_asked = 1;
            return is_wide;
        }
        API int demo(void) { return wide() ? fast(samples, 64) : plain(samples, 64); }""",
    "an answer that the first thread publishes, as in ring": """
        static unsigned long features;
        OPAQUE static void ask(void) { __sync_val_compare_and_swap(&features, 0, 2 | CHECK); }
        API int demo(void) {
            if (!features) ask();
            return features & 1 ? fast(samples, 64) : plain(samples, 64);
        }""",
    "a context on the stack, as in zstd": """
        struct context { long calls; int wide; char buffer[600]; };
        OPAQUE static int pump(struct context *context) {
            context->calls++;
            return context->wide ? fast(samples, 64) : plain(samples, 64);
        }
        static int (*volatile start)(struct context *) = pump;
        API int demo(void) {
            struct context context;
            context.calls = 0;
            context.wide = CHECK;
            return start(&context) + 1;
        }""",
    "a context that a thread is given": """
        void *calloc(unsigned long, unsigned long);
        int pthread_create(long *, void *, void *(*)(void *), void *), pthread_join(long, void *);
        struct context { int length, wide; };
        struct job { struct context *context; int result; };
        static void *work(void *argument) {
            struct job *job = argument;
            job->result = job->context->wide ? fast(samples, 64) : plain(samples, 64);
            return 0;
        }
        API struct context *make(void) {
            struct context *context = calloc(1, sizeof *context);
            context->wide = CHECK;
            return context;
        }
        API int use(struct context *context) {
            struct job job = {context};
            long thread;
            return pthread_create(&thread, 0, work, &job) || pthread_join(thread, 0) + job.result;
        }
        API int demo(void) { return use(make()); }""",
    "a row that is copied from a table, as in xxHash": f"""
        typedef struct {{ kernel *begin, *add, *merge, *end; }} suite;
        static const suite suites[] = {{
            {{plain, plain, plain, plain}}, {{plain, fast, plain, fast}}
        }};
        static suite active;
        OPAQUE static void activate(unsigned index) {{ active = suites[index]; }}
        {ON_LOADING} {{ activate(CHECK); }}
        API int demo(void) {{
            return active.begin(samples, 64) + active.add(samples, 64) + active.end(samples, 64);
        }}""",
}


@pytest.mark.parametrize("kind", X86_PROGRAMS)
def test_a_sound_program_passes(kind, tmp_path):
    assert_passes(built(tmp_path, X86_PROGRAMS[kind], "HAS_AVX2"))


@pytest.mark.parametrize("kind", X86_PROGRAMS)
def test_its_crashing_twin_does_not(kind, tmp_path, runner):
    assert_crashes_and_is_held_back(built(tmp_path, X86_PROGRAMS[kind], "HAS_AVX"), runner)


def test_a_pointer_that_the_wrong_check_sets_over_its_default_fails(tmp_path):
    """libwebp fills in its plain functions, and then has each check replace some of them."""
    source = """static kernel *filter;
    OPAQUE static void use_wide(void) { filter = fast; }
    API void set_defaults(void) { filter = plain; }
    API void set_up(void) { set_defaults(); if (CHECK) use_wide(); }
    API int demo(void) { return filter(samples, 64) + 1; }"""
    assert_passes(built(tmp_path / "sound", source, "HAS_AVX2"))
    (check,) = audit(built(tmp_path / "wrong", source, "HAS_AVX"), cpu="sandybridge").checks
    assert check.verdict == "failed", check.message


def test_the_shared_page_of_windows_on_arm(tmp_path):
    """MSVC's interlocked functions read there whether the CPU has LSE."""

    def built_with(feature):
        source = f"""static void add(int *sum) {{
            __asm__ volatile("mov x9, %0\\n .inst 0xb83f013f" : : "r"(sum) : "x9"); // stadd
        }}
        API void demo(int *sum) {{
            long level, features;
            __asm__ volatile("mrs %0, CurrentEL" : "=r"(level));
            if (level) __asm__ volatile("mrs %0, ID_AA64ISAR0_EL1" : "=r"(features));
            else features = *(volatile char *)(0x7FFE0274 + {feature}) << 21;
            if (features >> 21 & 1) add(sum);
        }}"""
        return cross(tmp_path / f"{feature}.dll", "aarch64-pc-windows-msvc", PE, source)

    has_lse, has_crc32 = 34, 31
    assert_passes(built_with(has_lse))
    assert_held_back(built_with(has_crc32), "cortex_a53", "lse")


def test_a_table_after_a_function_on_macos_is_no_code(tmp_path):
    """Nothing in the file says that these words are data, and some do not decode."""
    source = r"""__asm__(".text\n .globl _demo\n _demo: andl $3, %edi\n leaq Ltable(%rip), %rcx\n"
        "movslq (%rcx, %rdi, 4), %rax\n addq %rcx, %rax\n jmp *%rax\n"
        "Lone: ret\n Ltwo: ret\n Lthree: callq _abort\n nop\n .p2align 2\n"
        "Ltable: .long Lone - Ltable, Ltwo - Ltable, Lthree - Ltable, Lone - Ltable");"""
    target = target_of(cross(tmp_path / "x.dylib", "x86_64-apple-macos10.12", MACHO, source))
    assert (target.requires.features, target.unresolved_features) == ((), ())


def test_a_thread_local_on_windows(tmp_path):
    def built_with(check):
        source = "unsigned _tls_index; static int samples[64];" + THREAD_LOCAL
        units = source.replace("CHECK", check), *KERNELS
        return cross(tmp_path / f"{check}.dll", "x86_64-pc-windows-msvc", PE, *units)

    assert_passes(built_with("HAS_AVX2"))
    assert_held_back(built_with("HAS_AVX"), "sandybridge")


def test_a_kernel_is_unreachable_only_while_nothing_refers_to_it(tmp_path, runner):
    """OpenSSL and dav1d link whole files of kernels, and list only some of them."""
    source = """static kernel *volatile listed[] = {plain, CHECK};
    API int demo(void) { return listed[1](samples, 64); }"""
    assert_passes(built(tmp_path / "unlisted", source, "plain"))
    assert_crashes_and_is_held_back(built(tmp_path / "listed", source, "fast"), runner)


RUST = """
pub enum Engine { Wide, Portable }
pub struct Summer { calls: u64, total: i32, engine: Engine }

#[inline(always)]
fn sum(numbers: &[i32]) -> i32 {
    numbers.iter().fold(0, |total, number| total.wrapping_add(number.wrapping_mul(*number >> 3)))
}
#[inline(never)]
#[target_feature(enable = "avx2")]
unsafe fn wide_sum(numbers: &[i32]) -> i32 { sum(numbers) }

#[inline(never)]
fn fresh() -> Summer {
    let is_wide = std::arch::is_x86_feature_detected!("CHECK");
    Summer { calls: 0, total: 0, engine: if is_wide { Engine::Wide } else { Engine::Portable } }
}
#[no_mangle]
#[inline(never)]
pub extern "C" fn summer_new() -> Box<Summer> { Box::new(fresh()) }

#[no_mangle]
#[inline(never)]
pub extern "C" fn summer_add(summer: &mut Summer, numbers: &[i32; 128], count: usize) {
    let numbers = &numbers[..count.min(128)];
    summer.calls += 1;
    summer.total = match summer.engine {
        Engine::Wide => unsafe { wide_sum(numbers) },
        Engine::Portable => sum(numbers),
    };
}
#[no_mangle]
pub extern "C" fn demo() -> i32 {
    let mut summer = summer_new();
    summer_add(&mut summer, &[9; 128], std::hint::black_box(128));
    summer.total
}
"""


RUST_ONCE = (
    RUST[: RUST.index("#[no_mangle]")]
    + """
static SUMMER: std::sync::OnceLock<Summer> = std::sync::OnceLock::new();

#[no_mangle]
pub extern "C" fn demo() -> i32 {
    let numbers = std::hint::black_box(&[9; 128][..]);
    match SUMMER.get_or_init(fresh).engine {
        Engine::Wide => unsafe { wide_sum(numbers) },
        Engine::Portable => sum(numbers),
    }
}
"""
)


@pytest.mark.parametrize("text", [RUST, RUST_ONCE], ids=["in a box", "in a OnceLock"])
def test_the_tag_of_an_enum(text, tmp_path, runner):
    """So crc32fast and crc-fast keep their choices. The tag of the widest is zero."""
    need("rustc")

    def built_with(feature):
        (source := tmp_path / f"{feature}.rs").write_text(text.replace("CHECK", feature))
        path = source.with_suffix(".so")
        options = ["-O", "-Cpanic=abort", "-Cstrip=symbols", "--crate-type=cdylib"]
        subprocess.run(["rustc", *options, source, "-o", path], check=True)
        return path

    assert_passes(built_with("avx2"))
    assert_crashes_and_is_held_back(built_with("avx"), runner)


def test_a_once_lock_that_is_set_before_the_check(tmp_path, runner):
    need("rustc")
    (source := tmp_path / "x.rs").write_text("""
        static IS_WIDE: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
        fn detect() -> bool { is_x86_feature_detected!("avx2") }
        #[inline(never)]
        fn wide() { unsafe { std::arch::asm!("vpaddd ymm0, ymm0, ymm0", out("xmm0") _) } }
        #[no_mangle]
        pub extern "C" fn demo() {
            if std::hint::black_box(true) { let _ = IS_WIDE.set(true); }
            if *IS_WIDE.get_or_init(detect) { wide() }
        }""")
    path = tmp_path / "x.so"
    subprocess.run(["rustc", "--crate-type=cdylib", source, "-o", path], check=True)
    assert_crashes_and_is_held_back(path, runner)


def test_leaf_functions_with_no_unwind_entry_on_windows(tmp_path):
    """In OpenSSL, one that uses RDSEED follows one that uses RDRAND, with only padding between."""

    def built_with(called):
        source = f"""__asm__(".text; .p2align 4; by_rdrand: endbr64; rdrand %eax; ret;"
            ".p2align 4; by_rdseed: endbr64; rdseed %eax; ret");
        int {called}(void);
        API int demo(void) {{ return cpuid(1, 2) >> 30 & 1 ? {called}() + 1 : 4; }}"""
        return cross(tmp_path / f"{called}.dll", "x86_64-pc-windows-msvc", PE, source)

    assert_passes(built_with("by_rdrand"))
    assert_held_back(built_with("by_rdseed"), "haswell", "rdseed")


# The bits of AT_HWCAP for the dot product, and for the atomics, which ThunderX2 has without it.
HWCAP_ASIMDDP, HWCAP_ATOMICS = 1 << 20, 1 << 8
DOT = """
struct entry { unsigned long type, value; };
enum { AT_HWCAP = 16 };
APART static void dot(void) {
    __asm__ volatile(".arch armv8.2-a+dotprod; sdot v7.2s, v7.8b, v7.8b");
}
"""
AUXILIARY_VECTORS = {
    "read from /proc, as in libdeflate": (
        """int open(const char *, int, ...), close(int); long read(int, void *, unsigned long);
        API void demo(void) {
            struct entry entry;
            unsigned long hwcap = 0;
            int file = open("/proc/self/auxv", 0);
            if (file < 0) return;
            while (read(file, &entry, sizeof entry) == sizeof entry && entry.type)
                if (entry.type == AT_HWCAP) hwcap = entry.value;
            close(file);
            if (hwcap & CHECK) dot();
        }""",
        "-shared",
    ),
    "found on the first stack, as in Go": (
        """static volatile char may_dot;
        __attribute__((used)) static void begin(unsigned long *stack) {
            unsigned long *word = stack + 1 + stack[0] + 1;
            while (*word) word++;
            for (struct entry *entry = (struct entry *)(word + 1); entry->type; entry++)
                if (entry->type == AT_HWCAP) may_dot = (entry->value & CHECK) != 0;
            if (may_dot) dot();
            __asm__ volatile("mov x8, #94; mov x0, xzr; svc #0");
        }
        __asm__(".text; .globl _start; _start: mov x0, sp; bl begin");""",
        "-static -nostdlib",
    ),
}


@pytest.mark.parametrize("kind", AUXILIARY_VECTORS)
def test_the_auxiliary_vector_without_getauxval(kind, tmp_path):
    need("aarch64-linux-gnu-gcc")
    text, link = AUXILIARY_VECTORS[kind]

    def built_with(bit):
        (source := tmp_path / f"{bit}.c").write_text(DOT + text)
        macros = ["-DAPI=", "-DAPART=__attribute__((noipa))", f"-DCHECK={bit}"]
        command = ["aarch64-linux-gnu-gcc", "-O2", "-fPIC", *macros, *link.split(), source]
        subprocess.run([*command, "-o", source.with_suffix(".bin")], check=True)
        return source.with_suffix(".bin")

    assert_passes(built_with(HWCAP_ASIMDDP))
    assert_held_back(built_with(HWCAP_ATOMICS), "thunderx2", "dotprod")


def test_a_call_with_no_model_may_move_within_the_auxiliary_vector(tmp_path):
    need("aarch64-linux-gnu-gcc")
    text = AUXILIARY_VECTORS["read from /proc, as in libdeflate"][0].replace(
        "if (file < 0) return;",
        "long lseek(int, long, int); while (read(file, &entry, sizeof entry) > 0) {}"
        "lseek(file, 0, 0);",
    )
    # HWCAP_ASIMD is set on every CPU.
    source = f"#define CHECK 2\n{DOT}{text}"
    path = library(tmp_path / "x.so", source, compiler="aarch64-linux-gnu-gcc")
    assert_held_back(path, "cortex_a53", "dotprod")


def test_arguments_that_an_outlined_fragment_sets(tmp_path):
    """clang -Oz does this to libyuv's calls of sysctlbyname."""

    def built_with(feature):
        source = rf"""int ask(const char *name);
        __asm__(".text\n .p2align 2\n"
                "_outlined: mov x3, xzr\n mov x4, xzr\n add x2, sp, #16\n add x1, sp, #24\n ret\n"
                "_ask: stp x29, x30, [sp, #-32]!\n mov x9, #4\n stp x9, xzr, [sp, #16]\n"
                "bl _outlined\n bl _sysctlbyname\n ldr w0, [sp, #24]\n"
                "ldp x29, x30, [sp], #32\n ret");
        APART static void multiply(void) {{ __asm__ volatile(".inst 0x4e87a4e7"); }} // smmla
        API void demo(void) {{ if (ask("hw.optional.arm.FEAT_{feature}")) multiply(); }}"""
        return cross(tmp_path / f"{feature}.dylib", "arm64-apple-macos11", MACHO, source)

    assert_passes(built_with("I8MM"))
    assert_held_back(built_with("DotProd"), "m1", "i8mm")


NOT_FOLLOWED = {
    "a text of features": f"""
        char *strstr(const char *, const char *);
        static char features[64];
        {ON_LOADING} {{
            __builtin_strcpy(features, "sse2 ");
            if (CHECK) __builtin_strcat(features, "wide ");
        }}
        API int demo(void) {{
            return strstr(features, "wide") ? fast(samples, 64) : plain(samples, 64);
        }}""",
    "a slot of the thread": """
        int pthread_key_create(unsigned *, void *), pthread_setspecific(unsigned, long);
        long pthread_getspecific(unsigned);
        static unsigned key;
        API int demo(void) {
            if (!key) pthread_key_create(&key, 0);
            if (!pthread_getspecific(key)) pthread_setspecific(key, 1 + !!CHECK);
            return pthread_getspecific(key) == 2 ? fast(samples, 64) : plain(samples, 64);
        }""",
    "a constructor that gives up after it has stored its methods": """
        void *malloc(unsigned long), abort(void);
        typedef __typeof__(fast) *method;
        OPAQUE static int use(method *object) { return (*object)(samples, 64); }
        OPAQUE static method *make(void) {
            method volatile *object = malloc(sizeof *object);
            *object = fast;
            if (!CHECK) abort();
            return (method *)object;
        }
        API int demo(void) { return use(make()); }""",
}


@pytest.mark.parametrize("kind", NOT_FOLLOWED)
def test_an_answer_that_is_not_followed_raises_no_false_alarm(kind, tmp_path):
    def built_with(feature):
        (folder := tmp_path / feature).mkdir()
        return built(folder, NOT_FOLLOWED[kind], f'__builtin_cpu_supports("{feature}")')

    report = audit(built_with("avx2"), cpu="sandybridge")
    assert report.checks[0].verdict != "failed", report.checks[0].message
    assert not report.targets[0].errors
    assert_held_back(built_with("avx"), "sandybridge")
