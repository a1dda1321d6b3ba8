"""Recipes: each looks at a source tree and returns a plan, without running it."""

from pathlib import Path
from typing import Protocol

from simdwheel.builders.plan import Job, Plan
from simdwheel.builders.recipes import pep517, tensorflow, tflite, torch
from simdwheel.matrix.model import RecipeName


class Recipe(Protocol):
    """Plans a build. `source` is the fetched tree, or None in a dry run that has not fetched it."""

    def __call__(self, job: Job, source: Path | None) -> Plan: ...


RECIPES: dict[RecipeName, Recipe] = {
    "pep517": pep517.plan,
    "torch": torch.plan,
    "tensorflow": tensorflow.plan,
    "tflite": tflite.plan,
}


def plan_for(job: Job, source: Path | None) -> Plan:
    """The plan of the project's recipe."""
    return RECIPES[job.project.recipe](job, source)
