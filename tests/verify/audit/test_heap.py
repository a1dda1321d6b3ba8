"""The CPU's answer is followed through objects on the heap, and so is whatever spoils it.

Each program is sound if CHECK asks for AVX2. Its twin asks only for AVX, and so crashes on
Sandy Bridge.
"""

import pytest

from simdwheel import audit
from tests.verify.audit.twins import assert_crashes_and_is_held_back, assert_passes, built
from tests.verify.fixtures import assert_held_back, library

ALLOCATORS = """
void *malloc(unsigned long), *calloc(unsigned long, unsigned long);
void *realloc(void *, unsigned long), free(void *);
"""
STREAM = f"""{ALLOCATORS}
struct stream {{ char buffer[520]; int length, wide; }};
API struct stream *stream_open(void) {{
    struct stream *stream = malloc(sizeof *stream);
    stream->length = 64;
    stream->wide = CHECK;
    return stream;
}}
OPAQUE static int pump(int wide, int length) {{
    return wide ? fast(samples, length) : plain(samples, length);
}}
API int stream_read(struct stream *stream) {{ return pump(stream->wide, stream->length) ^ 3; }}
"""
# The audit knows a struct by its layout if this many members are used, so far from its start.
LARGE_STREAM = STREAM.replace("wide; }", "wide; volatile int counts[9]; }").replace(
    "stream->length = 64;",
    "stream->length = 64;" + "".join(f"stream->counts[{index}] = 0;" for index in range(9)),
)
PROGRAMS = {
    "a flag in a context, as in zstd": f"""{STREAM}
        API int demo(void) {{ return stream_read(stream_open()); }}""",
    "an index into a table of kernels, as in Opus": f"""{ALLOCATORS}
        struct codec {{ long frames; unsigned tier; }};
        static kernel *const by_tier[4] = {{plain, plain, plain, fast}};
        API struct codec *codec_make(void) {{
            struct codec *codec = calloc(1, sizeof *codec);
            codec->tier = CHECK ? 3 : 1;
            return codec;
        }}
        OPAQUE static int band(long a, long b, long c, long d, long e, long f, unsigned tier) {{
            return by_tier[tier & 3](samples, 64 + a + b + c + d + e + f) - 1;
        }}
        API int codec_step(struct codec *codec) {{
            return band(codec->frames, 0, 0, 0, 0, 0, codec->tier) - 1;
        }}
        API int demo(void) {{ return codec_step(codec_make()); }}""",
    "a table of methods in a context, as in OpenSSL": f"""{ALLOCATORS}
        struct methods {{ const char *name; kernel *digest; }};
        struct session {{ int length; const struct methods *methods; }};
        static const struct methods portable = {{"portable", plain}}, tuned = {{"tuned", fast}};
        API struct session *session_begin(void) {{
            struct session *session = malloc(sizeof *session);
            *session = (struct session){{64, CHECK ? &tuned : &portable}};
            return session;
        }}
        API int session_feed(struct session *session) {{
            return session->methods->digest(samples, session->length) ^ 3;
        }}
        API int demo(void) {{ return session_feed(session_begin()); }}""",
    "a method whose address stands for the check, as in OpenSSL": f"""{ALLOCATORS}
        struct session {{ int length; kernel *digest; }};
        OPAQUE static int marker(const int *a, int n) {{ return a[n]; }}
        API struct session *session_begin(void) {{
            struct session *session = malloc(sizeof *session);
            *session = (struct session){{64, CHECK ? marker : plain}};
            return session;
        }}
        API int session_feed(struct session *session) {{
            if (session->digest == marker) return fast(samples, session->length);
            return session->digest(samples, session->length) ^ 3;
        }}
        API int demo(void) {{ return session_feed(session_begin()); }}""",
    "the caller's options, from which a table is filled, as in x264": f"""{ALLOCATORS}
        struct options {{ unsigned cpu; int quality; }};
        struct filters {{ kernel *blur, *sharpen; }};
        struct scaler {{ struct options options; long lines[9]; struct filters filters; }};
        API void options_reset(struct options *options) {{
            options->cpu = CHECK ? 0x41 : 0x01;
            options->quality = 64;
        }}
        OPAQUE static void filters_choose(struct filters *filters, unsigned cpu) {{
            filters->blur = filters->sharpen = plain;
            if (cpu & 0x40) filters->sharpen = fast;
        }}
        API struct scaler *scaler_make(const struct options *options) {{
            struct scaler *scaler = malloc(sizeof *scaler);
            scaler->options = *options;
            filters_choose(&scaler->filters, scaler->options.cpu);
            return scaler;
        }}
        API int scale(struct scaler *scaler) {{
            return scaler->filters.blur(samples, 64) + scaler->filters.sharpen(samples, 64);
        }}
        API int demo(void) {{
            struct options options;
            options_reset(&options);
            return scale(scaler_make(&options));
        }}""",
    "a context that lies within the user's object": f"""{ALLOCATORS}
        struct context {{ int length, wide; }};
        struct object {{ long header[2]; struct context context; }};
        API struct object *object_new(void) {{
            struct object *object = malloc(sizeof *object);
            object->context.length = 64;
            object->context.wide = CHECK;
            return object;
        }}
        OPAQUE static int work(struct context *context) {{
            return (context->wide ? fast : plain)(samples, context->length) ^ 3;
        }}
        API int object_run(struct object *object) {{ return work(&object->context) + 1; }}
        API int demo(void) {{ return object_run(object_new()); }}""",
    "a context that another context points to": f"""{STREAM}
        struct reader {{ long position; struct stream *stream; }};
        API struct reader *reader_open(void) {{
            struct reader *reader = calloc(1, sizeof *reader);
            reader->stream = stream_open();
            return reader;
        }}
        API int reader_next(struct reader *reader) {{ return stream_read(reader->stream) + 1; }}
        API int demo(void) {{ return reader_next(reader_open()); }}""",
    "wrappers that take room for each argument from the stack, as cffi's do": f"""{STREAM}
        OPAQUE static void count(int *counts) {{ counts[131] = 1; }}
        API int wrapped(struct stream *stream, int size, int other_size) {{
            int *counts = __builtin_alloca(other_size);
            if (size) stream = __builtin_memset(__builtin_alloca(size), 0, size);
            count(counts);
            return stream_read(stream);
        }}
        API int demo(void) {{ return wrapped(stream_open(), 0, 1000); }}""",
    "a large context, beside an export that writes bytes to a buffer": f"""{LARGE_STREAM}
        OPAQUE static void trailer(char *cursor, long size) {{ cursor[size] = cursor[4] = size; }}
        API void pack(char *output, long size) {{ trailer(output + 520, size); }}
        API int demo(void) {{ return stream_read(stream_open()); }}""",
}
# In these the check is right, and something else then leads an old CPU to the kernel.
SPOILED = {
    "a later store": "API void tune(struct stream *stream) { stream->wide = 1; }",
    "a store at an offset from a table of options": """
        struct option { const char *name; int offset; };
        static const struct option options[] = {
            {"length", __builtin_offsetof(struct stream, length)},
            {"wide", __builtin_offsetof(struct stream, wide)}};
        API void set(struct stream *stream, int which, int value) {
            *(int *)((char *)stream + options[which].offset) = value;
        }
        #define tune(stream) set(stream, 1, 1)
        """,
    "a store at an offset that a helper is given": """
        OPAQUE static void set(void *object, long offset) { *(int *)(object + offset) = 1; }
        API void tune(struct stream *stream) {
            set(stream, __builtin_offsetof(struct stream, wide));
        }""",
    "a store by a helper that is given the field": """
        OPAQUE static void enable(int *flag) { *flag = 1; }
        API void tune(struct stream *stream) { enable(&stream->wide); }""",
    "a store through the field's address, which a getter returns": """
        OPAQUE static int *width_of(struct stream *stream) { return &stream->wide; }
        API void tune(struct stream *stream) { *width_of(stream) = 1; }""",
    "a store through the field's address, which a global keeps": """
        static int *volatile option;
        OPAQUE static void boost(void) { *option = 1; }
        API void tune(struct stream *stream) { option = &stream->wide; boost(); }""",
    "a store by a helper that is given the field, and indexes its neighbours": """
        OPAQUE static void enable(int *flag, long other) { flag[other] = 64; *flag = 1; }
        static volatile long length_index = -1;
        API void tune(struct stream *stream) { enable(&stream->wide, length_index); }""",
    "a bit that such a helper sets": """
        OPAQUE static void enable(char *flag, long other) { flag[other] = 64; *flag |= 1; }
        static volatile long length_index = -4;
        API void tune(struct stream *stream) { enable((char *)&stream->wide, length_index); }""",
    "a fill of the whole object": """void *memset(void *, int, unsigned long);
        API void tune(struct stream *stream) {
            memset(stream, 1, sizeof *stream);
            stream->length = 64;
        }""",
    "a fill whose length is not known": """void *memset(void *, int, unsigned long);
        static volatile unsigned long size = sizeof(struct stream);
        API struct stream *stream_open_filled(void) {
            struct stream *stream = memset(stream_open(), 1, size);
            stream->length = 64;
            return stream;
        }
        #define tune(stream) stream = stream_open_filled()
        """,
    "a store that the compiler merges with its neighbour's": """
        API void tune(struct stream *stream) { stream->length = 64; stream->wide = 1; }""",
    "a copy of a template": """
        static struct stream preset = {.length = 64, .wide = 1};
        OPAQUE static void assign(struct stream *to, struct stream *from) { *to = *from; }
        API void tune(struct stream *stream) { assign(stream, &preset); }""",
    "a store through a pointer that a global keeps": """
        static struct stream *volatile latest;
        OPAQUE static void boost(void) { latest->wide = 1; }
        API void tune(struct stream *stream) { latest = stream; boost(); }""",
    "a store after the object has moved": """
        API struct stream *grow(struct stream *stream) {
            stream = realloc(stream, 4096);
            stream->wide = 1;
            return stream;
        }
        #define tune(stream) stream = grow(stream)
        """,
    "a second constructor that does not ask": """
        API struct stream *stream_open_quickly(void) {
            struct stream *stream = calloc(1, sizeof *stream);
            stream->length = 64;
            stream->wide = 1;
            return stream;
        }
        #define tune(stream) stream = stream_open_quickly()
        """,
}


