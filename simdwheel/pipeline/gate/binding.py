"""Whether evidence still answers for the matrix at hand, its files, and the other variants."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from simdwheel import wheels
from simdwheel.builders import tree
from simdwheel.pipeline.evidence.folder import LEDGER
from simdwheel.pipeline.evidence.merge import Piece, WheelEvidence
from simdwheel.pipeline.evidence.policy import ProjectPolicy
from simdwheel.pipeline.evidence.workspace import Workspace
from simdwheel.text import some


def _source_files(piece: Piece, evidence: WheelEvidence) -> dict[str, str]:
    """The files of the ledger's source that are the user's, by their paths from the matrix."""
    folders, found = evidence.manifest.source_folders, {}
    for name, digest in piece.record.sources.items() if piece.kind is LEDGER else ():
        places = (it for it in folders if PurePosixPath(name).is_relative_to(it))
        place = max(places, key=lambda it: len(PurePosixPath(it).parts), default=None)
        if place is not None and not name.endswith(tree.FETCHED):
            found[str(folders[place] / PurePosixPath(name).relative_to(place))] = digest
    return found


def _why_stale(
    piece: Piece, evidence: WheelEvidence, policy: ProjectPolicy, workspace: Workspace | None
) -> str | None:
    # Format 1 kept no key, and its evidence is taken at its word.
    entry, key = piece.entry, policy.key(piece.kind.family, evidence.manifest.variant)
    if entry.settings and key and entry.settings != key:
        return "the matrix or an option has changed its settings"
    files = entry.files | _source_files(piece, evidence)
    changed = workspace.changed(files, entry.place) if workspace else []
    if workspace and piece.kind is LEDGER and piece.record.sources:
        is_home = entry.place == workspace.place
        for place, name in evidence.manifest.source_folders.items():
            if (workspace.root / (folder := Path(name))).is_dir():
                inside = (Path(it) for it in files if Path(it).is_relative_to(folder))
                known = {it.relative_to(folder).as_posix() for it in inside}
                new = tree.added(workspace.root / folder, known, extra=place != ".")
                changed += [str(folder / it) for it in new if is_home or tree.is_code(it)]
    return f"{some(changed, 3)} changed" if changed else None


def home_of(evidence: WheelEvidence) -> Workspace | None:
    """The folder in which some evidence was made, if that still lies above it."""
    places = {it.entry.place for it in evidence.pieces}
    above = map(Workspace, evidence.wheel.resolve().parents if evidence.wheel else ())
    return next((it for it in above if it.place in places), None)


def bound(
    evidence: WheelEvidence, policy: ProjectPolicy, workspace: Workspace | None
) -> tuple[WheelEvidence, dict[str, str]]:
    """The evidence less its stale pieces; and for each sort that has no other, what changed."""
    reasons = [(it, _why_stale(it, evidence, policy, workspace)) for it in evidence.pieces]
    kept = [piece for piece, reason in reasons if not reason]
    left = {piece.kind for piece in kept}
    stale = {it.kind.name: reason for it, reason in reasons if reason and it.kind not in left}
    manifest, problems = evidence.manifest, list(evidence.problems)
    if (level := policy.levels.get(manifest.variant, manifest.level)) != manifest.level:
        problems.append(f"It was built at {manifest.level}, and the matrix has {level}.")
    elif reason := stale.get("ledger") or stale.get("audit"):
        problems.append(f"Since it was built, {reason}.")
    if manifest.python not in (policy.pythons or (None,)):
        problems.append("The matrix has other `pythons` than it was built with.")
    return replace(evidence.only(kept), problems=tuple(problems)), stale


def _differences(a: WheelEvidence, b: WheelEvidence) -> Iterator[str]:
    if a.wheel and b.wheel:
        ours, theirs = (wheels.parse_name(Path(it.manifest.wheel)) for it in (a, b))
        if (ours.project, ours.release) != (theirs.project, theirs.release):
            yield f"it is {ours.project} {ours.release}, not {theirs.project} {theirs.release}"
    if a.ledger and b.ledger and (old := a.ledger.sources) and (new := b.ledger.sources):
        changed = [
            name
            for name in sorted(old.keys() | new.keys())
            if old.get(name, "").rstrip("x") != new.get(name, "").rstrip("x")
            # A job may leave other files beside the source, but no other code.
            if (name in old and name in new) or tree.is_code(name) or name.endswith(tree.FETCHED)
        ]
        if changed:
            yield f"their sources differ in {some(changed, 3)}"


def other_origin(
    evidence: WheelEvidence, siblings: Sequence[WheelEvidence], policy: ProjectPolicy
) -> str | None:
    """How a wheel differs in source or version from a variant of its release."""
    for other in siblings:
        is_released = other.manifest.variant in (policy.variants or (other.manifest.variant,))
        if is_released and other is not evidence and not other.manifest.parts:
            for difference in _differences(evidence, other):
                return f"It does not belong with {other.manifest.label}: {difference}."
    return None
