"""The short plan that a dry run and a long build lead with: what the hours will buy."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from simdwheel.builders import sources
from simdwheel.builders.plan import Job
from simdwheel.builders.recipes import plan_for
from simdwheel.builders.recipes.trials import Trial, changed_settings, trial_of
from simdwheel.builders.script import needs_of
from simdwheel.pipeline.request import Request
from simdwheel.report.document import Block, Bullets, Heading, Table, Text
from simdwheel.text import plural


@dataclass(frozen=True)
class PlannedBuild:
    """One build of a request, before it has begun."""

    job: Job
    reason: str
    """Why it is built."""
    lacks: tuple[str, ...]
    needs: tuple[str, ...]
    notes: tuple[str, ...]


def planned_builds(request: Request, variants: Sequence[str], reason: str) -> list[PlannedBuild]:
    """The builds that `variants` take. `reason` says why those variants are wanted."""
    wanted = {request.job(variant).variant_name for variant in variants}
    source = sources.at_hand(request.project.source)
    trial = trial_of(request.project)
    builds = []
    for job in request.jobs(variants):
        plan = plan_for(job, source)
        lacks = (*plan.lacks, *(trial.lacks if trial else ()))
        why = reason if job.variant_name in wanted else "the baseline to compare with"
        builds.append(PlannedBuild(job, why, lacks, tuple(needs_of(job, plan)), plan.notes))
    return builds


def _settings(job: Job) -> str:
    """All that a variant adds to the compiler's calls and to its environment."""
    variables = job.variant.env | ({"CC": job.compiler} if job.compiler else {})
    assignments = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    return " ".join([shlex.join(job.flags), *assignments])


def _packages(builds: Sequence[PlannedBuild]) -> list[str]:
    """What this machine must have. A need names its package as in `png.h (libpng-dev)`."""
    on_host = [build for build in builds if build.job.project.execution.executor == "host"]
    needs = " ".join(need for build in on_host for need in build.needs)
    return list(dict.fromkeys(re.findall(r"\(([^()]+)\)", needs)))


def _history(request: Request, trial: Trial) -> list[Block]:
    history = trial.history
    if changed := changed_settings(request.project):
        history += f" This build differs from the port in: {', '.join(changed)}."
    cost = f"It took {trial.cost}." if trial.cost else "Its time and disk were never measured."
    text = f"{history} {cost} {trial.estimate}".strip()
    return [Text(text, "plain" if trial.extent == "yes" else "doubt")]


def summary(request: Request, builds: Sequence[PlannedBuild]) -> list[Block]:
    """The variants with their flags, what the wheel will lack, and what is known of the recipe."""
    rows = tuple((build.job.label, build.reason, _settings(build.job)) for build in builds)
    blocks: list[Block] = [
        Heading(f"Plan for {request.name}: {plural(len(builds), 'build')}"),
        Table(("Variant", "Why", "Flags"), rows),
    ]
    if lacks := tuple(dict.fromkeys(part for build in builds for part in build.lacks)):
        blocks += [Heading("The wheel will lack", 2), Bullets(lacks)]
    if packages := _packages(builds):
        blocks.append(Text(f"On Debian, the build needs: {'; '.join(packages)}."))
    if notes := dict.fromkeys(note for build in builds for note in build.notes):
        blocks.append(Text(" ".join(notes)))
    if trial := trial_of(request.project):
        blocks += _history(request, trial)
    blocks.append(
        Text(
            "Would a rebuild help? `simdwheel profile PACKAGE --workload FILE.py` profiles the "
            "published wheel, and gives the most that one could gain."
        )
    )
    return blocks