@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_sound_program_passes(kind, tmp_path):
    assert_passes(built(tmp_path, PROGRAMS[kind], "HAS_AVX2"))


@pytest.mark.parametrize("kind", PROGRAMS)
def test_its_crashing_twin_does_not(kind, tmp_path, runner):
    assert_crashes_and_is_held_back(built(tmp_path, PROGRAMS[kind], "HAS_AVX"), runner)


@pytest.mark.parametrize(
    "stream",
    [STREAM.replace("buffer[520]", "buffer[8]"), STREAM, LARGE_STREAM],
    ids=["small", "long", "large"],
)
@pytest.mark.parametrize("kind", SPOILED)
def test_an_answer_that_is_spoiled_guards_nothing(kind, stream, tmp_path, runner):
    demo = """API int demo(void) {
        struct stream *stream = stream_open();
        tune(stream);
        return stream_read(stream);
    }"""
    program = built(tmp_path, stream + SPOILED[kind] + demo, "HAS_AVX2")
    assert_crashes_and_is_held_back(program, runner)
    # Without `demo`, only the user takes the object from one function to the next.
    assert_held_back(built(tmp_path, stream + SPOILED[kind], "HAS_AVX2"), "sandybridge")


def test_a_store_through_a_pointer_that_a_callee_put_in_a_cleared_struct(runner, tmp_path):
    source = """void *malloc(unsigned long);
    struct engine { long total; int is_wide; };
    struct context { long unused[5]; struct engine *engine; };
    OPAQUE static void init(struct context *context) {
        context->engine = malloc(sizeof(struct engine));
        context->engine->is_wide = CHECK;
    }
    OPAQUE static int use(struct context *context) {
        return context->engine->is_wide ? fast(samples, 64) : plain(samples, 64);
    }
    API int demo(void) {
        struct context context = {0};
        init(&context);
        context.engine->is_wide = 1;
        return use(&context);
    }"""
    assert_crashes_and_is_held_back(built(tmp_path, source, "HAS_AVX2"), runner)


