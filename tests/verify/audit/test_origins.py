"""A flag in a context protects only those contexts that got the check's answer.

In each program, MISTAKE is 1 in the crashing build and 0 in its sound twin.
"""

import sysconfig

import pytest

from tests.verify.audit.twins import assert_crashes_and_is_held_back, assert_passes, built
from tests.verify.fixtures import assert_held_back

HEADERS = "#include <stdlib.h>\n#include <string.h>\n"
CONTEXT = """
struct context { long total, limit; int wide; char buffer[256]; };
API int use(const struct context *c) {
    return c->wide ? fast(samples, 128) : plain(samples, 128);
}
"""
CHECKED = "struct context *c = malloc(sizeof *c); c->total = 0; c->wide = CHECK; return c;"
CREATE = f"API struct context *create(void) {{ {CHECKED} }}"
# The next object of this size gets the same memory.
SOILED = """OPAQUE static void soil(void) {
    char *volatile memory = malloc(sizeof(struct context));
    for (volatile char *at = memory; at < memory + 64; at++) *at = 1;
    free(memory);
}"""
PROGRAMS = {
    "a shared default": f"""{CONTEXT} static struct context shared = {{1, 2, MISTAKE}};
        API struct context *create(int level) {{ if (!level) return &shared; {CHECKED} }}""",
    "a default from another export": f"""{CONTEXT} {CREATE.replace("create", "create_new")}
        static struct context shared = {{1, 2, MISTAKE}};
        API struct context *create(int level) {{ return &shared; }}""",
    "a second member of the same type": """struct part { int size, wide; };
        struct context { long total; struct part encoder, decoder; };
        OPAQUE static void check(struct part *part) { part->wide = CHECK; }
        OPAQUE static void preset(struct part *part) { part->size = 3; part->wide = MISTAKE; }
        OPAQUE static int pump(struct part *part) {
            return part->wide ? fast(samples, 128) : plain(samples, 128);
        }
        API struct context *create(int level) {
            struct context *c = calloc(1, sizeof *c);
            preset(&c->decoder); check(&c->encoder);
            return c;
        }
        API int use(struct context *c) { return pump(&c->encoder) + pump(&c->decoder); }""",
    "an early return": f"""{CONTEXT} {SOILED}
        API struct context *create(int level) {{
            soil();
            struct context *c = malloc(sizeof *c);
            if (!c) return c;
            c->total = level;
            if (MISTAKE && !level) return c;
            c->wide = CHECK;
            return c;
        }}""",
    "a second constructor": f"""{CONTEXT} {SOILED} {CREATE.replace("create", "create_new")}
        API struct context *create(int level) {{
            soil();
            struct context *c = malloc(sizeof *c);
            c->total = level;
            if (!MISTAKE) c->wide = CHECK;
            return c;
        }}""",
    "a second constructor that clears": f"""{CONTEXT.replace("c->wide ?", "!c->wide ?")}
        {CREATE.replace("create", "create_new").replace("= CHECK", "= !CHECK")}
        API struct context *create(int level) {{
            return MISTAKE ? calloc(1, sizeof(struct context)) : create_new();
        }}""",
}
# These cannot be proved even when they are sound.
MISTAKES = {
    "a table of presets": f"""{CONTEXT}
        static const struct context presets[2] = {{{{1, 2, 1}}, {{9, 9, 0}}}};
        API const struct context *create(int level) {{
            if (level < 2) return &presets[level & 1];
            {CHECKED}
        }}""",
    "an allocator that clears": f"""{CONTEXT.replace("c->wide ?", "!c->wide ?")}
        OPAQUE static void *cleared(size_t size) {{
            void *memory;
            return posix_memalign(&memory, 64, size) ? 0 : memset(memory, 0, size);
        }}
        API struct context *create(int level) {{
            struct context *c = cleared(sizeof *c);
            if (level) c->wide = !CHECK;
            return c;
        }}""",
}
# The two calls go through pointers, as those of a user would.
DEMO = """API int demo(void) {
    void *(*volatile first)(int) = (void *)create;
    int (*volatile second)(void *) = (void *)use;
    return second(first(0));
}"""


def library(folder, source, mistake, **options):
    return built(folder, f"{HEADERS}#define MISTAKE {mistake}\n{source}", "HAS_AVX2", **options)


@pytest.mark.parametrize("name", PROGRAMS | MISTAKES)
def test_an_object_that_missed_the_check(name, tmp_path, runner):
    source = (PROGRAMS | MISTAKES)[name]
    assert_crashes_and_is_held_back(library(tmp_path / "run", source + DEMO, 1), runner)
    assert_held_back(library(tmp_path / "mistake", source, 1))
    if name in PROGRAMS:
        assert_passes(library(tmp_path / "sound", source, 0))


def test_a_preset_that_is_exported(tmp_path):
    preset = '__attribute__((visibility("default"))) const struct context best = {1, 2, MISTAKE};'
    assert_held_back(library(tmp_path / "mistake", CONTEXT + CREATE + preset, 1))
    assert_passes(library(tmp_path / "sound", CONTEXT + CREATE + preset, 0))


MODULE = """#include <Python.h>
#include <structmember.h>
typedef struct { PyObject_HEAD int flag; } Summer;
static int init(Summer *self, PyObject *arguments, PyObject *keywords) {
    if (PyTuple_GET_SIZE(arguments)) self->flag = CHECK == WIDE;
    return 0;
}
static PyObject *call(Summer *self, PyObject *arguments, PyObject *keywords) {
    return PyLong_FromLong(!!self->flag == WIDE ? fast(samples, 128) : plain(samples, 128));
}
static PyMemberDef members[] = {{"flag", T_INT, offsetof(Summer, flag), ACCESS}, {0}};
static PyTypeObject type = {
    PyVarObject_HEAD_INIT(0, 0).tp_name = "x.Summer", .tp_basicsize = sizeof(Summer),
    .tp_new = PyType_GenericNew, .tp_init = (initproc)init, .tp_call = (ternaryfunc)call,
    .tp_members = members};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "x"};
PyMODINIT_FUNC PyInit_x(void) {
    PyObject *made = PyModule_Create(&module);
    PyModule_AddType(made, &type);
    return made;
}"""


@pytest.mark.parametrize(
    ("wide", "access", "is_sound"), [(1, "READONLY", True), (0, "READONLY", False), (1, 0, False)]
)
def test_python_clears_a_new_object_and_may_set_its_members(wide, access, is_sound, tmp_path):
    source = MODULE.replace("WIDE", str(wide)).replace("ACCESS", str(access))
    path = built(tmp_path, source, "HAS_AVX2", compiler=f"gcc -I{sysconfig.get_path('include')}")
    (assert_passes if is_sound else assert_held_back)(path)


def test_a_table_of_kernels_is_not_the_struct_with_the_flag(tmp_path):
    """As in x264, the flag goes from the user's parameters into a context that starts otherwise."""
    source = """struct parameters { int width, wide; };
        struct encoder { kernel *sum; char other[200]; struct parameters parameters; };
        API void defaults(struct parameters *p) { p->width = 128; p->wide = CHECK; }
        OPAQUE static void pick(int wide, kernel **sum) { *sum = wide ? fast : plain; }
        API struct encoder *open_encoder(const struct parameters *p) {
            struct encoder *e = malloc(sizeof *e);
            e->parameters = *p;
            pick(e->parameters.wide, &e->sum);
            return e;
        }
        API int encode(struct encoder *e) { return e->sum(samples, 128); }"""
    assert_passes(library(tmp_path, source, 0))
