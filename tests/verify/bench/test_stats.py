import math
import random

import pytest
from scipy import stats as scipy_stats

from simdwheel.errors import Exit
from simdwheel.matrix.bench import BenchSettings, WorkloadSpec
from simdwheel.verify.bench import figures, stats
from simdwheel.verify.bench.results import BenchReport, Comparison, judge


def noisy(rng, pairs, gain, spread):
    drift = [rng.uniform(1, 3) for _ in range(pairs)]
    return [each * gain * rng.lognormvariate(0, spread) for each in drift], drift


@pytest.mark.parametrize("pairs", [2, 3, 4, 5, 20, 101, 1000])
@pytest.mark.parametrize("confidence", [0.8, 0.95, 0.99, 0.9975])
def test_intervals_agree_with_scipy(pairs, confidence):
    base, candidate = noisy(random.Random(pairs), pairs, 1.3, 0.05)
    test = scipy_stats.ttest_rel(list(map(math.log, base)), list(map(math.log, candidate)))
    expected = [math.exp(edge) for edge in test.confidence_interval(confidence)]
    found = stats.estimate(base, candidate, confidence)
    assert [found.low, found.high] == pytest.approx(expected, rel=1e-7)
    assert found.speedup == pytest.approx(scipy_stats.gmean(base) / scipy_stats.gmean(candidate))


def test_corrected_intervals_all_hold_the_truth_together():
    rng = random.Random(0)

    def families_wrong(confidence):
        def misses():
            found = stats.estimate(*noisy(rng, 5, 1, 0.1), confidence)
            return not found.low <= 1 <= found.high

        return sum(any(misses() for _ in range(8)) for _ in range(400))

    assert families_wrong(stats.corrected(0.95, 8)) < 32 < 100 < families_wrong(0.95)


@pytest.mark.parametrize(
    ("low", "high", "verdict", "without_minimum", "with_minimum"),
    [
        (1.25, 1.40, "faster", Exit.PASSED, Exit.PASSED),
        (1.15, 1.40, "faster", Exit.PASSED, Exit.UNVERIFIED),
        (1.04, 1.10, "faster", Exit.PASSED, Exit.FAILED),
        (0.98, 1.02, "same", Exit.PASSED, Exit.FAILED),
        (1.01, 1.50, "inconclusive", Exit.UNVERIFIED, Exit.UNVERIFIED),
        (0.90, 1.02, "inconclusive", Exit.UNVERIFIED, Exit.FAILED),
        (0.80, 0.96, "slower", Exit.FAILED, Exit.FAILED),
    ],
)
def test_verdicts_and_exit_codes(low, high, verdict, without_minimum, with_minimum):
    speedup = math.sqrt(low * high)
    assert stats.verdict(stats.Estimate(speedup, low, high, 0.1, 20, 0.95), 0.03) == verdict
    comparison = Comparison("a", "b", None, None, speedup, (low, high), verdict, "", True)
    assert (judge(comparison, None), judge(comparison, 1.2)) == (without_minimum, with_minimum)


def test_no_comparison_is_no_pass():
    assert BenchReport(()).exit_code != Exit.PASSED
    assert BenchReport((), skipped="No workload.", min_speedup=1.1).exit_code == Exit.UNVERIFIED


def test_the_pairs_that_it_asks_for_do_settle_it():
    needed = stats.pairs_to_clear(stats.Estimate(1.08, 0.98, 1.19, 0.1, 6, 0.95), [1.03])
    rng = random.Random(1)
    trials = [stats.estimate(*noisy(rng, needed, 1.08, 0.1), 0.95) for _ in range(300)]
    assert 0.7 < sum(stats.verdict(each, 0.03) == "faster" for each in trials) / 300 < 0.9


def test_an_inconclusive_result_says_how_many_pairs():
    timings = [[figures.Timing(1, t, t, 0) for t in side] for side in ([1.0, 1.3, 1.1], [1] * 3)]
    blank = Comparison("a", "b", None, None, None, None, "invalid", "", True)
    spec = WorkloadSpec(name="demo")
    found = figures.with_figures(blank, timings, "cpu", spec, BenchSettings(), 0.95)
    assert found.verdict == "inconclusive"
    assert found.pairs_needed > 3
    assert f"About {found.pairs_needed} pairs" in found.reason
