"""Whether a wheel ran, and ran faster. Several machines may each have an answer."""

from collections.abc import Collection, Sequence

from simdwheel.pipeline.dossier import Dossier
from simdwheel.pipeline.terms import Terms
from simdwheel.pipeline.verdict import Check, Result
from simdwheel.text import some
from simdwheel.verify.bench.results import Comparison, judge
from simdwheel.verify.findings import verdict_of
from simdwheel.verify.profile.compare import regressions

# One machine's failure stands. Otherwise a machine that could tell beats one that could not.
_PRECEDENCE: tuple[Result, ...] = ("failed", "passed", "unverified")


def _merged(checks: Sequence[Check]) -> Check:
    return min(checks, key=lambda check: _PRECEDENCE.index(check.result))


def comparisons_of(dossier: Dossier) -> list[Comparison]:
    """Every comparison in which the wheel was the candidate."""
    return [each for report in dossier.benches for each in report.comparisons]


def _elsewhere(dossier: Dossier, command: str) -> str:
    manifest = dossier.manifest
    return (
        f"Run `simdwheel {command} {manifest.variant}` on a CPU with {manifest.level}, "
        "and gate its folder with this one."
    )


def emulation_check(dossier: Dossier, terms: Terms) -> Check:
    """Whether it ran as a CPU with no more than its level."""
    results: dict[str, Result] = {"ok": "passed", "crashed": "failed", "refused": "failed"}
    advice = "Run `simdwheel emulate` on it. If a dependency is at fault, pin it under `requires`."
    checks = [
        Check("emulation", results.get(run.outcome, "unverified"), run.message, advice)
        for run in dossier.emulations
    ]
    if checks:
        return _merged(checks)
    has_run = any(each.speedup for each in comparisons_of(dossier))
    if not (dossier.manifest.builder_runs_it or has_run):
        message = f"It has never run: the CPU that built it lacks {dossier.manifest.level}."
        return Check("emulation", "unverified", message, _elsewhere(dossier, "verify"))
    if terms.require_emulation:
        advice = f"Install qemu-user, and run `simdwheel verify {dossier.manifest.variant}`."
        return Check("emulation", "unverified", "It was not emulated.", advice)
    return Check("emulation", "skipped", "It was not emulated.")


def _faulty(dossier: Dossier) -> list[Comparison]:
    return [c for c in comparisons_of(dossier) if c.results_differ or c.failure == "crash"]


def results_check(dossier: Dossier) -> Check:
    """Whether it computes what the baseline does. One machine's fault outweighs all the others.

    It stands apart from the speedup, so that a waiver of that cannot let wrong results through.
    """
    for each in _faulty(dossier):
        advice = "Look for undefined behaviour or fast-math, or set `bench.tolerance`."
        advice = advice if each.results_differ else f"See {each.log}."
        return Check("results", "unverified", each.reason, advice)
    if compared := [each for each in comparisons_of(dossier) if each.results_compared]:
        return Check("results", "passed", f"They agree with those of {compared[0].base}.")
    return Check("results", "skipped", "Results not compared.")


def _judged(each: Comparison, dossier: Dossier, minimum: float | None) -> Check:
    result = verdict_of(judge(each, minimum))
    if not (each.speedup and each.interval):
        lacks_level = each.failure == "cpu-lacks-level"
        advice = f"See {each.log}." if each.log else "Run the workload by hand."
        advice = _elsewhere(dossier, "bench --variant") if lacks_level else advice
        return Check("speedup", result, each.reason, advice)
    low, high = each.interval
    message = f"{each.speedup:.2f}x ({low:.2f} to {high:.2f}) against {each.base}: {each.verdict}."
    if minimum and result != "passed":
        message += f" The minimum is {minimum:g}x."
    advice = " ".join(cause.text for cause in each.causes) or "Run `simdwheel profile` to see why."
    if result == "unverified":
        advice = (
            f"Measure again with --pairs {each.pairs_needed or 2 * each.pairs}, on a quiet machine."
        )
    return Check("speedup", result, message, advice)


def speedup_check(dossier: Dossier, terms: Terms, baselines: Collection[str]) -> Check:
    """Whether it beats the baseline. `baselines` holds the hashes of that variant's wheels."""
    variant, comparisons = dossier.manifest.variant, comparisons_of(dossier)
    if variant == terms.baseline:
        return Check("speedup", "skipped", "It is the baseline, so it was not compared.")
    if not (comparisons or terms.has_workload):
        message = "The project has no workload, so it was not compared."
        if terms.min_speedup:
            return Check("speedup", "unverified", message, "Give it a `workload` in matrix.yaml.")
        return Check("speedup", "skipped", message)
    redo = f"Run `simdwheel bench --variant {variant}`."
    if not comparisons:
        if not dossier.manifest.builder_runs_it:
            message = f"It was not run: the CPU that built it lacks {dossier.manifest.level}."
            return Check("speedup", "unverified", message, _elsewhere(dossier, "bench --variant"))
        return Check("speedup", "unverified", "No comparison was saved for it.", redo)

    if _faulty(dossier):
        return Check("speedup", "unverified", "It was not timed, as its results are in doubt.")
    checks = []
    for report in dossier.benches:
        if baselines and any(each.base_sha256 not in baselines for each in report.comparisons):
            message = f"It was compared with another wheel than this {terms.baseline} one."
            checks.append(Check("speedup", "unverified", message, redo))
        else:
            each_axis = [_judged(each, dossier, terms.min_speedup) for each in report.comparisons]
            order = ("failed", "unverified", "passed")
            checks.append(min(each_axis, key=lambda check: order.index(check.result)))
    return _merged(checks)


def ops_check(dossier: Dossier, terms: Terms) -> Check:
    """Whether no single op got slower than the limit."""
    limit = terms.max_op_slowdown
    if limit is None or dossier.manifest.variant == terms.baseline:
        return Check("ops", "skipped", "No limit on single ops applies.")
    bases = {each.base_sha256 for each in comparisons_of(dossier)}
    pairs = [(old, new) for old, new in dossier.profiles if old.sha256 in bases]
    if not pairs:
        advice = "Run `simdwheel release` on a CPU that has the level."
        return Check("ops", "unverified", "No profiles were saved for it and its baseline.", advice)
    if not all(old.ops and new.ops for old, new in pairs):
        advice = "Use a torch or TensorFlow workload, or drop `max_op_slowdown`."
        return Check("ops", "unverified", "Its workload reports no times per op.", advice)
    slower = [each for pair in pairs for each in regressions(*pair) if each.ratio > limit]
    if slower:
        names = some([f"{each.name} ({each.ratio:.1f}x)" for each in slower])
        advice = "Run `simdwheel profile --compare` on the two profiles beside the wheel."
        return Check("ops", "failed", f"Over {limit:g}x slower: {names}.", advice)
    return Check("ops", "passed", f"No op is over {limit:g}x slower.")
