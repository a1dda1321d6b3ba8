"""Joins the analyses of a package's binaries into one verdict for each architecture."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from simdwheel.verify.audit.messages import Analysis, Unanalysed
from simdwheel.verify.audit.python_guards import Loaders
from simdwheel.verify.audit.results import (
    Binary,
    Reachability,
    Requirement,
    Target,
    When,
    ladder_of,
)
from simdwheel.verify.audit.workers.schedule import LinkedBinary
from simdwheel.verify.binary.features import RUNGS, Masks, masks_for, rank, union


def _excused(analysis: Analysis, status: Reachability, reason: str, keep: int = 0) -> Analysis:
    """The same binary, once it is known that only some CPUs load it or call it."""
    moved = analysis.required & ~keep
    doubts = 0 if keep or status != "dispatched" else analysis.unresolved
    evidence = tuple(
        replace(item, status=status, reason=reason)
        if item.status == "required" and not keep
        else item
        for item in analysis.evidence
    )
    functions = tuple(
        replace(item, status=status) if item.status == "required" and not keep else item
        for item in analysis.functions
    )
    return replace(
        analysis,
        required=keep,
        at_load=analysis.at_load & keep,
        dispatched=analysis.dispatched | (moved | doubts if status == "dispatched" else 0),
        unresolved=analysis.unresolved & ~doubts | (moved if status == "unresolved" else 0),
        evidence=evidence,
        functions=functions,
    )


def _called_behind_checks(unit: LinkedBinary, analysis: Analysis) -> bool:
    uses = [
        name in importer.analysis.guarded_imports if importer.analysis else False
        for importer in unit.importers
        for name in importer.links.imports & analysis.export_needs.keys()
    ]
    return bool(uses) and all(uses)


def _has_a_lower_twin(unit: LinkedBinary, analysis: Analysis, others: Iterable[Analysis]) -> bool:
    """Whether native code may pick this plugin among others that export the same names."""
    others = list(others)
    return (
        not unit.importers
        and any(other.checks_cpu for other in others)
        and any(
            other.interface == analysis.interface != ""
            and rank(other.required) < rank(analysis.required)
            for other in others
        )
    )


def _in_context(
    units: Sequence[LinkedBinary], sources: Mapping[str, bytes], masks: Masks
) -> dict[LinkedBinary, Analysis]:
    analyses = {unit: unit.analysis for unit in units if unit.analysis}
    loaders, result = Loaders(sources), dict(analyses)
    chosen: dict[LinkedBinary, str] = {}
    for unit in analyses:
        needs = union(
            it.required | it.unresolved for it in map(analyses.get, [unit, *unit.libraries]) if it
        )
        if (
            needs
            and not unit.importers
            and (where := loaders.check_before(unit.name, masks.level(needs)))
        ):
            chosen[unit] = f"Python loads it only after a CPU check, in {where}"
    for unit, analysis in analyses.items():
        roots = [importer for importer in unit.importers if not importer.importers]
        if unit in chosen:
            result[unit] = _excused(analysis, "dispatched", chosen[unit])
        elif roots and not analysis.module and all(root in chosen for root in roots):
            result[unit] = _excused(analysis, "dispatched", chosen[roots[0]])
        elif _called_behind_checks(unit, analysis):
            reason = "the binaries that call it check the CPU first"
            result[unit] = _excused(analysis, "dispatched", reason, analysis.without_importers)
        elif _has_a_lower_twin(unit, analysis, analyses.values()) and not loaders.mentions(
            unit.name
        ):
            reason = "it has a twin for older CPUs, but the code that picks one was not found"
            result[unit] = _excused(analysis, "unresolved", reason)
    return result


def _requirement(masks: Masks, required: int, at_load: int) -> Requirement:
    when: When = "import" if at_load and rank(at_load) == rank(required) else "use"
    return Requirement(
        masks.level(required).name, masks.features(required), when if required else None
    )


def _above(masks: Masks, mask: int, required: int) -> tuple[str, ...]:
    lower = [level.name for level in masks.ladder[: rank(required) + 1]]
    return tuple(name for name in masks.levels(mask) if name not in lower)


def _doubts(masks: Masks, analysis: Analysis) -> tuple[str, ...]:
    return masks.features(analysis.unresolved & ~analysis.required & ~RUNGS)


def _binary(name: str, analysis: Analysis, masks: Masks) -> Binary:
    return Binary(
        name,
        analysis.format,
        _requirement(masks, analysis.required, analysis.at_load),
        _above(masks, analysis.dispatched, analysis.required),
        _above(masks, analysis.unresolved, analysis.required),
        analysis.evidence,
        analysis.instructions,
        analysis.functions,
        analysis.function_count,
        _doubts(masks, analysis),
    )


def summarise(
    blank: Target,
    units: Sequence[LinkedBinary],
    failures: Sequence[tuple[str, Unanalysed]],
    sources: Mapping[str, bytes],
) -> list[Target]:
    """One target for each architecture. `blank` has the name, the hash and the errors so far."""
    errors = (*blank.errors, *(f"{name}: {it.reason}" for name, it in failures if not it.arch))
    targets = []
    for arch in sorted({unit.links.arch for unit in units}, reverse=True):
        masks = masks_for(ladder_of(arch))
        analyses = _in_context([unit for unit in units if unit.links.arch == arch], sources, masks)
        whole = Analysis(
            "",
            required=union(it.required for it in analyses.values()),
            at_load=union(it.at_load for it in analyses.values()),
            dispatched=union(it.dispatched for it in analyses.values()),
            unresolved=union(it.unresolved for it in analyses.values()),
        )
        joined = _binary("", whole, masks)
        targets.append(
            replace(
                blank,
                arch=arch,
                requires=joined.requires,
                dispatched=joined.dispatched,
                unresolved=joined.unresolved,
                unresolved_features=joined.unresolved_features,
                binaries=tuple(_binary(unit.name, it, masks) for unit, it in analyses.items()),
                errors=errors,
            )
        )
    for arch in sorted({failure.arch for _, failure in failures if failure.arch}):
        reasons = (f"{name}: {it.reason}" for name, it in failures if it.arch == arch)
        targets.append(replace(blank, arch=arch, errors=(*errors, *reasons)))
    return targets or [replace(blank, errors=errors)]