def test_a_check_that_jumps_past_the_flag_that_it_sets(tmp_path):
    """GCC threads the jumps. The CPU passes the first tests, and the last turns it away."""
    source = """#include <cpuid.h>
    void *malloc(unsigned long);
    static struct { long calls; int is_wide; } *context;
    APART static int wide(int n) { __asm__ volatile("vpaddd %ymm0, %ymm0, %ymm0"); return n; }
    APART static int narrow(int n) { return 3 * n; }
    static int has_avx2(void) {
        unsigned a, b, c, d;
        __cpuid(1, a, b, c, d);
        if ((c >> 27 & 3) != 3) return 0;
        return __get_cpuid_count(7, 0, &a, &b, &c, &d) && b & 32 ? 4 : 2;
    }
    API int run(int n) {
        if (!context) {
            if (!(context = malloc(sizeof *context))) return -1;
            context->calls = 0;
            context->is_wide = !!(has_avx2() & 4);
        }
        context->calls++;
        return context->is_wide ? wide(n) : narrow(n);
    }"""
    assert_passes(library(tmp_path / "x.so", source))


def test_a_level_in_a_slot_of_the_thread_is_no_false_alarm(tmp_path):
    source = """#include <pthread.h>
    static pthread_key_t key;
    __attribute__((constructor)) static void init(void) {
        pthread_key_create(&key, 0);
        long level = 1;
        if (HAS_AVX) level += CHECK;
        pthread_setspecific(key, (void *)level);
    }
    API int run(int n) {
        return pthread_getspecific(key) == (void *)2 ? fast(samples, n) : plain(samples, n);
    }"""
    path = built(tmp_path, source, "HAS_AVX2")
    assert audit(path, cpu="sandybridge").checks[0].verdict != "failed"


def test_a_second_constructor_that_keeps_its_result_across_a_call(runner, tmp_path):
    source = """void *malloc(unsigned long);
    struct context { long uses, total; int count, is_wide; };
    APART static void fill(struct context *to, const struct context *from) {
        to->uses = 0;
        to->is_wide = 1;
    }
    API struct context *make(void) {
        struct context *one = malloc(sizeof *one);
        one->is_wide = CHECK;
        return one;
    }
    __attribute__((visibility("default"))) struct context *copy(const struct context *original) {
        struct context *one = malloc(sizeof *one);
        fill(one, original);
        return one;
    }
    API int use(struct context *one) { return one->is_wide ? fast(samples, 64) : 0; }
    API int demo(void) {
        struct context *(*volatile second)(const struct context *) = copy;
        int (*volatile user)(struct context *) = use;
        return user(second(make()));
    }"""
    assert_crashes_and_is_held_back(built(tmp_path, source, "HAS_AVX2"), runner)
