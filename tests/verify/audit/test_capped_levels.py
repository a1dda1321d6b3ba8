"""A user may ask for a level, which the library then caps at that of the CPU."""

import pytest

from tests.verify.audit.twins import assert_crashes_and_is_held_back, assert_passes, built

PROGRAM = """
    #pragma GCC optimize "{optimisation}"
    OPAQUE static {type} detect(void) {{ return CHECK ? 2 : 1; }}
    API int run({type} wanted) {{
        {type} level = detect();
        {cap}
        if (level == 2) return fast(samples, 64) ^ 3;
        return plain(samples, 64) + level;
    }}
    API int demo(void) {{ return run(2); }}
"""
SOUND = ["if (wanted < level) level = wanted;", "level = level < wanted ? level : wanted;"]
WRONG = [
    "if (wanted > level) level = wanted;",
    "if (wanted <= level + 1) level = wanted;",
    "if (wanted <= level) level = wanted; else if (wanted == 2) level = wanted;",
]
FORMS = pytest.mark.parametrize(
    ("number", "optimisation"), [("int", "O0"), ("int", "O2"), ("unsigned", "O2")]
)


@FORMS
@pytest.mark.parametrize("cap", SOUND)
def test_the_lower_of_the_two_levels_is_safe(cap, number, optimisation, tmp_path):
    source = PROGRAM.format(cap=cap, type=number, optimisation=optimisation)
    assert_passes(built(tmp_path, source, "HAS_AVX2"))


@FORMS
@pytest.mark.parametrize("cap", WRONG)
def test_a_cap_that_lets_a_higher_level_through_is_not(cap, number, optimisation, tmp_path, runner):
    source = PROGRAM.format(cap=cap, type=number, optimisation=optimisation)
    assert_crashes_and_is_held_back(built(tmp_path, source, "HAS_AVX2"), runner)
