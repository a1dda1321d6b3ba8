"""Finds the newest versions that a CPU can run."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from simdwheel.cpus import parse_cpu
from simdwheel.errors import NothingSelectedError, UsageError
from simdwheel.store import AnyPath
from simdwheel.text import plural, some
from simdwheel.verify.advice import constraints
from simdwheel.verify.advice.releases import MAX_MEGABYTES, MAX_VERSIONS, Limits, Releases
from simdwheel.verify.advice.resolver import Candidate, Search, name_of
from simdwheel.verify.advice.results import FindReport, Found, Judged
from simdwheel.verify.audit.auditor import Auditor
from simdwheel.verify.audit.inputs import platforms
from simdwheel.verify.audit.inputs.index import Index
from simdwheel.verify.audit.inputs.requirements import SOURCE_CODE, Wanted, read_requirements
from simdwheel.verify.audit.results import Verdict


def _wanted(texts: Sequence[str], files: Sequence[AnyPath]) -> Wanted:
    if not (texts or files):
        raise UsageError("Name a requirement, or use -r.")
    wanted = Wanted()
    for text in texts:
        if text.lower().endswith((".txt", ".toml")):
            raise UsageError(f"{text} looks like a file. Give a file of requirements with -r.")
        try:
            wanted.requirements.append(Requirement(text))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"'{text}' is not a requirement, such as numpy<2.") from error
    for file in map(Path, files):
        if file.suffix.lower() == ".toml":
            raise UsageError(f"{file} is not a requirements file. To check a lock, use `audit`.")
        read_requirements(file, wanted)
    return wanted


def _passed_over(releases: Releases, name: str) -> tuple[Judged, ...]:
    tried = sorted(releases.tried.items(), key=lambda it: it[0], reverse=True)
    return tuple(it.judged for key, it in tried if key[0] == name and not it.usable)


def _chosen(search: Search, candidate: Candidate, parents: Sequence[str]) -> Found:
    name, releases = candidate.name, search.releases
    if candidate.source_only:
        message = f"{name} has no wheel here. An installer will build it, and that is not audited."
        return Found(name, None, "unverified", message, tuple(parents))
    judged = releases.release(name, candidate.version).judged
    pin = None if candidate.url else releases.pin(name, candidate.version)
    others = _passed_over(releases, name)
    return Found(name, judged.version, judged.verdict, judged.message, tuple(parents), others, pin)


def _none(search: Search, root: Requirement, *, works_alone: bool) -> Found:
    """Why a requirement has no answer. It has failed only if every version was seen to."""
    name, releases = name_of(root), search.releases
    mine = [it for key, it in releases.tried.items() if key[0] == name and key[1] in root.specifier]
    usable = [it for it in mine if it.usable]
    needed = {name_of(each) for it in usable for each in it.requires}
    barred = {key[0] for key, it in releases.tried.items() if not it.usable} & needed
    barred |= releases.unlisted.keys() & needed
    is_open = bool(releases.cut_short) or any(
        it.judged.verdict == "unverified" and not it.usable for it in releases.tried.values()
    )
    if works_alone:
        message = f"Each version of {root} that runs is in conflict with an earlier requirement."
    elif usable:
        which = f", among them {some(sorted(barred))}" if barred else ""
        message = f"No versions of the dependencies of {root} were found that will do{which}."
    elif mine:
        message = f"{plural(len(mine), 'version was', 'versions were')} tried for {root}, in vain."
    else:
        reason = releases.unlisted.get(
            name, "none meets it, the constraints and that Python, or each is yanked"
        )
        message, is_open = f"The index has no release of {root} for this machine: {reason}.", True
    if releases.cut_short:
        message += f" --max-versions ended the search of {some(sorted(releases.cut_short))}."
    verdict: Verdict = "unverified" if is_open else "failed"
    return Found(name, None, verdict, message, passed_over=_passed_over(releases, name))


def _search(search: Search, roots: Sequence[Requirement]) -> list[Found]:
    missing: list[Found] = []
    if (chosen := search.resolve(roots)) is None:
        # One requirement that cannot be met must not cost the others their answers.
        chosen, kept = {}, list[Requirement]()
        for root in roots:
            search.releases.cut_short.clear()
            alone = search.resolve([root])
            if alone and (together := search.resolve([*kept, root])):
                chosen, kept = together, [*kept, root]
            else:
                missing.append(_none(search, root, works_alone=bool(alone)))
    found = [*missing, *(_chosen(search, *it) for it in chosen.items())]
    named = list(map(name_of, roots))
    return sorted(found, key=lambda it: named.index(it.name) if it.name in named else len(named))


def find(
    *requirements: str,
    files: Sequence[AnyPath] = (),
    cpu: str = "host",
    platform: str | None = None,
    python_version: str | None = None,
    dependencies: bool = True,
    strict: bool = False,
    output: AnyPath | None = None,
    max_versions: int = MAX_VERSIONS,
    max_megabytes: int = MAX_MEGABYTES,
    cache: bool = True,
) -> FindReport:
    """Find versions, as `simdwheel find` does. `output` is a constraints file to write."""
    wanted, model = _wanted(requirements, files), parse_cpu(cpu)
    limits = Limits(max_versions, max_megabytes)
    index = Index(platform or platforms.platform_for(model.arch), python_version)
    roots = [it for it in wanted.requirements if index.applies(it.marker)]
    if not (roots or wanted.sources):
        raise NothingSelectedError("No requirement applies to that machine.")
    if output:
        constraints.check_free(Path(output))
    only = platforms.binary_format(index.platform)
    with Auditor(cache=cache, cpus=[model], only=only) as auditor:
        options = wanted.pip_options
        releases = Releases(index, auditor, model, limits, pip_options=options, strict=strict)
        with closing(releases):
            held = [it for it in wanted.constraints if index.applies(it.marker)]
            found = _search(Search(releases, held, dependencies=dependencies), roots)
    found += [Found(it, None, "unverified", f"{it}: {SOURCE_CODE}.") for it in wanted.sources]
    report = FindReport(model.name, tuple(found))
    if output and constraints.write(Path(output), report):
        return replace(report, constraints=str(output))
    return report
