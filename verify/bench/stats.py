"""From paired times to a speedup, its interval and a verdict."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev

from simdwheel.verify.bench.results import Verdict

MOST_PAIRS = 5000
_POWER = NormalDist().inv_cdf(0.8)


@dataclass(frozen=True)
class Estimate:
    """A geometric mean of paired ratios. `spread` is the deviation of their logarithms."""

    speedup: float
    low: float
    high: float
    spread: float
    pairs: int
    confidence: float


def _mass_within(angle: float, freedom: int) -> float:
    """P(|T| < sqrt(freedom) * tan(angle)), which is a finite series for whole degrees."""
    odd = freedom % 2
    term, total = math.cos(angle) if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return (angle + series) * 2 / math.pi if odd else series


def t_quantile(confidence: float, freedom: int) -> float:
    """The half-width, in standard errors, of a two-sided Student interval."""
    low, high = 0.0, math.pi / 2
    for _ in range(52):
        middle = (low + high) / 2
        low, high = (middle, high) if _mass_within(middle, freedom) < confidence else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def corrected(confidence: float, comparisons: int) -> float:
    """Bonferroni's confidence for each of several intervals. It holds with a shared base too."""
    return 1 - (1 - confidence) / comparisons


def estimate(base: Sequence[float], candidate: Sequence[float], confidence: float) -> Estimate:
    """The speedup from the two sides' times, which are paired by position."""
    logs = [math.log(old / new) for old, new in zip(base, candidate, strict=True)]
    mean, spread, pairs = fmean(logs), stdev(logs), len(logs)
    # Two pairs at a high confidence can give a width that overflows exp().
    half = min(t_quantile(confidence, pairs - 1) * spread / math.sqrt(pairs), 100)
    low, high = math.exp(mean - half), math.exp(mean + half)
    return Estimate(math.exp(mean), low, high, spread, pairs, confidence)


def verdict(found: Estimate, margin: float) -> Verdict:
    """Where the whole interval lies against the margin around 1."""
    lower, upper = 1 / (1 + margin), 1 + margin
    if found.low > upper:
        return "faster"
    if found.high < lower:
        return "slower"
    return "same" if lower <= found.low and found.high <= upper else "inconclusive"


def pairs_to_clear(found: Estimate, bounds: Sequence[float]) -> int | None:
    """The pairs at which the interval would clear every bound in 4 of 5 new benchmarks.

    None where the estimate sits so near a bound that no practical count would do.
    """
    gap = min(abs(math.log(found.speedup / bound)) for bound in bounds)

    def enough(pairs: int) -> bool:
        errors = t_quantile(found.confidence, pairs - 1) + _POWER
        return errors * found.spread / math.sqrt(pairs) < gap

    counts = range(found.pairs + 1, MOST_PAIRS + 1)
    index = bisect_left(counts, True, key=enough)
    return counts[index] if index < len(counts) else None
