"""The `workload` and `bench` sections of a project."""

from pathlib import Path
from typing import Any

from pydantic import Field, ValidationInfo, field_validator, model_validator

from simdwheel.matrix.base import Names, Section, folder_of


class WorkloadSpec(Section):
    """What to run. Plain text stands for `name`."""

    name: str
    """A built-in workload, or a Python file that defines `run()`."""
    requires: Names = ()
    """Packages to install beside the wheel."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data

    @field_validator("name")
    @classmethod
    def _anchor_file(cls, name: str, info: ValidationInfo) -> str:
        is_file = name.endswith(".py")
        return str(folder_of(info) / Path(name.replace("\\", "/"))) if is_file else name


class BenchSettings(Section):
    """How to measure."""

    pairs: int = Field(default=20, ge=2)
    """How many times each side runs, each in a fresh process."""
    min_speedup: float | None = Field(default=None, gt=0)
    """The speedup below which the comparison fails."""
