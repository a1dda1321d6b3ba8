"""The checks of a wheel to publish, which is made from variants that have passed."""

from collections.abc import Collection, Iterator, Sequence

from simdwheel.errors import Exit
from simdwheel.levels import LEVELS
from simdwheel.matrix.policy import FUSED, LABELLED, PLAIN, CheckName
from simdwheel.pipeline.evidence.merge import WheelEvidence
from simdwheel.pipeline.evidence.policy import ProjectPolicy
from simdwheel.pipeline.gate.gain import ascending_variants
from simdwheel.pipeline.gate.results import CheckFinding
from simdwheel.pipeline.gate.run_checks import emulation_check, results_check, speedup_check
from simdwheel.pipeline.gate.systems import systems_check
from simdwheel.text import some
from simdwheel.verify.audit.queries import max_level
from simdwheel.verify.audit.results import Target, verdict_of
from simdwheel.verify.emulate.results import ProjectTests


def forms(policy: ProjectPolicy, left_out: Collection[str] = ()) -> dict[str, tuple[str, ...]]:
    """The name of each wheel that the policy publishes, with its variants from the lowest up.

    `left_out` names the variants that gain nothing.
    """
    names = tuple(name for name in ascending_variants(policy) if name not in left_out)
    found: dict[str, tuple[str, ...]] = {}
    if "fused" in policy.publish and not (left_out and len(names) == 1):
        found[FUSED] = names
    # pip knows no variants, and needs a wheel to fall back on.
    if "baseline" in policy.publish or (policy.publish and not found):
        found[PLAIN] = names[:1]
    if "variants" in policy.publish:
        found |= {name + LABELLED: (name,) for name in names[1:]}
    return found


def parts_of(evidence: WheelEvidence, siblings: Sequence[WheelEvidence]) -> list[WheelEvidence]:
    """The evidence of the wheels that went into it, as far as that is at hand."""
    parts = evidence.manifest.parts
    found = {
        sibling.manifest.variant: sibling
        for sibling in siblings
        if parts.get(sibling.manifest.variant) == sibling.manifest.sha256
    }
    return [found[name] for name in parts if name in found]


def why_unfounded(
    evidence: WheelEvidence,
    policy: ProjectPolicy,
    passed: Sequence[WheelEvidence],
    left_out: Collection[str],
) -> str | None:
    """Why it cannot stand on the variants that have passed."""
    manifest = evidence.manifest
    if set(forms(policy, left_out).get(manifest.variant, ())) != manifest.parts.keys():
        if useless := sorted(manifest.parts.keys() & set(left_out)):
            return f"It holds a build of {some(useless)}, which gains nothing."
        return "The policy no longer publishes a wheel of just these builds."
    found = {part.manifest.variant for part in parts_of(evidence, passed)}
    if missing := [name for name in manifest.parts if name not in found]:
        return f"It was made from a build of {some(missing)} that is not among those that passed."
    return None


def _level(
    evidence: WheelEvidence, target: Target, parts: Sequence[WheelEvidence], strict: bool
) -> CheckFinding:
    answer = max_level(target, LEVELS[evidence.manifest.level], strict=strict)
    doubts = {name for part in parts if part.target for name in part.target.unresolved_features}
    is_inherited = bool(doubts) and doubts.issuperset(target.unresolved_features)
    if answer.exit_code == Exit.UNVERIFIED and is_inherited and not target.errors:
        return CheckFinding("passed", "Its only doubts are those with which its variants passed.")
    advice = f"Run `simdwheel audit --explain` on {target.name}."
    return CheckFinding(verdict_of(answer.exit_code), answer.message, advice)


def _tests(evidence: WheelEvidence, level: str) -> CheckFinding:
    """How the project's own tests fared at one level, on any machine."""
    records = [piece.record for piece in evidence.pieces if isinstance(piece.record, ProjectTests)]
    runs = {run.outcome: run for record in records for run in record.runs if run.level == level}
    if failed := runs.get("failed"):
        advice = f"Install the wheel, and run them with SIMDWHEEL_MAX_LEVEL={level}."
        return CheckFinding("failed", f"At {level}: {failed.message}\n{failed.output}", advice)
    if "passed" in runs:
        return CheckFinding("passed", f"They pass at {level}.")
    if unused := runs.get("unused"):
        advice = "Have `test_command` test the installed wheel, and not the source tree."
        return CheckFinding("unverified", unused.message, advice)
    if records:
        advice = f"Run `simdwheel release` on a CPU with {level} too."
        return CheckFinding(
            "skipped", f"They were not run at {level}, which the CPU lacks.", advice
        )
    advice = "Run `simdwheel release`. If pip cannot install `test_requires`, it says why."
    return CheckFinding("unverified", "They were not run.", advice)


def _worst(
    check: CheckName, by_variant: dict[str, CheckFinding], policy: ProjectPolicy
) -> tuple[CheckName, CheckFinding, list[str]]:
    """One finding that stands for those of all its variants, and the variant that it is about."""

    def severity(variant: str) -> tuple[bool, ...]:
        finding = by_variant[variant]
        is_bad = finding.result in ("failed", "unverified")
        is_waived = policy.waiver(check, variant) is not None
        is_failed, is_skipped = finding.result == "failed", finding.result == "skipped"
        return is_bad and not is_waived, is_bad, is_failed, is_skipped

    variant = max(by_variant, key=severity)
    worst = by_variant[variant]
    if worst.result == "passed":
        worst = CheckFinding("passed", " ".join(finding.message for finding in by_variant.values()))
    return check, worst, [variant]


def published_checks(
    evidence: WheelEvidence,
    target: Target,
    policy: ProjectPolicy,
    siblings: Sequence[WheelEvidence],
) -> Iterator[tuple[CheckName, CheckFinding, Sequence[str]]]:
    """Each finding, with the variants whose waivers cover it.

    No installer of today takes a lone wheel variant, so that is only audited.
    """
    manifest, parts = evidence.manifest, parts_of(evidence, siblings)
    variants = [name for name in ascending_variants(policy) if name in manifest.parts]
    yield CheckName.LEVEL, _level(evidence, target, parts, policy.strict), variants
    if manifest.variant in (FUSED, PLAIN):
        arch = LEVELS[manifest.level].arch
        yield CheckName.SYSTEMS, systems_check(evidence, policy, parts, arch), variants
        levels = {part.manifest.variant: part.manifest.level for part in parts}
        runs = {name: emulation_check(evidence, policy, level) for name, level in levels.items()}
        yield _worst(CheckName.EMULATION, runs, policy)
        if policy.has_tests:
            tests = {name: _tests(evidence, level) for name, level in levels.items()}
            yield _worst(CheckName.TESTS, tests, policy)
    if manifest.variant == FUSED:
        baselines = {
            sibling.manifest.sha256
            for sibling in siblings
            if sibling.manifest.variant == policy.baseline
        }
        # It is timed only on a CPU that loads its highest build.
        timed = variants[-1:]
        yield CheckName.RESULTS, results_check(evidence, policy), timed
        yield CheckName.SPEEDUP, speedup_check(evidence, policy, baselines), timed
