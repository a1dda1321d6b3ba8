"""A small seeded sample of each oracle in benchmarks/oracles: no verdict may be wrong."""

import sys

import pytest

from benchmarks.oracles import mutants, programs, traces
from benchmarks.oracles.compose import compose
from benchmarks.oracles.judge import judge
from benchmarks.oracles.workloads import workloads
from tests import hosts
from tests.support import need

SEED = 1


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    need("qemu-x86_64", "qemu-aarch64")
    hosts.hosts()
    return tmp_path_factory.mktemp("oracles")


@pytest.fixture(scope="module")
def deflate(cache):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("the oracles' wheels are for Python 3.11")
    return workloads(cache, ["deflate"])


def assert_no_verdict_is_wrong(cases):
    assert {case.crashes for case in cases} == {True, False}
    wrong = [judgement for judgement in judge(cases) if judgement.is_wrong]
    assert [(each.case.description, each.check.message) for each in wrong] == []


def test_a_seed_gives_the_same_programs_and_another_seed_gives_others():
    first = [compose(SEED, number).files for number in range(20)]
    assert first == [compose(SEED, number).files for number in range(20)]
    assert not any(compose(SEED + 1, number).files in first for number in range(20))


@pytest.mark.slow
def test_generated_programs(cache):
    need("clang", "ld.lld", "rustc", "aarch64-linux-gnu-g++")
    assert_no_verdict_is_wrong(programs.cases_for(SEED, range(12), cache))


@pytest.mark.slow
def test_an_answer_in_the_heap_is_tracked_before_a_path_without_a_check_counts(cache):
    need("clang", "ld.lld", "aarch64-linux-gnu-g++")
    cases = programs.cases_for(20270101, (119, 139, 627, 1265, 1448), cache)
    assert [(each.case.crashes, each.is_wrong) for each in judge(cases)] == [(False, False)] * 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "number", "crashes"),
    [
        pytest.param(20270102, 163, True, id="a second constructor that is one memcpy"),
        pytest.param(20270102, 320, True, id="a table's address in rbx across cpuid"),
        pytest.param(20270102, 800, True, id="defaults that a tail call of memcpy copies"),
        pytest.param(20270102, 171, False, id="a level in the heap that an argument caps"),
        pytest.param(20270102, 285, False, id="an address in a register that SVE sets"),
        pytest.param(20270102, 575, False, id="an answer that lea doubles"),
        pytest.param(20270102, 1728, False, id="an answer on the stack, for a thread"),
        pytest.param(20270102, 123, False, id="a guard in one library, and its kernel in another"),
        pytest.param(20270103, 1368, False, id="a level that cmov caps just before its test"),
        pytest.param(20270103, 949, True, id="a new object that stays in x0 across a call"),
        pytest.param(20270103, 1021, False, id="a level that is picked from constants"),
    ],
)
def test_a_rare_shape_gets_no_wrong_verdict(cache, seed, number, crashes):
    need("clang", "ld.lld", "rustc", "aarch64-linux-gnu-g++")
    (judgement,) = judge(programs.cases_for(seed, [number], cache))
    assert (judgement.case.crashes, judgement.is_wrong) == (crashes, False)


@pytest.mark.slow
def test_guard_mutants(deflate):
    cases = [case for each in deflate for case in mutants.cases_for(each, SEED, each=2, tries=8)]
    assert_no_verdict_is_wrong(cases)


@pytest.mark.slow
def test_what_ran_lies_within_reach(deflate):
    comparisons = [comparison for each in deflate for comparison in traces.compare(each)]
    assert min(comparison.executed for comparison in comparisons) > 1000
    assert [comparison for comparison in comparisons if comparison.missed] == []


def test_an_address_is_outside_unless_a_range_holds_it():
    assert traces.outside([1, 4, 7, 8, 9, 20], [(4, 8), (9, 10)]) == [1, 8, 20]
